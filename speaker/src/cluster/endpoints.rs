//! Where a Service's Pods run, from its EndpointSlices.

use std::collections::{HashMap, HashSet};

use lodestone_crds::Key;
use serde::Deserialize;

use super::NodeName;

/// The usable endpoints of one Service, by node.
///
/// Endpoints that are terminating but still serve count only while none is ready.
#[derive(Clone, Copy, Debug)]
pub struct Endpoints<'a>(&'a [(Key, Hosts)]);

impl<'a> Endpoints<'a> {
    /// Whether there is a usable endpoint anywhere.
    pub fn any(self) -> bool {
        !self.0.is_empty()
    }

    /// Whether `node` hosts a usable endpoint.
    pub fn on(self, node: &str) -> bool {
        self.usable().any(|hosts| hosts.nodes.binary_search_by(|name| (**name).cmp(node)).is_ok())
    }

    /// The nodes that host a usable endpoint. One that appears in several slices is repeated.
    pub fn nodes(self) -> impl Iterator<Item = &'a NodeName> {
        self.usable().flat_map(|hosts| &hosts.nodes)
    }

    fn usable(self) -> impl Iterator<Item = &'a Hosts> {
        let some_ready = self.0.iter().any(|(_, hosts)| hosts.ready);
        self.0.iter().map(|(_, hosts)| hosts).filter(move |hosts| hosts.ready == some_ready)
    }
}

/// An EndpointSlice that has a usable endpoint.
#[derive(Clone, Debug, PartialEq)]
pub struct Slice {
    service: Key,
    hosts: Hosts,
}

/// The nodes, sorted, of a slice's ready endpoints, or of its terminating ones if none is ready.
#[derive(Clone, Debug, PartialEq)]
struct Hosts {
    ready: bool,
    nodes: Box<[NodeName]>,
}

/// Trims EndpointSlices so that they share one copy of each node's name.
#[derive(Debug, Default)]
pub struct SliceReader {
    names: HashSet<NodeName>,
}

impl SliceReader {
    /// `None` for a slice that belongs to no Service or has no usable endpoint.
    pub fn read(&mut self, object: SliceObject) -> Option<Slice> {
        let service = Key::new(&object.metadata.namespace, &object.metadata.labels.service?);
        let mut endpoints = object.endpoints?;
        let is_ready = |endpoint: &Endpoint| endpoint.conditions.ready != Some(false);
        let ready = endpoints.iter().any(is_ready);
        endpoints.retain(|endpoint| {
            if ready { is_ready(endpoint) } else { endpoint.conditions.serving == Some(true) }
        });
        if endpoints.is_empty() {
            return None;
        }
        let mut nodes: Vec<_> = endpoints
            .iter()
            .filter_map(|endpoint| endpoint.node_name.as_deref())
            .map(|name| self.share(name))
            .collect();
        nodes.sort_unstable();
        nodes.dedup();
        Some(Slice { service, hosts: Hosts { ready, nodes: nodes.into() } })
    }

    fn share(&mut self, name: &str) -> NodeName {
        if let Some(shared) = self.names.get(name) {
            return shared.clone();
        }
        if self.names.len() == self.names.capacity() {
            self.names.retain(|name| NodeName::strong_count(name) > 1);
        }
        let shared = NodeName::from(name);
        self.names.insert(shared.clone());
        shared
    }
}

/// The slices of all Services, since any Service may become a LoadBalancer.
#[derive(Debug, Default)]
pub(super) struct SliceIndex {
    by_service: HashMap<Key, Vec<(Key, Hosts)>>,
    service_of: HashMap<Key, Key>,
}

impl SliceIndex {
    pub(super) fn endpoints(&self, service: &Key) -> Endpoints<'_> {
        Endpoints(self.by_service.get(service).map_or(&[], Vec::as_slice))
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
    metadata: Metadata,
    endpoints: Option<Vec<Endpoint>>,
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
    fn only_a_change_of_nodes_or_of_owner_is_a_change() {
        let mut index = SliceIndex::default();
        assert_eq!(set(&mut index, "one", "web", json!([{"nodeName": "a"}])), ["web"]);
        assert_eq!(
            set(&mut index, "one", "web", json!([{"nodeName": "a"}, {"nodeName": "a"}])),
            [""; 0]
        );
        assert_eq!(set(&mut index, "one", "api", json!([{"nodeName": "a"}])), ["web", "api"]);
    }
}
