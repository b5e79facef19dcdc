//! What a Service asks for, read the same way by every component.

use std::collections::BTreeMap;
use std::net::IpAddr;

use k8s_openapi::api::core::v1::Service;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;

use crate::address::{self, Family, SpellingError};
use crate::names::{self, annotation};

/// The `loadBalancerClass` values that an installation serves.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Classes {
    /// The speakers' class. `None` serves the Services that have no class.
    pub own: Option<String>,
    /// The class whose addresses are allocated here and served by edge agents.
    pub edge: String,
}

/// Who brings traffic to a Service.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Handler {
    /// The speakers announce its addresses.
    Speakers,
    /// Edge agents hold its addresses; speakers leave it alone.
    Edge,
}

impl Classes {
    /// The classes for a `--lb-class` setting, of which an empty one is none.
    pub fn new(own: Option<&str>) -> Self {
        let own = own.filter(|class| !class.is_empty()).map(String::from);
        Self { own, edge: names::EDGE_CLASS.into() }
    }

    /// Who serves a Service: nobody of ours, unless it is a LoadBalancer of one of our classes.
    pub fn handler(&self, service: &Service) -> Option<Handler> {
        let spec = service.spec.as_ref().filter(|_| is_load_balancer(service))?;
        self.handler_of_class(spec.load_balancer_class.as_deref())
    }

    /// Whether a Service is a LoadBalancer of another installation's class.
    pub fn is_foreign(&self, service: &Service) -> bool {
        is_load_balancer(service) && self.handler(service).is_none()
    }

    /// Who serves the LoadBalancer Services of a class.
    pub fn handler_of_class(&self, class: Option<&str>) -> Option<Handler> {
        if class == Some(&self.edge) {
            Some(Handler::Edge)
        } else {
            (class == self.own.as_deref()).then_some(Handler::Speakers)
        }
    }
}

impl Default for Classes {
    fn default() -> Self {
        Self::new(None)
    }
}

/// Why a Service's request for addresses cannot be read.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum RequestError {
    /// Addresses are requested by annotation and in the spec.
    #[error("both spec.loadBalancerIP and the loadBalancerIPs annotation are set; remove one")]
    Doubled,
    /// An address does not parse.
    #[error("{field}: {text:?} {error}")]
    Malformed {
        /// Where the text stands.
        field: &'static str,
        /// The bad text.
        text: String,
        /// What is wrong with it.
        error: SpellingError,
    },
    /// Two addresses are of one family.
    #[error("{field}: {text:?} has two {family} addresses; give at most one of each family")]
    SameFamily {
        /// Where the text stands.
        field: &'static str,
        /// The bad text.
        text: String,
        /// The family that is repeated.
        family: Family,
    },
}

/// Whether the Service's type is LoadBalancer.
pub fn is_load_balancer(service: &Service) -> bool {
    has_type(service, "LoadBalancer")
}

/// The value of an annotation under either prefix. The current prefix wins even when empty.
pub fn lookup<'a>(annotations: &'a BTreeMap<String, String>, name: &str) -> Option<&'a str> {
    [annotation::PREFIX, annotation::LEGACY_PREFIX]
        .iter()
        .find_map(|prefix| annotations.get(&format!("{prefix}{name}")))
        .map(String::as_str)
}

/// The Service's annotation keys that use the older prefix.
pub fn legacy_annotations(service: &Service) -> impl Iterator<Item = &str> {
    let keys = service.metadata.annotations.iter().flat_map(BTreeMap::keys);
    keys.map(String::as_str).filter(|key| key.starts_with(annotation::LEGACY_PREFIX))
}

/// The pool that the Service names.
pub fn requested_pool(service: &Service) -> Option<&str> {
    annotated(service, annotation::ADDRESS_POOL).map(str::trim).filter(|pool| !pool.is_empty())
}

/// The Service's sharing key, unless it is absent or empty.
pub fn sharing_key(service: &Service) -> Option<&str> {
    annotated(service, annotation::ALLOW_SHARED_IP).filter(|key| !key.is_empty())
}

/// Whether the Service has the sharing annotation at all, even an empty one.
pub fn mentions_sharing(service: &Service) -> bool {
    annotated(service, annotation::ALLOW_SHARED_IP).is_some()
}

/// The addresses that the Service asks for, in the order written: at most one of each family.
pub fn requested_addresses(service: &Service) -> Result<Vec<IpAddr>, RequestError> {
    let filled = |text: &&str| !text.trim().is_empty();
    let in_spec = service.spec.as_ref().and_then(|spec| spec.load_balancer_ip.as_deref());
    let annotated = annotated(service, annotation::LOAD_BALANCER_IPS);
    match (annotated.filter(filled), in_spec.filter(filled)) {
        (Some(_), Some(_)) => Err(RequestError::Doubled),
        (Some(text), None) => parse_addresses("annotation loadBalancerIPs", text),
        (None, Some(text)) => Ok(vec![parse_address("spec.loadBalancerIP", text)?]),
        (None, None) => Ok(Vec::new()),
    }
}

/// The addresses at which a NodePort Service asks the edge to expose it: none for other Services.
pub fn external_addresses(service: &Service) -> Result<Vec<IpAddr>, RequestError> {
    let annotations = service.metadata.annotations.as_ref();
    match annotations.and_then(|annotations| annotations.get(annotation::EXTERNAL_ADDRESS)) {
        Some(text) if has_type(service, "NodePort") => {
            parse_addresses("annotation external-lb/ip-address", text)
        }
        _ => Ok(Vec::new()),
    }
}

/// The addresses in the Service's status, in order, without the entries that hold none.
pub fn assigned_addresses(service: &Service) -> Vec<IpAddr> {
    let balancer = service.status.as_ref().and_then(|status| status.load_balancer.as_ref());
    let ingress = balancer.and_then(|balancer| balancer.ingress.as_ref()).into_iter().flatten();
    ingress.filter_map(|entry| entry.ip.as_ref()?.parse().ok()).collect()
}

/// The ranges to which the Service limits its clients, as they are written. The field goes before
/// the annotation.
pub fn source_ranges(service: &Service) -> impl Iterator<Item = &str> {
    let listed = service.spec.as_ref().and_then(|spec| spec.load_balancer_source_ranges.as_deref());
    let listed = listed.unwrap_or_default();
    let annotations = service.metadata.annotations.as_ref().filter(|_| listed.is_empty());
    let annotated = annotations.and_then(|all| all.get(annotation::SOURCE_RANGES));
    let all = listed.iter().chain(annotated).flat_map(|text| text.split(','));
    all.map(str::trim).filter(|range| !range.is_empty())
}

/// The condition that says why no node announces a Service, if it has that.
pub fn announced(service: &Service) -> Option<&Condition> {
    condition(service, names::condition::ANNOUNCED)
}

/// The Service's condition of a type.
pub fn condition<'a>(service: &'a Service, type_: &str) -> Option<&'a Condition> {
    service.status.as_ref()?.conditions.iter().flatten().find(|found| found.type_ == type_)
}

/// The same, as Lodestone's own type.
pub fn stored_condition(service: &Service, type_: &str) -> Option<crate::Condition> {
    condition(service, type_).cloned().map(Into::into)
}

/// Parses one address, or one of each family with a comma between them.
pub fn parse_addresses(field: &'static str, text: &str) -> Result<Vec<IpAddr>, RequestError> {
    let mut addresses: Vec<IpAddr> = Vec::new();
    for part in text.split(',') {
        let address = parse_address(field, part)?;
        let family = Family::of(address);
        if addresses.iter().any(|other| Family::of(*other) == family) {
            return Err(RequestError::SameFamily { field, text: excerpt(text), family });
        }
        addresses.push(address);
    }
    Ok(addresses)
}

fn parse_address(field: &'static str, text: &str) -> Result<IpAddr, RequestError> {
    address::parse(text).map_err(|error| RequestError::Malformed {
        field,
        text: excerpt(text),
        error,
    })
}

/// An annotation can be far longer than an event or a condition may be.
fn excerpt(text: &str) -> String {
    text.chars().take(120).collect()
}

/// The value of one of its requests, under either prefix.
pub(crate) fn annotated<'a>(service: &'a Service, name: &str) -> Option<&'a str> {
    lookup(service.metadata.annotations.as_ref()?, name)
}

pub(crate) fn has_type(service: &Service, type_: &str) -> bool {
    service.spec.as_ref().is_some_and(|spec| spec.type_.as_deref() == Some(type_))
}
