//! The silence of one node, and the verdict that it leads to.

use std::time::Instant;

use super::peers::{Peer, Reach};
use crate::Health;
use crate::timer::Timing;

pub(super) struct Watch {
    pub start: Instant,
    /// Since when the speaker is silent.
    speaker: Instant,
    /// Since when both it and its kernel are.
    kernel: Instant,
    /// Rounds that it has left unanswered while a witness answered.
    misses: u8,
    /// The round that is yet to be counted.
    probed: Option<Instant>,
    pub is_neighbor: bool,
    /// When an unanswered audit is given up.
    pub audit: Option<Instant>,
}

/// What a round showed of this node's own hearing.
#[derive(Clone, Copy)]
pub(super) enum Round {
    Witnessed,
    Unwitnessed,
    Ignored,
}

impl Watch {
    pub(super) fn new(now: Instant) -> Self {
        Self {
            start: now,
            speaker: now,
            kernel: now,
            misses: 0,
            probed: None,
            is_neighbor: false,
            audit: None,
        }
    }

    pub(super) fn speaker_heard(&mut self, time: Instant) {
        self.speaker = self.speaker.max(time);
        self.kernel_heard(time);
    }

    pub(super) fn kernel_heard(&mut self, time: Instant) {
        self.probed = self.probed.filter(|&probed| probed > time);
        if time > self.kernel {
            (self.kernel, self.misses) = (time, 0);
        }
    }

    /// When its silence calls for rounds of probes (W2).
    pub(super) fn late_at(&self, peer: &Peer, timing: &Timing) -> Option<Instant> {
        match (peer.health, peer.reach) {
            (Health::Up, _) => Some(self.speaker + timing.late),
            (Health::Away, Reach::Neighbor) => Some(self.kernel + timing.audit + timing.round),
            (Health::Away, Reach::Echo) => Some(self.kernel + timing.late),
            // A speaker may restart on a node that no probe reaches.
            (Health::Away, _) if peer.profile().is_some() => None,
            (Health::Away, _) => Some(self.kernel + timing.late),
            (Health::Down { .. }, _) => peer.is_idle().then_some(self.kernel + timing.late),
        }
    }

    pub(super) fn start_round(&mut self, now: Instant) {
        self.probed = Some(now);
    }

    pub(super) fn end_round(&mut self, round: Round) {
        match (self.probed.take(), round) {
            (Some(_), Round::Witnessed) => self.misses = self.misses.saturating_add(1),
            (Some(_), Round::Ignored) => self.misses = 0,
            (Some(_), Round::Unwitnessed) | (None, _) => {}
        }
    }

    /// The verdict that will hold if nothing more is heard, and when (V1, V3).
    pub(super) fn verdict(&self, peer: &Peer, timing: &Timing) -> Option<(Instant, Health)> {
        if self.misses >= MISSES && (!peer.health.is_down() || peer.is_idle()) {
            // Where probes never worked, leave time for a watcher that can tell a restart.
            let timeouts = if peer.reach >= Reach::Neighbor { 1 } else { 2 };
            Some((self.kernel + timing.timeout * timeouts, Health::GONE))
        } else if peer.is_up() && self.misses == 0 && self.kernel > self.speaker {
            Some((self.speaker + timing.timeout, Health::Away))
        } else {
            None
        }
    }
}

/// A stall of the network can cause two: one as it begins and one as it ends.
const MISSES: u8 = 3;
