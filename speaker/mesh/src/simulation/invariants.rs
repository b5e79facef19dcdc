//! What must hold at every step of a campaign.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::time::{Duration, Instant};

use super::node::{Node, Speaker};
use super::world::{TICK, World};
use crate::{Cause, Claim, Input};

#[derive(Default)]
pub(super) struct Invariants {
    pub are_checked: bool,
    /// Until when a fault explains the loss of an address.
    excused: BTreeMap<Subject, Instant>,
    /// When each node's latest stay beyond a partition began, and until when it has lasted.
    cut_off: BTreeMap<usize, (Instant, Instant)>,
    /// The same for the latest stall of the switch.
    stall: Option<(Instant, Instant)>,
    /// Addresses on which a node that is out of touch may have a term that the others never saw.
    pub unseen: BTreeSet<IpAddr>,
    /// Addresses that have joined a group, until every speaker knows (C3).
    pub merged: BTreeSet<IpAddr>,
    /// The moves of each address since the world last changed.
    moves: BTreeMap<IpAddr, usize>,
    /// Every firm claim under which a node has held an address.
    firm_claims: BTreeSet<(IpAddr, Claim)>,
    /// When each node was last cordoned.
    cordons: BTreeMap<usize, Instant>,
}

/// What a fault bears on.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Subject {
    Everything,
    Node(usize),
    Address(IpAddr),
    /// A claim that may yet be outbid.
    Claim(usize, IpAddr),
}

impl World {
    /// Notes that a fault has lasted until now.
    pub(super) fn excuse(&mut self, subject: Subject) {
        self.invariants.excused.insert(subject, self.now() + AFTERMATH);
    }

    pub(super) fn note_change(&mut self) {
        self.invariants.moves.clear();
    }

    /// Whether a node still speaks for the far side, as its path or its speaker has only just returned.
    pub(super) fn is_just_back(&self, node: usize, address: IpAddr) -> bool {
        let has_resumed = |speaker: &Speaker| {
            // A stall of the switch prolongs its sync.
            let start = self.invariants.stall.filter(|it| it.0 < speaker.start + MOMENT * 7);
            let start = start.map_or(speaker.start, |(_, end)| end.max(speaker.start));
            speaker.held[&address].provisional > 0 && self.now() < start + MOMENT * 7
        };
        self.invariants.cut_off.get(&node).is_some_and(|&(_, end)| self.now() < end + MOMENT)
            || self.nodes[node].speaker.as_ref().is_some_and(has_resumed)
    }

    /// Whether the far side of a partition may have claims that are yet to be overridden.
    pub(super) fn is_split(&self) -> bool {
        let speakers = self.nodes.iter().flat_map(|node| &node.speaker);
        let mut known = speakers.flat_map(|speaker| speaker.election.snapshot());
        self.was_lately_cut()
            || known
                .any(|input| matches!(input, Input::SavedClaim(_, Claim { provisional: 1.., .. })))
    }

    fn known_claims(&self, address: IpAddr) -> BTreeSet<Claim> {
        let inputs = self.nodes.iter().flat_map(Node::knowledge);
        let claims = inputs.filter_map(|input| match input {
            Input::SavedClaim(at, claim) if at == address => Some(claim),
            _ => None,
        });
        claims.collect()
    }

    fn was_lately_cut(&self) -> bool {
        self.invariants.cut_off.values().any(|&(_, end)| self.now() < end + MOMENT * 4)
    }

    pub(super) fn note_tick(&mut self) {
        let now = self.now();
        for (&node, _) in self.lan.sides.iter().filter(|(_, side)| **side != 0) {
            let stay = self.invariants.cut_off.entry(node).or_insert((now, now));
            *stay = (if now > stay.1 + TICK { now } else { stay.0 }, now);
        }
        if self.lan.is_stalled {
            let ongoing = self.invariants.stall.filter(|&(_, end)| now <= end + TICK);
            self.invariants.stall = Some((ongoing.map_or(now, |(start, _)| start), now));
        }
        let is_any_frozen = self.nodes.iter().any(|node| node.is_frozen);
        if !self.was_lately_cut() && !self.lan.is_stalled && !is_any_frozen {
            let unseen = std::mem::take(&mut self.invariants.unseen).into_iter();
            self.invariants.unseen = unseen.filter(|&it| self.known_claims(it).len() > 1).collect();
        }
        let addresses = self.invariants.unseen.union(&self.invariants.merged);
        let mut subjects = Vec::from_iter(addresses.map(|&it| Subject::Address(it)));
        if !self.invariants.merged.is_empty()
            && (0..self.nodes.len()).all(|it| self.knows_groups(it))
        {
            self.invariants.merged.clear();
        }
        for (index, node) in self.nodes.iter().enumerate() {
            self.invariants.cordons.extend(node.member.cordoned.then_some((index, now)));
            // The former holder may override these (C2).
            let held = node.speaker.iter().flat_map(|speaker| &speaker.held);
            let provisional = held.filter(|(_, claim)| claim.provisional > 0);
            subjects.extend(provisional.map(|(&address, _)| Subject::Claim(index, address)));
        }
        subjects.into_iter().for_each(|subject| self.excuse(subject));
    }

    pub(super) fn note_gain(&mut self, node: usize, address: IpAddr, claim: Claim) {
        let (now, subject) = (self.now(), Subject::Claim(node, address));
        self.invariants.firm_claims.extend(claim.is_firm().then_some((address, claim)));
        let stay = self.invariants.cut_off.get(&node);
        let was_just_cut_off = stay.is_some_and(|&(start, end)| end == now && now < start + MOMENT);
        // The gateway's last answer is still fresh (C1).
        let is_falsely_firm = claim.provisional == 0 && (was_just_cut_off || self.lan.is_stalled);
        // A node that is out of touch knows of a later term, or of another holder in this one.
        let is_later = |it: &Claim| {
            it.term > claim.term
                || it.term == claim.term && it.is_firm() && it.holder != claim.holder
        };
        let is_outdated = claim.is_firm() && self.known_claims(address).iter().any(is_later);
        if is_falsely_firm || is_outdated {
            self.invariants.unseen.insert(address);
            self.invariants.excused.insert(Subject::Address(address), now + MOMENT);
        } else if claim.cause != Cause::PartitionHealed {
            // Another candidate may have taken it at the same moment (G3).
            self.invariants.excused.insert(subject, now + MOMENT);
        }
    }

    /// How often two nodes have taken one address in the same term.
    pub(super) fn double_claims(&self) -> usize {
        let claims = self.invariants.firm_claims.iter();
        let claims = BTreeSet::from_iter(claims.map(|(address, it)| (address, it.term, it.holder)));
        claims.len() - BTreeSet::from_iter(claims.iter().map(|it| (it.0, it.1))).len()
    }

    /// I5: a move that nobody asked for, from a holder that works, is harmless and of use.
    pub(super) fn check_offered_move(&mut self, taker: usize, address: IpAddr, claim: Claim) {
        let Some(giver) = claim.previous.and_then(|id| self.index_of.get(&id).copied()) else {
            return;
        };
        let [Some(from), Some(to)] = [giver, taker].map(|it| self.nodes[it].speaker.as_ref())
        else {
            return;
        };
        let has_resumed = self.now() < to.start + AFTERMATH
            && self.invariants.firm_claims.contains(&(address, claim));
        let is_offered = from.held.get(&address).is_some_and(|it| it.term + 1 == claim.term)
            && matches!(claim.cause, Cause::Rebalanced | Cause::Preferred)
            && !to.held.contains_key(&address)
            && !self.invariants.merged.contains(&address)
            && !has_resumed;
        if !is_offered || !self.invariants.are_checked {
            return;
        }
        let groups = |node: usize| {
            self.nodes[node].knowledge().into_iter().filter_map(|input| match input {
                Input::Group(_, group) => group,
                _ => None,
            })
        };
        let load = |node: usize| groups(node).filter(|it| self.nodes[node].holds(it.key())).count();
        let is_cordoned = |node: usize| {
            let id = self.nodes[node].id;
            let is_it =
                |it: &Input| matches!(it, Input::Member(at, Some(it)) if *at == id && it.cordoned);
            self.nodes[node].knowledge().iter().any(is_it)
        };
        let what = format!("{}, tick {}: {address} from {giver} to {taker}", self.name, self.tick);
        let group = groups(taker).find(|it| it.addresses.contains(&address)).expect(&what);
        assert!(group.is_movable && self.has_hand_over(giver, taker), "{what} breaks connections");
        assert!(claim.is_firm() && !is_cordoned(taker), "{what} is unsafe");
        // The end of a cordon has to reach the giver, and its last offer the taker.
        let cordon = self.invariants.cordons.get(&giver);
        let was_just_cordoned = cordon.is_some_and(|&it| self.now() < it + MOMENT * 2);
        if !is_cordoned(giver) && !was_just_cordoned && group.key() == address {
            let steady = self.now() - from.judged.max(to.judged);
            assert!(steady >= Duration::from_secs(60), "{what} after {steady:?}");
            let score = |node: usize| self.api.placement[&self.nodes[node].id].score;
            let is_better = (score(taker), load(giver)) > (score(giver), load(taker) + 1);
            assert!(is_better, "{what} is of no use");
        }
        self.excuse(Subject::Claim(giver, address));
    }

    /// I6: no harmless move is left that would make the loads more even. Scores must be equal.
    #[track_caller]
    pub(super) fn assert_even(&self) {
        let load = |node| self.api.groups.keys().filter(|&key| self.cache[key] == node).count();
        for (key, group) in self.api.groups.iter().filter(|(_, group)| group.is_movable) {
            let holder = self.cache[key];
            for other in group.allowed(&self.api.placement).map(|(id, _)| self.index_of[&id]) {
                let rank = |node: usize, load| (self.nodes[node].member.cordoned, load);
                let is_better = rank(other, load(other) + 1) < rank(holder, load(holder))
                    && !self.nodes[other].member.cordoned;
                assert!(
                    !is_better || !self.has_hand_over(holder, other),
                    "{}: {key} is on {holder}, not on {other}",
                    self.name
                );
            }
        }
    }

    /// I1 and I2: a sound holder on the gateway's side loses nothing.
    pub(super) fn check_loss(&self, node: usize, address: IpAddr) {
        let subjects = [
            Subject::Everything,
            Subject::Node(node),
            Subject::Address(address),
            Subject::Claim(node, address),
        ];
        let is_excused =
            subjects.iter().any(|it| self.invariants.excused.get(it) >= Some(&self.now()));
        let was_in_use = self.cache.get(&address) == Some(&node);
        let (name, tick) = (&self.name, self.tick);
        assert!(
            is_excused || !was_in_use || !self.invariants.are_checked,
            "{name}, tick {tick}: node {node} lost {address} for no reason"
        );
    }

    /// I3: no lasting fault moves an address for ever. Each node may take it, repeat itself and
    /// defend it.
    pub(super) fn check_move(&mut self, address: IpAddr) {
        let moves = self.invariants.moves.entry(address).or_default();
        *moves += 1;
        let (name, tick) = (&self.name, self.tick);
        assert!(
            *moves <= 3 * self.nodes.len() || !self.invariants.are_checked,
            "{name}, tick {tick}: {address} has moved {moves} times"
        );
    }
}

/// How long a fault's effects may take: a recovery, a queue of candidates and a grace.
const AFTERMATH: Duration = Duration::from_secs(6);
/// A beat and a round.
const MOMENT: Duration = Duration::from_millis(150);
