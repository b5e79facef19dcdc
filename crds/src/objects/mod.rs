//! Reads Kubernetes' own objects, taking only the fields that Lodestone needs.

mod key;
mod node;
mod repair;
mod service;

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use serde::Deserialize;
use serde::de::IgnoredAny;

pub use self::key::Key;
pub use self::node::{NodeFacts, Taint};
pub use self::repair::read;
pub use self::service::{ServiceObject, service_remains};
use crate::Labels;

/// An object's metadata, and as much of its spec and status as the reader names.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Slim<Spec: Default = IgnoredAny, Status: Default = IgnoredAny> {
    pub metadata: Meta,
    pub spec: Spec,
    pub status: Status,
}

/// The metadata of any object, less its times and its managed fields.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Meta {
    pub namespace: String,
    pub name: String,
    pub uid: Box<str>,
    pub resource_version: Box<str>,
    pub labels: Labels,
    pub annotations: BTreeMap<String, String>,
    pub owner_references: Vec<OwnerReference>,
    deletion_timestamp: Option<IgnoredAny>,
}

impl Meta {
    /// Whether the object is waiting for its finalizers, or for its grace period to end.
    pub fn is_deleted(&self) -> bool {
        self.deletion_timestamp.is_some()
    }
}

/// The conditions in the status of a Node or a Pod.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Conditions {
    conditions: Vec<Flag>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct Flag {
    r#type: String,
    status: String,
}

impl Conditions {
    /// Whether the condition of this type is `True`.
    pub fn holds(&self, wanted: &str) -> bool {
        self.conditions.iter().any(|flag| flag.r#type == wanted && flag.status == "True")
    }
}
