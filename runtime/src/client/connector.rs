//! Opens connections: TCP, then any proxy, then TLS.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::task::{Context, Poll};
use std::time::Duration;

use futures::FutureExt;
use futures::future::BoxFuture;
use http::Uri;
use http::uri::Scheme;
use hyper::rt::{Read, ReadBufCursor, Write};
use hyper_util::client::legacy::connect::{Connected, Connection, HttpConnector};
use hyper_util::rt::TokioIo;
use kube::Config;
use kube::client::ConfigExt;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_rustls::TlsConnector;
use tokio_rustls::rustls::ClientConfig;
use tokio_rustls::rustls::client::Resumption;
use tokio_rustls::rustls::pki_types::ServerName;
use tower::{BoxError, Service, ServiceExt};

use super::identity::Identity;
use super::proxy::Proxy;
use super::trust::{Trust, system_roots};
use super::{Unusable, unusable};

/// Tells one HTTP/2 connection from another, in the extensions of each answer that it carries.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct ConnectionId(u64);

pub(super) trait Io: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Io for T {}

#[derive(Clone)]
pub(super) struct Connector(Arc<Route>);

struct Route {
    tls: ClientConfig,
    server_name: Option<String>,
    proxy: Option<Proxy>,
    dialed: AtomicU64,
    /// Each open connection holds a clone.
    open: Arc<()>,
}

impl Connector {
    pub(super) fn new(config: &Config, proxy: Option<Proxy>) -> Result<Self, Unusable> {
        let mut config = config.clone();
        let identity = Identity::take(&mut config.auth_info)?;
        // kube needs to know no root, since its verifier is replaced.
        let bundle = config.root_cert.replace(Vec::new()).unwrap_or_else(system_roots);
        let mut tls = config.rustls_client_config().map_err(unusable)?;
        if let Some(identity) = identity {
            tls.client_auth_cert_resolver = Arc::new(identity);
            // A resumed session would go on with the old certificate.
            tls.resumption = Resumption::disabled();
        }
        if !config.accept_invalid_certs {
            let trust = Trust::new(&bundle, config.root_cert_file, tls.crypto_provider());
            tls.dangerous().set_certificate_verifier(Arc::new(trust));
        }
        let server_name = config.tls_server_name;
        Ok(Self(Arc::new(Route { tls, server_name, proxy, dialed: 0.into(), open: Arc::new(()) })))
    }

    pub(super) fn is_connected(&self) -> bool {
        Arc::strong_count(&self.0.open) > 1
    }
}

impl Route {
    async fn dial(&self, uri: Uri) -> Result<Stream, BoxError> {
        let mut io = match &self.proxy {
            Some(proxy) => proxy.tunnel(uri.clone(), &self.tls).await?,
            None => tcp(uri.clone()).await?,
        };
        let mut id = None;
        if uri.scheme() == Some(&Scheme::HTTPS) {
            let mut tls = self.tls.clone();
            tls.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
            let name = self.server_name.as_deref().unwrap_or(host(&uri));
            let stream = secure(io, name, tls).await?;
            if stream.get_ref().1.alpn_protocol() == Some(b"h2") {
                id = Some(ConnectionId(self.dialed.fetch_add(1, Ordering::Relaxed)));
            }
            io = Box::new(stream);
        }
        Ok(Stream { io: TokioIo::new(io), id, _open: self.open.clone() })
    }
}

impl Service<Uri> for Connector {
    type Response = Stream;
    type Error = BoxError;
    type Future = BoxFuture<'static, Result<Stream, BoxError>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, uri: Uri) -> Self::Future {
        let route = self.0.clone();
        async move { tokio::time::timeout(CONNECT_TIMEOUT, route.dial(uri)).await? }.boxed()
    }
}

pub(super) async fn tcp(uri: Uri) -> Result<Box<dyn Io>, BoxError> {
    let mut connector = HttpConnector::new();
    connector.enforce_http(false);
    connector.set_nodelay(true);
    // HTTP/1.1 has no pings, and the pool must not keep a dead connection.
    connector.set_keepalive(Some(KEEPALIVE));
    connector.set_keepalive_interval(Some(KEEPALIVE));
    connector.set_keepalive_retries(Some(2));
    Ok(Box::new(connector.oneshot(uri).await?.into_inner()))
}

pub(super) async fn secure(
    io: Box<dyn Io>,
    name: &str,
    tls: ClientConfig,
) -> Result<tokio_rustls::client::TlsStream<Box<dyn Io>>, BoxError> {
    let name = ServerName::try_from(name.to_owned())?;
    Ok(TlsConnector::from(Arc::new(tls)).connect(name, io).await?)
}

/// The host of a URL, without the brackets of an IPv6 address.
pub(super) fn host(uri: &Uri) -> &str {
    uri.host().unwrap_or_default().trim_matches(['[', ']'])
}

pub(super) struct Stream {
    io: TokioIo<Box<dyn Io>>,
    /// `None` for HTTP/1.1.
    id: Option<ConnectionId>,
    _open: Arc<()>,
}

impl Connection for Stream {
    fn connected(&self) -> Connected {
        self.id.map_or_else(Connected::new, |id| Connected::new().negotiated_h2().extra(id))
    }
}

impl Read for Stream {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: ReadBufCursor<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.io).poll_read(context, buffer)
    }
}

impl Write for Stream {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.io).poll_write(context, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.io).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.io).poll_shutdown(context)
    }
}

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const KEEPALIVE: Duration = Duration::from_secs(12);
