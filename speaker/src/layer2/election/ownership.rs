//! Keeps the groups and their claims, and carries out each group's decision.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use lodestone_crds::reports::layer2::Cause;

use super::claims::{Claim, Claims};
use super::decide::{Decision, Review, Seat, View};
use super::liveness::Liveness;
use super::message::{Health, Message, NodeId, Phase};
use super::peers::Member;
use super::rank::{Group, Placement, Shift};
use super::{Action, Timing};
use crate::layer2::link::Mac;

pub(super) struct Ownership {
    pub claims: Claims,
    /// Claims made here, which the others have yet to be told.
    pub made: Vec<(IpAddr, Claim)>,
    pub actions: Vec<Action>,
    timing: Timing,
    /// How far a group's holder gives way whenever something changes.
    standing_review: Review,
    own_member: Option<Member>,
    seats: BTreeMap<IpAddr, Seat>,
    group_of: BTreeMap<IpAddr, IpAddr>,
    duties: BTreeMap<IpAddr, Duty>,
    /// Groups to decide again.
    dirty: BTreeSet<IpAddr>,
    timers: BTreeSet<(Instant, IpAddr)>,
}

/// How this speaker answers for an address.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Duty {
    /// This node's claim; `None` when it stands in for a node whose speaker is away.
    pub claim: Option<Claim>,
    pub posts: Box<[Post]>,
}

/// A link to answer on, and the MAC to give.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Post {
    pub link: u32,
    pub mac: Mac,
}

/// What became of a group, seen from this node.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) enum Outcome {
    /// Another node has it, or is about to.
    #[default]
    Elsewhere,
    Here(Claim, Mac),
    Stranded(Stranded),
}

/// Why none of the nodes that the API allows can announce a group.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Stranded {
    NoSpeaker,
    NoInterface,
}

impl Ownership {
    pub(super) fn new(timing: Timing, failback: bool) -> Self {
        Self {
            claims: Claims::new(),
            made: Vec::new(),
            actions: Vec::new(),
            timing,
            standing_review: if failback { Review::Failback } else { Review::Reach },
            own_member: None,
            seats: BTreeMap::new(),
            group_of: BTreeMap::new(),
            duties: BTreeMap::new(),
            dirty: BTreeSet::new(),
            timers: BTreeSet::new(),
        }
    }

    pub(super) fn set_own_member(&mut self, member: Option<Member>) {
        if self.own_member != member {
            self.own_member = member;
            self.reconsider_all();
        }
    }

    pub(super) fn set_groups(
        &mut self,
        groups: Vec<(IpAddr, Option<Group>)>,
        me: NodeId,
        now: Instant,
    ) -> bool {
        let mut loose = Vec::new();
        for (key, group) in &groups {
            let Some(seat) = self.seats.get(key) else { continue };
            if group.as_ref().is_none_or(|group| group.addresses != seat.group.addresses) {
                loose.extend(&seat.group.addresses);
            }
        }
        for address in &loose {
            self.group_of.remove(address);
        }
        let mut changed = !loose.is_empty();
        // Groups share their placements, and comparing two takes a look at every node.
        let mut shifts = BTreeMap::new();
        for (key, group) in groups {
            let Some(group) = group else {
                self.seats.remove(&key);
                self.actions.push(Action::Outcome(key, Outcome::Elsewhere));
                continue;
            };
            for &address in &group.addresses {
                changed |= self.group_of.insert(address, key).is_none();
                self.claims.track(address, now);
            }
            let seat = self.seats.entry(key).or_insert_with(|| Seat::new(group.clone()));
            let (old, new) = (&seat.group.placement, &group.placement);
            let shift = *shifts
                .entry([old, new].map(Arc::as_ptr))
                .or_insert_with(|| Shift::between(old, new));
            seat.set_group(group, shift, self.standing_review);
            self.dirty.insert(key);
        }
        for address in loose {
            if self.group_of.contains_key(&address) {
                continue;
            }
            if let Some(claim) =
                self.claims.get(address).filter(|claim| claim.holder == me && !claim.released)
            {
                self.make(address, Claim { released: true, cause: Cause::Elected, ..claim }, now);
            }
            self.claims.forget(address, now);
            self.serve(address, None);
        }
        changed
    }

    pub(super) fn replace_placement(&mut self, [old, new]: [Arc<Placement>; 2]) {
        let shift = Shift::between(&old, &new);
        for (&key, seat) in &mut self.seats {
            if Arc::ptr_eq(&seat.group.placement, &old) {
                seat.set_placement(new.clone(), shift, self.standing_review);
                self.dirty.insert(key);
            }
        }
    }

    pub(super) fn addresses(&self) -> impl ExactSizeIterator<Item = IpAddr> {
        self.group_of.keys().copied()
    }

    pub(super) fn rebalance(&mut self, key: IpAddr) {
        if let Some(seat) = self.seats.get_mut(&key) {
            seat.review = Review::Rebalance;
            self.dirty.insert(key);
        }
    }

    pub(super) fn reconsider_all(&mut self) {
        for (&key, seat) in &mut self.seats {
            seat.review = seat.review.max(self.standing_review);
            self.dirty.insert(key);
        }
    }

    /// A change to a peer cannot affect a group that a third live speaker holds.
    pub(super) fn peers_changed(&mut self, changed: &BTreeSet<NodeId>, me: NodeId) {
        if changed.is_empty() {
            return;
        }
        for (&key, seat) in &mut self.seats {
            if seat.settled_with.is_none_or(|holder| holder == me || changed.contains(&holder)) {
                seat.review = seat.review.max(self.standing_review);
                self.dirty.insert(key);
            }
        }
    }

    /// Takes in a claim that another speaker made, or that this one made before it restarted.
    pub(super) fn learn(
        &mut self,
        address: IpAddr,
        claim: Claim,
        liveness: &mut Liveness,
        now: Instant,
    ) {
        let held = self.claims.get(address);
        if !self.claims.merge(address, claim, now) {
            // Whoever made the losing claim has probably announced it. A provisional holder keeps
            // quiet, as it may be about to be overridden.
            let is_firmly_mine = |held: Claim| held.holder == liveness.me && held.provisional == 0;
            if held.is_some_and(is_firmly_mine) && claim.holder != liveness.me && !claim.released {
                self.actions.push(Action::Announce(address));
            }
            return;
        }
        let Some((&key, seat)) =
            self.group_of.get(&address).and_then(|key| Some((key, self.seats.get_mut(key)?)))
        else {
            return;
        };
        let by_absentee = !claim.released
            && liveness.peers.get(claim.holder).is_some_and(|peer| peer.health.is_down());
        if by_absentee {
            liveness.audit(claim.holder, now);
        }
        seat.claim_arrived(claim, by_absentee, liveness.profile.phase == Phase::Joining, now);
        self.dirty.insert(key);
    }

    pub(super) fn owned(&self) -> impl Iterator<Item = IpAddr> {
        self.duties.iter().filter(|(_, duty)| duty.claim.is_some()).map(|(&address, _)| address)
    }

    /// Whether a live speaker could take a group that is still here.
    pub(super) fn awaits_successor(&self, liveness: &Liveness) -> bool {
        let is_up = |id| liveness.peers.get(id).is_some_and(|peer| peer.health == Health::Up);
        let mut here = self.seats.values().filter(|seat| matches!(seat.outcome, Outcome::Here(..)));
        here.any(|seat| seat.group.allowed().any(is_up))
    }

    pub(super) fn deadline(&self, now: Instant) -> Option<Instant> {
        match self.dirty.is_empty() {
            true => self.timers.first().map(|&(due, _)| due),
            false => Some(now + BATCH_PAUSE),
        }
    }

    /// Decides a bounded number of groups, so that heartbeats never wait for long.
    pub(super) fn advance(&mut self, liveness: &Liveness, may_act: bool, now: Instant) {
        while let Some(&(_, key)) = self.timers.first().filter(|(due, _)| *due <= now) {
            self.timers.pop_first();
            self.dirty.insert(key);
        }
        let own_member = self.own_member.clone();
        let view =
            View { liveness, own_member: own_member.as_ref(), timing: self.timing, may_act, now };
        let mut budget = BUDGET_PER_TURN;
        while budget > 0
            && let Some(key) = self.dirty.pop_first()
        {
            let Some(mut seat) = self.seats.remove(&key) else { continue };
            budget = budget.saturating_sub(self.settle(&mut seat, &view));
            self.seats.insert(key, seat);
        }
    }

    /// Returns a measure of the work done.
    fn settle(&mut self, seat: &mut Seat, view: &View<'_>) -> usize {
        let key = seat.group.key();
        let addresses = seat.group.addresses.clone();
        let claim = addresses.iter().filter_map(|&address| self.claims.get(address)).max();
        let served = self.duties.get(&key).and_then(|duty| duty.claim);
        let decision = seat.decide(claim, served, view);

        // Tells a winner that never knew of this node's claim that caches may point here.
        if let (Some(lost), Some(winner)) = (served, claim)
            && winner.holder != lost.holder
            && winner.previous != Some(lost.holder)
        {
            let lost = addresses.iter().map(|&address| (address, lost)).collect();
            self.actions.push(Action::Send(winner.holder, Message::Claims(lost)));
        }

        let mut outcome = Outcome::Elsewhere;
        match decision {
            Decision::Own(claim) | Decision::Release(claim) => {
                for &address in &addresses {
                    self.make(address, claim, view.now);
                }
                if claim.released {
                    self.dirty.insert(key);
                }
            }
            Decision::WaitUntil(due) => _ = self.timers.insert((due, key)),
            Decision::Stranded(why) => outcome = Outcome::Stranded(why),
            Decision::StandIn(_) | Decision::Nothing => {}
        }
        for &address in &addresses {
            let (claim, posts) = match decision {
                Decision::Own(claim) => (Some(claim), view.own_posts(&seat.group, address)),
                Decision::StandIn(holder) => {
                    (None, view.stand_in_posts(&seat.group, address, holder))
                }
                _ => (None, Box::default()),
            };
            if let (Outcome::Elsewhere, Some(claim), Some(post)) = (outcome, claim, posts.first()) {
                outcome = Outcome::Here(claim, post.mac);
            }
            self.serve(address, (!posts.is_empty()).then_some(Duty { claim, posts }));
        }
        if seat.outcome != outcome {
            seat.outcome = outcome;
            self.actions.push(Action::Outcome(key, outcome));
        }
        if decision == Decision::Nothing && seat.settled_with.is_some() { 1 } else { 8 }
    }

    fn make(&mut self, address: IpAddr, claim: Claim, now: Instant) {
        if self.claims.merge(address, claim, now) {
            self.made.push((address, claim));
        }
    }

    fn serve(&mut self, address: IpAddr, duty: Option<Duty>) {
        if self.duties.get(&address) != duty.as_ref() {
            match &duty {
                Some(duty) => self.duties.insert(address, duty.clone()),
                None => self.duties.remove(&address),
            };
            self.actions.push(Action::Serve(address, duty));
        }
    }
}

const BUDGET_PER_TURN: usize = 2048;
const BATCH_PAUSE: Duration = Duration::from_micros(100);
