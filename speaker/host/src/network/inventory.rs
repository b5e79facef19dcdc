//! A copy of the kernel's tables, and the [`Network`] that follows from it. Pure.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::sync::Arc;

use ipnet::IpNet;

use super::{Gateway, Network, NextHop};
use crate::netlink::{Address, Interface, Message, Route};
use crate::{Exclusions, Link};

#[derive(Debug, Default)]
pub(super) struct Inventory {
    interfaces: BTreeMap<u32, Interface>,
    /// The addresses that are shorter than a host's, oldest first, by interface.
    subnets: BTreeMap<u32, Vec<Address>>,
    /// Every address, with its interface and prefix length.
    assignments: BTreeSet<(IpAddr, u32, u8)>,
    local_addresses: Arc<BTreeSet<IpAddr>>,
    /// The kernel's choice first.
    routes: Vec<Route>,
    /// The kernel removes IPv4 routes without a word when their link or address goes.
    routes_are_stale: bool,
}

impl Inventory {
    pub(super) fn handle_message(&mut self, message: Message) {
        match message {
            Message::NewInterface(interface) => {
                self.doubt_routes_of(interface.index);
                self.interfaces.insert(interface.index, interface);
            }
            Message::DeleteInterface(index) => {
                self.doubt_routes_of(index);
                self.interfaces.remove(&index);
                self.subnets.remove(&index);
            }
            Message::NewAddress(address) => self.add(address),
            Message::DeleteAddress(address) => self.remove(address),
            Message::Route(_) => self.routes_are_stale = true,
        }
    }

    pub(super) fn routes_are_stale(&self) -> bool {
        self.routes_are_stale
    }

    /// Takes a dump, in which routes of one metric are in the order of the kernel's preference.
    pub(super) fn set_routes(&mut self, dump: Vec<Message>) {
        let routes = dump.into_iter().filter_map(|message| match message {
            Message::Route(route) => Some(route),
            _ => None,
        });
        self.routes = routes.collect();
        self.routes.sort_by_key(|route| route.metric);
        self.routes_are_stale = false;
    }

    /// The network, and the links that there was no room for.
    pub(super) fn network(&self, exclusions: &Exclusions) -> (Network, Vec<Link>) {
        let is_needed = |link: &Link| {
            exclusions.asks_for(link) || self.default_routes().any(|route| route.link == link.index)
        };
        let mut links: Vec<_> = (self.interfaces.values())
            .filter_map(|interface| Some((interface, self.link(interface)?)))
            .filter(|(interface, link)| is_needed(link) || !self.is_internal(interface, link))
            .map(|(_, link)| link)
            .filter(|link| !exclusions.excludes(&link.name))
            .collect();

        links.sort_by_cached_key(|link| (!is_needed(link), link.subnets().next().is_none()));
        let room = links.partition_point(is_needed).clamp(SPARE_LINKS, MOST_LINKS);
        let left_out = links.split_off(room.min(links.len()));

        // Reverse-path filtering is on by default for IPv4 only, so its routes count first.
        links.sort_by_cached_key(|link| {
            let rank = |ipv4: bool| {
                let subnets = link.subnets().filter(|subnet| subnet.addr().is_ipv4() == ipv4);
                subnets.map(|subnet| self.routes_before(subnet, link.index)).max().unwrap_or(0)
            };
            (rank(true), rank(false), link.index)
        });
        let gateways = [true, false].into_iter().filter_map(|ipv4| {
            self.default_routes().find_map(|route| {
                let address = route.gateway.filter(|address| address.is_ipv4() == ipv4)?;
                Some(Gateway { address, link: route.link })
            })
        });
        let own = self.own_addresses(exclusions);
        let best = self.default_routes().find(|route| route.destination.addr().is_ipv4());
        let default_links = best.map(|route| [&[route.link], &route.other_links[..]].concat());
        let network = Network {
            default_links: default_links.unwrap_or_default(),
            links,
            gateways: gateways.collect(),
            default_paths: [true, false].map(|ipv4| self.default_paths(ipv4)),
            next_hops: pooled_first(self.next_hops(), exclusions),
            subnets: pooled_first(own.iter().map(IpNet::trunc), exclusions),
            addresses: pooled_first(own.iter().map(IpNet::addr), exclusions),
            local_addresses: self.local_addresses.clone(),
        };
        (network, left_out)
    }

    /// Routes that are equally good all count: each IPv6 router's advertisement makes one.
    fn default_paths(&self, ipv4: bool) -> BTreeSet<NextHop> {
        let is_of_family = |route: &&Route| route.destination.addr().is_ipv4() == ipv4;
        let metric = self.default_routes().find(is_of_family).map(|best| best.metric);
        let best =
            self.default_routes().filter(is_of_family).filter(|it| Some(it.metric) == metric);
        let named = best.flat_map(|route| &route.next_hops).filter_map(|hop| {
            Some(NextHop {
                address: hop.address,
                link: self.interfaces.get(&hop.link)?.name.clone(),
            })
        });
        named.collect()
    }

    fn next_hops(&self) -> impl Iterator<Item = IpAddr> {
        let hops = self.routes.iter().flat_map(|route| &route.next_hops).map(|hop| hop.address);
        hops.filter(|&hop| !is_local_only(hop))
    }

    /// Those that come and go with Pods count only if a pool or a default route is on them.
    fn own_addresses(&self, exclusions: &Exclusions) -> Vec<IpNet> {
        let mut own = Vec::new();
        for (index, addresses) in &self.subnets {
            let Some(interface) = self.interfaces.get(index).filter(|it| it.name != "lo") else {
                continue;
            };
            let is_own = self.default_routes().any(|route| route.link == *index)
                || !(leads_to_a_guest(interface) || self.serves_guests(interface));
            own.extend(addresses.iter().map(|address| address.net).filter(|net| {
                (is_own || exclusions.has_pool_in(*net)) && !is_local_only(net.addr())
            }));
        }
        own
    }

    fn add(&mut self, address: Address) {
        let Address { link, net, .. } = address;
        if self.assignments.insert((net.addr(), link, net.prefix_len())) {
            Arc::make_mut(&mut self.local_addresses).insert(net.addr());
        }
        if net.prefix_len() < net.max_prefix_len() {
            let known = self.subnets.entry(link).or_default();
            match known.iter_mut().find(|known| known.net == net) {
                Some(known) => *known = address,
                None => known.push(address),
            }
        }
    }

    fn remove(&mut self, Address { link, net, .. }: Address) {
        let address = net.addr();
        self.assignments.remove(&(address, link, net.prefix_len()));
        if self.assignments.range((address, 0, 0)..).next().is_none_or(|next| next.0 != address) {
            Arc::make_mut(&mut self.local_addresses).remove(&address);
        }
        self.subnets.entry(link).and_modify(|known| known.retain(|known| known.net != net));
        self.doubt_routes_of(link);
    }

    fn doubt_routes_of(&mut self, link: u32) {
        self.routes_are_stale |= self.routes.iter().any(|route| route.link == link);
    }

    fn default_routes(&self) -> impl Iterator<Item = &Route> {
        self.routes.iter().filter(|it| it.is_in_main_table && it.destination.prefix_len() == 0)
    }

    /// How many routes to a subnet the kernel prefers to that through `link`.
    fn routes_before(&self, subnet: IpNet, link: u32) -> usize {
        let routes = self.routes.iter().filter(|route| route.destination == subnet);
        routes.take_while(|route| route.link != link).count()
    }

    fn link(&self, interface: &Interface) -> Option<Link> {
        let mac = interface.mac.filter(|_| interface.does_arp && interface.controller.is_none())?;
        let mut subnets = BTreeSet::new();
        let addresses = (self.subnets.get(&interface.index).into_iter().flatten())
            .filter(|address| !address.tentative && subnets.insert(address.net.trunc()))
            .map(|address| address.net);
        Some(Link {
            index: interface.index,
            name: interface.name.clone(),
            mac,
            broadcast: interface.broadcast,
            addresses: addresses.take(MOST_SUBNETS).collect(),
        })
    }

    /// Whether a link leads only to containers, virtual machines or a network plugin's overlay.
    fn is_internal(&self, interface: &Interface, link: &Link) -> bool {
        self.serves_guests(interface)
            || (leads_to_a_guest(interface) && link.subnets().next().is_none())
    }

    /// Whether a network plugin or a runtime made the interface, or it bridges only guests.
    fn serves_guests(&self, interface: &Interface) -> bool {
        let mut ports =
            self.interfaces.values().filter(|port| port.controller == Some(interface.index));
        INTERNAL_PREFIXES.iter().any(|prefix| interface.name.starts_with(prefix))
            || (interface.kind == "bridge" && ports.all(leads_to_a_guest))
    }
}

/// A node that is itself a container has veths for uplinks, and its runtime names them `eth0` on.
fn leads_to_a_guest(interface: &Interface) -> bool {
    matches!(interface.kind.as_str(), "veth" | "netkit" | "tun")
        && !interface.name.starts_with("eth")
}

/// Without repeats. A report has room for only the first few.
fn pooled_first<T: Copy + Ord + Into<IpNet>>(
    all: impl Iterator<Item = T>,
    exclusions: &Exclusions,
) -> Vec<T> {
    let ranked = BTreeSet::from_iter(all.map(|it| (!exclusions.has_pool_in(it.into()), it)));
    ranked.into_iter().map(|(_, it)| it).collect()
}

fn is_local_only(address: IpAddr) -> bool {
    match address {
        IpAddr::V4(address) => address.is_link_local() || address.is_loopback(),
        IpAddr::V6(address) => address.is_unicast_link_local() || address.is_loopback(),
    }
}

const INTERNAL_PREFIXES: [&str; 23] = [
    "antrea-",
    "br-int",
    "cali",
    "cbr",
    "cilium_",
    "cni",
    "docker",
    "dummy",
    "flannel",
    "genev_sys",
    "kube-",
    "lxc",
    "nerdctl",
    "nodelocaldns",
    "ovn-k8s-",
    "ovn0",
    "ovs-system",
    "podman",
    "virbr",
    "vxlan-v6.calico",
    "vxlan.calico",
    "vxlan_sys",
    "weave",
];
/// Links that nothing asks for are taken until there are this many in all, so that a node's
/// description of itself fits one datagram.
const SPARE_LINKS: usize = 24;
/// Each link costs two sockets.
const MOST_LINKS: usize = 256;
const MOST_SUBNETS: usize = 32;
