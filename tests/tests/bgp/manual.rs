//! The routers of the manual, as written, take the pool's routes from those who know the password.

use anyhow::ensure;
use lodestone_tests::{Lab, NAMESPACE, eventually, manual};
use serde_json::{Value, json};

use crate::CLUSTER;
use crate::support::*;

#[test]
#[ignore = "needs the lab"]
fn frr_wants_the_password_and_filters_prefixes() {
    let lab = CLUSTER.exclusive();
    let frr = Router::frr(&lab, documented("frr"));
    let peers = [("tor", json!({})), ("six", json!({"peerAddress": "2001:db8::1"}))];
    guards(&lab, &peers, || frr.ask("show bgp all wide"));
}

#[test]
#[ignore = "needs the lab"]
fn bird_wants_the_password_and_filters_prefixes() {
    let lab = CLUSTER.exclusive();
    let bird = Router::bird(&lab, "router", documented("bird"));
    let peers = [("tor", json!({})), ("six", json!({"peerAddress": "2001:db8::1"}))];
    guards(&lab, &peers, || bird.ask("birdc show route"));
}

#[test]
#[ignore = "needs the lab"]
fn gobgp_wants_the_password_and_filters_prefixes() {
    let lab = CLUSTER.exclusive();
    let gobgp = Router::gobgp(&lab, documented("toml"));
    let internal = json!({
        "myASN": 4_200_000_000_u32, "peerASN": 4_200_000_000_u32, "peerPort": 1179,
        "dualStackAddressFamily": true,
    });
    guards(&lab, &[("tor", internal)], || {
        gobgp.ask("gobgp global rib -a ipv4; gobgp global rib -a ipv6")
    });
}

/// Each of `peers` is the manual's BGPPeer with some changes. `routes` lists what the router took.
fn guards(lab: &Lab, peers: &[(&str, Value)], routes: impl Fn() -> anyhow::Result<String>) {
    let mut objects: Vec<Value> =
        serde_saphyr::from_multiple(&manual::section("bgp.md", "Set up", "yaml")).unwrap();
    let documented = objects.extract_if(.., |it| it["kind"] == "BGPPeer").next().unwrap();
    objects.into_iter().for_each(|object| drop(lab.apply_json(object).unwrap()));
    // A loaded machine cannot keep to BFD's fastest intervals.
    let slow = json!({"spec": {"receiveInterval": 1500, "transmitInterval": 1500}});
    lab.patch("BFDProfile", NAMESPACE, "fast", slow);
    let connect = |has_password: bool| {
        for (name, changes) in peers {
            let mut spec = documented["spec"].as_object().unwrap().clone();
            spec.extend(changes.as_object().unwrap().clone());
            spec.insert("nodeSelectors".into(), only("n1"));
            spec.retain(|field, _| has_password || field != "passwordSecret");
            lab.apply_configuration("BGPPeer", name, spec.into());
        }
    };
    lab.apply_pool("foreign", &["198.18.100.0/24", "2001:db8:c::/64"]);
    lab.apply_configuration("BGPAdvertisement", "foreign", json!({"ipAddressPools": ["foreign"]}));
    let foreign = ["198.18.100.7", "2001:db8:c::7"];
    expose(lab, "foreign", &foreign.map(|address| address.parse().unwrap()));

    connect(false);
    for (name, _) in peers {
        assert_eq!(reports(lab, "n1", name, "lastError", "no answer")["state"], "Connect");
    }

    connect(true);
    eventually("the foreign routes are sent", || {
        let statuses =
            lab.list("ServiceBGPStatus", NAMESPACE, "metallb.io/service-name=foreign")?;
        let sent = statuses.first().and_then(|status| status["status"]["peers"].as_array());
        ensure!(sent.is_some_and(|sent| sent.len() == peers.len()), "{statuses:?}");
        Ok(())
    });
    // These follow the foreign ones on the same connections.
    expose(lab, "own", &pair(7));
    let taken = eventually("the router takes the pool's routes", || {
        let taken = routes()?;
        contains(&taken, &["198.18.128.7/32", "2001:db8:b::7/128"]).map(|()| taken)
    });
    assert!(!foreign.iter().any(|address| taken.contains(address)), "{taken}");
}
