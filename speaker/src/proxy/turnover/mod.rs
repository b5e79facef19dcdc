//! When this node begins and ends announcing a `Local` Service whose Pods come and go.
//!
//! The proxies follow the endpoints later than the speakers do. So a node with a new Pod waits for
//! its own proxy, and a node whose Pod is terminating waits for its successor's.

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use lodestone_crds::Key;

use super::health::Health;
use crate::cluster::{Cluster, Exception, NodeName, Service};

pub(super) struct Turnover {
    node: NodeName,
    /// The `Local` Services that have an endpoint here.
    hosted: BTreeMap<Key, Hosted>,
    /// The others. Only these wait when they get one: any other Service may be announced from here
    /// already, under its last policy or by the last speaker.
    elsewhere: BTreeSet<Key>,
    timers: BTreeSet<(Instant, Key)>,
    /// The other nodes whose speaker is up and fit.
    fit: BTreeSet<NodeName>,
    /// Those with which hand-over works.
    partners: BTreeSet<NodeName>,
}

/// A question to a node's `healthCheckNodePort`.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Check {
    pub service: Key,
    pub node: NodeName,
    pub server: SocketAddr,
}

struct Hosted {
    stage: Stage,
    /// The other nodes with a ready endpoint, each since when. The oldest is first.
    others: Vec<(NodeName, Instant)>,
    timer: Option<Instant>,
}

#[derive(Clone, Copy, PartialEq)]
enum Stage {
    /// Its endpoint here is new, and this node's proxy does not serve it yet.
    Arriving {
        since: Instant,
    },
    Serving,
    /// Its endpoints here are terminating, and no other node is known to serve it.
    Draining {
        checks: usize,
    },
    /// One does, and is about to announce it.
    Yielding,
    Relieved,
}

impl Turnover {
    pub(super) fn new(node: NodeName) -> Self {
        let (hosted, elsewhere, timers, fit, partners) = Default::default();
        Self { node, hosted, elsewhere, timers, fit, partners }
    }

    /// Takes the Services that have changed.
    pub(super) fn handle_services(
        &mut self,
        cluster: &mut Cluster,
        keys: &BTreeSet<Key>,
        now: Instant,
    ) {
        keys.iter().for_each(|key| self.follow(cluster, key, now));
    }

    pub(super) fn handle_peers(
        &mut self,
        cluster: &mut Cluster,
        fit: &BTreeSet<NodeName>,
        partners: &BTreeSet<NodeName>,
        now: Instant,
    ) {
        if (fit, partners) != (&self.fit, &self.partners) {
            (self.fit, self.partners) = (fit.clone(), partners.clone());
            let draining =
                self.hosted.iter().filter(|(_, it)| matches!(it.stage, Stage::Draining { .. }));
            let keys = Vec::from_iter(draining.map(|(key, _)| key.clone()));
            keys.iter().for_each(|key| self.follow(cluster, key, now));
        }
    }

    /// `is_proxy_running` says whether this node's proxy follows the cluster.
    pub(super) fn handle_health(
        &mut self,
        cluster: &mut Cluster,
        Check { service: key, node, .. }: Check,
        health: Health,
        is_proxy_running: bool,
        now: Instant,
    ) {
        let Some(Hosted { stage, others, .. }) = self.hosted.get(&key) else { return };
        let (stage, timer) = match (*stage, others.iter().find(|(other, _)| *other == node)) {
            (Stage::Arriving { since }, _) if node == self.node => match health {
                Health::Passes => (Stage::Serving, None),
                Health::Silent if is_proxy_running => (Stage::Serving, None),
                _ => (*stage, Some(now + interval(now - since))),
            },
            (Stage::Draining { checks }, Some(&(_, since))) => {
                let pause = interval(now - since);
                // A firewall between the nodes may keep the check from being asked.
                if health == Health::Passes || health == Health::Silent && now >= since + USUAL_LAG
                {
                    (Stage::Yielding, Some(now + pause + ANNOUNCING_TIME))
                } else {
                    (Stage::Draining { checks: checks + 1 }, Some(now + pause))
                }
            }
            (Stage::Draining { .. }, None) => (*stage, Some(now)),
            _ => return,
        };
        self.set(cluster, &key, stage, timer);
    }

    /// The next check that is due. Call it by [`Self::poll_timeout`].
    pub(super) fn poll_check(&mut self, cluster: &mut Cluster, now: Instant) -> Option<Check> {
        while self.poll_timeout().is_some_and(|due| due <= now) {
            let (_, key) = self.timers.pop_first()?;
            let (Some(hosted), Some(service)) = (self.hosted.get(&key), cluster.service(&key))
            else {
                continue;
            };
            let check = |node: &NodeName| {
                let server = health_check_of(cluster, service, node)?;
                Some(Check { service: key.clone(), node: node.clone(), server })
            };
            let (check, otherwise) = match hosted.stage {
                Stage::Arriving { .. } => (check(&self.node), Stage::Serving),
                Stage::Draining { checks } => match self.successors(service, &hosted.others)[..] {
                    [] => (None, hosted.stage),
                    [(_, since), ..] if now >= *since + LONGEST_LAG => (None, Stage::Relieved),
                    ref successors => {
                        (check(&successors[checks % successors.len()].0), Stage::Relieved)
                    }
                },
                Stage::Yielding => (None, Stage::Relieved),
                Stage::Serving | Stage::Relieved => continue,
            };
            let stage = if check.is_some() { hosted.stage } else { otherwise };
            self.set(cluster, &key, stage, None);
            if check.is_some() {
                return check;
            }
        }
        None
    }

    pub(super) fn poll_timeout(&self) -> Option<Instant> {
        self.timers.first().map(|&(due, _)| due)
    }

    fn follow(&mut self, cluster: &mut Cluster, key: &Key, now: Instant) {
        let endpoints = cluster.endpoints(key);
        let is_ready = endpoints.ready().any(|node| *node == self.node);
        let is_hosted = is_ready || endpoints.terminating().any(|node| *node == self.node);
        let is_local = cluster.service(key).is_some_and(|service| service.local);
        let is_new = self.elsewhere.remove(key);
        if !is_hosted || !is_local {
            self.elsewhere.extend(is_local.then(|| key.clone()));
            self.set(cluster, key, Stage::Serving, None);
            self.hosted.remove(key);
            return;
        }
        let is_alone = endpoints.ready().chain(endpoints.terminating()).all(|it| *it == self.node);
        let first = if is_new { Stage::Arriving { since: now } } else { Stage::Serving };
        let new = || Hosted { stage: first, others: Vec::new(), timer: None };
        let hosted = self.hosted.entry(key.clone()).or_insert_with(new);
        let mut ready = BTreeSet::from_iter(endpoints.ready().filter(|it| **it != self.node));
        hosted.others.retain(|(node, _)| ready.remove(node));
        hosted.others.extend(ready.into_iter().map(|node| (node.clone(), now)));
        let (stage, timer) = match hosted.stage {
            Stage::Arriving { .. } if is_ready && !is_alone => (hosted.stage, Some(now)),
            _ if is_ready || hosted.others.is_empty() => (Stage::Serving, None),
            Stage::Arriving { .. } | Stage::Relieved => (Stage::Relieved, None),
            Stage::Serving => (Stage::Draining { checks: 0 }, Some(now)),
            Stage::Draining { .. } => (hosted.stage, Some(now)),
            Stage::Yielding => (hosted.stage, hosted.timer),
        };
        self.set(cluster, key, stage, timer);
    }

    /// The nodes that may take over. There are none if that could break a TCP connection.
    fn successors<'a>(
        &self,
        service: &Service,
        others: &'a [(NodeName, Instant)],
    ) -> Vec<&'a (NodeName, Instant)> {
        let fit = Vec::from_iter(others.iter().filter(|(node, _)| self.fit.contains(node)));
        let can_hand_over = fit.iter().all(|(node, _)| self.partners.contains(node));
        if can_hand_over || service.tcp_port.is_none() { fit } else { Vec::new() }
    }

    fn set(&mut self, cluster: &mut Cluster, key: &Key, stage: Stage, timer: Option<Instant>) {
        let Some(hosted) = self.hosted.get_mut(key) else { return };
        hosted.stage = stage;
        if let Some(old) = std::mem::replace(&mut hosted.timer, timer) {
            self.timers.remove(&(old, key.clone()));
        }
        self.timers.extend(timer.map(|due| (due, key.clone())));
        let exception = match stage {
            Stage::Arriving { .. } => Some(Exception::NotYet(self.node.clone())),
            Stage::Draining { .. } | Stage::Yielding => Some(Exception::Still(self.node.clone())),
            Stage::Serving | Stage::Relieved => None,
        };
        cluster.set_exception(key, exception);
    }
}

/// A proxy serves a Service's check only in the Service's families.
fn health_check_of(cluster: &Cluster, service: &Service, node: &str) -> Option<SocketAddr> {
    let mut addresses = cluster.nodes().get(node)?.addresses.iter();
    let address =
        addresses.find(|it| service.addresses.iter().any(|own| own.is_ipv4() == it.is_ipv4()))?;
    Some(SocketAddr::new(*address, service.health_port?))
}

/// How often a proxy is asked about an endpoint of this age.
fn interval(age: Duration) -> Duration {
    (age / 20).clamp(Duration::from_millis(25), Duration::from_secs(1))
}

/// kube-proxy writes its rules at most once a second, by default.
const USUAL_LAG: Duration = Duration::from_secs(2);
/// A fit node that has had an endpoint for this long is not asked.
const LONGEST_LAG: Duration = Duration::from_secs(30);
/// For a successor's route to reach the router before this node's is withdrawn.
const ANNOUNCING_TIME: Duration = Duration::from_millis(100);

#[cfg(test)]
mod tests;
