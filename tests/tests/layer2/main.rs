//! Announcing by ARP and NDP. The tests write addresses into the status themselves.
#![allow(clippy::disallowed_methods, reason = "a test reads the clock")]
#![cfg(target_os = "linux")]

mod bad_input;
mod elections;
mod failover;
mod halts;
mod links;
mod neighbours;
mod reports;
mod restarts;
mod site;

use lodestone_tests::speakers;
