//! The election on imperfect networks, judged by what goes over the wire.
#![allow(clippy::disallowed_methods, reason = "a test reads the clock")]
#![cfg(target_os = "linux")]

mod claims;
mod deaths;
mod evidence;
mod lan;
mod loss;
mod restarts;
mod stand_ins;
mod trio;
