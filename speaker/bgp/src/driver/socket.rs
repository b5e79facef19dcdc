//! The TCP connection.

use std::io;
use std::net::{IpAddr, SocketAddr, SocketAddrV6};
use std::time::Duration;

use socket2::{Domain, Socket, TcpKeepalive, Type};
use tokio::net::{TcpSocket, TcpStream};

use crate::{Failure, Path, Settings};

pub(super) async fn connect(
    settings: &Settings,
    path: &Path,
    acknowledgement_limit: Option<Duration>,
) -> Result<TcpStream, Failure> {
    let remote = scoped(path.remote, settings.port, path.interface);
    let socket = open(settings, remote, Type::STREAM)?;
    prepare(&socket, settings, path)?;
    socket.set_tcp_user_timeout(acknowledgement_limit)?;
    let connected = TcpSocket::from_std_stream(socket.into()).connect(remote).await;
    connected.map_err(|error| match error.kind() {
        io::ErrorKind::ConnectionRefused => Failure::Refused(settings.port),
        io::ErrorKind::ConnectionReset => Failure::TurnedAway,
        _ => error.into(),
    })
}

/// Opens a socket on the session's device.
pub(super) fn open(settings: &Settings, remote: SocketAddr, kind: Type) -> Result<Socket, Failure> {
    let socket = Socket::new(Domain::for_address(remote), kind, None)?;
    if let Some(device) = settings.router.link().or(settings.vrf.as_deref()) {
        // The kernel would cut a long name short, and might find another device by the rest.
        super::path::device_index(device)?;
        socket.bind_device(Some(device.as_bytes()))?;
    }
    Ok(socket)
}

/// A socket address, with the interface that a link-local address needs and any other ignores.
pub(super) fn scoped(address: IpAddr, port: u16, interface: u32) -> SocketAddr {
    match address {
        IpAddr::V4(_) => SocketAddr::new(address, port),
        IpAddr::V6(address) => SocketAddrV6::new(address, port, 0, interface).into(),
    }
}

fn prepare(socket: &Socket, settings: &Settings, path: &Path) -> io::Result<()> {
    socket.set_nonblocking(true)?;
    socket.set_tcp_nodelay(true)?;
    // A lost KEEPALIVE is sent again six times before TCP starts to back off.
    socket.set_tcp_thin_linear_timeouts(true)?;
    // With a hold time of zero nothing else would notice that the router has rebooted.
    let probes = TcpKeepalive::new().with_time(PROBE_AFTER).with_interval(PROBE_AFTER);
    socket.set_tcp_keepalive(&probes)?;
    // The highest TTL reaches a distant router and satisfies one that checks it (RFC 5082).
    if path.remote.is_ipv4() {
        socket.set_ttl_v4(255)?;
        socket.set_tos_v4(NETWORK_CONTROL)?;
    } else {
        socket.set_unicast_hops_v6(255)?;
        socket.set_tclass_v6(NETWORK_CONTROL)?;
    }
    if let Some(password) = &settings.password {
        lodestone_host::set_tcp_md5_key(socket, path.remote, &password.0)?;
    }
    socket.bind(&scoped(path.local, 0, path.interface).into())
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        Self::Unreachable(error.to_string())
    }
}

const PROBE_AFTER: Duration = Duration::from_secs(30);
/// DSCP CS6.
const NETWORK_CONTROL: u32 = 0xc0;
