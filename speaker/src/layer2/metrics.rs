//! The layer-2 metrics. The series of an address exist only while this node answers for it.

use std::fmt;

use lodestone_neighbor::{Count, Traffic};
use lodestone_runtime::Metrics;
use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, NoLabelSet};
use prometheus_client::metrics::MetricType;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::gauge::Gauge;

/// What is not counted by address.
pub(super) struct Totals {
    pub failovers: Counter,
    pub unheard: Gauge,
}

pub(super) fn register(metrics: &Metrics) -> (Traffic, Totals) {
    let traffic = Traffic::default();
    let series = |count, name, help| Series { traffic: traffic.clone(), count, name, help };
    for (count, name, help) in [
        (
            Count::Requests,
            "metallb_layer2_requests_received",
            "ARP requests and neighbour solicitations for the address.",
        ),
        (Count::Responses, "metallb_layer2_responses_sent", "Answers sent for the address."),
        (
            Count::Announcements,
            "metallb_layer2_gratuitous_sent",
            "Unsolicited announcements of the address.",
        ),
    ] {
        metrics.register_bare_counter_collector(series(count, name, help));
    }
    metrics.register_collector(series(
        Count::Conflicts,
        "lodestone_layer2_conflicts",
        "Times that another host claimed the address.",
    ));
    let totals = Totals {
        failovers: metrics.register(
            "lodestone_layer2_failovers",
            "Groups of addresses that this node took over from a failed node or link",
            Counter::default(),
        ),
        unheard: metrics.register(
            "lodestone_layer2_unheard_speakers",
            "Speakers that are ready but whose messages do not arrive here",
            Gauge::default(),
        ),
    };
    (traffic, totals)
}

#[derive(Debug)]
struct Series {
    traffic: Traffic,
    count: Count,
    name: &'static str,
    help: &'static str,
}

impl Collector for Series {
    fn encode(&self, mut encoder: DescriptorEncoder<'_>) -> fmt::Result {
        let mut family =
            encoder.encode_descriptor(self.name, self.help, None, MetricType::Counter)?;
        for (address, value) in self.traffic.counts(self.count) {
            family
                .encode_family(&[("ip", address.to_string())])?
                .encode_counter::<NoLabelSet, _, u64>(&value, None)?;
        }
        Ok(())
    }
}
