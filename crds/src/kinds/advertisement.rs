use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Body, Kind};
use crate::LabelSelector;

/// Which addresses to answer ARP and NDP for, and where.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct L2AdvertisementSpec {
    /// Pools to announce, by name, besides those of ipAddressPoolSelectors. With neither field,
    /// every pool is announced.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 256), inner(length(max = 253)))]
    pub ip_address_pools: Vec<String>,
    /// Pools to announce, by their labels. One match is enough.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub ip_address_pool_selectors: Vec<LabelSelector>,
    /// Nodes that may announce, by their labels. By default all may.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub node_selectors: Vec<LabelSelector>,
    /// Services to announce, by their labels. By default all are.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub service_selectors: Vec<LabelSelector>,
    /// Exact names of the interfaces to answer on. By default any suitable one is used.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub interfaces: Vec<String>,
    /// Routers by which replies leave. For a request that arrives on a link, a node uses the first
    /// that is on that link's subnet. By default replies follow the node's own routes.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 64), inner(length(max = 64)))]
    pub gateways: Vec<String>,
    /// Nodes to favour. Of those that may announce, the one with the highest sum of weights does.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 128))]
    pub preferred_node_selectors: Vec<PreferredNodes>,
}

/// A weight for some nodes.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct PreferredNodes {
    /// What a matching node adds to its score, from 1 to 100.
    #[schemars(with = "i32", range(min = 1, max = 100))]
    pub weight: i64,
    /// The nodes that get the weight, by their labels.
    pub preference: LabelSelector,
}

/// Which addresses to send to BGP peers, and with which attributes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct BGPAdvertisementSpec {
    /// Pools to announce, by name, besides those of ipAddressPoolSelectors. With neither field,
    /// every pool is announced.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 256), inner(length(max = 253)))]
    pub ip_address_pools: Vec<String>,
    /// Pools to announce, by their labels. One match is enough.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub ip_address_pool_selectors: Vec<LabelSelector>,
    /// Nodes that may announce, by their labels. By default all may.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub node_selectors: Vec<LabelSelector>,
    /// Services to announce, by their labels. By default all are.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub service_selectors: Vec<LabelSelector>,
    /// Prefix length of IPv4 routes. Below 32, one aggregate is sent in place of host routes.
    #[schemars(range(min = 1, max = 32), extend("format" = "int32"))]
    pub aggregation_length: i64,
    /// Prefix length of IPv6 routes. Below 128, one aggregate is sent in place of host routes.
    #[schemars(range(min = 0, max = 128), extend("format" = "int32"))]
    pub aggregation_length_v6: i64,
    /// LOCAL_PREF of the routes, sent to iBGP peers only. Unset or 0 sends 100.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 0, max = u32::MAX))]
    pub local_pref: Option<i64>,
    /// How many more times the nodes' AS goes in the AS path, from 1 to 10. For eBGP peers only.
    /// Routers prefer a shorter path.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = 10), extend("format" = "int32"))]
    pub as_path_prepend: Option<i64>,
    /// MULTI_EXIT_DISC of the routes. Routers prefer a lower one. By default none is sent.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 0, max = u32::MAX))]
    pub med: Option<i64>,
    /// Asks routers to give each node a share in proportion to its ready endpoints, by the link
    /// bandwidth community. For Services with externalTrafficPolicy: Local.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub weight_by_endpoints: Option<bool>,
    /// Communities of the routes: 65535:65281, large:64512:1:2, or an alias from a Community.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 256), inner(length(max = 253)))]
    pub communities: Vec<String>,
    /// BGPPeers that get the routes, by name. By default all do.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 256), inner(length(max = 253)))]
    pub peers: Vec<String>,
}

impl Default for BGPAdvertisementSpec {
    fn default() -> Self {
        Self {
            ip_address_pools: Vec::new(),
            ip_address_pool_selectors: Vec::new(),
            node_selectors: Vec::new(),
            service_selectors: Vec::new(),
            aggregation_length: 32,
            aggregation_length_v6: 128,
            local_pref: None,
            as_path_prepend: None,
            med: None,
            weight_by_endpoints: None,
            communities: Vec::new(),
            peers: Vec::new(),
        }
    }
}

/// Names for BGP communities.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct CommunitySpec {
    /// The aliases that this object defines.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 256))]
    pub communities: Vec<Alias>,
}

/// A name for one community.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Alias {
    /// What BGPAdvertisements call it. No other alias, in any Community, may have this name.
    #[schemars(length(max = 253))]
    pub name: String,
    /// Two 16-bit numbers (65535:65281), or three 32-bit ones after "large" (large:64512:1:2).
    #[schemars(length(max = 64))]
    pub value: String,
}

impl Body for L2AdvertisementSpec {
    const KIND: Kind = Kind::L2Advertisement;
}

impl Body for BGPAdvertisementSpec {
    const KIND: Kind = Kind::BGPAdvertisement;
}

impl Body for CommunitySpec {
    const KIND: Kind = Kind::Community;
}
