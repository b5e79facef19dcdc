//! What speakers publish about layer 2.

use std::fmt;
use std::net::IpAddr;
use std::ops::Not;

use ipnet::IpNet;
use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::kinds::{Body, Kind};

/// On a ServiceL2Status: asks its node to hand the addresses to the node that the value names, or
/// with any other value to the best candidate. The node removes the annotation once it has acted.
pub const REBALANCE_ANNOTATION: &str = "lodestone.io/rebalance";

/// The name of a Service's ServiceL2Status. Neither part can contain a dot.
pub fn status_name(namespace: &str, service: &str) -> String {
    format!("l2-{namespace}.{service}")
}

/// The node that answers for the Service's addresses.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Announcement {
    /// The node that holds the addresses.
    pub node: String,
    /// The name of the Service.
    pub service_name: String,
    /// The namespace of the Service.
    pub service_namespace: String,
    /// The interfaces that the advertisements name. Absent when they allow all.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub interfaces: Vec<Interface>,
    /// Rises each time that another node takes the addresses over.
    pub term: u64,
    /// How many takeovers in this term had no witness. Such a takeover is undone if the previous
    /// node turns out to have been announcing all along.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub provisional: Option<u32>,
    /// The addresses that the node holds.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(with = "Vec<String>")]
    pub addresses: Vec<IpAddr>,
    /// The MAC address that the node answers with; the first, if it uses several interfaces.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>")]
    pub mac: Option<Mac>,
    /// The node that held the addresses before.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub previous_node: Option<String>,
    /// Why the addresses came to this node.
    pub cause: Cause,
    /// Why they were rebalanced, if nobody asked for it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub motive: Option<Motive>,
    /// When they came.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>", extend("format" = "date-time"))]
    pub since: Option<Timestamp>,
}

impl Announcement {
    /// Why the addresses came to this node, in words.
    pub fn why(&self) -> &dyn fmt::Display {
        self.motive.as_ref().map_or(&self.cause, |motive| motive)
    }
}

/// Why addresses came to a node.
// Speakers of 0.1 cannot read a status with any other cause.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
pub enum Cause {
    /// No node had them.
    #[default]
    Elected,
    /// The previous node stopped answering.
    NodeDown,
    /// The previous node's speaker stopped for good, as for a reboot.
    NodeLeft,
    /// The previous node was no longer selected, was excluded, or lost its local endpoint.
    NodeIneligible,
    /// The previous node had no usable interface, or none on the subnet while this one has.
    InterfaceLost,
    /// A changed advertisement prefers this node, or it took the addresses back.
    Preferred,
    /// A rebalance was requested, or the speakers had a motive of their own.
    Rebalanced,
    /// This node overrode a takeover that had no witness.
    PartitionHealed,
    /// One that a later release wrote. It is only ever read.
    #[serde(other)]
    #[schemars(skip)]
    Unknown,
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Elected => "first election",
            Self::NodeDown => "the previous node stopped answering",
            Self::NodeLeft => "the previous node's speaker left",
            Self::NodeIneligible => "the previous node was no longer eligible",
            Self::InterfaceLost => "the previous node lost its interface",
            Self::Preferred => "this node is preferred",
            Self::Rebalanced => "a rebalance was requested",
            Self::PartitionHealed => "a partition healed",
            Self::Unknown => "a cause that this version does not know",
        })
    }
}

/// Why the speakers moved addresses by themselves. Such a move breaks no connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Motive {
    /// The previous node was cordoned.
    Cordon,
    /// The previous node held more than its share.
    Evenness,
    /// One that a later release wrote. It is only ever read.
    #[serde(other)]
    #[schemars(skip)]
    Unknown,
}

impl fmt::Display for Motive {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Cordon => f.write_str("the previous node was cordoned"),
            Self::Evenness => f.write_str("the previous node held more than its share"),
            Self::Unknown => Cause::Unknown.fmt(f),
        }
    }
}

/// An interface that an advertisement names.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Interface {
    /// The name of the interface.
    pub name: String,
}

/// What only one speaker knows about layer 2.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct NodeReport {
    /// The interfaces that the speaker can answer on.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub interfaces: Vec<Link>,
    /// The interfaces that have a carrier, but on which a host that other nodes hear does not
    /// answer this one. They are not used until they are mended.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub dark_interfaces: Vec<String>,
    /// The nodes whose speakers are ready but cannot be heard: a firewall, or keys that differ.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub unheard: Vec<String>,
    /// The nodes that this speaker watches and has judged down while a witness answered. A node is
    /// listed once it has been silent for a second, and until it is heard again.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub down: Vec<String>,
    /// Why the speaker can hear no other at all, such as another program on its port.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fault: Option<String>,
    /// The Secret that should hold the speakers' key, while it is missing or empty.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub missing_key: Option<MissingKey>,
    /// The node has not been Ready since its speaker started, or its service proxy does not
    /// work. Other nodes then rank higher.
    #[serde(skip_serializing_if = "Not::not")]
    pub awaiting_proxy: bool,
    /// What is wrong with a service proxy that used to work.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub proxy_fault: Option<ProxyFault>,
    /// The speaker runs with `--l2-failback`, so addresses go by their hash and are not evened out.
    #[serde(skip_serializing_if = "Not::not")]
    pub failback: bool,
    /// The addresses of this node for which another host answers too. At most 50 are listed.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub conflicts: Vec<Conflict>,
}

/// Continues the name of a node that has these [dark interfaces](NodeReport::dark_interfaces).
pub fn describe_dark(interfaces: &[String]) -> String {
    format!(
        "gets no answer on {} from hosts that other nodes hear there, so it announces nothing on \
         that link; check its switch port and VLAN",
        interfaces.join(" and ")
    )
}

/// A Secret that gives the speakers no key.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub struct MissingKey {
    /// Its namespace.
    pub namespace: String,
    /// Its name.
    pub secret: String,
    /// It exists, and no speaker has filled it.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub empty: bool,
}

/// Continues "the Secret".
impl fmt::Display for MissingKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { namespace, secret, empty } = self;
        let harm = "so a speaker that starts has no key for its heartbeats, and hears no other";
        match empty {
            true => write!(f, "{secret} is empty, {harm}; give it the field secretkey"),
            false => write!(
                f,
                "{secret} does not exist, {harm}; run kubectl -n {namespace} create secret generic \
                 {secret}"
            ),
        }
    }
}

/// What is wrong with a node's service proxy.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum ProxyFault {
    /// Its health check no longer answers.
    Gone,
    /// The kernel no longer translates the Services' addresses.
    RulesLost,
    /// One that a later release wrote. It is only ever read.
    #[serde(other)]
    #[schemars(skip)]
    Unknown,
}

/// Each message continues "the service proxy".
impl fmt::Display for ProxyFault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Gone => {
                "no longer answers on port 10256, so the node ranks last; start kube-proxy there, \
                 or restart the speaker if another proxy has replaced it"
            }
            Self::RulesLost => {
                "has lost its rules, so the node gives way to any that is fit; restart kube-proxy \
                 there, or the speaker if another proxy has replaced it"
            }
            Self::Unknown => "has a fault that this version does not know",
        })
    }
}

/// Another host that answers for an address.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Conflict {
    /// The address.
    #[schemars(with = "String")]
    pub address: IpAddr,
    /// The other host's MAC address.
    #[schemars(with = "String")]
    pub mac: Mac,
    /// The other host's name, if it is a node.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub node: Option<String>,
    /// Why that node answers.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cause: Option<ConflictCause>,
}

/// Why a second node answers for an address.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum ConflictCause {
    /// kube-proxy runs in IPVS mode, which puts every address on every node.
    Ipvs,
    /// Its speaker is not heard, and may think that it is the holder.
    Unheard,
    /// Its speaker agrees on the holder, so something else answers.
    NotItsSpeaker,
    /// One that a later release wrote. It is only ever read.
    #[serde(other)]
    #[schemars(skip)]
    Unknown,
}

impl fmt::Display for Conflict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { address, mac, node, cause } = self;
        let advice = match cause {
            Some(ConflictCause::Ipvs) => {
                "kube-proxy runs in IPVS mode, so set strictARP: true in its configuration"
            }
            Some(ConflictCause::Unheard) => {
                "its speaker and the holder's do not hear each other, so mend the path between them"
            }
            Some(ConflictCause::NotItsSpeaker) => {
                "that is not its speaker, so take the address off its interfaces, or stop the \
                 program that answers"
            }
            Some(ConflictCause::Unknown) | None => "look for the address on its interfaces",
        };
        match node {
            Some(node) => write!(f, "node {node} ({mac}) also answers for {address}; {advice}"),
            None => write!(
                f,
                "another host, {mac}, also answers for {address}; take the address off that host, \
                 or out of the pool"
            ),
        }
    }
}

/// A usable interface of a node.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Link {
    /// The name of the interface.
    pub name: String,
    /// Its MAC address.
    #[schemars(with = "String")]
    pub mac: Mac,
    /// The subnets that it is on.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(with = "Vec<String>")]
    pub subnets: Vec<IpNet>,
    /// It cannot answer for IPv4 addresses, because it has no broadcast.
    #[serde(skip_serializing_if = "Not::not")]
    pub no_arp: bool,
    /// It cannot answer for IPv6 addresses, because it has no link-local address.
    #[serde(skip_serializing_if = "Not::not")]
    pub no_ndp: bool,
    /// Present if rp_filter is strict on it, and the default route leaves by another interface.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reverse_path: Option<ReversePath>,
}

/// What a strict reverse-path filter is known to do.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
pub enum ReversePath {
    /// The filter has dropped several packets in the last minute, on this link or another.
    Dropping,
    /// It would drop the requests of clients behind a router.
    #[serde(other)]
    Strict,
}

/// An Ethernet address, written as `02:00:5e:10:00:01`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct Mac(pub [u8; 6]);

impl fmt::Display for Mac {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0.map(|octet| format!("{octet:02x}")).join(":"))
    }
}

impl From<Mac> for String {
    fn from(mac: Mac) -> Self {
        mac.to_string()
    }
}

impl TryFrom<String> for Mac {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let octets: Option<Vec<u8>> =
            text.split(':').map(|octet| u8::from_str_radix(octet, 16).ok()).collect();
        let octets = octets.and_then(|octets| octets.try_into().ok());
        octets.map(Self).ok_or("a MAC address has six hexadecimal octets, joined by colons")
    }
}

impl Body for Announcement {
    const KIND: Kind = Kind::ServiceL2Status;
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn what_the_first_release_wrote_is_written_back_the_same() {
        let status = json!({
            "node": "b", "serviceName": "web", "serviceNamespace": "shop", "term": 2,
            "addresses": ["192.0.2.1"], "mac": "02:00:5e:10:00:0a", "previousNode": "a",
            "cause": "NodeDown", "since": "2026-01-01T00:00:00Z",
        });
        assert_eq!(json!(Announcement::deserialize(&status).unwrap()), status);
        let link = json!({"name": "eth0", "mac": "02:00:5e:10:00:0a", "subnets": ["192.0.2.0/24"]});
        let report = json!({"interfaces": [link], "unheard": ["a"]});
        assert_eq!(json!(NodeReport::deserialize(&report).unwrap()), report);
    }

    #[test]
    fn an_unknown_cause_does_not_hide_the_claim() {
        let status = json!({"node": "b", "term": 7, "cause": "Balanced", "motive": "Heat"});
        let Announcement { term, cause, motive, .. } = Announcement::deserialize(status).unwrap();
        assert_eq!((term, cause, motive), (7, Cause::Unknown, Some(Motive::Unknown)));
    }

    #[test]
    fn a_mac_has_six_octets() {
        for text in ["", "02:00", "02:00:5e:10:00:0a:0b", "02:00:5e:10:00:100", "02-00-5e-10-00-0a"]
        {
            assert!(Mac::try_from(text.to_owned()).is_err(), "{text}");
        }
    }
}
