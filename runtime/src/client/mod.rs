//! Reaches the API server wherever kubectl does.

mod connector;
mod contact;
mod identity;
mod oidc;
mod proxy;
mod transport;
mod trust;

use std::error::Error;
use std::ops::Deref;
use std::path::{Path, PathBuf};

use http::header::RETRY_AFTER;
use http::{Request, Response};
use kube::Config;
use kube::client::Body;
use kube::config::{KubeConfigOptions, Kubeconfig, KubeconfigError};
use kube::core::Status;
use serde_json::json;

pub(crate) use self::connector::ConnectionId;
pub(crate) use self::contact::{Contact, Interest};
use self::oidc::Oidc;
use self::proxy::Proxy;
use crate::ApiError;

/// A client of the API server. Cheap to clone.
///
/// It never retries by itself: only the caller knows whether a write is still wanted.
#[derive(Clone)]
pub struct Client {
    kube: kube::Client,
    pub(crate) contact: Contact,
}

/// Why no client can be made. The text quotes nothing of the kubeconfig.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Unusable(String);

impl Client {
    /// Uses `kubeconfig`, or else `KUBECONFIG`, `~/.kube/config` or the Pod's service account.
    /// It does not wait for the API server.
    pub async fn connect(
        kubeconfig: Option<&Path>,
        context: Option<&str>,
    ) -> Result<Self, Unusable> {
        let file = kubeconfig.map_or_else(|| merged(&files(None)), Kubeconfig::read_from);
        let in_pod = std::env::var_os("KUBERNETES_SERVICE_HOST").is_some();
        let is_chosen = kubeconfig.is_some() || context.is_some();
        let has_context = file.as_ref().is_ok_and(|file| file.current_context.is_some());
        if in_pod && !is_chosen && !has_context {
            return transport::client(Config::incluster().map_err(unusable)?, None, None);
        }
        let mut file = file.map_err(unusable)?;
        // kube reads proxies otherwise than kubectl does, so it is given one that nothing uses.
        let cluster = cluster_of(&mut file, context);
        let named_proxy = cluster.and_then(|it| it.proxy_url.replace("http://unused".into()));
        let options =
            KubeConfigOptions { context: context.map(String::from), ..Default::default() };
        let mut config = Config::from_custom_kubeconfig(file, &options).await.map_err(unusable)?;
        if let Some(cluster) = config.auth_info.exec.as_mut().and_then(|it| it.cluster.as_mut()) {
            cluster.proxy_url.clone_from(&named_proxy);
        }
        let proxy = match named_proxy.filter(|url| !url.is_empty()) {
            Some(url) => Some(Proxy::parse(&url)?),
            None => Proxy::from_environment(&config.cluster_url)?,
        };
        let provider = config.auth_info.auth_provider.take_if(|provider| provider.name == "oidc");
        let oidc = provider.map(|provider| Oidc::new(provider.config, files(kubeconfig)));
        transport::client(config, proxy, oidc)
    }

    /// The client, for kube's typed calls.
    pub fn kube(&self) -> kube::Client {
        self.kube.clone()
    }

    /// Sends a request and returns the head of a successful answer. Unlike kube's calls, a refusal
    /// keeps the time that its `Retry-After` gives.
    pub(crate) async fn open(&self, request: Request<Vec<u8>>) -> kube::Result<Response<Body>> {
        let response = self.kube.send(request.map(Body::from)).await?;
        if response.status().is_success() {
            return Ok(response);
        }
        let (head, body) = response.into_parts();
        let text = body.collect_bytes().await?;
        let mut status = serde_json::from_slice(&text)
            .unwrap_or_else(|_| Status::failure(String::from_utf8_lossy(&text).trim(), ""));
        status.code = head.status.as_u16();
        if let Some(seconds) = head.headers.get(RETRY_AFTER) {
            let retry_after_seconds: u32 =
                seconds.to_str().unwrap_or_default().parse().unwrap_or(1);
            let details = json!({"retryAfterSeconds": retry_after_seconds});
            status.details = serde_json::from_value(details).ok();
        }
        Err(kube::Error::Api(Box::new(status)))
    }

    /// Asks the API server for a sign of life, which also tries the credentials. Returns whether
    /// it says that it works, which it does not while etcd is down.
    pub async fn ping(&self) -> Result<bool, ApiError> {
        // The API server's flow control exempts this path, so it answers under overload too.
        let request = Request::get("/livez").body(Vec::new()).map_err(kube::Error::HttpError)?;
        match crate::bounded(self.open(request)).await {
            Err(error) if matches!(error.code(), None | Some(401 | 502..=504)) => Err(error),
            answer => Ok(answer.is_ok()),
        }
    }
}

impl From<kube::Client> for Client {
    fn from(kube: kube::Client) -> Self {
        Self { kube, contact: Contact::default() }
    }
}

impl Deref for Client {
    type Target = kube::Client;

    fn deref(&self) -> &kube::Client {
        &self.kube
    }
}

fn cluster_of<'a>(
    file: &'a mut Kubeconfig,
    context: Option<&str>,
) -> Option<&'a mut kube::config::Cluster> {
    let name = context.or(file.current_context.as_deref())?;
    let context = file.contexts.iter().find(|it| it.name == name)?.context.as_ref()?;
    file.clusters.iter_mut().find(|it| it.name == context.cluster)?.cluster.as_mut()
}

/// As with kubectl, a file that is missing and a context that is empty count for nothing.
fn merged(files: &[PathBuf]) -> Result<Kubeconfig, KubeconfigError> {
    let any_exists = files.iter().any(|path| path.exists());
    let mut files = files.iter().filter(|path| path.exists() || !any_exists);
    files.try_fold(Kubeconfig::default(), |all, path| {
        let mut file = Kubeconfig::read_from(path)?;
        file.current_context.take_if(|name| name.is_empty());
        all.merge(file)
    })
}

/// The files that the kubeconfig may have come from.
fn files(kubeconfig: Option<&Path>) -> Vec<PathBuf> {
    match (kubeconfig, std::env::var_os("KUBECONFIG").filter(|list| !list.is_empty())) {
        (Some(path), _) => vec![path.into()],
        (None, Some(list)) => std::env::split_paths(&list).collect(),
        (None, None) => {
            std::env::home_dir().map(|it| it.join(".kube/config")).into_iter().collect()
        }
    }
}

/// Keeps the first line of the error. The rest quotes the file, tokens included.
fn unusable(error: impl Error) -> Unusable {
    Unusable(error.to_string().lines().next().unwrap_or_default().to_owned())
}
