//! Addresses that several Services hold without having agreed to share them.

use lodestone_crds::Key;
use lodestone_crds::service::{assigned_addresses, is_load_balancer, sharing_key};

use crate::ctl::output::some_of;
use crate::ctl::site::{Inventory, group};

pub(super) fn duplicates(inventory: &Inventory) -> impl Iterator<Item = String> {
    let held =
        inventory.services.iter().filter(|service| is_load_balancer(service)).flat_map(|service| {
            assigned_addresses(service).into_iter().map(move |address| (address, service))
        });
    group(held).into_iter().filter_map(|(address, mut holders)| {
        holders.dedup_by_key(|service| Key::of(*service));
        let key = sharing_key(holders[0]);
        let agree = key.is_some() && holders.iter().all(|service| sharing_key(service) == key);
        // Other load balancers have rules of their own for sharing.
        let is_ours = holders.iter().any(|service| inventory.classes.handler(service).is_some());
        (holders.len() > 1 && !agree && is_ours).then(|| {
            format!(
                "The address {address} is held by {}, which have no sharing key in common; the \
                 allocator moves all but the first holder, so check that it runs",
                some_of(holders.into_iter().map(Key::of))
            )
        })
    })
}
