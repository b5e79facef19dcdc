//! A LAN that can misbehave. Its hosts are the nodes, by their index, and a router.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, Ipv4Addr};

use lodestone_host::{Link, Mac};
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};

pub(super) const ROUTER: usize = 253;
pub(super) const SECOND: u32 = 3;
pub(super) const UPLINK: IpAddr = IpAddr::V4(Ipv4Addr::new(172, 18, 0, 2));

pub(super) struct Lan {
    pub rng: Xoshiro256PlusPlus,
    pub has_gateway: bool,
    /// Each node's default route leads to [`UPLINK`], on a second link that no fault here touches.
    pub has_uplinks: bool,
    /// The router answers ARP for every address.
    pub has_proxy_arp: bool,
    pub blocks_ping: bool,
    /// The switch forwards nothing.
    pub is_stalled: bool,
    pub loss: f64,
    /// The most ticks by which a packet is late.
    pub jitter: u64,
    /// The share of frames that is lost from one host to another.
    pub link_loss: BTreeMap<(usize, usize), f64>,
    /// Hosts reach those on their own side. The router and the API server are on side 0.
    pub sides: BTreeMap<usize, usize>,
    /// Nodes that receive nothing.
    pub deaf: BTreeSet<usize>,
    /// Nodes whose speakers' port is closed.
    pub firewalled: BTreeSet<usize>,
    pub second: SecondLan,
}

/// What is wrong with the link of index [`SECOND`], which only checks of links cross.
#[derive(Default)]
pub(super) struct SecondLan {
    /// Nodes whose frames are dropped, in either direction.
    pub holes: BTreeSet<usize>,
    pub is_stalled: bool,
    /// Nodes reach only the hosts that are no nodes.
    pub has_isolated_ports: bool,
    pub questions: usize,
}

impl Lan {
    pub(super) fn new(seed: u64) -> Self {
        Self {
            rng: Xoshiro256PlusPlus::seed_from_u64(seed),
            has_gateway: true,
            has_uplinks: false,
            has_proxy_arp: false,
            blocks_ping: false,
            is_stalled: false,
            loss: 0.0,
            jitter: 0,
            link_loss: BTreeMap::new(),
            sides: BTreeMap::new(),
            deaf: BTreeSet::new(),
            firewalled: BTreeSet::new(),
            second: SecondLan::default(),
        }
    }

    pub(super) fn side(&self, host: usize) -> usize {
        self.sides.get(&host).copied().unwrap_or(0)
    }

    pub(super) fn unplug(&mut self, node: usize) {
        self.sides.insert(node, 1000 + node);
    }

    pub(super) fn heal(&mut self) {
        (self.sides, self.link_loss, self.deaf, self.firewalled) = Default::default();
        (self.is_stalled, self.loss, self.jitter) = (false, 0.0, 0);
    }

    /// Whether one frame gets through.
    pub(super) fn carries(&mut self, from: usize, to: usize) -> bool {
        let loss = self.link_loss.get(&(from, to)).copied().unwrap_or(self.loss);
        self.joins(from, to) && !(loss > 0.0 && self.rng.random_bool(loss))
    }

    pub(super) fn answers(&mut self, asker: usize, host: usize) -> bool {
        self.carries(asker, host) && self.carries(host, asker)
    }

    pub(super) fn answers_on_second(&mut self, asker: usize, host: usize) -> bool {
        let SecondLan { holes, is_stalled, has_isolated_ports, questions } = &mut self.second;
        *questions += 1;
        let is_cut = *is_stalled || *has_isolated_ports && host != ROUTER;
        let is_lost = (0..2).any(|_| self.loss > 0.0 && self.rng.random_bool(self.loss));
        !is_cut && !is_lost && !holes.contains(&asker) && !holes.contains(&host)
    }

    /// Whether a path exists, whatever is lost on it.
    pub(super) fn joins(&self, from: usize, to: usize) -> bool {
        !self.is_stalled && self.side(from) == self.side(to) && !self.deaf.contains(&to)
    }

    /// Whether clients beyond the router, and the API server, can talk to a node.
    pub(super) fn serves(&self, node: usize) -> bool {
        self.joins(node, ROUTER) && self.joins(ROUTER, node)
    }
}

pub(super) fn address_of(host: usize) -> IpAddr {
    [198, 18, 0, host as u8].into()
}

pub(super) fn second_address_of(host: usize) -> IpAddr {
    [198, 19, 0, host as u8].into()
}

pub(super) fn mac_of(host: usize) -> Mac {
    Mac([2, 0, 0, 0, 0, host as u8])
}

pub(super) fn link(index: u32, host: usize, address: &str) -> Link {
    let addresses = vec![address.parse().unwrap()];
    Link { index, name: format!("eth{index}"), mac: mac_of(host), broadcast: true, addresses }
}
