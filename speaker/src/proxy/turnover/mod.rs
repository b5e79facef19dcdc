//! When this node begins and ends announcing a `Local` Service whose Pods come and go.
//!
//! The proxies follow the endpoints later than the speakers do. So a node with a new Pod waits for
//! its own proxy, and a node whose Pod is terminating waits for its successor's.

use std::collections::{BTreeMap, BTreeSet};
use std::iter::zip;
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use lodestone_crds::Key;

use super::health::Health;
use crate::cluster::{Cluster, Exception, NodeName, Service};
use crate::eligibility::protocols;

pub(super) struct Turnover {
    node: NodeName,
    /// The `Local` Services that have an endpoint here.
    hosted: BTreeMap<Key, Hosted>,
    /// Those that have endpoints on other nodes alone. Only these wait when they get one here: any
    /// other address may be announced from here already, for a sharer, under its last policy or by
    /// the last speaker.
    elsewhere: BTreeSet<Key>,
    timers: BTreeSet<(Instant, Key)>,
    /// The other nodes whose speaker is up and fit.
    fit: BTreeSet<NodeName>,
    /// Those with which hand-over works.
    partners: BTreeSet<NodeName>,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Check {
    pub service: Key,
    pub subject: Subject,
    /// One in each family that counts.
    pub servers: Vec<SocketAddr>,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Subject {
    /// Whether a node's proxy serves the Service, by its `healthCheckNodePort`.
    Proxy(NodeName),
    /// Whether a terminating Pod here still listens.
    Pod,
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
        /// How many of their ports have been found closed.
        closed: usize,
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
            self.reconsider(cluster, now);
        }
    }

    /// Which nodes may announce has changed.
    pub(super) fn reconsider(&mut self, cluster: &mut Cluster, now: Instant) {
        let unsettled = self.hosted.iter().filter(|(_, it)| it.stage != Stage::Serving);
        let keys = unsettled.map(|(key, _)| key.clone()).collect();
        self.handle_services(cluster, &keys, now);
    }

    /// `is_proxy_running` says whether this node's proxy follows the cluster.
    pub(super) fn handle_health(
        &mut self,
        cluster: &mut Cluster,
        Check { service: key, subject, .. }: Check,
        health: Health,
        is_proxy_running: bool,
        now: Instant,
    ) {
        let Some(Hosted { stage, others, .. }) = self.hosted.get(&key) else { return };
        let is_about = |node: &NodeName| subject == Subject::Proxy(node.clone());
        let (stage, timer) = match (*stage, others.iter().find(|(other, _)| is_about(other))) {
            (Stage::Arriving { since }, _) if is_about(&self.node) => match health {
                Health::Passes => (Stage::Serving, None),
                Health::Silent if is_proxy_running => (Stage::Serving, None),
                _ => (*stage, Some(now + interval(now - since))),
            },
            (Stage::Draining { checks, closed }, _) if subject == Subject::Pod => match health {
                Health::Fails => (Stage::Draining { checks, closed: closed + 1 }, Some(now)),
                _ => (*stage, Some(now + POD_INTERVAL)),
            },
            (Stage::Draining { checks, closed }, Some(&(_, since))) => {
                let pause = interval(now - since);
                // A firewall between the nodes may keep the check from being asked.
                if health == Health::Passes || health == Health::Silent && now >= since + USUAL_LAG
                {
                    (Stage::Yielding, Some(now + pause + ANNOUNCING_TIME))
                } else {
                    (Stage::Draining { checks: checks + 1, closed }, Some(now + pause))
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
                let servers = health_checks_of(cluster, service, node)?;
                Some(Check { service: key.clone(), subject: Subject::Proxy(node.clone()), servers })
            };
            let may_announce = |node: &NodeName| self.may_announce(cluster, service, node);
            let successors = Vec::from_iter(hosted.others.iter().filter(|it| may_announce(&it.0)));
            let (check, otherwise) = match hosted.stage {
                Stage::Arriving { .. } => (check(&self.node), Stage::Serving),
                Stage::Draining { checks, closed } => match successors[..] {
                    [] => (None, hosted.stage),
                    // A move would break the open connections, so it waits until new ones fail.
                    _ if service.tcp_port.is_some()
                        && successors.iter().any(|(node, _)| !self.partners.contains(node)) =>
                    {
                        let server =
                            cluster.endpoints(&key).terminating_ports(&self.node).nth(closed);
                        let (service, subject) = (key.clone(), Subject::Pod);
                        let otherwise = if closed > 0 { Stage::Relieved } else { hosted.stage };
                        (server.map(|it| Check { service, subject, servers: vec![it] }), otherwise)
                    }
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
        let local = cluster.service(key).filter(|service| service.local);
        let is_new = self.elsewhere.remove(key);
        let Some(service) = local.filter(|_| is_hosted) else {
            self.elsewhere.extend(local.filter(|_| endpoints.any()).map(|_| key.clone()));
            self.set(cluster, key, Stage::Serving, None);
            self.hosted.remove(key);
            return;
        };
        let may_announce = |node| self.may_announce(cluster, service, node);
        let is_alone = !endpoints.ready().chain(endpoints.terminating()).any(may_announce);
        let first = if is_new { Stage::Arriving { since: now } } else { Stage::Serving };
        let new = || Hosted { stage: first, others: Vec::new(), timer: None };
        let hosted = self.hosted.entry(key.clone()).or_insert_with(new);
        let mut ready = BTreeSet::from_iter(endpoints.ready().filter(|it| **it != self.node));
        hosted.others.retain(|(node, _)| ready.remove(node));
        hosted.others.extend(ready.into_iter().map(|node| (node.clone(), now)));
        let (stage, timer) = match hosted.stage {
            Stage::Arriving { .. } if is_ready && !is_alone => (hosted.stage, Some(now)),
            _ if is_ready || hosted.others.is_empty() => (Stage::Serving, None),
            Stage::Arriving { .. } | Stage::Relieved if !is_alone => (Stage::Relieved, None),
            Stage::Yielding if !is_alone => (hosted.stage, hosted.timer),
            Stage::Draining { checks, .. } => (Stage::Draining { checks, closed: 0 }, Some(now)),
            _ => (Stage::Draining { checks: 0, closed: 0 }, Some(now)),
        };
        self.set(cluster, key, stage, timer);
    }

    /// Whether another node that has an endpoint can be counted on to announce it as this one does.
    fn may_announce(&self, cluster: &Cluster, service: &Service, node: &NodeName) -> bool {
        let by = |node: &str| protocols(cluster, service, node);
        self.fit.contains(node) && zip(by(&self.node), by(node)).all(|(own, theirs)| theirs || !own)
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

/// kube-proxy writes each family's rules apart, and serves a check for each. One never passes in a
/// family in which the node has no endpoint.
fn health_checks_of(cluster: &Cluster, service: &Service, node: &str) -> Option<Vec<SocketAddr>> {
    let (addresses, port) = (&cluster.nodes().get(node)?.addresses, service.health_port?);
    let endpoints = cluster.endpoints(&service.key);
    let served = service.addresses.iter().filter(|&&it| endpoints.ready_for(it, node) > 0);
    let hosts = served.filter_map(|own| addresses.iter().find(|it| it.is_ipv4() == own.is_ipv4()));
    let servers = Vec::from_iter(hosts.map(|&host| SocketAddr::new(host, port)));
    (!servers.is_empty()).then_some(servers)
}

/// How often a proxy is asked about an endpoint of this age.
fn interval(age: Duration) -> Duration {
    (age / 20).clamp(Duration::from_millis(25), Duration::from_secs(1))
}

/// kube-proxy writes its rules at most once a second, by default.
const USUAL_LAG: Duration = Duration::from_secs(2);
/// A fit node that has had an endpoint for this long is not asked.
const LONGEST_LAG: Duration = Duration::from_secs(30);
const POD_INTERVAL: Duration = Duration::from_millis(50);
/// For a successor's route to reach the router before this node's is withdrawn.
const ANNOUNCING_TIME: Duration = Duration::from_millis(100);

#[cfg(test)]
mod tests;
