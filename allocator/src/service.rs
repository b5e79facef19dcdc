//! What the allocator keeps of a Service.

use std::collections::BTreeMap;
use std::net::IpAddr;

use jiff::Timestamp;
use k8s_openapi::api::core::v1 as core;
use lodestone_crds::ignored::Ignored;
use lodestone_crds::names::annotation::IP_FAMILIES;
use lodestone_crds::service::{self as read, Classes, Handler};
use lodestone_crds::{Config, Family, Key, Labels};

use crate::history::Displacement;
use crate::plan::{Obstacle, Tenancy, Use};
use crate::status::Status;

/// A Service that is ours to serve, that uses an address, or that still carries our marks.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Service {
    pub key: Key,
    pub uid: Box<str>,
    pub version: Box<str>,
    pub created: Timestamp,
    /// It only waits for its finalizers.
    pub is_deleted: bool,
    pub role: Role,
    pub tenancy: Tenancy,
    pub claims: Option<Box<Claims>>,
    pub ignored: Box<[Ignored]>,
    pub status: Status,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Role {
    /// A LoadBalancer of one of our classes.
    Served(Box<Needs>),
    /// A LoadBalancer of another class, which is never written to.
    Foreign,
    /// Not a LoadBalancer. Of several installations, only the one that serves the edge warns it by
    /// a condition, or they would undo each other's writes.
    Other { is_ours: bool },
}

/// The addresses that a Service uses without asking the allocator for them.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Claims {
    pub labels: Labels,
    pub addresses: BTreeMap<IpAddr, Use>,
}

/// What a served Service asks for.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Needs {
    pub handler: Handler,
    pub labels: Labels,
    /// The families in which an address would work.
    pub usable: &'static [Family],
    pub request: Result<Request, Obstacle>,
    pub legacy_annotations: Box<[String]>,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Request {
    /// One or two, the primary first.
    pub families: &'static [Family],
    /// Whether one of two families is better than none.
    pub one_will_do: bool,
    pub pool: Option<String>,
    pub addresses: Vec<IpAddr>,
}

impl Service {
    /// Trims a Service, to nothing if it is of no concern.
    pub(crate) fn trim(service: &core::Service, classes: &Classes) -> Option<Self> {
        let (status, serves_edge) = (Status::of(service), !classes.edge.is_empty());
        let claims = Claims::of(service, serves_edge);
        let (role, tenancy) = match classes.handler(service) {
            Some(handler) => {
                (Role::Served(Box::new(Needs::of(service, handler))), Tenancy::of(service, handler))
            }
            None if read::is_load_balancer(service) => (Role::Foreign, Tenancy::Foreign),
            None => (Role::Other { is_ours: serves_edge }, Tenancy::Sole),
        };
        let is_of_concern = match role {
            Role::Served(_) => true,
            Role::Foreign => !status.addresses.is_empty(),
            Role::Other { .. } => status.is_marked() || status.at_risk.is_some(),
        };
        let is_ours = matches!(role, Role::Served(_) | Role::Other { is_ours: true });
        let ignored: Box<[_]> =
            if is_ours { Ignored::of(service, classes).into() } else { Box::default() };
        if !is_of_concern && claims.is_none() && ignored.is_empty() {
            return None;
        }
        let metadata = &service.metadata;
        Some(Self {
            key: Key::of(service),
            uid: metadata.uid.as_deref().unwrap_or_default().into(),
            version: metadata.resource_version.as_deref().unwrap_or_default().into(),
            created: metadata.creation_timestamp.as_ref().map_or(Timestamp::MAX, |time| time.0),
            is_deleted: metadata.deletion_timestamp.is_some(),
            role,
            tenancy,
            claims,
            ignored,
            status,
        })
    }

    pub(crate) fn needs(&self) -> Option<&Needs> {
        match &self.role {
            Role::Served(needs) => Some(needs),
            Role::Foreign | Role::Other { .. } => None,
        }
    }

    pub(crate) fn request(&self) -> Option<&Request> {
        self.needs()?.request.as_ref().ok()
    }

    pub(crate) fn requests(&self, address: IpAddr) -> bool {
        self.request().is_some_and(|request| request.addresses.contains(&address))
    }

    /// The addresses that it holds as a LoadBalancer.
    pub(crate) fn held(&self) -> &[IpAddr] {
        if matches!(self.role, Role::Other { .. }) { &[] } else { &self.status.addresses }
    }

    /// When it got an address that it holds, as far as the object shows.
    pub(crate) fn granted(&self, address: IpAddr) -> Timestamp {
        let recorded = self.status.grants.as_ref().and_then(|grants| grants.since(address));
        let allocated = self.status.condition.as_ref().map(|it| it.last_transition_time);
        recorded.or(allocated).unwrap_or(self.created)
    }

    /// What it is to get back, unless the time for that has passed.
    pub(crate) fn displacement(&self, now: Timestamp) -> Option<&Displacement> {
        let is_current = |it: &&Displacement| self.status.addresses.is_empty() || now < it.end();
        self.status.displacement.as_deref().filter(is_current)
    }

    /// The addresses that it would like back, whatever the evidence that it had them.
    pub(crate) fn wishes(&self) -> impl Iterator<Item = IpAddr> {
        let lost = self.status.displacement.iter().flat_map(|it| it.addresses());
        let named = lost.chain(self.status.notes.hints());
        named.filter(|address| self.needs().is_some() && !self.status.addresses.contains(address))
    }
}

impl Claims {
    fn of(service: &core::Service, serves_edge: bool) -> Option<Box<Self>> {
        let exposed = read::external_addresses(service).ok().filter(|_| serves_edge);
        let exposed = exposed.into_iter().flatten().map(|address| (address, Use::NodePort));
        let external = service.spec.iter().flat_map(|spec| spec.external_ips.iter().flatten());
        let external = external.filter_map(|text| Some((text.parse().ok()?, Use::ExternalIp)));
        let addresses: BTreeMap<_, _> = exposed.chain(external).collect();
        let labels = || service.metadata.labels.clone().unwrap_or_default();
        (!addresses.is_empty()).then(|| Box::new(Self { labels: labels(), addresses }))
    }
}

impl Needs {
    fn of(service: &core::Service, handler: Handler) -> Self {
        let cluster_ips = service
            .spec
            .iter()
            .flat_map(|spec| spec.cluster_ips.as_deref().unwrap_or(spec.cluster_ip.as_slice()));
        let cluster: Vec<Family> =
            cluster_ips.filter_map(|text| text.parse().ok()).map(Family::of).collect();
        Self {
            handler,
            labels: service.metadata.labels.clone().unwrap_or_default(),
            request: Request::of(service, handler, &cluster),
            usable: if handler == Handler::Edge { &Family::ALL } else { interned(&cluster) },
            legacy_annotations: read::legacy_annotations(service).map(excerpt).collect(),
        }
    }
}

impl Request {
    /// Whether holding the address agrees with the addresses or the pool that are asked for.
    pub(crate) fn allows(&self, address: IpAddr, config: &Config) -> bool {
        if !self.addresses.is_empty() {
            return self.addresses.contains(&address);
        }
        let named = |name: &String| config.pool(name).is_some_and(|pool| pool.contains(address));
        self.pool.as_ref().is_none_or(named)
    }

    fn of(service: &core::Service, handler: Handler, cluster: &[Family]) -> Result<Self, Obstacle> {
        if cluster.is_empty() {
            return Err(Obstacle::NoClusterIp);
        }
        let addresses = read::requested_addresses(service).map_err(Obstacle::Malformed)?;
        let requested: Vec<Family> = addresses.iter().copied().map(Family::of).collect();
        let policy = service.spec.as_ref().and_then(|spec| spec.ip_family_policy.as_deref());
        let (families, one_will_do) = match annotated(service, IP_FAMILIES) {
            Some(text) if handler == Handler::Edge => (parse_families(text)?, false),
            _ if handler == Handler::Edge && !requested.is_empty() => (requested.clone(), false),
            _ if policy == Some("RequireDualStack") && cluster.len() < 2 => {
                return Err(Obstacle::NotEnoughClusterIps);
            }
            _ => (cluster.to_vec(), policy != Some("RequireDualStack")),
        };
        let differ = |family| requested.contains(family) != families.contains(family);
        if !requested.is_empty() && Family::ALL.iter().any(differ) {
            return Err(Obstacle::WrongFamilies { requested, needed: families });
        }
        // A pool's name has at most 253 characters, so cutting this one cannot make it match.
        let pool = read::requested_pool(service).map(excerpt);
        Ok(Self { families: interned(&families), one_will_do, pool, addresses })
    }
}

/// There are few such lists, so no Service needs a copy.
fn interned(families: &[Family]) -> &'static [Family] {
    match families {
        [] => &[],
        [Family::V4, Family::V6, ..] => &[Family::V4, Family::V6],
        [Family::V6, Family::V4, ..] => &[Family::V6, Family::V4],
        [Family::V4, ..] => &[Family::V4],
        [Family::V6, ..] => &[Family::V6],
    }
}

fn parse_families(text: &str) -> Result<Vec<Family>, Obstacle> {
    let mut families = Vec::new();
    for word in text.split(',').map(str::trim) {
        let named = Family::ALL.into_iter().find(|f| f.to_string().eq_ignore_ascii_case(word));
        let family = named.filter(|family| !families.contains(family));
        families.push(family.ok_or_else(|| Obstacle::MalformedFamilies(excerpt(text)))?);
    }
    Ok(families)
}

pub(crate) fn annotated<'a>(service: &'a core::Service, key: &str) -> Option<&'a str> {
    let text = service.metadata.annotations.as_ref()?.get(key)?;
    Some(text.trim()).filter(|text| !text.is_empty())
}

/// An annotation can be far longer than a condition may be.
pub(crate) fn excerpt(text: &str) -> String {
    text.chars().take(254).collect()
}

pub(crate) const FIELD_MANAGER: &str = "lodestone-allocator";
