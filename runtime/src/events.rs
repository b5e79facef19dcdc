//! Kubernetes events, written in the background.
#![expect(clippy::disallowed_methods, reason = "a driver owns the clock")]

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::Duration;

use http::Method;
use jiff::{SignedDuration, Timestamp};
use lodestone_crds::Key;
use serde::de::IgnoredAny;
use serde_json::json;
use tracing::{debug, warn};

use crate::writer::Intent;
use crate::writer::driver::{Call, Driver, JSON, METADATA_ONLY, Target};
use crate::{ApiError, Client};

/// The type of an event.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
pub enum Severity {
    /// Something worked.
    Normal,
    /// Something needs attention.
    Warning,
}

/// The Service or Node that an event is about.
#[derive(Clone, Debug, PartialEq)]
pub struct Subject {
    key: Key,
    uid: Box<str>,
}

impl Subject {
    /// `kubectl describe` finds events by UID.
    pub fn service(key: &Key, uid: &str) -> Self {
        Self { key: key.clone(), uid: uid.into() }
    }

    /// As in the kubelet's events, the name stands for the UID.
    pub fn node(name: &str) -> Self {
        Self { key: Key::new("", name), uid: name.into() }
    }
}

/// Records events without making the caller wait. Clones share one queue.
#[derive(Clone, Debug)]
pub struct Events {
    /// Events are numbered in order of arrival.
    driver: Driver<u64, Arc<Event>>,
    recorded: Arc<AtomicU64>,
}

#[derive(Debug, PartialEq)]
struct Event {
    subject: Subject,
    severity: Severity,
    reason: &'static str,
    message: Box<str>,
    time: Timestamp,
}

impl Events {
    /// Starts the writer. `component` and `host` are shown as the events' source.
    pub fn start(client: &Client, component: &'static str, host: Option<String>) -> Self {
        let recorder =
            Recorder { client: client.clone(), component, host, has_warned: false.into() };
        Self { driver: Driver::start("event", recorder), recorded: Arc::default() }
    }

    /// Queues one event. Nothing is deduplicated: record transitions, not states. When 20,000
    /// events are waiting, the oldest is dropped.
    pub fn record(
        &self,
        subject: Subject,
        severity: Severity,
        reason: &'static str,
        message: impl Into<String>,
    ) {
        let mut message = message.into();
        message.truncate(message.floor_char_boundary(MAX_MESSAGE_BYTES));
        let (message, time) = (message.into(), Timestamp::now());
        let event = Arc::new(Event { subject, severity, reason, message, time });
        let number = self.recorded.fetch_add(1, Ordering::Relaxed);
        self.driver.update(|writer, now| {
            if writer.wanted().len() == MAX_WAITING
                && let Some(&oldest) = writer.wanted().keys().next()
            {
                writer.forget(&oldest);
            }
            writer.want(number, event, now);
        });
    }

    /// Waits until the queue is empty, for at most `limit`.
    pub async fn flush(&self, limit: Duration) {
        self.driver.flush(limit).await;
    }
}

impl Intent for Arc<Event> {
    type Stored = ();
    type Write = Self;

    fn write(&self, _: Option<&()>) -> Option<Self> {
        Some(self.clone())
    }

    fn fingerprint(&self) -> Option<u64> {
        None
    }
}

struct Recorder {
    client: Client,
    component: &'static str,
    host: Option<String>,
    has_warned: AtomicBool,
}

impl Target<u64, Arc<Event>> for Recorder {
    /// An event that is refused, or has failed for as long as it would have been kept, is dropped.
    async fn send(&self, _: &u64, event: Arc<Event>) -> Result<Option<()>, ApiError> {
        let is_expired = Timestamp::now().duration_since(event.time) > LIFETIME;
        match self.call(&event).send::<IgnoredAny>(&self.client, METADATA_ONLY).await {
            Ok(_) => self.has_warned.store(false, Ordering::Relaxed),
            Err(error) if error.is_outage() && !is_expired => return Err(error),
            Err(error) if is_moot(&error) || self.has_warned.swap(true, Ordering::Relaxed) => {
                debug!("cannot record an event: {error}");
            }
            Err(error) => warn!(service = %event.subject.key, "cannot record an event: {error}"),
        }
        Ok(None)
    }
}

impl Recorder {
    /// The name comes from the event, so a retry cannot record it twice.
    fn call(&self, event: &Event) -> Call {
        let Subject { key, uid } = &event.subject;
        let (kind, namespace) = match key.namespace() {
            "" => ("Node", "default"),
            namespace => ("Service", namespace),
        };
        let time = event.time.strftime("%Y-%m-%dT%H:%M:%SZ").to_string();
        let body = json!({
            "metadata": {"name": format!("{}.{:x}", key.name(), event.time.as_nanosecond())},
            "involvedObject": {"apiVersion": "v1", "kind": kind, "namespace": key.namespace(), "name": key.name(), "uid": uid},
            "type": event.severity,
            "reason": event.reason,
            "message": event.message,
            "source": {"component": self.component, "host": self.host},
            "reportingComponent": self.component,
            "firstTimestamp": time,
            "lastTimestamp": time,
            "count": 1,
        });
        let path = format!("/api/v1/namespaces/{namespace}/events");
        Call { method: Method::POST, path, content_type: JSON, body: body.to_string() }
    }
}

/// The event is already there, or its namespace is going or gone.
fn is_moot(error: &ApiError) -> bool {
    let ApiError::Status(status) = error else { return false };
    let mut causes = status.details.iter().flat_map(|details| &details.causes);
    matches!(status.code, 404 | 409) || causes.any(|cause| cause.reason == "NamespaceTerminating")
}

const MAX_WAITING: usize = 20_000;
const MAX_MESSAGE_BYTES: usize = 2048;
/// How long the API server keeps events by default.
const LIFETIME: SignedDuration = SignedDuration::from_hours(1);
