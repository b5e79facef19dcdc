//! `lodestone rebalance`. It plans the moves, and asks each holder to make its own.
#![expect(clippy::disallowed_methods, reason = "a driver owns the clock")]

use std::net::IpAddr;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result};
use clap::Args;
use kube::api::{Patch, PatchParams};
use kube::{Api, ResourceExt};
use lodestone_crds::reports::ComponentState;
use lodestone_crds::reports::layer2::{self, REBALANCE_ANNOTATION};
use lodestone_crds::{Key, ServiceL2Status};
use lodestone_runtime::bounded;
use lodestone_speaker::layer2::{Order, Snapshot};
use serde::Serialize;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use super::connection::{Connection, plainly};
use super::output::{Level, Page, Report, cell, count};
use super::site::{Site, read_layer2};
use super::{Flags, exit_code, explain};

#[derive(Args)]
#[group(id = "rebalance")]
pub(crate) struct Options {
    /// Only these Services [default: all, or all in the namespace of -n]
    services: Vec<String>,
    /// Show what would move, and move nothing
    #[arg(long)]
    dry_run: bool,
    /// How long to wait for the speakers
    #[arg(long, value_name = "TIME", default_value = "30s")]
    timeout: kube::core::Duration,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Plan {
    dry_run: bool,
    moves: Vec<Move>,
}

#[derive(Serialize)]
struct Move {
    #[serde(skip)]
    key: Key,
    service: String,
    addresses: Vec<IpAddr>,
    from: String,
    to: String,
    moved: bool,
}

pub(super) async fn run(options: Options, flags: Flags) -> Result<ExitCode> {
    let connection = Connection::open(&flags).await?;
    let site = Site::read(&connection, &flags).await?;
    site.inventory.require_installed()?;
    let namespace = &site.inventory.install_namespace;
    let named = options.services.iter().map(|typed| {
        explain::find(&site.inventory.services, &connection.namespace, typed).map(Key::of)
    });
    let named = named.collect::<Result<Vec<_>>>()?;
    let is_wanted = |key: &Key| match &flags.namespace {
        _ if !named.is_empty() => named.contains(key),
        only => only.as_ref().is_none_or(|only| only == namespace || only == key.namespace()),
    };
    let mut plan = Plan { dry_run: options.dry_run, moves: moves(&site, is_wanted) };
    if !plan.dry_run {
        carry_out(&connection, namespace, &mut plan.moves, options.timeout.into()).await?;
    }
    plan.print(flags.output)?;
    Ok(exit_code(plan.dry_run || plan.moves.iter().all(|one| one.moved)))
}

/// Services that share an address move together.
fn moves(site: &Site, is_wanted: impl Fn(&Key) -> bool) -> Vec<Move> {
    let running =
        site.daemons.speakers.iter().filter_map(|(name, it)| Some((name, it.as_ref().ok()?)));
    // Only speakers of 0.1 report no network.
    let goes_by_hash = |state: &ComponentState| {
        state.layer2.as_ref().is_some_and(|report| report.failback || state.network.is_none())
    };
    let order =
        if running.clone().any(|(_, it)| goes_by_hash(it)) { Order::Hash } else { Order::Load };
    let reports = running.filter_map(|(name, state)| Some((name, state.layer2.as_ref()?)));
    let holder = |key: &Key| site.layer2.get(key).map(|status| status.node.as_str());
    let mut moves = Vec::new();
    for (services, to) in Snapshot::new(&site.cluster).rebalance(reports, order, holder, is_wanted)
    {
        moves.extend(services.into_iter().filter_map(|key| {
            Some(Move {
                service: key.to_string(),
                addresses: site.cluster.service(&key)?.addresses.to_vec(),
                from: site.layer2.get(&key)?.node.clone(),
                to: to.to_string(),
                moved: false,
                key,
            })
        }));
    }
    moves.retain(|one| one.from != one.to);
    moves.sort_by(|a, b| a.key.cmp(&b.key));
    moves
}

async fn carry_out(
    connection: &Connection,
    namespace: &str,
    moves: &mut [Move],
    timeout: Duration,
) -> Result<()> {
    let api = Api::<ServiceL2Status>::namespaced(connection.client.kube(), namespace);
    let annotate = async |key: &Key, value: Value| {
        let name = layer2::status_name(key.namespace(), key.name());
        let patch =
            Patch::Merge(json!({"metadata": {"annotations": {REBALANCE_ANNOTATION: value}}}));
        let result = bounded(api.patch(&name, &PatchParams::default(), &patch)).await;
        result.map_err(plainly).with_context(|| format!("cannot ask for {key} to move"))
    };
    for one in moves.iter() {
        annotate(&one.key, json!(one.to)).await?;
    }
    let start = Instant::now();
    while moves.iter().any(|one| !one.moved) {
        sleep(Duration::from_millis(250)).await;
        let reports = read_layer2(connection, namespace).await?;
        for one in moves.iter_mut() {
            if let Some(report) =
                reports.get(&one.key).filter(|report| report.status.node != one.from)
            {
                (one.moved, one.to) = (true, report.status.node.clone());
            }
        }
        if start.elapsed() >= timeout {
            // A request left standing would move an address when nobody expects it.
            for one in moves.iter() {
                if reports
                    .get(&one.key)
                    .is_some_and(|report| report.annotations().contains_key(REBALANCE_ANNOTATION))
                {
                    annotate(&one.key, Value::Null).await?;
                }
            }
            break;
        }
    }
    Ok(())
}

impl Report for Plan {
    fn render(&self, page: &mut Page) {
        if self.moves.is_empty() {
            return page.line(
                "Nothing to move: no layer-2 address has a better node, or one that holds fewer.",
            );
        }
        let rows = self.moves.iter().map(|one| {
            let result = match (self.dry_run, one.moved) {
                (true, _) => "would move",
                (false, true) => "moved",
                (false, false) => "stayed",
            };
            [
                one.service.clone(),
                cell(&one.addresses),
                one.from.clone(),
                one.to.clone(),
                result.into(),
            ]
        });
        page.table(["SERVICE", "ADDRESS", "FROM", "TO", "RESULT"], rows);
        let stayed = self.moves.iter().filter(|one| !one.moved).count();
        if self.dry_run {
            page.gap();
            page.line("Dry run: nothing moved. A move breaks open connections, unless they are TCP and hand-over works.");
        } else if stayed > 0 {
            page.gap();
            let advice = "stayed; a speaker keeps an address while it does not hear the better node, or that node is still starting. See lodestone explain";
            page.marked(Level::Error, count(stayed, "Service"), advice);
        }
    }
}
