//! The second connection by which a session takes back its restart time, under
//! [`Restart::Deferred`].
//!
//! That takes a new OPEN. Closing first would lose the routes at a router that holds a neighbour off.
//! So the session knocks. A router that follows RFC 4724 5 drops the old connection for the new one.
//! With any other the old one goes on.

use std::time::{Duration, Instant};

use rand::RngExt;

use super::Session;
use crate::{Path, READING_TIME, Restart};

#[derive(Clone, Copy, Debug)]
pub(super) enum Knock {
    Untried,
    Due(Instant),
    Until(Instant),
    Ignored,
}

impl Session {
    /// The path on which the caller keeps a second connection open, and silent. If the first ends
    /// meanwhile, that one is the next.
    pub fn knock_path(&self) -> Option<&Path> {
        let is_knocking = matches!(self.connection.as_ref()?.knock, Knock::Until(_));
        self.path.as_ref().filter(|_| is_knocking)
    }

    /// When the knock takes its next step.
    pub(super) fn knock_timeout(&self) -> Option<Instant> {
        let is_wanted = matches!(self.settings.restart, Restart::Deferred(_))
            && self.restarts_gracefully()
            && self.extension.is_none();
        match self.connection.as_ref()?.knock {
            Knock::Untried if is_wanted => Some(self.routes_sent()? + READING_TIME),
            Knock::Due(start) if is_wanted => Some(start),
            Knock::Until(end) => Some(end),
            Knock::Untried | Knock::Due(_) | Knock::Ignored => None,
        }
    }

    pub(super) fn handle_knock_timeout(&mut self, now: Instant) {
        let Some(connection) = &mut self.connection else { return };
        connection.knock = match connection.knock {
            // The routes may lapse for a moment, which must not be the same one on every node.
            Knock::Untried => Knock::Due(now + SPREAD.mul_f64(self.jitter.random())),
            Knock::Due(_) => Knock::Until(now + LONGEST),
            Knock::Until(_) | Knock::Ignored => Knock::Ignored,
        };
    }
}

const SPREAD: Duration = Duration::from_secs(5);
/// Long enough for a second SYN.
const LONGEST: Duration = Duration::from_secs(2);
