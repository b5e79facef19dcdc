//! Finds the gateways on this node's links.

use std::collections::BTreeSet;
use std::net::IpAddr;

use lodestone_crds::config::PeerEndpoint;
use lodestone_host::nftables::Family;
use lodestone_host::routing::Neighbor;
use lodestone_host::{Link, Mac};

use super::wanted::{Router, Wish};
use crate::rules::Surroundings;

/// A gateway on a link, for the replies from some addresses of one family.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Way {
    pub family: Family,
    pub link: Link,
    pub gateway: IpAddr,
    /// A peer's, if the kernel knows it. It tells two routers on one link apart.
    pub mac: Option<Mac>,
    /// An L2Advertisement lists it.
    pub is_listed: bool,
    /// Its link has the node's default route.
    pub is_on_uplink: bool,
    pub addresses: BTreeSet<IpAddr>,
}

/// The link of a default route.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Uplink {
    pub family: Family,
    pub link: u32,
    pub router: IpAddr,
    /// Its router's, if the kernel knows it.
    pub mac: Option<Mac>,
}

impl Uplink {
    /// Until its router is known, that router's requests would be answered through a listed gateway.
    pub(super) fn needs_resolving(&self, ways: &[(u32, Way)]) -> bool {
        let is_here = |way: &Way| (way.family, way.link.index) == (self.family, self.link);
        self.mac.is_none() && ways.iter().any(|(_, way)| way.is_listed && is_here(way))
    }
}

/// This node's network.
pub(super) struct Site<'a> {
    pub surroundings: &'a Surroundings,
    pub neighbors: &'a [Neighbor],
}

impl Site<'_> {
    pub(super) fn ways(&self, wishes: &[Wish]) -> Vec<Way> {
        let selected = wishes.iter().filter(|it| it.is_selected);
        let mut ways = Vec::new();
        for wish in selected.chain(wishes.iter().filter(|it| !it.is_selected)) {
            for family in Family::ALL {
                for link in &self.surroundings.links {
                    self.add(wish, family, link, &mut ways);
                }
            }
        }
        ways
    }

    pub(super) fn uplinks(&self) -> Vec<Uplink> {
        let uplinks = self.surroundings.gateways.iter().map(|it| Uplink {
            family: Family::of(it.address),
            link: it.link,
            router: it.address,
            mac: self.mac(it.link, it.address),
        });
        uplinks.collect()
    }

    /// The name of a peer of this node that is on none of its links.
    pub(super) fn distant_peer<'w>(&self, wishes: &'w [Wish]) -> Option<&'w str> {
        let links = &self.surroundings.links;
        wishes.iter().filter(|it| it.is_selected).find_map(|wish| {
            let Router::Peer { name, endpoint } = &wish.router else { return None };
            let is_near = links.iter().any(|link| match endpoint {
                PeerEndpoint::Address(router) => link.is_on_subnet_of(*router),
                PeerEndpoint::Interface(name) => link.name == *name,
                PeerEndpoint::DefaultGateway(_) => true,
            });
            (!is_near).then_some(name.as_str())
        })
    }

    fn add(&self, wish: &Wish, family: Family, link: &Link, ways: &mut Vec<Way>) {
        let Some((gateway, mac)) = self.gateway(&wish.router, family, link) else { return };
        let is_here = |way: &Way| way.family == family && way.link.index == link.index;
        let is_served =
            |address| ways.iter().any(|it| is_here(it) && it.addresses.contains(address));
        let addresses = Vec::from_iter(wish.addresses.iter().filter(|&it| {
            Family::of(*it) == family && !self.is_own(*it) && (wish.is_selected || !is_served(it))
        }));
        if addresses.is_empty() {
            return;
        }
        let known = ways.iter().position(|way| is_here(way) && way.gateway == gateway);
        let position = known.unwrap_or_else(|| {
            let is_on_uplink =
                self.uplinks().iter().any(|it| (it.family, it.link) == (family, link.index));
            let (link, addresses) = (link.clone(), BTreeSet::new());
            ways.push(Way {
                family,
                link,
                gateway,
                mac,
                is_listed: false,
                is_on_uplink,
                addresses,
            });
            ways.len() - 1
        });
        let way = &mut ways[position];
        way.mac = way.mac.or(mac);
        way.is_listed |= matches!(wish.router, Router::Listed { .. });
        way.addresses.extend(addresses);
    }

    fn gateway(
        &self,
        router: &Router,
        family: Family,
        link: &Link,
    ) -> Option<(IpAddr, Option<Mac>)> {
        let is_usable = |gateway| link.is_on_subnet_of(gateway) && !self.is_own(gateway);
        match router {
            Router::Listed { gateways, interfaces } => {
                let is_named = interfaces.is_empty() || interfaces.contains(&link.name);
                let first = gateways.iter().find(|&&it| Family::of(it) == family && is_usable(it));
                first.filter(|_| is_named).map(|&gateway| (gateway, None))
            }
            &Router::Peer { endpoint: PeerEndpoint::Address(peer), .. } if is_usable(peer) => {
                let mac = self.mac(link.index, peer);
                // IPv4 can be routed through an IPv6 address, but not the other way round.
                match family == Family::V6 && peer.is_ipv4() {
                    true => self.link_local(link, &|it| Some(it.mac) == mac),
                    false => Some((peer, mac)),
                }
            }
            Router::Peer { endpoint: PeerEndpoint::Interface(name), .. } if *name == link.name => {
                // Nodes forward, so they call themselves routers too.
                let nodes = || self.surroundings.peers.iter().flat_map(|peer| &peer.links);
                self.link_local(link, &|it| it.is_router && nodes().all(|node| node.mac != it.mac))
            }
            Router::Peer { .. } => None,
        }
    }

    fn link_local(
        &self,
        link: &Link,
        fits: &dyn Fn(&Neighbor) -> bool,
    ) -> Option<(IpAddr, Option<Mac>)> {
        let is_link_local = |it| matches!(it, IpAddr::V6(it) if it.is_unicast_link_local());
        let near = self.neighbors.iter().filter(|it| it.link == link.index && fits(it));
        near.filter(|it| is_link_local(it.address)).map(|it| (it.address, Some(it.mac))).min()
    }

    fn mac(&self, link: u32, address: IpAddr) -> Option<Mac> {
        self.neighbors.iter().find(|it| (it.link, it.address) == (link, address)).map(|it| it.mac)
    }

    fn is_own(&self, address: IpAddr) -> bool {
        let mut own = self.surroundings.links.iter().flat_map(|link| &link.addresses);
        own.any(|own| own.addr() == address)
    }
}
