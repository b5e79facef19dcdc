//! Weights, preferences, draining and peers for any rack, and a speaker beside other daemons.

#![cfg(target_os = "linux")]

mod attributes;
mod draining;
mod neighbours;
mod peers;
#[expect(dead_code, reason = "the suite bgp uses the rest")]
#[path = "../bgp/support.rs"]
mod support;
mod weights;

use std::net::IpAddr;

use anyhow::ensure;
use lodestone_tests::{Install, Lab, NAMESPACE, Options, Shared, Turn, eventually, manual};
use serde_json::{Value, json};

static CLUSTER: Shared = Shared::new(|| {
    let lab = Lab::start(Options::nodes(3));
    lab.need(&["bird", "birdc", "gobgp", "gobgpd"]);
    lab.install(&Install::default());
    lab.deploy_web();
    lab
});

fn cluster() -> Turn<'static> {
    let lab = CLUSTER.exclusive();
    lab.await_rollout("DaemonSet", NAMESPACE, "speaker");
    lab.apply_pool("routed", &["198.18.128.0/17", "2001:db8:b::/48"]);
    lab
}

/// Applies the objects under a heading of the manual's page.
fn apply_documented(lab: &Lab, heading: &str) {
    lab.apply(&manual::section("racks.md", heading, "yaml"));
}

/// Sets a node's labels or annotations. A null removes one.
fn mark(lab: &Lab, node: &str, place: &str, entries: Value) {
    lab.patch("Node", "", node, json!({"metadata": {place: entries}}));
}

fn cordon(lab: &Lab, node: &str, is_cordoned: bool) {
    lab.patch("Node", "", node, json!({"spec": {"unschedulable": is_cordoned}}));
}

#[track_caller]
fn explains(lab: &Lab, service: &str, texts: &[&str]) {
    eventually("explain says so", || {
        support::contains(&lab.lodestone("cp", &["explain", service]).stdout, texts)
    });
}

/// Backends with the label `app: pods`, each of which answers with its own name.
struct Pods<'a>(&'a Lab);

impl Pods<'_> {
    /// A name begins with that of its node.
    fn start(&self, names: &[&str]) {
        for name in names {
            let env = json!([{"name": "NODE", "value": name}]);
            let container = json!({"name": "web", "image": "lab.invalid/busybox:1", "command": ["backend"], "env": env});
            let spec = json!({
                "nodeName": name[..2], "terminationGracePeriodSeconds": 0,
                "automountServiceAccountToken": false, "containers": [container],
            });
            let metadata = json!({"name": name, "namespace": "default", "labels": {"app": "pods"}});
            let pod =
                json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec});
            self.0.apply_json(pod).unwrap();
        }
        self.0.kubectl(&[
            "wait",
            "--for=condition=Ready",
            "--timeout=90s",
            "pod",
            "-l",
            "app=pods",
        ]);
    }
}

impl Drop for Pods<'_> {
    fn drop(&mut self) {
        self.0.try_kubectl(&["delete", "pod", "-l", "app=pods"], "");
    }
}
