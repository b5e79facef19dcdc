//! The pools, Services and backends that most tests need.

use std::net::IpAddr;

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use crate::install::has_condition;
use crate::{Lab, NAMESPACE, eventually};

/// A LoadBalancer Service in `default` for the web backend, with HTTP on port 80 and echo on 7.
/// `changes` is merged into it, as in `json!({"spec": {"externalTrafficPolicy": "Local"}})`.
pub fn web_service(name: &str, changes: Value) -> Value {
    let mut service = json!({
        "apiVersion": "v1",
        "kind": "Service",
        "metadata": {"name": name, "namespace": "default"},
        "spec": {
            "type": "LoadBalancer",
            "selector": {"app": "web"},
            "ports": [{"name": "http", "port": 80, "targetPort": 8080}, {"name": "echo", "port": 7}],
        },
    });
    merge(&mut service, changes);
    service
}

fn merge(target: &mut Value, changes: Value) {
    match changes {
        Value::Object(fields) => {
            fields.into_iter().for_each(|(name, value)| merge(&mut target[name], value))
        }
        value => *target = value,
    }
}

impl Lab {
    /// Runs the web backend, labelled `app: web`, on every node.
    #[track_caller]
    pub fn deploy_web(&self) {
        self.apply(include_str!("../lab/web.yaml"));
        self.await_rollout("DaemonSet", "default", "web");
    }

    /// Fails unless every node's web backend is ready.
    pub fn check_backends(&self) -> Result<()> {
        let pods = self.list("Pod", "default", "app=web")?;
        let ready = pods.iter().filter(|pod| has_condition(&pod["status"], "Ready")).count();
        ensure!(ready == self.nodes().len(), "{ready} backends are ready");
        Ok(())
    }

    /// Applies a [`web_service`].
    #[track_caller]
    pub fn apply_web_service(&self, name: &str, changes: Value) {
        self.apply_json(web_service(name, changes)).expect("apply a Service");
    }

    /// Applies a pool.
    #[track_caller]
    pub fn apply_pool(&self, name: &str, addresses: &[&str]) {
        self.apply_configuration("IPAddressPool", name, json!({"addresses": addresses}));
    }

    /// Applies a pool, and an L2Advertisement of the same name that covers it.
    #[track_caller]
    pub fn apply_layer2_pool(&self, name: &str, addresses: &[&str]) {
        self.apply_pool(name, addresses);
        self.apply_configuration("L2Advertisement", name, json!({"ipAddressPools": [name]}));
    }

    /// Applies a `metallb.io` object with this spec.
    #[track_caller]
    pub fn apply_configuration(&self, kind: &str, name: &str, spec: Value) {
        let version = crate::api::api_version(kind);
        let object =
            json!({"apiVersion": version, "kind": kind, "metadata": {"name": name}, "spec": spec});
        self.apply_json(object).expect("apply a configuration object");
    }

    /// The addresses in a Service's status.
    pub fn addresses(&self, namespace: &str, name: &str) -> Result<Vec<IpAddr>> {
        let service = self.get("Service", namespace, name)?;
        let ingress = service["status"]["loadBalancer"]["ingress"].as_array().into_iter().flatten();
        Ok(ingress
            .filter_map(|entry| entry["ip"].as_str())
            .map(str::parse)
            .collect::<Result<_, _>>()?)
    }

    /// Waits until a Service in `default` has this many addresses.
    #[track_caller]
    pub fn await_addresses(&self, name: &str, count: usize) -> Vec<IpAddr> {
        eventually(&format!("Service {name} has {count} addresses"), || {
            let addresses = self.addresses("default", name)?;
            ensure!(addresses.len() == count, "it has {addresses:?}");
            Ok(addresses)
        })
    }

    /// Whether a node's kube-proxy, in nftables mode, has a rule for an address.
    pub fn proxy_has(&self, node: &str, address: IpAddr) -> bool {
        let family = if address.is_ipv4() { "ip" } else { "ip6" };
        let rules = self.try_run(node, &format!("nft list map {family} kube-proxy service-ips"));
        rules.stdout.contains(&format!("{address} "))
    }

    /// [Heals](Self::heal) the lab, uncordons its nodes, and deletes the Services outside the
    /// install namespace and all configuration objects. Labels, links and daemons stay as they are.
    pub fn reset(&self) {
        self.heal();
        for service in eventually("the API server answers", || {
            self.list("Service", "", "provider!=kubernetes")
        }) {
            let [namespace, name] =
                ["namespace", "name"].map(|key| service["metadata"][key].as_str().expect(key));
            if namespace != NAMESPACE {
                self.delete("Service", namespace, name);
            }
        }
        for kind in [
            "L2Advertisement",
            "BGPAdvertisement",
            "BGPPeer",
            "BFDProfile",
            "Community",
            "IPAddressPool",
        ] {
            // The list fails where the CRDs are not installed.
            for object in self.list(kind, NAMESPACE, "").unwrap_or_default() {
                self.delete(kind, NAMESPACE, object["metadata"]["name"].as_str().expect("a name"));
            }
        }
        for node in self.nodes() {
            self.patch("Node", "", &node, json!({"spec": {"unschedulable": null}}));
            eventually("the nodes are ready", || {
                ensure!(
                    has_condition(&self.get("Node", "", &node)?["status"], "Ready"),
                    "{node} is not"
                );
                Ok(())
            });
        }
    }
}
