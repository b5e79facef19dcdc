//! Whether routers may keep this node's routes for a moment after a crash.
//!
//! They must, if the routes are to last through a rollout. That fails no client only where a deputy
//! takes the dead node's traffic, and a deputy needs hand-over.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use lodestone_crds::objects::NodeFacts;

use crate::cluster::{Barred, Cluster, NodeName};

/// What is known of hand-over with the other nodes.
pub(crate) struct HandOver<'a> {
    /// This node has no host rules.
    pub is_off: bool,
    pub reachable: &'a BTreeSet<NodeName>,
    pub unreachable: &'a BTreeSet<NodeName>,
    pub unheard: &'a [NodeName],
    /// They have no speaker.
    pub absent: &'a BTreeSet<NodeName>,
}

impl HandOver<'_> {
    /// Whether it fails with some node that may announce by BGP. While that is not known, `lacked`
    /// stands.
    ///
    /// It does not depend on the Services and their Pods, since a router that was told the restart
    /// time learns another only from a new connection.
    pub(super) fn is_lacking(&self, cluster: &Cluster, own: &str, lacked: bool) -> bool {
        let (nodes, peers) = (cluster.nodes(), &cluster.config().peers);
        let routes = |node: &NodeFacts| {
            peers.iter().any(|peer| peer.node_selectors.matches(&node.labels))
                && cluster.barred(node) != Some(Barred::Excluded)
        };
        let mut failing = self.unreachable.iter().chain(self.unheard).flat_map(|it| nodes.get(it));
        let mut unproven = nodes.iter().filter(|(name, _)| {
            &***name != own && !self.reachable.contains(*name) && !self.absent.contains(*name)
        });
        self.is_off || failing.any(routes) || lacked && unproven.any(|(_, node)| routes(node))
    }
}

/// For how long the node has had routes.
#[derive(Clone, Copy, Default)]
pub(super) enum Newness {
    #[default]
    Unknown,
    NoRoutes,
    Since(Instant),
    /// It had them when the speaker started.
    Inherited,
}

impl Newness {
    pub(super) fn handle_routes(&mut self, has_routes: bool, now: Instant) {
        *self = match *self {
            _ if !has_routes => Self::NoRoutes,
            Self::Unknown => Self::Inherited,
            Self::NoRoutes => Self::Since(now),
            same => same,
        };
    }

    /// Whether a session may reconnect to offer another restart time. Probes need a Service, so
    /// they fail only once the cluster's first one has its routes.
    pub(super) fn has_nothing_to_lose(self, now: Instant) -> bool {
        match self {
            Self::NoRoutes => true,
            Self::Since(first) => now < first + NEW_FOR,
            Self::Unknown | Self::Inherited => false,
        }
    }
}

/// Long enough for three probes to go unanswered.
const NEW_FOR: Duration = Duration::from_secs(5);

#[cfg(test)]
#[expect(clippy::disallowed_methods, reason = "virtual time needs a first instant")]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::testing::{cluster, peer};

    /// Node `a`'s answer, where hand-over worked before and where it did not. Each text lists
    /// nodes: the reachable, the unreachable, the unheard and the absent.
    fn is_lacking(cluster: &Cluster, is_off: bool, nodes: [&str; 4]) -> [bool; 2] {
        let [reachable, unreachable, unheard, absent] =
            &nodes.map(|it| BTreeSet::from_iter(it.split_whitespace().map(Into::into)));
        let unheard = &Vec::from_iter(unheard.iter().cloned());
        let hand_over = HandOver { is_off, reachable, unreachable, unheard, absent };
        [false, true].map(|lacked| hand_over.is_lacking(cluster, "a", lacked))
    }

    #[test]
    fn one_failure_is_enough_and_only_proof_for_every_node_ends_it() {
        let mut cluster = cluster(&[peer("tor", "198.18.0.254")]);
        cluster.commit();
        assert_eq!(is_lacking(&cluster, true, ["", "", "", "b c"]), [true; 2]);
        assert_eq!(is_lacking(&cluster, false, ["b", "c", "", ""]), [true; 2]);
        assert_eq!(is_lacking(&cluster, false, ["b", "", "c", ""]), [true; 2]);
        assert_eq!(is_lacking(&cluster, false, ["b", "", "", ""]), [false, true]);
        assert_eq!(is_lacking(&cluster, false, ["b c", "", "", ""]), [false; 2]);
        assert_eq!(is_lacking(&cluster, false, ["b", "", "", "c"]), [false; 2]);
    }

    #[test]
    fn a_node_that_announces_nothing_by_bgp_does_not_count() {
        let mut tor = peer("tor", "198.18.0.254");
        let names = json!({"key": "name", "operator": "NotIn", "values": ["c"]});
        tor.2["nodeSelectors"] = json!([{"matchExpressions": [names]}]);
        let mut cluster = cluster(&[tor]);
        cluster.commit();
        assert_eq!(is_lacking(&cluster, false, ["b", "c", "", ""]), [false; 2]);
        assert_eq!(is_lacking(&cluster, false, ["", "b c", "", ""]), [true; 2]);

        let label = lodestone_crds::names::label::EXCLUDE_FROM_LOAD_BALANCERS;
        let labels = [(label.into(), String::new())].into();
        cluster.set_node("b", Some(NodeFacts { labels, ..NodeFacts::default() }));
        cluster.commit();
        assert_eq!(is_lacking(&cluster, false, ["", "b c", "", ""]), [false; 2]);
    }

    #[test]
    fn only_routes_that_began_a_moment_ago_may_be_put_at_risk() {
        let (mut newness, start) = (Newness::default(), Instant::now());
        let steps = [(0, true), (1, false), (60, true), (64, true), (65, true), (66, false)];
        let answers = steps.map(|(second, has_routes)| {
            let now = start + Duration::from_secs(second);
            newness.handle_routes(has_routes, now);
            newness.has_nothing_to_lose(now)
        });
        assert_eq!(answers, [false, true, true, true, false, true]);
    }
}
