//! The checker of history: every version of every Service, in the order that the API stored them.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::pin::pin;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use futures::StreamExt;
use k8s_openapi::api::core::v1::Service;
use kube::runtime::watcher::{Config, Event, watcher};
use kube::{Api, Client, ResourceExt};
use tokio::task::JoinHandle;

use crate::Lab;

/// What the checker needs of a Service.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Holder {
    pub(super) name: String,
    pub(super) pool: String,
    pub(super) requested: Option<IpAddr>,
    pub(super) families: usize,
    pub(super) addresses: BTreeSet<IpAddr>,
    sharing_key: Option<String>,
    pub(super) ports: BTreeSet<i32>,
}

impl Holder {
    pub(super) fn of(service: &Service) -> Self {
        let annotation =
            |name: &str| service.annotations().get(&format!("metallb.io/{name}")).cloned();
        let spec = service.spec.clone().unwrap_or_default();
        let ingress = service.status.clone().and_then(|status| status.load_balancer?.ingress);
        Self {
            name: service.name_any(),
            pool: annotation("address-pool").unwrap_or_default(),
            requested: annotation("loadBalancerIPs").and_then(|text| text.parse().ok()),
            families: spec.cluster_ips.map_or(0, |addresses| addresses.len()),
            addresses: ingress
                .into_iter()
                .flatten()
                .filter_map(|entry| entry.ip?.parse().ok())
                .collect(),
            sharing_key: annotation("allow-shared-ip"),
            ports: spec.ports.into_iter().flatten().map(|port| port.port).collect(),
        }
    }

    /// The campaign's sharers all use TCP and the `Cluster` policy, so key and ports decide.
    pub(super) fn may_share_with(&self, other: &Self) -> bool {
        self.sharing_key.is_some()
            && self.sharing_key == other.sharing_key
            && self.ports.is_disjoint(&other.ports)
    }
}

/// Services by UID.
pub(super) type Holders = BTreeMap<String, Holder>;

#[derive(Default)]
struct Ledger {
    holders: Holders,
    breaches: BTreeSet<String>,
}

impl Ledger {
    fn record(&mut self, next: Holders) {
        for (uid, holder) in &next {
            let Holder { name, addresses, .. } = holder;
            if let Some(Holder { addresses: before, .. }) = self.holders.get(uid)
                && !before.is_empty()
                && before != addresses
            {
                self.breaches
                    .insert(format!("{name} went from {before:?} to {addresses:?} without cause"));
            }
            for other in next
                .range(..uid.clone())
                .map(|(_, other)| other)
                .filter(|other| !other.may_share_with(holder))
            {
                for address in addresses.intersection(&other.addresses) {
                    self.breaches.insert(format!("{name} and {} both hold {address}", other.name));
                }
            }
        }
        self.holders = next;
    }
}

/// Keeps the ledger from a watch.
pub(super) struct Auditor {
    ledger: Arc<Mutex<Ledger>>,
    task: JoinHandle<()>,
}

impl Auditor {
    pub(super) fn start(lab: &Lab) -> Self {
        let ledger = Arc::default();
        Self { task: lab.spawn_task(|client| audit(client, Arc::clone(&ledger))), ledger }
    }

    fn ledger(&self) -> MutexGuard<'_, Ledger> {
        self.ledger.lock().expect("the auditor runs")
    }

    pub(super) fn holders(&self) -> Holders {
        self.ledger().holders.clone()
    }

    pub(super) fn breaches(&self) -> Vec<String> {
        self.ledger().breaches.iter().cloned().collect()
    }
}

impl Drop for Auditor {
    fn drop(&mut self) {
        self.task.abort();
    }
}

async fn audit(client: Client, ledger: Arc<Mutex<Ledger>>) {
    let mut events =
        pin!(watcher(Api::<Service>::namespaced(client, "default"), Config::default()));
    let mut holders = Holders::new();
    while let Some(event) = events.next().await {
        let is_whole = matches!(event, Ok(Event::Apply(_) | Event::Delete(_) | Event::InitDone));
        match event {
            Ok(Event::Init) => holders.clear(),
            Ok(Event::InitApply(service) | Event::Apply(service)) => {
                holders.insert(service.uid().unwrap_or_default(), Holder::of(&service));
            }
            Ok(Event::Delete(service)) => {
                holders.remove(&service.uid().unwrap_or_default());
            }
            Ok(Event::InitDone) => {}
            Err(_) => tokio::time::sleep(Duration::from_millis(200)).await,
        }
        if is_whole {
            ledger.lock().expect("the campaign runs").record(holders.clone());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A Service with its address's last octet, sharing key and port.
    type Row<'a> = (&'a str, Option<u8>, Option<&'a str>, i32);

    fn breaches(history: &[&[Row]]) -> Vec<String> {
        let mut ledger = Ledger::default();
        for state in history {
            let holders = state.iter().map(|&(name, octet, key, port)| {
                let holder = Holder {
                    name: name.to_owned(),
                    addresses: octet
                        .map(|octet| IpAddr::from([192, 0, 2, octet]))
                        .into_iter()
                        .collect(),
                    sharing_key: key.map(str::to_owned),
                    ports: [port].into(),
                    ..Holder::default()
                };
                (name.to_owned(), holder)
            });
            ledger.record(holders.collect());
        }
        ledger.breaches.into_iter().collect()
    }

    #[test]
    fn granting_sharing_and_reuse_are_no_breach() {
        let sharers = [("b", Some(1), Some("key"), 80), ("c", Some(1), Some("key"), 81)];
        assert!(
            breaches(&[&[("a", None, None, 80)], &[("a", Some(1), None, 80)], &sharers]).is_empty()
        );
    }

    #[test]
    fn a_duplicate_stays_on_record_after_it_ends() {
        for (key, other_key, port) in
            [(None, None, 81), (Some("key"), Some("odd"), 81), (Some("key"), Some("key"), 80)]
        {
            let both = [("a", Some(1), key, 80), ("b", Some(1), other_key, port)];
            assert_eq!(breaches(&[&both, &[]]), ["b and a both hold 192.0.2.1"]);
        }
    }

    #[test]
    fn an_address_may_neither_change_nor_go() {
        for after in [Some(2), None] {
            assert_eq!(
                breaches(&[&[("a", Some(1), None, 80)], &[("a", after, None, 80)]]).len(),
                1
            );
        }
    }
}
