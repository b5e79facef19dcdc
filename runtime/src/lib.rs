//! What every Lodestone daemon needs: watches, health, metrics, events and shutdown.

mod api;
mod conditions;
mod config;
mod daemon;
mod events;
mod key;
mod logging;
mod metrics;
mod pacer;
mod publisher;
mod server;
mod shutdown;
mod source;
mod tls;
mod watch;
mod writer;

pub use api::{ApiError, Backoff, bounded, connect, without_quotation};
pub use conditions::{ConfigStatuses, ServiceConditions, StatusChange};
pub use config::ConfigWatch;
pub use daemon::{Component, Daemon, DaemonOptions, StartError};
pub use events::{Events, Severity, Subject};
pub use key::Key;
pub use logging::LogOptions;
pub use metrics::{ConfigMetrics, Metrics};
pub use publisher::Publisher;
pub use publisher::object::StatusObject;
pub use server::{Health, Pages, serve_http};
pub use shutdown::Shutdown;
pub use source::Source;
pub use watch::{Change, Watch};
