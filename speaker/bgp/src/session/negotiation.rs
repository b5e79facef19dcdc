//! What we offer in OPEN, and what follows from the router's answer.

use std::net::IpAddr;
use std::time::Duration;

use super::proposal::USUAL_HOLD_TIME;
use crate::packet::{GracefulRestart, NextHop, Notification, Open, UpdateWriter};
use crate::{Failure, Family, HoldTime, Path, PeerAs, Settings};

/// The terms of one connection.
#[derive(Debug)]
pub(super) struct Terms {
    /// None turns off both the hold timer and KEEPALIVEs.
    pub(super) timers: Option<Timers>,
    /// One for each family that the session carries.
    pub(super) writers: Vec<UpdateWriter>,
    /// Whether the router keeps our routes over a restart, if we ask it to.
    pub(super) router_can_keep_routes: bool,
    /// How long a restart of the router's own may take.
    pub(super) router_restart: Duration,
    /// Whether it says that it has just restarted.
    pub(super) has_router_restarted: bool,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Timers {
    pub(super) hold: Duration,
    /// How long we bear the router's silence.
    pub(super) patience: Duration,
}

pub(super) fn offer(
    settings: &Settings,
    path: &Path,
    hold_time: u16,
    graceful_restart: GracefulRestart,
) -> Open {
    let link_local = matches!(path.local, IpAddr::V6(local) if local.is_unicast_link_local());
    let extended_next_hop = settings.wants(Family::Ipv4) && (link_local || path.ipv4.is_none());
    Open {
        asn: settings.local_as,
        hold_time,
        router_id: settings.router_id.or(path.ipv4).unwrap_or(settings.fallback_router_id),
        families: Family::ALL
            .into_iter()
            .filter(|&family| settings.wants(family))
            .filter(|&family| next_hop(path, family, extended_next_hop).is_some())
            .collect(),
        four_octet_as: true,
        extended_next_hop,
        graceful_restart: Some(graceful_restart),
    }
}

pub(super) fn agree(
    settings: &Settings,
    path: &Path,
    ours: &Open,
    theirs: &Open,
) -> Result<Terms, (Failure, Notification)> {
    let internal = theirs.asn == ours.asn;
    match settings.peer_as {
        PeerAs::Exactly(expected) if theirs.asn != expected => {
            let failure = Failure::WrongAs { expected, shown: theirs.asn };
            return Err((failure, Notification::BAD_PEER_AS));
        }
        PeerAs::External if internal => {
            return Err((Failure::NotExternal(ours.asn), Notification::BAD_PEER_AS));
        }
        _ => {}
    }
    // RFC 6286 2.2: identifiers need only differ within an AS.
    if internal && theirs.router_id == ours.router_id {
        return Err((Failure::SameRouterId(ours.router_id), Notification::BAD_IDENTIFIER));
    }

    let extended_next_hop = ours.extended_next_hop && theirs.extended_next_hop;
    let writer = |&family: &Family| {
        Some(UpdateWriter {
            family,
            next_hop: next_hop(path, family, extended_next_hop)?,
            local_as: ours.asn,
            internal,
            four_octet_as: theirs.four_octet_as,
        })
    };
    let shared = ours.families.iter().filter(|family| theirs.families.contains(family));
    let writers: Vec<UpdateWriter> = shared.filter_map(writer).collect();
    if writers.is_empty() {
        let missing = ours.family_capabilities();
        let notification = Notification::UNSUPPORTED_CAPABILITY.with_data(&missing);
        return Err((Failure::NoCommonFamily, notification));
    }

    Ok(Terms {
        timers: timers(settings, ours.hold_time, theirs.hold_time),
        writers,
        router_can_keep_routes: theirs.graceful_restart.is_some(),
        has_router_restarted: theirs.graceful_restart.is_some_and(|it| it.restarted),
        router_restart: Duration::from_secs(theirs.graceful_restart.map_or(0, |it| it.time.into())),
    })
}

fn timers(settings: &Settings, ours: u16, theirs: u16) -> Option<Timers> {
    let agreed = |ours: u16| Duration::from_secs(ours.min(theirs).into());
    let hold = agreed(ours);
    let patience = match settings.hold_time {
        HoldTime::Exactly(_) | HoldTime::Implied(_) => hold,
        // A departure from RFC 4271 6.5. Some routers, such as older BIRDs, keep their configured
        // pace whatever is agreed, and we hold no routes of theirs that could go stale.
        HoldTime::AtLeast(_) => agreed(ours.max(USUAL_HOLD_TIME)),
    };
    (!hold.is_zero()).then_some(Timers { hold, patience })
}

impl Timers {
    /// The pause between KEEPALIVEs.
    pub(super) fn keepalive(self, settings: &Settings) -> Duration {
        let longest = match settings.hold_time {
            HoldTime::Exactly(_) | HoldTime::Implied(_) => self.hold / 3,
            // This leaves TCP most of the hold time to retransmit in.
            HoldTime::AtLeast(_) => self.hold / 9,
        };
        let wanted = settings.keepalive_time.filter(|time| !time.is_zero()).unwrap_or(longest);
        // RFC 4271 4.4: at most one KEEPALIVE a second.
        longest.min(wanted).max(Duration::from_secs(1))
    }
}

fn next_hop(path: &Path, family: Family, extended: bool) -> Option<NextHop> {
    match family {
        Family::Ipv4 if !extended => path.ipv4.map(NextHop::V4),
        _ => path.ipv6.map(NextHop::V6),
    }
}
