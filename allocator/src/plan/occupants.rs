//! The Services on one address, and which of them may stay there.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use jiff::Timestamp;
use lodestone_crds::Key;

use super::sharing::{Circle, Clash, Port, Tenancy, Terms};

/// A Service, as far as others on an address are concerned.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Tenant {
    pub service: Key,
    pub tenancy: Tenancy,
    /// Equal for Services that the same BGPAdvertisements select.
    pub audience: u64,
}

#[derive(Clone, Debug)]
pub(super) struct Reservation {
    pub tenant: Tenant,
    pub hold: Hold,
    /// When it got the address.
    pub since: Timestamp,
    pub created: Timestamp,
    /// See [`Grants`](lodestone_crds::Grants).
    pub is_agreed: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Hold {
    /// The address is in the Service's status.
    Rightful,
    /// The address is in its status, and a Service that it may not share with has the better right.
    Contested,
    /// The address is on its way to the status.
    Promised,
}

#[derive(Debug, Default)]
pub(super) struct Occupants {
    members: Vec<Reservation>,
    /// Spares a search of every member, once there have been more than a few.
    index: Option<Box<Index>>,
}

#[derive(Debug, Default)]
struct Index {
    positions: BTreeMap<Key, usize>,
    /// By terms and audience.
    groups: BTreeMap<(Option<Arc<Terms>>, u64), BTreeSet<Key>>,
    ports: BTreeSet<(Port, Key)>,
    holders: BTreeSet<Key>,
    latest_grant: Option<Timestamp>,
}

/// What matters of the occupants to those who would join them.
#[derive(PartialEq)]
pub(super) struct Outline {
    pub is_empty: bool,
    pub is_held: bool,
    /// Whether they are of several namespaces.
    pub is_mixed: bool,
    pub circle: Option<Circle>,
}

impl Tenant {
    pub(super) fn clash(&self, other: &Self) -> Option<Clash> {
        let differs = self.audience != other.audience && !self.is_beside(&other.service);
        self.tenancy.clash(&other.tenancy).or(differs.then_some(Clash::Audience))
    }

    pub(super) fn is_beside(&self, other: &Key) -> bool {
        self.service.namespace() == other.namespace()
    }
}

impl Reservation {
    pub(super) fn service(&self) -> &Key {
        &self.tenant.service
    }

    pub(super) fn is_held(&self) -> bool {
        self.hold != Hold::Promised
    }

    /// Whether the clash between two holders costs one of them the address.
    pub(super) fn excludes(&self, other: &Self, clash: &Clash) -> bool {
        let later = if self.rank() > other.rank() { self } else { other };
        !clash.is_tolerable()
            || later.is_agreed
                && *clash != Clash::ForeignClass
                && !self.tenant.is_beside(other.service())
    }

    fn rank(&self) -> (Timestamp, Timestamp, &Key) {
        (self.since, self.created, self.service())
    }
}

impl Occupants {
    pub(super) const NONE: &Self = &Self { members: Vec::new(), index: None };

    pub(super) fn all(&self) -> &[Reservation] {
        &self.members
    }

    pub(super) fn get(&self, service: &Key) -> Option<&Reservation> {
        self.members.get(self.position(service)?)
    }

    /// The first by name of those that have the address in their status.
    pub(super) fn holder(&self) -> Option<&Reservation> {
        match &self.index {
            Some(index) => self.get(index.holders.first()?),
            None => self.members.iter().filter(|it| it.is_held()).min_by_key(|it| it.service()),
        }
    }

    pub(super) fn latest_grant(&self) -> Option<Timestamp> {
        match &self.index {
            Some(index) => index.latest_grant,
            None => self.members.iter().filter(|it| it.is_held()).map(|it| it.since).max(),
        }
    }

    /// The first and the last by name. If they are of one namespace, so are all.
    fn ends(&self) -> Option<[&Key; 2]> {
        Some(match &self.index {
            Some(index) => {
                [index.positions.first_key_value()?.0, index.positions.last_key_value()?.0]
            }
            None => {
                let all = self.members.iter().map(Reservation::service);
                [all.clone().min()?, all.max()?]
            }
        })
    }

    pub(super) fn outline(&self) -> Outline {
        Outline {
            is_empty: self.members.is_empty(),
            is_held: self.holder().is_some(),
            is_mixed: self.is_mixed(),
            circle: self.circle().cloned(),
        }
    }

    fn is_mixed(&self) -> bool {
        self.ends().is_some_and(|[first, last]| first.namespace() != last.namespace())
    }

    pub(super) fn has_other_than(&self, namespace: &str) -> bool {
        self.ends().into_iter().flatten().any(|service| service.namespace() != namespace)
    }

    /// The only circle whose Services might join without a request.
    pub(super) fn circle(&self) -> Option<&Circle> {
        let first = self.get(self.ends().filter(|_| !self.is_mixed())?[0])?;
        Some(&first.tenant.tenancy.sharing()?.circle)
    }

    pub(super) fn uses(&self, port: Port) -> bool {
        match &self.index {
            Some(index) => index.users(port).next().is_some(),
            None => self.members.iter().any(|it| it.tenant.tenancy.ports().contains(&port)),
        }
    }

    /// The others that a Service may not share with. One may come more than once.
    pub(super) fn clashes<'a>(
        &'a self,
        tenant: &'a Tenant,
    ) -> impl Iterator<Item = (&'a Reservation, Clash)> {
        let indexed = self.index.iter().flat_map(|index| index.suspects(tenant));
        let unindexed = self.members.iter().take_while(|_| self.index.is_none());
        let suspects = indexed.filter_map(|service| self.get(service)).chain(unindexed);
        let others = suspects.filter(|other| *other.service() != tenant.service);
        others.filter_map(|other| Some((other, tenant.clash(&other.tenant)?)))
    }

    /// One of those clashes, chosen so that a message about it is the same after a restart.
    pub(super) fn first_clash<'a>(
        &'a self,
        tenant: &'a Tenant,
        counts: impl Fn(&Reservation, &Clash) -> bool,
    ) -> Option<(&'a Key, Clash)> {
        let clashes = self.clashes(tenant).filter(|(other, clash)| counts(other, clash));
        let first = clashes.take(MOST_COMPARED).min_by_key(|(other, _)| other.service());
        first.map(|(other, clash)| (other.service(), clash))
    }

    /// Replaces a Service's reservation, which comes as contested if it is held, and settles who
    /// may stay. Returns the others that this concerns.
    ///
    /// Within one namespace the Service that brings the clash yields. Among several, and when the
    /// order of the edits `is_unknown`, the later grant does.
    pub(super) fn put(
        &mut self,
        service: &Key,
        new: Option<Reservation>,
        is_unknown: bool,
    ) -> Vec<Key> {
        let old = self.remove(service);
        let sides = old.iter().chain(&new).flat_map(|side| self.clashes(&side.tenant));
        let mut concerned: Vec<Key> = sides.map(|(other, _)| other.service().clone()).collect();
        if let Some(new) = new {
            self.insert(new);
        }
        // It is judged first, so that a harmless edit does not cost it its place.
        let mut contenders = self.contested(concerned.iter());
        contenders.push(service.clone());
        let by_age = is_unknown || self.is_mixed();
        while let Some(contender) = contenders.pop() {
            let Some(losers) = self.losers_to(&contender, by_age) else { continue };
            self.set_hold(&contender, Hold::Rightful);
            let mut neighbours = self.clashing_with(&contender);
            for loser in losers {
                self.set_hold(&loser, Hold::Contested);
                neighbours.extend(self.clashing_with(&loser));
            }
            contenders.extend(self.contested(neighbours.iter()));
            concerned.append(&mut neighbours);
        }
        concerned.retain(|other| other != service);
        concerned
    }

    /// Those that a contested Service would put out, unless it has to yield to one of them.
    fn losers_to(&self, contender: &Key, by_age: bool) -> Option<Vec<Key>> {
        let contender = self.get(contender).filter(|it| it.hold == Hold::Contested)?;
        let rivals = self.clashes(&contender.tenant).filter(|(other, clash)| {
            other.hold == Hold::Rightful && contender.excludes(other, clash)
        });
        let loses = |rival: &Reservation| by_age && rival.rank() > contender.rank();
        rivals.map(|(rival, _)| loses(rival).then(|| rival.service().clone())).collect()
    }

    fn clashing_with(&self, service: &Key) -> Vec<Key> {
        let clashes = self.get(service).into_iter().flat_map(|it| self.clashes(&it.tenant));
        clashes.map(|(other, _)| other.service().clone()).collect()
    }

    /// The oldest holder comes last.
    fn contested<'a>(&self, services: impl Iterator<Item = &'a Key>) -> Vec<Key> {
        let found = services.filter_map(|service| self.get(service));
        let mut contested = Vec::from_iter(found.filter(|it| it.hold == Hold::Contested));
        contested.sort_by_key(|reservation| reservation.rank());
        contested.into_iter().rev().map(|reservation| reservation.service().clone()).collect()
    }

    fn set_hold(&mut self, service: &Key, hold: Hold) {
        if let Some(position) = self.position(service) {
            self.members[position].hold = hold;
        }
    }

    fn position(&self, service: &Key) -> Option<usize> {
        match &self.index {
            Some(index) => index.positions.get(service).copied(),
            None => self.members.iter().position(|member| member.service() == service),
        }
    }

    fn insert(&mut self, reservation: Reservation) {
        if self.members.is_empty() {
            self.members.reserve_exact(1);
        }
        self.members.push(reservation);
        if self.members.len() > MOST_UNINDEXED || self.index.is_some() {
            let index = self.index.get_or_insert_default();
            for position in index.positions.len()..self.members.len() {
                index.insert(&self.members[position], position);
            }
        }
    }

    fn remove(&mut self, service: &Key) -> Option<Reservation> {
        let position = self.position(service)?;
        let removed = self.members.swap_remove(position);
        if let Some(index) = &mut self.index {
            index.remove(&removed.tenant);
            index
                .positions
                .extend(self.members.get(position).map(|it| (it.service().clone(), position)));
        }
        Some(removed)
    }
}

impl Index {
    fn insert(&mut self, reservation: &Reservation, position: usize) {
        let Tenant { service, tenancy, audience } = &reservation.tenant;
        self.positions.insert(service.clone(), position);
        self.groups
            .entry((tenancy.terms().cloned(), *audience))
            .or_default()
            .insert(service.clone());
        self.ports.extend(tenancy.ports().iter().map(|port| (*port, service.clone())));
        if reservation.is_held() {
            self.holders.insert(service.clone());
            self.latest_grant = self.latest_grant.max(Some(reservation.since));
        }
    }

    fn remove(&mut self, Tenant { service, tenancy, audience }: &Tenant) {
        self.positions.remove(service);
        self.holders.remove(service);
        let group = (tenancy.terms().cloned(), *audience);
        if self.groups.get_mut(&group).is_some_and(|all| all.remove(service) && all.is_empty()) {
            self.groups.remove(&group);
        }
        for port in tenancy.ports() {
            self.ports.remove(&(*port, service.clone()));
        }
    }

    fn users(&self, port: Port) -> impl Iterator<Item = &Key> {
        let from = self.ports.range((port, Key::new("", ""))..);
        from.map_while(move |(used, service)| (*used == port).then_some(service))
    }

    /// Every member that the tenant could clash with, and few others.
    fn suspects<'a>(&'a self, tenant: &'a Tenant) -> impl Iterator<Item = &'a Key> {
        let disagreeing = self.groups.iter().filter(|((terms, audience), members)| {
            let mut ends = members.first().into_iter().chain(members.last());
            let both = tenant.tenancy.terms().zip(terms.as_ref());
            both.is_none_or(|(ours, theirs)| ours.clash(theirs).is_some())
                || *audience != tenant.audience && !ends.all(|member| tenant.is_beside(member))
        });
        let on_its_ports = tenant.tenancy.ports().iter().flat_map(|port| self.users(*port));
        disagreeing.flat_map(|(_, members)| members).chain(on_its_ports)
    }
}

const MOST_UNINDEXED: usize = 3;
const MOST_COMPARED: usize = 32;
