//! The parts of a Service that the allocator writes, and how they are stored.

use std::net::IpAddr;

use k8s_openapi::api::core::v1::{self as core, LoadBalancerIngress};
use lodestone_crds::config::Excerpt;
use lodestone_crds::names::{annotation, condition};
use lodestone_crds::service as read;
use lodestone_crds::{Condition, Grants};
use lodestone_runtime::StatusChange;
use serde_json::{Value, json};

use crate::history::{Displacement, MOST_REMEMBERED};
use crate::service::{FIELD_MANAGER, Service, annotated, excerpt};

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Status {
    pub addresses: Box<[IpAddr]>,
    /// Whether the addresses have `ipMode: Proxy`. `None` if only some do.
    pub proxied: Option<bool>,
    pub notes: Notes,
    /// The condition `Allocated`.
    pub condition: Option<Condition>,
    pub grants: Option<Box<Grants>>,
    pub displacement: Option<Box<Displacement>>,
    pub kept: Option<Box<Condition>>,
    pub at_risk: Option<Box<Condition>>,
    /// Ingress entries with a host name or ports. The list can only be replaced whole, so these
    /// have to be written back.
    pub others_entries: Box<[LoadBalancerIngress]>,
    /// Another field manager that has written the addresses.
    pub rival: Option<Box<str>>,
    /// The size of the annotations that are not ours, as the API server counts it.
    pub others_annotation_bytes: usize,
}

/// Our annotations. They survive a backup, and the Service's owner can forge them.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Notes {
    pub pool: Option<Box<str>>,
    /// What it holds, or held last.
    pub addresses: Box<[IpAddr]>,
    /// What it lost without asking to.
    pub previous: Box<[IpAddr]>,
}

impl Status {
    /// `service` is as [`ServiceObject`](lodestone_crds::objects::ServiceObject) reads it.
    pub(crate) fn of(service: &core::Service) -> Self {
        let status = service.status.as_ref();
        let ingress = status.and_then(|status| status.load_balancer.as_ref()?.ingress.as_deref());
        let ingress = ingress.unwrap_or_default().iter();
        let find = |type_| read::stored_condition(service, type_);
        let modes = ingress.clone().filter(|entry| entry.ip.is_some());
        let mut proxied = modes.map(|entry| entry.ip_mode.as_deref() == Some(PROXY));
        let first = proxied.next().unwrap_or(false);
        let managers = service.metadata.managed_fields.iter().flatten();
        let annotations = service.metadata.annotations.iter().flatten();
        Self {
            addresses: read::assigned_addresses(service).into(),
            proxied: proxied.all(|other| other == first).then_some(first),
            notes: Notes::of(service),
            condition: find(condition::ALLOCATED),
            grants: find(condition::GRANTED).and_then(|it| Grants::read(&it)).map(Box::new),
            displacement: find(condition::DISPLACED)
                .and_then(|it| Displacement::read(&it))
                .map(Box::new),
            kept: find(condition::KEPT).map(Box::new),
            at_risk: find(condition::ADDRESS_AT_RISK).map(Box::new),
            others_entries: ingress
                .filter(|entry| entry.hostname.is_some() || entry.ports.is_some())
                .cloned()
                .collect(),
            rival: managers
                .filter_map(|entry| entry.manager.as_deref())
                .find(|manager| *manager != FIELD_MANAGER)
                .map(Box::from),
            others_annotation_bytes: annotations
                .filter(|(key, _)| !ANNOTATIONS.contains(&key.as_str()))
                .map(|(key, value)| key.len() + value.len())
                .sum(),
        }
    }

    /// Whether the Service is or was one that an allocator serves.
    pub(crate) fn is_marked(&self) -> bool {
        self.notes.pool.is_some() || self.condition.is_some()
    }

    pub(crate) fn excerpt(&self) -> Option<Excerpt> {
        serde_json::from_str(&self.kept.as_ref()?.message).ok()
    }

    /// Leaves out the annotations that the API server would not take beside the others. The
    /// address matters more than the notes about it.
    pub(crate) fn fit_notes(&mut self) {
        let room = MOST_ANNOTATION_BYTES.saturating_sub(self.others_annotation_bytes);
        if self.notes.size() > room {
            self.notes = Notes { pool: self.notes.pool.take(), ..Notes::default() };
        }
        if self.notes.size() > room {
            self.notes = Notes::default();
        }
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
        if self.notes != old.notes {
            for (key, value) in ANNOTATIONS.into_iter().zip(self.notes.values()) {
                patch["metadata"]["annotations"][key] = json!(value);
            }
        }
        patch
    }

    pub(crate) fn conditions(&self) -> [Option<Condition>; 5] {
        [
            self.condition.clone(),
            self.grants.as_deref().map(Grants::to_condition),
            self.displacement.as_deref().map(Displacement::to_condition),
            self.kept.as_deref().cloned(),
            self.at_risk.as_deref().cloned(),
        ]
    }

    fn ingress(&self) -> Vec<LoadBalancerIngress> {
        let others = self.others_entries.iter();
        let ours = self.addresses.iter().map(|address| {
            let ip = Some(address.to_string());
            let old = others.clone().find(|entry| entry.ip == ip).cloned().unwrap_or_default();
            let ip_mode = (self.proxied == Some(true)).then(|| PROXY.into());
            LoadBalancerIngress { ip, ip_mode, ..old }
        });
        ours.chain(others.clone().filter(|entry| entry.ip.is_none()).cloned()).collect()
    }
}

impl Notes {
    fn of(service: &core::Service) -> Self {
        let [pool, addresses, previous] = ANNOTATIONS.map(|key| annotated(service, key));
        let parse = |list: Option<&str>| {
            let parts = list.unwrap_or_default().split(',');
            parts.filter_map(|text| text.trim().parse().ok()).take(MOST_REMEMBERED).collect()
        };
        let pool = pool.map(|name| excerpt(name).into());
        Self { pool, addresses: parse(addresses), previous: parse(previous) }
    }

    /// The addresses that they name, the dearest first.
    pub(crate) fn hints(&self) -> impl Iterator<Item = IpAddr> {
        self.addresses.iter().chain(&self.previous).copied()
    }

    /// In the order of [`ANNOTATIONS`].
    fn values(&self) -> [Option<String>; 3] {
        let list = |addresses: &[IpAddr]| {
            let texts: Vec<String> = addresses.iter().map(IpAddr::to_string).collect();
            (!texts.is_empty()).then(|| texts.join(","))
        };
        [self.pool.as_deref().map(String::from), list(&self.addresses), list(&self.previous)]
    }

    fn size(&self) -> usize {
        let size = |(key, value): (&str, Option<String>)| value.map_or(0, |v| key.len() + v.len());
        ANNOTATIONS.into_iter().zip(self.values()).map(size).sum()
    }
}

const ANNOTATIONS: [&str; 3] =
    [annotation::ALLOCATED_FROM_POOL, annotation::ADDRESSES, annotation::PREVIOUS_ADDRESSES];
/// The API server's limit on the keys and values of an object's annotations together.
const MOST_ANNOTATION_BYTES: usize = 256 << 10;
const PROXY: &str = "Proxy";
