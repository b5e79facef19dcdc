//! An installation as it is now, read once.

mod daemons;
mod inventory;

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::time::Duration;

use anyhow::Result;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::{Event, Pod, Service};
use k8s_openapi::api::discovery::v1::EndpointSlice;
use lodestone_allocator::Decision;
use lodestone_crds::reports::{bgp, layer2};
use lodestone_crds::{Condition, ServiceBGPStatus, ServiceL2Status};
use lodestone_runtime::Key;
use lodestone_speaker::cluster::{self, Cluster, NodeObject, SliceReader};
use lodestone_speaker::layer2::Terms;
use serde::Serialize;
use serde::de::DeserializeOwned;

pub(super) use self::daemons::{Absence, Daemons, session_trouble, unheard};
pub(super) use self::inventory::Inventory;
use super::Flags;
use super::connection::{Connection, Query};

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
    /// By the Service's UID.
    conflicts: BTreeMap<String, String>,
}

impl Site {
    pub(super) async fn read(connection: &Connection, flags: &Flags) -> Result<Self> {
        let inventory = Inventory::read(connection, flags).await?;
        let namespace = &inventory.install_namespace;
        let (slices, pods, layer2, conflicts, routed) = tokio::try_join!(
            connection.list::<EndpointSlice>(Query::all::<EndpointSlice>()),
            connection.list_if_allowed::<Pod>(Query::all::<Pod>().within(namespace)),
            read_layer2(connection, namespace),
            read_conflicts(connection),
            connection.list_if_served::<ServiceBGPStatus>(
                Query::all::<ServiceBGPStatus>().within(namespace)
            ),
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
            conflicts,
            inventory,
            cluster,
        })
    }

    /// What a speaker has lately said of another host that claims the Service's address.
    pub(super) fn conflict(&self, service: &Service) -> Option<&String> {
        self.conflicts.get(service.metadata.uid.as_ref()?)
    }

    /// The interfaces that a node's speaker reports and that the advertisements allow.
    pub(super) fn links(&self, node: &str, terms: &Terms) -> Vec<&layer2::Link> {
        let reported = self.daemons.layer2(node).into_iter().flat_map(|report| &report.interfaces);
        let allowed =
            |name: &String| terms.interfaces.is_empty() || terms.interfaces.contains(name);
        reported.filter(|link| allowed(&link.name)).collect()
    }
}

/// The ServiceL2Status objects, by Service.
pub(super) async fn read_layer2(
    connection: &Connection,
    namespace: &str,
) -> Result<BTreeMap<Key, ServiceL2Status>> {
    let query = Query::all::<ServiceL2Status>().within(namespace);
    let reports = connection.list_if_served::<ServiceL2Status>(query).await?.into_iter();
    let key =
        |status: &layer2::Announcement| Key::new(&status.service_namespace, &status.service_name);
    Ok(reports.map(|report| (key(&report.status), report)).collect())
}

/// A speaker tells of a conflict by an event, and again every ten minutes while it goes on.
async fn read_conflicts(connection: &Connection) -> Result<BTreeMap<String, String>> {
    let query = Query::all::<Event>().matching("reason=AddressConflict");
    let mut events = connection.list_if_allowed::<Event>(query).await?.unwrap_or_default();
    events.sort_by_key(|event| event.last_timestamp.clone());
    let horizon = Timestamp::now() - Duration::from_secs(11 * 60);
    let recent = events.into_iter().filter_map(|event| {
        let time = Some(event.last_timestamp?.0).filter(|time| *time > horizon)?;
        Some((event.involved_object.uid?, format!("At {time}, {}", event.message?)))
    });
    Ok(recent.collect())
}

pub(super) fn is_on_subnet(link: &layer2::Link, address: IpAddr) -> bool {
    link.subnets.iter().any(|net| net.contains(&address))
}

/// A condition of a Service.
pub(super) fn condition(service: &Service, type_: &str) -> Option<Condition> {
    let conditions = service.status.as_ref()?.conditions.as_ref()?;
    conditions.iter().find(|condition| condition.type_ == type_).cloned().map(Condition::from)
}

fn speakers_view(inventory: &Inventory, slices: &[EndpointSlice]) -> Result<Cluster> {
    let mut cluster =
        Cluster::new(inventory.states.iter().any(|state| state.status.ignore_exclude_label));
    cluster.set_objects(inventory.objects.clone());
    for node in &inventory.nodes {
        cluster.set_node(Key::of(node).name(), Some(trim::<NodeObject>(node)?.into()));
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
