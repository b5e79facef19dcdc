//! The other nodes: what the caller says of them, and what this speaker believes.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::ops::Bound::{Excluded, Unbounded};
use std::ops::Deref;
use std::sync::Arc;
use std::time::{Duration, Instant};

use lodestone_host::Link;

use super::supervisor::Supervisor;
use crate::packet::{Features, Phase, Profile};
use crate::{Candidate, Health, Member, NodeId};

/// Only the detector changes one.
pub(crate) struct Peer {
    member: Member,
    pub(super) health: Health,
    /// When `health` last changed.
    pub(super) since: Instant,
    /// Absent until its speaker is first heard.
    profile: Option<Arc<Profile>>,
    pub(super) features: Features,
    /// When a message of its speaker last counted as a sign of life.
    pub(super) heard: Option<Instant>,
    /// The latest sign of life of any kind.
    pub(super) alive: Instant,
    /// When it last said that it hears nothing.
    pub(super) isolated: Option<Instant>,
    pub(super) reach: Reach,
    /// When its hold began, or it was last expected.
    pub(super) hold_start: Instant,
    pub(super) supervisor: Supervisor,
    /// It was judged down for its silence, and nothing of it has been heard since.
    pub(super) has_failed: bool,
    /// Nothing runs on it, so its kernel's answers are no sign of life (V7).
    pub(super) is_halted: bool,
}

/// Which probes a node's kernel has been seen to answer.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub(super) enum Reach {
    Untried,
    Nothing,
    Neighbor,
    Echo,
}

impl Peer {
    /// A node counts as away until more is known.
    fn new(member: Member, now: Instant) -> Self {
        Self {
            member,
            health: Health::Away,
            since: now,
            profile: None,
            features: Features::default(),
            heard: None,
            alive: now,
            isolated: None,
            reach: Reach::Untried,
            hold_start: now,
            supervisor: Supervisor::default(),
            has_failed: false,
            is_halted: false,
        }
    }

    pub(crate) fn member(&self) -> &Member {
        &self.member
    }

    pub(crate) fn health(&self) -> Health {
        self.health
    }

    pub(crate) fn since(&self) -> Instant {
        self.since
    }

    pub(crate) fn last_sign_of_life(&self) -> Instant {
        self.alive
    }

    pub(crate) fn is_up(&self) -> bool {
        self.health == Health::Up
    }

    pub(crate) fn takes_offers(&self) -> bool {
        self.features.contains(Features::OFFERS)
    }

    /// `None` until its speaker is first heard.
    pub(crate) fn phase(&self) -> Option<Phase> {
        self.profile.as_ref().map(|profile| profile.phase)
    }

    pub(super) fn profile(&self) -> Option<&Arc<Profile>> {
        self.profile.as_ref()
    }

    pub(crate) fn links(&self) -> &[Link] {
        self.profile.as_ref().map_or(&[], |profile| &profile.links)
    }

    pub(crate) fn candidate(&self) -> Candidate<'_> {
        let Member { ref name, cordoned, .. } = self.member;
        let fit = self.profile.as_ref().is_some_and(|profile| profile.fit);
        Candidate { name, links: self.links(), fit, cordoned }
    }

    /// Its speaker runs, but its messages do not arrive: a firewall, or another key.
    pub(crate) fn is_unheard(&self, now: Instant) -> bool {
        self.health == Health::Away
            && self.member.is_expected()
            && now >= self.since + UNHEARD_AFTER
    }

    /// It is down only for want of a speaker. Its kernel is still watched, for it may yet fail (V8).
    pub(super) fn is_idle(&self) -> bool {
        self.health.is_down() && !self.has_failed && self.member.ready && self.reach == Reach::Echo
    }

    pub(super) fn addresses(&self) -> impl Iterator<Item = IpAddr> {
        let on_links = self.links().iter().flat_map(|link| &link.addresses);
        self.member.address.into_iter().chain(on_links.map(|address| address.addr()))
    }
}

/// The peers in the order of the ring.
#[derive(Default)]
pub(crate) struct Peers {
    ring: BTreeMap<NodeId, Peer>,
    /// Each address with each peer that has it.
    addresses: BTreeSet<(IpAddr, NodeId)>,
}

impl Deref for Peers {
    type Target = BTreeMap<NodeId, Peer>;

    fn deref(&self) -> &Self::Target {
        &self.ring
    }
}

impl Peers {
    pub(super) fn get_mut(&mut self, id: &NodeId) -> Option<&mut Peer> {
        self.ring.get_mut(id)
    }

    pub(super) fn iter_mut(&mut self) -> impl Iterator<Item = (&NodeId, &mut Peer)> {
        self.ring.iter_mut()
    }

    pub(super) fn set_member(&mut self, id: NodeId, member: Option<Member>, now: Instant) {
        self.replace(id, |old| match old {
            Some(old) => Some(Peer { member: member?, ..old }),
            None => Some(Peer::new(member?, now)),
        });
    }

    pub(super) fn set_profile(&mut self, id: NodeId, profile: Arc<Profile>) {
        self.replace(id, |old| Some(Peer { profile: Some(profile), ..old? }));
    }

    /// The peer that has an address, if only one does.
    pub(super) fn at(&self, address: IpAddr) -> Option<NodeId> {
        let mut all = self.addresses.range((address, NodeId(0))..=(address, NodeId(u64::MAX)));
        all.next().filter(|_| all.next().is_none()).map(|&(_, id)| id)
    }

    /// Once round the ring, starting after `id` and leaving it out.
    pub(crate) fn after(&self, id: NodeId) -> impl DoubleEndedIterator<Item = (NodeId, &Peer)> {
        let ring = self.range((Excluded(id), Unbounded)).chain(self.range(..id));
        ring.map(|(&id, peer)| (id, peer))
    }

    /// The two nearest speakers that are up on each side of `me`, and some of the nodes in between (W1).
    pub(super) fn neighbors(&self, me: NodeId) -> Vec<NodeId> {
        [nearest(self.after(me)), nearest(self.after(me).rev())].concat()
    }

    /// The nodes between `me` and the nearest speaker that is up on each side, each once.
    pub(super) fn gap(&self, me: NodeId) -> impl Iterator<Item = (NodeId, &Peer)> {
        let mut ring = self.after(me);
        let ahead = Vec::from_iter(ring.by_ref().take_while(|(_, peer)| !peer.is_up()));
        ahead.into_iter().chain(ring.rev().take_while(|(_, peer)| !peer.is_up()))
    }

    fn replace(&mut self, id: NodeId, new: impl FnOnce(Option<Peer>) -> Option<Peer>) {
        let old = self.ring.remove(&id);
        for address in old.iter().flat_map(Peer::addresses) {
            self.addresses.remove(&(address, id));
        }
        if let Some(peer) = new(old) {
            self.addresses.extend(peer.addresses().map(|address| (address, id)));
            self.ring.insert(id, peer);
        }
    }
}

fn nearest<'a>(side: impl Iterator<Item = (NodeId, &'a Peer)>) -> Vec<NodeId> {
    let [mut up, mut away, mut idle, mut down] = [const { Vec::new() }; 4];
    for (id, peer) in side {
        let may_return = peer.phase().is_some_and(|phase| phase != Phase::Leaving);
        match peer.health {
            Health::Up => up.push(id),
            Health::Away if away.len() < 4 => away.push(id),
            Health::Down { .. } if peer.is_idle() && peer.phase().is_some() && idle.len() < 2 => {
                idle.push(id)
            }
            Health::Down { .. } if may_return && down.len() < 2 => down.push(id),
            Health::Away | Health::Down { .. } => {}
        }
        if up.len() == 2 {
            break;
        }
    }
    [up, away, idle, down].concat()
}

/// Longer than a restart or a usual stall takes.
const UNHEARD_AFTER: Duration = Duration::from_secs(15);
