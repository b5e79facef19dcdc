//! Asks the API server whether a bearer token may read the metrics.
#![allow(clippy::disallowed_methods, reason = "a driver owns the clock")]

use std::net::IpAddr;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use http::header::AUTHORIZATION;
use http::{HeaderMap, StatusCode};
use k8s_openapi::api::authentication::v1::{TokenReview, TokenReviewSpec};
use k8s_openapi::api::authorization::v1::{
    NonResourceAttributes, SubjectAccessReview, SubjectAccessReviewSpec,
};
use kube::Api;
use kube::api::PostParams;
use ring::digest::{SHA256, digest};
use serde_json::Value;
use tracing::warn;

use crate::access::{Access, Step, Token, Verdict};
use crate::{ApiError, Client, bounded};

/// Cheap to clone.
#[derive(Clone)]
pub(crate) struct Reviewer {
    client: Client,
    /// The user who needs no right in RBAC, so that its token is of no use anywhere else.
    reader: Arc<str>,
    access: Arc<Mutex<Access>>,
}

impl Reviewer {
    pub(crate) fn new(client: Client, namespace: &str, reader: &str) -> Self {
        let reader = format!("system:serviceaccount:{namespace}:{reader}").into();
        Self { client, reader, access: Arc::default() }
    }

    /// Fails with the status to answer.
    pub(crate) async fn admit(self, headers: &HeaderMap, source: IpAddr) -> Result<(), StatusCode> {
        let bearer = bearer(headers).ok_or(StatusCode::UNAUTHORIZED)?;
        let (token, spec) = read(bearer);
        let step = self.access().handle_request(&token, source, Instant::now());
        // In a task of its own, a review is recorded even if the request does not wait for it.
        let verdict = match step {
            Step::Answer(verdict) => verdict,
            Step::Throttle => return Err(StatusCode::TOO_MANY_REQUESTS),
            Step::Review => {
                let answer = tokio::spawn(self.record(token, spec)).await;
                answer.ok().flatten().ok_or(StatusCode::SERVICE_UNAVAILABLE)?
            }
            Step::Refresh => {
                let answer = tokio::time::timeout(PATIENCE, tokio::spawn(self.record(token, spec)));
                answer.await.ok().and_then(Result::ok).flatten().unwrap_or(Verdict::Allowed)
            }
        };
        match verdict {
            Verdict::Allowed => Ok(()),
            Verdict::Unauthenticated => Err(StatusCode::UNAUTHORIZED),
            Verdict::Forbidden => Err(StatusCode::FORBIDDEN),
        }
    }

    async fn record(self, token: Token, spec: TokenReviewSpec) -> Option<Verdict> {
        let answer = self.review(spec).await;
        let verdict = answer.inspect_err(|error| warn!("cannot review a scrape's token: {error}"));
        verdict
            .ok()
            .inspect(|&verdict| self.access().handle_verdict(token, verdict, Instant::now()))
    }

    async fn review(&self, spec: TokenReviewSpec) -> Result<Verdict, ApiError> {
        let (params, review) = (PostParams::default(), TokenReview { spec, ..Default::default() });
        let reviewed = bounded(Api::all(self.client.kube()).create(&params, &review)).await?;
        let status = reviewed.status.filter(|status| status.authenticated == Some(true));
        let Some(user) = status.and_then(|status| status.user) else {
            return Ok(Verdict::Unauthenticated);
        };
        if user.username.as_deref() == Some(&self.reader) {
            return Ok(Verdict::Allowed);
        }
        let spec = SubjectAccessReviewSpec {
            user: user.username,
            uid: user.uid,
            groups: user.groups,
            extra: user.extra,
            non_resource_attributes: Some(NonResourceAttributes {
                path: Some("/metrics".into()),
                verb: Some("get".into()),
            }),
            resource_attributes: None,
        };
        let review = SubjectAccessReview { spec, ..Default::default() };
        let access = bounded(Api::all(self.client.kube()).create(&params, &review)).await?;
        let is_allowed = access.status.is_some_and(|status| status.allowed);
        Ok(if is_allowed { Verdict::Allowed } else { Verdict::Forbidden })
    }

    fn access(&self) -> MutexGuard<'_, Access> {
        self.access.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn bearer(headers: &HeaderMap) -> Option<&str> {
    let (scheme, token) = headers.get(AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    Some(token.trim()).filter(|token| scheme.eq_ignore_ascii_case("bearer") && !token.is_empty())
}

/// A JWT's claims are not verified here. They only choose the question, and the budget for it.
fn read(bearer: &str) -> (Token, TokenReviewSpec) {
    let payload = bearer.split('.').nth(1).and_then(|it| BASE64_URL_SAFE_NO_PAD.decode(it).ok());
    let claims: Value = payload.and_then(|it| serde_json::from_slice(&it).ok()).unwrap_or_default();
    let account = claims["kubernetes.io"]["serviceaccount"]["uid"].as_str().map(Into::into);
    let is_ours = claims["aud"].as_array().is_some_and(|all| all.iter().any(|it| it == AUDIENCE));
    let mut token = Token { digest: [0; 32], account };
    token.digest.copy_from_slice(digest(&SHA256, bearer.as_bytes()).as_ref());
    let audiences = is_ours.then(|| vec![AUDIENCE.into()]);
    (token, TokenReviewSpec { token: Some(bearer.into()), audiences })
}

/// The API server refuses a token that is for this audience alone, so a node gains nothing by it.
const AUDIENCE: &str = "lodestone-metrics";
/// Well within a scraper's timeout.
const PATIENCE: Duration = Duration::from_secs(2);
