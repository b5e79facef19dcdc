//! What each Service's status says about the edge.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use k8s_openapi::api::core::v1::{self as core, LoadBalancerIngress};
use k8s_openapi::jiff::Timestamp;
use lodestone_crds::Condition;
use lodestone_crds::names::condition::{EDGE_PORTS, EDGE_READY};
use lodestone_runtime::StatusChange;
use serde_json::json;

use crate::plan::Verdict;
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

    /// The addresses and ports that the status says it holds.
    pub(crate) fn held(&self) -> BTreeSet<Socket> {
        let Some(stored) = &self.ports else {
            // Version 0.1 stored the ports only in this message.
            let message = self.ready.as_ref().and_then(|it| it.message.strip_prefix(SERVING));
            let parse = |text: &str| {
                let (address, protocol) = text.split_once('/')?;
                let protocol = serde_json::from_value(protocol.into()).ok()?;
                Some(Socket { address: address.parse().ok()?, protocol })
            };
            return message.unwrap_or_default().split(", ").filter_map(parse).collect();
        };
        let mut held = BTreeSet::new();
        for (ip, ports) in serde_json::from_str::<Ports>(&stored.message).unwrap_or_default() {
            for (protocol, ports) in ports {
                held.extend(ports.iter().map(|&it| Socket { address: (ip, it).into(), protocol }));
            }
        }
        held
    }

    /// The change that makes the status tell `outcome`, unless it does already. No outcome means
    /// that the Service is no longer managed.
    pub(crate) fn change(
        &self,
        outcome: Option<&Outcome<'_>>,
        now: Timestamp,
    ) -> Option<StatusChange> {
        let unchanged = StatusChange {
            uid: self.uid.clone(),
            version: self.version.clone(),
            ..StatusChange::default()
        };
        let ready = outcome.map(|outcome| outcome.condition(now).since(self.ready.as_slice()));
        let held = outcome.map(|outcome| match outcome.refusal {
            // One host's trouble takes nothing from a Service that the other hosts serve.
            Some(refusal) if refusal.is_circumstantial() => {
                let served = outcome.served.into_iter().flat_map(Service::sockets);
                (&self.held() & &outcome.verdict.held).into_iter().chain(served).collect()
            }
            _ => outcome.verdict.held.clone(),
        });
        let ports = held.as_ref().filter(|held| !held.is_empty()).map(|held| {
            Condition::new(EDGE_PORTS, true, "Held", ports(held), now).since(self.ports.as_slice())
        });
        let entry = |address: IpAddr| LoadBalancerIngress {
            ip: Some(address.to_string()),
            ip_mode: Some("Proxy".to_owned()),
            ..LoadBalancerIngress::default()
        };
        let ingress = held.map(|held| {
            let addresses: BTreeSet<_> = held.iter().map(|socket| socket.address.ip()).collect();
            addresses.into_iter().map(entry).collect()
        });
        let mut change = unchanged.clone();
        change.ingress = ingress.filter(|new| self.ingress.as_ref().is_some_and(|old| old != new));
        change.replace(self.ready.as_ref(), ready);
        change.replace(self.ports.as_ref(), ports);
        (change != unchanged).then_some(change)
    }
}

/// What became of a managed Service on this host.
pub(crate) struct Outcome<'a> {
    pub(crate) verdict: &'a Verdict,
    /// This host's refusal, or else the verdict's.
    pub(crate) refusal: Option<&'a Refusal>,
    pub(crate) served: Option<&'a Service>,
}

impl Outcome<'_> {
    fn condition(&self, now: Timestamp) -> Condition {
        let sockets = self.served.into_iter().flat_map(Service::sockets);
        let sockets = sockets.map(|socket| socket.to_string()).collect::<Vec<_>>().join(", ");
        let message = match (self.refusal, &self.verdict.warning) {
            (None, None) => format!("{SERVING}{sockets}"),
            (None, Some(warning)) => format!("{SERVING}{sockets}, but {warning}"),
            (Some(refusal), _) if sockets.is_empty() => refusal.to_string(),
            (Some(refusal), _) => format!("{refusal}. Still {SERVING}{sockets}"),
        };
        let reason = self.refusal.map_or("Serving", Refusal::reason);
        Condition::new(EDGE_READY, self.refusal.is_none(), reason, message, now)
    }
}

fn ports(held: &BTreeSet<Socket>) -> String {
    let mut ports = Ports::new();
    for &Socket { address, protocol } in held {
        ports.entry(address.ip()).or_default().entry(protocol).or_default().push(address.port());
    }
    json!(ports).to_string()
}

const SERVING: &str = "serving ";

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::*;
    use crate::plan::Plan;
    use crate::snapshot::Snapshot;
    use crate::testing::{cluster, service, settings};

    /// The status that is written to `object`, if any.
    fn written(extra: &str, object: &Value, refusal: Option<Refusal>) -> Option<Value> {
        let settings = settings("haproxy", extra);
        let cluster = cluster(&settings, std::slice::from_ref(object));
        let plan = Plan::new(&cluster, &settings, &Snapshot::default());
        let outcome = plan.verdicts.values().next().map(|verdict| Outcome {
            verdict,
            refusal: refusal.as_ref().or(verdict.refusal.as_ref()),
            served: plan.wanted.services.values().next().filter(|_| refusal.is_none()),
        });
        let reported = cluster.services.values().next()?.reported.as_ref()?;
        let change = reported.change(outcome.as_ref(), Timestamp::UNIX_EPOCH)?;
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
            |object, refusal| written(WRITER, object, refusal).unwrap()["loadBalancer"].take();
        let (served, mut bare) = (served(), served());
        bare["spec"]["loadBalancerIP"] = Value::Null;
        assert_eq!(ingress(&served, Some(Refusal::NotLoaded)), Value::Null);
        assert_eq!(ingress(&bare, None), json!({"ingress": []}));
    }

    #[test]
    fn a_typo_withdraws_neither_address_nor_port_even_on_a_host_that_never_served_them() {
        let mut object = served();
        object["metadata"]["annotations"] = json!({"lodestone.io/proxy-protocol": "v3"});
        let status = written(WRITER, &object, None).unwrap();
        assert_eq!(status["conditions"].as_array().unwrap().len(), 1);
        assert_eq!(status["conditions"][0]["reason"], "Invalid");
        assert_eq!(status.get("loadBalancer"), None);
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
            cluster.services.values().next().unwrap().reported.as_ref().unwrap().held().len()
        };
        let (mut troubled, mut older) = (served(), served());
        let written = written(WRITER, &troubled, Some(Refusal::NotLoaded)).unwrap();
        assert_eq!(written["conditions"].as_array().unwrap().len(), 1);
        troubled["status"]["conditions"][0] = written["conditions"][0].clone();
        older["status"]["conditions"].as_array_mut().unwrap().truncate(1);
        assert_eq!([held(troubled), held(older), held(service("web", "192.0.2.1", 80))], [1, 1, 0]);
    }

    #[test]
    fn a_host_in_trouble_keeps_no_port_that_the_service_has_given_up() {
        let mut object = served();
        object["spec"]["ports"][0]["port"] = json!(81);
        let written = written("", &object, Some(Refusal::NotLoaded)).unwrap();
        assert_eq!(written["conditions"][1], json!({"type": EDGE_PORTS, "$patch": "delete"}));
    }

    const WRITER: &str = "writeStatus: true";
}
