//! Finds Services that each ask for an address, or for room in a pool, that another of them holds.
//!
//! Each keeps what it has while it waits, so one has to let go first. None does so for another
//! namespace, which could then withdraw its request and leave it with nothing.

use std::collections::BTreeMap;
use std::net::IpAddr;

use lodestone_crds::{Family, Key, Pool};

use super::policy::Case;
use super::{Entry, Planner};

/// Whether the Service's letting go would start moves that end with its own request being met.
pub(super) fn is_deadlocked(planner: &Planner, first: &Entry) -> bool {
    let mut search = Search { planner, first, seen: BTreeMap::new() };
    search.needs(first) == Availability::AfterFirst
}

struct Search<'a> {
    planner: &'a Planner,
    /// The Service that would let go.
    first: &'a Entry,
    seen: BTreeMap<&'a Key, Availability>,
}

/// Whether something can be had by breaking the ring.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Availability {
    /// No, or it is coming anyway.
    No,
    /// It adds no obstacle of its own.
    Neutral,
    AfterFirst,
}

impl<'a> Search<'a> {
    /// Whether a Service's request could be met.
    fn needs(&mut self, entry: &'a Entry) -> Availability {
        let case = Case::new(self.planner, entry);
        let Some((request, mut case)) = entry.service.request().zip(case) else {
            return Availability::No;
        };
        let Some(pool) = case.target(request) else { return Availability::No };
        let mut parts = Vec::new();
        if request.addresses.is_empty() {
            let (offered, _) = case.offer(pool, request);
            for &family in request.families {
                if !offered.iter().any(|address| Family::of(*address) == family) {
                    parts.push(self.room(entry, pool, family));
                }
            }
            if request.one_will_do {
                let best = parts.into_iter().max().filter(|_| offered.is_empty());
                return best.unwrap_or(Availability::No);
            }
        } else {
            let taken = request.addresses.iter().filter(|address| !case.may_have(**address));
            parts.extend(taken.map(|address| self.address(entry, *address)));
        }
        all(parts)
    }

    /// Whether the pool has an address whose holders want others and could leave.
    fn room(&mut self, asker: &'a Entry, pool: &Pool, family: Family) -> Availability {
        let (planner, first) = (self.planner, self.first);
        let ranges = pool.entries().iter().filter(|range| range.family() == family);
        let stuck = ranges.flat_map(|range| planner.stuck.range(range.first()..=range.last()));
        let candidates = first.service.status.addresses.iter().chain(stuck.map(|(at, _)| at));
        let mut best = Availability::No;
        for &address in candidates.take(MAX_RING) {
            if best < Availability::AfterFirst
                && Family::of(address) == family
                && pool.contains(address)
            {
                best = best.max(self.address(asker, address));
            }
        }
        best
    }

    fn address(&mut self, asker: &'a Entry, address: IpAddr) -> Availability {
        let (planner, tenant) = (self.planner, self.planner.tenant(&asker.service, address));
        let clashes = planner.ledger.occupants(address).clashes(&tenant);
        let holders: Vec<Key> =
            clashes.take(MAX_RING).map(|(it, _)| it.service().clone()).collect();
        all(holders.iter().map(|holder| self.leaves(holder, address)))
    }

    /// Whether a holder could leave an address.
    fn leaves(&mut self, holder: &Key, address: IpAddr) -> Availability {
        let Some(entry) = self.planner.entry(holder) else { return Availability::No };
        let (holder, request) = (&entry.service.key, entry.service.request());
        if holder.namespace() != self.first.service.key.namespace()
            || request.is_none_or(|request| request.allows(address, &self.planner.config))
        {
            return Availability::No;
        }
        if *holder == self.first.service.key {
            return Availability::AfterFirst;
        }
        if let Some(availability) = self.seen.get(holder) {
            return *availability;
        }
        let lets_go = entry.decision.as_ref().is_some_and(|d| !d.addresses.contains(&address));
        if lets_go || self.seen.len() >= MAX_RING {
            return Availability::No;
        }
        self.seen.insert(holder, Availability::Neutral);
        let availability = self.needs(entry);
        self.seen.insert(holder, availability);
        availability
    }
}

fn all(parts: impl IntoIterator<Item = Availability>) -> Availability {
    let both = |a: Availability, b: Availability| {
        if a.min(b) == Availability::No { Availability::No } else { a.max(b) }
    };
    parts.into_iter().reduce(both).unwrap_or(Availability::No)
}

/// Bounds the search, which a long chain of requests would otherwise make quadratic.
const MAX_RING: usize = 256;
