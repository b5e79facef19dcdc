//! The status that a decision calls for.

use std::net::IpAddr;

use jiff::{SignedDuration, Timestamp};
use lodestone_crds::names::condition;
use lodestone_crds::service::Handler;
use lodestone_crds::{Condition, Grant, Grants};
use serde_json::json;

use crate::history::{MOST_REMEMBERED, whole_second};
use crate::plan::{Decision, Entry, Planner, Warning};
use crate::service::{Role, Service};
use crate::status::{Notes, Status};

/// The status that a Service should have, unless it has it already.
pub(crate) fn change(planner: &Planner, entry: &Entry, now: Timestamp) -> Option<Status> {
    let Entry { service, decision, .. } = entry;
    let old = &service.status;
    let new = match (&service.role, decision) {
        (Role::Served(_), Some(decision)) => decided(planner, entry, decision, now),
        (Role::Other { is_ours }, _) => {
            let mut new = if old.is_marked() { unmarked(old) } else { old.clone() };
            if *is_ours {
                new.at_risk = at_risk(old, &planner.warnings(service, &[]), now);
            }
            new
        }
        _ => return None,
    };
    (new != *old).then_some(new)
}

/// A status that differs from the Service's in nothing that matters. Writing it moves the
/// resourceVersion, which a write that changed nothing would not.
pub(super) fn touch(service: &Service, now: Timestamp) -> Status {
    let old = &service.status;
    let condition = match old.condition.clone() {
        Some(old) => {
            let later = old.last_transition_time.checked_add(SignedDuration::from_secs(1));
            Condition { last_transition_time: later.unwrap_or(now), ..old }
        }
        None => {
            let message = "The allocator is about to serve the Service.";
            Condition::new(condition::ALLOCATED, false, "Pending", message, now)
        }
    };
    let grants =
        old.addresses.iter().map(|&address| Grant { address, since: service.granted(address) });
    let is_agreed = old.grants.as_ref().is_some_and(|grants| grants.is_agreed);
    let grants =
        (!old.addresses.is_empty()).then(|| Grants { grants: grants.collect(), is_agreed });
    Status { condition: Some(condition), grants: grants.map(Box::new), ..old.clone() }
}

/// Kubernetes itself clears the addresses of a Service that stops being a LoadBalancer.
fn unmarked(old: &Status) -> Status {
    Status {
        notes: Notes::default(),
        condition: None,
        grants: None,
        displacement: None,
        kept: None,
        at_risk: None,
        ..old.clone()
    }
}

fn decided(planner: &Planner, entry: &Entry, decision: &Decision, now: Timestamp) -> Status {
    let (service, addresses) = (&entry.service, &decision.addresses);
    let old = &service.status;
    let (holds, message) = (decision.is_served(), decision.to_string());
    let mut allocated =
        Condition::new(condition::ALLOCATED, holds, decision.reason(), message, now);
    if addresses.iter().all(|address| old.addresses.contains(address)) {
        allocated = allocated.since(old.condition.as_slice());
    }
    let kept = planner.excerpt(entry, decision).map(|excerpt| {
        let since = old.kept.as_ref().map_or(now, |old| old.last_transition_time);
        Condition::new(condition::KEPT, true, "OutsidePools", json!(excerpt).to_string(), since)
    });
    let is_edge = service.needs().is_some_and(|needs| needs.handler == Handler::Edge);
    let mut new = Status {
        addresses: addresses.as_slice().into(),
        proxied: Some(is_edge && !addresses.is_empty()),
        notes: notes(old, decision),
        grants: grants(planner, service, decision, &allocated, now).map(Box::new),
        condition: Some(allocated),
        displacement: decision.displacement.clone(),
        kept: kept.map(Box::new),
        at_risk: at_risk(old, &decision.warnings, now),
        ..old.clone()
    };
    new.fit_notes();
    new
}

/// `None` where the time of `allocated` says it all.
fn grants(
    planner: &Planner,
    service: &Service,
    decision: &Decision,
    allocated: &Condition,
    now: Timestamp,
) -> Option<Grants> {
    let shares = service.tenancy.sharing().is_some();
    // An address that was there before any allocator has no time that matters, unless it is shared.
    let has_time = shares || service.status.condition.is_some();
    let grant = |&address: &IpAddr| {
        let is_old = has_time && service.status.addresses.contains(&address);
        let since = match shares {
            _ if is_old => service.granted(address),
            true => planner.next_grant(address, now),
            false => whole_second(now),
        };
        Grant { address, since }
    };
    let grants: Vec<Grant> = decision.addresses.iter().map(grant).collect();
    let is_needed = grants.iter().any(|it| shares || it.since != allocated.last_transition_time);
    let is_agreed = shares && planner.is_agreed(service, &decision.addresses);
    is_needed.then_some(Grants { grants, is_agreed })
}

fn notes(old: &Status, decision: &Decision) -> Notes {
    let new = &decision.addresses;
    let mut previous = old.notes.previous.to_vec();
    if **new != *old.addresses {
        let lost = decision.displacement.iter().flat_map(|it| it.addresses());
        let earlier =
            old.notes.previous.iter().copied().filter(|_| decision.displacement.is_some());
        previous.clear();
        for address in lost.chain(earlier).filter(|address| !new.contains(address)) {
            if !previous.contains(&address) && previous.len() < MOST_REMEMBERED {
                previous.push(address);
            }
        }
    }
    let held = new.iter().copied().take(MOST_REMEMBERED);
    let addresses = if new.is_empty() { old.notes.addresses.clone() } else { held.collect() };
    Notes { pool: decision.pool.clone(), addresses, previous: previous.into() }
}

fn at_risk(old: &Status, warnings: &[Warning], now: Timestamp) -> Option<Box<Condition>> {
    warnings.first()?;
    let (reasons, messages): (Vec<_>, Vec<_>) =
        warnings.iter().map(|warning| (warning.reason(), warning.to_string())).unzip();
    let since = old.at_risk.as_ref().map_or(now, |old| old.last_transition_time);
    let (reason, message) = (reasons.join(","), messages.join(" "));
    Some(Box::new(Condition::new(condition::ADDRESS_AT_RISK, true, &reason, message, since)))
}
