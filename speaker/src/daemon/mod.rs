//! The running speaker: it keeps a [`Cluster`] current and drives the two announcers by it.

mod departure;
mod feed;

use std::io;
use std::time::Duration;

use clap::Args;
use clap::builder::NonEmptyStringValueParser;
use futures::FutureExt;
use futures::future::{Fuse, FusedFuture, LocalBoxFuture};
use lodestone_crds::Verdict;
use lodestone_runtime::{Component, Daemon, DaemonOptions, StartError};
use tokio::sync::watch;
use tracing::{error, info, warn};

use self::departure::Decision;
use self::feed::Feed;
use crate::announcer::{Announcer, Assignments, Context, State};
use crate::cluster::{Cluster, NodeName};
use crate::condition::Conditions;
use crate::layer2::{self, Layer2};
use crate::proxy::Proxy;
use crate::routing::Bgp;
use crate::rules::{self, HostRules};

/// The flags of `lodestone speaker`.
#[derive(Args, Clone, Debug)]
#[group(id = "speaker")]
pub struct Options {
    /// The name of the Node that this speaker runs on
    #[arg(long, env = "METALLB_NODE_NAME", value_parser = NonEmptyStringValueParser::new())]
    node_name: String,

    /// Announce even from nodes labelled node.kubernetes.io/exclude-from-external-load-balancers
    #[arg(long, num_args = 0..=1, require_equals = true, default_value = "false", default_missing_value = "true", value_name = "BOOL", action = clap::ArgAction::Set)]
    ignore_exclude_lb: bool,

    #[command(flatten)]
    layer2: layer2::Options,

    #[command(flatten)]
    rules: rules::Options,

    #[command(flatten)]
    daemon: DaemonOptions,
}

/// Why a speaker cannot run.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// What every daemon needs is missing.
    #[error(transparent)]
    Start(#[from] StartError),
    /// Packet sockets are forbidden.
    #[error(
        "the speaker lacks the NET_RAW capability; add it to the container's securityContext, or run as root"
    )]
    NoNetRaw,
    /// An announcer cannot start, or cannot go on.
    #[error("cannot announce: {0}")]
    Announce(#[from] io::Error),
}

/// Runs a speaker until SIGTERM or SIGINT.
pub async fn run(options: Options) -> Result<(), Error> {
    let node = NodeName::from(options.node_name);
    let daemon = Daemon::start(options.daemon, Component::Speaker(&node)).await?;
    require_net_raw()?;
    // Nothing waits for the API server: layer 2 can resume without it.
    let context = Context {
        daemon: daemon.clone(),
        node: node.clone(),
        assignments: Assignments::register(&daemon, &node),
        state: State::start(&daemon, &node, options.ignore_exclude_lb),
    };
    let (teller, surroundings) = watch::channel(None);
    let mut speaker = Speaker {
        rules: HostRules::start(&context, options.rules, &options.layer2, surroundings)?,
        announcers: (Layer2::start(&context, options.layer2, teller)?, Bgp::start(&context)?),
        proxy: Proxy::new(node.clone()),
        conditions: Conditions::new(&context),
        feed: Feed::start(&daemon),
        resuming: context.state.clone().resume(daemon.clone()).boxed_local().fuse(),
        cluster: Cluster::new(options.ignore_exclude_lb),
        verdicts: None,
        context,
    };
    speaker.serve_until(daemon.shutdown.requested()).await?;
    let decision = speaker.serve_until(departure::decide(&daemon, &node)).await?;
    speaker.stop(decision).await;
    Ok(())
}

fn require_net_raw() -> Result<(), Error> {
    match socket2::Socket::new(socket2::Domain::PACKET, socket2::Type::RAW, None) {
        Err(error) if error.kind() == io::ErrorKind::PermissionDenied => Err(Error::NoNetRaw),
        _ => Ok(()),
    }
}

struct Speaker {
    context: Context,
    feed: Feed,
    cluster: Cluster,
    announcers: (Layer2, Bgp),
    rules: HostRules,
    proxy: Proxy,
    conditions: Conditions,
    /// The reading of the previous speaker's ConfigurationState.
    resuming: Fuse<LocalBoxFuture<'static, ()>>,
    /// Those last reported, or `None` until the caches have synced.
    verdicts: Option<Vec<Verdict>>,
}

impl Speaker {
    async fn serve_until<T>(&mut self, end: impl Future<Output = T>) -> io::Result<T> {
        let mut end = std::pin::pin!(end);
        loop {
            tokio::select! {
                () = self.feed.pump(&mut self.cluster) => self.update(),
                () = &mut self.resuming => self.update(),
                event = self.announcers.next() => self.announcers.handle(&self.cluster, event?),
                () = self.conditions.due() => {}
                () = self.rules.due() => {}
                () = self.proxy.due() => {}
                outcome = &mut end => return Ok(outcome),
            }
            self.rules.advance(&self.cluster, &mut self.announcers);
            if self.verdicts.is_some() {
                self.proxy.advance(&mut self.cluster, &self.rules, &mut self.announcers);
                if self.cluster.has_changes() {
                    self.update();
                }
            }
            self.conditions.advance(&self.cluster, &mut self.announcers.0);
            let Context { daemon, node, .. } = &self.context;
            let is_known = self.verdicts.is_some() && self.cluster.nodes().contains_key(node);
            daemon.health.set_ready(is_known && self.announcers.is_ready());
        }
    }

    fn update(&mut self) {
        if !self.feed.is_synced() || !self.resuming.is_terminated() {
            return;
        }
        let mut changes = self.cluster.commit();
        self.proxy.update(&mut self.cluster, &changes);
        changes.services.extend(self.cluster.commit().services);
        let (first, node) = (self.verdicts.is_none(), &self.context.node);
        if first {
            info!(%node, services = self.cluster.services().len(), nodes = self.cluster.nodes().len(), "the caches have synced");
            changes.config = true;
        }
        if (first || changes.nodes.contains(node)) && !self.cluster.nodes().contains_key(node) {
            error!(
                "there is no Node named {node:?}; set --node-name to a name that `kubectl get nodes` shows"
            );
        }
        self.report_config();
        if !changes.is_empty() {
            self.announcers.update(&self.cluster, &changes);
            self.rules.update();
            self.conditions.update(&self.cluster, &changes);
        }
    }

    fn report_config(&mut self) {
        let config = self.cluster.config();
        if self.verdicts.as_ref() == Some(&config.verdicts) {
            return;
        }
        let reported = self.verdicts.replace(config.verdicts.clone()).unwrap_or_default();
        for verdict in config.faults().filter(|verdict| !reported.contains(verdict)) {
            warn!("{verdict}");
        }
        self.context.state.set_config(config);
    }

    async fn stop(self, Decision { departure, keeps_rules }: Decision) {
        let Context { daemon, state, .. } = &self.context;
        daemon.health.set_ready(false);
        self.announcers.stop(departure).await;
        self.rules.stop(keeps_rules).await;
        tokio::join!(state.flush(LONGEST_FLUSH), daemon.events.flush(LONGEST_FLUSH));
        info!("stopped");
    }
}

const LONGEST_FLUSH: Duration = Duration::from_millis(500);
