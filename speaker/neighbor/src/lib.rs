//! Answers for addresses by ARP (RFC 826, RFC 5227) and NDP (RFC 4861), and announces them.
//!
//! A [`Responder`] decides what to send. On Linux, a `Driver` has its sockets.
#![cfg_attr(test, allow(clippy::disallowed_methods, reason = "virtual time needs a first instant"))]

#[cfg(target_os = "linux")]
mod driver;
pub mod packet;
mod responder;
#[cfg(test)]
mod testing;
mod traffic;

#[cfg(target_os = "linux")]
pub use driver::{Driver, who_has};
pub use responder::{Event, Responder, Role, Sender, Settings};
pub use traffic::{Count, Traffic};
