//! Limits on ARP packets. A switch that inspects ARP shuts a port above a rate, by default 15.

use std::collections::{BTreeMap, VecDeque};
use std::net::IpAddr;
use std::time::{Duration, Instant};

/// A sliding window. A token bucket would allow its burst on top of its rate within one second.
pub(super) struct Budget {
    /// The user's limit on everything.
    cap: Option<usize>,
    sent: VecDeque<Instant>,
    solicited: BTreeMap<IpAddr, Solicited>,
    next_capped_solicitation: Option<Instant>,
}

/// An address that is being resolved.
struct Solicited {
    /// When its allowance is whole again.
    whole: Instant,
    /// It has not answered the latest question.
    is_silent: bool,
}

impl Budget {
    pub(super) fn new(cap: Option<u16>) -> Self {
        let cap = cap.map(usize::from);
        Self {
            cap,
            sent: VecDeque::new(),
            solicited: BTreeMap::new(),
            next_capped_solicitation: None,
        }
    }

    /// Counts a packet, unless it would exceed the user's limit.
    pub(super) fn spend(&mut self, now: Instant) -> bool {
        if self.cap.and_then(|cap| self.full_until(cap)).is_some_and(|free| now < free) {
            return false;
        }
        self.sent.push_back(now);
        if self.sent.len() > self.cap.unwrap_or(INSPECTED_RATE) {
            self.sent.pop_front();
        }
        true
    }

    /// Until when there is no room for a packet that can wait. A third is kept for those that cannot.
    pub(super) fn busy_until(&self, held: usize, is_urgent: bool) -> Option<Instant> {
        self.full_until(match self.cap {
            Some(cap) => cap * 2 / 3,
            None if held > FEW_ADDRESSES => return None,
            None if is_urgent => INSPECTED_RATE - 1,
            None => INSPECTED_RATE * 2 / 3,
        })
    }

    /// One address may be asked for four times in a row, and then twice a second. Under the user's
    /// limit, all of them together get under a third of it. With few addresses held, a question that
    /// got no answer is repeated only if there is room. Others always go: a host that is not asked
    /// would be taken for dead.
    pub(super) fn may_solicit(&mut self, address: IpAddr, held: usize, now: Instant) -> bool {
        self.solicited.retain(|_, it| it.whole + REPEAT_MARGIN > now);
        let known = self.solicited.get(&address);
        let is_crowded = known.is_some_and(|it| it.is_silent)
            && self.busy_until(held, false).is_some_and(|free| now < free);
        let is_capped = self.next_capped_solicitation > Some(now);
        let whole = known.map_or(now, |it| it.whole.max(now));
        if whole > now + SOLICITATION_COST * 3 || address.is_ipv4() && (is_capped || is_crowded) {
            return false;
        }
        self.solicited
            .insert(address, Solicited { whole: whole + SOLICITATION_COST, is_silent: true });
        if let Some(cap) = self.cap.filter(|_| address.is_ipv4()) {
            self.next_capped_solicitation = Some(now + WINDOW * 4 / cap as u32);
        }
        true
    }

    pub(super) fn handle_reply(&mut self, address: IpAddr) {
        self.solicited.entry(address).and_modify(|it| it.is_silent = false);
    }

    fn full_until(&self, limit: usize) -> Option<Instant> {
        Some(self.sent[self.sent.len().checked_sub(limit.max(1))?] + WINDOW)
    }
}

/// A node with no more than so many stays within [`INSPECTED_RATE`].
pub(super) const FEW_ADDRESSES: usize = 8;
const INSPECTED_RATE: usize = 15;
/// A little over a second, for the jitter between here and the switch.
const WINDOW: Duration = Duration::from_millis(1050);
const SOLICITATION_COST: Duration = Duration::from_millis(500);
/// With the cost this is under a second, so a question that comes every second is no repeat.
const REPEAT_MARGIN: Duration = Duration::from_millis(400);
