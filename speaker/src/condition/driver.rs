//! Asks the allocator for the conditions, on the one speaker that the election has chosen for it.
#![expect(clippy::disallowed_methods, reason = "a driver owns the clock")]

use std::collections::BTreeSet;
use std::time::Instant;

use futures::future::OptionFuture;
use jiff::Timestamp;
use lodestone_crds::ConfigurationState;
use lodestone_crds::reports::announced::{self, Request};
use lodestone_crds::reports::speaker_state_name;
use lodestone_runtime::{Change, Daemon, Severity, Source, Watch};

use super::Silence;
use super::metrics::SilentServices;
use super::outbox::Outbox;
use super::reviews::{Review, Reviews};
use super::senders::{Outages, Senders, outages};
use crate::announcer::{Context, State, sleep_until};
use crate::cluster::{Changes, Cluster, Service};
use crate::layer2::Layer2;

pub(crate) struct Conditions {
    state: State,
    daemon: Daemon,
    gauge: SilentServices,
    /// `None` while another speaker judges.
    reviews: Option<Reviews>,
    outbox: Outbox,
    /// Of the speakers' reports, while this speaker judges and something is announced by BGP.
    watch: Option<Watch<Outages>>,
    senders: Senders,
    /// The reports whose outages have changed.
    changed_reports: BTreeSet<String>,
}

impl Conditions {
    pub(crate) fn new(context: &Context) -> Self {
        Self {
            state: context.state.clone(),
            daemon: context.daemon.clone(),
            gauge: SilentServices::register(&context.daemon.metrics),
            reviews: None,
            outbox: Outbox::default(),
            watch: None,
            senders: Senders::default(),
            changed_reports: BTreeSet::new(),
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
    pub(crate) async fn due(&mut self) {
        let now = Instant::now();
        let review = self.reviews.as_ref().and_then(|reviews| reviews.poll_timeout(now));
        let review = review.filter(|_| self.knows_senders());
        tokio::select! {
            () = sleep_until(review.into_iter().chain(self.outbox.poll_timeout(now)).min()) => {}
            Some(change) = OptionFuture::from(self.watch.as_mut().map(Watch::next)) => {
                self.take_report(change);
            }
        }
    }

    fn knows_senders(&self) -> bool {
        self.watch.as_ref().is_none_or(Watch::has_synced)
    }

    fn take_report(&mut self, change: Change<Outages>) {
        let (report, new) = match change {
            Change::Applied(report, outages) => (report.name().to_owned(), Some(outages)),
            Change::Deleted(report) => (report.name().to_owned(), None),
            Change::Listing | Change::Synced => return,
        };
        if self.senders.outages.remove(&report) != new {
            self.changed_reports.insert(report.clone());
        }
        self.senders.outages.extend(new.map(|outages| (report, outages)));
    }

    fn follow_senders(&mut self, cluster: &Cluster, layer2: &Layer2, now: Instant) {
        let is_needed = !cluster.config().bgp_advertisements.is_empty();
        let Some(reviews) = self.reviews.as_mut().filter(|_| is_needed) else {
            (self.watch, self.senders) = (None, Senders::default());
            return;
        };
        self.watch.get_or_insert_with(|| {
            let Daemon { client, namespace, .. } = &self.daemon;
            let source = Source::namespaced::<ConfigurationState>(namespace).page_size(50);
            Watch::start(client, source, outages)
        });
        let absent = layer2.absent_peers();
        if *absent != self.senders.absent {
            let changed = absent.symmetric_difference(&self.senders.absent);
            changed.for_each(|node| reviews.handle_sender(node, now));
            self.senders.absent.clone_from(absent);
        }
        let reports = std::mem::take(&mut self.changed_reports);
        let nodes = cluster.nodes().keys().take_while(|_| !reports.is_empty());
        for node in nodes.filter(|node| reports.contains(&speaker_state_name(node))) {
            reviews.handle_sender(node, now);
        }
    }

    /// Follows the election, and reports what is due. The cluster must have been listed.
    pub(crate) fn advance(&mut self, cluster: &Cluster, layer2: &mut Layer2) {
        let (now, changed) = (Instant::now(), layer2.take_stranded_changes());
        if !layer2.is_coordinator() {
            if self.reviews.take().is_some() {
                self.outbox = Outbox::default();
                self.state.set_pending_conditions(Vec::new());
                self.gauge.clear();
                self.follow_senders(cluster, layer2, now);
            }
            return;
        }
        let reviews = self.reviews.get_or_insert_with(|| Reviews::new(cluster, now));
        reviews.handle_services(&changed, now);
        self.follow_senders(cluster, layer2, now);
        let knows_senders = self.knows_senders();
        let mut reviews = self.reviews.as_mut().filter(|_| knows_senders);
        let due = std::iter::from_fn(|| {
            reviews.as_mut()?.poll_review(cluster, |key| layer2.stranded(key), &self.senders, now)
        });
        for review in Vec::from_iter(due.take(REVIEWS_PER_TURN)) {
            match review {
                Review::Judged(service, silence) => self.request(service, silence, now),
                Review::Stale(key, version) => {
                    self.gauge.set(&key, None);
                    self.outbox.push(key.clone(), Request::new(&key, version, None), now);
                }
                Review::Gone(key) => {
                    self.gauge.set(&key, None);
                    self.outbox.remove(&key);
                }
            }
        }
        if let Some(requests) = self.outbox.poll_report(now) {
            self.state.set_pending_conditions(requests);
        }
    }

    fn request(&mut self, service: &Service, silence: Option<Silence>, now: Instant) {
        let Service { key, version, announced: stored, .. } = service;
        self.gauge.set(key, silence.as_ref().map(Silence::reason));
        let wanted =
            silence.as_ref().map(|it| announced::Silence::new(it.reason(), &it.to_string()));
        let time = stored.as_ref().map_or(Timestamp::UNIX_EPOCH, |it| it.last_transition_time);
        if wanted.as_ref().map(|it| it.to_condition(time)).as_ref() == stored.as_deref() {
            return self.outbox.remove(key);
        }
        if let Some(cause) = silence
            && stored.as_ref().is_none_or(|stored| stored.reason != cause.reason())
            && self.outbox.get(key).is_none_or(|asked| asked.silence != wanted)
        {
            let message = format!("No node announces this Service: {cause}.");
            self.daemon.events.record(
                service.subject(),
                Severity::Warning,
                "announceFailed",
                message,
            );
        }
        self.outbox.push(key.clone(), Request::new(key, version, wanted), now);
    }
}

/// A review may look at every node, and routes must not wait for thousands of them.
const REVIEWS_PER_TURN: usize = 100;
