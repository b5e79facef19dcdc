//! The status that a decision calls for.

use jiff::{SignedDuration, Timestamp};
use lodestone_crds::Condition;
use lodestone_crds::names::condition;
use lodestone_crds::service::Handler;

use crate::plan::{Decision, Entry};
use crate::service::Role;
use crate::status::Status;

/// The status that a Service should have, unless it has it already.
pub(crate) fn change(entry: &Entry, now: Timestamp) -> Option<Status> {
    let Entry { service, decision, .. } = entry;
    let old = &service.status;
    let new = match (&service.role, decision) {
        (Role::Served(needs), Some(decision)) => decided(old, decision, needs.handler, now),
        // Kubernetes itself clears the addresses of a Service that stops being a LoadBalancer.
        (Role::Other(_), _) => Status {
            pool: None,
            previous: Vec::new(),
            condition: None,
            earlier_grant: None,
            at_risk: None,
            ..old.clone()
        },
        _ => return None,
    };
    (new != *old).then_some(new)
}

/// A status that differs from `old` in nothing that matters. Writing it moves the resourceVersion,
/// which a write that changed nothing would not.
pub(super) fn touch(old: &Status, now: Timestamp) -> Status {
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
    let earlier_grant = old.granted().filter(|_| !old.addresses.is_empty());
    Status { condition: Some(condition), earlier_grant, ..old.clone() }
}

fn decided(old: &Status, decision: &Decision, handler: Handler, now: Timestamp) -> Status {
    let addresses = &decision.addresses;
    let is_moved = *addresses != old.addresses;
    let is_grant = addresses.iter().any(|address| !old.addresses.contains(address));
    let (holds, message) = (decision.is_served(), decision.to_string());
    let mut allocated =
        Condition::new(condition::ALLOCATED, holds, decision.reason(), message, now);
    if !is_grant {
        allocated = allocated.since(old.condition.as_slice());
    }
    let granted = old.granted().filter(|_| !is_grant && !addresses.is_empty());
    let mut new = Status {
        addresses: addresses.clone(),
        proxied: handler == Handler::Edge || addresses.is_empty() || old.proxied && !is_moved,
        pool: decision.pool.clone(),
        previous: match (&addresses[..], &old.addresses[..]) {
            ([], []) => old.previous.clone(),
            ([], held) => held.iter().copied().take(2).collect(),
            _ => Vec::new(),
        },
        earlier_grant: granted.filter(|time| *time != allocated.last_transition_time),
        condition: Some(allocated),
        at_risk: at_risk(old, decision, now).map(Box::new),
        ..old.clone()
    };
    // The address matters more than the notes about it.
    if !new.annotations_fit() {
        (new.pool, new.previous) = (None, Vec::new());
    }
    new
}

fn at_risk(old: &Status, decision: &Decision, now: Timestamp) -> Option<Condition> {
    let (reasons, warnings): (Vec<_>, Vec<_>) = decision.risks().unzip();
    reasons.first()?;
    let since = old.at_risk.as_ref().map_or(now, |old| old.last_transition_time);
    let (reason, message) = (reasons.join(","), warnings.join(" "));
    Some(Condition::new(condition::ADDRESS_AT_RISK, true, &reason, message, since))
}
