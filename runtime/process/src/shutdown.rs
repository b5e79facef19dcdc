//! The request to stop.

use std::io;

use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;
use tracing::info;

/// Tells its clones that SIGTERM or SIGINT has arrived.
#[derive(Clone, Debug)]
pub struct Shutdown(CancellationToken);

impl Shutdown {
    /// Takes over both signals.
    pub fn on_signal() -> io::Result<Self> {
        let mut terminate = signal(SignalKind::terminate())?;
        let mut interrupt = signal(SignalKind::interrupt())?;
        let token = CancellationToken::new();
        let shutdown = Self(token.clone());
        tokio::spawn(async move {
            let signal = tokio::select! {
                _ = terminate.recv() => "SIGTERM",
                _ = interrupt.recv() => "SIGINT",
            };
            info!(signal, "stopping");
            token.cancel();
        });
        Ok(shutdown)
    }

    /// Returns once a signal has arrived. Cancel safe.
    pub async fn requested(&self) {
        self.0.cancelled().await;
    }
}
