//! One speaker's part in the election.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use lodestone_host::{Link, Mac, Network};
use serde::{Deserialize, Serialize};

use crate::ceiling::Ceiling;
use crate::detector::Detector;
use crate::detector::peers::Peer;
use crate::event::Outbox;
use crate::ownership::{Origin, Ownership};
use crate::packet::{Features, Message, Packet, Phase, Profile};
use crate::sync::Sync;
use crate::timer::{Timer, Timing};
use crate::{
    Answer, Cause, Claim, Event, Fitness, Group, Health, Member, NodeId, Placement, PlacementId,
    Process,
};

/// Decides which addresses this node holds. Pure: events and the time go in, actions come out.
///
/// After any `handle_` methods, call [`Self::handle_timeout`]. Then drain [`Self::poll_transmit`]
/// and [`Self::poll_event`], and call it again by [`Self::poll_timeout`].
pub struct Election {
    timing: Timing,
    detector: Detector,
    ownership: Ownership,
    ceiling: Ceiling,
    sync: Sync,
    outbox: Outbox,
    is_reading_store: bool,
    is_isolated: bool,
    is_ignored: bool,
}

/// Every speaker must have the same.
#[derive(Clone, Copy, Debug)]
pub struct Settings {
    /// How long a node is silent before it is judged.
    pub failure_timeout: Duration,
    /// How long a node keeps its addresses with no speaker.
    pub hold_time: Duration,
    /// Whether a holder gives way to any node that outranks it.
    pub failback: bool,
}

/// Something that the election is told. `None` removes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Input {
    /// This node is one of the members.
    Member(NodeId, Option<Member>),
    Placement(PlacementId, Option<Arc<Placement>>),
    /// By its key. An address may pass from one group to another between two timeouts.
    Group(IpAddr, Option<Group>),
    /// A claim that was stored. That is all there is at a cold start, or behind a firewall.
    Claim(IpAddr, Claim),
    /// A claim that an earlier speaker of this node knew, and that may be newer than its groups.
    SavedClaim(IpAddr, Claim),
    /// Hands the group over if this node holds it: to the member that is named, or else to the best.
    Rebalance(IpAddr, Option<NodeId>),
    Fitness(Fitness),
    /// The gateway answered an earlier speaker of this node, so its silence means something (C1).
    HadGateway,
    /// Whether stored claims are still being read. A speaker that no peer informs waits for them (C4).
    ReadingStore(bool),
    /// Whether connections survive a move between this node and that one, either way. They do not
    /// until this says so, and a snapshot leaves it out.
    HandOver(NodeId, bool),
}

/// This speaker's place among the others.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Summary {
    /// It has learnt the claims, and answers for its addresses.
    pub has_joined: bool,
    /// It is the one to do what only one speaker should.
    pub is_coordinator: bool,
    /// Nodes whose speaker is ready, but cannot be heard.
    pub unheard: Vec<Arc<str>>,
    /// Nodes whose speaker is up, and fit.
    pub fit: BTreeSet<Arc<str>>,
    /// Nodes that are down, and of which no speaker is expected.
    pub absent: BTreeSet<Arc<str>>,
}

impl Election {
    /// Heartbeats are in phase with `epoch`, which is not after `now`.
    pub fn new(me: NodeId, settings: Settings, epoch: Instant, now: Instant) -> Self {
        let timing = Timing::new(settings.failure_timeout, settings.hold_time);
        let mut outbox = Outbox::default();
        outbox.timers.set(Timer::Beat, epoch);
        outbox.timers.set(Timer::Confirm, now + timing.recovery);
        Self {
            timing,
            detector: Detector::new(me, timing, now),
            ownership: Ownership::new(timing, settings.failback, now),
            ceiling: Ceiling::new(now),
            sync: Sync::start(timing, now),
            outbox,
            is_reading_store: false,
            is_isolated: false,
            is_ignored: false,
        }
    }

    pub fn handle_input(&mut self, input: Input, now: Instant) {
        let Self { detector, ownership, outbox, .. } = self;
        if matches!(input, Input::Placement(..) | Input::Group(..)) {
            detector.review_links();
        }
        match input {
            Input::Member(id, member) => detector.set_member(id, member, now),
            Input::Placement(id, placement) => ownership.set_placement(id, placement),
            Input::Group(key, group) => {
                let is_inherited = detector.profile().phase == Phase::Joining;
                ownership.set_group(key, group, is_inherited, outbox, now);
            }
            Input::Claim(address, claim) => self.learn(address, claim, None, now),
            Input::SavedClaim(_, claim) if claim.term > self.ceiling.at(now) => {}
            Input::SavedClaim(address, claim) => {
                ownership.learn((address, claim), Origin::Past, detector.me(), outbox, now);
            }
            Input::Rebalance(key, named) => ownership.rebalance(key, named),
            Input::HandOver(node, works) => ownership.set_hand_over(node, works),
            Input::Fitness(fitness) => {
                detector.edit_profile(|profile| profile.fit = fitness == Fitness::Fit, outbox, now);
                ownership.set_unable(fitness == Fitness::Unable);
            }
            Input::HadGateway => detector.recall_gateway(),
            Input::ReadingStore(is_reading) => {
                self.is_reading_store = is_reading;
                if detector.profile().phase == Phase::Joining {
                    self.sync.handle_store(is_reading, now);
                }
            }
        }
    }

    /// The wall clock, which matters only after somebody has forged a term (C5).
    pub fn handle_date(&mut self, since_1970: Duration, now: Instant) {
        self.ceiling.set_date(since_1970, now);
    }

    pub fn handle_network(&mut self, network: Network, now: Instant) {
        self.detector.set_network(network, &mut self.outbox, now);
    }

    pub fn handle_answer(&mut self, answer: Answer, now: Instant) {
        self.detector.handle_answer(answer, &mut self.outbox, now);
    }

    /// This node stands in for the address's holder, and its answers do not get through (G5).
    pub fn handle_failed_stand_in(&mut self, address: IpAddr) {
        self.ownership.end_hold(address);
    }

    /// A host that is no node has asked for one of the groups' addresses on a link (L2).
    pub fn handle_client(&mut self, link: u32, address: IpAddr) {
        self.detector.note_client(link, address);
    }

    /// `mac` announces the address. Off the speakers' link, that is all that a holder hears of its
    /// successor (A3).
    pub fn handle_announcement(&mut self, address: IpAddr, mac: Mac, now: Instant) {
        let is_mine = |claim: &Claim| claim.holder == self.detector.me();
        if let Some(mine) = self.ownership.claims().get(address).filter(is_mine)
            && (self.detector.is_detached() || self.detector.is_deaf(now))
            && let Some(successor) = self.member_with(mac, now).map(|it| NodeId::of(&it.name))
        {
            // Two that took it together must not both give way.
            let is_new =
                self.ownership.taken(address).is_some_and(|it| now < it + self.timing.timeout);
            if is_new && self.detector.me() < successor {
                return;
            }
            let claim = Claim::succeed(Some(mine), successor, Cause::NodeDown, mine.is_firm());
            self.learn(address, claim, None, now);
        }
    }

    pub fn handle_packet(&mut self, from: NodeId, packet: Packet, now: Instant) {
        if !self.detector.peers().contains_key(&from) {
            return;
        }
        self.detector.handle_packet(from, &packet, &mut self.outbox, now);
        match packet.message {
            // Its claims may be outdated, and it would not hear a pull.
            Message::Beat { .. } | Message::Hello { .. } | Message::Welcome { .. }
                if packet.is_isolated => {}
            Message::Beat { digest }
            | Message::Hello { digest, .. }
            | Message::Welcome { digest, .. } => {
                if digest != self.ownership.claims().digest() {
                    if self.sync.handle_difference(now) {
                        let buckets = self.ownership.claims().bucket_digests();
                        self.outbox.send(from, Message::Pull(buckets));
                    }
                } else if self.detector.peers()[&from].is_up() && !self.is_just_back(now) {
                    let is_joining = self.detector.profile().phase == Phase::Joining;
                    let was_absent = is_joining || self.detector.recovery_end(now).is_some();
                    self.sync.handle_agreement(was_absent, now);
                }
            }
            Message::Pull(buckets) => {
                self.outbox.send_claims(from, &self.ownership.claims_differing_from(&buckets));
            }
            Message::Claims(claims) => {
                for (address, claim) in claims {
                    self.learn(address, claim, Some(from), now);
                }
            }
            Message::Offers(offers) => {
                for offer in offers {
                    self.ownership.take_offer(
                        from,
                        offer,
                        self.detector.me(),
                        &mut self.outbox,
                        now,
                    );
                }
            }
            Message::Ask(_)
            | Message::Vouch { .. }
            | Message::Verdict(..)
            | Message::Halted(_)
            | Message::Inquiry { .. }
            | Message::Hearing { .. } => {}
        }
    }

    /// Tells the others that this speaker is about to exit.
    pub fn handle_departure(&mut self, will_return: bool, now: Instant) {
        let phase = if will_return { Phase::Restarting } else { Phase::Leaving };
        self.detector.edit_profile(|profile| profile.phase = phase, &mut self.outbox, now);
    }

    pub fn handle_timeout(&mut self, now: Instant) {
        self.detector.handle_timeout(&mut self.outbox, now);
        let announced = self.ownership.allowed_addresses(self.detector.me());
        self.detector.check_links(announced, &mut self.outbox, now);
        self.is_isolated = self.detector.is_isolated(now);
        let (news, timers) = (self.detector.take_news(), &mut self.outbox.timers);
        self.is_ignored = news.is_ignored;
        let is_unsure = news.lost_touch || self.detector.is_unsure(now);
        if is_unsure {
            self.sync.restart(self.detector.recovery_end(now), now);
        }
        if news.healed {
            // Not at once: first the claims from the other side have to arrive.
            let due = timers.get(Timer::Reannounce).unwrap_or(now + self.timing.timeout);
            timers.set(Timer::Reannounce, due);
            self.ownership.repeat_provisional();
        }
        if news.healed || news.has_newcomer {
            timers.set(Timer::Confirm, now + self.timing.recovery);
        }
        if is_unsure || news.healed {
            self.ownership.note_outage(now);
        }
        self.ownership.nodes_changed(&news.changed, &self.detector, now);
        let is_alone = self.detector.peers().is_empty() && !is_unsure;
        if (is_alone || self.sync.end().is_some_and(|end| end <= now)) && self.sync.finish() {
            if self.detector.profile().phase == Phase::Joining {
                let serve = |profile: &mut Profile| profile.phase = Phase::Serving;
                self.detector.edit_profile(serve, &mut self.outbox, now);
            }
            self.ownership.reconsider_all();
        }
        if self.outbox.timers.expire(Timer::Confirm, now).is_some() {
            self.ownership.reconsider_held();
        }
        let may_act = self.may_act();
        if self.ownership.decide(&self.detector, may_act, &mut self.outbox, now).needs_witness {
            self.detector.ask_gateway(&mut self.outbox, now);
        }
        if self.outbox.timers.expire(Timer::Reannounce, now).is_some() {
            if self.sync.is_running() {
                self.outbox.timers.set(Timer::Reannounce, now + self.timing.timeout);
            } else {
                // A provisional holder keeps quiet while a former holder may be about to override it (A1).
                self.ownership.contest_all(self.detector.doubt().is_none(), &mut self.outbox);
            }
        }
        self.detector.set_digest(self.ownership.claims().digest());
    }

    pub fn poll_transmit(&mut self) -> Option<(NodeId, Packet)> {
        let (to, message) = self.outbox.messages.pop_front()?;
        Some((to, Packet { message, features: Features::ALL, is_isolated: self.is_isolated }))
    }

    pub fn poll_event(&mut self) -> Option<Event> {
        self.outbox.events.pop_front()
    }

    pub fn poll_timeout(&self) -> Option<Instant> {
        self.outbox.timers.next().into_iter().chain(self.sync.end()).min()
    }

    /// Announcements wait while this speaker may be wrong about what it holds.
    pub fn may_announce(&self, now: Instant) -> bool {
        self.may_act() && !self.detector.is_deaf(now)
    }

    /// Whether a departing speaker has nothing left to wait for.
    pub fn may_exit(&self) -> bool {
        let will_return = self.detector.profile().phase == Phase::Restarting;
        self.detector.is_profile_known()
            && (will_return || !self.ownership.awaits_successor(&self.detector))
    }

    /// Whether the latest timeout found that speakers are heard, and none answers.
    pub fn is_ignored(&self) -> bool {
        self.is_ignored
    }

    pub fn summary(&self, now: Instant) -> Summary {
        let peers = self.detector.peers();
        let is_running =
            |peer: &Peer| peer.is_up() || !peer.health().is_down() && peer.member().is_expected();
        let unheard = peers.values().filter(|peer| peer.is_unheard(now));
        let is_first = !peers.range(..self.detector.me()).any(|(_, peer)| is_running(peer));
        let fit = peers.values().filter(|peer| peer.is_up() && peer.candidate().fit);
        // By silence alone, the two sides of a partition would each call the other absent.
        let absent =
            peers.values().filter(|it| it.health().is_down() && !it.member().is_expected());
        Summary {
            absent: absent.map(|peer| peer.member().name.clone()).collect(),
            fit: fit.map(|peer| peer.member().name.clone()).collect(),
            has_joined: self.detector.profile().phase != Phase::Joining,
            is_coordinator: is_first && self.may_act(),
            unheard: unheard.map(|peer| peer.member().name.clone()).collect(),
        }
    }

    /// The inputs that bring a new election to what this one knows.
    pub fn snapshot(&self) -> impl Iterator<Item = Input> {
        let own = self.detector.own().map(|own| (self.detector.me(), own));
        let peers = self.detector.peers().iter().map(|(&id, peer)| (id, peer.member()));
        let members = peers.chain(own).map(|(id, member)| Input::Member(id, Some(member.clone())));
        let gateway = self.detector.has_had_gateway().then_some(Input::HadGateway);
        members.chain(gateway).chain(self.ownership.snapshot())
    }

    /// The node whose claim on the address is the greatest known here, unless it has let go.
    pub fn holder(&self, address: IpAddr) -> Option<NodeId> {
        self.ownership.claims().get(address).filter(|claim| !claim.released).map(|it| it.holder)
    }

    /// Changes whenever a claim does.
    pub fn digest(&self) -> u64 {
        self.ownership.claims().digest()
    }

    /// The addresses of all groups.
    pub fn addresses(&self) -> impl ExactSizeIterator<Item = IpAddr> {
        self.ownership.addresses()
    }

    /// The other members whose speakers have been heard, each with its links.
    pub fn heard(&self) -> impl Iterator<Item = (&Member, &[Link], Health)> {
        let heard = self.detector.peers().values().filter(|peer| peer.phase().is_some());
        heard.map(|peer| (peer.member(), peer.links(), peer.health()))
    }

    /// Whether a node's speaker is of the first release, once it has been heard.
    pub fn is_first_release(&self, node: NodeId) -> bool {
        self.detector.peers().get(&node).is_some_and(|peer| !peer.takes_offers())
    }

    /// Whether a node that is not down has a speaker's process which has yet to be heard.
    pub fn awaits_a_speaker(&self) -> bool {
        let mut unknown = self.detector.peers().values().filter(|peer| peer.phase().is_none());
        unknown.any(|peer| !peer.health().is_down() && peer.member().process != Process::Absent)
    }

    /// This node's links, less those on which it is not heard.
    pub fn links(&self) -> &[Link] {
        &self.detector.profile().links
    }

    pub fn member(&self, node: NodeId) -> Option<&Member> {
        self.detector.peers().get(&node).map(Peer::member)
    }

    pub fn health(&self, node: NodeId) -> Option<Health> {
        self.detector.peers().get(&node).map(Peer::health)
    }

    pub fn member_at(&self, address: IpAddr) -> Option<&Member> {
        self.detector.node_at(address)
    }

    pub fn member_with(&self, mac: Mac, now: Instant) -> Option<&Member> {
        self.detector.node_with(mac, now).map(|(member, _)| member)
    }

    /// Whether `mac` may belong to a successor whose claim cannot arrive, or is on its way (A2).
    pub fn may_be_successor(&self, mac: Mac, now: Instant) -> bool {
        self.detector.node_with(mac, now).is_some_and(|(member, is_out_of_touch)| {
            is_out_of_touch || self.ownership.may_have_accepted(NodeId::of(&member.name), now)
        })
    }

    /// So soon after an outage, a peer that agrees may only have shared it (C4).
    fn is_just_back(&self, now: Instant) -> bool {
        let Timing { recovery, timeout, .. } = self.timing;
        self.detector.recovery_end(now).is_some_and(|end| now + recovery < end + timeout)
    }

    fn may_act(&self) -> bool {
        !self.sync.is_running() && self.detector.profile().phase == Phase::Serving
    }

    fn learn(&mut self, address: IpAddr, claim: Claim, from: Option<NodeId>, now: Instant) {
        if claim.term > self.ceiling.at(now) {
            return;
        }
        let origin = match from {
            _ if self.detector.profile().phase == Phase::Joining => Origin::Start,
            None if self.is_reading_store => Origin::Start,
            _ if self.detector.recovery_end(now).is_some() => Origin::Past,
            Some(sender) if sender == claim.holder => Origin::Holder,
            _ => Origin::Relayed,
        };
        self.ownership.learn((address, claim), origin, self.detector.me(), &mut self.outbox, now);
    }
}
