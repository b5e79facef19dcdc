//! Which Services' conditions to judge again, and when.

use std::collections::{BTreeSet, HashSet};
use std::time::{Duration, Instant};

use lodestone_crds::Key;

use super::senders::Senders;
use super::{Silence, Verdict, judge};
use crate::cluster::{Changes, Cluster, NodeName, Service};
use crate::debounce::{DELAY, Debounce};
use crate::layer2::Stranded;

/// Exists on the one speaker that judges the conditions.
///
/// Call the `handle_` methods as things change, and [`poll_review`](Self::poll_review) by
/// [`poll_timeout`](Self::poll_timeout).
#[derive(Debug, Default)]
pub(super) struct Reviews {
    changed: Debounce,
    /// The Nodes that have changed, and when that is acted on.
    changed_nodes: Option<(Instant, HashSet<NodeName>)>,
    /// The Services that those changes bear on.
    affected: Vec<Key>,
    /// The Services whose silence any Node could end.
    silent: BTreeSet<Key>,
    /// The nodes by whose route some Service counts as announced. Nodes change in hundreds, and
    /// only a change to one of these costs a look at every Service.
    relied_on: HashSet<NodeName>,
}

/// What a Service's condition is to be.
#[derive(Debug, PartialEq)]
pub(super) enum Review<'a> {
    /// False for this reason, or else absent.
    Judged(&'a Service, Option<Silence>),
    /// Absent: the Service has one at this version, and is no longer the speakers' to announce.
    Stale(Key, &'a str),
    /// The Service is gone, or is not the speakers' and has none.
    Gone(Key),
}

impl Reviews {
    /// Begins with every Service, since nothing is known of what the previous writer got done.
    pub(super) fn new(cluster: &Cluster, now: Instant) -> Self {
        let mut reviews = Self::default();
        reviews.handle_services(keys(cluster).chain(cluster.stale_conditions()), now);
        reviews
    }

    pub(super) fn handle_changes(&mut self, cluster: &Cluster, changes: &Changes, now: Instant) {
        self.handle_services(&changes.services, now);
        if changes.config {
            self.handle_services(keys(cluster), now);
        }
        changes.nodes.iter().for_each(|node| self.note_node(node, now + DELAY));
    }

    /// A node's speaker, or one of its sessions, has come or gone.
    pub(super) fn handle_sender(&mut self, node: &NodeName, now: Instant) {
        self.note_node(node, now + SENDER_DELAY);
    }

    fn note_node(&mut self, node: &NodeName, due: Instant) {
        self.changed_nodes.get_or_insert((due, HashSet::new())).1.insert(node.clone());
    }

    pub(super) fn handle_services<'a>(
        &mut self,
        services: impl IntoIterator<Item = &'a Key>,
        now: Instant,
    ) {
        services.into_iter().for_each(|service| self.changed.push(service, now));
    }

    /// `stranded` says why the election found no node for a Service, if it found none.
    pub(super) fn poll_review<'a>(
        &mut self,
        cluster: &'a Cluster,
        stranded: impl Fn(&Key) -> Option<Stranded>,
        senders: &Senders,
        now: Instant,
    ) -> Option<Review<'a>> {
        if self.affected.is_empty()
            && let Some((_, nodes)) = self.changed_nodes.take_if(|(due, _)| *due <= now)
        {
            self.affected = if nodes.is_disjoint(&self.relied_on) {
                self.silent.iter().cloned().collect()
            } else {
                self.relied_on.clear();
                keys(cluster).cloned().collect()
            };
            self.affected.retain(|service| !self.changed.contains(service));
        }
        let key = self.changed.poll(now).or_else(|| self.affected.pop())?;
        self.silent.remove(&key);
        let Some(service) = cluster.service(&key) else {
            return Some(match cluster.stale_version(&key) {
                Some(version) => Review::Stale(key, version),
                None => Review::Gone(key),
            });
        };
        let silence = match judge(cluster, service, stranded(&key), senders) {
            Verdict::Announced => None,
            Verdict::Routed(node) => {
                self.relied_on.insert(node.clone());
                None
            }
            Verdict::Silent(silence) => {
                self.silent.insert(key);
                Some(silence)
            }
        };
        Some(Review::Judged(service, silence))
    }

    pub(super) fn poll_timeout(&self, now: Instant) -> Option<Instant> {
        let nodes = self.changed_nodes.as_ref().map(|&(due, _)| due);
        let affected = (!self.affected.is_empty()).then_some(now);
        [self.changed.poll_timeout(), nodes, affected].into_iter().flatten().min()
    }
}

fn keys(cluster: &Cluster) -> impl Iterator<Item = &Key> {
    cluster.services().map(|service| &service.key)
}

/// A session that is reset comes back sooner, and must not cost a write to every Service.
const SENDER_DELAY: Duration = Duration::from_secs(5);

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::testing::{add, bgp, cluster, key, peer};
    use lodestone_crds::objects::NodeFacts;

    /// Passes on the cluster's changes, and returns the reviews that follow.
    fn settle(reviews: &mut Reviews, cluster: &mut Cluster, now: &mut Instant) -> Vec<String> {
        let changes = cluster.commit();
        reviews.handle_changes(cluster, &changes, *now);
        let senders = &Senders::default();
        assert_eq!(
            reviews.poll_review(cluster, |_| None, senders, *now),
            None,
            "it may be a passing state"
        );
        *now = reviews.poll_timeout(*now).unwrap();
        let all = std::iter::from_fn(|| reviews.poll_review(cluster, |_| None, senders, *now));
        let shown = all.map(|review| match review {
            Review::Judged(service, silence) => {
                format!("{} {}", service.key.name(), silence.map_or("ok", |it| it.reason()))
            }
            Review::Stale(key, _) => format!("{} stale", key.name()),
            Review::Gone(key) => format!("{} gone", key.name()),
        });
        let mut shown = Vec::from_iter(shown);
        shown.sort();
        assert_eq!(reviews.poll_timeout(*now), None);
        shown
    }

    #[test]
    fn a_change_to_a_node_reviews_only_the_services_that_it_can_bear_on() {
        let selectors = json!({"nodeSelectors": [{"matchLabels": {"name": "a"}}]});
        let mut cluster = cluster(&[bgp("a", selectors), peer("tor", "198.51.100.1")]);
        add(&mut cluster, "routed", &["192.0.2.1"], &["a"]);
        add(&mut cluster, "silent", &["192.0.2.2"], &["b"]);
        let (mut reviews, mut now) = (Reviews::default(), Instant::now());
        let first = settle(&mut reviews, &mut cluster, &mut now);
        assert_eq!(first, ["routed ok", "silent NoEligibleNode"]);

        cluster.set_node("c", Some(NodeFacts::default()));
        assert_eq!(settle(&mut reviews, &mut cluster, &mut now), ["silent NoEligibleNode"]);
        cluster.set_node("a", Some(NodeFacts::default()));
        let all = settle(&mut reviews, &mut cluster, &mut now);
        assert_eq!(all, ["routed NoEligibleNode", "silent NoEligibleNode"]);
    }

    #[test]
    fn a_new_writer_finds_a_condition_that_outlived_the_type_of_its_service() {
        let (mut cluster, mut now) = (cluster(&[]), Instant::now());
        cluster.set_stale_version(&key("web"), Some("1".into()));
        cluster.commit();
        let mut reviews = Reviews::new(&cluster, now);
        assert_eq!(settle(&mut reviews, &mut cluster, &mut now), ["web stale"]);
        cluster.set_stale_version(&key("web"), None);
        assert_eq!(settle(&mut reviews, &mut cluster, &mut now), ["web gone"]);
    }
}
