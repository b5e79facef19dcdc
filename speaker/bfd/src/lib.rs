//! Bidirectional Forwarding Detection (RFC 5880 to 5883) in asynchronous mode, with echo.
//!
//! [`Packet`] is the wire format, [`Session`] is the state machine, which is handed packets and
//! the time, and `Monitor` (Linux only) runs one session over UDP. A session can outlive its
//! process: see [`Session::suspend`].
#![cfg_attr(test, allow(clippy::disallowed_methods, reason = "virtual time needs a first instant"))]

#[cfg(target_os = "linux")]
mod driver;
mod packet;
mod session;

#[cfg(target_os = "linux")]
pub use driver::{Monitor, Path, Problem, Report};
pub use packet::{Diagnostic, InvalidPacket, Packet, State};
pub use session::{Counters, Session, Settings, Status, Transmit};
