//! The HTTP endpoints: health and metrics.

use std::convert::Infallible;
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use http::header::CONTENT_TYPE;
use http::{HeaderValue, Request, Response, StatusCode};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::AbortHandle;
use tracing::debug;

use crate::Metrics;

/// What `/readyz` answers. It starts as not ready.
#[derive(Clone, Debug, Default)]
pub struct Health(Arc<AtomicBool>);

impl Health {
    /// Sets the answer.
    pub fn set_ready(&self, ready: bool) {
        self.0.store(ready, Ordering::Relaxed);
    }
}

/// What one port serves.
#[derive(Clone, Debug, Default)]
pub struct Pages {
    /// `/healthz` and `/readyz`.
    pub health: Option<Health>,
    /// `/metrics`.
    pub metrics: Option<Metrics>,
}

impl Pages {
    pub fn answer(&self, path: &str) -> Response<String> {
        match (path, &self.health, &self.metrics) {
            ("/readyz", Some(health), _) if !health.0.load(Ordering::Relaxed) => {
                plain(StatusCode::SERVICE_UNAVAILABLE)
            }
            ("/healthz" | "/readyz", Some(_), _) => plain(StatusCode::OK),
            ("/metrics", _, Some(metrics)) => match metrics.render() {
                Ok((content_type, page)) => {
                    let mut response = Response::new(page);
                    response
                        .headers_mut()
                        .insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
                    response
                }
                Err(_) => plain(StatusCode::INTERNAL_SERVER_ERROR),
            },
            _ => plain(StatusCode::NOT_FOUND),
        }
    }
}

/// A TCP port cannot be bound.
#[derive(Debug, thiserror::Error)]
#[error("cannot listen on port {port}: {error}; free it or choose another")]
pub struct ListenError {
    port: u16,
    error: io::Error,
}

/// Both families by one IPv6 socket; IPv4 alone on a kernel without IPv6.
pub fn everywhere(port: u16) -> [SocketAddr; 2] {
    [(Ipv6Addr::UNSPECIFIED, port).into(), (Ipv4Addr::UNSPECIFIED, port).into()]
}

/// Serves `pages` in the background, on the first of `addresses` that can be bound.
pub async fn serve_http(addresses: &[SocketAddr], pages: Pages) -> Result<(), ListenError> {
    listen(addresses, move |stream, _| {
        let pages = pages.clone();
        exchange(stream, move |request| std::future::ready(pages.answer(request.uri().path())))
    })
    .await
}

/// Accepts connections in the background, bounded in number and in duration.
pub async fn listen<F: Future<Output = ()> + Send + 'static>(
    addresses: &[SocketAddr],
    serve: impl Fn(TcpStream, IpAddr) -> F + Send + 'static,
) -> Result<(), ListenError> {
    let port = addresses.first().map_or(0, SocketAddr::port);
    let listener =
        TcpListener::bind(addresses).await.map_err(|error| ListenError { port, error })?;
    tokio::spawn(async move {
        let mut open = Vec::new();
        loop {
            match listener.accept().await {
                Ok((stream, source)) => {
                    make_room(&mut open).await;
                    let source = source.ip();
                    let connection =
                        tokio::time::timeout(CONNECTION_TIMEOUT, serve(stream, source));
                    open.push((source, tokio::spawn(connection).abort_handle()));
                }
                Err(error) => {
                    debug!(port, %error, "cannot accept a connection");
                    tokio::time::sleep(Duration::from_millis(100)).await;
                }
            }
        }
    });
    Ok(())
}

/// Ends the oldest connection of the host that has most, so that idle ones keep no scraper out.
async fn make_room(open: &mut Vec<(IpAddr, AbortHandle)>) {
    let is_full = |open: &mut Vec<(IpAddr, AbortHandle)>| {
        open.retain(|(_, task)| !task.is_finished());
        open.len() >= MAX_CONNECTIONS
    };
    if is_full(open) {
        tokio::time::sleep(GRACE).await;
    }
    if is_full(open) {
        let share = |&index: &usize| open.iter().filter(|it| it.0 == open[index].0).count();
        let oldest = (0..open.len()).rev().max_by_key(share).unwrap_or(0);
        open.remove(oldest).1.abort();
    }
}

/// Answers one request and closes.
pub async fn exchange<F: Future<Output = Response<String>>>(
    stream: impl AsyncRead + AsyncWrite + Unpin,
    answer: impl Fn(Request<Incoming>) -> F,
) {
    let service = service_fn(move |request| {
        let response = answer(request);
        async move { Ok::<_, Infallible>(response.await) }
    });
    let connection = http1::Builder::new()
        .keep_alive(false)
        .max_buf_size(MAX_REQUEST_BYTES)
        .serve_connection(TokioIo::new(stream), service);
    if let Err(error) = connection.await {
        debug!(%error, "an HTTP exchange failed");
    }
}

pub fn plain(status: StatusCode) -> Response<String> {
    let mut response =
        Response::new(format!("{}\n", status.canonical_reason().unwrap_or_default()));
    *response.status_mut() = status;
    response
}

const MAX_CONNECTIONS: usize = 64;
/// Lets busy connections finish in place of being ended.
const GRACE: Duration = Duration::from_millis(10);
const MAX_REQUEST_BYTES: usize = 16 * 1024;
const CONNECTION_TIMEOUT: Duration = Duration::from_secs(15);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_daemon_is_alive_before_it_is_ready() {
        let health = Health::default();
        let pages = Pages { health: Some(health.clone()), metrics: None };
        let statuses =
            || ["/healthz", "/readyz", "/metrics"].map(|path| pages.answer(path).status().as_u16());
        assert_eq!(statuses(), [200, 503, 404]);
        health.set_ready(true);
        assert_eq!(statuses(), [200, 200, 404]);
    }
}
