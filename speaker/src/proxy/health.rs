//! The health checks that a service proxy serves: its own, and one for each `Local` Service.

use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::time::Duration;

use lodestone_runtime::{Probe, probe};
use serde::Deserialize;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::timeout;

/// The result of one check.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Health {
    Passes,
    Fails,
    /// Nothing answers. Not every proxy serves these checks.
    Silent,
}

impl Health {
    /// One failure decides, and silence counts only if nothing answers.
    pub(super) fn of_all(answers: &[Self]) -> Self {
        let mut telling = [Self::Fails, Self::Passes].into_iter();
        telling.find(|health| answers.contains(health)).unwrap_or(Self::Silent)
    }
}

/// Where kube-proxy reports on itself.
pub(super) const KUBE_PROXY: (Ipv4Addr, u16) = (Ipv4Addr::LOCALHOST, 10256);

pub(super) async fn check(server: SocketAddr) -> Health {
    match timeout(TIMEOUT, response(server)).await {
        Ok(Ok(response)) if passes(&response) => Health::Passes,
        Ok(Ok(_)) => Health::Fails,
        Ok(Err(_)) | Err(_) => Health::Silent,
    }
}

/// Whether a Pod takes connections, unnoticed by it.
pub(super) async fn check_port(server: SocketAddr) -> Health {
    match probe(server, TIMEOUT).await {
        Probe::Answered => Health::Passes,
        Probe::Refused => Health::Fails,
        Probe::Silent => Health::Silent,
    }
}

async fn response(server: SocketAddr) -> io::Result<String> {
    let mut stream = TcpStream::connect(server).await?;
    stream.write_all(b"GET /healthz HTTP/1.0\r\n\r\n").await?;
    let mut response = String::new();
    stream.take(4096).read_to_string(&mut response).await?;
    Ok(response)
}

/// kube-proxy calls itself healthy before its first sync, with Go's zero time as its last update.
fn passes(response: &str) -> bool {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Page {
        /// Its format differs between releases, but always begins with the date.
        last_updated: String,
    }
    let (head, body) = response.split_once("\r\n\r\n").unwrap_or((response, ""));
    let is_unavailable = head.split(' ').nth(1) == Some("503");
    let never_synced = serde_json::from_str::<Page>(body)
        .is_ok_and(|page| page.last_updated.starts_with("0001-01-01"));
    !is_unavailable && !never_synced
}

const TIMEOUT: Duration = Duration::from_secs(1);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_family_that_fails_counts_and_one_that_is_silent_does_not() {
        assert_eq!(Health::of_all(&[Health::Passes, Health::Fails]), Health::Fails);
        assert_eq!(Health::of_all(&[Health::Silent, Health::Passes]), Health::Passes);
        assert_eq!(Health::of_all(&[Health::Silent, Health::Silent]), Health::Silent);
    }

    #[test]
    fn a_check_passes_unless_the_proxy_says_otherwise() {
        let passes = |status, body| passes(&format!("HTTP/1.0 {status}\r\nDate: x\r\n\r\n{body}"));
        let never = r#"{"lastUpdated": "0001-01-01 00:00:00 +0000 UTC","nodeEligible": true}"#;
        let one_family = r#"{"lastUpdated":"2026-01-01T00:00:00Z","status":{"IPv6":{"lastUpdated":"0001-01-01T00:00:00Z"}}}"#;
        assert!(!passes("200 OK", never));
        assert!(!passes("200 OK", r#"{"lastUpdated":"0001-01-01T00:00:00Z"}"#));
        assert!(passes("200 OK", one_family));
        assert!(!passes("503 Service Unavailable", one_family));
        assert!(passes("200 OK", "ok"), "another proxy's page");
    }
}
