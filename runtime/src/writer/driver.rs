//! Runs a [`Writer`] in the background.
#![expect(clippy::disallowed_methods, reason = "a driver owns the clock")]

use std::fmt::{self, Display};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use futures::future::OptionFuture;
use http::Method;
use http::header::{ACCEPT, CONTENT_TYPE};
use serde::de::DeserializeOwned;
use tokio::sync::Notify;
use tokio::task::JoinSet;
use tokio::time::{sleep_until, timeout};
use tracing::{debug, warn};

use super::{Intent, WriteResult, Writer};
use crate::{ApiError, Client, LogOnce, bounded};

/// Makes the API calls for one kind of intent.
pub(crate) trait Target<K, I: Intent>: Send + Sync + 'static {
    /// Returns what the API server now holds.
    fn send(
        &self,
        key: &K,
        write: I::Write,
    ) -> impl Future<Output = Result<Option<I::Stored>, ApiError>> + Send;
}

/// Writes until the last clone is dropped.
pub(crate) struct Driver<K, I: Intent> {
    shared: Arc<Shared<K, I>>,
    _task: Arc<JoinSet<()>>,
}

struct Shared<K, I: Intent> {
    writer: Mutex<Writer<K, I>>,
    updated: Notify,
    polled: Notify,
}

impl<K, I> Driver<K, I>
where
    K: Clone + Ord + Display + Send + Sync + 'static,
    I: Intent<Stored: Send, Write: Send> + Send + 'static,
{
    /// `what` comes before an object's key in the log.
    pub(crate) fn start(what: impl Into<String>, target: impl Target<K, I>) -> Self {
        let writer = Mutex::new(Writer::new());
        let shared = Arc::new(Shared { writer, updated: Notify::new(), polled: Notify::new() });
        let mut task = JoinSet::new();
        task.spawn(shared.clone().run(what.into(), target));
        Self { shared, _task: Arc::new(task) }
    }

    /// Gives the writer some input, and the time.
    pub(crate) fn update(&self, update: impl FnOnce(&mut Writer<K, I>, Instant)) {
        update(&mut self.shared.lock(), now());
        self.shared.updated.notify_one();
    }

    /// Waits until everything is written, for at most `limit`.
    pub(crate) async fn flush(&self, limit: Duration) {
        let idle = async {
            loop {
                let polled = self.shared.polled.notified();
                if self.shared.lock().is_idle() {
                    return;
                }
                polled.await;
            }
        };
        if timeout(limit, idle).await.is_err() {
            debug!("some writes are left undone");
        }
    }
}

impl<K: Clone + Ord + Display, I: Intent> Shared<K, I> {
    async fn run(self: Arc<Self>, what: String, target: impl Target<K, I>) {
        let mut complaint = LogOnce::default();
        loop {
            let (write, deadline) = {
                let mut writer = self.lock();
                (writer.poll_write(now()), writer.poll_timeout())
            };
            let Some((key, write)) = write else {
                self.polled.notify_waiters();
                tokio::select! {
                    () = self.updated.notified() => {}
                    Some(()) = OptionFuture::from(deadline.map(|time| sleep_until(time.into()))) => {}
                }
                continue;
            };
            let result = match target.send(&key, write).await {
                Ok(stored) => {
                    complaint.clear();
                    WriteResult::Applied(stored)
                }
                Err(error) => {
                    let result = result_of(&error);
                    // The watches report an outage.
                    if matches!(result, WriteResult::Refused | WriteResult::Failed)
                        && complaint.is_new(error.code())
                    {
                        warn!("cannot write {what} {key}: {error}");
                    } else {
                        debug!("cannot write {what} {key}: {error}");
                    }
                    result
                }
            };
            self.lock().finish(result, now());
        }
    }

    fn lock(&self) -> MutexGuard<'_, Writer<K, I>> {
        self.writer.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl<K, I: Intent> Clone for Driver<K, I> {
    fn clone(&self) -> Self {
        Self { shared: self.shared.clone(), _task: self._task.clone() }
    }
}

impl<K, I: Intent> fmt::Debug for Driver<K, I> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Driver").finish_non_exhaustive()
    }
}

/// One API call with a body.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Call {
    pub(crate) method: Method,
    pub(crate) path: String,
    pub(crate) content_type: &'static str,
    pub(crate) body: String,
}

impl Call {
    /// Sends it, and reads the answer in the form that `accept` names.
    pub(crate) async fn send<T: DeserializeOwned>(
        self,
        client: &Client,
        accept: &str,
    ) -> Result<T, ApiError> {
        let request = http::Request::builder()
            .method(self.method)
            .uri(self.path)
            .header(CONTENT_TYPE, self.content_type)
            .header(ACCEPT, accept)
            .body(self.body.into_bytes())
            .map_err(kube::Error::HttpError)?;
        bounded(client.request(request)).await
    }
}

fn result_of<S>(error: &ApiError) -> WriteResult<S> {
    match error.code() {
        Some(404 | 409) => WriteResult::Outdated,
        // As when an admission webhook for this object fails.
        Some(500) => WriteResult::Failed,
        _ if error.is_outage() => WriteResult::Unreachable,
        _ => WriteResult::Refused,
    }
}

pub(crate) fn now() -> Instant {
    tokio::time::Instant::now().into_std()
}

pub(crate) const JSON: &str = "application/json";
/// Asks for an answer without the object's spec and status.
pub const METADATA_ONLY: &str =
    "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1,application/json";
pub(crate) const APPLY_PATCH: &str = "application/apply-patch+yaml";
pub(crate) const JSON_PATCH: &str = "application/json-patch+json";
pub(crate) const MERGE_PATCH: &str = "application/merge-patch+json";
pub(crate) const STRATEGIC_PATCH: &str = "application/strategic-merge-patch+json";
