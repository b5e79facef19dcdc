//! Reaching the cluster as kubectl does.

use anyhow::{Result, anyhow};
use lodestone_runtime::{ApiError, Client, Source};
use serde::de::DeserializeOwned;

use super::Flags;

pub(super) struct Connection {
    pub(super) client: Client,
    /// The namespace of `-n`, or else of the context.
    pub(super) namespace: String,
}

impl Connection {
    pub(super) async fn open(flags: &Flags) -> Result<Self> {
        let client = Client::connect(flags.kubeconfig.as_deref(), flags.context.as_deref()).await;
        let client = client
            .map_err(|error| anyhow!("{error}; check --kubeconfig, $KUBECONFIG and --context"))?;
        let namespace = flags.namespace.as_deref().unwrap_or(client.default_namespace()).into();
        Ok(Self { client, namespace })
    }

    /// Lists objects as `T`, which may name just the fields of interest.
    pub(super) async fn list<T: DeserializeOwned>(&self, source: Source) -> Result<Vec<T>> {
        source.list(&self.client).await.map_err(|error| refusal(&source, error))
    }

    /// Lists a kind that may not be installed, and then has no objects.
    pub(super) async fn list_if_served<T: DeserializeOwned>(
        &self,
        source: Source,
    ) -> Result<Vec<T>> {
        match source.list(&self.client).await {
            Err(error) if error.code() == Some(404) => Ok(Vec::new()),
            result => result.map_err(|error| refusal(&source, error)),
        }
    }

    /// Lists what only adds detail: nothing if the kind is absent or the user may not read it.
    pub(super) async fn list_if_allowed<T: DeserializeOwned>(
        &self,
        source: Source,
    ) -> Result<Option<Vec<T>>> {
        match source.list(&self.client).await {
            Err(error) if matches!(error.code(), Some(403 | 404)) => Ok(None),
            result => result.map(Some).map_err(|error| refusal(&source, error)),
        }
    }
}

/// The daemons' wording of a refusal points to their RBAC rules, which are not the user's.
pub(super) fn plainly(error: ApiError) -> anyhow::Error {
    match error {
        ApiError::Status(status) => anyhow!(status.message),
        other => other.into(),
    }
}

/// The context of an error that means that the user may not list these objects.
#[derive(Debug, thiserror::Error)]
#[error("cannot list {0}")]
pub(super) struct Forbidden(String);

fn refusal(source: &Source, error: ApiError) -> anyhow::Error {
    match error.code() {
        Some(403) => plainly(error).context(Forbidden(source.plural().into())),
        Some(_) => plainly(error).context(format!("cannot list {}", source.plural())),
        None => error.into(),
    }
}
