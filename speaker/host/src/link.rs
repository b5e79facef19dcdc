//! The network interfaces that a speaker can answer on.

use std::fmt;
use std::net::{IpAddr, Ipv6Addr};

use ipnet::IpNet;

/// An Ethernet address.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Mac(pub [u8; 6]);

impl Mac {
    pub const BROADCAST: Self = Self([0xff; 6]);
    pub const ZERO: Self = Self([0; 6]);

    /// Whether one host can have it.
    pub fn is_unicast(self) -> bool {
        self.0[0] & 1 == 0 && self != Self::ZERO
    }
}

impl fmt::Display for Mac {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.map(|byte| format!("{byte:02x}")).join(":"))
    }
}

/// An Ethernet interface that is up, has a carrier, and is neither enslaved, NOARP nor excluded.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Link {
    pub index: u32,
    pub name: String,
    pub mac: Mac,
    pub broadcast: bool,
    /// One of the interface's own addresses in each of its subnets.
    pub addresses: Vec<IpNet>,
}

impl Link {
    /// The source of neighbour advertisements.
    pub fn link_local(&self) -> Option<Ipv6Addr> {
        self.addresses.iter().find_map(|own| match own.addr() {
            IpAddr::V6(own) if own.is_unicast_link_local() => Some(own),
            _ => None,
        })
    }

    /// The interface's own address in the subnet of `address`.
    pub fn address_beside(&self, address: IpAddr) -> Option<IpAddr> {
        self.addresses.iter().find(|own| own.contains(&address)).map(IpNet::addr)
    }

    /// Whether the interface has an address in the subnet of `address`.
    pub fn is_on_subnet_of(&self, address: IpAddr) -> bool {
        self.address_beside(address).is_some()
    }

    /// Whether another node's link is, as far as one can tell, on the same segment: they share a
    /// subnet, or they have the same name and one of them has no subnet to contradict it.
    pub fn adjoins(&self, other: &Self) -> bool {
        let unnumbered = self.subnets().next().is_none() || other.subnets().next().is_none();
        self.shares_subnet_with(other) || (unnumbered && self.name == other.name)
    }

    /// Link-local and host addresses say nothing about where a link leads.
    pub fn subnets(&self) -> impl Iterator<Item = IpNet> {
        let telling = |own: &&IpNet| match own {
            IpNet::V4(own) => !own.addr().is_link_local() && own.prefix_len() < 32,
            IpNet::V6(own) => !own.addr().is_unicast_link_local() && own.prefix_len() < 128,
        };
        self.addresses.iter().filter(telling).map(IpNet::trunc)
    }

    pub fn shares_subnet_with(&self, other: &Self) -> bool {
        self.subnets().any(|subnet| other.subnets().any(|theirs| theirs == subnet))
    }

    /// Whether ARP or NDP, whichever `address` needs, works on the interface.
    pub fn carries(&self, address: IpAddr) -> bool {
        if address.is_ipv4() { self.broadcast } else { self.link_local().is_some() }
    }
}

/// The links on which `address` is answered: those that `names` lists. With no list, those on the
/// address's subnet, or all of them if none is.
///
/// Of links that share a subnet only the first is taken, which in a [`Network`](crate::Network) is
/// the one that the route back uses. A reverse-path filter drops what arrives on the others.
pub fn links_for<'a>(
    links: &'a [Link],
    names: &'a [String],
    address: IpAddr,
) -> impl Iterator<Item = &'a Link> + Clone {
    let subnet_only = names.is_empty()
        && links.iter().any(|link| link.carries(address) && link.is_on_subnet_of(address));
    let fits = move |link: &Link| {
        link.carries(address)
            && match names {
                [] => !subnet_only || link.is_on_subnet_of(address),
                names => names.contains(&link.name),
            }
    };
    links.iter().enumerate().filter_map(move |(position, link)| {
        let stands_for_it = |earlier: &Link| fits(earlier) && earlier.shares_subnet_with(link);
        (fits(link) && !links[..position].iter().any(stands_for_it)).then_some(link)
    })
}

#[cfg(test)]
impl Link {
    fn example(index: u32, host: u8, addresses: &[&str]) -> Self {
        Self {
            index,
            name: format!("eth{index}"),
            mac: Mac([2, 0, 0, 0, index as u8, host]),
            broadcast: true,
            addresses: addresses.iter().map(|text| text.parse().unwrap()).collect(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_subnet_is_preferred_but_not_required() {
        let links = [
            Link::example(0, 1, &["192.0.2.1/24", "fe80::1/64"]),
            Link::example(1, 1, &["198.51.100.1/24"]),
        ];
        let chosen = |names: &[String], address: &str| -> Vec<u32> {
            links_for(&links, names, address.parse().unwrap()).map(|link| link.index).collect()
        };
        assert_eq!(chosen(&[], "198.51.100.9"), [1]);
        assert_eq!(chosen(&[], "203.0.113.9"), [0, 1]);
        assert_eq!(chosen(&[], "2001:db8::9"), [0], "NDP needs a link-local address");
        assert_eq!(chosen(&["eth0".into()], "198.51.100.9"), [0]);
        assert_eq!(chosen(&["eth7".into()], "198.51.100.9"), [0; 0]);
    }

    #[test]
    fn a_subnet_is_answered_on_its_first_link_alone() {
        let links = [
            Link::example(2, 1, &["192.0.2.1/24", "fe80::1/64"]),
            Link::example(1, 1, &["192.0.2.2/24", "fe80::2/64"]),
            Link::example(3, 1, &["fe80::3/64"]),
        ];
        let chosen = |names: &[String], address: &str| -> Vec<u32> {
            links_for(&links, names, address.parse().unwrap()).map(|link| link.index).collect()
        };
        assert_eq!(chosen(&[], "192.0.2.9"), [2]);
        assert_eq!(chosen(&[], "2001:db8::9"), [2, 3]);
        assert_eq!(chosen(&["eth1".into(), "eth2".into()], "192.0.2.9"), [2]);
        assert_eq!(chosen(&["eth1".into()], "192.0.2.9"), [1]);
    }

    #[test]
    fn links_adjoin_by_subnet_or_else_by_name() {
        let own = Link::example(0, 1, &["192.0.2.1/24", "fe80::1/64"]);
        assert!(own.adjoins(&Link::example(3, 2, &["192.0.2.2/24"])));
        assert!(own.adjoins(&Link::example(0, 2, &["fe80::2/64"])));
        assert!(!own.adjoins(&Link::example(0, 2, &["198.51.100.2/24", "fe80::2/64"])));
    }
}
