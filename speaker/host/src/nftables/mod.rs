//! Tables of nftables as plain data, and a [`Writer`] that keeps the kernel's equal to them.
//!
//! Netlink is spoken directly, because neither the image nor an edge host has the `nft` program.

mod batch;
mod conntrack;
mod expression;
#[cfg(target_os = "linux")]
mod log;
pub(crate) mod message;
mod writer;

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::net::IpAddr;
use std::time::Duration;

pub use self::conntrack::Attempt;
#[cfg(target_os = "linux")]
pub use self::log::{Log, Logged};
pub use self::writer::{Edit, Writer};

/// The family of a table. `inet` is left out, since it cannot copy a packet.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Family {
    V4,
    V6,
}

impl Family {
    pub const ALL: [Self; 2] = [Self::V4, Self::V6];

    pub fn of(address: IpAddr) -> Self {
        if address.is_ipv4() { Self::V4 } else { Self::V6 }
    }

    /// Its `NFPROTO_` constant.
    fn number(self) -> u8 {
        if self == Self::V4 { 2 } else { 10 }
    }

    pub fn ether_type(self) -> u16 {
        if self == Self::V4 { 0x0800 } else { 0x86dd }
    }

    /// The protocol number of its ICMP.
    pub fn icmp(self) -> u8 {
        if self == Self::V4 { 1 } else { 58 }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Table {
    pub family: Family,
    pub sets: Vec<Set>,
    pub chains: Vec<Chain>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Set {
    pub name: &'static str,
    pub key: Vec<Field>,
    pub content: Content,
}

/// Where a set's elements come from.
#[derive(Clone, Debug, PartialEq)]
pub enum Content {
    /// From the table. Each field is padded to a multiple of four bytes.
    Fixed(BTreeSet<Vec<u8>>),
    /// The same, and each leads to an address of the table's family.
    FixedMap(BTreeMap<Vec<u8>, IpAddr>),
    /// From packets or from an [`Edit`]. They expire, and writing the table leaves them alone.
    Learnt {
        lifetime: Duration,
        /// Each element leads to an address of the table's family.
        is_map: bool,
    },
}

#[derive(Clone, Debug, PartialEq)]
pub struct Chain {
    pub name: &'static str,
    /// With its priority. A chain with none is reached only from other chains.
    pub hook: Option<(Hook, i32)>,
    pub rules: Vec<Rule>,
}

/// Where packets enter a chain. Only the first of a connection enters one for NAT.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Hook {
    Prerouting,
    Input,
    Forward,
    Output,
    /// A packet whose mark changes here is routed again.
    RouteOutput,
    Postrouting,
    NatPrerouting,
    NatOutput,
}

/// It ends at the first test that fails.
pub type Rule = Vec<Step>;

/// A test or an action.
#[derive(Clone, Debug, PartialEq)]
pub enum Step {
    Is(Field, Vec<u8>),
    IsNot(Field, Vec<u8>),
    Exceeds(Field, Vec<u8>),
    /// The field has at least one of these bits.
    HasAny(Field, Vec<u8>),
    HasNone(Field, Vec<u8>),
    BitsAreNot {
        field: Field,
        mask: u8,
        bits: u8,
    },
    /// These bits of [`Field::Mark`] or [`Field::ConnectionMark`] have this value.
    HasMark(Field, Mark),
    /// Gives them this value, and leaves the other bits alone.
    SetMark(Field, Mark),
    In(&'static str, Vec<Field>),
    NotIn(&'static str, Vec<Field>),
    /// A map has an address for the key. Linux 6.1 refuses [`In`](Self::In) for a map.
    IsMapped(&'static str, Vec<Field>),
    /// Passes this many packets in a second, and as many at once.
    Limit(u32),
    /// Passes one packet in this many, at random.
    OneIn(u32),
    /// Adds the packet's key to a set, with an address if that is a map, or renews it there.
    Remember(&'static str, Vec<Field>, Option<IpAddr>),
    /// Into the IP header, whose checksum is at `checksum`. Linux skips a write of its protocol.
    Write {
        offset: u32,
        bytes: Vec<u8>,
        checksum: Option<u32>,
    },
    /// Inverts its bits, and leaves the checksum alone. So it has to be done twice.
    InvertDestinationPort,
    /// Sends a copy to a neighbour on a link. Before routing, the copy's TTL is one less.
    Copy(NextHop, u32),
    /// Shows the packet to the [`Log`] of this group.
    Log(u16),
    /// Makes an address of this host the connection's destination: this one, or else one of the
    /// link that the packet came by.
    Redirect(Option<IpAddr>),
    /// Drops the packet, and answers with a TCP reset.
    Reset,
    /// Drops the packet, and answers that the port is unreachable.
    Refuse,
    Jump(&'static str),
    /// A jump that does not come back.
    Goto(&'static str),
    Accept,
    Drop,
}

/// Some bits of a mark.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Mark {
    pub bits: u32,
    pub mask: u32,
}

/// The neighbour that gets a copy.
#[derive(Clone, Debug, PartialEq)]
pub enum NextHop {
    Fixed(IpAddr),
    /// The one that a map has for the packet's key.
    Mapped(&'static str, Vec<Field>),
}

/// Something about a packet. Links, states and statuses are in the host's byte order.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Field {
    EtherType,
    Protocol,
    OutLink,
    InLink,
    /// The kind of that link, such as [`ETHERNET`].
    InLinkType,
    SourceMac,
    Source,
    Destination,
    Network {
        offset: u32,
        length: u32,
    },
    Transport {
        offset: u32,
        length: u32,
    },
    /// What connection tracking makes of the packet: one of [`state`].
    State,
    /// The flags of its connection, such as [`CONFIRMED`]. A test fails if it has none.
    Status,
    /// Where the packet's connection was going before any NAT.
    FirstDestination,
    /// 0 if it goes the way of its connection's first packet, and 1 for a reply.
    Direction,
    Mark,
    ConnectionMark,
    /// The link by which the routes for unmarked packets reach its destination.
    RouteLink,
}

impl Field {
    pub const SOURCE_PORT: Self = Self::Transport { offset: 0, length: 2 };
    pub const DESTINATION_PORT: Self = Self::Transport { offset: 2, length: 2 };
    pub const TCP_FLAGS: Self = Self::Transport { offset: 13, length: 1 };
    pub const ICMP_TYPE: Self = Self::Transport { offset: 0, length: 1 };
}

/// The values of [`Field::State`].
pub mod state {
    pub const INVALID: u32 = 1;
    pub const ESTABLISHED: u32 = 2;
    pub const RELATED: u32 = 4;
    pub const NEW: u32 = 8;
    pub const UNTRACKED: u32 = 64;
}

pub const ETHERNET: u16 = 1;

/// In [`Field::Status`]: an earlier packet of the connection has got through.
pub const CONFIRMED: u32 = 8;

/// Fails unless this process may use nftables, and the kernel has it.
pub fn check_access() -> io::Result<()> {
    batch::generation().map(drop)
}

/// An address as a set or a test has it.
pub fn octets(address: IpAddr) -> Vec<u8> {
    match address {
        IpAddr::V4(address) => address.octets().into(),
        IpAddr::V6(address) => address.octets().into(),
    }
}
