use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Condition;

/// What the allocator made of this object.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Status {
    /// The Accepted condition says whether the spec is in effect, and if not, why.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    pub conditions: Vec<Condition>,
    /// The last spec that was accepted, with its references resolved and without any password.
    /// It stays in effect while the current spec is refused.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(extend(
        "type" = "object",
        "x-kubernetes-preserve-unknown-fields" = true,
        "x-kubernetes-map-type" = "atomic"
    ))]
    pub accepted_spec: Option<serde_json::Value>,
    /// The counters that only a pool has.
    #[serde(flatten)]
    #[schemars(skip)]
    pub usage: Option<Usage>,
}

/// How much of a pool is in use.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Usage {
    /// IPv4 addresses in use. A shared address counts once.
    #[serde(rename = "assignedIPv4")]
    pub assigned_ipv4: i64,
    /// IPv6 addresses in use. A shared address counts once.
    #[serde(rename = "assignedIPv6")]
    pub assigned_ipv6: i64,
    /// IPv4 addresses that are neither in use nor skipped.
    #[serde(rename = "availableIPv4")]
    pub available_ipv4: i64,
    /// IPv6 addresses that are neither in use nor skipped, of at most 2^63-1.
    #[serde(rename = "availableIPv6")]
    pub available_ipv6: i64,
    /// The addresses that are not given out, because something else depends on them or uses them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = Usage::MOST_LISTED))]
    pub skipped: Vec<Withheld>,
    /// The addresses that were freed within the release delay. Only their namespace gets them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = Usage::MOST_LISTED))]
    pub freed: Vec<Withheld>,
}

impl Usage {
    /// The most entries in each list.
    pub const MOST_LISTED: usize = 256;
}

/// Addresses of a pool that no Service holds, and that are not for just any Service.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Withheld {
    /// One address, a CIDR block or a range.
    pub addresses: String,
    /// Why they are skipped: Gateway, ApiServer, Node, Network, Broadcast, ExternalIP or NodePort.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    /// The namespace of the Service that uses them, or that held them last.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub namespace: Option<String>,
}
