//! An address that the kernel removes unless it is renewed.

use std::io;
use std::net::IpAddr;
use std::time::Duration;

use ipnet::IpNet;
use rtnetlink::packet_core::{NLM_F_CREATE, NLM_F_REPLACE};

use super::{Address, allowing, change, code};
use crate::nftables::message::attribute;
use crate::nftables::{Family, octets};

/// A host's address (/32 or /128) on an interface. Each method may wait long for the kernel's lock.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Lease {
    pub address: IpAddr,
    /// The index of the interface.
    pub link: u32,
}

impl Lease {
    pub const LIFETIME: Duration = Duration::from_secs(3);

    /// Fails if this process may not change addresses.
    pub fn check_permission() -> io::Result<()> {
        Self { address: [0; 4].into(), link: 0 }.end()
    }

    /// Whether an address looks like a lease, of this process or of one that was killed.
    pub fn may_be(address: &Address) -> bool {
        address.net == IpNet::from(address.net.addr())
            && address.lifetime.is_some_and(|left| left <= Self::LIFETIME)
    }

    /// Adds the address, or starts its lifetime again. It is deprecated, so that the kernel does
    /// not choose it as a source (RFC 6724 rule 3), and it is usable at once.
    pub fn renew(self) -> io::Result<()> {
        // `struct ifa_cacheinfo`: the preferred and the valid lifetime, and two stamps.
        let lifetimes = [0, Self::LIFETIME.as_secs() as u32, 0, 0].map(u32::to_ne_bytes).concat();
        let flags = if self.address.is_ipv6() { libc::IFA_F_NODAD } else { 0 };
        let parts = [
            self.encode(),
            attribute(libc::IFA_CACHEINFO, &lifetimes),
            attribute(libc::IFA_FLAGS, &(flags | libc::IFA_F_NOPREFIXROUTE).to_ne_bytes()),
        ];
        change(libc::RTM_NEWADDR, NLM_F_CREATE | NLM_F_REPLACE, &parts.concat())
    }

    /// Removes the address, if it is there.
    pub fn end(self) -> io::Result<()> {
        let outcome = change(libc::RTM_DELADDR, 0, &self.encode());
        allowing(libc::ENODEV, allowing(libc::EADDRNOTAVAIL, outcome))
    }

    /// With `IFA_ADDRESS`, the kernel leaves alone an IPv4 address that has another prefix length.
    fn encode(self) -> Vec<u8> {
        let (family, length) = (Family::of(self.address), IpNet::from(self.address).prefix_len());
        let parts = [
            vec![code(family), length, 0, libc::RT_SCOPE_UNIVERSE],
            self.link.to_ne_bytes().into(),
            attribute(libc::IFA_LOCAL, &octets(self.address)),
            attribute(libc::IFA_ADDRESS, &octets(self.address)),
        ];
        parts.concat()
    }
}
