//! The metrics of a daemon's configuration.

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::gauge::Gauge;

use crate::Metrics;

/// The series that the allocator and the speaker both export.
#[derive(Clone, Debug)]
pub struct ConfigMetrics {
    /// Object changes handled.
    pub updates: Counter,
    /// Object changes that could not be acted on.
    pub update_errors: Counter,
    loaded: Gauge,
    stale: Gauge,
}

impl ConfigMetrics {
    pub(crate) fn register(metrics: &Metrics) -> Self {
        let counter = |name, help| metrics.register(name, help, Counter::default());
        let gauge = |name, help| metrics.register(name, help, Gauge::default());
        Self {
            updates: counter("metallb_k8s_client_updates", "Object changes handled"),
            update_errors: counter(
                "metallb_k8s_client_update_errors",
                "Object changes that could not be acted on",
            ),
            loaded: gauge(
                "metallb_k8s_client_config_loaded_bool",
                "1 once a configuration has loaded",
            ),
            stale: gauge(
                "metallb_k8s_client_config_stale_bool",
                "1 while some configuration object is invalid",
            ),
        }
    }

    /// Notes that a configuration was compiled, and whether an object of it was refused.
    pub fn config_loaded(&self, some_invalid: bool) {
        self.loaded.set(1);
        self.stale.set(some_invalid.into());
    }
}
