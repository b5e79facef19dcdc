//! Tells users what the election made of their Services.

use std::net::IpAddr;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use lodestone_crds::reports::layer2::{self, Cause, NodeReport};
use lodestone_crds::{Condition, names};
use lodestone_runtime::{Key, Severity};
use tracing::{info, warn};

use super::Layer2;
use super::chores::Chore;
use super::statuses::Held;
use crate::cluster::Cluster;
use crate::condition::{self, Silence, Verdict};
use crate::layer2::election::{Outcome, Survey};
use crate::layer2::link::{Link, Mac};

impl Layer2 {
    pub(super) fn set_outcome(&mut self, cluster: &Cluster, group: IpAddr, outcome: Outcome) {
        let old = match outcome {
            Outcome::Elsewhere => self.outcomes.remove(&group),
            _ => self.outcomes.insert(group, outcome),
        };
        let is_new = !matches!(old, Some(Outcome::Here(..)));
        let services = self.plan.joined_to(group);
        if let Outcome::Here(claim, _) = outcome
            && matches!(claim.cause, Cause::NodeDown | Cause::InterfaceLost)
            && is_new
            && !services.iter().any(|service| self.statuses.records(service, claim))
        {
            self.totals.failovers.inc();
        }
        for service in services {
            self.publish(cluster, &service);
        }
    }

    /// Brings a Service's status and gauge up to date, and has its condition looked at.
    pub(super) fn publish(&mut self, cluster: &Cluster, key: &Key) {
        match (cluster.service(key), self.outcome(key)) {
            (Some(service), Some(Outcome::Here(claim, mac))) => {
                let terms =
                    self.plan.placement_of(key).and_then(|placement| placement.get(&self.me));
                let interfaces = terms.map_or(&[][..], |terms| &terms.interfaces);
                let previous_node = claim.previous.and_then(|id| Some(&**self.names.get(&id)?));
                self.statuses.announce(service, &Held { claim, mac, interfaces, previous_node });
            }
            (_, outcome) => self.statuses.withdraw(key, outcome == Some(Outcome::Elsewhere)),
        }
        if self.survey.scribe {
            match cluster.service(key).map(|service| service.announced.is_some()) {
                Some(true) => _ = self.flagged.insert(key.clone()),
                Some(false) => _ = self.flagged.remove(key),
                None => {}
            }
            self.chores.consider(key);
        }
    }

    /// A status names this node's interfaces, and the reason for a silence may name any node.
    pub(super) fn publish_for_nodes(&mut self, cluster: &Cluster, own_changed: bool) {
        for service in cluster.services() {
            match self.outcome(&service.key) {
                Some(Outcome::Here(..)) if own_changed => self.publish(cluster, &service.key),
                None | Some(Outcome::Stranded(_)) if self.survey.scribe => {
                    self.chores.consider(&service.key);
                }
                _ => {}
            }
        }
    }

    pub(super) fn chore(&mut self, cluster: &Cluster, key: &Key) -> Chore {
        let mut chore =
            Chore { acknowledge_rebalance: self.rebalanced.remove(key), ..Chore::default() };
        if !self.survey.scribe {
            return chore;
        }
        let Some(service) = cluster.service(key) else {
            // It may live on with no address, or as another type.
            chore.condition = self.flagged.remove(key).then_some(None);
            chore.delete_status = self.statuses.exists_for(key);
            return chore;
        };
        let outcome = self.outcome(key);
        let stranded = match outcome {
            Some(Outcome::Stranded(stranded)) => Some(stranded),
            _ => None,
        };
        chore.delete_status =
            (outcome.is_none() || stranded.is_some()) && self.statuses.exists_for(key);
        let silence = match condition::judge(cluster, service, stranded) {
            Verdict::Silent(silence) => Some(silence),
            Verdict::Announced | Verdict::Routed(_) => None,
        };
        let stored = service.announced.as_deref().cloned();
        let wanted = silence.as_ref().map(|silence| {
            let message = format!("No node announces this Service: {silence}.");
            Condition::new(
                names::condition::ANNOUNCED,
                false,
                silence.reason(),
                message,
                Timestamp::now(),
            )
            .since(stored.as_slice())
        });
        if wanted != stored {
            if let Some(Silence::Layer2(silence @ crate::layer2::Silence::NoInterface { .. })) =
                silence
            {
                self.context.daemon.events.record(
                    service.subject(),
                    Severity::Warning,
                    "announceFailed",
                    silence.to_string(),
                );
            }
            chore.condition = Some(wanted);
        }
        chore
    }

    /// `None` for a Service that layer 2 is not to announce.
    pub(super) fn outcome(&self, service: &Key) -> Option<Outcome> {
        Some(self.outcomes.get(&self.plan.group_of(service)?).copied().unwrap_or_default())
    }

    pub(super) fn set_survey(&mut self, cluster: &Cluster, survey: Survey) {
        let old = std::mem::replace(&mut self.survey, survey);
        let Survey { scribe, ref unheard, .. } = self.survey;
        if *unheard != old.unheard {
            self.totals.unheard.set(unheard.len() as i64);
            let (port, secret) = (self.options.ml_bindport, &self.options.ml_secret_name);
            match unheard.is_empty() {
                true => info!("every ready speaker is heard again"),
                false => warn!(
                    nodes = unheard.join(", "),
                    "cannot hear speakers that are ready, so failover is slower; open UDP port {port} between the nodes, and check that their keys (Secret {secret}) do not differ"
                ),
            }
            self.node_report.unheard = unheard.iter().map(ToString::to_string).collect();
            self.context.state.set_layer2(Some(self.node_report.clone()));
        }
        if scribe && !old.scribe {
            let orphans = self.statuses.services().filter(|key| cluster.service(key).is_none());
            orphans.for_each(|key| self.chores.consider(key));
            for service in cluster.services() {
                self.flagged.extend(service.announced.as_ref().map(|_| service.key.clone()));
                self.chores.consider(&service.key);
            }
        }
    }

    pub(super) fn set_links(&mut self, links: &[Link]) {
        let describe = |link: &Link| layer2::Link {
            name: link.name.clone(),
            mac: layer2::Mac(link.mac.0),
            subnets: link.subnets().collect(),
        };
        let report = NodeReport {
            interfaces: links.iter().map(describe).collect(),
            ..self.node_report.clone()
        };
        if report != self.node_report {
            info!(interfaces = ?links.iter().map(|link| &link.name).collect::<Vec<_>>(), "found the interfaces to answer on");
        }
        self.node_report = report;
        self.context.state.set_layer2(Some(self.node_report.clone()));
    }

    pub(super) fn report_conflict(
        &mut self,
        cluster: &Cluster,
        address: IpAddr,
        mac: Mac,
        node: Option<&str>,
    ) {
        let now = Instant::now();
        self.conflicts.retain(|_, reported| now - *reported < CONFLICT_REMINDER);
        if self.conflicts.len() >= MOST_CONFLICTS || self.conflicts.contains_key(&address) {
            return;
        }
        self.conflicts.insert(address, now);
        let message = match node {
            Some(node) => format!(
                "node {node} ({mac}) also answers for {address}; if kube-proxy runs in IPVS mode, set strictARP: true in its configuration"
            ),
            None => format!(
                "another host, {mac}, also answers for {address}; take the address off that host, or out of the pool"
            ),
        };
        warn!("{message}");
        for service in self.plan.users_of(address).iter().filter_map(|key| cluster.service(key)) {
            self.context.daemon.events.record(
                service.subject(),
                Severity::Warning,
                "AddressConflict",
                &message,
            );
        }
    }
}

const CONFLICT_REMINDER: Duration = Duration::from_secs(600);
/// Reported in one such period. A router that answers for everything must not flood the log.
const MOST_CONFLICTS: usize = 50;
