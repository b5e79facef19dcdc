//! The rules, as a pure function of the addresses and the neighbours.
//!
//! A node *passes* on a packet whose connection it does not know. The node that knows it takes the
//! copy, and *answers* by sending one back. The TTL tells the three kinds of packet apart.
//!
//! Once the speaker's *lifeline* has closed, a node also passes traffic to a *deputy*.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::time::Duration;

use lodestone_host::nftables::Step::*;
use lodestone_host::nftables::state::{ESTABLISHED, INVALID, NEW, RELATED, UNTRACKED};
use lodestone_host::nftables::{
    CONFIRMED, Chain, Content, ETHERNET, Family, Field, Hook, NextHop, Rule, Set, Step, Table,
    octets,
};
use lodestone_host::{Link, Mac};
use lodestone_mesh::NodeId;

use super::deputies::Deputies;
use super::segment::{Flow, probe_source};

/// Another node, as it is reached on one link and in one family.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Neighbor {
    pub node: NodeId,
    pub link: u32,
    pub mac: Mac,
    pub address: IpAddr,
    /// Packets are passed to it. It is answered either way.
    pub is_asked: bool,
    /// It was asked until it died. Its clients have to be reset, even if no other is left to ask.
    pub is_missed: bool,
}

/// `links` are this node's own.
pub(super) fn table(
    family: Family,
    addresses: &BTreeSet<IpAddr>,
    deputies: &Deputies,
    lifeline: Option<Flow>,
    neighbors: &[Neighbor],
    links: &[Link],
    log_group: u16,
) -> Table {
    let is_of_family = |address: &IpAddr| Family::of(*address) == family;
    let own = links.iter().flat_map(|link| &link.addresses).map(|it| it.addr());
    let own = Vec::from_iter(own.filter(is_of_family));
    let addresses = addresses.iter().copied().filter(|it| is_of_family(it) && !own.contains(it));
    let addresses = BTreeSet::from_iter(addresses.map(octets));
    // Any chain would turn connection tracking on for all of the host's traffic.
    let has_chains = !addresses.is_empty();
    let learnt = |name, key, lifetime, is_map| Set {
        name,
        key,
        content: Content::Learnt { lifetime, is_map },
    };
    let fixed =
        |name, keys| Set { name, key: vec![Field::Destination], content: Content::Fixed(keys) };
    let whole = BTreeSet::from_iter(deputies.whole.iter().copied().map(octets));
    let sets = vec![
        fixed(WHOLLY_DEPUTED, &whole & &addresses),
        fixed(ADDRESSES, addresses),
        learnt(LEASE, vec![Field::EtherType], LEASE_TIME, false),
        learnt(FLOODED, vec![Field::EtherType], Duration::from_secs(5), false),
        learnt(MOVED, flow(), Duration::from_secs(600), true),
        learnt(ANSWERED, flow(), ANSWER_INTERVAL * 2, false),
        learnt(ANSWERS, flow_from_node(), ANSWER_INTERVAL, false),
        learnt(UNKNOWN, flow(), Duration::from_secs(120), false),
        learnt(DIED, vec![Field::EtherType], DEPUTIES_TIME, false),
        ways_to(deputies, family, neighbors),
    ];
    let chains = [
        vec![sorting(family, neighbors)],
        passing(family, neighbors, &Log(log_group)),
        vec![passing_to_deputies(family, neighbors)],
        sending(family, lifeline),
        taking(family, neighbors, &Log(log_group)),
        learning(family, neighbors, &Log(log_group)),
        pinging(family, &own),
        refusing(links),
        vec![showing(family, log_group)],
    ];
    Table { family, sets, chains: if has_chains { chains.concat() } else { Vec::new() } }
}

/// Before NAT, which would take a stray packet for the first of a connection.
fn sorting(family: Family, neighbors: &[Neighbor]) -> Chain {
    let is_no_copy = || Exceeds(ttl(family), vec![PASSED]);
    let mut rules = Vec::from([UDP, SCTP].map(|protocol| {
        let (is_of_protocol, is_taken) =
            (Is(Field::Protocol, vec![protocol]), In(WHOLLY_DEPUTED, vec![Field::Destination]));
        vec![is_of_protocol, has_died(), is_taken, is_no_copy(), Jump("pass-to-deputy")]
    }));
    rules.push(vec![is_no_copy(), is(ESTABLISHED | RELATED), Accept]);
    rules.extend(only_ours());
    rules.push(vec![Is(ttl(family), vec![ANSWER]), Goto("learn")]);
    rules.push(vec![Is(ttl(family), vec![PASSED]), Goto("take")]);
    rules.extend(links_of(neighbors).map(|(link, _)| vec![arrives_on(link), Goto("pass")]));
    Chain { name: "prerouting", hook: Some((Hook::Prerouting, -160)), rules }
}

fn passing(family: Family, neighbors: &[Neighbor], log: &Step) -> Vec<Chain> {
    // A copy loses one more.
    let mark = || set_ttl(family, PASSED + 1);
    let may_ask = |(link, count): (u32, u32), then: &[Step]| {
        let rate = MOST_ASKED.min(MOST_COPIES / count.max(1));
        [&[arrives_on(link), Limit(rate)], then].concat()
    };
    let unanswered = || NotIn(ANSWERED, flow());
    let has_moved = || IsMapped(MOVED, flow());
    let mut pass = vec![
        // A copy of it would look like this node's probe.
        if_probe(family, [Drop]),
        [is_path_error(family), vec![is(INVALID), Goto("pass-invalid")]].concat(),
        vec![IsNot(Field::Protocol, vec![TCP]), Accept],
        // A connection is new until a Pod replies, so a repeated SYN goes too. The other packets
        // find the deputy as those of any moved connection do.
        [&is_opening()[..], &[has_died(), is(NEW), Jump("pass-to-deputy")]].concat(),
        [&is_opening()[..], &[Accept]].concat(),
        vec![HasNone(Field::State, (NEW | INVALID).to_ne_bytes().into()), Accept],
        vec![is_tracked(), Accept],
        vec![is_tcp(), unanswered(), In(UNKNOWN, flow()), Accept],
        vec![is_tcp(), unanswered(), has_moved(), is(NEW), Limit(MOST_COPIES), log.clone()],
    ];
    pass.extend(links_of(neighbors).map(|(link, _)| {
        let copy = Copy(NextHop::Mapped(MOVED, flow()), link);
        vec![arrives_on(link), is_tcp(), has_moved(), mark(), copy, Drop]
    }));
    pass.push(vec![is(INVALID), Goto("pass-invalid")]);
    pass.extend(
        links_of(neighbors).map(|link| may_ask(link, &[log.clone(), mark(), Goto("pass-new")])),
    );
    pass.push(vec![Remember(FLOODED, vec![Field::EtherType], None)]);
    pass.push(vec![Limit(MOST_COPIES), mark(), Goto("copy-to-one")]);
    pass.push(vec![Drop]);

    // It may be a packet of this node's own connection, so it goes on its way too.
    let mut invalid = Vec::from_iter(
        links_of(neighbors).map(|link| may_ask(link, &[mark(), Jump("copy-to-all")])),
    );
    invalid.push(vec![Is(ttl(family), vec![PASSED + 1]), set_ttl(family, RESTORED)]);

    let asked = Vec::from_iter(neighbors.iter().filter(|it| it.is_asked));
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

/// The next hop of each address's deputy, by the link that a packet came in on.
fn ways_to(deputies: &Deputies, family: Family, neighbors: &[Neighbor]) -> Set {
    let of_family = deputies.of.iter().filter(|&(&it, _)| Family::of(it) == family);
    let hops = of_family.flat_map(|(&address, &node)| {
        let ways = neighbors.iter().filter(move |it| it.is_asked && it.node == node);
        ways.map(move |it| ([it.link.to_ne_bytes().into(), octets(address)].concat(), it.address))
    });
    Set { name: DEPUTIES, key: arrival(), content: Content::FixedMap(hops.collect()) }
}

/// One packet makes one copy, so it needs no limit.
fn passing_to_deputies(family: Family, neighbors: &[Neighbor]) -> Chain {
    let passes = links_of(neighbors).map(|(link, _)| {
        let (has_deputy, mark) = (IsMapped(DEPUTIES, arrival()), set_ttl(family, PASSED + 1));
        let copy = Copy(NextHop::Mapped(DEPUTIES, arrival()), link);
        vec![arrives_on(link), has_deputy, mark, copy, Drop]
    });
    chain("pass-to-deputy", passes)
}

/// Watches the lifeline, and takes copies past IPVS. At -99 and -98, that would serve them on this
/// node, so in between they have another port.
fn sending(family: Family, lifeline: Option<Flow>) -> Vec<Chain> {
    let closes = lifeline.map(|Flow { source, destination }| {
        vec![
            Is(Field::OutLink, LOOPBACK.to_ne_bytes().into()),
            is_tcp(),
            Is(Field::SOURCE_PORT, source.port().to_be_bytes().into()),
            Is(Field::DESTINATION_PORT, destination.port().to_be_bytes().into()),
            HasAny(Field::TCP_FLAGS, vec![FIN]),
            Remember(DIED, vec![Field::EtherType], None),
        ]
    });
    let invert = vec![
        vec![Exceeds(ttl(family), vec![ANSWERING]), Accept],
        vec![HasNone(Field::State, UNTRACKED.to_ne_bytes().into()), Accept],
        vec![NotIn(ADDRESSES, vec![Field::Destination]), Accept],
        vec![IsNot(Field::Protocol, vec![family.icmp()]), InvertDestinationPort],
    ];
    let answer = vec![Is(ttl(family), vec![ANSWERING]), set_ttl(family, ANSWER)];
    let rules = closes.into_iter().chain(invert.clone()).chain([answer]).collect();
    vec![
        Chain { name: "output", hook: Some((Hook::Output, -105)), rules },
        Chain { name: "after-ipvs", hook: Some((Hook::Output, -95)), rules: invert },
    ]
}

/// Nothing here passes a packet on, so none can circle.
fn taking(family: Family, neighbors: &[Neighbor], log: &Step) -> Vec<Chain> {
    let is_due = [NotIn(ANSWERS, flow_from_node()), Remember(ANSWERS, flow_from_node(), None)];
    let is_for_a_service = IsNot(Field::DESTINATION_PORT, CONTROL_PORT.to_be_bytes().into());
    let mut take = vec![
        // Where a proxy turns tracking off for the addresses, nothing is ever passed on.
        if_probe(family, [is(UNTRACKED), is_for_a_service, Drop]),
        if_probe(family, [Limit(MOST_ASKED), log.clone()]),
        if_probe(family, [Jump("answer")]),
        if_probe(family, [Drop]),
        [&[is_ethernet(), is_tcp(), is_tracked()], &is_due[..], &[Jump("answer")]].concat(),
        vec![is_tracked(), set_ttl(family, RESTORED), Accept],
        vec![is_tcp(), HasNone(Field::TCP_FLAGS, vec![SYN]), Drop],
        [is_path_error(family), vec![Drop]].concat(),
    ];
    // What is left begins a flow. From a node it is for a deputy, and from others traceroute's.
    let restore = |it| [comes_from(it), vec![set_ttl(family, RESTORED)]].concat();
    take.extend(neighbors.iter().map(restore));
    let answer = |it| [comes_from(it), vec![set_ttl(family, ANSWERING + 1), copy_to(it)]].concat();
    vec![chain("take", take), chain("answer", neighbors.iter().map(answer))]
}

fn learning(family: Family, neighbors: &[Neighbor], log: &Step) -> Vec<Chain> {
    let mut rules =
        vec![vec![is_tcp(), NotIn(ANSWERED, flow()), log.clone()], if_probe(family, [Drop])];
    rules.extend(neighbors.iter().map(|neighbor| {
        let moved = Remember(MOVED, flow(), Some(neighbor.address));
        [comes_from(neighbor), vec![is_tcp(), moved, Remember(ANSWERED, flow(), None)]].concat()
    }));
    rules.push(vec![Drop]);
    vec![chain("learn", rules)]
}

fn pinging(family: Family, own: &[IpAddr]) -> Vec<Chain> {
    // The link of a Pod may have no address.
    let is_global = |it: &IpAddr| !matches!(it, IpAddr::V6(it) if it.is_unicast_link_local());
    let redirect = Redirect(own.iter().copied().find(is_global));
    let request = if family == Family::V4 { 8 } else { 128 };
    let is_ours = vec![In(ADDRESSES, vec![Field::Destination]), In(LEASE, vec![Field::EtherType])];
    let rules = vec![[is_icmp(family, request), is_ours, vec![redirect]].concat()];
    let hooks = [("ping", Hook::NatPrerouting), ("ping-from-host", Hook::NatOutput)];
    hooks.map(|(name, hook)| Chain { name, hook: Some((hook, -110)), rules: rules.clone() }).into()
}

/// What still has one of the addresses after NAT is for no Service. Only a packet that would go back
/// to the network is refused. A Pod's may be for another host that has the address too, and a proxy
/// that translates later, as Open vSwitch does, has a link of its own.
fn refusing(links: &[Link]) -> Vec<Chain> {
    let mut forward = vec![vec![is(ESTABLISHED | RELATED), Accept]];
    forward.extend(only_ours());
    forward.extend(links.iter().map(|link| vec![arrives_on(link.index), Goto("bounce")]));
    let leaves_by = |link: &Link| Is(Field::OutLink, link.index.to_ne_bytes().into());
    // A healthy connection's packet is invalid if it comes late, and must draw no reset.
    let refuse = [vec![is(INVALID), Drop], vec![is_tcp(), Reset], vec![Refuse]];
    let mut input = vec![vec![HasNone(Field::State, INVALID.to_ne_bytes().into()), Accept]];
    input.extend(only_ours());
    input.push(vec![is_tcp(), Drop]);
    vec![
        Chain { name: "forward", hook: Some((Hook::Forward, 10)), rules: forward },
        chain("bounce", links.iter().map(|link| vec![leaves_by(link), Goto("refuse")])),
        chain("refuse", refuse),
        // After IPVS, at 98, has taken the packets of the connections that it knows.
        Chain { name: "input", hook: Some((Hook::Input, 200)), rules: input },
    ]
}

/// Shows the speaker what NAT has made of its probes of the proxy's rules.
fn showing(family: Family, log_group: u16) -> Chain {
    let rule = [vec![arrives_on(LOOPBACK)], if_probe(family, [Log(log_group), Drop])].concat();
    Chain { name: "after-nat", hook: Some((Hook::Prerouting, -90)), rules: vec![rule] }
}

fn only_ours() -> [Rule; 2] {
    [
        vec![NotIn(ADDRESSES, vec![Field::Destination]), Accept],
        vec![NotIn(LEASE, vec![Field::EtherType]), Accept],
    ]
}

/// Each link on which unknown packets are held back, with the number of neighbours to ask there.
fn links_of(neighbors: &[Neighbor]) -> impl Iterator<Item = (u32, u32)> {
    let mut links = BTreeMap::<u32, u32>::new();
    for neighbor in neighbors.iter().filter(|it| it.is_asked || it.is_missed) {
        *links.entry(neighbor.link).or_default() += u32::from(neighbor.is_asked);
    }
    links.into_iter()
}

fn chain(name: &'static str, rules: impl IntoIterator<Item = Rule>) -> Chain {
    Chain { name, hook: None, rules: rules.into_iter().collect() }
}

fn flow() -> Vec<Field> {
    vec![Field::Source, Field::SOURCE_PORT, Field::Destination, Field::DESTINATION_PORT]
}

fn arrival() -> Vec<Field> {
    vec![Field::InLink, Field::Destination]
}

fn flow_from_node() -> Vec<Field> {
    [flow(), vec![Field::SourceMac]].concat()
}

pub(super) fn ttl(family: Family) -> Field {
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

fn has_died() -> Step {
    In(DIED, vec![Field::EtherType])
}

fn is_tracked() -> Step {
    HasAny(Field::Status, CONFIRMED.to_ne_bytes().into())
}

pub(super) fn is_ethernet() -> Step {
    Is(Field::InLinkType, ETHERNET.to_ne_bytes().into())
}

fn is_tcp() -> Step {
    Is(Field::Protocol, vec![TCP])
}

fn is_opening() -> [Step; 2] {
    [is_tcp(), HasAny(Field::TCP_FLAGS, vec![SYN])]
}

fn is_icmp(family: Family, kind: u8) -> Vec<Step> {
    vec![Is(Field::Protocol, vec![family.icmp()]), Is(Field::ICMP_TYPE, vec![kind])]
}

/// The type of ICMP error that path MTU discovery needs (RFC 1191, RFC 8201).
fn is_path_error(family: Family) -> Vec<Step> {
    is_icmp(family, if family == Family::V4 { 3 } else { 2 })
}

/// A router with no IPv4 address sends its ICMP errors from the same source (RFC 7600).
fn if_probe(family: Family, then: impl IntoIterator<Item = Step>) -> Rule {
    [Is(Field::Source, octets(probe_source(family))), is_tcp()].into_iter().chain(then).collect()
}

pub(super) fn arrives_on(link: u32) -> Step {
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
/// That of an answer until it leaves, since a kernel may refuse to make a copy whose TTL is 0.
const ANSWERING: u8 = 2;
const RESTORED: u8 = 64;
/// No Service has it, so no proxy translates a probe that goes there.
pub(super) const CONTROL_PORT: u16 = 0;

/// The index of the loopback link, in every network namespace.
pub(super) const LOOPBACK: u32 = 1;

const ADDRESSES: &str = "addresses";
/// The rules act only while this has the table's family.
pub(super) const LEASE: &str = "lease";
pub(super) const LEASE_TIME: Duration = Duration::from_secs(600);
/// It has the family for a while after a packet was over [`MOST_ASKED`].
pub(super) const FLOODED: &str = "flooded";
/// The node that answered for each flow.
pub(super) const MOVED: &str = "moved";
/// The flows for which it has done so lately.
pub(super) const ANSWERED: &str = "answered";
/// The answers that this node has given lately.
const ANSWERS: &str = "answers";
const ANSWER_INTERVAL: Duration = Duration::from_millis(250);
/// The flows that no node knows, which are left to the proxy.
pub(super) const UNKNOWN: &str = "unknown";
/// It has the family after the speaker has died, for as long as the deputies can be trusted.
pub(super) const DIED: &str = "died";
const DEPUTIES_TIME: Duration = Duration::from_secs(5);
const DEPUTIES: &str = "deputies";
/// The addresses whose deputies take UDP and SCTP too.
const WHOLLY_DEPUTED: &str = "wholly-deputed";

/// Packets in a second that go to every neighbour on a link.
const MOST_ASKED: u32 = 500;
const MOST_COPIES: u32 = 10_000;

const TCP: u8 = 6;
const UDP: u8 = 17;
const SCTP: u8 = 132;
const FIN: u8 = 0x01;
const SYN: u8 = 0x02;
