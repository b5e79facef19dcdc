//! Echo packets (RFC 5881 4).
//!
//! An echo is addressed to ourselves but handed to the router, which forwards it back. The kernel
//! would neither send nor accept such a packet, so both happen on a packet socket.

use std::io;
use std::mem::MaybeUninit;
use std::net::IpAddr;

use lodestone_host::bpf::{Field, Filter};
use lodestone_host::{AsyncSocket, link_address};
use pnet::packet::util::checksum;
use socket2::{Domain, SockAddr, Socket, Type};

use super::socket::{Channel, NETWORK_CONTROL};
use super::{Path, SINGLE_HOP_PORT};

#[derive(Debug)]
pub(super) struct Echo {
    packet: Vec<u8>,
    /// Sends our echoes and receives them.
    link: AsyncSocket,
    /// Sees the router's control packets, for the sake of its link-layer address.
    lookout: AsyncSocket,
    router: Option<SockAddr>,
    /// FRR addresses its IPv6 echoes to us, and expects them back with one hop taken off.
    reflector: Channel,
}

impl Echo {
    /// No router forwards a link-local packet, and RFC 5883 3 forbids echo over several hops.
    pub(super) fn is_possible(path: &Path) -> bool {
        !path.multihop && !matches!(path.local, IpAddr::V6(ip) if ip.is_unicast_link_local())
    }

    pub(super) fn open(path: &Path) -> io::Result<Self> {
        Ok(Self {
            packet: packet(path.local),
            link: capture(path, path.local, ECHO_PORT)?,
            lookout: capture(path, path.remote, SINGLE_HOP_PORT)?,
            router: None,
            reflector: Channel::open(path, ECHO_PORT, 254)?,
        })
    }

    /// An echo that cannot be sent is a lost one.
    pub(super) fn send(&self) {
        if let Some(router) = &self.router {
            let _ = self.link.socket().send_to(&self.packet, router);
        }
    }

    /// Waits for one of our echoes to come back. Cancel safe.
    ///
    /// A packet socket reports it once when its interface goes down, and works again when it is up.
    pub(super) async fn returned(&mut self) {
        let sender = |socket: &Socket| socket.recv_from(&mut [MaybeUninit::uninit()]);
        let mut buffer = [0; 256];
        loop {
            tokio::select! {
                received = self.link.read_with(sender) => if received.is_ok() { return },
                received = self.lookout.read_with(sender) => if let Ok((_, router)) = received {
                    self.router = Some(router);
                },
                received = self.reflector.receive(&mut buffer) => if let Ok(length) = received {
                    self.reflector.send(&buffer[..length]);
                },
            }
        }
    }
}

/// Opens a packet socket for UDP from `source` to a port of this host, on the path's interface.
fn capture(path: &Path, source: IpAddr, port: u16) -> io::Result<AsyncSocket> {
    // The offsets of the protocol, the source address and the UDP header, with no IP options.
    let (ether_type, protocol, addresses, udp) =
        if source.is_ipv4() { (libc::ETH_P_IP, 9, 12, 20) } else { (libc::ETH_P_IPV6, 6, 8, 40) };
    let ends = [octets(source), octets(path.local)].concat();
    let words = ends.as_chunks().0.iter().zip((addresses..).step_by(4));
    let udp = Filter::new()
        .require(Field::Byte(protocol), UDP.into())
        .require(Field::Half(udp + 2), port.into());
    let filter = words.fold(udp, |filter, (word, offset)| {
        filter.require(Field::Word(offset), u32::from_be_bytes(*word))
    });

    let socket = Socket::new(Domain::PACKET, Type::DGRAM, None)?;
    socket.attach_filter(&filter.or_pass())?;
    socket.bind(&link_address(path.interface, ether_type as u16, [0; 6]))?;
    AsyncSocket::new(socket)
}

/// An IP packet from an address to itself. Its arrival is all that counts, so it has no content.
fn packet(address: IpAddr) -> Vec<u8> {
    let mut datagram = [ECHO_PORT, ECHO_PORT, 8, 0].map(u16::to_be_bytes).concat();
    let ends = octets(address).repeat(2);
    let header = match address {
        IpAddr::V4(_) => {
            let fields = [0x45, NETWORK_CONTROL, 0, 28, 0, 0, 0x40, 0, 255, UDP, 0, 0];
            let mut header = [&fields[..], &ends].concat();
            let sum = checksum(&header, 5);
            header[10..12].copy_from_slice(&sum.to_be_bytes());
            header
        }
        IpAddr::V6(_) => {
            // RFC 8200 8.1: the sum covers a pseudo-header, and is never sent as zero.
            let sum = checksum(&[&[0, 0, 0, 8, 0, UDP][..], &ends, &datagram].concat(), 0);
            datagram[6..].copy_from_slice(&if sum == 0 { u16::MAX } else { sum }.to_be_bytes());
            [&[0x60 | NETWORK_CONTROL >> 4, 0, 0, 0, 0, 8, UDP, 255][..], &ends].concat()
        }
    };
    [header, datagram].concat()
}

fn octets(address: IpAddr) -> Vec<u8> {
    match address {
        IpAddr::V4(address) => address.octets().to_vec(),
        IpAddr::V6(address) => address.octets().to_vec(),
    }
}

const ECHO_PORT: u16 = 3785;
const UDP: u8 = 17;
