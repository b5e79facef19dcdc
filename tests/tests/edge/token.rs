//! What the edge's token can write, on the oldest Kubernetes that is supported.

use std::os::unix::fs::symlink;

use anyhow::ensure;
use lodestone_tests::{Lab, Options, Output, eventually, manual, repository, speakers};
use serde_json::{Value, json};

use crate::site::{Site, write_status};

#[test]
#[ignore = "needs root and the lab"]
fn the_token_writes_only_what_the_edge_reports() {
    let options = Options {
        kubernetes: "1.30",
        proxy_mode: "iptables",
        suffix: "-token",
        ..Options::nodes(0)
    };
    let lab = Lab::start(options);
    lab.need(&["haproxy", "keepalived"]);
    symlink(repository().join("manifests"), lab.folder().join("manifests")).ok();
    follow_manual(&lab, "Install");
    let annotated = json!({"annotations": {"external-lb/ip-address": "192.0.2.1"}});
    for (name, changes) in [
        ("dns", json!({"spec": {"type": "ClusterIP"}})),
        ("speakers", json!({})),
        ("foreign", json!({"spec": {"loadBalancerClass": "example.com/other"}})),
        ("shop", json!({"spec": {"loadBalancerClass": "lodestone.io/edge"}})),
        ("node-port", json!({"metadata": annotated, "spec": {"type": "NodePort"}})),
    ] {
        lab.apply_web_service(name, changes);
    }
    let mut granted = condition("lodestone.io/Allocated");
    granted["status"]["loadBalancer"] =
        address("192.0.2.9", "Proxy")["status"]["loadBalancer"].take();
    lab.patch("Service", "default", "shop", granted);

    // A new policy takes a moment to come into force.
    let mut attempts = 0..;
    eventually("a label is refused", || {
        let value = attempts.next().unwrap().to_string();
        let label =
            json!({"metadata": {"labels": {"service.kubernetes.io/service-proxy-name": value}}});
        let output = write(&lab, "dns", &label);
        ensure!(output.stdout.contains("may not change a Service's metadata"), "{output:?}");
        Ok(())
    });
    let owner = json!({"apiVersion": "v1", "kind": "Pod", "name": "gone", "uid": "1"});
    for (field, value) in [
        ("labels", json!({"a": "b"})),
        ("annotations", json!({"metallb.io/loadBalancerIPs": "192.0.2.1"})),
        ("finalizers", json!(["example.com/stay"])),
        ("ownerReferences", json!([owner])),
    ] {
        assert_refused(&lab, "shop", &json!({"metadata": {field: value}}), "metadata");
    }
    let ready = condition("lodestone.io/EdgeReady");
    for (name, patch, cause) in [
        ("shop", &condition("example.com/Other"), "only the conditions"),
        ("shop", &json!({"status": {"conditions": null}}), "only the conditions"),
        ("shop", &json!({"status": {"loadBalancer": null}}), "list lodestone.io/edge in"),
        ("shop", &address("192.0.2.1", "Proxy"), "list lodestone.io/edge in"),
        ("speakers", &address("192.0.2.1", "Proxy"), "list <none> in"),
        ("speakers", &ready, "Services that it can serve"),
        ("dns", &ready, "Services that it can serve"),
    ] {
        assert_refused(&lab, name, patch, cause);
    }
    for name in ["shop", "foreign", "node-port"] {
        write(&lab, name, &ready).unwrap();
    }
    assert!(follow_manual(&lab, "Services").contains("lodestone.io/EdgeReady"));
    lab.patch("Service", "default", "dns", ready);
    write(&lab, "dns", &json!({"status": {"conditions": null}})).unwrap();

    follow_manual(&lab, "Without the allocator");
    eventually("the class is given", || {
        write(&lab, "shop", &address("192.0.2.1", "Proxy")).result()
    });
    assert_refused(&lab, "shop", &address("192.0.2.1", "VIP"), "ipMode Proxy");
    assert_refused(&lab, "foreign", &address("192.0.2.1", "Proxy"), "list example.com/other in");
    assert_refused(&lab, "speakers", &address("192.0.2.1", "Proxy"), "list <none> in");

    // An agent for the Services with no class says what it lacks, and goes on once it has it.
    speakers::add_node(&lab, "far");
    let site = Site::new(&lab, 1, "haproxy", &json!({"class": ""}));
    lab.patch("Service", "default", "speakers", json!({"spec": {"loadBalancerIP": site.ipv4(1)}}));
    let agent = site.start(&site.host(1));
    agent.await_log("list <none> in manifests/edge/write-status.yaml");
    lab.apply(&write_status("<none>"));
    assert_eq!(lab.await_addresses("speakers", 1), [site.ipv4(1)]);
}

/// Runs the commands under a heading, in the lab's folder.
fn follow_manual(lab: &Lab, heading: &str) -> String {
    let commands = manual::section("edge.md", heading, "sh");
    lab.run("cp", &format!("cd {}\n{commands}", lab.folder().display()))
}

fn write(lab: &Lab, name: &str, patch: &Value) -> Output {
    // `kubectl patch` reads first, which the account may not.
    let script = format!(
        r#"cd {}; field() {{ kubectl --kubeconfig edge.kubeconfig config view --raw -o "jsonpath={{..$1}}"; }}
           curl -sS --fail-with-body -X PATCH --cacert <(field certificate-authority-data | base64 -d) \
             -H @<(echo "Authorization: Bearer $(field token)") -H 'Content-Type: application/strategic-merge-patch+json' \
             -d '{patch}' "$(field server)/api/v1/namespaces/default/services/{name}/status" | jq -r '.message // ""'
           exit "${{PIPESTATUS[0]}}""#,
        lab.folder().display()
    );
    lab.try_run("cp", &script)
}

#[track_caller]
fn assert_refused(lab: &Lab, name: &str, patch: &Value, cause: &str) {
    let output = write(lab, name, patch);
    assert!(output.code != Some(0) && output.stdout.contains(cause), "{output:?}");
}

fn condition(type_: &str) -> Value {
    json!({"status": {"conditions": [{"type": type_, "status": "True", "reason": "Test",
        "message": "", "lastTransitionTime": "2024-01-01T00:00:00Z"}]}})
}

fn address(ip: &str, mode: &str) -> Value {
    json!({"status": {"loadBalancer": {"ingress": [{"ip": ip, "ipMode": mode}]}}})
}
