//! The `metallb_bgp_` and `metallb_bfd_` series, read from the sessions at each scrape.

use std::collections::BTreeMap;
use std::fmt;

use lodestone_bfd as bfd;
use lodestone_bgp::{self as bgp, Router};
use lodestone_runtime::Metrics;
use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, NoLabelSet};
use prometheus_client::metrics::MetricType;
use tokio::sync::watch;

use super::settings::Spec;

pub(super) struct Series(watch::Sender<Vec<Source>>);

/// Where the figures of one peer come from.
#[derive(Debug)]
pub(super) struct Source {
    router: String,
    port: u16,
    vrf: String,
    bgp: Option<watch::Receiver<bgp::Status>>,
    bfd: Option<watch::Receiver<bfd::Report>>,
}

impl Series {
    pub(super) fn register(metrics: &Metrics) -> Self {
        let (sender, sources) = watch::channel(Vec::new());
        metrics.register_collector(Scraper { sources: sources.clone(), counters: false });
        metrics.register_bare_counter_collector(Scraper { sources, counters: true });
        Self(sender)
    }

    pub(super) fn set(&self, sources: Vec<Source>) {
        self.0.send_replace(sources);
    }
}

impl Source {
    pub(super) fn new(
        Spec { peer, router, gateway, .. }: &Spec,
        bgp: Option<watch::Receiver<bgp::Status>>,
        bfd: Option<watch::Receiver<bfd::Report>>,
    ) -> Self {
        let router = match (gateway, router) {
            (Some(gateway), _) => gateway.clone(),
            (None, Router::Address(address) | Router::Gateway(address, _)) => address.to_string(),
            (None, Router::OnLink(name)) => name.clone(),
        };
        Self {
            router,
            port: peer.port,
            vrf: peer.vrf.as_deref().unwrap_or("default").into(),
            bgp,
            bfd,
        }
    }
}

#[derive(Debug)]
struct Scraper {
    sources: watch::Receiver<Vec<Source>>,
    counters: bool,
}

impl Collector for Scraper {
    fn encode(&self, mut encoder: DescriptorEncoder<'_>) -> fmt::Result {
        let sources = self.sources.borrow();
        // Two BGPPeers may name one router, and a series must not appear twice.
        let (mut sessions, mut monitors) = (BTreeMap::new(), BTreeMap::new());
        for Source { router, port, vrf, bgp, bfd } in &*sources {
            let status = bgp.as_ref().map(|status| status.borrow().clone()).unwrap_or_default();
            let best: &mut bgp::Status =
                sessions.entry((format!("{router}:{port}"), vrf.as_str())).or_default();
            if status.state >= best.state {
                *best = status;
            }
            monitors
                .extend(bfd.as_ref().map(|bfd| ((router.clone(), &**vrf), bfd.borrow().status)));
        }
        let (bgp, bfd) =
            if self.counters { (BGP_COUNTERS, BFD_COUNTERS) } else { (BGP_GAUGES, BFD_GAUGES) };
        self.write(&mut encoder, "bgp", bgp, &sessions)?;
        self.write(&mut encoder, "bfd", bfd, &monitors)
    }
}

impl Scraper {
    fn write<S>(
        &self,
        encoder: &mut DescriptorEncoder<'_>,
        protocol: &str,
        definitions: &[Definition<S>],
        statuses: &BTreeMap<(String, &str), S>,
    ) -> fmt::Result {
        for (name, help, read) in definitions.iter().filter(|_| !statuses.is_empty()) {
            let name = format!("metallb_{protocol}_{name}");
            let kind = if self.counters { MetricType::Counter } else { MetricType::Gauge };
            let mut metric = encoder.encode_descriptor(&name, help, None, kind)?;
            for ((peer, vrf), status) in statuses {
                let labels = [("peer", peer.as_str()), ("vrf", vrf)];
                let mut series = metric.encode_family(&labels)?;
                if self.counters {
                    series.encode_counter::<NoLabelSet, _, u64>(&read(status), None)?;
                } else {
                    series.encode_gauge(&read(status))?;
                }
            }
        }
        Ok(())
    }
}

/// A name, its help and its value.
type Definition<S> = (&'static str, &'static str, fn(&S) -> u64);

const BGP_GAUGES: &[Definition<bgp::Status>] = &[
    ("session_up", "1 while established.", |s| (s.state == bgp::State::Established).into()),
    ("announced_prefixes_total", "Prefixes that the router has.", |s| s.announced_prefixes as u64),
    ("pending_prefixes_total", "Prefixes that it should have.", |s| s.wanted_prefixes as u64),
];
const BGP_COUNTERS: &[Definition<bgp::Status>] = &[
    ("updates_total", "UPDATEs sent.", |s| s.counters.updates_sent),
    ("updates_total_received", "UPDATEs received.", |s| s.counters.updates_received),
    ("opens_sent", "OPENs sent.", |s| s.counters.opens_sent),
    ("opens_received", "OPENs received.", |s| s.counters.opens_received),
    ("keepalives_sent", "KEEPALIVEs sent.", |s| s.counters.keepalives_sent),
    ("keepalives_received", "KEEPALIVEs received.", |s| s.counters.keepalives_received),
    ("notifications_sent", "NOTIFICATIONs sent.", |s| s.counters.notifications_sent),
    ("route_refresh_sent", "Always 0: a speaker that keeps no routes asks for none.", |_| 0),
    ("total_sent", "Messages sent.", |s| s.counters.total_sent()),
    ("total_received", "Messages received.", |s| s.counters.total_received),
];
const BFD_GAUGES: &[Definition<bfd::Status>] =
    &[("session_up", "1 while up.", |s| (s.state == bfd::State::Up).into())];
const BFD_COUNTERS: &[Definition<bfd::Status>] = &[
    ("control_packet_input", "Control packets received.", |s| s.counters.control_received),
    ("control_packet_output", "Control packets sent.", |s| s.counters.control_sent),
    ("echo_packet_input", "Echoes that came back.", |s| s.counters.echoes_received),
    ("echo_packet_output", "Echoes sent.", |s| s.counters.echoes_sent),
    ("session_up_events", "Transitions to Up.", |s| s.counters.ups),
    ("session_down_events", "Transitions from Up.", |s| s.counters.downs),
    ("zebra_notifications", "Failures passed on to BGP.", |s| s.counters.failures),
];
