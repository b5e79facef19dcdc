//! The watches of one term. They begin with it, so the first list shows every earlier write.

use std::collections::HashMap;
use std::iter::successors;
use std::net::IpAddr;
use std::sync::Arc;

use k8s_openapi::api::core::v1 as core;
use lodestone_crds::service::Classes;
use lodestone_crds::{Config, Labels, Objects};
use lodestone_runtime::{Change, ConfigWatch, Daemon, Key, Source, Watch};
use serde::Deserialize;

use crate::control::Controller;
use crate::service::{Service, node_addresses};

pub(super) struct Inputs {
    services: Watch<Service>,
    namespaces: Watch<Labels>,
    nodes: Watch<(Labels, Vec<IpAddr>)>,
    configuration: ConfigWatch,
    namespaces_listed: bool,
    nodes_listed: bool,
    /// Whether two BGP advertisements conflict depends on the Nodes that they select.
    node_labels: HashMap<Key, Labels>,
    objects: Option<Objects>,
    /// `None` when it has to be compiled again.
    config: Option<Arc<Config>>,
}

/// The fields of interest in a Node or a Namespace.
#[derive(Deserialize)]
struct Slim {
    metadata: Metadata,
    #[serde(default)]
    status: NodeStatus,
}

#[derive(Deserialize)]
struct Metadata {
    #[serde(default)]
    labels: Labels,
}

#[derive(Default, Deserialize)]
struct NodeStatus {
    #[serde(default)]
    addresses: Vec<core::NodeAddress>,
}

impl Inputs {
    pub(super) fn start(daemon: &Daemon, classes: Classes) -> Self {
        let client = &daemon.client;
        let trim = move |service: core::Service| Service::trim(&service, &classes);
        let labels = |namespace: Slim| Some(namespace.metadata.labels);
        let node =
            |node: Slim| Some((node.metadata.labels, node_addresses(&node.status.addresses)));
        Self {
            services: Watch::start(client, Source::all::<core::Service>(), trim),
            namespaces: Watch::start(client, Source::all::<core::Namespace>(), labels),
            nodes: Watch::start(client, Source::all::<core::Node>().page_size(50), node),
            configuration: ConfigWatch::start(client, &daemon.namespace),
            namespaces_listed: false,
            nodes_listed: false,
            node_labels: HashMap::new(),
            objects: None,
            config: None,
        }
    }

    /// Passes the next changes to the controller, and counts those that may have altered the
    /// counters or the configuration. Cancel safe.
    pub(super) async fn feed(&mut self, controller: &mut Controller) -> u64 {
        tokio::select! {
            change = self.services.next() => {
                let changes = successors(Some(change), |_| self.services.try_next());
                return changes.map(|change| controller.observe(change)).map(|()| 1).sum();
            }
            change = self.namespaces.next() => match change {
                Change::Listing => {}
                Change::Applied(key, labels) => {
                    controller.observe_namespace(key.name(), Some(labels));
                }
                Change::Deleted(key) => controller.observe_namespace(key.name(), None),
                Change::Synced => self.namespaces_listed = true,
            },
            change = self.nodes.next() => return self.feed_node(change, controller),
            objects = self.configuration.next() => {
                (self.objects, self.config) = (Some(objects), None);
            }
        }
        1
    }

    /// The configuration, once everything that a decision depends on has been listed.
    pub(super) fn config(&mut self, controller: &mut Controller) -> Option<(&Objects, &Config)> {
        let listed = self.namespaces_listed && self.nodes_listed && controller.has_learnt();
        // The choice of a pool is for good, and a Service may be applied together with its pool.
        let current = listed && !self.configuration.pools_are_changing();
        let objects = self.objects.as_ref().filter(|_| current)?;
        let config = self.config.get_or_insert_with(|| {
            let nodes: Vec<&Labels> = self.node_labels.values().collect();
            let config = Arc::new(Config::compile(objects, Some(&nodes)));
            controller.configure(config.clone());
            config
        });
        Some((objects, config))
    }

    fn feed_node(
        &mut self,
        change: Change<(Labels, Vec<IpAddr>)>,
        controller: &mut Controller,
    ) -> u64 {
        match change {
            Change::Listing => return 0,
            Change::Synced => self.nodes_listed = true,
            Change::Applied(key, (labels, addresses)) => {
                controller.observe_node(key.clone(), addresses);
                if self.node_labels.get(&key) == Some(&labels) {
                    return 0;
                }
                self.node_labels.insert(key, labels);
            }
            Change::Deleted(key) => {
                self.node_labels.remove(&key);
                controller.observe_node(key, Vec::new());
            }
        }
        self.config = None;
        1
    }
}
