//! Asks the allocator for the conditions, on the one speaker that the election has chosen for it.
#![expect(clippy::disallowed_methods, reason = "a driver owns the clock")]

use std::time::Instant;

use jiff::Timestamp;
use lodestone_crds::reports::announced::{self, Request};
use lodestone_runtime::{Events, Severity};

use super::Silence;
use super::outbox::Outbox;
use super::reviews::{Review, Reviews};
use crate::announcer::{Context, State, sleep_until};
use crate::cluster::{Changes, Cluster, Service};
use crate::layer2::{self, Layer2};

pub(crate) struct Conditions {
    state: State,
    events: Events,
    /// `None` while another speaker judges.
    reviews: Option<Reviews>,
    outbox: Outbox,
}

impl Conditions {
    pub(crate) fn new(context: &Context) -> Self {
        Self {
            state: context.state.clone(),
            events: context.daemon.events.clone(),
            reviews: None,
            outbox: Outbox::default(),
        }
    }

    pub(crate) fn update(&mut self, cluster: &Cluster, changes: &Changes) {
        let Some(reviews) = &mut self.reviews else { return };
        reviews.handle_changes(cluster, changes, Instant::now());
        // A request has landed, or never can, once its Service has another version.
        for key in &changes.services {
            let version = cluster.service(key).map(|service| &*service.version);
            if self.outbox.get(key).is_some_and(|it| Some(&*it.service_version) != version) {
                self.outbox.remove(key);
            }
        }
    }

    /// Waits until [`advance`](Self::advance) has something to do. Cancel safe.
    pub(crate) async fn due(&self) {
        let now = Instant::now();
        let review = self.reviews.as_ref().and_then(|reviews| reviews.poll_timeout(now));
        sleep_until(review.into_iter().chain(self.outbox.poll_timeout(now)).min()).await;
    }

    /// Follows the election, and reports what is due. The cluster must have been listed.
    pub(crate) fn advance(&mut self, cluster: &Cluster, layer2: &mut Layer2) {
        let (now, changed) = (Instant::now(), layer2.take_stranded_changes());
        if !layer2.is_coordinator() {
            if self.reviews.take().is_some() {
                self.outbox = Outbox::default();
                self.state.set_pending_conditions(Vec::new());
            }
            return;
        }
        let reviews = self.reviews.get_or_insert_with(|| Reviews::new(cluster, now));
        reviews.handle_services(&changed, now);
        let due =
            std::iter::from_fn(|| reviews.poll_review(cluster, |key| layer2.stranded(key), now));
        for review in Vec::from_iter(due.take(REVIEWS_PER_TURN)) {
            match review {
                Review::Judged(service, silence) => self.request(service, silence, now),
                Review::Stale(key, version) => {
                    self.outbox.push(key.clone(), Request::new(&key, version, None), now);
                }
                Review::Gone(key) => self.outbox.remove(&key),
            }
        }
        if let Some(requests) = self.outbox.poll_report(now) {
            self.state.set_pending_conditions(requests);
        }
    }

    fn request(&mut self, service: &Service, silence: Option<Silence>, now: Instant) {
        let Service { key, version, announced: stored, .. } = service;
        let wanted =
            silence.as_ref().map(|it| announced::Silence::new(it.reason(), &it.to_string()));
        let time = stored.as_ref().map_or(Timestamp::UNIX_EPOCH, |it| it.last_transition_time);
        if wanted.as_ref().map(|it| it.to_condition(time)).as_ref() == stored.as_deref() {
            return self.outbox.remove(key);
        }
        if let Some(Silence::Layer2(cause @ layer2::Silence::NoInterface { .. })) = silence
            && self.outbox.get(key).is_none_or(|asked| asked.silence != wanted)
        {
            let message = cause.to_string();
            self.events.record(service.subject(), Severity::Warning, "announceFailed", message);
        }
        self.outbox.push(key.clone(), Request::new(key, version, wanted), now);
    }
}

/// A review may look at every node, and routes must not wait for thousands of them.
const REVIEWS_PER_TURN: usize = 100;
