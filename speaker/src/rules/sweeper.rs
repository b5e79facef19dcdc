//! Frees the connections that the proxy has sent to a dead node's Pods.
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
    next: Option<Instant>,
    complaint: LogOnce<String>,
}

impl Sweeper {
    /// `death` is when a node was last found to be down.
    pub(super) fn due(&self, death: Option<Instant>) -> Option<Instant> {
        let death = death?;
        Some(self.next.unwrap_or(death).max(death)).filter(|&due| due < death + DURATION)
    }

    /// Forgets the attempts on these addresses that the last sweep found too.
    pub(super) fn sweep(&mut self, addresses: &BTreeSet<IpAddr>) {
        let (began, mut seen, mut stuck) = (Instant::now(), HashSet::new(), Vec::new());
        let result = Attempt::for_each(|attempt| {
            if seen.len() < MOST && addresses.contains(&attempt.destination) {
                seen.insert(attempt.id);
                stuck.extend(self.seen.contains(&attempt.id).then_some(attempt));
            }
        });
        if let Err(error) = result.and_then(|()| Attempt::forget(&stuck))
            && self.complaint.is_new(error.to_string())
        {
            warn!("cannot free the connections that wait for a dead node's Pods: {error}");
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
