//! Asks the daemons to confirm their reports. A report outlives its daemon, and carries no time,
//! since that would cost a write from every node every few seconds.
#![expect(clippy::disallowed_methods, reason = "a driver owns the clock")]

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::Result;
use futures::{StreamExt, stream};
use k8s_openapi::jiff::Timestamp;
use kube::api::{Patch, PatchParams};
use kube::{Api, ResourceExt};
use lodestone_crds::ConfigurationState;
use lodestone_crds::names::annotation::ROLL_CALL;
use lodestone_runtime::{Source, bounded};
use serde_json::json;
use tokio::time::{Instant, sleep};

use crate::ctl::connection::{Connection, plainly};

/// By the name of the report.
pub(super) type Replies = BTreeMap<String, Reply>;

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Reply {
    Answered,
    Unanswered,
    NotAsked(Unasked),
}

/// Why a daemon's report may be out of date.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, thiserror::Error)]
pub(in crate::ctl) enum Unasked {
    #[error("asking takes the right to patch configurationstates in {0}")]
    Forbidden(String),
    #[error("version 0.1 answers no roll call")]
    TooOld,
    #[error("the roll call failed: {0}")]
    Failed(String),
}

/// Asks the daemons of the reports that `is_expected` picks, and waits for them.
pub(super) async fn hold(
    connection: &Connection,
    namespace: &str,
    is_expected: impl Fn(&str) -> bool,
) -> Result<Replies> {
    let source = || Source::namespaced::<ConfigurationState>(namespace);
    let list = || connection.list_if_served::<ConfigurationState>(source());
    let api = Api::<ConfigurationState>::namespaced(connection.client.kube(), namespace);
    let call = Patch::Merge(json!({"metadata": {"annotations": {ROLL_CALL: Timestamp::now()}}}));
    // Returns what the daemon had answered before.
    let ask = async |state: &ConfigurationState| {
        if state.status.version.as_ref().is_some_and(|it| it.starts_with("0.1.")) {
            return Err(Unasked::TooOld);
        }
        match bounded(api.patch(&state.name_any(), &PatchParams::default(), &call)).await {
            Ok(asked) => Ok(asked.status.roll_call),
            Err(error) if error.code() == Some(403) => Err(Unasked::Forbidden(namespace.into())),
            Err(error) => Err(Unasked::Failed(plainly(error).to_string())),
        }
    };
    let mut states = list().await?;
    // MetalLB's reports have no version.
    states.retain(|state| state.status.version.is_some() && is_expected(&state.name_any()));
    let calls = stream::iter(&states).map(async |state| (state.name_any(), ask(state).await));
    let asked: BTreeMap<_, _> = calls.buffer_unordered(CONCURRENT_CALLS).collect().await;

    let reply = |before: &Result<_, Unasked>| {
        before.clone().map_or_else(Reply::NotAsked, |_| Reply::Unanswered)
    };
    let mut replies = Replies::from_iter(asked.iter().map(|(name, it)| (name.clone(), reply(it))));
    let start = Instant::now();
    while replies.values().any(|it| *it == Reply::Unanswered) && start.elapsed() < PATIENCE {
        sleep(SHORTEST_PAUSE.max(start.elapsed() / 4)).await;
        for state in list().await? {
            // Any new answer will do, since another command may have asked meanwhile.
            if let Some(Ok(before)) = asked.get(&state.name_any())
                && *before != state.status.roll_call
            {
                replies.insert(state.name_any(), Reply::Answered);
            }
        }
    }
    Ok(replies)
}

const CONCURRENT_CALLS: usize = 16;
const PATIENCE: Duration = Duration::from_secs(4);
const SHORTEST_PAUSE: Duration = Duration::from_millis(30);
