//! Services to look at after a while, so that a passing state causes no write.

use std::collections::{HashSet, VecDeque};
use std::time::{Duration, Instant};

use lodestone_crds::Key;

/// How long after its first change a Service is looked at.
pub(crate) const DELAY: Duration = Duration::from_secs(2);

#[derive(Debug, Default)]
pub(crate) struct Debounce {
    queue: VecDeque<(Instant, Key)>,
    queued: HashSet<Key>,
}

impl Debounce {
    pub(crate) fn push(&mut self, service: &Key, now: Instant) {
        if self.queued.insert(service.clone()) {
            self.queue.push_back((now + DELAY, service.clone()));
        }
    }

    pub(crate) fn contains(&self, service: &Key) -> bool {
        self.queued.contains(service)
    }

    /// A Service whose time has come.
    pub(crate) fn poll(&mut self, now: Instant) -> Option<Key> {
        let (_, service) = self.queue.pop_front_if(|(due, _)| *due <= now)?;
        self.queued.remove(&service);
        if self.queue.is_empty() {
            // A start queues every Service, and that memory is not needed again.
            *self = Self::default();
        }
        Some(service)
    }

    pub(crate) fn poll_timeout(&self) -> Option<Instant> {
        self.queue.front().map(|&(due, _)| due)
    }
}
