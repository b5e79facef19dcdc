//! `lodestone rebalance`. The speakers decide: this only asks the holders to look again.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::net::IpAddr;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result};
use clap::Args;
use kube::api::{Patch, PatchParams};
use kube::{Api, ResourceExt};
use lodestone_crds::ServiceL2Status;
use lodestone_crds::reports::layer2::{self, REBALANCE_ANNOTATION};
use lodestone_runtime::{Key, bounded};
use lodestone_speaker::cluster::Service;
use lodestone_speaker::layer2::{assess, tie_break};
use serde::Serialize;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use super::connection::{Connection, plainly};
use super::output::{Level, Page, Report, cell, count};
use super::site::{Site, is_on_subnet, read_layer2};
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
    let named = options
        .services
        .iter()
        .map(|typed| explain::find(&site, &connection.namespace, typed).map(Key::of));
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

/// Services that share an address move together, by the ranking of the oldest.
fn moves(site: &Site, is_wanted: impl Fn(&Key) -> bool) -> Vec<Move> {
    let mut services: Vec<_> =
        site.cluster.services().filter(|service| site.layer2.contains_key(&service.key)).collect();
    services.sort_by_key(|service| service.created);
    let mut eldest = BTreeMap::<IpAddr, &Key>::new();
    let mut groups = BTreeMap::<&Key, Vec<&Service>>::new();
    for service in services {
        let group = service
            .addresses
            .iter()
            .find_map(|address| eldest.get(address).copied())
            .unwrap_or(&service.key);
        eldest.extend(service.addresses.iter().map(|address| (*address, group)));
        groups.entry(group).or_default().push(service);
    }
    let mut moves = Vec::new();
    for group in groups.values().filter(|group| group.iter().any(|service| is_wanted(&service.key)))
    {
        let Some(to) = first_in_rank(site, group[0]) else { continue };
        moves.extend(group.iter().map(|service| Move {
            key: service.key.clone(),
            service: service.key.to_string(),
            addresses: service.addresses.to_vec(),
            from: site.layer2[&service.key].node.clone(),
            to: to.into(),
            moved: false,
        }));
    }
    moves.retain(|one| one.from != one.to);
    moves
}

fn first_in_rank<'a>(site: &'a Site, service: &'a Service) -> Option<&'a str> {
    let assessment = assess(&site.cluster, service).ok()?;
    let mut candidates: Vec<_> =
        assessment.nodes().filter_map(|(node, terms)| Some((node, terms.ok()?))).collect();
    candidates.sort_by_cached_key(|(node, terms)| {
        let uncordoned = !site.cluster.nodes()[*node].cordoned;
        Reverse((uncordoned, terms.score, tie_break(node, service.addresses[0])))
    });
    let able = candidates
        .into_iter()
        .map(|(node, terms)| (node, site.links(node, &terms)))
        .filter(|(_, links)| !links.is_empty());
    let best = able.min_by_key(|(_, links)| {
        let on_subnet = |address: &&IpAddr| links.iter().any(|link| is_on_subnet(link, **address));
        Reverse(service.addresses.iter().filter(on_subnet).count())
    });
    best.map(|(node, _)| &**node)
}

async fn carry_out(
    connection: &Connection,
    namespace: &str,
    moves: &mut [Move],
    patience: Duration,
) -> Result<()> {
    let api = Api::<ServiceL2Status>::namespaced(connection.client.clone(), namespace);
    let annotate = async |key: &Key, value: Value| {
        let name = layer2::status_name(key.namespace(), key.name());
        let patch =
            Patch::Merge(json!({"metadata": {"annotations": {REBALANCE_ANNOTATION: value}}}));
        let result = bounded(api.patch(&name, &PatchParams::default(), &patch)).await;
        result.map_err(plainly).with_context(|| format!("cannot ask for {key} to move"))
    };
    for one in moves.iter() {
        annotate(&one.key, json!("requested")).await?;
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
        if start.elapsed() >= patience {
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
                "Nothing to move: every layer-2 address is on the node that ranks first for it.",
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
            page.line("Dry run: nothing moved. A move breaks the connections that are open to the address.");
        } else if stayed > 0 {
            page.gap();
            let advice = "stayed; a speaker keeps an address while it does not hear the better node, or that node is still starting. See lodestone explain";
            page.marked(Level::Error, count(stayed, "Service"), advice);
        }
    }
}
