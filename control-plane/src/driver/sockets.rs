//! A session's sockets.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, SocketAddrV6, UdpSocket};
use std::task::{Context, Poll};
use std::time::Instant;

use lodestone_host::{Echo, Link, Outlet};
use lodestone_mesh::{self as mesh, Answer};
use lodestone_neighbor as neighbor;
use socket2::{Socket, Type};
use tracing::debug;

use super::Error;
use super::tickler::Tickler;
use crate::key::Key;
use crate::node::Node;
use crate::packet::{self, Message, Refusal};
use crate::roster;

pub(super) struct Sockets {
    own: IpAddr,
    cluster: IpAddr,
    port: u16,
    mesh: mesh::Driver,
    pub neighbor: neighbor::Driver,
    pub echo: Echo,
    datagrams: Outlet,
    pub tickler: Tickler,
}

impl Sockets {
    pub(super) fn open(
        own: IpAddr,
        port: u16,
        addresses: &[IpAddr],
        key: &Key,
    ) -> Result<Self, Error> {
        let mut mesh = mesh::Driver::new(roster::id(own), None, port);
        mesh.listen().map_err(|error| Error::Port(port, error))?;
        mesh.set_key(key.of_election().as_ref());
        let mut neighbor = neighbor::Driver::default();
        neighbor.set_addresses(addresses.iter().copied());
        Ok(Self {
            own,
            cluster: addresses[0],
            port,
            mesh,
            neighbor,
            echo: Echo::open(),
            datagrams: Outlet::new(|domain| Socket::new(domain, Type::DGRAM, None)),
            tickler: Tickler::new(),
        })
    }

    pub(super) fn set_links(&mut self, links: &mut Vec<Link>) {
        self.neighbor.set_links(links);
    }

    /// Reads them all, and is ready if any had something.
    pub(super) fn poll(
        &mut self,
        node: &mut Node,
        key: &Key,
        context: &mut Context<'_>,
    ) -> Poll<()> {
        let (now, mut poll) = (Instant::now(), Poll::Pending);
        if self.mesh.poll_readable(context).is_ready() {
            let mut packets = Vec::new();
            let take = |datagram: &[u8], source| {
                let is_packet = packet::is_packet(datagram);
                packets.extend(
                    is_packet.then(|| (source, packet::parse(datagram, self.cluster, key))),
                );
                is_packet
            };
            self.mesh.receive_beside(take, &mut node.election, now);
            for (source, packet) in packets {
                match packet {
                    Ok(message) => node.handle_message(message, now),
                    Err(Refusal::Key) => node.handle_other_key(source, now),
                    Err(Refusal::Unrelated) => {}
                }
            }
            poll = Poll::Ready(());
        }
        for _ in 0..ECHOES_PER_TURN {
            let Poll::Ready(source) = self.echo.poll_reply(context) else { break };
            node.election.handle_answer(Answer::Echo(source), now);
            poll = Poll::Ready(());
        }
        if self.neighbor.poll_readable(context).is_ready() {
            self.neighbor.receive(|link, frame| node.handle_frame(link, frame, now));
            poll = Poll::Ready(());
        }
        poll
    }

    /// Sends what the election and the responder have. Returns whether to call again at once.
    pub(super) fn transmit(&mut self, node: &mut Node, now: Instant) -> bool {
        // The old holder resets its clients when it hears the claim, and they must find the new one.
        let has_more = self.neighbor.transmit(&mut node.responder);
        self.mesh.transmit(&mut node.election, now);
        has_more
    }

    pub(super) fn send(&mut self, message: &Message, to: IpAddr, key: &Key) {
        self.datagrams.send(&packet::encode(message, self.cluster, key), (to, self.port).into());
    }

    /// To all hosts: that group needs no joining, and no switch filters it (RFC 4541 sections 2.1.2
    /// and 3). The source address picks the interface for IPv4, and the scope for IPv6.
    pub(super) fn multicast(&self, message: &Message, link: Option<&Link>, key: &Key) {
        let Some(link) = link else { return };
        let group = match self.own {
            IpAddr::V4(_) => SocketAddr::from((ALL_HOSTS, self.port)),
            IpAddr::V6(_) => SocketAddrV6::new(ALL_NODES, self.port, 0, link.index).into(),
        };
        let datagram = packet::encode(message, self.cluster, key);
        if let Err(error) =
            UdpSocket::bind((self.own, 0)).and_then(|it| it.send_to(&datagram, group))
        {
            debug!("cannot send a beacon: {error}");
        }
    }
}

const ALL_HOSTS: Ipv4Addr = Ipv4Addr::new(224, 0, 0, 1);
const ALL_NODES: Ipv6Addr = Ipv6Addr::new(0xff02, 0, 0, 0, 0, 0, 0, 1);
const ECHOES_PER_TURN: usize = 128;
