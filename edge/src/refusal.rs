//! Why a Service is not served as it asks. Each message names the cause and the fix.

use std::net::IpAddr;

use lodestone_crds::service::RequestError;
use lodestone_crds::{Family, Key};

use crate::service::Socket;

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub(crate) enum Refusal {
    #[error("it has no address; set spec.loadBalancerIP, or give the allocator a pool for it")]
    NoAddress,
    #[error(transparent)]
    Request(#[from] RequestError),
    #[error("{0} cannot be reached across a network; use an ordinary unicast address")]
    Unroutable(IpAddr),
    #[error("{field} has {value:?}; {rule}")]
    Malformed { field: String, value: String, rule: &'static str },
    #[error(
        "{address} is not granted by the allocator, and is outside the `addresses` of the edge's \
         configuration; choose another, or set this on each edge host: {line}"
    )]
    AddressNotAllowed { address: IpAddr, line: String },
    #[error("{address} belongs to {holder}; choose another address")]
    AddressTaken { address: IpAddr, holder: String },
    #[error("{socket} is served for Service {holder}; choose another address or port")]
    Clash { socket: Socket, holder: Key },
    #[error("port {0} has no node port; leave spec.allocateLoadBalancerNodePorts true")]
    NoNodePort(u16),
    #[error("it has more than {0} ports; split it into several Services")]
    TooManyPorts(usize),
    #[error("its source ranges admit no client of its address's family; add a range that does")]
    NoClients,
    #[error("{mode} mode cannot carry {feature}; do without it, or use {instead}")]
    Unsupported { mode: &'static str, feature: &'static str, instead: &'static str },
    #[error(
        "nothing tells which nodes have its Pods; add a TCP port, or use the type LoadBalancer or \
         externalTrafficPolicy Cluster"
    )]
    NoHealthCheck,
    #[error(
        "no node with an {0} address takes external traffic; add one, or set `ignoreExcludeLB` if \
         all are labelled as excluded"
    )]
    NoNodes(Family),
    #[error("{0} is in use by another program on an edge host; choose another port or free it")]
    PortInUse(Socket),
    #[error("{0} is an edge host's own address; choose another")]
    HostAddress(IpAddr),
    #[error("an edge host does not forward IPv6; set net.ipv6.conf.all.forwarding=1 on it")]
    NoForwarding,
    // The checker's words stay in the log: they may quote secrets from the template.
    #[error("an edge host's template or checker fails on its current spec; see that agent's log")]
    Rejected,
    #[error("an edge host cannot load any new configuration; see that agent's log")]
    NotLoaded,
}

impl Refusal {
    pub(crate) fn malformed(field: &str, value: &str, rule: &'static str) -> Self {
        Self::Malformed { field: field.to_owned(), value: value.chars().take(80).collect(), rule }
    }

    /// The `reason` of the Service's condition.
    pub(crate) fn reason(&self) -> &'static str {
        match self {
            Self::NoAddress => "NoAddress",
            Self::Request(_)
            | Self::Unroutable(_)
            | Self::Malformed { .. }
            | Self::NoNodePort(_)
            | Self::TooManyPorts(_)
            | Self::NoClients => "Invalid",
            Self::AddressNotAllowed { .. } => "AddressNotAllowed",
            Self::AddressTaken { .. } | Self::Clash { .. } => "Conflict",
            Self::Unsupported { .. } | Self::NoHealthCheck => "Unsupported",
            Self::NoNodes(_) => "NoNodes",
            Self::PortInUse(_) | Self::HostAddress(_) | Self::NoForwarding => "HostConflict",
            Self::Rejected => "Rejected",
            Self::NotLoaded => "NotLoaded",
        }
    }

    /// Whether the cause lies in one edge host. The Service may then be served by another host or
    /// in an earlier form, so it keeps the ports and addresses that it has.
    pub(crate) fn is_circumstantial(&self) -> bool {
        matches!(
            self,
            Self::PortInUse(_)
                | Self::HostAddress(_)
                | Self::NoForwarding
                | Self::Rejected
                | Self::NotLoaded
        )
    }
}
