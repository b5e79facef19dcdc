//! Announcing by ARP and NDP: one node answers for each address, and another when it fails.
//!
//! `roster` and `plan` turn the cluster into the election's inputs, and `reporter` turns its
//! outcomes into statuses. All three are pure. `announcer` joins them to the API on the daemon's
//! thread, and `driver` has the sockets on a thread of its own, so that no amount of API work
//! delays a heartbeat.

#[cfg(target_os = "linux")]
mod announcer;
mod assessment;
#[cfg(target_os = "linux")]
mod driver;
#[cfg(target_os = "linux")]
mod metrics;
#[cfg(target_os = "linux")]
mod options;
mod plan;
#[cfg(target_os = "linux")]
mod reporter;
#[cfg(target_os = "linux")]
mod roster;
mod snapshot;

pub use assessment::{Assessment, Silence, assess};
pub use lodestone_mesh::{Group, Stranded, Terms};
pub use snapshot::{Order, Snapshot, usable_links};
#[cfg(target_os = "linux")]
pub(crate) use {announcer::Layer2, options::Options, options::USUAL_PORT};
