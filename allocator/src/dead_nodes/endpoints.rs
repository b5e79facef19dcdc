//! Which of a dead node's Pods may be marked.

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;

use lodestone_crds::names::{annotation, condition};
use lodestone_crds::objects::{ServiceObject, Slim};
use lodestone_crds::service::{Classes, Handler};
use serde::Deserialize;

use super::judge::Verdict;
use super::pod::Pod;

/// What was found on a node while its verdict was awaited, by namespace.
pub(super) type Findings = BTreeMap<String, Vec<Candidate>>;

/// A Pod behind a `Cluster` Service that the speakers announce.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Candidate {
    pub pod: Pod,
    /// The Services of any type that a mark would take it out of.
    pub services: BTreeSet<String>,
    /// One of its TCP ports, and the same port of some Pods on other nodes.
    pub port: Option<SocketAddr>,
    pub siblings: Vec<SocketAddr>,
    pub reach: Reach,
}

/// What came of probing a Pod's own port.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Reach {
    Answers,
    /// It does not answer, and a sibling does.
    Silent,
    /// It has no TCP port, or a NetworkPolicy may be keeping the probe out.
    Unknown,
}

/// What a mark would do to a Service.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Role {
    /// It would end the failures of a share of the clients' connections.
    Announced,
    /// Nothing, since the Service publishes Pods that are not ready.
    Indifferent,
    Other,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Slice {
    metadata: SliceMeta,
    address_type: String,
    endpoints: Option<Vec<Endpoint>>,
    ports: Option<Vec<Port>>,
}

pub(super) const SERVICE_LABEL: &str = "kubernetes.io/service-name";

/// The name of a pool whose addresses something else announces.
pub(super) fn foreign_pool(pool: Slim) -> Option<String> {
    let mark = pool.metadata.annotations.get(annotation::ANNOUNCED_BY)?;
    (!mark.trim().is_empty()).then_some(pool.metadata.name)
}

pub(super) fn role(
    ServiceObject(service): &ServiceObject,
    classes: &Classes,
    foreign_pools: &[String],
) -> Role {
    let (Some(spec), Some(status)) = (&service.spec, &service.status) else { return Role::Other };
    let ingress = status.load_balancer.as_ref().and_then(|it| it.ingress.as_ref());
    let mut conditions = status.conditions.iter().flatten();
    let annotations = service.metadata.annotations.as_ref();
    let pool = annotations.and_then(|all| all.get(annotation::ALLOCATED_FROM_POOL));
    let is_announced = classes.handler(service) == Some(Handler::Speakers)
        && ingress.is_some_and(|ingress| !ingress.is_empty())
        && !conditions.any(|it| it.type_ == condition::ANNOUNCED && it.status != "True")
        && !pool.is_some_and(|pool| foreign_pools.contains(pool));
    if spec.publish_not_ready_addresses == Some(true) {
        Role::Indifferent
    } else if is_announced && spec.external_traffic_policy.as_deref() != Some("Local") {
        Role::Announced
    } else {
        Role::Other
    }
}

/// `roles` and `slices` are those of the Pod's namespace.
pub(super) fn candidate(
    pod: Pod,
    node: &str,
    roles: &BTreeMap<String, Role>,
    slices: &[Slice],
) -> Option<Candidate> {
    let role = |slice: &Slice| roles.get(slice.service()).copied().unwrap_or(Role::Other);
    let own = slices.iter().filter(|slice| slice.has(&pod));
    let own = Vec::from_iter(own.filter(|slice| role(slice) != Role::Indifferent));
    let announced = || own.iter().filter(|slice| role(slice) == Role::Announced);
    announced().next()?;
    let ports = announced().find_map(|slice| {
        let port = slice.address(slice.endpoints().find(|it| it.is(&pod))?)?;
        let others = slice.endpoints().filter(|it| it.is_ready() && it.node_name != node);
        Some((port, others.filter_map(|it| slice.address(it)).take(SIBLINGS).collect()))
    });
    let (port, siblings) = ports.unzip();
    let services = own.iter().map(|slice| slice.service().to_owned()).collect();
    let siblings = siblings.unwrap_or_default();
    Some(Candidate { pod, services, port, siblings, reach: Reach::Unknown })
}

impl Candidate {
    pub(super) fn note(&mut self, answering: &BTreeSet<SocketAddr>) {
        if self.port.is_some_and(|port| answering.contains(&port)) {
            self.reach = Reach::Answers;
        } else if self.siblings.iter().any(|sibling| answering.contains(sibling)) {
            self.reach = Reach::Silent;
        }
    }

    /// `slices` include all those of [`Self::services`].
    pub(super) fn may_be_marked(&self, verdict: &Verdict, slices: &[Slice]) -> bool {
        let is_dead = match self.reach {
            Reach::Answers => false,
            Reach::Silent => true,
            Reach::Unknown => !verdict.is_refusing,
        };
        let is_survivor = |it: &Endpoint| it.is_ready() && !verdict.down.contains(&it.node_name);
        // A proxy keeps a Service's endpoints by family and by port.
        let is_covered = |own: &Slice| {
            let kin = slices.iter().filter(|other| {
                (other.service(), &other.address_type) == (own.service(), &own.address_type)
                    && other.endpoints().any(|it| is_survivor(it) && !it.is(&self.pod))
            });
            let serves =
                |port: &Port| kin.clone().flat_map(Slice::ports).any(|it| it.name == port.name);
            kin.clone().next().is_some() && own.ports().all(serves)
        };
        let mut own = (slices.iter())
            .filter(|slice| self.services.contains(slice.service()))
            .filter(|slice| slice.has(&self.pod))
            .peekable();
        is_dead && own.peek().is_some() && own.all(is_covered)
    }
}

impl Slice {
    pub(super) fn has(&self, pod: &Pod) -> bool {
        self.endpoints().any(|endpoint| endpoint.is(pod))
    }

    fn service(&self) -> &str {
        &self.metadata.labels.service
    }

    fn endpoints(&self) -> impl Iterator<Item = &Endpoint> {
        self.endpoints.iter().flatten()
    }

    fn ports(&self) -> impl Iterator<Item = &Port> {
        self.ports.iter().flatten()
    }

    fn address(&self, endpoint: &Endpoint) -> Option<SocketAddr> {
        let port = self.ports().filter(|port| port.protocol == "TCP").find_map(|it| it.port)?;
        Some(SocketAddr::new(endpoint.addresses.first()?.parse().ok()?, port.try_into().ok()?))
    }
}

impl Endpoint {
    fn is(&self, pod: &Pod) -> bool {
        *self.target_ref.uid == *pod.uid
    }

    fn is_ready(&self) -> bool {
        self.conditions.ready != Some(false)
    }
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
struct SliceMeta {
    labels: SliceLabels,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
struct SliceLabels {
    #[serde(rename = "kubernetes.io/service-name")]
    service: String,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Endpoint {
    addresses: Vec<String>,
    conditions: Readiness,
    node_name: String,
    target_ref: Target,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
struct Readiness {
    ready: Option<bool>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
struct Target {
    uid: String,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
struct Port {
    name: String,
    protocol: String,
    port: Option<i32>,
}

const SIBLINGS: usize = 2;
