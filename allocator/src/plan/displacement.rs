//! What a Service is to get back, once a decision has been carried out.

use std::net::IpAddr;

use lodestone_crds::Family;

use super::Decision;
use super::policy::Case;
use crate::history::{Cause, Displacement, Lost, MOST_REMEMBERED, whole_second};

impl Case<'_> {
    /// `is_forced` says that the configuration takes an address from it, and `is_asked` that its
    /// own request moves it.
    pub(super) fn displace(
        &self,
        decision: &Decision,
        is_forced: bool,
        is_asked: bool,
    ) -> Option<Displacement> {
        let (old, new) = (&*self.service.status.addresses, &*decision.addresses);
        let is_pinned = self.service.request().is_some_and(|it| !it.addresses.is_empty());
        if is_pinned && decision.is_served() || is_asked && !old.is_empty() {
            return None;
        }
        if old == new {
            return self
                .displacement
                .and_then(|displacement| self.without_the_hopeless(displacement));
        }
        let at = whole_second(self.planner.clock);
        let beside = old.iter().copied().find(|address| new.contains(address));
        let lose =
            |address| Lost { address, since: self.service.granted(address), until: at, beside };
        let losing = old.iter().copied().filter(|address| !new.contains(address)).map(lose);
        let earlier =
            |cause| self.displacement.filter(|it| it.cause == cause).map(|it| it.lost.clone());
        let (cause, lost) = if is_forced || earlier(Cause::PoolLost).is_some() {
            let rightful = losing.filter(|lost| self.holds(lost.address));
            (
                Cause::PoolLost,
                earlier(Cause::PoolLost).into_iter().flatten().chain(rightful).collect(),
            )
        } else if new.is_empty() {
            (Cause::Waiting, losing.collect())
        } else {
            let stranded = || self.stranded(new).map(lose).collect();
            (Cause::Restored, earlier(Cause::Restored).unwrap_or_else(stranded))
        };
        let mut lost = still_missed(lost, new);
        // The oldest is its own, and the latest has just worked.
        while lost.len() > MOST_REMEMBERED {
            lost.remove(MOST_REMEMBERED / 2);
        }
        (!lost.is_empty()).then_some(Displacement { cause, at, lost })
    }

    /// A Service may wait for ever, but not with a claim on what has long been another's.
    fn without_the_hopeless(&self, displacement: &Displacement) -> Option<Displacement> {
        let mut displacement = displacement.clone();
        if displacement.end() <= self.planner.clock {
            displacement
                .lost
                .retain(|it| self.planner.ledger.occupants(it.address).holder().is_none());
        }
        Some(displacement).filter(|it| !it.lost.is_empty())
    }

    /// The addresses in a new Service's annotations whose pool may be yet to be restored.
    fn stranded(&self, given: &[IpAddr]) -> impl Iterator<Item = IpAddr> {
        let status = &self.service.status;
        let is_new = status.addresses.is_empty() && self.displacement.is_none();
        let is_home = status.notes.hints().any(|hint| given.contains(&hint));
        status.notes.hints().filter(move |it| is_new && !is_home && !self.is_admitted_to(*it))
    }
}

/// Getting an address back ends the wish for it, and for the later ones of its family.
fn still_missed(mut lost: Vec<Lost>, held: &[IpAddr]) -> Vec<Lost> {
    while let Some(position) = lost.iter().position(|it| held.contains(&it.address)) {
        let regained = lost[position].address;
        let is_rival = |it: &mut Lost| Family::of(it.address) == Family::of(regained);
        lost.extract_if(position.., is_rival).for_each(drop);
        for other in lost.iter_mut().filter(|it| Family::of(it.address) != Family::of(regained)) {
            other.beside = Some(regained);
        }
    }
    lost
}
