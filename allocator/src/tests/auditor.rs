//! The rules of a shared cluster that depend on the past. The auditor keeps its own record of that,
//! and trusts nothing that the controller stored.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use serde_json::Value;

use super::oracle::{Oracle, V4, V6, annotation, namespace, uid};
use super::world::{RELEASE_DELAY, addresses, condition};

type Uid = String;
type Address = String;

#[derive(Default)]
pub(super) struct Auditor {
    /// What the controller has been shown: each holder of an address, with its namespace.
    holders: BTreeMap<(Address, Uid), String>,
    /// When each namespace last left an address.
    departures: BTreeMap<(Address, String), Timestamp>,
    /// The namespaces that have ever used an address.
    users: BTreeSet<(Address, String)>,
    /// What each Service could at some time have had without our annotations.
    entitled: BTreeSet<(Uid, Address)>,
    /// An address, a holder, and a Service that was granted it later.
    seniors: BTreeSet<(Address, Uid, Uid)>,
    /// What the configuration took from a Service.
    taken: BTreeMap<Uid, Address>,
}

impl Auditor {
    /// Call after each change to the oracle's view.
    pub(super) fn observe(&mut self, oracle: &Oracle, now: Timestamp) {
        let mut holders = BTreeMap::new();
        for service in oracle.services.values() {
            for address in addresses(service) {
                holders
                    .insert((address.into(), uid(service).into()), namespace(service).to_owned());
                self.users.insert((address.into(), namespace(service).into()));
            }
            let exposed = service["metadata"]["annotations"]["external-lb/ip-address"].as_str();
            self.users.extend(exposed.map(|address| (address.into(), namespace(service).into())));
            let open = V4.iter().chain(&V6).filter(|address| oracle.may_draw(service, &[address]));
            self.entitled.extend(open.map(|address| (uid(service).into(), address.to_string())));
        }
        for ((address, uid), namespace) in std::mem::replace(&mut self.holders, holders) {
            if !self.holders.contains_key(&(address.clone(), uid)) {
                self.departures.insert((address, namespace), now);
            }
        }
    }

    /// A new leader knows only of the departures that the pools' statuses list.
    pub(super) fn restart(&mut self, oracle: &Oracle) {
        let holders = std::mem::take(&mut self.holders);
        self.departures.retain(|(address, _), _| {
            oracle.config.pool_of(address.parse().unwrap()).is_some()
                && holders.keys().all(|(held, _)| held != address)
        });
    }

    /// What a Service asks for has changed, or an hour has passed.
    pub(super) fn excuse(&mut self, service: &Value) {
        self.taken.remove(uid(service));
    }

    /// Judges a write that would give `service` these addresses.
    pub(super) fn write(
        &mut self,
        oracle: &Oracle,
        service: &Value,
        new: &[&str],
        now: Timestamp,
    ) -> Result<(), String> {
        let old = addresses(service);
        for address in new.iter().filter(|address| !old.contains(address)) {
            self.grant(oracle, service, address, now).map_err(|why| format!("{address} {why}"))?;
        }
        let is_return = |address: &&str| {
            let record = condition(service, "Displaced").map(|it| it["message"].to_string());
            !old.contains(address) && record.is_some_and(|it| it.contains(&format!("{address}\\")))
        };
        if old.iter().all(|address| new.contains(address)) || new.iter().any(is_return) {
            return Ok(());
        }
        let must_yield = |address: &&str| {
            oracle.rivals(service, address).any(|rival| {
                let pair = (address.to_string(), uid(service).into(), uid(rival).into());
                namespace(rival) == namespace(service) || !self.seniors.contains(&pair)
            })
        };
        if oracle.would_satisfy(service, &old) && !old.iter().any(must_yield) {
            return Err("is moved for nothing, or for a later holder".into());
        }
        Ok(())
    }

    /// Notes a write that has landed, on `old`.
    pub(super) fn landed(&mut self, oracle: &Oracle, old: &Value, new: &Value) {
        let is_plain =
            ["loadBalancerIPs", "address-pool"].iter().all(|it| annotation(old, it).is_none())
                && old["spec"]["clusterIPs"].as_array().unwrap().len() == 1
                && condition(old, "Displaced").is_none();
        // It is marked as releasing only by a leader that saw the pool go.
        let is_releasing =
            condition(old, "Allocated").is_some_and(|it| it["reason"] == "Releasing");
        if let [address] = addresses(old)[..]
            && is_plain
            && is_releasing
            && !addresses(new).contains(&address)
            && oracle.rivals(old, address).next().is_none()
            && !oracle.holds_only_valid(old)
        {
            self.taken.insert(uid(old).into(), address.into());
        }
        self.taken.retain(|owner, lost| owner != uid(new) || !addresses(new).contains(&&**lost));
    }

    /// An address that a Service should have had back by now.
    pub(super) fn owed(&self, oracle: &Oracle, service: &Value) -> Option<&str> {
        let address = self.taken.get(uid(service))?.as_str();
        (oracle.would_satisfy(service, &[address]) && oracle.is_free(service, address))
            .then_some(address)
    }

    fn grant(
        &mut self,
        oracle: &Oracle,
        service: &Value,
        address: &str,
        now: Timestamp,
    ) -> Result<(), &str> {
        let pool =
            oracle.pool(service, &[address]).ok_or("is in no pool that admits the Service")?;
        let mut entitled = self.entitled.iter().filter(|(owner, _)| owner == uid(service));
        if !entitled.any(|(_, address)| pool.contains(address.parse().unwrap())) {
            return Err("could not be had without our annotations");
        }
        if oracle.is_protected(address) {
            return Err("is one that the cluster depends on");
        }
        let holders: Vec<&Value> = oracle.holders(address).collect();
        let own = (address.to_owned(), namespace(service).to_owned());
        if holders.iter().any(|it| namespace(it) != own.1) && !oracle.requests(service, address) {
            return Err("is held by another namespace, and was not requested");
        }
        if holders.is_empty() {
            let recent = self.departures.iter().filter(|((left, _), time)| {
                left == address && now.duration_since(**time).unsigned_abs() < RELEASE_DELAY
            });
            let recent: Vec<_> = recent.map(|(departure, _)| departure).collect();
            if !recent.is_empty() && !recent.contains(&&own) {
                return Err("was freed by another namespace within the release delay");
            }
            let mut claimants = oracle.claimants(address).filter(|it| uid(it) != uid(service));
            if !self.users.contains(&own) && claimants.any(|it| !oracle.requests(it, address)) {
                return Err("is in use by a Service that the pool admits");
            }
        }
        self.seniors.retain(|(held, senior, _)| (&**held, &**senior) != (address, uid(service)));
        let pairs = holders.iter().map(|it| (address.into(), uid(it).into(), uid(service).into()));
        self.seniors.extend(pairs);
        Ok(())
    }
}
