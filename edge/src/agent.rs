//! The agent's main loop.
#![expect(clippy::disallowed_methods, reason = "a driver owns the clock")]

use std::collections::BTreeMap;
use std::time::Duration;

use k8s_openapi::jiff::Timestamp;
use lodestone_runtime::{
    Client, Health, Metrics, Pages, ServiceConditions, Shutdown, StartError, serve_http,
};
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::time::{Instant, MissedTickBehavior, interval, sleep_until};
use tracing::{error, info, warn};

use crate::cluster::{Cluster, Watches};
use crate::deployment::Deployment;
use crate::metrics::EdgeMetrics;
use crate::plan::Plan;
use crate::refusal::Refusal;
use crate::settings::Settings;
use crate::snapshot::{Services, Snapshot};
use crate::status::Outcome;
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
        warning: None,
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
    /// The warning already logged.
    warning: Option<String>,
}

/// The latest try at serving a plan on this host.
struct Attempt {
    wanted: Snapshot,
    fallbacks: Services,
    is_loaded: bool,
    refused: BTreeMap<String, Refusal>,
    /// When to try again, and the pause that leads there, if anything fell short.
    retry: Option<(Instant, Duration)>,
}

impl Attempt {
    /// The fallbacks matter only while the host refuses something.
    fn is_for(&self, plan: &Plan) -> bool {
        self.wanted == plan.wanted && (self.refused.is_empty() || self.fallbacks == plan.fallbacks)
    }
}

impl Agent<'_> {
    async fn follow(&mut self, client: &Client, settings: &Settings, mut hangup: Signal) {
        let mut watches = Watches::start(client, settings);
        let mut upkeep = interval(UPKEEP);
        upkeep.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            let is_loaded = self.attempt.as_ref().is_some_and(|attempt| attempt.is_loaded);
            self.health.set_ready(is_loaded && self.deployment.is_up());
            let retry = self.attempt.as_ref().and_then(|attempt| attempt.retry).map(|(at, _)| at);
            let is_whole = watches.cluster().is_some();
            let force = tokio::select! {
                () = watches.changed() => false,
                () = sleep_until(retry.unwrap_or_else(Instant::now)), if retry.is_some() => false,
                _ = hangup.recv(), if is_whole => true,
                _ = upkeep.tick() => {
                    if !self.deployment.mend().await {
                        continue;
                    }
                    self.attempt = None;
                    false
                }
            };
            watches.settle().await;
            let Some(cluster) = watches.cluster() else { continue };
            let plan = Plan::new(&cluster, settings, self.deployment.served());
            let due = force || retry.is_some_and(|at| at <= Instant::now());
            let attempt = match self.attempt.take().filter(|last| last.is_for(&plan)) {
                Some(last) if !due => last,
                last => self.deploy(&plan, force, last.and_then(|it| it.retry)).await,
            };
            self.report(&cluster, &plan, &attempt);
            self.attempt = Some(attempt);
            let warning = plan.warning(settings);
            if let Some(new) = warning.as_ref().filter(|_| warning != self.warning) {
                warn!("{new}");
            }
            self.warning = warning;
        }
    }

    async fn deploy(
        &mut self,
        Plan { wanted, fallbacks, .. }: &Plan,
        force: bool,
        last_retry: Option<(Instant, Duration)>,
    ) -> Attempt {
        let mut refused = BTreeMap::new();
        let result = self.deployment.apply(wanted, fallbacks, force, &mut refused).await;
        if let Err(failure) = &result {
            error!("{failure}; the last good configuration stays in use");
            for (key, service) in &wanted.services {
                if self.deployment.served().services.get(key) != Some(service) {
                    refused.entry(key.clone()).or_insert(Refusal::NotLoaded);
                }
            }
        }
        self.metrics.stale.set(result.is_err().into());
        // The cause may go without any event: a template is mended, a certificate arrives.
        let pause = last_retry.map_or(FIRST_RETRY, |(_, pause)| (pause * 2).min(SLOWEST_RETRY));
        let retry =
            (result.is_err() || !refused.is_empty()).then(|| (Instant::now() + pause, pause));
        let (wanted, fallbacks) = (wanted.clone(), fallbacks.clone());
        Attempt { wanted, fallbacks, is_loaded: result.is_ok(), refused, retry }
    }

    fn report(&mut self, cluster: &Cluster, plan: &Plan, attempt: &Attempt) {
        let refused: BTreeMap<_, _> = (plan.refused().chain(&attempt.refused))
            .map(|(key, refusal)| (key.clone(), refusal.clone()))
            .collect();
        for (service, refusal) in &refused {
            if self.refused.get(service) != Some(refusal) {
                warn!(service, reason = refusal.reason(), "invalid Service: {refusal}");
            }
        }
        self.metrics.count_services(plan.verdicts.len() - refused.len(), refused.len());
        let now = Timestamp::now();
        let changes = cluster.services.iter().filter_map(|(key, entry)| {
            let outcome = plan.verdicts.get(key.as_str()).map(|verdict| Outcome {
                verdict,
                refusal: refused.get(key.as_str()),
                served: self.deployment.served().services.get(key.as_str()),
            });
            Some((key.clone(), entry.reported.as_ref()?.change(outcome.as_ref(), now)?))
        });
        self.conditions.set_all(changes);
        self.refused = refused;
    }
}

const UPKEEP: Duration = Duration::from_secs(3);
const FIRST_RETRY: Duration = Duration::from_secs(2);
const SLOWEST_RETRY: Duration = Duration::from_secs(60);
