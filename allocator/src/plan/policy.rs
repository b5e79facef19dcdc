//! Chooses the addresses of one Service.

use std::net::IpAddr;

use lodestone_crds::{Family, Labels, Pool};

use super::ledger::Hold;
use super::queue::{Precedence, Want};
use super::{Decision, Entry, Loss, Obstacle, Planner, Refusal, Standing, swap};
use crate::service::{Needs, Request, Service};

/// One Service's view of the pools and the ledger.
pub(super) struct Case<'a> {
    planner: &'a Planner,
    entry: &'a Entry,
    service: &'a Service,
    needs: &'a Needs,
    /// The addresses in its status that work for it and that no other Service has a right to.
    held: Vec<IpAddr>,
    /// The changes that could alter the decision.
    pub wants: Vec<Want>,
}

impl<'a> Case<'a> {
    pub(super) fn new(planner: &'a Planner, entry: &'a Entry) -> Option<Self> {
        let (service, needs) = (&entry.service, entry.service.needs()?);
        // Namespaces come by another watch, and the choice of a pool is for good.
        if planner.selects_namespaces && !planner.namespaces.contains_key(service.key.namespace()) {
            return None;
        }
        let mut case = Self { planner, entry, service, needs, held: Vec::new(), wants: Vec::new() };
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

    /// `is_delayed` is whether addresses that have lost their pool may still stay.
    pub(super) fn decide(&mut self, is_delayed: bool) -> Decision {
        let stray = self.stray();
        let served = self.needs.request.as_ref().map_err(Clone::clone).and_then(|r| self.serve(r));
        let pool = self.entry.pool();
        let stays = stray.is_some() && !(served.is_ok() && self.asks_to_move());
        let mut decision = match (&stray, served) {
            _ if stays && pool.is_some_and(|pool| self.is_invalid(pool)) => {
                Decision::new(self.held.clone(), pool, Standing::Suspended)
            }
            (Some(loss), _) if stays && is_delayed => {
                Decision::new(self.held.clone(), pool, Standing::Releasing(loss.clone().into()))
            }
            (_, Ok(decision)) => decision,
            (_, Err(obstacle)) => self.keep_despite(obstacle),
        };
        let lost = self.held.iter().any(|address| !decision.addresses.contains(address));
        decision.loss = self.contest().or(stray.filter(|_| lost)).map(Box::new);
        self.add_warnings(&mut decision);
        if decision.addresses.is_empty() {
            self.wants.extend(self.service.status.previous.iter().copied().map(Want::Address));
        }
        decision
    }

    pub(super) fn precedence(&self) -> Precedence {
        let status = &self.service.status;
        let (pinned, named) = (self.needs.request.as_ref()).map_or((false, false), |request| {
            (!request.addresses.is_empty(), request.pool.is_some())
        });
        let moving = !status.addresses.is_empty() || !status.previous.is_empty();
        let returning = status.previous.iter().any(|address| self.home(*address).is_some());
        if pinned && self.is_in_the_way() {
            Precedence::MakingRoom
        } else if pinned && moving || returning {
            Precedence::MovingToAddress
        } else if named && moving {
            Precedence::MovingToPool
        } else if pinned {
            Precedence::Requesting
        } else {
            Precedence::Any
        }
    }

    fn is_in_the_way(&self) -> bool {
        let line = |address: &IpAddr| self.planner.waiters.line(&Want::Address(*address));
        self.held.iter().flat_map(line).any(|turn| turn.service != self.service.key)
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
        let pool_of = |address| config.pool_of(address).ok_or(Obstacle::OutsidePools(address));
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
        self.admission(pool).map_err(|refusal| refused(vec![(&pool.name, refusal)]))?;
        Ok(pool)
    }

    fn holds(&self, address: IpAddr) -> bool {
        self.held.contains(&address)
    }

    fn serve(&mut self, request: &Request) -> Result<Decision, Obstacle> {
        if !request.addresses.is_empty() {
            return self.serve_addresses(request);
        }
        if let Some(decision) = self.serve_where_it_was(request) {
            return Ok(decision);
        }
        let config = &self.planner.config;
        let mut refusals = Vec::new();
        if let Some(name) = &request.pool {
            return match config.pool(name) {
                Some(pool) => {
                    self.draw([pool], request, &mut refusals).ok_or_else(|| refused(refusals))
                }
                None if self.is_invalid(name) => Err(refused(vec![(name, Refusal::Invalid)])),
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
        Err(if refusals.is_empty() { Obstacle::NoPools } else { refused(refusals) })
    }

    fn serve_addresses(&mut self, request: &Request) -> Result<Decision, Obstacle> {
        let pool = self.requested(request)?;
        for &address in request.addresses.iter().filter(|address| !self.holds(**address)) {
            let Service { key, tenancy, .. } = self.service;
            let clashes = self.planner.ledger.clashes(address, key, tenancy);
            if let Some((reservation, clash)) =
                clashes.min_by_key(|(reservation, _)| &reservation.service)
            {
                self.wants.extend(request.addresses.iter().copied().map(Want::Address));
                return Err(Obstacle::Taken {
                    address,
                    holder: reservation.service.clone(),
                    clash,
                });
            }
        }
        Ok(self.grant(pool, request.addresses.clone(), Standing::Served))
    }

    /// Serves it from the pool of an address that it holds, was promised or held last.
    fn serve_where_it_was(&mut self, request: &Request) -> Option<Decision> {
        let own: Vec<IpAddr> = self.own().collect();
        own.into_iter().find_map(|address| {
            let wanted = request.families.contains(&Family::of(address));
            let named = |pool: &&Pool| request.pool.as_ref().is_none_or(|name| *name == pool.name);
            let pool = self.home(address).filter(|pool| wanted && named(pool))?;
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
        let sharing_key = self.service.tenancy.sharing_key();
        for family in Family::ALL.into_iter().filter(|family| request.families.contains(family)) {
            let fits = |address: &IpAddr| Family::of(*address) == family && pool.contains(*address);
            let own = self.own().filter(fits).find(|address| self.may_have(*address));
            let open = || {
                let key = sharing_key.map(|key| &**key);
                self.planner.ledger.first_open(pool, family, key, |address| self.may_have(address))
            };
            match own.or_else(open) {
                Some(address) => addresses.push(address),
                None if pool.has(family) => {
                    self.wants.push(Want::Free(pool.name.as_str().into(), family));
                    self.wants.extend(sharing_key.cloned().map(Want::Shared));
                    missing = missing.or(Some(family));
                }
                None => missing = missing.or(Some(family)),
            }
        }
        (addresses, missing)
    }

    /// Addresses that it holds keep their places in the list.
    fn grant(&mut self, pool: &Pool, mut addresses: Vec<IpAddr>, standing: Standing) -> Decision {
        let status = &self.service.status.addresses;
        addresses.sort_by_key(|new| status.iter().position(|old| old == new).unwrap_or(usize::MAX));
        self.wants.retain(|want| match want {
            _ if standing == Standing::Served => false,
            Want::Free(name, _) => **name == pool.name,
            Want::Address(_) | Want::Shared(_) => true,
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
        let came_from_it = self.entry.pool() == Some(named);
        (came_from_it && *named != pool.name && config.pool(named).is_some())
            .then(|| Loss::LeftPool(named.clone()))
    }

    fn asks_to_move(&self) -> bool {
        self.needs.request.as_ref().is_ok_and(|request| {
            request.addresses.iter().any(|address| !self.holds(*address))
                || request.pool.is_some() && request.pool.as_deref() != self.entry.pool()
        })
    }

    fn contest(&self) -> Option<Loss> {
        let Service { key, tenancy, status, .. } = self.service;
        let address = *status.addresses.iter().find(|a| self.hold(**a) == Some(Hold::Contested))?;
        let mut clashes = self.planner.ledger.clashes(address, key, tenancy);
        let (reservation, clash) = clashes
            .find(|(reservation, why)| reservation.hold == Hold::Rightful && why.evicts())?;
        Some(Loss::Contested(address, reservation.service.clone(), clash))
    }

    fn add_warnings(&self, decision: &mut Decision) {
        let (ledger, Service { key, tenancy, .. }) = (&self.planner.ledger, self.service);
        let addresses = decision.addresses.iter().copied();
        decision.node_address = addresses.clone().find(|address| ledger.is_node(*address));
        decision.tolerated = addresses
            .flat_map(|address| ledger.clashes(address, key, tenancy))
            .filter(|(reservation, clash)| reservation.hold == Hold::Rightful && !clash.evicts())
            .min_by_key(|(reservation, _)| &reservation.service)
            .map(|(reservation, clash)| Box::new((reservation.service.clone(), clash)));
    }

    /// The addresses that it would rather have than any other, the dearest first.
    fn own(&self) -> impl Iterator<Item = IpAddr> {
        let promised = self.entry.decision.iter().flat_map(|decision| &decision.addresses);
        self.held.iter().chain(promised).chain(&self.service.status.previous).copied()
    }

    /// The pool of an address, if the Service may have that address from it.
    fn home(&self, address: IpAddr) -> Option<&'a Pool> {
        let pool = self.planner.config.pool_of(address)?;
        (self.admission(pool).is_ok() && self.may_have(address)).then_some(pool)
    }

    pub(super) fn may_have(&self, address: IpAddr) -> bool {
        let Service { key, tenancy, .. } = self.service;
        self.holds(address) || self.planner.ledger.clashes(address, key, tenancy).next().is_none()
    }

    fn hold(&self, address: IpAddr) -> Option<Hold> {
        self.planner
            .ledger
            .reservation(address, &self.service.key)
            .map(|reservation| reservation.hold)
    }

    fn admission(&self, pool: &Pool) -> Result<(), Refusal> {
        static UNLABELLED: Labels = Labels::new();
        let namespace = self.service.key.namespace();
        let labels = self.planner.namespaces.get(namespace).unwrap_or(&UNLABELLED);
        if !pool.admits_namespace(namespace, labels) {
            return Err(Refusal::Namespace);
        }
        pool.admits_service(&self.needs.labels).then_some(()).ok_or(Refusal::Labels)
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

fn refused(mut refusals: Vec<(&String, Refusal)>) -> Obstacle {
    refusals.sort_by_key(|(_, refusal)| *refusal);
    let named = refusals.iter().take(MAX_POOLS_NAMED);
    Obstacle::Refused {
        pools: named.map(|(name, refusal)| ((*name).clone(), *refusal)).collect(),
        more: refusals.len().saturating_sub(MAX_POOLS_NAMED),
    }
}

const MAX_POOLS_NAMED: usize = 6;
