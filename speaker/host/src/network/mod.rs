//! This host's network at one moment.

#[cfg(target_os = "linux")]
mod inventory;
#[cfg(all(test, target_os = "linux"))]
mod tests;
#[cfg(target_os = "linux")]
mod watch;

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::sync::Arc;

use ipnet::IpNet;

use crate::Link;

/// This host's network at one moment.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Network {
    /// The interfaces to answer on. Of those that share a subnet, the kernel's choice comes first.
    pub links: Vec<Link>,
    /// The best default gateway of each family.
    pub gateways: Vec<Gateway>,
    /// Every next hop of the best default routes of IPv4, and of IPv6.
    pub default_paths: [BTreeSet<NextHop>; 2],
    /// The indices of the interfaces by which the best default route of IPv4 leaves.
    pub default_links: Vec<u32>,
    /// The next hops of all default routes, in any table. Those that a pool holds come first.
    pub next_hops: Vec<IpAddr>,
    /// The subnets of the host's own interfaces, be they excluded or down. Those in which a pool
    /// has addresses come first.
    pub subnets: Vec<IpNet>,
    /// The host's addresses in those subnets, in a like order.
    pub addresses: Vec<IpAddr>,
    /// The addresses on all interfaces, be they excluded or down, and of any prefix length.
    pub local_addresses: Arc<BTreeSet<IpAddr>>,
}

/// The next hop of a default route.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Gateway {
    pub address: IpAddr,
    /// The index of its interface, which need not be one of the network's links.
    pub link: u32,
}

/// A [`Gateway`] with the name of its interface, which outlasts a reboot.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct NextHop {
    /// That of an IPv4 route may be an IPv6 address.
    pub address: IpAddr,
    pub link: String,
}
