//! The changes to conditions that the allocator has yet to make, a report's worth at a time.

use std::collections::BTreeMap;
use std::ops::Bound::{Excluded, Included, Unbounded};
use std::time::{Duration, Instant};

use lodestone_crds::Key;
use lodestone_crds::reports::announced::{MOST_REQUESTS, Request};
use lodestone_runtime::Pacer;

/// Call [`poll_report`](Self::poll_report) by [`poll_timeout`](Self::poll_timeout).
#[derive(Debug, Default)]
pub(super) struct Outbox {
    waiting: BTreeMap<Key, Request>,
    /// Reports begin after this Service. It moves on, so that requests that fail hold up no others.
    cursor: Option<Key>,
    /// The last Service of the latest report, and since when the cursor has stood still.
    reported: Option<(Key, Instant)>,
    has_changed: bool,
    quiet_until: Option<Instant>,
    pacer: Pacer,
}

impl Outbox {
    pub(super) fn push(&mut self, service: Key, request: Request, now: Instant) {
        if self.waiting.get(&service) != Some(&request) {
            self.waiting.insert(service, request);
            self.pacer.arrived(now);
            self.has_changed = true;
        }
    }

    pub(super) fn remove(&mut self, service: &Key) {
        self.has_changed |= self.waiting.remove(service).is_some();
    }

    pub(super) fn get(&self, service: &Key) -> Option<&Request> {
        self.waiting.get(service)
    }

    /// What the speaker's report is to hold from now on, if that is due.
    pub(super) fn poll_report(&mut self, now: Instant) -> Option<Vec<Request>> {
        self.poll_timeout(now).filter(|&due| due <= now)?;
        if let Some((last, _)) = self.reported.take_if(|(_, since)| *since + TURN <= now) {
            self.cursor = Some(last);
        }
        let pause = self.pacer.pause(now, self.waiting.len());
        let is_trickling = !pause.is_zero();
        let after = self.cursor.as_ref().map_or(Unbounded, Excluded);
        let wrapped =
            self.cursor.iter().flat_map(|it| self.waiting.range((Unbounded, Included(it))));
        let turn = self.waiting.range::<Key, _>((after, Unbounded)).chain(wrapped);
        let mut turn = Vec::from_iter(turn.take(if is_trickling { 1 } else { MOST_REQUESTS }));

        let since = self.reported.as_ref().map_or(now, |&(_, since)| since);
        self.reported = turn.last().map(|&(last, _)| (last.clone(), since));
        self.has_changed = is_trickling;
        self.quiet_until = Some(now + pause.max(SHORTEST_INTERVAL));
        turn.sort_by_key(|&(service, _)| service);
        Some(turn.into_iter().map(|(_, request)| request.clone()).collect())
    }

    pub(super) fn poll_timeout(&self, now: Instant) -> Option<Instant> {
        if self.has_changed {
            return Some(self.quiet_until.unwrap_or(now));
        }
        let (_, since) = self.reported.as_ref().filter(|_| self.waiting.len() > MOST_REQUESTS)?;
        Some(*since + TURN)
    }
}

const SHORTEST_INTERVAL: Duration = Duration::from_millis(500);
/// How long requests keep their place in the report while others wait.
const TURN: Duration = Duration::from_secs(10);

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;
    use crate::testing::key;

    fn outbox(count: usize, now: Instant) -> Outbox {
        let mut outbox = Outbox::default();
        for service in (0..count).map(|number| key(&format!("s{number:05}"))) {
            outbox.push(service.clone(), Request::new(&service, "1", None), now);
        }
        outbox
    }

    fn next_report(outbox: &mut Outbox, now: &mut Instant) -> Option<Vec<Key>> {
        *now = outbox.poll_timeout(*now)?.max(*now);
        Some(outbox.poll_report(*now).unwrap().iter().flat_map(Request::service).collect())
    }

    #[test]
    fn ten_thousand_requests_trickle_during_their_burst_and_then_pass_in_small_reports() {
        let start = Instant::now();
        let (mut outbox, mut now, mut sizes) = (outbox(10_000, start), start, Vec::new());
        while let Some(report) = next_report(&mut outbox, &mut now) {
            report.iter().for_each(|service| outbox.remove(service));
            sizes.push(report.len());
        }
        assert_eq!((&sizes[..3], sizes.last()), (&[1, 1, MOST_REQUESTS][..], Some(&0)));
        assert_eq!((sizes.iter().sum::<usize>(), sizes.iter().max()), (10_000, Some(&100)));
        assert!(now - start < Duration::from_secs(60));
    }

    #[test]
    fn requests_that_never_land_hold_up_no_others() {
        let mut now = Instant::now();
        let (mut outbox, mut seen) = (outbox(250, now), BTreeSet::new());
        for _ in 0..5 {
            seen.extend(next_report(&mut outbox, &mut now).unwrap());
        }
        assert_eq!(seen.len(), 250);
    }

    #[test]
    fn a_report_that_holds_every_request_is_written_once() {
        let mut now = Instant::now();
        let mut outbox = outbox(3, now);
        assert_eq!(next_report(&mut outbox, &mut now).unwrap().len(), 3);
        outbox.push(key("s00000"), Request::new(&key("s00000"), "1", None), now);
        assert_eq!(next_report(&mut outbox, &mut now), None);
    }
}
