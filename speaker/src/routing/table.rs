//! The routes of all Services, merged for each peer and kept current one Service at a time.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::hash::Hash;
use std::sync::Arc;

use ipnet::IpNet;
use lodestone_bgp::{Attributes, RouteChange};
use lodestone_crds::Key;

use super::Route;

/// The name of a BGPPeer. Cheap to clone.
pub(super) type PeerName = Arc<str>;

#[derive(Debug, Default)]
pub(super) struct Table {
    requests: HashMap<Key, Box<[Request]>>,
    /// For each peer, how many Services ask for a prefix with these attributes. An aggregate or a
    /// shared address has several.
    demand: BTreeMap<PeerName, Demand>,
    /// The routes that may differ from what was last taken.
    touched: BTreeMap<PeerName, BTreeSet<IpNet>>,
    names: HashSet<PeerName>,
    attributes: HashSet<Arc<Attributes>>,
}

type Demand = BTreeMap<(IpNet, Arc<Attributes>), u32>;

/// A route that one Service asks for.
#[derive(Debug, PartialEq)]
pub(super) struct Request {
    pub(super) peer: PeerName,
    pub(super) prefix: IpNet,
    pub(super) attributes: Arc<Attributes>,
}

impl Table {
    /// Replaces a Service's routes.
    pub(super) fn set(&mut self, service: &Key, routes: Vec<Route<'_>>) {
        let request = |route: Route<'_>| Request {
            peer: share(&mut self.names, route.peer.into()),
            prefix: route.prefix,
            attributes: share(&mut self.attributes, Arc::new(route.attributes)),
        };
        let new: Box<[Request]> = routes.into_iter().map(request).collect();
        if *new == *self.requests(service) {
            return;
        }
        new.iter().for_each(|request| self.count(request, 1));
        let old = if new.is_empty() {
            self.requests.remove(service)
        } else {
            self.requests.insert(service.clone(), new)
        };
        old.iter().flatten().for_each(|request| self.count(request, -1));
    }

    pub(super) fn is_empty(&self) -> bool {
        self.requests.is_empty()
    }

    /// A Service's routes, sorted by peer.
    pub(super) fn requests(&self, service: &Key) -> &[Request] {
        self.requests.get(service).map_or(&[], |requests| requests)
    }

    /// Whether a Service has a route that all its Services drain.
    pub(super) fn is_draining(&self, service: &Key) -> bool {
        let asking = self.requests(service).iter().filter(|it| it.attributes.is_draining);
        let mut merged = asking.flat_map(|it| self.merge(&it.peer, [it.prefix]));
        merged.any(|(_, attributes)| attributes.is_some_and(|it| it.is_draining))
    }

    /// The Services that have routes.
    pub(super) fn services(&self) -> impl Iterator<Item = &Key> {
        self.requests.keys()
    }

    /// All of a peer's routes.
    pub(super) fn routes(&self, peer: &str) -> Vec<RouteChange> {
        let asked = self.demand.get(peer).into_iter().flat_map(BTreeMap::keys);
        let mut prefixes: Vec<IpNet> = asked.map(|(prefix, _)| *prefix).collect();
        prefixes.dedup();
        self.merge(peer, prefixes)
    }

    /// For each peer, the routes that may have changed since the last call.
    pub(super) fn take_changes(&mut self) -> Vec<(PeerName, Vec<RouteChange>)> {
        let touched = std::mem::take(&mut self.touched).into_iter();
        touched.map(|(peer, prefixes)| (peer.clone(), self.merge(&peer, prefixes))).collect()
    }

    fn merge(&self, peer: &str, prefixes: impl IntoIterator<Item = IpNet>) -> Vec<RouteChange> {
        let (demand, least) = (self.demand.get(peer), Arc::<Attributes>::default());
        let merged = |prefix: IpNet| {
            let asked = demand?.range((prefix, least.clone())..).map(|(route, _)| route);
            let mut asked = asked.take_while(|route| route.0 == prefix).map(|route| &route.1);
            let mut merged = asked.next()?.clone();
            asked.for_each(|more| Arc::make_mut(&mut merged).merge(more));
            Some(merged)
        };
        prefixes.into_iter().map(|prefix| (prefix, merged(prefix))).collect()
    }

    fn count(&mut self, request: &Request, change: i32) {
        let demand = self.demand.entry(request.peer.clone()).or_default();
        match demand.entry((request.prefix, request.attributes.clone())) {
            Entry::Vacant(first) => {
                first.insert(1);
            }
            Entry::Occupied(last) if *last.get() == 1 && change < 0 => {
                last.remove();
            }
            Entry::Occupied(mut count) => {
                count.insert(count.get().saturating_add_signed(change));
                return;
            }
        }
        if demand.is_empty() {
            self.demand.remove(&request.peer);
        }
        self.touched.entry(request.peer.clone()).or_default().insert(request.prefix);
    }
}

/// Thousands of Services have the same few peers and attributes, so they share one copy of each.
fn share<T: Eq + Hash + ?Sized>(copies: &mut HashSet<Arc<T>>, value: Arc<T>) -> Arc<T> {
    if let Some(shared) = copies.get(&value) {
        return shared.clone();
    }
    copies.retain(|copy| Arc::strong_count(copy) > 1);
    copies.insert(value.clone());
    value
}
