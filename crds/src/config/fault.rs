//! Why an object is refused.

use std::collections::BTreeSet;
use std::net::IpAddr;

use crate::address::{AddressRange, SpellingError};

/// What is wrong with an object, and in which field.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{field}: {problem}")]
pub struct Fault {
    /// The path of the field, such as `spec.addresses[1]`.
    pub field: String,
    /// What is wrong there.
    pub problem: Box<Problem>,
}

impl Fault {
    pub(crate) fn new(field: impl Into<String>, problem: Problem) -> Self {
        Self { field: field.into(), problem: Box::new(problem) }
    }

    /// The reason of the condition that reports it.
    pub fn reason(&self) -> &'static str {
        match *self.problem {
            Problem::UnknownProfile(_) | Problem::UnknownAlias(_) => "MissingReference",
            Problem::Overlap { .. }
            | Problem::AliasTaken { .. }
            | Problem::Aggregation { .. }
            | Problem::LocalPref { .. }
            | Problem::EchoWithIpv6 { .. } => "Conflict",
            Problem::Overridden { .. } => "Overridden",
            _ => "Invalid",
        }
    }
}

/// A broken rule. Each message quotes the bad text and names the fix.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Problem {
    /// A pool has no entries.
    #[error("is empty; list at least one CIDR block, range or address")]
    NoAddresses,
    /// An address, block or range does not parse.
    #[error("{0:?} {1}")]
    Spelling(String, SpellingError),
    /// Two entries of one pool overlap.
    #[error("{0:?} overlaps {1:?} in the same pool; list each address once")]
    SelfOverlap(String, String),
    /// A list holds an entry twice.
    #[error("{0:?} is listed twice; remove one")]
    Repeated(String),
    /// A selector or an expression is there twice.
    #[error("is the same as an earlier entry; remove one")]
    RepeatedTerm,
    /// A label's key or value is malformed.
    #[error(
        "{0:?} cannot be part of a label; use at most 63 letters, digits, '-', '_' and '.', \
         with a letter or digit at each end"
    )]
    Label(String),
    /// An operator is unknown, or does not go with the values.
    #[error(
        "operator {0:?} does not fit; use In or NotIn with values, or Exists or DoesNotExist \
         without"
    )]
    Operator(String),
    /// A number is outside its bounds.
    #[error("{0} is out of range; use {1} to {2}")]
    OutOfRange(i64, i64, i64),
    /// Both or neither of two alternatives are set.
    #[error("set exactly one of {0} and {1}")]
    ExactlyOne(&'static str, &'static str),
    /// A value is not of the form that its field takes.
    #[error("{0:?} is not valid; use {1}")]
    Expected(String, &'static str),
    /// A peer gives the nodes no AS.
    #[error("is missing or 0; use the AS number given to the nodes, or set fromNode.myASN")]
    NoOwnAs,
    /// A Node lacks this key, and the spec the field of this name.
    #[error("the Node has no label or annotation {0}; give it one, or set spec.{1} as a default")]
    NotOnNode(String, &'static str),
    /// A Node's value is not of the form that its field takes.
    #[error("the Node's {place} {key} is {text:?}; make it {form}")]
    BadOnNode {
        /// "label" or "annotation".
        place: &'static str,
        /// Its key.
        key: String,
        /// Its value.
        text: String,
        /// What it should be.
        form: &'static str,
    },
    /// The default gateway is asked for with a field that is about other routes.
    #[error(
        "cannot be combined with vrf or routeReplies, since it follows the node's main default \
         route, as replies do; remove those, or use peerAddress"
    )]
    GatewayOfMainTable,
    /// A password is given both ways.
    #[error("password and passwordSecret are both set; remove one")]
    TwoPasswords,
    /// A password is longer than the kernel takes.
    #[error("is longer than the 80 bytes that TCP MD5 allows; shorten it here and on the router")]
    LongPassword,
    /// Multihop is set on iBGP.
    #[error("is for eBGP, but peerASN equals myASN; remove it, since iBGP crosses hops anyway")]
    MultihopInternal,
    /// Replies are to be routed to a peer in a VRF.
    #[error("cannot be combined with vrf; remove it, and route replies into the VRF on the node")]
    RepliesInVrf,
    /// No node can reach a gateway directly.
    #[error(
        "{0} is on no node's subnet, so no reply goes through it; correct it, or give the nodes \
         addresses on its link"
    )]
    GatewayOffLink(IpAddr),
    /// No node can reach directly a peer that is to carry replies.
    #[error(
        "the router {0} is on no node's subnet, so no reply goes through it; remove routeReplies, \
         or peer with a router on the nodes' link"
    )]
    PeerOffLink(IpAddr),
    /// An advertisement both selects Services and aggregates.
    #[error(
        "cannot be combined with aggregation, which covers other Services too; keep \
         aggregationLength at 32 and aggregationLengthV6 at 128"
    )]
    SelectiveAggregate,
    /// A peer names a profile that is not in effect.
    #[error("there is no valid BFDProfile {0:?}; create it, or correct the name")]
    UnknownProfile(String),
    /// A community is neither a literal nor an alias.
    #[error(
        "{0:?} is neither a community (65535:65281, large:64512:1:2) nor an alias; correct it, \
         or define it in a Community"
    )]
    UnknownAlias(String),
    /// Two pools overlap.
    #[error("{entry:?} overlaps IPAddressPool {pool} at {shared}; remove that part from one pool")]
    Overlap {
        /// The entry, as written.
        entry: String,
        /// The pool that keeps the addresses.
        pool: String,
        /// The addresses in both.
        shared: AddressRange,
    },
    /// Two Communities define one alias.
    #[error("alias {alias:?} is already defined by Community {community}; rename or remove one")]
    AliasTaken {
        /// The alias.
        alias: String,
        /// The object that keeps it.
        community: String,
    },
    /// An aggregate is wider than an entry of a pool.
    #[error(
        "BGPAdvertisement {advertisement} aggregates to /{length}, which is wider than {entry:?} \
         in IPAddressPool {pool}; aggregate to /{needed} or longer, or leave that pool out"
    )]
    Aggregation {
        /// The advertisement.
        advertisement: String,
        /// Its aggregation length.
        length: u8,
        /// The pool.
        pool: String,
        /// The entry, as written.
        entry: String,
        /// The shortest length that fits.
        needed: u8,
    },
    /// Two advertisements give one route different preferences.
    #[error(
        "BGPAdvertisements {first} and {second} send the same routes of IPAddressPool {pool} with a \
         different localPref; make it equal, or give them different peers or nodes"
    )]
    LocalPref {
        /// One advertisement.
        first: String,
        /// The other.
        second: String,
        /// A pool that both cover.
        pool: String,
    },
    /// Another advertisement gives a route a higher value, which wins.
    #[error(
        "BGPAdvertisement {winner} sets {value} for the same routes of IPAddressPool {pool}, and \
         the higher value is sent; make them equal, or give them different peers or nodes"
    )]
    Overridden {
        /// The other advertisement.
        winner: String,
        /// Its value.
        value: u32,
        /// A pool that both cover.
        pool: String,
    },
    /// IPv6 routes would depend on BFD echo.
    #[error(
        "BGPAdvertisement {advertisement} sends the IPv6 addresses of IPAddressPool {pool} to \
         BGPPeer {peer}, whose BFDProfile has echoMode; turn echoMode off, or leave that peer out"
    )]
    EchoWithIpv6 {
        /// The advertisement.
        advertisement: String,
        /// The pool.
        pool: String,
        /// The peer.
        peer: String,
    },
}

/// Refuses a list that holds an entry twice.
pub(crate) fn no_repeats<'a>(
    field: &str,
    entries: impl IntoIterator<Item = &'a String>,
) -> Result<(), Fault> {
    let mut seen = BTreeSet::new();
    match entries.into_iter().enumerate().find(|(_, entry)| !seen.insert(*entry)) {
        Some((index, entry)) => {
            Err(Fault::new(format!("{field}[{index}]"), Problem::Repeated(entry.clone())))
        }
        None => Ok(()),
    }
}

/// Narrows a number to the type and bounds of its field.
pub(super) fn within<T>(field: &str, value: i64, min: T, max: T) -> Result<T, Fault>
where
    T: TryFrom<i64> + Into<i64>,
{
    let (min, max) = (min.into(), max.into());
    let narrowed = T::try_from(value).ok().filter(|_| (min..=max).contains(&value));
    narrowed.ok_or_else(|| Fault::new(field, Problem::OutOfRange(value, min, max)))
}
