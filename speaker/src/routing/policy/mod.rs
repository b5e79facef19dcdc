//! What a speaker changes in the routes that the cluster asks of it, by what it alone knows.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use lodestone_crds::Key;

use super::Route;
use super::decision::{is_sent_by_any, routes_from};
use super::table::Request;
use crate::cluster::{Cluster, NodeName, Service};
use crate::debounce::Debounce;

/// How the other nodes stand to this one.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Others {
    /// While this node cannot serve: those that can.
    pub(crate) reliefs: BTreeSet<NodeName>,
    /// While this node is cordoned: those that are not, and with which hand-over works.
    heirs: BTreeSet<NodeName>,
    /// While this node is cordoned: those that may have a speaker, and with which it does not.
    strangers: BTreeSet<NodeName>,
}

#[derive(Debug)]
pub(super) struct Policy {
    node: NodeName,
    pub(super) others: Others,
    /// The Services whose weights have yet to follow their endpoints.
    damped: Debounce,
}

impl Others {
    /// Hand-over works with `partners`, and the `absent` nodes have no speaker.
    pub(crate) fn of(
        cluster: &Cluster,
        own: &str,
        partners: &BTreeSet<NodeName>,
        absent: &BTreeSet<NodeName>,
    ) -> Self {
        let mut others = Self::default();
        if cluster.nodes().get(own).is_some_and(|node| node.cordoned) {
            for (name, node) in cluster.nodes().iter().filter(|(name, _)| ***name != *own) {
                if partners.contains(name) {
                    others.heirs.extend((!node.cordoned).then(|| name.clone()));
                } else if !absent.contains(name) {
                    others.strangers.insert(name.clone());
                }
            }
        }
        others
    }

    /// Whether a change of this Node may change a route.
    pub(super) fn includes(&self, node: &str) -> bool {
        [&self.reliefs, &self.heirs, &self.strangers].iter().any(|nodes| nodes.contains(node))
    }
}

impl Policy {
    pub(super) fn new(node: NodeName) -> Self {
        Self { node, others: Others::default(), damped: Debounce::with_delay(DAMPING) }
    }

    /// The routes to send for a Service, given those that are being sent.
    pub(super) fn routes<'a>(
        &mut self,
        cluster: &'a Cluster,
        service: &'a Service,
        sent: &[Request],
        now: Instant,
    ) -> Vec<Route<'a>> {
        let mut routes = self.undamped_routes(cluster, service, sent);
        for Route { peer, prefix, attributes, .. } in &mut routes {
            let old = sent.iter().find(|it| (&*it.peer, it.prefix) == (*peer, *prefix));
            if let (Some(old), Some(new)) =
                (old.and_then(|it| it.attributes.weight), attributes.weight)
                && old != new
            {
                attributes.weight = Some(old);
                self.damped.push(&service.key, now);
            }
        }
        routes
    }

    /// The same with the weights of this moment.
    pub(super) fn undamped_routes<'a>(
        &self,
        cluster: &'a Cluster,
        service: &'a Service,
        sent: &[Request],
    ) -> Vec<Route<'a>> {
        if is_sent_by_any(cluster, service, &self.others.reliefs) {
            return Vec::new();
        }
        let mut routes = routes_from(cluster, service, &self.node);
        if !routes.is_empty() && self.drains(cluster, service, sent) {
            routes.iter_mut().for_each(|route| route.attributes.is_draining = true);
        }
        routes
    }

    /// A Service that is due for [`undamped_routes`](Self::undamped_routes).
    pub(super) fn poll_damped(&mut self, now: Instant) -> Option<Key> {
        self.damped.poll(now)
    }

    pub(super) fn poll_timeout(&self) -> Option<Instant> {
        self.damped.poll_timeout()
    }

    /// Once the traffic has left, the mark stays: to take it off would be another move.
    fn drains(&self, cluster: &Cluster, service: &Service, sent: &[Request]) -> bool {
        let is_harmless = || {
            // The host rules leave a Node's own address alone.
            let mut own = cluster.nodes().values().flat_map(|node| &node.addresses);
            !own.any(|address| service.addresses.contains(address))
                && is_sent_by_any(cluster, service, &self.others.heirs)
                && !is_sent_by_any(cluster, service, &self.others.strangers)
        };
        cluster.nodes().get(&self.node).is_some_and(|node| node.cordoned)
            && service.is_movable()
            && (sent.iter().any(|it| it.attributes.is_draining) || is_harmless())
    }
}

/// Each change of a weight makes the router deal its connections out again.
const DAMPING: Duration = Duration::from_secs(5);

#[cfg(test)]
mod tests;
