//! As much of a configuration as announces one Service.

use std::collections::BTreeMap;
use std::net::IpAddr;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{Config, Objects, Pool};
use crate::names::annotation;
use crate::{Kind, Labels};

/// What a Service is announced by while it keeps addresses that no pool has any more. The allocator
/// stores it on the Service, so that it outlasts the objects and the speakers' memory of them.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Excerpt {
    /// The name of the pool that had the addresses.
    pub pool: String,
    addresses: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    announced_by: Option<String>,
    /// The specs of the advertisements that applied, by name.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    layer2: BTreeMap<String, Value>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    bgp: BTreeMap<String, Value>,
}

impl Excerpt {
    /// For a Service with these labels that has `held` from the named pool. Neither the pool nor
    /// the addresses need be in `config`.
    pub fn new(config: &Config, name: &str, held: &[IpAddr], service: &Labels) -> Self {
        let pool = config.pool(name);
        let entry = |address: &IpAddr| {
            let entry = pool.into_iter().flat_map(Pool::entries).find(|it| it.contains(*address));
            entry.map_or(address.to_string(), ToString::to_string)
        };
        let labels = pool.map(|pool| pool.labels.clone()).unwrap_or_default();
        let spec = |kind, name: &String| {
            let mut spec = config.verdict(kind, name)?.accepted_spec.clone()?;
            spec.as_object_mut()?.retain(|field, _| !field.starts_with("ipAddressPool"));
            Some((name.clone(), spec))
        };
        let layer2 = config.l2_advertisements.iter().filter(|advert| {
            advert.pools.includes(name, &labels) && advert.service_selectors.matches(service)
        });
        let bgp = config.bgp_advertisements.iter().filter(|advert| {
            advert.pools.includes(name, &labels) && advert.service_selectors.matches(service)
        });
        let mut addresses: Vec<String> = held.iter().map(entry).collect();
        addresses.dedup();
        Self {
            pool: name.into(),
            addresses,
            announced_by: pool.and_then(|pool| pool.announced_by.clone()),
            layer2: layer2.filter_map(|it| spec(Kind::L2Advertisement, &it.name)).collect(),
            bgp: bgp.filter_map(|it| spec(Kind::BGPAdvertisement, &it.name)).collect(),
        }
    }

    /// A configuration with the one pool and its advertisements.
    pub fn compile(&self) -> serde_json::Result<Config> {
        let mut objects = Objects::default();
        let mark = self.announced_by.as_ref().map(|by| json!({annotation::ANNOUNCED_BY: by}));
        objects.apply(json!({
            "kind": Kind::IPAddressPool.name(),
            "metadata": {"name": self.pool, "annotations": mark},
            "spec": {"addresses": self.addresses},
        }))?;
        for (kind, specs) in
            [(Kind::L2Advertisement, &self.layer2), (Kind::BGPAdvertisement, &self.bgp)]
        {
            for (name, spec) in specs {
                let metadata = json!({"name": name});
                objects.apply(json!({"kind": kind.name(), "metadata": metadata, "spec": spec}))?;
            }
        }
        Ok(Config::compile(&objects, None))
    }
}
