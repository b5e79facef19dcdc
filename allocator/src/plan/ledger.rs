//! Who uses each address, and what else stands in the way of giving it out.

use std::collections::{BTreeMap, VecDeque};
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Instant;

use jiff::{SignedDuration, Timestamp};
use lodestone_crds::{Config, Family, Key, Pool};

use super::circles::Circles;
use super::occupants::{Occupants, Reservation};
use super::sharing::{Port, Tenancy};
use super::vacancies::{Vacancies, Vacancy};
use crate::dependencies::Dependency;

#[derive(Debug, Default)]
pub(super) struct Ledger {
    config: Arc<Config>,
    pub(super) occupied: BTreeMap<IpAddr, Occupants>,
    /// How many sources name each.
    pub(super) dependencies: BTreeMap<(IpAddr, Dependency), usize>,
    pub(super) claims: BTreeMap<IpAddr, BTreeMap<Key, Claim>>,
    pub(super) freed: BTreeMap<IpAddr, Freed>,
    /// The freed addresses whose delay has yet to be timed, and the others by its end.
    newly_freed: Vec<IpAddr>,
    delays: VecDeque<(Instant, IpAddr)>,
    pub(super) vacancies: Vacancies,
    circles: Circles,
}

/// How a Service uses an address that it was not given.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Use {
    /// It is in `spec.externalIPs`, so every proxy takes its traffic on the Service's ports.
    ExternalIp,
    /// It is in the annotation by which a NodePort Service asks the edge to expose it.
    NodePort,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Claim {
    pub use_: Use,
    /// Whether a pool has the address and admits the Service. Otherwise it reserves nothing.
    pub is_admitted: bool,
    /// Its tenancy, if it also requests the address.
    pub request: Option<Tenancy>,
}

/// An address within the release delay.
#[derive(Debug)]
pub(super) struct Freed {
    /// The namespace that had it, unless it was freed while no allocator ran.
    pub namespace: Option<Arc<str>>,
    until: Option<Instant>,
}

/// What a change of reservation means to those who wait for the address.
#[derive(Debug, PartialEq)]
pub(super) enum Effect {
    Nothing,
    /// Its promise was kept, or only its standing changed.
    Settled,
    /// A sharer came, and there was room for it.
    Joined(Tenancy),
    /// A sharer went, and the others go on as they were.
    Left(Tenancy),
    Changed,
}

impl Claim {
    /// Whether the claimant only waits its turn to share the address with such a Service.
    pub(super) fn is_partner_of(&self, other: &Tenancy) -> bool {
        self.request.as_ref().is_some_and(|tenancy| tenancy.clash(other).is_none())
    }
}

impl Ledger {
    pub(super) fn configure(&mut self, config: Arc<Config>) {
        self.config = config;
        for address in Vec::from_iter(self.dependencies.keys().map(|(address, _)| *address)) {
            self.mark(address);
        }
    }

    pub(super) fn occupants(&self, address: IpAddr) -> &Occupants {
        self.occupied.get(&address).unwrap_or(Occupants::NONE)
    }

    /// Replaces a Service's reservation. Returns the effect, and the other occupants it concerns.
    /// `is_listed` says that the reservation was found, not seen to come.
    pub(super) fn put(
        &mut self,
        address: IpAddr,
        service: &Key,
        mut new: Option<Reservation>,
        is_listed: bool,
    ) -> (Effect, Vec<Key>) {
        let old = self.occupants(address).get(service).cloned();
        match (&old, &mut new) {
            (None, None) => return (Effect::Nothing, Vec::new()),
            (Some(old), Some(new)) if old.is_held() == new.is_held() => {
                if (&old.tenant, old.is_agreed) == (&new.tenant, new.is_agreed) {
                    return (Effect::Nothing, Vec::new());
                }
                new.since = old.since;
            }
            // Another writer put it there, and the Service's conditions do not say when.
            (None, Some(new)) if !is_listed => new.since = self.next_grant(address, new.since),
            _ => {}
        }
        let tenants = [&old, &new].map(|side| side.as_ref().map(|it| it.tenant.clone()));
        let occupants = self.occupied.entry(address).or_default();
        let before = occupants.outline();
        let mut concerned = occupants.put(service, new, is_listed);
        let after = occupants.outline();
        let is_routine = before == after && concerned.is_empty();
        if (before.is_held && !after.is_held) || (after.is_mixed && !before.is_mixed) {
            let promised = occupants.all().iter().filter(|it| !it.is_held());
            concerned.extend(promised.map(|it| it.service().clone()).filter(|it| it != service));
        }
        if after.is_empty {
            self.occupied.remove(&address);
        }

        if before.circle != after.circle {
            before.circle.iter().for_each(|circle| self.circles.remove(circle, address));
            after.circle.into_iter().for_each(|circle| self.circles.insert(circle, address));
        } else if let Some((circle, old)) = after.circle.zip(old) {
            self.circles.vacate(&circle, address, old.tenant.tenancy.ports());
        }
        if after.is_held {
            self.freed.remove(&address);
        } else if before.is_held {
            self.free(address, Some(service.namespace()));
        }
        self.mark(address);

        let effect = match tenants {
            _ if !is_routine => Effect::Changed,
            [None, Some(new)] => Effect::Joined(new.tenancy),
            [Some(old), None] => Effect::Left(old.tenancy),
            [old, new] if old == new => Effect::Settled,
            _ => Effect::Changed,
        };
        (effect, concerned)
    }

    /// A time for a grant that is later than those of the address's holders, whatever the clocks.
    pub(super) fn next_grant(&self, address: IpAddr, now: Timestamp) -> Timestamp {
        let latest = self.occupants(address).latest_grant();
        let next = latest.and_then(|time| time.checked_add(SignedDuration::from_millis(1)).ok());
        next.map_or(now, |next| next.max(now))
    }

    pub(super) fn dependency(&self, address: IpAddr) -> Option<Dependency> {
        let ((first, dependency), _) =
            self.dependencies.range((address, Dependency::Node)..).next()?;
        (*first == address).then_some(*dependency)
    }

    /// The same, unless an administrator has listed the address alone.
    pub(super) fn protection(&self, address: IpAddr) -> Option<Dependency> {
        let is_meant = || self.config.pool_of(address).is_some_and(|it| it.lists_alone(address));
        self.dependency(address).filter(|_| !is_meant())
    }

    pub(super) fn add_dependency(&mut self, entry: (IpAddr, Dependency)) {
        *self.dependencies.entry(entry).or_default() += 1;
        self.mark(entry.0);
    }

    pub(super) fn remove_dependency(&mut self, entry: (IpAddr, Dependency)) {
        if let Some(count) = self.dependencies.remove(&entry).filter(|count| *count > 1) {
            self.dependencies.insert(entry, count - 1);
        }
        self.mark(entry.0);
    }

    pub(super) fn claims(&self, address: IpAddr) -> impl Iterator<Item = (&Key, &Claim)> {
        self.claims.get(&address).into_iter().flatten()
    }

    fn is_claimed(&self, address: IpAddr) -> bool {
        self.claims(address).any(|(_, claim)| claim.is_admitted)
    }

    /// Returns whether that is a change.
    pub(super) fn claim(&mut self, address: IpAddr, service: &Key, new: Option<Claim>) -> bool {
        let claims = self.claims.entry(address).or_default();
        let old = match new.clone() {
            Some(claim) => claims.insert(service.clone(), claim),
            None => claims.remove(service),
        };
        if claims.is_empty() {
            self.claims.remove(&address);
        }
        // The edge may have been serving it there.
        let was_exposed = old.as_ref().is_some_and(|it| it.is_admitted && it.use_ == Use::NodePort);
        if was_exposed && new.is_none() && !self.is_claimed(address) {
            self.free(address, Some(service.namespace()));
        }
        self.mark(address);
        old != new
    }

    /// Starts the release delay, unless the address is held or within one.
    pub(super) fn free(&mut self, address: IpAddr, namespace: Option<&str>) {
        if self.occupants(address).holder().is_none() && !self.freed.contains_key(&address) {
            self.freed.insert(address, Freed { namespace: namespace.map(Arc::from), until: None });
            self.newly_freed.push(address);
            self.mark(address);
        }
    }

    /// Times the delays that have begun since the last call.
    pub(super) fn time_delays(&mut self, until: Instant) {
        for address in std::mem::take(&mut self.newly_freed) {
            if let Some(freed) = self.freed.get_mut(&address) {
                freed.until = Some(until);
                self.delays.push_back((until, address));
            }
        }
    }

    pub(super) fn deadline(&self) -> Option<Instant> {
        self.delays.front().map(|(time, _)| *time)
    }

    /// Ends a delay that has run out, if there is one, and returns its address.
    pub(super) fn end_delay(&mut self, now: Instant) -> Option<IpAddr> {
        loop {
            self.deadline().filter(|time| *time <= now)?;
            let (time, address) = self.delays.pop_front()?;
            if self.freed.get(&address).is_some_and(|freed| freed.until == Some(time)) {
                self.freed.remove(&address);
                self.mark(address);
                return Some(address);
            }
        }
    }

    /// The pool's first address that is free for the namespace, or that `fits` among those that
    /// the Service's circle uses. One that another Service wishes for comes last.
    pub(super) fn first_open(
        &self,
        pool: &Pool,
        family: Family,
        (namespace, tenancy): (&str, &Tenancy),
        fits: impl Fn(IpAddr) -> bool,
    ) -> Option<IpAddr> {
        let uses = |address, port: Port| self.occupants(address).uses(port);
        let unwished = pool.ranges(family).find_map(|range| {
            let free = self.vacancies.first_unwished(family, &range, namespace);
            let lower = *range.start()..=free.map_or(*range.end(), lodestone_crds::address::number);
            let shared = |sharing| self.circles.first(sharing, family, lower, uses, &fits);
            tenancy.sharing().and_then(shared).or(free)
        });
        unwished.or_else(|| self.vacancies.least_wished(pool, family, namespace))
    }

    fn mark(&mut self, address: IpAddr) {
        let is_closed = self.occupied.contains_key(&address)
            || self.protection(address).is_some()
            || self.is_claimed(address);
        let vacancy = match self.freed.get(&address) {
            _ if is_closed => Vacancy::Closed,
            Some(freed) => freed.namespace.clone().map_or(Vacancy::Closed, Vacancy::OpenTo),
            None => Vacancy::Open,
        };
        self.vacancies.set(address, vacancy);
    }
}
