//! Writes the status of the configuration objects, and the ConfigurationState `controller`.
#![expect(clippy::disallowed_methods, reason = "a driver owns the clock")]

use jiff::Timestamp;
use lodestone_crds::config::Subnets;
use lodestone_crds::names::{self, condition, label};
use lodestone_crds::reports::ComponentState;
use lodestone_crds::service::Classes;
use lodestone_crds::{Config, ConfigurationState, Objects};
use lodestone_runtime::{ConfigStatuses, Daemon, Publisher, Source};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tracing::{info, warn};

use crate::plan::Planner;
use crate::service::FIELD_MANAGER;

/// Writes in the background until it is dropped.
pub(super) struct Reports {
    statuses: ConfigStatuses,
    /// The summary of faults, once the configuration has been judged.
    summary: watch::Sender<Option<String>>,
    _task: JoinSet<()>,
}

impl Reports {
    pub(super) fn start(daemon: &Daemon, classes: &Classes) -> Self {
        let Daemon { client, namespace, config_metrics, .. } = daemon;
        let refusals = config_metrics.update_errors.clone();
        let statuses = ConfigStatuses::start(client, namespace, FIELD_MANAGER, refusals);
        let (summary, mut task) = (watch::Sender::default(), JoinSet::new());
        task.spawn(write_state(daemon.clone(), classes.clone(), summary.subscribe()));
        Self { statuses, summary, _task: task }
    }

    pub(super) fn publish(
        &self,
        objects: &Objects,
        config: &Config,
        subnets: &Subnets,
        planner: &Planner,
    ) {
        let usage = |pool: &_| planner.usage(pool);
        self.statuses.set_all(&config.status_updates(objects, usage, subnets, Timestamp::now()));
        let new = Some(config.error_summary());
        self.summary.send_if_modified(|old| std::mem::replace(old, new) != *old);
    }
}

async fn write_state(
    daemon: Daemon,
    classes: Classes,
    mut summaries: watch::Receiver<Option<String>>,
) {
    let Daemon { client, namespace, .. } = &daemon;
    let scope = format!("{}=controller", label::COMPONENT_TYPE);
    let (caller, mut calls) = watch::channel(None);
    let publisher =
        Publisher::start_answering::<ConfigurationState>(client, namespace, scope, caller);
    // The stored transition time carries over, so that a restart rewrites nothing.
    let source = Source::namespaced::<ConfigurationState>(namespace);
    let stored = source.get::<ConfigurationState>(client, names::CONTROLLER_STATE).await;
    let ComponentState { mut conditions, mut roll_call, .. } = stored.unwrap_or_default().status;
    loop {
        tokio::select! {
            Ok(()) = summaries.changed() => match summaries.borrow().as_deref() {
                None | Some("") => info!("the configuration is valid"),
                Some(faults) => warn!("part of the configuration is invalid: {faults}"),
            },
            Ok(()) = calls.changed() => roll_call.clone_from(&calls.borrow()),
            else => return,
        }
        let Some(summary) = summaries.borrow().clone() else { continue };
        let state = ConfigurationState::of_controller(ComponentState {
            load_balancer_class: classes.own.clone(),
            edge_class: Some(classes.edge.clone()),
            roll_call: roll_call.clone(),
            ..ComponentState::new(condition::POOLS_VALID, summary, &conditions, Timestamp::now())
        });
        let labels = state.metadata.labels.unwrap_or_default();
        publisher.publish(names::CONTROLLER_STATE, &labels, &state.status);
        conditions = state.status.conditions;
    }
}
