//! Notices another controller undoing our writes, and slows our side of the exchange.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::time::{Duration, Instant};

use crate::status::Status;

/// The recent history of one Service's status.
#[derive(Debug, Default)]
pub(super) struct Contention {
    /// The fingerprint of the last status that the API server took from us.
    written: Option<u64>,
    /// Most Services never have one.
    conflict: Option<Box<Conflict>>,
}

#[derive(Debug, Default)]
struct Conflict {
    /// Whether someone else has changed the addresses since our last write.
    is_overwritten: bool,
    /// How many of our writes were undone, and when the last was.
    undone: Option<(u32, Instant)>,
    /// When the next repair may be written, if it has to wait.
    repair_at: Option<Instant>,
    is_about_addresses: bool,
    rival: Option<Box<str>>,
}

#[derive(Debug, PartialEq)]
pub(super) enum Advice {
    Write,
    /// Leave the Service alone until then. `is_first` is true once in a conflict.
    Wait {
        until: Instant,
        is_first: bool,
    },
}

impl Contention {
    pub(super) fn written(&mut self, status: &Status) {
        self.written = Some(fingerprint(status));
    }

    pub(super) fn overwritten(&mut self, rival: Option<&str>) {
        let conflict = self.conflict.get_or_insert_default();
        (conflict.is_overwritten, conflict.is_about_addresses) = (true, true);
        conflict.rival = rival.map(Box::from).or(conflict.rival.take());
    }

    /// Whether anyone has ever changed the addresses. If not, only annotations are at stake, which
    /// the Service's owner can wipe to stall a move.
    pub(super) fn is_about_addresses(&self) -> bool {
        self.conflict.as_ref().is_some_and(|conflict| conflict.is_about_addresses)
    }

    pub(super) fn rival(&self) -> Option<&str> {
        self.conflict.as_ref()?.rival.as_deref()
    }

    pub(super) fn advise(&mut self, wanted: &Status, now: Instant) -> Advice {
        let is_repeat = self.written.take() == Some(fingerprint(wanted));
        if !is_repeat && self.conflict.is_none() {
            return Advice::Write;
        }
        self.conflict.get_or_insert_default().advise(is_repeat, now)
    }
}

impl Conflict {
    fn advise(&mut self, is_repeat: bool, now: Instant) -> Advice {
        let is_repair = std::mem::take(&mut self.is_overwritten) || is_repeat;
        match self.repair_at {
            Some(until) if now < until => Advice::Wait { until, is_first: false },
            Some(_) => {
                self.repair_at = None;
                Advice::Write
            }
            None if is_repair => self.count_repair(now),
            None => Advice::Write,
        }
    }

    fn count_repair(&mut self, now: Instant) -> Advice {
        let recent = self.undone.filter(|(_, last)| now < *last + QUIET_PERIOD);
        let earlier = recent.map_or(0, |(count, _)| count);
        self.undone = Some((earlier + 1, now));
        let Some(doublings) = earlier.checked_sub(PROMPT_REPAIRS) else { return Advice::Write };
        let until = now + (FIRST_PAUSE * (1 << doublings.min(8))).min(LONGEST_PAUSE);
        self.repair_at = Some(until);
        Advice::Wait { until, is_first: doublings == 0 }
    }
}

fn fingerprint(status: &Status) -> u64 {
    let mut hasher = DefaultHasher::new();
    let messages = status.conditions().map(|condition| condition.map(|it| it.message));
    (&status.addresses, &status.notes.pool, messages).hash(&mut hasher);
    hasher.finish()
}

/// A status that is wiped now and then, say by `kubectl replace`, is simply restored.
const PROMPT_REPAIRS: u32 = 2;
const FIRST_PAUSE: Duration = Duration::from_secs(5);
const LONGEST_PAUSE: Duration = Duration::from_secs(300);
/// A conflict is over when nothing was undone for this long.
const QUIET_PERIOD: Duration = Duration::from_secs(900);
