//! Reads a node's Pods, and marks them. Nothing of them is read or kept while all nodes answer.
#![expect(clippy::disallowed_methods, reason = "a driver owns the clock")]

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;
use std::sync::Weak;

use futures::TryStreamExt;
use futures::future::{join, join_all, try_join};
use futures::stream::FuturesUnordered;
use jiff::Timestamp;
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1 as core;
use k8s_openapi::api::discovery::v1::EndpointSlice;
use kube::Api;
use kube::api::PostParams;
use lodestone_crds::IPAddressPool;
use lodestone_crds::objects::{ServiceObject, Slim};
use lodestone_crds::service::Classes;
use lodestone_runtime::{
    ApiError, Backoff, Daemon, Probe, Severity, Source, Subject, bounded, probe,
};
use prometheus_client::metrics::counter::Counter;
use serde_json::Value;
use tokio::time::sleep;
use tracing::{info, warn};

use super::endpoints::{self, Candidate, Findings, Reach, Role, SERVICE_LABEL, Slice};
use super::judge::{TIMEOUT, Verdict};
use super::pod::{Pod, State};
use super::record::{LEASE, Record};
use crate::service::FIELD_MANAGER;

pub(super) struct Marker {
    pub daemon: Daemon,
    pub classes: Classes,
    pub marked: Counter,
}

impl Marker {
    /// Finds the node's Pods in one state that are behind our Services, and probes them.
    pub(super) async fn read(&self, node: &str, state: State) -> Result<Findings, ApiError> {
        let Daemon { client, namespace, .. } = &self.daemon;
        // Only the API server's cache has an index by node, and older ones use it for no paged list.
        let pods = Source::all::<core::Pod>().fields(format!("spec.nodeName={node}"));
        let pods = pods.may_lag().page_size(0);
        let pools = Source::namespaced::<IPAddressPool>(namespace);
        let (pods, pools) = try_join(pods.list::<Pod>(client), pools.list::<Slim>(client)).await?;
        let foreign = Vec::from_iter(pools.into_iter().filter_map(endpoints::foreign_pool));
        let mut namespaces = BTreeMap::<_, Vec<_>>::new();
        for pod in pods.into_iter().filter(|pod| pod.state == state) {
            namespaces.entry(pod.key.namespace().to_owned()).or_default().push(pod);
        }
        let reads =
            namespaces.into_iter().map(|(name, pods)| self.sift(node, name, pods, &foreign));
        let mut findings: Findings = FuturesUnordered::from_iter(reads).try_collect().await?;
        findings.retain(|_, candidates| !candidates.is_empty());

        let ports = findings.values().flatten().flat_map(|it| it.siblings.iter().chain(&it.port));
        let answering = answering(ports.copied().collect()).await;
        findings.values_mut().flatten().for_each(|candidate| candidate.note(&answering));
        Ok(findings)
    }

    /// No write begins once `wanted` is gone.
    pub(super) async fn mark(
        &self,
        verdict: &Verdict,
        findings: Findings,
        wanted: Weak<()>,
    ) -> Result<(), ApiError> {
        let Verdict { node, accuser, .. } = verdict;
        let found = findings.values().flatten().count();
        let choices = findings.into_iter().map(|(name, pods)| self.choose(verdict, name, pods));
        let pods: Vec<Pod> = FuturesUnordered::from_iter(choices).try_concat().await?;
        if pods.is_empty() {
            if found > 0 {
                info!(
                    node,
                    pods = found,
                    "the node is down, but its Pods may be alive or the last"
                );
            }
            return Ok(());
        }
        let claim =
            |record: &mut Record| wanted.strong_count() > 0 && record.claim(node, Timestamp::now());
        if !self.claim(&claim).await? {
            return Ok(());
        }
        let marked = self.write(&pods, Pod::mark, &|| wanted.strong_count() > 0).await;
        self.marked.inc_by(marked.len() as u64);
        let cause = format!("The speaker on {accuser} and the allocator get no answer from {node}");
        self.report(node, Severity::Warning, "PodsMarkedNotReady", &cause, "not ready", &marked);
        Ok(())
    }

    /// The kubelet does this too, but only once its own connection has recovered. A Pod that does
    /// not answer, as after a reboot, is left to it.
    pub(super) async fn undo(&self, node: &str) -> Result<(), ApiError> {
        let candidates = self.read(node, State::Marked).await?.into_values().flatten();
        let alive = candidates.filter(|candidate| candidate.reach == Reach::Answers);
        let pods = Vec::from_iter(alive.map(|candidate| candidate.pod));
        if self.claim(&|record| record.claim_undoing(node)).await? {
            let undone = self.write(&pods, Pod::unmark, &|| true).await;
            let cause = format!("{node} answers again");
            self.report(node, Severity::Normal, "PodsMarkedReady", &cause, "ready", &undone);
        }
        Ok(())
    }

    async fn sift(
        &self,
        node: &str,
        namespace: String,
        pods: Vec<Pod>,
        foreign_pools: &[String],
    ) -> Result<(String, Vec<Candidate>), ApiError> {
        let client = &self.daemon.client;
        let role = |service: ServiceObject| {
            let role = endpoints::role(&service, &self.classes, foreign_pools);
            Some((service.0.metadata.name?, role)).filter(|_| role != Role::Other)
        };
        let services = Source::namespaced::<core::Service>(&namespace).may_lag();
        let roles = BTreeMap::from_iter(services.list_trimmed(client, role).await?);
        if !roles.values().any(|role| *role == Role::Announced) {
            return Ok((namespace, Vec::new()));
        }
        let slices =
            Source::namespaced::<EndpointSlice>(&namespace).labels(SERVICE_LABEL).may_lag();
        let has_one = |slice: Slice| pods.iter().any(|pod| slice.has(pod)).then_some(slice);
        let slices = slices.list_trimmed(client, has_one).await?;
        let candidates =
            pods.into_iter().filter_map(|it| endpoints::candidate(it, node, &roles, &slices));
        Ok((namespace, candidates.collect()))
    }

    /// Reads the Services' endpoints afresh, since the others may have gone meanwhile.
    async fn choose(
        &self,
        verdict: &Verdict,
        namespace: String,
        candidates: Vec<Candidate>,
    ) -> Result<Vec<Pod>, ApiError> {
        let services = BTreeSet::from_iter(candidates.iter().flat_map(|it| &it.services));
        let selector = match Vec::from_iter(services.into_iter().map(String::as_str)) {
            many if many.len() > LONGEST_SELECTOR => SERVICE_LABEL.into(),
            few => format!("{SERVICE_LABEL} in ({})", few.join(",")),
        };
        let source = Source::namespaced::<EndpointSlice>(&namespace).labels(selector);
        let slices = source.list::<Slice>(&self.daemon.client).await?;
        let chosen = candidates.into_iter().filter(|it| it.may_be_marked(verdict, &slices));
        Ok(chosen.map(|candidate| candidate.pod).collect())
    }

    /// Whether `change` was possible, and this replica made it.
    async fn claim(&self, change: &(dyn Fn(&mut Record) -> bool + Sync)) -> Result<bool, ApiError> {
        let leases = Api::<Lease>::namespaced(self.daemon.client.kube(), &self.daemon.namespace);
        let parameters = PostParams::default();
        loop {
            let mut lease = bounded(leases.get_opt(LEASE)).await?.unwrap_or_default();
            let annotations = lease.metadata.annotations.get_or_insert_default();
            let mut record = Record::read(annotations);
            if !change(&mut record) {
                return Ok(false);
            }
            record.write(annotations);
            let result = match lease.metadata.name.replace(LEASE.into()) {
                Some(_) => bounded(leases.replace(LEASE, &parameters, &lease)).await,
                None => bounded(leases.create(&parameters, &lease)).await,
            };
            if !result.as_ref().is_err_and(|error| error.code() == Some(409)) {
                return result.map(|_| true);
            }
        }
    }

    /// Returns the Pods that were changed. There is one claim, so a busy server is asked again.
    async fn write(
        &self,
        pods: &[Pod],
        patch: fn(&Pod, Timestamp) -> Value,
        is_wanted: &(dyn Fn() -> bool + Sync),
    ) -> BTreeSet<String> {
        let write = async |pod: &Pod| {
            let (source, mut backoff) =
                (Source::namespaced::<core::Pod>(pod.key.namespace()), Backoff::default());
            for _ in (0..ATTEMPTS).take_while(|_| is_wanted()) {
                let (client, patch) = (&self.daemon.client, patch(pod, Timestamp::now()));
                match source.patch_status(client, pod.key.name(), FIELD_MANAGER, &patch).await {
                    Ok(()) => return Some(pod.key.to_string()),
                    // The Pod is gone, or its condition has changed.
                    Err(error) if matches!(error.code(), Some(404 | 422)) => break,
                    Err(error) => {
                        warn!(pod = %pod.key, "cannot write the Pod's status: {error}");
                        if error.is_refusal() {
                            break;
                        }
                    }
                }
                backoff.pause().await;
            }
            None
        };
        let mut written = BTreeSet::new();
        for pods in pods.chunks(WRITES_AT_ONCE) {
            written.extend(join_all(pods.iter().map(&write)).await.into_iter().flatten());
        }
        written
    }

    fn report(
        &self,
        node: &str,
        severity: Severity,
        reason: &'static str,
        cause: &str,
        state: &str,
        pods: &BTreeSet<String>,
    ) {
        if !pods.is_empty() {
            let names = Vec::from_iter(pods.iter().map(String::as_str)).join(", ");
            let message = format!("{cause}. Marked as {state}: {names}");
            info!(node, "{message}");
            self.daemon.events.record(Subject::node(node), severity, reason, message);
        }
    }
}

/// Tries each port twice, so that one lost packet decides nothing.
async fn answering(ports: Vec<SocketAddr>) -> BTreeSet<SocketAddr> {
    let (ports, mut answering) = (Vec::from_iter(BTreeSet::from_iter(ports)), BTreeSet::new());
    let ask = async |port: SocketAddr| {
        let again = async {
            sleep(TIMEOUT / 5).await;
            probe(port, TIMEOUT).await
        };
        let (first, second) = join(probe(port, TIMEOUT), again).await;
        [first, second].contains(&Probe::Answered).then_some(port)
    };
    for ports in ports.chunks(PROBES_AT_ONCE) {
        answering.extend(join_all(ports.iter().copied().map(ask)).await.into_iter().flatten());
    }
    answering
}

const ATTEMPTS: usize = 4;
const WRITES_AT_ONCE: usize = 16;
const PROBES_AT_ONCE: usize = 192;
const LONGEST_SELECTOR: usize = 100;
