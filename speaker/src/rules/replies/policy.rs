//! The routing rules and tables that send marked packets to the gateways.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use ipnet::IpNet;
use lodestone_host::nftables::{Family, Mark};
use lodestone_host::routing::{Action, Route, Rule};

use super::marks::{Lookup, Mask, Numbered};
use super::ways::Way;

/// In the order in which they can be added with no packet going astray.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Policy {
    pub routes: Vec<Route>,
    pub rules: Vec<Rule>,
    /// The links that need `src_valid_mark`.
    pub links: Vec<u32>,
}

/// An installation, by the speakers' port. All that it leaves in the kernel tells who made it.
#[derive(Clone, Copy, Debug)]
pub(super) struct Owner(pub u16);

impl Policy {
    /// `is_strict` says whether a link's reverse-path filter is.
    pub(super) fn of(
        ways: &[(u32, Way)],
        mask: Mask,
        owner: Owner,
        is_strict: fn(&str) -> bool,
    ) -> Self {
        let mut policy = Self::default();
        for &(number, ref way) in ways {
            let (family, link, table) = (way.family, way.link.index, owner.table(number));
            let route = |destination, gateway| Route {
                table,
                protocol: PROTOCOL,
                destination,
                link,
                gateway,
            };
            let subnets = way.link.subnets().filter(|it| Family::of(it.addr()) == family);
            policy.routes.extend(subnets.map(|subnet| route(subnet, None)));
            policy.routes.push(route(everywhere(family), Some(way.gateway)));

            let rule = |priority, mark, action| Rule {
                family,
                protocol: PROTOCOL,
                priority,
                mark,
                in_link: None,
                action,
            };
            // A request goes on to the node's other rules, which may lead into a plugin's tunnel.
            let skip =
                rule(PRIORITY, mask.packet(number, Lookup::Across), Action::Goto(PRIORITY + 2));
            policy.rules.push(rule(PRIORITY + 2, mask.way(number), Action::Other));
            policy.rules.push(Rule { in_link: Some(way.link.name.clone()), ..skip });
            if way.needs_onward() {
                let onward = mask.packet(number, Lookup::Onward);
                policy.rules.push(rule(PRIORITY, onward, Action::LookupSpecific));
            }
            policy.rules.push(rule(PRIORITY + 1, mask.way(number), Action::Lookup(table)));
            // It changes the source check of other programs' marked packets too.
            policy
                .links
                .extend((family == Family::V4 && is_strict(&way.link.name)).then_some(link));
        }
        policy
    }
}

impl Way {
    /// Only IPv4 has a reverse-path filter, and a default route on the link satisfies it.
    pub(super) fn needs_onward(&self) -> bool {
        self.family == Family::V4 && !self.is_on_uplink
    }
}

impl Owner {
    pub(super) fn has_table(self, table: u32) -> bool {
        table / 100 == self.table(0) / 100
    }

    /// A route that no rule leads to. It tells a later speaker that `src_valid_mark` was off on a
    /// link, and has to be put back.
    pub(super) fn reminder(self, link: u32) -> Route {
        let destination = IpAddr::from(link.to_be_bytes()).into();
        Route { table: self.table(0), protocol: PROTOCOL, destination, link, gateway: None }
    }

    /// A rule that names no table belongs with the one that does for its mark.
    pub(super) fn has_rule(self, rule: &Rule, all: &[Rule]) -> bool {
        let is_anothers = |other: &Rule| {
            let Mark { bits, mask } = other.mark;
            (other.protocol, other.family, bits) == (PROTOCOL, rule.family, rule.mark.bits & mask)
                && matches!(other.action, Action::Lookup(table) if !self.has_table(table))
        };
        rule.protocol == PROTOCOL
            && match rule.action {
                Action::Lookup(table) => self.has_table(table),
                _ => !all.iter().any(is_anothers),
            }
    }

    /// The numbers that this installation's routes have.
    pub(super) fn numbers(self, routes: &[Route]) -> Vec<Numbered> {
        let numbers = routes.iter().filter(|it| self.has_table(it.table)).filter_map(|it| {
            let (family, number) = (it.family(), it.table % 100);
            Some(Numbered { family, link: it.link, gateway: it.gateway?, number })
        });
        numbers.collect()
    }

    /// In decimal it reads as the protocol, the port and the number.
    fn table(self, number: u32) -> u32 {
        (u32::from(PROTOCOL) * 100_000 + u32::from(self.0)) * 100 + number
    }
}

fn everywhere(family: Family) -> IpNet {
    let any: IpAddr = match family {
        Family::V4 => Ipv4Addr::UNSPECIFIED.into(),
        Family::V6 => Ipv6Addr::UNSPECIFIED.into(),
    };
    IpNet::new_assert(any, 0)
}

/// No routing daemon in iproute2's list has it.
pub(super) const PROTOCOL: u8 = 76;
/// The first of three. They come before the main table's rule, and those of VRFs and VPNs.
const PRIORITY: u32 = 90;
