//! A BGP speaker that only announces.
//!
//! [`packet`] is the wire format, [`Session`] is the state machine, which is handed bytes and the
//! time, and `Peer` (Linux only) runs one session over TCP. The speaker always makes the
//! connection, so there are no collisions to resolve. Received routes are checked and dropped.
#![cfg_attr(test, allow(clippy::disallowed_methods, reason = "virtual time needs a first instant"))]

#[cfg(target_os = "linux")]
mod driver;
mod failure;
pub mod packet;
mod rib;
mod route;
mod session;
mod settings;

#[cfg(target_os = "linux")]
pub use driver::Peer;
pub use failure::Failure;
pub use route::{
    Attributes, Community, DEFAULT_LOCAL_PREF, Family, MAX_COMMUNITIES, MAX_WEIGHT, RouteChange,
};
pub use session::{CRASH_RESTART_TIME, Counters, Farewell, Session, State, Status};
pub use settings::{Addresses, HoldTime, Password, Path, PeerAs, Restart, Router, Settings};

/// How long a router is given to act on the routes that it was sent. BGP has no acknowledgement.
pub const READING_TIME: std::time::Duration = std::time::Duration::from_millis(500);
