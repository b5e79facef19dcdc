//! What evenness goes by: each node's load, where hand-over works, and when groups may move.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use crate::detector::Detector;
use crate::detector::peers::Peer;
use crate::{Health, NodeId, Process};

pub(super) struct Balance {
    failback: bool,
    loads: BTreeMap<NodeId, u32>,
    /// The nodes to and from which a move keeps its connections.
    hand_over: BTreeSet<NodeId>,
    /// A speaker that is up does not understand offers.
    has_older_peer: bool,
    /// A speaker ought to run, and does not serve.
    has_absent_peer: bool,
    last_change: Instant,
    last_move: Instant,
    /// When this node accepted its latest few groups, the oldest first.
    accepted: [Instant; MOVES_PER_STEP],
}

impl Balance {
    pub(super) fn new(failback: bool, now: Instant) -> Self {
        Self {
            failback,
            loads: BTreeMap::new(),
            hand_over: BTreeSet::new(),
            has_older_peer: false,
            has_absent_peer: false,
            last_change: now,
            last_move: now,
            accepted: [now; MOVES_PER_STEP],
        }
    }

    /// Failback and speakers of the first release go by the hash, and would undo any other choice.
    pub(super) fn counts_loads(&self) -> bool {
        !self.failback && !self.has_older_peer
    }

    pub(super) fn has_failback(&self) -> bool {
        self.failback
    }

    pub(super) fn load(&self, node: NodeId) -> u32 {
        self.loads.get(&node).copied().filter(|_| self.counts_loads()).unwrap_or(0)
    }

    /// Counts a group for `new` in place of the node in `counted`.
    pub(super) fn count(&mut self, counted: &mut Option<NodeId>, new: Option<NodeId>) {
        if let Some(old) = counted.take()
            && let Some(load) = self.loads.get_mut(&old)
        {
            *load -= 1;
            if *load == 0 {
                self.loads.remove(&old);
            }
        }
        if let Some(new) = new {
            *self.loads.entry(*counted.insert(new)).or_default() += 1;
        }
    }

    pub(super) fn set_hand_over(&mut self, node: NodeId, works: bool) {
        match works {
            true => self.hand_over.insert(node),
            false => self.hand_over.remove(&node),
        };
    }

    pub(super) fn can_hand_over(&self, node: NodeId) -> bool {
        self.hand_over.contains(&node)
    }

    pub(super) fn can_hand_over_at_all(&self) -> bool {
        !self.hand_over.is_empty()
    }

    pub(super) fn nodes_changed(
        &mut self,
        changed: &BTreeSet<NodeId>,
        detector: &Detector,
        now: Instant,
    ) {
        let peers = detector.peers();
        let has_process = |peer: &Peer| peer.member().process != Process::Absent;
        self.has_older_peer = peers.values().any(|it| it.is_up() && !it.takes_offers());
        self.has_absent_peer =
            peers.values().any(|it| it.health() == Health::Away && has_process(it));
        // Such as a node of the control plane, or one that Kubernetes has only now found dead.
        let is_bystander = |peer: &Peer| {
            peer.phase().is_none() && !has_process(peer)
                || peer.health().is_down() && peer.since() + STEP < now
        };
        if !changed.iter().all(|id| peers.get(id).is_some_and(is_bystander)) {
            self.note_change(now);
        }
    }

    pub(super) fn note_change(&mut self, now: Instant) {
        self.last_change = now;
    }

    /// From when the mesh is steady if nothing changes, unless something rules that out (M2).
    pub(super) fn steady_from(&self) -> Option<Instant> {
        (self.counts_loads() && !self.has_absent_peer).then_some(self.last_change + STEADY)
    }

    pub(super) fn note_move(&mut self, now: Instant) {
        self.last_move = now;
    }

    /// The heaviest nodes have had their turn, and have nothing more that they can give (M4).
    pub(super) fn is_stalled(&self, now: Instant) -> bool {
        self.steady_from().is_some_and(|start| now >= start.max(self.last_move) + STEP * 3)
    }

    /// Whether this node may accept another group that is not in a hurry (M3).
    pub(super) fn has_room(&self, now: Instant) -> bool {
        self.steady_from().is_some_and(|steady| now >= steady.max(self.accepted[0] + STEP))
    }

    pub(super) fn note_accepted(&mut self, now: Instant) {
        self.accepted[0] = now;
        self.accepted.rotate_left(1);
        self.note_move(now);
    }
}

/// How long the nodes, and a group's candidates, must have been the same.
pub(super) const STEADY: Duration = Duration::from_secs(60);
pub(super) const STEP: Duration = Duration::from_secs(1);
pub(super) const MOVES_PER_STEP: usize = 4;
