//! Policy routing: rules, routes in tables other than the main one, and what they depend on.
//!
//! Each function is one exchange with the kernel, which may wait long for its lock.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use ipnet::IpNet;
use rtnetlink::packet_core::{NLM_F_ACK, NLM_F_CREATE, NLM_F_DUMP, NLM_F_EXCL, NLM_F_REPLACE};

use super::message::{INTERFACE_HEADER, ROUTE_HEADER, attribute as find, text as read_text, word};
use super::{allowing, ask, change, code};
use crate::Mac;
use crate::nftables::message::{attribute, nested, text};
use crate::nftables::{Family, Mark, octets};

/// What `ip rule` lists, as far as it is about marks.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Rule {
    pub family: Family,
    /// Who made it.
    pub protocol: u8,
    pub priority: u32,
    pub mark: Mark,
    /// The name of the link that the packet must have arrived on.
    pub in_link: Option<String>,
    pub action: Action,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    Lookup(u32),
    /// Looks in the main table, and passes over a default route.
    LookupSpecific,
    /// Goes on at the first rule of this priority.
    Goto(u32),
    /// Does nothing, or in a rule that was read, something else.
    Other,
}

/// A route with one path.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Route {
    pub table: u32,
    /// Who made it.
    pub protocol: u8,
    pub destination: IpNet,
    pub link: u32,
    /// That of an IPv4 route may be an IPv6 address.
    pub gateway: Option<IpAddr>,
}

/// A host whose Ethernet address the kernel knows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Neighbor {
    pub link: u32,
    pub address: IpAddr,
    pub mac: Mac,
    /// It has said so, which only IPv6 hosts do.
    pub is_router: bool,
}

/// The rules of both families that test a mark.
pub fn rules() -> io::Result<Vec<Rule>> {
    let mut all = Vec::new();
    let take = &mut |payload: &[u8]| all.extend(Rule::parse(payload));
    ask(libc::RTM_GETRULE, NLM_F_DUMP, &[0; RULE_HEADER], take)?;
    Ok(all)
}

/// The routes that a protocol made in one table. With none named, the kernel goes through all.
pub fn routes(family: Family, protocol: u8, table: Option<u32>) -> io::Result<Vec<Route>> {
    let mut request = vec![0; ROUTE_HEADER];
    (request[0], request[5]) = (code(family), protocol);
    request.extend(table.iter().flat_map(|&table| number(libc::RTA_TABLE, table)));
    let is_wanted = |route: &Route| {
        (route.family(), route.protocol) == (family, protocol)
            && table.is_none_or(|table| table == route.table)
    };
    let mut all = Vec::new();
    let take = &mut |payload: &[u8]| all.extend(Route::parse(payload).filter(is_wanted));
    allowing(libc::ENOENT, ask(libc::RTM_GETROUTE, NLM_F_DUMP, &request, take))?;
    Ok(all)
}

pub fn neighbors() -> io::Result<Vec<Neighbor>> {
    let mut all = Vec::new();
    let take = &mut |payload: &[u8]| all.extend(Neighbor::parse(payload));
    ask(libc::RTM_GETNEIGH, NLM_F_DUMP, &[0; NEIGHBOR_HEADER], take)?;
    Ok(all)
}

/// Has the kernel ask for a neighbour's Ethernet address, as if there were a packet for it.
pub fn resolve(link: u32, address: IpAddr) -> io::Result<()> {
    let mut header = vec![0; NEIGHBOR_HEADER];
    (header[0], header[10]) = (code(Family::of(address)), libc::NTF_USE);
    header[4..8].copy_from_slice(&link.to_ne_bytes());
    let request = [header, attribute(libc::NDA_DST, &octets(address))].concat();
    change(libc::RTM_NEWNEIGH, NLM_F_CREATE, &request)
}

/// Whether IPv4's reverse-path filter follows the rules for a packet's mark on a link. `None` if
/// the link has gone.
pub fn src_valid_mark(link: u32) -> io::Result<Option<bool>> {
    let parse = |payload: &[u8]| {
        let families = find(payload.get(INTERFACE_HEADER..)?, libc::IFLA_AF_SPEC)?;
        let settings = find(find(families, libc::AF_INET as u16)?, IFLA_INET_CONF)?;
        Some(word(settings.get(usize::from(SRC_VALID_MARK - 1) * 4..)?)? != 0)
    };
    let mut is_on = None;
    let take = &mut |payload: &[u8]| is_on = parse(payload);
    allowing(libc::ENODEV, ask(libc::RTM_GETLINK, NLM_F_ACK, &link_header(link), take))?;
    Ok(is_on)
}

/// In a container, /proc/sys is read-only.
pub fn set_src_valid_mark(link: u32, is_on: bool) -> io::Result<()> {
    let settings = nested(IFLA_INET_CONF, &[number(SRC_VALID_MARK, is_on.into())]);
    let families = nested(libc::IFLA_AF_SPEC, &[nested(libc::AF_INET as u16, &[settings])]);
    allowing(libc::ENODEV, change(libc::RTM_SETLINK, 0, &[link_header(link), families].concat()))
}

impl Rule {
    /// It goes after those of the same priority, unless it is there already.
    pub fn add(&self) -> io::Result<()> {
        allowing(libc::EEXIST, change(libc::RTM_NEWRULE, NLM_F_CREATE | NLM_F_EXCL, &self.encode()))
    }

    pub fn delete(&self) -> io::Result<()> {
        allowing(libc::ENOENT, change(libc::RTM_DELRULE, 0, &self.encode()))
    }

    fn encode(&self) -> Vec<u8> {
        let (action, target) = match self.action {
            Action::Lookup(table) => (FR_ACT_TO_TBL, number(FRA_TABLE, table)),
            Action::LookupSpecific => {
                let main = number(FRA_TABLE, libc::RT_TABLE_MAIN.into());
                (FR_ACT_TO_TBL, [main, number(FRA_SUPPRESS_PREFIXLEN, 0)].concat())
            }
            Action::Goto(priority) => (FR_ACT_GOTO, number(FRA_GOTO, priority)),
            Action::Other => (FR_ACT_NOP, Vec::new()),
        };
        let mut header = vec![0; RULE_HEADER];
        (header[0], header[7]) = (code(self.family), action);
        let parts = [
            header,
            attribute(FRA_PROTOCOL, &[self.protocol]),
            number(FRA_PRIORITY, self.priority),
            number(FRA_FWMARK, self.mark.bits),
            number(FRA_FWMASK, self.mark.mask),
            self.in_link.as_ref().map(|name| text(FRA_IIFNAME, name)).unwrap_or_default(),
            target,
        ];
        parts.concat()
    }

    fn parse(payload: &[u8]) -> Option<Self> {
        let (header, attributes) = payload.split_at_checked(RULE_HEADER)?;
        let number = |kind| find(attributes, kind).and_then(word);
        Some(Self {
            family: family(header[0])?,
            protocol: find(attributes, FRA_PROTOCOL).and_then(<[u8]>::first).map_or(0, |it| *it),
            priority: number(FRA_PRIORITY).unwrap_or(0),
            mark: Mark { bits: number(FRA_FWMARK).unwrap_or(0), mask: number(FRA_FWMASK)? },
            in_link: find(attributes, FRA_IIFNAME).map(read_text),
            action: match header[7] {
                FR_ACT_TO_TBL if number(FRA_SUPPRESS_PREFIXLEN) == Some(0) => {
                    Action::LookupSpecific
                }
                FR_ACT_TO_TBL => Action::Lookup(number(FRA_TABLE)?),
                FR_ACT_GOTO => Action::Goto(number(FRA_GOTO)?),
                _ => Action::Other,
            },
        })
    }
}

impl Route {
    pub fn family(&self) -> Family {
        Family::of(self.destination.addr())
    }

    /// It replaces its table's route to the same destination.
    pub fn add(&self) -> io::Result<()> {
        change(libc::RTM_NEWROUTE, NLM_F_CREATE | NLM_F_REPLACE, &self.encode())
    }

    pub fn delete(&self) -> io::Result<()> {
        allowing(libc::ESRCH, change(libc::RTM_DELROUTE, 0, &self.encode()))
    }

    fn encode(&self) -> Vec<u8> {
        let (scope, gateway) = match self.gateway {
            None => (libc::RT_SCOPE_LINK, Vec::new()),
            Some(it) if Family::of(it) == self.family() => {
                (libc::RT_SCOPE_UNIVERSE, attribute(libc::RTA_GATEWAY, &octets(it)))
            }
            Some(it) => {
                let family = u16::from(code(Family::of(it))).to_ne_bytes();
                (libc::RT_SCOPE_UNIVERSE, attribute(RTA_VIA, &[&family[..], &octets(it)].concat()))
            }
        };
        let (family, length) = (code(self.family()), self.destination.prefix_len());
        let parts = [
            vec![family, length, 0, 0, 0, self.protocol, scope, libc::RTN_UNICAST, 0, 0, 0, 0],
            number(libc::RTA_TABLE, self.table),
            attribute(libc::RTA_DST, &octets(self.destination.network())),
            number(libc::RTA_OIF, self.link),
            gateway,
        ];
        parts.concat()
    }

    fn parse(payload: &[u8]) -> Option<Self> {
        let (header, attributes) = payload.split_at_checked(ROUTE_HEADER)?;
        let any = match family(header[0])? {
            Family::V4 => IpAddr::from(Ipv4Addr::UNSPECIFIED),
            Family::V6 => Ipv6Addr::UNSPECIFIED.into(),
        };
        let destination = find(attributes, libc::RTA_DST).map_or(Some(any), ip)?;
        let via = find(attributes, RTA_VIA).and_then(|via| via.get(2..));
        Some(Self {
            table: word(find(attributes, libc::RTA_TABLE)?)?,
            protocol: header[5],
            destination: IpNet::new(destination, header[1]).ok()?,
            link: word(find(attributes, libc::RTA_OIF)?)?,
            gateway: find(attributes, libc::RTA_GATEWAY).or(via).and_then(ip),
        })
    }
}

impl Neighbor {
    fn parse(payload: &[u8]) -> Option<Self> {
        let (header, attributes) = payload.split_at_checked(NEIGHBOR_HEADER)?;
        let mac = Mac(find(attributes, libc::NDA_LLADDR)?.try_into().ok()?);
        mac.is_unicast().then_some(Self {
            link: word(&header[4..])?,
            address: ip(find(attributes, libc::NDA_DST)?)?,
            mac,
            is_router: header[10] & libc::NTF_ROUTER != 0,
        })
    }
}

fn link_header(index: u32) -> Vec<u8> {
    [0, index, 0, 0].map(u32::to_ne_bytes).concat()
}

fn number(kind: u16, number: u32) -> Vec<u8> {
    attribute(kind, &number.to_ne_bytes())
}

fn family(number: u8) -> Option<Family> {
    Family::ALL.into_iter().find(|&family| code(family) == number)
}

fn ip(bytes: &[u8]) -> Option<IpAddr> {
    let v4 = <[u8; 4]>::try_from(bytes).map(IpAddr::from);
    v4.or_else(|_| <[u8; 16]>::try_from(bytes).map(IpAddr::from)).ok()
}

/// The sizes of `struct fib_rule_hdr` and `struct ndmsg`.
const RULE_HEADER: usize = 12;
const NEIGHBOR_HEADER: usize = 12;

const FRA_IIFNAME: u16 = 3;
const FRA_GOTO: u16 = 4;
const FRA_PRIORITY: u16 = 6;
const FRA_FWMARK: u16 = 10;
const FRA_SUPPRESS_PREFIXLEN: u16 = 14;
const FRA_TABLE: u16 = 15;
const FRA_FWMASK: u16 = 16;
const FRA_PROTOCOL: u16 = 21;
const FR_ACT_TO_TBL: u8 = 1;
const FR_ACT_GOTO: u8 = 2;
const FR_ACT_NOP: u8 = 3;
const RTA_VIA: u16 = 18;
const IFLA_INET_CONF: u16 = 1;
/// `IPV4_DEVCONF_SRC_VMARK`, in a list that counts from one.
const SRC_VALID_MARK: u16 = 24;

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_kind_of_rule_reads_as_it_was_written() {
        let actions =
            [Action::Lookup(70_000), Action::LookupSpecific, Action::Goto(9), Action::Other];
        for action in actions {
            let (mark, in_link) = (Mark { bits: 4, mask: 0x7f }, Some("eth1".into()));
            let rule = Rule { family: Family::V6, protocol: 7, priority: 8, mark, in_link, action };
            assert_eq!(Rule::parse(&rule.encode()), Some(rule));
        }
    }

    #[test]
    fn a_route_reads_as_it_was_written_whatever_its_gateway() {
        for (destination, gateway) in [
            ("192.0.2.0/24", ""),
            ("0.0.0.0/0", "192.0.2.1"),
            ("0.0.0.0/0", "fe80::1"),
            ("::/0", "2001:db8::1"),
        ] {
            let (destination, gateway) = (destination.parse().unwrap(), gateway.parse().ok());
            let route = Route { table: 70_000, protocol: 7, destination, link: 3, gateway };
            let bytes = route.encode();
            assert_eq!(Route::parse(&bytes), Some(route));
            assert!(
                (0..bytes.len() - 2).all(|length| Route::parse(&bytes[..length]) != Some(route))
            );
        }
    }
}
