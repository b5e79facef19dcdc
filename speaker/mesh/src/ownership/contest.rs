//! The rules of ownership, for one group on one node.
//!
//! The holder keeps a group until it lets go or is down. A vacant group goes to the best candidate
//! at once; the others each wait a little longer, so that it is taken even if views differ.
//! The best may offer its turn to an equal that holds fewer groups.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::view::{GRACE, View};
use crate::detector::peers::Peer;
use crate::packet::{Offer, Phase, Purpose};
use crate::rank::Merit;
use crate::{Cause, Claim, Group, Health, Motive, NodeId, Outcome, Placement, Process, Stranded};

/// A group, and what this node remembers about it.
pub(super) struct Contest {
    group: Group,
    placement: Arc<Placement>,
    pub outcome: Outcome,
    /// The speaker that held the group and was up when it was last decided.
    pub settled_with: Option<NodeId>,
    /// The node to whose load the group counts.
    pub counted: Option<NodeId>,
    /// The candidate that is to have it, while it is vacant.
    heir: Option<NodeId>,
    /// Why it was offered to this node.
    motive: Option<Motive>,
    /// It was there when this speaker started. With no claim, MetalLB may have held it until now.
    is_inherited: bool,
    /// When its candidates last changed.
    last_change: Instant,
    review: Review,
    vacant_since: Option<Instant>,
    /// When the claim was learnt, and how.
    arrival: Option<(Instant, Origin)>,
    /// When this node last took the group.
    pub taken: Option<Instant>,
    /// This node's firm claim, if only provisional ones have replaced it.
    displaced: Option<Claim>,
    /// The group changed after the claim was made. Only then may this node unseat a live holder:
    /// otherwise two nodes with different inputs would take it from each other for ever.
    has_changed: bool,
    /// Nobody can stand in for the holder.
    hold_is_over: bool,
}

/// Where a claim came from.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Origin {
    Holder,
    /// From a store or a third speaker, and so presumably just made.
    Relayed,
    /// It may be of any age, since this speaker is catching up.
    Past,
    /// The same at a start, when the inputs are the newer of the two.
    Start,
}

/// To what kind of better candidate the holder gives way, once.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Review {
    None,
    /// One that is on the address's subnet, or can answer for more of the addresses.
    Reach,
    /// Also one with a higher score.
    Score,
    /// Any.
    Failback,
    Rebalance,
}

/// How one placement differs from the one before.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Shift {
    None,
    /// In its nodes or their interfaces. A node that joins or returns takes nothing.
    Nodes,
    /// In the score of a node that is in both.
    Scores,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Decision {
    Hold(Claim),
    Release(Claim),
    /// Holds what its holder has offered, and counts that against the pace (M3).
    Accept(Claim),
    Offer(NodeId, Offer),
    StandIn(NodeId),
    WaitUntil(Instant),
    /// Leaves its own claim as it is, and holds nothing until then.
    ResumeAt(Instant),
    /// A claim is due, and the gateway must be asked first.
    NeedsWitness,
    Stranded(Stranded),
    Nothing,
}

impl Shift {
    pub(super) fn between(old: &Placement, new: &Placement) -> Self {
        let mut in_both = new.iter().filter_map(|(node, new)| Some((old.get(node)?, new)));
        match old == new {
            true => Self::None,
            false if in_both.any(|(old, new)| old.score != new.score) => Self::Scores,
            false => Self::Nodes,
        }
    }
}

impl Contest {
    pub(super) fn new(
        group: Group,
        placement: Arc<Placement>,
        is_inherited: bool,
        now: Instant,
    ) -> Self {
        Self {
            group,
            placement,
            outcome: Outcome::Elsewhere,
            settled_with: None,
            counted: None,
            heir: None,
            motive: None,
            is_inherited,
            last_change: now,
            review: Review::None,
            vacant_since: None,
            arrival: None,
            taken: None,
            displaced: None,
            has_changed: true,
            hold_is_over: false,
        }
    }

    pub(super) fn group(&self) -> &Group {
        &self.group
    }

    pub(super) fn placement(&self) -> &Arc<Placement> {
        &self.placement
    }

    /// How many nodes a decision may have to look at.
    pub(super) fn breadth(&self) -> usize {
        self.group.hosts.as_ref().map_or(self.placement.len(), |hosts| hosts.len())
    }

    pub(super) fn heir(&self) -> Option<NodeId> {
        self.heir
    }

    pub(super) fn motive(&self) -> Option<Motive> {
        self.motive
    }

    pub(super) fn last_change(&self) -> Instant {
        self.last_change
    }

    pub(super) fn set_group(&mut self, group: Group, now: Instant) {
        let Group { addresses, hosts, draining, .. } = &self.group;
        if (&group.addresses, &group.hosts, &group.draining) != (addresses, hosts, draining) {
            (self.has_changed, self.last_change, self.heir) = (true, now, None);
        }
        self.group = group;
    }

    pub(super) fn set_placement(&mut self, placement: Arc<Placement>, shift: Shift, now: Instant) {
        self.review(if shift == Shift::Scores { Review::Score } else { Review::None });
        if shift != Shift::None {
            (self.has_changed, self.last_change, self.heir) = (true, now, None);
        }
        self.placement = placement;
    }

    pub(super) fn review(&mut self, review: Review) {
        self.review = self.review.max(review);
    }

    pub(super) fn end_hold(&mut self) {
        self.hold_is_over = true;
    }

    pub(super) fn claim_arrived(&mut self, origin: Origin, now: Instant) {
        self.has_changed &= origin == Origin::Start;
        self.arrival = Some((now, origin));
        (self.vacant_since, self.hold_is_over, self.heir) = (None, false, None);
    }

    /// `mine` is this node's own firm claim on the key, if `new` took its place.
    pub(super) fn key_claim_replaced(&mut self, mine: Option<Claim>, new: Claim) {
        self.displaced = mine.or(self.displaced).filter(|_| new.provisional > 0);
        self.motive = None;
    }

    /// `claims` are those of the group's addresses, in their order.
    pub(super) fn decide(&mut self, claims: &[Option<Claim>], view: &View<'_>) -> Decision {
        let (me, phase) = (view.detector.me(), view.detector.profile().phase);
        self.settled_with = None;
        let heir = self.heir.take();
        if phase == Phase::Joining {
            return Decision::Nothing;
        }
        let greatest = claims.iter().flatten().max().copied();
        if let (Some(rival), Some(greatest)) = (claims[0], greatest)
            && let Some(decision) = self.defend(rival, greatest, view)
        {
            return decision;
        }
        // A released claim cannot unseat a holder, and when groups merge the key's takes all (C3).
        let ruling = claims.iter().flatten().copied().find(|claim| !claim.released);
        let (Some(held), Some(greatest)) = (ruling, greatest) else {
            let cause = greatest.map_or(Cause::Elected, |released| released.cause);
            return self.contend(greatest, cause, Duration::ZERO, heir, view);
        };
        if held.holder == me {
            return self.keep(held, greatest, view);
        }
        let successor = Some(Claim { holder: held.holder, released: false, ..greatest });
        let Some(holder) = view.detector.peers().get(&held.holder) else {
            // It may have joined since this node's inputs were last brought up to date.
            let wait = if self.has_changed { GRACE } else { view.timing.hold };
            return self.contend(successor, Cause::NodeIneligible, wait, heir, view);
        };
        let is_draining = holder.is_up() && self.group.draining.contains(&held.holder);
        let is_allowed = match is_draining {
            true => self.placement.contains_key(&held.holder),
            false => self.group.terms(&self.placement, held.holder).is_some(),
        };
        let is_unseated = self.has_changed && !is_allowed;
        self.hold_is_over &= holder.health() == Health::Away;
        let (cause, grace) = match holder.health() {
            Health::Up if is_unseated => (Cause::NodeIneligible, GRACE),
            Health::Away if is_unseated => (Cause::NodeIneligible, Duration::ZERO),
            Health::Away if self.hold_is_over && view.own_merit(self).is_some() => {
                (Cause::NodeDown, Duration::ZERO)
            }
            Health::Down { .. }
                if is_unseated && self.out_of_reach_since(held, holder, view).is_some() =>
            {
                (Cause::NodeIneligible, GRACE)
            }
            Health::Down { .. } => match self.respect(held, holder, view) {
                Some(decision) => return decision,
                None if holder.phase() == Some(Phase::Leaving) => (Cause::NodeLeft, Duration::ZERO),
                None => (Cause::NodeDown, Duration::ZERO),
            },
            health => {
                self.vacant_since = None;
                if holder.is_up()
                    && held == greatest
                    && let Some(decision) = self.accept(held, view)
                {
                    return decision;
                }
                self.settled_with = holder.is_up().then_some(held.holder);
                let is_away = health == Health::Away;
                return if is_away { Decision::StandIn(held.holder) } else { Decision::Nothing };
            }
        };
        self.contend(successor, cause, grace, heir, view)
    }

    /// Takes the group if its holder offers it, and this node agrees (O3).
    fn accept(&mut self, held: Claim, view: &View<'_>) -> Option<Decision> {
        let open = view.offers.received(self.group.key(), held.term, view.now)?;
        let purpose = open.offer.purpose;
        let is_valid = open.peer == held.holder && held.is_firm() && view.may_act;
        if !is_valid || !view.accepts(self, held.holder, purpose) {
            return None;
        }
        let Some(is_witnessed) = view.detector.is_witnessed(view.now) else {
            return Some(Decision::NeedsWitness);
        };
        // The holder would override a provisional claim (C2).
        is_witnessed.then(|| match purpose {
            Purpose::Vacancy | Purpose::Rebalance => {
                Decision::Hold(self.take(Some(held), Cause::Rebalanced, None, true, view))
            }
            Purpose::Cordon => {
                let motive = Some(Motive::Cordon);
                Decision::Hold(self.take(Some(held), Cause::Rebalanced, motive, true, view))
            }
            Purpose::Rank => {
                Decision::Accept(self.take(Some(held), Cause::Preferred, None, true, view))
            }
            Purpose::Evenness { .. } => {
                let motive = Some(Motive::Evenness);
                Decision::Accept(self.take(Some(held), Cause::Rebalanced, motive, true, view))
            }
        })
    }

    /// A firm holder overrides a provisional claim, unless a firm one came between (C2).
    fn defend(&mut self, rival: Claim, greatest: Claim, view: &View<'_>) -> Option<Decision> {
        let mine = self.displaced.filter(|mine| {
            let follows_mine = rival.term == mine.term || rival.previous == Some(mine.holder);
            rival.provisional > 0 && rival.holder != mine.holder && follows_mine
        })?;
        view.own_merit(self).filter(|_| view.detector.profile().phase == Phase::Serving)?;
        // A later term may be on its way.
        if !view.may_act {
            return Some(Decision::Hold(mine));
        }
        let Some(has_witness) = view.detector.has_witness(view.now) else {
            return Some(Decision::NeedsWitness);
        };
        self.displaced = None;
        let old = Claim { holder: rival.holder, ..greatest };
        Some(Decision::Hold(Claim::succeed(
            Some(old),
            mine.holder,
            Cause::PartitionHealed,
            has_witness,
        )))
    }

    /// A claim that was made after its holder's last sign of life shows that the holder lives
    /// beyond a fault.
    fn out_of_reach_since(&self, claim: Claim, holder: &Peer, view: &View<'_>) -> Option<Instant> {
        let is_failover = matches!(claim.cause, Cause::NodeDown | Cause::PartitionHealed);
        let silent = if is_failover { holder.last_sign_of_life() } else { holder.since() };
        let (arrived, origin) = self.arrival?;
        let answers_mine = claim.previous == Some(view.detector.me()) && self.taken > Some(silent);
        (origin == Origin::Relayed && arrived > silent || answers_mine).then_some(arrived)
    }

    /// What to do in place of taking from a holder that may live, which would start a fight (G4).
    fn respect(&mut self, claim: Claim, holder: &Peer, view: &View<'_>) -> Option<Decision> {
        // A claim that is newer than the verdict may just have outrun its holder's greeting.
        let newer = self.arrival.filter(|&(arrived, _)| arrived > holder.since());
        let greeting_due = newer.map(|(arrived, _)| arrived + view.timing.timeout);
        if let Some(due) = greeting_due.filter(|&due| view.now < due) {
            return Some(Decision::WaitUntil(due));
        }
        let relayed = self.out_of_reach_since(claim, holder, view)?;
        let has_left = holder.phase() == Some(Phase::Leaving);
        let may_run = match holder.member().process {
            Process::Ready => holder.member().ready,
            Process::Absent => holder.member().ready && !has_left,
            Process::Unready => false,
        };
        let hold_end = relayed + view.timing.hold;
        let decision = match claim.provisional {
            _ if !may_run && view.now >= hold_end => return None,
            0 if may_run => Decision::Nothing,
            0 => Decision::WaitUntil(hold_end),
            // A firm claim ends the matter, where another provisional one would not.
            _ => match view.detector.is_witnessed(view.now) {
                Some(true) => return None,
                Some(false) => Decision::WaitUntil(view.now + view.timing.recovery),
                None => return Some(Decision::NeedsWitness),
            },
        };
        self.vacant_since = None;
        Some(decision)
    }

    fn keep(&mut self, claim: Claim, greatest: Claim, view: &View<'_>) -> Decision {
        self.vacant_since = None;
        // An earlier speaker made it beyond a fault, so a former holder may override it yet (C2).
        let is_in_doubt = !claim.is_firm() && !matches!(self.outcome, Outcome::Here(..));
        let due = self.arrival.map(|(arrived, _)| arrived + view.timing.timeout);
        if let Some(due) = due.filter(|&due| is_in_doubt && view.now < due) {
            return Decision::ResumeAt(due);
        }
        if !view.may_act {
            return Decision::Hold(claim);
        }
        if let Some(cause) = self.reason_to_yield(view) {
            self.review = Review::None;
            let claim = if claim == greatest { claim } else { claim.renew(greatest, false) };
            return Decision::Release(Claim { released: true, cause, ..claim });
        }
        self.review = Review::None;
        let is_to_confirm = claim.provisional > 0 && view.may_confirm;
        // A speaker with other inputs may count one of the addresses to another group (C3).
        let rival = view.detector.peers().get(&greatest.holder).filter(|_| !greatest.released);
        let is_disputed = !self.has_changed && rival.is_some_and(|it| !it.health().is_down());
        if claim == greatest && !is_to_confirm || is_disputed {
            return Decision::Hold(claim);
        }
        match view.detector.is_witnessed(view.now) {
            None => Decision::NeedsWitness,
            Some(false) if claim == greatest => Decision::Hold(claim),
            Some(witnessed) => {
                self.has_changed = false;
                Decision::Hold(claim.renew(greatest, witnessed))
            }
        }
    }

    /// G2.
    fn reason_to_yield(&self, view: &View<'_>) -> Option<Cause> {
        let Some(mine) = view.own_merit(self) else {
            let is_allowed = self.group.terms(&self.placement, view.detector.me()).is_some();
            return Some(if is_allowed { Cause::InterfaceLost } else { Cause::NodeIneligible });
        };
        // One that has just returned still syncs, and would leave the group to this node again.
        let is_asked = matches!(self.review, Review::Score | Review::Rebalance);
        let counts = |peer: &Peer| peer.is_up() && (is_asked || view.has_recovered(peer));
        let mut rivals = view.rivals(self, counts).map(|(_, merit)| merit);
        let is_behind = |mine| view.ahead(self, mine, counts).next().is_some();
        let (is_beaten, cause) = match self.review {
            Review::None => return None,
            _ if view.is_unable && view.rivals(self, counts).any(|(_, it)| it.fit && it > mine) => {
                return Some(Cause::NodeIneligible);
            }
            Review::Reach => (rivals.any(|merit| merit.reach > mine.reach), Cause::InterfaceLost),
            Review::Score => {
                let is_better =
                    |it: Merit| it > mine && (it.reach > mine.reach || it.score > mine.score);
                (rivals.any(is_better), Cause::Preferred)
            }
            Review::Failback => {
                (is_behind(Merit { fit: true, uncordoned: true, ..mine }), Cause::Preferred)
            }
            Review::Rebalance => (is_behind(mine), Cause::Rebalanced),
        };
        is_beaten.then_some(cause)
    }

    /// G3. `heir` is the one that the last decision chose.
    fn contend(
        &mut self,
        old: Option<Claim>,
        cause: Cause,
        grace: Duration,
        heir: Option<NodeId>,
        view: &View<'_>,
    ) -> Decision {
        self.choose_heir(old, heir, view);
        let Some(mine) = view.own_merit(self) else {
            return view.stranded(self).map_or(Decision::Nothing, Decision::Stranded);
        };
        if !view.may_act {
            self.vacant_since = None;
            return Decision::Nothing;
        }
        let vacant_since = *self.vacant_since.get_or_insert(view.now);
        let (key, term) = (self.group.key(), old.map_or(0, |old| old.term));
        if let Some(open) = view.offers.made(key) {
            return Decision::WaitUntil(open.end);
        }
        let offered = view.offers.received(key, term, view.now);
        let is_offered = offered.is_some_and(|it| it.offer.purpose == Purpose::Vacancy);
        let queue = match is_offered {
            true => Duration::ZERO,
            false => view.queue_time(self, mine, old, vacant_since),
        };
        // The others do not count on a draining node, so it goes last.
        let is_draining = |id: &NodeId| self.group.draining.contains(id);
        let has_better = || view.rivals(self, Peer::is_up).any(|((id, _), _)| !is_draining(&id));
        let grace = if is_draining(&view.me()) && has_better() { grace + GRACE } else { grace };
        let mut due = vacant_since + grace + queue;
        // A verdict from before an outage may be wrong (S3).
        let holder = old.and_then(|old| view.detector.peers().get(&old.holder));
        if let (Some(end), Some(holder)) = (view.detector.recovery_end(view.now), holder)
            && cause == Cause::NodeDown
            && holder.since() + view.timing.recovery <= end
        {
            due = due.max(end);
        }
        if view.now < due {
            return Decision::WaitUntil(due);
        }
        // Any later, the offer would last into the turn of the next in the queue (O2).
        let may_offer =
            !is_offered && queue.is_zero() && view.now < vacant_since + grace + view.timing.round;
        if let Some(heir) = self.heir.filter(|&heir| may_offer && heir != view.me()) {
            return Decision::Offer(heir, Offer { key, term, purpose: Purpose::Vacancy });
        }
        let Some(witnessed) = view.detector.is_witnessed(view.now) else {
            return Decision::NeedsWitness;
        };
        Decision::Hold(self.take(old, cause, None, witnessed, view))
    }

    /// Every speaker does so, candidate or not, to count the same loads for the next group (O2).
    fn choose_heir(&mut self, old: Option<Claim>, chosen: Option<NodeId>, view: &View<'_>) {
        if view.may_act && view.balance.counts_loads() && (old.is_some() || !self.is_inherited) {
            let is_up = |id: &NodeId| view.detector.peers().get(id).is_none_or(Peer::is_up);
            self.heir =
                chosen.filter(is_up).or_else(|| view.heir(self, old.and_then(Claim::former)));
        }
    }

    fn take(
        &mut self,
        old: Option<Claim>,
        cause: Cause,
        motive: Option<Motive>,
        witnessed: bool,
        view: &View<'_>,
    ) -> Claim {
        (self.vacant_since, self.displaced, self.review) = (None, None, Review::None);
        (self.hold_is_over, self.taken) = (false, Some(view.now));
        (self.heir, self.motive) = (None, motive);
        Claim::succeed(old, view.me(), cause, witnessed)
    }
}
