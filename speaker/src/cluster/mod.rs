//! The cluster as a speaker sees it, and the conditions that layer 2 and BGP have in common.
//! Nothing here does I/O, so `lodestone explain` fills a [`Cluster`] just as a speaker does.

mod endpoints;
mod service;
mod sharing;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::sync::Arc;

use lodestone_crds::Key;
use lodestone_crds::config::Excerpt;
use lodestone_crds::objects::NodeFacts;
use lodestone_crds::{Config, Objects, Peer, Pool, names};

use self::endpoints::SliceIndex;
pub use self::endpoints::{Endpoints, Exception, Slice, SliceObject, SliceReader};
pub use self::service::Service;
pub(crate) use self::sharing::Sharers;
use self::sharing::SharingIndex;

/// The name of a Node. Cheap to clone.
pub type NodeName = Arc<str>;

/// The configuration, the Nodes, the speakers' Services and their endpoints.
///
/// Fill it with the `set_` methods, then call [`commit`](Self::commit) before reading it.
#[derive(Debug, Default)]
pub struct Cluster {
    ignore_exclude_label: bool,
    objects: Objects,
    config: Arc<Config>,
    nodes: BTreeMap<NodeName, NodeFacts>,
    services: BTreeMap<Key, Entry>,
    /// The Services that are not the speakers' to announce, but still have their condition, with
    /// their versions.
    stale_conditions: BTreeMap<Key, Box<str>>,
    slices: SliceIndex,
    sharing: SharingIndex,
    needs_compiling: bool,
    changes: Changes,
}

#[derive(Debug)]
struct Entry {
    service: Box<Service>,
    /// The latest configuration with a pool that holds the Service's addresses.
    config: Option<Arc<Config>>,
}

/// What differs since the previous commit.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Changes {
    /// A pool, an advertisement or a peer. Any Service may be affected.
    pub config: bool,
    /// The Nodes that came, went or changed.
    pub nodes: BTreeSet<NodeName>,
    /// The Services that came, went or changed, or whose endpoints or sharers did.
    pub services: BTreeSet<Key>,
}

/// The pool that a Service's addresses are in, and the configuration to announce them by.
#[derive(Clone, Copy, Debug)]
pub struct InPool<'a> {
    /// The pool.
    pub pool: &'a Pool,
    /// Take the advertisements from here. Once a pool is deleted or shrunk the allocator lets its
    /// Services keep their addresses for a while, and this is then the last configuration that
    /// had them, or the allocator's excerpt of that.
    pub config: &'a Config,
}

/// Why a node announces nothing at all.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, thiserror::Error)]
pub enum Barred {
    /// It has the label that excludes it from load balancers.
    #[error(
        "has the label {}; remove it, or start the speakers with --ignore-exclude-lb",
        names::label::EXCLUDE_FROM_LOAD_BALANCERS
    )]
    Excluded,
    /// Its network plugin says that it is not ready.
    #[error("has the condition NetworkUnavailable; check the network plugin there")]
    NetworkUnavailable,
}

impl Cluster {
    /// An empty cluster. `ignore_exclude_label` is the speakers' `--ignore-exclude-lb`.
    pub fn new(ignore_exclude_label: bool) -> Self {
        Self { ignore_exclude_label, ..Self::default() }
    }

    /// The current configuration.
    pub fn config(&self) -> &Config {
        &self.config
    }

    /// Every Node, by name.
    pub fn nodes(&self) -> &BTreeMap<NodeName, NodeFacts> {
        &self.nodes
    }

    /// Every Service, in order of key.
    pub fn services(&self) -> impl ExactSizeIterator<Item = &Service> {
        self.services.values().map(|entry| &*entry.service)
    }

    /// One Service.
    pub fn service(&self, key: &Key) -> Option<&Service> {
        self.services.get(key).map(|entry| &*entry.service)
    }

    /// The Services that are not the speakers' to announce, but still have their condition.
    pub fn stale_conditions(&self) -> impl Iterator<Item = &Key> {
        self.stale_conditions.keys()
    }

    /// The version of a Service that is one of those.
    pub fn stale_version(&self, key: &Key) -> Option<&str> {
        self.stale_conditions.get(key).map(|version| &**version)
    }

    /// A Service's usable endpoints.
    pub fn endpoints(&self, service: &Key) -> Endpoints<'_> {
        self.slices.endpoints(service)
    }

    /// `None` when no one pool holds all of the Service's addresses; it is then not announced.
    pub fn pool_of(&self, service: &Key) -> Option<InPool<'_>> {
        let entry = self.services.get(service)?;
        let config = entry.config.as_deref()?;
        Some(InPool { pool: config.pool_of_all(&entry.service.addresses)?, config })
    }

    /// `None` unless BGP's Service selectors tell the Services on an address apart.
    pub(crate) fn sharers(&self, address: IpAddr) -> Option<&Sharers> {
        self.sharing.get(address)
    }

    /// Why a node may announce nothing, if so.
    pub fn barred(&self, node: &NodeFacts) -> Option<Barred> {
        if node.network_unavailable {
            return Some(Barred::NetworkUnavailable);
        }
        node.is_excluded(self.ignore_exclude_label).then_some(Barred::Excluded)
    }

    /// Replaces the configuration objects.
    pub fn set_objects(&mut self, objects: Objects) {
        self.objects = objects;
        self.needs_compiling = true;
    }

    /// Replaces or removes a Node.
    pub fn set_node(&mut self, name: &str, node: Option<NodeFacts>) {
        // Some annotations change all the time, and only those that a peer names matter.
        if let (Some(old), Some(new)) = (self.nodes.get_mut(name), &node) {
            let mut keys = self.config.peers.iter().flat_map(Peer::node_keys);
            if keys.all(|key| old.annotations.get(key) == new.annotations.get(key)) {
                old.annotations.clone_from(&new.annotations);
            }
        }
        let old = self.nodes.get(name);
        if old == node.as_ref() {
            return;
        }
        self.needs_compiling |=
            old.map(|node| &node.labels) != node.as_ref().map(|node| &node.labels);
        let name = NodeName::from(name);
        self.changes.nodes.insert(name.clone());
        match node {
            Some(node) => self.nodes.insert(name, node),
            None => self.nodes.remove(&name),
        };
    }

    /// Replaces or removes a Service.
    pub fn set_service(&mut self, key: Key, service: Option<Service>) {
        if self.service(&key) == service.as_ref() {
            return;
        }
        let old = self.services.remove(&key);
        self.sharing.replace(&key, old.as_ref().map(|old| &*old.service), service.as_ref());
        if let Some(service) = service {
            let config = old
                .filter(|old| old.service.addresses == service.addresses)
                .and_then(|old| old.config);
            let service = Box::new(Service { key: key.clone(), ..service });
            self.services.insert(key.clone(), Entry { service, config });
        }
        self.changes.services.insert(key);
    }

    /// Notes the version at which a Service has a stale condition, or that it has none.
    pub fn set_stale_version(&mut self, key: &Key, version: Option<Box<str>>) {
        if self.stale_version(key) == version.as_deref() {
            return;
        }
        match version {
            Some(version) => self.stale_conditions.insert(key.clone(), version),
            None => self.stale_conditions.remove(key),
        };
        self.changes.services.insert(key.clone());
    }

    /// Replaces or removes an EndpointSlice.
    pub fn set_slice(&mut self, key: Key, slice: Option<Slice>) {
        let affected = self.slices.set(key, slice);
        self.changes
            .services
            .extend(affected.filter(|service| self.services.contains_key(service)));
    }

    /// Says where a Service's endpoints count otherwise than their conditions have it.
    pub fn set_exception(&mut self, key: &Key, exception: Option<Exception>) {
        if self.slices.set_exception(key, exception) {
            self.changes.services.insert(key.clone());
        }
    }

    /// Whether a commit would have something to say.
    pub fn has_changes(&self) -> bool {
        !self.changes.is_empty()
    }

    /// Brings what is derived up to date, and says what has changed.
    pub fn commit(&mut self) -> Changes {
        let mut changes = std::mem::take(&mut self.changes);
        let recompiled = std::mem::take(&mut self.needs_compiling) && self.compile(&mut changes);
        let mut excerpts = BTreeMap::new();
        let mut place = |entry: &mut Entry| {
            if self.config.pool_of_all(&entry.service.addresses).is_some() {
                entry.config = Some(self.config.clone());
            } else if let (None, Some(text)) = (&entry.config, &entry.service.kept) {
                let compile = || serde_json::from_str::<Excerpt>(text)?.compile().map(Arc::new);
                entry.config =
                    excerpts.entry(text.clone()).or_insert_with(|| compile().ok()).clone();
            }
        };
        if recompiled {
            self.services.values_mut().for_each(place);
        } else {
            for key in &changes.services {
                self.services.get_mut(key).map(&mut place);
            }
        }
        changes.services.extend(self.sharing.commit(recompiled, |key| {
            let Entry { service, config } = self.services.get(key)?;
            Some((service, config.as_ref().unwrap_or(&self.config)))
        }));
        changes
    }

    /// Returns whether the result differs, if only in a verdict.
    fn compile(&mut self, changes: &mut Changes) -> bool {
        let labels: Vec<_> = self.nodes.values().map(|node| &node.labels).collect();
        let (new, old) = (Config::compile(&self.objects, Some(&labels)), &*self.config);
        if new == *old {
            return false;
        }
        changes.config = new.pools != old.pools
            || new.l2_advertisements != old.l2_advertisements
            || new.bgp_advertisements != old.bgp_advertisements
            || new.peers != old.peers;
        self.config = Arc::new(new);
        true
    }
}

impl Changes {
    /// Whether nothing has changed.
    pub fn is_empty(&self) -> bool {
        !self.config && self.nodes.is_empty() && self.services.is_empty()
    }
}
