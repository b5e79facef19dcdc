//! List-then-watch that keeps nothing of an object but what its caller trims it to.
//!
//! kube's own watcher would hold each page as whole objects, stop at one that does not parse, and
//! take five minutes to notice a dead connection.
#![expect(clippy::disallowed_methods, reason = "a driver owns the clock")]

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};
use std::mem;
use std::time::Duration;

use futures::{FutureExt, TryStreamExt};
use http_body_util::BodyExt;
use kube::api::WatchParams;
use lodestone_crds::Key;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;
use tokio::io::AsyncBufReadExt;
use tokio::sync::mpsc;
use tokio::task::{JoinHandle, yield_now};
use tokio::time::{Instant, sleep, timeout_at};
use tokio_util::io::StreamReader;
use tracing::{debug, error, info, warn};

use crate::api::jittered;
use crate::client::Interest;
use crate::list::{Header, Pages, Position, parse};
use crate::pacer::Pacer;
use crate::{ApiError, Backoff, Client, LogOnce, Source, bounded};

/// What a [`Watch`] yields.
#[derive(Clone, Debug, PartialEq)]
pub enum Change<T> {
    /// What is known may be stale, until [`Self::Synced`]: at the start, and after any failure.
    Listing,
    /// The object is new or changed. It may be another object (another UID) under the same name.
    Applied(Key, T),
    /// An object that was applied is gone, or is now trimmed to nothing.
    Deleted(Key),
    /// The list is complete with the deletions that it revealed, or the watch has resumed.
    Synced,
}

/// A running watch. It retries for ever, logs each new kind of failure once, and ends when dropped.
#[derive(Debug)]
pub struct Watch<T> {
    changes: mpsc::Receiver<Change<T>>,
    task: JoinHandle<()>,
    is_synced: bool,
    has_synced: bool,
}

impl<T> Drop for Watch<T> {
    fn drop(&mut self) {
        self.task.abort();
    }
}

impl<T: Send + 'static> Watch<T> {
    /// Watches `source`. Each object is read as `K`, which may name just the fields of interest,
    /// and passed to `trim`, which returns `None` for one of no interest. An object that does not
    /// parse is logged and stays as it was. A relist repeats nothing that is unchanged.
    pub fn start<K: DeserializeOwned + 'static>(
        client: &Client,
        source: Source,
        mut trim: impl FnMut(K) -> Option<T> + Send + 'static,
    ) -> Self {
        let (sender, changes) = mpsc::channel(QUEUE_LENGTH);
        let watcher = Watcher {
            client: client.clone(),
            source,
            read: Box::new(move |source, object| source.read(object).map(&mut trim)),
            interest: client.contact.add_interest(),
            sender,
            known: HashMap::new(),
            hasher: RandomState::new(),
            complaint: LogOnce::default(),
        };
        Self { changes, task: tokio::spawn(watcher.run()), is_synced: false, has_synced: false }
    }

    /// The next change. Cancel safe.
    pub async fn next(&mut self) -> Change<T> {
        let change = self.changes.recv().await;
        self.note(change.expect("the watcher runs until its Watch is dropped"))
    }

    /// A change that is already waiting, for handling changes in batches.
    pub fn try_next(&mut self) -> Option<Change<T>> {
        self.changes.try_recv().ok().map(|change| self.note(change))
    }

    /// Whether the changes taken so far include a whole list, and no failure since.
    pub fn is_synced(&self) -> bool {
        self.is_synced
    }

    /// Whether a whole list has ever been taken. Until then, an absence means nothing.
    pub fn has_synced(&self) -> bool {
        self.has_synced
    }

    fn note(&mut self, change: Change<T>) -> Change<T> {
        match change {
            Change::Listing => self.is_synced = false,
            Change::Synced => (self.is_synced, self.has_synced) = (true, true),
            Change::Applied(..) | Change::Deleted(_) => {}
        }
        change
    }
}

/// Gives `None` for an unreadable object, and `Some(None)` for one of no interest.
type Reader<T> = Box<dyn FnMut(&Source, &RawValue) -> Option<Option<T>> + Send>;

struct Watcher<T> {
    client: Client,
    source: Source,
    read: Reader<T>,
    sender: mpsc::Sender<Change<T>>,
    /// The objects that the consumer holds.
    known: HashMap<Key, Known>,
    hasher: RandomState,
    interest: Interest,
    /// By HTTP status, which is `None` for an outage.
    complaint: LogOnce<Option<u16>>,
}

struct Known {
    text_hash: u64,
    listed: bool,
}

impl<T> Watcher<T> {
    /// Any failure but a refusal for overload is followed by a list. A watch cannot tell that etcd was restored meanwhile: the
    /// server takes a version from a past that it has lost, and says nothing.
    async fn run(mut self) {
        let mut backoff = Backoff::default();
        self.send(Change::Listing).await;
        loop {
            let error = match self.list().await {
                Ok(mut position) => {
                    let contact = self.client.contact.clone();
                    let error = tokio::select! {
                        error = self.follow(&mut position, &mut backoff) => error,
                        () = contact.lost() => ApiError::Timeout,
                    };
                    self.interest.set_current(false);
                    self.send(Change::Listing).await;
                    error
                }
                Err(error) => error,
            };
            self.complain(&error);
            match error.retry_after() {
                Some(pause) => sleep(pause).await,
                None => backoff.pause().await,
            }
        }
    }

    /// Lists everything and returns where to watch from.
    async fn list(&mut self) -> Result<Position, ApiError> {
        self.known.values_mut().for_each(|known| known.listed = false);
        let mut pages = Pages::start(&self.client, &self.source);
        self.source.may_lag = false;
        while let Some(page) = pages.next().await? {
            for objects in page.chunks(OBJECTS_PER_TURN) {
                // The connection's task must run for the next page to be asked for and taken in.
                yield_now().await;
                for object in objects {
                    self.apply(Header::of(object)?, object).await;
                }
            }
        }
        let gone: Vec<Key> =
            self.known.extract_if(|_, known| !known.listed).map(|(key, _)| key).collect();
        for key in gone {
            self.send(Change::Deleted(key)).await;
        }
        self.send(Change::Synced).await;
        Ok(pages.position)
    }

    /// Renews the watch until that fails.
    async fn follow(&mut self, position: &mut Position, backoff: &mut Backoff) -> ApiError {
        let mut was_refused = false;
        loop {
            let opened = Instant::now();
            let result = self.follow_once(position, &mut was_refused).await;
            let is_brief = opened.elapsed() < Duration::from_secs(1);
            if !is_brief {
                backoff.reset();
            }
            match result {
                // A list would only add to the load of a server that is too busy.
                Err(error) if error.code() == Some(429) => {
                    self.interest.set_current(false);
                    if !mem::replace(&mut was_refused, true) {
                        self.send(Change::Listing).await;
                    }
                    self.complain(&error);
                    sleep(error.retry_after().unwrap_or_default()).await;
                }
                Err(error) => return error,
                // A server that is shutting down closes each watch at once.
                Ok(()) if is_brief => {
                    return ApiError::Transport("it closed a watch at once".into());
                }
                Ok(()) => {}
            }
        }
    }

    /// Follows one watch request to its end.
    async fn follow_once(
        &mut self,
        position: &mut Position,
        was_refused: &mut bool,
    ) -> Result<(), ApiError> {
        // HTTP/2 has pings. Otherwise only the watch's own end shows that its connection lives.
        let period = jittered(if position.connection.is_some() { PERIOD } else { HTTP1_PERIOD });
        let params = WatchParams {
            label_selector: self.source.labels.clone(),
            field_selector: self.source.fields.clone(),
            timeout: Some(period.as_secs() as u32),
            ..WatchParams::default()
        };
        let request = self.source.request.watch(&params, &position.version);
        let response =
            bounded(self.client.open(request.map_err(kube::Error::BuildRequest)?)).await?;
        if response.extensions().get().copied() != position.connection {
            return Err(ApiError::Reconnected);
        }
        self.interest.set_current(true);
        if mem::take(was_refused) {
            self.send(Change::Synced).await;
        }
        if self.complaint.clear() {
            info!("watching {} again", self.source.resource);
        }
        let bytes = response.into_body().into_data_stream().map_err(std::io::Error::other);
        let (mut lines, end) = (StreamReader::new(bytes).lines(), Instant::now() + period);
        let mut pacer = Pacer::default();
        loop {
            let line = match lines.next_line().now_or_never() {
                Some(line) => line,
                None => {
                    // In a burst, waking for each change would cost more than the changes do.
                    // Only HTTP/2 goes on receiving meanwhile.
                    if position.connection.is_some() && pacer.is_in_burst(Instant::now().into()) {
                        sleep(GATHERING).await;
                    }
                    let line = timeout_at(end.max(Instant::now()) + GRACE, lines.next_line());
                    line.await.map_err(|_| ApiError::Timeout)?
                }
            };
            let Some(line) = line.map_err(kube::Error::ReadEvents)? else { return Ok(()) };
            pacer.arrived(Instant::now().into());
            let event: Event<'_> = parse(line.as_bytes())?;
            if event.r#type == EventType::Error {
                return Err(ApiError::Status(parse(event.object.get().as_bytes())?));
            }
            let header = Header::of(event.object)?;
            position.version.clone_from(&header.resource_version);
            match event.r#type {
                EventType::Added | EventType::Modified => self.apply(header, event.object).await,
                EventType::Deleted => self.delete(header.key()).await,
                EventType::Bookmark | EventType::Error => {}
            }
        }
    }

    /// Cancel safe: `known` changes only with what is sent.
    async fn apply(&mut self, header: Header, object: &RawValue) {
        let key = header.key();
        // Not the version, which after a restore can name another content. Events have the kind in
        // front of the metadata, and lists do not.
        let text = object.get();
        let text_hash =
            self.hasher.hash_one(text.split_once("\"metadata\"").map_or(text, |it| it.1));
        if let Some(known) = self.known.get_mut(&key) {
            known.listed = true;
            if known.text_hash == text_hash {
                return;
            }
        }
        match (self.read)(&self.source, object) {
            Some(Some(trimmed)) => {
                let Ok(place) = self.sender.reserve().await else { return };
                // The consumer shares the key that is already held, not a second copy of it.
                let entry = self.known.entry(key).insert_entry(Known { text_hash, listed: true });
                place.send(Change::Applied(entry.key().clone(), trimmed));
            }
            Some(None) => self.delete(key).await,
            None => {}
        }
    }

    async fn delete(&mut self, key: Key) {
        if self.known.contains_key(&key) {
            self.send(Change::Deleted(key.clone())).await;
            self.known.remove(&key);
        }
    }

    async fn send(&mut self, change: Change<T>) {
        // This fails only once the Watch is dropped, which also aborts this task.
        let _ = self.sender.send(change).await;
    }

    fn complain(&mut self, error: &ApiError) {
        let resource = &self.source.resource;
        if error.code() == Some(410) || matches!(error, ApiError::Reconnected) {
            return debug!("listing {resource} again: {error}");
        }
        let kind = error.code().filter(|_| !error.is_outage());
        if !self.complaint.is_new(kind) {
            return;
        }
        match kind {
            Some(404) => error!("the CRD {resource} is not installed; apply this release's CRDs"),
            Some(403) if self.source.may_be_forbidden => {
                info!(
                    fields = self.source.fields,
                    "waiting for the permission to watch {resource}"
                );
            }
            Some(_) => error!("cannot watch {resource}: {error}"),
            None => warn!("cannot watch {resource}: {error}; going on with what is known"),
        }
    }
}

#[derive(Deserialize)]
struct Event<'a> {
    r#type: EventType,
    #[serde(borrow)]
    object: &'a RawValue,
}

#[derive(Deserialize, PartialEq)]
#[serde(rename_all = "UPPERCASE")]
enum EventType {
    Added,
    Modified,
    Deleted,
    Bookmark,
    Error,
}

const QUEUE_LENGTH: usize = 256;
const OBJECTS_PER_TURN: usize = 32;
const PERIOD: Duration = Duration::from_secs(600);
const HTTP1_PERIOD: Duration = Duration::from_secs(25);
const GATHERING: Duration = Duration::from_millis(25);
const GRACE: Duration = Duration::from_secs(5);
