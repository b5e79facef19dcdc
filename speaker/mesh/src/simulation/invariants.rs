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
    /// Addresses on which a node that is out of touch may have a term that the others never saw.
    pub unseen: BTreeSet<IpAddr>,
    /// Addresses that have joined a group, until every speaker knows (C3).
    pub merged: BTreeSet<IpAddr>,
    /// The moves of each address since the world last changed.
    moves: BTreeMap<IpAddr, usize>,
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
            speaker.held[&address].provisional > 0 && self.now() < speaker.start + MOMENT * 7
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
            // The former holder may override these (C2).
            let held = node.speaker.iter().flat_map(|speaker| &speaker.held);
            let provisional = held.filter(|(_, claim)| claim.provisional > 0);
            subjects.extend(provisional.map(|(&address, _)| Subject::Claim(index, address)));
        }
        subjects.into_iter().for_each(|subject| self.excuse(subject));
    }

    pub(super) fn note_gain(&mut self, node: usize, address: IpAddr, claim: Claim) {
        let (now, subject) = (self.now(), Subject::Claim(node, address));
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
