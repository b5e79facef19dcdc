//! Where a Service's Pods run, from its EndpointSlices.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use lodestone_crds::Key;
use serde::Deserialize;

use super::NodeName;

/// The endpoints of one Service that serve, by node.
///
/// The ready ones are *usable*. Those that are terminating are usable only while none is ready.
#[derive(Clone, Copy, Debug)]
pub struct Endpoints<'a> {
    slices: &'a [(Key, Hosts)],
    exception: Option<&'a Exception>,
}

/// What a speaker knows better of its own node's endpoints.
#[derive(Clone, Debug, PartialEq)]
pub enum Exception {
    /// They are ready, but the node's proxy does not serve them yet.
    NotYet(NodeName),
    /// They are terminating, but no other node can take over yet.
    Still(NodeName),
}

impl<'a> Endpoints<'a> {
    /// Whether there is a usable endpoint anywhere.
    pub fn any(self) -> bool {
        !self.slices.is_empty()
    }

    /// Whether `node` hosts a usable endpoint.
    pub fn on(self, node: &str) -> bool {
        self.hosts().any(|hosts| {
            hosts.ready.binary_search_by(|it| (***it).cmp(node)).is_ok() && self.counts_ready(node)
                || hosts.terminating.iter().any(|(it, _)| ***it == *node)
                    && self.counts_terminating(node)
        })
    }

    /// The nodes that host a usable endpoint. Here and below, a node may be repeated.
    pub fn nodes(self) -> impl Iterator<Item = &'a NodeName> {
        let ready = self.ready().filter(move |node| self.counts_ready(node));
        ready.chain(self.terminating().filter(move |node| self.counts_terminating(node)))
    }

    /// The nodes that host a ready endpoint.
    pub fn ready(self) -> impl Iterator<Item = &'a NodeName> {
        self.hosts().flat_map(|hosts| &hosts.ready).map(Arc::as_ref)
    }

    /// How many ready endpoints `node` hosts in the family of an address.
    pub fn ready_for(self, address: IpAddr, node: &str) -> usize {
        let in_family = self.hosts().filter(|hosts| hosts.is_ipv6 == address.is_ipv6());
        in_family
            .flat_map(|hosts| &hosts.ready)
            .map(Arc::as_ref)
            .filter(|it| ***it == *node)
            .count()
    }

    /// The nodes that host an endpoint that is terminating and still serves.
    pub fn terminating(self) -> impl Iterator<Item = &'a NodeName> {
        self.hosts().flat_map(|hosts| &hosts.terminating).map(|(node, _)| node.as_ref())
    }

    /// The TCP ports of such endpoints on a node.
    pub fn terminating_ports(self, node: &str) -> impl Iterator<Item = SocketAddr> {
        let all = self.hosts().flat_map(|hosts| &hosts.terminating);
        all.filter(move |(it, _)| ***it == *node).filter_map(|&(_, port)| port)
    }

    fn counts_ready(self, node: &str) -> bool {
        !matches!(self.exception, Some(Exception::NotYet(own)) if **own == *node)
    }

    fn counts_terminating(self, node: &str) -> bool {
        match self.exception {
            Some(Exception::NotYet(own)) => **own != *node,
            Some(Exception::Still(own)) if **own == *node => true,
            _ => !self.hosts().any(|hosts| hosts.has_ready),
        }
    }

    fn hosts(self) -> impl Iterator<Item = &'a Hosts> {
        self.slices.iter().map(|(_, hosts)| hosts)
    }
}

/// An EndpointSlice that has an endpoint that serves.
#[derive(Clone, Debug, PartialEq)]
pub struct Slice {
    service: Key,
    hosts: Hosts,
}

/// The nodes of a slice's endpoints, sorted.
#[derive(Clone, Debug, PartialEq)]
struct Hosts {
    is_ipv6: bool,
    /// That may be an endpoint on no node.
    has_ready: bool,
    /// Once for each endpoint.
    ready: Box<[SharedName]>,
    /// Those that have no ready one in this slice: each alone, and with each of its endpoints' TCP ports.
    terminating: Box<[(SharedName, Option<SocketAddr>)]>,
}

/// Half the size of a [`NodeName`], and there is one for every endpoint in the cluster.
type SharedName = Arc<NodeName>;

/// Trims EndpointSlices so that they share one copy of each node's name.
#[derive(Debug, Default)]
pub struct SliceReader {
    names: HashMap<NodeName, SharedName>,
}

impl SliceReader {
    /// `None` for a slice that belongs to no Service or has no endpoint that serves.
    pub fn read(&mut self, object: SliceObject) -> Option<Slice> {
        let service = Key::new(&object.metadata.namespace, &object.metadata.labels.service?);
        let (ready, mut terminating): (Vec<_>, Vec<_>) =
            object.endpoints?.into_iter().partition(|it| it.conditions.ready != Some(false));
        terminating.retain(|endpoint| endpoint.conditions.serving == Some(true));
        let has_ready = !ready.is_empty();
        if !has_ready && terminating.is_empty() {
            return None;
        }
        let names = ready.iter().filter_map(|endpoint| endpoint.node_name.as_deref());
        let mut ready = Box::from_iter(names.map(|name| self.share(name)));
        ready.sort_unstable();
        let ports = object.ports.iter().flatten().filter(|port| port.protocol == "TCP");
        let ports =
            Vec::from_iter(ports.filter_map(|it| u16::try_from(it.port?).ok()).take(MOST_PORTS));
        let mut leaving = BTreeSet::new();
        for Endpoint { node_name, addresses, .. } in &terminating {
            let has_none_ready =
                |node: &&str| ready.binary_search_by(|it| (***it).cmp(node)).is_err();
            let Some(node) = node_name.as_deref().filter(has_none_ready) else { continue };
            let (node, address) =
                (self.share(node), addresses.first().and_then(|it| it.parse().ok()));
            let servers = ports.iter().map(|&port| Some(SocketAddr::new(address?, port)));
            leaving.extend(servers.chain([None]).map(|server| (node.clone(), server)));
        }
        let terminating = leaving.into_iter().collect();
        let is_ipv6 = object.address_type == "IPv6";
        let hosts = Hosts { is_ipv6, has_ready, ready, terminating };
        Some(Slice { service, hosts })
    }

    fn share(&mut self, name: &str) -> SharedName {
        if let Some(shared) = self.names.get(name) {
            return shared.clone();
        }
        if self.names.len() == self.names.capacity() {
            self.names.retain(|_, shared| Arc::strong_count(shared) > 1);
        }
        let name = NodeName::from(name);
        self.names.entry(name.clone()).or_insert(name.into()).clone()
    }
}

const MOST_PORTS: usize = 8;

/// The slices of all Services, since any Service may become a LoadBalancer.
#[derive(Debug, Default)]
pub(super) struct SliceIndex {
    by_service: HashMap<Key, Vec<(Key, Hosts)>>,
    service_of: HashMap<Key, Key>,
    exceptions: BTreeMap<Key, Exception>,
}

impl SliceIndex {
    pub(super) fn endpoints(&self, service: &Key) -> Endpoints<'_> {
        Endpoints {
            slices: self.by_service.get(service).map_or(&[], Vec::as_slice),
            exception: self.exceptions.get(service),
        }
    }

    /// Returns whether that is a change.
    pub(super) fn set_exception(&mut self, service: &Key, exception: Option<Exception>) -> bool {
        let old = self.exceptions.remove(service);
        let has_changed = old != exception;
        self.exceptions.extend(exception.map(|exception| (service.clone(), exception)));
        has_changed
    }

    /// Replaces or removes a slice, and returns the Services whose endpoints that changed.
    pub(super) fn set(
        &mut self,
        key: Key,
        slice: Option<Slice>,
    ) -> impl Iterator<Item = Key> + use<> {
        let old = self.remove(&key);
        let services = if old == slice {
            [None, None]
        } else {
            [&old, &slice].map(|slice| Some(slice.as_ref()?.service.clone()))
        };
        if let Some(Slice { service, hosts }) = slice {
            self.service_of.insert(key.clone(), service.clone());
            self.by_service
                .entry(service)
                .or_insert_with(|| Vec::with_capacity(1))
                .push((key, hosts));
        }
        services.into_iter().flatten()
    }

    fn remove(&mut self, key: &Key) -> Option<Slice> {
        let service = self.service_of.remove(key)?;
        let slices = self.by_service.get_mut(&service)?;
        let (_, hosts) = slices.swap_remove(slices.iter().position(|(name, _)| name == key)?);
        if slices.is_empty() {
            self.by_service.remove(&service);
        }
        Some(Slice { service, hosts })
    }
}

/// The fields of an EndpointSlice that [`SliceReader`] reads.
#[derive(Debug, Deserialize)]
pub struct SliceObject {
    #[serde(rename = "addressType", default)]
    address_type: String,
    metadata: Metadata,
    endpoints: Option<Vec<Endpoint>>,
    ports: Option<Vec<Port>>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
struct Port {
    protocol: String,
    port: Option<i32>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
struct Metadata {
    namespace: String,
    labels: Labels,
}

#[derive(Debug, Default, Deserialize)]
struct Labels {
    #[serde(rename = "kubernetes.io/service-name")]
    service: Option<String>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Endpoint {
    addresses: Vec<String>,
    node_name: Option<String>,
    conditions: Conditions,
}

#[derive(Debug, Default, Deserialize)]
struct Conditions {
    ready: Option<bool>,
    serving: Option<bool>,
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn set(index: &mut SliceIndex, name: &str, service: &str, endpoints: Value) -> Vec<String> {
        let object = json!({"metadata": {"namespace": "shop", "labels": {"kubernetes.io/service-name": service}}, "endpoints": endpoints});
        let slice = SliceReader::default().read(serde_json::from_value(object).unwrap());
        index.set(Key::new("shop", name), slice).map(|key| key.name().to_owned()).collect()
    }

    #[test]
    fn terminating_endpoints_count_only_while_none_is_ready() {
        let (mut index, web) = (SliceIndex::default(), Key::new("shop", "web"));
        set(
            &mut index,
            "old",
            "web",
            json!([{"nodeName": "a", "conditions": {"ready": false, "serving": true}}]),
        );
        assert!(index.endpoints(&web).on("a"));
        set(
            &mut index,
            "new",
            "web",
            json!([{"nodeName": "b"}, {"nodeName": "c", "conditions": {"ready": false}}]),
        );
        assert_eq!(
            ["a", "b", "c"].map(|node| index.endpoints(&web).on(node)),
            [false, true, false]
        );
        set(&mut index, "new", "web", Value::Null);
        assert!(index.endpoints(&web).on("a"));
        set(&mut index, "old", "web", json!([{"nodeName": "a", "conditions": {"ready": false}}]));
        assert!(!index.endpoints(&web).any());
    }

    #[test]
    fn an_endpoint_outside_the_cluster_is_usable_but_on_no_node() {
        let mut index = SliceIndex::default();
        set(&mut index, "one", "web", json!([{}]));
        let endpoints = index.endpoints(&Key::new("shop", "web"));
        assert_eq!((endpoints.any(), endpoints.nodes().count()), (true, 0));
    }

    #[test]
    fn only_a_change_of_nodes_of_their_counts_or_of_owner_is_a_change() {
        let mut index = SliceIndex::default();
        let on = |nodes: &[&str]| Value::from_iter(nodes.iter().map(|it| json!({"nodeName": it})));
        assert_eq!(set(&mut index, "one", "web", on(&["a", "b"])), ["web"]);
        assert_eq!(set(&mut index, "one", "web", on(&["b", "a"])), [""; 0]);
        assert_eq!(set(&mut index, "one", "web", on(&["a", "b", "a"])), ["web", "web"]);
        assert_eq!(set(&mut index, "one", "api", json!([{"nodeName": "a"}])), ["web", "api"]);
    }
}
