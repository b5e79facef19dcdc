//! What is kept of a Service's load balancer: a Secret with OpenTofu's state and our notes.

use std::collections::BTreeMap;
use std::io::{self, Read};

use flate2::Compression;
use flate2::read::{GzDecoder, GzEncoder};
use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::{Namespace, Secret};
use kube::api::{DeleteParams, ObjectMeta, PostParams, Preconditions};
use kube::{Api, ResourceExt};
use lodestone_crds::Key;
use lodestone_crds::objects::Slim;
use lodestone_runtime::{ApiError, Client, Source, bounded};
use serde::{Deserialize, Serialize};

use crate::Class;
use crate::contract::{Ingress, Variable};
use crate::schedule::Owner;

/// How far the work on a load balancer has come.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
#[serde(tag = "phase")]
pub(crate) enum Progress {
    /// No apply has begun, or all has been destroyed.
    Empty,
    /// An apply has begun and has not come to its own end, so the state may lack what it made.
    Applying {
        variable: Variable,
    },
    /// An apply has ended in an error. The state has what it made.
    Failed {
        variable: Variable,
    },
    /// The load balancer matched this variable and the module of this digest.
    Applied {
        variable: Variable,
        module: String,
        ingress: Vec<Ingress>,
    },
    Destroying {
        variable: Variable,
    },
}

impl Progress {
    /// That of the last apply, with which the load balancer is also destroyed.
    pub(crate) fn variable(&self) -> Option<&Variable> {
        match self {
            Self::Empty => None,
            Self::Applying { variable }
            | Self::Failed { variable }
            | Self::Applied { variable, .. }
            | Self::Destroying { variable } => Some(variable),
        }
    }
}

/// The records of one class.
#[derive(Clone)]
pub(crate) struct Store {
    client: Client,
    class: Class,
    pub namespace: String,
}

/// One job's hold on a record. Each write is a compare-and-swap.
pub(crate) struct Record {
    store: Store,
    pub owner: Owner,
    /// Tells a write of ours whose answer was lost from another replica's.
    writer: String,
    version: Option<String>,
    /// The identity of this cluster, and of the one that the Secret names.
    cluster: Box<str>,
    stored_cluster: Option<Box<str>>,
    pub progress: Progress,
    state: String,
    /// Whether `state` is newer than the stored one, and so the only one that knows what was made.
    is_unsaved: bool,
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum RecordError {
    #[error(transparent)]
    Api(#[from] ApiError),
    #[error("another replica has written the state since it was read")]
    Overtaken,
    #[error("the Secret {0} is damaged, or of a later release; restore it, or upgrade")]
    Unreadable(Key),
}

impl Store {
    pub(crate) fn new(client: &Client, class: &Class, namespace: String) -> Self {
        Self { client: client.clone(), class: class.clone(), namespace }
    }

    /// The Services that have a record.
    pub(crate) async fn owners(&self) -> Result<Vec<Owner>, ApiError> {
        let source = Source::namespaced::<Secret>(&self.namespace)
            .labels(format!("{CLASS}={}", self.class.slug()))
            .page_size(10);
        let owner = |Slim { metadata, .. }: Slim| {
            let (namespace, name) = metadata.annotations.get(SERVICE)?.split_once('/')?;
            let uid = metadata.annotations.get(UID)?;
            Some(Owner { key: Key::new(namespace, name), uid: uid.as_str().into() })
        };
        source.list_trimmed(&self.client, owner).await
    }

    /// An empty record if none is stored.
    pub(crate) async fn read(&self, owner: &Owner) -> Result<Record, RecordError> {
        let mut record = Record {
            store: self.clone(),
            owner: owner.clone(),
            writer: format!("{:08x}", rand::random::<u32>()),
            version: None,
            cluster: self.cluster().await?,
            stored_cluster: None,
            progress: Progress::Empty,
            state: String::new(),
            is_unsaved: false,
        };
        if let Some(secret) = bounded(self.api().get_opt(record.key().name())).await? {
            let part = |name| unpack(secret.data.as_ref()?.get(name)?).ok();
            let progress = part(PROGRESS).and_then(|text| serde_json::from_str(&text).ok());
            (record.progress, record.state) =
                progress.zip(part(STATE)).ok_or_else(|| RecordError::Unreadable(record.key()))?;
            record.stored_cluster = secret.annotations().get(CLUSTER).map(|it| it.as_str().into());
            record.version = secret.metadata.resource_version;
        }
        Ok(record)
    }

    /// Each cluster makes this namespace itself, and refuses to delete it.
    async fn cluster(&self) -> Result<Box<str>, ApiError> {
        Ok(Source::all::<Namespace>().get::<Slim>(&self.client, "kube-system").await?.metadata.uid)
    }

    fn api(&self) -> Api<Secret> {
        Api::namespaced(self.client.kube(), &self.namespace)
    }
}

impl Record {
    /// The Secret's.
    pub(crate) fn key(&self) -> Key {
        Key::new(&self.store.namespace, &self.store.class.id(&self.owner.uid))
    }

    pub(crate) fn is_stored(&self) -> bool {
        self.version.is_some()
    }

    /// Whether the Secret names this cluster, as each write makes it.
    pub(crate) fn is_claimed(&self) -> bool {
        self.stored_cluster.as_ref() == Some(&self.cluster)
    }

    /// The Secret's key, if it names another cluster.
    pub(crate) fn foreign_key(&self) -> Option<Key> {
        (self.stored_cluster.is_some() && !self.is_claimed()).then(|| self.key())
    }

    pub(crate) fn stored_progress(&self) -> Option<&Progress> {
        self.is_stored().then_some(&self.progress)
    }

    pub(crate) fn state(&self) -> &str {
        &self.state
    }

    pub(crate) fn set_state(&mut self, state: String) {
        (self.state, self.is_unsaved) = (state, true);
    }

    pub(crate) fn is_unsaved(&self) -> bool {
        self.is_unsaved
    }

    /// Fails if another replica has written the Secret. One that was deleted is created again.
    pub(crate) async fn save(&mut self) -> Result<(), RecordError> {
        let (api, key, options) = (self.store.api(), self.key(), PostParams::default());
        let mut secret = self.secret(key.name());
        secret.labels_mut().insert(CLASS.into(), self.store.class.slug());
        loop {
            secret.metadata.resource_version.clone_from(&self.version);
            let written = match self.version {
                Some(_) => bounded(api.replace(key.name(), &options, &secret)).await,
                None => bounded(api.create(&options, &secret)).await,
            };
            match written {
                Ok(stored) => {
                    (self.version, self.is_unsaved) = (stored.metadata.resource_version, false);
                    self.stored_cluster = Some(self.cluster.clone());
                    return Ok(());
                }
                Err(error) if error.code() == Some(404) && self.is_stored() => self.version = None,
                Err(error) if error.code() == Some(409) => {
                    let stored = bounded(api.get(key.name())).await?;
                    if stored.annotations().get(WRITER) != Some(&self.writer) {
                        return Err(RecordError::Overtaken);
                    }
                    self.version = stored.metadata.resource_version;
                }
                Err(error) => return Err(error.into()),
            }
        }
    }

    /// Saves a state that was overtaken under another name, where only people will read it.
    pub(crate) async fn save_aside(&self) -> Result<Key, ApiError> {
        let name = format!("{}-overtaken-{}", self.key().name(), self.writer);
        match bounded(self.store.api().create(&PostParams::default(), &self.secret(&name))).await {
            Err(error) if error.code() != Some(409) => Err(error),
            _ => Ok(Key::new(&self.store.namespace, &name)),
        }
    }

    pub(crate) async fn delete(&self) -> Result<(), ApiError> {
        if !self.is_stored() {
            return Ok(());
        }
        let preconditions = Preconditions { resource_version: self.version.clone(), uid: None };
        let options = DeleteParams::default().preconditions(preconditions);
        match bounded(self.store.api().delete(self.key().name(), &options)).await {
            Err(error) if error.code() != Some(404) => Err(error),
            _ => Ok(()),
        }
    }

    fn secret(&self, name: &str) -> Secret {
        let Owner { key, uid } = &self.owner;
        let annotations =
            [(SERVICE, key.as_str()), (UID, uid), (CLUSTER, &self.cluster), (WRITER, &self.writer)];
        let progress = serde_json::json!(self.progress).to_string();
        let data = [(PROGRESS.into(), pack(&progress)), (STATE.into(), pack(&self.state))];
        Secret {
            metadata: ObjectMeta {
                name: Some(name.into()),
                annotations: Some(
                    annotations.map(|(key, value)| (key.into(), value.into())).into(),
                ),
                ..ObjectMeta::default()
            },
            type_: Some("lodestone.io/provider-state".into()),
            data: Some(BTreeMap::from(data)),
            ..Secret::default()
        }
    }
}

/// A Secret holds 1 MiB, and a state repeats itself for each node and port.
fn pack(text: &str) -> ByteString {
    let mut packed = Vec::new();
    let mut encoder = GzEncoder::new(text.as_bytes(), Compression::default());
    encoder.read_to_end(&mut packed).expect("memory can be read and written");
    ByteString(packed)
}

fn unpack(packed: &ByteString) -> io::Result<String> {
    io::read_to_string(GzDecoder::new(packed.0.as_slice()))
}

const CLASS: &str = "provider.lodestone.io/class";
const SERVICE: &str = "provider.lodestone.io/service";
const UID: &str = "provider.lodestone.io/uid";
pub(crate) const CLUSTER: &str = "provider.lodestone.io/cluster";
const WRITER: &str = "provider.lodestone.io/writer";
const PROGRESS: &str = "progress";
const STATE: &str = "state";
