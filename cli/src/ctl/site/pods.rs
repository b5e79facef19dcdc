//! The daemons' Pods, as their kubelets last described them.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use lodestone_crds::reports::speaker_state_name;
use lodestone_crds::{Labels, names};

use super::{Absence, group};

/// By the name of the report that they write.
pub(super) struct Pods {
    by_report: BTreeMap<String, Vec<Pod>>,
    /// The user may list them.
    pub(super) are_known: bool,
}

impl Pods {
    pub(super) fn new(pods: Option<Vec<Pod>>) -> Self {
        let are_known = pods.is_some();
        let reporting = pods.into_iter().flatten().filter_map(|pod| {
            let report = match component(pod.labels())? {
                "controller" => names::CONTROLLER_STATE.into(),
                "speaker" => speaker_state_name(pod.spec.as_ref()?.node_name.as_ref()?),
                _ => return None,
            };
            Some((report, pod))
        });
        Self { by_report: group(reporting), are_known }
    }

    /// There is certainly none. The daemons may still run outside the cluster.
    pub(super) fn are_missing(&self) -> bool {
        self.are_known && self.by_report.is_empty()
    }

    /// What the Pods have against the daemon of a report. With none at all, they say nothing.
    pub(super) fn absence(&self, report: &str) -> Option<Absence> {
        match self.by_report.get(report) {
            None => (!self.by_report.is_empty()).then_some(Absence::NoPod),
            Some(pods) if pods.iter().any(is_ready) => None,
            Some(pods) => pods.first().map(|pod| Absence::PodNotReady(trouble(pod))),
        }
    }

    /// The allocator's Pods that ought to be ready and are not, each with its trouble.
    pub(super) fn unready_allocators(&self) -> Vec<(String, Absence)> {
        let all = self.by_report.get(names::CONTROLLER_STATE).into_iter().flatten();
        let has_ended = |pod: &Pod| {
            let phase = pod.status.as_ref().and_then(|status| status.phase.as_deref());
            pod.metadata.deletion_timestamp.is_some()
                || matches!(phase, Some("Succeeded" | "Failed"))
        };
        let unready = all.filter(|pod| !is_ready(pod) && !has_ended(pod));
        unready.map(|pod| (pod.name_any(), Absence::PodNotReady(trouble(pod)))).collect()
    }
}

/// `controller` or `speaker`, in the manifest's labels or the chart's.
pub(in crate::ctl) fn component(labels: &Labels) -> Option<&str> {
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
