//! Which Services may hold one address together.

use std::fmt;
use std::sync::Arc;

use k8s_openapi::api::core::v1 as core;
use lodestone_crds::Labels;
use lodestone_crds::service::{Handler, sharing_key};

/// The tenancy on which a Service uses its addresses.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Tenancy {
    Sole,
    Shared(Arc<Sharing>),
    Foreign,
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Sharing {
    pub(super) circle: Circle,
    /// Sorted.
    pub(super) ports: Box<[Port]>,
}

/// The Services that may share an address without requesting it, ports permitting.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Circle {
    namespace: Arc<str>,
    pub terms: Arc<Terms>,
}

/// What sharers have to agree on.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Terms {
    key: Box<str>,
    is_edge: bool,
    /// Under `externalTrafficPolicy: Local`, the namespace and selector that pick its Pods.
    local: Option<(Arc<str>, Labels)>,
}

/// A number and a protocol.
pub(super) type Port = (i32, &'static str);

/// Why a Service may not join another on an address.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Clash {
    /// The other is a LoadBalancer of a class that is not served here.
    ForeignClass,
    /// One has no sharing key, or the keys differ.
    Key,
    /// One is announced by the speakers and the other by the edge.
    Class,
    /// Both use this port with this protocol.
    Port(i32, &'static str),
    /// One has `externalTrafficPolicy: Local` and the other `Cluster`.
    TrafficPolicy,
    /// Both are `Local`, with different selectors.
    Selector,
    /// One is `Local` with no selector, so nothing shows that both run on the same nodes.
    NoSelector,
    /// Both are `Local`, in different namespaces.
    Namespace,
    /// They are in different namespaces, and BGPAdvertisements select one and not the other.
    Audience,
}

impl Tenancy {
    pub(crate) fn of(service: &core::Service, handler: Handler) -> Self {
        let Some((key, spec)) = sharing_key(service).zip(service.spec.as_ref()) else {
            return Self::Sole;
        };
        let ports = spec.ports.iter().flatten().map(|port| {
            let other = ["UDP", "SCTP"].into_iter().find(|it| port.protocol.as_deref() == Some(it));
            (port.port, other.unwrap_or("TCP"))
        });
        let mut ports: Box<[Port]> = ports.collect();
        ports.sort();
        let namespace = Arc::<str>::from(service.metadata.namespace.as_deref().unwrap_or_default());
        let local = (spec.external_traffic_policy.as_deref() == Some("Local"))
            .then(|| (namespace.clone(), spec.selector.clone().unwrap_or_default()));
        let terms = Arc::new(Terms { key: key.into(), is_edge: handler == Handler::Edge, local });
        Self::Shared(Arc::new(Sharing { circle: Circle { namespace, terms }, ports }))
    }

    pub(crate) fn sharing(&self) -> Option<&Sharing> {
        if let Self::Shared(sharing) = self { Some(sharing) } else { None }
    }

    pub(super) fn terms(&self) -> Option<&Arc<Terms>> {
        Some(&self.sharing()?.circle.terms)
    }

    /// None unless it shares.
    pub(super) fn ports(&self) -> &[Port] {
        self.sharing().map_or(&[], |sharing| &sharing.ports)
    }

    pub(super) fn clash(&self, other: &Self) -> Option<Clash> {
        match (self, other) {
            (Self::Foreign, _) | (_, Self::Foreign) => Some(Clash::ForeignClass),
            (Self::Shared(ours), Self::Shared(theirs)) => {
                let common = ours.ports.iter().find(|it| theirs.ports.binary_search(it).is_ok());
                match (ours.circle.terms.clash(&theirs.circle.terms), common) {
                    (clash @ Some(Clash::Key | Clash::Class), _) | (clash, None) => clash,
                    (_, Some((port, protocol))) => Some(Clash::Port(*port, protocol)),
                }
            }
            _ => Some(Clash::Key),
        }
    }
}

impl Terms {
    pub(super) fn clash(&self, other: &Self) -> Option<Clash> {
        match (&self.local, &other.local) {
            _ if self.key != other.key => Some(Clash::Key),
            _ if self.is_edge != other.is_edge => Some(Clash::Class),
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
    /// Whether two Services that were found so on one address may both stay: MetalLB allowed it, or
    /// it is not ours to settle. It still bars newcomers.
    pub(super) fn is_tolerable(&self) -> bool {
        matches!(self, Self::ForeignClass | Self::NoSelector | Self::Namespace | Self::Audience)
    }
}

impl fmt::Display for Clash {
    /// Continues a sentence that has just named the other Service.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::ForeignClass => "which has another loadBalancerClass; use another address",
            Self::Audience => {
                "and the serviceSelectors of a BGPAdvertisement match only one of the two; give \
                 both the same labels"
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
