//! The trimmed copy of the cluster, and the watches that keep it current.
#![expect(clippy::disallowed_methods, reason = "a driver owns the clock")]

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::core::v1 as core;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ObjectMeta, Time};
use lodestone_crds::Key;
use lodestone_crds::objects::{NodeFacts, ServiceObject};
use lodestone_crds::service::{assigned_addresses, is_load_balancer};
use lodestone_runtime::{ApiError, Client, Mirror, Source, Watch};
use tokio::time::{Instant, timeout_at};

use crate::nodes::Node;
use crate::request;
use crate::settings::Settings;
use crate::status::Reported;

#[derive(Debug)]
pub(crate) struct Cluster {
    pub(crate) services: Arc<BTreeMap<Key, Entry>>,
    pub(crate) nodes: Arc<BTreeMap<Key, Node>>,
}

impl Cluster {
    /// Reads the cluster once.
    pub(crate) async fn list(client: &Client, settings: &Settings) -> Result<Self, ApiError> {
        let services = Source::all::<core::Service>().list(client).await?;
        Ok(Self::of(services, Source::nodes().list(client).await?, settings))
    }

    pub(crate) fn of(
        services: impl IntoIterator<Item = ServiceObject>,
        nodes: impl IntoIterator<Item = NodeFacts>,
        settings: &Settings,
    ) -> Self {
        let entry =
            |ServiceObject(object)| Some((Key::of(&object), Entry::trim(object, settings)?));
        let node = |facts: NodeFacts| (Key::new("", &facts.name), Node::trim(facts, settings));
        Self {
            services: Arc::new(services.into_iter().filter_map(entry).collect()),
            nodes: Arc::new(nodes.into_iter().map(node).collect()),
        }
    }

    /// What tells this cluster from any other.
    pub(crate) fn id(&self) -> Option<&str> {
        self.services.get(&api_server())?.cluster_id.as_deref()
    }
}

fn api_server() -> Key {
    Key::new("default", "kubernetes")
}

/// What matters of a Service that is ours, holds an address, or carries our condition.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Entry {
    pub(crate) created: Option<Time>,
    /// The addresses in its status, unless this edge is what writes them.
    pub(crate) granted: Vec<IpAddr>,
    /// Its name, annotations and spec. `None` for a Service that this edge does not manage.
    pub(crate) request: Option<Box<core::Service>>,
    /// The UID, if this is the API server's own Service.
    cluster_id: Option<String>,
    /// `None` for a Service whose status is not this edge's business.
    pub(crate) reported: Option<Reported>,
}

impl Entry {
    fn trim(object: core::Service, settings: &Settings) -> Option<Self> {
        let managed = request::is_managed(&object, settings);
        let balanced = is_load_balancer(&object);
        let writes_ingress = managed && balanced && settings.write_status;
        let reported = Reported::of(&object, writes_ingress);
        // Any other Service that carries the condition may be another edge's.
        let abandoned =
            reported.has_condition() && !balanced && !request::is_annotated_node_port(&object);

        let granted =
            if balanced && !writes_ingress { assigned_addresses(&object) } else { Vec::new() };

        let is_api_server = Key::of(&object) == api_server();
        let ObjectMeta { namespace, name, annotations, uid, creation_timestamp, .. } =
            object.metadata;
        let metadata = ObjectMeta { namespace, name, annotations, ..ObjectMeta::default() };

        (managed || abandoned || is_api_server || !granted.is_empty()).then(|| Self {
            request: managed
                .then(|| Box::new(core::Service { metadata, spec: object.spec, status: None })),
            cluster_id: uid.filter(|_| is_api_server),
            reported: (managed || abandoned).then_some(reported),
            created: creation_timestamp,
            granted,
        })
    }
}

/// Keeps a [`Cluster`] current.
pub(crate) struct Watches {
    services: Mirror<Entry>,
    nodes: Mirror<Node>,
}

impl Watches {
    pub(crate) fn start(client: &Client, settings: &Settings) -> Self {
        let (for_services, for_nodes) = (settings.clone(), settings.clone());
        let service = move |ServiceObject(object)| Entry::trim(object, &for_services);
        let node = move |facts| Some(Node::trim(facts, &for_nodes));
        Self {
            services: Mirror::new(Watch::start(client, Source::all::<core::Service>(), service)),
            nodes: Mirror::new(Watch::start(client, Source::nodes(), node)),
        }
    }

    /// `None` until both lists have been read whole. During a later list the objects are stale at
    /// worst, never missing.
    pub(crate) fn cluster(&self) -> Option<Cluster> {
        let (services, nodes) = (self.services.objects().clone(), self.nodes.objects().clone());
        let is_whole = self.services.watch().has_synced() && self.nodes.watch().has_synced();
        is_whole.then_some(Cluster { services, nodes })
    }

    /// Waits for a change that survives trimming. Cancel safe.
    pub(crate) async fn changed(&mut self) {
        tokio::select! {
            _ = self.services.changed() => {}
            _ = self.nodes.changed() => {}
        }
    }

    /// Takes in the rest of a burst of changes.
    pub(crate) async fn settle(&mut self) {
        let latest = Instant::now() + LONGEST_BURST;
        while Instant::now() < latest
            && timeout_at(Instant::now() + QUIET, self.changed()).await.is_ok()
        {}
    }
}

const QUIET: Duration = Duration::from_millis(500);
const LONGEST_BURST: Duration = Duration::from_secs(5);
