//! Edits of pools, good and bad.

use std::time::Duration;

use anyhow::ensure;
use lodestone_tests::{Lab, NAMESPACE, eventually, holds_for};
use serde_json::json;

use crate::{
    CLUSTER, annotated, await_events, await_holds, await_log, await_reason, condition, holds,
    service, start,
};

#[test]
#[ignore = "needs the lab"]
fn an_invalid_edit_takes_no_address_even_across_a_restart() {
    let lab = CLUSTER.exclusive();
    let allocator = start(&lab, "a", &["--release-delay=0s"]);
    lab.apply_pool("lan", &["198.18.16.0/24"]);
    lab.apply_pool("other", &["198.18.17.0/24"]);
    annotated(&lab, "site", &[("address-pool", "lan")]);
    await_holds(&lab, "site", &["198.18.16.0"]);
    await_accepted(&lab, "lan", "True");
    await_accepted(&lab, "other", "True");
    await_state(&lab, "Valid");

    lab.apply_pool("lan", &["198.18.17.128/25"]);
    assert!(await_accepted(&lab, "lan", "False").contains("198.18.17.128/25"));
    assert!(await_state(&lab, "Invalid").contains("IPAddressPool lan"));
    let metrics = lab.run("cp", "curl -sf http://127.0.0.1:7472/metrics");
    assert!(metrics.contains("metallb_k8s_client_config_stale_bool 1"), "{metrics}");

    drop(allocator);
    let _allocator = start(&lab, "a", &["--release-delay=0s"]);
    annotated(&lab, "new", &[("address-pool", "lan")]);
    await_holds(&lab, "new", &["198.18.16.1"]);
    holds(&lab, "site", &["198.18.16.0"]).unwrap();

    lab.apply_pool("lan", &["198.18.16.0/24"]);
    await_accepted(&lab, "lan", "True");
    await_state(&lab, "Valid");
}

#[test]
#[ignore = "needs the lab"]
fn renaming_a_pool_moves_nothing() {
    let lab = CLUSTER.exclusive();
    let _allocator = start(&lab, "a", &["--release-delay=10m"]);
    lab.apply_pool("old", &["198.18.16.0/24"]);
    annotated(&lab, "site", &[]);
    await_holds(&lab, "site", &["198.18.16.0"]);
    lab.apply_pool("decoy", &["198.18.17.0/24"]);
    lab.delete("IPAddressPool", NAMESPACE, "old");
    await_reason(&lab, "site", "Releasing");
    lab.apply_pool("renamed", &["198.18.16.0/24"]);
    await_reason(&lab, "site", "Allocated");
    let annotations = &service(&lab, "site")["metadata"]["annotations"];
    assert_eq!(annotations["metallb.io/ip-allocated-from-pool"], "renamed");
    holds(&lab, "site", &["198.18.16.0"]).unwrap();
    assert_eq!(await_events(&lab, "site", "IPAllocated").len(), 1);
}

#[test]
#[ignore = "needs the lab"]
fn an_address_that_returns_goes_to_its_last_holder() {
    let lab = CLUSTER.exclusive();
    let allocator = start(&lab, "a", &["--release-delay=1s"]);
    await_log(&allocator, "ready");
    annotated(&lab, "older", &[("address-pool", "nowhere")]);
    lab.apply_pool("one", &["198.18.16.1"]);
    annotated(&lab, "site", &[]);
    await_holds(&lab, "site", &["198.18.16.1"]);
    annotated(&lab, "older", &[]);
    lab.delete("IPAddressPool", NAMESPACE, "one");
    await_holds(&lab, "site", &[]);
    await_events(&lab, "site", "ClearAssignment");

    drop(allocator);
    lab.apply_pool("one", &["198.18.16.1"]);
    let _allocator = start(&lab, "a", &[]);
    await_holds(&lab, "site", &["198.18.16.1"]);
    await_reason(&lab, "older", "PoolExhausted");
}

#[test]
#[ignore = "needs the lab"]
fn labels_of_namespaces_and_addresses_of_nodes_are_followed() {
    let lab = CLUSTER.exclusive();
    let label = |value| {
        lab.patch("Namespace", "", "default", json!({"metadata": {"labels": {"tier": value}}}));
    };
    label("private");
    lab.apply("{apiVersion: v1, kind: Node, metadata: {name: absent}}");
    let addresses = json!([{"type": "InternalIP", "address": "198.18.16.1"}]);
    lab.patch("Node", "", "absent", json!({"status": {"addresses": addresses}}));
    let _allocator = start(&lab, "a", &[]);
    let only = json!({"namespaceSelectors": [{"matchLabels": {"tier": "public"}}]});
    let spec = json!({"addresses": ["198.18.16.1-198.18.16.9"], "serviceAllocation": only});
    lab.apply_configuration("IPAddressPool", "public", spec);
    annotated(&lab, "site", &[]);
    eventually("the Service is told why", || {
        let message = await_reason(&lab, "site", "NoPool");
        ensure!(message.contains("does not admit the Service's namespace"), "{message}");
        Ok(())
    });
    label("public");
    await_holds(&lab, "site", &["198.18.16.2"]);
    annotated(&lab, "on-node", &[("loadBalancerIPs", "198.18.16.1")]);
    assert!(await_reason(&lab, "on-node", "AddressInUse").contains("a node's own address"));
    let spec = json!({"addresses": ["198.18.16.1", "198.18.16.2-198.18.16.9"]});
    lab.apply_configuration("IPAddressPool", "public", spec);
    await_holds(&lab, "on-node", &["198.18.16.1"]);
    await_events(&lab, "on-node", "AddressAtRisk");
    lab.delete("Node", "", "absent");
}

#[test]
#[ignore = "needs the lab"]
fn a_service_applied_just_after_a_better_pool_gets_that_pool() {
    let lab = CLUSTER.exclusive();
    let _allocator = start(&lab, "a", &[]);
    lab.apply_pool("fallback", &["198.18.16.0/24"]);
    await_accepted(&lab, "fallback", "True");
    let gets_its_pool = |number: &u8| {
        let (name, address) = (format!("own{number}"), format!("198.18.17.{number}"));
        let spec = json!({"addresses": [address], "serviceAllocation": {"priority": 1, "namespaces": ["default"]}});
        lab.apply_configuration("IPAddressPool", &name, spec);
        lab.apply_web_service(&name, json!({}));
        let given = lab.await_addresses(&name, 1)[0].to_string();
        lab.delete("IPAddressPool", NAMESPACE, &name);
        lab.delete("Service", "default", &name);
        given == address
    };
    // The API server orders nothing between two kinds, so now and then the Service comes first.
    let served = (1..=6).filter(gets_its_pool).count();
    assert!(served >= 3, "{served} of 6");
}

#[test]
#[ignore = "needs the lab"]
fn the_first_speaker_is_awaited_so_that_its_gateway_is_not_given_out() {
    let lab = CLUSTER.exclusive();
    let (metadata, container) = (
        json!({"name": "first", "namespace": NAMESPACE}),
        json!({"name": "speaker", "image": "none"}),
    );
    let spec =
        json!({"nodeName": "absent", "serviceAccountName": "speaker", "containers": [container]});
    lab.apply("{apiVersion: v1, kind: Node, metadata: {name: absent}}");
    lab.apply_json(json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}))
        .unwrap();
    lab.apply_pool("lan", &["198.18.16.0/24"]);
    annotated(&lab, "site", &[]);
    let allocator = start(&lab, "a", &[]);
    await_log(&allocator, "leading");
    holds_for(Duration::from_secs(2), "it waits", || holds(&lab, "site", &[]));

    let metadata = json!({"name": "speaker-absent", "namespace": NAMESPACE});
    let state = json!({"apiVersion": "metallb.io/v1beta1", "kind": "ConfigurationState", "metadata": metadata});
    lab.apply_json(state).unwrap();
    let network = json!({"gateways": ["198.18.16.1"], "subnets": ["198.18.16.0/24"]});
    let status = json!({"status": {"version": "0.2.0", "network": network}});
    lab.patch("ConfigurationState", NAMESPACE, "speaker-absent", status);
    await_holds(&lab, "site", &["198.18.16.2"]);
    lab.kubectl(&["delete", "--namespace", NAMESPACE, "--force", "pod/first"]);
    lab.delete("ConfigurationState", NAMESPACE, "speaker-absent");
    lab.delete("Node", "", "absent");
}

/// Returns the message of the pool's condition.
fn await_accepted(lab: &Lab, pool: &str, status: &str) -> String {
    eventually(&format!("Accepted is {status} on {pool}"), || {
        let pool = lab.get("IPAddressPool", NAMESPACE, pool)?;
        let accepted = condition(&pool, "Accepted")?;
        ensure!(accepted["status"] == status, "{accepted}");
        Ok(accepted["message"].to_string())
    })
}

/// Returns the summary of errors.
fn await_state(lab: &Lab, result: &str) -> String {
    eventually(&format!("the ConfigurationState is {result}"), || {
        let state = lab.get("ConfigurationState", NAMESPACE, "controller")?;
        ensure!(state["status"]["result"] == result, "{state}");
        Ok(state["status"]["errorSummary"].to_string())
    })
}
