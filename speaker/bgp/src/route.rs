//! What is announced.

use std::collections::BTreeSet;
use std::fmt;
use std::net::IpAddr;
use std::num::NonZeroU16;
use std::sync::Arc;

use ipnet::IpNet;

/// A prefix with its new attributes, or with none if it is withdrawn.
pub type RouteChange = (IpNet, Option<Arc<Attributes>>);

/// The attributes that a route carries whichever session it is sent on.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Attributes {
    /// Sent to internal peers only, as 100 when unset.
    pub local_pref: Option<u32>,
    /// How many more times our AS goes in the path. Sent to external peers only.
    pub prepend: u8,
    /// MULTI_EXIT_DISC.
    pub med: Option<u32>,
    /// The share of the traffic to ask for beside other routes, sent as a link bandwidth in Mbit/s.
    pub weight: Option<NonZeroU16>,
    /// Asks the router to prefer any other route (RFC 8326).
    pub is_draining: bool,
    /// Only the first [`MAX_COMMUNITIES`] are sent.
    pub communities: BTreeSet<Community>,
}

impl Attributes {
    /// Adds the communities of another route to the same prefix, and takes the higher of each
    /// number. The result is draining only if both are.
    pub fn merge(&mut self, other: &Self) {
        self.local_pref = self.local_pref.max(other.local_pref);
        self.prepend = self.prepend.max(other.prepend);
        self.med = self.med.max(other.med);
        self.weight = self.weight.max(other.weight);
        self.is_draining &= other.is_draining;
        self.communities.extend(&other.communities);
    }
}

/// A tag that routers match on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Community {
    /// RFC 1997.
    Standard(u16, u16),
    /// RFC 8092.
    Large(u32, u32, u32),
}

impl fmt::Display for Community {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Standard(a, b) => write!(f, "{a}:{b}"),
            Self::Large(a, b, c) => write!(f, "large:{a}:{b}:{c}"),
        }
    }
}

/// A unicast address family.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Family {
    /// IPv4 unicast.
    Ipv4,
    /// IPv6 unicast.
    Ipv6,
}

impl Family {
    /// Both families, IPv4 first.
    pub const ALL: [Self; 2] = [Self::Ipv4, Self::Ipv6];

    /// The family of an address.
    pub fn of(address: IpAddr) -> Self {
        match address {
            IpAddr::V4(_) => Self::Ipv4,
            IpAddr::V6(_) => Self::Ipv6,
        }
    }
}

impl fmt::Display for Family {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Ipv4 => "IPv4",
            Self::Ipv6 => "IPv6",
        })
    }
}

/// The most communities on one route. Even if all are large, an UPDATE has room for prefixes.
pub const MAX_COMMUNITIES: usize = 255;
/// The LOCAL_PREF of a route that sets none.
pub const DEFAULT_LOCAL_PREF: u32 = 100;
/// The highest weight that is sent. FRR keeps 32 bits of a bandwidth in bytes a second.
pub const MAX_WEIGHT: u16 = 30_000;
