//! Valid peers and BFD profiles.

use std::net::Ipv4Addr;
use std::time::Duration;

use kube::core::ObjectMeta;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::ends::{Ends, PeerEndpoint, Template};
use super::fault::{Fault, Problem, within};
use crate::Selectors;
use crate::kinds::{BFDProfileSpec, BGPPeerSpec, Password};
use crate::objects::NodeFacts;

/// A valid BGPPeer.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Peer {
    /// The object's name.
    pub name: String,
    /// Which object this is, and which of its specs.
    pub edition: Edition,
    /// The AS numbers and addresses, which may differ from node to node. See [`Self::on`].
    pub(super) ends: Template,
    /// The router's TCP port.
    pub port: u16,
    /// The hold and keepalive times, if either is set.
    pub timers: Option<Timers>,
    /// The pause between attempts to connect, if set.
    pub connect_time: Option<Duration>,
    /// The BGP identifier, if set.
    pub router_id: Option<Ipv4Addr>,
    /// The nodes that connect.
    pub node_selectors: Selectors,
    /// Where the TCP MD5 key comes from.
    pub credential: Option<Credential>,
    /// The settings of its BFD profile.
    pub bfd: Option<Bfd>,
    /// The restart time, of 1 to 4095 whole seconds, if graceful restart is on.
    pub graceful_restart: Option<Duration>,
    /// The restart time for planned restarts alone, if graceful restart is neither on nor off. A
    /// peer with BFD has none, since a crash would be noticed a second later than BFD promises.
    pub planned_restart: Option<Duration>,
    /// The VRF device to connect through.
    pub vrf: Option<String>,
    /// Whether replies go back through this router.
    pub routes_replies: bool,
}

/// It changes when an object's spec is edited, or the object is created again.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Edition {
    /// The object's UID.
    pub uid: String,
    /// The object's generation.
    pub generation: i64,
}

/// The timers that a BGPPeer sets.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Timers {
    /// The hold time to propose: whole seconds, either 0 or from 3 to 65535.
    pub hold: Duration,
    /// Whether that only follows from the keepalive time.
    pub is_hold_implied: bool,
    /// The time between keepalives: at most the hold time, and 0 only if that is.
    pub keepalive: Duration,
}

/// Where a TCP MD5 key comes from.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Credential {
    /// The spec holds it.
    Password(Password),
    /// The Secret of this name, in the install namespace, holds it.
    Secret(String),
}

impl Peer {
    /// `profile` looks up a BFD profile by name.
    pub(super) fn compile(
        metadata: &ObjectMeta,
        spec: &BGPPeerSpec,
        profile: impl Fn(&str) -> Option<Bfd>,
    ) -> Result<Self, Fault> {
        let ends = Template::compile(spec)?;
        let routes_replies = spec.route_replies == Some(true);
        if routes_replies && given(&spec.vrf).is_some() {
            return Err(Fault::new("spec.routeReplies", Problem::RepliesInVrf));
        }
        let timers = timers(spec)?;
        let restart_time = given(&spec.graceful_restart_time)
            .map(|text| seconds("spec.gracefulRestartTime", text, 4095, RESTART_TIMES))
            .transpose()?;
        let unknown =
            |name: &str| Fault::new("spec.bfdProfile", Problem::UnknownProfile(name.into()));
        Ok(Self {
            name: metadata.name.clone().unwrap_or_default(),
            edition: Edition {
                uid: metadata.uid.clone().unwrap_or_default(),
                generation: metadata.generation.unwrap_or_default(),
            },
            ends,
            port: match spec.peer_port {
                None | Some(0) => 179,
                Some(port) => within("spec.peerPort", port, 1, u16::MAX)?,
            },
            timers,
            connect_time: given(&spec.connect_time)
                .map(|text| seconds("spec.connectTime", text, 65535, CONNECT_TIMES))
                .transpose()?,
            router_id: given(&spec.router_id).map(router_id).transpose()?,
            node_selectors: Selectors::compile("spec.nodeSelectors", &spec.node_selectors)?,
            credential: credential(spec)?,
            bfd: given(&spec.bfd_profile)
                .map(|name| profile(name).ok_or_else(|| unknown(name)))
                .transpose()?,
            graceful_restart: (spec.enable_graceful_restart == Some(true))
                .then(|| restart_time.unwrap_or(Duration::from_secs(120))),
            planned_restart: (spec.enable_graceful_restart.is_none()
                && given(&spec.bfd_profile).is_none())
            .then(|| restart_time.unwrap_or(Duration::from_secs(30))),
            vrf: given(&spec.vrf).map(String::from),
            routes_replies,
        })
    }

    /// The ends of a node's session, or why it can have none. `None` if the node is not selected.
    pub fn on(&self, node: &NodeFacts) -> Option<Result<Ends, Fault>> {
        self.node_selectors.matches(&node.labels).then(|| self.ends.fill(node))
    }

    /// The same whether or not the node is selected, and with no reason.
    pub fn ends_for(&self, node: &NodeFacts) -> Option<Ends> {
        self.ends.fill(node).ok()
    }

    /// The keys of the labels and annotations that it reads.
    pub fn node_keys(&self) -> impl Iterator<Item = &str> {
        self.ends.keys()
    }

    /// Where the router is, for a node that says nothing of that.
    pub fn usual_endpoint(&self) -> Option<&PeerEndpoint> {
        self.ends.endpoint.as_ref()
    }
}

/// A valid BFDProfile, with its defaults filled in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Bfd {
    /// The shortest time between packets received.
    pub receive_interval: Duration,
    /// The shortest time between packets sent.
    pub transmit_interval: Duration,
    /// Packets missed before the path is down.
    pub detect_multiplier: u8,
    /// The shortest time between echo packets, sent or received. With none, there are none.
    pub echo_interval: Option<Duration>,
    /// Whether to send echo packets.
    pub echo_mode: bool,
    /// Whether to wait for the router's first packet.
    pub passive_mode: bool,
    /// The lowest TTL accepted on a multihop session.
    pub minimum_ttl: u8,
}

impl Bfd {
    pub(super) fn compile(spec: &BFDProfileSpec) -> Result<Self, Fault> {
        let interval = |field, value: Option<i64>, default| {
            within::<u16>(field, value.unwrap_or(default), 10, 60_000)
                .map(|millis| Duration::from_millis(millis.into()))
        };
        let multiplier = spec.detect_multiplier.unwrap_or(3);
        let echo_mode = spec.echo_mode == Some(true);
        Ok(Self {
            receive_interval: interval("spec.receiveInterval", spec.receive_interval, 300)?,
            transmit_interval: interval("spec.transmitInterval", spec.transmit_interval, 300)?,
            detect_multiplier: within("spec.detectMultiplier", multiplier, 2, 255)?,
            echo_interval: (echo_mode || spec.echo_interval.is_some())
                .then(|| interval("spec.echoInterval", spec.echo_interval, 50))
                .transpose()?,
            echo_mode,
            passive_mode: spec.passive_mode == Some(true),
            minimum_ttl: within("spec.minimumTtl", spec.minimum_ttl.unwrap_or(254), 1, 254)?,
        })
    }
}

/// Templates write an empty string for a field that is not set.
pub(super) fn given(text: &Option<String>) -> Option<&str> {
    text.as_deref().filter(|text| !text.is_empty())
}

pub(super) fn secret_name(spec: &BGPPeerSpec) -> Option<&str> {
    given(&spec.password_secret.as_ref()?.name)
}

pub(super) fn expected(field: &str, text: &str, form: &'static str) -> Fault {
    Fault::new(field, Problem::Expected(text.into(), form))
}

/// RFC 6286 2.1: four octets, not all zero.
fn router_id(text: &str) -> Result<Ipv4Addr, Fault> {
    let id = text.trim().parse().ok().filter(|id: &Ipv4Addr| !id.is_unspecified());
    let form = "an IPv4 address other than 0.0.0.0, even for an IPv6 session";
    id.ok_or_else(|| expected("spec.routerID", text, form))
}

fn credential(spec: &BGPPeerSpec) -> Result<Option<Credential>, Fault> {
    let password = spec.password.as_ref().filter(|password| !password.expose().is_empty());
    match (password, secret_name(spec)) {
        (Some(_), Some(_)) => Err(Fault::new("spec", Problem::TwoPasswords)),
        (Some(password), None) if password.expose().len() > MAX_PASSWORD => {
            Err(Fault::new("spec.password", Problem::LongPassword))
        }
        (Some(password), None) => Ok(Some(Credential::Password(password.clone()))),
        (None, secret) => Ok(secret.map(|name| Credential::Secret(name.into()))),
    }
}

fn duration(field: &str, text: &str) -> Result<Duration, Fault> {
    let parsed = text.parse::<kube::core::Duration>().ok().filter(|time| !time.is_negative());
    parsed.map(Duration::from).ok_or_else(|| expected(field, text, "a time such as 90s or 1m30s"))
}

fn seconds(field: &str, text: &str, max: u64, form: &'static str) -> Result<Duration, Fault> {
    let time = duration(field, text)?;
    let valid = time.subsec_nanos() == 0 && (1..=max).contains(&time.as_secs());
    valid.then_some(time).ok_or_else(|| expected(field, text, form))
}

/// The hold and keepalive times, each derived from the other if need be (RFC 4271 4.2 and 10).
fn timers(spec: &BGPPeerSpec) -> Result<Option<Timers>, Fault> {
    let keepalive_text = given(&spec.keepalive_time).unwrap_or("0s");
    let keepalive = duration("spec.keepaliveTime", keepalive_text)?;
    let bad_keepalive = |form| expected("spec.keepaliveTime", keepalive_text, form);
    let hold = |time: Duration| {
        matches!(time.as_secs(), 0 | 3..=65535).then(|| Duration::from_secs(time.as_secs()))
    };
    let hold = match given(&spec.hold_time) {
        Some(text) => hold(duration("spec.holdTime", text)?)
            .ok_or_else(|| expected("spec.holdTime", text, "3s to 65535s, or 0s for none"))?,
        None if keepalive.is_zero() => return Ok(None),
        None => hold(keepalive.saturating_mul(3))
            .filter(|hold| !hold.is_zero())
            .ok_or_else(|| bad_keepalive("1s to 21845s, or set holdTime too"))?,
    };
    if keepalive > hold {
        return Err(bad_keepalive("at most holdTime, usually a third of it"));
    }
    Ok(Some(Timers {
        hold,
        is_hold_implied: given(&spec.hold_time).is_none(),
        keepalive: if keepalive.is_zero() { hold / 3 } else { keepalive },
    }))
}

/// Linux's `TCP_MD5SIG_MAXKEYLEN`.
const MAX_PASSWORD: usize = 80;
const CONNECT_TIMES: &str = "whole seconds from 1s to 65535s";
/// RFC 4724 3 gives the restart time 12 bits.
const RESTART_TIMES: &str = "whole seconds from 1s to 4095s";
