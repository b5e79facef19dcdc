//! Decides which addresses every Service should have. Pure: the time is passed in.

mod decision;
mod ledger;
mod policy;
mod queue;
mod sharing;
mod swap;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::net::IpAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

pub use decision::{Decision, Loss, Obstacle, Refusal, Standing};
use ledger::{Hold, Ledger, Reservation};
use lodestone_crds::Key;
use lodestone_crds::kinds::Usage;
use lodestone_crds::{Config, Family, InEffect, Kind, Labels, Pool};
use policy::Case;
use queue::{Precedence, Turn, Waiters, Want};
pub use sharing::Clash;
pub(crate) use sharing::{Sharing, Tenancy};

use crate::service::Service;

/// Takes in what is observed, and keeps a [`Decision`] for each served Service.
///
/// An address is closed to others while it is in a Service's status, in its decision, or in a write
/// to it that may still land. Call [`Self::settle`] only once every Service has been observed.
#[derive(Debug, Default)]
pub(crate) struct Planner {
    release_delay: Duration,
    config: Arc<Config>,
    /// The indices of the pools, in the order in which they are tried.
    ranked: Vec<usize>,
    /// The names of the pools whose current spec is not in effect.
    invalid: BTreeSet<String>,
    /// Whether some pool admits by the labels of namespaces.
    selects_namespaces: bool,
    namespaces: HashMap<String, Labels>,
    nodes: HashMap<Key, Vec<IpAddr>>,
    entries: HashMap<Key, Box<Entry>>,
    ledger: Ledger,
    waiters: Waiters,
    /// How many Services keep each address while they cannot have what they ask for.
    stuck: BTreeMap<IpAddr, usize>,
    /// The Services to decide again.
    dirty: BTreeSet<Key>,
    /// The pools that may have an address for their line of waiters.
    opened: BTreeSet<(Arc<str>, Family)>,
    releases: BTreeSet<(Instant, Key)>,
}

#[derive(Debug)]
pub(crate) struct Entry {
    pub service: Service,
    pub decision: Option<Decision>,
    /// The addresses in writes that could still land on this version of the Service.
    sent: Vec<IpAddr>,
    /// The addresses on which the ledger has a reservation of this Service.
    reserved: Vec<IpAddr>,
    /// When addresses that have lost their pool are given up.
    release_at: Option<Instant>,
    /// Whether it gets no decision for now, so that others can have what it cannot be given.
    is_yielding: bool,
}

impl Entry {
    /// The pool that its addresses came from. Memory stands in for an annotation that did not fit.
    fn pool(&self) -> Option<&str> {
        let status = &self.service.status;
        let remembered = || {
            let decision = self.decision.as_ref().filter(|it| it.addresses == status.addresses)?;
            decision.pool.as_deref().filter(|pool| !status.has_room_for_pool(pool))
        };
        status.pool.as_deref().or_else(remembered)
    }
}

impl Planner {
    pub(crate) fn new(release_delay: Duration) -> Self {
        Self { release_delay, ..Self::default() }
    }

    pub(crate) fn entry(&self, service: &Key) -> Option<&Entry> {
        self.entries.get(service).map(|entry| &**entry)
    }

    pub(crate) fn entries(&self) -> impl Iterator<Item = &Entry> {
        self.entries.values().map(|entry| &**entry)
    }

    pub(crate) fn usage(&self, pool: &Pool) -> Usage {
        let [v4, v6] = Family::ALL.map(|family| self.ledger.assigned(pool, family));
        pool.usage(v4, v6)
    }

    pub(crate) fn configure(&mut self, config: Arc<Config>) {
        let pools = config.faults().filter(|verdict| verdict.kind == Kind::IPAddressPool);
        let invalid = pools.filter(|verdict| verdict.in_effect != InEffect::Current);
        let invalid = invalid.map(|verdict| verdict.name.clone()).collect();
        if config.pools != self.config.pools || invalid != self.invalid {
            self.invalid = invalid;
            let mut restrictions = config.pools.iter().flat_map(|pool| &pool.restriction);
            self.selects_namespaces = restrictions.any(|only| !only.namespace_selectors.is_empty());
            self.ranked = (0..config.pools.len()).collect();
            self.ranked.sort_by_key(|index| config.pools[*index].rank());
            self.dirty.extend(self.entries.keys().cloned());
        }
        self.config = config;
    }

    pub(crate) fn observe_namespace(&mut self, name: &str, labels: Option<Labels>) {
        if self.namespaces.get(name) == labels.as_ref() {
            return;
        }
        let admitting = |labels: Option<&Labels>| -> Option<Vec<bool>> {
            let pools = self.config.pools.iter();
            labels.map(|labels| pools.map(|pool| pool.admits_namespace(name, labels)).collect())
        };
        if self.selects_namespaces
            && admitting(self.namespaces.get(name)) != admitting(labels.as_ref())
        {
            self.dirty.extend(self.entries.keys().filter(|key| key.namespace() == name).cloned());
        }
        match labels {
            Some(labels) => self.namespaces.insert(name.into(), labels),
            None => self.namespaces.remove(name),
        };
    }

    /// A Node that is gone has no addresses.
    pub(crate) fn observe_node(&mut self, node: Key, addresses: Vec<IpAddr>) {
        let old = self.nodes.remove(&node).unwrap_or_default();
        if old != addresses {
            old.iter().for_each(|address| self.ledger.remove_node(*address));
            addresses.iter().for_each(|address| self.ledger.add_node(*address));
            old.iter().chain(&addresses).for_each(|address| self.wake(*address));
        }
        if !addresses.is_empty() {
            self.nodes.insert(node, addresses);
        }
    }

    /// Observes Services with no history. Of two on one address, the earlier grant is the rightful.
    pub(crate) fn observe_all(&mut self, services: impl IntoIterator<Item = Service>) {
        let mut services: Vec<Service> = services.into_iter().collect();
        services.sort_by_cached_key(|s| (s.granted(), s.created, s.key.clone()));
        services.into_iter().for_each(|service| self.observe(service));
    }

    /// Observes a new version of a Service, on which no earlier write can land any more.
    pub(crate) fn observe(&mut self, service: Service) {
        let key = service.key.clone();
        if self.entries.get(&key).is_some_and(|entry| entry.service.uid != service.uid) {
            self.forget(&key);
        }
        if service.needs().is_none() {
            self.set_decision(&key, None);
        }
        if let Some(entry) = self.entries.get_mut(&key) {
            if service.status.addresses.iter().any(|a| !entry.service.status.addresses.contains(a))
            {
                entry.release_at = None;
            }
            entry.service = service;
            entry.sent = Vec::new();
            entry.is_yielding = false;
        } else {
            let entry = Entry {
                service,
                decision: None,
                sent: Vec::new(),
                reserved: Vec::new(),
                release_at: None,
                is_yielding: false,
            };
            self.entries.insert(key.clone(), Box::new(entry));
        }
        self.update_reservations(&key);
        self.dirty.insert(key);
    }

    pub(crate) fn forget(&mut self, service: &Key) {
        self.waiters.leave(service);
        self.set_decision(service, None);
        for address in self.entries.remove(service).into_iter().flat_map(|entry| entry.reserved) {
            self.put(address, service, None);
        }
    }

    /// Sets the addresses in the writes that could still land on the Service's current version.
    pub(crate) fn set_sent(&mut self, service: &Key, addresses: Vec<IpAddr>) {
        if let Some(entry) = self.entries.get_mut(service) {
            entry.sent = addresses;
            self.update_reservations(service);
        }
    }

    /// Takes back what was promised to a Service that cannot be written to, if another waits for it.
    /// The Service is decided again at [`Self::resume`], or when it changes.
    pub(crate) fn yield_to_waiters(&mut self, service: &Key) {
        let Some(entry) = self.entries.get_mut(service) else { return };
        let Some(Decision { addresses, pool: Some(pool), .. }) = &entry.decision else { return };
        let promised = addresses.iter().filter(|it| !entry.service.status.addresses.contains(it));
        let mut wants = promised
            .flat_map(|&it| [Want::Address(it), Want::Free(pool.as_str().into(), Family::of(it))]);
        if wants.any(|want| self.waiters.line(&want).any(|turn| turn.service != *service)) {
            entry.is_yielding = true;
            self.waiters.leave(service);
            self.set_decision(service, None);
            self.update_reservations(service);
        }
    }

    pub(crate) fn resume(&mut self, service: &Key) {
        if let Some(entry) = self.entries.get_mut(service).filter(|entry| entry.is_yielding) {
            entry.is_yielding = false;
            self.dirty.insert(service.clone());
        }
    }

    /// When [`Self::settle`] has work although nothing was observed.
    pub(crate) fn deadline(&self) -> Option<Instant> {
        self.releases.first().map(|(time, _)| *time)
    }

    /// Brings the decisions up to date, and returns the Services that it looked at.
    pub(crate) fn settle(&mut self, now: Instant) -> Vec<Key> {
        while self.deadline().is_some_and(|time| time <= now) {
            self.dirty.extend(self.releases.pop_first().map(|(_, service)| service));
        }
        let (mut line, mut visited) = (BTreeSet::new(), Vec::new());
        loop {
            for service in std::mem::take(&mut self.dirty) {
                line.extend(self.turn(service));
            }
            line.extend(self.first_waiter_with_a_chance());
            let Some(turn) = line.pop_first() else { return visited };
            visited.push(turn.service.clone());
            self.decide(turn, now);
        }
    }

    fn turn(&self, service: Key) -> Option<Turn> {
        let entry = self.entries.get(&service).filter(|entry| !entry.is_yielding)?;
        let precedence = Case::new(self, entry).map_or(Precedence::Any, |case| case.precedence());
        Some(Turn { precedence, created: entry.service.created, service })
    }

    /// One freed address wakes one waiter, however long the line.
    fn first_waiter_with_a_chance(&mut self) -> Option<Turn> {
        let mut firsts = Vec::new();
        self.opened.retain(|(name, family)| {
            let first = self.waiters.line(&Want::Free(name.clone(), *family)).next();
            let free = |pool| self.ledger.first_open(pool, *family, None, |_| false);
            let first = first.filter(|_| self.config.pool(name).and_then(free).is_some());
            firsts.extend(first);
            first.is_some()
        });
        firsts.into_iter().min().cloned()
    }

    fn decide(&mut self, turn: Turn, now: Instant) {
        let key = turn.service.clone();
        let Some(entry) = self.entries.get(&key) else { return };
        let Some(mut case) = Case::new(self, entry) else { return self.waiters.leave(&key) };
        let release_at = entry.release_at.unwrap_or(now + self.release_delay);
        let decision = case.decide(now < release_at);
        let (wants, precedence) = (std::mem::take(&mut case.wants), case.precedence());
        self.waiters.join(Turn { precedence, ..turn }, wants);

        let Some(entry) = self.entries.get_mut(&key) else { return };
        if matches!(decision.standing, Standing::Releasing(_)) {
            entry.release_at = Some(release_at);
            self.releases.insert((release_at, key.clone()));
        } else if decision.loss.is_none() {
            entry.release_at = None;
        }
        self.set_decision(&key, Some(decision));
        self.update_reservations(&key);
    }

    fn set_decision(&mut self, key: &Key, decision: Option<Decision>) {
        let Some(entry) = self.entries.get_mut(key) else { return };
        let stuck = |decision: &Option<Decision>| match decision {
            Some(Decision { standing: Standing::Blocked(_), addresses, .. }) => addresses.clone(),
            _ => Vec::new(),
        };
        for address in stuck(&std::mem::replace(&mut entry.decision, decision)) {
            if let Some(count) = self.stuck.remove(&address).filter(|count| *count > 1) {
                self.stuck.insert(address, count - 1);
            }
        }
        for address in stuck(&entry.decision) {
            *self.stuck.entry(address).or_default() += 1;
        }
    }

    fn update_reservations(&mut self, key: &Key) {
        let Some(entry) = self.entries.get_mut(key) else { return };
        let held: Vec<IpAddr> = entry.service.in_use().collect();
        let decided = entry.decision.iter().flat_map(|decision| &decision.addresses);
        let reserved: BTreeSet<IpAddr> =
            held.iter().chain(decided).chain(&entry.sent).copied().collect();
        let before = std::mem::replace(&mut entry.reserved, reserved.iter().copied().collect());
        let tenancy = entry.service.tenancy.clone();
        for address in before.into_iter().filter(|address| !reserved.contains(address)) {
            self.put(address, key, None);
        }
        for address in reserved {
            // The ledger makes a contested reservation rightful if nothing stands against it.
            let hold = if held.contains(&address) { Hold::Contested } else { Hold::Promised };
            self.put(
                address,
                key,
                Some(Reservation { service: key.clone(), tenancy: tenancy.clone(), hold }),
            );
        }
    }

    fn put(&mut self, address: IpAddr, service: &Key, reservation: Option<Reservation>) {
        let old = self.ledger.reservation(address, service);
        let promised = |reservation: &Reservation| reservation.hold == Hold::Promised;
        // A promise is made only where it fits, and keeping it changes nothing for the others.
        let expected = match (old, &reservation) {
            (Some(old), Some(new)) if old.tenancy != new.tenancy => false,
            (Some(old), Some(new)) if promised(old) == promised(new) => return,
            (Some(old), Some(_)) => promised(old),
            (None, Some(new)) => promised(new),
            (_, None) => false,
        };
        // A change under any sharing key of the address can make room for that key's waiters.
        let concerned =
            self.ledger.reservations(address).iter().filter(|_| !expected).chain(&reservation);
        let keys: BTreeSet<_> =
            concerned.filter_map(|c| c.tenancy.sharing_key().cloned()).collect();
        if !(expected && old.is_some()) {
            keys.into_iter().for_each(|key| self.wake_line(&Want::Shared(key)));
            self.wake_line(&Want::Address(address));
        }
        self.ledger.put(address, service, reservation);
        if !expected {
            self.wake(address);
        }
    }

    fn wake(&mut self, address: IpAddr) {
        self.dirty.extend(
            self.ledger.reservations(address).iter().map(|reservation| reservation.service.clone()),
        );
        self.wake_line(&Want::Address(address));
        if let Some(pool) = self.config.pool_of(address) {
            self.opened.insert((pool.name.as_str().into(), Family::of(address)));
        }
    }

    fn wake_line(&mut self, want: &Want) {
        self.dirty.extend(self.waiters.line(want).map(|turn| turn.service.clone()));
    }
}
