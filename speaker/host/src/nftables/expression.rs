//! The steps of a rule as the kernel's expressions, as in `linux/netfilter/nf_tables.h`.

use super::message::{attribute, nested, number, text, value};
use super::{Family, Field, Mark, NextHop, Step, octets};

pub(super) fn expressions(step: &Step, family: Family) -> Vec<Vec<u8>> {
    let test = |field, operator, bytes: &[u8]| {
        [load(&[field], family), vec![compare(operator, bytes)]].concat()
    };
    let test_bits = |field, mask: &[u8], operator, bits: &[u8]| {
        let place = [number(1, FIRST), number(2, FIRST), number(3, mask.len() as u32)].concat();
        let masked = expression("bitwise", &[place, value(4, mask), value(5, &zeros(mask))]);
        [load(&[field], family), vec![masked, compare(operator, bits)]].concat()
    };
    let with_key = |key, rest: &[Vec<u8>]| [&load(key, family), rest].concat();
    let lookup = |set, more| expression("lookup", &[text(1, set), number(2, FIRST), more]);
    match step {
        Step::Is(field, bytes) => test(*field, NFT_CMP_EQ, bytes),
        Step::IsNot(field, bytes) => test(*field, NFT_CMP_NEQ, bytes),
        Step::Exceeds(field, bytes) => test(*field, NFT_CMP_GT, bytes),
        Step::HasAny(field, mask) => test_bits(*field, mask, NFT_CMP_NEQ, &zeros(mask)),
        Step::HasNone(field, mask) => test_bits(*field, mask, NFT_CMP_EQ, &zeros(mask)),
        &Step::BitsAreNot { field, mask, bits } => test_bits(field, &[mask], NFT_CMP_NEQ, &[bits]),
        &Step::HasMark(field, Mark { bits, mask }) => {
            test_bits(field, &mask.to_ne_bytes(), NFT_CMP_EQ, &bits.to_ne_bytes())
        }
        &Step::SetMark(field, Mark { bits, mask }) => {
            let place = [number(1, FIRST), number(2, FIRST), number(3, 4)].concat();
            let change = [place, value(4, &(!mask).to_ne_bytes()), value(5, &bits.to_ne_bytes())];
            let store = match field {
                Field::ConnectionMark => {
                    expression("ct", &[number(2, NFT_CT_MARK), number(4, FIRST)])
                }
                _ => expression("meta", &[number(2, NFT_META_MARK), number(3, FIRST)]),
            };
            [load(&[field], family), vec![expression("bitwise", &change), store]].concat()
        }
        Step::In(set, key) => with_key(key, &[lookup(set, number(5, 0))]),
        Step::NotIn(set, key) => with_key(key, &[lookup(set, number(5, NFT_LOOKUP_F_INV))]),
        // A miss ends the rule. The value goes unused: nft cannot load its listing of a comparison.
        Step::IsMapped(map, key) => with_key(key, &[lookup(map, number(3, FIRST))]),
        &Step::Limit(rate) => {
            let long = |kind, number: u32| attribute(kind, &u64::from(number).to_be_bytes());
            vec![expression("limit", &[long(1, rate), long(2, 1), number(3, rate)])]
        }
        &Step::OneIn(count) => {
            let random = [number(1, FIRST), number(2, count), number(3, NFT_NG_RANDOM)];
            vec![expression("numgen", &random), compare(NFT_CMP_EQ, &[0; 4])]
        }
        Step::Remember(set, key, address) => {
            let mut update = vec![text(1, set), number(3, NFT_DYNSET_OP_UPDATE), number(4, FIRST)];
            update.extend(address.map(|_| number(5, LAST)));
            let address = address.map(|address| immediate(LAST, &octets(address)));
            with_key(
                key,
                &Vec::from_iter(address.into_iter().chain([expression("dynset", &update)])),
            )
        }
        Step::Write { offset, bytes, checksum } => {
            let length = number(4, bytes.len() as u32);
            let mut place = vec![number(5, FIRST), number(2, NETWORK), number(3, *offset), length];
            place.extend(checksum.iter().flat_map(|&at| [number(6, 1), number(7, at)]));
            vec![immediate(FIRST, bytes), expression("payload", &place)]
        }
        Step::InvertDestinationPort => {
            let place = [number(1, FIRST), number(2, FIRST), number(3, 2)].concat();
            let invert =
                expression("bitwise", &[place, value(4, &[0xff; 2]), value(5, &[0xff; 2])]);
            let port = [number(5, FIRST), number(2, TRANSPORT), number(3, 2), number(4, 2)];
            with_key(&[Field::DESTINATION_PORT], &[invert, expression("payload", &port)])
        }
        Step::Copy(next_hop, link) => {
            let address = match next_hop {
                NextHop::Fixed(address) => vec![immediate(FIRST, &octets(*address))],
                NextHop::Mapped(set, key) => with_key(key, &[lookup(set, number(3, FIRST))]),
            };
            let copy = expression("dup", &[number(1, FIRST), number(2, LAST)]);
            [address, vec![immediate(LAST, &link.to_ne_bytes()), copy]].concat()
        }
        Step::Log(group) => vec![expression("log", &[attribute(1, &group.to_be_bytes())])],
        Step::Redirect(None) => vec![expression("redir", &[])],
        Step::Redirect(Some(address)) => {
            let nat =
                [number(1, NFT_NAT_DNAT), number(2, family.number().into()), number(3, FIRST)];
            vec![immediate(FIRST, &octets(*address)), expression("nat", &nat)]
        }
        Step::Reset => vec![expression("reject", &[number(1, NFT_REJECT_TCP_RST)])],
        Step::Refuse => {
            let port_unreachable = if family == Family::V4 { 3 } else { 4 };
            vec![expression("reject", &[number(1, 0), attribute(2, &[port_unreachable])])]
        }
        Step::Jump(chain) => verdict(NFT_JUMP, Some(chain)),
        Step::Goto(chain) => verdict(NFT_GOTO, Some(chain)),
        Step::Drop => verdict(0, None),
        Step::Accept => verdict(1, None),
    }
}

/// Puts the fields one after the other, from the first register on.
fn load(fields: &[Field], family: Family) -> Vec<Vec<u8>> {
    let (mut all, mut register) = (Vec::new(), FIRST);
    for &field in fields {
        let target = number(1, register);
        let meta = |key| expression("meta", &[target.clone(), number(2, key)]);
        let ct = |key, more| expression("ct", &[target.clone(), number(2, key), more]);
        let payload = |base, offset| {
            let place = [number(2, base), number(3, offset), number(4, field.length(family))];
            expression("payload", &[target.clone(), place.concat()])
        };
        let either = |v4, v6| if family == Family::V4 { v4 } else { v6 };
        all.push(match field {
            Field::EtherType => meta(NFT_META_PROTOCOL),
            Field::Protocol => meta(NFT_META_L4PROTO),
            Field::InLink => meta(NFT_META_IIF),
            Field::InLinkType => meta(NFT_META_IIFTYPE),
            Field::OutLink => meta(NFT_META_OIF),
            Field::SourceMac => payload(LINK, 6),
            Field::Source => payload(NETWORK, either(12, 8)),
            Field::Destination => payload(NETWORK, either(16, 24)),
            Field::Network { offset, .. } => payload(NETWORK, offset),
            Field::Transport { offset, .. } => payload(TRANSPORT, offset),
            Field::State => ct(NFT_CT_STATE, Vec::new()),
            Field::Status => ct(NFT_CT_STATUS, Vec::new()),
            Field::Direction => ct(NFT_CT_DIRECTION, Vec::new()),
            Field::Mark => meta(NFT_META_MARK),
            Field::ConnectionMark => ct(NFT_CT_MARK, Vec::new()),
            Field::RouteLink => {
                let question = [number(2, NFT_FIB_RESULT_OIF), number(3, NFTA_FIB_F_DADDR)];
                expression("fib", &[target.clone(), question.concat()])
            }
            Field::FirstDestination => {
                ct(either(NFT_CT_DST_IP, NFT_CT_DST_IP6), attribute(3, &[0]))
            }
        });
        register += field.length(family).div_ceil(4);
    }
    all
}

impl Field {
    /// In bytes.
    pub(super) fn length(self, family: Family) -> u32 {
        match self {
            Self::Protocol | Self::Direction => 1,
            Self::Mark | Self::ConnectionMark | Self::RouteLink => 4,
            Self::InLink | Self::OutLink | Self::State | Self::Status => 4,
            Self::EtherType | Self::InLinkType => 2,
            Self::SourceMac => 6,
            Self::Source | Self::Destination | Self::FirstDestination => {
                if family == Family::V4 {
                    4
                } else {
                    16
                }
            }
            Self::Network { length, .. } | Self::Transport { length, .. } => length,
        }
    }

    /// The type by which `nft list` shows it in a set.
    pub(super) fn data_type(self, family: Family) -> u32 {
        match self {
            Self::Network { .. } => 4,
            Self::Source | Self::Destination | Self::FirstDestination => {
                if family == Family::V4 {
                    7
                } else {
                    8
                }
            }
            Self::SourceMac => 9,
            Self::EtherType => 10,
            Self::Protocol => 12,
            Self::Transport { .. } => 13,
            Self::InLinkType => 21,
            Self::Mark | Self::ConnectionMark => 19,
            Self::InLink | Self::OutLink | Self::RouteLink => 20,
            Self::State => 26,
            Self::Direction => 27,
            Self::Status => 28,
        }
    }
}

fn expression(name: &str, attributes: &[Vec<u8>]) -> Vec<u8> {
    nested(1, &[text(1, name), nested(2, attributes)])
}

fn compare(operator: u32, bytes: &[u8]) -> Vec<u8> {
    expression("cmp", &[number(1, FIRST), number(2, operator), value(3, bytes)])
}

fn immediate(register: u32, bytes: &[u8]) -> Vec<u8> {
    expression("immediate", &[number(1, register), value(2, bytes)])
}

fn verdict(code: i32, chain: Option<&str>) -> Vec<Vec<u8>> {
    let verdict =
        [number(1, code.cast_unsigned()), chain.map(|it| text(2, it)).unwrap_or_default()];
    vec![expression("immediate", &[number(1, 0), nested(2, &[nested(2, &verdict)])])]
}

fn zeros(like: &[u8]) -> Vec<u8> {
    vec![0; like.len()]
}

/// The first of the sixteen 32-bit registers.
const FIRST: u32 = 8;
/// The last four of them, which no key reaches.
const LAST: u32 = 20;

const LINK: u32 = 0;
const NETWORK: u32 = 1;
const TRANSPORT: u32 = 2;
const NFT_JUMP: i32 = -3;
const NFT_GOTO: i32 = -4;
const NFT_CMP_EQ: u32 = 0;
const NFT_CMP_NEQ: u32 = 1;
const NFT_CMP_GT: u32 = 4;
const NFT_LOOKUP_F_INV: u32 = 1;
const NFT_NAT_DNAT: u32 = 1;
const NFT_NG_RANDOM: u32 = 1;
const NFT_DYNSET_OP_UPDATE: u32 = 1;
const NFT_REJECT_TCP_RST: u32 = 1;
const NFT_FIB_RESULT_OIF: u32 = 1;
const NFTA_FIB_F_DADDR: u32 = 2;
const NFT_META_PROTOCOL: u32 = 1;
const NFT_META_MARK: u32 = 3;
const NFT_META_IIF: u32 = 4;
const NFT_META_OIF: u32 = 5;
const NFT_META_IIFTYPE: u32 = 8;
const NFT_META_L4PROTO: u32 = 16;
const NFT_CT_STATE: u32 = 0;
const NFT_CT_DIRECTION: u32 = 1;
const NFT_CT_STATUS: u32 = 2;
const NFT_CT_MARK: u32 = 3;
const NFT_CT_DST_IP: u32 = 20;
const NFT_CT_DST_IP6: u32 = 22;
