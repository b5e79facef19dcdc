//! Attracts the traffic of LoadBalancer Services to a node, by ARP, NDP or BGP.
//!
//! The decisions build on any platform, for `lodestone explain`. The daemon needs Linux.
#![cfg_attr(test, allow(clippy::disallowed_methods, reason = "virtual time needs a first instant"))]

#[cfg(target_os = "linux")]
mod announcer;
pub mod cluster;
#[cfg(target_os = "linux")]
mod condition;
#[cfg(target_os = "linux")]
mod daemon;
#[cfg(target_os = "linux")]
mod debounce;
pub mod eligibility;
pub mod layer2;
#[cfg(target_os = "linux")]
mod proxy;
pub mod routing;
#[cfg(target_os = "linux")]
mod rules;
#[cfg(test)]
mod testing;

#[cfg(target_os = "linux")]
pub use daemon::{Error, Options, run};
