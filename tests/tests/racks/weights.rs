//! Shares that follow the Pods.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::ensure;
use lodestone_tests::{eventually, eventually_within, holds_for};
use serde_json::json;

use crate::support::*;
use crate::*;

#[test]
#[ignore = "needs the lab"]
fn each_pod_gets_its_share_through_frr_and_scaling_breaks_nothing() {
    let lab = cluster();
    let frr = Router::frr(&lab, documented("frr"));
    apply_documented(&lab, "Weights");
    apply_signed_peer(&lab, "tor", "198.18.0.1", json!({"dualStackAddressFamily": true}));
    let pods = Pods(&lab);
    pods.start(&["n1a", "n1b", "n1c", "n1d", "n2a", "n3a"]);
    let addresses @ [address, _] = pair(11);
    expose_pods(&lab, "weighted", &addresses, json!({"app": "pods"}));
    let has_weights = |expected: [u32; 3]| {
        addresses.iter().try_for_each(|address| {
            let family = if address.is_ipv4() { 4 } else { 6 };
            let route = lab.run("router", &format!("ip -{family} route show {address}"));
            let weights = route.split("weight ").skip(1).filter_map(|it| it.split(' ').next());
            let mut weights = Vec::from_iter(weights.filter_map(|it| it.parse::<u32>().ok()));
            weights.sort();
            equal(&weights[..], &expected)
        })
    };
    eventually("the router weighs the nodes", || has_weights([16, 16, 66]));
    let shares = ["n1: 67 % of 198.18.128.11/32 from tor, with weight 4", "n2, n3: 17 % of"];
    explains(&lab, "weighted", &shares);
    eventually("the proxies have the address", || {
        equal(lab.nodes().iter().all(|node| lab.proxy_has(node, address)), true)
    });

    let mut counts = BTreeMap::<String, u32>::new();
    for _ in 0..3000 {
        *counts.entry(lab.fetch("far", address).unwrap().node).or_default() += 1;
    }
    println!("{counts:?}");
    assert!(counts.len() == 6 && counts.values().all(|it| (400..=600).contains(it)), "{counts:?}");

    lab.await_hand_over(&[address]);
    let held = addresses.map(|address| lab.hold_connections("far", address, 40));
    pods.start(&["n2b", "n2c", "n2d"]);
    eventually_within(Duration::from_secs(10), "the weights follow", || has_weights([11, 44, 44]));
    // Too soon after the last change to be sent, and undone before it is due.
    let updates =
        || metric(&lab, "n1", r#"metallb_bgp_updates_total{peer="198.18.0.1:179",vrf="default"}"#);
    let before = updates().unwrap();
    for app in ["other", "pods"] {
        lab.patch("Pod", "default", "n1d", json!({"metadata": {"labels": {"app": app}}}));
        eventually("the endpoints follow", || {
            let slices =
                lab.list("EndpointSlice", "default", "kubernetes.io/service-name=weighted")?;
            equal(json!(slices).to_string().contains("n1d"), app == "pods")
        });
    }
    holds_for(Duration::from_secs(6), "nothing is sent", || equal(updates()?, before));
    assert_eq!(held.map(|connections| connections.finish()), [0, 0]);

    lab.patch(
        "Service",
        "default",
        "weighted",
        json!({"spec": {"externalTrafficPolicy": "Cluster"}}),
    );
    eventually("under Cluster the shares are equal", || {
        ensure!(!frr.ask(&format!("show bgp ipv4 {address}"))?.contains("LB:"));
        has_weights([1; 3])
    });
}
