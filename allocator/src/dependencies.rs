//! The addresses that the cluster itself depends on.

use std::collections::BTreeMap;
use std::fmt;
use std::net::IpAddr;

use ipnet::IpNet;
use k8s_openapi::api::core::v1::ConfigMap;
use k8s_openapi::api::discovery::v1::EndpointSlice;
use kube::config::Kubeconfig;
use lodestone_crds::reports::Network;
use lodestone_runtime::Source;
use serde::Deserialize;

/// What an address is to the cluster.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Dependency {
    /// A node's own.
    Node,
    /// The next hop of a node's default route.
    Gateway,
    /// An endpoint of the API server, or the address in front of those.
    ApiServer,
    /// The first of a node's subnet. In IPv6 that is its routers' anycast address (RFC 4291 2.6.1).
    Network,
    /// The last of a node's IPv4 subnet.
    Broadcast,
}

pub(crate) type Dependencies = Vec<(IpAddr, Dependency)>;

/// An object that says where the API server is: either of [`Self::sources`].
#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct ApiServerEntry {
    endpoints: Option<Vec<Endpoint>>,
    data: Option<BTreeMap<String, String>>,
}

#[derive(Debug, Deserialize)]
struct Endpoint {
    addresses: Vec<String>,
}

impl ApiServerEntry {
    /// The endpoints of the Service `kubernetes`, and the kubeconfig that nodes join by.
    pub fn sources() -> [Source; 2] {
        [
            Source::namespaced::<EndpointSlice>("default").named("kubernetes"),
            Source::namespaced::<ConfigMap>("kube-public").named("cluster-info"),
        ]
    }

    pub(crate) fn dependencies(&self) -> Dependencies {
        let endpoints = self.endpoints.iter().flatten().flat_map(|it| &it.addresses);
        let endpoints = endpoints.filter_map(|text| text.parse().ok());
        let kubeconfig = self.data.as_ref().and_then(|data| data.get("kubeconfig"));
        let kubeconfig = kubeconfig.and_then(|text| Kubeconfig::from_yaml(text).ok());
        let servers = kubeconfig.into_iter().flat_map(|it| it.clusters).filter_map(|named| {
            let server: http::Uri = named.cluster?.server?.parse().ok()?;
            server.host()?.trim_matches(['[', ']']).parse().ok()
        });
        endpoints.chain(servers).map(|address| (address, Dependency::ApiServer)).collect()
    }
}

pub(crate) fn of_node(addresses: &[IpAddr]) -> Dependencies {
    addresses.iter().map(|address| (*address, Dependency::Node)).collect()
}

pub(crate) fn of_network(network: &Network) -> Dependencies {
    let mut all = Vec::from_iter(network.gateways.iter().map(|it| (*it, Dependency::Gateway)));
    all.append(&mut of_node(&network.addresses));
    for subnet in &network.subnets {
        // Both addresses of a /31 or a /127 are for hosts (RFC 3021, RFC 6164).
        if subnet.prefix_len() + 1 < subnet.max_prefix_len() {
            all.push((subnet.network(), Dependency::Network));
            if matches!(subnet, IpNet::V4(_)) {
                all.push((subnet.broadcast(), Dependency::Broadcast));
            }
        }
    }
    all
}

impl fmt::Display for Dependency {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Node => "a node's own address",
            Self::Gateway => "a node's default gateway",
            Self::ApiServer => "an address of the API server",
            Self::Network => "the network address of a node's subnet",
            Self::Broadcast => "the broadcast address of a node's subnet",
        })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    fn addresses(dependencies: Dependencies) -> Vec<String> {
        dependencies.into_iter().map(|(address, _)| address.to_string()).collect()
    }

    #[test]
    fn a_subnet_has_its_ends_unless_it_is_a_point_to_point_link() {
        let subnets = ["192.0.2.0/25", "198.51.100.0/31", "2001:db8::/64", "2001:db8:1::/127"];
        let network = from_value(json!({"gateways": ["192.0.2.1"], "subnets": subnets})).unwrap();
        let expected = ["192.0.2.1", "192.0.2.0", "192.0.2.127", "2001:db8::"];
        assert_eq!(addresses(of_network(&network)), expected);
    }

    #[test]
    fn the_api_server_is_at_its_endpoints_and_where_nodes_join() {
        let read = |object| addresses(from_value::<ApiServerEntry>(object).unwrap().dependencies());
        assert_eq!(read(json!({"endpoints": [{"addresses": ["192.0.2.2"]}]})), ["192.0.2.2"]);
        let joining = |server: &str| {
            let kubeconfig = format!("clusters:\n- name: ''\n  cluster:\n    server: {server}\n");
            read(json!({"data": {"kubeconfig": kubeconfig}}))
        };
        assert_eq!(joining("https://192.0.2.3:6443"), ["192.0.2.3"]);
        assert_eq!(joining("https://[2001:db8::3]"), ["2001:db8::3"]);
        assert!(joining("https://api.example.com").is_empty() && joining("[").is_empty());
    }
}
