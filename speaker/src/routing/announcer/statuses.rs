//! What is said of each Service: its ServiceBGPStatus, its gauge and its event.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::net::IpAddr;
use std::time::Duration;

use jiff::Timestamp;
use lodestone_bgp::Family;
use lodestone_crds::reports::bgp::{Announcement, Session};
use lodestone_crds::reports::{bgp_status_name, label_value, service_labels};
use lodestone_crds::{Key, ServiceBGPStatus, names};
use lodestone_runtime::Publisher;

use crate::announcer::{Context, Protocol};
use crate::cluster::Cluster;
use crate::routing::table::Table;

/// The peers whose sessions are established, with the families that each carries.
pub(super) type Reach = BTreeMap<String, BTreeSet<Family>>;

pub(super) struct Statuses {
    context: Context,
    publisher: Publisher<Announcement>,
    /// None until the first sessions have had time to come up. Nothing is said before.
    reach: Option<Reach>,
    published: HashSet<Key>,
    /// Those whose event is recorded. A session that falls and returns does not repeat it.
    assigned: HashSet<Key>,
    /// When this speaker took over from one that had a session up, and so had recorded the events.
    took_over: Option<Timestamp>,
}

impl Statuses {
    pub(super) fn start(context: &Context) -> Self {
        let daemon = &context.daemon;
        let scope = format!("{}={}", names::label::NODE, label_value(&context.node));
        Self {
            took_over: None,
            context: context.clone(),
            publisher: Publisher::start::<ServiceBGPStatus>(
                &daemon.client,
                &daemon.namespace,
                scope,
            )
            .owned_by_node(&context.node),
            reach: None,
            published: HashSet::new(),
            assigned: HashSet::new(),
        }
    }

    /// Reads the previous speaker's report, so it must come before this one's first.
    pub(super) fn take_over(&mut self, started: Timestamp) {
        let inherited = self.context.state.bgp().unwrap_or_default().sessions;
        self.took_over = inherited.iter().any(Session::is_established).then_some(started);
    }

    pub(super) fn set_reach(&mut self, cluster: &Cluster, table: &Table, reach: Reach) {
        if self.reach.as_ref() == Some(&reach) {
            return;
        }
        let first = self.reach.replace(reach).is_none();
        if let Some(time) = self.took_over.take() {
            let is_old = |key: &&Key| cluster.service(key).is_some_and(|s| s.created < time);
            self.assigned.extend(table.services().filter(is_old).cloned());
        }
        table.services().for_each(|key| self.update(cluster, key, table));
        if first {
            self.publisher.sweep();
        }
    }

    pub(super) fn update(&mut self, cluster: &Cluster, key: &Key, table: &Table) {
        let requests = table.requests(key);
        let Some(reach) = &self.reach else { return };
        let Context { assignments, node, .. } = &self.context;
        let Some(service) = cluster.service(key).filter(|_| !requests.is_empty()) else {
            if self.published.remove(key) {
                self.assigned.remove(key);
                self.publisher.retract(&self.object_name(key));
                assignments.set(key, Protocol::Bgp, &[]);
            }
            return;
        };
        let sent = requests.iter().filter(|request| {
            let family = Family::of(request.prefix.addr());
            reach.get(&*request.peer).is_some_and(|families| families.contains(&family))
        });

        let mut peers: Vec<String> = sent.clone().map(|request| request.peer.to_string()).collect();
        peers.dedup();
        let announcement = Announcement {
            node: node.to_string(),
            service_name: key.name().into(),
            service_namespace: key.namespace().into(),
            peers,
            draining: table.is_draining(key),
        };
        let labels = service_labels(node, key.namespace(), key.name());
        self.publisher.publish(&self.object_name(key), &labels, &announcement);
        self.published.insert(key.clone());

        let mut addresses: Vec<IpAddr> = service.addresses.to_vec();
        addresses.retain(|address| sent.clone().any(|request| request.prefix.contains(address)));
        assignments.set(key, Protocol::Bgp, &addresses);
        if !addresses.is_empty() && self.assigned.insert(key.clone()) {
            assignments.record(service, Protocol::Bgp);
        }
    }

    pub(super) async fn retract_all(self) {
        self.published.iter().for_each(|key| self.publisher.retract(&self.object_name(key)));
        self.publisher.sweep();
        self.publisher.flush(Duration::from_secs(1)).await;
    }

    fn object_name(&self, service: &Key) -> String {
        bgp_status_name(&self.context.node, service.namespace(), service.name())
    }
}
