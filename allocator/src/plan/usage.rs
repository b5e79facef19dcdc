//! What a pool's status says of its addresses, and what a new leader takes from that.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use lodestone_crds::address::number;
use lodestone_crds::kinds::{Usage, Withheld};
use lodestone_crds::{AddressRange, Family, Key, Pool};

use super::ledger::Ledger;
use super::occupants::{Hold, Occupants};
use super::{Planner, Tenancy, Use};
use crate::dependencies::Dependency;

/// Why addresses are withheld, and a namespace. The least is listed first.
type Cause<'a> = (Option<Skip>, Option<&'a str>);

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Skip {
    Dependency(Dependency),
    Node,
    Use(Use),
}

impl Planner {
    pub(crate) fn usage(&self, pool: &Pool) -> Usage {
        let ledger = &self.ledger;
        let is_held = |address: &IpAddr| ledger.occupants(*address).holder().is_some();
        let held = || within(pool, &ledger.occupied).filter(is_held);
        let [v4, v6] = Family::ALL.map(|family| count(held(), family));
        let mut usage = pool.usage(v4, v6);

        let depended_on = ledger.dependencies.keys().map(|(address, _)| *address);
        let named = depended_on.filter(|it| pool.contains(*it)).chain(within(pool, &ledger.claims));
        let skipped: BTreeMap<IpAddr, Cause> = named
            .filter(|it| !is_held(it))
            .filter_map(|it| Some((it, skip(ledger, it)?)))
            .collect();
        usage.available_ipv4 -= count(skipped.keys().copied(), Family::V4);
        usage.available_ipv6 -= count(skipped.keys().copied(), Family::V6);
        usage.skipped = list(skipped.into_iter());
        usage.freed = list(
            within(pool, &ledger.freed)
                .map(|it| (it, (None, ledger.freed[&it].namespace.as_deref()))),
        );
        usage
    }

    /// The addresses whose holders may not all keep them, each with those holders.
    pub(crate) fn duplicates(&self) -> BTreeMap<IpAddr, Vec<Key>> {
        let wrong = self.ledger.occupied.iter().filter(|(_, occupants)| {
            // Other load balancers have rules of their own for sharing.
            let has = |is_foreign| {
                occupants
                    .all()
                    .iter()
                    .any(|it| (it.tenant.tenancy == Tenancy::Foreign) == is_foreign)
            };
            occupants.all().iter().any(|it| it.hold == Hold::Contested) || has(true) && has(false)
        });
        let holders = |occupants: &Occupants| {
            Vec::from_iter(BTreeSet::from_iter(
                occupants.all().iter().map(|it| it.service().clone()),
            ))
        };
        wrong.map(|(address, occupants)| (*address, holders(occupants))).collect()
    }

    /// Starts the delay again for the addresses that the previous leader listed as freed.
    pub(crate) fn recall(&mut self, usage: &Usage) {
        for Withheld { addresses, namespace, .. } in &usage.freed {
            let Ok(range) = addresses.parse::<AddressRange>() else { continue };
            for number in range.numbers().take(MOST_RECALLED) {
                self.ledger.free(range.family().address(number), namespace.as_deref());
            }
        }
    }
}

fn skip(ledger: &Ledger, address: IpAddr) -> Option<Cause<'_>> {
    match ledger.protection(address) {
        // There may be more of these than the list has room for.
        Some(Dependency::Node) => Some((Some(Skip::Node), None)),
        Some(other) => Some((Some(Skip::Dependency(other)), None)),
        None => {
            let (service, claim) = ledger.claims(address).find(|(_, claim)| claim.is_admitted)?;
            Some((Some(Skip::Use(claim.use_)), Some(service.namespace())))
        }
    }
}

fn within<T>(pool: &Pool, map: &BTreeMap<IpAddr, T>) -> impl Iterator<Item = IpAddr> {
    let entries = pool.entries().iter().flat_map(|entry| map.range(entry.first()..=entry.last()));
    entries.map(|(address, _)| *address).filter(|address| pool.contains(*address))
}

fn count(addresses: impl Iterator<Item = IpAddr>, family: Family) -> i64 {
    addresses.filter(|address| Family::of(*address) == family).count() as i64
}

/// Joins neighbours of one cause into ranges.
fn list<'a>(addresses: impl Iterator<Item = (IpAddr, Cause<'a>)>) -> Vec<Withheld> {
    let mut sorted = Vec::from_iter(addresses.map(|(address, cause)| (cause, address)));
    sorted.sort();
    let runs = sorted.chunk_by(|(cause, a), (other, b)| {
        (cause, Family::of(*a)) == (other, Family::of(*b)) && number(*b) - number(*a) == 1
    });
    let entries = runs.filter_map(|run| {
        let (((skip, namespace), first), (_, last)) = (run.first()?, run.last()?);
        Some(Withheld {
            addresses: AddressRange::new(*first, *last).ok()?.to_string(),
            reason: skip.map(|skip| match skip {
                Skip::Dependency(dependency) => format!("{dependency:?}"),
                Skip::Node => "Node".into(),
                Skip::Use(Use::ExternalIp) => "ExternalIP".into(),
                Skip::Use(Use::NodePort) => "NodePort".into(),
            }),
            namespace: namespace.map(String::from),
        })
    });
    entries.take(Usage::MOST_LISTED).collect()
}

/// More than any leader frees in one range, and few enough that an edited status does no harm.
const MOST_RECALLED: usize = 1 << 16;
