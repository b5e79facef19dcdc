//! The election's intervals, and its table of timers.

use std::time::{Duration, Instant};

/// The intervals that follow from the failure timeout.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Timing {
    pub timeout: Duration,
    /// Between rounds of probes, and between heartbeats to a speaker of the first release.
    pub round: Duration,
    pub beat: Duration,
    /// The silence after which a node is probed.
    pub late: Duration,
    pub audit: Duration,
    /// How long paths take to work again after an outage. A kernel asks for a lost neighbour once
    /// a second.
    pub recovery: Duration,
    pub hold: Duration,
}

impl Timing {
    pub(crate) fn new(timeout: Duration, hold: Duration) -> Self {
        let round = timeout / 6;
        let beat = Duration::from_millis(100).clamp(round, round * 2);
        let recovery = Duration::from_secs(2) + timeout;
        Self { timeout, round, beat, late: beat + round / 2, audit: beat * 10, recovery, hold }
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Timer {
    Beat,
    Audit,
    /// The next round of probes, or the next verdict.
    Suspicion,
    /// A verdict is old enough to report.
    Death,
    /// Every held address is announced again.
    Reannounce,
    /// Provisional claims may become firm.
    Confirm,
    /// Some group is to be decided.
    Decide,
}

#[derive(Debug, Default)]
pub(crate) struct Timers([Option<Instant>; Timer::Decide as usize + 1]);

impl Timers {
    pub(crate) fn get(&self, timer: Timer) -> Option<Instant> {
        self.0[timer as usize]
    }

    pub(crate) fn set(&mut self, timer: Timer, due: impl Into<Option<Instant>>) {
        self.0[timer as usize] = due.into();
    }

    /// Stops the timer if it has expired, and returns when it did.
    pub(crate) fn expire(&mut self, timer: Timer, now: Instant) -> Option<Instant> {
        self.0[timer as usize].take_if(|due| *due <= now)
    }

    pub(crate) fn next(&self) -> Option<Instant> {
        self.0.iter().flatten().min().copied()
    }
}
