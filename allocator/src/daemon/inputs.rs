//! The watches of one term. They begin with it, so the first list shows every earlier write.

use std::iter::successors;
use std::sync::Arc;

use k8s_openapi::api::core::v1 as core;
use lodestone_crds::config::Subnets;
use lodestone_crds::objects::{NodeFacts, ServiceObject, Slim, service_remains};
use lodestone_crds::service::Classes;
use lodestone_crds::{Config, Key, Labels, Objects};
use lodestone_runtime::{Change, ConfigWatch, Daemon, Mirror, Source, Watch};

use super::survey::Survey;
use crate::control::Controller;
use crate::dependencies;
use crate::service::Service;

pub(super) struct Inputs {
    services: Watch<Service>,
    namespaces: Watch<Labels>,
    nodes: Mirror<NodeFacts>,
    survey: Survey,
    /// `None` when it has to be asked again.
    is_surveyed: Option<bool>,
    subnets: Subnets,
    configuration: ConfigWatch,
    /// Whether the controller has had the pools' statuses.
    has_recalled: bool,
    objects: Option<Objects>,
    /// `None` when it has to be compiled again.
    config: Option<Arc<Config>>,
}

impl Inputs {
    pub(super) fn start(daemon: &Daemon, classes: Classes) -> Self {
        let client = &daemon.client;
        let services = Source::all::<core::Service>().salvaging(service_remains);
        let trim = move |ServiceObject(service)| Service::trim(&service, &classes);
        let labels = |namespace: Slim| Some(namespace.metadata.labels);
        Self {
            services: Watch::start(client, services, trim),
            namespaces: Watch::start(client, Source::all::<core::Namespace>(), labels),
            nodes: Mirror::new(Watch::start(client, Source::nodes(), Some)),
            survey: Survey::start(daemon),
            is_surveyed: None,
            subnets: Subnets::default(),
            configuration: ConfigWatch::start(client, &daemon.namespace),
            has_recalled: false,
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
                Change::Listing | Change::Synced => {}
                Change::Applied(key, labels) => {
                    controller.observe_namespace(key.name(), Some(labels));
                }
                Change::Deleted(key) => controller.observe_namespace(key.name(), None),
            },
            change = self.nodes.changed() => if let Some((key, old)) = change {
                return self.feed_node(key, old, controller);
            },
            change = self.survey.changed() => {
                self.is_surveyed = None;
                let old = std::mem::replace(&mut self.subnets, self.survey.subnets());
                let matters = change.is_some_and(|(key, new)| controller.observe_dependencies(key, new));
                return (matters || old != self.subnets).into();
            }
            objects = self.configuration.next() => {
                (self.objects, self.config) = (Some(objects), None);
            }
        }
        1
    }

    /// The configuration, while every watch that a decision depends on has caught up.
    pub(super) fn config(
        &mut self,
        controller: &mut Controller,
    ) -> Option<(&Objects, &Config, &Subnets)> {
        let addresses_of = |name: &str| {
            self.nodes.objects().get(&Key::new("", name)).map_or(&[][..], |node| &node.addresses)
        };
        let listed = self.namespaces.is_synced()
            && self.nodes.watch().is_synced()
            && controller.has_learnt();
        if !listed {
            self.survey.renew_patience();
            self.is_surveyed = None;
            return None;
        }
        let surveyed =
            *self.is_surveyed.get_or_insert_with(|| self.survey.is_complete(addresses_of));
        // The choice of a pool is for good, and a Service may be applied together with its pool.
        let current = surveyed && !self.configuration.may_be_stale();
        let objects = self.objects.as_ref().filter(|_| current)?;
        if !std::mem::replace(&mut self.has_recalled, true) {
            let usages = objects.pools.iter().flat_map(|pool| &pool.status.usage);
            usages.for_each(|usage| controller.recall(usage));
        }
        let config = self.config.get_or_insert_with(|| {
            // Whether two BGP advertisements conflict depends on the Nodes that they select.
            let nodes: Vec<&Labels> =
                self.nodes.objects().values().map(|node| &node.labels).collect();
            let config = Arc::new(Config::compile(objects, Some(&nodes)));
            controller.configure(config.clone());
            config
        });
        Some((objects, config, &self.subnets))
    }

    fn feed_node(&mut self, key: Key, old: Option<NodeFacts>, controller: &mut Controller) -> u64 {
        let node = self.nodes.objects().get(&key);
        let addresses = node.map(|node| dependencies::of_node(&node.addresses));
        let is_readdressed = controller.observe_dependencies(key, addresses.unwrap_or_default());
        if is_readdressed {
            self.is_surveyed = None;
        }
        if old.as_ref().map(|node| &node.labels) == node.map(|node| &node.labels) {
            return is_readdressed.into();
        }
        self.config = None;
        1
    }
}
