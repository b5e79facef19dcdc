//! Patches to objects that are someone else's, and whose watch is the caller's.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use lodestone_crds::Key;
use lodestone_crds::objects::Slim;
use prometheus_client::metrics::counter::Counter;

use super::driver::{Call, Driver, METADATA_ONLY, Target};
use super::{Intent, Writer};
use crate::{ApiError, Client};

/// Keeps each patch until the API server takes it, its object is gone, or the caller withdraws it.
#[derive(Clone, Debug)]
pub(crate) struct Patcher(Driver<Key, Patch>);

#[derive(Debug, PartialEq)]
pub(crate) struct Patch {
    pub(crate) call: Call,
    /// The resourceVersion that the call is conditional on, if it is.
    pub(crate) version: Option<Version>,
    /// See [`Intent::fingerprint`].
    pub(crate) fingerprint: u64,
}

type Version = Box<str>;

impl Patcher {
    /// `refusals` counts the patches that the server rejects.
    pub(crate) fn start(client: &Client, what: &str, refusals: Counter) -> Self {
        Self(Driver::start(what, Server { client: client.clone(), refusals }))
    }

    /// Replaces or withdraws the object's patch.
    pub(crate) fn set(&self, key: Key, patch: Option<Patch>) {
        self.0.update(|writer, now| set(writer, key, patch, now));
    }

    /// Replaces every patch. Those for other objects are withdrawn.
    pub(crate) fn set_all(&self, patches: BTreeMap<Key, Patch>) {
        self.0.update(|writer, now| {
            let known = writer.wanted().keys().chain(writer.stored().keys());
            let others: Vec<Key> =
                known.filter(|key| !patches.contains_key(key)).cloned().collect();
            for key in others {
                set(writer, key, None, now);
            }
            for (key, patch) in patches {
                set(writer, key, Some(patch), now);
            }
        });
    }

    pub(crate) async fn flush(&self, limit: Duration) {
        self.0.flush(limit).await;
    }
}

fn set(writer: &mut Writer<Key, Patch>, key: Key, patch: Option<Patch>, now: Instant) {
    writer.observe(key.clone(), patch.as_ref().and_then(|patch| patch.version.clone()), now);
    match patch {
        Some(patch) => writer.want(key, patch, now),
        None => writer.forget(&key),
    }
}

impl Intent for Patch {
    type Stored = Version;
    type Write = (Call, bool);

    /// A patch for a version that our own write has replaced could only be refused.
    fn write(&self, stored: Option<&Version>) -> Option<Self::Write> {
        let is_conditional = self.version.is_some();
        (!is_conditional || stored == self.version.as_ref())
            .then(|| (self.call.clone(), is_conditional))
    }

    fn fingerprint(&self) -> Option<u64> {
        Some(self.fingerprint)
    }
}

struct Server {
    client: Client,
    refusals: Counter,
}

impl Target<Key, Patch> for Server {
    async fn send(
        &self,
        _: &Key,
        (call, is_conditional): (Call, bool),
    ) -> Result<Option<Version>, ApiError> {
        match call.send::<Slim>(&self.client, METADATA_ONLY).await {
            Ok(answer) => Ok(is_conditional.then_some(answer.metadata.resource_version)),
            Err(error) if error.code() == Some(404) => Ok(None),
            Err(error) => {
                if !error.is_outage() && error.code() != Some(409) {
                    self.refusals.inc();
                }
                Err(error)
            }
        }
    }
}
