//! The gateways of replies.

use lodestone_crds::config::Subnets;
use lodestone_crds::reports::Network;
use lodestone_crds::{InEffect, Kind};
use serde_json::json;

use crate::Cluster;

const PEER: &str = "myASN: 1, peerASN: 2, peerAddress: 203.0.113.1";

fn subnets(texts: &[&str]) -> Subnets {
    let subnets = texts.iter().map(|text| text.parse().unwrap()).collect();
    Subnets::of([Network { subnets, ..Network::default() }].iter())
}

#[test]
fn a_bad_gateway_is_quoted_with_its_place() {
    for (list, text) in [
        ("192.0.2.1, 192.0.2.0/24", "spec.gateways[1]: \"192.0.2.0/24\""),
        ("'2001:db8::1', '2001:DB8:0::1'", "spec.gateways[1]: \"2001:DB8:0::1\" is listed twice"),
        ("0.0.0.0", "use the address of a router"),
        ("'ff02::2'", "use the address of a router"),
        ("'fe80::1'", "name its link in spec.interfaces"),
    ] {
        let mut cluster = Cluster::default();
        cluster.apply(Kind::L2Advertisement, "a", &format!("gateways: [{list}]"));
        cluster.assert_fault(Kind::L2Advertisement, "a", InEffect::Nothing, text);
    }
}

#[test]
fn replies_are_not_routed_into_a_vrf() {
    let mut cluster = Cluster::default();
    cluster.apply(Kind::BGPPeer, "p", &format!("{{{PEER}, vrf: red, routeReplies: true}}"));
    cluster.assert_fault(Kind::BGPPeer, "p", InEffect::Nothing, "spec.routeReplies: cannot");
}

#[test]
fn a_gateway_on_no_subnet_is_reported_for_as_long_as_that_lasts() {
    let mut cluster = Cluster::default();
    let spec = "{interfaces: [eth1], gateways: [192.0.2.1, 203.0.113.1, 'fe80::1']}";
    cluster.apply(Kind::L2Advertisement, "a", spec);
    cluster.apply(Kind::BGPPeer, "p", &format!("{{{PEER}, routeReplies: true}}"));
    cluster.apply(Kind::BGPPeer, "plain", &format!("{{{PEER}}}"));
    assert_eq!(cluster.compile().off_link(&cluster.subnets), [], "no speaker has reported");

    cluster.subnets = subnets(&["192.0.2.0/24"]);
    assert_eq!((cluster.record(), cluster.record()), (3, 0));
    cluster.assert_valid();
    for (kind, name, start) in [
        (Kind::L2Advertisement, "a", "spec.gateways[1]: 203.0.113.1 is on no node's subnet"),
        (Kind::BGPPeer, "p", "spec.routeReplies: the router 203.0.113.1 is on no node's subnet"),
    ] {
        let [accepted, off_link] = &cluster.status(kind, name).conditions[..] else { panic!() };
        assert!(accepted.holds() && off_link.message.starts_with(start), "{off_link:?}");
        assert_eq!(off_link.message.matches("spec.").count(), 1, "{off_link:?}");
    }

    cluster.subnets = subnets(&["192.0.2.0/24", "203.0.113.0/24"]);
    assert_eq!(cluster.record(), 2);
    assert_eq!(cluster.status(Kind::BGPPeer, "p").conditions.len(), 1);
}

#[test]
fn objects_without_the_fields_are_recorded_as_before() {
    let mut cluster = Cluster::default();
    cluster.apply(Kind::L2Advertisement, "a", "{}");
    cluster.apply(Kind::BGPPeer, "p", &format!("{{{PEER}}}")).record();
    assert!(!cluster.compile().routes_replies());
    assert_eq!(cluster.status(Kind::L2Advertisement, "a").accepted_spec, Some(json!({})));
    let recorded = cluster.status(Kind::BGPPeer, "p").accepted_spec.clone().unwrap();
    assert_eq!(recorded.get("routeReplies"), None);
}
