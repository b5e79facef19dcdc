//! Keeps the ledger in step with the Services, and wakes those that a change concerns.

use std::collections::BTreeSet;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::net::IpAddr;

use lodestone_crds::{Family, Key};

use super::Planner;
use super::ledger::{Claim, Effect};
use super::occupants::{Hold, Reservation, Tenant};
use super::queue::{Room, Turn, Want};
use super::vacancies::Vacancy;
use crate::service::Service;

impl Planner {
    pub(super) fn tenant(&self, service: &Service, address: IpAddr) -> Tenant {
        let mut audience = 0;
        let sharer = service.needs().filter(|_| service.tenancy.sharing().is_some());
        if let Some((needs, pool)) = sharer.and_then(|it| Some((it, self.config.pool_of(address)?)))
        {
            let adverts = self.config.bgp_advertisements.iter();
            let missing = adverts.filter(|it| it.covers(pool) && !it.applies(pool, &needs.labels));
            let hasher = BuildHasherDefault::<DefaultHasher>::default();
            audience = missing.fold(0, |hash, advert| hasher.hash_one((hash, &advert.name)));
        }
        let Service { key, tenancy, .. } = service;
        Tenant { service: key.clone(), tenancy: tenancy.clone(), audience }
    }

    pub(super) fn update_reservations(&mut self, key: &Key) {
        let Some(entry) = self.entries.get(key) else { return };
        let service = &entry.service;
        let decided = entry.decision.iter().flat_map(|decision| &decision.addresses);
        let reserved: BTreeSet<IpAddr> =
            service.held().iter().chain(decided).chain(&entry.sent).copied().collect();
        let reservation = |address: IpAddr| Reservation {
            tenant: self.tenant(service, address),
            // The ledger makes a contested reservation rightful if nothing stands against it.
            hold: if service.held().contains(&address) { Hold::Contested } else { Hold::Promised },
            since: service.granted(address),
            created: service.created,
            is_agreed: service.status.grants.as_ref().is_some_and(|grants| grants.is_agreed),
        };
        let gone = entry.reserved.iter().filter(|it| !reserved.contains(it)).map(|it| (*it, None));
        let changes =
            Vec::from_iter(gone.chain(reserved.iter().map(|it| (*it, Some(reservation(*it))))));
        if let Some(entry) = self.entries.get_mut(key) {
            entry.reserved = reserved.into_iter().collect();
        }
        for (address, reservation) in changes {
            self.put(address, key, reservation);
        }
    }

    /// `before` is the Service as the ledger knows it, if that was another version.
    pub(super) fn update_claims(&mut self, key: &Key, before: Option<&Service>) {
        let service = self.entries.get(key).map(|entry| &entry.service);
        let claim = |address: IpAddr| {
            let service = service.filter(|service| !service.held().contains(&address))?;
            let claims = service.claims.as_ref()?;
            // Until its Namespace is seen, the safe guess is that it is admitted.
            let admits = |pool| {
                !self.knows_namespace_of(key) || self.admission(pool, key, &claims.labels).is_ok()
            };
            Some(Claim {
                use_: *claims.addresses.get(&address)?,
                is_admitted: self.config.pool_of(address).is_some_and(admits),
                request: service.requests(address).then(|| service.tenancy.clone()),
            })
        };
        let named = before.into_iter().chain(service).flat_map(|service| &service.claims);
        let addresses = named.flat_map(|claims| claims.addresses.keys());
        for (address, claim) in Vec::from_iter(addresses.map(|it| (*it, claim(*it)))) {
            // Holders are not warned of a claimant that only waits to join them.
            let occupants = self.ledger.occupants(address);
            let old = self.ledger.claims.get(&address).and_then(|claims| claims.get(key));
            let is_partner = |claim: &Claim| {
                claim.request.clone().is_some_and(|tenancy| {
                    let tenant = Tenant { service: key.clone(), tenancy, audience: 0 };
                    occupants.clashes(&tenant).next().is_none()
                })
            };
            let is_a_risk = !old.into_iter().chain(&claim).all(is_partner);
            if self.ledger.claim(address, key, claim) {
                if is_a_risk {
                    self.wake_occupants(address);
                }
                self.wake_waiters(address);
            }
        }
    }

    pub(super) fn update_wishes(&mut self, key: &Key, before: Option<&Service>) {
        let vacancies = &mut self.ledger.vacancies;
        if let Some(old) = before {
            old.wishes().for_each(|address| vacancies.remove_wish(old.created, key, address));
        }
        if let Some(new) = self.entries.get(key).map(|entry| &entry.service) {
            new.wishes().for_each(|address| vacancies.add_wish(new.created, key, address));
        }
    }

    pub(super) fn put(&mut self, address: IpAddr, service: &Key, reservation: Option<Reservation>) {
        let holder = |it: &Self| Some(it.ledger.occupants(address).holder()?.service().clone());
        let old_holder = holder(self);
        let (effect, concerned) =
            self.ledger.put(address, service, reservation, self.now.is_none());
        if effect == Effect::Nothing {
            return;
        }
        self.dirty.extend(concerned);
        if effect == Effect::Changed || holder(self) != old_holder {
            let claimants = self.ledger.claims(address).map(|(claimant, _)| claimant);
            self.dirty.extend(claimants.filter(|claimant| *claimant != service).cloned());
        }
        if matches!(effect, Effect::Left(_) | Effect::Changed) && self.stuck.contains_key(&address)
        {
            // They may be part of a ring now, or no longer.
            let others = self.ledger.occupants(address).all().iter().map(Reservation::service);
            self.dirty.extend(others.filter(|other| *other != service).cloned());
        }
        match &effect {
            Effect::Nothing | Effect::Settled => {}
            Effect::Joined(sharer) | Effect::Left(sharer) => {
                for port in sharer.ports().iter().copied().map(Some).chain([None]) {
                    self.wake_line(&Want::Sharer(address, port));
                }
                if matches!(effect, Effect::Left(_)) {
                    self.open(address);
                }
            }
            Effect::Changed => self.wake_waiters(address),
        }
    }

    pub(super) fn wake_all(&mut self, address: IpAddr) {
        self.wake_occupants(address);
        self.wake_waiters(address);
    }

    fn wake_occupants(&mut self, address: IpAddr) {
        let occupants = self.ledger.occupants(address).all().iter();
        self.dirty.extend(occupants.map(|reservation| reservation.service().clone()));
    }

    fn wake_waiters(&mut self, address: IpAddr) {
        self.wake_line(&Want::Address(address));
        self.open(address);
    }

    fn wake_line(&mut self, want: &Want) {
        self.dirty.extend(self.waiters.line(want).map(|turn| turn.service.clone()));
    }

    /// Notes the lines of those who would take any address and might have this one.
    fn open(&mut self, address: IpAddr) {
        let Some(pool) = self.config.pool_of(address) else { return };
        let (pool, family) = (pool.name.as_str(), Family::of(address));
        self.opened.extend(match self.ledger.vacancies.get(address) {
            Vacancy::Open => Some((pool.into(), family, None)),
            Vacancy::OpenTo(namespace) => Some((pool.into(), family, Some(namespace))),
            Vacancy::Closed => None,
        });
        let occupants = self.ledger.occupants(address);
        if let Some(circle) = occupants.circle() {
            let room = Room { pool: pool.into(), family, circle: circle.clone() };
            for port in self.waiters.ports(&room).filter(|port| !occupants.uses(*port)) {
                self.rooms.insert((address, room.clone(), port), None);
            }
        }
    }

    /// One freed address wakes one waiter, however long the line.
    pub(super) fn first_waiter_with_a_chance(&mut self) -> Option<Turn> {
        let mut firsts = Vec::new();
        self.opened.retain(|(name, family, namespace)| {
            let first =
                self.waiters.line(&Want::Free(name.clone(), *family, namespace.clone())).next();
            let free = |pool| self.ledger.vacancies.any(pool, *family, namespace.as_deref());
            let first = first.filter(|_| self.config.pool(name).and_then(free).is_some());
            firsts.extend(first);
            first.is_some()
        });
        firsts.into_iter().min().cloned()
    }

    /// Likewise a line for room on a shared address is woken one by one, until its port is taken.
    pub(super) fn next_waiter_for_room(&mut self) -> Option<Turn> {
        loop {
            let mut opening = self.rooms.first_entry()?;
            let (address, room, port) = opening.key();
            let occupants = self.ledger.occupants(*address);
            let has_room = occupants.circle() == Some(&room.circle) && !occupants.uses(*port);
            let line = Want::Room(room.clone(), *port);
            match self.waiters.next_in_line(&line, opening.get().as_ref()).filter(|_| has_room) {
                Some(turn) => return Some(opening.get_mut().insert(turn.clone()).clone()),
                None => opening.remove(),
            };
        }
    }
}
