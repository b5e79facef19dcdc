//! What speakers publish about BGP.

use std::fmt;
use std::net::IpAddr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Family;
use crate::config::Edition;
use crate::kinds::{Body, Kind};

/// The peers to which one node sends the Service's routes.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Announcement {
    /// The node that sends the routes.
    pub node: String,
    /// The name of the Service.
    pub service_name: String,
    /// The namespace of the Service.
    pub service_namespace: String,
    /// The names of the BGPPeers that have the routes, sorted. One whose session is down is left out.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub peers: Vec<String>,
    /// The node is cordoned, and asks routers to prefer other nodes' routes.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub draining: bool,
}

/// What only one speaker knows about BGP.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct NodeReport {
    /// How many sessions are established, and what is wrong with the first that is not.
    pub summary: String,
    /// One session for each BGPPeer that selects the node, or for each of its default gateways.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub sessions: Vec<Session>,
}

/// The state of one session.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Session {
    /// The name of the BGPPeer.
    pub peer: String,
    /// Which default gateway it is with, for a BGPPeer that has defaultGateway.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gateway: Option<String>,
    /// Established, or Connect while the speaker is trying.
    #[schemars(with = "String")]
    pub state: SessionState,
    /// Why the session last failed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_error: Option<String>,
    /// Why the BGPPeer's current spec is not in force: a fault in its Secret, or in the Node.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fault: Option<String>,
    /// The state of its BFD session: Up, Init or Down.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>")]
    pub bfd: Option<BfdState>,
    /// The families that the BGPPeer asks for, and that the established session does not carry.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(with = "Vec<String>")]
    pub missing_families: Vec<Family>,
    /// The hold time proposed in place of the default, which the router refused, in seconds.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub proposed_hold_time: Option<u16>,
    /// What the BGPPeer asks for but the session does not have.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<String>,
}

/// Another daemon on the node, which was seen peering with a BGPPeer's router.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Rival {
    /// The name of the BGPPeer.
    pub peer: String,
    /// The BGPPeer as it was then.
    pub edition: Edition,
    /// The node's address in that daemon's session.
    #[schemars(with = "String")]
    pub local: IpAddr,
    /// The router's address.
    #[schemars(with = "String")]
    pub router: IpAddr,
}

/// The state of a BGP session.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum SessionState {
    /// Any state between attempts. They are not told apart, or each retry would be a write.
    #[default]
    Connect,
    /// Routes flow.
    Established,
    /// One that a later release wrote.
    #[serde(other)]
    Unknown,
}

/// The state of a BFD session (RFC 5880, section 6.2).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum BfdState {
    /// Turned off on purpose.
    AdminDown,
    /// The router is not heard.
    Down,
    /// The router is heard, but may not hear the node.
    Init,
    /// Both hear each other.
    Up,
    /// One that a later release wrote.
    #[serde(other)]
    Unknown,
}

impl fmt::Display for SessionState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

impl fmt::Display for BfdState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

impl NodeReport {
    /// The report of a node that has these sessions, unless it has none.
    pub fn of(sessions: Vec<Session>) -> Option<Self> {
        let up = sessions.iter().filter(|session| session.is_established()).count();
        let mut summary = format!("{up}/{} up", sessions.len());
        let mut down = sessions.iter().filter(|session| !session.is_established());
        if let Some((peer, error)) = down.find_map(|s| Some((s.name(), s.last_error.as_ref()?))) {
            summary += &format!("; {peer}: {error}");
        }
        (!sessions.is_empty()).then_some(Self { summary, sessions })
    }

    /// The faults of the configuration that only a speaker can see.
    pub fn faults(&self) -> impl Iterator<Item = String> {
        let fault = |s: &Session| Some(format!("BGPPeer {}: {}", s.peer, s.fault.as_ref()?));
        self.sessions.iter().filter_map(fault)
    }
}

impl Session {
    /// What tells it from the node's other sessions.
    pub fn name(&self) -> String {
        match &self.gateway {
            Some(gateway) => format!("{} ({gateway})", self.peer),
            None => self.peer.clone(),
        }
    }

    /// Whether routes flow.
    pub fn is_established(&self) -> bool {
        self.state == SessionState::Established
    }

    /// Why it is down, or is not as its BGPPeer says.
    pub fn trouble(&self) -> Option<&str> {
        let failure = self.last_error.as_deref().unwrap_or("the speaker is still connecting");
        self.fault.as_deref().or((!self.is_established()).then_some(failure))
    }

    /// Whether routes of a family that the BGPPeer asks for flow.
    pub fn carries(&self, family: Family) -> bool {
        self.is_established() && !self.missing_families.contains(&family)
    }
}

impl Body for Announcement {
    const KIND: Kind = Kind::ServiceBGPStatus;
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn states_keep_their_spelling_and_an_unknown_one_is_read() {
        let stored = json!({"peer": "tor", "state": "Established", "bfd": "Init"});
        let session: Session = serde_json::from_value(stored.clone()).unwrap();
        assert_eq!((session.state, session.bfd), (SessionState::Established, Some(BfdState::Init)));
        assert_eq!(json!(session), stored);

        let later: Session =
            serde_json::from_value(json!({"state": "Idle", "bfd": "Up2"})).unwrap();
        assert_eq!((later.state, later.bfd), (SessionState::Unknown, Some(BfdState::Unknown)));
    }
}
