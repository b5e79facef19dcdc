//! Finds an address that a Service can share, without trying each that has its key.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::net::IpAddr;
use std::ops::RangeInclusive;

use lodestone_crds::Family;
use lodestone_crds::address::number;
use rangemap::RangeInclusiveSet;

use super::sharing::{Circle, Port, Sharing};

#[derive(Debug, Default)]
pub(super) struct Circles(BTreeMap<Circle, Addresses>);

#[derive(Debug, Default)]
struct Addresses {
    all: BTreeSet<IpAddr>,
    /// What searches have learnt: within these ranges, each of the addresses uses the port.
    busy: RefCell<HashMap<(Port, Family), RangeInclusiveSet<u128>>>,
}

impl Circles {
    pub(super) fn insert(&mut self, circle: Circle, address: IpAddr) {
        let addresses = self.0.entry(circle).or_default();
        addresses.all.insert(address);
        addresses.busy.get_mut().values_mut().for_each(|busy| busy.remove(only(address)));
    }

    pub(super) fn remove(&mut self, circle: &Circle, address: IpAddr) {
        if self.0.get_mut(circle).is_some_and(|it| it.all.remove(&address) && it.all.is_empty()) {
            self.0.remove(circle);
        }
    }

    /// Notes that an address of the circle may have stopped using these ports.
    pub(super) fn vacate(&mut self, circle: &Circle, address: IpAddr, ports: &[Port]) {
        let Some(addresses) = self.0.get_mut(circle) else { return };
        for port in ports {
            if let Some(busy) = addresses.busy.get_mut().get_mut(&(*port, Family::of(address))) {
                busy.remove(only(address));
            }
        }
    }

    /// The circle's lowest address in a range that `uses` none of the ports, and that `fits`.
    pub(super) fn first(
        &self,
        Sharing { circle, ports }: &Sharing,
        family: Family,
        range: RangeInclusive<u128>,
        uses: impl Fn(IpAddr, Port) -> bool,
        fits: impl Fn(IpAddr) -> bool,
    ) -> Option<IpAddr> {
        let addresses = self.0.get(circle)?;
        let mut busy = addresses.busy.borrow_mut();
        let (mut from, last) = range.into_inner();
        while from <= last {
            let known = ports.iter().find_map(|port| busy.get(&(*port, family))?.get(&from));
            if let Some(known) = known {
                from = known.end().checked_add(1)?;
                continue;
            }
            let address =
                *addresses.all.range(family.address(from)..=family.address(last)).next()?;
            match ports.iter().find(|port| uses(address, **port)) {
                Some(port) => {
                    busy.entry((*port, family)).or_default().insert(from..=number(address))
                }
                None if fits(address) => return Some(address),
                None => {}
            }
            from = number(address).checked_add(1)?;
        }
        None
    }
}

pub(super) fn only(address: IpAddr) -> RangeInclusive<u128> {
    number(address)..=number(address)
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use lodestone_crds::service::Handler;
    use serde_json::{from_value, json};

    use super::*;
    use crate::plan::Tenancy;

    #[test]
    fn no_search_looks_again_at_an_address_that_still_uses_the_port() {
        let metadata = json!({"annotations": {"metallb.io/allow-shared-ip": "k"}});
        let service = json!({"metadata": metadata, "spec": {"ports": [{"port": 80}]}});
        let tenancy = Tenancy::of(&from_value(service).unwrap(), Handler::Speakers);
        let (sharing, mut circles) = (tenancy.sharing().unwrap(), Circles::default());
        let (looks, vacant) = (Cell::new(0), Cell::new(None));
        let uses = |address, _| {
            looks.update(|count| count + 1);
            Some(address) != vacant.get()
        };
        let search =
            |circles: &Circles| circles.first(sharing, Family::V4, 0..=999, uses, |_| true);
        for number in 0..100 {
            circles.insert(sharing.circle.clone(), Family::V4.address(2 * number));
            assert_eq!(search(&circles), None);
        }
        assert_eq!(looks.get(), 100);

        let [between, vacated] = [51, 20].map(|number| Family::V4.address(number));
        vacant.set(Some(between));
        circles.insert(sharing.circle.clone(), between);
        assert_eq!(search(&circles), Some(between));
        vacant.set(Some(vacated));
        circles.vacate(&sharing.circle, vacated, &sharing.ports);
        assert_eq!(search(&circles), Some(vacated));
    }
}
