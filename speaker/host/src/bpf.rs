//! Classic BPF programs, so that the kernel drops what a socket has no use for.

use std::ops::RangeInclusive;

use libc::{
    BPF_ABS, BPF_B, BPF_H, BPF_IND, BPF_JA, BPF_JGE, BPF_JGT, BPF_JMP, BPF_LD, BPF_LDX, BPF_MSH,
    BPF_RET, BPF_W, SKF_AD_IFINDEX, SKF_AD_OFF, SKF_AD_PKTTYPE, SKF_NET_OFF,
};
use socket2::SockFilter;

/// A number in or about a packet. A packet too short to have it is dropped.
#[derive(Clone, Copy, Debug)]
pub enum Field {
    /// Eight bits, at an offset from the first header that the socket sees.
    Byte(u32),
    /// Sixteen bits.
    Half(u32),
    /// Thirty-two bits.
    Word(u32),
    /// Eight bits of the IP header, whether or not the socket sees it.
    IpByte(u32),
    /// Sixteen bits, at an offset from the end of the IPv4 header that the packet begins with.
    HalfAfterIpv4(u32),
    /// The index of the interface that the packet is for.
    Interface,
    /// `PACKET_HOST`, `PACKET_BROADCAST` and so on, of packet(7).
    PacketType,
}

/// Rules that are tried in turn, until one passes or drops the packet.
#[derive(Default)]
#[must_use]
pub struct Filter(Vec<SockFilter>);

impl Filter {
    /// A filter with no rules yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Drops the packet unless the field has this value.
    pub fn require(self, field: Field, value: u32) -> Self {
        self.require_within(field, value..=value)
    }

    /// Drops the packet unless the field is in the range.
    pub fn require_within(mut self, field: Field, range: RangeInclusive<u32>) -> Self {
        self.0.extend(load(field));
        let (first, last) = range.into_inner();
        self.0.extend([jump(BPF_JGT, last, 1, 0), jump(BPF_JGE, first, 1, 0), DROP]);
        self
    }

    /// Passes the packet if both fields have their values.
    pub fn pass_if_both(mut self, first: (Field, u32), second: (Field, u32)) -> Self {
        let rest = Self::new().pass_within(second.0, &[second.1..=second.1]).0;
        self.0.extend(load(first.0));
        self.0.push(jump(libc::BPF_JEQ, first.1, 0, rest.len() as u8));
        self.0.extend(rest);
        self
    }

    /// Passes the packet if the field is in one of the ranges, which must ascend.
    pub fn pass_within(mut self, field: Field, ranges: &[RangeInclusive<u32>]) -> Self {
        self.0.extend(load(field));
        for (position, range) in ranges.iter().enumerate() {
            let past_the_rest = jump(BPF_JA, 4 * (ranges.len() - position - 1) as u32, 0, 0);
            let (above, within) =
                (jump(BPF_JGT, *range.end(), 3, 0), jump(BPF_JGE, *range.start(), 0, 1));
            self.0.extend([above, within, PASS, past_the_rest]);
        }
        self
    }

    /// The program, which passes what no rule has dropped.
    pub fn or_pass(mut self) -> Vec<SockFilter> {
        self.0.push(PASS);
        self.0
    }

    /// The program, which drops what no rule has passed.
    pub fn or_drop(mut self) -> Vec<SockFilter> {
        self.0.push(DROP);
        self.0
    }
}

fn load(field: Field) -> Vec<SockFilter> {
    let instruction = |code: u32, operand| SockFilter::new(code as u16, 0, 0, operand);
    let absolute = |size, offset| vec![instruction(BPF_LD | BPF_ABS | size, offset)];
    match field {
        Field::Byte(offset) => absolute(BPF_B, offset),
        Field::Half(offset) => absolute(BPF_H, offset),
        Field::Word(offset) => absolute(BPF_W, offset),
        Field::IpByte(offset) => absolute(BPF_B, SKF_NET_OFF.cast_unsigned() + offset),
        Field::HalfAfterIpv4(offset) => vec![
            instruction(BPF_LDX | BPF_MSH | BPF_B, 0),
            instruction(BPF_LD | BPF_IND | BPF_H, offset),
        ],
        Field::Interface => absolute(BPF_W, (SKF_AD_OFF + SKF_AD_IFINDEX).cast_unsigned()),
        Field::PacketType => absolute(BPF_W, (SKF_AD_OFF + SKF_AD_PKTTYPE).cast_unsigned()),
    }
}

fn jump(test: u32, value: u32, if_true: u8, if_false: u8) -> SockFilter {
    SockFilter::new((BPF_JMP | test) as u16, if_true, if_false, value)
}

const DROP: SockFilter = SockFilter::new(BPF_RET as u16, 0, 0, 0);
const PASS: SockFilter = SockFilter::new(BPF_RET as u16, 0, 0, u32::MAX);

#[cfg(test)]
mod tests {
    use socket2::{Domain, Socket, Type};

    use super::*;

    /// The packets that the kernel lets through the program.
    fn passed<const N: usize>(program: &[SockFilter], packets: &[[u8; N]]) -> Vec<[u8; N]> {
        let (sender, receiver) = Socket::pair(Domain::UNIX, Type::DGRAM, None).unwrap();
        receiver.attach_filter(program).unwrap();
        receiver.set_nonblocking(true).unwrap();
        let arrives = |packet: &[u8; N]| {
            sender.send(packet).unwrap();
            std::io::Read::read(&mut &receiver, &mut [0; N]).is_ok()
        };
        packets.iter().copied().filter(arrives).collect()
    }

    #[test]
    fn rules_apply_in_turn() {
        let program = Filter::new()
            .require_within(Field::Byte(0), 1..=2)
            .pass_if_both((Field::Byte(0), 2), (Field::Byte(1), 9))
            .pass_within(Field::Byte(1), &[1..=2, 5..=5])
            .or_drop();
        let packets = Vec::from_iter((0..4).flat_map(|a| (0..11).map(move |b| [a, b])));
        let expected = [[1, 1], [1, 2], [1, 5], [2, 1], [2, 2], [2, 5], [2, 9]];
        assert_eq!(passed(&program, &packets), expected);
    }

    #[test]
    fn ipv4_options_are_stepped_over() {
        let program = Filter::new().require(Field::HalfAfterIpv4(0), 7).or_pass();
        let packet = |words: u8, at: usize| {
            let mut packet = [0; 28];
            (packet[0], packet[at + 1]) = (0x40 | words, 7);
            packet
        };
        let packets = [packet(5, 20), packet(6, 24), packet(6, 20)];
        assert_eq!(passed(&program, &packets), packets[..2]);
    }
}
