//! A Service as the edge serves it. Templates see these types, so each text in them is a plain
//! word: nothing that a program could take for the end of a value.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::net::{IpAddr, SocketAddr};

use ipnet::IpNet;
use lodestone_crds::Family;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
pub(crate) struct Service {
    pub(crate) namespace: String,
    pub(crate) name: String,
    /// The annotations meant for templates, without their prefix.
    pub(crate) options: BTreeMap<String, String>,
    /// Whether a client should stay on one node.
    pub(crate) sticky: bool,
    pub(crate) proxy_protocol: Option<ProxyProtocol>,
    pub(crate) listeners: Vec<Listener>,
}

impl Service {
    pub(crate) fn addresses(&self) -> BTreeSet<IpAddr> {
        self.listeners.iter().map(|listener| listener.address).collect()
    }

    pub(crate) fn sockets(&self) -> impl Iterator<Item = Socket> {
        self.listeners.iter().map(Listener::socket)
    }
}

/// One port of a Service on one of its addresses.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
pub(crate) struct Listener {
    /// Unique among all listeners.
    pub(crate) name: String,
    pub(crate) address: IpAddr,
    pub(crate) family: Family,
    pub(crate) port: u16,
    pub(crate) port_name: String,
    pub(crate) protocol: Protocol,
    /// The clients to admit; empty for all.
    pub(crate) source_ranges: Vec<IpNet>,
    pub(crate) node_family: Family,
    pub(crate) node_port: u16,
    pub(crate) health_check: Option<HealthCheck>,
}

impl Listener {
    pub(crate) fn socket(&self) -> Socket {
        Socket { address: SocketAddr::new(self.address, self.port), protocol: self.protocol }
    }

    /// Whether both lead to the same port of the Service, whatever their own addresses and ports.
    pub(crate) fn has_target_of(&self, other: &Self) -> bool {
        let target = |it: &Self| (it.family, it.protocol, it.node_port);
        target(self) == target(other)
    }
}

/// How to ask a node whether it can take a listener's traffic.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize)]
pub(crate) struct HealthCheck {
    pub(crate) port: u16,
    /// `GET /healthz`, as opposed to a bare TCP connection.
    pub(crate) http: bool,
    /// The node passes the check on to any Pod of the Service, so a failure may be another node's.
    #[serde(default)]
    pub(crate) indirect: bool,
}

/// What no two listeners can share.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Socket {
    pub(crate) address: SocketAddr,
    pub(crate) protocol: Protocol,
}

impl fmt::Display for Socket {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.address, self.protocol)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Deserialize, Serialize)]
#[serde(rename_all = "UPPERCASE")]
pub(crate) enum Protocol {
    Tcp,
    Udp,
    Sctp,
}

impl fmt::Display for Protocol {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum ProxyProtocol {
    V1,
    V2,
}

/// Whether `text` is one value in every program's syntax, and as a file name stays in its folder.
pub(crate) fn is_plain_word(text: &str) -> bool {
    text.len() <= 253
        && text.starts_with(|c: char| c.is_ascii_alphanumeric())
        && text.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c))
}
