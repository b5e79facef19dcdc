//! What every Lodestone daemon needs: watches, health, metrics, events and shutdown.
#![cfg_attr(test, allow(clippy::disallowed_methods, reason = "virtual time needs a first instant"))]

mod access;
mod api;
mod client;
mod conditions;
mod config;
mod daemon;
mod duration;
mod events;
mod knock;
mod list;
mod log_once;
mod logging;
mod metrics;
mod mirror;
mod pacer;
mod probe;
mod publisher;
mod review;
mod server;
mod shutdown;
mod source;
mod tls;
mod watch;
mod writer;

pub use api::{ApiError, Backoff, bounded};
pub use client::{Client, Unusable};
pub use conditions::{ConfigStatuses, ServiceConditions, StatusChange};
pub use config::ConfigWatch;
pub use daemon::{Component, Daemon, DaemonOptions, StartError};
pub use duration::duration_within;
pub use events::{Events, Severity, Subject};
pub use knock::{Knock, knock};
pub use log_once::LogOnce;
pub use logging::LogOptions;
pub use metrics::{ConfigMetrics, Metrics};
pub use mirror::Mirror;
pub use pacer::Pacer;
pub use probe::{Probe, probe};
pub use publisher::Publisher;
pub use publisher::object::StatusObject;
pub use server::{Health, Pages, serve_http};
pub use shutdown::Shutdown;
pub use source::Source;
pub use watch::{Change, Watch};
pub use writer::driver::METADATA_ONLY;
