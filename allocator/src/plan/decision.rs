//! What a Service should hold, and the reasons in words.

use std::fmt::{self, Display};
use std::net::IpAddr;

use lodestone_crds::names::annotation::IP_FAMILIES;
use lodestone_crds::service::RequestError;
use lodestone_crds::{Family, Key};

use super::{Clash, Use, Warning};
use crate::dependencies::Dependency;
use crate::history::Displacement;

/// The addresses that a Service should hold. It displays as the message of its condition.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Decision {
    /// In the order of the status. Empty when the Service waits.
    pub addresses: Vec<IpAddr>,
    /// The pool that they come from.
    pub pool: Option<Box<str>>,
    /// Whether they are what the Service asks for.
    pub standing: Standing,
    /// Why it has to give up an address that it holds, unless it asked to.
    pub loss: Option<Box<Loss>>,
    pub(crate) warnings: Box<[Warning]>,
    /// What it is to get back later.
    pub(crate) displacement: Option<Box<Displacement>>,
}

/// Another Service, in a message. One namespace is not told the names in another.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Other {
    service: Key,
    is_named: bool,
}

/// How a Service's addresses compare with what it asks for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Standing {
    /// It has what it asks for.
    Served,
    /// It prefers two families, and its pool cannot give this one.
    Lacking(Family),
    /// It cannot have what it asks for. It keeps any valid addresses that it holds.
    Blocked(Box<Obstacle>),
    /// Its addresses are no longer valid, and stay until the release delay ends.
    Releasing(Box<Loss>),
    /// Its pool exists and is invalid. Its addresses stay until that is mended.
    Suspended,
}

/// Why a Service cannot have what it asks for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Obstacle {
    /// It has no ClusterIP, and so no family.
    NoClusterIp,
    /// It requires two families and has one ClusterIP.
    NotEnoughClusterIps,
    /// Its request for addresses cannot be read.
    Malformed(RequestError),
    /// Its request for families, this text, cannot be read.
    MalformedFamilies(String),
    /// The requested addresses are not of the Service's families.
    WrongFamilies {
        /// The families of the addresses.
        requested: Vec<Family>,
        /// The families of the Service.
        needed: Vec<Family>,
    },
    /// This requested address lies in no pool.
    OutsidePools(IpAddr),
    /// The two requested addresses lie in these two pools.
    TwoPools(String, String),
    /// The requested addresses are not in the requested pool.
    OtherPool {
        /// The pool that the Service names.
        requested: String,
        /// The pool that holds the addresses.
        actual: String,
    },
    /// No pool has the requested name.
    NoSuchPool(String),
    /// A requested address is in use.
    Taken {
        /// The address.
        address: IpAddr,
        /// The Service that has it.
        holder: Other,
        /// Why the two cannot share it.
        clash: Clash,
    },
    /// This other Service still holds the requested address, because its deletion has not finished.
    Lingering(IpAddr, Other),
    /// The cluster depends on this requested address.
    Protected(IpAddr, Dependency),
    /// This other Service uses the requested address without holding it.
    Claimed(IpAddr, Other, Use),
    /// This requested address is within the release delay.
    Freed(IpAddr),
    /// This requested address lies in a pool that does not admit the Service's namespace.
    Closed(IpAddr),
    /// There is no pool at all.
    NoPools,
    /// No pool serves it.
    Refused {
        /// The first few pools considered, the most promising first.
        pools: Vec<(String, Refusal)>,
        /// How many others were considered.
        more: usize,
        /// Whether yet others do not admit its namespace. It is not told their names.
        has_closed: bool,
    },
}

/// Why one pool does not serve a Service.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Refusal {
    /// Every address of this family is in use.
    Full(Family),
    /// Both families are required, and every address of one is in use.
    NoPair,
    /// The IPAddressPool is invalid.
    Invalid,
    /// It has no addresses of this family.
    NoFamily(Family),
    /// It has `autoAssign: false`.
    Manual,
    /// It does not admit the Service's labels.
    Labels,
    /// It does not admit the Service's namespace.
    Namespace,
}

/// Why addresses that a Service holds are not its to keep.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Loss {
    /// No pool holds this address.
    OutsidePools(IpAddr),
    /// This pool no longer admits the Service.
    NotAdmitted(String),
    /// The addresses lie in different pools.
    TwoPools,
    /// They have left this pool, which the Service names.
    LeftPool(String),
    /// This other Service has the better right to the address.
    Contested(IpAddr, Other, Clash),
}

impl Decision {
    pub(super) fn new(addresses: Vec<IpAddr>, pool: Option<&str>, standing: Standing) -> Self {
        let (pool, warnings) = (pool.map(Box::from), Box::default());
        Self { addresses, pool, standing, loss: None, warnings, displacement: None }
    }

    /// Whether the Service has addresses that satisfy it.
    pub fn is_served(&self) -> bool {
        matches!(self.standing, Standing::Served | Standing::Lacking(_))
    }

    /// The reason of its condition.
    pub fn reason(&self) -> &'static str {
        match &self.standing {
            Standing::Served => "Allocated",
            Standing::Lacking(_) => "FamilyMissing",
            Standing::Blocked(obstacle) => obstacle.reason(),
            Standing::Releasing(_) => "Releasing",
            Standing::Suspended => "PoolInvalid",
        }
    }

    /// What deserves a warning although the Service is served.
    pub fn warnings(&self) -> impl Iterator<Item = String> {
        self.warnings.iter().map(Warning::to_string)
    }

    /// The Service in its way. The message names it only if they have one namespace.
    pub fn blocker(&self) -> Option<&Key> {
        let Standing::Blocked(obstacle) = &self.standing else { return None };
        match &**obstacle {
            Obstacle::Taken { holder: other, .. }
            | Obstacle::Lingering(_, other)
            | Obstacle::Claimed(_, other, _) => Some(&other.service),
            _ => None,
        }
    }
}

impl Obstacle {
    fn reason(&self) -> &'static str {
        match self {
            Self::NoClusterIp | Self::NotEnoughClusterIps => "ClusterIPMissing",
            Self::Malformed(_) | Self::MalformedFamilies(_) | Self::WrongFamilies { .. } => {
                "InvalidRequest"
            }
            Self::OutsidePools(_) | Self::TwoPools(..) | Self::OtherPool { .. } => {
                "AddressNotInPool"
            }
            Self::NoSuchPool(_) => "PoolNotFound",
            Self::Taken { .. }
            | Self::Lingering(..)
            | Self::Protected(..)
            | Self::Claimed(..)
            | Self::Freed(_) => IN_USE,
            Self::Refused { pools, .. }
                if matches!(pools[..], [(_, Refusal::Full(_) | Refusal::NoPair), ..]) =>
            {
                "PoolExhausted"
            }
            Self::NoPools | Self::Refused { .. } | Self::Closed(_) => "NoPool",
        }
    }
}

impl Display for Decision {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (addresses, pool) = (listed(&self.addresses), self.pool.as_deref().unwrap_or_default());
        match &self.standing {
            Standing::Served => write!(f, "Assigned {addresses} from pool {pool:?}."),
            Standing::Lacking(family) => write!(
                f,
                "Assigned {addresses} from pool {pool:?}, which has no free {family} address; add \
                 some to that pool."
            ),
            Standing::Blocked(obstacle) if self.addresses.is_empty() => write!(f, "{obstacle}."),
            Standing::Blocked(obstacle) => write!(f, "{obstacle}. Keeping {addresses} meanwhile."),
            Standing::Releasing(loss) => {
                let room = if matches!(**loss, Loss::LeftPool(_)) {
                    " and that pool has room"
                } else {
                    ""
                };
                write!(f, "{loss}. Keeping {addresses} until the release delay ends{room}.")
            }
            Standing::Suspended => {
                write!(f, "Pool {pool:?} {}. Keeping {addresses} meanwhile.", Refusal::Invalid)
            }
        }?;
        self.warnings().try_for_each(|warning| write!(f, " {warning}"))
    }
}

impl Display for Obstacle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NoClusterIp => f.write_str("The Service has no ClusterIP; create it with one"),
            Self::NotEnoughClusterIps => f.write_str(
                "ipFamilyPolicy is RequireDualStack but there is one ClusterIP; use PreferDualStack",
            ),
            Self::Malformed(error) => write!(f, "The request cannot be read: {error}"),
            Self::MalformedFamilies(text) => write!(
                f,
                "The request cannot be read: annotation {IP_FAMILIES} is {text:?}; write \"IPv4\", \
                 \"IPv6\" or \"IPv4,IPv6\""
            ),
            Self::WrongFamilies { requested, needed } => write!(
                f,
                "The request is for {} but the Service is {}; request one address of each of its \
                 families",
                listed(requested),
                listed(needed)
            ),
            Self::OutsidePools(address) => write!(
                f,
                "The requested address {address} is in no valid pool, or is excluded by \
                 avoidBuggyIPs; add it to an IPAddressPool or request another"
            ),
            Self::TwoPools(first, second) => write!(
                f,
                "The requested addresses are in pools {first:?} and {second:?}; request both from \
                 one pool"
            ),
            Self::OtherPool { requested, actual } => write!(
                f,
                "The requested address is in pool {actual:?}, not {requested:?}; correct or remove \
                 the address-pool annotation"
            ),
            Self::NoSuchPool(name) => write!(
                f,
                "There is no pool {name:?}; create that IPAddressPool or correct the address-pool \
                 annotation"
            ),
            Self::Taken { address, holder, clash } => {
                write!(f, "The requested address {address} is held by {holder}, {clash}")
            }
            Self::Lingering(address, holder) => write!(
                f,
                "The requested address {address} is held by {holder}, which is being deleted and \
                 waits for its finalizers"
            ),
            Self::Protected(address, dependency) => write!(
                f,
                "The requested address {address} is {dependency}; request another, or have it \
                 listed alone in its pool"
            ),
            Self::Claimed(address, other, Use::ExternalIp) => write!(
                f,
                "The requested address {address} is in the spec.externalIPs of {other}; remove it \
                 there, or request another"
            ),
            Self::Claimed(address, other, Use::NodePort) => write!(
                f,
                "The requested address {address} is reserved by the annotation \
                 external-lb/ip-address of {other}; request another"
            ),
            Self::Freed(address) => write!(
                f,
                "The requested address {address} was freed a moment ago, and its last user may \
                 want it back; wait for the release delay to end"
            ),
            Self::Closed(address) => write!(
                f,
                "The requested address {address} is in a pool that {}",
                Refusal::Namespace
            ),
            Self::NoPools => {
                f.write_str("There is no IPAddressPool; create one in the allocator's namespace")
            }
            Self::Refused { pools, more, has_closed } => {
                f.write_str("No pool can serve the Service")?;
                pools.iter().try_for_each(|(name, why)| write!(f, ". Pool {name:?} {why}"))?;
                if *more > 0 {
                    write!(f, ". Nor can {more} more")?;
                }
                match (has_closed, pools.is_empty()) {
                    (false, _) => Ok(()),
                    (_, true) => write!(f, ". Each pool {}", Refusal::Namespace),
                    (_, false) => write!(f, ". Each other pool {}", Refusal::Namespace),
                }
            }
        }
    }
}

impl Display for Refusal {
    /// Continues a sentence that has just named the pool.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Full(family) => {
                write!(f, "has no free {family} address; add addresses or delete a Service")
            }
            Self::NoPair => f.write_str(
                "has no free address of one family, which its status shows; add addresses \
                 or delete a Service",
            ),
            Self::Invalid => f.write_str("is invalid; see its Accepted condition"),
            Self::NoFamily(family) => write!(f, "has no {family} addresses; add some"),
            Self::Manual => f.write_str(
                "has autoAssign false; name it in the annotation metallb.io/address-pool",
            ),
            Self::Labels => f.write_str(
                "does not admit the Service's labels; see its serviceAllocation.serviceSelectors",
            ),
            Self::Namespace => {
                f.write_str("does not admit the Service's namespace; see its serviceAllocation")
            }
        }
    }
}

impl Display for Loss {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::OutsidePools(address) => {
                write!(f, "{address} is in no pool; put it in an IPAddressPool to keep it")
            }
            Self::NotAdmitted(pool) => {
                write!(f, "Pool {pool:?} no longer admits the Service; see its serviceAllocation")
            }
            Self::TwoPools => {
                f.write_str("The addresses are in different pools; put them in one to keep both")
            }
            Self::LeftPool(pool) => write!(
                f,
                "The address has left pool {pool:?}; correct the address-pool annotation to keep it"
            ),
            Self::Contested(address, holder, clash) => {
                write!(f, "{address} belongs to {holder}, {clash}")
            }
        }
    }
}

impl Other {
    pub(super) fn new(service: &Key, reader: &Key) -> Self {
        Self { service: service.clone(), is_named: service.namespace() == reader.namespace() }
    }
}

impl Display for Other {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.is_named {
            true => write!(f, "Service {}", self.service),
            false => f.write_str("another namespace's Service"),
        }
    }
}

/// The reason of a Service that waits for a requested address.
pub(super) const IN_USE: &str = "AddressInUse";

fn listed(items: &[impl Display]) -> String {
    items.iter().map(ToString::to_string).collect::<Vec<_>>().join(" and ")
}
