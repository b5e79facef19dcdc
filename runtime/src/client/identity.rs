//! The client's certificate, taken as Go takes it.
//!
//! Unlike rustls, Go takes a certificate of X.509 version 1, and reads its file again when it
//! connects, so that a renewal needs no restart.

use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use kube::config::AuthInfo;
use secrecy::ExposeSecret;
use tokio_rustls::rustls::SignatureScheme;
use tokio_rustls::rustls::client::ResolvesClientCert;
use tokio_rustls::rustls::crypto::ring::sign::any_supported_type;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::rustls::sign::CertifiedKey;
use tracing::warn;

use super::Unusable;

/// Only the four fields of the certificate and its key are set.
#[derive(Debug)]
pub(super) struct Identity(AuthInfo);

impl Identity {
    /// Takes the certificate and the key out of `user`, if it has a certificate.
    pub(super) fn take(user: &mut AuthInfo) -> Result<Option<Self>, Unusable> {
        if user.client_certificate.is_none() && user.client_certificate_data.is_none() {
            return Ok(None);
        }
        let identity = Self(AuthInfo {
            client_certificate: user.client_certificate.take(),
            client_certificate_data: user.client_certificate_data.take(),
            client_key: user.client_key.take(),
            client_key_data: user.client_key_data.take(),
            ..AuthInfo::default()
        });
        identity.load().map(|_| Some(identity))
    }

    fn load(&self) -> Result<CertifiedKey, Unusable> {
        let AuthInfo { client_certificate, client_certificate_data, client_key, .. } = &self.0;
        let key_data = self.0.client_key_data.as_ref().map(ExposeSecret::expose_secret);
        let chain = read(CERTIFICATE, client_certificate_data.as_deref(), client_certificate)?;
        let chain = Vec::from_iter(CertificateDer::pem_slice_iter(&chain).flatten());
        if chain.is_empty() {
            return Err(fault(CERTIFICATE, "holds no certificate in PEM"));
        }
        let key = PrivateKeyDer::from_pem_slice(&read(KEY, key_data, client_key)?).ok();
        let key = key.and_then(|key| any_supported_type(&key).ok());
        let key = key.ok_or_else(|| fault(KEY, "holds no RSA, ECDSA or Ed25519 key in PEM"))?;
        Ok(CertifiedKey::new(chain, key))
    }
}

impl ResolvesClientCert for Identity {
    fn resolve(&self, _: &[&[u8]], _: &[SignatureScheme]) -> Option<Arc<CertifiedKey>> {
        self.load().inspect_err(|error| warn!("{error}")).ok().map(Arc::new)
    }

    fn has_certs(&self) -> bool {
        true
    }
}

fn read(field: &str, data: Option<&str>, file: &Option<String>) -> Result<Vec<u8>, Unusable> {
    match (data, file) {
        (Some(data), _) => STANDARD
            .decode(String::from_iter(data.split_whitespace()))
            .map_err(|_| fault(&format!("{field}-data"), "is not base64")),
        (None, Some(path)) => std::fs::read(path)
            .map_err(|error| fault(field, &format!("{path} cannot be read: {error}"))),
        (None, None) => Err(fault(field, "is missing")),
    }
}

fn fault(field: &str, problem: &str) -> Unusable {
    Unusable(format!("the kubeconfig's {field} {problem}"))
}

const CERTIFICATE: &str = "client-certificate";
const KEY: &str = "client-key";
