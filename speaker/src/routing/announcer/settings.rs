//! A BGPPeer in the terms of the protocol crates.

use std::net::Ipv4Addr;

use lodestone_bfd as bfd;
use lodestone_bgp::{self as bgp, HoldTime, Password, PeerAs, Restart, Router};
use lodestone_crds::config::{PeerAsn, PeerEndpoint};
use lodestone_crds::{Bfd, Peer};
use ring::digest::{SHA256, digest};

/// `inherited` is the hold time that the previous speaker had to propose in place of the default.
pub(super) fn bgp_settings(
    peer: &Peer,
    password: Option<Password>,
    node: &str,
    inherited: Option<u16>,
) -> bgp::Settings {
    let seconds = |time: std::time::Duration| u16::try_from(time.as_secs()).unwrap_or(u16::MAX);
    bgp::Settings {
        router: match &peer.endpoint {
            PeerEndpoint::Address(address) => Router::Address(*address),
            PeerEndpoint::Interface(name) => Router::OnLink(name.clone()),
        },
        port: peer.port,
        source: peer.source_address,
        vrf: peer.vrf.clone(),
        password,
        local_as: local_as(peer),
        peer_as: peer_as(peer),
        router_id: peer.router_id,
        fallback_router_id: router_id_of(node),
        hold_time: match peer.timers {
            Some(timers) => HoldTime::Exactly(seconds(timers.hold)),
            None => HoldTime::AtLeast(inherited.unwrap_or_default().max(DEFAULT_HOLD_TIME)),
        },
        keepalive_time: peer.timers.map(|timers| timers.keepalive),
        connect_time: peer.connect_time,
        dual_stack: peer.dual_stack,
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
        echo_interval: profile.echo_mode.then_some(profile.echo_interval),
        passive: profile.passive_mode,
        resumable: peer.graceful_restart.is_some(),
    }
}

pub(super) fn bfd_path(peer: &Peer, path: &bgp::Path) -> bfd::Path {
    let internal = peer_as(peer) == PeerAs::Exactly(local_as(peer));
    bfd::Path {
        local: path.local,
        remote: path.remote,
        interface: path.interface,
        vrf: peer.vrf.clone(),
        // iBGP has no flag for it, so the distance decides, as it does on the router.
        multihop: peer.ebgp_multihop || internal && !path.adjacent,
    }
}

fn local_as(peer: &Peer) -> u32 {
    peer.local_asn.unwrap_or(peer.my_asn)
}

fn peer_as(peer: &Peer) -> PeerAs {
    match peer.peer_asn {
        PeerAsn::Exact(asn) => PeerAs::Exactly(asn),
        PeerAsn::Internal => PeerAs::Exactly(local_as(peer)),
        PeerAsn::External => PeerAs::External,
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
