//! The packet sockets of each link. None is promiscuous, and each is filtered in the kernel.

mod filter;
mod inquiry;
mod multicast;

use std::collections::BTreeMap;
use std::io::{self, Read};
use std::net::IpAddr;
use std::task::{Context, Poll};

use lodestone_host::{AsyncSocket, Link, link_address};
use socket2::{Domain, SockFilter, Socket, Type};
use tracing::{debug, warn};

use self::filter::Interest;
pub use self::inquiry::who_has;
use self::multicast::Memberships;
use crate::packet::{self, Frame};
use crate::{Responder, Role};

/// Carries a [`Responder`]'s frames. Use it inside a tokio runtime.
#[derive(Default)]
pub struct Driver {
    /// For ARP and for NDP, by interface index.
    ports: BTreeMap<u32, [Port; 2]>,
    interest: Interest,
    memberships: Memberships,
}

struct Port {
    socket: AsyncSocket,
    has_frames: bool,
}

impl Driver {
    /// Opens and closes sockets to match `links`, and takes out those that cannot be opened.
    pub fn set_links(&mut self, links: &mut Vec<Link>) {
        let is_gone = |index: &u32, _: &mut _| !links.iter().any(|link| link.index == *index);
        let gone = Vec::from_iter(self.ports.extract_if(.., is_gone));
        if !gone.is_empty() {
            // Closing a packet socket sleeps in the kernel for tens of milliseconds.
            tokio::task::spawn_blocking(move || drop(gone));
        }
        links.retain(|link| {
            let failed = |error: &_| {
                warn!(interface = link.name, "cannot answer on this interface: {error}")
            };
            self.ports.contains_key(&link.index)
                || self.open(link.index).inspect_err(failed).is_ok()
        });
    }

    /// Lets in the frames about these addresses, which must include all that may get a role.
    pub fn set_addresses(&mut self, addresses: impl Iterator<Item = IpAddr>) {
        let interest = Interest::new(addresses);
        if interest == self.interest {
            return;
        }
        for (&link, ports) in &self.ports {
            for (port, program) in ports.iter().zip([interest.arp(link), interest.ndp(link)]) {
                if let Err(error) = port.socket.socket().attach_filter(&program) {
                    warn!("cannot filter ARP and NDP in the kernel, so reading all of it: {error}");
                    let _ = port.socket.socket().detach_filter();
                }
            }
        }
        self.interest = interest;
    }

    /// Follows a change of role with the multicast groups that it needs.
    pub fn replace_role(&mut self, address: IpAddr, old: Option<&Role>, new: Option<&Role>) {
        self.memberships.replace(address, old, new);
    }

    /// Sends all that the responder has to send. Returns whether to call again at once.
    pub fn transmit(&mut self, responder: &mut Responder) -> bool {
        // Before the frames: an announcement may be answered by a solicitation.
        self.memberships.work();
        while let Some((link, frame)) = responder.poll_transmit() {
            // A frame that cannot be sent is lost, as it might be on the wire.
            if let Err(error) = self.send(link, &frame) {
                debug!(link, "cannot send a frame: {error}");
            }
        }
        self.memberships.has_work()
    }

    /// Ready when [`Self::receive`] may have something.
    pub fn poll_readable(&mut self, context: &mut Context<'_>) -> Poll<()> {
        let mut any = false;
        for port in self.ports.values_mut().flatten() {
            port.has_frames |= port.socket.poll_arrival(context).is_ready();
            any |= port.has_frames;
        }
        if any { Poll::Ready(()) } else { Poll::Pending }
    }

    /// Passes on a bounded number of the frames that have arrived, each with its link.
    pub fn receive(&mut self, mut take: impl FnMut(u32, Frame)) {
        for (&link, ports) in &mut self.ports {
            for port in ports.iter_mut().filter(|port| port.has_frames) {
                let mut buffer = [0; LONGEST_FRAME];
                for _ in 0..BATCH {
                    match port.socket.socket().read(&mut buffer) {
                        Ok(length) => packet::parse(&buffer[..length])
                            .into_iter()
                            .for_each(|it| take(link, it)),
                        // Any other error is reported once, when the link goes down.
                        Err(error) => port.has_frames = error.kind() != io::ErrorKind::WouldBlock,
                    }
                    if !port.has_frames {
                        break;
                    }
                }
            }
        }
    }

    fn send(&self, link: u32, frame: &[u8]) -> io::Result<()> {
        let Some(ports) = self.ports.get(&link) else { return Ok(()) };
        let is_ndp = frame[12..14] == IPV6.to_be_bytes();
        ports[usize::from(is_ndp)].socket.socket().send(frame).map(drop)
    }

    fn open(&mut self, index: u32) -> io::Result<()> {
        let arp = bind(index, ARP, &self.interest.arp(index))?;
        self.ports.insert(index, [arp, bind(index, IPV6, &self.interest.ndp(index))?]);
        Ok(())
    }
}

/// With no protocol, the socket receives nothing until it is filtered and bound.
fn bind(index: u32, ether_type: u16, program: &[SockFilter]) -> io::Result<Port> {
    let socket = Socket::new(Domain::PACKET, Type::RAW, None)?;
    socket.attach_filter(program)?;
    socket.set_recv_buffer_size(RECEIVE_BUFFER)?;
    socket.bind(&link_address(index, ether_type, [0; 6]))?;
    Ok(Port { socket: AsyncSocket::new(socket)?, has_frames: false })
}

const ARP: u16 = libc::ETH_P_ARP as u16;
const IPV6: u16 = libc::ETH_P_IPV6 as u16;
const LONGEST_FRAME: usize = 1514;
const BATCH: usize = 64;
/// The kernel lowers this to `net.core.rmem_max`.
const RECEIVE_BUFFER: usize = 1 << 20;
