//! How a session is configured, and the path that it finds.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::time::Duration;

use crate::Family;

/// Everything that defines one session.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Settings {
    /// Whom to connect to.
    pub router: Router,
    /// The router's TCP port.
    pub port: u16,
    /// The address to connect from, in place of the kernel's choice.
    pub source: Option<IpAddr>,
    /// The VRF device to connect through.
    pub vrf: Option<String>,
    /// The TCP MD5 key (RFC 2385).
    pub password: Option<Password>,
    /// The AS shown to the router.
    pub local_as: u32,
    /// The AS that the router must show.
    pub peer_as: PeerAs,
    /// The BGP identifier, in place of an IPv4 address of the connection or its interface.
    pub router_id: Option<Ipv4Addr>,
    /// The BGP identifier on an interface that has no IPv4 address.
    pub fallback_router_id: Ipv4Addr,
    /// The hold time to propose.
    pub hold_time: HoldTime,
    /// The pause between KEEPALIVEs, where it is under a third of the agreed hold time.
    pub keepalive_time: Option<Duration>,
    /// The pause between attempts to connect, in place of an exponential back-off.
    pub connect_time: Option<Duration>,
    /// Whether to carry both families, and not only that of the connection.
    pub dual_stack: bool,
    /// When the router should keep the routes without a session.
    pub restart: Restart,
}

impl Settings {
    /// Whether the session is meant to carry a family.
    pub fn wants(&self, family: Family) -> bool {
        match self.router {
            Router::Address(address) | Router::Gateway(address, _) => {
                self.dual_stack || Family::of(address) == family
            }
            Router::OnLink(_) => true,
        }
    }

    /// Whether the router would take sessions with these settings for the same neighbour.
    pub(crate) fn same_ends(&self, other: &Self) -> bool {
        (&self.router, self.port, self.source, &self.vrf)
            == (&other.router, other.port, other.source, &other.vrf)
    }
}

/// A hold time, in seconds: 0, or at least 3.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum HoldTime {
    /// This one, whatever the router says.
    Exactly(u16),
    /// The same, but a change to or from it waits for the next connection.
    Implied(u16),
    /// This one, or a longer one if the router refuses it. The router gets more KEEPALIVEs than it
    /// needs, and may be late with its own for as long as its kernel acknowledges ours.
    AtLeast(u16),
}

impl HoldTime {
    pub(crate) fn is_stated(self) -> bool {
        matches!(self, Self::Exactly(_))
    }
}

/// The use of graceful restart (RFC 4724). Times are in seconds, up to 4095.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Restart {
    /// The router drops the routes when the connection ends.
    Off,
    /// The routes are kept this long after a [`Farewell::Restart`](crate::Farewell::Restart), and
    /// for a second if the connection ends in any other way.
    Planned(u16),
    /// The same after a [`Farewell::Restart`](crate::Farewell::Restart), though they lapse for the
    /// moment that it takes to ask for that. If the connection ends in any other way, the router
    /// drops them at once.
    Deferred(u16),
    /// The routes are kept this long after a restart or an edit. If the connection ends in any
    /// other way without a NOTIFICATION, they are kept for
    /// [`CRASH_RESTART_TIME`](crate::CRASH_RESTART_TIME), or this long by a router that takes no
    /// new connection at once.
    Always(u16),
}

impl Restart {
    pub(crate) fn is_always(self) -> bool {
        matches!(self, Self::Always(_))
    }
}

/// Where the router is.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Router {
    /// At this address.
    Address(IpAddr),
    /// At this address, which may be link-local, on this interface.
    Gateway(IpAddr, String),
    /// At the other end of this interface, to be found by its router advertisements.
    OnLink(String),
}

impl Router {
    /// The interface that sockets must be bound to, since another may have the same gateway.
    pub fn link(&self) -> Option<&str> {
        match self {
            Self::Gateway(_, link) => Some(link),
            Self::Address(_) | Self::OnLink(_) => None,
        }
    }
}

/// The AS that a router must show.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PeerAs {
    /// This one.
    Exactly(u32),
    /// Any but ours.
    External,
}

/// A TCP MD5 key, which `Debug` does not show.
#[derive(Clone, PartialEq, Eq)]
pub struct Password(pub Vec<u8>);

impl fmt::Debug for Password {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Password(..)")
    }
}

/// The two ends of a connection, as the kernel routes it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Path {
    /// This host's address.
    pub local: IpAddr,
    /// The router's address.
    pub remote: IpAddr,
    /// The index of the interface whose subnet holds the router, or else of that with `local`.
    pub interface: u32,
    /// Whether the router is in one of this host's subnets.
    pub adjacent: bool,
    /// `local`, or else an IPv4 address of its interface.
    pub ipv4: Option<Ipv4Addr>,
    /// `local`, or else a global IPv6 address of its interface.
    pub ipv6: Option<Ipv6Addr>,
}

impl Path {
    /// The addresses of its ends.
    pub fn addresses(&self) -> Addresses {
        Addresses { local: self.local, remote: self.remote }
    }
}

/// What a router tells its sessions apart by.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Addresses {
    /// This host's.
    pub local: IpAddr,
    /// The router's.
    pub remote: IpAddr,
}
