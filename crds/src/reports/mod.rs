//! The three kinds that the daemons publish. Each is created first and then given its status,
//! through the `status` subresource.

pub mod announced;
pub mod bgp;
pub mod host_rules;
pub mod layer2;
pub mod proxy;

use std::net::IpAddr;

use ipnet::IpNet;
use jiff::Timestamp;
use kube::core::ObjectMeta;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize, Serializer};

use crate::kinds::{Body, Envelope, Kind, or_default};
use crate::names::{self, label};
use crate::{Condition, Labels};

/// Which node answers ARP and NDP for a Service.
pub type ServiceL2Status = Report<layer2::Announcement>;
/// Which peers one node sends a Service's routes to.
pub type ServiceBGPStatus = Report<bgp::Announcement>;
/// What one daemon makes of the configuration, and what only it knows.
pub type ConfigurationState = Report<ComponentState>;

/// An object that has a status and no spec.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, bound = "S: Body")]
pub struct Report<S> {
    /// The standard metadata.
    pub metadata: ObjectMeta,
    /// The report: the default until it is first written.
    #[serde(deserialize_with = "or_default")]
    pub status: S,
}

impl<S> Report<S> {
    /// A report with a name and labels, and no namespace.
    pub fn new(name: impl Into<String>, labels: Labels, status: S) -> Self {
        let (name, labels) = (Some(name.into()), Some(labels));
        Self { metadata: ObjectMeta { name, labels, ..ObjectMeta::default() }, status }
    }
}

impl<S: Body> Serialize for Report<S> {
    fn serialize<T: Serializer>(&self, serializer: T) -> Result<T::Ok, T::Error> {
        Envelope::new(S::KIND, &self.metadata, None::<()>, Some(&self.status)).serialize(serializer)
    }
}

impl ConfigurationState {
    /// The allocator's report.
    pub fn of_controller(status: ComponentState) -> Self {
        Self::new(names::CONTROLLER_STATE, labels([(label::COMPONENT_TYPE, "controller")]), status)
    }

    /// The report of a node's speaker.
    pub fn of_speaker(node: &str, status: ComponentState) -> Self {
        let labels = labels([(label::COMPONENT_TYPE, "speaker"), (label::NODE_NAME, node)]);
        Self::new(speaker_state_name(node), labels, status)
    }
}

/// The labels of a ServiceL2Status or a ServiceBGPStatus.
pub fn service_labels(node: &str, namespace: &str, name: &str) -> Labels {
    labels([
        (label::NODE, node),
        (label::SERVICE_NAMESPACE, namespace),
        (label::SERVICE_NAME, name),
    ])
}

/// An object's name as a label value. A Node's name may be longer than the 63 bytes of a label; it
/// is then cut short and told from its neighbours by a hash.
pub fn label_value(name: &str) -> String {
    shortened(name, 63)
}

/// The name of a speaker's ConfigurationState.
pub fn speaker_state_name(node: &str) -> String {
    object_name(&format!("speaker-{node}"))
}

/// The name of a ServiceBGPStatus. Only the node's name can hold a dot, so no two are the same.
pub fn bgp_status_name(node: &str, namespace: &str, service: &str) -> String {
    object_name(&format!("bgp-{service}.{namespace}.{}", label_value(node)))
}

/// A cut may fall after a dot, and no part of an object's name may start with a hyphen.
fn object_name(text: &str) -> String {
    shortened(text, 253).replace(".-", "-")
}

fn shortened(name: &str, limit: usize) -> String {
    if name.len() <= limit {
        return name.to_owned();
    }
    // FNV-1a: the value is stored, so the hash must not vary between builds.
    let hash = name.bytes().fold(0xcbf2_9ce4_8422_2325_u64, |hash, byte| {
        (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3)
    });
    let suffix = format!("-{hash:016x}");
    format!("{}{suffix}", &name[..name.floor_char_boundary(limit - suffix.len())])
}

fn labels<const N: usize>(pairs: [(&str, &str); N]) -> Labels {
    pairs.into_iter().map(|(key, value)| (key.into(), label_value(value))).collect()
}

/// The state of one daemon.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct ComponentState {
    /// Whether every configuration object is free of faults.
    pub result: Validity,
    /// The faults, or nothing.
    pub error_summary: String,
    /// The same result, as a condition.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    pub conditions: Vec<Condition>,
    /// The daemon's version.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub version: Option<String>,
    /// The loadBalancerClass that the daemon serves. Absent when it serves Services with none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub load_balancer_class: Option<String>,
    /// The loadBalancerClass for which the allocator serves edge agents. Empty when it serves none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub edge_class: Option<String>,
    /// Whether the speaker announces in spite of the exclude-from-external-load-balancers label.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub ignore_exclude_label: bool,
    /// The gateways and subnets of the speaker's node. Only speakers of 0.1 leave it out.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub network: Option<Network>,
    /// The speaker's links, and the other speakers as it hears them.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub layer2: Option<layer2::NodeReport>,
    /// The speaker's BGP and BFD sessions.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub bgp: Option<bgp::NodeReport>,
    /// The sessions that the speaker leaves to other daemons, until their BGPPeers are edited.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub bgp_rivals: Vec<bgp::Rival>,
    /// Whether hand-over works with the other nodes that have a BGPPeer. If not, routers are by
    /// default asked to keep this node's routes only just before its speaker restarts.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub bgp_hand_over: Option<bool>,
    /// What the speaker's host rules cannot do.
    #[serde(skip_serializing_if = "host_rules::NodeReport::is_empty")]
    pub host_rules: host_rules::NodeReport,
    /// Which of the Services' addresses the node's service proxy has rules for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub proxy: Option<proxy::NodeReport>,
    /// The value of the annotation lodestone.io/roll-call that the daemon saw last.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub roll_call: Option<String>,
    /// Changes to the condition lodestone.io/Announced that the allocator has yet to make.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = announced::MOST_REQUESTS))]
    pub pending_conditions: Vec<announced::Request>,
}

/// What the allocator must know of a node's network, and cannot read from its Node.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Network {
    /// The next hops of the node's default routes, sorted.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(with = "Vec<String>", length(max = Network::MOST_GATEWAYS))]
    pub gateways: Vec<IpAddr>,
    /// The subnets of the node's own interfaces, sorted.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(with = "Vec<String>", length(max = Network::MOST_SUBNETS))]
    pub subnets: Vec<IpNet>,
    /// The node's addresses in those subnets, sorted.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(with = "Vec<String>", length(max = Network::MOST_ADDRESSES))]
    pub addresses: Vec<IpAddr>,
}

impl Network {
    const MOST_GATEWAYS: usize = 16;
    const MOST_SUBNETS: usize = 64;
    const MOST_ADDRESSES: usize = 64;

    /// Keeps as many of each as the CRD allows, from the first on.
    pub fn new(gateways: &[IpAddr], subnets: &[IpNet], addresses: &[IpAddr]) -> Self {
        fn first<T: Copy + Ord>(all: &[T], most: usize) -> Vec<T> {
            let mut kept = Vec::from_iter(all.iter().copied().take(most));
            kept.sort();
            kept
        }
        Self {
            gateways: first(gateways, Self::MOST_GATEWAYS),
            subnets: first(subnets, Self::MOST_SUBNETS),
            addresses: first(addresses, Self::MOST_ADDRESSES),
        }
    }
}

/// What a daemon makes of the configuration.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Validity {
    /// No object has a fault.
    Valid,
    /// Some object has a fault. The others are in effect.
    Invalid,
    /// The daemon has not reported yet.
    #[default]
    Unknown,
}

impl ComponentState {
    /// This version's report of a summary of faults, which is empty when there are none.
    /// `previous` are the conditions last reported.
    pub fn new(condition: &str, summary: String, previous: &[Condition], now: Timestamp) -> Self {
        let valid = summary.is_empty();
        let reason = if valid { "Reconciled" } else { "ConfigurationError" };
        let condition = Condition::new(condition, valid, reason, summary, now).since(previous);
        Self {
            result: if valid { Validity::Valid } else { Validity::Invalid },
            error_summary: condition.message.clone(),
            conditions: vec![condition],
            version: Some(env!("CARGO_PKG_VERSION").into()),
            ..Self::default()
        }
    }
}

impl Body for ComponentState {
    const KIND: Kind = Kind::ConfigurationState;
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_node_gets_valid_names_of_its_own() {
        let (longest, mut seen) = ("s".repeat(63), std::collections::HashSet::new());
        for length in [3, 63, 64, 245, 246, 253] {
            for dot in 1..length - 1 {
                let node = format!("{}.{}", "a".repeat(dot), "b".repeat(length - dot - 1));
                for name in [speaker_state_name(&node), bgp_status_name(&node, &longest, &longest)]
                {
                    assert!(names::is_valid(&name), "{name}");
                    assert!(seen.insert(name));
                }
            }
        }
    }

    #[test]
    fn stored_names_stay_as_they_are() {
        assert_eq!(speaker_state_name(&"n".repeat(245)), format!("speaker-{}", "n".repeat(245)));
        assert_eq!(bgp_status_name("n1.example", "shop", "web"), "bgp-web.shop.n1.example");
        assert_eq!(
            bgp_status_name(&"n".repeat(64), "shop", "web"),
            format!("bgp-web.shop.{}-078b793dde92c425", "n".repeat(46))
        );
    }
}
