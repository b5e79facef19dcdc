//! The rules once more, by brute force and straight from the JSON, to judge the controller by.

use std::collections::BTreeMap;
use std::net::IpAddr;

use lodestone_crds::{Config, Key, Labels, Pool};
use serde_json::Value;

use super::world::addresses;

pub(super) struct Oracle<'a> {
    pub config: &'a Config,
    pub services: &'a BTreeMap<Key, Value>,
}

impl Oracle<'_> {
    /// Another Service that holds one of this one's addresses and may not.
    pub(super) fn duplicate(&self, service: &Value) -> Option<&Value> {
        addresses(service).into_iter().find_map(|address| self.barred_by(service, address))
    }

    /// Whether it holds all that it needs, and nothing that it should not.
    pub(super) fn is_content(&self, service: &Value) -> bool {
        self.would_satisfy(service, &addresses(service)) && self.duplicate(service).is_none()
    }

    pub(super) fn holds_only_valid(&self, service: &Value) -> bool {
        let held = addresses(service);
        held.is_empty() || self.pool(service, &held).is_some()
    }

    /// Free addresses that would make it content, or give it a family that it lacks.
    pub(super) fn improvement(&self, service: &Value) -> Option<Vec<&'static str>> {
        let held = addresses(service);
        let pairs = V4.iter().flat_map(|v4| V6.iter().map(move |v6| vec![*v4, *v6]));
        V4.iter().chain(&V6).map(|one| vec![*one]).chain(pairs).find(|choice| {
            let better = match self.is_content(service) {
                true => choice.len() > held.len() && choice.contains(&held[0]),
                false => self.may_draw(service, choice),
            };
            better
                && self.would_satisfy(service, choice)
                && choice.iter().all(|address| self.barred_by(service, address).is_none())
        })
    }

    fn may_draw(&self, service: &Value, choice: &[&str]) -> bool {
        self.pool(service, choice).is_some_and(|pool| pool.auto_assign)
            || annotation(service, "address-pool").is_some()
            || annotation(service, "loadBalancerIPs").is_some()
    }

    fn would_satisfy(&self, service: &Value, choice: &[&str]) -> bool {
        let Some(pool) = self.pool(service, choice) else { return false };
        let spec = &service["spec"];
        let families = spec["clusterIPs"].as_array().unwrap();
        let is_v6 = |address: &str| address.contains(':');
        let fits = |address: &&str| {
            families.iter().any(|cluster| is_v6(cluster.as_str().unwrap()) == is_v6(address))
        };
        let complete = choice.len() == families.len();
        let requested = annotation(service, "loadBalancerIPs").is_none_or(|text| {
            let requested: Vec<&str> = text.split(',').collect();
            complete
                && requested.len() == choice.len()
                && choice.iter().all(|a| requested.contains(a))
        });
        choice.iter().all(fits)
            && (complete || spec["ipFamilyPolicy"] == "PreferDualStack")
            && requested
            && annotation(service, "address-pool").is_none_or(|name| name == pool.name)
    }

    /// The one pool of the addresses, if it admits the Service.
    fn pool(&self, service: &Value, choice: &[&str]) -> Option<&Pool> {
        let choice: Vec<IpAddr> = choice.iter().map(|text| text.parse().unwrap()).collect();
        let (namespace, none) = (service["metadata"]["namespace"].as_str().unwrap(), Labels::new());
        self.config
            .pool_of_all(&choice)
            .filter(|pool| pool.admits_namespace(namespace, &none) && pool.admits_service(&none))
    }

    fn barred_by(&self, service: &Value, address: &str) -> Option<&Value> {
        self.services.values().find(|other| {
            let key = annotation(service, "allow-shared-ip");
            let shares = key.is_some()
                && key == annotation(other, "allow-shared-ip")
                && service["spec"]["ports"] != other["spec"]["ports"];
            other["metadata"]["uid"] != service["metadata"]["uid"]
                && addresses(other).contains(&address)
                && !shares
        })
    }
}

fn annotation<'a>(service: &'a Value, name: &str) -> Option<&'a str> {
    service["metadata"]["annotations"][format!("metallb.io/{name}")].as_str()
}

/// Few enough addresses that Services compete for them.
pub(super) const V4: [&str; 5] = ["10.0.0.1", "10.0.0.2", "10.0.0.3", "10.0.0.4", "10.0.0.5"];
pub(super) const V6: [&str; 3] = ["fd00::1", "fd00::2", "fd00::3"];
