//! What this node announces, as gauges and `nodeAssigned` events.

use std::collections::BTreeMap;
use std::fmt;
use std::net::IpAddr;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use lodestone_crds::Key;
use lodestone_runtime::{Daemon, Events, Severity};
use prometheus_client::collector::Collector;
use prometheus_client::encoding::DescriptorEncoder;
use prometheus_client::metrics::MetricType;

use crate::cluster::{NodeName, Service};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Protocol {
    Layer2,
    Bgp,
}

impl Protocol {
    fn name(self) -> &'static str {
        match self {
            Self::Layer2 => "layer2",
            Self::Bgp => "bgp",
        }
    }
}

type Table = BTreeMap<(Key, Protocol), Assignment>;

#[derive(Debug)]
struct Assignment {
    addresses: Box<[IpAddr]>,
    /// Of the claim, in layer 2.
    term: Option<u64>,
}

#[derive(Clone, Debug)]
pub(crate) struct Assignments {
    node: NodeName,
    events: Events,
    table: Arc<Mutex<Table>>,
}

impl Assignments {
    pub(crate) fn register(daemon: &Daemon, node: &NodeName) -> Self {
        let assignments =
            Self { node: node.clone(), events: daemon.events.clone(), table: Arc::default() };
        daemon.metrics.register_collector(assignments.clone());
        assignments
    }

    /// Sets the addresses announced for a Service; none removes its series.
    pub(crate) fn set(&self, service: &Key, protocol: Protocol, addresses: &[IpAddr]) {
        let key = (service.clone(), protocol);
        if addresses.is_empty() {
            self.lock().remove(&key);
        } else {
            self.lock().insert(key, Assignment { addresses: addresses.into(), term: None });
        }
    }

    /// The same for addresses that this node holds in layer 2.
    pub(crate) fn hold(&self, service: &Key, addresses: &[IpAddr], term: u64) {
        let assignment = Assignment { addresses: addresses.into(), term: Some(term) };
        self.lock().insert((service.clone(), Protocol::Layer2), assignment);
    }

    /// Records the `nodeAssigned` event. Tools take the first quoted word for the node's name.
    pub(crate) fn record(&self, service: &Service, protocol: Protocol) {
        let message =
            format!("announcing from node \"{}\" with protocol \"{}\"", self.node, protocol.name());
        self.events.record(service.subject(), Severity::Normal, "nodeAssigned", message);
    }

    fn lock(&self) -> MutexGuard<'_, Table> {
        self.table.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Collector for Assignments {
    fn encode(&self, mut encoder: DescriptorEncoder<'_>) -> fmt::Result {
        let help = "1 for each address that this node announces.";
        let mut gauge = encoder.encode_descriptor(
            "metallb_speaker_announced",
            help,
            None,
            MetricType::Gauge,
        )?;
        let table = self.lock();
        for ((service, protocol), Assignment { addresses, .. }) in &*table {
            for address in addresses {
                let ip = address.to_string();
                let labels = [
                    ("service", service.as_str()),
                    ("protocol", protocol.name()),
                    ("node", &*self.node),
                    ("ip", &ip),
                ];
                gauge.encode_family(&labels)?.encode_gauge(&1_i64)?;
            }
        }
        let help = "Rises by one with each move of an address. Its holder exports it.";
        let mut gauge =
            encoder.encode_descriptor("lodestone_layer2_term", help, None, MetricType::Gauge)?;
        for ((service, _), Assignment { addresses, term }) in &*table {
            if let Some((address, term)) = addresses.first().zip(*term) {
                let labels = [("service", service.as_str()), ("ip", &address.to_string())];
                gauge.encode_family(&labels)?.encode_gauge(&term)?;
            }
        }
        Ok(())
    }
}
