//! What a tenant cannot take from another, or from the cluster.

use anyhow::ensure;
use lodestone_tests::speakers::Tweak;
use lodestone_tests::{Lab, NAMESPACE, binary, eventually};
use serde_json::json;

use crate::{CLUSTER, apply, await_holds, await_words, holds};

#[test]
#[ignore = "needs the lab"]
fn a_pool_that_is_the_lan_gives_out_nothing_that_the_cluster_needs() {
    let lab = CLUSTER.exclusive();
    lab.apply_layer2_pool("lan", &["198.18.0.0/18"]);
    apply(&lab, "first", json!({}), json!({}));
    await_holds(&lab, "first", "198.18.0.3");
    apply(&lab, "gateway", json!({}), json!({"loadBalancerIP": "198.18.0.1"}));
    await_words(&lab, "gateway", "Allocated", "is a node's default gateway");
    apply(&lab, "envoy", json!({}), json!({"type": "ClusterIP", "externalIPs": ["198.18.0.4"]}));
    apply(&lab, "second", json!({}), json!({}));
    await_holds(&lab, "second", "198.18.0.5");

    let skipped = json!([
        {"addresses": "198.18.0.1", "reason": "Gateway"},
        {"addresses": "198.18.0.2", "reason": "ApiServer"},
        {"addresses": "198.18.0.0", "reason": "Network"},
        {"addresses": "198.18.63.255", "reason": "Broadcast"},
        {"addresses": "198.18.0.11-198.18.0.12", "reason": "Node"},
        {"addresses": "198.18.0.4", "reason": "ExternalIP", "namespace": "default"},
    ]);
    eventually("the pool and the command say so", || {
        let status = lab.get("IPAddressPool", NAMESPACE, "lan")?["status"].take();
        ensure!(status["skipped"] == skipped && status["availableIPv4"] == 16_384 - 9, "{status}");
        let output = lab.command("cp", binary()).args(["status", "-o", "json"]).output()?;
        let shown: serde_json::Value = serde_json::from_slice(&output.stdout)?;
        ensure!(shown["pools"][0]["availableIPv4"] == status["availableIPv4"], "{shown}");
        Ok(())
    });
}

#[test]
#[ignore = "needs the lab"]
fn an_address_on_a_nodes_second_link_is_skipped() {
    let lab = CLUSTER.exclusive();
    let _link = Tweak::new(
        &lab,
        "n1",
        "ip link add eth9 up type veth peer name eth9-end && ip address add 198.18.200.1/29 dev eth9",
        "ip link delete eth9",
    );
    lab.apply_pool("storage", &["198.18.200.0/29"]);
    eventually("three addresses are skipped", || {
        let status = lab.get("IPAddressPool", NAMESPACE, "storage")?["status"].take();
        ensure!(status["availableIPv4"] == 5, "{status}");
        Ok(())
    });
    apply(&lab, "site", json!({}), json!({}));
    await_holds(&lab, "site", "198.18.200.2");
}

#[test]
#[ignore = "needs the lab"]
fn a_closed_pool_is_closed_to_annotations_and_external_ips() {
    let lab = CLUSTER.exclusive();
    let only = json!({"namespaces": ["default"]});
    let closed = json!({"addresses": ["198.18.16.1"], "serviceAllocation": only});
    lab.apply_configuration("IPAddressPool", "closed", closed);
    let manual = json!({"addresses": ["198.18.16.2"], "autoAssign": false});
    lab.apply_configuration("IPAddressPool", "manual", manual);
    let at_the_edge = json!({"external-lb/ip-address": "198.18.16.1"});
    apply(&lab, "guests/squatter", at_the_edge, json!({"type": "NodePort"}));
    apply(
        &lab,
        "guests/intruder",
        json!({}),
        json!({"type": "ClusterIP", "externalIPs": ["198.18.16.1"]}),
    );
    apply(
        &lab,
        "guests/forger",
        json!({"lodestone.io/previous-addresses": "198.18.16.2"}),
        json!({}),
    );
    await_words(&lab, "guests/forger", "Allocated", "has autoAssign false");
    await_words(&lab, "guests/squatter", "AddressAtRisk", "does not admit the Service");
    assert!(explain(&lab, "squatter").contains("does not reserve 198.18.16.1"));

    apply(&lab, "owner", json!({}), json!({}));
    await_holds(&lab, "owner", "198.18.16.1");
    await_words(&lab, "owner", "AddressAtRisk", "spec.externalIPs of Service guests/intruder");
    await_words(
        &lab,
        "guests/intruder",
        "AddressAtRisk",
        "198.18.16.1 in spec.externalIPs is held",
    );
}

#[test]
#[ignore = "needs the lab"]
fn the_first_holder_stays_and_its_address_waits_for_it() {
    let lab = CLUSTER.exclusive();
    lab.apply_pool("open", &["198.18.17.1-198.18.17.9"]);
    let key = |key| json!({"metallb.io/allow-shared-ip": key});
    let pinned = |port| json!({"loadBalancerIP": "198.18.17.1", "ports": [{"port": port}]});
    apply(&lab, "owner", key("true"), pinned(80));
    await_holds(&lab, "owner", "198.18.17.1");
    apply(&lab, "guests/by-chance", key("true"), json!({"ports": [{"port": 81}]}));
    await_holds(&lab, "guests/by-chance", "198.18.17.2");
    apply(&lab, "guests/guest", key("true"), pinned(82));
    await_holds(&lab, "guests/guest", "198.18.17.1");

    apply(&lab, "owner", key("private"), pinned(80));
    await_holds(&lab, "guests/guest", "");
    holds(&lab, "owner", "198.18.17.1").unwrap();
    assert!(explain(&lab, "guest").contains("default/owner"));

    lab.delete("Service", "default", "owner");
    await_words(&lab, "guests/guest", "Allocated", "was freed a moment ago");
    let await_freed = |freed| {
        eventually("the pool lists what is freed", || {
            let status = lab.get("IPAddressPool", NAMESPACE, "open")?["status"].take();
            ensure!(status["freed"] == freed, "{status}");
            Ok(())
        });
    };
    await_freed(json!([{"addresses": "198.18.17.1", "namespace": "default"}]));
    apply(&lab, "owner", key("private"), pinned(80));
    await_holds(&lab, "owner", "198.18.17.1");
    await_freed(json!(null));
}

/// What the command tells an administrator of a guest's Service.
fn explain(lab: &Lab, name: &str) -> String {
    let mut command = lab.command("cp", binary());
    let output = command.args(["explain", "--namespace=guests", name]).output().unwrap();
    String::from_utf8(output.stdout).unwrap()
}
