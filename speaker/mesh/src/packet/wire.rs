//! Version 1 of the bytes, which is frozen: postcard encodes each of these types by position.
//!
//! Anything new is a record after the envelope. Every release ignores the records that it does not
//! know, but drops a whole datagram for one unknown variant.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use ipnet::IpNet;
use lodestone_host::Mac;
use serde::{Deserialize, Serialize};

use super::{Features, Header, Highest, Packet, Purpose};
use crate::{Cause, NodeId};

/// `None` for anything but a whole envelope, followed by whole records.
pub fn parse(bytes: &[u8]) -> Option<super::Envelope> {
    let (envelope, mut rest) = postcard::take_from_bytes(bytes).ok()?;
    let Envelope { from, to, session, number, challenge, echo, message } = envelope;
    let (mut features, mut is_isolated, mut highest) = (Features::default(), false, None);
    let mut message = message.map(super::Message::from);
    while !rest.is_empty() {
        let Record { kind, body };
        (Record { kind, body }, rest) = postcard::take_from_bytes(rest).ok()?;
        match kind {
            FEATURES => features = Features(postcard::from_bytes(body).ok()?),
            ISOLATED => is_isolated = true,
            HIGHEST => {
                let (session, number) = postcard::from_bytes(body).ok()?;
                highest = Some(Highest { session, number });
            }
            OFFERS => {
                let offers: Vec<Offer> = postcard::from_bytes(body).ok()?;
                message =
                    Some(super::Message::Offers(offers.iter().filter_map(Offer::read).collect()));
            }
            INQUIRY => {
                let (asker, client) = postcard::from_bytes(body).ok()?;
                message = Some(super::Message::Inquiry { asker, client });
            }
            HEARING => {
                let (asker, host) = postcard::from_bytes(body).ok()?;
                message = Some(super::Message::Hearing { asker, host });
            }
            HALTED => {
                if let Some(super::Message::Verdict(node, _)) = message {
                    message = Some(super::Message::Halted(node));
                }
            }
            _ => {}
        }
    }
    Some(super::Envelope {
        header: Header { from: from.into(), to: to.into(), session, number, challenge, echo },
        packet: message.map(|message| Packet { message, features, is_isolated }),
        highest,
    })
}

pub fn encode(super::Envelope { header, packet, highest }: &super::Envelope) -> Vec<u8> {
    const FITS: &str = "a Vec takes any message";
    let Header { from, to, session, number, challenge, echo } = *header;
    let message = packet.as_ref().map(|packet| Message::from(&packet.message));
    let (from, to) = (from.into(), to.into());
    let envelope = Envelope { from, to, session, number, challenge, echo, message };
    let mut bytes = postcard::to_extend(&envelope, Vec::with_capacity(128)).expect(FITS);
    if let Some(Highest { session, number }) = *highest {
        let body = &postcard::to_stdvec(&(session, number)).expect(FITS);
        bytes = postcard::to_extend(&Record { kind: HIGHEST, body }, bytes).expect(FITS);
    }
    let Some(Packet { ref message, features, is_isolated }) = *packet else { return bytes };
    if features != Features::default() {
        let body = &postcard::to_stdvec(&features.0).expect(FITS);
        bytes = postcard::to_extend(&Record { kind: FEATURES, body }, bytes).expect(FITS);
    }
    if is_isolated {
        bytes = postcard::to_extend(&Record { kind: ISOLATED, body: &[] }, bytes).expect(FITS);
    }
    let liveness = match *message {
        super::Message::Halted(_) => Some((HALTED, Ok(Vec::new()))),
        super::Message::Inquiry { asker, client } => {
            Some((INQUIRY, postcard::to_stdvec(&(asker, client))))
        }
        super::Message::Hearing { asker, host } => {
            Some((HEARING, postcard::to_stdvec(&(asker, host))))
        }
        _ => None,
    };
    if let Some((kind, body)) = liveness {
        bytes = postcard::to_extend(&Record { kind, body: &body.expect(FITS) }, bytes).expect(FITS);
    }
    if let super::Message::Offers(offers) = message {
        let body =
            &postcard::to_stdvec(&Vec::from_iter(offers.iter().map(Offer::from))).expect(FITS);
        bytes = postcard::to_extend(&Record { kind: OFFERS, body }, bytes).expect(FITS);
    }
    bytes
}

#[derive(Serialize, Deserialize)]
struct Record<'a> {
    kind: u32,
    body: &'a [u8],
}

const FEATURES: u32 = 1;
const ISOLATED: u32 = 2;
const HIGHEST: u32 = 3;
/// It follows a `Claims` that has none.
const OFFERS: u32 = 4;
/// It follows a `Verdict`.
const HALTED: u32 = 6;
/// These two follow a `Claims` that has none.
const INQUIRY: u32 = 7;
const HEARING: u32 = 8;

#[derive(Serialize, Deserialize)]
struct Offer {
    key: IpAddr,
    term: u64,
    purpose: u8,
    load: u32,
}

#[derive(Serialize, Deserialize)]
struct Envelope {
    from: Node,
    to: Node,
    session: u64,
    number: u64,
    challenge: u64,
    echo: u64,
    message: Option<Message>,
}

/// Little-endian.
#[derive(Serialize, Deserialize)]
struct Node([u8; 8]);

#[derive(Serialize, Deserialize)]
enum Message {
    Beat(u64),
    Hello(u64, Profile),
    Welcome(u64, Profile, u32, bool),
    Ask(Node),
    Vouch(Node, Duration),
    Verdict(Node, Health),
    Pull(Vec<u64>),
    Claims(Vec<(IpAddr, Claim)>),
}

#[derive(Serialize, Deserialize)]
enum Health {
    Up,
    Away,
    Down(bool),
}

#[derive(Serialize, Deserialize)]
struct Profile {
    version: u32,
    phase: Phase,
    fit: bool,
    links: Vec<Link>,
}

#[derive(Serialize, Deserialize)]
enum Phase {
    Joining,
    Serving,
    Restarting,
    Leaving,
}

#[derive(Serialize, Deserialize)]
struct Link {
    index: u32,
    name: String,
    mac: [u8; 6],
    broadcast: bool,
    addresses: Vec<IpNet>,
}

#[derive(Serialize, Deserialize)]
struct Claim {
    term: u64,
    provisional: u32,
    holder: Node,
    released: bool,
    previous: Option<Node>,
    /// A position in [`CAUSES`]. One beyond them reads as the first.
    cause: u8,
}

const CAUSES: [Cause; 8] = [
    Cause::Elected,
    Cause::NodeDown,
    Cause::NodeLeft,
    Cause::NodeIneligible,
    Cause::InterfaceLost,
    Cause::Preferred,
    Cause::Rebalanced,
    Cause::PartitionHealed,
];

/// Keeps a `Welcome` within the 1,280 bytes that any link carries without fragments.
const MOST_LINK_BYTES: usize = 1100;
const MOST_ADDRESSES_PER_LINK: usize = 16;

impl From<NodeId> for Node {
    fn from(node: NodeId) -> Self {
        Self(node.0.to_le_bytes())
    }
}

impl From<Node> for NodeId {
    fn from(node: Node) -> Self {
        Self(u64::from_le_bytes(node.0))
    }
}

impl From<&super::Message> for Message {
    fn from(message: &super::Message) -> Self {
        use super::Message::*;
        match *message {
            Beat { digest } => Self::Beat(digest),
            Hello { digest, ref profile } => Self::Hello(digest, Profile::from(&**profile)),
            Welcome { digest, ref profile, seen, missed } => {
                Self::Welcome(digest, Profile::from(&**profile), seen, missed)
            }
            Ask(node) => Self::Ask(node.into()),
            Vouch { node, ago } => Self::Vouch(node.into(), ago),
            Verdict(node, crate::Health::Up) => Self::Verdict(node.into(), Health::Up),
            Verdict(node, crate::Health::Away) => Self::Verdict(node.into(), Health::Away),
            Verdict(node, crate::Health::Down { witnessed }) => {
                Self::Verdict(node.into(), Health::Down(witnessed))
            }
            Halted(node) => Self::Verdict(node.into(), Health::Down(true)),
            Pull(ref buckets) => Self::Pull(buckets.clone()),
            Claims(ref claims) => {
                Self::Claims(claims.iter().map(|&(address, it)| (address, it.into())).collect())
            }
            Offers(_) | Inquiry { .. } | Hearing { .. } => Self::Claims(Vec::new()),
        }
    }
}

impl From<&super::Offer> for Offer {
    fn from(&super::Offer { key, term, purpose }: &super::Offer) -> Self {
        let (purpose, load) = match purpose {
            Purpose::Vacancy => (0, 0),
            Purpose::Rebalance => (1, 0),
            Purpose::Cordon => (2, 0),
            Purpose::Rank => (3, 0),
            Purpose::Evenness { load } => (4, load),
        };
        Self { key, term, purpose, load }
    }
}

impl Offer {
    /// `None` for a purpose of a later release.
    fn read(&self) -> Option<super::Offer> {
        let purpose = match self.purpose {
            0 => Purpose::Vacancy,
            1 => Purpose::Rebalance,
            2 => Purpose::Cordon,
            3 => Purpose::Rank,
            4 => Purpose::Evenness { load: self.load },
            _ => return None,
        };
        Some(super::Offer { key: self.key, term: self.term, purpose })
    }
}

impl From<Message> for super::Message {
    fn from(message: Message) -> Self {
        use Message::*;
        match message {
            Beat(digest) => Self::Beat { digest },
            Hello(digest, profile) => Self::Hello { digest, profile: Arc::new(profile.into()) },
            Welcome(digest, profile, seen, missed) => {
                Self::Welcome { digest, profile: Arc::new(profile.into()), seen, missed }
            }
            Ask(node) => Self::Ask(node.into()),
            Vouch(node, ago) => Self::Vouch { node: node.into(), ago },
            Verdict(node, Health::Up) => Self::Verdict(node.into(), crate::Health::Up),
            Verdict(node, Health::Away) => Self::Verdict(node.into(), crate::Health::Away),
            Verdict(node, Health::Down(witnessed)) => {
                Self::Verdict(node.into(), crate::Health::Down { witnessed })
            }
            Pull(buckets) => Self::Pull(buckets),
            Claims(claims) => {
                Self::Claims(claims.into_iter().map(|(address, it)| (address, it.into())).collect())
            }
        }
    }
}

impl From<&super::Profile> for Profile {
    /// If not all links fit, those that have a subnet go first.
    fn from(profile: &super::Profile) -> Self {
        let mut links: Vec<_> = profile.links.iter().collect();
        let size = |link: &Link| postcard::to_stdvec(link).map_or(0, |bytes| bytes.len());
        if links.iter().map(|&link| size(&link.into())).sum::<usize>() > MOST_LINK_BYTES {
            links.sort_by_key(|link| link.subnets().next().is_none());
        }
        let fitting = links.into_iter().map(Link::from).scan(MOST_LINK_BYTES, |room, link| {
            *room = room.checked_sub(size(&link))?;
            Some(link)
        });
        let phase = match profile.phase {
            super::Phase::Joining => Phase::Joining,
            super::Phase::Serving => Phase::Serving,
            super::Phase::Restarting => Phase::Restarting,
            super::Phase::Leaving => Phase::Leaving,
        };
        Self { version: profile.version, phase, fit: profile.fit, links: fitting.collect() }
    }
}

impl From<Profile> for super::Profile {
    fn from(Profile { version, phase, fit, links }: Profile) -> Self {
        let phase = match phase {
            Phase::Joining => super::Phase::Joining,
            Phase::Serving => super::Phase::Serving,
            Phase::Restarting => super::Phase::Restarting,
            Phase::Leaving => super::Phase::Leaving,
        };
        Self { version, phase, fit, links: links.into_iter().map(Into::into).collect() }
    }
}

impl From<&lodestone_host::Link> for Link {
    fn from(link: &lodestone_host::Link) -> Self {
        let lodestone_host::Link { index, ref name, mac: Mac(mac), broadcast, .. } = *link;
        let addresses = link.addresses.iter().copied().take(MOST_ADDRESSES_PER_LINK).collect();
        Self { index, name: name.clone(), mac, broadcast, addresses }
    }
}

impl From<Link> for lodestone_host::Link {
    fn from(Link { index, name, mac, broadcast, addresses }: Link) -> Self {
        Self { index, name, mac: Mac(mac), broadcast, addresses }
    }
}

impl From<crate::Claim> for Claim {
    fn from(claim: crate::Claim) -> Self {
        let crate::Claim { term, provisional, holder, released, previous, cause } = claim;
        let cause = CAUSES.iter().position(|&known| known == cause).unwrap_or(0) as u8;
        let (holder, previous) = (holder.into(), previous.map(Into::into));
        Self { term, provisional, holder, released, previous, cause }
    }
}

impl From<Claim> for crate::Claim {
    fn from(Claim { term, provisional, holder, released, previous, cause }: Claim) -> Self {
        let cause = *CAUSES.get(usize::from(cause)).unwrap_or(&CAUSES[0]);
        let (holder, previous) = (holder.into(), previous.map(Into::into));
        Self { term, provisional, holder, released, previous, cause }
    }
}
