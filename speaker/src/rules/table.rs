//! The rules, as a pure function of the addresses and the neighbours.
//!
//! A node *passes* on a packet whose connection it does not know. The node that knows it takes the
//! copy, and *answers* by sending one back. The TTL tells the three kinds of packet apart.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::time::Duration;

use lodestone_host::Mac;
use lodestone_host::nftables::Step::*;
use lodestone_host::nftables::state::{ESTABLISHED, INVALID, NEW, RELATED};
use lodestone_host::nftables::{
    CONFIRMED, Chain, Content, ETHERNET, Family, Field, Hook, NextHop, Rule, Set, Step, Table,
    octets,
};

use super::segment::probe_source;

/// Another node, as it is reached on one link and in one family.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Neighbor {
    pub link: u32,
    pub mac: Mac,
    pub address: IpAddr,
    /// Packets are passed to it. It is answered either way.
    pub is_asked: bool,
}

/// `exits` are the links by which a packet for an address would leave for the network again.
pub(super) fn table(
    family: Family,
    addresses: impl Iterator<Item = IpAddr>,
    neighbors: &[Neighbor],
    exits: &BTreeSet<u32>,
    log_group: u16,
) -> Table {
    let addresses = addresses.filter(|&it| Family::of(it) == family).map(octets).collect();
    let learnt = |name, key, lifetime, is_map| Set {
        name,
        key,
        content: Content::Learnt { lifetime, is_map },
    };
    let sets = vec![
        Set { name: ADDRESSES, key: vec![Field::Destination], content: Content::Fixed(addresses) },
        learnt(LEASE, vec![Field::EtherType], LEASE_TIME, false),
        learnt(MOVED, flow(), Duration::from_secs(600), true),
        learnt(ANSWERED, flow(), ANSWER_INTERVAL * 2, false),
        learnt(ANSWERS, flow_from_node(), ANSWER_INTERVAL, false),
        learnt(UNKNOWN, flow(), Duration::from_secs(120), false),
    ];
    let asked = Vec::from_iter(neighbors.iter().copied().filter(|it| it.is_asked));
    let chains = [
        vec![sorting(family, &asked)],
        passing(family, &asked, &Log(log_group)),
        taking(family, neighbors, &Log(log_group)),
        learning(family, neighbors, &Log(log_group)),
        pinging(family),
        refusing(exits),
    ];
    Table { family, sets, chains: chains.concat() }
}

/// Before NAT, which would take a stray packet for the first of a connection.
fn sorting(family: Family, asked: &[Neighbor]) -> Chain {
    let mut rules =
        vec![vec![Exceeds(ttl(family), vec![PASSED]), is(ESTABLISHED | RELATED), Accept]];
    rules.extend(only_ours());
    rules.push(vec![Is(ttl(family), vec![ANSWER]), Goto("learn")]);
    rules.push(vec![Is(ttl(family), vec![PASSED]), Goto("take")]);
    rules.extend(links(asked).map(|(link, _)| vec![arrives_on(link), Goto("pass")]));
    Chain { name: "prerouting", hook: Some((Hook::Prerouting, -160)), rules }
}

fn passing(family: Family, asked: &[Neighbor], log: &Step) -> Vec<Chain> {
    // A copy loses one more.
    let mark = || set_ttl(family, PASSED + 1);
    let may_ask = |(link, count): (u32, u32), then: &[Step]| {
        let rate = MOST_ASKED.min(MOST_COPIES / count);
        [&[arrives_on(link), Limit(rate)], then].concat()
    };
    let unanswered = || NotIn(ANSWERED, flow());
    let mut pass = vec![
        [is_too_big(family), vec![is(INVALID), Goto("pass-invalid")]].concat(),
        vec![IsNot(Field::Protocol, vec![TCP]), Accept],
        vec![is_tcp(), HasAny(Field::TCP_FLAGS, vec![SYN]), Accept],
        vec![HasNone(Field::State, (NEW | INVALID).to_ne_bytes().into()), Accept],
        vec![is_tracked(), Accept],
        vec![is_tcp(), unanswered(), In(UNKNOWN, flow()), Accept],
        vec![is_tcp(), unanswered(), In(MOVED, flow()), is(NEW), Limit(MOST_COPIES), log.clone()],
    ];
    pass.extend(links(asked).map(|(link, _)| {
        let copy = Copy(NextHop::Mapped(MOVED, flow()), link);
        vec![arrives_on(link), is_tcp(), In(MOVED, flow()), mark(), copy, Drop]
    }));
    pass.push(vec![is(INVALID), Goto("pass-invalid")]);
    pass.extend(links(asked).map(|link| may_ask(link, &[log.clone(), mark(), Goto("pass-new")])));
    pass.push(vec![Limit(MOST_COPIES), mark(), Goto("copy-to-one")]);
    pass.push(vec![Drop]);

    // It may be a packet of this node's own connection, so it goes on its way too.
    let mut invalid =
        Vec::from_iter(links(asked).map(|link| may_ask(link, &[mark(), Jump("copy-to-all")])));
    invalid.push(vec![Is(ttl(family), vec![PASSED + 1]), set_ttl(family, RESTORED)]);

    let to_all = asked.iter().map(|neighbor| vec![arrives_on(neighbor.link), copy_to(neighbor)]);
    let to_one = asked.iter().enumerate().map(|(position, neighbor)| {
        let left = asked[position..].iter().filter(|it| it.link == neighbor.link).count();
        vec![arrives_on(neighbor.link), OneIn(left as u32), copy_to(neighbor), Drop]
    });
    vec![
        chain("pass", pass),
        chain("pass-new", [vec![Jump("copy-to-all")], vec![Drop]]),
        chain("pass-invalid", invalid),
        chain("copy-to-all", to_all),
        chain("copy-to-one", to_one),
    ]
}

/// Nothing here passes a packet on, so none can circle.
fn taking(family: Family, neighbors: &[Neighbor], log: &Step) -> Vec<Chain> {
    let is_due = [NotIn(ANSWERS, flow_from_node()), Remember(ANSWERS, flow_from_node(), None)];
    let take = [
        vec![is_probe(family), Limit(MOST_ASKED), log.clone(), Jump("answer")],
        vec![is_probe(family), Drop],
        [&[is_ethernet(), is_tcp(), is_tracked()], &is_due[..], &[Jump("answer")]].concat(),
        vec![is_tracked(), set_ttl(family, RESTORED), Accept],
        vec![is_tcp(), HasNone(Field::TCP_FLAGS, vec![SYN]), Drop],
        [is_too_big(family), vec![Drop]].concat(),
    ];
    let answer = neighbors.iter().map(|it| [comes_from(it), vec![copy_to(it)]].concat());
    vec![chain("take", take), chain("answer", answer)]
}

fn learning(family: Family, neighbors: &[Neighbor], log: &Step) -> Vec<Chain> {
    let mut rules =
        vec![vec![is_tcp(), NotIn(ANSWERED, flow()), log.clone()], vec![is_probe(family), Drop]];
    rules.extend(neighbors.iter().map(|neighbor| {
        let moved = Remember(MOVED, flow(), Some(neighbor.address));
        [comes_from(neighbor), vec![is_tcp(), moved, Remember(ANSWERED, flow(), None)]].concat()
    }));
    rules.push(vec![Drop]);
    vec![chain("learn", rules)]
}

fn pinging(family: Family) -> Vec<Chain> {
    let request = if family == Family::V4 { 8 } else { 128 };
    let is_ours = vec![In(ADDRESSES, vec![Field::Destination]), In(LEASE, vec![Field::EtherType])];
    let rules = vec![[is_icmp(family, request), is_ours, vec![Redirect]].concat()];
    let hooks = [("ping", Hook::NatPrerouting), ("ping-from-host", Hook::NatOutput)];
    hooks.map(|(name, hook)| Chain { name, hook: Some((hook, -110)), rules: rules.clone() }).into()
}

/// What still has one of the addresses after NAT is for no Service. A proxy that translates later,
/// as Open vSwitch does, gets its packets by a link that is no exit.
fn refusing(exits: &BTreeSet<u32>) -> Vec<Chain> {
    let mut forward = vec![vec![is(ESTABLISHED | RELATED), Accept]];
    forward.extend(only_ours());
    let leaves_by = |link: &u32| Is(Field::OutLink, link.to_ne_bytes().into());
    forward.extend(exits.iter().map(|link| vec![leaves_by(link), Goto("refuse")]));
    // A healthy connection's packet is invalid if it comes late, and must draw no reset.
    let refuse = [vec![is(INVALID), Drop], vec![is_tcp(), Reset], vec![Refuse]];
    let mut input = vec![vec![HasNone(Field::State, INVALID.to_ne_bytes().into()), Accept]];
    input.extend(only_ours());
    input.push(vec![is_tcp(), Drop]);
    vec![
        Chain { name: "forward", hook: Some((Hook::Forward, 10)), rules: forward },
        chain("refuse", refuse),
        // After IPVS, at 98, has taken the packets of the connections that it knows.
        Chain { name: "input", hook: Some((Hook::Input, 200)), rules: input },
    ]
}

fn only_ours() -> [Rule; 2] {
    [
        vec![NotIn(ADDRESSES, vec![Field::Destination]), Accept],
        vec![NotIn(LEASE, vec![Field::EtherType]), Accept],
    ]
}

/// Each link, with the number of these neighbours on it.
fn links(neighbors: &[Neighbor]) -> impl Iterator<Item = (u32, u32)> {
    let links = BTreeSet::from_iter(neighbors.iter().map(|it| it.link));
    links.into_iter().map(|link| (link, neighbors.iter().filter(|it| it.link == link).count() as _))
}

fn chain(name: &'static str, rules: impl IntoIterator<Item = Rule>) -> Chain {
    Chain { name, hook: None, rules: rules.into_iter().collect() }
}

fn flow() -> Vec<Field> {
    vec![Field::Source, Field::SOURCE_PORT, Field::Destination, Field::DESTINATION_PORT]
}

fn flow_from_node() -> Vec<Field> {
    [flow(), vec![Field::SourceMac]].concat()
}

fn ttl(family: Family) -> Field {
    Field::Network { offset: ttl_offset(family), length: 1 }
}

fn set_ttl(family: Family, ttl: u8) -> Step {
    let checksum = (family == Family::V4).then_some(10);
    Write { offset: ttl_offset(family), bytes: vec![ttl], checksum }
}

fn ttl_offset(family: Family) -> u32 {
    if family == Family::V4 { 8 } else { 7 }
}

fn is(states: u32) -> Step {
    HasAny(Field::State, states.to_ne_bytes().into())
}

fn is_tracked() -> Step {
    HasAny(Field::Status, CONFIRMED.to_ne_bytes().into())
}

fn is_ethernet() -> Step {
    Is(Field::InLinkType, ETHERNET.to_ne_bytes().into())
}

fn is_tcp() -> Step {
    Is(Field::Protocol, vec![TCP])
}

fn is_icmp(family: Family, kind: u8) -> Vec<Step> {
    vec![Is(Field::Protocol, vec![family.icmp()]), Is(Field::ICMP_TYPE, vec![kind])]
}

/// The errors that path MTU discovery needs (RFC 1191, RFC 8201).
fn is_too_big(family: Family) -> Vec<Step> {
    is_icmp(family, if family == Family::V4 { 3 } else { 2 })
}

fn is_probe(family: Family) -> Step {
    Is(Field::Source, octets(probe_source(family)))
}

fn arrives_on(link: u32) -> Step {
    Is(Field::InLink, link.to_ne_bytes().into())
}

fn comes_from(neighbor: &Neighbor) -> Vec<Step> {
    vec![arrives_on(neighbor.link), is_ethernet(), Is(Field::SourceMac, neighbor.mac.0.into())]
}

fn copy_to(neighbor: &Neighbor) -> Step {
    Copy(NextHop::Fixed(neighbor.address), neighbor.link)
}

/// The TTL with which a packet that was passed on arrives. Nodes of different releases compare
/// this and the next, so they are frozen.
pub(super) const PASSED: u8 = 1;
/// No router forwards a packet with this TTL, so only a neighbour can answer.
pub(super) const ANSWER: u8 = 0;
const RESTORED: u8 = 64;

const ADDRESSES: &str = "addresses";
/// The rules act only while this has the table's family.
pub(super) const LEASE: &str = "lease";
pub(super) const LEASE_TIME: Duration = Duration::from_secs(600);
/// The node that answered for each flow.
pub(super) const MOVED: &str = "moved";
/// The flows for which it has done so lately.
const ANSWERED: &str = "answered";
/// The answers that this node has given lately.
const ANSWERS: &str = "answers";
const ANSWER_INTERVAL: Duration = Duration::from_millis(250);
/// The flows that no node knows, which are left to the proxy.
pub(super) const UNKNOWN: &str = "unknown";

/// Packets in a second that go to every neighbour on a link.
const MOST_ASKED: u32 = 500;
const MOST_COPIES: u32 = 10_000;

const TCP: u8 = 6;
const SYN: u8 = 0x02;
