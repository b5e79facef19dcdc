//! Metrics over HTTPS, for a bearer token that passes a review.

use std::error::Error;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;

use clap::{Args, ValueEnum};
use lodestone_process::server::{exchange, listen, plain};
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::rustls::{ALL_VERSIONS, ServerConfig, crypto, version};
use tracing::debug;

use crate::review::Reviewer;
use crate::{Pages, StartError};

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
    reviewer: Reviewer,
    pages: Pages,
) -> Result<(), StartError> {
    let first = options.acceptor()?;
    listen(addresses, move |stream, source| {
        // Reading the files for each scrape picks up a renewed certificate.
        let renewed = options.metrics_cert_dir.as_ref().and_then(|_| options.acceptor().ok());
        let handshake = renewed.as_ref().unwrap_or(&first).accept(stream);
        let (reviewer, pages) = (reviewer.clone(), pages.clone());
        async move {
            let Ok(stream) =
                handshake.await.inspect_err(|error| debug!(%error, "a TLS handshake failed"))
            else {
                return;
            };
            exchange(stream, move |request| {
                let (reviewer, pages) = (reviewer.clone(), pages.clone());
                async move {
                    let admitted = reviewer.admit(request.headers(), source).await;
                    admitted.map_or_else(plain, |()| pages.answer(request.uri().path()))
                }
            })
            .await;
        }
    })
    .await?;
    Ok(())
}
