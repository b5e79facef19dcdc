//! Keeps this speaker's claims in step with the others'.

use std::time::{Duration, Instant};

use crate::NodeId;
use crate::claim::Claims;
use crate::event::Outbox;
use crate::packet::Message;
use crate::timer::{Timer, Timers, Timing};

/// While [`Timer::Sync`] runs, this speaker may lack claims, and takes nothing (C4).
pub(crate) struct Sync {
    timing: Timing,
    /// Since when the peers' digests have differed from this speaker's.
    differing_since: Option<Instant>,
    next_pull: Instant,
    /// Until when the store is waited for.
    store_due: Option<Instant>,
}

impl Sync {
    pub(crate) fn new(timing: Timing, now: Instant) -> Self {
        Self { timing, differing_since: None, next_pull: now, store_due: None }
    }

    /// No peer may be heard before `recovery_end`, if there has been an outage.
    pub(crate) fn begin(&self, timers: &mut Timers, recovery_end: Option<Instant>, now: Instant) {
        timers.set(Timer::Sync, recovery_end.max(self.store_due).max(Some(now + LONGEST_SYNC)));
    }

    pub(crate) fn handle_store(&mut self, is_reading: bool, timers: &mut Timers, now: Instant) {
        self.store_due = is_reading.then_some(now + LONGEST_STORE_READ);
        self.begin(timers, None, now);
    }

    pub(crate) fn stop_awaiting_store(&mut self) {
        self.store_due = None;
    }

    pub(crate) fn is_running(timers: &Timers) -> bool {
        timers.get(Timer::Sync).is_some()
    }

    /// Ends the wait at the next timeout.
    pub(crate) fn finish(timers: &mut Timers, now: Instant) {
        timers.set(Timer::Sync, timers.get(Timer::Sync).map(|_| now));
    }

    /// Pulls claims when digests differ for longer than a broadcast takes to arrive.
    pub(crate) fn handle_difference(
        &mut self,
        from: NodeId,
        claims: &Claims,
        outbox: &mut Outbox,
        now: Instant,
    ) {
        let Timing { timeout, round, .. } = self.timing;
        let since = self.differing_since.filter(|&since| now < since + timeout * 2).unwrap_or(now);
        self.differing_since = Some(since);
        let is_running = Self::is_running(&outbox.timers);
        if (is_running || now >= since + round / 2) && now >= self.next_pull {
            self.next_pull = now + round * if is_running { 1 } else { 4 };
            outbox.send(from, Message::Pull(claims.bucket_digests()));
        }
    }
}

const LONGEST_SYNC: Duration = Duration::from_secs(1);
const LONGEST_STORE_READ: Duration = Duration::from_secs(10);
