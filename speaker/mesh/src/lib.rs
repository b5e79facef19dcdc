//! Decides which node holds each address. `docs/election.md` is the specification, and the
//! comments here cite its rules by their labels.
//!
//! Members, groups and this node's fitness go into an [`Election`], and gains and losses come out.
//! On Linux, a `Driver` carries its sealed messages over UDP.
#![cfg_attr(test, allow(clippy::disallowed_methods, reason = "virtual time needs a first instant"))]

mod ceiling;
mod claim;
mod detector;
#[cfg(target_os = "linux")]
mod driver;
mod election;
mod event;
mod member;
mod ownership;
pub mod packet;
mod rank;
pub mod seal;
#[cfg(test)]
mod simulation;
mod sync;
mod timer;

pub use claim::{Cause, Claim};
#[cfg(target_os = "linux")]
pub use driver::Driver;
pub use election::{Election, Input, Settings, Summary};
pub use event::{Answer, Event, Knock, Motive, Outcome, Probe, Stranded};
pub use member::{Health, Member, NodeId, Process};
pub use rank::{Candidate, Fitness, Group, Placement, PlacementId, Standing, Terms};
