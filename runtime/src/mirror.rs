//! A copy of what a watch shows.

use std::collections::BTreeMap;
use std::sync::Arc;

use lodestone_crds::Key;

use crate::{Change, Watch};

/// The objects of a [`Watch`], by key.
#[derive(Debug)]
pub struct Mirror<T> {
    watch: Watch<T>,
    objects: Arc<BTreeMap<Key, T>>,
}

impl<T: Clone + PartialEq + Send + 'static> Mirror<T> {
    pub fn new(watch: Watch<T>) -> Self {
        Self { watch, objects: Arc::default() }
    }

    pub fn objects(&self) -> &Arc<BTreeMap<Key, T>> {
        &self.objects
    }

    pub fn watch(&self) -> &Watch<T> {
        &self.watch
    }

    /// Waits until an object differs, and returns its key and what it was. Returns `None` when a
    /// list begins or ends. Cancel safe.
    pub async fn changed(&mut self) -> Option<(Key, Option<T>)> {
        loop {
            return match self.watch.next().await {
                Change::Listing | Change::Synced => None,
                Change::Applied(key, object) if self.objects.get(&key) == Some(&object) => continue,
                Change::Applied(key, object) => {
                    Some((key.clone(), Arc::make_mut(&mut self.objects).insert(key, object)))
                }
                Change::Deleted(key) => {
                    Some((key.clone(), Arc::make_mut(&mut self.objects).remove(&key)))
                }
            };
        }
    }
}
