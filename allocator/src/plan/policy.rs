//! Chooses the addresses of one Service.

use std::net::IpAddr;
use std::sync::Arc;

use lodestone_crds::{Family, Pool};

use super::access::Bar;
use super::occupants::Hold;
use super::queue::{Room, Want};
use super::sharing::Sharing;
use super::{Clash, Decision, Entry, Loss, Obstacle, Other, Planner, Refusal, Standing, swap};
use crate::history::{Cause, Displacement, Lost};
use crate::service::{Needs, Request, Service};

/// One Service's view of the pools and the ledger.
pub(super) struct Case<'a> {
    pub planner: &'a Planner,
    entry: &'a Entry,
    pub service: &'a Service,
    needs: &'a Needs,
    pub displacement: Option<&'a Displacement>,
    /// The addresses in its status that work for it and that no other Service has a right to.
    pub held: Vec<IpAddr>,
    /// The changes that could alter the decision.
    pub wants: Vec<Want>,
}

impl<'a> Case<'a> {
    pub(super) fn new(planner: &'a Planner, entry: &'a Entry) -> Option<Self> {
        let service = &entry.service;
        // The choice of a pool is for good.
        let needs = service.needs().filter(|_| planner.knows_namespace_of(&service.key))?;
        let (displacement, held, wants) = (service.displacement(planner.clock), vec![], vec![]);
        let mut case = Self { planner, entry, service, needs, displacement, held, wants };
        for &address in &service.status.addresses {
            if needs.usable.contains(&Family::of(address))
                && case.hold(address) == Some(Hold::Rightful)
                && !case.held.contains(&address)
            {
                case.held.push(address);
            }
        }
        Some(case)
    }

    /// `is_delayed` is whether addresses that have lost their pool may still stay. There is no
    /// decision while the Service's turn is about to come.
    pub(super) fn decide(&mut self, is_delayed: bool) -> Option<Decision> {
        let (stray, pool) = (self.stray(), self.entry.pool());
        let served = match &self.needs.request {
            Ok(request) if request.addresses.is_empty() => self.serve(request),
            Ok(request) => self.serve_addresses(request).transpose()?,
            Err(obstacle) => Err(obstacle.clone()),
        };
        let is_asked = served.is_ok() && self.asks_to_move();
        let returns = served.as_ref().is_ok_and(|decision| {
            self.lost().any(|lost| decision.addresses.contains(&lost) && !self.holds(lost))
        });
        let mut decision = match (stray.as_ref().filter(|_| !is_asked && !returns), served) {
            (Some(loss), _) if self.awaits_mend(loss, pool.as_deref()) => {
                Decision::new(self.held.clone(), pool.as_deref(), Standing::Suspended)
            }
            // Were it taken for one of the other pool's, its move would look like its own wish.
            (Some(loss), served)
                if is_delayed || served.is_err() && matches!(loss, Loss::LeftPool(_)) =>
            {
                let standing = Standing::Releasing(loss.clone().into());
                Decision::new(self.held.clone(), pool.as_deref(), standing)
            }
            (_, Ok(decision)) => decision,
            (_, Err(obstacle)) => self.keep_despite(obstacle),
        };
        let stray = stray.filter(|_| self.held.iter().any(|it| !decision.addresses.contains(it)));
        decision.displacement = self.displace(&decision, stray.is_some(), is_asked).map(Box::new);
        decision.loss = self.contest().or(stray).map(Box::new);
        decision.warnings = self.planner.warnings(self.service, &decision.addresses);
        for address in decision.displacement.iter().flat_map(|it| it.addresses()) {
            self.wants.push(Want::Address(address));
            self.wants.extend(self.is_admitted_to(address).then_some(Want::Sharer(address, None)));
        }
        Some(decision)
    }

    /// The pool that the request leads to, if nothing but other Services could keep it out.
    pub(super) fn target(&self, request: &Request) -> Option<&'a Pool> {
        if !request.addresses.is_empty() {
            return self.requested(request).ok();
        }
        let pool = self.planner.config.pool(request.pool.as_ref()?)?;
        self.admission(pool).ok().map(|()| pool)
    }

    /// The pool of the requested addresses, of which there must be some.
    fn requested(&self, request: &Request) -> Result<&'a Pool, Obstacle> {
        let config = &self.planner.config;
        let pool_of = |address| {
            let pool = config.pool_of(address).ok_or(Obstacle::OutsidePools(address))?;
            let is_closed = self.admission(pool) == Err(Refusal::Namespace);
            if is_closed { Err(Obstacle::Closed(address)) } else { Ok(pool) }
        };
        let pool = pool_of(request.addresses[0])?;
        for &address in &request.addresses[1..] {
            let other = pool_of(address)?;
            if other.name != pool.name {
                return Err(Obstacle::TwoPools(pool.name.clone(), other.name.clone()));
            }
        }
        if let Some(requested) = request.pool.as_ref().filter(|name| **name != pool.name) {
            let (requested, actual) = (requested.clone(), pool.name.clone());
            return Err(Obstacle::OtherPool { requested, actual });
        }
        self.admission(pool).map_err(|refusal| refused(vec![(&pool.name, refusal)], false))?;
        Ok(pool)
    }

    pub(super) fn holds(&self, address: IpAddr) -> bool {
        self.held.contains(&address)
    }

    fn serve(&mut self, request: &Request) -> Result<Decision, Obstacle> {
        if let Some(decision) = self.serve_where_it_was(request) {
            return Ok(decision);
        }
        let config = &self.planner.config;
        let mut refusals = Vec::new();
        if let Some(name) = &request.pool {
            return match config.pool(name) {
                Some(pool) => self
                    .draw([pool], request, &mut refusals)
                    .ok_or_else(|| refused(refusals, false)),
                None if self.is_invalid(name) => {
                    Err(refused(vec![(name, Refusal::Invalid)], false))
                }
                None => Err(Obstacle::NoSuchPool(name.clone())),
            };
        }
        let ranked = self.planner.ranked.iter().map(|index| &config.pools[*index]);
        for restricted in [true, false] {
            let tier = ranked.clone().filter(|pool| pool.restriction.is_some() == restricted);
            if let Some(decision) = self.draw(tier, request, &mut refusals) {
                return Ok(decision);
            }
        }
        let set_aside = self.planner.invalid.iter().filter(|name| config.pool(name).is_none());
        refusals.extend(set_aside.map(|name| (name, Refusal::Invalid)));
        if refusals.is_empty() {
            return Err(Obstacle::NoPools);
        }
        let has_closed = refusals.extract_if(.., |(_, why)| *why == Refusal::Namespace).count() > 0;
        Err(refused(refusals, has_closed))
    }

    fn serve_addresses(&mut self, request: &Request) -> Result<Option<Decision>, Obstacle> {
        let pool = self.requested(request)?;
        let bars = request.addresses.iter().filter_map(|it| Some((*it, self.bar(*it)?)));
        // What only delays the Service must not hide what stops it.
        let Some((barred, bar)) = bars.min_by_key(|(_, bar)| *bar == Bar::Promised) else {
            return Ok(Some(self.grant(pool, request.addresses.clone(), Standing::Served)));
        };
        let is_for_a_port =
            matches!(bar, Bar::Obstacle(Obstacle::Taken { clash: Clash::Port(..), .. }));
        for &address in &request.addresses {
            self.wants.push(Want::Address(address));
            if address == barred && is_for_a_port {
                let ports = self.service.tenancy.ports().iter();
                self.wants.extend(ports.map(|port| Want::Sharer(address, Some(*port))));
            } else {
                self.wants.push(Want::Sharer(address, None));
            }
        }
        if let Bar::Obstacle(obstacle) = bar { Err(obstacle) } else { Ok(None) }
    }

    /// Serves it from the pool of an address that it lost, holds, was promised or names in our
    /// annotations. What its owner could have written opens no pool to it.
    fn serve_where_it_was(&mut self, request: &Request) -> Option<Decision> {
        let own: Vec<(IpAddr, bool)> = self.own().collect();
        own.into_iter().find_map(|(address, is_proven)| {
            let wanted = request.families.contains(&Family::of(address));
            let is_open = |pool: &&Pool| match &request.pool {
                Some(name) => *name == pool.name,
                None => is_proven || pool.auto_assign,
            };
            let pool = self.home(address).filter(|pool| wanted && is_open(pool))?;
            let (addresses, missing) = self.offer(pool, request);
            let standing = missing.map_or(Standing::Served, Standing::Lacking);
            (missing.is_none() || request.one_will_do)
                .then(|| self.grant(pool, addresses, standing))
        })
    }

    /// The first pool with every family wanted; else, if one will do, the first with the primary
    /// family; else the first with the other.
    fn draw(
        &mut self,
        pools: impl IntoIterator<Item = &'a Pool>,
        request: &Request,
        refusals: &mut Vec<(&'a String, Refusal)>,
    ) -> Option<Decision> {
        let mut partial = Vec::new();
        for pool in pools {
            let allowed = self.admission(pool).and_then(|()| {
                (pool.auto_assign || request.pool.is_some()).then_some(()).ok_or(Refusal::Manual)
            });
            if let Err(refusal) = allowed {
                refusals.push((&pool.name, refusal));
                continue;
            }
            match self.offer(pool, request) {
                (addresses, None) => return Some(self.grant(pool, addresses, Standing::Served)),
                (addresses, Some(missing)) if request.one_will_do && !addresses.is_empty() => {
                    partial.push((pool, addresses, missing));
                }
                (_, Some(_)) => refusals.push((&pool.name, shortage(pool, request))),
            }
        }
        let (pool, addresses, missing) =
            partial.into_iter().min_by_key(|(_, _, missing)| *missing == request.families[0])?;
        Some(self.grant(pool, addresses, Standing::Lacking(missing)))
    }

    /// What a pool can give, IPv4 first, and a family that it cannot.
    pub(super) fn offer(
        &mut self,
        pool: &Pool,
        request: &Request,
    ) -> (Vec<IpAddr>, Option<Family>) {
        let (mut addresses, mut missing) = (Vec::new(), None);
        let tenant = (self.service.key.namespace(), &self.service.tenancy);
        for family in Family::ALL.into_iter().filter(|family| request.families.contains(family)) {
            let fits = |address: &IpAddr| Family::of(*address) == family && pool.contains(*address);
            let own = self.own().map(|(it, _)| it).filter(fits).find(|it| self.may_have(*it));
            let open =
                || self.planner.ledger.first_open(pool, family, tenant, |it| self.may_have(it));
            match own.or_else(open) {
                Some(address) => addresses.push(address),
                None if pool.has(family) => {
                    self.wait_for(pool, family);
                    missing = missing.or(Some(family));
                }
                None => missing = missing.or(Some(family)),
            }
        }
        (addresses, missing)
    }

    fn wait_for(&mut self, pool: &Pool, family: Family) {
        let pool = Arc::<str>::from(pool.name.as_str());
        for namespace in [None, Some(self.service.key.namespace().into())] {
            self.wants.push(Want::Free(pool.clone(), family, namespace));
        }
        if let Some(Sharing { circle, ports }) = self.service.tenancy.sharing() {
            let room = Room { pool, family, circle: circle.clone() };
            self.wants.push(Want::Room(room, ports.first().copied().unwrap_or_default()));
        }
        let wishes = self.service.wishes().filter(|address| Family::of(*address) == family);
        self.wants.extend(wishes.map(Want::Address));
    }

    /// Addresses that it holds keep their places in the list.
    fn grant(&mut self, pool: &Pool, mut addresses: Vec<IpAddr>, standing: Standing) -> Decision {
        let status = &self.service.status.addresses;
        addresses.sort_by_key(|new| status.iter().position(|old| old == new).unwrap_or(usize::MAX));
        self.wants.retain(|want| match want {
            _ if standing == Standing::Served => false,
            Want::Free(name, ..) | Want::Room(Room { pool: name, .. }, _) => **name == pool.name,
            Want::Address(_) | Want::Sharer(..) => true,
        });
        Decision::new(addresses, Some(&pool.name), standing)
    }

    fn keep_despite(&self, obstacle: Obstacle) -> Decision {
        let pool = self.held.iter().find_map(|address| self.home(*address));
        let mut kept = self.held.clone();
        kept.retain(|address| pool.is_some_and(|pool| pool.contains(*address)));
        if let Ok(request) = &self.needs.request
            && !kept.is_empty()
            && swap::is_deadlocked(self.planner, self.entry)
        {
            kept.retain(|address| request.allows(*address, &self.planner.config));
        }
        let pool = pool.filter(|_| !kept.is_empty()).map(|pool| pool.name.as_str());
        Decision::new(kept, pool, Standing::Blocked(obstacle.into()))
    }

    /// Why the configuration no longer allows the addresses that it holds.
    fn stray(&self) -> Option<Loss> {
        let config = &self.planner.config;
        if let Some(outside) = self.held.iter().find(|held| config.pool_of(**held).is_none()) {
            return Some(Loss::OutsidePools(*outside));
        }
        let Some(pool) = config.pool_of_all(&self.held) else {
            return self.held.first().map(|_| Loss::TwoPools);
        };
        if self.admission(pool).is_err() {
            return Some(Loss::NotAdmitted(pool.name.clone()));
        }
        let named = self.needs.request.as_ref().ok()?.pool.as_ref()?;
        let came_from_it = || self.entry.pool().as_deref() == Some(named);
        (*named != pool.name && came_from_it() && config.pool(named).is_some())
            .then(|| Loss::LeftPool(named.clone()))
    }

    /// Whether the loss may be due to a pool whose spec is not in effect.
    fn awaits_mend(&self, loss: &Loss, origin: Option<&str>) -> bool {
        let pool = if let Loss::NotAdmitted(pool) = loss { Some(pool.as_str()) } else { origin };
        pool.is_some_and(|pool| self.is_invalid(pool))
    }

    fn asks_to_move(&self) -> bool {
        self.needs.request.as_ref().is_ok_and(|request| {
            request.addresses.iter().any(|address| !self.holds(*address))
                || request.pool.is_some() && request.pool.as_deref() != self.entry.pool().as_deref()
        })
    }

    fn contest(&self) -> Option<Loss> {
        let mut addresses = self.service.status.addresses.iter().copied();
        let address = addresses.find(|address| self.hold(*address) == Some(Hold::Contested))?;
        let occupants = self.planner.ledger.occupants(address);
        let own = occupants.get(&self.service.key)?;
        let (holder, clash) = occupants.first_clash(&own.tenant, |other, clash| {
            other.hold == Hold::Rightful && own.excludes(other, clash)
        })?;
        Some(Loss::Contested(address, Other::new(holder, &self.service.key), clash))
    }

    /// What it is to get back, less what would cost it another address of its own.
    fn lost(&self) -> impl Iterator<Item = IpAddr> {
        let is_worth_it = |lost: &&Lost| {
            let kept = lost.beside.filter(|it| self.holds(*it)).and_then(|it| self.home(it));
            kept.is_none_or(|pool| pool.contains(lost.address))
        };
        let lost = self.displacement.into_iter().flat_map(|displacement| &displacement.lost);
        lost.filter(is_worth_it).map(|lost| lost.address)
    }

    /// The addresses that it would rather have than any other, the dearest first, each with
    /// whether the allocator knows that it had or was promised it.
    fn own(&self) -> impl Iterator<Item = (IpAddr, bool)> {
        let is_proven = self.displacement.is_some_and(|it| it.cause != Cause::Restored);
        let promised = self.entry.decision.iter().flat_map(|decision| &decision.addresses);
        let current = self.held.iter().chain(promised).map(|address| (*address, true));
        let hints = self.service.status.notes.hints().map(|address| (address, false));
        self.lost().map(move |address| (address, is_proven)).chain(current).chain(hints)
    }

    /// The pool of an address, if the Service may have that address from it.
    fn home(&self, address: IpAddr) -> Option<&'a Pool> {
        let pool = self.planner.config.pool_of(address)?;
        (self.admission(pool).is_ok() && self.may_have(address)).then_some(pool)
    }

    fn hold(&self, address: IpAddr) -> Option<Hold> {
        Some(self.planner.ledger.occupants(address).get(&self.service.key)?.hold)
    }

    /// Whether a pool that admits it has the address.
    pub(super) fn is_admitted_to(&self, address: IpAddr) -> bool {
        self.planner.config.pool_of(address).is_some_and(|pool| self.admission(pool).is_ok())
    }

    fn admission(&self, pool: &Pool) -> Result<(), Refusal> {
        self.planner.admission(pool, &self.service.key, &self.needs.labels)
    }

    fn is_invalid(&self, pool: &str) -> bool {
        self.planner.invalid.contains(pool)
    }
}

/// Why a pool's offer does not do. It leaves out what changes as other Services come and go.
fn shortage(pool: &Pool, request: &Request) -> Refusal {
    let (present, absent): (Vec<_>, Vec<_>) = request.families.iter().partition(|f| pool.has(**f));
    match (&present[..], &absent[..]) {
        ([family], []) => Refusal::Full(*family),
        ([family, ..], _) if request.one_will_do => Refusal::Full(*family),
        (_, [family, ..]) => Refusal::NoFamily(*family),
        _ => Refusal::NoPair,
    }
}

fn refused(mut refusals: Vec<(&String, Refusal)>, has_closed: bool) -> Obstacle {
    refusals.sort_by_key(|(_, refusal)| *refusal);
    let named = refusals.iter().take(MAX_POOLS_NAMED);
    Obstacle::Refused {
        pools: named.map(|(name, refusal)| ((*name).clone(), *refusal)).collect(),
        more: refusals.len().saturating_sub(MAX_POOLS_NAMED),
        has_closed,
    }
}

const MAX_POOLS_NAMED: usize = 6;
