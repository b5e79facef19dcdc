//! What the speakers need to know of a Service.

use std::net::IpAddr;

use jiff::Timestamp;
use k8s_openapi::api::core::v1 as core;
use lodestone_crds::names::{condition, label};
use lodestone_crds::service::{self, Classes, Handler};
use lodestone_crds::{Condition, Grants, Key, Labels};
use lodestone_runtime::Subject;

/// A LoadBalancer Service of the speakers' class that has been given an address.
#[derive(Clone, Debug, PartialEq)]
pub struct Service {
    /// Its namespace and name.
    pub key: Key,
    /// Tells it from an earlier Service of the same name.
    pub uid: Box<str>,
    /// Its resourceVersion, to which a change of its condition is tied.
    pub version: Box<str>,
    /// When it was created, to the second.
    pub created: Timestamp,
    /// For Service selectors.
    pub labels: Labels,
    /// The addresses in its status, in order. Never empty.
    pub addresses: Box<[IpAddr]>,
    /// `externalTrafficPolicy` is `Local`.
    pub local: bool,
    /// Its `healthCheckNodePort`.
    pub health_port: Option<u16>,
    /// Its cluster IPs, if the usual proxy translates them on every node.
    pub cluster_ips: [Option<IpAddr>; 2],
    /// Its first TCP port.
    pub tcp_port: Option<u16>,
    /// The usual proxy translates its addresses, whoever the client is.
    pub is_open: bool,
    /// It has no UDP or SCTP port.
    pub is_all_tcp: bool,
    /// It has session affinity, which each node's proxy keeps for itself.
    pub has_affinity: bool,
    /// It has the `allow-shared-ip` annotation, with any value.
    pub mentions_sharing: bool,
    /// When it got its addresses, if it may share them.
    pub grants: Option<Box<Grants>>,
    /// The speakers' condition, as its status has it.
    pub announced: Option<Box<Condition>>,
    /// While it keeps addresses that no pool has: an [`Excerpt`](lodestone_crds::config::Excerpt).
    pub kept: Option<Box<str>>,
}

impl Service {
    /// `None` for a Service that the speakers have nothing to do for.
    pub fn read(object: core::Service, classes: &Classes) -> Option<Self> {
        let addresses = service::assigned_addresses(&object);
        if classes.handler(&object) != Some(Handler::Speakers) || addresses.is_empty() {
            return None;
        }
        let (key, mentions_sharing) = (Key::of(&object), service::mentions_sharing(&object));
        let announced = service::announced(&object).map(|found| Box::new(found.clone().into()));
        let kept =
            service::condition(&object, condition::KEPT).map(|it| it.message.as_str().into());
        let grants = service::condition(&object, condition::GRANTED).filter(|_| mentions_sharing);
        let grants = grants.and_then(|found| Grants::read(&found.clone().into())).map(Box::new);
        let admits_all = service::source_ranges(&object).next().is_none();
        let spec = object.spec?;
        let ports = spec.ports.unwrap_or_default();
        let is_tcp =
            |port: &core::ServicePort| port.protocol.as_deref().is_none_or(|it| it == "TCP");
        let labels = object.metadata.labels.unwrap_or_default();
        let is_proxied = !labels.contains_key(label::OTHER_PROXY);
        let is_translated = is_proxied && spec.internal_traffic_policy.as_deref() != Some("Local");
        let cluster_ips = spec.cluster_ips.filter(|_| is_translated).unwrap_or_default();
        Some(Self {
            key,
            uid: object.metadata.uid.unwrap_or_default().into(),
            version: object.metadata.resource_version.unwrap_or_default().into(),
            created: object.metadata.creation_timestamp.map(|time| time.0).unwrap_or_default(),
            labels,
            addresses: addresses.into(),
            local: spec.external_traffic_policy.as_deref() == Some("Local"),
            health_port: spec.health_check_node_port.and_then(|port| port.try_into().ok()),
            cluster_ips: [0, 1].map(|position| cluster_ips.get(position)?.parse().ok()),
            tcp_port: ports.iter().find(|it| is_tcp(it)).and_then(|it| it.port.try_into().ok()),
            is_open: is_proxied && admits_all,
            is_all_tcp: ports.iter().all(is_tcp),
            has_affinity: spec.session_affinity.as_deref() == Some("ClientIP"),
            mentions_sharing,
            grants,
            announced,
            kept,
        })
    }

    /// Whether hand-over keeps all that its clients rely on.
    pub fn is_movable(&self) -> bool {
        self.is_all_tcp && !self.has_affinity
    }

    /// The Service as the subject of an event.
    pub fn subject(&self) -> Subject {
        Subject::service(&self.key, &self.uid)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn only_tcp_with_no_session_affinity_is_movable() {
        let read = |ports: Value, affinity: &str| {
            let spec = json!({"type": "LoadBalancer", "ports": ports, "sessionAffinity": affinity});
            let status = json!({"loadBalancer": {"ingress": [{"ip": "192.0.2.1"}]}});
            let object = serde_json::from_value(json!({"spec": spec, "status": status})).unwrap();
            let service = Service::read(object, &Classes::new(None)).unwrap();
            (service.tcp_port, service.is_movable())
        };
        let (tcp, udp) = (json!({"port": 80}), json!({"port": 53, "protocol": "UDP"}));
        assert_eq!(read(json!([tcp]), "None"), (Some(80), true));
        assert_eq!(read(json!([tcp]), "ClientIP"), (Some(80), false));
        assert_eq!(read(json!([udp, tcp]), "None"), (Some(80), false));
    }
}
