//! Asks whether anything listens on a TCP port, without the listener noticing.
//!
//! The kernel answers this, where a `knock` needs the process. So a node that is only overloaded
//! is never silent.

use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::time::Duration;

use tokio::net::TcpSocket;
use tokio::time::timeout;

/// What came of a [`probe`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Probe {
    /// Something listens.
    Answered,
    /// The host's kernel says that nothing does.
    Refused,
    /// The host is dead, out of reach, or behind a firewall.
    Silent,
}

/// Begins a connection, and resets it.
pub async fn probe(address: SocketAddr, limit: Duration) -> Probe {
    match timeout(limit, connect(address)).await {
        Ok(Ok(())) => Probe::Answered,
        Ok(Err(error)) if error.kind() == ErrorKind::ConnectionRefused => Probe::Refused,
        Ok(Err(_)) | Err(_) => Probe::Silent,
    }
}

/// A kubelet logs each connection that ends before its TLS handshake. So the last ACK of TCP's
/// handshake is delayed, and a reset overtakes it: the listener never has a connection to accept.
async fn connect(address: SocketAddr) -> io::Result<()> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    let options = socket2::SockRef::from(&socket);
    options.set_linger(Some(Duration::ZERO))?;
    #[cfg(target_os = "linux")]
    options.set_tcp_quickack(false)?;
    socket.connect(address).await.map(drop)
}
