//! What a Service seems to ask of Lodestone, in a way that Lodestone does not act on.

use std::fmt;
use std::net::IpAddr;

use k8s_openapi::api::core::v1::Service;

use crate::names::annotation::{self, ADDRESS_POOL, ALLOW_SHARED_IP, LOAD_BALANCER_IPS, PREFIX};
use crate::service::{self, Classes};
use crate::spelling::nearest;

/// A request that has no effect. It displays as a sentence that names what to write instead.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Ignored {
    /// An annotation that is nearly one of ours.
    Misspelt { key: String, meant: &'static str },
    /// An annotation under one of our prefixes that is like none of ours.
    Unknown { key: String },
    /// Another load balancer's annotation. `instead` is the name of ours, with no prefix.
    Foreign { key: &'static str, owner: &'static str, instead: &'static str },
    /// One of our annotations, which only Services of the type `needs` can use.
    WrongType { key: &'static str, needs: &'static str },
    /// An address in `spec.externalIPs` that the Service was not given.
    ExternalIp(IpAddr),
}

impl Ignored {
    /// The first few that a Service has. Another load balancer's Service has none.
    pub fn of(service: &Service, classes: &Classes) -> Vec<Self> {
        if classes.is_foreign(service) {
            return Vec::new();
        }
        let keys = service.metadata.annotations.iter().flat_map(|all| all.keys());
        let external = service.spec.iter().flat_map(|spec| spec.external_ips.iter().flatten());
        let external = external
            .filter_map(|text| text.parse().ok())
            .filter(|address| !service::assigned_addresses(service).contains(address));
        let annotations = keys.filter_map(|key| Self::of_annotation(service, key));
        annotations.take(MOST).chain(external.take(MOST).map(Self::ExternalIp)).collect()
    }

    fn of_annotation(service: &Service, key: &str) -> Option<Self> {
        let is_balancer = service::is_load_balancer(service);
        if let Some(&(key, needs)) = REQUESTS.iter().find(|(known, _)| *known == key) {
            let needs = needs.filter(|needs| !service::has_type(service, needs))?;
            return Some(Self::WrongType { key, needs });
        }
        if let Some(&(key, owner, instead)) = FOREIGN.iter().find(|(known, ..)| *known == key) {
            let has_ours = service::annotated(service, instead).is_some();
            return (is_balancer && !has_ours).then_some(Self::Foreign { key, owner, instead });
        }
        if RECORDS.contains(&key) || key.starts_with(annotation::EDGE_OPTION_PREFIX) {
            return None;
        }
        let (prefix, name) = key.rsplit_once('/').unwrap_or(("", key));
        let is_ours =
            ["metallb", "lodestone.io", "external-lb"].iter().any(|it| prefix.contains(it));
        let known = || REQUESTS.iter().map(|(known, _)| *known);
        let by_name = || {
            let name_of = |known: &'static str| known.split_once('/').map_or(known, |it| it.1);
            let near = nearest(name, known().map(name_of)).filter(|_| is_ours || prefix.is_empty());
            known().find(|&known| Some(name_of(known)) == near)
        };
        match nearest(key, known()).or_else(by_name) {
            Some(meant) => Some(Self::Misspelt { key: key.into(), meant }),
            None => is_ours.then(|| Self::Unknown { key: key.into() }),
        }
    }

    /// The annotation, unless it is about `spec.externalIPs`.
    pub fn key(&self) -> Option<&str> {
        match self {
            Self::Misspelt { key, .. } | Self::Unknown { key } => Some(key),
            Self::Foreign { key, .. } | Self::WrongType { key, .. } => Some(key),
            Self::ExternalIp(_) => None,
        }
    }

    /// Continues the name of the annotation or the field.
    pub fn problem(&self) -> String {
        match self {
            Self::Misspelt { meant, .. } => format!("is not read; did you mean {meant}?"),
            Self::Unknown { .. } => format!(
                "is not read; the requests are {PREFIX}{LOAD_BALANCER_IPS}, \
                 {PREFIX}{ADDRESS_POOL} and {PREFIX}{ALLOW_SHARED_IP}"
            ),
            Self::Foreign { owner, instead, .. } => {
                format!("is {owner}'s, and is not read; write {PREFIX}{instead} instead")
            }
            Self::WrongType { needs, .. } => {
                format!("has no effect on this type of Service; set spec.type to {needs}")
            }
            Self::ExternalIp(address) => format!(
                "has {address}, which is not announced; unless something else brings it to a \
                 node, use the type LoadBalancer and the annotation {PREFIX}{LOAD_BALANCER_IPS}"
            ),
        }
    }
}

impl fmt::Display for Ignored {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.key() {
            Some(key) => write!(f, "The annotation {key} {}", self.problem()),
            None => write!(f, "spec.externalIPs {}", self.problem()),
        }
    }
}

/// The annotations that users write on a Service, each with the type that it needs, if any.
pub const REQUESTS: [(&str, Option<&str>); 9] = [
    ("metallb.io/address-pool", BALANCER),
    ("metallb.io/allow-shared-ip", BALANCER),
    ("metallb.io/loadBalancerIPs", BALANCER),
    ("metallb.universe.tf/address-pool", BALANCER),
    ("metallb.universe.tf/allow-shared-ip", BALANCER),
    ("metallb.universe.tf/loadBalancerIPs", BALANCER),
    (annotation::EXTERNAL_ADDRESS, Some("NodePort")),
    (annotation::IP_FAMILIES, BALANCER),
    (annotation::PROXY_PROTOCOL, None),
];
/// Those that the allocator writes, or that MetalLB's has left.
const RECORDS: [&str; 4] = [
    annotation::ALLOCATED_FROM_POOL,
    annotation::ADDRESSES,
    annotation::PREVIOUS_ADDRESSES,
    "metallb.universe.tf/ip-allocated-from-pool",
];
const FOREIGN: [(&str, &str, &str); 9] = [
    ("lbipam.cilium.io/ips", "Cilium", LOAD_BALANCER_IPS),
    ("lbipam.cilium.io/sharing-key", "Cilium", ALLOW_SHARED_IP),
    ("io.cilium/lb-ipam-ips", "Cilium", LOAD_BALANCER_IPS),
    ("io.cilium/lb-ipam-sharing-key", "Cilium", ALLOW_SHARED_IP),
    ("kube-vip.io/loadbalancerIPs", "kube-vip", LOAD_BALANCER_IPS),
    ("purelb.io/addresses", "PureLB", LOAD_BALANCER_IPS),
    ("purelb.io/allow-shared-ip", "PureLB", ALLOW_SHARED_IP),
    ("purelb.io/service-group", "PureLB", ADDRESS_POOL),
    ("projectcalico.org/loadBalancerIPs", "Calico", LOAD_BALANCER_IPS),
];
const BALANCER: Option<&str> = Some("LoadBalancer");
/// Each becomes an event.
const MOST: usize = 4;

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn said(keys: &[&str], spec: Value) -> Vec<String> {
        let annotations = Value::from_iter(keys.iter().map(|key| (*key, "x")));
        let service = json!({"metadata": {"annotations": annotations}, "spec": spec});
        let all = Ignored::of(&serde_json::from_value(service).unwrap(), &Classes::default());
        all.iter().map(ToString::to_string).collect()
    }

    fn balancer() -> Value {
        json!({"type": "LoadBalancer"})
    }

    #[test]
    fn each_ignored_annotation_names_what_to_write() {
        for (key, ending) in [
            ("metallb.io/loadbalancerIPs", "did you mean metallb.io/loadBalancerIPs?"),
            ("metalb.io/address-pool", "did you mean metallb.io/address-pool?"),
            ("metallb.universe.io/address-pool", "did you mean metallb.universe.tf/address-pool?"),
            ("metallb.k8s.example/allow-shared-ip", "did you mean metallb.io/allow-shared-ip?"),
            ("lodestone.io/loadBalancerIPs", "did you mean metallb.io/loadBalancerIPs?"),
            ("loadBalancerIP", "did you mean metallb.io/loadBalancerIPs?"),
            ("metallb.io/pool", "and metallb.io/allow-shared-ip"),
            ("lbipam.cilium.io/ips", "write metallb.io/loadBalancerIPs instead"),
            ("kube-vip.io/loadbalancerIPs", "write metallb.io/loadBalancerIPs instead"),
            ("purelb.io/service-group", "write metallb.io/address-pool instead"),
            ("external-lb/ip-address", "set spec.type to NodePort"),
        ] {
            let said = said(&[key], balancer());
            assert!(
                matches!(&said[..], [it] if it.contains(key) && it.ends_with(ending)),
                "{said:?}"
            );
        }
        let said = said(&["metallb.io/address-pool"], json!({"type": "ClusterIP"}));
        assert!(said[0].ends_with("set spec.type to LoadBalancer"), "{said:?}");
    }

    #[test]
    fn what_is_read_or_is_not_meant_for_lodestone_draws_no_word() {
        let mut keys = Vec::from_iter(REQUESTS[..6].iter().map(|it| it.0).chain(RECORDS));
        keys.extend(["edge.lodestone.io/tls", "example.com/address-pool", "lbipam.cilium.io/ips"]);
        assert_eq!(said(&keys, balancer()), [""; 0]);
        assert_eq!(said(&["lbipam.cilium.io/ips"], json!({"type": "ClusterIP"})), [""; 0]);
        let foreign =
            json!({"type": "LoadBalancer", "loadBalancerClass": "io.cilium/l2-announcer"});
        assert_eq!(said(&["lbipam.cilium.io/ips", "metallb.io/pool"], foreign), [""; 0]);
    }

    #[test]
    fn a_service_draws_a_bounded_number() {
        let external = Vec::from_iter((1..100).map(|host| format!("192.0.2.{host}")));
        let said = said(&[], json!({"externalIPs": external}));
        assert!(said.len() == MOST && said[0].starts_with("spec.externalIPs has 192.0.2.1,"));
    }
}
