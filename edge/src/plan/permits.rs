//! Which addresses a Service may have.

use std::collections::{BTreeSet, HashMap};
use std::net::IpAddr;

use lodestone_crds::{Family, Key};

use crate::cluster::Cluster;
use crate::refusal::Refusal;
use crate::service::{Service, Socket};
use crate::settings::Settings;
use crate::snapshot::Snapshot;

pub(super) struct Permits<'a> {
    cluster: &'a Cluster,
    settings: &'a Settings,
    served: &'a Snapshot,
    nodes: HashMap<IpAddr, &'a Key>,
    granted: HashMap<IpAddr, &'a Key>,
}

impl<'a> Permits<'a> {
    pub(super) fn new(cluster: &'a Cluster, settings: &'a Settings, served: &'a Snapshot) -> Self {
        let each = |key, addresses: &'a [IpAddr]| addresses.iter().map(move |&ip| (ip, key));
        let Cluster { nodes, services } = cluster;
        Self {
            cluster,
            settings,
            served,
            nodes: nodes.iter().flat_map(|(key, node)| each(key, &node.addresses)).collect(),
            granted: services.iter().flat_map(|(key, entry)| each(key, &entry.granted)).collect(),
        }
    }

    /// The addresses to serve a Service on. If its request is unreadable or refused, it keeps those
    /// that it is served on or has `held`, for as long as it may have them.
    pub(super) fn choose(
        &self,
        key: &Key,
        asked: Result<Vec<IpAddr>, Refusal>,
        held: &BTreeSet<Socket>,
        refusals: &mut Vec<Refusal>,
    ) -> Vec<IpAddr> {
        let mut chosen = asked.map_err(|refusal| refusals.push(refusal)).unwrap_or_default();
        chosen.retain(|&it| self.check(key, it).map_err(|refusal| refusals.push(refusal)).is_ok());
        if !refusals.is_empty() {
            let last = self.served.services.get(&key.to_string()).map(Service::addresses);
            let earlier = last.into_iter().flatten().chain(held.iter().map(|it| it.address.ip()));
            chosen.extend(earlier.filter(|&address| self.check(key, address).is_ok()));
            chosen.sort_by_key(|&address| Family::of(address));
            chosen.dedup_by_key(|address| Family::of(*address));
        } else if chosen.is_empty() {
            refusals.push(Refusal::NoAddress);
        }
        chosen
    }

    pub(super) fn check(&self, key: &Key, address: IpAddr) -> Result<(), Refusal> {
        let taken = |holder| Err(Refusal::AddressTaken { address, holder });
        let is_inherited =
            || self.served.inherited.get(&key.to_string()).is_some_and(|it| it.contains(&address));
        if !is_routable(address) {
            Err(Refusal::Unroutable(address))
        } else if self.settings.vrrp.peers.contains(&address) {
            Err(Refusal::HostAddress(address))
        } else if let Some(node) = self.nodes.get(&address) {
            taken(format!("node {node}"))
        } else if let Some(other) = self.granted.get(&address)
            && !self.is_granted(key, address)
        {
            taken(format!("Service {other}"))
        } else if self.is_given(key, address) || is_inherited() {
            Ok(())
        } else {
            Err(Refusal::AddressNotAllowed { address, line: self.settings.line_listing([address]) })
        }
    }

    /// Whether the allocator or the administrator gives the Service this address.
    pub(super) fn is_given(&self, key: &Key, address: IpAddr) -> bool {
        self.is_granted(key, address) || self.settings.lists(address)
    }

    fn is_granted(&self, key: &Key, address: IpAddr) -> bool {
        self.cluster.services.get(key).is_some_and(|entry| entry.granted.contains(&address))
    }
}

fn is_routable(address: IpAddr) -> bool {
    let special = match address {
        IpAddr::V4(v4) => v4.is_link_local() || v4.is_broadcast(),
        IpAddr::V6(v6) => v6.is_unicast_link_local() || v6.to_ipv4_mapped().is_some(),
    };
    !(special || address.is_unspecified() || address.is_loopback() || address.is_multicast())
}
