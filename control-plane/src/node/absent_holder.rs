//! Whether a holder whose process is not heard still has the address (P5).
//!
//! Behind a firewall it goes on renewing its lease, and must not get a rival. If it is dead, its
//! lease ends. So the address is asked for until nobody answers.

use std::net::IpAddr;
use std::time::{Duration, Instant};

pub(super) struct AbsentHolder {
    pub member: IpAddr,
    unanswered: u8,
    next_probe: Instant,
}

impl AbsentHolder {
    pub(super) fn new(member: IpAddr, now: Instant) -> Self {
        Self { member, unanswered: 0, next_probe: now }
    }

    pub(super) fn handle_answer(&mut self) {
        self.unanswered = 0;
    }

    /// Whether to probe now.
    pub(super) fn poll_probe(&mut self, now: Instant) -> bool {
        let is_due = now >= self.next_probe;
        if is_due {
            (self.unanswered, self.next_probe) = (self.unanswered.saturating_add(1), now + PAUSE);
        }
        is_due
    }

    pub(super) fn poll_timeout(&self) -> Instant {
        self.next_probe
    }

    pub(super) fn has_address(&self) -> bool {
        self.unanswered <= PROBES
    }
}

const PAUSE: Duration = Duration::from_millis(150);
const PROBES: u8 = 4;
