//! ARP (RFC 826, RFC 5227) and neighbour discovery (RFC 4861) as whole Ethernet frames.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use lodestone_host::{Link, Mac};
use pnet::packet::arp::{
    ArpHardwareTypes, ArpOperation, ArpOperations, ArpPacket, MutableArpPacket,
};
use pnet::packet::ethernet::{EtherType, EtherTypes, EthernetPacket, MutableEthernetPacket};
use pnet::packet::icmpv6::ndp::{
    MutableNeighborAdvertPacket, NdpOptionTypes, NeighborAdvertFlags, NeighborAdvertPacket,
};
use pnet::packet::icmpv6::{Icmpv6Type, Icmpv6Types};
use pnet::packet::ip::IpNextHeaderProtocols;
use pnet::packet::ipv6::{Ipv6Packet, MutableIpv6Packet};
use pnet::packet::{Packet, util};

/// What a received frame says.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Frame {
    /// The sender asks who has an address.
    pub question: Option<Question>,
    /// The sender says that this address is at this MAC.
    pub assertion: Option<(IpAddr, Mac)>,
    /// It says so in answer to a question.
    pub is_reply: bool,
}

impl Frame {
    /// Its assertion, if that was neither asked for nor part of a question.
    pub fn announcement(&self) -> Option<(IpAddr, Mac)> {
        self.assertion.filter(|_| !self.is_reply && self.question.is_none())
    }

    /// The host that asks, unless it does so from no address.
    pub fn asker(&self) -> Option<(IpAddr, Mac)> {
        self.question.map(|it| (it.asker, it.asker_mac)).filter(|it| !it.0.is_unspecified())
    }
}

/// The two forms of an ARP announcement. Some devices heed only one, and some only the other.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Form {
    Request,
    Reply,
}

/// An ARP request or a neighbour solicitation.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Question {
    pub target: IpAddr,
    /// Of the target's family; unspecified when the asker checks for a duplicate.
    pub(crate) asker: IpAddr,
    asker_mac: Mac,
    /// It was broadcast or multicast, so the asker knows no MAC.
    pub(crate) is_to_all: bool,
}

/// Reads an Ethernet frame. Anything but well-formed ARP or neighbour discovery is `None`.
pub fn parse(bytes: &[u8]) -> Option<Frame> {
    let ethernet = EthernetPacket::new(bytes)?;
    let is_to_all = !Mac(ethernet.get_destination().octets()).is_unicast();
    match ethernet.get_ethertype() {
        EtherTypes::Arp => parse_arp(is_to_all, ethernet.payload()),
        EtherTypes::Ipv6 => parse_ndp(Mac(ethernet.get_source().octets()), ethernet.payload()),
        _ => None,
    }
}

fn parse_arp(is_to_all: bool, bytes: &[u8]) -> Option<Frame> {
    let arp = ArpPacket::new(bytes)?;
    // pnet has address types of its own.
    let [sender, target] = [arp.get_sender_proto_addr(), arp.get_target_proto_addr()]
        .map(|address| Ipv4Addr::from(address.octets()));
    let mac = Mac(arp.get_sender_hw_addr().octets());
    let well_formed = arp.get_hardware_type() == ArpHardwareTypes::Ethernet
        && arp.get_protocol_type() == EtherTypes::Ipv4
        && (arp.get_hw_addr_len(), arp.get_proto_addr_len()) == (6, 4)
        && matches!(arp.get_operation(), ArpOperations::Request | ArpOperations::Reply)
        && mac.is_unicast();
    // A request for the sender's own address is an announcement (RFC 5227 section 3).
    let asks = arp.get_operation() == ArpOperations::Request && sender != target;
    well_formed.then(|| Frame {
        question: asks.then_some(Question {
            target: target.into(),
            asker: sender.into(),
            asker_mac: mac,
            is_to_all,
        }),
        is_reply: arp.get_operation() == ArpOperations::Reply && sender != target,
        assertion: (!sender.is_unspecified()).then_some((sender.into(), mac)),
    })
}

/// Applies the validity checks of RFC 4861 sections 7.1.1 and 7.1.2.
fn parse_ndp(ethernet_source: Mac, bytes: &[u8]) -> Option<Frame> {
    let ip = Ipv6Packet::new(bytes)?;
    let body = bytes[IPV6_LENGTH..].get(..usize::from(ip.get_payload_length()))?;
    // A solicitation has the same layout, with the flags reserved.
    let message = NeighborAdvertPacket::new(body)?;
    let [source, destination, target] =
        [ip.get_source(), ip.get_destination(), message.get_target_addr()]
            .map(|address| Ipv6Addr::from(address.octets()));
    let valid = ip.get_version() == 6
        && ip.get_next_header() == IpNextHeaderProtocols::Icmpv6
        && ip.get_hop_limit() == 255
        && message.get_icmpv6_code().0 == 0
        && message.get_checksum() == checksum(body, source, destination)
        && !target.is_multicast()
        && !source.is_multicast();
    if !valid {
        return None;
    }
    let options = &body[NDP_LENGTH..];
    match message.get_icmpv6_type() {
        Icmpv6Types::NeighborSolicit => {
            let option = link_layer_option(options, NdpOptionTypes::SourceLLAddr.0).ok()?;
            let asker_mac = option.unwrap_or(ethernet_source);
            let proper = !source.is_unspecified()
                || (option.is_none() && destination == solicited_node(target));
            let (asker, is_to_all) = (source.into(), destination.is_multicast());
            let question = Question { target: target.into(), asker, asker_mac, is_to_all };
            (proper && asker_mac.is_unicast()).then_some(Frame {
                question: Some(question),
                assertion: None,
                is_reply: false,
            })
        }
        Icmpv6Types::NeighborAdvert => {
            let option = link_layer_option(options, NdpOptionTypes::TargetLLAddr.0).ok()?;
            let mac = option.unwrap_or(ethernet_source);
            let solicited = message.get_flags() & NeighborAdvertFlags::Solicited != 0;
            (mac.is_unicast() && !(solicited && destination.is_multicast())).then_some(Frame {
                question: None,
                assertion: Some((target.into(), mac)),
                is_reply: solicited,
            })
        }
        _ => None,
    }
}

struct MalformedOption;

/// pnet's own iterator overflows on an option of 256 bytes or more.
fn link_layer_option(mut options: &[u8], wanted: u8) -> Result<Option<Mac>, MalformedOption> {
    let mut found = None;
    while !options.is_empty() {
        let length = 8 * usize::from(*options.get(1).filter(|&&n| n > 0).ok_or(MalformedOption)?);
        let (option, rest) = options.split_at_checked(length).ok_or(MalformedOption)?;
        if option[0] == wanted {
            found = Some(Mac(option[2..].try_into().map_err(|_| MalformedOption)?));
        }
        options = rest;
    }
    Ok(found)
}

/// Answers that the target is at `mac`. The Ethernet source is always the link's own: another
/// node's would make the switch send that node's traffic here.
pub(crate) fn answer(link: &Link, question: Question, mac: Mac) -> Option<Vec<u8>> {
    let Question { target, asker, asker_mac, .. } = question;
    match (target, asker) {
        (IpAddr::V4(target), IpAddr::V4(asker)) => {
            Some(arp(link, asker_mac, ArpOperations::Reply, (mac, target), (asker_mac, asker)))
        }
        (IpAddr::V6(target), IpAddr::V6(asker)) => {
            // RFC 4861 section 7.2.4: duplicate detection is answered to all nodes.
            let (to, flags) = match asker.is_unspecified() {
                true => (multicast(ALL_NODES), 0),
                false => ((asker_mac, asker), NeighborAdvertFlags::Solicited),
            };
            // The same section: only a proxy's answer must leave a cached MAC alone.
            let flags = flags | if mac == link.mac { NeighborAdvertFlags::Override } else { 0 };
            ndp(link, to, Icmpv6Types::NeighborAdvert, flags, target, mac)
        }
        _ => None,
    }
}

/// An unsolicited announcement. NDP has only one form.
pub(crate) fn announcement(link: &Link, address: IpAddr, form: Form) -> Option<Vec<u8>> {
    match address {
        IpAddr::V4(address) => {
            // RFC 5227 section 2.3, and for the reply RFC 2002 section 4.6.
            let (kind, target) = match form {
                Form::Request => (ArpOperations::Request, Mac::ZERO),
                Form::Reply => (ArpOperations::Reply, link.mac),
            };
            Some(arp(link, Mac::BROADCAST, kind, (link.mac, address), (target, address)))
        }
        IpAddr::V6(address) => {
            let (kind, flags) = (Icmpv6Types::NeighborAdvert, NeighborAdvertFlags::Override);
            ndp(link, multicast(ALL_NODES), kind, flags, address, link.mac)
        }
    }
}

/// Asks who has `target`: everyone, or only `to`.
pub(crate) fn question(link: &Link, target: IpAddr, to: Option<Mac>) -> Option<Vec<u8>> {
    ask(link, link.address_beside(target), target, to)
}

/// Asks whether another host has `target`. ARP does so from no address (RFC 5227 section 2.1.1),
/// which most proxies leave unanswered.
pub(crate) fn probe(link: &Link, target: IpAddr, to: Option<Mac>) -> Option<Vec<u8>> {
    ask(link, None, target, to)
}

fn ask(link: &Link, from: Option<IpAddr>, target: IpAddr, to: Option<Mac>) -> Option<Vec<u8>> {
    match target {
        IpAddr::V4(address) => {
            let own = if let Some(IpAddr::V4(own)) = from { own } else { Ipv4Addr::UNSPECIFIED };
            let (to, kind) = (to.unwrap_or(Mac::BROADCAST), ArpOperations::Request);
            Some(arp(link, to, kind, (link.mac, own), (Mac::ZERO, address)))
        }
        IpAddr::V6(address) => {
            let to = to.map_or_else(|| multicast(solicited_node(address)), |mac| (mac, address));
            ndp(link, to, Icmpv6Types::NeighborSolicit, 0, address, link.mac)
        }
    }
}

/// The group to which solicitations for `address` go (RFC 4291 section 2.7.1).
pub(crate) fn solicited_node(address: Ipv6Addr) -> Ipv6Addr {
    let prefix = Ipv6Addr::new(0xff02, 0, 0, 0, 0, 1, 0xff00, 0);
    Ipv6Addr::from_bits(prefix.to_bits() | (address.to_bits() & 0xff_ffff))
}

/// RFC 2464 section 7.
fn multicast(group: Ipv6Addr) -> (Mac, Ipv6Addr) {
    let [.., a, b, c, d] = group.octets();
    (Mac([0x33, 0x33, a, b, c, d]), group)
}

fn arp(
    link: &Link,
    to: Mac,
    operation: ArpOperation,
    sender: (Mac, Ipv4Addr),
    target: (Mac, Ipv4Addr),
) -> Vec<u8> {
    let mut frame = ethernet(link, to, EtherTypes::Arp, SHORTEST_PAYLOAD);
    let mut arp = MutableArpPacket::new(&mut frame[ETHERNET_LENGTH..]).expect(SIZED);
    arp.set_hardware_type(ArpHardwareTypes::Ethernet);
    arp.set_protocol_type(EtherTypes::Ipv4);
    arp.set_hw_addr_len(6);
    arp.set_proto_addr_len(4);
    arp.set_operation(operation);
    arp.set_sender_hw_addr(sender.0.0.into());
    arp.set_sender_proto_addr(sender.1.octets().into());
    arp.set_target_hw_addr(target.0.0.into());
    arp.set_target_proto_addr(target.1.octets().into());
    frame
}

fn ndp(
    link: &Link,
    (to, destination): (Mac, Ipv6Addr),
    kind: Icmpv6Type,
    flags: u8,
    target: Ipv6Addr,
    option_mac: Mac,
) -> Option<Vec<u8>> {
    let source = link.link_local()?;
    let length = NDP_LENGTH + 8;
    let mut frame = ethernet(link, to, EtherTypes::Ipv6, IPV6_LENGTH + length);
    let (header, body) = frame[ETHERNET_LENGTH..].split_at_mut(IPV6_LENGTH);

    let mut ip = MutableIpv6Packet::new(header).expect(SIZED);
    ip.set_version(6);
    ip.set_payload_length(length as u16);
    ip.set_next_header(IpNextHeaderProtocols::Icmpv6);
    ip.set_hop_limit(255);
    ip.set_source(source.octets().into());
    ip.set_destination(destination.octets().into());

    let option = match kind {
        Icmpv6Types::NeighborSolicit => NdpOptionTypes::SourceLLAddr,
        _ => NdpOptionTypes::TargetLLAddr,
    };
    body[NDP_LENGTH..][..2].copy_from_slice(&[option.0, 1]);
    body[NDP_LENGTH + 2..].copy_from_slice(&option_mac.0);
    let mut message = MutableNeighborAdvertPacket::new(body).expect(SIZED);
    message.set_icmpv6_type(kind);
    message.set_flags(flags);
    message.set_target_addr(target.octets().into());
    message.set_checksum(checksum(message.packet(), source, destination));
    Some(frame)
}

fn ethernet(link: &Link, to: Mac, ether_type: EtherType, payload_length: usize) -> Vec<u8> {
    let mut frame = vec![0; ETHERNET_LENGTH + payload_length];
    let mut header = MutableEthernetPacket::new(&mut frame).expect(SIZED);
    header.set_destination(to.0.into());
    header.set_source(link.mac.0.into());
    header.set_ethertype(ether_type);
    frame
}

fn checksum(body: &[u8], source: Ipv6Addr, destination: Ipv6Addr) -> u16 {
    let (source, destination) = (source.octets().into(), destination.octets().into());
    util::ipv6_checksum(body, 1, &[], &source, &destination, IpNextHeaderProtocols::Icmpv6)
}

const ALL_NODES: Ipv6Addr = Ipv6Addr::new(0xff02, 0, 0, 0, 0, 0, 0, 1);
const ETHERNET_LENGTH: usize = 14;
const SHORTEST_PAYLOAD: usize = 46;
const IPV6_LENGTH: usize = 40;
const NDP_LENGTH: usize = 24;
const SIZED: &str = "the buffer was sized for the packet";

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::link_of;

    const BODY: usize = ETHERNET_LENGTH + IPV6_LENGTH;
    const HOLDER: Mac = Mac([2, 0, 0, 0, 9, 9]);

    fn host(number: u8) -> Link {
        link_of(number, &[&format!("192.0.2.{number}/24"), &format!("fe80::{number}/64")])
    }

    fn address(text: &str) -> IpAddr {
        text.parse().unwrap()
    }

    /// A solicitation for 2001:db8::80, edited and then given a right length and checksum.
    fn solicitation(edit: impl FnOnce(&mut Vec<u8>)) -> Vec<u8> {
        let mut frame = question(&host(1), address("2001:db8::80"), None).unwrap();
        edit(&mut frame);
        let length = (frame.len() - BODY) as u16;
        let mut ip = MutableIpv6Packet::new(&mut frame[ETHERNET_LENGTH..]).unwrap();
        ip.set_payload_length(length);
        let (source, destination) =
            (ip.get_source().octets().into(), ip.get_destination().octets().into());
        let sum = checksum(&frame[BODY..], source, destination);
        frame[BODY + 2..][..2].copy_from_slice(&sum.to_be_bytes());
        frame
    }

    #[test]
    fn a_stand_in_names_the_holder_but_sends_as_itself() {
        for target in ["192.0.2.80", "2001:db8::80"].map(address) {
            let asked =
                parse(&question(&host(1), target, None).unwrap()).unwrap().question.unwrap();
            let reply = answer(&host(2), asked, HOLDER).unwrap();
            assert_eq!(reply[..12], [host(1).mac.0, host(2).mac.0].concat());
            assert_eq!(
                parse(&reply),
                Some(Frame { question: None, assertion: Some((target, HOLDER)), is_reply: true })
            );
            assert_eq!(parse(&reply).unwrap().announcement(), None);
        }
    }

    #[test]
    fn announcements_assert_and_do_not_ask() {
        for target in ["192.0.2.80", "2001:db8::80"].map(address) {
            let expected =
                Frame { question: None, assertion: Some((target, host(1).mac)), is_reply: false };
            for form in [Form::Request, Form::Reply] {
                assert_eq!(parse(&announcement(&host(1), target, form).unwrap()), Some(expected));
            }
        }
        let reply = announcement(&host(1), address("192.0.2.80"), Form::Reply).unwrap();
        assert_eq!(reply[32..38], host(1).mac.0, "the target's MAC");
    }

    #[test]
    fn only_the_holder_s_advertisement_overrides_a_cached_mac() {
        let asked = parse(&solicitation(|_| ())).unwrap().question.unwrap();
        let overrides = |mac| {
            answer(&host(2), asked, mac).unwrap()[BODY + 4] & NeighborAdvertFlags::Override != 0
        };
        assert_eq!([host(2).mac, HOLDER].map(overrides), [true, false]);
    }

    #[test]
    fn a_solicitation_without_its_option_is_answered_to_the_ethernet_source() {
        let frame = solicitation(|frame| frame.truncate(BODY + NDP_LENGTH));
        assert_eq!(parse(&frame).unwrap().question.unwrap().asker_mac, host(1).mac);
    }

    #[test]
    fn duplicate_detection_is_answered_to_all_nodes_as_unsolicited() {
        let frame = solicitation(|frame| {
            frame.truncate(BODY + NDP_LENGTH);
            frame[22..38].fill(0);
        });
        let reply = answer(&host(2), parse(&frame).unwrap().question.unwrap(), HOLDER).unwrap();
        assert_eq!(reply[..6], [0x33, 0x33, 0, 0, 0, 1]);
        assert_eq!(reply[BODY + 4], 0);
    }

    #[test]
    fn invalid_solicitations_are_dropped() {
        assert_eq!(parse(&solicitation(|frame| frame[21] = 254)), None, "came through a router");
        assert_eq!(parse(&solicitation(|frame| frame[BODY + 1] = 1)), None, "code");
        assert_eq!(parse(&solicitation(|frame| frame[BODY + 25] = 0)), None, "empty option");
        assert_eq!(parse(&solicitation(|frame| frame[BODY + 25] = 32)), None, "overlong option");
        assert_eq!(parse(&solicitation(|frame| frame[22..38].fill(0))), None, "option from ::");
        let mut corrupt = solicitation(|_| ());
        corrupt[BODY + 23] ^= 1;
        assert_eq!(parse(&corrupt), None, "checksum");
    }

    proptest! {
        #[test]
        fn no_options_or_truncation_panic(options: Vec<u8>, length in 0..200usize) {
            let frame = solicitation(|frame| frame.extend(options));
            let whole = length >= frame.len();
            prop_assert!(parse(&frame[..length.min(frame.len())]).is_none() || whole);
        }
    }
}
