//! Metrics over HTTPS, for a bearer token that RBAC allows to get `/metrics`.

use std::error::Error;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;

use clap::{Args, ValueEnum};
use http::header::AUTHORIZATION;
use http::{HeaderMap, StatusCode};
use k8s_openapi::api::authentication::v1::{TokenReview, TokenReviewSpec};
use k8s_openapi::api::authorization::v1::{
    NonResourceAttributes, SubjectAccessReview, SubjectAccessReviewSpec,
};
use kube::Api;
use kube::api::PostParams;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::rustls::{ALL_VERSIONS, ServerConfig, crypto, version};
use tracing::{debug, warn};

use crate::server::{exchange, listen, plain};
use crate::{ApiError, Client, Pages, StartError, bounded};

#[derive(Args, Clone, Debug)]
pub(crate) struct TlsOptions {
    /// A folder with tls.crt and tls.key for the HTTPS port [default: a self-signed certificate]
    #[arg(long, value_name = "DIR")]
    metrics_cert_dir: Option<PathBuf>,

    /// The oldest TLS version that the HTTPS port speaks
    #[arg(long, value_enum, ignore_case = true, default_value = "VersionTLS13")]
    tls_min_version: Version,
}

#[derive(Clone, Copy, Debug, ValueEnum)]
enum Version {
    #[value(name = "VersionTLS12")]
    Tls12,
    #[value(name = "VersionTLS13")]
    Tls13,
}

impl TlsOptions {
    fn acceptor(&self) -> Result<TlsAcceptor, StartError> {
        self.server_config()
            .map(|config| Arc::new(config).into())
            .map_err(|error| StartError::Certificate(error.to_string()))
    }

    fn server_config(&self) -> Result<ServerConfig, Box<dyn Error>> {
        let (chain, key) = match &self.metrics_cert_dir {
            Some(folder) => (
                CertificateDer::pem_file_iter(folder.join("tls.crt"))?.collect::<Result<_, _>>()?,
                PrivateKeyDer::from_pem_file(folder.join("tls.key"))?,
            ),
            None => {
                let signed = rcgen::generate_simple_self_signed(["localhost".to_owned()])?;
                (
                    vec![signed.cert.into()],
                    PrivateKeyDer::Pkcs8(signed.signing_key.serialize_der().into()),
                )
            }
        };
        let versions = match self.tls_min_version {
            Version::Tls12 => ALL_VERSIONS,
            Version::Tls13 => &[&version::TLS13],
        };
        #[expect(
            deprecated,
            reason = "ring has no post-quantum key exchange, but the API client uses it too"
        )]
        let provider = crypto::ring::default_provider().into();
        let builder =
            ServerConfig::builder_with_provider(provider).with_protocol_versions(versions)?;
        Ok(builder.with_no_client_auth().with_single_cert(chain, key)?)
    }
}

pub(crate) async fn serve_https(
    addresses: &[SocketAddr],
    options: TlsOptions,
    client: Client,
    pages: Pages,
) -> Result<(), StartError> {
    let first = options.acceptor()?;
    listen(addresses, move |stream| {
        // Reading the files for each scrape picks up a renewed certificate.
        let renewed = options.metrics_cert_dir.as_ref().and_then(|_| options.acceptor().ok());
        let handshake = renewed.as_ref().unwrap_or(&first).accept(stream);
        let (client, pages) = (client.clone(), pages.clone());
        async move {
            let Ok(stream) =
                handshake.await.inspect_err(|error| debug!(%error, "a TLS handshake failed"))
            else {
                return;
            };
            exchange(stream, move |request| {
                let (client, pages) = (client.clone(), pages.clone());
                async move {
                    match review(&client, request.headers()).await {
                        Ok(StatusCode::OK) => pages.answer(request.uri().path()),
                        Ok(refusal) => plain(refusal),
                        Err(error) => {
                            warn!("cannot review a scrape's token: {error}");
                            plain(StatusCode::SERVICE_UNAVAILABLE)
                        }
                    }
                }
            })
            .await;
        }
    })
    .await
}

async fn review(client: &Client, headers: &HeaderMap) -> Result<StatusCode, ApiError> {
    let credentials =
        headers.get(AUTHORIZATION).and_then(|value| value.to_str().ok()?.split_once(' '));
    let Some((_, token)) = credentials.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"))
    else {
        return Ok(StatusCode::UNAUTHORIZED);
    };
    let params = PostParams::default();
    let spec = TokenReviewSpec { token: Some(token.trim().to_owned()), audiences: None };
    let reviewed = bounded(
        Api::all(client.kube()).create(&params, &TokenReview { spec, ..Default::default() }),
    )
    .await?;
    let Some(user) = reviewed
        .status
        .filter(|status| status.authenticated == Some(true))
        .and_then(|status| status.user)
    else {
        return Ok(StatusCode::UNAUTHORIZED);
    };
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
    let access = bounded(
        Api::all(client.kube())
            .create(&params, &SubjectAccessReview { spec, ..Default::default() }),
    )
    .await?;
    Ok(if access.status.is_some_and(|status| status.allowed) {
        StatusCode::OK
    } else {
        StatusCode::FORBIDDEN
    })
}
