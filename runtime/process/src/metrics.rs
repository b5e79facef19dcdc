//! The metrics of one process.

use std::fmt::{self, Write};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use prometheus_client::collector::Collector;
use prometheus_client::encoding::{prometheus_text, text};
use prometheus_client::registry::{Metric, Registry};

/// A registry shared by its clones. Names are given in full, prefix included.
///
/// MetalLB has counters whose names do not end in `_total`. OpenMetrics forbids those, so the
/// daemons that keep its names use Prometheus's older text format.
#[derive(Clone, Debug, Default)]
pub struct Metrics(Arc<Mutex<Inner>>);

#[derive(Debug, Default)]
struct Inner {
    open_metrics: bool,
    registry: Registry,
    verbatim: Registry,
}

impl Metrics {
    /// A registry served as OpenMetrics; the default one is served in Prometheus's text format.
    pub fn open_metrics() -> Self {
        Self(Arc::new(Mutex::new(Inner { open_metrics: true, ..Inner::default() })))
    }

    /// Adds a metric and returns it. `_total` is appended to the name of a counter.
    pub fn register<M: Metric + Clone>(&self, name: &str, help: &str, metric: M) -> M {
        self.lock().registry.register(name, help, metric.clone());
        metric
    }

    /// Adds a counter, or a family of them, whose name must not end in `_total`.
    pub fn register_bare_counter<M: Metric + Clone>(&self, name: &str, help: &str, metric: M) -> M {
        self.lock().verbatim.register(name, help, metric.clone());
        metric
    }

    /// Adds metrics that are computed at each scrape, and so cost no memory in between.
    pub fn register_collector(&self, collector: impl Collector) {
        self.lock().registry.register_collector(Box::new(collector));
    }

    /// Adds a collector of counters whose names must not end in `_total`.
    pub fn register_bare_counter_collector(&self, collector: impl Collector) {
        self.lock().verbatim.register_collector(Box::new(collector));
    }

    /// The content type and the text of a scrape.
    pub(crate) fn render(&self) -> Result<(&'static str, String), fmt::Error> {
        let inner = self.lock();
        let mut page = String::new();
        if inner.open_metrics {
            text::encode(&mut page, &inner.registry)?;
            return Ok(("application/openmetrics-text; version=1.0.0; charset=utf-8", page));
        }
        prometheus_text::encode(&mut page, &inner.registry)?;
        let mut suffixed = String::new();
        prometheus_text::encode(&mut suffixed, &inner.verbatim)?;
        for line in suffixed.lines() {
            let name_start = if line.starts_with('#') { "# TYPE ".len() } else { 0 };
            let name_length = line[name_start..].find([' ', '{']).ok_or(fmt::Error)?;
            let (name, rest) = line.split_at(name_start + name_length);
            writeln!(page, "{}{rest}", name.strip_suffix("_total").unwrap_or(name))?;
        }
        Ok((prometheus_text::CONTENT_TYPE, page))
    }

    fn lock(&self) -> MutexGuard<'_, Inner> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[cfg(test)]
mod tests {
    use prometheus_client::metrics::counter::Counter;
    use prometheus_client::metrics::family::Family;

    use super::*;

    #[test]
    fn a_bare_counter_keeps_its_exact_name() {
        let metrics = Metrics::default();
        let family = Family::<[(&str, &str); 1], Counter>::default();
        metrics
            .register_bare_counter("bgp_total_sent", "Sent", family)
            .get_or_create(&[("peer", "a_total b")])
            .inc();
        metrics.register("updates", "Updates", <Counter>::default());
        let (_, page) = metrics.render().unwrap();
        let lines: Vec<_> = page.lines().collect();
        assert_eq!(
            lines[2..],
            [
                "updates_total 0",
                "# HELP bgp_total_sent Sent.",
                "# TYPE bgp_total_sent counter",
                "bgp_total_sent{peer=\"a_total b\"} 1"
            ]
        );
    }
}
