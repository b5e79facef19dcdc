//! The harness of the end-to-end tests and benchmarks: a real cluster in network namespaces.
//!
//! ```no_run
//! use lodestone_tests::{Install, Lab, Options, Shared, eventually};
//!
//! static CLUSTER: Shared = Shared::new(|| {
//!     let lab = Lab::start(Options::nodes(2));
//!     lab.install(&Install::default());
//!     lab.deploy_web();
//!     lab
//! });
//!
//! let lab = CLUSTER.exclusive();
//! lab.apply_layer2_pool("lan", &["198.18.16.0/24"]);
//! lab.apply_web_service("site", serde_json::json!({}));
//! let address = lab.await_addresses("site", 1)[0];
//! eventually("the page is served", || lab.fetch("client", address));
//! ```
//!
//! A method that returns no `Result` panics when it fails, as a test should.

#![cfg(target_os = "linux")]
#![allow(clippy::disallowed_methods, reason = "the harness runs on real time")]

mod api;
mod application;
pub mod bench;
pub mod chaos;
mod checkout;
mod command;
pub mod control_plane;
mod faults;
mod host;
mod install;
mod lab;
pub mod manual;
mod marks;
mod process;
pub mod prometheus;
pub mod provider;
mod proxy;
mod shared;
pub mod speakers;
mod traffic;
mod wait;
mod wire;
mod workload;

pub use application::Application;
pub use checkout::Checkout;
pub use faults::Filter;
pub use host::{Daemon, Output};
pub use install::{Install, NAMESPACE, binary};
pub use lab::{Lab, Options, REGISTRY, need, repository};
pub use marks::{Mark, Marks};
pub use nix::sys::signal::Signal;
pub use process::Process;
pub use shared::{Shared, Turn};
pub use traffic::{Attempt, Connections, Page, Probe, Prober, UdpFlow};
pub use wait::{eventually, eventually_within, holds_for, promptly};
pub use wire::{Claim, Mac, Wire};
pub use workload::web_service;
