//! The events that a change of status deserves.

use lodestone_crds::ignored::Ignored;
use lodestone_runtime::Severity::{self, Normal, Warning};

use crate::plan::{self, Decision, Entry, Obstacle, Planner, Standing};
use crate::service::Service;
use crate::status::Status;

/// An event on a Service.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Notice {
    pub severity: Severity,
    pub reason: &'static str,
    pub message: String,
}

/// The events for taking a Service from its status to `new`. A state that merely goes on
/// has none, even across a restart.
pub(super) fn of_change(planner: &Planner, entry: &Entry, new: &Status) -> Vec<Notice> {
    let Entry { service, decision, .. } = entry;
    let known = service.status.at_risk.iter().flat_map(|at_risk| at_risk.reason.split(','));
    let is_known = |warning: &plan::Warning| known.clone().any(|it| it == warning.reason());
    let Some(decision) = decision else {
        let warnings = new.at_risk.iter().flat_map(|_| planner.warnings(service, &[]));
        return warnings.filter(|it| !is_known(it)).map(|it| of_warning(&it)).collect();
    };
    let mut notices = Vec::new();
    let mut add = |severity, reason, message| notices.push(Notice { severity, reason, message });
    let (held, condition) = (&service.status.addresses, service.status.condition.as_ref());
    if let Some(loss) = &decision.loss {
        add(Normal, "ClearAssignment", format!("{loss}."));
    }
    let is_grant = decision.addresses.iter().any(|address| !held.contains(address));
    if is_grant {
        let addresses: Vec<String> = decision.addresses.iter().map(ToString::to_string).collect();
        add(Normal, "IPAllocated", format!("Assigned IP {addresses:?}"));
        for key in service.needs().iter().flat_map(|needs| &needs.legacy_annotations) {
            let message =
                format!("The annotation {key} is deprecated; use the prefix metallb.io/.");
            add(Warning, "deprecatedAnnotation", message);
        }
    }
    if condition.is_none_or(|old| old.reason != decision.reason())
        && let Some((severity, reason)) = trouble(service, decision)
    {
        add(severity, reason, decision.to_string());
    }
    // Version 0.1 stored no `AddressAtRisk`, and had warned if `Allocated` is up to date.
    let is_new =
        |warning: &_| is_grant || !(is_known(warning) || new.condition.as_ref() == condition);
    notices.extend(decision.warnings.iter().filter(|it| is_new(it)).map(of_warning));
    notices
}

pub(super) fn of_warning(warning: &plan::Warning) -> Notice {
    Notice { severity: Warning, reason: "AddressAtRisk", message: warning.to_string() }
}

pub(super) fn of_ignored(ignored: &Ignored) -> Notice {
    Notice { severity: Warning, reason: "RequestIgnored", message: ignored.to_string() }
}

pub(super) fn of_contention(rival: Option<&str>) -> Notice {
    let rival =
        rival.map_or("Another controller".into(), |name| format!("The controller {name:?}"));
    let message = format!(
        "{rival} keeps overwriting this Service's address or its pool annotation, so Lodestone \
         backs off. Stop that controller, or give each its own loadBalancerClass."
    );
    Notice { severity: Warning, reason: "ControllerConflict", message }
}

pub(super) fn of_refusal(error: &str) -> Notice {
    let message = format!("The Service's status cannot be written: {error}");
    Notice { severity: Warning, reason: "InternalError", message }
}

fn trouble(service: &Service, decision: &Decision) -> Option<(Severity, &'static str)> {
    let reason = match &decision.standing {
        Standing::Served => return None,
        Standing::Lacking(_) => return Some((Normal, "AdditionalAssignFailed")),
        Standing::Releasing(_) | Standing::Suspended => "PoolLost",
        Standing::Blocked(obstacle) => match **obstacle {
            Obstacle::NoClusterIp => "noclusterIPsIPFamily",
            Obstacle::NotEnoughClusterIps => "not enough clusterips",
            Obstacle::Malformed(_) | Obstacle::MalformedFamilies(_)
                if !service.status.addresses.is_empty() =>
            {
                "LoadBalancerFailed"
            }
            _ => "AllocationFailed",
        },
    };
    Some((Warning, reason))
}
