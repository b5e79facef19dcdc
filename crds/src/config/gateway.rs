//! The gateways by which replies leave, and those that no node can use.

use std::collections::BTreeSet;
use std::fmt;
use std::net::IpAddr;

use ipnet::IpNet;

use super::fault::{Fault, Problem};
use super::{Config, PeerEndpoint};
use crate::kinds::L2AdvertisementSpec;
use crate::reports::Network;
use crate::{Kind, address};

/// The subnets of all nodes, as their speakers report them.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Subnets(BTreeSet<IpNet>);

impl Subnets {
    /// Gathers them from the speakers' reports.
    pub fn of<'a>(networks: impl Iterator<Item = &'a Network>) -> Self {
        let mut all = BTreeSet::new();
        all.extend(networks.flat_map(|network| &network.subnets));
        Self(all)
    }

    /// Nothing is known until a speaker has reported, and link-local subnets are never reported.
    fn lack(&self, address: IpAddr) -> bool {
        !self.0.is_empty()
            && !is_link_local(address)
            && !self.0.iter().any(|subnet| subnet.contains(&address))
    }
}

/// A gateway that is on no node's subnet. The rest of its object is in effect.
#[derive(Clone, Debug, PartialEq)]
pub struct OffLink<'a> {
    /// The object's kind.
    pub kind: Kind,
    /// The object's name.
    pub name: &'a str,
    /// The field, and the fix.
    pub fault: Fault,
}

impl OffLink<'_> {
    /// The reason of the object's condition.
    pub const REASON: &'static str = "OnNoSubnet";
}

impl fmt::Display for OffLink<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}: {}", self.kind, self.name, self.fault)
    }
}

impl Config {
    /// The gateways that no node can use.
    pub fn off_link(&self, subnets: &Subnets) -> Vec<OffLink<'_>> {
        let mut all = Vec::new();
        for advert in &self.l2_advertisements {
            for (index, &gateway) in advert.gateways.iter().enumerate() {
                if subnets.lack(gateway) {
                    let fault = Fault::new(field(index), Problem::GatewayOffLink(gateway));
                    all.push(OffLink { kind: Kind::L2Advertisement, name: &advert.name, fault });
                }
            }
        }
        for peer in self.peers.iter().filter(|peer| peer.routes_replies) {
            if let Some(&PeerEndpoint::Address(router)) = peer.usual_endpoint()
                && subnets.lack(router)
            {
                let fault = Fault::new("spec.routeReplies", Problem::PeerOffLink(router));
                all.push(OffLink { kind: Kind::BGPPeer, name: &peer.name, fault });
            }
        }
        all
    }

    /// Whether any object names a gateway for replies.
    pub fn routes_replies(&self) -> bool {
        self.l2_advertisements.iter().any(|advert| !advert.gateways.is_empty())
            || self.peers.iter().any(|peer| peer.routes_replies)
    }
}

pub(super) fn compile(spec: &L2AdvertisementSpec) -> Result<Vec<IpAddr>, Fault> {
    let mut gateways = Vec::new();
    for (index, text) in spec.gateways.iter().enumerate() {
        let expected = |form| Problem::Expected(text.clone(), form);
        let problem = match address::parse(text) {
            Err(error) => Problem::Spelling(text.clone(), error),
            Ok(it) if gateways.contains(&it) => Problem::Repeated(text.clone()),
            Ok(it) if !is_unicast(it) => expected("the address of a router on a node's link"),
            Ok(it) if is_link_local(it) && spec.interfaces.is_empty() => {
                expected("an address that is not link-local, or name its link in spec.interfaces")
            }
            Ok(gateway) => {
                gateways.push(gateway);
                continue;
            }
        };
        return Err(Fault::new(field(index), problem));
    }
    Ok(gateways)
}

fn field(index: usize) -> String {
    format!("spec.gateways[{index}]")
}

fn is_unicast(address: IpAddr) -> bool {
    let is_broadcast = matches!(address, IpAddr::V4(it) if it.is_broadcast());
    !(address.is_unspecified() || address.is_loopback() || address.is_multicast() || is_broadcast)
}

fn is_link_local(address: IpAddr) -> bool {
    match address {
        IpAddr::V4(address) => address.is_link_local(),
        IpAddr::V6(address) => address.is_unicast_link_local(),
    }
}
