//! How fresh a daemon's knowledge of the cluster is.
#![expect(clippy::disallowed_methods, reason = "a driver owns the clock")]

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::time::Duration;

use http::StatusCode;
use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, EncodeMetric};
use prometheus_client::metrics::gauge::ConstGauge;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep};

use super::Client;
use crate::Metrics;
use crate::api::jittered;

/// Shared by the clones of a client.
#[derive(Clone, Debug, Default)]
pub(crate) struct Contact(Arc<Shared>);

#[derive(Debug, Default)]
struct Shared {
    interests: Mutex<Vec<Weak<Since>>>,
    lost: Notify,
    is_turned_away: AtomicBool,
}

/// Since when an answer is owed, or `None` while an open watch keeps the daemon current.
type Since = Mutex<Option<Instant>>;

/// One thing that the daemon must go on hearing about. It counts until it is dropped.
pub(crate) struct Interest(Arc<Since>);

impl Interest {
    pub(crate) fn set_current(&self, is_current: bool) {
        let mut since = lock(&self.0);
        *since = (!is_current).then(|| since.unwrap_or_else(Instant::now));
    }
}

impl Contact {
    pub(crate) fn add_interest(&self) -> Interest {
        let interest = Arc::new(Mutex::new(Some(Instant::now())));
        let mut interests = lock(&self.0.interests);
        interests.retain(|interest| interest.strong_count() > 0);
        interests.push(Arc::downgrade(&interest));
        Interest(interest)
    }

    /// Returns when a ping next fails.
    pub(crate) async fn lost(&self) {
        self.0.lost.notified().await;
    }

    pub(super) fn note_answer(&self, status: StatusCode) {
        self.0.is_turned_away.store(status == StatusCode::UNAUTHORIZED, Ordering::Relaxed);
    }

    fn age(&self) -> Duration {
        let interests = lock(&self.0.interests);
        let oldest = interests.iter().filter_map(|interest| *lock(&*interest.upgrade()?)).min();
        oldest.map_or(Duration::ZERO, |since| since.elapsed())
    }
}

impl Client {
    /// Whether the API server's latest answer refused the credentials. Each such answer ends the
    /// connection, so other requests fail or wait meanwhile as they would in an outage.
    pub fn is_turned_away(&self) -> bool {
        self.contact.0.is_turned_away.load(Ordering::Relaxed)
    }

    /// Pings the API server from now on, and exports the age of its last answer.
    ///
    /// An open watch proves little. It outlives its token, and a proxy may keep it open for a server
    /// that is gone. So a failed ping ends every watch.
    pub fn monitor(&self, metrics: &Metrics) {
        metrics.register_collector(self.contact.clone());
        let (client, ping) = (self.clone(), self.contact.add_interest());
        tokio::spawn(async move {
            loop {
                match client.ping().await {
                    Ok(_) => *lock(&ping.0) = Some(Instant::now()),
                    Err(_) => client.contact.0.lost.notify_waiters(),
                }
                sleep(jittered(PING_PERIOD)).await;
            }
        });
    }
}

impl Collector for Contact {
    fn encode(&self, mut encoder: DescriptorEncoder<'_>) -> std::fmt::Result {
        let gauge = ConstGauge::new(self.age().as_secs_f64());
        gauge.encode(encoder.encode_descriptor(
            "lodestone_api_last_answer_age_seconds",
            "Time since the API server last answered for everything that this daemon watches",
            None,
            gauge.metric_type(),
        )?)
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

const PING_PERIOD: Duration = Duration::from_secs(15);
