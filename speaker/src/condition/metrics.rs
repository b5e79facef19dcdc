//! The silent Services, which only the speaker that judges them exports.

use std::collections::BTreeMap;
use std::fmt;

use lodestone_crds::Key;
use lodestone_runtime::Metrics;
use prometheus_client::collector::Collector;
use prometheus_client::encoding::DescriptorEncoder;
use prometheus_client::metrics::MetricType;
use tokio::sync::watch;

/// Each with the reason of its condition.
#[derive(Clone, Debug, Default)]
pub(super) struct SilentServices(watch::Sender<BTreeMap<Key, &'static str>>);

impl SilentServices {
    pub(super) fn register(metrics: &Metrics) -> Self {
        let services = Self::default();
        metrics.register_collector(services.clone());
        services
    }

    pub(super) fn set(&self, service: &Key, reason: Option<&'static str>) {
        self.0.send_modify(|all| match reason {
            Some(reason) => _ = all.insert(service.clone(), reason),
            None => _ = all.remove(service),
        });
    }

    pub(super) fn clear(&self) {
        self.0.send_replace(BTreeMap::new());
    }
}

impl Collector for SilentServices {
    fn encode(&self, mut encoder: DescriptorEncoder<'_>) -> fmt::Result {
        let help = "1 for each Service that has an address which no node announces.";
        let mut gauge =
            encoder.encode_descriptor("lodestone_service_silent", help, None, MetricType::Gauge)?;
        for (service, reason) in &*self.0.borrow() {
            let labels = [("service", service.as_str()), ("reason", reason)];
            gauge.encode_family(&labels)?.encode_gauge(&1_i64)?;
        }
        Ok(())
    }
}
