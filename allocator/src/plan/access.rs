//! Whether a Service may be given an address of a pool that admits it.

use std::net::IpAddr;

use super::decision::IN_USE;
use super::policy::Case;
use super::{Clash, Obstacle, Other, Use};
use crate::history::{Cause, Lost};

/// What keeps a Service from an address.
#[derive(Debug, PartialEq)]
pub(super) enum Bar {
    Obstacle(Obstacle),
    /// Another namespace is on it, and the Service does not request it.
    NotRequested,
    /// It is on its way to another namespace, which has to be the first holder.
    Promised,
}

impl Case<'_> {
    pub(super) fn may_have(&self, address: IpAddr) -> bool {
        self.bar(address).is_none()
    }

    pub(super) fn bar(&self, address: IpAddr) -> Option<Bar> {
        if self.holds(address) {
            return None;
        }
        let (ledger, key) = (&self.planner.ledger, &self.service.key);
        if let Some(dependency) = ledger.protection(address) {
            return Some(Bar::Obstacle(Obstacle::Protected(address, dependency)));
        }
        let (occupants, tenant) =
            (ledger.occupants(address), self.planner.tenant(self.service, address));
        if let Some((holder, clash)) = occupants.first_clash(&tenant, |_, _| true) {
            // One that waits only for a port keeps its place among those who do.
            let is_deleted = !matches!(clash, Clash::Port(..))
                && self.planner.entry(holder).is_some_and(|it| it.service.is_deleted);
            let holder = Other::new(holder, key);
            return Some(Bar::Obstacle(match is_deleted {
                true => Obstacle::Lingering(address, holder),
                false => Obstacle::Taken { address, holder, clash },
            }));
        }
        let has_strangers = occupants.has_other_than(key.namespace());
        if has_strangers && !self.service.requests(address) {
            return Some(Bar::NotRequested);
        }
        if occupants.holder().is_some() {
            return None;
        }
        let obstacle = self.delay(address).or_else(|| self.claim(address));
        obstacle.map(Bar::Obstacle).or(has_strangers.then_some(Bar::Promised))
    }

    /// The requested addresses, if its condition says that it waits for them and nothing is in its way.
    pub(super) fn windfall(&self) -> Vec<IpAddr> {
        let request = self.service.request().filter(|_| self.has_waited());
        let addresses = request.map(|request| request.addresses.clone()).unwrap_or_default();
        if addresses.iter().all(|address| self.may_have(*address)) { addresses } else { Vec::new() }
    }

    /// Whether its stored condition says that it waits for a requested address.
    fn has_waited(&self) -> bool {
        self.service.status.condition.as_ref().is_some_and(|it| it.reason == IN_USE)
    }

    fn delay(&self, address: IpAddr) -> Option<Obstacle> {
        let is_for_it = match &self.planner.ledger.freed.get(&address)?.namespace {
            Some(namespace) => **namespace == *self.service.key.namespace(),
            None => self.asks_for(address) && !self.has_waited(),
        };
        // Sharers that are put out together leave one after the other.
        let has_just_left = self.displaced_from(address).is_some_and(|lost| {
            self.planner.clock.duration_since(lost.until).unsigned_abs()
                < self.planner.release_delay
        });
        (!is_for_it && !has_just_left).then_some(Obstacle::Freed(address))
    }

    /// A claim from another namespace does not keep an address from the Service that had it.
    fn claim(&self, address: IpAddr) -> Option<Obstacle> {
        let (ledger, key) = (&self.planner.ledger, &self.service.key);
        let last_user = ledger.freed.get(&address).and_then(|freed| freed.namespace.as_deref());
        let is_back = last_user == Some(key.namespace()) && self.asks_for(address);
        let was_displaced = self.displaced_from(address).is_some();
        let (claimant, claim) = ledger.claims(address).find(|(claimant, claim)| {
            let is_stranger = claimant.namespace() != key.namespace();
            // The annotation reserved nothing while the address was held, in whichever namespace.
            let yields = (is_back || was_displaced) && (is_stranger || claim.use_ == Use::NodePort);
            claim.is_admitted
                && *claimant != key
                && !yields
                && !claim.is_partner_of(&self.service.tenancy)
        })?;
        Some(Obstacle::Claimed(address, Other::new(claimant, key), claim.use_))
    }

    fn asks_for(&self, address: IpAddr) -> bool {
        self.service.requests(address) || self.service.wishes().any(|wish| wish == address)
    }

    fn displaced_from(&self, address: IpAddr) -> Option<&Lost> {
        let displacement = self.displacement.filter(|it| it.cause == Cause::PoolLost)?;
        displacement.lost.iter().find(|lost| lost.address == address)
    }
}
