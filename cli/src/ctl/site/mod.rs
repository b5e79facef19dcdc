//! An installation as it is now, read once.

mod daemons;
mod inventory;

use std::collections::BTreeMap;
use std::net::IpAddr;

use anyhow::Result;
use k8s_openapi::api::core::v1::{Pod, Service};
use k8s_openapi::api::discovery::v1::EndpointSlice;
use lodestone_allocator::Decision;
use lodestone_crds::reports::{bgp, layer2};
use lodestone_crds::{Condition, Key, ServiceBGPStatus, ServiceL2Status};
use lodestone_speaker::cluster::{self, Cluster, SliceReader};
use serde::Serialize;
use serde::de::DeserializeOwned;

pub(super) use self::daemons::{Absence, Daemons, session_trouble, unheard};
pub(super) use self::inventory::Inventory;
use super::Flags;
use super::connection::Connection;
use lodestone_runtime::Source;

pub(super) struct Site {
    pub inventory: Inventory,
    /// The speakers' view.
    pub cluster: Cluster,
    /// The allocator's verdict on each Service that it serves.
    pub decisions: BTreeMap<Key, Decision>,
    pub daemons: Daemons,
    /// By Service.
    pub slices: BTreeMap<Key, Vec<EndpointSlice>>,
    pub layer2: BTreeMap<Key, layer2::Announcement>,
    pub bgp: BTreeMap<Key, Vec<bgp::Announcement>>,
}

impl Site {
    pub(super) async fn read(connection: &Connection, flags: &Flags) -> Result<Self> {
        let inventory = Inventory::read(connection, flags).await?;
        let namespace = &inventory.install_namespace;
        let (slices, pods, layer2, routed) = tokio::try_join!(
            connection.list::<EndpointSlice>(Source::all::<EndpointSlice>()),
            connection.list_if_allowed::<Pod>(Source::namespaced::<Pod>(namespace)),
            read_layer2(connection, namespace),
            connection.list_if_served::<ServiceBGPStatus>(Source::namespaced::<ServiceBGPStatus>(
                namespace
            )),
        )?;
        let cluster = speakers_view(&inventory, &slices)?;
        Ok(Self {
            decisions: inventory.snapshot().decisions(cluster.config()),
            daemons: Daemons::judge(&cluster, &inventory.states, &pods.unwrap_or_default()),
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

    /// Another host that the Service's announcer finds answering for one of its addresses.
    pub(super) fn conflict(&self, service: &Service) -> Option<&layer2::Conflict> {
        let announcement = self.layer2.get(&Key::of(service))?;
        let mut conflicts = self.daemons.layer2(&announcement.node)?.conflicts.iter();
        conflicts.find(|conflict| announcement.addresses.contains(&conflict.address))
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

/// A condition of a Service.
pub(super) fn condition(service: &Service, type_: &str) -> Option<Condition> {
    lodestone_crds::service::condition(service, type_).cloned().map(Condition::from)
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
    let mut reader = SliceReader::default();
    for slice in slices {
        cluster.set_slice(Key::of(slice), reader.read(trim(slice)?));
    }
    cluster.commit();
    Ok(cluster)
}

/// Reads an object again, as the slim type that a speaker reads it as.
fn trim<T: DeserializeOwned>(object: &impl Serialize) -> Result<T> {
    Ok(serde_json::from_value(serde_json::to_value(object)?)?)
}

fn service_of(slice: &EndpointSlice) -> Option<Key> {
    let name = slice.metadata.labels.as_ref()?.get("kubernetes.io/service-name")?;
    Some(Key::new(slice.metadata.namespace.as_ref()?, name))
}

/// Gathers the values of equal keys.
pub(super) fn group<K: Ord, V>(pairs: impl IntoIterator<Item = (K, V)>) -> BTreeMap<K, Vec<V>> {
    let mut groups = BTreeMap::<K, Vec<V>>::new();
    pairs.into_iter().for_each(|(key, value)| groups.entry(key).or_default().push(value));
    groups
}
