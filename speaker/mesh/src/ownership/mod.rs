//! Keeps the groups and their claims, and carries out each group's decision.

mod contest;
mod view;

use std::collections::{BTreeMap, BTreeSet};
use std::mem;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

pub(crate) use self::contest::Origin;
use self::contest::{Contest, Decision, Review, Shift};
use self::view::View;
use crate::claim::Claims;
use crate::detector::Detector;
use crate::event::Outbox;
use crate::timer::{Timer, Timing};
use crate::{Cause, Claim, Event, Group, Input, NodeId, Outcome, Placement, PlacementId};

pub(crate) struct Ownership {
    timing: Timing,
    /// How far a group's holder gives way whenever something changes.
    standing_review: Review,
    claims: Claims,
    placements: BTreeMap<PlacementId, Arc<Placement>>,
    /// By key. Boxed, because the map's nodes are often half empty.
    contests: BTreeMap<IpAddr, Box<Contest>>,
    key_of: BTreeMap<IpAddr, IpAddr>,
    /// What this node does for each address, as the event that said so.
    roles: BTreeMap<IpAddr, Event>,
    /// Addresses that have left a group, and may have joined another.
    loose: Vec<IpAddr>,
    /// Claims made here, which the others have yet to be told.
    made: Vec<(IpAddr, Claim)>,
    /// Groups to decide again, now and later.
    dirty: BTreeSet<IpAddr>,
    waiting: BTreeSet<(Instant, IpAddr)>,
    /// The latest comparison of two placements, which takes a look at every node.
    last_shift: Option<([Arc<Placement>; 2], Shift)>,
    next_expiry: Option<Instant>,
    /// The nodes to and from which a move keeps its connections.
    hand_over: BTreeSet<NodeId>,
}

/// How far a turn of decisions got.
pub(crate) struct Turn {
    /// It stopped at a claim for which the gateway must be asked.
    pub needs_witness: bool,
}

impl Ownership {
    pub(crate) fn new(timing: Timing, failback: bool) -> Self {
        Self {
            timing,
            standing_review: if failback { Review::Failback } else { Review::Reach },
            claims: Claims::new(),
            placements: BTreeMap::new(),
            contests: BTreeMap::new(),
            key_of: BTreeMap::new(),
            roles: BTreeMap::new(),
            loose: Vec::new(),
            made: Vec::new(),
            dirty: BTreeSet::new(),
            waiting: BTreeSet::new(),
            last_shift: None,
            next_expiry: None,
            hand_over: BTreeSet::new(),
        }
    }

    pub(crate) fn claims(&self) -> &Claims {
        &self.claims
    }

    pub(crate) fn claims_differing_from(&mut self, buckets: &[u64]) -> Vec<(IpAddr, Claim)> {
        self.claims.differing_from(buckets)
    }

    pub(crate) fn addresses(&self) -> impl ExactSizeIterator<Item = IpAddr> {
        self.key_of.keys().copied()
    }

    pub(crate) fn snapshot(&self) -> impl Iterator<Item = Input> {
        let placements = self.placements.iter();
        let groups =
            self.contests.iter().map(|(&key, it)| Input::Group(key, Some(it.group().clone())));
        (placements.map(|(&id, placement)| Input::Placement(id, Some(placement.clone()))))
            .chain(groups)
            .chain(self.claims.iter().map(|(address, claim)| Input::SavedClaim(address, claim)))
    }

    pub(crate) fn set_placement(&mut self, id: PlacementId, placement: Option<Arc<Placement>>) {
        match placement {
            Some(placement) => self.placements.insert(id, placement),
            None => self.placements.remove(&id),
        };
        self.reconsider(|contest| contest.group().placement == id);
    }

    pub(crate) fn set_group(
        &mut self,
        key: IpAddr,
        group: Option<Group>,
        outbox: &mut Outbox,
        now: Instant,
    ) {
        let old = self.contests.get(&key).map(|contest| contest.group());
        for &address in old.into_iter().flat_map(|old| &old.addresses) {
            if self.key_of.get(&address) == Some(&key) {
                self.key_of.remove(&address);
                self.loose.push(address);
            }
        }
        let Some(group) = group.filter(|group| group.addresses.first() == Some(&key)) else {
            if self.contests.remove(&key).is_some_and(|it| it.outcome != Outcome::Elsewhere) {
                outbox.emit(Event::Decided(key, Outcome::Elsewhere));
            }
            return;
        };
        for &address in &group.addresses {
            self.key_of.insert(address, key);
            self.claims.track(address, now);
        }
        let placement = self.placement(group.placement);
        let new = || Contest::new(group.clone(), placement).into();
        let contest = self.contests.entry(key).or_insert_with(new);
        contest.set_group(group);
        contest.review(self.standing_review);
        self.dirty.insert(key);
    }

    pub(crate) fn rebalance(&mut self, key: IpAddr) {
        if let Some(contest) = self.contests.get_mut(&key) {
            contest.review(Review::Rebalance);
            self.dirty.insert(key);
        }
    }

    pub(crate) fn set_hand_over(&mut self, node: NodeId, works: bool) {
        match works {
            true => self.hand_over.insert(node),
            false => self.hand_over.remove(&node),
        };
    }

    pub(crate) fn end_hold(&mut self, address: IpAddr) {
        if let Some(contest) = self.key_of.get(&address).and_then(|key| self.contests.get_mut(key))
        {
            contest.end_hold();
            self.dirty.insert(contest.group().key());
        }
    }

    pub(crate) fn reconsider_all(&mut self) {
        self.reconsider(|_| true);
    }

    pub(crate) fn reconsider_held(&mut self) {
        self.reconsider(|it| matches!(it.outcome, Outcome::Here(..)));
    }

    /// Tells the others again, so that a former holder need not wait for a pull to override (C2).
    pub(crate) fn repeat_provisional(&mut self) {
        self.made.extend(self.roles.values().filter_map(|role| match *role {
            Event::Gained { address, claim, .. } if claim.provisional > 0 => Some((address, claim)),
            _ => None,
        }));
    }

    /// A change to a node cannot affect a group that a third speaker holds while it is up.
    pub(crate) fn nodes_changed(&mut self, changed: &BTreeSet<NodeId>, me: NodeId) {
        if !changed.is_empty() {
            let is_affected = |holder| holder == me || changed.contains(&holder);
            self.reconsider(|contest| contest.settled_with.is_none_or(is_affected));
        }
    }

    fn reconsider(&mut self, is_affected: impl Fn(&Contest) -> bool) {
        for (&key, contest) in self.contests.iter_mut().filter(|(_, it)| is_affected(it)) {
            contest.review(self.standing_review);
            self.dirty.insert(key);
        }
    }

    /// Takes in a claim that another speaker made, or that this one made before it restarted.
    pub(crate) fn learn(
        &mut self,
        (address, claim): (IpAddr, Claim),
        origin: Origin,
        me: NodeId,
        outbox: &mut Outbox,
        now: Instant,
    ) {
        let old = self.claims.get(address);
        let was_mine = old.filter(|old| old.holder == me && old.is_firm());
        if !self.claims.merge(address, claim, now) {
            // Whoever made a rival claim has probably announced it (A1).
            let is_recent = |mine: Claim| origin == Origin::Holder || claim.term + 1 >= mine.term;
            let is_rival = |mine| claim.holder != me && !claim.released && is_recent(mine);
            if was_mine.is_some_and(is_rival) {
                outbox.emit(Event::Contested(address));
            }
        } else if let Some(contest) =
            self.key_of.get(&address).and_then(|it| self.contests.get_mut(it))
        {
            if contest.group().key() == address {
                contest.key_claim_replaced(was_mine, claim);
            }
            contest.claim_arrived(origin, now);
            self.dirty.insert(contest.group().key());
        }
    }

    pub(crate) fn contest_all(&self, includes_provisional: bool, outbox: &mut Outbox) {
        for (&address, role) in &self.roles {
            if matches!(role, Event::Gained { claim, .. } if claim.provisional == 0 || includes_provisional)
            {
                outbox.emit(Event::Contested(address));
            }
        }
    }

    /// Whether a speaker that is up could take a group that is still here.
    pub(crate) fn awaits_successor(&self, detector: &Detector) -> bool {
        let is_up = |(id, _)| detector.peers().get(&id).is_some_and(|peer| peer.is_up());
        let mut here = self.contests.values().filter(|it| matches!(it.outcome, Outcome::Here(..)));
        here.any(|contest| contest.group().allowed(contest.placement()).any(is_up))
    }

    /// Decides a bounded number of groups, so that heartbeats never wait for long.
    pub(crate) fn decide(
        &mut self,
        detector: &Detector,
        may_act: bool,
        outbox: &mut Outbox,
        now: Instant,
    ) -> Turn {
        self.release_loose(detector.me(), outbox, now);
        while let Some(&(_, key)) = self.waiting.first().filter(|(due, _)| *due <= now) {
            self.waiting.pop_first();
            self.dirty.insert(key);
        }
        let may_confirm = outbox.timers.get(Timer::Confirm).is_none();
        let (mut budget, mut needs_witness) = (BUDGET_PER_TURN, false);
        while budget > 0
            && let Some(key) = self.dirty.pop_first()
        {
            let Some(mut contest) = self.contests.remove(&key) else { continue };
            let view = View { detector, timing: self.timing, may_act, may_confirm, now };
            needs_witness = self.settle(&mut contest, &view, outbox) == Decision::NeedsWitness;
            budget = budget.saturating_sub(if contest.settled_with.is_some() { 1 } else { 8 });
            self.contests.insert(key, contest);
            if needs_witness {
                self.dirty.insert(key);
                break;
            }
        }
        let made = mem::take(&mut self.made);
        if made.iter().any(|(_, claim)| claim.provisional > 0) {
            outbox.timers.set(Timer::Confirm, now + self.timing.recovery);
        }
        if !made.is_empty() {
            detector.audience().for_each(|to| outbox.send_claims(to, &made));
        }
        let pause = if needs_witness { self.timing.round } else { Duration::ZERO };
        let first_waiting = self.waiting.first().map(|&(due, _)| due);
        let next = if self.dirty.is_empty() { first_waiting } else { Some(now + pause) };
        outbox.timers.set(Timer::Decide, next);
        Turn { needs_witness }
    }

    /// Lets go of the addresses that are in no group any more.
    fn release_loose(&mut self, me: NodeId, outbox: &mut Outbox, now: Instant) {
        for address in mem::take(&mut self.loose) {
            if self.key_of.contains_key(&address) {
                continue;
            }
            if let Some(claim) = self.claims.get(address).filter(|claim| claim.holder == me) {
                self.make(address, Claim { released: true, cause: Cause::Elected, ..claim }, now);
            }
            self.claims.forget(address, now);
            self.set_role(address, None, outbox);
        }
        if self.next_expiry.is_none_or(|due| due <= now) {
            self.next_expiry = Some(now + EXPIRY_PERIOD);
            self.claims.expire_strays(now);
        }
    }

    fn settle(&mut self, contest: &mut Contest, view: &View<'_>, outbox: &mut Outbox) -> Decision {
        self.update_placement(contest);
        let (key, addresses) = (contest.group().key(), contest.group().addresses.clone());
        let claims = Vec::from_iter(addresses.iter().map(|&address| self.claims.get(address)));
        let decision = contest.decide(&claims, view);
        let mut outcome = Outcome::Elsewhere;
        match decision {
            Decision::Hold(claim) | Decision::Release(claim) => {
                addresses.iter().for_each(|&address| self.make(address, claim, view.now));
                self.dirty.extend(claim.released.then_some(key));
                // The gateway's answer may just have been lost (C1).
                if claim.provisional > 0 && view.may_confirm {
                    outbox.timers.set(Timer::Confirm, view.now + self.timing.recovery);
                }
            }
            Decision::WaitUntil(due) => {
                self.waiting.insert((due, key));
            }
            Decision::Stranded(why) => outcome = Outcome::Stranded(why),
            Decision::NeedsWitness => return decision,
            Decision::StandIn(_) | Decision::Nothing => {}
        }
        for (&address, claim) in addresses.iter().zip(claims) {
            let (me, known) = (view.detector.me(), self.claims.get(address));
            let role = match decision {
                Decision::Hold(_) if known.is_some_and(|it| it.holder != me && it.is_firm()) => {
                    None
                }
                Decision::Hold(claim) => view.own_links(contest, address).map(|(links, mac)| {
                    if outcome == Outcome::Elsewhere {
                        outcome = Outcome::Here(claim, mac);
                    }
                    Event::Gained { address, claim, links }
                }),
                Decision::StandIn(holder) => (view.stand_in_links(contest, address, holder))
                    .map(|links| Event::StandingIn { address, links }),
                _ => None,
            };
            // The address has joined a group that another holds (C3).
            if let Some(claim) = known.filter(|it| it.holder == me && view.may_act)
                && !matches!(decision, Decision::Hold(_))
                && !claim.released
            {
                self.make(
                    address,
                    Claim { released: true, cause: Cause::Elected, ..claim },
                    view.now,
                );
            }
            // This node may have announced after the winner did, so the winner is told (A1).
            if let (Some(&Event::Gained { claim: lost, .. }), Some(winner)) =
                (self.roles.get(&address), claim)
                && winner.holder != lost.holder
            {
                outbox.send_claims(winner.holder, &[(address, lost)]);
            }
            self.set_role(address, role, outbox);
        }
        if mem::replace(&mut contest.outcome, outcome) != outcome {
            outbox.emit(Event::Decided(key, outcome));
        }
        decision
    }

    fn placement(&self, id: PlacementId) -> Arc<Placement> {
        self.placements.get(&id).cloned().unwrap_or_default()
    }

    fn update_placement(&mut self, contest: &mut Contest) {
        let new = self.placement(contest.group().placement);
        if Arc::ptr_eq(contest.placement(), &new) {
            return;
        }
        let pair = [contest.placement().clone(), new.clone()];
        let is_same = |known: &[_; 2]| known.iter().zip(&pair).all(|(a, b)| Arc::ptr_eq(a, b));
        let known = self.last_shift.take().filter(|(known, _)| is_same(known));
        let shift = known.map_or_else(|| Shift::between(&pair[0], &pair[1]), |(_, shift)| shift);
        self.last_shift = Some((pair, shift));
        contest.set_placement(new, shift);
    }

    fn make(&mut self, address: IpAddr, claim: Claim, now: Instant) {
        if self.claims.merge(address, claim, now) {
            self.made.push((address, claim));
        }
    }

    fn set_role(&mut self, address: IpAddr, role: Option<Event>, outbox: &mut Outbox) {
        if self.roles.get(&address) == role.as_ref() {
            return;
        }
        outbox.emit(role.clone().unwrap_or(Event::Lost(address)));
        match role {
            Some(role) => self.roles.insert(address, role),
            None => self.roles.remove(&address),
        };
    }
}

const BUDGET_PER_TURN: usize = 2048;
const EXPIRY_PERIOD: Duration = Duration::from_secs(10);
