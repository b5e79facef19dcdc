//! Valid peers and BFD profiles.

use std::net::{IpAddr, Ipv4Addr};
use std::time::Duration;

use super::fault::{Fault, Problem, within};
use crate::kinds::{BFDProfileSpec, BGPPeerSpec, Password};
use crate::{Family, Selectors, address};

/// A valid BGPPeer.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Peer {
    /// The object's name.
    pub name: String,
    /// The nodes' AS.
    pub my_asn: u32,
    /// The AS to show this router in place of `my_asn`.
    pub local_asn: Option<u32>,
    /// The AS that the router must have.
    pub peer_asn: PeerAsn,
    /// Where the router is.
    pub endpoint: PeerEndpoint,
    /// The router's TCP port.
    pub port: u16,
    /// The address to connect from.
    pub source_address: Option<IpAddr>,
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
    /// Whether an eBGP router may be several hops away.
    pub ebgp_multihop: bool,
    /// The VRF device to connect through.
    pub vrf: Option<String>,
    /// Whether replies go back through this router.
    pub routes_replies: bool,
    /// Whether `dualStackAddressFamily` is set. See [`Self::carries`].
    pub dual_stack: bool,
}

/// The timers that a BGPPeer sets.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Timers {
    /// The hold time to propose: whole seconds, either 0 or from 3 to 65535.
    pub hold: Duration,
    /// The time between keepalives: at most the hold time, and 0 only if that is.
    pub keepalive: Duration,
}

/// The AS that a router must have.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PeerAsn {
    /// This one.
    Exact(u32),
    /// The node's own.
    Internal,
    /// Any but the node's own.
    External,
}

/// Where a router is.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum PeerEndpoint {
    /// At an address.
    Address(IpAddr),
    /// On the other end of this interface, at a link-local address.
    Interface(String),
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
        name: &str,
        spec: &BGPPeerSpec,
        profile: impl Fn(&str) -> Option<Bfd>,
    ) -> Result<Self, Fault> {
        let my_asn = asn("spec.myASN", spec.my_asn.unwrap_or(0))?;
        let peer_asn = peer_asn(spec)?;
        let ebgp_multihop = spec.ebgp_multi_hop == Some(true);
        if ebgp_multihop && peer_asn == PeerAsn::Exact(my_asn) {
            return Err(Fault::new("spec.ebgpMultiHop", Problem::MultihopInternal));
        }
        let routes_replies = spec.route_replies == Some(true);
        if routes_replies && given(&spec.vrf).is_some() {
            return Err(Fault::new("spec.routeReplies", Problem::RepliesInVrf));
        }
        let endpoint = match (given(&spec.peer_address), given(&spec.interface)) {
            (Some(text), None) => PeerEndpoint::Address(ip("spec.peerAddress", text)?),
            (None, Some(interface)) => PeerEndpoint::Interface(interface.into()),
            _ => return Err(Fault::new("spec", Problem::ExactlyOne("peerAddress", "interface"))),
        };
        let timers = timers(spec)?;
        let restart_time = given(&spec.graceful_restart_time)
            .map(|text| seconds("spec.gracefulRestartTime", text, 4095, RESTART_TIMES))
            .transpose()?;
        let unknown =
            |name: &str| Fault::new("spec.bfdProfile", Problem::UnknownProfile(name.into()));
        Ok(Self {
            name: name.into(),
            my_asn,
            local_asn: spec.local_asn.map(|number| asn("spec.localASN", number)).transpose()?,
            peer_asn,
            source_address: given(&spec.source_address)
                .map(|text| source_address(text, &endpoint))
                .transpose()?,
            endpoint,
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
            ebgp_multihop,
            vrf: given(&spec.vrf).map(String::from),
            routes_replies,
            dual_stack: spec.dual_stack_address_family,
        })
    }

    /// Whether the session carries routes of a family.
    pub fn carries(&self, family: Family) -> bool {
        match self.endpoint {
            PeerEndpoint::Address(address) => self.dual_stack || Family::of(address) == family,
            PeerEndpoint::Interface(_) => true,
        }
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
    /// The time between echo packets, sent or received.
    pub echo_interval: Duration,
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
        Ok(Self {
            receive_interval: interval("spec.receiveInterval", spec.receive_interval, 300)?,
            transmit_interval: interval("spec.transmitInterval", spec.transmit_interval, 300)?,
            detect_multiplier: within("spec.detectMultiplier", multiplier, 2, 255)?,
            echo_interval: interval("spec.echoInterval", spec.echo_interval, 50)?,
            echo_mode: spec.echo_mode == Some(true),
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

fn expected(field: &str, text: &str, form: &'static str) -> Fault {
    Fault::new(field, Problem::Expected(text.into(), form))
}

fn asn(field: &str, number: i64) -> Result<u32, Fault> {
    within(field, number, 1, u32::MAX)
}

fn peer_asn(spec: &BGPPeerSpec) -> Result<PeerAsn, Fault> {
    match (spec.peer_asn.filter(|number| *number != 0), given(&spec.dynamic_asn)) {
        (Some(number), None) => asn("spec.peerASN", number).map(PeerAsn::Exact),
        (None, Some("internal")) => Ok(PeerAsn::Internal),
        (None, Some("external")) => Ok(PeerAsn::External),
        (None, Some(other)) => Err(expected("spec.dynamicASN", other, "internal or external")),
        _ => Err(Fault::new("spec", Problem::ExactlyOne("peerASN", "dynamicASN"))),
    }
}

fn ip(field: &str, text: &str) -> Result<IpAddr, Fault> {
    address::parse(text).map_err(|error| Fault::new(field, Problem::Spelling(text.into(), error)))
}

fn source_address(text: &str, endpoint: &PeerEndpoint) -> Result<IpAddr, Fault> {
    let source = ip("spec.sourceAddress", text)?;
    match endpoint {
        PeerEndpoint::Address(peer) if Family::of(*peer) != Family::of(source) => {
            Err(expected("spec.sourceAddress", text, "an address of the family of peerAddress"))
        }
        _ => Ok(source),
    }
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
    Ok(Some(Timers { hold, keepalive: if keepalive.is_zero() { hold / 3 } else { keepalive } }))
}

/// Linux's `TCP_MD5SIG_MAXKEYLEN`.
const MAX_PASSWORD: usize = 80;
const CONNECT_TIMES: &str = "whole seconds from 1s to 65535s";
/// RFC 4724 3 gives the restart time 12 bits.
const RESTART_TIMES: &str = "whole seconds from 1s to 4095s";
