//! Carries an election's packets over UDP, sealed.
#![allow(clippy::disallowed_methods, reason = "a driver owns the clock")]

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, UdpSocket};
use std::task::{Context, Poll};
use std::time::{Duration, Instant, SystemTime};

use lodestone_host::{AsyncSocket, Outlet};
use socket2::{Domain, Socket, Type};
use tracing::warn;

use crate::seal::{Opened, Refusal, Sealer};
use crate::{Election, NodeId};

/// The sockets and the key of one speaker.
pub struct Driver {
    sealer: Sealer,
    address: Option<IpAddr>,
    port: u16,
    /// One socket twice: to wait on, and to read from.
    socket: Option<(AsyncSocket, UdpSocket)>,
    has_datagrams: bool,
    outlet: Outlet,
    buffer: Vec<u8>,
    /// When next to complain of a node's datagrams, and of a stranger's.
    quiet_until: [Option<Instant>; 2],
    next_skip: Option<Instant>,
}

impl Driver {
    /// Every speaker has the same `port`. With no `address`, it will listen on all.
    pub fn new(me: NodeId, address: Option<IpAddr>, port: u16) -> Self {
        Self {
            sealer: Sealer::new(me),
            address: address.filter(|address| !address.is_unspecified()),
            port,
            socket: None,
            has_datagrams: false,
            outlet: Outlet::new(|domain| Socket::new(domain, Type::DGRAM, None)),
            buffer: vec![0; u16::MAX.into()],
            quiet_until: [None; 2],
            next_skip: None,
        }
    }

    /// Binds the port, unless that is done. Until then the speaker is as if behind a firewall.
    /// Must be called inside a tokio runtime.
    pub fn listen(&mut self) -> io::Result<()> {
        if self.socket.is_none() {
            let bind = |address| bind(SocketAddr::new(address, self.port));
            self.socket = Some(match self.address {
                Some(address) => bind(address),
                None => bind(Ipv6Addr::UNSPECIFIED.into()).or_else(|error| match error.kind() {
                    io::ErrorKind::AddrInUse => Err(error),
                    _ => bind(Ipv4Addr::UNSPECIFIED.into()),
                }),
            }?);
        }
        Ok(())
    }

    pub fn set_key(&mut self, secret: &[u8]) {
        self.sealer.set_key(secret);
    }

    pub fn forget(&mut self, node: NodeId) {
        self.sealer.forget(node);
    }

    /// Sends all that the election has to send.
    pub fn transmit(&mut self, election: &mut Election, now: Instant) {
        // The clock may be set long after the start.
        election.handle_date(SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default(), now);
        if election.is_ignored() && self.next_skip.is_none_or(|due| due <= now) {
            self.next_skip = Some(now + SKIP_INTERVAL);
            self.sealer.skip_ahead();
        }
        while let Some((to, packet)) = election.poll_transmit() {
            // The others must not count on a speaker that cannot hear them.
            if self.socket.is_some() {
                let datagram = self.sealer.seal(to, packet);
                self.send(&datagram, to, election);
            }
        }
    }

    /// Ready when [`Self::receive`] may have something.
    pub fn poll_readable(&mut self, context: &mut Context<'_>) -> Poll<()> {
        let has_arrival = |(socket, _): &(AsyncSocket, _)| socket.poll_arrival(context).is_ready();
        self.has_datagrams |= self.socket.as_ref().is_some_and(has_arrival);
        if self.has_datagrams { Poll::Ready(()) } else { Poll::Pending }
    }

    /// Hands the election a bounded number of the datagrams that have arrived.
    pub fn receive(&mut self, election: &mut Election, now: Instant) {
        self.receive_beside(|_, _| false, election, now);
    }

    /// The same on a port that another protocol shares. `take` sees each datagram first, with its
    /// source, and returns whether it takes it.
    pub fn receive_beside(
        &mut self,
        mut take: impl FnMut(&[u8], IpAddr) -> bool,
        election: &mut Election,
        now: Instant,
    ) {
        for _ in 0..BATCH {
            let Some((_, socket)) = self.socket.as_ref().filter(|_| self.has_datagrams) else {
                return;
            };
            let received = socket.recv_from(&mut self.buffer);
            self.has_datagrams =
                !received.as_ref().is_err_and(|it| it.kind() == io::ErrorKind::WouldBlock);
            let Ok((length, source)) = received else { continue };
            let source = source.ip().to_canonical();
            if take(&self.buffer[..length], source) {
                continue;
            }
            match self.sealer.open(&mut self.buffer[..length]) {
                Ok(Opened { from, packet, reply }) => {
                    if let Some(reply) = reply {
                        self.send(&reply, from, election);
                    }
                    if let Some(packet) = packet {
                        election.handle_packet(from, packet, now);
                    }
                }
                // The network itself may repeat a datagram.
                Err(Refusal::Stale) => {}
                Err(refusal) => self.complain(refusal, source, election, now),
            }
        }
    }

    fn send(&mut self, datagram: &[u8], to: NodeId, election: &Election) {
        if let Some(address) = election.member(to).and_then(|member| member.address) {
            self.outlet.send(datagram, (address, self.port).into());
        }
    }

    fn complain(&mut self, refusal: Refusal, source: IpAddr, election: &Election, now: Instant) {
        let node = election.member_at(source).map(|member| &member.name);
        let quiet_until = &mut self.quiet_until[usize::from(node.is_none())];
        if quiet_until.is_some_and(|end| now < end) {
            return;
        }
        *quiet_until = Some(now + QUIET);
        match node {
            Some(node) => warn!(
                %node,
                "ignoring a message from this node: {refusal}; if this lasts, check that all speakers read one Secret"
            ),
            None => warn!(%source, "ignoring a datagram on the election's port: {refusal}"),
        }
    }
}

fn bind(address: SocketAddr) -> io::Result<(AsyncSocket, UdpSocket)> {
    let socket = Socket::new(Domain::for_address(address), Type::DGRAM, None)?;
    if address.is_ipv6() {
        socket.set_only_v6(false)?;
        // As an IPv4 socket does, it then hears the group of all hosts.
        socket.set_multicast_all_v4(true)?;
    }
    socket.set_recv_buffer_size(RECEIVE_BUFFER)?;
    socket.bind(&address.into())?;
    Ok((AsyncSocket::new(socket.try_clone()?)?, socket.into()))
}

const BATCH: usize = 128;
/// The kernel lowers this to `net.core.rmem_max`.
const RECEIVE_BUFFER: usize = 1 << 20;
const QUIET: Duration = Duration::from_secs(60);
const SKIP_INTERVAL: Duration = Duration::from_secs(10);
