//! What a router learns, and what the cluster says of it.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use lodestone_tests::{Lab, NAMESPACE, eventually};
use serde_json::{Value, json};

use crate::CLUSTER;
use crate::support::*;

#[test]
#[ignore = "needs the lab"]
fn frr_spreads_both_families_over_the_nodes_and_follows_every_change() {
    let lab = CLUSTER.exclusive();
    let frr = Router::frr(&lab, documented("frr"));
    let aliases = json!([{"name": "quiet", "value": "65535:65282"}]);
    lab.apply_configuration("Community", "known", json!({"communities": aliases}));
    advertise(&lab, json!({"communities": ["quiet", "64512:7", "large:64512:1:2"]}));
    apply_signed_peer(&lab, "four", "198.18.0.1", json!({}));
    apply_signed_peer(&lab, "six", "2001:db8::1", json!({}));
    apply_peer(&lab, "absent", "198.18.0.100", json!({}));
    // Long before the Service selects it, since Kubernetes sees Pods and Services in no order.
    let pods = lab.list("Pod", "default", "app=web").unwrap();
    let pod = pods.iter().find(|pod| pod["spec"]["nodeName"] == "n2").unwrap();
    let name = pod["metadata"]["name"].as_str().unwrap();
    lab.patch("Pod", "default", name, json!({"metadata": {"labels": {"chosen": "yes"}}}));
    let [v4, v6] = pair(1);
    expose(&lab, "spread", &[v4, v6]);

    for address in [v4, v6] {
        frr.forwards(address, &["n1", "n2"]);
        let mut served = BTreeSet::new();
        eventually("both nodes have served the page", || {
            served.insert(lab.fetch("far", address)?.node);
            equal(served.len(), 2)
        });
    }
    let attributes =
        ["64512:7 no-advertise", "Large Community: 64512:1:2", "Origin IGP", "  64512\n"];
    frr.shows(&format!("show bgp ipv4 {v4}"), &attributes);
    frr.shows(&format!("show bgp ipv6 {v6}"), &attributes);
    let both = json!(["four", "six"]);
    eventually("only live peers are listed", || {
        equal(statuses(&lab)?, json!({"n1": both, "n2": both}))
    });

    let four = |name: &str| metric(&lab, "n1", &format!("metallb_bgp_{name}{FOUR}"));
    let announced = format!(r#"{{service="default/spread",protocol="bgp",node="n1",ip="{v6}"}}"#);
    assert_eq!(metric(&lab, "n1", &format!("metallb_speaker_announced{announced}")).unwrap(), 1);
    assert_eq!(["session_up", "announced_prefixes_total"].map(|name| four(name).unwrap()), [1, 1]);
    let (opens, updates) = (four("opens_sent").unwrap(), four("updates_total").unwrap());
    frr.ask("clear bgp ipv4 198.18.0.11 soft in").unwrap();
    eventually("the route is sent again", || equal(four("updates_total")?, updates + 1));

    // None of these edits may reset the IPv4 session.
    let aggregate =
        json!({"aggregationLength": 24, "peers": ["four"], "nodeSelectors": only("n2")});
    lab.apply_configuration("BGPAdvertisement", "aggregate", aggregate);
    frr.shows("show bgp ipv4 198.18.128.0/24", &["(1 available", "198.18.0.12 from"]);
    apply_signed_peer(
        &lab,
        "six",
        "2001:db8::1",
        json!({"nodeSelectors": only("n2"), "holdTime": "30s"}),
    );
    frr.forwards(v6, &["n2"]);
    frr.shows("show bgp neighbors 2001:db8::12", &["Hold time is 30"]);
    let exclude = |value: Value| {
        let labels = json!({"node.kubernetes.io/exclude-from-external-load-balancers": value});
        lab.patch("Node", "", "n1", json!({"metadata": {"labels": labels}}));
    };
    exclude(json!(""));
    frr.forwards(v4, &["n2"]);
    exclude(Value::Null);
    frr.forwards(v4, &["n1", "n2"]);

    // With the policy Local, a node whose Pod leaves the Service withdraws.
    lab.patch("Service", "default", "spread", json!({"spec": {"selector": {"chosen": "yes"}}}));
    frr.forwards(v4, &["n2"]);
    eventually("n1's status is gone", || equal(statuses(&lab)?, json!({"n2": both})));
    let said =
        ["n1", "n1", "n2"].map(|n| format!(r#"announcing from node "{n}" with protocol "bgp""#));
    eventually("each start is one event", || equal(&assignments(&lab, "spread")?[..], &said));

    lab.delete("Service", "default", "spread");
    eventually("nothing is left", || {
        ensure!(!frr.ask("show bgp all")?.contains("198.18.128."));
        equal(statuses(&lab)?, json!({}))
    });
    assert_eq!(four("opens_sent").unwrap(), opens);
}

/// The peers in each node's ServiceBGPStatus.
fn statuses(lab: &Lab) -> Result<Value> {
    let objects = lab.list("ServiceBGPStatus", NAMESPACE, "metallb.io/service-name=spread")?;
    let entry = |object: &Value| {
        let status = &object["status"];
        (status["node"].as_str().unwrap_or_default().to_owned(), status["peers"].clone())
    };
    Ok(Value::Object(objects.iter().map(entry).collect()))
}

const FOUR: &str = r#"{peer="198.18.0.1:179",vrf="default"}"#;
