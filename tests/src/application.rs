//! A Deployment of the web backend behind a `Local` Service, for the tests of rollouts.

use std::net::IpAddr;

use anyhow::ensure;
use serde_json::{Value, json};

use crate::{Lab, Signal, eventually};

/// The Deployment and the Service `app`. Both go when this is dropped.
pub struct Application<'a> {
    lab: &'a Lab,
    grace_seconds: u32,
    /// The Service's, of both families.
    pub addresses: Vec<IpAddr>,
}

impl<'a> Application<'a> {
    /// One Pod on each of `nodes`. A Pod that is deleted serves on for `grace_seconds`.
    #[track_caller]
    pub fn start(lab: &'a Lab, nodes: &[&str], grace_seconds: u32) -> Self {
        let spec = json!({
            "selector": {"app": "app"},
            "ipFamilyPolicy": "RequireDualStack",
            "externalTrafficPolicy": "Local",
        });
        lab.apply_web_service("app", json!({"spec": spec}));
        let application = Self { lab, grace_seconds, addresses: lab.await_addresses("app", 2) };
        application.roll_to(nodes);
        application.await_pods(nodes.len());
        for &address in &application.addresses {
            eventually("the application is served", || lab.fetch("far", address));
        }
        application
    }

    /// Begins a rollout that ends with one Pod on each of `nodes`.
    #[track_caller]
    pub fn roll_to(&self, nodes: &[&str]) {
        let labels = json!({"app": "app", "nodes": nodes.concat()});
        let selector = json!({"key": "kubernetes.io/hostname", "operator": "In", "values": nodes});
        let apart = json!({"labelSelector": {"matchLabels": labels}, "topologyKey": "kubernetes.io/hostname"});
        let required = "requiredDuringSchedulingIgnoredDuringExecution";
        let node =
            json!({"name": "NODE", "valueFrom": {"fieldRef": {"fieldPath": "spec.nodeName"}}});
        // The backend is its container's first process, so it ignores SIGTERM.
        let pod = json!({
            "terminationGracePeriodSeconds": self.grace_seconds,
            "automountServiceAccountToken": false,
            "affinity": {
                "nodeAffinity": {required: {"nodeSelectorTerms": [{"matchExpressions": [selector]}]}},
                "podAntiAffinity": {required: [apart]},
            },
            "containers": [{"name": "web", "image": "lab.invalid/busybox:1", "command": ["backend"], "env": [node]}],
        });
        let deployment = json!({
            "apiVersion": "apps/v1",
            "kind": "Deployment",
            "metadata": {"name": "app", "namespace": "default"},
            "spec": {
                "replicas": nodes.len(),
                "selector": {"matchLabels": {"app": "app"}},
                "template": {"metadata": {"labels": labels}, "spec": pod},
            },
        });
        self.lab.apply_json(deployment).expect("apply a Deployment");
    }

    /// Waits until the rollout has ended, and the old Pods are gone.
    #[track_caller]
    pub fn await_pods(&self, count: usize) {
        self.lab.await_rollout("Deployment", "default", "app");
        eventually("the old Pods are gone", || {
            ensure!(self.pods().len() == count);
            Ok(())
        });
    }

    /// Waits until a node's Pod is terminating.
    #[track_caller]
    pub fn await_termination(&self, node: &str) {
        eventually(&format!("the Pod on {node} is terminating"), || {
            let mut pods = self.pods().into_iter().filter(|it| it["spec"]["nodeName"] == node);
            ensure!(pods.any(|pod| pod["metadata"]["deletionTimestamp"].is_string()));
            Ok(())
        });
    }

    /// Has the terminating Pods exit.
    pub fn end_grace(&self) {
        let pods =
            self.pods().into_iter().filter(|it| it["metadata"]["deletionTimestamp"].is_string());
        pods.filter_map(|pod| self.lab.process(&pod).ok())
            .for_each(|it| it.signal(Signal::SIGKILL));
    }

    fn pods(&self) -> Vec<Value> {
        self.lab.list("Pod", "default", "app=app").expect("list the Pods")
    }
}

impl Drop for Application<'_> {
    fn drop(&mut self) {
        self.lab.delete("Service", "default", "app");
        self.lab.kubectl(&["delete", "deployment", "app"]);
        eventually("the Pods are gone", || {
            self.end_grace();
            ensure!(self.pods().is_empty());
            Ok(())
        });
    }
}
