//! What a writer remembers of an object that it wrote to lately.

use std::time::{Duration, Instant};

use super::SETTLE;

pub(super) struct Progress<S> {
    /// The answer to the last write, and until when it is believed.
    pub(super) answer: Option<(Option<S>, Instant)>,
    pub(super) last: Option<Attempt>,
    pub(super) timer: Option<Instant>,
}

#[derive(Clone, Copy)]
pub(super) struct Attempt {
    pub(super) fingerprint: Option<u64>,
    /// How often this intent was written before.
    pub(super) repeats: u32,
    pub(super) ended: Instant,
    pub(super) failed: bool,
}

impl<S> Progress<S> {
    pub(super) fn new() -> Self {
        Self { answer: None, last: None, timer: None }
    }
}

impl Attempt {
    /// The pause doubles, so that two writers that disagree, or a server that drops part of what
    /// is written, cost little.
    pub(super) fn repeat_at(self) -> Instant {
        self.ended + (SETTLE * (1 << self.repeats.min(6))).min(LONGEST_PAUSE)
    }

    pub(super) fn forget_at(self) -> Instant {
        self.repeat_at() + MEMORY
    }
}

const LONGEST_PAUSE: Duration = Duration::from_secs(60);
/// How long a write must stand, after its pause, for the next one not to count as a repeat.
const MEMORY: Duration = Duration::from_secs(60);
