//! Where objects of a kind are found.

use http::Method;
use kube::Resource;
use kube::api::{ApiResource, GetParams};
use kube::core::{DynamicObject, Request};
use lodestone_crds::objects;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::Value;
use serde_json::value::RawValue;
use tracing::warn;

use crate::list::Header;
use crate::writer::driver::{Call, JSON_PATCH, METADATA_ONLY};
use crate::{ApiError, Client, bounded};

/// Objects to watch or to read.
#[derive(Clone, Debug)]
pub struct Source {
    pub(crate) request: Request,
    /// The resource as kubectl spells it: `services`, `ipaddresspools.metallb.io`.
    pub(crate) resource: String,
    pub(crate) labels: Option<String>,
    pub(crate) fields: Option<String>,
    pub(crate) page_size: u32,
    pub(crate) may_lag: bool,
    pub(crate) may_be_forbidden: bool,
    salvage: fn(&str) -> Option<String>,
}

impl Source {
    /// Every object of kind `K`.
    pub fn all<K: Resource<DynamicType = ()>>() -> Self {
        Self::of(&ApiResource::erase::<K>(&()), None)
    }

    /// The objects of kind `K` in one namespace.
    pub fn namespaced<K: Resource<DynamicType = ()>>(namespace: &str) -> Self {
        Self::of(&ApiResource::erase::<K>(&()), Some(namespace))
    }

    /// Every Node, in small pages, since each lists its images.
    pub fn nodes() -> Self {
        Self { page_size: 50, ..Self::all::<k8s_openapi::api::core::v1::Node>() }
    }

    /// The objects of a kind that has no type here, in one namespace or in all.
    pub fn of(kind: &ApiResource, namespace: Option<&str>) -> Self {
        let resource = format!("{}.{}", kind.plural, kind.group).trim_end_matches('.').to_owned();
        Self {
            request: Request::new(DynamicObject::url_path(kind, namespace)),
            resource,
            labels: None,
            fields: None,
            page_size: 250,
            may_lag: false,
            may_be_forbidden: false,
            salvage: |_| None,
        }
    }

    /// The kind's name in URLs and RBAC rules.
    pub fn plural(&self) -> &str {
        self.resource.split('.').next().unwrap_or_default()
    }

    /// Only those that match a label selector.
    pub fn labels(self, selector: impl Into<String>) -> Self {
        Self { labels: Some(selector.into()), ..self }
    }

    /// Only those that match a field selector.
    pub fn fields(self, selector: impl Into<String>) -> Self {
        Self { fields: Some(selector.into()), ..self }
    }

    /// Only the one of this name.
    pub fn named(self, name: &str) -> Self {
        self.fields(format!("metadata.name={name}"))
    }

    /// Objects per page of a list, which bounds memory. Lower it for large kinds such as Nodes.
    /// With 0 the list comes whole.
    pub fn page_size(self, page_size: u32) -> Self {
        Self { page_size, ..self }
    }

    /// Lets the first list come from the API server's cache, which may be a little behind. For
    /// custom resources that is three times as fast as reading etcd.
    pub fn may_lag(self) -> Self {
        Self { may_lag: true, ..self }
    }

    /// A watch that lacks the permission waits for it, and logs no error.
    pub fn may_be_forbidden(self) -> Self {
        Self { may_be_forbidden: true, ..self }
    }

    /// Reads an object that does not fit its type from the JSON that `salvage` makes of it.
    pub fn salvaging(self, salvage: fn(&str) -> Option<String>) -> Self {
        Self { salvage, ..self }
    }

    /// `None`, and a line in the log, if nothing can be made of the object.
    pub(crate) fn read<T: DeserializeOwned>(&self, object: &RawValue) -> Option<T> {
        let error = match objects::read(object.get()) {
            Ok(read) => return Some(read),
            Err(error) => error,
        };
        // serde's message may quote a value, and the value may be a password.
        warn!(
            resource = self.resource,
            object = %Header::of(object).ok()?.key(),
            column = error.column(),
            "an object does not fit its schema; apply this release's CRDs, then the object"
        );
        objects::read(&(self.salvage)(object.get())?).ok()
    }

    /// Reads one object as `T`, which may name just the fields of interest.
    pub async fn get<T: DeserializeOwned>(
        &self,
        client: &Client,
        name: &str,
    ) -> Result<T, ApiError> {
        let request =
            self.request.get(name, &GetParams::default()).map_err(kube::Error::BuildRequest)?;
        let text = bounded(client.request_text(request)).await?;
        let unfit = |_| ApiError::Transport(format!("{name} does not fit its schema"));
        objects::read(&text).map_err(unfit)
    }

    /// Applies a JSON patch to one object's status, with no retry. A `test` that fails gives 422.
    pub async fn patch_status(
        &self,
        client: &Client,
        name: &str,
        manager: &str,
        patch: &Value,
    ) -> Result<(), ApiError> {
        let path = format!("{}/{name}/status?fieldManager={manager}", self.request.url_path);
        let body = patch.to_string();
        let call = Call { method: Method::PATCH, path, content_type: JSON_PATCH, body };
        call.send::<IgnoredAny>(client, METADATA_ONLY).await.map(drop)
    }
}
