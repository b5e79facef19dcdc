//! Which of its verdicts a speaker reports, for others to act on (V8).

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use super::peers::Reach;
use super::{AUDIT_TIMEOUTS, Detector};
use crate::event::Outbox;
use crate::timer::Timer;
use crate::{Event, NodeId, Process};

#[derive(Default)]
pub(super) struct Deaths {
    /// The nodes that failed while this speaker watched them.
    known: BTreeMap<NodeId, Death>,
    reported: Vec<NodeId>,
    /// The idle nodes that the latest beat probed, and when.
    swept: Vec<(NodeId, Instant)>,
    beats: usize,
}

struct Death {
    silent: Instant,
    judged: Instant,
    is_witnessed: bool,
}

impl Deaths {
    pub(super) fn contains(&self, id: NodeId) -> bool {
        self.known.contains_key(&id)
    }
}

impl Detector {
    /// The node has been judged down for its silence, and not for leaving.
    pub(super) fn note_death(
        &mut self,
        id: NodeId,
        silent: Instant,
        is_witnessed: bool,
        now: Instant,
    ) {
        let is_neighbor = self.is_neighbor(id);
        let Some(peer) = self.peers.get_mut(&id) else { return };
        let is_watched = is_neighbor || peer.is_idle();
        peer.has_failed = true;
        // A node with no speaker may never have answered anything.
        let should_answer = peer.profile().is_some()
            || peer.reach >= Reach::Neighbor
            || peer.member().process != Process::Absent;
        if is_watched && should_answer {
            self.deaths.known.insert(id, Death { silent, judged: now, is_witnessed });
        }
    }

    /// Nodes with no speaker may be many, so each is watched only once it misses a probe (W5).
    pub(super) fn sweep(&mut self, outbox: &mut Outbox, now: Instant) {
        for (id, probed) in std::mem::take(&mut self.deaths.swept) {
            let is_silent = self.peers.get(&id).is_some_and(|it| it.is_idle() && it.alive < probed);
            if is_silent && self.watches.len() < MOST_WATCHES {
                self.watch(id, probed).audit = Some(now + self.timing.timeout * AUDIT_TIMEOUTS);
            }
        }
        self.deaths.beats = (self.deaths.beats + 1) % BEATS_PER_SWEEP;
        let share = self.peers.gap(self.me).skip(self.deaths.beats).step_by(BEATS_PER_SWEEP);
        let due = share.filter(|&(id, peer)| {
            (peer.is_idle() || self.deaths.contains(id)) && !self.watches.contains_key(&id)
        });
        for id in Vec::from_iter(due.map(|(id, _)| id)) {
            self.probe(id, outbox, now);
            self.deaths.swept.push((id, now));
        }
    }

    /// Something of the node was heard, or it is no member any more.
    pub(super) fn revive(&mut self, id: NodeId) {
        self.deaths.known.remove(&id);
        if let Some(peer) = self.peers.get_mut(&id).filter(|peer| peer.has_failed) {
            (peer.has_failed, peer.is_halted) = (false, false);
            self.ring_changed = true;
        }
    }

    pub(super) fn report_deaths(&mut self, outbox: &mut Outbox, now: Instant) {
        let is_sure = !self.is_isolated(now) && self.recovery_end(now).is_none();
        let known = self.deaths.known.iter().filter(|(_, it)| is_sure && self.is_credible(it));
        let (due, early): (Vec<_>, Vec<_>) =
            known.map(|(&id, it)| (id, it.silent + SILENCE)).partition(|&(_, due)| due <= now);
        outbox.timers.set(Timer::Death, early.into_iter().map(|(_, due)| due).min());
        let due = Vec::from_iter(due.into_iter().map(|(id, _)| id));
        if due != self.deaths.reported {
            let peers = due.iter().filter_map(|id| self.peers.get(id));
            outbox.emit(Event::Dead(peers.map(|peer| peer.member().name.clone()).collect()));
            self.deaths.reported = due;
        }
    }

    /// A verdict that had no witness, as in a recovery, may get one later.
    fn is_credible(&self, death: &Death) -> bool {
        let has_company = self.witnesses.peer_answered(death.judged);
        death.is_witnessed
            || match self.witnesses.has_had_gateway {
                true if self.witnesses.gateway_asked().is_some() => false,
                true => has_company || self.does_gateway_suffice(),
                false => has_company,
            }
    }
}

const BEATS_PER_SWEEP: usize = 10;
/// When the switch stalls, every idle node misses its probe.
const MOST_WATCHES: usize = 40;
const SILENCE: Duration = Duration::from_secs(1);
