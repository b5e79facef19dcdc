//! Whose Pods were marked, and when. It is kept on a Lease, so that it outlives a replica, and so
//! that a write which is conditional on the Lease's version lets only one replica act.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::judge::Mark;

pub(super) const LEASE: &str = "lodestone-dead-nodes";
const ANNOTATION: &str = "lodestone.io/marked";

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Record(BTreeMap<String, Entry>);

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
struct Entry {
    time: Timestamp,
    #[serde(default)]
    undone: bool,
}

impl Record {
    pub(super) fn read(annotations: &BTreeMap<String, String>) -> Self {
        let entries = annotations.get(ANNOTATION).and_then(|text| serde_json::from_str(text).ok());
        Self(entries.unwrap_or_default())
    }

    pub(super) fn write(&self, annotations: &mut BTreeMap<String, String>) {
        annotations.insert(ANNOTATION.into(), serde_json::json!(self.0).to_string());
    }

    /// Notes that a node's Pods are to be marked, and returns whether they may be.
    pub(super) fn claim(&mut self, node: &str, time: Timestamp) -> bool {
        self.0.retain(|_, entry| entry.remaining(time).is_some());
        let is_free = !self.0.contains_key(node);
        self.0.entry(node.into()).or_insert(Entry { time, undone: false });
        is_free
    }

    /// Likewise for undoing that.
    pub(super) fn claim_undoing(&mut self, node: &str) -> bool {
        self.0.get_mut(node).is_some_and(|entry| !std::mem::replace(&mut entry.undone, true))
    }

    /// `time` and `now` are the same moment.
    pub(super) fn marks(&self, time: Timestamp, now: Instant) -> BTreeMap<String, Mark> {
        let marks = self.0.iter().filter_map(|(node, entry)| {
            let expires = now + entry.remaining(time)?;
            Some((node.clone(), Mark { expires, is_undone: entry.undone }))
        });
        marks.collect()
    }
}

impl Entry {
    /// The writer's clock may have been ahead, but must not protect a node for ever.
    fn remaining(&self, now: Timestamp) -> Option<Duration> {
        INTERVAL.checked_sub(now.duration_since(self.time).unsigned_abs())
    }
}

/// A node that keeps failing, or a kubelet that disagrees, is left to Kubernetes for so long.
const INTERVAL: Duration = Duration::from_mins(10);
