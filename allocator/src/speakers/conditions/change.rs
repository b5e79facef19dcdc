//! What a speaker's request may do to a Service.

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Service;
use lodestone_crds::Condition;
use lodestone_crds::reports::announced::Request;
use lodestone_crds::service::{self, Classes, Handler};
use lodestone_runtime::StatusChange;

/// `None` if the request is out of date, is met, or is about a Service that is not the speakers'.
pub(super) fn change_for(
    request: &Request,
    service: &Service,
    classes: &Classes,
    now: Timestamp,
) -> Option<StatusChange> {
    let is_permitted = match request.silence {
        Some(_) => {
            classes.handler(service) == Some(Handler::Speakers)
                && !service::assigned_addresses(service).is_empty()
        }
        None => !classes.is_foreign(service),
    };
    let is_current = service.metadata.resource_version.as_deref() == Some(&request.service_version);
    let stored = service::announced(service).cloned().map(Condition::from);
    let wanted = request.silence.as_ref().map(|it| it.to_condition(now).since(stored.as_slice()));
    (is_permitted && is_current && wanted != stored).then(|| {
        let version = Some(request.service_version.clone());
        let mut change = StatusChange { version, ..StatusChange::default() };
        change.replace(stored.as_ref(), wanted);
        change
    })
}

#[cfg(test)]
mod tests {
    use lodestone_crds::Key;
    use lodestone_crds::reports::announced::Silence;
    use serde_json::{Value, json};

    use super::*;

    /// For a Service at version 7 that has had the reason `NoEndpoints` since the epoch.
    fn change(spec: &Value, version: &str, reason: Option<&str>) -> Option<StatusChange> {
        let stored = Silence::new("NoEndpoints", "why").to_condition(Timestamp::UNIX_EPOCH);
        let status =
            json!({"loadBalancer": {"ingress": [{"ip": "192.0.2.1"}]}, "conditions": [stored]});
        let service = json!({"metadata": {"resourceVersion": "7"}, "spec": spec, "status": status});
        let silence = reason.map(|reason| Silence::new(reason, "why"));
        let request = Request::new(&Key::new("shop", "web"), version, silence);
        let service = serde_json::from_value(service).unwrap();
        change_for(&request, &service, &Classes::default(), Timestamp::MAX)
    }

    #[test]
    fn a_request_lands_only_on_its_version_and_keeps_the_transition_time() {
        let ours = json!({"type": "LoadBalancer"});
        let StatusChange { version, set, .. } = change(&ours, "7", Some("NoSpeaker")).unwrap();
        assert_eq!((version.as_deref(), set[0].reason.as_str()), (Some("7"), "NoSpeaker"));
        assert_eq!(set[0].last_transition_time, Timestamp::UNIX_EPOCH);
        assert_eq!(change(&ours, "7", Some("NoEndpoints")), None);
        for version in ["6", ""] {
            assert_eq!(change(&ours, version, Some("NoSpeaker")), None);
            assert_eq!(change(&ours, version, None), None);
        }
    }

    #[test]
    fn a_service_that_is_not_the_speakers_can_at_most_lose_the_condition() {
        let of_class = |class| json!({"type": "LoadBalancer", "loadBalancerClass": class});
        for (spec, loses_it) in [
            (json!({"type": "ClusterIP"}), true),
            (of_class("lodestone.io/edge"), true),
            (of_class("example.com/other"), false),
        ] {
            assert_eq!(change(&spec, "7", Some("NoSpeaker")), None, "{spec}");
            assert_eq!(change(&spec, "7", None).is_some(), loses_it, "{spec}");
        }
    }
}
