//! The messages of rtnetlink(7).
//!
//! Of an interface, only the attributes that are needed are read. A decoder of them all fails on
//! the first that is new or odd, such as an alias that is not UTF-8, and the interface is lost.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::time::Duration;

use ipnet::IpNet;
use netlink_packet_route::AddressFamily;
use netlink_packet_route::address::{AddressAttribute, AddressHeaderFlags, AddressMessage};
use netlink_packet_route::route::{
    RouteAddress, RouteAttribute, RouteHeader, RouteMessage, RouteType, RouteVia,
};
use rtnetlink::packet_core::{NLA_HEADER_SIZE, NlasIterator, Parseable};

use crate::{Gateway, Mac};

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Message {
    NewInterface(Interface),
    DeleteInterface(u32),
    NewAddress(Address),
    DeleteAddress(Address),
    /// Whether it came or went.
    Route(Route),
}

/// Any network device.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Interface {
    pub index: u32,
    pub name: String,
    /// Its driver, if it is virtual: `veth`, `bridge` and so on.
    pub kind: String,
    pub mac: Option<Mac>,
    /// It is Ethernet, is up with a carrier, and is not NOARP.
    pub does_arp: bool,
    pub broadcast: bool,
    /// The bridge, bond or VRF that it is enslaved to.
    pub controller: Option<u32>,
}

/// An address on one of this host's interfaces.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Address {
    /// The index of the interface.
    pub link: u32,
    /// The address, with its prefix length.
    pub net: IpNet,
    /// Duplicate address detection has not ended, or has failed.
    pub tentative: bool,
    /// How long it has left, unless it is permanent.
    pub lifetime: Option<Duration>,
}

/// A default route of any table, or a route of the main table to a subnet that is on a link.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Route {
    pub destination: IpNet,
    pub metric: u32,
    pub is_in_main_table: bool,
    /// The link and the gateway of the first path.
    pub link: u32,
    pub gateway: Option<IpAddr>,
    /// The links of the other paths.
    pub other_links: Vec<u32>,
    /// The gateways of all paths, of either family.
    pub next_hops: Vec<Gateway>,
}

/// Reads the payload of a message of type `kind`. Those of no interest are `None`.
pub(super) fn parse(kind: u16, payload: &[u8]) -> Option<Message> {
    match kind {
        libc::RTM_NEWLINK => interface(payload).map(Message::NewInterface),
        libc::RTM_DELLINK => interface(payload).map(|gone| Message::DeleteInterface(gone.index)),
        libc::RTM_NEWADDR => address(payload).map(Message::NewAddress),
        libc::RTM_DELADDR => address(payload).map(Message::DeleteAddress),
        libc::RTM_NEWROUTE | libc::RTM_DELROUTE => route(payload).map(Message::Route),
        _ => None,
    }
}

fn interface(payload: &[u8]) -> Option<Interface> {
    let (header, attributes) = payload.split_at_checked(INTERFACE_HEADER)?;
    // A bridge reports on its ports with the same types of message, in a family of its own.
    if i32::from(header[0]) != libc::AF_UNSPEC {
        return None;
    }
    let find = |kind| attribute(attributes, kind);
    let flags = word(&header[8..])?.cast_signed();
    let running = libc::IFF_UP | libc::IFF_RUNNING;
    let kind = find(libc::IFLA_LINKINFO).and_then(|info| attribute(info, libc::IFLA_INFO_KIND));
    Some(Interface {
        index: word(&header[4..])?,
        name: text(find(libc::IFLA_IFNAME)?),
        kind: kind.map(text).unwrap_or_default(),
        mac: find(libc::IFLA_ADDRESS).and_then(|bytes| bytes.try_into().ok()).map(Mac),
        does_arp: header[2..4] == libc::ARPHRD_ETHER.to_ne_bytes()
            && flags & (running | libc::IFF_NOARP) == running,
        broadcast: flags & libc::IFF_BROADCAST != 0,
        controller: find(libc::IFLA_MASTER).and_then(word),
    })
}

fn address(payload: &[u8]) -> Option<Address> {
    let AddressMessage { header, attributes, .. } = AddressMessage::parse(payload).ok()?;
    // Where there are both, the second is the far end of a point-to-point link.
    let own = attributes.iter().fold(None, |found, attribute| match *attribute {
        AddressAttribute::Local(own) => Some(own),
        AddressAttribute::Address(address) => found.or(Some(address)),
        _ => found,
    });
    let lifetime = attributes.iter().find_map(|attribute| match attribute {
        AddressAttribute::CacheInfo(info) if info.ifa_valid != u32::MAX => Some(info.ifa_valid),
        _ => None,
    });
    Some(Address {
        lifetime: lifetime.map(|seconds| Duration::from_secs(seconds.into())),
        link: header.index,
        net: IpNet::new(own?, header.prefix_len).ok()?,
        tentative: header.flags.contains(AddressHeaderFlags::Tentative),
    })
}

fn route(payload: &[u8]) -> Option<Route> {
    let RouteMessage { header, attributes, .. } = RouteMessage::parse(payload).ok()?;
    let mut destination = match header.address_family {
        AddressFamily::Inet => IpAddr::from(Ipv4Addr::UNSPECIFIED),
        AddressFamily::Inet6 => Ipv6Addr::UNSPECIFIED.into(),
        _ => return None,
    };
    let (mut link, mut hop, mut metric) = (None, &attributes, 0);
    let mut other_links = Vec::new();
    for attribute in &attributes {
        match attribute {
            RouteAttribute::Destination(address) => destination = ip(address)?,
            RouteAttribute::Oif(index) => link = Some(*index),
            RouteAttribute::Priority(priority) => metric = *priority,
            RouteAttribute::MultiPath(hops) => {
                (link, hop) = hops.first().map(|it| (Some(it.interface_index), &it.attributes))?;
                other_links.extend(hops.iter().skip(1).map(|it| it.interface_index));
            }
            _ => {}
        }
    }
    let gateway = hop.iter().find_map(|attribute| match attribute {
        RouteAttribute::Gateway(address) => ip(address),
        _ => None,
    });
    let destination = IpNet::new(destination, header.destination_prefix_length).ok()?;
    // Every Pod brings a host route and a link-local one.
    let is_subnet = gateway.is_none()
        && destination.prefix_len() < destination.max_prefix_len()
        && !matches!(destination, IpNet::V6(net) if net.addr().is_unicast_link_local());
    let is_in_main_table = header.table == RouteHeader::RT_TABLE_MAIN;
    let is_wanted = header.kind == RouteType::Unicast
        && (destination.prefix_len() == 0 || (is_subnet && is_in_main_table));
    let next_hops = is_wanted.then(|| next_hops(&attributes, link.unwrap_or(0)))?;
    Some(Route {
        destination,
        metric,
        is_in_main_table,
        link: link?,
        gateway,
        other_links,
        next_hops,
    })
}

fn next_hops(attributes: &[RouteAttribute], link: u32) -> Vec<Gateway> {
    let hops = attributes.iter().flat_map(|attribute| match attribute {
        RouteAttribute::Gateway(address) => {
            Vec::from_iter(ip(address).map(|address| Gateway { address, link }))
        }
        RouteAttribute::Via(RouteVia::Inet6(address)) => {
            vec![Gateway { address: IpAddr::V6(*address), link }]
        }
        RouteAttribute::MultiPath(paths) => {
            paths.iter().flat_map(|it| next_hops(&it.attributes, it.interface_index)).collect()
        }
        _ => Vec::new(),
    });
    hops.collect()
}

pub(super) fn attribute(attributes: &[u8], kind: u16) -> Option<&[u8]> {
    let found = NlasIterator::new(attributes).flatten().find(|found| found.kind() == kind)?;
    let length = usize::from(found.length());
    found.into_inner().get(NLA_HEADER_SIZE..length)
}

pub(super) fn word(bytes: &[u8]) -> Option<u32> {
    bytes.first_chunk().copied().map(u32::from_ne_bytes)
}

pub(super) fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).trim_end_matches('\0').to_owned()
}

fn ip(address: &RouteAddress) -> Option<IpAddr> {
    match *address {
        RouteAddress::Inet(address) => Some(address.into()),
        RouteAddress::Inet6(address) => Some(address.into()),
        _ => None,
    }
}

/// The sizes of `struct ifinfomsg`, `struct ifaddrmsg` and `struct rtmsg`.
pub(super) const INTERFACE_HEADER: usize = 16;
pub(super) const ADDRESS_HEADER: usize = 8;
pub(super) const ROUTE_HEADER: usize = 12;

#[cfg(test)]
mod tests {
    use super::*;

    fn with_attributes(header: &[u8], attributes: &[(u16, &[u8])]) -> Vec<u8> {
        let mut bytes = header.to_vec();
        for (kind, value) in attributes {
            bytes.extend([4 + value.len() as u16, *kind].map(u16::to_ne_bytes).concat());
            bytes.extend(*value);
            bytes.resize(bytes.len().next_multiple_of(4), 0);
        }
        bytes
    }

    fn ethernet(family: i32) -> Vec<u8> {
        let flags = libc::IFF_UP | libc::IFF_RUNNING;
        let header = [
            &[family as u8, 0][..],
            &libc::ARPHRD_ETHER.to_ne_bytes(),
            &[7, flags, 0].map(i32::to_ne_bytes).concat(),
        ];
        with_attributes(
            &header.concat(),
            &[
                (libc::IFLA_IFALIAS, b"caf\xe9\0"),
                (libc::IFLA_MTU, &[1]),
                (999, &[1, 2, 3]),
                (libc::IFLA_IFNAME, b"eth0\0"),
                (libc::IFLA_ADDRESS, &[2, 0, 0, 0, 0, 1]),
            ],
        )
    }

    #[test]
    fn odd_attributes_do_not_hide_an_interface() {
        let read = interface(&ethernet(libc::AF_UNSPEC)).unwrap();
        assert_eq!((read.index, read.name.as_str(), read.does_arp), (7, "eth0", true));
        assert_eq!(read.mac, Some(Mac([2, 0, 0, 0, 0, 1])));
    }

    #[test]
    fn an_interface_that_leaves_a_bridge_is_not_deleted() {
        assert_eq!(parse(libc::RTM_DELLINK, &ethernet(libc::AF_BRIDGE)), None);
    }

    #[test]
    fn a_multipath_default_route_gives_its_first_path_and_every_hop() {
        let hop = |link: u32| {
            let header = [&16_u16.to_ne_bytes()[..], &[0, 0], &link.to_ne_bytes()].concat();
            with_attributes(&header, &[(libc::RTA_GATEWAY, &[192, 0, 2, link as u8])])
        };
        let mut header = [0; ROUTE_HEADER];
        (header[0], header[4], header[7]) =
            (libc::AF_INET as u8, libc::RT_TABLE_MAIN, libc::RTN_UNICAST);
        let bytes = with_attributes(&header, &[(libc::RTA_MULTIPATH, &[hop(3), hop(4)].concat())]);
        let read = route(&bytes).unwrap();
        assert_eq!((read.link, read.gateway), (3, Some([192, 0, 2, 3].into())));
        let hops = [3, 4].map(|link| Gateway { address: [192, 0, 2, link as u8].into(), link });
        assert_eq!(read.next_hops, hops);
        assert!((0..bytes.len()).all(|length| route(&bytes[..length]).is_none()));
    }
}
