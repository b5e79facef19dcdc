//! What a Service gets, and what it is told.

use std::time::Duration;

use anyhow::ensure;
use lodestone_tests::{NAMESPACE, eventually, holds_for};
use serde_json::json;

use crate::{
    CLUSTER, annotated, await_events, await_holds, await_reason, condition, holds, service, start,
};

#[test]
#[ignore = "needs the lab"]
fn a_service_gets_an_address_and_frees_it_for_one_that_waits() {
    let lab = CLUSTER.exclusive();
    let _allocator = start(&lab, "a", &[]);
    lab.apply_pool("small", &["198.18.16.1-198.18.16.3"]);
    lab.apply_web_service("pinned", json!({"spec": {"loadBalancerIP": "198.18.16.2"}}));
    await_holds(&lab, "pinned", &["198.18.16.2"]);
    for (name, address) in [("first", "198.18.16.1"), ("second", "198.18.16.3")] {
        annotated(&lab, name, &[]);
        await_holds(&lab, name, &[address]);
    }
    let first = service(&lab, "first");
    assert_eq!(first["metadata"]["annotations"]["metallb.io/ip-allocated-from-pool"], "small");
    assert_eq!(condition(&first, "lodestone.io/Allocated").unwrap()["status"], "True");
    assert_eq!(await_events(&lab, "first", "IPAllocated"), [r#"Assigned IP ["198.18.16.1"]"#]);

    annotated(&lab, "third", &[]);
    let message = await_reason(&lab, "third", "PoolExhausted");
    assert!(message.contains(r#"Pool "small" has no free IPv4 address"#), "{message}");
    eventually("the counters and metrics show a full pool", || {
        let status = &lab.get("IPAddressPool", NAMESPACE, "small")?["status"];
        ensure!(status["assignedIPv4"] == 3 && status["availableIPv4"] == 0, "{status}");
        let metrics = lab.try_run("cp", "curl -sf http://127.0.0.1:7472/metrics").result()?;
        for sample in [
            r#"metallb_allocator_addresses_total{pool="small"} 3"#,
            r#"metallb_allocator_ipv4_addresses_in_use_total{pool="small"} 3"#,
            r#"metallb_allocator_ipv6_addresses_total{pool="small"} 0"#,
            "lodestone_allocator_services_waiting 1",
            "lodestone_allocator_leader 1",
        ] {
            ensure!(metrics.lines().any(|line| line == sample), "no {sample} in {metrics}");
        }
        Ok(())
    });

    lab.patch("Service", "default", "third", json!({"metadata": {"labels": {"edited": "yes"}}}));
    lab.delete("Service", "default", "first");
    await_holds(&lab, "third", &["198.18.16.1"]);
    await_events(&lab, "third", "IPAllocated");
    assert_eq!(await_events(&lab, "third", "AllocationFailed").len(), 1);
}

#[test]
#[ignore = "needs the lab"]
fn services_share_and_swap_addresses_of_both_families() {
    let lab = CLUSTER.exclusive();
    let _allocator = start(&lab, "a", &[]);
    lab.apply_pool("both", &["198.18.16.0/24", "2001:db8:b::/48"]);
    let spec = json!({"ipFamilyPolicy": "RequireDualStack", "ipFamilies": ["IPv6", "IPv4"]});
    lab.apply_web_service("dual", json!({"spec": spec}));
    await_holds(&lab, "dual", &["198.18.16.0", "2001:db8:b::"]);

    let dns = |name, protocol| {
        let annotations = json!({
            "metallb.universe.tf/allow-shared-ip": "dns",
            "metallb.io/loadBalancerIPs": "198.18.16.53",
        });
        let spec = json!({"ports": [{"port": 53, "protocol": protocol}]});
        lab.apply_web_service(
            name,
            json!({"metadata": {"annotations": annotations}, "spec": spec}),
        );
    };
    for (name, protocol) in [("tcp", "TCP"), ("udp", "UDP")] {
        dns(name, protocol);
        await_holds(&lab, name, &["198.18.16.53"]);
    }
    await_events(&lab, "udp", "deprecatedAnnotation");
    dns("late", "UDP");
    let message = await_reason(&lab, "late", "AddressInUse");
    assert!(message.contains("default/udp, which also uses port 53/UDP"), "{message}");

    let pin = |name, address| annotated(&lab, name, &[("loadBalancerIPs", address)]);
    pin("left", "198.18.16.7");
    pin("right", "198.18.16.8");
    await_holds(&lab, "left", &["198.18.16.7"]);
    await_holds(&lab, "right", &["198.18.16.8"]);
    pin("left", "198.18.16.8");
    await_reason(&lab, "left", "AddressInUse");
    holds(&lab, "left", &["198.18.16.7"]).unwrap();
    pin("right", "198.18.16.7");
    await_holds(&lab, "left", &["198.18.16.8"]);
    await_holds(&lab, "right", &["198.18.16.7"]);
}

#[test]
#[ignore = "needs the lab"]
fn each_class_is_served_in_its_own_way_or_left_alone() {
    let lab = CLUSTER.exclusive();
    lab.apply_pool("both", &["198.18.16.1-198.18.16.9", "2001:db8:b::/64"]);
    lab.apply_web_service("classless", json!({}));
    let theirs = json!({"loadBalancer": {"ingress": [{"ip": "198.18.16.1"}]}});
    lab.patch("Service", "default", "classless", json!({"status": theirs}));
    let annotations = json!({"external-lb/ip-address": "198.18.16.2"});
    let node_port = json!({"metadata": {"annotations": annotations}, "spec": {"type": "NodePort"}});
    lab.apply_web_service("node-port", node_port);
    let untouched = ["classless", "node-port"].map(|name| service(&lab, name));
    let allocator = start(&lab, "a", &["--lb-class=example.com/ours", "--webhook-mode=disabled"]);

    lab.apply_web_service("ours", json!({"spec": {"loadBalancerClass": "example.com/ours"}}));
    await_holds(&lab, "ours", &["198.18.16.3"]);
    let annotations = json!({"lodestone.io/ip-families": "IPv6"});
    let spec = json!({"loadBalancerClass": "lodestone.io/edge"});
    lab.apply_web_service("edge", json!({"metadata": {"annotations": annotations}, "spec": spec}));
    await_holds(&lab, "edge", &["2001:db8:b::"]);
    assert_eq!(service(&lab, "edge")["status"]["loadBalancer"]["ingress"][0]["ipMode"], "Proxy");

    // Kubernetes clears the class along with the type.
    lab.patch("Service", "default", "ours", json!({"spec": {"type": "ClusterIP"}}));
    lab.apply_web_service("next", json!({"spec": {"loadBalancerClass": "example.com/ours"}}));
    await_holds(&lab, "next", &["198.18.16.3"]);
    eventually("our marks are gone", || {
        let ours = service(&lab, "ours");
        ensure!(ours["metadata"]["annotations"].is_null(), "{ours}");
        ensure!(condition(&ours, "lodestone.io/Allocated").is_err(), "{ours}");
        Ok(())
    });
    assert_eq!(["classless", "node-port"].map(|name| service(&lab, name)), untouched);

    // The command would take the class from this report in the next test.
    drop(allocator);
    lab.delete("ConfigurationState", NAMESPACE, "controller");
}

#[test]
#[ignore = "needs the lab"]
fn what_others_wrote_is_kept_and_a_rival_is_named() {
    let lab = CLUSTER.exclusive();
    lab.apply_pool("lan", &["198.18.16.1-198.18.16.9"]);
    annotated(&lab, "older", &[]);
    annotated(&lab, "adopted", &[]);
    let ingress = json!([{"ip": "198.18.16.1"}, {"hostname": "site.example.com"}]);
    let conditions = json!([{
        "type": "example.com/Checked", "status": "True", "reason": "Checked", "message": "",
        "lastTransitionTime": "2026-01-01T00:00:00Z",
    }]);
    let status = json!({"loadBalancer": {"ingress": ingress}, "conditions": conditions});
    lab.patch("Service", "default", "adopted", json!({"status": status}));
    let _allocator = start(&lab, "a", &["--release-delay=0s"]);
    await_holds(&lab, "older", &["198.18.16.2"]);
    await_reason(&lab, "adopted", "Allocated");
    annotated(&lab, "adopted", &[("loadBalancerIPs", "198.18.16.5")]);
    await_reason(&lab, "adopted", "Allocated");
    eventually("only our part of the status has changed", || {
        let adopted = service(&lab, "adopted");
        let ingress = &adopted["status"]["loadBalancer"]["ingress"];
        ensure!(ingress[0]["ip"] == "198.18.16.5" && ingress[1]["hostname"] == "site.example.com");
        condition(&adopted, "example.com/Checked").map(drop)
    });

    let overwrite = || {
        let patch = r#"{"status": {"loadBalancer": {"ingress": [{"ip": "198.18.99.1"}]}}}"#;
        let options = ["--subresource=status", "--field-manager=other-balancer", "--patch", patch];
        lab.kubectl(&[&["patch", "service", "older"], &options[..]].concat());
    };
    for _ in 0..2 {
        overwrite();
        await_holds(&lab, "older", &["198.18.16.2"]);
    }
    overwrite();
    assert!(await_events(&lab, "older", "ControllerConflict")[0].contains("other-balancer"));
    await_holds(&lab, "older", &["198.18.16.2"]);
    overwrite();
    // The second pause lasts ten seconds.
    holds_for(Duration::from_secs(1), "it backs off", || holds(&lab, "older", &["198.18.99.1"]));
}
