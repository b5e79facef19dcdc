//! Whether this node's service proxy forwards yet. After a reboot, it takes a while.

use std::future::pending;
use std::io;
use std::net::Ipv4Addr;
use std::time::Duration;

use serde::Deserialize;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

/// Asks once this Node is Ready, until the proxy forwards.
#[derive(Default)]
pub(super) struct Proxy {
    is_node_ready: Option<bool>,
    question: JoinSet<bool>,
    /// `None` until the first answer.
    forwards: Option<bool>,
}

impl Proxy {
    pub(super) fn set_node_ready(&mut self, is_ready: bool) {
        if self.is_node_ready != Some(true) && is_ready {
            self.question.spawn(forwards(Duration::ZERO));
        }
        self.is_node_ready = self.is_node_ready.max(Some(is_ready));
    }

    pub(super) fn is_awaited(&self) -> bool {
        self.is_node_ready == Some(false) || self.forwards == Some(false)
    }

    /// Waits for the next answer. Cancel safe.
    pub(super) async fn answer(&mut self) {
        let Some(answer) = self.question.join_next().await else { return pending().await };
        if !*self.forwards.insert(answer.unwrap_or(false)) {
            self.question.spawn(forwards(INTERVAL));
        }
    }
}

/// Asks kube-proxy after `delay`. Other proxies have no health check, so no answer is good enough
/// once the machine has been up for long enough to start one.
async fn forwards(delay: Duration) -> bool {
    sleep(delay).await;
    match timeout(INTERVAL, health_response()).await {
        Ok(Ok(response)) => has_synced(&response),
        _ => uptime_seconds().is_none_or(|uptime| uptime > LONGEST_BOOT_SECONDS),
    }
}

async fn health_response() -> io::Result<String> {
    let mut stream = TcpStream::connect((Ipv4Addr::LOCALHOST, HEALTH_PORT)).await?;
    stream.write_all(b"GET /healthz HTTP/1.0\r\n\r\n").await?;
    let mut response = String::new();
    stream.take(4096).read_to_string(&mut response).await?;
    Ok(response)
}

/// kube-proxy calls itself healthy before its first sync, with Go's zero time as its last update.
fn has_synced(response: &str) -> bool {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Health {
        /// Its format differs between releases, but always begins with the date.
        last_updated: String,
    }
    let (head, body) = response.split_once("\r\n\r\n").unwrap_or((response, ""));
    let is_unavailable = head.split(' ').nth(1) == Some("503");
    let never_synced = serde_json::from_str::<Health>(body)
        .is_ok_and(|health| health.last_updated.starts_with("0001-01-01"));
    !is_unavailable && !never_synced
}

fn uptime_seconds() -> Option<f64> {
    std::fs::read_to_string("/proc/uptime").ok()?.split(' ').next()?.parse().ok()
}

const INTERVAL: Duration = Duration::from_secs(1);
const HEALTH_PORT: u16 = 10256;
const LONGEST_BOOT_SECONDS: f64 = 120.0;

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_proxy_has_synced_unless_it_says_otherwise() {
        let synced =
            |status, body| has_synced(&format!("HTTP/1.0 {status}\r\nDate: x\r\n\r\n{body}"));
        let never = r#"{"lastUpdated": "0001-01-01 00:00:00 +0000 UTC","nodeEligible": true}"#;
        let one_family = r#"{"lastUpdated":"2026-01-01T00:00:00Z","status":{"IPv6":{"lastUpdated":"0001-01-01T00:00:00Z"}}}"#;
        assert!(!synced("200 OK", never));
        assert!(!synced("200 OK", r#"{"lastUpdated":"0001-01-01T00:00:00Z"}"#));
        assert!(synced("200 OK", one_family));
        assert!(!synced("503 Service Unavailable", one_family));
        assert!(synced("200 OK", "ok"), "another proxy's page");
    }
}
