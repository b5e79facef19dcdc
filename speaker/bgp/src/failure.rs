//! Why a session is down, in words for whoever has to fix it.

use std::net::{IpAddr, Ipv4Addr};

use crate::Addresses;
use crate::packet::Notification;

/// Why a session ended or could not start.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Failure {
    /// The router's kernel reset the connection attempt.
    #[error("connection refused: nothing listens on the router's port {0}")]
    Refused(u16),
    /// The connection attempt timed out.
    #[error(
        "no answer: check the router's address and any firewall, and whether it expects a password"
    )]
    NoAnswer,
    /// The attempt timed out, which is also how a wrong TCP MD5 key shows.
    #[error("no answer, and a password is set: check that the router has the same password")]
    NoAnswerWithPassword,
    /// The source address cannot be bound.
    #[error("the source address {0} is not an address of this node")]
    SourceMissing(IpAddr),
    /// The interface or VRF does not exist.
    #[error("this node has no network device named {0:?}")]
    DeviceMissing(String),
    /// An unnumbered link stayed silent.
    #[error("no router advertisement heard on {0:?}: enable them on the router's end of the link")]
    NoRouterOnLink(String),
    /// Another process of this host has, or had, a session between these addresses.
    #[error(
        "another daemon on this node was seen peering with the router, which allows one session \
         for each address: set another sourceAddress, or remove that daemon and then edit this \
         BGPPeer's spec"
    )]
    Rival(Addresses),
    /// Another session of this process has the same ends.
    #[error(
        "another BGPPeer holds this node's session with the router, which allows one for each \
         address: delete one of them, or give them different nodeSelectors"
    )]
    Duplicate,
    /// Any other error of the operating system.
    #[error("cannot connect: {0}")]
    Unreachable(String),
    /// The connection ended before the session was established.
    #[error(
        "the router closed the connection without a reason: check that it lists this node's \
         address as a neighbour"
    )]
    TurnedAway,
    /// The connection of an established session ended.
    #[error("the router closed the connection")]
    Closed,
    /// The router's OPEN showed an AS other than the configured one.
    #[error("wrong AS: the router is in AS {shown}, but AS {expected} is configured for it")]
    WrongAs {
        /// The configured AS.
        expected: u32,
        /// The AS in the router's OPEN.
        shown: u32,
    },
    /// The router is internal, and only external ones are accepted.
    #[error("wrong AS: the router is in this node's own AS {0}, but is configured as external")]
    NotExternal(u32),
    /// An internal router has our identifier.
    #[error("the router has the same router ID as this node, {0}: change one of them")]
    SameRouterId(Ipv4Addr),
    /// No route could ever be sent.
    #[error("the router offers none of this session's address families: activate one on it")]
    NoCommonFamily,
    /// The router sent a NOTIFICATION.
    #[error("the router ended the session: {0}")]
    Notified(Notification),
    /// The router broke the protocol, and was sent this NOTIFICATION.
    #[error("the router sent a bad message: {0}")]
    Malformed(Notification),
    /// The hold timer expired.
    #[error("nothing heard from the router for {0} s")]
    Silent(u64),
    /// The router's kernel took none of our bytes for the hold time.
    #[error("the router has acknowledged nothing for {0} s")]
    Unacknowledged(u16),
    /// The send hold timer expired (RFC 9687).
    #[error("the router has stopped reading what is sent to it")]
    NotReading,
    /// The last connection before a planned restart could not be made in time.
    #[error(
        "the router took no new connection in time, so it drops this node's routes until the next \
         speaker connects: set enableGracefulRestart to true, if it is not, to keep them"
    )]
    NotExtended,
    /// BFD declared the path down.
    #[error("BFD found the path to the router broken")]
    PathDown,
}
