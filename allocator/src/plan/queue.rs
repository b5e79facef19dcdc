//! Which Services wait for what, so that a change wakes only those that it concerns.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::net::IpAddr;
use std::ops::Bound::{Excluded, Unbounded};
use std::sync::Arc;

use jiff::Timestamp;
use lodestone_crds::{Family, Key};

use super::sharing::{Circle, Port};

/// A change that a Service waits for.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Want {
    /// This address changes in more than a sharer that comes or goes.
    Address(IpAddr),
    /// A sharer comes to this address or goes: one with this port, or any.
    Sharer(IpAddr, Option<Port>),
    /// An address of a circle does not use this port, the lowest of those who wait.
    Room(Room, Port),
    /// This pool has an address of this family that is free for all, or for this namespace.
    Free(Arc<str>, Family, Option<Arc<str>>),
}

/// A circle's addresses of one family in one pool.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Room {
    pub pool: Arc<str>,
    pub family: Family,
    pub circle: Circle,
}

/// A Service's place in line: by precedence, then the oldest first.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Turn {
    pub precedence: Precedence,
    /// When it was created, or when it first got the address that it returns to.
    pub since: Timestamp,
    pub service: Key,
}

/// The earlier goes first, so that no address is given to a Service that would take any while
/// another has a reason to want that very one, and none slips into the middle of a swap.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Precedence {
    /// The configuration took its addresses, and it can have one back.
    Returning,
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
    lines: BTreeMap<Want, BTreeSet<Turn>>,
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

    /// The first in a line, or the first behind `last`.
    pub(super) fn next_in_line(&self, want: &Want, last: Option<&Turn>) -> Option<&Turn> {
        self.lines.get(want)?.range((last.map_or(Unbounded, Excluded), Unbounded)).next()
    }

    /// The ports under which Services wait for room in a circle.
    pub(super) fn ports<'a>(&'a self, room: &'a Room) -> impl Iterator<Item = Port> + use<'a> {
        let lines = self.lines.range(Want::Room(room.clone(), Port::default())..);
        lines.map_while(move |(want, _)| match want {
            Want::Room(wanted, port) if wanted == room => Some(*port),
            _ => None,
        })
    }
}
