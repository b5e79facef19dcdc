//! Carries out the [`Reporter`](crate::layer2::reporter::Reporter)'s actions.

use std::collections::HashSet;
use std::time::Duration;

use lodestone_crds::reports::layer2::{Announcement, REBALANCE_ANNOTATION};
use lodestone_crds::{Key, ServiceL2Status, names, reports};
use lodestone_mesh::NodeId;
use lodestone_runtime::{Change, Publisher};
use prometheus_client::metrics::counter::Counter;
use tracing::info;

use super::watches::Status;
use crate::announcer::{Context, Protocol};
use crate::cluster::Cluster;
use crate::layer2::reporter::Action;
use crate::layer2::reporter::status::name_for;

pub(super) struct Statuses {
    context: Context,
    publisher: Publisher<Announcement>,
    failovers: Counter,
    /// The Services whose status asks this node for a rebalance.
    asked: HashSet<Key>,
    /// Those of them that the election has yet to be told of, each with the node that it names.
    untold: Vec<(Key, NodeId)>,
}

impl Statuses {
    pub(super) fn start(context: &Context, failovers: Counter) -> Self {
        let scope = [(names::label::NODE.into(), reports::label_value(&context.node))].into();
        let (client, namespace) = (&context.daemon.client, &context.daemon.namespace);
        let publisher = Publisher::fed::<ServiceL2Status>(client, namespace, scope);
        Self {
            context: context.clone(),
            publisher,
            failovers,
            asked: HashSet::new(),
            untold: Vec::new(),
        }
    }

    pub(super) fn observe(&mut self, change: &Change<Status>, service: Option<&Key>) {
        self.publisher.observe(change);
        let Some(service) = service else { return };
        if let Change::Applied(_, object) = change
            && let Some(named) = object.annotation(REBALANCE_ANNOTATION)
            && object.status.as_ref().is_some_and(|it| *it.node == *self.context.node)
        {
            if self.asked.insert(service.clone()) {
                self.untold.push((service.clone(), NodeId::of(named)));
            }
        } else {
            self.asked.remove(service);
        }
    }

    /// Takes the requests for a rebalance, and acknowledges each.
    pub(super) fn take_rebalances(&mut self) -> Vec<(Key, NodeId)> {
        for (service, _) in &self.untold {
            self.publisher.remove_annotation(&name_for(service), REBALANCE_ANNOTATION);
        }
        std::mem::take(&mut self.untold)
    }

    pub(super) fn carry_out(&self, cluster: &Cluster, action: Action) {
        let Context { node, assignments, .. } = &self.context;
        match action {
            Action::Publish { service: key, status, has_arrived } => {
                if let Some(service) = cluster.service(&key).filter(|_| has_arrived) {
                    let (addresses, previous_node) = (&status.addresses, &status.previous_node);
                    info!(service = %key, ?addresses, previous_node, "announcing by layer 2: {}", status.why());
                    assignments.record(service, Protocol::Layer2);
                }
                assignments.hold(&key, &status.addresses, status.term);
                let labels = reports::service_labels(node, key.namespace(), key.name());
                self.publisher.publish(&name_for(&key), &labels, &status);
            }
            Action::Withdraw { service, has_successor } => {
                info!(%service, "no longer announcing by layer 2");
                assignments.set(&service, Protocol::Layer2, &[]);
                match has_successor {
                    true => self.publisher.forget(&name_for(&service)),
                    false => self.publisher.retract(&name_for(&service)),
                }
            }
            Action::Evict(service) => self.publisher.evict(&name_for(&service)),
            Action::CountFailover => {
                self.failovers.inc();
            }
        }
    }

    pub(super) async fn flush(&self, limit: Duration) {
        self.publisher.flush(limit).await;
    }
}
