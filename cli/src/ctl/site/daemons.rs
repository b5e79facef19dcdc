//! Which daemons run. A report outlives its daemon, so the Pods have the last word.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::Pod;
use lodestone_crds::reports::{ComponentState, bgp, layer2, speaker_state_name};
use lodestone_crds::{ConfigurationState, names};
use lodestone_speaker::cluster::{Cluster, NodeName};

use crate::ctl::output::some_of;

pub(in crate::ctl) struct Daemons {
    pub allocator: Result<(), Absence>,
    /// For every Node.
    pub speakers: BTreeMap<NodeName, Result<ComponentState, Absence>>,
}

/// Why a daemon is not at work. Each message continues the daemon's name.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, thiserror::Error)]
pub(in crate::ctl) enum Absence {
    #[error("is not running; check the nodeSelector, tolerations and events of its workload")]
    NoPod,
    #[error("is on a node that is not Ready")]
    NodeNotReady,
    #[error("is not ready ({0}); see its Pod's events and log")]
    PodNotReady(String),
    #[error("has not reported; check that it runs, and its log")]
    Silent,
}

impl Daemons {
    /// With no Pods of ours, the daemons run outside the cluster or the Pods may not be read.
    pub(super) fn judge(cluster: &Cluster, states: &[ConfigurationState], pods: &[Pod]) -> Self {
        let of = |wanted| pods.iter().filter(move |pod| component(pod) == Some(wanted));
        let in_pods = of("controller").chain(of("speaker")).next().is_some();
        let running = |pods: Vec<&Pod>| match pods.first() {
            _ if !in_pods || pods.iter().any(|pod| is_ready(pod)) => Ok(()),
            Some(pod) => Err(Absence::PodNotReady(trouble(pod))),
            None => Err(Absence::NoPod),
        };
        let state = |name: &str| {
            let found = states.iter().find(|state| state.metadata.name.as_deref() == Some(name));
            found.map(|state| state.status.clone()).ok_or(Absence::Silent)
        };
        let speakers = cluster.nodes().iter().map(|(name, node)| {
            let here =
                |pod: &&Pod| pod.spec.as_ref().and_then(|s| s.node_name.as_deref()) == Some(name);
            let speaker = match node.ready {
                true => running(of("speaker").filter(here).collect()),
                false => Err(Absence::NodeNotReady),
            };
            (name.clone(), speaker.and_then(|()| state(&speaker_state_name(name))))
        });
        Self {
            allocator: running(of("controller").collect())
                .and_then(|()| state(names::CONTROLLER_STATE).map(drop)),
            speakers: speakers.collect(),
        }
    }

    pub(in crate::ctl) fn speaker(&self, node: &str) -> Result<&ComponentState, &Absence> {
        self.speakers.get(node).map_or(Err(&Absence::NoPod), Result::as_ref)
    }

    pub(in crate::ctl) fn layer2(&self, node: &str) -> Option<&layer2::NodeReport> {
        self.speaker(node).ok()?.layer2.as_ref()
    }

    pub(in crate::ctl) fn sessions(&self, node: &str) -> &[bgp::Session] {
        let report = self.speaker(node).ok().and_then(|state| state.bgp.as_ref());
        report.map_or(&[], |report| &report.sessions)
    }
}

fn component(pod: &Pod) -> Option<&str> {
    let labels = pod.metadata.labels.as_ref()?;
    labels.get("app.kubernetes.io/component").or(labels.get("component")).map(String::as_str)
}

fn is_ready(pod: &Pod) -> bool {
    let mut conditions = pod.status.iter().flat_map(|status| status.conditions.iter().flatten());
    conditions.any(|condition| condition.type_ == "Ready" && condition.status == "True")
}

/// What `kubectl get pods` would show.
fn trouble(pod: &Pod) -> String {
    let status = pod.status.clone().unwrap_or_default();
    let mut containers = status.container_statuses.into_iter().flatten();
    let waiting = containers.find_map(|container| container.state?.waiting?.reason);
    waiting.or(status.phase).unwrap_or_else(|| "Unknown".into())
}

/// What is wrong with a session, if anything.
pub(in crate::ctl) fn session_trouble(session: &bgp::Session) -> Option<String> {
    if session.is_established() {
        return session.fault.clone();
    }
    let cause = session.fault.as_ref().or(session.last_error.as_ref());
    Some(cause.map_or_else(|| "the speaker is still connecting".into(), String::clone))
}

/// Continues the name of a node whose speaker does not hear those of these nodes.
pub(in crate::ctl) fn unheard(nodes: &[String]) -> String {
    format!(
        "cannot hear the speakers of {}, so failover is slower; open the speakers' UDP port (7946 \
         by default) between the nodes, and check that they have one key",
        some_of(nodes)
    )
}
