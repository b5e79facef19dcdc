//! Tells a node on which nothing runs from one whose speaker is only away (V7).

use std::mem;
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use super::Detector;
use super::peers::Peer;
use crate::event::Outbox;
use crate::{Event, Health, Knock, NodeId, Probe};

/// What the knocks on one node's supervisor have shown.
#[derive(Default)]
pub(super) struct Supervisor {
    /// It has answered, and has not failed since while its speaker was heard.
    pub is_trusted: bool,
    /// When the latest knock began, and whether it has yet to end.
    knock: Option<(Instant, bool)>,
    /// When the first of the knocks began that it has not answered.
    failing: Option<Instant>,
    refusals: u8,
}

impl Supervisor {
    /// After its speaker's return, it is asked at once.
    pub(super) fn restart(&mut self) {
        if self.failing.take().is_some() {
            self.refusals = 0;
            self.knock.take_if(|(_, is_open)| !*is_open);
        }
    }

    fn is_due(&self, is_urgent: bool, now: Instant) -> bool {
        let Some((start, is_open)) = self.knock else { return true };
        let pause = match self.failing {
            _ if is_urgent => URGENT_PAUSE,
            Some(since) => (start - since).clamp(URGENT_PAUSE, IDLE_PAUSE),
            None => IDLE_PAUSE,
        };
        !is_open && now >= start + pause
    }
}

impl Detector {
    /// Knocks on a node's supervisor, if that is due and could show something (W4).
    pub(super) fn knock(&mut self, id: NodeId, outbox: &mut Outbox, now: Instant) {
        let Some(peer) = self.peers.get(&id) else { return };
        let is_urgent = self.may_have_halted(peer, now);
        let is_wanted = is_urgent || peer.is_up() || peer.is_halted;
        if is_wanted
            && peer.supervisor.is_due(is_urgent, now + self.timing.round / 2)
            && let Some((address, port)) = peer.member().address.zip(peer.member().supervisor)
            && self.prober.owner(&self.peers, address) == Some(id)
            && let Some(peer) = self.peers.get_mut(&id)
        {
            peer.supervisor.knock = Some((now, true));
            outbox.emit(Event::Probe(Probe::Supervisor(id, SocketAddr::new(address, port))));
        }
    }

    pub(super) fn take_knock(
        &mut self,
        id: NodeId,
        knock: Knock,
        outbox: &mut Outbox,
        now: Instant,
    ) {
        let Some(peer) = self.peers.get_mut(&id) else { return };
        let supervisor = &mut peer.supervisor;
        let Some((start, true)) = supervisor.knock else { return };
        supervisor.knock = Some((start, false));
        let refusals = mem::take(&mut supervisor.refusals);
        if knock == Knock::Answered {
            (supervisor.is_trusted, supervisor.failing) = (true, None);
            if peer.is_halted {
                self.revive(id);
            }
            return;
        }
        // It restarts under a live speaker, or a firewall has come between.
        supervisor.is_trusted &= peer.heard <= Some(*supervisor.failing.get_or_insert(start));
        match knock {
            Knock::Refused => supervisor.refusals = refusals.saturating_add(1),
            Knock::Unanswered => peer.is_halted = false,
            Knock::Answered | Knock::Hung => {}
        }
        let has_failed = supervisor.refusals >= REFUSALS || knock == Knock::Hung;
        let silent = peer.heard.unwrap_or(start);
        if has_failed && self.may_have_halted(&self.peers[&id], start) && self.has_company(id) {
            self.halt(id, outbox, now);
            self.note_death(id, silent, true, now);
            self.tell(id, super::TELLINGS, outbox);
        }
    }

    /// A speaker that can knock for itself does not take another's word (V7).
    pub(super) fn take_halt(&mut self, id: NodeId, outbox: &mut Outbox, now: Instant) {
        let Some(peer) = self.peers.get(&id) else { return };
        let can_knock = self.is_neighbor(id) && self.may_have_halted(peer, now);
        let is_heard = peer.heard.is_some_and(|heard| now <= heard + self.timing.late);
        if !can_knock && !is_heard && now >= self.stale_until {
            self.halt(id, outbox, now);
        }
    }

    fn halt(&mut self, id: NodeId, outbox: &mut Outbox, now: Instant) {
        self.set_health(id, Health::GONE, outbox, now);
        if let Some(peer) = self.peers.get_mut(&id) {
            (peer.is_halted, peer.has_failed) = (true, true);
        }
    }

    /// Long after the speaker fell silent, a supervisor's silence is more likely its own restart.
    fn may_have_halted(&self, peer: &Peer, now: Instant) -> bool {
        let is_recent = |heard| now < heard + self.timing.timeout * 2 + LONGEST_SUSPICION;
        !peer.is_up()
            && !peer.has_failed
            && peer.supervisor.is_trusted
            && peer.heard.is_some_and(is_recent)
    }

    /// A firewall that all nodes get at once makes each of them look halted to the others.
    fn has_company(&self, id: NodeId) -> bool {
        let is_unheard = |it: &Peer| it.health == Health::Away && it.member().is_expected();
        self.peers.values().any(Peer::is_up) || !self.peers.after(id).any(|(_, it)| is_unheard(it))
    }
}

const URGENT_PAUSE: Duration = Duration::from_millis(500);
const IDLE_PAUSE: Duration = Duration::from_secs(60);
const REFUSALS: u8 = 3;
const LONGEST_SUSPICION: Duration = Duration::from_secs(15);
