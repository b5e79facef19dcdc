//! What a session shows of itself.

use std::fmt;

use crate::{Failure, Family, Path};

/// A snapshot of a session.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Status {
    /// How far the session has come.
    pub state: State,
    /// Why it last ended or failed to start.
    pub last_failure: Option<Failure>,
    /// The latest path found to the router.
    pub path: Option<Path>,
    /// The families agreed with the router.
    pub families: Vec<Family>,
    /// Whether the router has agreed to keep our routes over a restart.
    pub graceful_restart: bool,
    /// The hold time that this connection proposed or the next will, guesses aside, in seconds.
    pub proposed_hold_time: u16,
    /// The hold time agreed with the router, in seconds.
    pub hold_time: Option<u64>,
    /// Whether this connection is about to be replaced, to change the restart time.
    pub provisional: bool,
    /// Whether the restart time stays long, because the router took no new connection at once.
    pub held_off: bool,
    /// Whether a connection that is not provisional has carried all routes and End-of-RIB.
    pub routes_sent: bool,
    /// The routes that the router should have.
    pub wanted_prefixes: usize,
    /// The routes that the router was sent.
    pub announced_prefixes: usize,
    /// Messages since the session was created.
    pub counters: Counters,
}

/// The states of RFC 4271 8.2.2, less Active, since we never listen.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum State {
    /// Waiting for the next attempt.
    #[default]
    Idle,
    /// Waiting for a TCP connection.
    Connect,
    /// Waiting for the router's OPEN.
    OpenSent,
    /// Waiting for the router to accept ours.
    OpenConfirm,
    /// Routes flow.
    Established,
}

impl fmt::Display for State {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}

/// Messages counted by type and direction.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counters {
    /// OPENs sent.
    pub opens_sent: u64,
    /// OPENs received.
    pub opens_received: u64,
    /// UPDATEs sent, End-of-RIB markers included.
    pub updates_sent: u64,
    /// UPDATEs received.
    pub updates_received: u64,
    /// KEEPALIVEs sent.
    pub keepalives_sent: u64,
    /// KEEPALIVEs received.
    pub keepalives_received: u64,
    /// NOTIFICATIONs sent.
    pub notifications_sent: u64,
    /// Messages of any type received.
    pub total_received: u64,
}

impl Counters {
    /// Messages of any type sent.
    pub fn total_sent(&self) -> u64 {
        self.opens_sent + self.updates_sent + self.keepalives_sent + self.notifications_sent
    }
}
