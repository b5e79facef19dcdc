//! Decides what users are told of the election's outcomes.

pub(super) mod status;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet, HashMap, VecDeque};
use std::mem;
use std::net::IpAddr;
use std::time::Instant;

use jiff::Timestamp;
use lodestone_crds::Key;
use lodestone_crds::reports::layer2::{self, Announcement, Interface};
use lodestone_host::Mac;
use lodestone_mesh::{Cause, Claim, Motive, NodeId, Outcome, Stranded};

use super::plan::Plan;
use crate::cluster::{Cluster, NodeName, Service};
use crate::debounce::Debounce;

/// Call the `handle_` methods as things change. Then drain [`Self::poll_action`], and again by
/// [`Self::poll_timeout`].
pub(super) struct Reporter {
    node: NodeName,
    names: HashMap<NodeId, NodeName>,
    /// By group; absent for those that another node holds.
    outcomes: BTreeMap<IpAddr, Outcome>,
    /// What the API holds, by Service.
    stored: BTreeMap<Key, Option<Takeover>>,
    /// What this node publishes, by Service.
    published: HashMap<Key, Takeover>,
    /// The Services whose status may have to be published again.
    changed: BTreeSet<Key>,
    /// For the coordinator: the Services whose status may have outlived its announcement.
    orphans: Option<Debounce>,
    stranded_changes: Vec<Key>,
    actions: VecDeque<Action>,
}

#[derive(Debug, PartialEq)]
pub(super) enum Action {
    /// The Service has just come to this node, or has been here since before a restart.
    Publish {
        service: Key,
        status: Box<Announcement>,
        has_arrived: bool,
    },
    /// The status is left as it is if a successor will take it over, and else deleted.
    Withdraw {
        service: Key,
        has_successor: bool,
    },
    /// Delete the status, whoever wrote it.
    Evict(Key),
    CountFailover,
}

#[derive(Clone, Copy)]
struct Takeover {
    holder: NodeId,
    term: u64,
    since: Timestamp,
    motive: Option<layer2::Motive>,
}

impl Reporter {
    pub(super) fn new(node: NodeName) -> Self {
        Self {
            node,
            names: HashMap::new(),
            outcomes: BTreeMap::new(),
            stored: BTreeMap::new(),
            published: HashMap::new(),
            changed: BTreeSet::new(),
            orphans: None,
            stranded_changes: Vec::new(),
            actions: VecDeque::new(),
        }
    }

    /// A status names the previous node, and this node's interfaces.
    pub(super) fn handle_nodes(&mut self, cluster: &Cluster, changed: &BTreeSet<NodeName>) {
        self.names.extend(changed.iter().map(|name| (NodeId::of(name), name.clone())));
        self.names.retain(|_, name| cluster.nodes().contains_key(name));
        if changed.contains(&self.node) {
            self.changed.extend(self.published.keys().cloned());
        }
    }

    pub(super) fn handle_services(&mut self, services: BTreeSet<Key>) {
        self.changed.extend(services);
    }

    pub(super) fn handle_outcome(&mut self, plan: &Plan, group: IpAddr, outcome: Outcome) {
        let old = match outcome {
            Outcome::Elsewhere => self.outcomes.remove(&group),
            Outcome::Here(..) | Outcome::Stranded(_) => self.outcomes.insert(group, outcome),
        };
        let services = plan.joined_to(group);
        // A claim that the API already shows dates from before a restart.
        if let Outcome::Here(claim, ..) = outcome
            && matches!(claim.cause, Cause::NodeDown | Cause::InterfaceLost)
            && !matches!(old, Some(Outcome::Here(..)))
            && services.first().is_some_and(|service| self.takeover(service, claim).is_none())
        {
            self.actions.push_back(Action::CountFailover);
        }
        if [old, Some(outcome)].iter().any(|it| matches!(it, Some(Outcome::Stranded(_)))) {
            self.stranded_changes.extend(services.iter().cloned());
        }
        self.changed.extend(services);
    }

    /// `None` if the status is gone, and an empty one if it has no content yet.
    pub(super) fn handle_status(
        &mut self,
        service: Key,
        status: Option<&Announcement>,
        now: Instant,
    ) {
        let Some(Announcement { node, term, since, motive, .. }) = status else {
            self.stored.remove(&service);
            return;
        };
        self.orphans.iter_mut().for_each(|orphans| orphans.push(&service, now));
        let takeover = since.map(|since| Takeover {
            holder: NodeId::of(node),
            term: *term,
            since,
            motive: *motive,
        });
        self.stored.insert(service, takeover);
    }

    pub(super) fn handle_coordination(&mut self, is_coordinator: bool, now: Instant) {
        if is_coordinator != self.orphans.is_some() {
            self.orphans = is_coordinator.then(Debounce::default);
            if let Some(orphans) = &mut self.orphans {
                self.stored.keys().for_each(|service| orphans.push(service, now));
            }
        }
    }

    pub(super) fn poll_action(
        &mut self,
        cluster: &Cluster,
        plan: &Plan,
        now: Instant,
        clock: Timestamp,
    ) -> Option<Action> {
        while self.actions.is_empty()
            && let Some(key) = self.changed.pop_first()
        {
            let action = match (cluster.service(&key), self.outcome(plan, &key)) {
                (Some(service), Some(Outcome::Here(claim, mac, motive))) => {
                    Some(self.publish(plan, service, (claim, mac, motive), clock))
                }
                (_, outcome) => {
                    if let Some(orphans) =
                        self.orphans.as_mut().filter(|_| self.stored.contains_key(&key))
                    {
                        orphans.push(&key, now);
                    }
                    let has_successor = outcome == Some(Outcome::Elsewhere);
                    self.published
                        .remove(&key)
                        .map(|_| Action::Withdraw { service: key, has_successor })
                }
            };
            self.actions.extend(action);
        }
        while self.actions.is_empty()
            && let Some(key) = self.orphans.as_mut().and_then(|orphans| orphans.poll(now))
        {
            let is_silent = matches!(self.outcome(plan, &key), None | Some(Outcome::Stranded(_)));
            self.actions.extend(
                (is_silent && self.stored.contains_key(&key)).then_some(Action::Evict(key)),
            );
        }
        self.actions.pop_front()
    }

    pub(super) fn poll_timeout(&self) -> Option<Instant> {
        self.orphans.as_ref()?.poll_timeout()
    }

    /// Why the election found no node for a Service, if it found none.
    pub(super) fn stranded(&self, plan: &Plan, service: &Key) -> Option<Stranded> {
        match self.outcome(plan, service)? {
            Outcome::Stranded(why) => Some(why),
            Outcome::Here(..) | Outcome::Elsewhere => None,
        }
    }

    /// The Services for which that has changed.
    pub(super) fn take_stranded_changes(&mut self) -> Vec<Key> {
        mem::take(&mut self.stranded_changes)
    }

    /// `None` for a Service that layer 2 is not to announce.
    fn outcome(&self, plan: &Plan, service: &Key) -> Option<Outcome> {
        Some(self.outcomes.get(&plan.group_of(service)?).copied().unwrap_or_default())
    }

    /// What was already published of this claim, by this process or an earlier one.
    fn takeover(&self, service: &Key, claim: Claim) -> Option<Takeover> {
        let known =
            [self.published.get(service).copied(), self.stored.get(service).copied().flatten()];
        known.into_iter().flatten().find(|it| (it.holder, it.term) == (claim.holder, claim.term))
    }

    fn publish(
        &mut self,
        plan: &Plan,
        service: &Service,
        (claim, mac, motive): (Claim, Mac, Option<Motive>),
        clock: Timestamp,
    ) -> Action {
        let key = &service.key;
        // A claim that is only renewed is no new takeover.
        let resumed = self.takeover(key, claim).or(self.published.get(key).copied());
        let now = Timestamp::from_second(clock.as_second()).unwrap_or(clock);
        let since = resumed.map_or(now, |known| known.since);
        // After a restart, only the status remembers it.
        let motive = motive.map(status::reported_motive).or(resumed.and_then(|known| known.motive));
        let motive = motive.filter(|_| claim.cause == Cause::Rebalanced);
        self.published.insert(
            key.clone(),
            Takeover { holder: claim.holder, term: claim.term, since, motive },
        );
        let terms = plan.placement_of(key).and_then(|placement| placement.get(&claim.holder));
        let interfaces = terms.into_iter().flat_map(|terms| &terms.interfaces);
        let status = Box::new(Announcement {
            node: self.node.to_string(),
            service_name: key.name().into(),
            service_namespace: key.namespace().into(),
            interfaces: interfaces.map(|name| Interface { name: name.clone() }).collect(),
            term: claim.term,
            provisional: Some(claim.provisional).filter(|&count| count > 0),
            addresses: service.addresses.to_vec(),
            mac: Some(layer2::Mac(mac.0)),
            previous_node: claim.previous.and_then(|id| Some(self.names.get(&id)?.to_string())),
            cause: status::reported(claim.cause),
            motive,
            since: Some(since),
        });
        Action::Publish { service: key.clone(), status, has_arrived: resumed.is_none() }
    }
}
