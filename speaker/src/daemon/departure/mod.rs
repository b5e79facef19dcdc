//! Restart or leave. SIGTERM does not say whether the node is staying, so the speaker asks the API.

mod scheduling;

use std::time::Duration;

use k8s_openapi::api::apps::v1::DaemonSet;
use k8s_openapi::api::core::v1::{Namespace, Node, Pod};
use lodestone_crds::objects::{NodeFacts, Slim};
use lodestone_runtime::{ApiError, Daemon, Source};
use serde::Deserialize;
use tracing::info;

use self::scheduling::Scheduling;
use crate::announcer::Departure;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Decision {
    pub departure: Departure,
    /// A later speaker can be expected to take up the host rules.
    pub keeps_rules: bool,
}

/// Reads the facts afresh. Any doubt means leaving, which never black-holes.
pub(super) async fn decide(daemon: &Daemon, node: &str) -> Decision {
    let timed_out = |_| Err(Leaving::Unknown(ApiError::Timeout));
    let facts = tokio::time::timeout(READ_TIMEOUT, Facts::read(daemon, node))
        .await
        .unwrap_or_else(timed_out);
    let keeps_rules = match &facts {
        Ok(facts) => facts.rules_have_an_heir(node),
        // An uninstall may take the speaker's account or its rights first.
        Err(Leaving::Unknown(error)) => error.is_outage() && !daemon.client.is_turned_away(),
        Err(_) => false,
    };
    let departure = match facts.and_then(|facts| facts.successor_is_coming(node)) {
        Ok(()) => {
            info!("restarting: this node keeps its addresses and routes for the next speaker");
            Departure::Restart
        }
        Err(reason) => {
            info!("leaving, because {reason}");
            Departure::Leave
        }
    };
    Decision { departure, keeps_rules }
}

#[derive(Debug, thiserror::Error)]
enum Leaving {
    #[error("this speaker does not belong to a DaemonSet")]
    NoDaemonSet,
    #[error("the Pod is being stopped and not replaced")]
    PodNotDeleted,
    #[error("the speakers are being uninstalled")]
    Uninstalled,
    #[error("the node is not ready")]
    NodeNotReady,
    #[error("the node is cordoned")]
    Cordoned,
    #[error("the DaemonSet no longer selects this node")]
    NotWanted,
    #[error("no successor could be confirmed: {0}")]
    Unknown(#[from] ApiError),
}

#[derive(Debug, Deserialize)]
struct Facts {
    pod: Slim,
    namespace: Slim,
    daemon_set: Slim<DaemonSetSpec>,
    node: NodeFacts,
}

impl Facts {
    async fn read(daemon: &Daemon, node: &str) -> Result<Self, Leaving> {
        let Daemon { client, namespace, pod_name, .. } = daemon;
        let pod: Slim = Source::namespaced::<Pod>(namespace)
            .get(client, pod_name.as_deref().ok_or(Leaving::NoDaemonSet)?)
            .await?;
        let owner = pod
            .metadata
            .owner_references
            .iter()
            .find(|owner| owner.kind == "DaemonSet")
            .ok_or(Leaving::NoDaemonSet)?;
        let sources = (
            Source::all::<Namespace>(),
            Source::namespaced::<DaemonSet>(namespace),
            Source::all::<Node>(),
        );
        let (namespace, daemon_set, node) = tokio::try_join!(
            sources.0.get(client, namespace),
            sources.1.get(client, &owner.name),
            sources.2.get(client, node)
        )?;
        Ok(Self { pod, namespace, daemon_set, node })
    }

    fn successor_is_coming(&self, node_name: &str) -> Result<(), Leaving> {
        let Self { pod, node, .. } = self;
        if !pod.metadata.is_deleted() {
            Err(Leaving::PodNotDeleted)
        } else if self.is_uninstalled() {
            Err(Leaving::Uninstalled)
        } else if !node.ready || node.deleted {
            Err(Leaving::NodeNotReady)
        } else if node.cordoned {
            Err(Leaving::Cordoned)
        } else if !self.is_wanted(node_name) {
            Err(Leaving::NotWanted)
        } else {
            Ok(())
        }
    }

    fn rules_have_an_heir(&self, node_name: &str) -> bool {
        let containers = &self.daemon_set.spec.template.spec.containers;
        let may_write = |Container { security_context: context }: &Container| {
            context.privileged || context.capabilities.add.iter().any(|it| it == "NET_ADMIN")
        };
        !self.is_uninstalled() && self.is_wanted(node_name) && containers.iter().any(may_write)
    }

    fn is_uninstalled(&self) -> bool {
        self.namespace.metadata.is_deleted() || self.daemon_set.metadata.is_deleted()
    }

    fn is_wanted(&self, node_name: &str) -> bool {
        let scheduling = &self.daemon_set.spec.template.spec.scheduling;
        scheduling.admits(node_name, &self.node.labels, &self.node.taints)
    }
}

#[derive(Debug, Default, Deserialize)]
struct DaemonSetSpec {
    template: Slim<PodSpec>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
struct PodSpec {
    #[serde(flatten)]
    scheduling: Scheduling,
    containers: Vec<Container>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Container {
    security_context: SecurityContext,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
struct SecurityContext {
    privileged: bool,
    capabilities: Capabilities,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
struct Capabilities {
    add: Vec<String>,
}

const READ_TIMEOUT: Duration = Duration::from_secs(3);

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    /// The facts of a rollout, with one of them replaced.
    fn facts(pointer: &str, value: Value) -> Facts {
        let template = json!({
            "nodeSelector": {"kubernetes.io/os": "linux"},
            "tolerations": [{"key": "node-role.kubernetes.io/control-plane", "operator": "Exists", "effect": "NoSchedule"}],
            "affinity": {},
            "containers": [{"securityContext": {"capabilities": {"add": ["NET_ADMIN", "NET_RAW"]}}}],
        });
        let mut facts = json!({
            "pod": {"metadata": {"deletionTimestamp": "2026-01-01T00:00:00Z"}},
            "namespace": {"metadata": {}},
            "daemon_set": {"metadata": {}, "spec": {"template": {"spec": template}}},
            "node": {
                "metadata": {"labels": {"kubernetes.io/os": "linux", "rack": "7"}},
                "spec": {},
                "status": {"conditions": [{"type": "Ready", "status": "True"}]},
            },
        });
        *facts.pointer_mut(pointer).unwrap() = value;
        serde_json::from_value(facts).unwrap()
    }

    fn verdict(pointer: &str, value: Value) -> String {
        match facts(pointer, value).successor_is_coming("node-a") {
            Ok(()) => "Restart".to_owned(),
            Err(reason) => format!("{reason:?}"),
        }
    }

    #[test]
    fn only_a_replaced_pod_on_a_healthy_node_restarts() {
        let deleted = json!({"deletionTimestamp": "2026-01-01T00:00:00Z"});
        assert_eq!(verdict("/node/spec", json!({})), "Restart");
        assert_eq!(verdict("/pod/metadata", json!({})), "PodNotDeleted");
        assert_eq!(verdict("/namespace/metadata", deleted.clone()), "Uninstalled");
        assert_eq!(verdict("/daemon_set/metadata", deleted), "Uninstalled");
        assert_eq!(verdict("/node/status/conditions/0/status", json!("False")), "NodeNotReady");
        assert_eq!(verdict("/node/spec", json!({"unschedulable": true})), "Cordoned");
        assert_eq!(verdict("/node/metadata/labels", json!({})), "NotWanted");
    }

    #[test]
    fn the_rules_are_kept_only_for_a_speaker_that_can_remove_them() {
        let are_kept = |pointer, value| facts(pointer, value).rules_have_an_heir("node-a");
        let deleted = json!({"deletionTimestamp": "2026-01-01T00:00:00Z"});
        assert!(are_kept("/node/spec", json!({"unschedulable": true})));
        assert!(are_kept("/pod/metadata", json!({})));
        assert!(!are_kept("/daemon_set/metadata", deleted));
        assert!(!are_kept("/node/metadata/labels", json!({})));
        let added = "/daemon_set/spec/template/spec/containers/0/securityContext/capabilities/add";
        assert!(!are_kept(added, json!(["NET_RAW"])));
    }

    #[test]
    fn a_taint_that_would_keep_the_successor_out_means_leaving() {
        let tainted = |key, effect| {
            verdict("/node/spec", json!({"taints": [{"key": key, "effect": effect}]}))
        };
        assert_eq!(tainted("gpu", "NoSchedule"), "NotWanted");
        assert_eq!(tainted("gpu", "PreferNoSchedule"), "Restart");
        assert_eq!(tainted("node-role.kubernetes.io/control-plane", "NoSchedule"), "Restart");
        assert_eq!(tainted("node-role.kubernetes.io/control-plane", "NoExecute"), "NotWanted");
        assert_eq!(tainted("node.kubernetes.io/disk-pressure", "NoSchedule"), "Restart");
    }

    #[test]
    fn required_affinity_is_honoured() {
        let requiring = |operator, value| {
            let term = json!({"matchExpressions": [{"key": "rack", "operator": operator, "values": [value]}]});
            let affinity = json!({"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}}});
            verdict("/daemon_set/spec/template/spec/affinity", affinity)
        };
        assert_eq!([requiring("In", "7"), requiring("Gt", "6")], ["Restart"; 2]);
        assert_eq!([requiring("NotIn", "7"), requiring("Lt", "7")], ["NotWanted"; 2]);
    }
}
