//! The segment that makes an idle client speak.
//!
//! A reset needs a sequence number that only the connection's two ends know. But a client answers
//! any SYN with an ACK (RFC 5961 section 4.2), and this node's kernel answers that with the reset.
//! It has the ACK flag too, since Linux's connection tracking lets only that form through.

use std::net::IpAddr;

use lodestone_host::connections::Connection;
use pnet::packet::ip::IpNextHeaderProtocols::Tcp;
use pnet::packet::ipv4::MutableIpv4Packet;
use pnet::packet::ipv6::MutableIpv6Packet;
use pnet::packet::tcp::{MutableTcpPacket, TcpFlags};
use pnet::packet::{Packet, util};

/// The whole IP packet. The kernel fills in the checksum of an IPv4 header.
pub(crate) fn packet(Connection { local, remote }: Connection) -> Option<Vec<u8>> {
    let mut segment = MutableTcpPacket::owned(vec![0; SEGMENT])?;
    segment.set_source(local.port());
    segment.set_destination(remote.port());
    segment.set_data_offset(5);
    segment.set_flags(TcpFlags::SYN | TcpFlags::ACK);
    let header = match (local.ip(), remote.ip()) {
        (IpAddr::V4(from), IpAddr::V4(to)) => {
            // pnet has address types of its own.
            let (from, to) = (from.octets().into(), to.octets().into());
            segment.set_checksum(util::ipv4_checksum(segment.packet(), 8, &[], &from, &to, Tcp));
            let mut ip = MutableIpv4Packet::owned(vec![0; 20])?;
            ip.set_version(4);
            ip.set_header_length(5);
            ip.set_total_length(20 + SEGMENT as u16);
            ip.set_ttl(HOPS);
            ip.set_next_level_protocol(Tcp);
            ip.set_source(from);
            ip.set_destination(to);
            ip.packet().to_vec()
        }
        (IpAddr::V6(from), IpAddr::V6(to)) => {
            let (from, to) = (from.octets().into(), to.octets().into());
            segment.set_checksum(util::ipv6_checksum(segment.packet(), 8, &[], &from, &to, Tcp));
            let mut ip = MutableIpv6Packet::owned(vec![0; 40])?;
            ip.set_version(6);
            ip.set_payload_length(SEGMENT as u16);
            ip.set_hop_limit(HOPS);
            ip.set_next_header(Tcp);
            ip.set_source(from);
            ip.set_destination(to);
            ip.packet().to_vec()
        }
        _ => return None,
    };
    Some([&header, segment.packet()].concat())
}

const SEGMENT: usize = 20;
const HOPS: u8 = 64;
