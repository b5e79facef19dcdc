//! Turns Services into the groups of addresses that are elected, redoing only what changed.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::sync::Arc;

use lodestone_crds::{Key, L2Advert};
use lodestone_mesh::{Group, Input, NodeId, Placement, PlacementId};

use super::assessment::{assess, terms};
use crate::cluster::{Changes, Cluster};
use crate::eligibility::selecting;

/// The Services that layer 2 is to announce, joined by the addresses that they share.
#[derive(Default)]
pub(super) struct Plan {
    entries: BTreeMap<Key, Entry>,
    users: BTreeMap<IpAddr, Vec<Key>>,
    /// One for each set of advertisements in use. Its position is its ID.
    placements: Vec<(Vec<L2Advert>, Arc<Placement>)>,
    /// The addresses that Nodes list. The host rules leave them alone, so a move would do harm.
    of_nodes: BTreeSet<IpAddr>,
}

struct Entry {
    addresses: Box<[IpAddr]>,
    placement: PlacementId,
    /// The first address of its group.
    group: Option<IpAddr>,
}

/// The result of an update.
#[derive(Debug, Default)]
pub(super) struct Revision {
    /// The placements and the groups that may have changed, or are gone.
    pub inputs: Vec<Input>,
    /// The Services that changed, and those in the groups.
    pub services: BTreeSet<Key>,
}

impl Plan {
    /// The first address of a Service's group, if it is to be announced.
    pub(super) fn group_of(&self, service: &Key) -> Option<IpAddr> {
        self.entries.get(service)?.group
    }

    pub(super) fn placement_of(&self, service: &Key) -> Option<&Placement> {
        self.placement(self.entries.get(service)?.placement)
    }

    pub(super) fn placement(&self, id: PlacementId) -> Option<&Placement> {
        Some(&self.placements.get(id.0 as usize)?.1)
    }

    /// The Services that have this very address.
    pub(super) fn users_of(&self, address: IpAddr) -> &[Key] {
        self.users.get(&address).map_or(&[], Vec::as_slice)
    }

    /// The Services joined to an address, directly or through others.
    pub(super) fn joined_to(&self, address: IpAddr) -> BTreeSet<Key> {
        let (mut services, mut reached, mut pending) =
            (BTreeSet::new(), BTreeSet::from([address]), vec![address]);
        while let Some(address) = pending.pop() {
            for key in self.users_of(address) {
                services.insert(key.clone());
                pending.extend(
                    self.entries[key].addresses.iter().filter(|&&address| reached.insert(address)),
                );
            }
        }
        services
    }

    pub(super) fn update(&mut self, cluster: &Cluster, changes: &Changes) -> Revision {
        let mut revision = Revision { services: changes.services.clone(), ..Revision::default() };
        let before = Vec::from_iter(self.placements.iter().map(|(_, placement)| placement.clone()));
        let mut groups = BTreeMap::new();
        if changes.config {
            self.placements.clear();
            revision.services.extend(cluster.services().map(|service| service.key.clone()));
        } else if !changes.nodes.is_empty() {
            // Nodes come and go in hundreds, so none of them may cost a revision of every group.
            for (adverts, placement) in &mut self.placements {
                *placement = Arc::new(place(cluster, &Vec::from_iter(&*adverts)));
            }
        }
        if !changes.nodes.is_empty() {
            let listed = cluster.nodes().values().flat_map(|node| &node.addresses);
            let old = std::mem::replace(&mut self.of_nodes, listed.copied().collect());
            let changed = old.symmetric_difference(&self.of_nodes);
            revision.services.extend(changed.flat_map(|&it| self.users_of(it)).cloned());
        }
        let mut unsettled = BTreeSet::new();
        for key in &revision.services {
            if let Some(old) = self.remove(key) {
                groups.extend(old.group.map(|group| (group, None)));
                unsettled.extend(old.addresses);
            }
            unsettled.extend(self.insert(cluster, key).into_iter().flatten());
        }
        while let Some(address) = unsettled.pop_first() {
            let services = self.joined_to(address);
            let Some(group) = self.group(cluster, &services) else { continue };
            for key in &services {
                let old = self
                    .entries
                    .get_mut(key)
                    .and_then(|entry| entry.group.replace(group.addresses[0]));
                if let Some(old) = old {
                    groups.entry(old).or_default();
                }
            }
            for address in &group.addresses {
                unsettled.remove(address);
            }
            revision.services.extend(services);
            groups.insert(group.addresses[0], Some(group));
        }
        for position in 0..before.len().max(self.placements.len()) {
            let placement = self.placements.get(position).map(|(_, placement)| placement);
            if placement != before.get(position) {
                revision
                    .inputs
                    .push(Input::Placement(PlacementId(position as u32), placement.cloned()));
            }
        }
        revision.inputs.extend(groups.into_iter().map(|(key, group)| Input::Group(key, group)));
        revision
    }

    fn remove(&mut self, key: &Key) -> Option<Entry> {
        let entry = self.entries.remove(key)?;
        for address in &entry.addresses {
            self.users.entry(*address).and_modify(|users| users.retain(|user| user != key));
            if self.users_of(*address).is_empty() {
                self.users.remove(address);
            }
        }
        Some(entry)
    }

    fn insert(&mut self, cluster: &Cluster, key: &Key) -> Option<&[IpAddr]> {
        let service = cluster.service(key)?;
        let assessment = assess(cluster, service).ok()?;
        let adverts = assessment.advertisements();
        // Not by name: a Service whose pool is gone goes by an older configuration.
        let mut known = self.placements.iter();
        let position = known.position(|(cached, _)| cached.iter().eq(adverts.iter().copied()));
        let placement = PlacementId(position.unwrap_or(self.placements.len()) as u32);
        if position.is_none() {
            let nodes = Arc::new(place(cluster, adverts));
            self.placements.push((adverts.iter().copied().cloned().collect(), nodes));
        }
        for &address in &service.addresses {
            self.users.entry(address).or_insert_with(|| Vec::with_capacity(1)).push(key.clone());
        }
        let entry = Entry { addresses: service.addresses.clone(), placement, group: None };
        Some(&self.entries.entry(service.key.clone()).or_insert(entry).addresses)
    }

    /// Sharers are in one pool and no Service selector applies, so they have one placement.
    fn group(&self, cluster: &Cluster, keys: &BTreeSet<Key>) -> Option<Group> {
        let mut services: Vec<_> = keys.iter().filter_map(|key| cluster.service(key)).collect();
        services.sort_by_key(|service| service.created);
        let mut seen = BTreeSet::new();
        let addresses = services
            .iter()
            .flat_map(|service| &service.addresses)
            .filter(|&address| seen.insert(address));
        let hosts = services.iter().filter(|service| service.local).map(|service| {
            cluster
                .endpoints(&service.key)
                .nodes()
                .map(|node| NodeId::of(node))
                .collect::<BTreeSet<_>>()
        });
        // If no node can serve them all, the older ones are served.
        let hosts =
            hosts.reduce(|all, next| if all.is_disjoint(&next) { all } else { &all & &next });
        let local = services.iter().filter(|service| service.local);
        let draining = local.flat_map(|service| cluster.endpoints(&service.key).terminating());
        Some(Group {
            draining: draining.map(|node| NodeId::of(node)).collect(),
            placement: self.entries.get(&services.first()?.key)?.placement,
            addresses: addresses.copied().collect(),
            hosts: hosts.map(Box::from_iter),
            is_movable: services.iter().all(|service| {
                service.is_movable()
                    && !service.addresses.iter().any(|it| self.of_nodes.contains(it))
            }),
        })
    }
}

fn place(cluster: &Cluster, adverts: &[&L2Advert]) -> Placement {
    let eligible = cluster.nodes().iter().filter_map(|(name, node)| {
        let selecting = selecting(cluster, adverts.iter().copied(), node).ok()?;
        Some((NodeId::of(name), terms(&selecting, node)))
    });
    eligible.collect()
}

#[cfg(test)]
mod tests;
