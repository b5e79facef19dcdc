//! Services to look at after a while, so that a passing state causes no write.

use std::collections::{HashSet, VecDeque};
use std::time::{Duration, Instant};

use lodestone_crds::Key;

/// How long after its first change a Service is usually looked at.
pub(crate) const DELAY: Duration = Duration::from_secs(2);

#[derive(Debug)]
pub(crate) struct Debounce {
    delay: Duration,
    queue: VecDeque<(Instant, Key)>,
    queued: HashSet<Key>,
}

impl Default for Debounce {
    fn default() -> Self {
        Self::with_delay(DELAY)
    }
}

impl Debounce {
    pub(crate) fn with_delay(delay: Duration) -> Self {
        Self { delay, queue: VecDeque::new(), queued: HashSet::new() }
    }

    pub(crate) fn push(&mut self, service: &Key, now: Instant) {
        if self.queued.insert(service.clone()) {
            self.queue.push_back((now + self.delay, service.clone()));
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
            *self = Self::with_delay(self.delay);
        }
        Some(service)
    }

    pub(crate) fn poll_timeout(&self) -> Option<Instant> {
        self.queue.front().map(|&(due, _)| due)
    }
}
