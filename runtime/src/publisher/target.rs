//! The API calls that write and delete status objects.

use std::marker::PhantomData;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use http::Method;
use k8s_openapi::api::core::v1::Node;
use kube::Resource;
use lodestone_crds::objects::Slim;
use lodestone_crds::{Key, Labels};
use serde::de::{DeserializeOwned, IgnoredAny};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::sync::Mutex;

use super::object::{StatusObject, Stored, Wanted, Write};
use crate::writer::driver::{
    APPLY_PATCH, Call, JSON, JSON_PATCH, MERGE_PATCH, METADATA_ONLY, Target, now,
};
use crate::{ApiError, Client, Source};

/// The objects of one kind in one namespace.
pub(super) struct Collection<S> {
    client: Client,
    pub(super) path: String,
    api_version: String,
    pub(super) kind: String,
    pub(super) view: View,
    owner: OnceLock<Owner>,
    status: PhantomData<fn(S)>,
}

/// Which objects the publisher's watch shows.
pub(super) enum View {
    /// Only those in its scope, so one that seems absent may exist.
    Scope,
    /// All of them. Those with these labels are in its scope.
    All { scope: Labels },
}

struct Owner {
    node: String,
    /// The Node's UID and when it was read. A Node that is deleted and registers again has a new one.
    uid: Mutex<Option<(Instant, String)>>,
}

impl<S: Serialize> Collection<S> {
    pub(super) fn new<K: Resource<DynamicType = ()>>(
        client: &Client,
        namespace: &str,
        view: View,
    ) -> Self {
        Self {
            client: client.clone(),
            path: K::url_path(&(), Some(namespace)),
            api_version: K::api_version(&()).into(),
            kind: K::kind(&()).into(),
            view,
            owner: OnceLock::new(),
            status: PhantomData,
        }
    }

    pub(super) fn set_owner(&self, node: &str) {
        self.owner.get_or_init(|| Owner { node: node.to_owned(), uid: Mutex::default() });
    }

    pub(super) fn stored(&self, object: &StatusObject<S>) -> Stored {
        match &self.view {
            View::Scope => object.stored(&Labels::new()),
            View::All { scope } => object.stored(scope),
        }
    }

    async fn call(&self, name: &str, write: Write) -> Result<Call, ApiError> {
        let patch = |suffix: &str, content_type, body: Value| Call {
            method: Method::PATCH,
            path: format!("{}/{name}{suffix}", self.path),
            content_type,
            body: body.to_string(),
        };
        let delete = |version: &str| {
            let options = json!({"preconditions": {"resourceVersion": version}});
            Call { method: Method::DELETE, ..patch("", JSON, options) }
        };
        Ok(match write {
            Write::Create { labels } => {
                let mut object = json!({"apiVersion": self.api_version, "kind": self.kind});
                object["metadata"] = self.metadata(name, &labels).await?;
                let apply = patch("?fieldManager=lodestone&force=true", APPLY_PATCH, object);
                match self.view {
                    View::Scope => apply,
                    View::All { .. } => {
                        let path = format!("{}?fieldManager=lodestone", self.path);
                        Call { method: Method::POST, path, content_type: JSON, ..apply }
                    }
                }
            }
            Write::Relabel { version, labels } => {
                let mut metadata = self.metadata(name, &labels).await?;
                metadata["resourceVersion"] = json!(version);
                patch("?fieldManager=lodestone", MERGE_PATCH, json!({"metadata": metadata}))
            }
            Write::SetStatus { version, status } => {
                let operations = json!([
                    {"op": "replace", "path": "/metadata/resourceVersion", "value": version},
                    {"op": "add", "path": "/status", "value": parse(&status)},
                ]);
                patch("/status?fieldManager=lodestone", JSON_PATCH, operations)
            }
            Write::Delete { version } => delete(&version),
            // A speaker may delete only a report that names its node.
            Write::Evict { version } => match &self.view {
                View::Scope => delete(&version),
                View::All { scope } => {
                    let body = json!({"metadata": {"resourceVersion": version, "labels": scope}});
                    let take = patch("?fieldManager=lodestone", MERGE_PATCH, body);
                    let taken: Slim = take.send(&self.client, METADATA_ONLY).await?;
                    delete(&taken.metadata.resource_version)
                }
            },
        })
    }

    async fn metadata(&self, name: &str, labels: &str) -> Result<Value, ApiError> {
        #[derive(Deserialize)]
        struct Object {
            metadata: Identity,
        }
        #[derive(Deserialize)]
        struct Identity {
            uid: String,
        }

        let mut metadata = json!({"name": name, "labels": parse(labels)});
        let Some(Owner { node, uid }) = self.owner.get() else { return Ok(metadata) };
        let mut known = uid.lock().await;
        let fresh = match known.take().filter(|(read, _)| now() < *read + OWNER_LIFETIME) {
            Some(fresh) => fresh,
            None => {
                let object: Object = Source::all::<Node>().get(&self.client, node).await?;
                (now(), object.metadata.uid)
            }
        };
        let (_, uid) = known.insert(fresh);
        metadata["ownerReferences"] =
            json!([{"apiVersion": "v1", "kind": "Node", "name": node, "uid": uid}]);
        Ok(metadata)
    }
}

impl<S: Serialize + DeserializeOwned + 'static> Target<Key, Wanted> for Arc<Collection<S>> {
    async fn send(&self, name: &Key, write: Write) -> Result<Option<Stored>, ApiError> {
        let call = self.call(name.as_str(), write).await?;
        if call.method != Method::DELETE {
            return call.send(&self.client, JSON).await.map(|object| Some(self.stored(&object)));
        }
        match call.send::<IgnoredAny>(&self.client, JSON).await {
            Err(error) if error.code() != Some(404) => Err(error),
            _ => Ok(None),
        }
    }
}

fn parse(json: &str) -> Value {
    serde_json::from_str(json).expect("the publisher wrote this text")
}

const OWNER_LIFETIME: Duration = Duration::from_secs(5);
