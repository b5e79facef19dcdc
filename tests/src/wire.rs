//! ARP and NDP as seen on the LAN. This shares no code with the speaker, so that it can judge it.

use std::collections::BTreeSet;
use std::io::{ErrorKind, Read};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::os::fd::AsRawFd;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use nix::ifaddrs::getifaddrs;
use nix::sys::socket::bind;
use pnet::packet::icmpv6::{Icmpv6Packet, checksum};
use socket2::{Domain, Protocol, Socket, Type};

use crate::Lab;

/// An Ethernet address.
pub type Mac = [u8; 6];

const ARP: [u8; 2] = [0x08, 0x06];
const IPV6: [u8; 2] = [0x86, 0xdd];
const ALL_PROTOCOLS: u16 = 3;

/// A packet that says where an address is: any ARP packet, or a neighbour advertisement.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Claim {
    /// The address that is claimed.
    pub address: IpAddr,
    /// Where the packet says that it is.
    pub mac: Mac,
    /// The Ethernet source.
    pub sender: Mac,
    /// Whether it went to everyone, as an announcement does, and not to one asker.
    pub unasked: bool,
}

impl Claim {
    /// Reads an Ethernet frame.
    pub fn parse(frame: &[u8]) -> Option<Self> {
        fn at<const N: usize>(frame: &[u8], offset: usize) -> Option<[u8; N]> {
            frame.get(offset..)?.first_chunk().copied()
        }
        let sender = at(frame, 6)?;
        let (address, mac) = match at(frame, 12)? {
            ARP => (IpAddr::from(at::<4>(frame, 28)?), at(frame, 22)?),
            // ICMPv6 type 136, then the target link-layer option if there is one (RFC 4861 4.4).
            IPV6 if at(frame, 20)? == [58] && at(frame, 54)? == [136] => {
                (IpAddr::from(at::<16>(frame, 62)?), at(frame, 80).unwrap_or(sender))
            }
            _ => return None,
        };
        Some(Self { address, mac, sender, unasked: frame[0] & 1 == 1 })
    }
}

/// A raw socket on one interface of a host. It queues frames from the moment that it is opened.
pub struct Wire {
    socket: Socket,
    mac: Mac,
    ipv4: Ipv4Addr,
    ipv6: Ipv6Addr,
}

impl Wire {
    fn open(interface: &str) -> Result<Self> {
        let socket = Socket::new(
            Domain::PACKET,
            Type::RAW,
            Some(Protocol::from(i32::from(ALL_PROTOCOLS.to_be()))),
        )?;
        socket.set_recv_buffer_size(1 << 22)?;
        let mut wire =
            Self { socket, mac: [0; 6], ipv4: Ipv4Addr::UNSPECIFIED, ipv6: Ipv6Addr::UNSPECIFIED };
        for address in getifaddrs()?
            .filter(|entry| entry.interface_name == interface)
            .filter_map(|entry| entry.address)
        {
            if let Some(link) = address.as_link_addr() {
                bind(wire.socket.as_raw_fd(), link)?;
                wire.mac = link.addr().unwrap_or_default();
            } else if let Some(address) = address.as_sockaddr_in() {
                wire.ipv4 = address.ip();
            } else if let Some(address) =
                address.as_sockaddr_in6().filter(|_| wire.ipv6.is_unspecified())
            {
                wire.ipv6 = address.ip();
            }
        }
        if wire.mac == [0; 6] {
            bail!("no interface {interface}");
        }
        Ok(wire)
    }

    /// The interface's own address.
    pub fn mac(&self) -> Mac {
        self.mac
    }

    /// Sends a whole Ethernet frame.
    #[track_caller]
    pub fn send(&self, frame: &[u8]) {
        self.socket.send(frame).expect("send a frame");
    }

    /// The next frame in either direction, if one comes before the deadline.
    pub fn receive(&self, deadline: Instant) -> Option<Vec<u8>> {
        let mut frame = vec![0; 2048];
        loop {
            let left =
                deadline.checked_duration_since(Instant::now())?.max(Duration::from_millis(1));
            self.socket.set_read_timeout(Some(left)).expect("set a timeout");
            match (&self.socket).read(&mut frame) {
                Ok(length) => return Some(frame[..length].to_vec()),
                Err(error)
                    if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => {}
                Err(error) => panic!("cannot read a frame: {error}"),
            }
        }
    }

    /// The next claim to an address, if one comes within `timeout`.
    pub fn next_claim(&self, address: IpAddr, timeout: Duration) -> Option<Claim> {
        let deadline = Instant::now() + timeout;
        let frames = std::iter::from_fn(|| self.receive(deadline));
        frames.filter_map(|frame| Claim::parse(&frame)).find(|claim| claim.address == address)
    }

    /// An ARP request or a multicast neighbour solicitation for an address.
    pub fn question(&self, address: IpAddr) -> Vec<u8> {
        let mac = &self.mac[..];
        match address {
            IpAddr::V4(target) => {
                let header = [0, 1, 8, 0, 6, 4, 0, 1];
                [
                    &[0xff; 6],
                    mac,
                    &ARP,
                    &header,
                    mac,
                    &self.ipv4.octets(),
                    &[0; 6],
                    &target.octets(),
                ]
                .concat()
            }
            IpAddr::V6(target) => {
                let group =
                    Ipv6Addr::from(0xff02 << 112 | 0x1_ff00_0000 | target.to_bits() & 0xff_ffff);
                let mut message =
                    [&[135, 0, 0, 0, 0, 0, 0, 0][..], &target.octets(), &[1, 1], mac].concat();
                let sum = checksum(
                    &Icmpv6Packet::new(&message).expect("a whole header"),
                    &self.ipv6.octets().into(),
                    &group.octets().into(),
                );
                message[2..4].copy_from_slice(&sum.to_be_bytes());
                let (header, group) = ([0x60, 0, 0, 0, 0, 32, 58, 255], group.octets());
                [
                    &[0x33, 0x33],
                    &group[12..],
                    mac,
                    &IPV6,
                    &header,
                    &self.ipv6.octets(),
                    &group,
                    &message,
                ]
                .concat()
            }
        }
    }

    /// Asks once who has an address. Waits a second for an answer, and a little longer for others.
    pub fn ask(&self, address: IpAddr) -> Vec<Claim> {
        self.send(&self.question(address));
        let (mut answers, patience) = (Vec::new(), Duration::from_millis(150));
        let mut deadline = Instant::now() + Duration::from_secs(1);
        loop {
            let Some(frame) = self.receive(deadline) else {
                if deadline.elapsed() < Duration::from_millis(30) {
                    break;
                }
                // The machine has paused, so the speakers have not had their time.
                deadline = Instant::now() + patience;
                continue;
            };
            if let Some(claim) =
                Claim::parse(&frame).filter(|claim| claim.address == address && !claim.unasked)
            {
                answers.push(claim);
                deadline = Instant::now() + patience;
            }
        }
        answers
    }
}

impl Lab {
    /// Opens a raw socket on a host's interface.
    #[track_caller]
    pub fn wire(&self, host: &str, interface: &str) -> Wire {
        self.on(host, || Wire::open(interface)).expect("open a raw socket")
    }

    /// The MAC of a host's `eth0`.
    pub fn mac(&self, host: &str) -> Mac {
        [2, 0, 0, 0, 0, self.number(host)]
    }

    /// The host whose `eth0` has this MAC, or else the MAC as text.
    pub fn host_with(&self, mac: Mac) -> String {
        let host = self.hosts().find(|&(_, number)| mac == [2, 0, 0, 0, 0, number]);
        host.map_or_else(|| mac.map(|byte| format!("{byte:02x}")).join(":"), |(name, _)| name)
    }

    /// The hosts that `client` is pointed to when it asks for an address by ARP or NDP.
    pub fn answerers(&self, address: impl Into<IpAddr>) -> BTreeSet<String> {
        self.wire("client", "eth0")
            .ask(address.into())
            .into_iter()
            .map(|claim| self.host_with(claim.mac))
            .collect()
    }

    /// The one host of [`Self::answerers`], or an error if there is none or several.
    pub fn owner(&self, address: impl Into<IpAddr>) -> Result<String> {
        let address = address.into();
        match Vec::from_iter(self.answerers(address)).as_slice() {
            [host] => Ok(host.clone()),
            hosts => bail!("{hosts:?} answer for {address}"),
        }
    }
}
