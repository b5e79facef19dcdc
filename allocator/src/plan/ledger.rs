//! Who uses each address, and which are free.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::net::IpAddr;
use std::sync::Arc;

use lodestone_crds::address::number;
use lodestone_crds::{Family, Key, Pool};
use rangemap::RangeInclusiveSet;

use super::sharing::{Clash, Tenancy};

/// Its size follows the addresses in use, never the size of the pools.
#[derive(Debug, Default)]
pub(super) struct Ledger {
    reservations: BTreeMap<IpAddr, Vec<Reservation>>,
    /// The addresses that have a reservation or belong to a Node, by family.
    taken: [RangeInclusiveSet<u128>; 2],
    /// The addresses reserved under each sharing key.
    shared: HashMap<Arc<str>, BTreeSet<IpAddr>>,
    /// How many Nodes have each address.
    nodes: HashMap<IpAddr, usize>,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Reservation {
    pub service: Key,
    pub tenancy: Arc<Tenancy>,
    pub hold: Hold,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Hold {
    /// The address is in the Service's status.
    Rightful,
    /// The address is in its status, but it came there, or changed its tenancy, after a Service that
    /// it may not share with.
    Contested,
    /// The address is on its way to the status.
    Promised,
}

impl Ledger {
    pub(super) fn reservations(&self, address: IpAddr) -> &[Reservation] {
        self.reservations.get(&address).map_or(&[], Vec::as_slice)
    }

    pub(super) fn reservation(&self, address: IpAddr, service: &Key) -> Option<&Reservation> {
        self.reservations(address).iter().find(|reservation| reservation.service == *service)
    }

    /// The others on the address that a Service may not join.
    pub(super) fn clashes<'a>(
        &'a self,
        address: IpAddr,
        service: &'a Key,
        tenancy: &'a Tenancy,
    ) -> impl Iterator<Item = (&'a Reservation, Clash)> {
        let others = self
            .reservations(address)
            .iter()
            .filter(move |reservation| reservation.service != *service);
        others.filter_map(|reservation| Some((reservation, tenancy.clash(&reservation.tenancy)?)))
    }

    /// Replaces a Service's reservation on an address. A contested reservation becomes rightful if it can.
    pub(super) fn put(&mut self, address: IpAddr, service: &Key, reservation: Option<Reservation>) {
        let reservations =
            self.reservations.entry(address).or_insert_with(|| Vec::with_capacity(1));
        let position = reservations.iter().position(|old| old.service == *service);
        let old = position.map(|position| reservations.remove(position));
        if let Some(key) = old.as_ref().and_then(|old| old.tenancy.sharing_key())
            && !reservations.iter().any(|other| other.tenancy.sharing_key() == Some(key))
            && let Some(addresses) = self.shared.get_mut(key)
        {
            addresses.remove(&address);
            if addresses.is_empty() {
                self.shared.remove(key);
            }
        }
        if let Some(reservation) = reservation {
            if let Some(key) = reservation.tenancy.sharing_key() {
                self.shared.entry(key.clone()).or_default().insert(address);
            }
            // A rightful holder is judged first, so that a harmless edit does not cost it its place.
            let senior = old.is_some_and(|old| old.hold == Hold::Rightful);
            reservations.insert(if senior { 0 } else { reservations.len() }, reservation);
        }
        settle_contests(reservations);
        if reservations.is_empty() {
            self.reservations.remove(&address);
        }
        self.mark(address);
    }

    pub(super) fn add_node(&mut self, address: IpAddr) {
        *self.nodes.entry(address).or_default() += 1;
        self.mark(address);
    }

    pub(super) fn remove_node(&mut self, address: IpAddr) {
        if let Some(count) = self.nodes.remove(&address).filter(|count| *count > 1) {
            self.nodes.insert(address, count - 1);
        }
        self.mark(address);
    }

    pub(super) fn is_node(&self, address: IpAddr) -> bool {
        self.nodes.contains_key(&address)
    }

    /// The pool's first address that is free, or that `joins` accepts among those reserved under
    /// the sharing key. A Node's address is free only where the pool lists it alone.
    pub(super) fn first_open(
        &self,
        pool: &Pool,
        family: Family,
        sharing_key: Option<&str>,
        joins: impl Fn(IpAddr) -> bool,
    ) -> Option<IpAddr> {
        let shared = sharing_key.and_then(|key| self.shared.get(key));
        pool.ranges(family).find_map(|range| {
            let (first, last) = (family.address(*range.start()), family.address(*range.end()));
            let gap = self.taken[family as usize].gaps(&range).next();
            let free = gap.map(|gap| family.address(*gap.start())).or_else(|| {
                let unreserved = first == last && !self.reservations.contains_key(&first);
                (unreserved && pool.lists_alone(first)).then_some(first)
            });
            let mut lower =
                shared.into_iter().flat_map(|all| all.range(first..=free.unwrap_or(last)));
            lower.find(|address| joins(**address)).copied().or(free)
        })
    }

    /// How many distinct addresses of the pool are in some Service's status.
    pub(super) fn assigned(&self, pool: &Pool, family: Family) -> i64 {
        let entries = pool.entries().iter().filter(|entry| entry.family() == family);
        let reserved =
            entries.flat_map(|entry| self.reservations.range(entry.first()..=entry.last()));
        let held = reserved.filter(|(address, reservations)| {
            pool.contains(**address)
                && reservations.iter().any(|reservation| reservation.hold != Hold::Promised)
        });
        held.count() as i64
    }

    fn mark(&mut self, address: IpAddr) {
        let range = number(address)..=number(address);
        let taken = &mut self.taken[Family::of(address) as usize];
        if self.reservations.contains_key(&address) || self.nodes.contains_key(&address) {
            taken.insert(range);
        } else {
            taken.remove(range);
        }
    }
}

fn settle_contests(reservations: &mut [Reservation]) {
    for index in 0..reservations.len() {
        let reservation = &reservations[index];
        let bars = |other: &Reservation| {
            other.hold == Hold::Rightful
                && reservation.tenancy.clash(&other.tenancy).is_some_and(|c| c.evicts())
        };
        if reservation.hold == Hold::Contested && !reservations.iter().any(bars) {
            reservations[index].hold = Hold::Rightful;
        }
    }
}
