//! The UDP sockets of one session.

use std::io;
use std::net::{IpAddr, SocketAddr, SocketAddrV6};

use lodestone_host::bpf::{Field, Filter};
use socket2::{Domain, SockAddr, SockFilter, SockRef, Socket, Type};
use tokio::net::UdpSocket;

use super::Path;

/// Datagrams to and from one well-known port, between the two ends of a path.
#[derive(Debug)]
pub(super) struct Channel {
    receiver: UdpSocket,
    sender: Socket,
    destination: SockAddr,
}

impl Channel {
    /// Opens a channel that sends with `ttl`, and receives only with a TTL of 255.
    pub(super) fn open(path: &Path, port: u16, ttl: u32) -> io::Result<Self> {
        // Sessions share the port. Connected to port 0, a socket gets whatever comes from its own
        // router's address, from any port, so the kernel does the sorting.
        let receiver = open(path)?;
        receiver.set_reuse_address(true)?;
        receiver.attach_filter(&ttl_filter(path.local.is_ipv4(), 255))?;
        receiver.bind(&address(path, path.local, port))?;
        receiver.connect(&address(path, path.remote, 0))?;

        let sender = open(path)?;
        sender.attach_filter(&Filter::new().or_drop())?;
        if path.local.is_ipv4() {
            sender.set_ttl_v4(ttl)?;
            sender.set_tos_v4(NETWORK_CONTROL.into())?;
        } else {
            sender.set_unicast_hops_v6(ttl)?;
            sender.set_tclass_v6(NETWORK_CONTROL.into())?;
        }
        let bind =
            |attempt| sender.bind(&address(path, path.local, source_port(path, port, attempt)));
        (1..=16).fold(bind(0), |bound, attempt| bound.or_else(|_| bind(attempt)))?;

        let receiver = UdpSocket::from_std(receiver.into())?;
        Ok(Self { receiver, sender, destination: address(path, path.remote, port) })
    }

    /// Has the kernel drop packets that have come too far (RFC 5881 5).
    pub(super) fn require_ttl(&self, minimum: u8) -> io::Result<()> {
        let filter = ttl_filter(self.destination.is_ipv4(), minimum);
        SockRef::from(&self.receiver).attach_filter(&filter)
    }

    /// A packet that cannot be sent is a lost packet, which is what the protocol detects.
    pub(super) fn send(&self, bytes: &[u8]) {
        let _ = self.sender.send_to(bytes, &self.destination);
    }

    /// Cancel safe.
    pub(super) async fn receive(&self, buffer: &mut [u8]) -> io::Result<usize> {
        self.receiver.recv(buffer).await
    }
}

/// RFC 5881 4 gives the range, and wants one port for all of a session, which may outlast a process.
fn source_port(path: &Path, destination: u16, attempt: u16) -> u16 {
    let router = match path.remote {
        IpAddr::V4(address) => u128::from(address.to_bits()),
        IpAddr::V6(address) => address.to_bits(),
    };
    let spread = (router as u16).wrapping_add(destination).wrapping_mul(61).wrapping_add(attempt);
    spread | 0xc000
}

fn open(path: &Path) -> io::Result<Socket> {
    let domain = Domain::for_address(SocketAddr::new(path.local, 0));
    let socket = Socket::new(domain, Type::DGRAM.nonblocking(), None)?;
    if let Some(device) = &path.device {
        socket.bind_device(Some(device.as_bytes()))?;
    }
    Ok(socket)
}

/// The interface matters to a link-local address only.
fn address(path: &Path, ip: IpAddr, port: u16) -> SockAddr {
    match ip {
        IpAddr::V4(_) => SocketAddr::new(ip, port).into(),
        IpAddr::V6(ip) => SocketAddrV6::new(ip, port, 0, path.interface).into(),
    }
}

fn ttl_filter(ipv4: bool, minimum: u8) -> Vec<SockFilter> {
    let ttl = Field::IpByte(if ipv4 { 8 } else { 7 });
    Filter::new().require_within(ttl, minimum.into()..=255).or_pass()
}

/// DSCP CS6.
pub(super) const NETWORK_CONTROL: u8 = 0xc0;
