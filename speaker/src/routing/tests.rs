use std::collections::BTreeMap;

use lodestone_crds::objects::NodeFacts;
use lodestone_crds::{Grant, Grants, Key};
use proptest::prelude::*;
use serde_json::{Value, json};

use super::decision::routes_from;
use super::table::Table;
use super::*;
use crate::cluster::{Barred, Cluster, Service, SliceReader};
use crate::eligibility::{NodeGap, ServiceGap};
use crate::testing::{self, Object, bgp as advert, peer};

fn matching(key: &str) -> Value {
    json!([{"matchLabels": {key: "yes"}}])
}

/// A pool, these objects, and the node `a`, which has the label `edge`.
fn cluster(more: &[Object]) -> Cluster {
    let mut cluster = testing::cluster(more);
    let labels = [("edge".into(), "yes".into())].into();
    cluster.set_node("a", Some(NodeFacts { labels, ..NodeFacts::default() }));
    cluster.commit();
    assert_eq!(cluster.config().error_summary(), "");
    cluster
}

/// Adds a Service that has one label, and a Pod on `host`.
fn add(cluster: &mut Cluster, name: &str, label: &str, addresses: &[&str], host: &str) -> Service {
    add_to(cluster, &Key::new("shop", name), label, addresses, host)
}

fn add_to(
    cluster: &mut Cluster,
    key: &Key,
    label: &str,
    addresses: &[&str],
    host: &str,
) -> Service {
    let (namespace, name) = (key.namespace(), key.name());
    let ingress: Vec<Value> = addresses.iter().map(|ip| json!({"ip": ip})).collect();
    let object = json!({
        "metadata": {"namespace": namespace, "name": name, "labels": {label: "yes"}},
        "spec": {"type": "LoadBalancer"},
        "status": {"loadBalancer": {"ingress": ingress}},
    });
    let service =
        Service::read(serde_json::from_value(object).unwrap(), &Default::default()).unwrap();
    let slice = json!({
        "metadata": {"namespace": namespace, "labels": {"kubernetes.io/service-name": name}},
        "endpoints": [{"nodeName": host, "conditions": {"ready": !host.is_empty()}}],
    });
    let slice = SliceReader::default().read(serde_json::from_value(slice).unwrap());
    cluster.set_service(service.key.clone(), Some(service.clone()));
    cluster.set_slice(service.key.clone(), slice);
    cluster.commit();
    service
}

/// What node `a` sends.
fn sent<'a>(cluster: &'a Cluster, service: &'a Service) -> Result<Vec<Route<'a>>, Withheld> {
    assess(cluster, service).unwrap().routes("a", &cluster.nodes()["a"])
}

fn verdict(objects: &[Object], addresses: &[&str]) -> Result<Vec<String>, Withheld> {
    let mut cluster = cluster(objects);
    let service = add(&mut cluster, "web", "public", addresses, "b");
    let show = |Route { peer, prefix, attributes, .. }| {
        format!("{peer} {prefix} {:?} {:?}", attributes.local_pref, attributes.communities)
    };
    Ok(sent(&cluster, &service)?.into_iter().map(show).collect())
}

#[test]
fn advertisements_merge_for_each_peer_and_family() {
    let objects = [
        peer("four", "198.51.100.1"),
        peer("six", "2001:db8:1::1"),
        advert("all", json!({"communities": ["1:2"]})),
        advert("tag", json!({"communities": ["large:1:2:3"], "peers": ["four"]})),
        advert("wide", json!({"aggregationLength": 24, "aggregationLengthV6": 64, "localPref": 7})),
    ];
    assert_eq!(
        verdict(&objects, &["192.0.2.9", "2001:db8::9"]).unwrap(),
        [
            "four 192.0.2.0/24 Some(7) {}",
            "four 192.0.2.9/32 None {Standard(1, 2), Large(1, 2, 3)}",
            "six 2001:db8::/64 Some(7) {}",
            "six 2001:db8::9/128 None {Standard(1, 2)}",
        ]
    );
}

#[test]
fn each_gap_in_the_configuration_has_its_reason() {
    let tor = || peer("tor", "198.51.100.1");
    let with = |spec| vec![tor(), advert("a", spec)];
    let mut elsewhere = tor();
    elsewhere.2["nodeSelectors"] = matching("spine");
    let preferring = |name, pref| {
        advert(name, json!({"serviceSelectors": matching("public"), "localPref": pref}))
    };
    let crowded = ["a", "b", "c", "d", "e"].into_iter().zip(1..).map(|(name, high)| {
        advert(
            name,
            json!({"communities": (0..63).map(|low| format!("{high}:{low}")).collect::<Vec<_>>()}),
        )
    });
    for (objects, reason) in [
        (with(json!({"nodeSelectors": matching("spine")})), NodeGap::NotSelected.into()),
        (with(json!({"peers": ["other"]})), Withheld::PeerNotListed),
        (vec![elsewhere, advert("a", json!({}))], Withheld::NoPeer),
        (vec![peer("six", "2001:db8:1::1"), advert("a", json!({}))], Withheld::WrongFamily),
        (
            vec![tor(), preferring("a", 1), preferring("b", 2)],
            Withheld::Conflict("a".into(), "b".into()),
        ),
        (crowded.chain([tor()]).collect(), Withheld::TooManyCommunities),
    ] {
        assert_eq!(verdict(&objects, &["192.0.2.9"]), Err(reason));
    }
    let uncovered = || ServiceGap::NoAdvertisement { pool: "pool".into() };
    for (spec, address, host, gap) in [
        (json!({"ipAddressPools": ["other"]}), "192.0.2.9", "a", uncovered()),
        (json!({"serviceSelectors": matching("private")}), "192.0.2.9", "a", uncovered()),
        (json!({}), "203.0.113.1", "a", ServiceGap::OutsidePools),
        (json!({}), "192.0.2.9", "", ServiceGap::NoEndpoints),
    ] {
        let mut cluster = cluster(&with(spec));
        let service = add(&mut cluster, "web", "public", &[address], host);
        assert_eq!(assess(&cluster, &service).err(), Some(gap));
    }
}

#[test]
fn a_node_label_that_joins_two_preferences_withholds_nothing() {
    let on = |name, pref| advert(name, json!({"nodeSelectors": matching(name), "localPref": pref}));
    let mut cluster = cluster(&[peer("tor", "198.51.100.1"), on("edge", 1), on("spine", 2)]);
    let service = add(&mut cluster, "web", "x", &["192.0.2.9"], "a");
    let labels = ["edge", "spine"].map(|key| (key.into(), "yes".into())).into();
    cluster.set_node("a", Some(NodeFacts { labels, ..NodeFacts::default() }));
    cluster.commit();
    assert_eq!(sent(&cluster, &service).map(|routes| routes.len()), Ok(1));
}

#[test]
fn endpoints_and_the_state_of_the_node_decide_too() {
    let mut cluster = cluster(&[peer("tor", "198.51.100.1"), advert("a", json!({}))]);
    let mut judge = |host, local| {
        let service = Service { local, ..add(&mut cluster, "web", "x", &["192.0.2.9"], host) };
        sent(&cluster, &service).err()
    };
    assert_eq!(judge("b", true), Some(NodeGap::NoLocalEndpoint.into()));
    assert_eq!((judge("b", false), judge("a", true)), (None, None));

    cluster.set_node("a", Some(NodeFacts { network_unavailable: true, ..NodeFacts::default() }));
    let service = add(&mut cluster, "web", "x", &["192.0.2.9"], "a");
    assert_eq!(sent(&cluster, &service), Err(NodeGap::Barred(Barred::NetworkUnavailable).into()));
}

/// The peers that get a route for each of two Services on one address, or the reason for none.
fn shared(adverts: &[Object], sharers: [(&str, &str); 2]) -> [String; 2] {
    let peers = [peer("inside", "198.51.100.1"), peer("outside", "198.51.100.2")];
    let mut cluster = cluster(&[&peers, adverts].concat());
    let services = sharers.map(|(namespace, label)| {
        add_to(&mut cluster, &Key::new(namespace, label), label, &["192.0.2.9"], "a")
    });
    services.each_ref().map(|service| match assess(&cluster, service) {
        Err(gap) => gap.reason().into(),
        Ok(assessment) => match assessment.silence() {
            Some(silence) => silence.reason().into(),
            None => {
                let routes = routes_from(&cluster, service, "a").into_iter();
                Vec::from_iter(routes.map(|it| format!("{} {}", it.peer, it.prefix))).join(", ")
            }
        },
    })
}

#[test]
fn a_shared_address_goes_only_to_the_peers_that_every_sharer_may_go_to() {
    let public = || advert("public", json!({"serviceSelectors": matching("public")}));
    let inside = || advert("inside", json!({"peers": ["inside"]}));
    let private = |mut spec: Value| {
        spec["serviceSelectors"] = matching("private");
        advert("private", spec)
    };
    let both = "inside 192.0.2.9/32, outside 192.0.2.9/32";
    for namespace in ["shop", "guest"] {
        let sharers = [("shop", "private"), (namespace, "public")];
        assert_eq!(shared(&[public()], sharers), ["NoAdvertisement", "SelectiveSharing"]);
        assert_eq!(shared(&[public(), inside()], sharers), ["inside 192.0.2.9/32"; 2]);
        assert_eq!(shared(&[public(), private(json!({}))], sharers), [both; 2]);
        let elsewhere = private(json!({"nodeSelectors": matching("spine")}));
        assert_eq!(shared(&[public(), elsewhere], sharers), ["NoEligibleNode", "SelectiveSharing"]);
    }
    assert_eq!(shared(&[public()], [("shop", "public"), ("guest", "public")]), [both; 2]);
}

#[test]
fn a_sharer_from_another_namespace_adds_nothing_to_a_route() {
    let drop = json!({"serviceSelectors": matching("drop"), "communities": ["65535:666"]});
    let adverts = [advert("all", json!({"peers": ["inside"]})), advert("drop", drop.clone())];
    let (mine, theirs) = ([("shop", "x"), ("shop", "drop")], [("shop", "x"), ("guest", "drop")]);
    assert_eq!(shared(&adverts, mine), ["inside 192.0.2.9/32"; 2]);
    assert_eq!(shared(&adverts, theirs), ["SelectiveSharing"; 2]);

    let wide = advert("wide", json!({"peers": ["inside"], "aggregationLength": 24}));
    assert_eq!(shared(&[wide, advert("drop", drop)], theirs), ["inside 192.0.2.0/24"; 2]);
}

#[test]
fn a_guest_that_stops_agreeing_neither_withdraws_a_route_nor_adds_one() {
    let sent_with = |holder: &str, guest: &str, is_agreed: bool| {
        let public = advert("public", json!({"serviceSelectors": matching("public")}));
        let mut cluster = cluster(&[peer("tor", "198.51.100.1"), public]);
        let web = add(&mut cluster, "web", holder, &["192.0.2.9"], "a");
        let granted = |second| {
            let since = jiff::Timestamp::from_second(second).unwrap();
            let grants = vec![Grant { address: web.addresses[0], since }];
            Some(Box::new(Grants { grants, is_agreed }))
        };
        let (key, labels) = (Key::new("guest", "web"), [(guest.into(), "yes".into())].into());
        let guest = Service { key: key.clone(), labels, grants: granted(2), ..web.clone() };
        cluster.set_service(key.clone(), Some(guest.clone()));
        let labels = json!({"kubernetes.io/service-name": "web"});
        let metadata = json!({"namespace": "guest", "labels": labels});
        let slice = json!({"metadata": metadata, "endpoints": [{"nodeName": "a"}]});
        cluster.set_slice(key, SliceReader::default().read(serde_json::from_value(slice).unwrap()));
        cluster.set_service(web.key.clone(), Some(Service { grants: granted(1), ..web.clone() }));
        cluster.commit();
        [&web, &guest].map(|it| assess(&cluster, it).is_ok() && sent(&cluster, it).is_ok())
    };
    assert_eq!(sent_with("public", "public", true), [true, true]);
    assert_eq!(sent_with("public", "private", true), [true, false]);
    assert_eq!(sent_with("private", "public", true), [false, false]);
    assert_eq!(sent_with("public", "private", false), [false, false], "an inherited guest stays");
}

#[test]
fn a_sharer_has_the_others_decided_again_only_if_it_changes_their_routes() {
    let public = advert("public", json!({"serviceSelectors": matching("public")}));
    let mut cluster = cluster(&[peer("tor", "198.51.100.1"), public]);
    let web = add(&mut cluster, "web", "public", &["192.0.2.9", "2001:db8::9"], "a");
    let mut set = |name: &str, sharer: Option<(&str, &str)>| {
        let key = Key::new("shop", name);
        let sharer = sharer.map(|(label, address)| Service {
            labels: [(label.into(), "yes".into())].into(),
            addresses: [address.parse().unwrap()].into(),
            ..web.clone()
        });
        cluster.set_service(key, sharer);
        (cluster.commit().services.contains(&web.key), sent(&cluster, &web).is_ok())
    };
    assert_eq!(set("alike", Some(("public", "192.0.2.9"))), (false, true));
    // It has no endpoint yet, and must be hidden before it has one.
    assert_eq!(set("db", Some(("private", "192.0.2.9"))), (true, false));
    assert_eq!(set("cache", Some(("private", "192.0.2.9"))), (false, false));
    assert_eq!(set("cache", None), (false, false));
    assert_eq!(set("db", Some(("private", "192.0.2.10"))), (true, true));
    assert_eq!(set("alike", Some(("private", "192.0.2.9"))), (true, false));
    assert_eq!(set("alike", None), (true, true));
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(64))]

    /// Services come and go on few addresses, so they share host routes and aggregates.
    #[test]
    fn the_changes_add_up_to_the_merged_routes_of_all_services(
        steps in prop::collection::vec((0..5u8, 0..4u8, any::<bool>(), any::<bool>()), 1..30),
    ) {
        let mut cluster = cluster(&[
            peer("tor", "198.51.100.1"),
            advert("red", json!({"serviceSelectors": matching("red"), "communities": ["1:1"]})),
            advert("blue", json!({"serviceSelectors": matching("blue"), "communities": ["2:2"]})),
            advert("wide", json!({"aggregationLength": 31})),
        ]);
        let (mut table, mut router) = (Table::default(), BTreeMap::new());
        for (name, octet, red, ready) in steps {
            let (label, host) = (if red { "red" } else { "blue" }, if ready { "a" } else { "" });
            let service = add(&mut cluster, &format!("s{name}"), label, &[&format!("192.0.2.{octet}")], host);
            for repeated in [false, true] {
                table.set(&service.key, routes_from(&cluster, &service, "a"));
                for (_, changes) in table.take_changes() {
                    prop_assert!(!repeated);
                    router.extend(changes);
                }
            }
            router.retain(|_, attributes| attributes.is_some());

            let mut expected: BTreeMap<_, lodestone_bgp::Attributes> = BTreeMap::new();
            for route in cluster.services().flat_map(|s| routes_from(&cluster, s, "a")) {
                expected.entry(route.prefix).or_default().merge(&route.attributes);
            }
            let expected: Vec<_> = expected.into_iter().map(|(p, a)| (p, Some(a.into()))).collect();
            prop_assert_eq!(&Vec::from_iter(router.clone()), &expected);
            prop_assert_eq!(&table.routes("tor"), &expected);
        }
        table.services().cloned().collect::<Vec<Key>>().iter().for_each(|key| table.set(key, vec![]));
        prop_assert_eq!(table.routes("tor"), []);
    }
}
