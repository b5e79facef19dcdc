//! Whether an address is free, before the members first take it (P2, RFC 5227 section 2.1).
//!
//! One that is free stays so. A failover has no time to ask, and the old holder may still answer.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::time::{Duration, Instant};

use lodestone_host::Mac;

pub(crate) struct Probing {
    /// The addresses that are not yet known to be free.
    open: BTreeMap<IpAddr, Case>,
    /// When the gateway last answered.
    witnessed: Option<Instant>,
    next: Instant,
}

/// Who else has an address.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Occupant {
    Host(Mac),
    /// Something else has put it on this node, whose kernel does not answer its own probes.
    Local,
}

#[derive(Default)]
struct Case {
    unanswered: u8,
    answered_by: Option<Mac>,
    is_local: bool,
}

impl Probing {
    /// The first probe waits, so that a member's beacon can come first.
    pub(crate) fn new(addresses: &[IpAddr], now: Instant) -> Self {
        Self {
            open: addresses.iter().map(|&it| (it, Case::default())).collect(),
            witnessed: None,
            next: now + PAUSE,
        }
    }

    pub(crate) fn handle_answer(&mut self, address: IpAddr, mac: Mac) {
        if let Some(case) = self.open.get_mut(&address) {
            (case.unanswered, case.answered_by) = (0, Some(mac));
        }
    }

    /// The gateway has answered, so silence is not that of a switch which has stalled.
    pub(crate) fn handle_witness(&mut self, now: Instant) {
        self.witnessed = Some(now);
    }

    /// The probe could not be sent.
    pub(crate) fn handle_no_link(&mut self, address: IpAddr) {
        self.open.entry(address).and_modify(|case| case.unanswered = 0);
    }

    /// The addresses that something else has put on this node.
    pub(crate) fn handle_local(&mut self, addresses: &[IpAddr]) {
        for (address, case) in &mut self.open {
            case.is_local = addresses.contains(address);
        }
    }

    /// Another member has found these free, so whoever answers for them now is a member.
    pub(crate) fn handle_free(&mut self, addresses: &[IpAddr]) {
        self.open.retain(|address, case| case.is_local || !addresses.contains(address));
    }

    /// Returns the addresses to probe now.
    pub(crate) fn handle_timeout(&mut self, now: Instant) -> Vec<IpAddr> {
        if now < self.next {
            return Vec::new();
        }
        self.next = now + PAUSE;
        // The responder asks one host at most twice a second.
        let counts = self.witnessed.is_none_or(|time| now < time + 5 * PAUSE / 2);
        self.open.retain(|_, case| {
            // A host that is probed for hours loses a few in a row now and then.
            let enough = if case.answered_by.is_some() { 2 * PROBES } else { PROBES };
            case.unanswered = if case.is_local { 0 } else { case.unanswered + u8::from(counts) };
            case.unanswered <= enough
        });
        self.open.iter().filter(|(_, case)| !case.is_local).map(|(&address, _)| address).collect()
    }

    pub(crate) fn poll_timeout(&self) -> Option<Instant> {
        (!self.open.is_empty()).then_some(self.next)
    }

    pub(crate) fn is_free(&self, address: IpAddr) -> bool {
        !self.open.contains_key(&address)
    }

    pub(crate) fn occupants(&self) -> impl Iterator<Item = (IpAddr, Occupant)> {
        self.open.iter().filter_map(|(&address, case)| {
            let local = case.is_local.then_some(Occupant::Local);
            Some((address, local.or(case.answered_by.map(Occupant::Host))?))
        })
    }
}

const PAUSE: Duration = Duration::from_millis(300);
const PROBES: u8 = 3;
