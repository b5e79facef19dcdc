//! Calls to the API server: deadlines, errors in plain words and retry pauses.

use std::error::Error;
use std::hash::{BuildHasher, RandomState};
use std::time::Duration;

use kube::core::Status;

/// Gives an API call a deadline, so that a connection that died silently cannot hang its caller.
pub async fn bounded<T>(call: impl Future<Output = kube::Result<T>>) -> Result<T, ApiError> {
    Ok(tokio::time::timeout(CALL_TIMEOUT, call).await.map_err(|_| ApiError::Timeout)??)
}

/// A failed API call.
#[derive(Debug, thiserror::Error)]
pub enum ApiError {
    /// The server answered with an error.
    #[error("{}", explain(.0))]
    Status(Box<Status>),
    /// There was no usable answer. A write may have taken effect.
    #[error("cannot reach the API server: {0}")]
    Transport(String),
    /// There was no answer in time. A write may have taken effect, or still may.
    #[error("the API server did not answer in time")]
    Timeout,
    /// A list or a watch went on over another connection, perhaps to a server with another past.
    #[error("the connection to the API server was replaced")]
    Reconnected,
}

impl ApiError {
    /// The HTTP status, if the server answered.
    pub fn code(&self) -> Option<u16> {
        match self {
            Self::Status(status) => Some(status.code),
            Self::Transport(_) | Self::Timeout | Self::Reconnected => None,
        }
    }

    /// How long a busy server wants to be left alone, or `None` for any other failure.
    pub fn retry_after(&self) -> Option<Duration> {
        let Self::Status(status) = self else { return None };
        let seconds = status.details.as_ref().map_or(0, |details| details.retry_after_seconds);
        let is_busy = status.code == 429 || status.code == 503 && seconds > 0;
        is_busy.then(|| Duration::from_secs(seconds.max(1).into()).min(LONGEST_RETRY_AFTER))
    }

    /// Whether a write certainly did not land, and would fail again. The server gives 500 also
    /// when a webhook is out of reach or the object is too large for etcd, and says so only in words.
    pub fn is_refusal(&self) -> bool {
        let Self::Status(status) = self else { return false };
        let causes = ["failed calling webhook", "request is too large", "message larger than max"];
        !self.is_outage() || causes.iter().any(|cause| status.message.contains(cause))
    }

    /// Whether the server is away or overloaded, as opposed to refusing this very call.
    pub fn is_outage(&self) -> bool {
        self.code().is_none_or(|code| code == 429 || code >= 500)
    }
}

impl From<kube::Error> for ApiError {
    fn from(error: kube::Error) -> Self {
        match error {
            kube::Error::Api(status) => Self::Status(status),
            other => Self::Transport(root_cause(&other)),
        }
    }
}

/// The innermost error, since the layers round it say little.
pub(crate) fn root_cause(error: &(dyn Error + 'static)) -> String {
    let causes = std::iter::successors(Some(error), |&error| error.source());
    causes.last().map(ToString::to_string).unwrap_or_default()
}

fn explain(status: &Status) -> String {
    let Status { code, message, .. } = status;
    match code {
        401 => format!("the API server refuses these credentials: {message}"),
        // Admission webhooks and quotas give 403 too. Only the authorizer names the user.
        403 if message.contains("User \"") && message.contains("\" cannot ") => format!(
            "missing permission: {message}; apply the RBAC rules of this release's manifests"
        ),
        _ => format!("{message} (HTTP {code})"),
    }
}

/// Pauses between retries: they double from 0.2 s to 5 s, less a random part of up to a half.
#[derive(Debug, Default)]
pub struct Backoff {
    failures: u32,
}

impl Backoff {
    /// Counts a failure and sleeps.
    pub async fn pause(&mut self) {
        let ceiling =
            (Duration::from_millis(200) * (1 << self.failures.min(5))).min(Duration::from_secs(5));
        self.failures = self.failures.saturating_add(1);
        tokio::time::sleep(jittered(ceiling)).await;
    }

    /// Counts a success.
    pub fn reset(&mut self) {
        self.failures = 0;
    }
}

/// Between half of `period` and all of it, so that daemons that started together drift apart.
pub(crate) fn jittered(period: Duration) -> Duration {
    period / 1000 * (500 + (RandomState::new().hash_one(()) % 500) as u32)
}

const LONGEST_RETRY_AFTER: Duration = Duration::from_secs(120);
const CALL_TIMEOUT: Duration = Duration::from_secs(10);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_authorizer_s_refusal_points_to_rbac() {
        let blames_rbac =
            |message| explain(&Status::failure(message, "").with_code(403)).contains("RBAC");
        assert!(blames_rbac(r#"services is forbidden: User "a" cannot list resource "services""#));
        assert!(!blames_rbac(r#"admission webhook "a.example.com" denied the request"#));
        assert!(!blames_rbac(r#"events "a" is forbidden: exceeded quota: objects"#));
    }
}
