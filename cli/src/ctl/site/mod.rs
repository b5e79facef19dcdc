//! An installation as it is now, read once.

mod daemons;
mod forwarding;
mod hearing;
mod inventory;
mod pods;
mod providers;
mod roll_call;

use std::collections::BTreeMap;
use std::net::IpAddr;

use anyhow::Result;
use k8s_openapi::api::core::v1::{Pod, Service};
use k8s_openapi::api::discovery::v1::EndpointSlice;
use lodestone_allocator::Decision;
use lodestone_crds::ignored::Ignored;
use lodestone_crds::reports::{bgp, layer2};
use lodestone_crds::{Key, ServiceBGPStatus, ServiceL2Status, service};
use lodestone_runtime::Source;
use lodestone_speaker::cluster::{self, Cluster, SliceReader};
use serde::Serialize;
use serde::de::DeserializeOwned;

pub(super) use self::daemons::{Absence, Daemons};
pub(super) use self::forwarding::{Proxy, filters};
pub(super) use self::hearing::deafness;
pub(super) use self::inventory::{Installs, Inventory};
use self::pods::Pods;
pub(super) use self::pods::component;
pub(super) use self::providers::Providers;
use super::Flags;
use super::connection::Connection;
use super::output::Level;

pub(super) struct Site {
    pub inventory: Inventory,
    /// The speakers' view.
    pub cluster: Cluster,
    /// The allocator's verdict on each Service that it serves.
    pub decisions: BTreeMap<Key, Decision>,
    /// The requests that have no effect, by Service.
    pub ignored: BTreeMap<Key, Vec<Ignored>>,
    pub daemons: Daemons,
    pub providers: Providers,
    /// By Service.
    pub slices: BTreeMap<Key, Vec<EndpointSlice>>,
    pub layer2: BTreeMap<Key, layer2::Announcement>,
    pub bgp: BTreeMap<Key, Vec<bgp::Announcement>>,
}

impl Site {
    pub(super) async fn read(connection: &Connection, flags: &Flags) -> Result<Self> {
        let installs = Installs::find(connection, flags).await?;
        let namespace = &installs.namespace.clone();
        let pods =
            Pods::new(connection.list_if_allowed(Source::namespaced::<Pod>(namespace)).await?);
        // All else is read after this wait, so that it is of one moment.
        let replies =
            roll_call::hold(connection, namespace, |it| pods.absence(it).is_none()).await?;
        let (inventory, slices, layer2, routed) = tokio::try_join!(
            Inventory::read(connection, flags, installs),
            connection.list::<EndpointSlice>(Source::all::<EndpointSlice>()),
            read_layer2(connection, namespace),
            connection.list_if_served::<ServiceBGPStatus>(Source::namespaced::<ServiceBGPStatus>(
                namespace
            )),
        )?;
        let cluster = speakers_view(&inventory, &slices)?;
        let snapshot = inventory.snapshot();
        Ok(Self {
            decisions: snapshot.decisions(cluster.config()),
            ignored: snapshot.ignored(),
            daemons: Daemons::judge(&inventory.nodes, &inventory.states, &pods, &replies),
            providers: Providers::read(connection, &inventory.services).await?,
            slices: group(
                slices.into_iter().filter_map(|slice| Some((service_of(&slice)?, slice))),
            ),
            layer2: layer2.into_iter().map(|(key, report)| (key, report.status)).collect(),
            bgp: group(routed.into_iter().map(|ServiceBGPStatus { status, .. }| {
                (Key::new(&status.service_namespace, &status.service_name), status)
            })),
            inventory,
            cluster,
        })
    }

    /// Whether a Service is a provider's, and not the allocator's.
    pub(super) fn is_provided(&self, service: &Service) -> bool {
        self.providers.cover(service) && self.inventory.classes.handler(service).is_none()
    }

    /// Whether the cluster uses providers, and no other part of Lodestone.
    pub(super) fn has_only_providers(&self) -> bool {
        let Inventory { states, objects, services, .. } = &self.inventory;
        states.is_empty()
            && objects.pools.is_empty()
            && services.iter().any(|it| self.providers.cover(it))
    }

    /// Why no daemon runs at all, if none does.
    pub(super) fn nothing_runs(&self) -> Option<String> {
        let Inventory { install_namespace: name, namespaces, .. } = &self.inventory;
        let Daemons { allocator, speakers, .. } = &self.daemons;
        let absences =
            speakers.values().map(|it| it.as_ref().err()).chain([allocator.as_ref().err()]);
        let has_no_pod = absences.into_iter().all(|absence| absence == Some(&Absence::NoPod));
        let cause = match namespaces.iter().find(|it| it.metadata.name.as_ref() == Some(name)) {
            None => "is gone, and the configuration with it",
            Some(it) if it.metadata.deletion_timestamp.is_some() => "is being deleted",
            Some(_) if has_no_pod => "has none of its Pods",
            Some(_) => return None,
        };
        Some(format!(
            "Lodestone is not running: the namespace {name} {cause}; install it again, or name \
             another with --install-namespace"
        ))
    }

    /// The best that can be said of what rests on the daemons' reports.
    pub(super) fn assurance(&self) -> Level {
        if self.daemons.unconfirmed.is_empty() { Level::Ok } else { Level::Unknown }
    }

    /// The node that answers ARP and NDP for a Service, if its speaker runs.
    pub(super) fn holder(&self, service: &Key) -> Option<&str> {
        let node = self.layer2.get(service).map(|claim| claim.node.as_str());
        node.filter(|node| self.daemons.speaker(node).is_ok())
    }

    /// The nodes that have sent a route for a Service, and whose speakers run.
    pub(super) fn senders(&self, service: &Key) -> impl Iterator<Item = &str> {
        let sent = self.bgp.get(service).into_iter().flatten().filter(|it| !it.peers.is_empty());
        sent.map(|report| report.node.as_str()).filter(|node| self.daemons.speaker(node).is_ok())
    }

    /// Another host that the Service's holder finds answering for one of its addresses.
    pub(super) fn conflict(&self, service: &Service) -> Option<layer2::Conflict> {
        let announcement = self.layer2.get(&Key::of(service))?;
        let mut conflicts = self.daemons.layer2(&announcement.node)?.conflicts.iter();
        let mut found = conflicts.find(|it| announcement.addresses.contains(&it.address))?.clone();
        // A speaker takes a node that it has never heard for a stranger.
        let mut nodes = self.daemons.running().map(|(node, _)| node);
        if found.node.is_none()
            && let Some(node) = nodes.find(|node| self.macs(node).contains(&found.mac))
        {
            (found.node, found.cause) = (Some(node.into()), Some(layer2::ConflictCause::Unheard));
        }
        Some(found)
    }

    /// Those of the interfaces that a node's speaker can answer on.
    pub(super) fn macs(&self, node: &str) -> Vec<layer2::Mac> {
        let links = self.daemons.layer2(node).into_iter().flat_map(|report| &report.interfaces);
        links.map(|link| link.mac).collect()
    }

    /// The node that has an address of its own.
    pub(super) fn node_with(&self, address: IpAddr) -> Option<&str> {
        let has_it = |name: &str, registered: &[IpAddr]| {
            let network = self.daemons.speaker(name).ok().and_then(|it| it.network.as_ref());
            registered.contains(&address)
                || network.is_some_and(|it| it.addresses.contains(&address))
        };
        let mut nodes = self.inventory.nodes.iter();
        nodes.find(|node| has_it(&node.name, &node.addresses)).map(|node| node.name.as_str())
    }

    /// The names of the interfaces that a node's speaker can answer on.
    pub(super) fn interfaces(&self, node: &str) -> impl Iterator<Item = &String> {
        let reported = self.daemons.layer2(node).into_iter().flat_map(|report| &report.interfaces);
        reported.map(|link| &link.name)
    }
}

/// The ServiceL2Status objects, by Service.
pub(super) async fn read_layer2(
    connection: &Connection,
    namespace: &str,
) -> Result<BTreeMap<Key, ServiceL2Status>> {
    let query = Source::namespaced::<ServiceL2Status>(namespace);
    let reports = connection.list_if_served::<ServiceL2Status>(query).await?.into_iter();
    let key =
        |status: &layer2::Announcement| Key::new(&status.service_namespace, &status.service_name);
    Ok(reports.map(|report| (key(&report.status), report)).collect())
}

pub(super) fn is_on_subnet(link: &layer2::Link, address: IpAddr) -> bool {
    link.subnets.iter().any(|net| net.contains(&address))
}

/// Those that a Service was given, and those at which it asks the edge to expose it.
pub(super) fn addresses(object: &Service) -> Vec<IpAddr> {
    let exposed = service::external_addresses(object).unwrap_or_default();
    [service::assigned_addresses(object), exposed].concat()
}

fn speakers_view(inventory: &Inventory, slices: &[EndpointSlice]) -> Result<Cluster> {
    let mut cluster =
        Cluster::new(inventory.states.iter().any(|state| state.status.ignore_exclude_label));
    cluster.set_objects(inventory.objects.clone());
    for node in &inventory.nodes {
        cluster.set_node(&node.name, Some(node.clone()));
    }
    for service in &inventory.services {
        let trimmed = cluster::Service::read(service.clone(), &inventory.classes);
        cluster.set_service(Key::of(service), trimmed);
    }
    add_slices(&mut cluster, slices)?;
    cluster.commit();
    Ok(cluster)
}

pub(super) fn add_slices(cluster: &mut Cluster, slices: &[EndpointSlice]) -> Result<()> {
    let mut reader = SliceReader::default();
    for slice in slices {
        cluster.set_slice(Key::of(slice), reader.read(trim(slice)?));
    }
    Ok(())
}

/// Reads an object again, as the slim type that a speaker reads it as.
fn trim<T: DeserializeOwned>(object: &impl Serialize) -> Result<T> {
    Ok(serde_json::from_value(serde_json::to_value(object)?)?)
}

pub(super) fn service_of(slice: &EndpointSlice) -> Option<Key> {
    let name = slice.metadata.labels.as_ref()?.get("kubernetes.io/service-name")?;
    Some(Key::new(slice.metadata.namespace.as_ref()?, name))
}

/// Gathers the values of equal keys.
pub(super) fn group<K: Ord, V>(pairs: impl IntoIterator<Item = (K, V)>) -> BTreeMap<K, Vec<V>> {
    let mut groups = BTreeMap::<K, Vec<V>>::new();
    pairs.into_iter().for_each(|(key, value)| groups.entry(key).or_default().push(value));
    groups
}
