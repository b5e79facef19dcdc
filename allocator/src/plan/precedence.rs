//! A Service's place in line.

use std::net::IpAddr;

use super::policy::Case;
use super::queue::{Precedence, Turn, Want};
use crate::history::Cause;
use crate::service::Service;

impl Case<'_> {
    /// Only what the allocator itself recorded can move a Service up the line.
    pub(super) fn turn(&self) -> Turn {
        let Service { key, created, status, .. } = self.service;
        let request = self.service.request();
        let pinned = request.is_some_and(|request| !request.addresses.is_empty());
        let named = request.is_some_and(|request| request.pool.is_some());
        let record = self.displacement.filter(|it| it.cause != Cause::Restored);
        let moving = !status.addresses.is_empty() || record.is_some();
        let returning = record.iter().flat_map(|it| &it.lost).find(|lost| {
            request.is_some_and(|request| request.allows(lost.address, &self.planner.config))
                && self.is_admitted_to(lost.address)
        });
        let was_displaced = record.is_some_and(|it| it.cause == Cause::PoolLost);
        let (precedence, since) = match returning {
            Some(lost) if was_displaced => (Precedence::Returning, lost.since),
            _ if pinned && self.is_in_the_way() => (Precedence::MakingRoom, *created),
            Some(_) => (Precedence::MovingToAddress, *created),
            None if pinned && moving => (Precedence::MovingToAddress, *created),
            None if named && moving => (Precedence::MovingToPool, *created),
            None if pinned => (Precedence::Requesting, *created),
            None => (Precedence::Any, *created),
        };
        Turn { precedence, since, service: key.clone() }
    }

    /// Whether it holds an address that another Service of its namespace waits for.
    fn is_in_the_way(&self) -> bool {
        let key = &self.service.key;
        let line = |address: &IpAddr| self.planner.waiters.line(&Want::Address(*address));
        let mut waiters = self.held.iter().flat_map(line).map(|turn| &turn.service);
        waiters.any(|waiter| waiter != key && waiter.namespace() == key.namespace())
    }
}
