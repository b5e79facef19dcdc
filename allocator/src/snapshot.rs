//! The allocator's decisions on objects that were read once.
#![expect(clippy::disallowed_methods, reason = "any instant will do, since no time passes")]

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use k8s_openapi::api::core::v1 as core;
use lodestone_crds::objects::NodeFacts;
use lodestone_crds::service::Classes;
use lodestone_crds::{Config, Key, Labels};

use crate::control::report;
use crate::plan::{Clash, Decision, Planner, Tenancy};
use crate::service::{Role, Service};

/// Everything but the configuration that decides who gets which address.
#[derive(Clone, Debug)]
pub struct Snapshot {
    services: Vec<Service>,
    namespaces: Vec<(Key, Labels)>,
    nodes: Vec<(Key, Vec<IpAddr>)>,
}

impl Snapshot {
    /// `services` are all of the cluster's, of every type and class.
    pub fn new(
        classes: &Classes,
        services: &[core::Service],
        namespaces: &[core::Namespace],
        nodes: &[NodeFacts],
    ) -> Self {
        let labels = |namespace: &core::Namespace| {
            (Key::of(namespace), namespace.metadata.labels.clone().unwrap_or_default())
        };
        let addresses = |node: &NodeFacts| (Key::new("", &node.name), node.addresses.clone());
        Self {
            services: services.iter().filter_map(|s| Service::trim(s, classes)).collect(),
            namespaces: namespaces.iter().map(labels).collect(),
            nodes: nodes.iter().map(addresses).collect(),
        }
    }

    /// What the allocator would write next to each Service that it serves.
    pub fn decisions(&self, config: &Config) -> BTreeMap<Key, Decision> {
        let mut planner = self.planner(config, Duration::from_secs(1));
        planner.settle(Instant::now());
        decisions(&planner)
    }

    /// Where each Service that it serves would end up, once the release delay has passed.
    pub fn outcome(&self, config: &Config) -> BTreeMap<Key, Decision> {
        let mut planner = self.planner(config, Duration::ZERO);
        let mut losses = BTreeMap::new();
        loop {
            let mut written = BTreeMap::new();
            for key in planner.settle(Instant::now()) {
                let Some(entry) = planner.entry(&key) else { continue };
                let Some(status) = report::change(entry, Timestamp::UNIX_EPOCH) else { continue };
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
        let mut holders = BTreeMap::<_, BTreeMap<_, _>>::new();
        for service in self.services.iter().filter(|it| !matches!(it.role, Role::Other(_))) {
            for &address in &service.status.addresses {
                holders.entry(address).or_default().insert(&service.key, &*service.tenancy);
            }
        }
        // Other load balancers have rules of their own for sharing.
        let is_wrong = |ours: &Tenancy, theirs: &Tenancy| {
            let is_fatal = |clash: Clash| clash.evicts() || clash == Clash::ForeignClass;
            *ours != Tenancy::Foreign && ours.clash(theirs).is_some_and(is_fatal)
        };
        holders.retain(|_, all| {
            all.iter()
                .any(|(a, ours)| all.iter().any(|(b, theirs)| a != b && is_wrong(ours, theirs)))
        });
        let keys = |all: BTreeMap<&Key, _>| all.into_keys().cloned().collect();
        holders.into_iter().map(|(address, all)| (address, keys(all))).collect()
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
        for (key, addresses) in &self.nodes {
            planner.observe_node(key.clone(), addresses.clone());
        }
        planner.observe_all(self.services.iter().cloned());
        planner
    }
}

fn decisions(planner: &Planner) -> BTreeMap<Key, Decision> {
    let decided = planner.entries().filter_map(|e| Some((&e.service.key, e.decision.as_ref()?)));
    decided.map(|(key, decision)| (key.clone(), decision.clone())).collect()
}
