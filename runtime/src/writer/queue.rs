//! The order in which a writer looks at objects.

use std::collections::{BTreeSet, VecDeque};
use std::time::Instant;

/// Objects to look at, each once, in order of arrival.
pub(super) struct Queue<K> {
    order: VecDeque<K>,
    members: BTreeSet<K>,
    /// Nothing leaves before then.
    pub(super) resume: Option<Instant>,
}

impl<K: Clone + Ord> Queue<K> {
    pub(super) fn new() -> Self {
        Self { order: VecDeque::new(), members: BTreeSet::new(), resume: None }
    }

    pub(super) fn len(&self) -> usize {
        self.order.len()
    }

    pub(super) fn push(&mut self, key: K) {
        if self.members.insert(key.clone()) {
            self.order.push_back(key);
        }
    }

    pub(super) fn pop(&mut self, now: Instant) -> Option<K> {
        if self.resume.is_some_and(|resume| now < resume) {
            return None;
        }
        let key = self.order.pop_front()?;
        self.members.remove(&key);
        if self.order.is_empty() {
            self.order.shrink_to_fit();
        }
        Some(key)
    }

    pub(super) fn deadline(&self) -> Option<Instant> {
        self.resume.filter(|_| !self.order.is_empty())
    }
}
