//! Whether routers may keep this node's routes for a moment after a crash.
//!
//! They must, if the routes are to last through a rollout. That fails no client only where a deputy
//! takes the dead node's traffic, and a deputy needs hand-over.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use crate::cluster::{Barred, Cluster, NodeName};

/// What is known of hand-over with the other nodes.
pub(crate) struct HandOver<'a> {
    /// This node has no host rules.
    pub is_off: bool,
    /// They answer its probes.
    pub answering: &'a BTreeSet<NodeName>,
    pub unreachable: &'a BTreeSet<NodeName>,
    pub unheard: &'a [NodeName],
}

impl HandOver<'_> {
    /// Whether it fails with some node that may announce by BGP. Until one of those has failed or
    /// answered, `lacked` stands.
    ///
    /// It does not depend on where the Pods are, since a router learns of a change in the restart
    /// time only from a new connection.
    pub(super) fn is_lacking(&self, cluster: &Cluster, own: &str, lacked: bool) -> bool {
        let (nodes, peers) = (cluster.nodes(), &cluster.config().peers);
        let may_announce = |name: &NodeName| {
            nodes.get(name).filter(|_| &**name != own).is_some_and(|node| {
                peers.iter().any(|peer| peer.node_selectors.matches(&node.labels))
                    && cluster.barred(node) != Some(Barred::Excluded)
            })
        };
        let is_unproven =
            || !self.answering.iter().any(may_announce) && nodes.keys().any(may_announce);
        self.is_off
            || self.unreachable.iter().chain(self.unheard).any(may_announce)
            || lacked && is_unproven()
    }
}

/// For how long the node has had routes.
#[derive(Clone, Copy, Default)]
pub(super) enum RouteAge {
    #[default]
    Unknown,
    NoRoutes,
    Since(Instant),
    /// It had them when the speaker started.
    Inherited,
}

impl RouteAge {
    pub(super) fn handle_routes(&mut self, has_routes: bool, now: Instant) {
        *self = match *self {
            _ if !has_routes => Self::NoRoutes,
            Self::Unknown => Self::Inherited,
            Self::NoRoutes => Self::Since(now),
            same => same,
        };
    }

    /// Whether a session may reconnect to offer another restart time. Probes need a Service, so
    /// they fail only once the cluster's first one has its routes. A router keeps those while the
    /// session reconnects to take its restart time back, but not while it does so to offer one.
    pub(super) fn allows_reconnecting(self, lacks_hand_over: bool, now: Instant) -> bool {
        match self {
            Self::NoRoutes => true,
            Self::Since(first) => lacks_hand_over && now < first + NEW_FOR,
            Self::Unknown | Self::Inherited => false,
        }
    }
}

/// Long enough for three probes to go unanswered.
const NEW_FOR: Duration = Duration::from_secs(5);

#[cfg(test)]
#[expect(clippy::disallowed_methods, reason = "virtual time needs a first instant")]
mod tests {
    use lodestone_crds::objects::NodeFacts;
    use serde_json::json;

    use super::*;
    use crate::testing::{cluster, peer};

    /// Node `a`'s answer, where hand-over worked before and where it did not. Each text lists
    /// nodes: the answering, the unreachable and the unheard.
    fn is_lacking(cluster: &Cluster, is_off: bool, nodes: [&str; 3]) -> [bool; 2] {
        let [answering, unreachable, unheard] =
            &nodes.map(|it| BTreeSet::from_iter(it.split_whitespace().map(Into::into)));
        let unheard = &Vec::from_iter(unheard.iter().cloned());
        let hand_over = HandOver { is_off, answering, unreachable, unheard };
        [false, true].map(|lacked| hand_over.is_lacking(cluster, "a", lacked))
    }

    #[test]
    fn one_failure_is_enough_and_only_an_answer_ends_it() {
        let mut cluster = cluster(&[peer("tor", "198.18.0.254")]);
        cluster.commit();
        assert_eq!(is_lacking(&cluster, true, ["", "", ""]), [true; 2]);
        assert_eq!(is_lacking(&cluster, false, ["b", "c", ""]), [true; 2]);
        assert_eq!(is_lacking(&cluster, false, ["b", "", "c"]), [true; 2]);
        assert_eq!(is_lacking(&cluster, false, ["", "", ""]), [false, true]);
        assert_eq!(is_lacking(&cluster, false, ["b", "", ""]), [false; 2]);
    }

    #[test]
    fn a_node_that_announces_nothing_by_bgp_does_not_count() {
        let mut tor = peer("tor", "198.18.0.254");
        let names = json!({"key": "name", "operator": "NotIn", "values": ["c"]});
        tor.2["nodeSelectors"] = json!([{"matchExpressions": [names]}]);
        let mut cluster = cluster(&[tor]);
        cluster.commit();
        assert_eq!(is_lacking(&cluster, false, ["b", "c", ""]), [false; 2]);
        assert_eq!(is_lacking(&cluster, false, ["c", "", ""]), [false, true]);
        assert_eq!(is_lacking(&cluster, false, ["", "b c", ""]), [true; 2]);

        let label = lodestone_crds::names::label::EXCLUDE_FROM_LOAD_BALANCERS;
        let labels = [(label.into(), String::new())].into();
        cluster.set_node("b", Some(NodeFacts { labels, ..NodeFacts::default() }));
        cluster.commit();
        assert_eq!(is_lacking(&cluster, false, ["", "b c", ""]), [false; 2]);
    }

    #[test]
    fn only_routes_that_began_a_moment_ago_may_be_put_at_risk() {
        let (mut age, start) = (RouteAge::default(), Instant::now());
        let steps = [(0, true), (1, false), (60, true), (64, true), (65, true), (66, false)];
        let answers = steps.map(|(second, has_routes)| {
            let now = start + Duration::from_secs(second);
            age.handle_routes(has_routes, now);
            [true, false].map(|lacks_hand_over| age.allows_reconnecting(lacks_hand_over, now))
        });
        assert_eq!(answers.map(|it| it[0]), [false, true, true, true, false, true]);
        assert_eq!(answers.map(|it| it[1]), [false, true, false, false, false, true]);
    }
}
