//! What a speaker finds of its node's service proxy, by probing the kernel.

use std::net::IpAddr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Which of the Services' addresses the kernel translates.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct NodeReport {
    /// Whether any probe was translated. IPVS and eBPF proxies translate none.
    pub uses_nat: bool,
    /// The addresses that this node could serve, and for which its proxy has no rule.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(with = "Vec<String>", length(max = MOST_UNTRANSLATED))]
    pub untranslated: Vec<IpAddr>,
}

/// The most addresses in one report.
pub const MOST_UNTRANSLATED: usize = 50;
