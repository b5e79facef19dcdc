//! This speaker's ConfigurationState, and the gauges that say the same.
#![expect(clippy::disallowed_methods, reason = "a driver owns the clock")]

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use jiff::Timestamp;
use lodestone_crds::reports::{
    ComponentState, Network, announced, bgp, host_rules, layer2, proxy, speaker_state_name,
};
use lodestone_crds::{Config, ConfigurationState, Labels, names};
use lodestone_runtime::{Backoff, ConfigMetrics, Daemon, Publisher, Source};
use tokio::sync::watch;

/// Each part is set by its owner, and the whole is written when a part changes. Clones share it.
#[derive(Clone)]
pub(crate) struct State(Arc<Shared>);

struct Shared {
    name: String,
    labels: Labels,
    publisher: Publisher<ComponentState>,
    metrics: ConfigMetrics,
    parts: Mutex<Parts>,
}

struct Parts {
    status: ComponentState,
    /// `None` until a configuration has loaded.
    config_faults: Option<String>,
}

impl State {
    /// Nothing is written until [`set_config`](Self::set_config), which must follow
    /// [`resume`](Self::resume), and [`set_network`](Self::set_network).
    pub(crate) fn start(daemon: &Daemon, node: &str, ignore_exclude_label: bool) -> Self {
        let Daemon { client, namespace, .. } = daemon;
        let name = speaker_state_name(node);
        let status = ComponentState {
            load_balancer_class: daemon.lb_class.clone(),
            ignore_exclude_label,
            ..ComponentState::default()
        };
        let ConfigurationState { metadata, status } = ConfigurationState::of_speaker(node, status);
        let labels = metadata.labels.unwrap_or_default();
        let scope: Vec<_> = labels.iter().map(|(key, value)| format!("{key}={value}")).collect();
        let (caller, mut calls) = watch::channel(None);
        let publisher = Publisher::start_answering::<ConfigurationState>(
            client,
            namespace,
            scope.join(","),
            caller,
        );
        let state = Self(Arc::new(Shared {
            name,
            labels,
            publisher: publisher.owned_by_node(node),
            metrics: daemon.config_metrics.clone(),
            parts: Mutex::new(Parts { status, config_faults: None }),
        }));
        let answerer = state.clone();
        tokio::spawn(async move {
            while calls.changed().await.is_ok() {
                let call = calls.borrow_and_update().clone();
                answerer.edit(|parts| parts.status.roll_call = call);
            }
        });
        state
    }

    /// Takes up what the previous speaker left, so that a restart rewrites nothing. It waits for
    /// as long as the API server is away.
    pub(crate) async fn resume(self, daemon: Daemon) {
        let source = Source::namespaced::<ConfigurationState>(&daemon.namespace);
        let mut backoff = Backoff::default();
        let mut refusals = 0;
        let stored = loop {
            match source.get::<ConfigurationState>(&daemon.client, &self.0.name).await {
                Err(error) if error.is_outage() => backoff.pause().await,
                // An API server that has just started may know neither the token nor its rights.
                Err(error)
                    if matches!(error.code(), Some(401 | 403)) && refusals < MOST_REFUSALS =>
                {
                    refusals += 1;
                    tokio::time::sleep(Duration::from_secs(1)).await;
                }
                // The publisher's watch names a missing CRD or permission.
                answer => break answer.map(|state| state.status).unwrap_or_default(),
            }
        };
        let status = &mut self.lock().status;
        status.conditions = stored.conditions;
        status.bgp = stored.bgp;
        status.bgp_rivals = stored.bgp_rivals;
        status.bgp_hand_over = stored.bgp_hand_over;
        status.layer2 = status.layer2.take().or(stored.layer2);
        // A fault is not taken over, since this speaker may have no Service by which to find it ended.
        let is_well = |it: &proxy::NodeReport| it.uses_nat && it.untranslated.is_empty();
        status.proxy = status.proxy.take().or(stored.proxy.filter(is_well));
        status.roll_call = status.roll_call.take().or(stored.roll_call);
    }

    pub(crate) fn set_config(&self, config: &Config) {
        self.edit(|parts| parts.config_faults = Some(config.error_summary()));
    }

    pub(crate) fn set_network(&self, network: Network) {
        self.edit(|parts| parts.status.network = Some(network));
    }

    pub(crate) fn set_layer2(&self, report: Option<layer2::NodeReport>) {
        self.edit(|parts| parts.status.layer2 = report);
    }

    /// Until the proxy has been probed, what the previous speaker found of it stays.
    pub(crate) fn set_host_rules(
        &self,
        report: host_rules::NodeReport,
        proxy: Option<proxy::NodeReport>,
    ) {
        self.edit(|Parts { status, .. }| {
            status.proxy = proxy.or(status.proxy.take()).filter(|_| report.off.is_none());
            status.host_rules = report;
        });
    }

    /// Until it is first set, this is the previous speaker's report.
    pub(crate) fn bgp(&self) -> Option<bgp::NodeReport> {
        self.lock().status.bgp.clone()
    }

    pub(crate) fn set_bgp(&self, report: Option<bgp::NodeReport>) {
        self.edit(|parts| parts.status.bgp = report);
    }

    /// They outlast every speaker, even one that leaves.
    pub(crate) fn bgp_rivals(&self) -> Vec<bgp::Rival> {
        self.lock().status.bgp_rivals.clone()
    }

    pub(crate) fn set_bgp_rivals(&self, rivals: &[bgp::Rival]) {
        if self.lock().status.bgp_rivals != rivals {
            self.edit(|parts| parts.status.bgp_rivals = rivals.to_vec());
        }
    }

    /// It outlasts a speaker that leaves too.
    pub(crate) fn bgp_hand_over(&self) -> Option<bool> {
        self.lock().status.bgp_hand_over
    }

    pub(crate) fn set_bgp_hand_over(&self, works: Option<bool>) {
        if self.bgp_hand_over() != works {
            self.edit(|parts| parts.status.bgp_hand_over = works);
        }
    }

    pub(crate) fn set_pending_conditions(&self, requests: Vec<announced::Request>) {
        self.edit(|parts| parts.status.pending_conditions = requests);
    }

    pub(crate) async fn flush(&self, timeout: Duration) {
        self.0.publisher.flush(timeout).await;
    }

    fn edit(&self, edit: impl FnOnce(&mut Parts)) {
        let mut parts = self.lock();
        edit(&mut parts);
        let Parts { status, config_faults: Some(config_faults) } = &mut *parts else { return };
        // Only speakers read Secrets, so only they see a fault in a peer's password.
        let peer_faults = status.bgp.iter().flat_map(bgp::NodeReport::faults);
        let faults: Vec<_> = std::iter::once(config_faults.clone())
            .chain(peer_faults)
            .filter(|fault| !fault.is_empty())
            .collect();
        self.0.metrics.config_loaded(!faults.is_empty());
        let judged = ComponentState::new(
            names::condition::CONFIG_VALID,
            faults.join(" "),
            &status.conditions,
            Timestamp::now(),
        );
        status.result = judged.result;
        status.error_summary = judged.error_summary;
        status.conditions = judged.conditions;
        status.version = judged.version;
        // The allocator takes a report without it for that of a speaker that will never tell.
        if status.network.is_some() {
            self.0.publisher.publish(&self.0.name, &self.0.labels, status);
        }
    }

    fn lock(&self) -> MutexGuard<'_, Parts> {
        self.0.parts.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

const MOST_REFUSALS: u32 = 15;
