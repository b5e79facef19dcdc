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

/// Reads the facts afresh. Any doubt means leaving, which costs connections but never black-holes.
pub(crate) async fn decide(daemon: &Daemon, node: &str) -> Departure {
    let timed_out = |_| Err(Leaving::Unknown(ApiError::Timeout));
    let facts = tokio::time::timeout(READ_TIMEOUT, Facts::read(daemon, node))
        .await
        .unwrap_or_else(timed_out);
    match facts.and_then(|facts| facts.successor_is_coming(node)) {
        Ok(()) => {
            info!("restarting: this node keeps its addresses and routes for the next speaker");
            Departure::Restart
        }
        Err(reason) => {
            info!("leaving, because {reason}");
            Departure::Leave
        }
    }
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
        let Self { pod, namespace, daemon_set, node } = self;
        if !pod.metadata.is_deleted() {
            Err(Leaving::PodNotDeleted)
        } else if namespace.metadata.is_deleted() || daemon_set.metadata.is_deleted() {
            Err(Leaving::Uninstalled)
        } else if !node.ready || node.deleted {
            Err(Leaving::NodeNotReady)
        } else if node.cordoned {
            Err(Leaving::Cordoned)
        } else if !daemon_set.spec.template.spec.admits(node_name, &node.labels, &node.taints) {
            Err(Leaving::NotWanted)
        } else {
            Ok(())
        }
    }
}

#[derive(Debug, Default, Deserialize)]
struct DaemonSetSpec {
    template: Slim<Scheduling>,
}

const READ_TIMEOUT: Duration = Duration::from_secs(3);

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    /// The verdict on a rollout with one fact replaced.
    fn verdict(pointer: &str, value: Value) -> String {
        let template = json!({
            "nodeSelector": {"kubernetes.io/os": "linux"},
            "tolerations": [{"key": "node-role.kubernetes.io/control-plane", "operator": "Exists", "effect": "NoSchedule"}],
            "affinity": {},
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
        match serde_json::from_value::<Facts>(facts).unwrap().successor_is_coming("node-a") {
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
