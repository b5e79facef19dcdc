//! The parts of a Service that the allocator writes, and how they are stored.

use std::net::IpAddr;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::{self as core, LoadBalancerIngress};
use lodestone_crds::Condition;
use lodestone_crds::names::{annotation, condition};
use lodestone_crds::service::assigned_addresses;
use lodestone_runtime::StatusChange;
use serde_json::{Value, json};

use crate::service::{FIELD_MANAGER, PREVIOUS_ADDRESSES, Service, annotated, excerpt};

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Status {
    pub addresses: Vec<IpAddr>,
    /// Whether every address has `ipMode: Proxy`.
    pub proxied: bool,
    pub pool: Option<String>,
    /// What a waiting Service held last.
    pub previous: Vec<IpAddr>,
    /// The condition `Allocated`.
    pub condition: Option<Condition>,
    /// The time of the condition `Granted`. See [`Self::granted`].
    pub earlier_grant: Option<Timestamp>,
    /// The condition `AddressAtRisk`.
    pub at_risk: Option<Box<Condition>>,
    /// Ingress entries with a host name or ports. The list can only be replaced whole, so these
    /// have to be written back.
    pub others_entries: Vec<LoadBalancerIngress>,
    /// Another field manager that has written the addresses.
    pub rival: Option<String>,
    /// The size of the annotations that are not ours, as the API server counts it.
    pub others_annotation_bytes: usize,
}

impl Status {
    /// `service` is as [`ServiceObject`](lodestone_crds::objects::ServiceObject) reads it.
    pub(crate) fn of(service: &core::Service) -> Self {
        let status = service.status.as_ref();
        let ingress = status.and_then(|status| status.load_balancer.as_ref()?.ingress.as_deref());
        let ingress = ingress.unwrap_or_default().iter();
        let find = |type_| {
            let mut conditions = status?.conditions.iter().flatten();
            conditions.find(|it| it.type_ == type_).cloned().map(Condition::from)
        };
        let previous = annotated(service, PREVIOUS_ADDRESSES).unwrap_or_default().split(',');
        let managers = service.metadata.managed_fields.iter().flatten();
        let annotations = service.metadata.annotations.iter().flatten();
        Self {
            addresses: assigned_addresses(service),
            proxied: ingress.clone().all(|e| e.ip.is_none() || e.ip_mode.as_deref() == Some(PROXY)),
            pool: annotated(service, annotation::ALLOCATED_FROM_POOL).map(excerpt),
            previous: previous.filter_map(|text| text.parse().ok()).take(2).collect(),
            condition: find(condition::ALLOCATED),
            earlier_grant: find(condition::GRANTED).map(|it| it.last_transition_time),
            at_risk: find(condition::ADDRESS_AT_RISK).map(Box::new),
            others_entries: ingress
                .filter(|entry| entry.hostname.is_some() || entry.ports.is_some())
                .cloned()
                .collect(),
            rival: managers
                .filter_map(|entry| entry.manager.clone())
                .find(|manager| manager != FIELD_MANAGER),
            others_annotation_bytes: annotations
                .filter(|(key, _)| !ANNOTATIONS.contains(&key.as_str()))
                .map(|(key, value)| key.len() + value.len())
                .sum(),
        }
    }

    /// When the Service got its addresses.
    ///
    /// A grant sets the time of `Allocated`. Before anything else changes that time, it is copied to
    /// `Granted`. It is kept in the status because a Service's owner could forge an annotation.
    pub(crate) fn granted(&self) -> Option<Timestamp> {
        self.earlier_grant.or(self.condition.as_ref().map(|it| it.last_transition_time))
    }

    /// Whether the API server would take these annotations beside the others.
    pub(crate) fn annotations_fit(&self) -> bool {
        let size = |(key, value): (&str, Option<String>)| value.map_or(0, |v| key.len() + v.len());
        let ours: usize = ANNOTATIONS.into_iter().zip(self.annotation_values()).map(size).sum();
        self.others_annotation_bytes + ours <= MOST_ANNOTATION_BYTES
    }

    pub(crate) fn has_room_for_pool(&self, pool: &str) -> bool {
        let bytes = annotation::ALLOCATED_FROM_POOL.len() + pool.len();
        self.others_annotation_bytes + bytes <= MOST_ANNOTATION_BYTES
    }

    /// A strategic merge patch for the `status` subresource, which takes annotations too. It lands
    /// only on this version of the Service, and leaves other writers' conditions alone.
    pub(crate) fn patch_for(&self, service: &Service) -> Value {
        let old = &service.status;
        let is_readdressed = (&self.addresses, self.proxied) != (&old.addresses, old.proxied);
        let mut change = StatusChange {
            uid: Some(service.uid.clone()),
            version: Some(service.version.clone()),
            ingress: is_readdressed.then(|| self.ingress()),
            ..StatusChange::default()
        };
        for (old, new) in old.conditions().into_iter().zip(self.conditions()) {
            change.replace(old.as_ref(), new);
        }
        let mut patch = change.to_patch();
        if self.annotation_values() != old.annotation_values() {
            for (key, value) in ANNOTATIONS.into_iter().zip(self.annotation_values()) {
                patch["metadata"]["annotations"][key] = json!(value);
            }
        }
        patch
    }

    fn conditions(&self) -> [Option<Condition>; 3] {
        let message = "The Service has held its addresses since this condition's time.";
        let granted = |time| Condition::new(condition::GRANTED, true, "Granted", message, time);
        [self.condition.clone(), self.earlier_grant.map(granted), self.at_risk.as_deref().cloned()]
    }

    /// In the order of [`ANNOTATIONS`].
    fn annotation_values(&self) -> [Option<String>; 2] {
        let previous: Vec<String> = self.previous.iter().map(IpAddr::to_string).collect();
        [self.pool.clone(), (!previous.is_empty()).then(|| previous.join(","))]
    }

    fn ingress(&self) -> Vec<LoadBalancerIngress> {
        let others = self.others_entries.iter();
        let ours = self.addresses.iter().map(|address| {
            let ip = Some(address.to_string());
            let old = others.clone().find(|entry| entry.ip == ip).cloned().unwrap_or_default();
            LoadBalancerIngress { ip, ip_mode: self.proxied.then(|| PROXY.into()), ..old }
        });
        ours.chain(others.clone().filter(|entry| entry.ip.is_none()).cloned()).collect()
    }
}

const ANNOTATIONS: [&str; 2] = [annotation::ALLOCATED_FROM_POOL, PREVIOUS_ADDRESSES];
/// The API server's limit on the keys and values of an object's annotations together.
const MOST_ANNOTATION_BYTES: usize = 256 << 10;
const PROXY: &str = "Proxy";
