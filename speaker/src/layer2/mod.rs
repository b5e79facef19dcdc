//! Announcing by ARP and NDP: one node answers for each address, and another when it fails.
//!
//! Everything is pure but the two drivers. `announcer` follows the API on the daemon's thread, and
//! `wire` has the sockets on a thread of its own, so that no amount of API work delays a heartbeat.
#![cfg_attr(not(target_os = "linux"), allow(dead_code, unused_imports))]

#[cfg(target_os = "linux")]
mod announcer;
mod assessment;
mod election;
mod exclusions;
mod frame;
mod link;
mod metrics;
mod options;
mod plan;
mod responder;
mod seal;
#[cfg(target_os = "linux")]
mod wire;

#[cfg(target_os = "linux")]
pub(crate) use announcer::Layer2;
pub use assessment::{Assessment, Silence, assess};
pub use election::{Stranded, Terms, tie_break};
pub(crate) use options::Options;

/// The parsers, for fuzzing.
#[doc(hidden)]
pub mod fuzz {
    pub use super::frame::parse as frame;
    pub use super::seal::parse as message;
}
