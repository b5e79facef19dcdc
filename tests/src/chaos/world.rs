//! The configuration that the campaign runs on.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use serde_json::json;

use crate::{Install, Lab};

/// A pool of a few addresses of each family, so that Services wait and addresses are reused.
#[derive(Clone, Copy, Debug)]
pub(super) struct Pool {
    pub(super) name: &'static str,
    ipv4: Ipv4Addr,
    ipv6: Ipv6Addr,
    pub(super) size: u8,
}

pub(super) const LAN: Pool = Pool::new("lan", 16, [0x2001, 0xdb8, 0, 0, 0, 0, 1, 1], 8);
pub(super) const SHARED: Pool = Pool::new("shared", 17, [0x2001, 0xdb8, 0, 0, 0, 0, 1, 0x101], 2);
pub(super) const ROUTED: Pool = Pool::new("routed", 128, [0x2001, 0xdb8, 0xb, 0, 0, 0, 0, 1], 6);

/// The Services that stay throughout and carry the traffic: pool, client and address.
pub(super) const ANCHORS: [(Pool, &str, Ipv4Addr); 2] =
    [(LAN, "client", LAN.ipv4), (ROUTED, "far", ROUTED.ipv4)];

impl Pool {
    const fn new(
        name: &'static str,
        subnet: u8,
        [a, b, c, d, e, f, g, h]: [u16; 8],
        size: u8,
    ) -> Self {
        Self {
            name,
            ipv4: Ipv4Addr::new(198, 18, subnet, 1),
            ipv6: Ipv6Addr::new(a, b, c, d, e, f, g, h),
            size,
        }
    }

    /// The address of each family at this position.
    pub(super) fn pair(self, index: u8) -> [IpAddr; 2] {
        [
            Ipv4Addr::from(self.ipv4.to_bits() + u32::from(index)).into(),
            Ipv6Addr::from(self.ipv6.to_bits() + u128::from(index)).into(),
        ]
    }

    pub(super) fn addresses(self) -> impl Iterator<Item = IpAddr> {
        (0..self.size).flat_map(move |index| self.pair(index))
    }

    pub(super) fn ranges(self) -> [String; 2] {
        let (first, last) = (self.pair(0), self.pair(self.size - 1));
        [0, 1].map(|family| format!("{}-{}", first[family], last[family]))
    }
}

pub(super) fn set_up(lab: &Lab) {
    lab.reset();
    lab.start_frr(None);
    lab.install(&Install::default());
    lab.deploy_web();
    for pool in [LAN, SHARED, ROUTED] {
        lab.apply_configuration("IPAddressPool", pool.name, json!({"addresses": pool.ranges()}));
    }
    lab.apply_configuration(
        "L2Advertisement",
        "lan",
        json!({"ipAddressPools": [LAN.name, SHARED.name]}),
    );
    lab.apply_configuration("BGPAdvertisement", "routed", json!({"ipAddressPools": [ROUTED.name]}));
    lab.apply_configuration("BFDProfile", "usual", json!({}));
    for (name, router) in
        [("ipv4", IpAddr::from(lab.ipv4("router"))), ("ipv6", lab.ipv6("router").into())]
    {
        let peer = json!({
            "myASN": 64512, "peerASN": 64500, "peerAddress": router,
            "bfdProfile": "usual", "enableGracefulRestart": true, "connectTime": "2s",
        });
        lab.apply_configuration("BGPPeer", name, peer);
    }
    for (pool, _, address) in ANCHORS {
        let service = json!({
            "metadata": {"annotations": {"metallb.io/address-pool": pool.name}},
            "spec": {"loadBalancerIP": address, "externalTrafficPolicy": "Local"},
        });
        lab.apply_web_service(pool.name, service);
    }
}
