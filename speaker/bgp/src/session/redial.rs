//! The second connection by which a session takes back its restart time, under
//! [`Restart::Deferred`].
//!
//! That takes a new OPEN. Closing first would lose the routes at a router that holds a neighbour off.
//! So the session redials. A router that follows RFC 4724 5 drops the old connection for the new one.
//! With any other the old one goes on.

use std::time::{Duration, Instant};

use rand::RngExt;

use super::Session;
use crate::{Path, READING_TIME, Restart};

#[derive(Clone, Copy, Debug)]
pub(super) enum Redial {
    Untried,
    Due(Instant),
    Until(Instant),
    Ignored,
}

impl Session {
    /// The path on which the caller keeps a second connection open, and silent. If the first ends
    /// meanwhile, that one is the next.
    pub fn redial_path(&self) -> Option<&Path> {
        let is_redialling = matches!(self.connection.as_ref()?.redial, Redial::Until(_));
        self.path.as_ref().filter(|_| is_redialling)
    }

    /// When the redial takes its next step.
    pub(super) fn redial_timeout(&self) -> Option<Instant> {
        let is_wanted = matches!(self.settings.restart, Restart::Deferred(_))
            && self.restarts_gracefully()
            && self.extension.is_none();
        match self.connection.as_ref()?.redial {
            Redial::Untried if is_wanted => Some(self.routes_sent()? + READING_TIME),
            Redial::Due(start) if is_wanted => Some(start),
            Redial::Until(end) => Some(end),
            Redial::Untried | Redial::Due(_) | Redial::Ignored => None,
        }
    }

    pub(super) fn handle_redial_timeout(&mut self, now: Instant) {
        let Some(connection) = &mut self.connection else { return };
        connection.redial = match connection.redial {
            // The routes may lapse for a moment, which must not be the same one on every node.
            Redial::Untried => Redial::Due(now + SPREAD.mul_f64(self.jitter.random())),
            Redial::Due(_) => Redial::Until(now + LONGEST),
            Redial::Until(_) | Redial::Ignored => Redial::Ignored,
        };
    }
}

const SPREAD: Duration = Duration::from_secs(5);
/// Long enough for a second SYN.
const LONGEST: Duration = Duration::from_secs(2);
