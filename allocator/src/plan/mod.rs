//! Decides which addresses every Service should have. Pure: the time is passed in.

mod access;
mod circles;
mod decision;
mod displacement;
mod kept;
mod ledger;
mod occupants;
mod policy;
mod precedence;
mod queue;
mod reserving;
mod sharing;
mod swap;
mod usage;
mod vacancies;
mod warning;

use std::collections::{BTreeMap, BTreeSet, HashMap, VecDeque};
use std::net::IpAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

pub use decision::{Decision, Loss, Obstacle, Other, Refusal, Standing};
use jiff::Timestamp;
use ledger::Ledger;
pub use ledger::Use;
use lodestone_crds::{Config, Family, InEffect, Key, Kind, Labels, Pool};
use policy::Case;
use queue::{Precedence, Room, Turn, Waiters, Want};
pub use sharing::Clash;
use sharing::Port;
pub(crate) use sharing::Tenancy;
pub(crate) use warning::Warning;

use crate::dependencies::Dependencies;
use crate::service::Service;

/// Takes in what is observed, and keeps a [`Decision`] for each served Service.
///
/// An address is closed to others while it is in a Service's status, in its decision, or in a write
/// to it that may still land. Call [`Self::settle`] only once every Service has been observed.
/// Until then the order of edits is unknown, so of two on one address the earlier grant is rightful.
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
    /// By the object that names them.
    dependencies: HashMap<Key, Dependencies>,
    /// What objects named before, and until when that counts. A route that flaps must not give
    /// its gateway away.
    lapsing: VecDeque<(Option<Instant>, Dependencies)>,
    entries: HashMap<Key, Box<Entry>>,
    ledger: Ledger,
    waiters: Waiters,
    /// How many Services keep each address while they cannot have what they ask for.
    stuck: BTreeMap<IpAddr, usize>,
    /// The Services to decide again.
    dirty: BTreeSet<Key>,
    /// The pools that may have an address for their line of waiters.
    opened: BTreeSet<(Arc<str>, Family, Option<Arc<str>>)>,
    /// The shared addresses that may have room for a line of waiters, and the last that was woken.
    rooms: BTreeMap<(IpAddr, Room, Port), Option<Turn>>,
    releases: BTreeSet<(Instant, Key)>,
    /// When displaced Services settle for the addresses that they have.
    displacements: BTreeSet<(Timestamp, Key)>,
    /// The time of the last [`Self::settle`], by both clocks.
    now: Option<Instant>,
    clock: Timestamp,
}

#[derive(Debug)]
pub(crate) struct Entry {
    pub service: Service,
    pub decision: Option<Decision>,
    /// The addresses in writes that could still land on this version of the Service.
    sent: Box<[IpAddr]>,
    /// The addresses on which the ledger has a reservation of this Service.
    reserved: Box<[IpAddr]>,
    /// The last configuration that had its addresses in a pool, if the current one does not.
    former: Option<Arc<Config>>,
    /// When addresses that have lost their pool are given up.
    release_at: Option<Instant>,
    /// Whether it gets no decision for now, so that others can have what it cannot be given.
    is_yielding: bool,
}

impl Entry {
    /// The pool that its addresses came from. The annotation, which can be forged, counts last.
    fn pool(&self) -> Option<Box<str>> {
        let status = &self.service.status;
        let decision = self.decision.as_ref().filter(|it| *it.addresses == *status.addresses);
        let recorded = || status.excerpt().map(|excerpt| excerpt.pool.into());
        decision.and_then(|it| it.pool.clone()).or_else(recorded).or(status.notes.pool.clone())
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

    /// The time to record for an address that is granted now.
    pub(crate) fn next_grant(&self, address: IpAddr, now: Timestamp) -> Timestamp {
        self.ledger.next_grant(address, now)
    }

    pub(crate) fn configure(&mut self, config: Arc<Config>) {
        let pools = config.faults().filter(|verdict| verdict.kind == Kind::IPAddressPool);
        let invalid = pools.filter(|verdict| verdict.in_effect != InEffect::Current);
        let invalid = invalid.map(|verdict| verdict.name.clone()).collect();
        let old = std::mem::replace(&mut self.config, config.clone());
        self.ledger.configure(config.clone());
        if (&config.pools, &config.bgp_advertisements) == (&old.pools, &old.bgp_advertisements)
            && invalid == self.invalid
        {
            return;
        }
        self.invalid = invalid;
        let mut restrictions = config.pools.iter().flat_map(|pool| &pool.restriction);
        self.selects_namespaces = restrictions.any(|only| !only.namespace_selectors.is_empty());
        self.ranked = (0..config.pools.len()).collect();
        self.ranked.sort_by_key(|index| config.pools[*index].rank());
        for entry in self.entries.values_mut() {
            let has_it = |config: &Config| config.pool_of_all(entry.service.held()).is_some();
            let former = has_it(&old).then(|| old.clone()).or(entry.former.take());
            entry.former = former.filter(|_| !has_it(&config));
        }
        self.reconsider(|_| true);
    }

    /// Judges Services again whose pools, or whose admission to them, may have changed.
    fn reconsider(&mut self, is_concerned: impl Fn(&Key) -> bool) {
        for key in Vec::from_iter(self.entries.keys().filter(|key| is_concerned(key)).cloned()) {
            if self.entries[&key].service.tenancy.sharing().is_some() {
                self.update_reservations(&key);
            }
            self.update_claims(&key, None);
            self.dirty.insert(key);
        }
    }

    /// Namespaces come by another watch than Services.
    fn knows_namespace_of(&self, service: &Key) -> bool {
        !self.selects_namespaces || self.namespaces.contains_key(service.namespace())
    }

    fn admission(&self, pool: &Pool, service: &Key, labels: &Labels) -> Result<(), Refusal> {
        static UNLABELLED: Labels = Labels::new();
        let namespace = service.namespace();
        if !pool.admits_namespace(namespace, self.namespaces.get(namespace).unwrap_or(&UNLABELLED))
        {
            return Err(Refusal::Namespace);
        }
        pool.admits_service(labels).then_some(()).ok_or(Refusal::Labels)
    }

    pub(crate) fn observe_namespace(&mut self, name: &str, labels: Option<Labels>) {
        if self.namespaces.get(name) == labels.as_ref() {
            return;
        }
        let admitting = |labels: Option<&Labels>| -> Option<Vec<bool>> {
            let pools = self.config.pools.iter();
            labels.map(|labels| pools.map(|pool| pool.admits_namespace(name, labels)).collect())
        };
        let matters = self.selects_namespaces
            && admitting(self.namespaces.get(name)) != admitting(labels.as_ref());
        match labels {
            Some(labels) => self.namespaces.insert(name.into(), labels),
            None => self.namespaces.remove(name),
        };
        if matters {
            self.reconsider(|key| key.namespace() == name);
        }
    }

    /// Replaces what one object says that the cluster depends on. Returns whether that is a change.
    pub(crate) fn observe_dependencies(&mut self, source: Key, new: Dependencies) -> bool {
        let old = self.dependencies.remove(&source).unwrap_or_default();
        let differs = old != new;
        if differs {
            new.iter().for_each(|entry| self.ledger.add_dependency(*entry));
            new.iter().for_each(|(address, _)| self.wake_all(*address));
            self.lapsing.extend((!old.is_empty()).then_some((None, old)));
        }
        if !new.is_empty() {
            self.dependencies.insert(source, new);
        }
        differs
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
        if service.is_deleted {
            service.held().iter().for_each(|&address| self.wake_all(address));
        }
        let before = if let Some(entry) = self.entries.get_mut(&key) {
            if service.status.addresses.iter().any(|a| !entry.service.status.addresses.contains(a))
            {
                (entry.release_at, entry.former) = (None, None);
            }
            (entry.sent, entry.is_yielding) = (Box::default(), false);
            Some(std::mem::replace(&mut entry.service, service))
        } else {
            let entry = Entry {
                service,
                decision: None,
                sent: Box::default(),
                reserved: Box::default(),
                former: None,
                release_at: None,
                is_yielding: false,
            };
            self.entries.insert(key.clone(), Box::new(entry));
            None
        };
        self.update_reservations(&key);
        self.update_claims(&key, before.as_ref());
        self.update_wishes(&key, before.as_ref());
        self.dirty.insert(key);
    }

    pub(crate) fn forget(&mut self, service: &Key) {
        self.waiters.leave(service);
        self.set_decision(service, None);
        let Some(entry) = self.entries.remove(service) else { return };
        for &address in &entry.reserved {
            self.put(address, service, None);
        }
        self.update_claims(service, Some(&entry.service));
        self.update_wishes(service, Some(&entry.service));
    }

    /// Sets the addresses in the writes that could still land on the Service's current version.
    pub(crate) fn set_sent(&mut self, service: &Key, addresses: Vec<IpAddr>) {
        if let Some(entry) = self.entries.get_mut(service) {
            entry.sent = addresses.into();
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
            .flat_map(|&it| [Want::Address(it), Want::Free((**pool).into(), Family::of(it), None)]);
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
        let displacement = self.displacements.first().and_then(|(end, _)| {
            self.now?.checked_add(end.duration_since(self.clock).unsigned_abs())
        });
        let release = self.releases.first().map(|(time, _)| *time);
        let lapse = self.lapsing.front().and_then(|(end, _)| *end);
        [release, displacement, lapse, self.ledger.deadline()].into_iter().flatten().min()
    }

    /// Brings the decisions up to date, and returns the Services that it looked at.
    pub(crate) fn settle(&mut self, now: Instant, clock: Timestamp) -> Vec<Key> {
        self.clock = clock;
        if self.now.replace(now).is_none() {
            self.doubt_waiters();
        }
        self.run_timers(now);
        let (mut line, mut visited) = (BTreeSet::new(), Vec::new());
        loop {
            for service in std::mem::take(&mut self.dirty) {
                line.extend(self.turn(service));
            }
            line.extend(self.first_waiter_with_a_chance());
            line.extend(self.next_waiter_for_room());
            let Some(turn) = line.pop_first() else { return visited };
            visited.push(turn.service.clone());
            self.decide(&turn.service, now);
        }
    }

    /// A Service that waited for an address and now finds it free may owe that to a deletion that
    /// no leader saw.
    fn doubt_waiters(&mut self) {
        let cases = self.entries.values().filter_map(|entry| Case::new(self, entry));
        for address in Vec::from_iter(cases.flat_map(|case| case.windfall())) {
            self.ledger.free(address, None);
        }
    }

    fn run_timers(&mut self, now: Instant) {
        self.ledger.time_delays(now + self.release_delay);
        while let Some(address) = self.ledger.end_delay(now) {
            self.wake_all(address);
        }
        let untimed = self.lapsing.iter_mut().rev().take_while(|(end, _)| end.is_none());
        untimed.for_each(|(end, _)| *end = Some(now + self.release_delay));
        while let Some((_, lapsed)) = self.lapsing.pop_front_if(|(end, _)| *end <= Some(now)) {
            for entry in lapsed {
                self.ledger.remove_dependency(entry);
                self.wake_all(entry.0);
            }
        }
        while self.releases.first().is_some_and(|(time, _)| *time <= now) {
            self.dirty.extend(self.releases.pop_first().map(|(_, service)| service));
        }
        while self.displacements.first().is_some_and(|(end, _)| *end <= self.clock) {
            self.dirty.extend(self.displacements.pop_first().map(|(_, service)| service));
        }
    }

    fn turn(&self, service: Key) -> Option<Turn> {
        let entry = self.entries.get(&service).filter(|entry| !entry.is_yielding)?;
        let last = || Turn { precedence: Precedence::Any, since: entry.service.created, service };
        Some(Case::new(self, entry).map_or_else(last, |case| case.turn()))
    }

    fn decide(&mut self, key: &Key, now: Instant) {
        let Some(entry) = self.entries.get(key) else { return };
        let Some(mut case) = Case::new(self, entry) else { return self.waiters.leave(key) };
        let release_at = entry.release_at.unwrap_or(now + self.release_delay);
        let decision = case.decide(now < release_at);
        let (wants, turn) = (std::mem::take(&mut case.wants), case.turn());
        self.waiters.join(turn, wants);

        let Some(entry) = self.entries.get_mut(key) else { return };
        if decision.as_ref().is_some_and(|it| matches!(it.standing, Standing::Releasing(_))) {
            entry.release_at = Some(release_at);
            self.releases.extend((now < release_at).then(|| (release_at, key.clone())));
        } else if decision.as_ref().is_some_and(|decision| decision.loss.is_none()) {
            entry.release_at = None;
        }
        let end = entry.service.displacement(self.clock).map(|displacement| displacement.end());
        self.displacements
            .extend(end.filter(|end| *end > self.clock).map(|end| (end, key.clone())));
        self.set_decision(key, decision);
        self.update_reservations(key);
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
}
