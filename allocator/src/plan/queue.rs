//! Which Services wait for what, so that a change wakes only those that it concerns.

use std::collections::{BTreeSet, HashMap};
use std::net::IpAddr;
use std::sync::Arc;

use jiff::Timestamp;
use lodestone_crds::{Family, Key};

/// A change that a Service waits for.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum Want {
    /// The reservations on this address change.
    Address(IpAddr),
    /// The reservations under this sharing key change.
    Shared(Arc<str>),
    /// This pool has a free address of this family.
    Free(Arc<str>, Family),
}

/// A Service's place in line: by precedence, then the oldest first.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Turn {
    pub precedence: Precedence,
    pub created: Timestamp,
    pub service: Key,
}

/// The earlier goes first, so that no address is given to a Service that would take any while
/// another has a reason to want that very one, and none slips into the middle of a swap.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Precedence {
    /// It requests addresses, and holds one that another waits for.
    MakingRoom,
    /// It has had addresses and requests some, or can have its last ones back.
    MovingToAddress,
    /// It has had addresses, and names a pool.
    MovingToPool,
    /// It is new, and requests addresses.
    Requesting,
    /// Any address will do.
    Any,
}

#[derive(Debug, Default)]
pub(super) struct Waiters {
    lines: HashMap<Want, BTreeSet<Turn>>,
    places: HashMap<Key, (Turn, Vec<Want>)>,
}

impl Waiters {
    pub(super) fn join(&mut self, turn: Turn, wants: Vec<Want>) {
        self.leave(&turn.service);
        if wants.is_empty() {
            return;
        }
        for want in &wants {
            self.lines.entry(want.clone()).or_default().insert(turn.clone());
        }
        self.places.insert(turn.service.clone(), (turn, wants));
    }

    pub(super) fn leave(&mut self, service: &Key) {
        let Some((turn, wants)) = self.places.remove(service) else { return };
        for want in wants {
            if self.lines.get_mut(&want).is_some_and(|line| line.remove(&turn) && line.is_empty()) {
                self.lines.remove(&want);
            }
        }
    }

    pub(super) fn line(&self, want: &Want) -> impl Iterator<Item = &Turn> + use<'_> {
        self.lines.get(want).into_iter().flatten()
    }
}
