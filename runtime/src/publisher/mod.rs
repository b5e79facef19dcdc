//! Keeps status objects (ServiceL2Status and the like) as their writer wants them.

pub(crate) mod object;
mod target;

use std::sync::Arc;
use std::time::Duration;

use http::Method;
use kube::Resource;
use lodestone_crds::names::annotation::ROLL_CALL;
use lodestone_crds::{Key, Labels};
use prometheus_client::metrics::counter::Counter;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::json;
use tokio::sync::{Notify, watch};
use tokio::task::JoinSet;
use tokio::time::sleep;

use self::object::{Content, StatusObject, Stored, Wanted};
use self::target::{Collection, View};
use crate::writer::driver::{Call, Driver, MERGE_PATCH};
use crate::writer::hash;
use crate::writer::patch::{Patch, Patcher};
use crate::{Change, Client, Source, Watch};

/// Writes objects that consist of labels and a status `S`, in the background, one at a time.
///
/// It writes nothing that is already right, restores what someone else edits or deletes, and
/// retries through outages.
pub struct Publisher<S> {
    driver: Driver<Key, Wanted>,
    annotations: Patcher,
    collection: Arc<Collection<S>>,
    /// Tells the publisher's own watch, if it has one, that it is needed.
    used: Arc<Notify>,
    watch: JoinSet<()>,
}

impl<S: Serialize + DeserializeOwned + 'static> Publisher<S> {
    /// Publishes objects of kind `K`, and watches those that match the label selector `scope`, as
    /// each of its own does. Publishing an object that another publisher's scope holds takes it over.
    pub fn start<K: Resource<DynamicType = ()>>(
        client: &Client,
        namespace: &str,
        scope: impl Into<String>,
    ) -> Self {
        Self::start_answering::<K>(client, namespace, scope, watch::Sender::default())
    }

    /// The same, and tells `roll_call` each value of that annotation, for the status to repeat.
    pub fn start_answering<K: Resource<DynamicType = ()>>(
        client: &Client,
        namespace: &str,
        scope: impl Into<String>,
        roll_call: watch::Sender<Option<String>>,
    ) -> Self {
        let mut publisher = Self::new::<K>(client, namespace, View::Scope);
        let source = Source::namespaced::<K>(namespace).labels(scope);
        let (client, used) = (client.clone(), publisher.used.clone());
        let (driver, collection) = (publisher.driver.clone(), publisher.collection.clone());
        publisher.watch.spawn(async move {
            // Not at once, unless needed: a long list would slow those that the daemon waits for.
            tokio::select! {
                () = used.notified() => {}
                () = sleep(START_DELAY) => {}
            }
            let mut watch = Watch::start(&client, source, move |object: StatusObject<S>| {
                let call = object.annotation(ROLL_CALL).filter(|it| it.len() <= LONGEST_CALL);
                Some((collection.stored(&object), call.map(String::from)))
            });
            loop {
                let change = watch.next().await;
                observe(&driver, &change, |(stored, _)| stored.clone());
                if let Change::Applied(_, (_, call @ Some(_))) = change {
                    roll_call.send_if_modified(|known| std::mem::replace(known, call) != *known);
                }
            }
        });
        publisher
    }

    /// Publishes objects of kind `K` for a caller that watches them all, and passes every change to
    /// [`Self::observe`]. Its own have the labels `scope`. No write replaces what was not observed.
    pub fn fed<K: Resource<DynamicType = ()>>(
        client: &Client,
        namespace: &str,
        scope: Labels,
    ) -> Self {
        Self::new::<K>(client, namespace, View::All { scope })
    }

    fn new<K: Resource<DynamicType = ()>>(client: &Client, namespace: &str, view: View) -> Self {
        let collection = Arc::new(Collection::new::<K>(client, namespace, view));
        let driver = Driver::start(&collection.kind, collection.clone());
        driver.update(|writer, _| writer.set_listing(true));
        let annotations = Patcher::start(client, &collection.kind, Counter::default());
        Self { driver, annotations, collection, used: Arc::default(), watch: JoinSet::new() }
    }

    /// Makes a Node the owner of the objects, so that they are collected when it is deleted.
    pub fn owned_by_node(self, node: &str) -> Self {
        self.collection.set_owner(node);
        self
    }

    /// Takes in a change from the watch that feeds this publisher.
    pub fn observe(&self, change: &Change<Box<StatusObject<S>>>) {
        observe(&self.driver, change, |object| self.collection.stored(object));
    }

    /// Keeps the object `name` like this. Label keys start with `metallb.io/` or `lodestone.io/`.
    pub fn publish(&self, name: &str, labels: &Labels, status: &S) {
        self.want(name, Wanted::Present(Content::new(labels, status)));
    }

    /// Deletes the object, unless it has left this publisher's scope.
    pub fn retract(&self, name: &str) {
        self.want(name, Wanted::Absent);
    }

    /// Deletes the object whoever wrote it, unless it changes from what was last observed.
    pub fn evict(&self, name: &str) {
        let key = key(name);
        self.driver.update(|writer, now| {
            let version = writer.stored().get(&key).map(|stored| stored.version.clone());
            writer.want(key, version.map_or(Wanted::Absent, Wanted::Evicted), now);
        });
    }

    /// Stops looking after the object and leaves it as it is, for a successor to take over.
    pub fn forget(&self, name: &str) {
        self.driver.update(|writer, _| writer.forget(&key(name)));
    }

    /// Deletes every object in scope that is not being published, such as a former run's.
    pub fn sweep(&self) {
        self.used.notify_one();
        self.driver.update(|writer, _| writer.sweep(|| Wanted::Absent));
    }

    /// Removes an annotation from the object, whoever wrote it and whatever else is wanted of it.
    pub fn remove_annotation(&self, name: &str, annotation: &str) {
        let call = Call {
            method: Method::PATCH,
            path: format!("{}/{name}?fieldManager=lodestone", self.collection.path),
            content_type: MERGE_PATCH,
            body: json!({"metadata": {"annotations": {annotation: null}}}).to_string(),
        };
        let patch = Patch { call, version: None, fingerprint: hash(annotation) };
        self.annotations.set(Key::new(name, annotation), Some(patch));
    }

    /// Waits until everything is written, for at most `limit`.
    pub async fn flush(&self, limit: Duration) {
        tokio::join!(self.driver.flush(limit), self.annotations.flush(limit));
    }

    fn want(&self, name: &str, wanted: Wanted) {
        self.used.notify_one();
        self.driver.update(|writer, now| writer.want(key(name), wanted, now));
    }
}

fn observe<T>(driver: &Driver<Key, Wanted>, change: &Change<T>, read: impl FnOnce(&T) -> Stored) {
    driver.update(|writer, now| match change {
        Change::Listing => writer.set_listing(true),
        Change::Applied(it, object) => writer.observe(key(it.name()), Some(read(object)), now),
        Change::Deleted(it) => writer.observe(key(it.name()), None, now),
        Change::Synced => writer.set_listing(false),
    });
}

fn key(name: &str) -> Key {
    Key::new("", name)
}

const LONGEST_CALL: usize = 64;
const START_DELAY: Duration = Duration::from_secs(5);
