//! The kernel's interface to nftables, as in `linux/netfilter/nf_tables.h`.
//!
//! It is spoken directly because hosts in the proxy modes need not have the `nft` program.

use std::io::{self, Read};

use lodestone_crds::Family;
use socket2::{Socket, Type};

use super::rules::{Chain, Field, Set, Step, Table};

/// A number that rises with each change to any table of this host.
pub(super) fn generation() -> io::Result<u32> {
    let reply = exchange(&message(NFT_MSG_GETGEN, 0, 0, &[]))?;
    // NFTA_GEN_ID comes first.
    let id = reply.get(HEADERS + 4..).and_then(<[u8]>::first_chunk);
    id.copied().map(u32::from_be_bytes).ok_or(io::ErrorKind::InvalidData.into())
}

/// Puts `tables` in the place of those that have this name, in one transaction.
pub(super) fn replace(name: &str, tables: &[Table]) -> io::Result<()> {
    let mut batch = message(NFNL_MSG_BATCH_BEGIN, 0, 0, &[]);
    for table in tables {
        let family = if table.family == Family::V4 { NFPROTO_IPV4 } else { NFPROTO_IPV6 };
        // Every kind of message has the table's name as its first attribute.
        let mut add = |kind, attributes: &[Vec<u8>]| {
            let body = [text(1, name), attributes.concat()].concat();
            let flags = if kind == NFT_MSG_DELTABLE { 0 } else { NLM_F_CREATE | NLM_F_APPEND };
            batch.extend(message(kind, flags, family, &body));
        };
        // Declaring the table first lets it be deleted whether or not it exists.
        for kind in [NFT_MSG_NEWTABLE, NFT_MSG_DELTABLE, NFT_MSG_NEWTABLE] {
            add(kind, &[]);
        }
        for (id, Set { name, key, elements }) in (1..).zip(&table.sets) {
            let kind = key.iter().fold(0, |all, field| all << 6 | field.data_type());
            let length = key.iter().map(|field| field.words() * 4).sum();
            add(
                NFT_MSG_NEWSET,
                &[text(2, name), number(4, kind), number(5, length), number(10, id)],
            );
            // An attribute holds at most 64 KiB.
            for elements in elements.chunks(1000) {
                let list: Vec<_> = elements.iter().map(|it| nested(1, &[value(1, it)])).collect();
                add(NFT_MSG_NEWSETELEM, &[text(2, name), nested(3, &list)]);
            }
        }
        for Chain { name, hook, rules } in &table.chains {
            let hook = nested(4, &[number(1, *hook), number(2, PRIORITY)]);
            add(NFT_MSG_NEWCHAIN, &[text(3, name), hook, text(7, "filter")]);
            for rule in rules {
                let steps: Vec<_> = rule.iter().flat_map(expressions).collect();
                add(NFT_MSG_NEWRULE, &[text(2, name), nested(4, &steps)]);
            }
        }
    }
    batch.extend(message(NFNL_MSG_BATCH_END, 0, 0, &[]));
    exchange(&batch).map(drop)
}

fn expressions(step: &Step) -> Vec<Vec<u8>> {
    let compare = |operator, bytes: &[u8]| {
        expression("cmp", &[number(1, REGISTER), number(2, operator), value(3, bytes)])
    };
    let immediate = |register, data| expression("immediate", &[number(1, register), data]);
    let verdict = |code| vec![immediate(0, nested(2, &[nested(2, &[number(1, code)])]))];
    match step {
        Step::Is(field, bytes) => vec![load(*field, REGISTER), compare(NFT_CMP_EQ, bytes)],
        Step::IsNot(field, bytes) => vec![load(*field, REGISTER), compare(NFT_CMP_NEQ, bytes)],
        &Step::BitsAreNot { field, mask, bits } => {
            let registers = [number(1, REGISTER), number(2, REGISTER), number(3, 1)].concat();
            let masked = expression("bitwise", &[registers, value(4, &[mask]), value(5, &[0])]);
            vec![load(field, REGISTER), masked, compare(NFT_CMP_NEQ, &[bits])]
        }
        Step::In(set, key) | Step::NotIn(set, key) => {
            let (mut all, mut register) = (Vec::new(), REGISTER);
            for field in key {
                all.push(load(*field, register));
                register += field.words();
            }
            let inverted = number(5, matches!(step, Step::NotIn(..)).into());
            all.push(expression("lookup", &[text(1, set), number(2, REGISTER), inverted]));
            all
        }
        &Step::Write { offset, bytes, checksum } => {
            let mut place =
                vec![number(5, REGISTER), number(2, 1), number(3, offset), number(4, 2)];
            place.extend(checksum.into_iter().flat_map(|at| [number(6, 1), number(7, at)]));
            vec![immediate(REGISTER, value(2, &bytes)), expression("payload", &place)]
        }
        Step::Drop => verdict(0),
        Step::Accept => verdict(1),
    }
}

fn load(field: Field, register: u32) -> Vec<u8> {
    let target = number(1, register);
    let payload = |base, offset, length| {
        expression(
            "payload",
            &[number(1, register), number(2, base), number(3, offset), number(4, length)],
        )
    };
    match field {
        Field::Protocol => expression("meta", &[target, number(2, NFT_META_L4PROTO)]),
        Field::Network { offset, length } => payload(1, offset, length),
        Field::Transport { offset, length } => payload(2, offset, length),
        Field::FirstDestination(family) => {
            let key = if family == Family::V4 { NFT_CT_DST_IP } else { NFT_CT_DST_IP6 };
            expression("ct", &[target, number(2, key), attribute(3, &[0])])
        }
    }
}

impl Field {
    /// How many 32-bit registers it fills.
    fn words(self) -> u32 {
        match self {
            Self::Protocol | Self::FirstDestination(Family::V4) => 1,
            Self::FirstDestination(Family::V6) => 4,
            Self::Network { length, .. } | Self::Transport { length, .. } => length.div_ceil(4),
        }
    }

    /// How `nft list` shows it in a set: as a protocol, a port, or an address of either family.
    fn data_type(self) -> u32 {
        match self {
            Self::Protocol => 12,
            Self::Transport { .. } => 13,
            _ if self.words() == 1 => 7,
            _ => 8,
        }
    }
}

/// Sends a request, and returns the first reply, if any. A batch that succeeds gets none.
fn exchange(request: &[u8]) -> io::Result<Vec<u8>> {
    let mut socket = Socket::new(AF_NETLINK.into(), Type::DGRAM, Some(NETLINK_NETFILTER.into()))?;
    #[cfg(target_os = "linux")]
    {
        use nix::sys::socket::{setsockopt, sockopt::SndBufForce};
        // A batch must go in one piece. A container may not exceed the limit, and seldom needs to.
        let size = request.len() + 4096;
        setsockopt(&socket, SndBufForce, &size).or_else(|_| socket.set_send_buffer_size(size))?;
    }
    socket.set_nonblocking(true)?;
    // The kernel has done the work, and replied, by the time that this returns.
    socket.send(request)?;
    let mut reply = vec![0; 4096];
    match socket.read(&mut reply) {
        Err(error) if error.kind() == io::ErrorKind::WouldBlock => Ok(Vec::new()),
        Err(error) => Err(error),
        Ok(_) if reply[4..6] == NLMSG_ERROR.to_ne_bytes() => {
            let code = i32::from_ne_bytes([reply[16], reply[17], reply[18], reply[19]]);
            Err(io::Error::from_raw_os_error(-code))
        }
        Ok(_) => Ok(reply),
    }
}

/// A `nlmsghdr`, a `nfgenmsg` and the body.
fn message(kind: u16, flags: u16, family: u8, body: &[u8]) -> Vec<u8> {
    let length = ((HEADERS + body.len()) as u32).to_ne_bytes();
    let (kind, flags) = (kind.to_ne_bytes(), (NLM_F_REQUEST | flags).to_ne_bytes());
    [&length[..], &kind, &flags, &[0; 8], &[family, 0], &SUBSYSTEM.to_be_bytes(), body].concat()
}

fn attribute(kind: u16, body: &[u8]) -> Vec<u8> {
    let mut bytes = [&(4 + body.len() as u16).to_ne_bytes(), &kind.to_ne_bytes(), body].concat();
    bytes.resize(bytes.len().next_multiple_of(4), 0);
    bytes
}

fn nested(kind: u16, attributes: &[Vec<u8>]) -> Vec<u8> {
    attribute(kind | NLA_F_NESTED, &attributes.concat())
}

fn expression(name: &str, attributes: &[Vec<u8>]) -> Vec<u8> {
    nested(1, &[text(1, name), nested(2, attributes)])
}

fn value(kind: u16, bytes: &[u8]) -> Vec<u8> {
    nested(kind, &[attribute(1, bytes)])
}

fn number(kind: u16, number: u32) -> Vec<u8> {
    attribute(kind, &number.to_be_bytes())
}

fn text(kind: u16, text: &str) -> Vec<u8> {
    attribute(kind, &[text.as_bytes(), &[0]].concat())
}

/// After IPVS, at 98, has taken the packets of its virtual servers.
const PRIORITY: u32 = 200;
/// The first of the 32-bit registers.
const REGISTER: u32 = 8;
const HEADERS: usize = 20;

const AF_NETLINK: i32 = 16;
const NETLINK_NETFILTER: i32 = 12;
const NLMSG_ERROR: u16 = 2;
const NLM_F_REQUEST: u16 = 1;
const NLM_F_CREATE: u16 = 0x400;
const NLM_F_APPEND: u16 = 0x800;
const NLA_F_NESTED: u16 = 0x8000;
const NFNL_MSG_BATCH_BEGIN: u16 = 16;
const NFNL_MSG_BATCH_END: u16 = 17;
const NFPROTO_IPV4: u8 = 2;
const NFPROTO_IPV6: u8 = 10;
const SUBSYSTEM: u16 = 10;
const NFT_MSG_NEWTABLE: u16 = SUBSYSTEM << 8;
const NFT_MSG_DELTABLE: u16 = SUBSYSTEM << 8 | 2;
const NFT_MSG_NEWCHAIN: u16 = SUBSYSTEM << 8 | 3;
const NFT_MSG_NEWRULE: u16 = SUBSYSTEM << 8 | 6;
const NFT_MSG_NEWSET: u16 = SUBSYSTEM << 8 | 9;
const NFT_MSG_NEWSETELEM: u16 = SUBSYSTEM << 8 | 12;
const NFT_MSG_GETGEN: u16 = SUBSYSTEM << 8 | 16;
const NFT_CMP_EQ: u32 = 0;
const NFT_CMP_NEQ: u32 = 1;
const NFT_META_L4PROTO: u32 = 16;
const NFT_CT_DST_IP: u32 = 20;
const NFT_CT_DST_IP6: u32 = 22;
