//! Takes a dead node's Pods out of the endpoints, by setting their Ready condition as the node
//! controller would most of a minute later. Every replica runs this, since the leader may be on that
//! node. `docs/dead-nodes.md` has the rules.
#![expect(clippy::disallowed_methods, reason = "a driver owns the clock")]

mod endpoints;
mod judge;
mod marker;
mod pod;
mod record;
#[cfg(test)]
mod tests;

use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Instant;

use futures::future::OptionFuture;
use jiff::Timestamp;
use k8s_openapi::api::coordination::v1::Lease;
use lodestone_crds::ConfigurationState;
use lodestone_crds::objects::{NodeFacts, Slim};
use lodestone_crds::service::Classes;
use lodestone_runtime::{ApiError, Daemon, Mirror, Probe, Source, Watch, probe};
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::gauge::Gauge;
use serde::Deserialize;
use serde::de::IgnoredAny;
use tokio::task::JoinSet;
use tokio::time::sleep_until;
use tracing::{info, warn};

use self::endpoints::Findings;
use self::judge::{Action, Judge, Node, TIMEOUT};
use self::marker::Marker;
use self::pod::State;
use self::record::{LEASE, Record};

struct Driver {
    judge: Judge,
    marker: Arc<Marker>,
    tasks: JoinSet<(String, Reply)>,
    /// The nodes whose Pods are being marked. Removing one stops that.
    marking: HashMap<String, Arc<()>>,
}

enum Reply {
    Probed(Instant, Probe),
    Done(Result<Option<Findings>, ApiError>),
}

pub(crate) async fn run(daemon: Daemon, classes: Classes, home: Option<String>) {
    let Daemon { client, namespace, metrics, .. } = &daemon;
    let mut nodes = Mirror::new(Watch::start(client, Source::nodes(), node));
    let states = Source::namespaced::<ConfigurationState>(namespace).page_size(50);
    let mut reports = Mirror::new(Watch::start(client, states, accused));
    let lease = Source::namespaced::<Lease>(namespace).named(LEASE).may_be_forbidden();
    let record = |lease: Slim| Some(Record::read(&lease.metadata.annotations));
    let mut records = Mirror::new(Watch::start(client, lease, record));

    let help = "Ready nodes whose kubelet has answered this replica in the last three minutes";
    let answering: Gauge =
        metrics.register("lodestone_allocator_nodes_answering", help, Gauge::default());
    let help = "Pods of dead nodes that this replica has marked as not ready";
    let marked = metrics.register("lodestone_allocator_pods_marked", help, Counter::default());
    let marker = Arc::new(Marker { daemon, classes, marked });
    let mut driver =
        Driver { judge: Judge::on(home), marker, tasks: JoinSet::new(), marking: HashMap::new() };
    loop {
        let judge = &mut driver.judge;
        let due = OptionFuture::from(judge.poll_timeout().map(|time| sleep_until(time.into())));
        tokio::select! {
            // No verdict is given while there is news that bears on it.
            biased;
            Some(Ok((node, reply))) = driver.tasks.join_next() => {
                driver.handle_reply(&node, reply);
                if driver.tasks.is_empty() {
                    answering.set(driver.judge.answering(Instant::now()) as i64);
                }
            }
            change = nodes.changed() => if let Some((key, _)) = change {
                judge.handle_node(key.name(), nodes.objects().get(&key).cloned(), Instant::now());
            },
            change = reports.changed() => if let Some((key, _)) = change {
                judge.handle_report(key.name(), reports.objects().get(&key).cloned(), Instant::now());
            },
            _ = records.changed() => {
                let (record, now) = (records.objects().values().next(), Instant::now());
                let marks = record.map(|record| record.marks(Timestamp::now(), now));
                judge.handle_marks(marks.unwrap_or_default(), now);
            }
            Some(()) = due => judge.handle_timeout(Instant::now()),
        }
        let is_current =
            nodes.watch().is_synced() && reports.watch().is_synced() && records.watch().is_synced();
        driver.judge.handle_currency(is_current, Instant::now());
        while let Some(action) = driver.judge.poll_action() {
            driver.carry_out(action);
        }
    }
}

impl Driver {
    fn handle_reply(&mut self, node: &str, reply: Reply) {
        match reply {
            Reply::Probed(began, outcome) => self.judge.handle_probe(node, began, outcome),
            Reply::Done(result) => {
                let findings = result
                    .inspect_err(|error| warn!(node, "cannot see to the node's Pods: {error}"));
                self.marking.remove(node);
                self.judge.handle_done(node, findings.ok().flatten(), Instant::now());
            }
        }
    }

    fn carry_out(&mut self, action: Action) {
        let marker = self.marker.clone();
        match action {
            Action::Probe(node, kubelet) => {
                let began = Instant::now();
                self.tasks.spawn(async move {
                    (node, Reply::Probed(began, probe(kubelet, TIMEOUT).await))
                });
            }
            Action::Read(node) => {
                self.tasks.spawn(async move {
                    let result = marker.read(&node, State::Ready).await;
                    (node, Reply::Done(result.map(Some)))
                });
            }
            Action::Mark(verdict, findings) => {
                let wanted = Arc::downgrade(self.marking.entry(verdict.node.clone()).or_default());
                self.tasks.spawn(async move {
                    let result = marker.mark(&verdict, findings, wanted).await;
                    (verdict.node, Reply::Done(result.map(|()| None)))
                });
            }
            Action::Cancel(node) => drop(self.marking.remove(&node)),
            Action::Undo(node) => {
                self.tasks.spawn(async move {
                    let result = marker.undo(&node).await;
                    (node, Reply::Done(result.map(|()| None)))
                });
            }
            Action::Spare(node, guard) => {
                info!(node, "the node is down, but {guard}; marking no Pod")
            }
        }
    }
}

fn node(facts: NodeFacts) -> Option<Node> {
    let kubelet = facts.addresses.first().copied().zip(facts.kubelet_port).map(SocketAddr::from);
    Some(Node { kubelet, is_ready: facts.ready })
}

fn accused(report: Slim<IgnoredAny, Report>) -> Option<Vec<String>> {
    Some(report.status.layer2?.down).filter(|down| !down.is_empty())
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Report {
    layer2: Option<Layer2>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Layer2 {
    down: Vec<String>,
}
