//! Faults under which `status` and `explain` must not say that all is well, and must name the cause.

#![cfg(target_os = "linux")]

mod daemons;
mod network;
mod probe;
mod services;

use std::net::IpAddr;

use anyhow::ensure;
use lodestone_tests::{Install, Lab, Options, Shared, Turn, eventually};
use serde_json::{Value, json};

static CLUSTER: Shared = Shared::new(|| {
    let lab = Lab::start(Options::nodes(2));
    lab.install(&Install::default());
    lab.deploy_web();
    lab
});

/// The Service `site`, announced by layer 2 and found well.
fn layer2(range: &str) -> (Turn<'static>, IpAddr) {
    let lab = CLUSTER.exclusive();
    lab.apply_layer2_pool("lan", &[range]);
    let address = serve(&lab);
    (lab, address)
}

/// The same by BGP, with these further fields of the BGPPeer.
fn routed(mut peer: Value) -> (Turn<'static>, IpAddr) {
    let lab = CLUSTER.exclusive();
    lab.start_frr(None);
    lab.apply_pool("routed", &["198.18.128.1-198.18.128.9"]);
    lab.apply_configuration("BGPAdvertisement", "routed", json!({}));
    lab.apply_configuration("BFDProfile", "usual", json!({}));
    (peer["myASN"], peer["peerASN"]) = (json!(64512), json!(64500));
    (peer["peerAddress"], peer["connectTime"]) = (json!(lab.ipv4("router")), json!("1s"));
    lab.apply_configuration("BGPPeer", "router", peer);
    let address = serve(&lab);
    (lab, address)
}

fn serve(lab: &Lab) -> IpAddr {
    lab.apply_web_service("site", json!({}));
    let address = lab.await_addresses("site", 1)[0];
    await_well(lab);
    address
}

/// Every finding ends with its fault.
#[track_caller]
fn await_well(lab: &Lab) {
    eventually("both commands are clean", || {
        let findings = lab.findings("cp", &["site"])?;
        ensure!(findings.is_empty(), "{findings:?}");
        lab.check_no_problems()
    });
}

/// The flag for an account of `default` that has these cluster roles, there or everywhere.
fn as_user(lab: &Lab, name: &str, binding: &str, roles: &[&str]) -> String {
    lab.apply(&format!("{{apiVersion: v1, kind: ServiceAccount, metadata: {{name: {name}}}}}"));
    for role in roles {
        lab.apply(&format!(
            "{{apiVersion: rbac.authorization.k8s.io/v1, kind: {binding}, metadata: {{name: {name}-{role}}},
              roleRef: {{apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {role}}},
              subjects: [{{kind: ServiceAccount, name: {name}, namespace: default}}]}}"
        ));
    }
    let token = lab.kubectl(&["create", "token", name]);
    format!("--kubeconfig={}", lab.kubeconfig_with(name, &token))
}
