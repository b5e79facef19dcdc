//! Decides which writes bring statuses to what is wanted. Pure: the time is passed in.
//!
//! An intent is kept until the API confirms it. The watch is the only lasting truth: the answer to
//! a write is believed just until the watch has had time to repeat it. That is safe because a write
//! to an existing object is conditional on the version that was believed.

pub(crate) mod driver;
pub(crate) mod patch;
mod progress;
mod queue;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::time::{Duration, Instant};

use self::progress::{Attempt, Progress};
use self::queue::Queue;
use crate::pacer::Pacer;

/// What is wanted of one object.
pub(crate) trait Intent: PartialEq {
    /// What is known of an object that exists.
    type Stored: PartialEq;
    /// One API call.
    type Write;

    /// The next call on the way from `stored` to this intent, unless it is there.
    fn write(&self, stored: Option<&Self::Stored>) -> Option<Self::Write>;

    /// The same for intents that would undo the same edit, whatever their versions and times.
    /// `None` for one that nobody can undo.
    fn fingerprint(&self) -> Option<u64>;

    /// Whether it stays in force once it is confirmed, so that others' edits are undone.
    fn is_standing(&self) -> bool {
        false
    }

    /// Whether the write could make the object ours, without the watch showing that in time.
    fn creates(_: &Self::Write) -> bool {
        false
    }
}

/// What the API server said to a write.
#[derive(Debug)]
pub(crate) enum WriteResult<S> {
    /// The object is now like this, or gone.
    Applied(Option<S>),
    /// The object is not as it was believed to be.
    Outdated,
    /// It did not land, and never will.
    Refused,
    /// The server failed on this write, which may have landed.
    Failed,
    /// The server is away or overloaded. The write may have landed, or may yet.
    Unreachable,
}

/// Writes one at a time, and lets no failing object hold up another.
///
/// After each input, and at [`Self::poll_timeout`], call [`Self::poll_write`]. Pass the result of
/// each write to [`Self::finish`].
pub(crate) struct Writer<K, I: Intent> {
    wanted: BTreeMap<K, I>,
    stored: BTreeMap<K, I::Stored>,
    /// Only for objects that were written to or changed lately. Boxed, because the map's nodes
    /// are often half empty.
    progress: BTreeMap<K, Box<Progress<I::Stored>>>,
    /// Objects that may be ours although the watch has not shown it.
    doubts: BTreeMap<K, Doubt>,
    /// Whether a list is under way, so that an absence means nothing.
    is_listing: bool,
    /// What is to be wanted of the objects that have no intent, once they are listed.
    sweep: Option<fn() -> I>,
    flight: Option<Flight<K>>,
    /// The object just written, which may need a second call to be whole.
    unfinished: Option<K>,
    fresh: Queue<K>,
    retries: Queue<K>,
    timers: BTreeSet<(Instant, K)>,
    pacer: Pacer,
}

#[derive(Clone, Copy, PartialEq)]
enum Doubt {
    /// It was created, and the watch has yet to say so.
    Unseen,
    /// A creation got no answer. No time bounds how late the watch may show it.
    Unanswered,
}

struct Flight<K> {
    key: K,
    fingerprint: Option<u64>,
    creates: bool,
    is_second_call: bool,
    is_superseded: bool,
    was_observed: bool,
}

impl<K: Clone + Ord, I: Intent> Writer<K, I> {
    pub(crate) fn new() -> Self {
        Self {
            wanted: BTreeMap::new(),
            stored: BTreeMap::new(),
            progress: BTreeMap::new(),
            doubts: BTreeMap::new(),
            is_listing: false,
            sweep: None,
            flight: None,
            unfinished: None,
            fresh: Queue::new(),
            retries: Queue::new(),
            timers: BTreeSet::new(),
            pacer: Pacer::default(),
        }
    }

    /// Replaces the object's intent.
    pub(crate) fn want(&mut self, key: K, intent: I, now: Instant) {
        let old = self.wanted.get(&key);
        if old == Some(&intent) {
            return;
        }
        if old.is_none_or(|old| old.fingerprint() != intent.fingerprint()) {
            self.pacer.arrived(now);
        }
        if let Some(flight) = self.flight.as_mut().filter(|flight| flight.key == key) {
            flight.is_superseded = true;
        }
        // The maps share one copy of the key.
        let key = self.stored.get_key_value(&key).map_or(key, |(known, _)| known.clone());
        self.wanted.insert(key.clone(), intent);
        self.fresh.push(key);
    }

    /// Drops the object's intent, and leaves the object as it is.
    pub(crate) fn forget(&mut self, key: &K) {
        self.wanted.remove(key);
    }

    /// Gives `intent` to every listed object that has none.
    pub(crate) fn sweep(&mut self, intent: fn() -> I) {
        self.sweep = Some(intent);
    }

    /// Nothing is written while a list is under way.
    pub(crate) fn set_listing(&mut self, is_listing: bool) {
        self.is_listing = is_listing;
    }

    /// Takes in what the watch says of an object.
    pub(crate) fn observe(&mut self, key: K, stored: Option<I::Stored>, now: Instant) {
        if self.stored.get(&key) == stored.as_ref() {
            return;
        }
        if let Some(flight) = self.flight.as_mut().filter(|flight| flight.key == key) {
            flight.was_observed = true;
        }
        if let Some(progress) = self.progress.get_mut(&key)
            && let Some((answer, until)) = &mut progress.answer
        {
            if *answer == stored {
                progress.answer = None;
                self.settle_doubt(&key);
            } else {
                *until = (*until).min(now + SETTLE);
            }
        }
        if self.wanted.contains_key(&key) {
            self.wake_at(&key, now + SETTLE);
        }
        match stored {
            Some(stored) => self.stored.insert(key, stored),
            None => self.stored.remove(&key),
        };
    }

    /// Takes in the result of the write that [`Self::poll_write`] last gave.
    pub(crate) fn finish(&mut self, result: WriteResult<I::Stored>, now: Instant) {
        let Some(flight) = self.flight.take() else { return };
        let key = &flight.key;
        let failed =
            matches!(result, WriteResult::Refused | WriteResult::Failed | WriteResult::Unreachable);
        self.fresh.resume = Some(match result {
            WriteResult::Unreachable => now + FAILURE_PAUSE,
            _ => now + self.pacer.pause(now, self.fresh.len()),
        });
        self.retries.resume = if failed { Some(now + FAILURE_PAUSE) } else { self.fresh.resume };

        let progress = self.progress.entry(key.clone()).or_insert_with(|| Progress::new().into());
        let earlier = progress.last.filter(|last| last.fingerprint == flight.fingerprint);
        let repeats = earlier.map_or(0, |last| last.repeats + u32::from(!flight.is_second_call));
        let repeats = if failed { repeats.min(MOST_RETRY_DOUBLINGS) } else { repeats };
        let attempt = Attempt { fingerprint: flight.fingerprint, repeats, ended: now, failed };
        progress.last = Some(attempt).filter(|_| failed || flight.fingerprint.is_some());
        self.wake_at(key, now);

        match result {
            WriteResult::Applied(answer) => self.applied(flight, answer, now),
            WriteResult::Failed | WriteResult::Unreachable if flight.creates => {
                self.doubts.insert(flight.key, Doubt::Unanswered);
            }
            _ => {}
        }
    }

    /// The next write, unless one is under way or none is due.
    pub(crate) fn poll_write(&mut self, now: Instant) -> Option<(K, I::Write)> {
        if self.is_listing || self.flight.is_some() {
            return None;
        }
        if let Some(intent) = self.sweep.take() {
            let strays = self.stored.keys().filter(|key| !self.wanted.contains_key(key));
            for key in strays.cloned().collect::<Vec<_>>() {
                self.want(key, intent(), now);
            }
        }
        self.fire_timers(now);
        if let Some(key) = self.unfinished.take()
            && let Some(write) = self.start(&key, true, now)
        {
            return Some((key, write));
        }
        while let Some(key) = self.fresh.pop(now).or_else(|| self.retries.pop(now)) {
            if let Some(write) = self.start(&key, false, now) {
                return Some((key, write));
            }
        }
        None
    }

    /// When [`Self::poll_write`], having given `None`, may have work although nothing happened.
    pub(crate) fn poll_timeout(&self) -> Option<Instant> {
        if self.is_listing || self.flight.is_some() {
            return None;
        }
        let timer = self.timers.first().map(|(time, _)| *time);
        [timer, self.fresh.deadline(), self.retries.deadline()].into_iter().flatten().min()
    }

    /// Whether every intent has been carried out, as far as the answers tell.
    pub(crate) fn is_idle(&self) -> bool {
        if self.is_listing {
            return self.wanted.is_empty() && self.sweep.is_none();
        }
        let is_met = |(key, intent): (&K, &I)| intent.write(self.believed(key)).is_none();
        self.flight.is_none()
            && self.sweep.is_none()
            && self.fresh.len() == 0
            && self.wanted.iter().all(is_met)
    }

    pub(crate) fn wanted(&self) -> &BTreeMap<K, I> {
        &self.wanted
    }

    pub(crate) fn stored(&self) -> &BTreeMap<K, I::Stored> {
        &self.stored
    }

    fn applied(&mut self, flight: Flight<K>, answer: Option<I::Stored>, now: Instant) {
        let key = flight.key;
        if flight.creates {
            self.doubts.entry(key.clone()).or_insert(Doubt::Unseen);
        }
        let is_echoed = self.stored.get(&key) == answer.as_ref();
        if is_echoed || answer.is_none() {
            self.settle_doubt(&key);
        }
        // What the watch said meanwhile may be older than the answer, or newer.
        let until = now + if flight.was_observed { SETTLE } else { ECHO_TIMEOUT };
        if let Some(progress) = self.progress.get_mut(&key) {
            progress.answer = (!is_echoed).then_some((answer, until));
        }
        if !flight.is_superseded {
            self.retire(&key);
            self.unfinished = (!flight.is_second_call).then_some(key);
        }
    }

    /// The write that the object needs, if it is due. Otherwise sets the object's timer.
    fn start(&mut self, key: &K, is_second_call: bool, now: Instant) -> Option<I::Write> {
        self.expire(key, now);
        let intent = self.wanted.get(key)?;
        let progress = self.progress.get(key);
        let Some(write) = intent.write(self.believed(key)) else {
            if progress.is_none_or(|progress| progress.answer.is_none()) {
                self.retire(key);
            }
            return None;
        };
        let fingerprint = intent.fingerprint();
        if let Some(last) = progress.and_then(|progress| progress.last)
            && last.fingerprint == fingerprint
            && now < last.repeat_at()
            && !is_second_call
        {
            self.wake_at(key, last.repeat_at());
            return None;
        }
        self.flight = Some(Flight {
            key: key.clone(),
            fingerprint,
            creates: I::creates(&write),
            is_second_call,
            is_superseded: false,
            was_observed: false,
        });
        Some(write)
    }

    fn believed(&self, key: &K) -> Option<&I::Stored> {
        match self.progress.get(key).and_then(|progress| progress.answer.as_ref()) {
            Some((answer, _)) => answer.as_ref(),
            None => self.stored.get(key),
        }
    }

    /// Drops a confirmed intent, unless it may be needed again.
    fn retire(&mut self, key: &K) {
        if !self.doubts.contains_key(key) && !self.wanted.get(key).is_some_and(I::is_standing) {
            self.wanted.remove(key);
        }
    }

    fn settle_doubt(&mut self, key: &K) {
        if self.doubts.get(key) == Some(&Doubt::Unseen) {
            self.doubts.remove(key);
        }
    }

    /// Drops what is too old of the object's progress, and sets its timer for the rest.
    fn expire(&mut self, key: &K, now: Instant) {
        let Some(progress) = self.progress.get_mut(key) else { return };
        progress.answer.take_if(|(_, until)| *until <= now);
        progress.last.take_if(|last| last.forget_at() <= now);
        let answer = progress.answer.as_ref().map(|(_, until)| *until);
        match answer.into_iter().chain(progress.last.map(Attempt::forget_at)).min() {
            Some(time) => self.wake_at(key, time),
            None if progress.timer.is_none() => {
                self.progress.remove(key);
            }
            None => {}
        }
    }

    fn fire_timers(&mut self, now: Instant) {
        while self.timers.first().is_some_and(|(time, _)| *time <= now)
            && let Some((_, key)) = self.timers.pop_first()
            && let Some(progress) = self.progress.get_mut(&key)
        {
            progress.timer = None;
            let failed = progress.last.is_some_and(|last| last.failed);
            if failed { self.retries.push(key) } else { self.fresh.push(key) }
        }
    }

    /// Has the object looked at no later than `time`.
    fn wake_at(&mut self, key: &K, time: Instant) {
        let progress = self.progress.entry(key.clone()).or_insert_with(|| Progress::new().into());
        if progress.timer.is_some_and(|timer| timer <= time) {
            return;
        }
        if let Some(later) = progress.timer.replace(time) {
            self.timers.remove(&(later, key.clone()));
        }
        self.timers.insert((time, key.clone()));
    }
}

/// A hash that is compared within this process only.
pub fn hash(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

/// How long after a watch event the object is compared: by then our own writes have all echoed.
const SETTLE: Duration = Duration::from_secs(1);
/// How long an answer is believed while the watch says nothing of the object.
const ECHO_TIMEOUT: Duration = Duration::from_secs(30);
const FAILURE_PAUSE: Duration = Duration::from_millis(500);
/// A write that fails is tried at least every 16 s.
const MOST_RETRY_DOUBLINGS: u32 = 4;
