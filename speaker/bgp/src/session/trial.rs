//! The reconnection that shortens the restart time under [`Restart::Always`](crate::Restart).
//!
//! A dead node's kernel closes the connection just as a restart does, so a session should offer a
//! brief time, and [extend](super::extension) it when it must. But that loses the routes at a router
//! which holds a neighbour off. So a session first offers the long time, and under its protection
//! tries whether the router takes a new connection at once. That connection offers the brief time.

use std::time::{Duration, Instant};

use super::extension::pause_after;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Trial {
    Due,
    /// Since the first connection was closed.
    Running(Instant),
    Passed,
    Failed,
}

impl Trial {
    /// The restart time to offer in place of `long`.
    pub(super) fn restart_time(self, long: u16) -> u16 {
        match self {
            Self::Running(_) | Self::Passed => long.min(CRASH_RESTART_TIME),
            Self::Due | Self::Failed => long,
        }
    }

    /// When a running trial has failed.
    pub(super) fn end(self) -> Option<Instant> {
        let Self::Running(started) = self else { return None };
        Some(started + LONGEST)
    }

    /// When a running trial connects again after a failure.
    pub(super) fn retry_at(self, now: Instant) -> Option<Instant> {
        let Self::Running(started) = self else { return None };
        Some(now + pause_after(now - started))
    }
}

/// In seconds: time for the kubelet to replace a speaker that has crashed.
pub const CRASH_RESTART_TIME: u16 = 3;
/// With a second to spare of the time that an extension has.
const LONGEST: Duration = Duration::from_secs(2);
