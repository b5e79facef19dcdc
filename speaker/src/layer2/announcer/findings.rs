//! What only this speaker can see: its part of the ConfigurationState, and the same in the log.

use std::net::IpAddr;
use std::sync::Arc;

use lodestone_crds::reports::layer2::{self, Conflict, Link, MissingKey, NodeReport, ProxyFault};
use prometheus_client::metrics::gauge::Gauge;
use tracing::{error, info, warn};

use crate::announcer::State;
use crate::layer2::Options;

pub(super) struct Findings {
    state: State,
    /// `None` until the links are known, so that a restart rewrites nothing.
    report: Option<NodeReport>,
    unheard: Gauge,
    port: u16,
    missing_key: Option<MissingKey>,
    failback: bool,
}

impl Findings {
    pub(super) fn new(state: State, unheard: Gauge, options: &Options) -> Self {
        let (port, failback) = (options.ml_bindport, options.l2_failback);
        Self { state, report: None, unheard, port, missing_key: None, failback }
    }

    pub(super) fn set_links(&mut self, links: &[Link], dark: Vec<String>) {
        self.report.get_or_insert_with(|| NodeReport {
            failback: self.failback,
            missing_key: self.missing_key.clone(),
            ..NodeReport::default()
        });
        if !dark.is_empty() && self.report.as_ref().is_some_and(|it| it.dark_interfaces != dark) {
            warn!("this node {}", layer2::describe_dark(&dark));
        }
        let interfaces = links.into();
        if self.edit(|report| (report.interfaces, report.dark_interfaces) = (interfaces, dark)) {
            let interfaces = Vec::from_iter(links.iter().map(|link| &link.name));
            info!(?interfaces, "found the interfaces to answer on");
        }
    }

    pub(super) fn set_unheard(&mut self, nodes: &[Arc<str>]) {
        self.unheard.set(nodes.len() as i64);
        match self.edit(|report| report.unheard = nodes.iter().map(ToString::to_string).collect()) {
            true if nodes.is_empty() => info!("every ready speaker is heard again"),
            true => {
                let advice = match &self.missing_key {
                    Some(missing) => format!("the Secret {missing}"),
                    None => format!(
                        "`lodestone status` names the cause, which may be a firewall on UDP port {}",
                        self.port
                    ),
                };
                let nodes = nodes.join(", ");
                warn!(
                    nodes,
                    "cannot hear speakers that are ready, so failover is slower; {advice}"
                );
            }
            false => {}
        }
    }

    pub(super) fn set_missing_key(&mut self, missing: Option<MissingKey>) {
        if std::mem::replace(&mut self.missing_key, missing.clone()) == missing {
            return;
        }
        // An empty one is about to be filled, or the failure to do so is logged.
        if let Some(missing) = missing.as_ref().filter(|missing| !missing.empty) {
            warn!("the Secret {missing}");
        }
        self.edit(|report| report.missing_key = missing);
    }

    pub(super) fn set_down(&mut self, nodes: &[Arc<str>]) {
        let mut nodes = Vec::from_iter(nodes.iter().map(ToString::to_string));
        nodes.sort_unstable();
        self.edit(|report| report.down = nodes);
    }

    pub(super) fn set_port_fault(&mut self, fault: Option<String>) {
        match &fault {
            Some(fault) => error!("{fault}; until then, layer 2 fails over slowly"),
            None => info!("listening on the speakers' port"),
        }
        self.edit(|report| report.fault = fault);
    }

    pub(super) fn set_proxy(&mut self, is_awaited: bool, fault: Option<ProxyFault>) {
        let Some(report) = &self.report else { return };
        match fault {
            _ if fault == report.proxy_fault => {}
            Some(fault) => warn!("this node's service proxy {fault}"),
            None => info!("this node's service proxy works again"),
        }
        if (is_awaited, fault) != (report.awaiting_proxy, report.proxy_fault) {
            self.edit(|report| (report.awaiting_proxy, report.proxy_fault) = (is_awaited, fault));
        }
    }

    pub(super) fn set_conflict(&mut self, address: IpAddr, conflict: Option<Conflict>) {
        match &conflict {
            Some(conflict) => warn!("{conflict}"),
            None => info!(%address, "no other host answers for this address any more"),
        }
        self.edit(|report| {
            report.conflicts.retain(|known| known.address != address);
            report.conflicts.extend(conflict);
        });
    }

    /// Returns whether that changed the report.
    fn edit(&mut self, edit: impl FnOnce(&mut NodeReport)) -> bool {
        let Some(report) = &mut self.report else { return false };
        let old = report.clone();
        edit(report);
        self.state.set_layer2(Some(report.clone()));
        *report != old
    }
}
