//! Announcing by BGP.
//!
//! [`assess`] decides for one Service and one node, a policy damps weights and drains, and a
//! table merges the results into the routes of each peer. All are pure.
//! The announcer passes the differences to the sessions, which
//! run on threads of their own, and reports what becomes of them.

#[cfg(target_os = "linux")]
mod announcer;
mod decision;
#[cfg(target_os = "linux")]
mod hand_over;
#[cfg(target_os = "linux")]
mod policy;
#[cfg(any(test, target_os = "linux"))]
mod readiness;
mod share;
#[cfg(any(test, target_os = "linux"))]
mod table;
#[cfg(test)]
mod tests;

#[cfg(target_os = "linux")]
pub(crate) use announcer::{Bgp, Event};
pub use decision::{Assessment, Route, Silence, Withheld, assess};
#[cfg(target_os = "linux")]
pub(crate) use hand_over::HandOver;
#[cfg(target_os = "linux")]
pub(crate) use policy::Others;
pub use share::shares;
