//! The attributes as each router receives them, and a standby rack.

use lodestone_tests::{NAMESPACE, eventually};
use serde_json::json;

use crate::support::*;
use crate::*;

#[test]
#[ignore = "needs the lab"]
fn frr_bird_and_gobgp_receive_each_attribute() {
    let lab = cluster();
    let frr = Router::frr(&lab, documented("frr"));
    let bird = Router::bird(
        &lab,
        "client",
        &documented("bird").replace("id 198.18.0.1", "id 198.18.0.100"),
    );
    let gobgp = Router::gobgp(&lab, documented("toml"));
    apply_signed_peer(&lab, "frr", "198.18.0.1", json!({}));
    apply_signed_peer(&lab, "bird", "198.18.0.100", json!({}));
    let internal = json!({
        "myASN": 4_200_000_000_u32, "peerASN": 4_200_000_000_u32, "peerPort": 1179,
        "nodeSelectors": only("n1"),
    });
    apply_signed_peer(&lab, "go", "198.18.0.1", internal);
    advertise(&lab, json!({"asPathPrepend": 2, "med": 50, "weightByEndpoints": true}));
    let pods = Pods(&lab);
    pods.start(&["n1a", "n1b", "n1c", "n2a"]);
    let [address, _] = pair(12);
    expose_pods(&lab, "marked", &[address], json!({"app": "pods"}));

    let at_frr = format!("show bgp ipv4 {address}");
    let (at_bird, at_gobgp) = ("birdc show route all", "gobgp global rib");
    frr.shows(&at_frr, &["  64512 64512 64512\n", "metric 50", "LB:64512:375000 (3.000 Mbps)"]);
    let bandwidth = format!("(unknown 0x4, 64512, {})", 375e3_f32.to_bits());
    bird.shows(at_bird, &["BGP.as_path: 64512 64512 64512\n", "BGP.med: 50", &bandwidth]);
    gobgp.shows(at_gobgp, &["{Med: 50}", "{LocalPref: 100}", "23456:375000"]);
    assert!(!gobgp.ask(at_gobgp).unwrap().contains("4200000000"), "iBGP has an empty path");
    bird.forwards(address, &["n1", "n2"]);
    let weights = lab.run("client", &format!("ip route show {address}"));
    assert_eq!(weights.matches("weight 1 ").count(), 2, "BIRD acts on weights: {weights}");

    lab.await_hand_over(&[address]);
    cordon(&lab, "n1", true);
    frr.shows(&at_frr, &["graceful-shutdown"]);
    bird.shows(at_bird, &["BGP.community: (65535,0)"]);
    gobgp.shows(at_gobgp, &["{LocalPref: 0}", "planned-shut"]);
    frr.forwards(address, &["n2"]);
    bird.forwards(address, &["n2"]);
    explains(&lab, "marked", &["n1: 0 % of 198.18.128.12/32 from frr, with GRACEFUL_SHUTDOWN"]);
    cordon(&lab, "n1", false);
    frr.forwards(address, &["n1", "n2"]);

    lab.apply_configuration("BGPAdvertisement", "dearer", json!({"med": 70}));
    gobgp.shows(at_gobgp, &["{Med: 70}"]);
    let said = "BGPAdvertisement dearer sets 70";
    eventually("the loser says so", || {
        contains(&lab.get("BGPAdvertisement", NAMESPACE, "routed")?["status"].to_string(), &[said])
    });
    lab.await_finding("cp", &["marked"], "warning routes", said);
    for command in [&["status"][..], &["check", "--cluster"]] {
        contains(&lab.lodestone("cp", command).stdout, &[said]).unwrap();
    }
}

#[test]
#[ignore = "needs the lab"]
fn a_standby_rack_gets_traffic_only_when_the_primary_has_none_to_serve_it() {
    let lab = cluster();
    let frr = Router::frr(&lab, documented("frr"));
    apply_signed_peer(&lab, "tor", "198.18.0.1", json!({}));
    for (node, rack) in [("n1", "a"), ("n2", "a"), ("n3", "b")] {
        mark(&lab, node, "labels", json!({"example.com/rack": rack}));
    }
    apply_documented(&lab, "A primary and a standby rack");
    let [address, _] = pair(13);
    expose(&lab, "sited", &[address]);
    let exclude = |value: Value| {
        let labels = json!({"node.kubernetes.io/exclude-from-external-load-balancers": value});
        ["n1", "n2"].iter().for_each(|node| mark(&lab, node, "labels", labels.clone()));
    };
    for attribute in ["asPathPrepend 3", "med 100"] {
        frr.shows(&format!("show bgp ipv4 {address}"), &["(3 available"]);
        frr.forwards(address, &["n1", "n2"]);
        let standby = format!("n3: 0 % of {address}/32 from tor, with {attribute}");
        explains(&lab, "sited", &["n1, n2: 50 % of", &standby]);
        exclude(json!(""));
        frr.forwards(address, &["n3"]);
        assert_eq!(eventually("the page is served", || lab.fetch("far", address)).node, "n3");
        let by_med = json!({"spec": {"asPathPrepend": null, "med": 100}});
        lab.patch("BGPAdvertisement", NAMESPACE, "standby", by_med);
        frr.shows(&format!("show bgp ipv4 {address}"), &["metric 100"]);
        exclude(Value::Null);
    }
}
