//! What must hold at every step of a campaign.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::time::{Duration, Instant};

use super::world::World;

#[derive(Default)]
pub(super) struct Invariants {
    pub are_checked: bool,
    /// Until when a fault explains the loss of an address.
    excused: BTreeMap<Subject, Instant>,
    /// The moves of each address since the world last changed.
    moves: BTreeMap<IpAddr, usize>,
}

/// What a fault bears on.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Subject {
    Everything,
    Node(usize),
    Address(IpAddr),
}

impl World {
    /// Notes that a fault has lasted until now.
    pub(super) fn excuse(&mut self, subject: Subject) {
        self.invariants.excused.insert(subject, self.now() + AFTERMATH);
    }

    pub(super) fn note_change(&mut self) {
        self.invariants.moves.clear();
    }

    /// I1 and I2: a sound holder on the gateway's side loses nothing.
    pub(super) fn check_loss(&self, node: usize, address: IpAddr) {
        let subjects = [Subject::Everything, Subject::Node(node), Subject::Address(address)];
        let is_excused =
            subjects.iter().any(|it| self.invariants.excused.get(it) >= Some(&self.now()));
        let was_in_use =
            self.cache.get(&address) == Some(&node) || self.holders(address).len() == 1;
        let (name, tick) = (&self.name, self.tick);
        assert!(
            is_excused || !was_in_use || !self.invariants.are_checked,
            "{name}, tick {tick}: node {node} lost {address} for no reason"
        );
    }

    /// I3: no lasting fault moves an address for ever.
    pub(super) fn check_move(&mut self, address: IpAddr) {
        let moves = self.invariants.moves.entry(address).or_default();
        *moves += 1;
        let (name, tick) = (&self.name, self.tick);
        assert!(
            *moves <= 2 * self.nodes.len() || !self.invariants.are_checked,
            "{name}, tick {tick}: {address} has moved {moves} times"
        );
    }
}

/// How long a fault's effects may take: a recovery, a queue of candidates and a grace.
const AFTERMATH: Duration = Duration::from_secs(6);
