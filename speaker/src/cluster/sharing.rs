//! The addresses whose Services the BGPAdvertisements' `serviceSelectors` tell apart.

use std::collections::{BTreeMap, BTreeSet};
use std::mem;
use std::net::IpAddr;

use lodestone_crds::{BgpAdvert, Config, Key};

use super::Service;

/// How the Services on one address differ.
#[derive(Debug, PartialEq)]
pub(crate) struct Sharers {
    /// Of those that have a say in the route. However many Services there are, few of these are distinct.
    pub selections: BTreeSet<Selection>,
    pub span_namespaces: bool,
}

/// The names of the BGPAdvertisements that have `serviceSelectors` which match a Service.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Selection(BTreeSet<String>);

impl Sharers {
    /// `None` if the selectors treat all alike.
    fn of(address: IpAddr, holders: &[(&Service, &Config)]) -> Option<Self> {
        let select = |(service, config): &(&Service, &Config)| Selection::of(service, config);
        if BTreeSet::from_iter(holders.iter().map(select)).len() < 2 {
            return None;
        }
        let services = || holders.iter().map(|(service, _)| *service);
        let since = |service: &Service| service.grants.as_ref()?.since(address);
        let oldest = services().min_by_key(|it| (since(it), it.created, &it.key))?;
        let is_guest = |service: &Service| service.key.namespace() != oldest.key.namespace();
        // The allocator puts out a guest that has stopped agreeing. Until then, it must not cost
        // the oldest holder its route.
        let has_a_say = |(service, _): &&(&Service, &Config)| {
            !is_guest(service) || !service.grants.as_ref().is_some_and(|grants| grants.is_agreed)
        };
        let selections = holders.iter().filter(has_a_say).map(select).collect();
        Some(Self { selections, span_namespaces: services().any(is_guest) })
    }
}

impl Selection {
    fn of(service: &Service, config: &Config) -> Self {
        let matching = config.bgp_advertisements.iter().filter(|advert| {
            !advert.service_selectors.is_empty()
                && advert.service_selectors.matches(&service.labels)
        });
        Self(matching.map(|advert| advert.name.clone()).collect())
    }

    pub(crate) fn includes(&self, advert: &BgpAdvert) -> bool {
        advert.service_selectors.is_empty() || self.0.contains(&advert.name)
    }
}

#[derive(Debug, Default)]
pub(super) struct SharingIndex {
    holders: BTreeSet<(IpAddr, Key)>,
    differing: BTreeMap<IpAddr, Sharers>,
    touched: BTreeSet<IpAddr>,
}

impl SharingIndex {
    pub(super) fn get(&self, address: IpAddr) -> Option<&Sharers> {
        self.differing.get(&address)
    }

    pub(super) fn replace(&mut self, key: &Key, old: Option<&Service>, new: Option<&Service>) {
        for &address in old.iter().flat_map(|old| &old.addresses) {
            self.holders.remove(&(address, key.clone()));
            self.touched.insert(address);
        }
        for &address in new.iter().flat_map(|new| &new.addresses) {
            self.holders.insert((address, key.clone()));
            self.touched.insert(address);
        }
    }

    /// Catches up, and returns the Services whose sharers now differ in another way. `find` gives
    /// a Service with the configuration that it is announced by.
    pub(super) fn commit<'a>(
        &mut self,
        has_new_config: bool,
        find: impl Fn(&Key) -> Option<(&'a Service, &'a Config)>,
    ) -> Vec<Key> {
        if has_new_config {
            self.touched.extend(self.holders.iter().map(|&(address, _)| address));
        }
        let (mut affected, least) = (Vec::new(), Key::new("", ""));
        for address in mem::take(&mut self.touched) {
            let from = self.holders.range((address, least.clone())..);
            let keys = from.take_while(|holder| holder.0 == address).map(|(_, key)| key);
            let new = Sharers::of(address, &Vec::from_iter(keys.clone().filter_map(&find)));
            if self.differing.remove(&address) != new {
                affected.extend(keys.cloned());
            }
            self.differing.extend(new.map(|new| (address, new)));
        }
        affected
    }
}
