//! Which nodes may announce a group of addresses, and in what order they are chosen.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::Arc;

use ring::digest::{SHA256, digest};

use super::message::{NodeId, Profile};
use super::peers::Member;
use crate::layer2::link::links_for;

/// Addresses that must have one announcer, because Services join them.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Group {
    /// Not empty. The first names the group and breaks ties.
    pub addresses: Box<[IpAddr]>,
    pub placement: Arc<Placement>,
    /// Under `externalTrafficPolicy: Local`, the nodes with a usable endpoint, sorted.
    pub hosts: Option<Box<[NodeId]>>,
}

/// The nodes that the advertisements select and that are not barred.
pub(crate) type Placement = BTreeMap<NodeId, Terms>;

/// How one placement differs from the one before.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Shift {
    None,
    /// In its nodes or their interfaces. A node that joins or returns takes nothing.
    Nodes,
    /// In the score of a node that is in both.
    Scores,
}

impl Shift {
    pub(super) fn between(old: &Placement, new: &Placement) -> Self {
        let is_rescored =
            |(node, terms): (_, &Terms)| old.get(node).is_some_and(|old| old.score != terms.score);
        match old == new {
            true => Self::None,
            false if new.iter().any(is_rescored) => Self::Scores,
            false => Self::Nodes,
        }
    }
}

/// What the advertisements say of one node.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Terms {
    /// The sum of the weights of the preferences that it matches.
    pub score: u32,
    /// The interfaces to answer on; empty for all.
    pub interfaces: Vec<String>,
}

/// How good a candidate is, short of the tie-break. Greater is better, field by field.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Merit {
    pub reach: Reach,
    warm: bool,
    uncordoned: bool,
    pub score: u32,
}

/// For how many of a group's addresses a node has a link on the subnet, and a link at all.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Reach {
    on_subnet: usize,
    usable: usize,
}

impl Merit {
    /// As if the node were warm and not cordoned.
    pub(super) fn at_its_best(self) -> Self {
        Self { warm: true, uncordoned: true, ..self }
    }
}

impl Group {
    pub(super) fn key(&self) -> IpAddr {
        self.addresses[0]
    }

    /// `None` if the API rules the node out.
    pub(super) fn terms(&self, node: NodeId) -> Option<&Terms> {
        let hosts_it = self.hosts.as_ref().is_none_or(|hosts| hosts.binary_search(&node).is_ok());
        self.placement.get(&node).filter(|_| hosts_it)
    }

    /// The nodes that the API allows.
    pub(super) fn allowed(&self) -> impl Iterator<Item = NodeId> {
        let hosts = self.hosts.iter().flatten().filter(|node| self.placement.contains_key(node));
        hosts
            .chain(self.hosts.is_none().then(|| self.placement.keys()).into_iter().flatten())
            .copied()
    }

    /// `None` if the node is not allowed, or has no usable link.
    pub(super) fn merit(&self, node: NodeId, member: &Member, profile: &Profile) -> Option<Merit> {
        let terms = self.terms(node)?;
        let mut reach = Reach { on_subnet: 0, usable: 0 };
        for &address in &self.addresses {
            let links = || links_for(&profile.links, &terms.interfaces, address);
            reach.usable += usize::from(links().next().is_some());
            reach.on_subnet += usize::from(links().any(|link| link.is_on_subnet_of(address)));
        }
        let merit =
            Merit { reach, warm: profile.warm, uncordoned: !member.cordoned, score: terms.score };
        (reach.usable > 0).then_some(merit)
    }
}

/// Greater is better. This is MetalLB's order, so both choose the same node among equals.
pub fn tie_break(node: &str, address: IpAddr) -> impl Ord + use<> {
    let mut hash = [0; 32];
    hash.copy_from_slice(digest(&SHA256, format!("{node}#{address}").as_bytes()).as_ref());
    Reverse(hash)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ties_break_in_metallbs_order() {
        for (address, expected) in
            [("192.0.2.10", "cba"), ("192.0.2.11", "acb"), ("2001:db8::10", "bac")]
        {
            let mut nodes = ['a', 'b', 'c'];
            nodes.sort_by_key(|node| {
                Reverse(tie_break(&format!("node-{node}"), address.parse().unwrap()))
            });
            assert_eq!(String::from_iter(nodes), expected);
        }
    }
}
