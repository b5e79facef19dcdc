//! The edge agent with real HAProxy, Envoy and keepalived, under its shipped account.
//!
//! The tests share one cluster and run side by side, each with a [`site::Site`] of its own.

#![cfg(target_os = "linux")]

mod certificates;
mod changes;
mod faults;
mod ipvs;
mod isolation;
mod proxies;
mod site;
mod start;
mod token;
mod upgrade;
