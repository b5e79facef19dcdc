//! What each Service's status says about the edge.

use std::collections::BTreeMap;
use std::net::IpAddr;

use k8s_openapi::api::core::v1::{self as core, LoadBalancerIngress};
use k8s_openapi::jiff::Timestamp;
use lodestone_crds::Condition;
use lodestone_crds::names::condition::{EDGE_PORTS, EDGE_READY};
use lodestone_runtime::StatusChange;
use serde_json::json;

use crate::refusal::Refusal;
use crate::service::{Protocol, Service, Socket};

/// The edge's part of a Service's status, as last seen.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Reported {
    uid: Option<Box<str>>,
    version: Option<Box<str>>,
    ready: Option<Condition>,
    /// Its message is [`Ports`]. It is in the status because a Service's owner could forge an annotation.
    ports: Option<Condition>,
    /// `None` when the addresses are not ours to write.
    ingress: Option<Vec<LoadBalancerIngress>>,
}

/// The ports that a Service holds on each of its addresses.
type Ports = BTreeMap<IpAddr, BTreeMap<Protocol, Vec<u16>>>;

impl Reported {
    pub(crate) fn of(object: &core::Service, writes_ingress: bool) -> Self {
        let status = object.status.clone().unwrap_or_default();
        let ingress = status.load_balancer.and_then(|status| status.ingress).unwrap_or_default();
        let conditions = status.conditions.iter().flatten();
        let find = |type_| conditions.clone().find(|it| it.type_ == type_).cloned().map(Into::into);
        Self {
            uid: object.metadata.uid.as_deref().map(Into::into),
            version: object.metadata.resource_version.as_deref().map(Into::into),
            ready: find(EDGE_READY),
            ports: find(EDGE_PORTS),
            ingress: writes_ingress.then_some(ingress),
        }
    }

    pub(crate) fn has_condition(&self) -> bool {
        self.ready.is_some() || self.ports.is_some()
    }

    /// Those of the Service's addresses and ports that the status says it holds.
    pub(crate) fn served_of(&self, service: &Service) -> Vec<Socket> {
        let Some(stored) = &self.ports else {
            // Version 0.1 stored the ports only in this message.
            let message = self.ready.as_ref().and_then(|it| it.message.strip_prefix(SERVING));
            let listed: Vec<_> = message.unwrap_or_default().split(", ").collect();
            return service.sockets().filter(|it| listed.contains(&&*it.to_string())).collect();
        };
        let held: Ports = serde_json::from_str(&stored.message).unwrap_or_default();
        let is_held = |Socket { address, protocol }: &Socket| {
            let ports = held.get(&address.ip()).and_then(|ports| ports.get(protocol));
            ports.is_some_and(|ports| ports.contains(&address.port()))
        };
        service.sockets().filter(is_held).collect()
    }

    /// The change that makes the status tell `outcome`, unless it does already. No outcome means
    /// that the Service is no longer managed.
    pub(crate) fn change(
        &self,
        outcome: Option<Result<&Service, &Refusal>>,
        now: Timestamp,
    ) -> Option<StatusChange> {
        let unchanged = StatusChange {
            uid: self.uid.clone(),
            version: self.version.clone(),
            ..StatusChange::default()
        };
        let ready = outcome.map(|outcome| match outcome {
            Ok(service) => Condition::new(EDGE_READY, true, "Serving", serving(service), now),
            Err(refusal) => {
                Condition::new(EDGE_READY, false, refusal.reason(), refusal.to_string(), now)
            }
        });
        // One host's trouble takes nothing from a Service that the other hosts serve.
        let (ports, addresses) = match outcome {
            Some(Ok(service)) => {
                let ports = Condition::new(EDGE_PORTS, true, "Held", ports(service), now);
                (Some(ports.since(self.ports.as_slice())), Some(service.addresses()))
            }
            Some(Err(refusal)) if refusal.is_circumstantial() => (self.ports.clone(), None),
            Some(Err(_)) => (None, Some([].into())),
            None => (None, None),
        };
        let entry = |address: IpAddr| LoadBalancerIngress {
            ip: Some(address.to_string()),
            ip_mode: Some("Proxy".to_owned()),
            ..LoadBalancerIngress::default()
        };
        let ingress = addresses.map(|addresses| addresses.into_iter().map(entry).collect());
        let mut change = unchanged.clone();
        change.ingress = ingress.filter(|new| self.ingress.as_ref().is_some_and(|old| old != new));
        change.replace(self.ready.as_ref(), ready.map(|it| it.since(self.ready.as_slice())));
        change.replace(self.ports.as_ref(), ports);
        (change != unchanged).then_some(change)
    }
}

fn serving(service: &Service) -> String {
    let sockets: Vec<_> = service.sockets().map(|socket| socket.to_string()).collect();
    format!("{SERVING}{}", sockets.join(", "))
}

fn ports(service: &Service) -> String {
    let mut ports = Ports::new();
    for Socket { address, protocol } in service.sockets() {
        ports.entry(address.ip()).or_default().entry(protocol).or_default().push(address.port());
    }
    json!(ports).to_string()
}

const SERVING: &str = "serving ";

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::*;
    use crate::testing::{cluster, service, settings};

    /// The status that is written to `object`, if any.
    fn written(extra: &str, object: &Value, refusal: Option<Refusal>) -> Option<Value> {
        let cluster = cluster(&settings("haproxy", extra), std::slice::from_ref(object));
        let (_, entry) = cluster.services.first_key_value()?;
        let outcome = entry.request.as_ref().map(Result::as_ref);
        let outcome = refusal.as_ref().map(Err).or(outcome);
        let change = entry.reported.as_ref()?.change(outcome, Timestamp::UNIX_EPOCH)?;
        Some(change.to_patch()["status"].take())
    }

    fn served() -> Value {
        let mut object = service("web", "192.0.2.1", 80);
        object["status"] = written(WRITER, &object, None).unwrap();
        object
    }

    #[test]
    fn addresses_are_written_only_when_asked_for() {
        assert_eq!(
            served()["status"]["loadBalancer"],
            json!({"ingress": [{"ip": "192.0.2.1", "ipMode": "Proxy"}]})
        );
        let status = written("", &service("web", "192.0.2.1", 80), None).unwrap();
        assert_eq!(status["conditions"][0]["message"], "serving 192.0.2.1:80/TCP");
        assert_eq!(status.get("loadBalancer"), None);
    }

    #[test]
    fn a_status_that_is_right_is_not_rewritten() {
        assert_eq!(written(WRITER, &served(), None), None);
    }

    #[test]
    fn one_host_in_trouble_does_not_withdraw_the_address() {
        let ingress =
            |refusal| written(WRITER, &served(), Some(refusal)).unwrap()["loadBalancer"].take();
        assert_eq!(ingress(Refusal::NotLoaded), Value::Null);
        assert_eq!(ingress(Refusal::NoAddress), json!({"ingress": []}));
    }

    #[test]
    fn the_condition_goes_unless_another_edge_may_own_it() {
        let mut object = served();
        assert_eq!(written("class: example.com/other", &object, None), None);
        object["spec"]["type"] = json!("ClusterIP");
        assert_eq!(written("", &object, None).unwrap()["conditions"][0]["$patch"], "delete");
    }

    #[test]
    fn a_port_stays_held_while_one_host_is_in_trouble_and_from_the_last_release() {
        let held = |object: Value| {
            let cluster = cluster(&settings("haproxy", ""), &[object]);
            let entry = cluster.services.values().next().unwrap();
            let service = entry.request.as_ref().unwrap().as_ref().unwrap();
            entry.reported.as_ref().unwrap().served_of(service).len()
        };
        let (mut troubled, mut older) = (served(), served());
        let written = written(WRITER, &troubled, Some(Refusal::NotLoaded)).unwrap();
        assert_eq!(written["conditions"].as_array().unwrap().len(), 1);
        troubled["status"]["conditions"][0] = written["conditions"][0].clone();
        older["status"]["conditions"].as_array_mut().unwrap().truncate(1);
        assert_eq!([held(troubled), held(older), held(service("web", "192.0.2.1", 80))], [1, 1, 0]);
    }

    const WRITER: &str = "writeStatus: true";
}
