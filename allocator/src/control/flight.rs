//! The writes to one version of one Service, and when to try again.

use std::net::IpAddr;
use std::time::{Duration, Instant};

use super::notice::{self, Notice};
use crate::status::Status;

/// What the API server said to a write.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum WriteResult {
    Applied,
    /// The Service has changed or gone, unless a webhook or a proxy chose that code.
    Outdated,
    /// It did not land and never will, for this reason.
    Refused(String),
    /// It may have landed, or may yet.
    Unknown,
}

#[derive(Debug, Default)]
pub(super) struct Flight {
    /// Those that could still land, with the events to record if they do.
    attempts: Vec<(Status, Vec<Notice>)>,
    /// The last write's result and when to write again, unless it is under way.
    ended: Option<(WriteResult, Instant)>,
    /// How many writes have ended, with the watch still showing this version.
    tries: u32,
    is_reported: bool,
}

impl Flight {
    pub(super) fn start(&mut self, status: Status, notices: Vec<Notice>) {
        self.attempts.push((status, notices));
        self.ended = None;
    }

    /// Returns an event, the first time that it is clear that the Service cannot be written to.
    pub(super) fn finish(&mut self, result: WriteResult, now: Instant) -> Option<Notice> {
        let mut pause = (FIRST_RETRY * (1 << self.tries.min(8))).min(LONGEST_RETRY);
        self.tries += 1;
        let error = match &result {
            WriteResult::Refused(error) => {
                self.attempts.pop();
                Some(error.as_str())
            }
            WriteResult::Applied | WriteResult::Outdated => {
                pause = pause.max(ECHO_TIMEOUT);
                (self.tries >= TRIES_WHILE_OUTDATED).then_some(ALWAYS_OUTDATED)
            }
            WriteResult::Unknown => None,
        };
        let notice = error.filter(|_| !self.is_reported).map(notice::of_refusal);
        self.is_reported |= notice.is_some();
        // An attempt that is like an earlier one adds nothing to what could land.
        self.attempts.dedup_by(|(a, _), (b, _)| is_alike(a, b));
        self.ended = Some((result, now + pause));
        notice
    }

    pub(super) fn retry_at(&self) -> Option<Instant> {
        self.ended.as_ref().map(|(_, time)| *time)
    }

    /// Whether so many writes have failed that the Service must not hold up the rest any longer.
    pub(super) fn is_hopeless(&self) -> bool {
        match self.ended {
            Some((WriteResult::Refused(_), _)) => self.tries >= TRIES_WHILE_REFUSED,
            _ => self.tries >= TRIES_WHILE_UNKNOWN,
        }
    }

    /// Whether each write has landed or never will.
    pub(super) fn is_settled(&self) -> bool {
        !self.has_attempts()
            || matches!(self.ended, Some((WriteResult::Applied | WriteResult::Outdated, _)))
    }

    pub(super) fn has_attempts(&self) -> bool {
        !self.attempts.is_empty()
    }

    /// The addresses in the writes that could still land.
    pub(super) fn addresses(&self) -> Vec<IpAddr> {
        self.attempts.iter().flat_map(|(status, _)| &status.addresses).copied().collect()
    }

    /// The events of the write that left the Service with `status`, if one of these did.
    pub(super) fn landed(self, status: &Status) -> Option<Vec<Notice>> {
        let mut attempts = self.attempts.into_iter();
        attempts.find(|(sent, _)| is_alike(sent, status)).map(|(_, notices)| notices)
    }
}

fn is_alike(a: &Status, b: &Status) -> bool {
    let [reason, other] = [a, b].map(|status| status.condition.as_ref().map(|it| &it.reason));
    a.addresses == b.addresses && reason == other
}

const FIRST_RETRY: Duration = Duration::from_millis(250);
const LONGEST_RETRY: Duration = Duration::from_secs(30);
/// How long the watch has to show the new version that an answer speaks of.
const ECHO_TIMEOUT: Duration = Duration::from_secs(5);
const TRIES_WHILE_REFUSED: u32 = 6;
/// So many take longer than a dead watch can go unnoticed.
const TRIES_WHILE_OUTDATED: u32 = 8;
/// So many take longer than the minute for which the API server works on a request.
const TRIES_WHILE_UNKNOWN: u32 = 10;
const ALWAYS_OUTDATED: &str = "the API server answers that the Service has changed or gone, and it \
                               has not; is a webhook or a proxy giving that answer?";
