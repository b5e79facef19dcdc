//! Status objects: what is wanted of one, and the writes that lead there from what is stored.

use std::sync::Arc;

use lodestone_crds::Labels;
use lodestone_crds::objects::Meta;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::json;
use serde_json::value::RawValue;

use crate::writer::{Intent, hash};

/// A status object, as a watch reads it.
#[derive(Debug, Deserialize)]
#[serde(bound = "S: DeserializeOwned")]
pub struct StatusObject<S> {
    metadata: Meta,
    /// `None` if it has none yet, or one that cannot be read.
    #[serde(default, deserialize_with = "if_readable")]
    pub status: Option<S>,
}

impl<S: Serialize> StatusObject<S> {
    /// The value of an annotation.
    pub fn annotation(&self, key: &str) -> Option<&str> {
        self.metadata.annotations.get(key).map(String::as_str)
    }

    /// The status was read as `S`, which dropped what a later release added.
    pub(super) fn stored(&self, scope: &Labels) -> Stored {
        let labels = &self.metadata.labels;
        let is_ours =
            |key: &str| key.starts_with("metallb.io/") || key.starts_with("lodestone.io/");
        let ours = labels.iter().filter(|(key, _)| is_ours(key));
        let content =
            Content::new(&ours.map(|(k, v)| (k.clone(), v.clone())).collect(), &self.status);
        let is_in_scope = scope.iter().all(|(key, value)| labels.get(key) == Some(value));
        Stored::new(&self.metadata.resource_version, &content, is_in_scope)
    }
}

fn if_readable<'de, D: Deserializer<'de>, S: DeserializeOwned>(
    deserializer: D,
) -> Result<Option<S>, D::Error> {
    let text = Box::<RawValue>::deserialize(deserializer)?;
    Ok(serde_json::from_str(text.get()).ok().flatten())
}

/// The labels and the status of an object, each as JSON text, which is their smallest form.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Content {
    pub(crate) labels: Arc<str>,
    pub(crate) status: Arc<str>,
}

impl Content {
    pub(crate) fn new(labels: &Labels, status: &impl Serialize) -> Self {
        Self { labels: json!(labels).to_string().into(), status: json!(status).to_string().into() }
    }
}

/// An object as the API server holds it.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Stored {
    pub(crate) version: Box<str>,
    labels_hash: u64,
    status_hash: u64,
    is_in_scope: bool,
}

impl Stored {
    pub(crate) fn new(version: &str, content: &Content, is_in_scope: bool) -> Self {
        let (labels_hash, status_hash) = (hash(&content.labels), hash(&content.status));
        Self { version: version.into(), labels_hash, status_hash, is_in_scope }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Wanted {
    Present(Content),
    /// Gone, or out of the publisher's scope.
    Absent,
    /// Gone, or changed since this version.
    Evicted(Box<str>),
}

/// Each but the first lands only on its version.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Write {
    Create {
        labels: Arc<str>,
    },
    Relabel {
        version: Box<str>,
        labels: Arc<str>,
    },
    SetStatus {
        version: Box<str>,
        status: Arc<str>,
    },
    Delete {
        version: Box<str>,
    },
    /// Takes the object into the publisher's scope, and deletes it.
    Evict {
        version: Box<str>,
    },
}

impl Intent for Wanted {
    type Stored = Stored;
    type Write = Write;

    fn write(&self, stored: Option<&Stored>) -> Option<Write> {
        let Some(stored) = stored else {
            let Self::Present(content) = self else { return None };
            return Some(Write::Create { labels: content.labels.clone() });
        };
        let version = stored.version.clone();
        match self {
            Self::Present(Content { labels, .. }) if hash(labels) != stored.labels_hash => {
                Some(Write::Relabel { version, labels: labels.clone() })
            }
            Self::Present(Content { status, .. }) => (hash(status) != stored.status_hash)
                .then(|| Write::SetStatus { version, status: status.clone() }),
            Self::Absent => stored.is_in_scope.then_some(Write::Delete { version }),
            Self::Evicted(seen) => (*seen == version).then_some(Write::Evict { version }),
        }
    }

    fn fingerprint(&self) -> Option<u64> {
        Some(match self {
            Self::Present(Content { labels, status }) => hash((labels, status)),
            Self::Absent | Self::Evicted(_) => 0,
        })
    }

    fn is_standing(&self) -> bool {
        matches!(self, Self::Present(_))
    }

    fn creates(write: &Write) -> bool {
        matches!(write, Write::Create { .. } | Write::Relabel { .. })
    }
}
