//! Addresses that several Services hold and may not share.

use crate::ctl::output::some_of;
use crate::ctl::site::Inventory;

pub(super) fn duplicates(inventory: &Inventory) -> impl Iterator<Item = String> {
    inventory.snapshot().duplicates().into_iter().map(|(address, holders)| {
        format!(
            "The address {address} is held by {}, which may not all share it; the allocator moves \
             the later holders, so check that it runs",
            some_of(holders.into_iter())
        )
    })
}
