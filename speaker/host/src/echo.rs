//! ICMP echo (RFC 792, RFC 4443 section 4).

use std::io;
use std::mem::MaybeUninit;
use std::net::{IpAddr, SocketAddr, SocketAddrV6};
use std::task::{Context, Poll};

use pnet::packet::util::checksum;
use socket2::{Domain, Protocol, Socket, Type};
use tracing::debug;

use crate::bpf::{Field, Filter};
use crate::{AsyncSocket, Outlet};

/// Sends echo requests of both families, and hears the replies to them.
#[derive(Debug)]
pub struct Echo {
    outlet: Outlet,
    identifier: u16,
    /// Each with whether it is yet to be read empty.
    receivers: [Option<(AsyncSocket, bool)>; 2],
}

impl Echo {
    /// Must be called inside a tokio runtime. A family that the host lacks never replies.
    pub fn open() -> Self {
        let identifier = rand::random();
        let receivers = [Domain::IPV4, Domain::IPV6].map(|domain| {
            let receiver = listen(domain, identifier).map(|socket| (socket, false));
            receiver.inspect_err(|error| debug!("no echo replies for {domain:?}: {error}")).ok()
        });
        Self { outlet: Outlet::new(icmp_socket), identifier, receivers }
    }

    /// Sends a request. `link` is the index of the interface, which a link-local address needs.
    pub fn send(&mut self, address: IpAddr, link: Option<u32>) {
        let mut request = [0; 8];
        request[4..6].copy_from_slice(&self.identifier.to_be_bytes());
        let to = match address {
            IpAddr::V4(_) => {
                request[0] = REQUEST_V4;
                let sum = checksum(&request, 1);
                request[2..4].copy_from_slice(&sum.to_be_bytes());
                SocketAddr::new(address, 0)
            }
            // The kernel fills in the checksum.
            IpAddr::V6(address) => {
                request[0] = REQUEST_V6;
                SocketAddrV6::new(address, 0, 0, link.unwrap_or(0)).into()
            }
        };
        self.outlet.send(&request, to);
    }

    /// The source of the next reply.
    pub fn poll_reply(&mut self, context: &mut Context<'_>) -> Poll<IpAddr> {
        for (receiver, has_replies) in self.receivers.iter_mut().flatten() {
            while *has_replies || receiver.poll_arrival(context).is_ready() {
                let reply = source(receiver.socket());
                *has_replies =
                    !reply.as_ref().is_err_and(|it| it.kind() == io::ErrorKind::WouldBlock);
                if let Ok(Some(source)) = reply {
                    return Poll::Ready(source);
                }
            }
        }
        Poll::Pending
    }
}

fn icmp_socket(domain: Domain) -> io::Result<Socket> {
    let protocol = if domain == Domain::IPV4 { Protocol::ICMPV4 } else { Protocol::ICMPV6 };
    Socket::new(domain, Type::RAW, Some(protocol))
}

fn listen(domain: Domain, identifier: u16) -> io::Result<AsyncSocket> {
    // Only an IPv4 raw socket sees the IP header.
    let (half, reply): (fn(u32) -> Field, _) = match domain {
        Domain::IPV4 => (Field::HalfAfterIpv4, REPLY_V4),
        _ => (Field::Half, REPLY_V6),
    };
    let filter = Filter::new().require(half(0), reply << 8).require(half(4), identifier.into());
    let socket = icmp_socket(domain)?;
    socket.attach_filter(&filter.or_pass())?;
    let receiver = AsyncSocket::new(socket)?;
    // What came before the filter was set has not passed it.
    while source(receiver.socket()).is_ok() {}
    Ok(receiver)
}

fn source(socket: &Socket) -> io::Result<Option<IpAddr>> {
    let (_, sender) = socket.recv_from(&mut [MaybeUninit::uninit()])?;
    Ok(sender.as_socket().map(|sender| sender.ip()))
}

const REQUEST_V4: u8 = 8;
const REQUEST_V6: u8 = 128;
const REPLY_V4: u32 = 0;
const REPLY_V6: u32 = 129;
