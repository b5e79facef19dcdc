//! The greatest term that a speaker takes from others (C5).

use std::time::{Duration, Instant};

/// A claim just below a fixed limit could never be outbid, so this one rises with the time.
pub(crate) struct Ceiling {
    term: u64,
    since: Instant,
}

impl Ceiling {
    pub(crate) fn new(now: Instant) -> Self {
        Self { term: FLOOR, since: now }
    }

    /// Speakers that started at different times agree by the date. The ceiling never falls.
    pub(crate) fn set_date(&mut self, since_1970: Duration, now: Instant) {
        *self = Self { term: self.at(now).max(raised(FLOOR, since_1970)), since: now };
    }

    pub(crate) fn at(&self, now: Instant) -> u64 {
        raised(self.term, now.saturating_duration_since(self.since))
    }
}

fn raised(term: u64, time: Duration) -> u64 {
    term.saturating_add(time.as_micros().try_into().unwrap_or(u64::MAX))
}

/// No run of failovers gets this far, so only a forged term makes a clock matter.
const FLOOR: u64 = 1 << 48;
