//! The agent's main loop.
#![expect(clippy::disallowed_methods, reason = "a driver owns the clock")]

use std::collections::BTreeMap;
use std::time::Duration;

use k8s_openapi::jiff::Timestamp;
use lodestone_runtime::{
    Client, Health, Metrics, Pages, ServiceConditions, Shutdown, StartError, serve_http,
};
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::time::{Instant, sleep_until};
use tracing::{error, info, warn};

use crate::cluster::{Cluster, Watches};
use crate::deployment::Deployment;
use crate::metrics::EdgeMetrics;
use crate::plan::{Plan, Snapshot};
use crate::refusal::Refusal;
use crate::settings::Settings;
use crate::{Error, host};

pub(crate) async fn run(settings: Settings) -> Result<(), Error> {
    let shutdown = Shutdown::on_signal().map_err(StartError::Signals)?;
    let hangup = signal(SignalKind::hangup()).map_err(StartError::Signals)?;
    info!(version = env!("CARGO_PKG_VERSION"), mode = settings.mode.name(), "starting");
    let _lock = host::prepare(&settings)?;
    let client =
        Client::connect(Some(&settings.kubeconfig), None).await.map_err(StartError::from)?;

    let (health, registry) = (Health::default(), Metrics::open_metrics());
    let metrics = EdgeMetrics::register(&registry, settings.mode);
    client.monitor(&registry);
    let pages = Pages { health: Some(health.clone()), metrics: Some(registry) };
    if let Err(error) = serve_http(&[settings.metrics_address], pages).await {
        error!("{error}; going on without metrics");
    }

    let mut agent = Agent {
        deployment: Deployment::resume(&settings, &metrics).await?,
        conditions: ServiceConditions::start(&client, "lodestone-edge"),
        metrics: &metrics,
        health,
        attempt: None,
        refused: BTreeMap::new(),
    };
    tokio::select! {
        () = shutdown.requested() => {}
        () = agent.follow(&client, &settings, hangup) => {}
    }
    agent.deployment.stop().await;
    Ok(())
}

struct Agent<'a> {
    deployment: Deployment<'a>,
    conditions: ServiceConditions,
    metrics: &'a EdgeMetrics,
    health: Health,
    attempt: Option<Attempt>,
    /// The refusals already logged.
    refused: BTreeMap<String, Refusal>,
}

/// The latest try at serving a plan on this host.
struct Attempt {
    wanted: Snapshot,
    refused: BTreeMap<String, Refusal>,
    /// When to try again, and the pause that leads there, if anything fell short.
    retry: Option<(Instant, Duration)>,
}

impl Agent<'_> {
    async fn follow(&mut self, client: &Client, settings: &Settings, mut hangup: Signal) {
        let mut watches = Watches::start(client, settings);
        loop {
            let retry = self.attempt.as_ref().and_then(|attempt| attempt.retry).map(|(at, _)| at);
            let is_whole = watches.cluster().is_some();
            let force = tokio::select! {
                () = watches.changed() => false,
                () = sleep_until(retry.unwrap_or_else(Instant::now)), if retry.is_some() => false,
                _ = hangup.recv(), if is_whole => true,
            };
            watches.settle().await;
            let Some(cluster) = watches.cluster() else { continue };
            let Plan { wanted, mut refused } = Plan::new(&cluster);
            let due = retry.is_some_and(|at| at <= Instant::now());
            let attempt = match self.attempt.take() {
                Some(last) if last.wanted == wanted && !force && !due => last,
                last => {
                    let last_retry = last.filter(|it| it.wanted == wanted).and_then(|it| it.retry);
                    self.deploy(wanted, force, last_retry).await
                }
            };
            refused.extend(attempt.refused.clone());
            self.attempt = Some(attempt);
            self.report(&cluster, refused);
        }
    }

    async fn deploy(
        &mut self,
        wanted: Snapshot,
        force: bool,
        last_retry: Option<(Instant, Duration)>,
    ) -> Attempt {
        let mut refused = BTreeMap::new();
        let result = self.deployment.apply(&wanted, force, &mut refused).await;
        if let Err(failure) = &result {
            error!("{failure}; the last good configuration stays in use");
            for (key, service) in &wanted.services {
                if self.deployment.served().services.get(key) != Some(service) {
                    refused.entry(key.clone()).or_insert(Refusal::NotLoaded);
                }
            }
        }
        self.metrics.stale.set(result.is_err().into());
        self.health.set_ready(result.is_ok());
        // The cause may go without any event: a template is mended, a certificate arrives.
        let pause = last_retry.map_or(FIRST_RETRY, |(_, pause)| (pause * 2).min(SLOWEST_RETRY));
        let retry =
            (result.is_err() || !refused.is_empty()).then(|| (Instant::now() + pause, pause));
        Attempt { wanted, refused, retry }
    }

    fn report(&mut self, cluster: &Cluster, refused: BTreeMap<String, Refusal>) {
        for (service, refusal) in &refused {
            if self.refused.get(service) != Some(refusal) {
                warn!(service, reason = refusal.reason(), "invalid Service: {refusal}");
            }
        }
        let managed = cluster.services.values().filter(|entry| entry.request.is_some()).count();
        self.metrics.count_services(managed - refused.len(), refused.len());
        let now = Timestamp::now();
        let changes = cluster.services.iter().filter_map(|(key, entry)| {
            let outcome = match refused.get(key.as_str()) {
                Some(refusal) => Some(Err(refusal)),
                None => entry.request.as_ref().map(Result::as_ref),
            };
            Some((key.clone(), entry.reported.as_ref()?.change(outcome, now)?))
        });
        self.conditions.set_all(changes);
        self.refused = refused;
    }
}

const FIRST_RETRY: Duration = Duration::from_secs(2);
const SLOWEST_RETRY: Duration = Duration::from_secs(60);
