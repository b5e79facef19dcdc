//! What the owner of a Service is told, with no rights beyond its namespace.

use lodestone_tests::speakers::{await_condition, await_events};
use lodestone_tests::{NAMESPACE, eventually};
use serde_json::json;

use crate::{as_user, await_well, layer2};

#[test]
#[ignore = "needs root"]
fn a_developer_learns_why_an_advertisement_does_not_work() {
    let (lab, _) = layer2("198.18.16.10/32");
    let developer = as_user(&lab, "developer", "RoleBinding", &["view"]);
    let explain = ["-n", "default", "site", &developer];
    lab.await_finding("cp", &explain, "unknown announcement", "you may read only this namespace");

    lab.patch("L2Advertisement", NAMESPACE, "lan", json!({"spec": {"ipAddressPools": ["lna"]}}));
    let words = r#"L2Advertisement lan lists "lna", which is no pool"#;
    assert!(await_condition(&lab, "site", Some("NoAdvertisement")).contains(words));
    assert!(await_events(&lab, "site", "announceFailed", 1)[0].contains(words));
    lab.await_finding("cp", &explain, "error announcement", words);
    lab.await_finding("cp", &["site"], "error advertisement", words);

    lab.apply_configuration("BGPAdvertisement", "lan", json!({}));
    await_condition(&lab, "site", Some("NoPeer"));
    assert!(await_events(&lab, "site", "announceFailed", 2).concat().contains("no BGPPeer"));
    lab.await_finding("cp", &explain, "error announcement", "no BGPPeer");
    lab.check_problem("no BGPPeer").unwrap();

    lab.apply_web_service("second", json!({}));
    lab.await_finding(
        "cp",
        &["default/second", &developer],
        "error address",
        "no free IPv4 address",
    );
}

#[test]
#[ignore = "needs root"]
fn a_request_that_is_not_acted_on_is_named_with_what_to_write() {
    let (lab, _) = layer2("198.18.16.16/28");
    let developer = as_user(&lab, "developer", "RoleBinding", &["view"]);
    let annotated = |key: &str| json!({"metadata": {"annotations": {key: "198.18.16.30"}}});
    let external = json!({"spec": {"type": "ClusterIP", "externalIPs": ["198.18.16.31"]}});
    let cases = [
        ("misspelt", annotated("metallb.io/loadbalancerIPs"), "did you mean"),
        ("cilium", annotated("lbipam.cilium.io/ips"), "is Cilium's"),
        ("external", external, "198.18.16.31, which is not announced"),
    ];
    lab.apply_web_service("on-node", json!({"spec": {"type": "ClusterIP", "externalIPs": [lab.ipv4("n1")], "ports": [{"port": 81}]}}));
    for (name, changes, words) in cases {
        lab.apply_web_service(name, changes);
        let event = await_events(&lab, name, "RequestIgnored", 1).remove(0);
        assert!(event.contains(words) && event.contains("metallb.io/loadBalancerIPs"), "{event}");
        lab.await_finding("cp", &[name], "warning request", &event);
        lab.await_finding("cp", &["-n", "default", name, &developer], "warning request", &event);
        lab.await_problem(&format!("Service default/{name}: {event}"));
        assert_eq!(await_events(&lab, name, "RequestIgnored", 1).len(), 1);
        lab.delete("Service", "default", name);
    }
    assert!(lab.events("default", "on-node").unwrap().is_empty());
    await_well(&lab);
}

#[test]
#[ignore = "needs root"]
fn an_address_that_a_stuck_deletion_holds_names_the_finalizer() {
    let (lab, address) = layer2("198.18.16.11/32");
    let set_finalizers =
        |all| lab.patch("Service", "default", "site", json!({"metadata": {"finalizers": all}}));
    lab.apply_web_service("heir", json!({"spec": {"loadBalancerIP": address}}));
    lab.await_finding("cp", &["heir"], "error address", "held by Service default/site");
    set_finalizers(json!(["example.com/cleanup"]));
    lab.delete("Service", "default", "site");
    let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
        eventually("the condition says so", || {
            let status = lab.get("Service", "default", "heir")?["status"].to_string();
            anyhow::ensure!(status.contains("which is being deleted"), "{status}");
            Ok(())
        });
        let developer = as_user(&lab, "developer", "RoleBinding", &["view"]);
        for explain in [&["heir"][..], &["default/heir", &developer]] {
            lab.await_finding("cp", explain, "error address", "finalizers go: example.com/cleanup");
        }
    }));
    set_finalizers(json!(null));
    outcome.unwrap();
    assert_eq!(lab.await_addresses("heir", 1), [address]);
}
