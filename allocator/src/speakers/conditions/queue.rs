//! Which of the speakers' requests to carry out next.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use lodestone_crds::Key;
use lodestone_crds::reports::announced::{MOST_REQUESTS, Request};

/// The requests in each report, with when they are due. One that is done is never due again.
#[derive(Debug, Default)]
pub(super) struct Queue(BTreeMap<Key, Vec<(Request, Option<Instant>)>>);

impl Queue {
    /// Replaces the requests of one report. Those that it had before keep their place.
    pub(super) fn set(&mut self, report: Key, requests: Vec<Request>, now: Instant) {
        let old = self.0.remove(&report).unwrap_or_default();
        let with_time = |request: Request| {
            let due = old.iter().find(|(known, _)| *known == request).map_or(Some(now), |it| it.1);
            (request, due)
        };
        if !requests.is_empty() {
            self.0
                .insert(report, requests.into_iter().take(MOST_REQUESTS).map(with_time).collect());
        }
    }

    /// The request that is due first, so that no report can keep another waiting.
    pub(super) fn next(&self) -> Option<(Instant, &Request)> {
        let waiting = self.0.values().flatten().filter_map(|(it, due)| Some(((*due)?, it)));
        waiting.min_by_key(|&(due, _)| due)
    }

    pub(super) fn finish(&mut self, request: &Request, has_failed: bool, now: Instant) {
        for (_, due) in self.0.values_mut().flatten().filter(|(known, _)| known == request) {
            *due = has_failed.then(|| now + RETRY);
        }
    }
}

const RETRY: Duration = Duration::from_secs(5);

#[cfg(test)]
mod tests {
    use super::*;

    fn set(queue: &mut Queue, node: &str, services: &[&str], now: Instant) {
        let requests = services.iter().map(|name| Request::new(&Key::new("shop", name), "1", None));
        queue.set(Key::new("", node), requests.collect(), now);
    }

    fn take(queue: &mut Queue, has_failed: bool, now: Instant) -> Option<String> {
        let request = queue.next().filter(|&(due, _)| due <= now)?.1.clone();
        queue.finish(&request, has_failed, now);
        Some(request.service_name)
    }

    #[test]
    fn a_request_is_carried_out_once_and_forgotten_with_its_report() {
        let (mut queue, now) = (Queue::default(), Instant::now());
        set(&mut queue, "a", &["web"], now);
        assert_eq!(take(&mut queue, false, now).unwrap(), "web");
        set(&mut queue, "a", &["web", "mail"], now);
        assert_eq!(take(&mut queue, false, now).unwrap(), "mail");
        assert_eq!(queue.next(), None);
        set(&mut queue, "a", &[], now);
        assert!(queue.0.is_empty());
    }

    #[test]
    fn neither_a_failure_nor_a_busy_report_holds_up_the_others() {
        let (mut queue, start) = (Queue::default(), Instant::now());
        let now = start + Duration::from_secs(1);
        set(&mut queue, "b", &["refused", "web"], start);
        set(&mut queue, "a", &["noise"], now);
        assert_eq!(take(&mut queue, true, now).unwrap(), "refused");
        assert_eq!(take(&mut queue, false, now).unwrap(), "web");
        assert_eq!(take(&mut queue, false, now).unwrap(), "noise");
        assert_eq!(take(&mut queue, false, now), None);
        assert_eq!(take(&mut queue, false, now + RETRY).unwrap(), "refused");
    }
}
