//! The kubeconfig's `auth-provider: oidc` (OpenID Connect Core 1.0, section 12).
//!
//! kube's own support would not store the new tokens. An issuer may take each refresh token only
//! once, and kubectl would then be logged out.
#![expect(clippy::disallowed_methods, reason = "a driver owns the clock")]

use std::collections::HashMap;
use std::path::PathBuf;

use base64::Engine;
use base64::engine::general_purpose::{STANDARD, URL_SAFE_NO_PAD};
use http::header::{AUTHORIZATION, CONTENT_TYPE};
use http::{HeaderValue, Request};
use http_body_util::BodyExt;
use jiff::Timestamp;
use kube::Config;
use kube::client::Body;
use serde_json::Value;
use tokio_rustls::rustls::pki_types::CertificateDer;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tower::BoxError;

use super::connector::Connector;
use super::proxy::Proxy;
use super::transport::Transport;
use crate::api::root_cause;

pub(super) struct Oidc {
    settings: HashMap<String, String>,
    files: Vec<PathBuf>,
}

impl Oidc {
    /// `settings` came from one of `files`.
    pub(super) fn new(settings: HashMap<String, String>, files: Vec<PathBuf>) -> Self {
        Self { settings, files }
    }

    pub(super) async fn bearer(&mut self) -> Result<HeaderValue, BoxError> {
        let soon = Timestamp::now().as_second() + LEEWAY_SECONDS;
        if expiry(self.get("id-token")).is_none_or(|expiry| expiry < soon) {
            let failed = |error: BoxError| {
                format!("cannot refresh the OIDC token: {}; log in again", root_cause(&*error))
            };
            self.refresh().await.map_err(failed)?;
        }
        let mut value = HeaderValue::try_from(format!("Bearer {}", self.get("id-token")))?;
        value.set_sensitive(true);
        Ok(value)
    }

    fn get(&self, key: &str) -> &str {
        self.settings.get(key).map_or("", String::as_str)
    }

    async fn refresh(&mut self) -> Result<(), BoxError> {
        if self.get("refresh-token").is_empty() {
            return Err("the kubeconfig has no refresh-token".into());
        }
        let issuer = self.get("idp-issuer-url").trim_end_matches('/');
        let discovery = Request::get(format!("{issuer}/.well-known/openid-configuration"));
        let discovered = self.call(discovery.body(Vec::new())?).await?;
        let endpoint = discovered["token_endpoint"].as_str().ok_or("there is no token_endpoint")?;

        let encode = |key| form_urlencoded::byte_serialize(self.get(key).as_bytes()).collect();
        let [id, secret, token]: [String; 3] =
            ["client-id", "client-secret", "refresh-token"].map(encode);
        let mut request =
            Request::post(endpoint).header(CONTENT_TYPE, "application/x-www-form-urlencoded");
        let mut form = format!("grant_type=refresh_token&refresh_token={token}");
        // RFC 6749 2.3.1: every issuer takes a secret in this header. A public client has none.
        if secret.is_empty() {
            form += &format!("&client_id={id}");
        } else {
            let login = STANDARD.encode(format!("{id}:{secret}"));
            request = request.header(AUTHORIZATION, format!("Basic {login}"));
        }
        let tokens = self.call(request.body(form.into_bytes())?).await?;
        if let Some(token) = tokens["refresh_token"].as_str() {
            self.store("refresh-token", token);
        }
        self.store("id-token", tokens["id_token"].as_str().ok_or("the answer has no id_token")?);
        Ok(())
    }

    async fn call(&self, request: Request<Vec<u8>>) -> Result<Value, BoxError> {
        let bundle = match (self.get(AUTHORITY_DATA), self.get(AUTHORITY_FILE)) {
            ("", "") => None,
            ("", path) => Some(std::fs::read(path)?),
            (data, _) => Some(STANDARD.decode(data)?),
        };
        let mut config = Config::new(request.uri().clone());
        config.root_cert = bundle.map(|pem| {
            CertificateDer::pem_slice_iter(&pem).flatten().map(|it| it.to_vec()).collect()
        });
        let connector = Connector::new(&config, Proxy::from_environment(request.uri())?)?;
        let response = Transport::new(connector).send(request.map(Body::from)).await?;
        if !response.status().is_success() {
            return Err(format!("the issuer answered {}", response.status()).into());
        }
        Ok(serde_json::from_slice(&response.into_body().collect().await?.to_bytes())?)
    }

    /// Replaces the token's text wherever it stands, so that the file keeps its layout.
    fn store(&mut self, key: &str, token: &str) {
        let old = self.settings.insert(key.into(), token.into()).unwrap_or_default();
        let is_plain = |c: char| c.is_ascii_alphanumeric() || "-._~+/=".contains(c);
        if old.len() < SHORTEST_TOKEN || old == token || !token.chars().all(is_plain) {
            return;
        }
        for file in &self.files {
            if let Ok(text) = std::fs::read_to_string(file)
                && text.contains(&old)
                && let Err(error) = std::fs::write(file, text.replace(&old, token))
            {
                tracing::warn!("cannot store the new {key} in {}: {error}", file.display());
            }
        }
    }
}

/// The `exp` claim of a JSON Web Token (RFC 7519 4.1.4).
fn expiry(token: &str) -> Option<i64> {
    let claims = URL_SAFE_NO_PAD.decode(token.split('.').nth(1)?).ok()?;
    serde_json::from_slice::<Value>(&claims).ok()?["exp"].as_i64()
}

const AUTHORITY_FILE: &str = "idp-certificate-authority";
const AUTHORITY_DATA: &str = "idp-certificate-authority-data";
const LEEWAY_SECONDS: i64 = 10;
/// Shorter text could be something else in the file.
const SHORTEST_TOKEN: usize = 8;
