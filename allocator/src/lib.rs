//! Gives LoadBalancer Services their addresses.
//!
//! - `plan` decides which addresses each Service should have, and why.
//! - `control` decides which status writes bring the cluster there safely.
//! - `daemon` owns the watches, the Lease and the clock.
//! - `speakers` makes the writes that a node's token may not.
//! - `dead_nodes` takes a dead node's Pods out of the endpoints.
//!
//! [`Snapshot`] runs the same decisions on objects that were read once.
#![cfg_attr(test, allow(clippy::disallowed_methods, reason = "virtual time needs a first instant"))]

mod control;
mod daemon;
mod dead_nodes;
mod dependencies;
mod history;
mod plan;
mod service;
mod snapshot;
mod speakers;
mod status;
#[cfg(test)]
mod tests;

pub use daemon::{Error, Options, run};
pub use dependencies::{ApiServerEntry, Dependency};
pub use plan::{Clash, Decision, Loss, Obstacle, Other, Refusal, Standing, Use};
pub use snapshot::{Observed, Snapshot};
