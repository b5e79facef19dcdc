//! The failure detector: heartbeats on a ring, then probes of the silent node's kernel.
//!
//! A speaker watches its neighbours all the time. It also audits any other node, which is to watch
//! it until it answers or is judged. Audits repair whatever a lost message left wrong.

mod deaths;
mod evidence;
mod links;
pub(crate) mod peers;
mod probes;
mod schedule;
mod segment;
mod supervisor;
mod watch;
mod witness;

use std::collections::{BTreeMap, BTreeSet};
use std::mem;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Instant;

use lodestone_host::{Mac, Network};

use self::deaths::Deaths;
use self::links::Links;
use self::peers::{Peer, Peers};
use self::probes::Prober;
use self::watch::Watch;
use self::witness::Witnesses;
use crate::event::Outbox;
use crate::packet::{Message, Phase, Profile};
use crate::timer::Timing;
use crate::{Event, Health, Member, NodeId};

pub(crate) struct Detector {
    me: NodeId,
    timing: Timing,
    own: Option<Member>,
    profile: Arc<Profile>,
    /// The digest of the claims, which heartbeats carry.
    digest: u64,
    peers: Peers,
    watches: BTreeMap<NodeId, Watch>,
    witnesses: Witnesses,
    prober: Prober,
    links: Links,
    deaths: Deaths,
    news: News,
    ring_changed: bool,
    /// Verdicts to tell everyone, and how many more times.
    to_tell: BTreeMap<NodeId, u8>,
    last_audited: NodeId,
    last_round: Option<Instant>,
    /// When [`Self::handle_timeout`] was next due.
    expected: Instant,
    /// Messages read before this time queued up during a stall, and are old.
    stale_until: Instant,
    next_objection: Instant,
}

/// What the detector found since the news was last taken.
#[derive(Default)]
pub(crate) struct News {
    /// Nodes whose health, profile or description changed. This node may be one.
    pub changed: BTreeSet<NodeId>,
    /// Something was out of reach, and is back.
    pub healed: bool,
    /// A speaker that already serves is heard for the first time, and may be about to sync (G2).
    pub has_newcomer: bool,
    /// This node may have missed claims.
    pub lost_touch: bool,
    /// Speakers are heard, and none answers.
    pub is_ignored: bool,
}

impl Detector {
    pub(crate) fn new(me: NodeId, timing: Timing, now: Instant) -> Self {
        Self {
            me,
            timing,
            own: None,
            profile: Arc::default(),
            digest: 0,
            peers: Peers::default(),
            watches: BTreeMap::new(),
            witnesses: Witnesses::new(timing),
            prober: Prober::default(),
            links: Links::default(),
            deaths: Deaths::default(),
            news: News::default(),
            ring_changed: false,
            to_tell: BTreeMap::new(),
            last_audited: me,
            last_round: None,
            expected: now,
            stale_until: now,
            next_objection: now,
        }
    }

    pub(crate) fn me(&self) -> NodeId {
        self.me
    }

    pub(crate) fn own(&self) -> Option<&Member> {
        self.own.as_ref()
    }

    fn own_address(&self) -> Option<IpAddr> {
        self.own()?.address
    }

    pub(crate) fn profile(&self) -> &Profile {
        &self.profile
    }

    pub(crate) fn peers(&self) -> &Peers {
        &self.peers
    }

    pub(crate) fn take_news(&mut self) -> News {
        mem::take(&mut self.news)
    }

    pub(crate) fn set_digest(&mut self, digest: u64) {
        self.digest = digest;
    }

    pub(crate) fn set_member(&mut self, id: NodeId, member: Option<Member>, now: Instant) {
        let old = if id == self.me { self.own() } else { self.peers.get(&id).map(Peer::member) };
        if old == member.as_ref() {
            return;
        }
        if id == self.me {
            self.own = member;
            self.review_links();
        } else {
            if member.is_none() {
                self.watches.remove(&id);
                self.revive(id);
            } else if old.is_none() {
                self.watch(id, now).audit = Some(now + self.timing.timeout * AUDIT_TIMEOUTS);
            }
            self.peers.set_member(id, member, now);
        }
        self.ring_changed = true;
        self.news.changed.insert(id);
    }

    pub(crate) fn set_network(&mut self, network: Network, outbox: &mut Outbox, now: Instant) {
        self.set_links(&network, outbox, now);
        self.prober.set_network(network);
        self.probe_gateways(outbox, now);
    }

    /// Changes this speaker's profile, and tells every peer until it acknowledges.
    pub(crate) fn edit_profile(
        &mut self,
        edit: impl FnOnce(&mut Profile),
        outbox: &mut Outbox,
        now: Instant,
    ) {
        let mut profile = Profile::clone(&self.profile);
        edit(&mut profile);
        if profile != *self.profile {
            self.profile = Arc::new(Profile { version: profile.version + 1, ..profile });
            self.news.changed.insert(self.me);
            self.audit_all(outbox, now);
        }
    }

    /// Whether every speaker that is up has acknowledged the profile.
    pub(crate) fn is_profile_known(&self) -> bool {
        !self.watches.iter().any(|(id, watch)| watch.audit.is_some() && self.peers[id].is_up())
    }

    pub(crate) fn has_had_gateway(&self) -> bool {
        self.witnesses.has_had_gateway
    }

    pub(crate) fn recall_gateway(&mut self) {
        self.witnesses.has_had_gateway = true;
    }

    /// No peer and no gateway answers (S1).
    pub(crate) fn is_isolated(&self, now: Instant) -> bool {
        self.witnesses.is_isolated(now)
    }

    /// Isolated, although there is a gateway to hear: its announcements could only do harm.
    pub(crate) fn is_deaf(&self, now: Instant) -> bool {
        self.is_isolated(now) && self.witnesses.has_had_gateway
    }

    /// Nothing answers on the speakers' link, though a peer does on another (E4).
    pub(crate) fn is_detached(&self) -> bool {
        let since = self.prober.link_last_worked().map(|time| time + self.timing.timeout);
        since.is_some_and(|since| self.witnesses.peer_answered(since))
    }

    /// Whether a neighbour's own heartbeats are late, whoever may vouch for it.
    pub(crate) fn is_silent(&self, id: NodeId, now: Instant) -> bool {
        let watch = self.watches.get(&id).filter(|watch| watch.is_neighbor);
        watch.zip(self.peers.get(&id)).is_some_and(|(watch, peer)| {
            now > peer.heard.map_or(watch.start, |it| it.max(watch.start)) + self.timing.late
        })
    }

    /// Whether silence, or old messages, make what this speaker believes unreliable for now.
    pub(crate) fn is_unsure(&self, now: Instant) -> bool {
        now < self.stale_until || self.witnesses.is_cut_off(now)
    }

    /// When the current recovery from an outage ends (S3).
    pub(crate) fn recovery_end(&self, now: Instant) -> Option<Instant> {
        self.witnesses.recovering_since(now).map(|start| start + self.timing.recovery)
    }

    /// Whether a claim made now is firm, or `None` if the gateway must be asked first (C1).
    pub(crate) fn is_witnessed(&self, now: Instant) -> Option<bool> {
        let is_recovering = self.witnesses.recovering_since(now).is_some();
        if is_recovering && self.witnesses.has_had_gateway {
            return Some(false);
        }
        self.has_witness(now)
    }

    /// The same, even while this speaker recovers from an outage.
    pub(crate) fn has_witness(&self, now: Instant) -> Option<bool> {
        let has_company = || self.doubt().is_none_or(|since| self.witnesses.peer_answered(since));
        if self.witnesses.has_had_gateway && self.prober.has_gateway() {
            let is_with_gateway = self.witnesses.is_with_gateway(now)?;
            return Some(is_with_gateway && (self.does_gateway_suffice() || has_company()));
        }
        Some(has_company())
    }

    /// A gateway on another link says nothing of the speakers' own. In a pair there is no better.
    fn does_gateway_suffice(&self) -> bool {
        self.peers.len() == 1 || self.prober.has_gateway_beside(self.own_address())
    }

    /// When a node that is still down was last judged so with no witness.
    pub(crate) fn doubt(&self) -> Option<Instant> {
        let doubtful =
            self.peers.values().filter(|it| it.health == Health::Down { witnessed: false });
        doubtful.map(Peer::since).max()
    }

    /// Asks the gateway, unless it owes an answer already.
    pub(crate) fn ask_gateway(&mut self, outbox: &mut Outbox, now: Instant) {
        if self.witnesses.gateway_asked().is_none() {
            self.probe_gateways(outbox, now);
        }
    }

    /// The node that has a MAC, and whether it may hold claims that cannot reach this one.
    pub(crate) fn node_with(&self, mac: Mac, now: Instant) -> Option<(&Member, bool)> {
        let has_it = |peer: &&Peer| peer.links().iter().any(|link| link.mac == mac);
        let peer = self.peers.values().find(has_it)?;
        let is_deaf = peer.isolated.is_some_and(|time| now < time + self.timing.audit);
        Some((peer.member(), !peer.is_up() && !is_deaf))
    }

    pub(crate) fn node_at(&self, address: IpAddr) -> Option<&Member> {
        self.peers.values().map(Peer::member).find(|member| member.address == Some(address))
    }

    /// Every speaker that was ever heard. One that seems down may still hear.
    pub(crate) fn audience(&self) -> impl Iterator<Item = NodeId> {
        self.peers.iter().filter(|(_, peer)| peer.profile().is_some()).map(|(&id, _)| id)
    }

    fn audit(&mut self, id: NodeId, outbox: &mut Outbox, now: Instant) {
        let Some(peer) = self.peers.get(&id) else { return };
        outbox.send(id, self.hello());
        if !peer.health.is_down() {
            self.watch(id, now).audit = Some(now + self.timing.timeout * AUDIT_TIMEOUTS);
        } else if peer.is_halted {
            self.knock(id, outbox, now);
        } else if peer.member().is_expected() || self.deaths.contains(id) {
            // Behind a firewall, only its kernel can show that it is back (V5).
            self.probe(id, outbox, now);
        }
    }

    fn audit_all(&mut self, outbox: &mut Outbox, now: Instant) {
        for id in Vec::from_iter(self.peers.keys().copied()) {
            self.audit(id, outbox, now);
        }
    }

    fn probe_gateways(&mut self, outbox: &mut Outbox, now: Instant) {
        if self.prober.has_gateway() {
            self.prober.probe_gateways(self.witnesses.gateway_asked().is_some(), outbox);
            self.witnesses.ask_gateway(now);
        }
    }

    fn watch(&mut self, id: NodeId, now: Instant) -> &mut Watch {
        self.watches.entry(id).or_insert_with(|| Watch::new(now))
    }

    fn is_neighbor(&self, id: NodeId) -> bool {
        self.watches.get(&id).is_some_and(|watch| watch.is_neighbor)
    }

    fn hello(&self) -> Message {
        Message::Hello { digest: self.digest, profile: self.profile.clone() }
    }

    fn is_serving(&self) -> bool {
        self.profile.phase == Phase::Serving
    }

    fn set_health(&mut self, id: NodeId, health: Health, outbox: &mut Outbox, now: Instant) {
        if health == Health::Up && !self.peers.values().any(Peer::is_up) {
            self.probe_gateways_if_owed(outbox, now);
        }
        let Some(peer) = self.peers.get_mut(&id).filter(|peer| peer.health != health) else {
            return;
        };
        let is_back = peer.health.is_down() && !health.is_down();
        let (node, is_known) = (peer.member().name.clone(), peer.profile().is_some());
        outbox.emit(Event::Judged { node, health, is_known });
        (peer.health, peer.since, peer.hold_start) = (health, now, now);
        if health == Health::Up {
            peer.supervisor.restart();
        }
        self.to_tell.remove(&id);
        self.news.changed.insert(id);
        self.ring_changed = true;
        // Whatever else was out of reach may be back too.
        if is_back && !mem::replace(&mut self.news.healed, true) {
            let down = self.peers.iter().filter(|(_, peer)| peer.health.is_down());
            Vec::from_iter(down.map(|(&id, _)| id))
                .into_iter()
                .for_each(|id| self.audit(id, outbox, now));
            self.probe_gateways_if_owed(outbox, now);
        }
    }
}

/// After so many timeouts, an audit that has led to no verdict is given up.
const AUDIT_TIMEOUTS: u32 = 4;
const TELLINGS: u8 = 3;
