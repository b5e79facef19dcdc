//! One BGPPeer for many racks, and advertisements that prefer one.

use lodestone_crds::config::{Ends, PeerAsn, PeerEndpoint};
use lodestone_crds::objects::NodeFacts;
use lodestone_crds::{Family, InEffect, Kind};

use crate::{Cluster, labels};

type Pairs<'a> = &'a [(&'a str, &'a str)];

fn ends(spec: &str, on_labels: Pairs, on_annotations: Pairs) -> Result<Ends, String> {
    let config = Cluster::default().apply(Kind::BGPPeer, "p", spec).compile();
    let (labels, annotations) = (labels(on_labels), labels(on_annotations));
    let node = NodeFacts { labels, annotations, ..NodeFacts::default() };
    config.peers[0].on(&node).unwrap().map_err(|fault| fault.to_string())
}

#[test]
fn a_label_comes_before_an_annotation_and_that_before_the_spec() {
    let spec = "{myASN: 1, peerASN: 2, defaultGateway: IPv4, fromNode: {myASN: own}}";
    let own = |labels, annotations| ends(spec, labels, annotations).unwrap().local_asn;
    assert_eq!(own(&[("own", "3")], &[("own", "4")]), 3);
    assert_eq!(own(&[("own", "")], &[("own", " 4200000000\r\n")]), 4_200_000_000);
    assert_eq!(own(&[], &[]), 1);
}

#[test]
fn a_node_may_give_every_field() {
    let spec = "{fromNode: {myASN: a, peerASN: b, peerAddress: c, sourceAddress: d}}";
    let addresses = [("c", "2001:DB8::1"), ("d", "2001:db8::2")];
    let ends = ends(spec, &[("a", "1"), ("b", "1")], &addresses).unwrap();
    assert_eq!(ends.endpoint, PeerEndpoint::Address("2001:db8::1".parse().unwrap()));
    assert_eq!(
        (ends.peer_asn, ends.source_address),
        (PeerAsn::Exact(1), "2001:db8::2".parse().ok())
    );
    assert!(ends.is_internal() && ends.carries(Family::V6) && !ends.carries(Family::V4));
}

#[test]
fn what_a_node_lacks_or_has_wrong_is_named() {
    let spec = "{myASN: 1, peerASN: 2, ebgpMultiHop: true, fromNode: {peerASN: as, peerAddress: to, sourceAddress: from}}";
    let router = ("to", "192.0.2.1");
    for (pairs, text) in [
        (&[][..], "spec.fromNode.peerAddress: the Node has no label or annotation to; give"),
        (&[("to", "tor-1")], "the Node's label to is \"tor-1\"; make it one IP address"),
        (&[router, ("as", "0")], "spec.fromNode.peerASN: the Node's label as is \"0\""),
        (&[router, ("as", "4294967296")], "a plain number from 1 to 4294967295"),
        (&[router, ("as", "1")], "spec.ebgpMultiHop: is for eBGP"),
        (&[router, ("from", "::2")], "an address of the family of peerAddress"),
    ] {
        let said = ends(spec, pairs, &[]).unwrap_err();
        assert!(said.contains(text), "{said}");
    }
}

#[test]
fn a_bad_field_is_named() {
    for (kind, spec, text) in [
        (Kind::BGPPeer, "{myASN: 1, peerASN: 2, defaultGateway: ipv4}", "use IPv4 or IPv6"),
        (Kind::BGPPeer, "{peerASN: 2, defaultGateway: IPv4}", "or set fromNode.myASN"),
        (Kind::BGPPeer, "{fromNode: {myASN: 'a b'}}", "spec.fromNode.myASN: \"a b\""),
        (Kind::BGPAdvertisement, "{asPathPrepend: 11}", "use 1 to 10"),
        (Kind::BGPAdvertisement, "{med: -1}", "spec.med: -1 is out of range"),
    ] {
        Cluster::default().apply(kind, "it", spec).assert_fault(
            kind,
            "it",
            InEffect::Nothing,
            text,
        );
    }
}

#[test]
fn an_advertisement_whose_value_loses_stays_in_effect_and_says_so() {
    let mut cluster = Cluster::default();
    cluster.pool("pool", "192.0.2.0/24").apply(Kind::BGPAdvertisement, "low", "{med: 10}");
    for (other, loses) in [
        ("{med: 20}", true),
        ("{med: 10}", false),
        ("{asPathPrepend: 2}", false),
        ("{med: 20, aggregationLength: 24}", false),
        ("{med: 20, serviceSelectors: [{matchLabels: {a: b}}]}", true),
    ] {
        cluster.apply(Kind::BGPAdvertisement, "other", other).record();
        cluster.assert_valid();
        assert_eq!(cluster.verdict(Kind::BGPAdvertisement, "other").overridden, None);
        let conditions = &cluster.status(Kind::BGPAdvertisement, "low").conditions;
        let said = conditions.iter().find(|it| it.reason == "Overridden");
        assert_eq!(said.is_some_and(|it| it.message.contains("other sets 20")), loses, "{other}");
    }
}

#[test]
fn echoes_are_accepted_if_either_field_asks_for_them() {
    for (profile, millis) in
        [("{}", None), ("{echoMode: true}", Some(50)), ("{echoInterval: 70}", Some(70))]
    {
        let mut cluster = Cluster::default();
        let peer = "{myASN: 1, peerASN: 2, peerAddress: 192.0.2.1, bfdProfile: f}";
        cluster.apply(Kind::BFDProfile, "f", profile).apply(Kind::BGPPeer, "p", peer);
        let interval = cluster.compile().peers[0].bfd.unwrap().echo_interval;
        assert_eq!(interval.map(|it| it.as_millis()), millis);
    }
}
