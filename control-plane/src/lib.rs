//! Keeps one address in front of a cluster's API servers, and needs none of them.
//!
//! The members run the speakers' election for one group. This crate adds what Kubernetes gives a
//! speaker: who the members are, whether the address is free, and whether this node can serve.
//! The comments cite the rules of `docs/election.md` by their labels.
#![cfg(target_os = "linux")]
#![cfg_attr(test, allow(clippy::disallowed_methods, reason = "virtual time needs a first instant"))]

mod connections;
mod driver;
mod health;
mod key;
mod node;
mod options;
mod packet;
mod probing;
mod roster;
pub mod status;
mod tickle;

pub use driver::{Error, run};
pub use options::{HTTP_PORT, Options};
