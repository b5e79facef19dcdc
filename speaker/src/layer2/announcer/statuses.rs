//! ServiceL2Status objects: those that this node writes, and the claims in everybody's.

use std::collections::{BTreeMap, HashMap};
use std::net::IpAddr;
use std::time::Duration;

use jiff::Timestamp;
use lodestone_crds::reports::layer2::{Announcement, Interface, status_name};
use lodestone_crds::{ServiceL2Status, names, reports};
use lodestone_runtime::{Key, Publisher};
use tracing::info;

use crate::announcer::{Context, Protocol};
use crate::cluster::{Cluster, Service};
use crate::layer2::election::{Claim, NodeId};
use crate::layer2::link::Mac;

pub(super) struct Statuses {
    context: Context,
    publisher: Publisher<Announcement>,
    /// What the API holds, by Service.
    stored: BTreeMap<Key, Option<Move>>,
    /// What this node publishes, by Service.
    published: HashMap<Key, Move>,
}

/// A takeover, and its time.
#[derive(Clone, Copy)]
struct Move {
    holder: NodeId,
    term: u64,
    since: Timestamp,
}

impl Move {
    fn is(self, claim: Claim) -> bool {
        (self.holder, self.term) == (claim.holder, claim.term)
    }
}

/// This node's announcement of a Service.
pub(super) struct Held<'a> {
    pub claim: Claim,
    pub mac: Mac,
    pub interfaces: &'a [String],
    pub previous_node: Option<&'a str>,
}

impl Statuses {
    pub(super) fn start(context: &Context) -> Self {
        let scope = format!("{}={}", names::label::NODE, reports::label_value(&context.node));
        Self {
            publisher: Publisher::start::<ServiceL2Status>(
                &context.daemon.client,
                &context.daemon.namespace,
                scope,
            ),
            context: context.clone(),
            stored: BTreeMap::new(),
            published: HashMap::new(),
        }
    }

    /// The Services that have a status.
    pub(super) fn services(&self) -> impl Iterator<Item = &Key> {
        self.stored.keys()
    }

    pub(super) fn exists_for(&self, service: &Key) -> bool {
        self.stored.contains_key(service)
    }

    /// Whether the API already shows this claim, which then dates from before a restart.
    pub(super) fn records(&self, service: &Key, claim: Claim) -> bool {
        self.stored.get(service).copied().flatten().is_some_and(|stored| stored.is(claim))
    }

    pub(super) fn observe(&mut self, service: Key, status: Option<&Announcement>) {
        let Some(status) = status else {
            self.stored.remove(&service);
            return;
        };
        let stored = status.since.map(|since| Move {
            holder: NodeId::of(&status.node),
            term: status.term,
            since,
        });
        self.stored.insert(service, stored);
    }

    /// Publishes the status and the gauge, and records the event if the Service has just come here.
    pub(super) fn announce(&mut self, service: &Service, held: &Held<'_>) {
        let Context { node, assignments, .. } = &self.context;
        let Held { claim, mac, interfaces, previous_node } = *held;
        let key = &service.key;
        let was_here = self.published.contains_key(key);
        let known = [self.published.get(key).copied(), self.stored.get(key).copied().flatten()];
        let resumed = known.into_iter().flatten().find(|known| known.is(claim));
        let since = resumed.map_or_else(
            || Timestamp::from_second(Timestamp::now().as_second()).unwrap_or_default(),
            |known| known.since,
        );
        if !was_here && resumed.is_none() {
            info!(service = %key, addresses = ?service.addresses, previous_node, "announcing by layer 2: {}", claim.cause);
            assignments.record(service, Protocol::Layer2);
        }
        assignments.set(key, Protocol::Layer2, &service.addresses);
        self.published.insert(key.clone(), Move { holder: claim.holder, term: claim.term, since });

        let labels = reports::service_labels(node, key.namespace(), key.name());
        let status = Announcement {
            node: node.to_string(),
            service_name: key.name().into(),
            service_namespace: key.namespace().into(),
            interfaces: interfaces.iter().map(|name| Interface { name: name.clone() }).collect(),
            term: claim.term,
            provisional: Some(claim.provisional).filter(|&count| count > 0),
            addresses: service.addresses.to_vec(),
            mac: Some(reports::layer2::Mac(mac.0)),
            previous_node: previous_node.map(Into::into),
            cause: claim.cause,
            since: Some(since),
        };
        self.publisher.publish(&name_for(key), &labels, &status);
    }

    /// Stops publishing. The status is left for the successor if one is expected.
    pub(super) fn withdraw(&mut self, service: &Key, expects_successor: bool) {
        if self.published.remove(service).is_none() {
            return;
        }
        info!(%service, "no longer announcing by layer 2");
        self.context.assignments.set(service, Protocol::Layer2, &[]);
        match expects_successor {
            true => self.publisher.forget(&name_for(service)),
            false => self.publisher.retract(&name_for(service)),
        }
    }

    pub(super) async fn flush(&self, patience: Duration) {
        self.publisher.flush(patience).await;
    }
}

pub(super) fn name_for(service: &Key) -> String {
    status_name(service.namespace(), service.name())
}

/// The Service that a status of this name is about. MetalLB's have random names.
pub(super) fn service_for(name: &str) -> Option<Key> {
    let (namespace, name) = name.strip_prefix("l2-")?.split_once('.')?;
    Some(Key::new(namespace, name))
}

/// The claims that a status records. One with no term counts as term 0.
pub(super) fn claims<'a>(
    status: &'a Announcement,
    cluster: &'a Cluster,
) -> impl Iterator<Item = (IpAddr, Claim)> {
    let claim = Claim {
        term: status.term,
        provisional: status.provisional.unwrap_or(0),
        holder: NodeId::of(&status.node),
        released: false,
        previous: status.previous_node.as_deref().map(NodeId::of),
        cause: status.cause,
    };
    let service = cluster.service(&Key::new(&status.service_namespace, &status.service_name));
    let addresses = match service {
        Some(service) if status.addresses.is_empty() => &service.addresses[..],
        _ => &status.addresses,
    };
    // A term that was edited to the maximum could never be outbid.
    let is_sound = !status.node.is_empty() && status.term < 1 << 48;
    addresses.iter().filter(move |_| is_sound).map(move |&address| (address, claim))
}
