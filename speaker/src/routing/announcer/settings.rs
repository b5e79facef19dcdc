//! A BGPPeer in the terms of the protocol crates.

use std::net::{IpAddr, Ipv4Addr};

use lodestone_bfd as bfd;
use lodestone_bgp::{self as bgp, HoldTime, Password, PeerAs, Restart, Router};
use lodestone_crds::config::{Ends, PeerAsn};
use lodestone_crds::{Bfd, Family, Peer};
use ring::digest::{SHA256, digest};

/// What one session is to be.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Spec {
    pub(super) peer: Peer,
    pub(super) ends: Ends,
    pub(super) router: Router,
    /// What to call the default gateway that the router is.
    pub(super) gateway: Option<String>,
}

/// `inherited` is the hold time that the previous speaker had to propose in place of the default.
pub(super) fn bgp_settings(
    Spec { peer, ends, router, .. }: &Spec,
    password: Option<Password>,
    node: &str,
    inherited: Option<u16>,
) -> bgp::Settings {
    let seconds = |time: std::time::Duration| u16::try_from(time.as_secs()).unwrap_or(u16::MAX);
    bgp::Settings {
        router: router.clone(),
        port: peer.port,
        source: ends.source_address,
        vrf: peer.vrf.clone(),
        password,
        local_as: ends.local_asn,
        peer_as: match ends.peer_asn {
            PeerAsn::Exact(asn) => PeerAs::Exactly(asn),
            PeerAsn::Internal => PeerAs::Exactly(ends.local_asn),
            PeerAsn::External => PeerAs::External,
        },
        router_id: peer.router_id,
        fallback_router_id: router_id_of(node),
        hold_time: match peer.timers {
            Some(timers) if timers.is_hold_implied => HoldTime::Implied(seconds(timers.hold)),
            Some(timers) => HoldTime::Exactly(seconds(timers.hold)),
            None => HoldTime::AtLeast(inherited.unwrap_or_default().max(DEFAULT_HOLD_TIME)),
        },
        keepalive_time: peer.timers.map(|timers| timers.keepalive),
        connect_time: peer.connect_time,
        // The gateway of IPv4 may be an IPv6 address (RFC 8950).
        dual_stack: ends.dual_stack
            || matches!(router, Router::Gateway(IpAddr::V6(_), _)) && ends.carries(Family::V4),
        restart: match (peer.graceful_restart, peer.planned_restart) {
            (Some(time), _) => Restart::Always(seconds(time)),
            (None, Some(time)) => Restart::Planned(seconds(time)),
            (None, None) => Restart::Off,
        },
    }
}

pub(super) fn bfd_settings(peer: &Peer, profile: &Bfd) -> bfd::Settings {
    bfd::Settings {
        transmit_interval: profile.transmit_interval,
        receive_interval: profile.receive_interval,
        multiplier: profile.detect_multiplier,
        echo_interval: profile.echo_interval,
        sends_echoes: profile.echo_mode,
        passive: profile.passive_mode,
        resumable: peer.graceful_restart.is_some(),
    }
}

pub(super) fn bfd_path(Spec { peer, ends, router, .. }: &Spec, path: &bgp::Path) -> bfd::Path {
    bfd::Path {
        local: path.local,
        remote: path.remote,
        interface: path.interface,
        device: router.link().map(String::from).or_else(|| peer.vrf.clone()),
        // iBGP has no flag for it, so the distance decides, as it does on the router.
        multihop: ends.ebgp_multihop || ends.is_internal() && !path.adjacent,
    }
}

/// A stable identifier that looks like a unicast address, since older routers insist on one.
fn router_id_of(node: &str) -> Ipv4Addr {
    let hash = digest(&SHA256, node.as_bytes());
    let hash = hash.as_ref();
    Ipv4Addr::new(1 + hash[0] % 126, hash[1], hash[2], hash[3])
}

/// In seconds.
pub(super) const DEFAULT_HOLD_TIME: u16 = 9;
