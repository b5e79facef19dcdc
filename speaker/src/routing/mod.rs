//! Announcing by BGP.
//!
//! [`assess`] decides for one Service and one node, and a table merges those decisions into the
//! routes of each peer. Both are pure. The announcer passes the differences to the sessions, which
//! run on threads of their own, and reports what becomes of them.

#[cfg(target_os = "linux")]
mod announcer;
mod decision;
#[cfg(any(test, target_os = "linux"))]
mod readiness;
#[cfg(any(test, target_os = "linux"))]
mod table;
#[cfg(test)]
mod tests;

#[cfg(target_os = "linux")]
pub(crate) use announcer::{Bgp, Event};
pub use decision::{Assessment, Route, Silence, Withheld, assess};
