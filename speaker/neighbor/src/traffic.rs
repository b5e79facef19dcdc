//! Packets counted by address.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

/// The counts of an address exist only while this node answers for it. Clones share them.
#[derive(Clone, Debug, Default)]
pub struct Traffic(Arc<Mutex<BTreeMap<IpAddr, [u64; 4]>>>);

#[derive(Clone, Copy, Debug)]
pub enum Count {
    Requests,
    Responses,
    Announcements,
    Conflicts,
}

impl Traffic {
    pub fn counts(&self, count: Count) -> Vec<(IpAddr, u64)> {
        self.lock().iter().map(|(&address, counts)| (address, counts[count as usize])).collect()
    }

    pub(crate) fn add(&self, address: IpAddr, count: Count) {
        self.lock().entry(address).or_default()[count as usize] += 1;
    }

    pub(crate) fn forget(&self, address: IpAddr) {
        self.lock().remove(&address);
    }

    fn lock(&self) -> MutexGuard<'_, BTreeMap<IpAddr, [u64; 4]>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
