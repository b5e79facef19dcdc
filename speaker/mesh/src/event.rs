//! What comes out of an election, and the answers that go back in.

use std::collections::VecDeque;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use lodestone_host::Mac;

use crate::packet::{Message, Offer};
use crate::timer::Timers;
use crate::{Claim, Health, NodeId};

/// What the caller is to do, or may want to know.
#[derive(Clone, Debug, PartialEq)]
pub enum Event {
    /// This node holds the address, on these links. It comes again if they or the claim change.
    Gained {
        address: IpAddr,
        claim: Claim,
        links: Box<[u32]>,
    },
    /// The holder's speaker is away. On each of these links of this node, the holder has that MAC.
    StandingIn {
        address: IpAddr,
        links: Box<[(u32, Mac)]>,
    },
    /// This node neither holds the address any more, nor stands in for its holder.
    Lost(IpAddr),
    /// This node holds the address, but other hosts may think otherwise.
    Contested(IpAddr),
    /// What became of the group with this key.
    Decided(IpAddr, Outcome),
    Probe(Probe),
    /// A node's health has changed. `is_known` if its speaker was heard before.
    Judged {
        node: Arc<str>,
        health: Health,
        is_known: bool,
    },
    /// These are now the neighbours that have failed, by this speaker's own evidence (V8).
    Dead(Vec<Arc<str>>),
    /// One of this node's links has gone dark, or is mended (L3, L4).
    LinksChanged,
}

/// A request for a sign of life.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Probe {
    /// By ICMP echo. A gateway's comes with its link.
    Echo { address: IpAddr, link: Option<u32> },
    /// By resolving the address on a link, asking only `mac` if that is known.
    Neighbor { address: IpAddr, link: u32, mac: Option<Mac> },
    /// The same, to check the link itself. It must wait for no other question, nor delay one.
    Link { address: IpAddr, link: u32, mac: Option<Mac> },
    /// From a node's supervisor. Each of these must get its [`Answer::Supervisor`].
    Supervisor(NodeId, SocketAddr),
    /// From any host outside the mesh that the caller trusts to be on the side that matters.
    Arbiter,
}

/// The answer to a [`Probe`].
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Answer {
    Echo(IpAddr),
    Neighbor(IpAddr, Mac),
    /// With no MAC if the question could not be sent.
    Link {
        address: IpAddr,
        link: u32,
        mac: Option<Mac>,
    },
    Supervisor(NodeId, Knock),
    Arbiter,
}

/// What came of a connection to a node's supervisor.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Knock {
    Answered,
    /// The node's kernel says that nothing listens.
    Refused,
    /// The kernel accepted it, and no process answered within [`Self::PATIENCE`].
    Hung,
    Unanswered,
}

impl Knock {
    /// Longer than a pause that a node should survive.
    pub const PATIENCE: Duration = Duration::from_secs(3);
}

/// What became of a group, seen from this node.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Outcome {
    /// Another node has it, or is about to.
    #[default]
    Elsewhere,
    /// With the MAC of its first link. A motive is known only to the process that took the group.
    Here(Claim, Mac, Option<Motive>),
    Stranded(Stranded),
}

/// Why a group was rebalanced with no request. A claim cannot say: its causes are frozen.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Motive {
    Cordon,
    Evenness,
}

/// Why none of the nodes that may hold a group can.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Stranded {
    NoSpeaker,
    NoInterface,
}

/// Where the parts of an election leave what they want done.
#[derive(Default)]
pub(crate) struct Outbox {
    pub messages: VecDeque<(NodeId, Message)>,
    pub events: VecDeque<Event>,
    pub timers: Timers,
}

impl Outbox {
    pub(crate) fn send(&mut self, to: NodeId, message: Message) {
        self.messages.push_back((to, message));
    }

    pub(crate) fn send_claims(&mut self, to: NodeId, claims: &[(IpAddr, Claim)]) {
        for part in claims.chunks(CLAIMS_PER_MESSAGE) {
            self.send(to, Message::Claims(part.into()));
        }
    }

    pub(crate) fn send_offers(&mut self, to: NodeId, offers: &[Offer]) {
        for part in offers.chunks(CLAIMS_PER_MESSAGE) {
            self.send(to, Message::Offers(part.into()));
        }
    }

    pub(crate) fn emit(&mut self, event: Event) {
        self.events.push_back(event);
    }
}

/// With IPv6 addresses this still fits the 1,280 bytes that any link carries.
pub(crate) const CLAIMS_PER_MESSAGE: usize = 22;
