//! Shows the tables when the speaker dies, by a connection that the kernel then closes.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, TcpListener, TcpStream};
use std::time::Duration;

use lodestone_host::nftables::Family;
use socket2::SockRef;

use super::segment::Flow;

/// An idle TCP connection from the speaker to itself. A FIN on it means that the speaker has died.
pub(super) struct Lifeline {
    pub flow: Flow,
    client: TcpStream,
    _server: TcpStream,
}

impl Lifeline {
    pub(super) fn open(family: Family) -> io::Result<Self> {
        let localhost: IpAddr = match family {
            Family::V4 => Ipv4Addr::LOCALHOST.into(),
            Family::V6 => Ipv6Addr::LOCALHOST.into(),
        };
        let listener = TcpListener::bind((localhost, 0))?;
        let destination = listener.local_addr()?;
        let client = TcpStream::connect_timeout(&destination, PATIENCE)?;
        // A firewall may drop the FIN, and each repeat would show the death anew.
        SockRef::from(&client).set_tcp_user_timeout(Some(PATIENCE))?;
        SockRef::from(&listener).set_read_timeout(Some(PATIENCE))?;
        let (server, source) = listener.accept()?;
        if source != client.local_addr()? {
            return Err(io::Error::other(format!("{source} connected first")));
        }
        Ok(Self { flow: Flow { source, destination }, client, _server: server })
    }

    /// Ends it with a reset, since a speaker that stops on purpose has not died.
    pub(super) fn release(self) -> io::Result<()> {
        SockRef::from(&self.client).set_linger(Some(Duration::ZERO))
    }
}

/// Only a firewall makes it wait.
const PATIENCE: Duration = Duration::from_millis(200);
