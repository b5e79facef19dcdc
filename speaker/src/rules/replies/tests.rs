use std::net::IpAddr;

use lodestone_host::nftables::{Family, Field, Mark, Step};
use lodestone_host::routing::Neighbor;
use lodestone_host::{Gateway, Link, Mac};
use serde_json::{Value, json};

use super::marks::{Lookup, Mask};
use super::policy::{Owner, Policy};
use super::table::table;
use super::ways::{Site, Way};
use super::wishes;
use crate::rules::Surroundings;
use crate::testing::{Object, add, bgp, cluster, l2};

const OWNER: Owner = Owner(7946);

fn ip(text: &str) -> IpAddr {
    text.parse().unwrap()
}

fn mask() -> Mask {
    Mask::parse("0x7f").unwrap()
}

/// The default route is on eth1.
fn surroundings() -> Surroundings {
    let link = |index, addresses: &[&str]| Link {
        index,
        name: format!("eth{index}"),
        mac: Mac([2, 0, 0, 0, 1, index as u8]),
        broadcast: true,
        addresses: addresses.iter().map(|text| text.parse().unwrap()).collect(),
    };
    let links = vec![
        link(1, &["10.0.1.9/24", "fe80::9/64"]),
        link(2, &["10.0.2.9/24", "2001:db8:2::9/64", "fe80::9/64"]),
    ];
    let gateways = vec![Gateway { address: ip("10.0.1.1"), link: 1 }];
    Surroundings { links, gateways, ..Surroundings::default() }
}

fn neighbor(link: u32, address: &str, host: u8) -> Neighbor {
    Neighbor { link, address: ip(address), mac: Mac([2, 0, 0, 0, 0, host]), is_router: host < 5 }
}

/// Those of the node `a`, for one dual-stack Service that has no endpoints.
fn ways(objects: &[Object], neighbors: &[Neighbor]) -> Vec<Way> {
    let mut cluster = cluster(objects);
    add(&mut cluster, "web", &["192.0.2.1", "2001:db8::1"], &[]);
    cluster.commit();
    assert_eq!(cluster.config().error_summary(), "");
    Site { surroundings: &surroundings(), neighbors }.ways(&wishes(&cluster, "a"))
}

fn listed(gateways: &[&str]) -> Vec<Way> {
    ways(&[l2("all", json!({"gateways": gateways}))], &[])
}

fn describe(ways: &[Way]) -> Vec<String> {
    let line = |way: &Way| format!("{:?} via {} on {}", way.addresses, way.gateway, way.link.name);
    ways.iter().map(line).collect()
}

fn peer(name: &'static str, mut spec: Value) -> Object {
    (spec["myASN"], spec["peerASN"], spec["routeReplies"]) = (json!(1), json!(2), json!(true));
    ("BGPPeer", name, spec)
}

#[test]
fn without_the_fields_there_is_no_way() {
    let plain = crate::testing::peer("tor", "10.0.2.1");
    assert_eq!(ways(&[l2("all", json!({})), bgp("all", json!({})), plain], &[]), []);
}

#[test]
fn each_link_takes_the_first_gateway_on_its_subnet_that_is_not_the_node() {
    let ways = listed(&["10.9.9.1", "10.0.2.9", "10.0.2.2", "10.0.2.1", "2001:db8:2::1"]);
    let expected = ["{192.0.2.1} via 10.0.2.2 on eth2", "{2001:db8::1} via 2001:db8:2::1 on eth2"];
    assert_eq!(describe(&ways), expected);
}

#[test]
fn gateways_keep_to_the_advertisements_services_and_interfaces() {
    let gateways = ["10.0.1.2", "fe80::1"];
    let named = l2("named", json!({"gateways": gateways, "interfaces": ["eth2"]}));
    let selectors = json!([{"matchLabels": {"app": "other"}}]);
    let other = l2("other", json!({"gateways": ["10.0.2.1"], "serviceSelectors": selectors}));
    assert_eq!(describe(&ways(&[named, other], &[])), ["{2001:db8::1} via fe80::1 on eth2"]);
}

#[test]
fn another_nodes_advertisement_counts_only_where_this_nodes_has_no_gateway() {
    let from = |name, node, gateway| {
        l2(name, json!({"gateways": [gateway], "nodeSelectors": [{"matchLabels": {"name": node}}]}))
    };
    let (theirs, own) = (from("first", "b", "10.0.2.2"), from("second", "a", "10.0.2.1"));
    assert_eq!(describe(&ways(&[theirs.clone(), own], &[])), ["{192.0.2.1} via 10.0.2.1 on eth2"]);
    assert_eq!(describe(&ways(&[theirs], &[])), ["{192.0.2.1} via 10.0.2.2 on eth2"]);
}

#[test]
fn a_peer_serves_the_addresses_that_it_is_sent() {
    let objects = [
        bgp("some", json!({"peers": ["both", "distant", "four"]})),
        peer("both", json!({"peerAddress": "10.0.2.2", "dualStackAddressFamily": true})),
        peer("distant", json!({"peerAddress": "10.9.9.1"})),
        peer("four", json!({"peerAddress": "10.0.2.1"})),
        peer("left-out", json!({"peerAddress": "10.0.2.3"})),
    ];
    let neighbors =
        [neighbor(2, "fe80::1", 1), neighbor(2, "10.0.2.2", 2), neighbor(2, "fe80::2", 2)];
    let expected = [
        "{192.0.2.1} via 10.0.2.2 on eth2",
        "{2001:db8::1} via fe80::2 on eth2",
        "{192.0.2.1} via 10.0.2.1 on eth2",
    ];
    assert_eq!(describe(&ways(&objects, &neighbors)), expected);
}

#[test]
fn an_unnumbered_peer_is_the_router_on_its_link() {
    let objects = [bgp("all", json!({})), peer("tor", json!({"interface": "eth2"}))];
    let neighbors =
        [neighbor(1, "fe80::1", 1), neighbor(2, "fe80::2", 7), neighbor(2, "fe80::3", 3)];
    let expected = ["{192.0.2.1} via fe80::3 on eth2", "{2001:db8::1} via fe80::3 on eth2"];
    assert_eq!(describe(&ways(&objects, &neighbors)), expected);
}

#[test]
fn on_the_uplink_a_peer_gets_only_the_replies_to_its_own_requests() {
    let choices = |router: &str, link| {
        let objects = [bgp("all", json!({})), peer("tor", json!({"peerAddress": router}))];
        let ways = mask().number(ways(&objects, &[neighbor(link, router, 2)]), &[], &[], 1);
        let choice = Step::SetMark(Field::ConnectionMark, mask().way(ways[0].0));
        let rules = table(Family::V4, &ways, &[], mask()).chains.remove(0).rules;
        let tests_sender = |step: &Step| matches!(step, Step::Is(Field::SourceMac, _));
        let choices = rules.iter().filter(|rule| rule.contains(&choice));
        Vec::from_iter(choices.map(|rule| rule.iter().any(tests_sender)))
    };
    assert_eq!(choices("10.0.1.2", 1), [true]);
    assert_eq!(choices("10.0.2.2", 2), [true, false]);
}

#[test]
fn a_way_keeps_the_number_that_its_route_has_when_another_comes_before_it() {
    let first = mask().number(listed(&["10.0.2.1"]), &[], &[], OWNER.0);
    let before = OWNER.numbers(&Policy::of(&first, mask(), OWNER, |_| true).routes);
    let both = mask().number(listed(&["10.0.1.2", "10.0.2.1"]), &before, &[], OWNER.0);
    assert_eq!(both[1], first[0]);
    assert_ne!(both[0].0, first[0].0);
}

#[test]
fn two_installations_share_no_mark_table_or_rule() {
    // Their ports would give them the same first number.
    let other = Owner(OWNER.0 + 31);
    let theirs = mask().number(listed(&["10.0.2.1"]), &[], &[], other.0);
    let theirs = Policy::of(&theirs, mask(), other, |_| true);
    let foreign = Vec::from_iter(theirs.rules.iter().map(|rule| (rule.family, rule.mark)));
    let own = mask().number(listed(&["10.0.2.1"]), &[], &foreign, OWNER.0);
    let own = Policy::of(&own, mask(), OWNER, |_| true);
    let all = [theirs.rules.clone(), own.rules.clone()].concat();
    assert!(own.rules.iter().all(|it| OWNER.has_rule(it, &all) && !other.has_rule(it, &all)));
    assert!(theirs.rules.iter().all(|it| !OWNER.has_rule(it, &all)));
    assert_eq!(OWNER.numbers(&theirs.routes), []);
}

#[test]
fn the_ways_for_which_the_mask_has_no_room_are_left_out() {
    let ways = listed(&["10.0.1.2", "10.0.2.1", "2001:db8:2::1"]);
    let numbered = Mask::parse("0x70").unwrap().number(ways, &[], &[], OWNER.0);
    let kept = Vec::from_iter(numbered.iter().map(|(number, way)| (*number, way.gateway)));
    assert_eq!(kept, [(1, ip("10.0.1.2")), (1, ip("2001:db8:2::1"))]);
}

#[test]
fn a_mask_is_a_few_adjacent_bits_that_kube_proxy_does_not_use() {
    let highest = Mask::parse("0xff000000").unwrap();
    let mark = Mark { bits: 0xfe00_0000, mask: 0xff00_0000 };
    assert_eq!(highest.packet(highest.most(), Lookup::Onward), mark);
    for text in ["", "127", "0x0", "0x3", "0x75", "0x1ff", "0xffffffff", "0x100000000"] {
        assert!(Mask::parse(text).unwrap_err().contains("adjacent"), "{text}");
    }
    assert!(Mask::parse("0x7000").unwrap_err().contains("kube-proxy"));
}

#[test]
fn no_rule_takes_another_programs_packets() {
    let number = |foreign: &[_]| mask().number(listed(&["10.0.2.1"]), &[], foreign, OWNER.0)[0].0;
    let usual = number(&[]);
    let theirs = lodestone_host::nftables::Mark { bits: 0x100 | mask().way(usual).bits, mask: !0 };
    assert_ne!(number(&[(Family::V4, theirs)]), usual);
}

#[test]
fn src_valid_mark_is_left_alone_unless_the_filter_is_strict() {
    let ways = mask().number(listed(&["10.0.2.1"]), &[], &[], OWNER.0);
    assert_eq!(Policy::of(&ways, mask(), OWNER, |_| true).links.len(), 1);
    assert_eq!(Policy::of(&ways, mask(), OWNER, |_| false).links.len(), 0);
}
