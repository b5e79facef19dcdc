//! Attracts the traffic of LoadBalancer Services to a node, by ARP, NDP or BGP.
//!
//! The decisions build on any platform, for `lodestone explain`. The daemon needs Linux.

#[cfg(target_os = "linux")]
mod announcer;
pub mod cluster;
#[cfg(target_os = "linux")]
mod condition;
#[cfg(target_os = "linux")]
mod daemon;
pub mod eligibility;
pub mod layer2;
pub mod routing;
#[cfg(test)]
mod testing;

#[cfg(target_os = "linux")]
pub use daemon::{Error, Options, run};
