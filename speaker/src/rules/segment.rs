//! The headers of a TCP segment (RFC 9293), with those of its IP packet.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use lodestone_host::nftables::{Family, octets};
use pnet::packet::ip::IpNextHeaderProtocols::Tcp;
use pnet::packet::ipv4::Ipv4Packet;
use pnet::packet::ipv6::Ipv6Packet;
use pnet::packet::tcp::{TcpFlags, TcpPacket};
use pnet::packet::util::checksum;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Segment {
    pub flow: Flow,
    pub ttl: u8,
    pub sequence: u32,
    pub acknowledged: u32,
    pub flags: u8,
    pub window: u16,
}

/// One direction of a connection. Both ends are of one family.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Flow {
    pub source: SocketAddr,
    pub destination: SocketAddr,
}

impl Flow {
    pub(super) fn family(self) -> Family {
        Family::of(self.source.ip())
    }

    /// As the table's sets have it.
    pub(super) fn key(self) -> Vec<u8> {
        let end = |end: SocketAddr| [octets(end.ip()), end.port().to_be_bytes().into(), vec![0; 2]];
        [end(self.source), end(self.destination)].concat().concat()
    }
}

impl Segment {
    /// Reads the headers at the start of a packet. `None` if there are others between them.
    pub(super) fn parse(bytes: &[u8]) -> Option<Self> {
        let (source, destination, ttl, protocol, length) = if bytes.first()? >> 4 == 4 {
            let ip = Ipv4Packet::new(bytes)?;
            let (source, destination) =
                (IpAddr::from(ip.get_source().octets()), ip.get_destination().octets().into());
            let length = usize::from(ip.get_header_length()) * 4;
            (source, destination, ip.get_ttl(), ip.get_next_level_protocol(), length)
        } else {
            let ip = Ipv6Packet::new(bytes)?;
            let (source, destination) =
                (IpAddr::from(ip.get_source().octets()), ip.get_destination().octets().into());
            (source, destination, ip.get_hop_limit(), ip.get_next_header(), 40)
        };
        let tcp = TcpPacket::new(bytes.get(length..)?).filter(|_| protocol == Tcp)?;
        Some(Self {
            flow: Flow {
                source: SocketAddr::new(source, tcp.get_source()),
                destination: SocketAddr::new(destination, tcp.get_destination()),
            },
            ttl,
            sequence: tcp.get_sequence(),
            acknowledged: tcp.get_acknowledgement(),
            flags: tcp.get_flags(),
            window: tcp.get_window(),
        })
    }

    /// An acknowledgement of nothing.
    pub(super) fn bare(flow: Flow, ttl: u8) -> Self {
        Self { flow, ttl, sequence: 0, acknowledged: 0, flags: TcpFlags::ACK, window: 0 }
    }

    /// The first of a connection.
    pub(super) fn opening(flow: Flow) -> Self {
        Self { flags: TcpFlags::SYN, ..Self::bare(flow, 64) }
    }

    /// This one again with no data, which tells its receiver nothing new.
    pub(super) fn repeated(self, ttl: u8) -> Self {
        Self { ttl, flags: TcpFlags::ACK, ..self }
    }

    /// What tells the sender of this segment that its connection is gone (RFC 9293 3.5.2).
    pub(super) fn reset(self) -> Self {
        let flow = Flow { source: self.flow.destination, destination: self.flow.source };
        Self { sequence: self.acknowledged, flags: TcpFlags::RST, ..Self::bare(flow, 64) }
    }

    /// The whole IP packet.
    pub(super) fn encode(self) -> Vec<u8> {
        let Flow { source, destination } = self.flow;
        let addresses = [octets(source.ip()), octets(destination.ip())].concat();
        let mut tcp = [
            &source.port().to_be_bytes()[..],
            &destination.port().to_be_bytes(),
            &self.sequence.to_be_bytes(),
            &self.acknowledged.to_be_bytes(),
            &[5 << 4, self.flags],
            &self.window.to_be_bytes(),
            &[0; 4],
        ]
        .concat();
        let length = tcp.len() as u16;
        // Either family's pseudo-header adds up to this one.
        let covered = [&[0, Tcp.0][..], &length.to_be_bytes(), &addresses, &tcp].concat();
        tcp[16..18].copy_from_slice(&checksum(&covered, usize::MAX / 2).to_be_bytes());
        let header = match self.flow.family() {
            Family::V4 => {
                let [high, low] = (length + 20).to_be_bytes();
                let start = [0x45, 0, high, low, 0, 0, 0x40, 0, self.ttl, Tcp.0, 0, 0];
                let mut header = [&start[..], &addresses].concat();
                let sum = checksum(&header, 5);
                header[10..12].copy_from_slice(&sum.to_be_bytes());
                header
            }
            Family::V6 => {
                let [high, low] = length.to_be_bytes();
                [&[0x60, 0, 0, 0, high, low, Tcp.0, self.ttl][..], &addresses].concat()
            }
        };
        [header, tcp].concat()
    }
}

/// The source of probes, which no client has: the dummy address of RFC 7600, and one to be
/// discarded by RFC 6666.
pub(super) fn probe_source(family: Family) -> IpAddr {
    match family {
        Family::V4 => Ipv4Addr::new(192, 0, 0, 8).into(),
        Family::V6 => Ipv6Addr::new(0x100, 0, 0, 0, 0, 0, 0, 8).into(),
    }
}

/// As much of a packet as [`Segment::parse`] may need.
pub(super) const LONGEST_HEADERS: u32 = 80;

#[cfg(test)]
mod tests {
    use pnet::packet::tcp::{ipv4_checksum, ipv6_checksum};
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn a_segment_is_read_back_as_it_was_written_with_a_valid_checksum() {
        let four = ("198.51.100.1:4000", "192.0.2.1:80", 20);
        let six = ("[2001:db8::1]:4000", "[2001:db8::2]:80", 40);
        for (source, destination, header) in [four, six] {
            let flow =
                Flow { source: source.parse().unwrap(), destination: destination.parse().unwrap() };
            let sent =
                Segment { sequence: 700, acknowledged: !0, window: 9, ..Segment::bare(flow, 3) };
            let bytes = sent.encode();
            assert_eq!(Segment::parse(&bytes), Some(sent));
            let tcp = TcpPacket::new(&bytes[header..]).unwrap();
            let sum = match (flow.source.ip(), flow.destination.ip()) {
                (IpAddr::V4(from), IpAddr::V4(to)) => {
                    ipv4_checksum(&tcp, &from.octets().into(), &to.octets().into())
                }
                (IpAddr::V6(from), IpAddr::V6(to)) => {
                    ipv6_checksum(&tcp, &from.octets().into(), &to.octets().into())
                }
                mixed => panic!("{mixed:?}"),
            };
            assert_eq!(tcp.get_checksum(), sum);
        }
    }

    proptest! {
        #[test]
        fn any_bytes_are_refused_or_can_be_answered(first: u8, rest: [u8; 32], length in 0..90_usize) {
            let bytes = [&[first][..], &[Tcp.0; 9], &rest, &rest, &rest].concat();
            if let Some(segment) = Segment::parse(&bytes[..length]) {
                let reset = Segment::parse(&segment.reset().encode()).unwrap();
                prop_assert_eq!((reset.sequence, reset.flags), (segment.acknowledged, TcpFlags::RST));
            }
        }
    }
}
