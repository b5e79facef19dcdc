//! The watches that fill the [`Cluster`].

use k8s_openapi::api::core::v1 as core;
use k8s_openapi::api::discovery::v1::EndpointSlice;
use lodestone_crds::Key;
use lodestone_crds::objects::{NodeFacts, ServiceObject};
use lodestone_crds::service::{Classes, announced};
use lodestone_runtime::{Change, ConfigWatch, Daemon, Source, Watch};
use prometheus_client::metrics::counter::Counter;

use crate::cluster::{Cluster, Service, Slice, SliceReader};

pub(super) struct Feed {
    config: ConfigWatch,
    has_config: bool,
    nodes: Input<NodeFacts>,
    /// Of a Service that only has a stale condition, just the version.
    services: Input<Result<Service, Box<str>>>,
    slices: Input<Slice>,
    updates: Counter,
}

impl Feed {
    pub(super) fn start(daemon: &Daemon) -> Self {
        let client = &daemon.client;
        let classes = Classes::new(daemon.lb_class.as_deref());
        let mut reader = SliceReader::default();
        // A headless Service cannot be a LoadBalancer.
        let slices = Source::all::<EndpointSlice>().labels("!service.kubernetes.io/headless");
        Self {
            config: ConfigWatch::start(client, &daemon.namespace),
            has_config: false,
            nodes: Input::new(Watch::start(client, Source::nodes(), Some), |cluster, key, node| {
                cluster.set_node(key.name(), node);
            }),
            services: Input::new(
                Watch::start(
                    client,
                    Source::all::<core::Service>(),
                    move |ServiceObject(service)| {
                        let has_ours =
                            announced(&service).is_some() && !classes.is_foreign(&service);
                        let version = service.metadata.resource_version.as_deref();
                        let stale = version.filter(|_| has_ours).map(|version| Err(version.into()));
                        Service::read(service, &classes).map(Ok).or(stale)
                    },
                ),
                |cluster, key, service| {
                    let stale = service.as_ref().and_then(|read| read.as_ref().err().cloned());
                    cluster.set_stale_version(&key, stale);
                    cluster.set_service(key, service.and_then(Result::ok));
                },
            ),
            slices: Input::new(
                Watch::start(client, slices, move |slice| reader.read(slice)),
                Cluster::set_slice,
            ),
            updates: daemon.config_metrics.updates.clone(),
        }
    }

    /// Whether everything has been listed once. Until then, an absence means nothing.
    pub(super) fn is_synced(&self) -> bool {
        self.has_config
            && self.nodes.watch.has_synced()
            && self.services.watch.has_synced()
            && self.slices.watch.has_synced()
    }

    /// Waits for changes and passes a batch of them to `cluster`. Cancel safe.
    pub(super) async fn pump(&mut self, cluster: &mut Cluster) {
        let count = tokio::select! {
            objects = self.config.next() => {
                cluster.set_objects(objects);
                self.has_config = true;
                1
            }
            first = self.nodes.watch.next() => self.nodes.drain(first, cluster),
            first = self.services.watch.next() => self.services.drain(first, cluster),
            first = self.slices.watch.next() => self.slices.drain(first, cluster),
        };
        self.updates.inc_by(count);
    }
}

struct Input<T> {
    watch: Watch<T>,
    set: fn(&mut Cluster, Key, Option<T>),
}

impl<T: Send + 'static> Input<T> {
    fn new(watch: Watch<T>, set: fn(&mut Cluster, Key, Option<T>)) -> Self {
        Self { watch, set }
    }

    /// Returns the number of objects that changed.
    fn drain(&mut self, first: Change<T>, cluster: &mut Cluster) -> u64 {
        let mut count = 0;
        for change in std::iter::successors(Some(first), |_| self.watch.try_next()) {
            match change {
                Change::Applied(key, object) => (self.set)(cluster, key, Some(object)),
                Change::Deleted(key) => (self.set)(cluster, key, None),
                Change::Synced | Change::Listing => continue,
            }
            count += 1;
        }
        count
    }
}
