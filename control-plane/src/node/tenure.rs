//! The addresses in this node's kernel: when each is added, renewed and removed.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::net::IpAddr;
use std::time::{Duration, Instant};

use lodestone_host::Lease;

use super::Request;

#[derive(Default)]
pub(super) struct Tenure {
    /// Each with when it is next renewed.
    leases: BTreeMap<IpAddr, (Lease, Instant)>,
    /// The addresses of which nothing is left here, not even from an earlier process.
    cleared: BTreeSet<IpAddr>,
    requests: VecDeque<Request>,
}

impl Tenure {
    pub(super) fn hold(&mut self, address: IpAddr, link: Option<u32>, now: Instant) {
        let Some(new) = lease(address, link) else { return };
        self.cleared.remove(&address);
        let old = self.leases.insert(address, (new, now + RENEWAL_PERIOD)).map(|(old, _)| old);
        self.requests.extend(old.filter(|&old| old != new).map(Request::End));
        self.requests.push_back(Request::Renew(new));
        // A tickle does not help those: an IPv6 socket keeps its route to the old holder.
        self.requests.extend(old.is_none().then_some(Request::ResetTo(address)));
    }

    /// A reset can be sent only while the address is here.
    pub(super) fn let_go(&mut self, address: IpAddr) {
        if let Some((lease, _)) = self.leases.remove(&address) {
            self.clear(lease);
        }
    }

    /// A process that was killed or had no successor may have left the address, or connections.
    pub(super) fn handle_other_holder(&mut self, address: IpAddr, link: Option<u32>) {
        let is_left = !self.cleared.contains(&address) && !self.leases.contains_key(&address);
        if let Some(lease) = lease(address, link).filter(|_| is_left) {
            // If the address has gone no reset can leave, and the holder may not know these clients.
            self.requests.push_back(Request::TickleAt(address));
            self.clear(lease);
        }
    }

    /// With no successor the connections stay, for the address may soon be back.
    pub(super) fn end_all(&mut self) {
        let leases = std::mem::take(&mut self.leases);
        self.requests.extend(leases.into_values().map(|(lease, _)| Request::End(lease)));
    }

    /// Restores what something else has removed.
    pub(super) fn handle_local(&mut self, local: &BTreeSet<IpAddr>, now: Instant) {
        for (_, (_, due)) in self.leases.iter_mut().filter(|it| !local.contains(it.0)) {
            *due = now;
        }
    }

    pub(super) fn handle_timeout(&mut self, now: Instant) {
        for (lease, due) in self.leases.values_mut().filter(|(_, due)| *due <= now) {
            *due = now + RENEWAL_PERIOD;
            self.requests.push_back(Request::Renew(*lease));
        }
    }

    pub(super) fn poll_request(&mut self) -> Option<Request> {
        self.requests.pop_front()
    }

    pub(super) fn poll_timeout(&self) -> Option<Instant> {
        self.leases.values().map(|&(_, due)| due).min()
    }

    pub(super) fn addresses(&self) -> impl Iterator<Item = IpAddr> {
        self.leases.keys().copied()
    }

    pub(super) fn is_holder(&self) -> bool {
        !self.leases.is_empty()
    }

    fn clear(&mut self, lease: Lease) {
        self.cleared.insert(lease.address);
        self.requests.extend([Request::ResetAt(lease.address), Request::End(lease)]);
    }
}

/// A kubelet takes the first address of its interface for the node's own, deprecated or not. Linux
/// lists a new IPv4 address last, but a new IPv6 address first. So that one goes on the loopback
/// interface, and the responder answers for it.
fn lease(address: IpAddr, link: Option<u32>) -> Option<Lease> {
    Some(Lease { address, link: if address.is_ipv4() { link? } else { LOOPBACK } })
}

/// Its index in every network namespace.
const LOOPBACK: u32 = 1;
const RENEWAL_PERIOD: Duration = Duration::from_secs(1);
