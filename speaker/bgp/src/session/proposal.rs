//! The hold time to propose, where a router may refuse a short one (RFC 4271 6.2).
//!
//! Most routers say that they refuse it. Some only close the connection, as they also do on a
//! neighbour that they do not know or are holding off. To tell the two apart, the next OPEN is
//! delayed (RFC 4271 8.1.1): a router that closes before it has one cannot object to its contents.

use std::time::Duration;

use crate::packet::Notification;
use crate::{Failure, HoldTime};

/// What a session has learnt of the hold times that its router takes.
#[derive(Debug)]
pub(super) struct Proposal {
    /// In seconds.
    time: u16,
    may_grow: bool,
    /// How many connections in a row the router has ended after our OPEN, naming no cause.
    unexplained: u32,
}

impl Proposal {
    pub(super) fn new(setting: HoldTime) -> Self {
        let (HoldTime::Exactly(time) | HoldTime::Implied(time) | HoldTime::AtLeast(time)) = setting;
        Self { time, may_grow: matches!(setting, HoldTime::AtLeast(_)), unexplained: 0 }
    }

    /// The time for the next OPEN. Guesses are rare, because one that coincides with the end of
    /// some other objection would be taken for right.
    pub(super) fn time(&self) -> u16 {
        match self.unexplained.checked_sub(FIRST_GUESS) {
            Some(since) if since % (2 * GUESS_EVERY) == 0 => longer(self.time),
            Some(since) if since % GUESS_EVERY == 0 => longer(longer(self.time)),
            _ => self.time,
        }
    }

    /// The time that the router is known or assumed to take.
    pub(super) fn settled(&self) -> u16 {
        self.time
    }

    /// How long the next OPEN waits for the router to speak or close first.
    pub(super) fn delay(&self) -> Option<Duration> {
        (self.unexplained > 0).then_some(OPEN_DELAY)
    }

    pub(super) fn handle_accepted(&mut self, proposed: u16) {
        if self.may_grow {
            (self.time, self.unexplained) = (proposed, 0);
        }
    }

    /// Takes the end of a connection that carried our OPEN, before it was established.
    pub(super) fn handle_refused(&mut self, proposed: u16, failure: &Failure) {
        match failure {
            _ if !self.may_grow => {}
            Failure::Notified(reason) if reason.is(&Notification::BAD_HOLD_TIME) => {
                (self.time, self.unexplained) = (longer(proposed), 0);
            }
            Failure::Notified(reason) if reason.is_vague() => self.unexplained += 1,
            Failure::TurnedAway => self.unexplained += 1,
            _ => self.unexplained = 0,
        }
    }

    /// Notes that the router closed a connection before it had our OPEN.
    pub(super) fn handle_unheard(&mut self) {
        self.unexplained = self.unexplained.min(1);
    }
}

/// The steps are few, since a router may hold a neighbour off for a minute after each refusal. The
/// lower of the two ends' times applies, so the last step leaves the choice to the router.
fn longer(time: u16) -> u16 {
    if time < USUAL_HOLD_TIME { USUAL_HOLD_TIME } else { u16::MAX }
}

/// In seconds (RFC 4271 10).
pub(super) const USUAL_HOLD_TIME: u16 = 90;
const OPEN_DELAY: Duration = Duration::from_secs(1);
/// After one refusal that may have come before our OPEN, and two that cannot have.
const FIRST_GUESS: u32 = 3;
const GUESS_EVERY: u32 = 8;
