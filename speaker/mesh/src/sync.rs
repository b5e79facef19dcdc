//! Keeps this speaker's claims in step with the others'.

use std::time::{Duration, Instant};

use crate::timer::Timing;

/// While it runs, this speaker may lack claims, and takes nothing (C4).
pub(crate) struct Sync {
    timing: Timing,
    /// When it ends if no peer confirms the claims, or `None` if it does not run.
    deadline: Option<Instant>,
    /// When it ends because a peer has.
    confirmed: Option<Instant>,
    /// When a peer's digest first and last differed from this speaker's.
    differing: Option<(Instant, Instant)>,
    next_pull: Instant,
    /// Until when the store is waited for.
    store_due: Option<Instant>,
}

impl Sync {
    pub(crate) fn start(timing: Timing, now: Instant) -> Self {
        let deadline = Some(now + LONGEST_SYNC);
        Self { timing, deadline, confirmed: None, differing: None, next_pull: now, store_due: None }
    }

    /// No peer may be heard before `recovery_end`, if there has been an outage.
    pub(crate) fn restart(&mut self, recovery_end: Option<Instant>, now: Instant) {
        self.deadline = recovery_end.max(self.store_due).max(Some(now + LONGEST_SYNC));
        self.confirmed = None;
    }

    pub(crate) fn handle_store(&mut self, is_reading: bool, now: Instant) {
        self.store_due = is_reading.then_some(now + LONGEST_STORE_READ);
        self.restart(None, now);
    }

    /// If this speaker `was_absent`, a peer that agrees may have been too. So the others get a
    /// moment to differ.
    pub(crate) fn handle_agreement(&mut self, was_absent: bool, now: Instant) {
        if !was_absent {
            self.deadline = self.deadline.map(|_| now);
        } else if self.differing.is_none_or(|(_, last)| now > last + self.timing.late) {
            self.confirmed.get_or_insert(now + self.timing.round / 2);
        }
    }

    /// Returns whether to pull: digests have differed for longer than a broadcast takes to arrive.
    pub(crate) fn handle_difference(&mut self, now: Instant) -> bool {
        let Timing { timeout, round, .. } = self.timing;
        let since = self.differing.map(|(since, _)| since).filter(|&it| now < it + timeout * 2);
        let since = since.unwrap_or(now);
        (self.differing, self.confirmed) = (Some((since, now)), None);
        let is_due = (self.is_running() || now >= since + round / 2) && now >= self.next_pull;
        if is_due {
            self.next_pull = now + round * if self.is_running() { 1 } else { 4 };
        }
        is_due
    }

    pub(crate) fn is_running(&self) -> bool {
        self.deadline.is_some()
    }

    pub(crate) fn end(&self) -> Option<Instant> {
        self.deadline.map(|deadline| deadline.min(self.confirmed.unwrap_or(deadline)))
    }

    /// Returns whether it ran.
    pub(crate) fn finish(&mut self) -> bool {
        self.store_due = None;
        self.deadline.take().is_some()
    }
}

const LONGEST_SYNC: Duration = Duration::from_secs(1);
const LONGEST_STORE_READ: Duration = Duration::from_secs(10);
