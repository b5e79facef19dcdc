//! Sending to hosts that may be dead.

use std::io;
use std::net::SocketAddr;

use socket2::{Domain, Socket};
use tracing::debug;

use crate::bpf::Filter;

/// Sockets that only send, one for each family.
///
/// Packets for a dead neighbour wait seconds for its ARP reply, charged to their socket. So that
/// they do not hold up packets for the living, a socket that is full is replaced.
#[derive(Debug)]
pub struct Outlet {
    open: fn(Domain) -> io::Result<Socket>,
    sockets: [Option<Socket>; 2],
}

impl Outlet {
    /// `open` makes a socket of a family, each time that one is needed.
    pub fn new(open: fn(Domain) -> io::Result<Socket>) -> Self {
        Self { open, sockets: [None, None] }
    }

    /// A packet that cannot be sent is lost, as it might be on the wire.
    pub fn send(&mut self, packet: &[u8], to: SocketAddr) {
        let is_full =
            |error: &io::Error| matches!(error.raw_os_error(), Some(libc::EAGAIN | libc::ENOBUFS));
        let mut result = self.try_send(packet, to);
        if result.as_ref().is_err_and(is_full) {
            self.sockets[usize::from(to.is_ipv6())] = None;
            result = self.try_send(packet, to);
        }
        if let Err(error) = result {
            debug!("cannot send to {}: {error}", to.ip());
        }
    }

    fn try_send(&mut self, packet: &[u8], to: SocketAddr) -> io::Result<usize> {
        let socket = match &mut self.sockets[usize::from(to.is_ipv6())] {
            Some(socket) => socket,
            vacant => {
                let socket = (self.open)(Domain::for_address(to))?;
                socket.attach_filter(&Filter::new().or_drop())?;
                vacant.insert(socket)
            }
        };
        socket.send_to_with_flags(packet, &to.into(), libc::MSG_DONTWAIT)
    }
}
