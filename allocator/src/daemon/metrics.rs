//! The allocator's own series. Only the leader reports pools, so that sums over replicas are right.

use std::collections::HashMap;
use std::fmt;

use lodestone_crds::Config;
use lodestone_runtime::Metrics;
use prometheus_client::collector::Collector;
use prometheus_client::encoding::DescriptorEncoder;
use prometheus_client::metrics::MetricType;
use tokio::sync::watch;

use crate::plan::Planner;

#[derive(Clone, Debug, Default)]
pub(super) struct Gauges(watch::Sender<Reading>);

#[derive(Debug, Default)]
struct Reading {
    leader: i64,
    waiting: i64,
    /// Each pool's values, in the order of [`POOL_SERIES`].
    pools: Vec<(String, [i64; 7])>,
}

impl Gauges {
    pub(super) fn register(metrics: &Metrics) -> Self {
        let gauges = Self::default();
        metrics.register_collector(gauges.clone());
        gauges
    }

    pub(super) fn lead(&self) {
        self.0.send_modify(|reading| reading.leader = 1);
    }

    pub(super) fn stand_by(&self) {
        self.0.send_replace(Reading::default());
    }

    pub(super) fn publish(&self, config: &Config, planner: &Planner) {
        let (mut services, mut waiting) = (HashMap::<&str, i64>::new(), 0);
        for service in planner.entries().map(|entry| &entry.service).filter(|s| s.needs().is_some())
        {
            waiting += i64::from(service.status.addresses.is_empty());
            if let Some(pool) = config.pool_of_all(&service.status.addresses) {
                *services.entry(&pool.name).or_default() += 1;
            }
        }
        let pools = config.pools.iter().map(|pool| {
            let usage = planner.usage(pool);
            let (used_v4, used_v6) = (usage.assigned_ipv4, usage.assigned_ipv6);
            // Without the skipped addresses, or no alert would see such a pool fill up.
            let (v4, v6) = (used_v4 + usage.available_ipv4, used_v6 + usage.available_ipv6);
            let services = services.get(pool.name.as_str()).copied().unwrap_or(0);
            let values =
                [v4.saturating_add(v6), v4, v6, used_v4 + used_v6, used_v4, used_v6, services];
            (pool.name.clone(), values)
        });
        self.0.send_replace(Reading { leader: 1, waiting, pools: pools.collect() });
    }
}

impl Collector for Gauges {
    fn encode(&self, mut encoder: DescriptorEncoder<'_>) -> fmt::Result {
        let reading = self.0.borrow();
        for (name, help, value) in [
            ("lodestone_allocator_leader", "1 on the replica with the Lease.", reading.leader),
            ("lodestone_allocator_services_waiting", "Services with no address.", reading.waiting),
        ] {
            encoder.encode_descriptor(name, help, None, MetricType::Gauge)?.encode_gauge(&value)?;
        }
        for (index, (name, help)) in POOL_SERIES.into_iter().enumerate() {
            let mut series = encoder.encode_descriptor(name, help, None, MetricType::Gauge)?;
            for (pool, values) in &reading.pools {
                series.encode_family(&[("pool", pool.as_str())])?.encode_gauge(&values[index])?;
            }
        }
        Ok(())
    }
}

const POOL_SERIES: [(&str, &str); 7] = [
    ("metallb_allocator_addresses_total", "Addresses that the pool can give."),
    ("metallb_allocator_ipv4_addresses_total", "IPv4 addresses that the pool can give."),
    ("metallb_allocator_ipv6_addresses_total", "IPv6 addresses that the pool can give."),
    ("metallb_allocator_addresses_in_use_total", "Distinct addresses in use."),
    ("metallb_allocator_ipv4_addresses_in_use_total", "Distinct IPv4 addresses in use."),
    ("metallb_allocator_ipv6_addresses_in_use_total", "Distinct IPv6 addresses in use."),
    ("metallb_allocator_services_allocated_total", "Services that hold addresses of the pool."),
];
