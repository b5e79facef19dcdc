use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Body, Kind};
use crate::LabelSelector;

/// The router, and the settings of the session with it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct BGPPeerSpec {
    /// The AS number of the nodes. Required, unless fromNode gives it.
    #[serde(rename = "myASN", skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 0, max = u32::MAX))]
    pub my_asn: Option<i64>,
    /// The AS number that the router must have. Set this or dynamicASN.
    #[serde(rename = "peerASN", skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 0, max = u32::MAX))]
    pub peer_asn: Option<i64>,
    /// In place of peerASN: accept a router in myASN (internal), or in any other AS (external).
    #[serde(rename = "dynamicASN", skip_serializing_if = "Option::is_none")]
    #[schemars(extend("enum" = ["internal", "external"]))]
    pub dynamic_asn: Option<String>,
    /// The AS number to show this router in place of myASN.
    #[serde(rename = "localASN", skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = u32::MAX))]
    pub local_asn: Option<i64>,
    /// The IPv4 or IPv6 address of the router. Set this, interface or defaultGateway.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 64))]
    pub peer_address: Option<String>,
    /// In place of peerAddress: the link on which to find the router, for unnumbered peering.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub interface: Option<String>,
    /// In place of peerAddress: each node peers with its default gateways of this family.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(extend("enum" = ["IPv4", "IPv6"]))]
    pub default_gateway: Option<String>,
    /// Fields that each node takes from a label or an annotation of its Node.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub from_node: Option<FromNode>,
    /// The address to connect from. By default the kernel chooses.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 64))]
    pub source_address: Option<String>,
    /// The router's TCP port.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 0, max = 65535), extend("default" = 179))]
    pub peer_port: Option<i64>,
    /// The hold time to propose, such as 90s or 1m30s: at least 3s, or 0s for none. By default
    /// three times keepaliveTime. If neither is set, 9s, or longer for a router that refuses that.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 64))]
    pub hold_time: Option<String>,
    /// The time between keepalives. By default a third of holdTime, or 1s if neither is set.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 64))]
    pub keepalive_time: Option<String>,
    /// The pause between attempts to connect, in whole seconds from 1s to 65535s.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 64))]
    pub connect_time: Option<String>,
    /// The BGP identifier, written as an IPv4 address. By default each node derives its own.
    #[serde(rename = "routerID", skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 64))]
    pub router_id: Option<String>,
    /// Nodes that connect to this router, by their labels. By default all do.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub node_selectors: Vec<LabelSelector>,
    /// The TCP MD5 key, readable by all who can read this object. Prefer passwordSecret.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub password: Option<Password>,
    /// A Secret of type kubernetes.io/basic-auth whose password is the TCP MD5 key.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub password_secret: Option<SecretReference>,
    /// The BFDProfile with which to watch the path to the router. By default BFD is off.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub bfd_profile: Option<String>,
    /// Asks the router to keep a node's routes while its speaker restarts (RFC 4724). With true,
    /// it keeps them through a rollout or an edit, and for 3s after a crash. If unset, it keeps them
    /// through a rollout, unless there is a bfdProfile. With false, it never does.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub enable_graceful_restart: Option<bool>,
    /// How long the router keeps those routes, in whole seconds from 1s to 4095s. By default 120s,
    /// or 30s if enableGracefulRestart is unset.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 64))]
    pub graceful_restart_time: Option<String>,
    /// The eBGP router is not on a directly connected link, so BFD to it is multihop.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ebgp_multi_hop: Option<bool>,
    /// The VRF device of the node to connect through.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub vrf: Option<String>,
    /// Sends replies back through this router, which must be on a link of the node. By default
    /// they follow the node's own routes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub route_replies: Option<bool>,
    /// Sends routes of both IP families on this session, not only the family of peerAddress.
    pub dual_stack_address_family: bool,
    /// Deprecated, and without effect. See dualStackAddressFamily.
    #[serde(rename = "disableMP")]
    pub disable_mp: bool,
}

/// For each field, the key of a Node's label, or else of its annotation. A node that has neither
/// uses the BGPPeer's own field.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct FromNode {
    /// The key whose value is the router's address. Only an annotation can hold an IPv6 one.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 317))]
    pub peer_address: Option<String>,
    /// The key whose value is the router's AS number.
    #[serde(rename = "peerASN", skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 317))]
    pub peer_asn: Option<String>,
    /// The key whose value is the node's AS number.
    #[serde(rename = "myASN", skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 317))]
    pub my_asn: Option<String>,
    /// The key whose value is the address to connect from.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 317))]
    pub source_address: Option<String>,
}

/// Names a Secret.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
#[schemars(extend("x-kubernetes-map-type" = "atomic"))]
pub struct SecretReference {
    /// The name of the Secret.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    /// Ignored: the Secret must be in the namespace where the speakers run.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub namespace: Option<String>,
}

/// A key that debug output does not show.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(transparent)]
pub struct Password(String);

impl Password {
    /// Wraps a key.
    pub fn new(key: impl Into<String>) -> Self {
        Self(key.into())
    }

    /// The key itself, which must not be logged.
    pub fn expose(&self) -> &str {
        &self.0
    }
}

impl fmt::Debug for Password {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("<hidden>")
    }
}

/// The timers and modes of a BFD session.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct BFDProfileSpec {
    /// The shortest time between packets from the router, in milliseconds. By default 300.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 10, max = 60000), extend("format" = "int32"))]
    pub receive_interval: Option<i64>,
    /// The shortest time between packets to the router, in milliseconds. By default 300.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 10, max = 60000), extend("format" = "int32"))]
    pub transmit_interval: Option<i64>,
    /// How many packets in a row the router may miss before the path is down. By default 3.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 2, max = 255), extend("format" = "int32"))]
    pub detect_multiplier: Option<i64>,
    /// The time between echo packets, sent or received, in milliseconds. With echoMode it is 50 by
    /// default. With neither field, the router is asked to send no echoes.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 10, max = 60000), extend("format" = "int32"))]
    pub echo_interval: Option<i64>,
    /// Sends echo packets for the router to loop back. For a single hop only.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub echo_mode: Option<bool>,
    /// Waits for the router to send the first packet.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub passive_mode: Option<bool>,
    /// The lowest TTL accepted on a multihop session. By default 254.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = 254), extend("format" = "int32"))]
    pub minimum_ttl: Option<i64>,
}

impl Body for BGPPeerSpec {
    const KIND: Kind = Kind::BGPPeer;
}

impl Body for BFDProfileSpec {
    const KIND: Kind = Kind::BFDProfile;
}
