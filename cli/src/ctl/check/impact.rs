//! Which Services would gain, lose or change an address, by the allocator's own code.

use std::collections::BTreeMap;
use std::net::IpAddr;

use k8s_openapi::api::core::v1::{Service, ServiceSpec};
use kube::ResourceExt;
use lodestone_crds::{Config, Key, Labels, service};
use serde::Serialize;

use super::finding::{Findings, Place};
use super::intake::Intake;
use crate::ctl::output::{cell, some_of};
use crate::ctl::site::Inventory;

#[derive(Serialize)]
pub(super) struct Change {
    service: String,
    change: &'static str,
    from: Vec<IpAddr>,
    to: Vec<IpAddr>,
}

impl Change {
    pub(super) fn row(&self) -> [String; 4] {
        [self.service.clone(), self.change.into(), cell(&self.from), cell(&self.to)]
    }
}

/// Applies the input to the inventory. Giving up an address that is in use is an error.
pub(super) fn predict(
    inventory: &mut Inventory,
    intake: &Intake,
    config: &Config,
    found: &mut Findings,
) -> Vec<Change> {
    for namespace in &intake.namespaces {
        match inventory
            .namespaces
            .iter_mut()
            .find(|old| old.metadata.name == namespace.metadata.name)
        {
            Some(old) => old.labels_mut().extend(namespace.labels().clone()),
            None => inventory.namespaces.push(namespace.clone()),
        }
    }
    let mut stored: BTreeMap<Key, Service> =
        inventory.services.drain(..).map(|service| (Key::of(&service), service)).collect();
    let usual_families = (stored.get(&Key::new("default", "kubernetes")))
        .and_then(|service| service.spec.as_ref()?.ip_families.clone());
    let mut places = BTreeMap::new();
    for (place, service) in &intake.services {
        let key = Key::of(service);
        let old = stored.remove(&key).unwrap_or_default();
        stored.insert(key.clone(), applied(old, service.clone(), usual_families.clone()));
        places.insert(key, place.clone());
    }
    inventory.services = stored.into_values().collect();

    let (mut outcome, mut changes) = (inventory.snapshot().outcome(config), Vec::new());
    for service in &inventory.services {
        let (key, from) = (Key::of(service), service::assigned_addresses(service));
        let place = places.remove(&key).unwrap_or_else(|| Place::in_cluster("Service", &key));
        let decision = outcome.remove(&key);
        if decision.is_none() && service::is_load_balancer(service) {
            continue;
        }
        let to = decision.as_ref().map(|decision| decision.addresses.clone()).unwrap_or_default();
        let lost: Vec<_> = from.iter().filter(|address| !to.contains(address)).collect();
        if !lost.is_empty() {
            let why = match &decision {
                Some(decision) => decision
                    .loss
                    .as_ref()
                    .map_or("It asks for something else".into(), ToString::to_string),
                None => "It is no longer a LoadBalancer".into(),
            };
            found.error(
                &place,
                "",
                "AddressLost",
                format_args!("would lose {}. {why}", some_of(&lost)),
            );
        }
        if let Some(decision) = decision.filter(|d| !d.is_served() || d.warnings().next().is_some())
        {
            found.warn(&place, "", decision.reason(), decision);
        }
        let change = match (lost.is_empty(), to.iter().any(|address| !from.contains(address))) {
            (true, false) => continue,
            (true, true) => "gain",
            (false, false) => "lose",
            (false, true) => "change",
        };
        changes.push(Change { service: key.to_string(), change, from, to });
    }
    changes
}

/// The Service that `kubectl apply` would leave, as far as that bears on its addresses.
fn applied(old: Service, mut new: Service, usual_families: Option<Vec<String>>) -> Service {
    // An apply removes only the labels and annotations that the one before it wrote.
    let last = old.annotations().get("kubectl.kubernetes.io/last-applied-configuration");
    let last: Service = last.and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default();
    let keep = |new: &mut Labels, old: &Labels, last: &Labels| {
        for (key, value) in old.iter().filter(|(key, _)| !last.contains_key(*key)) {
            new.entry(key.clone()).or_insert_with(|| value.clone());
        }
    };
    keep(new.labels_mut(), old.labels(), last.labels());
    keep(new.annotations_mut(), old.annotations(), last.annotations());

    let (spec, old_spec) = (new.spec.get_or_insert_default(), old.spec.unwrap_or_default());
    spec.ip_family_policy = spec.ip_family_policy.take().or(old_spec.ip_family_policy);
    give_cluster_ips(spec, old_spec.ip_families.or(usual_families));
    new.metadata.creation_timestamp = old.metadata.creation_timestamp;
    new.metadata.uid = old.metadata.uid;
    new.status = old.status;
    new
}

/// Only the families of the ClusterIPs matter. PreferDualStack keeps those that it has.
fn give_cluster_ips(spec: &mut ServiceSpec, otherwise: Option<Vec<String>>) {
    let mut families = spec.ip_families.take().or(otherwise).unwrap_or_else(|| vec!["IPv4".into()]);
    match (spec.ip_family_policy.as_deref(), &families[..]) {
        (Some("RequireDualStack"), [only]) => {
            families.push(if only == "IPv4" { "IPv6" } else { "IPv4" }.into())
        }
        (Some("SingleStack"), _) => families.truncate(1),
        _ => {}
    }
    let stand_in = |family: &String| if family == "IPv4" { "0.0.0.0" } else { "::" }.to_owned();
    spec.cluster_ips = Some(families.iter().map(stand_in).collect());
    spec.cluster_ip = families.first().map(stand_in);
    spec.ip_families = Some(families);
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value, json};

    use super::*;

    #[test]
    fn an_apply_removes_only_the_labels_that_the_last_one_wrote() {
        let labelled = |labels: Value| json!({"metadata": {"labels": labels}});
        let mut old = labelled(json!({"by-hand": "1", "dropped": "1", "edited": "1"}));
        let last = labelled(json!({"dropped": "1", "edited": "1"})).to_string();
        old["metadata"]["annotations"] =
            json!({"kubectl.kubernetes.io/last-applied-configuration": last});
        let new = labelled(json!({"edited": "2"}));
        let result = applied(from_value(old).unwrap(), from_value(new).unwrap(), None);
        assert_eq!(json!(result.labels()), json!({"by-hand": "1", "edited": "2"}));
    }
}
