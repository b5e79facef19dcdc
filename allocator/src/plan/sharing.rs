//! Which Services may hold one address together.

use std::fmt;
use std::sync::Arc;

use k8s_openapi::api::core::v1 as core;
use lodestone_crds::Labels;
use lodestone_crds::service::{Handler, sharing_key};

/// The tenancy on which a Service uses its addresses.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Tenancy {
    /// One of ours, which shares only if it has a key.
    Served(Option<Box<Sharing>>),
    Foreign,
    NodePort,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Sharing {
    key: Arc<str>,
    handler: Handler,
    /// Sorted.
    ports: Vec<(i32, String)>,
    /// Under `externalTrafficPolicy: Local`, the namespace and selector that pick its Pods.
    local: Option<(String, Labels)>,
}

/// Why a Service may not join another on an address.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Clash {
    /// The other is a LoadBalancer of a class that is not served here.
    ForeignClass,
    /// The other is a NodePort Service that the edge exposes at the address.
    NodePort,
    /// One has no sharing key, or the keys differ.
    Key,
    /// One is announced by the speakers and the other by the edge.
    Class,
    /// Both use this port with this protocol.
    Port(i32, String),
    /// One has `externalTrafficPolicy: Local` and the other `Cluster`.
    TrafficPolicy,
    /// Both are `Local`, with different selectors.
    Selector,
    /// One is `Local` with no selector, so nothing shows that both run on the same nodes.
    NoSelector,
    /// Both are `Local`, in different namespaces.
    Namespace,
}

impl Tenancy {
    pub(super) fn sharing_key(&self) -> Option<&Arc<str>> {
        match self {
            Self::Served(sharing) => sharing.as_ref().map(|sharing| &sharing.key),
            Self::Foreign | Self::NodePort => None,
        }
    }

    pub(crate) fn clash(&self, other: &Self) -> Option<Clash> {
        match (self, other) {
            (Self::Foreign, _) | (_, Self::Foreign) => Some(Clash::ForeignClass),
            (Self::NodePort, _) | (_, Self::NodePort) => Some(Clash::NodePort),
            (Self::Served(Some(ours)), Self::Served(Some(theirs))) => ours.clash(theirs),
            (Self::Served(_), Self::Served(_)) => Some(Clash::Key),
        }
    }
}

impl Sharing {
    pub(crate) fn of(service: &core::Service, handler: Handler) -> Option<Box<Self>> {
        let (key, spec) = (sharing_key(service)?, service.spec.as_ref()?);
        let ports = spec.ports.iter().flatten();
        let mut ports: Vec<_> =
            ports.map(|port| (port.port, port.protocol.clone().unwrap_or("TCP".into()))).collect();
        ports.sort();
        let local = (spec.external_traffic_policy.as_deref() == Some("Local")).then(|| {
            let namespace = service.metadata.namespace.clone();
            (namespace.unwrap_or_default(), spec.selector.clone().unwrap_or_default())
        });
        Some(Box::new(Self { key: key.into(), handler, ports, local }))
    }

    fn clash(&self, other: &Self) -> Option<Clash> {
        if self.key != other.key {
            return Some(Clash::Key);
        }
        if self.handler != other.handler {
            return Some(Clash::Class);
        }
        let common = self.ports.iter().find(|port| other.ports.binary_search(port).is_ok());
        if let Some((port, protocol)) = common {
            return Some(Clash::Port(*port, protocol.clone()));
        }
        match (&self.local, &other.local) {
            (None, None) => None,
            (Some((_, pods)), _) | (_, Some((_, pods))) if pods.is_empty() => {
                Some(Clash::NoSelector)
            }
            (Some(ours), Some(theirs)) if ours.1 != theirs.1 => Some(Clash::Selector),
            (Some(ours), Some(theirs)) => (ours.0 != theirs.0).then_some(Clash::Namespace),
            _ => Some(Clash::TrafficPolicy),
        }
    }
}

impl Clash {
    /// Whether one of two Services that already hold the address has to give it up. The other
    /// clashes only bar newcomers: MetalLB allowed them, or they are not ours to settle.
    pub(crate) fn evicts(&self) -> bool {
        !matches!(self, Self::ForeignClass | Self::NodePort | Self::NoSelector | Self::Namespace)
    }
}

impl fmt::Display for Clash {
    /// Continues a sentence that has just named the other Service.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::ForeignClass => "which has another loadBalancerClass; use another address",
            Self::NodePort => {
                "which reserves it by the annotation external-lb/ip-address; use another address"
            }
            Self::Key => {
                "which does not share it; use another address, or give both Services the same \
                 metallb.io/allow-shared-ip annotation"
            }
            Self::Class => "which has another loadBalancerClass; sharing needs the same class",
            Self::Port(port, protocol) => {
                return write!(
                    f,
                    "which also uses port {port}/{protocol}; change one of the ports"
                );
            }
            Self::TrafficPolicy => {
                "which has another externalTrafficPolicy; sharing needs the same policy"
            }
            Self::Selector => {
                "which selects other Pods; sharing under externalTrafficPolicy Local needs \
                 identical selectors"
            }
            Self::NoSelector => {
                "and one of the two has externalTrafficPolicy Local with no selector; set both to \
                 Cluster"
            }
            Self::Namespace => {
                "which is in another namespace; sharing across namespaces needs \
                 externalTrafficPolicy Cluster"
            }
        })
    }
}
