//! The last connection before a planned restart, which extends the restart time.
//!
//! A router cannot tell a restart from a crash, since both close the connection, and it learns the
//! restart time only from OPEN. So a session offers a brief time. Before a restart, or an edit that
//! is to keep the routes, it closes, connects again within that time to offer a long one, sends its
//! routes and closes once more.

use std::time::{Duration, Instant};

use crate::Settings;

/// The timers of that connection.
#[derive(Debug)]
pub(super) struct Extension {
    /// The restart time to offer, in seconds.
    pub(super) time: u16,
    /// The settings to go on with, where the session does not stop.
    pub(super) edit: Option<Settings>,
    /// The restart time that is running at the router, or as long as is worth trying without one.
    brief: Duration,
    limit: Instant,
    first_failure: Option<Instant>,
    routes_sent: Option<Instant>,
}

impl Extension {
    pub(super) fn new(time: u16, brief: u16, now: Instant) -> Self {
        let brief = Duration::from_secs(brief.max(BRIEF_RESTART_TIME).into());
        Self {
            time,
            edit: None,
            brief,
            limit: now + LONGEST,
            first_failure: None,
            routes_sent: None,
        }
    }

    /// Returns when to try again: a router turns connections away while it tidies up after the
    /// last. Once it has dropped the routes, trying on would only delay the next speaker.
    pub(super) fn handle_failure(&mut self, now: Instant) -> Option<Instant> {
        self.routes_sent = None;
        let waited = now - *self.first_failure.get_or_insert(now);
        let pause = pause_after(waited);
        (waited + pause < self.brief).then_some(now + pause)
    }

    pub(super) fn handle_routes_sent(&mut self, now: Instant) {
        self.routes_sent.get_or_insert(now);
    }

    pub(super) fn has_succeeded(&self) -> bool {
        self.routes_sent.is_some()
    }

    /// When the connection is closed.
    pub(super) fn end(&self) -> Instant {
        self.routes_sent.map_or(self.limit, |sent| self.limit.min(sent + crate::READING_TIME))
    }
}

/// The pause between attempts while the router's restart timer runs.
pub(super) fn pause_after(waited: Duration) -> Duration {
    waited.clamp(MIN_PAUSE, MAX_PAUSE)
}

/// In seconds. With 0, a router may drop the routes before the next connection is made.
pub(super) const BRIEF_RESTART_TIME: u16 = 1;
/// Well within a Pod's termination grace period.
const LONGEST: Duration = Duration::from_secs(4);
const MIN_PAUSE: Duration = Duration::from_millis(20);
const MAX_PAUSE: Duration = Duration::from_millis(200);
