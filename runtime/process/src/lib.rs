//! What a Lodestone daemon needs with or without Kubernetes: logs, signals, metrics and HTTP.

mod get;
mod knock;
mod log_once;
mod logging;
mod metrics;
pub mod server;
mod shutdown;
mod unverified;

pub use get::{GetError, Page, Url, get};
pub use knock::{Knock, knock};
pub use log_once::LogOnce;
pub use logging::LogOptions;
pub use metrics::Metrics;
pub use shutdown::Shutdown;
