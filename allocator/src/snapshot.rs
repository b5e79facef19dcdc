//! The allocator's decisions on objects that were read once.
#![expect(clippy::disallowed_methods, reason = "any instant will do, since no time passes")]

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use k8s_openapi::api::core::v1 as core;
use lodestone_crds::ignored::Ignored;
use lodestone_crds::kinds::Usage;
use lodestone_crds::objects::NodeFacts;
use lodestone_crds::service::Classes;
use lodestone_crds::{Config, ConfigurationState, IPAddressPool, Key, Labels};

use crate::control::report;
use crate::dependencies::{self, ApiServerEntry, Dependencies};
use crate::plan::{Decision, Planner};
use crate::service::Service;

/// Everything but the configuration that decides who gets which address.
#[derive(Clone, Debug)]
pub struct Snapshot {
    services: Vec<Service>,
    namespaces: Vec<(Key, Labels)>,
    dependencies: Dependencies,
    /// As the pools' statuses have it.
    usages: Vec<Usage>,
}

/// The objects that a [`Snapshot`] is taken of.
#[derive(Clone, Copy, Debug, Default)]
pub struct Observed<'a> {
    /// All of the cluster's, of every type and class.
    pub services: &'a [core::Service],
    pub namespaces: &'a [core::Namespace],
    pub nodes: &'a [NodeFacts],
    /// The speakers' reports.
    pub states: &'a [ConfigurationState],
    pub api_server: &'a [ApiServerEntry],
    /// Only their statuses are read.
    pub pools: &'a [IPAddressPool],
}

impl Snapshot {
    pub fn new(classes: &Classes, observed: Observed<'_>) -> Self {
        let Observed { services, namespaces, nodes, states, api_server, pools } = observed;
        let labels = |namespace: &core::Namespace| {
            (Key::of(namespace), namespace.metadata.labels.clone().unwrap_or_default())
        };
        let networks = states.iter().flat_map(|state| &state.status.network);
        let dependencies = (nodes.iter().flat_map(|node| dependencies::of_node(&node.addresses)))
            .chain(networks.flat_map(dependencies::of_network))
            .chain(api_server.iter().flat_map(ApiServerEntry::dependencies));
        Self {
            services: services.iter().filter_map(|s| Service::trim(s, classes)).collect(),
            namespaces: namespaces.iter().map(labels).collect(),
            dependencies: dependencies.collect(),
            usages: pools.iter().filter_map(|pool| pool.status.usage.clone()).collect(),
        }
    }

    /// How much of each pool is in use, in the order of the pools.
    pub fn usages(&self, config: &Config) -> Vec<Usage> {
        let planner = self.planner(config, Duration::ZERO);
        config.pools.iter().map(|pool| planner.usage(pool)).collect()
    }

    /// What the allocator would write next to each Service that it serves.
    pub fn decisions(&self, config: &Config) -> BTreeMap<Key, Decision> {
        let mut planner = self.planner(config, Duration::from_secs(1));
        planner.settle(Instant::now(), Timestamp::now());
        decisions(&planner)
    }

    /// Where each Service that it serves would end up, once the release delay has passed.
    pub fn outcome(&self, config: &Config) -> BTreeMap<Key, Decision> {
        let mut planner = self.planner(config, Duration::ZERO);
        let mut losses = BTreeMap::new();
        loop {
            let mut written = BTreeMap::new();
            for key in planner.settle(Instant::now(), Timestamp::now()) {
                let Some(entry) = planner.entry(&key) else { continue };
                let Some(status) = report::change(&planner, entry, Timestamp::now()) else {
                    continue;
                };
                if let Some(loss) = entry.decision.as_ref().and_then(|d| d.loss.clone()) {
                    losses.insert(key.clone(), loss);
                }
                written.insert(key, Service { status, ..entry.service.clone() });
            }
            if written.is_empty() {
                break;
            }
            written.into_values().for_each(|service| planner.observe(service));
        }
        let mut decisions = decisions(&planner);
        decisions.iter_mut().for_each(|(key, decision)| decision.loss = losses.remove(key));
        decisions
    }

    /// The addresses whose holders may not all keep them, each with those holders.
    pub fn duplicates(&self) -> BTreeMap<IpAddr, Vec<Key>> {
        self.planner(&Config::default(), Duration::ZERO).duplicates()
    }

    /// The requests that have no effect, for each Service that has any.
    pub fn ignored(&self) -> BTreeMap<Key, Vec<Ignored>> {
        if self.services.iter().all(|service| service.ignored.is_empty()) {
            return BTreeMap::new();
        }
        let planner = self.planner(&Config::default(), Duration::ZERO);
        let of = |it: &Service| (it.key.clone(), Vec::from_iter(planner.ignored(it).cloned()));
        self.services.iter().map(of).filter(|(_, ignored)| !ignored.is_empty()).collect()
    }

    fn planner(&self, config: &Config, release_delay: Duration) -> Planner {
        let mut planner = Planner::new(release_delay);
        planner.configure(Arc::new(config.clone()));
        // No Namespace can arrive later, so one that is missing counts as unlabelled.
        for service in &self.services {
            planner.observe_namespace(service.key.namespace(), Some(Labels::new()));
        }
        for (key, labels) in &self.namespaces {
            planner.observe_namespace(key.name(), Some(labels.clone()));
        }
        planner.observe_dependencies(Key::new("", "all"), self.dependencies.clone());
        self.services.iter().for_each(|service| planner.observe(service.clone()));
        self.usages.iter().for_each(|usage| planner.recall(usage));
        planner
    }
}

fn decisions(planner: &Planner) -> BTreeMap<Key, Decision> {
    let decided = planner.entries().filter_map(|e| Some((&e.service.key, e.decision.as_ref()?)));
    decided.map(|(key, decision)| (key.clone(), decision.clone())).collect()
}
