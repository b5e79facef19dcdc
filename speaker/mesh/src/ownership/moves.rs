//! Looks through the groups that this node holds, a few at a time, and offers those that should move.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::time::Instant;

use super::balance::{MOVES_PER_STEP, STEP};
use super::choice::Proposal;
use super::contest::{Contest, Review};
use super::view::Moment;
use super::{Ownership, Turn};
use crate::packet::{Offer, Purpose};
use crate::{NodeId, Outcome};

#[derive(Default)]
pub(super) struct Agenda {
    /// The groups for which a rebalance is asked, each with the node that the request names.
    pub requests: BTreeMap<IpAddr, Option<NodeId>>,
    /// Something has changed since `unseen` was filled.
    pub is_outdated: bool,
    unseen: Vec<IpAddr>,
    next_step: Option<Instant>,
}

impl Ownership {
    /// The loads must be up to date, and this speaker in step with the others.
    pub(super) fn make_moves(&mut self, moment: Moment<'_>) -> Turn {
        for _ in 0..HURRIED_MOVES {
            let Some((key, named)) = self.agenda.requests.pop_first() else { break };
            self.answer_request(key, named, moment);
        }
        if self.next_step(moment).is_some_and(|due| due <= moment.now) {
            self.agenda.next_step = Some(moment.now + STEP);
            return self.step(moment);
        }
        Turn { needs_witness: false }
    }

    pub(super) fn next_move(&self, moment: Moment<'_>) -> Option<Instant> {
        if self.agenda.requests.is_empty() { self.next_step(moment) } else { Some(moment.now) }
    }

    fn next_step(&self, moment: Moment<'_>) -> Option<Instant> {
        let has_work = self.agenda.is_outdated || !self.agenda.unseen.is_empty();
        let start = if moment.is_cordoned() { moment.now } else { self.balance.steady_from()? };
        let due = self.agenda.next_step.map_or(start, |next| next.max(start));
        (has_work && self.balance.can_hand_over_at_all()).then_some(due)
    }

    /// M5.
    fn answer_request(&mut self, key: IpAddr, named: Option<NodeId>, moment: Moment<'_>) {
        if self.balance.counts_loads() {
            let held = self.contests.get(&key).filter(|it| self.may_offer(it));
            if let Some(to) = held.and_then(|it| self.view(moment).rebalanced_to(it, named)) {
                self.count_for(key, to);
                self.offer_held(key, to, Purpose::Rebalance, moment.now);
            }
        } else if let Some(contest) = self.contests.get_mut(&key) {
            contest.review(Review::Rebalance);
            self.dirty.insert(key);
        }
    }

    fn step(&mut self, moment: Moment<'_>) -> Turn {
        let is_movable =
            |it: &Contest| it.group().is_movable && matches!(it.outcome, Outcome::Here(..));
        if self.agenda.unseen.is_empty() {
            let movable = self.contests.iter().filter(|(_, it)| is_movable(it));
            self.agenda.unseen = movable.map(|(&key, _)| key).collect();
            self.agenda.is_outdated = false;
        }
        let most = if moment.is_cordoned() { HURRIED_MOVES } else { MOVES_PER_STEP };
        let (mut moves, mut budget) = (Vec::new(), CANDIDATES_PER_STEP);
        while moves.len() < most
            && budget > 0
            && let Some(key) = self.agenda.unseen.pop()
        {
            let contest = self.contests.get(&key).filter(|it| is_movable(it) && self.may_offer(it));
            let Some(contest) = contest else { continue };
            budget = budget.saturating_sub(contest.breadth());
            match self.view(moment).proposal(contest) {
                Proposal::Offer(to, purpose) => {
                    // Nothing moves on the far side of a partition (M1).
                    let witness = moment.detector.is_witnessed(moment.now);
                    if witness != Some(true) {
                        let pause = if witness.is_none() { self.timing.round } else { STEP };
                        self.agenda.next_step = Some(moment.now + pause);
                        self.agenda.unseen.push(key);
                        return Turn { needs_witness: witness.is_none() };
                    }
                    self.count_for(key, to);
                    moves.push((key, to, purpose));
                }
                Proposal::NotYet => self.agenda.is_outdated = true,
                Proposal::Stay => {}
            }
        }
        // Each move must be of use even if all the others are accepted before it (M4).
        let least_load = self.balance.load(moment.detector.me()) + 1;
        for (key, to, mut purpose) in moves {
            if let Purpose::Evenness { load } = &mut purpose {
                *load = least_load;
            }
            self.offer_held(key, to, purpose, moment.now);
        }
        Turn { needs_witness: false }
    }

    fn may_offer(&self, contest: &Contest) -> bool {
        matches!(contest.outcome, Outcome::Here(claim, ..) if claim.is_firm())
            && self.offers.made(contest.group().key()).is_none()
    }

    fn count_for(&mut self, key: IpAddr, node: NodeId) {
        if let Some(contest) = self.contests.get_mut(&key) {
            self.balance.count(&mut contest.counted, Some(node));
        }
    }

    fn offer_held(&mut self, key: IpAddr, to: NodeId, purpose: Purpose, now: Instant) {
        if let Some(claim) = self.claims.get(key) {
            self.offers.make(to, Offer { key, term: claim.term, purpose }, now);
        }
    }
}

/// For a cordon or a request, somebody is waiting.
const HURRIED_MOVES: usize = 256;
/// Bounds the work of a step, so that heartbeats never wait for long.
const CANDIDATES_PER_STEP: usize = 20_000;
