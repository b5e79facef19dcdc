//! Keeps the groups and their claims, and carries out each group's decision.

mod balance;
mod choice;
mod contest;
mod moves;
mod offers;
mod view;

use std::collections::{BTreeMap, BTreeSet};
use std::mem;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use self::balance::Balance;
pub(crate) use self::contest::Origin;
use self::contest::{Contest, Decision, Review, Shift};
use self::moves::Agenda;
use self::offers::Offers;
use self::view::{Moment, View};
use crate::claim::Claims;
use crate::detector::Detector;
use crate::event::Outbox;
use crate::packet::Offer;
use crate::timer::{Timer, Timing};
use crate::{Cause, Claim, Event, Group, Input, NodeId, Outcome, Placement, PlacementId};

pub(crate) struct Ownership {
    timing: Timing,
    /// How far a group's holder gives way whenever something changes.
    standing_review: Review,
    is_unable: bool,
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
    balance: Balance,
    offers: Offers,
    agenda: Agenda,
}

/// How far a turn of decisions got.
pub(crate) struct Turn {
    /// The gateway must be asked, for a claim that is due or expected.
    pub needs_witness: bool,
}

impl Ownership {
    pub(crate) fn new(timing: Timing, failback: bool, now: Instant) -> Self {
        Self {
            timing,
            standing_review: if failback { Review::Failback } else { Review::Reach },
            is_unable: false,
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
            balance: Balance::new(failback, now),
            offers: Offers::new(timing),
            agenda: Agenda::default(),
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

    /// The addresses whose placements have this node, each with the interfaces that its terms name.
    pub(crate) fn allowed_addresses(
        &self,
        me: NodeId,
    ) -> impl Iterator<Item = (IpAddr, &[String])> {
        self.contests.values().map(|contest| contest.group()).flat_map(move |group| {
            let terms = self.placements.get(&group.placement).and_then(|it| it.get(&me));
            group.addresses.iter().filter_map(move |&address| Some((address, &*terms?.interfaces)))
        })
    }

    /// When this node last took the address's group.
    pub(crate) fn taken(&self, address: IpAddr) -> Option<Instant> {
        self.contests.get(self.key_of.get(&address)?)?.taken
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
        is_inherited: bool,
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
            let Some(mut contest) = self.contests.remove(&key) else { return };
            if contest.outcome != Outcome::Elsewhere {
                outbox.emit(Event::Decided(key, Outcome::Elsewhere));
            }
            self.balance.count(&mut contest.counted, None);
            self.agenda.is_outdated = true;
            return;
        };
        for &address in &group.addresses {
            self.key_of.insert(address, key);
            self.claims.track(address, now);
        }
        let placement = self.placement(group.placement);
        let new = || Contest::new(group.clone(), placement, is_inherited, now).into();
        let contest = self.contests.entry(key).or_insert_with(new);
        contest.set_group(group, now);
        contest.review(self.standing_review);
        self.dirty.insert(key);
    }

    pub(crate) fn rebalance(&mut self, key: IpAddr, named: Option<NodeId>) {
        self.agenda.requests.insert(key, named);
    }

    pub(crate) fn take_offer(
        &mut self,
        from: NodeId,
        offer: Offer,
        me: NodeId,
        outbox: &mut Outbox,
        now: Instant,
    ) {
        match self.claims.get(offer.key) {
            // The sender has missed the answer.
            Some(claim) if claim.holder == me && !claim.released => {
                outbox.send_claims(from, &[(offer.key, claim)]);
            }
            // It is kept even for a group that is unknown, which may be about to arrive.
            _ => {
                self.offers.receive(from, offer, now);
                self.dirty.insert(offer.key);
            }
        }
    }

    pub(crate) fn may_have_accepted(&self, node: NodeId, now: Instant) -> bool {
        self.offers.may_have_accepted(node, now)
    }

    pub(crate) fn note_outage(&mut self, now: Instant) {
        self.balance.note_change(now);
    }

    pub(crate) fn set_hand_over(&mut self, node: NodeId, works: bool) {
        self.balance.set_hand_over(node, works);
        self.agenda.is_outdated = true;
    }

    pub(crate) fn set_unable(&mut self, is_unable: bool) {
        self.is_unable = is_unable;
        self.reconsider_held();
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
    pub(crate) fn nodes_changed(
        &mut self,
        changed: &BTreeSet<NodeId>,
        detector: &Detector,
        now: Instant,
    ) {
        if !changed.is_empty() {
            self.balance.nodes_changed(changed, detector, now);
            let is_affected = |holder| holder == detector.me() || changed.contains(&holder);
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
                self.offers.close(address);
            }
            if claim.cause == Cause::Rebalanced {
                self.balance.note_move(now);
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
        while let Some(key) = self.offers.poll_lapse(now) {
            self.dirty.insert(key);
        }
        let may_confirm = outbox.timers.get(Timer::Confirm).is_none();
        let moment = Moment { detector, may_act, may_confirm, now };
        let (mut budget, mut needs_witness, mut is_heir) = (BUDGET_PER_TURN, false, false);
        while budget > 0
            && let Some(key) = self.dirty.pop_first()
        {
            let Some(mut contest) = self.contests.remove(&key) else { continue };
            needs_witness = self.settle(&mut contest, moment, outbox) == Decision::NeedsWitness;
            is_heir |= contest.heir() == Some(detector.me());
            budget = budget.saturating_sub(match (contest.settled_with, contest.heir()) {
                (Some(_), _) => 1,
                (None, None) => 8,
                (None, Some(_)) => 8 + contest.breadth() / 4,
            });
            self.contests.insert(key, contest);
            if needs_witness {
                self.dirty.insert(key);
                break;
            }
        }
        if may_act && self.dirty.is_empty() {
            needs_witness = self.make_moves(moment).needs_witness;
        }
        let made = mem::take(&mut self.made);
        if made.iter().any(|(_, claim)| claim.provisional > 0) {
            outbox.timers.set(Timer::Confirm, now + self.timing.recovery);
        }
        if !made.is_empty() {
            detector.audience().for_each(|to| outbox.send_claims(to, &made));
        }
        self.offers.transmit(outbox, now);
        let pause = if needs_witness { self.timing.round } else { Duration::ZERO };
        let first_waiting = self.waiting.first().map(|&(due, _)| due);
        let next = match self.dirty.is_empty() {
            true => [first_waiting, self.next_move(moment).filter(|_| may_act)],
            false => [Some(now + pause), None],
        };
        outbox
            .timers
            .set(Timer::Decide, next.into_iter().flatten().chain(self.offers.next_due()).min());
        // An heir asks while the offer is on its way, so that the offer costs no time (O2).
        Turn { needs_witness: needs_witness || is_heir && detector.is_witnessed(now).is_none() }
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
            self.offers.expire(now);
        }
    }

    fn view<'a>(&'a self, Moment { detector, may_act, may_confirm, now }: Moment<'a>) -> View<'a> {
        let Self { ref balance, ref offers, timing, is_unable, .. } = *self;
        View { detector, balance, offers, timing, is_unable, may_act, may_confirm, now }
    }

    /// Loads change only here, so speakers that settle in the order of the keys count alike (O2).
    fn settle(
        &mut self,
        contest: &mut Contest,
        moment: Moment<'_>,
        outbox: &mut Outbox,
    ) -> Decision {
        let (key, now) = (contest.group().key(), moment.now);
        self.update_placement(contest, now);
        self.balance.count(&mut contest.counted, None);
        let decision = self.carry_out(contest, moment, outbox);
        let holder = self.claims.get(key).filter(|it| !it.released).map(|it| it.holder);
        let node = self.offers.made(key).map(|it| it.peer).or(contest.heir()).or(holder);
        self.balance.count(&mut contest.counted, node);
        self.agenda.is_outdated = true;
        decision
    }

    fn carry_out(
        &mut self,
        contest: &mut Contest,
        moment: Moment<'_>,
        outbox: &mut Outbox,
    ) -> Decision {
        let (key, addresses) = (contest.group().key(), contest.group().addresses.clone());
        let claims = Vec::from_iter(addresses.iter().map(|&address| self.claims.get(address)));
        let mut decision = contest.decide(&claims, &self.view(moment));
        if let Decision::Accept(claim) = decision {
            self.balance.note_accepted(moment.now);
            decision = Decision::Hold(claim);
        }
        let mut outcome = Outcome::Elsewhere;
        match decision {
            Decision::Hold(claim) | Decision::Accept(claim) | Decision::Release(claim) => {
                addresses.iter().for_each(|&address| self.make(address, claim, moment.now));
                self.dirty.extend(claim.released.then_some(key));
                // The gateway's answer may just have been lost (C1).
                if claim.provisional > 0 && moment.may_confirm {
                    outbox.timers.set(Timer::Confirm, moment.now + self.timing.recovery);
                }
            }
            Decision::WaitUntil(due) | Decision::ResumeAt(due) => {
                self.waiting.insert((due, key));
            }
            Decision::Offer(to, offer) => self.offers.make(to, offer, moment.now),
            Decision::Stranded(why) => outcome = Outcome::Stranded(why),
            Decision::NeedsWitness => return decision,
            Decision::StandIn(_) | Decision::Nothing => {}
        }
        for (&address, claim) in addresses.iter().zip(claims) {
            let (me, known) = (moment.detector.me(), self.claims.get(address));
            let view = self.view(moment);
            let role = match decision {
                Decision::Hold(_) if known.is_some_and(|it| it.holder != me && it.is_firm()) => {
                    None
                }
                Decision::Hold(claim) => view.own_links(contest, address).map(|(links, mac)| {
                    if outcome == Outcome::Elsewhere {
                        outcome = Outcome::Here(claim, mac, contest.motive());
                    }
                    Event::Gained { address, claim, links }
                }),
                Decision::StandIn(holder) => (view.stand_in_links(contest, address, holder))
                    .map(|links| Event::StandingIn { address, links }),
                _ => None,
            };
            // The address has joined a group that another holds (C3).
            if let Some(claim) = known.filter(|it| it.holder == me && moment.may_act)
                && !matches!(decision, Decision::Hold(_) | Decision::ResumeAt(_))
                && !claim.released
            {
                self.make(
                    address,
                    Claim { released: true, cause: Cause::Elected, ..claim },
                    moment.now,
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

    fn update_placement(&mut self, contest: &mut Contest, now: Instant) {
        let new = self.placement(contest.group().placement);
        if Arc::ptr_eq(contest.placement(), &new) {
            return;
        }
        let pair = [contest.placement().clone(), new.clone()];
        let is_same = |known: &[_; 2]| known.iter().zip(&pair).all(|(a, b)| Arc::ptr_eq(a, b));
        let known = self.last_shift.take().filter(|(known, _)| is_same(known));
        let shift = known.map_or_else(|| Shift::between(&pair[0], &pair[1]), |(_, shift)| shift);
        self.last_shift = Some((pair, shift));
        contest.set_placement(new, shift, now);
    }

    fn make(&mut self, address: IpAddr, claim: Claim, now: Instant) {
        if self.claims.merge(address, claim, now) {
            self.made.push((address, claim));
            self.offers.close(address);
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
