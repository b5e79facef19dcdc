//! The background writers against a stand-in API server that loses calls, on paused time.

mod conditions;
mod events;
mod publisher;
mod server;

use std::time::Duration;

async fn pass(seconds: u64) {
    tokio::time::sleep(Duration::from_secs(seconds)).await;
}
