//! Frees the connections that went to a dead node's Pods, or that came while the proxy had no rules.
//!
//! Conntrack would send each repeated SYN the same way for two minutes, and so too a new connection
//! from the same port.
#![expect(clippy::disallowed_methods, reason = "a driver owns the clock")]

use std::collections::{BTreeSet, HashSet};
use std::net::IpAddr;
use std::time::{Duration, Instant};

use lodestone_host::nftables::Attempt;
use lodestone_runtime::LogOnce;
use tracing::warn;

#[derive(Default)]
pub(super) struct Sweeper {
    /// The attempts that the last sweep found.
    seen: HashSet<u32>,
    fault: Option<Instant>,
    next: Option<Instant>,
    complaint: LogOnce<String>,
}

impl Sweeper {
    /// Takes a time at which a node went down, or the proxy's rules were missed.
    pub(super) fn note(&mut self, fault: Option<Instant>) {
        self.fault = self.fault.max(fault);
    }

    pub(super) fn due(&self) -> Option<Instant> {
        let fault = self.fault?;
        Some(self.next.unwrap_or(fault).max(fault)).filter(|&due| due < fault + DURATION)
    }

    /// Forgets the attempts on these addresses that the last sweep found too. Unless the proxy
    /// `uses_nat`, one that is not translated may be getting replies that pass conntrack by.
    pub(super) fn sweep(&mut self, addresses: &BTreeSet<IpAddr>, uses_nat: bool) {
        let (began, mut seen, mut stuck) = (Instant::now(), HashSet::new(), Vec::new());
        let result = Attempt::for_each(|attempt| {
            let is_tracked = uses_nat || attempt.is_translated;
            if is_tracked && seen.len() < MOST && addresses.contains(&attempt.destination) {
                seen.insert(attempt.id);
                stuck.extend(self.seen.contains(&attempt.id).then_some(attempt));
            }
        });
        if let Err(error) = result.and_then(|()| Attempt::forget(&stuck))
            && self.complaint.is_new(error.to_string())
        {
            warn!("cannot free the connections that get no reply: {error}");
        }
        self.seen = seen;
        self.next = Some(began + INTERVAL.max(began.elapsed() * 10));
    }
}

/// Twice this is less than the second after which a client repeats its SYN.
const INTERVAL: Duration = Duration::from_millis(400);
/// Long enough for Kubernetes to remove the endpoints that the allocator has spared.
const DURATION: Duration = Duration::from_secs(90);
/// Bounds the work and the memory of a sweep in a flood.
const MOST: usize = 20_000;
