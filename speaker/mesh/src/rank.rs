//! Which nodes may hold a group of addresses, and in what order they are chosen.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::net::IpAddr;

use lodestone_host::{Link, links_for};
use ring::digest::{SHA256, digest};
use serde::{Deserialize, Serialize};

use crate::NodeId;

/// Addresses that must have one holder.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Group {
    /// Not empty. The first is the group's key, which names it and breaks ties.
    pub addresses: Box<[IpAddr]>,
    pub placement: PlacementId,
    /// If only some nodes of the placement may hold it: those, sorted.
    pub hosts: Option<Box<[NodeId]>>,
    /// Nodes that take it no more, but may keep it until they let go.
    pub draining: Box<[NodeId]>,
    /// Hand-over can keep all that its clients rely on through a move.
    pub is_movable: bool,
}

/// The nodes that may hold a group. Thousands of groups share a few of these.
pub type Placement = BTreeMap<NodeId, Terms>;

/// Names a [`Placement`], which can then change for all of its groups at once.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct PlacementId(pub u32);

/// How one node may hold a group.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Terms {
    /// Higher is preferred.
    pub score: u32,
    /// The interfaces to answer on; empty for all.
    pub interfaces: Vec<String>,
}

/// Whether this node can carry traffic. The others learn only whether it is fit.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Fitness {
    Fit,
    /// It may not, so it ranks last. It keeps what it holds.
    Unfit,
    /// It cannot, so it also gives way to a node that is fit.
    Unable,
}

/// What ranks a node, other than its terms.
#[derive(Clone, Copy, Debug)]
pub struct Candidate<'a> {
    pub name: &'a str,
    pub links: &'a [Link],
    /// It is ready to carry traffic.
    pub fit: bool,
    pub cordoned: bool,
}

/// What a candidate holds, when a rebalance ranks it for a group.
#[derive(Clone, Copy, Debug, Default)]
pub struct Standing {
    /// How many other groups it holds.
    pub load: u32,
    /// It holds this one.
    pub is_holder: bool,
}

/// A candidate's rank, short of the tie-break. Greater is better, field by field.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Merit {
    /// For how many of the addresses it has a link on the subnet, and a link at all.
    pub reach: (usize, usize),
    pub fit: bool,
    pub uncordoned: bool,
    pub score: u32,
}

impl Standing {
    /// Greater is better. A move that leaves the loads as they were is of no use, so the holder wins
    /// a tie. Only between nodes that hold nothing else is that left to the hash (M5).
    pub(crate) fn order(self) -> impl Ord {
        (Reverse(self.load), self.is_holder && self.load > 0)
    }
}

impl Merit {
    pub(crate) fn is_in_service(self) -> bool {
        self.fit && self.uncordoned
    }
}

impl Group {
    pub fn key(&self) -> IpAddr {
        self.addresses[0]
    }

    /// `None` if the node may not hold the group.
    pub fn terms<'a>(&self, placement: &'a Placement, node: NodeId) -> Option<&'a Terms> {
        let hosts_it = self.hosts.as_ref().is_none_or(|hosts| hosts.binary_search(&node).is_ok());
        placement.get(&node).filter(|_| hosts_it)
    }

    /// Greater is better (G1, M5). `None` if the candidate has no usable link.
    pub fn rank(
        &self,
        terms: &Terms,
        candidate: Candidate<'_>,
        standing: Standing,
    ) -> Option<impl Ord + use<>> {
        Some((self.merit(terms, candidate)?, standing.order(), self.tie_break(candidate.name)))
    }

    /// The nodes that may hold it.
    pub(crate) fn allowed<'a>(
        &'a self,
        placement: &'a Placement,
    ) -> impl Iterator<Item = (NodeId, &'a Terms)> {
        let hosts = self.hosts.iter().flatten().filter_map(|host| placement.get_key_value(host));
        let all = self.hosts.is_none().then_some(placement).into_iter().flatten();
        hosts.chain(all).map(|(&node, terms)| (node, terms))
    }

    pub(crate) fn merit(&self, terms: &Terms, candidate: Candidate<'_>) -> Option<Merit> {
        let (mut on_subnet, mut usable) = (0, 0);
        for &address in &self.addresses {
            let mut links = links_for(candidate.links, &terms.interfaces, address).peekable();
            usable += usize::from(links.peek().is_some());
            on_subnet += usize::from(links.any(|link| link.is_on_subnet_of(address)));
        }
        let (fit, uncordoned) = (candidate.fit, !candidate.cordoned);
        (usable > 0).then_some(Merit {
            reach: (on_subnet, usable),
            fit,
            uncordoned,
            score: terms.score,
        })
    }

    /// Greater is better. This is MetalLB's order, so both choose the same node among equals.
    pub(crate) fn tie_break(&self, node: &str) -> Reverse<[u8; 32]> {
        let mut hash = [0; 32];
        hash.copy_from_slice(digest(&SHA256, format!("{node}#{}", self.key()).as_bytes()).as_ref());
        Reverse(hash)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ties_break_in_metallbs_order() {
        for (address, expected) in
            [("192.0.2.10", "cba"), ("192.0.2.11", "acb"), ("2001:db8::10", "bac")]
        {
            let addresses = [address.parse().unwrap()].into();
            let group = Group {
                addresses,
                placement: PlacementId(0),
                hosts: None,
                draining: [].into(),
                is_movable: true,
            };
            let mut nodes = ['a', 'b', 'c'];
            nodes.sort_by_key(|node| Reverse(group.tie_break(&format!("node-{node}"))));
            assert_eq!(String::from_iter(nodes), expected);
        }
    }
}
