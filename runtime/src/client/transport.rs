//! Carries every request of a process over one connection, where the server speaks HTTP/2.

use std::sync::Arc;
use std::time::Duration;

use http::header::AUTHORIZATION;
use http::{Request, Response, StatusCode};
use hyper::body::Incoming;
use hyper_util::client::legacy;
use hyper_util::client::legacy::connect::{Connected, capture_connection};
use hyper_util::rt::{TokioExecutor, TokioTimer};
use kube::Config;
use kube::client::{Body, ConfigExt};
use tokio::sync::Mutex;
use tower::{BoxError, ServiceBuilder, ServiceExt};

use super::connector::Connector;
use super::oidc::Oidc;
use super::proxy::Proxy;
use super::{Client, Contact, Unusable, unusable};

pub(super) fn client(
    config: Config,
    proxy: Option<Proxy>,
    oidc: Option<Oidc>,
) -> Result<Client, Unusable> {
    let transport = Arc::new(Transport::new(Connector::new(&config, proxy)?));
    let oidc = oidc.map(|oidc| Arc::new(Mutex::new(oidc)));
    let contact = Contact::default();
    let answers = contact.clone();
    let send = tower::service_fn(move |mut request: Request<Body>| {
        let (transport, oidc, answers) = (transport.clone(), oidc.clone(), answers.clone());
        async move {
            if let Some(oidc) = oidc {
                let bearer = oidc.lock().await.bearer().await?;
                request.headers_mut().insert(AUTHORIZATION, bearer);
            }
            transport.send(request).await.inspect(|response| answers.note_answer(response.status()))
        }
    });
    let service = ServiceBuilder::new()
        .layer(config.base_uri_layer())
        .option_layer(config.auth_layer().map_err(unusable)?)
        .layer(config.extra_headers_layer().map_err(unusable)?)
        .service(send.map_err(BoxError::from));
    Ok(Client { kube: kube::Client::new(service, config.default_namespace), contact })
}

pub(super) struct Transport {
    pool: legacy::Client<Connector, Body>,
    connector: Connector,
    dialing: Mutex<()>,
}

impl Transport {
    pub(super) fn new(connector: Connector) -> Self {
        let pool = legacy::Client::builder(TokioExecutor::new())
            .timer(TokioTimer::new())
            // A connection that carries only watches looks idle to the pool.
            .pool_idle_timeout(None)
            .pool_max_idle_per_host(MOST_IDLE)
            .http2_keep_alive_interval(PING_INTERVAL)
            .http2_keep_alive_timeout(PING_TIMEOUT)
            .http2_keep_alive_while_idle(true)
            .http2_initial_stream_window_size(STREAM_WINDOW)
            .http2_initial_connection_window_size(CONNECTION_WINDOW)
            .build(connector.clone());
        Self { pool, connector, dialing: Mutex::default() }
    }

    pub(super) async fn send(
        &self,
        mut request: Request<Body>,
    ) -> Result<Response<Incoming>, BoxError> {
        // Until a connection exists, the pool would dial once for each request.
        let mut turn = None;
        if !self.connector.is_connected() {
            turn = Some(self.dialing.lock().await).filter(|_| !self.connector.is_connected());
        }
        let connection = capture_connection(&mut request);
        let response = self.pool.request(request).await?;
        drop(turn);
        // Only a new connection can show a certificate that was renewed.
        if response.status() == StatusCode::UNAUTHORIZED {
            connection.connection_metadata().iter().for_each(Connected::poison);
        }
        Ok(response)
    }
}

const MOST_IDLE: usize = 16;
const PING_INTERVAL: Duration = Duration::from_secs(10);
const PING_TIMEOUT: Duration = Duration::from_secs(10);
const STREAM_WINDOW: u32 = 512 << 10;
/// Far above the streams' windows together, so that a slow reader holds up no other.
const CONNECTION_WINDOW: u32 = 64 << 20;
