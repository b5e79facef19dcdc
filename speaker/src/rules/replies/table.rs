//! The nftables rules that mark the connections of each way, and their packets.
//!
//! A rule on the source address would miss, since a reply is routed before it is translated back.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use lodestone_host::Mac;
use lodestone_host::nftables::Step::*;
use lodestone_host::nftables::state::{ESTABLISHED, NEW, RELATED};
use lodestone_host::nftables::{
    Chain, Content, Family, Field, Hook, Rule, Set, Step, Table, octets,
};

use super::marks::{Lookup, MOST_WAYS, Mask};
use super::ways::{Uplink, Way};
use crate::rules::table::{LEASE, LEASE_TIME, PASSED, arrives_on, is_ethernet, ttl};

pub(super) fn table(family: Family, ways: &[(u32, Way)], uplinks: &[Uplink], mask: Mask) -> Table {
    let ways = Vec::from_iter(ways.iter().filter(|(_, way)| way.family == family));
    let uplink = uplinks.iter().find(|it| it.family == family);
    let key = || vec![Field::Destination];
    let lease = Content::Learnt { lifetime: LEASE_TIME, is_map: false };
    let mut sets = vec![Set { name: LEASE, key: vec![Field::EtherType], content: lease }];
    if ways.is_empty() {
        return Table { family, sets, chains: Vec::new() };
    }
    let mut all = BTreeSet::new();
    for (number, way) in &ways {
        let addresses = BTreeSet::from_iter(way.addresses.iter().copied().map(octets));
        all.extend(addresses.iter().cloned());
        sets.push(Set { name: set(*number), key: key(), content: Content::Fixed(addresses) });
    }
    sets.push(Set { name: ADDRESSES, key: key(), content: Content::Fixed(all) });

    let (mut arriving, mut local) = (Vec::new(), Vec::new());
    for &&(number, ref way) in &ways {
        let marks = |tests: &[Step], lookup| {
            let is_ours = HasMark(Field::ConnectionMark, mask.way(number));
            [&[is_ours], tests, &[SetMark(Field::Mark, mask.packet(number, lookup))]].concat()
        };
        let (link, is_reply) = (way.link.index, || Is(Field::Direction, vec![REPLY]));
        let is_request = || Is(Field::Direction, vec![ORIGINAL]);
        local.push(marks(&[is_reply()], Lookup::Across));
        arriving.push(marks(&[is_reply()], Lookup::Across));
        arriving.push(marks(&[is_reply(), arrives_on(link)], Lookup::Back));
        arriving.push(marks(&[is_request(), arrives_on(link)], Lookup::Across));
        if way.needs_onward() {
            let turns = Is(Field::RouteLink, link.to_ne_bytes().into());
            arriving.push(marks(&[is_request(), arrives_on(link), turns], Lookup::Onward));
        }
    }
    // A tunnel would route its own packet by the mark of the one inside.
    let unmark = || vec![vec![SetMark(Field::Mark, mask.none())]];
    let mut chains = vec![requests(family, &ways, uplink, mask)];
    for (name, hook, rules) in [
        // After NAT, when a request has its Pod's address.
        ("prerouting", (Hook::Prerouting, -90), arriving),
        ("output", (Hook::RouteOutput, -150), local),
        ("input", (Hook::Input, 0), unmark()),
        ("postrouting", (Hook::Postrouting, 0), unmark()),
    ] {
        chains.push(Chain { name, hook: Some(hook), rules: [only_marked(mask), rules].concat() });
    }
    Table { family, sets, chains }
}

/// Each request decides anew, so that replies follow when a router takes another's place. This
/// comes before hand-over, after which a copy looks like any other packet.
fn requests(family: Family, ways: &[&(u32, Way)], uplink: Option<&Uplink>, mask: Mask) -> Chain {
    let mut rules = vec![
        vec![NotIn(ADDRESSES, vec![Field::Destination]), Accept],
        vec![NotIn(LEASE, vec![Field::EtherType]), Accept],
        vec![IsNot(Field::Direction, vec![ORIGINAL]), Accept],
    ];
    let is_for = |number, way: &Way| {
        vec![arrives_on(way.link.index), In(set(number), vec![Field::Destination])]
    };
    let choose = |number| vec![SetMark(Field::ConnectionMark, mask.way(number)), Accept];
    // A copy comes from a node, and does not tell which router sent the original.
    let keep = |number| {
        vec![
            Is(ttl(family), vec![PASSED]),
            HasMark(Field::ConnectionMark, mask.way(number)),
            Accept,
        ]
    };
    for &&(number, ref way) in ways {
        let Some(mac) = way.mac else { continue };
        let is_sender = vec![is_ethernet(), Is(Field::SourceMac, mac.0.into())];
        rules.push([is_for(number, way), is_sender, choose(number)].concat());
        rules.push([is_for(number, way), keep(number)].concat());
    }
    if let Some(&Uplink { link, mac, .. }) = uplink {
        let is_sender =
            |mac: Mac| vec![arrives_on(link), is_ethernet(), Is(Field::SourceMac, mac.0.into())];
        rules.extend(mac.map(|mac| [is_sender(mac), choose(0)].concat()));
        rules.push([vec![arrives_on(link)], keep(0)].concat());
    }
    // For any other sender, a peer is better only than a default route on another link. One whose
    // Ethernet address is unknown may be dead.
    let rank = |way: &Way| match way {
        Way { is_listed: true, .. } => Some(0),
        Way { is_on_uplink: true, .. } => None,
        Way { mac, .. } => Some(if mac.is_some() { 1 } else { 2 }),
    };
    for wanted in 0..=2 {
        let ranked = ways.iter().filter(|(_, way)| rank(way) == Some(wanted));
        rules.extend(ranked.map(|(number, way)| [is_for(*number, way), choose(*number)].concat()));
    }
    // A plugin may pass a packet through here again, from a link of its own.
    let mut links = BTreeSet::new();
    links.extend(ways.iter().map(|(_, way)| way.link.index).chain(uplink.map(|it| it.link)));
    rules.extend(links.into_iter().map(|link| [vec![arrives_on(link)], choose(0)].concat()));
    Chain { name: "requests", hook: Some((Hook::Prerouting, -170)), rules }
}

/// A test of a packet's connection fails if it has none, which the last of these is for.
fn only_marked(mask: Mask) -> Vec<Rule> {
    vec![
        vec![HasMark(Field::ConnectionMark, mask.none()), Accept],
        vec![NotIn(ADDRESSES, vec![Field::FirstDestination]), Accept],
        vec![NotIn(LEASE, vec![Field::EtherType]), Accept],
        vec![HasNone(Field::State, (NEW | ESTABLISHED | RELATED).to_ne_bytes().into()), Accept],
    ]
}

/// The name of the set that has a way's addresses.
fn set(number: u32) -> &'static str {
    static NAMES: LazyLock<Vec<String>> =
        LazyLock::new(|| (0..=MOST_WAYS).map(|number| format!("way-{number}")).collect());
    &NAMES[number as usize]
}

const ADDRESSES: &str = "addresses";
const ORIGINAL: u8 = 0;
const REPLY: u8 = 1;
