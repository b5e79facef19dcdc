//! The Secret that seals the speakers' messages. It ships empty, and the first speaker fills it.

use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1 as core;
use kube::Api;
use kube::api::{Patch, PatchParams};
use lodestone_crds::reports::layer2::MissingKey;
use lodestone_runtime::{Backoff, Change, Daemon, bounded};
use rand::distr::{Alphanumeric, SampleString};
use serde_json::json;
use tracing::{error, info};

/// What the Secret holds.
pub(crate) enum StoredKey {
    Filled(Vec<u8>),
    Empty { resource_version: String },
}

impl StoredKey {
    pub(super) fn read(secret: core::Secret) -> Self {
        match secret.data.and_then(|mut data| data.remove(FIELD)) {
            Some(ByteString(key)) if !key.trim_ascii().is_empty() => Self::Filled(key),
            _ => Self::Empty {
                resource_version: secret.metadata.resource_version.unwrap_or_default(),
            },
        }
    }
}

/// Follows the Secret. A key that is deleted stays in use until there is another.
pub(super) struct Secret {
    daemon: Daemon,
    name: String,
    /// `None` while there is no Secret.
    is_filled: Option<bool>,
}

impl Secret {
    pub(super) fn new(daemon: &Daemon, name: &str) -> Self {
        Self { daemon: daemon.clone(), name: name.into(), is_filled: None }
    }

    pub(super) fn is_filling(&self) -> bool {
        self.is_filled == Some(false)
    }

    /// Call it only once the Secret has been listed.
    pub(super) fn missing(&self) -> Option<MissingKey> {
        let (namespace, secret) = (self.daemon.namespace.clone(), self.name.clone());
        let missing = MissingKey { namespace, secret, empty: self.is_filling() };
        (self.is_filled != Some(true)).then_some(missing)
    }

    /// Returns the key, if the change brings one.
    pub(super) fn observe(&mut self, change: Change<StoredKey>) -> Option<Vec<u8>> {
        match change {
            Change::Applied(_, StoredKey::Filled(key)) => {
                self.is_filled = Some(true);
                return Some(key);
            }
            Change::Applied(_, StoredKey::Empty { resource_version }) => {
                self.is_filled = Some(false);
                tokio::spawn(fill(self.daemon.clone(), self.name.clone(), resource_version));
            }
            Change::Deleted(_) => self.is_filled = None,
            Change::Synced | Change::Listing => {}
        }
        None
    }
}

/// Writes a random key unless the Secret has changed. The watch then brings whichever key won.
async fn fill(daemon: Daemon, name: String, resource_version: String) {
    let secrets = Api::<core::Secret>::namespaced(daemon.client.kube(), &daemon.namespace);
    let key = Alphanumeric.sample_string(&mut rand::rng(), KEY_LENGTH);
    let patch = Patch::Merge(
        json!({"metadata": {"resourceVersion": resource_version}, "data": {FIELD: ByteString(key.into())}}),
    );
    let mut backoff = Backoff::default();
    loop {
        match bounded(secrets.patch(&name, &PatchParams::default(), &patch)).await {
            Ok(_) => return info!(secret = name, "created the speakers' key"),
            Err(error) if error.is_outage() => backoff.pause().await,
            Err(error) if error.code() == Some(409) => return,
            Err(error) => return error!(secret = name, "cannot fill in the key {FIELD}: {error}"),
        }
    }
}

const FIELD: &str = "secretkey";
/// Over 256 bits.
const KEY_LENGTH: usize = 44;
