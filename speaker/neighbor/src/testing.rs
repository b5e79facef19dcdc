//! Links for the unit tests.

use lodestone_host::{Link, Mac};

/// The link of index 1 of the host with this number.
pub(crate) fn link_of(host: u8, addresses: &[&str]) -> Link {
    let addresses = addresses.iter().map(|text| text.parse().unwrap()).collect();
    Link {
        index: 1,
        name: "eth0".into(),
        mac: Mac([2, 0, 0, 0, 0, host]),
        broadcast: true,
        addresses,
    }
}
