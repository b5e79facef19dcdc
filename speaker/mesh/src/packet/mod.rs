//! What speakers say to each other. The bytes are `wire`'s business, so these types may change.

#[cfg(test)]
mod tests;
mod wire;

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use lodestone_host::Link;

pub use self::wire::{encode, parse};
use crate::{Claim, Health, NodeId};

/// All that is sealed in one datagram.
#[derive(Clone, Debug, PartialEq)]
pub struct Envelope {
    pub header: Header,
    /// Absent in a step of the handshake.
    pub packet: Option<Packet>,
    /// Answers a datagram that was not the latest of its session.
    pub highest: Option<Highest>,
}

/// The highest number that the sender has accepted in a session of the receiver.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Highest {
    pub session: u64,
    pub number: u64,
}

/// What keeps a datagram from being accepted twice; see [`crate::seal`].
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Header {
    pub from: NodeId,
    pub to: NodeId,
    pub session: u64,
    pub number: u64,
    pub challenge: u64,
    pub echo: u64,
}

/// A message, and the records that follow it.
#[derive(Clone, Debug, PartialEq)]
pub struct Packet {
    pub message: Message,
    /// What the sender understands. A speaker of the first release announces nothing.
    pub features: Features,
    /// The sender hears neither a peer nor a gateway.
    pub is_isolated: bool,
}

/// A set of things that may be used only towards speakers that have announced them.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Features(u32);

impl Features {
    /// It does not take a neighbour for late that sends as few as three heartbeats in a timeout.
    pub const SLOW_BEATS: Self = Self(1);
    /// It understands [`Message::Offers`].
    pub const OFFERS: Self = Self(2);
    pub const ALL: Self = Self(Self::SLOW_BEATS.0 | Self::OFFERS.0);

    pub fn contains(self, other: Self) -> bool {
        self.0 & other.0 == other.0
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Message {
    /// The heartbeat, with a digest of the sender's claims.
    Beat {
        digest: u64,
    },
    /// Introduces the sender, and asks for a `Welcome`.
    Hello {
        digest: u64,
        profile: Arc<Profile>,
    },
    /// `seen` is the version of the profile in the `Hello`. `missed` says that its sender was
    /// taken for down, as it then probably is by others.
    Welcome {
        digest: u64,
        profile: Arc<Profile>,
        seen: u32,
        missed: bool,
    },
    /// Has the receiver heard this node's speaker lately?
    Ask(NodeId),
    /// The answer to `Ask`, if it is yes.
    Vouch {
        node: NodeId,
        ago: Duration,
    },
    /// What the sender has just found out by watching a node.
    Verdict(NodeId, Health),
    /// A verdict of down that holds although the node's kernel answers.
    Halted(NodeId),
    /// The digest of each bucket of the sender's claims; asks for the buckets that differ.
    Pull(Vec<u64>),
    Claims(Vec<(IpAddr, Claim)>),
    Offers(Vec<Offer>),
    /// The sender hears nobody on the subnet where it is `asker`. Whom does the receiver hear there?
    /// `client` is a host that it may try.
    Inquiry {
        asker: IpAddr,
        client: Option<IpAddr>,
    },
    /// The answer to `Inquiry`, if there is such a host.
    Hearing {
        asker: IpAddr,
        host: IpAddr,
    },
}

/// Asks the receiver to claim a group.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Offer {
    pub key: IpAddr,
    /// That of the claim to succeed, or 0 if there is none.
    pub term: u64,
    pub purpose: Purpose,
}

/// Why a group is offered. Only its holder offers one that is not vacant.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Purpose {
    /// The sender would have taken it, and leaves its turn to the receiver.
    Vacancy,
    /// A user has asked for the move.
    Rebalance,
    /// The sender is cordoned.
    Cordon,
    /// The receiver is the better candidate, whatever the loads.
    Rank,
    /// The sender has at least this load, with the group.
    Evenness { load: u32 },
}

/// What only a speaker itself can know.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Profile {
    pub version: u32,
    pub phase: Phase,
    /// The node is ready to carry traffic.
    pub fit: bool,
    pub links: Vec<Link>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Phase {
    /// Learning the claims; holds nothing yet.
    #[default]
    Joining,
    Serving,
    /// About to exit, and to be back soon.
    Restarting,
    /// About to exit, and its addresses are to be taken.
    Leaving,
}
