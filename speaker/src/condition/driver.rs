//! Writes the conditions, on the one speaker that the election has chosen for it.
#![expect(clippy::disallowed_methods, reason = "a driver owns the clock")]

use std::time::Instant;

use jiff::Timestamp;
use lodestone_crds::Condition;
use lodestone_crds::names::condition::ANNOUNCED;
use lodestone_runtime::{Daemon, Events, ServiceConditions, Severity};

use super::Silence;
use super::reviews::{Review, Reviews};
use crate::announcer::sleep_until;
use crate::cluster::{Changes, Cluster, Service};
use crate::layer2::{self, Layer2};

pub(crate) struct Conditions {
    writer: ServiceConditions,
    events: Events,
    /// `None` while another speaker writes.
    reviews: Option<Reviews>,
}

impl Conditions {
    pub(crate) fn start(daemon: &Daemon) -> Self {
        Self {
            writer: ServiceConditions::start(&daemon.client, "lodestone-speaker"),
            events: daemon.events.clone(),
            reviews: None,
        }
    }

    pub(crate) fn update(&mut self, cluster: &Cluster, changes: &Changes) {
        if let Some(reviews) = &mut self.reviews {
            reviews.handle_changes(cluster, changes, Instant::now());
        }
    }

    /// Waits until [`advance`](Self::advance) has something to do. Cancel safe.
    pub(crate) async fn due(&self) {
        let reviews = self.reviews.as_ref();
        sleep_until(reviews.and_then(|reviews| reviews.poll_timeout(Instant::now()))).await;
    }

    /// Follows the election, and writes what is due. The cluster must have been listed.
    pub(crate) fn advance(&mut self, cluster: &Cluster, layer2: &mut Layer2) {
        let (now, changed) = (Instant::now(), layer2.take_stranded_changes());
        if !layer2.is_coordinator() {
            if self.reviews.take().is_some() {
                self.writer.forget_all();
            }
            return;
        }
        let reviews = self.reviews.get_or_insert_with(|| Reviews::new(cluster, now));
        reviews.handle_services(&changed, now);
        let due =
            std::iter::from_fn(|| reviews.poll_review(cluster, |key| layer2.stranded(key), now));
        for review in Vec::from_iter(due.take(REVIEWS_PER_TURN)) {
            match review {
                Review::Judged(service, silence) => self.write(service, silence),
                Review::Stale(key) => self.writer.remove(&key, ANNOUNCED),
                Review::Gone(key) => self.writer.forget(&key),
            }
        }
    }

    fn write(&self, service: &Service, silence: Option<Silence>) {
        let stored = service.announced.as_deref();
        let wanted = silence.map(|silence| {
            let message = format!("No node announces this Service: {silence}.");
            if matches!(silence, Silence::Layer2(layer2::Silence::NoInterface { .. }))
                && stored.is_none_or(|stored| stored.message != message)
            {
                let cause = silence.to_string();
                self.events.record(service.subject(), Severity::Warning, "announceFailed", cause);
            }
            Condition::new(ANNOUNCED, false, silence.reason(), message, Timestamp::now())
        });
        self.writer.set(&service.key, &service.uid, stored, wanted);
    }
}

/// A review may look at every node, and routes must not wait for thousands of them.
const REVIEWS_PER_TURN: usize = 100;
