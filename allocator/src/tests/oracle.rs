//! The rules once more, by brute force and straight from the JSON, to judge the controller by.

use std::collections::BTreeMap;
use std::net::IpAddr;

use lodestone_crds::{Config, Key, Labels, Pool};
use serde_json::Value;

use super::world::{addresses, condition};
use crate::dependencies::Dependencies;

pub(super) struct Oracle<'a> {
    pub config: &'a Config,
    pub services: &'a BTreeMap<Key, Value>,
    pub dependencies: &'a Dependencies,
}

impl Oracle<'_> {
    /// Another Service that holds one of this one's addresses and may not.
    pub(super) fn duplicate(&self, service: &Value) -> Option<&Value> {
        addresses(service).into_iter().find_map(|address| self.rivals(service, address).next())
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
                && choice.iter().all(|it| held.contains(it) || self.is_free(service, it))
        })
    }

    /// Whether nothing but the pools and the release delay could keep it from an address.
    pub(super) fn is_free(&self, service: &Value, address: &str) -> bool {
        let is_requested = self.requests(service, address);
        let may_join = |holder: &Value| is_requested || namespace(holder) == namespace(service);
        let is_own = |claimant: &Value| is_requested && uid(claimant) == uid(service);
        !self.is_protected(address)
            && self.rivals(service, address).next().is_none()
            && self.holders(address).all(may_join)
            && (self.holders(address).next().is_some() || self.claimants(address).all(is_own))
    }

    pub(super) fn is_protected(&self, address: &str) -> bool {
        let address = address.parse().unwrap();
        self.dependencies.iter().any(|(needed, _)| *needed == address)
            && self.config.pool_of(address).is_none_or(|pool| !pool.lists_alone(address))
    }

    pub(super) fn requests(&self, service: &Value, address: &str) -> bool {
        annotation(service, "loadBalancerIPs")
            .is_some_and(|it| it.split(',').any(|it| it == address))
    }

    pub(super) fn holders(&self, address: &str) -> impl Iterator<Item = &Value> {
        self.services.values().filter(move |service| addresses(service).contains(&address))
    }

    /// The Services that use an address without being given it, and that its pool admits.
    pub(super) fn claimants(&self, address: &str) -> impl Iterator<Item = &Value> {
        self.services.values().filter(move |service| {
            let exposed = &service["metadata"]["annotations"]["external-lb/ip-address"];
            (lists(service, address) || service["spec"]["type"] == "NodePort" && exposed == address)
                && self.pool(service, &[address]).is_some()
        })
    }

    /// A risk to an address that this Service holds or lists, of which it has not been warned.
    pub(super) fn unspoken_risk(&self, service: &Value) -> Option<&'static str> {
        let reasons = condition(service, "AddressAtRisk").map(|it| it["reason"].to_string());
        let intrudes = |other: &Value, address: &str| {
            lists(other, address)
                && !addresses(other).contains(&address)
                && !self.requests(other, address)
        };
        let is_listed = |address: &&str| self.services.values().any(|it| intrudes(it, address));
        let is_held =
            |address: &&str| intrudes(service, address) && self.holders(address).next().is_some();
        let is_needed =
            |it: &&str| self.dependencies.iter().any(|(needed, _)| needed.to_string() == *it);
        let held = addresses(service);
        let risks = [
            ("ExternalIP", held.iter().any(is_listed) || V4.iter().any(is_held)),
            ("ClusterAddress", held.iter().any(is_needed)),
        ];
        let is_spoken = |risk| reasons.as_ref().is_some_and(|reasons| reasons.contains(risk));
        risks.into_iter().find(|(risk, holds)| *holds && !is_spoken(*risk)).map(|(risk, _)| risk)
    }

    /// How many IPv4 addresses of a pool are held, and how many could be given.
    pub(super) fn counts(&self, pool: &Pool) -> (i64, i64) {
        let all = V4.iter().filter(|address| pool.contains(address.parse().unwrap()));
        let (held, others): (Vec<&str>, Vec<&str>) =
            all.partition(|it| self.holders(it).next().is_some());
        let open = others
            .iter()
            .filter(|it| !self.is_protected(it) && self.claimants(it).next().is_none());
        (held.len() as i64, open.count() as i64)
    }

    pub(super) fn may_draw(&self, service: &Value, choice: &[&str]) -> bool {
        self.pool(service, choice).is_some_and(|pool| pool.auto_assign)
            || annotation(service, "address-pool").is_some()
            || annotation(service, "loadBalancerIPs").is_some()
    }

    pub(super) fn would_satisfy(&self, service: &Value, choice: &[&str]) -> bool {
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
    pub(super) fn pool(&self, service: &Value, choice: &[&str]) -> Option<&Pool> {
        let choice: Vec<IpAddr> = choice.iter().map(|text| text.parse().unwrap()).collect();
        let (namespace, none) = (namespace(service), Labels::new());
        self.config
            .pool_of_all(&choice)
            .filter(|pool| pool.admits_namespace(namespace, &none) && pool.admits_service(&none))
    }

    /// The other holders of an address that it may not share with.
    pub(super) fn rivals(&self, service: &Value, address: &str) -> impl Iterator<Item = &Value> {
        self.holders(address).filter(move |other| {
            let key = annotation(service, "allow-shared-ip");
            let shares = key.is_some()
                && key == annotation(other, "allow-shared-ip")
                && service["spec"]["ports"] != other["spec"]["ports"];
            uid(other) != uid(service) && !shares
        })
    }
}

pub(super) fn uid(service: &Value) -> &str {
    service["metadata"]["uid"].as_str().unwrap()
}

pub(super) fn namespace(service: &Value) -> &str {
    service["metadata"]["namespace"].as_str().unwrap()
}

fn lists(service: &Value, address: &str) -> bool {
    service["spec"]["externalIPs"].as_array().is_some_and(|all| all.iter().any(|it| it == address))
}

pub(super) fn annotation<'a>(service: &'a Value, name: &str) -> Option<&'a str> {
    service["metadata"]["annotations"][format!("metallb.io/{name}")].as_str()
}

/// Few enough addresses that Services compete for them.
pub(super) const V4: [&str; 5] = ["10.0.0.1", "10.0.0.2", "10.0.0.3", "10.0.0.4", "10.0.0.5"];
pub(super) const V6: [&str; 3] = ["fd00::1", "fd00::2", "fd00::3"];
