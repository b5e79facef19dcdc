//! What a host serves, and its record in the state directory.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::net::IpAddr;
use std::path::PathBuf;

use lodestone_crds::Family;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::nodes::Backend;
use crate::programs::{Failure, replace};
use crate::service::{Service, Socket};
use crate::settings::Settings;

/// Services by `namespace/name`.
pub(crate) type Services = BTreeMap<String, Service>;

/// Everything from the cluster that a host needs in order to serve.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
pub(crate) struct Snapshot {
    pub(crate) services: Services,
    pub(crate) nodes: BTreeMap<Family, Vec<Backend>>,
    /// The addresses that each Service keeps only because it had them under version 0.1, which
    /// asked for no grant and no list.
    #[serde(default)]
    pub(crate) inherited: BTreeMap<String, BTreeSet<IpAddr>>,
    pub(crate) cluster_id: Option<String>,
}

impl Snapshot {
    /// What this host served last, or else nothing.
    pub(crate) fn load(settings: &Settings) -> Self {
        let record = fs::read_to_string(record(settings)).ok();
        record.as_deref().and_then(Self::parse).unwrap_or_default()
    }

    pub(crate) fn parse(record: &str) -> Option<Self> {
        let record: Value = serde_json::from_str(record).ok()?;
        let mut snapshot = Self::deserialize(&record).ok()?;
        if record.get("inherited").is_none() {
            let services = snapshot.services.iter();
            snapshot.inherited = services.map(|(key, it)| (key.clone(), it.addresses())).collect();
        }
        Some(snapshot)
    }

    pub(crate) fn save(&self, settings: &Settings) -> Result<(), Failure> {
        replace(&record(settings), json!(self).to_string())
    }

    /// The same, but for its Services.
    pub(crate) fn with(&self, services: Services) -> Self {
        let (nodes, inherited) = (self.nodes.clone(), self.inherited.clone());
        Self { services, nodes, inherited, cluster_id: self.cluster_id.clone() }
    }

    pub(crate) fn addresses(&self) -> BTreeSet<IpAddr> {
        self.services.values().flat_map(Service::addresses).collect()
    }

    pub(crate) fn sockets(&self) -> impl Iterator<Item = Socket> {
        self.services.values().flat_map(Service::sockets)
    }
}

fn record(settings: &Settings) -> PathBuf {
    settings.directory().join("served.json")
}
