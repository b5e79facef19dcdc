//! `lodestone status`.

mod duplicates;
mod host_rules;
mod problems;
mod provided;
mod replies;
mod screen;

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::process::ExitCode;

use anyhow::Result;
use clap::Args;
use k8s_openapi::api::core::v1::Service;
use kube::ResourceExt;
use lodestone_crds::kinds::Usage;
use lodestone_crds::reports::bgp::Session;
use lodestone_crds::reports::speaker_state_name;
use lodestone_crds::service::{self, Handler, stored_condition};
use lodestone_crds::{Family, Key, names};
use serde::Serialize;

use self::host_rules::host_rule_limits;
use self::problems::{missing_speakers, outdated_crds};
use self::provided::ProvidedRow;
use super::connection::Connection;
use super::output::{Report, some_of};
use super::site::{Absence, Site, addresses, group};
use super::{Flags, exit_code, explain};

#[derive(Args)]
#[group(id = "status")]
pub(crate) struct Options {
    /// Exit with 1 if there is any problem
    #[arg(long)]
    check: bool,
    /// Show every row, however long the output
    #[arg(long)]
    all: bool,
    /// Show the Services of all namespaces, as is the default without -n
    #[arg(short = 'A', long)]
    all_namespaces: bool,
}

#[derive(Default, Serialize)]
struct Overview {
    #[serde(skip)]
    rows: usize,
    /// The only one whose Services are shown.
    #[serde(skip)]
    namespace: Option<String>,
    problems: Vec<String>,
    /// What could not be checked, and why.
    unknown: Vec<String>,
    /// What does not work here, though the Services may do without it.
    limits: Vec<String>,
    pools: Vec<PoolRow>,
    services: Vec<ServiceRow>,
    /// The Services of providers.
    provided: Vec<ProvidedRow>,
    speakers: Vec<SpeakerRow>,
    sessions: Vec<SessionRow>,
}

#[derive(Serialize)]
struct PoolRow {
    name: String,
    addresses: Vec<String>,
    #[serde(flatten)]
    usage: Usage,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct ServiceRow {
    service: String,
    addresses: Vec<IpAddr>,
    pool: Option<String>,
    /// The node that answers ARP and NDP.
    layer2: Option<String>,
    /// The nodes that have sent routes.
    bgp: Vec<String>,
    /// The edge, or whatever the pool is marked as announced by.
    announced_by: Option<String>,
    problem: Option<String>,
}

#[derive(Serialize)]
struct SpeakerRow {
    node: String,
    running: bool,
    /// Running, Unconfirmed, Stale, Down or Absent.
    state: &'static str,
    version: Option<String>,
    interfaces: Vec<String>,
    /// How many Services it answers ARP and NDP for.
    layer2: usize,
}

#[derive(Serialize)]
struct SessionRow {
    node: String,
    peer: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    gateway: Option<String>,
    state: String,
    bfd: Option<String>,
    problem: Option<String>,
}

pub(super) async fn run(options: Options, flags: Flags) -> Result<ExitCode> {
    let connection = Connection::open(&flags).await?;
    let site = Site::read(&connection, &flags).await?;
    if let Err(error) = site.inventory.require_installed()
        && !site.has_only_providers()
    {
        if !options.check {
            return Err(error);
        }
        Overview { rows: 1, problems: vec![error.to_string()], ..Overview::default() }
            .print(flags.output)?;
        return Ok(ExitCode::FAILURE);
    }
    let (crds, pods) =
        tokio::try_join!(outdated_crds(&connection), missing_speakers(&connection, &site))?;
    let only = flags.namespace.as_deref().filter(|namespace| {
        !options.all_namespaces && *namespace != site.inventory.install_namespace
    });
    let shown = site.inventory.services.iter();
    let shown =
        shown.filter(|service| only.is_none_or(|only| Key::of(*service).namespace() == only));
    let mut overview = Overview {
        rows: if options.all { usize::MAX } else { 15 },
        namespace: only.map(String::from),
        problems: crds.filter(|_| !site.has_only_providers()).into_iter().chain(pods).collect(),
        unknown: Vec::new(),
        limits: host_rule_limits(&site),
        pools: pools(&site),
        provided: shown.clone().filter_map(|service| ProvidedRow::of(&site, service)).collect(),
        services: shown.filter_map(|service| service_row(&site, service)).collect(),
        speakers: speakers(&site),
        sessions: sessions(&site),
    };
    overview.gather_problems(&site);
    overview.services.sort_by_key(|row| row.problem.is_none());
    overview.provided.sort_by_key(|row| row.problem.is_none());
    overview.speakers.sort_by_key(|row| row.running);
    overview.sessions.sort_by_key(|row| row.problem.is_none() && row.state != UNKNOWN);
    overview.print(flags.output)?;
    Ok(exit_code(!options.check || overview.problems.is_empty()))
}

fn pools(site: &Site) -> Vec<PoolRow> {
    let config = site.cluster.config();
    let usages = site.inventory.snapshot().usages(config);
    let rows = config.pools.iter().zip(usages).map(|(pool, usage)| {
        let addresses = pool.entries().iter().map(ToString::to_string).collect();
        PoolRow { name: pool.name.clone(), addresses, usage }
    });
    rows.collect()
}

fn service_row(site: &Site, service: &Service) -> Option<ServiceRow> {
    let key = Key::of(service);
    let is_edge = service::external_addresses(service) != Ok(Vec::new())
        || site.inventory.classes.handler(service)? == Handler::Edge;
    let addresses = addresses(service);
    let pool = site.cluster.config().pool_of_all(&addresses);
    let mut row = ServiceRow {
        service: key.to_string(),
        pool: pool.map(|pool| pool.name.clone()),
        addresses,
        layer2: site.holder(&key).map(String::from),
        bgp: site.senders(&key).map(String::from).collect(),
        announced_by: match is_edge {
            true => stored_condition(service, names::condition::EDGE_READY)
                .filter(|c| c.holds())
                .map(|_| "edge".into()),
            false => pool.and_then(|pool| pool.announced_by.clone()),
        },
        problem: None,
    };
    // Following the chain takes a look at every node, so it is kept for the Services in doubt.
    if row.announcers().is_empty()
        || row.layer2.is_none() && !is_routed_in_each_family(site, &key, &row.addresses)
        || site.conflict(service).is_some()
        || !site.cluster.endpoints(&key).any()
        || stored_condition(service, names::condition::ANNOUNCED).is_some()
        || explain::unserved_port(service, site.slices.get(&key).map_or(&[], Vec::as_slice))
            .is_some()
        || site.decisions.get(&key).is_some_and(|decision| !decision.is_served())
    {
        row.problem = explain::follow(site, service).problem().map(String::from);
    }
    Some(row)
}

fn is_routed_in_each_family(site: &Site, service: &Key, addresses: &[IpAddr]) -> bool {
    let sessions = site.bgp.get(service).into_iter().flatten().flat_map(|report| {
        let peers = site.cluster.config().peers.iter().filter(|it| report.peers.contains(&it.name));
        peers.filter_map(|peer| peer.ends_for(site.cluster.nodes().get(&*report.node)?))
    });
    addresses.iter().all(|&address| sessions.clone().any(|ends| ends.carries(Family::of(address))))
}

fn speakers(site: &Site) -> Vec<SpeakerRow> {
    let owned = group(site.layer2.values().map(|claim| (claim.node.as_str(), ())));
    let rows = site.daemons.speakers.iter().map(|(node, speaker)| SpeakerRow {
        node: node.to_string(),
        running: speaker.is_ok(),
        state: match speaker {
            Ok(_) if site.daemons.unconfirmed.contains_key(&speaker_state_name(node)) => {
                "Unconfirmed"
            }
            Ok(_) => "Running",
            Err(Absence::Unanswered) => "Stale",
            Err(Absence::NodeDown | Absence::NodeNotReady) => "Down",
            Err(Absence::NoPod | Absence::PodNotReady(_) | Absence::Unreported) => "Absent",
        },
        version: speaker.as_ref().ok().and_then(|state| state.version.clone()),
        interfaces: site.interfaces(node).cloned().collect(),
        layer2: owned.get(&**node).map_or(0, Vec::len),
    });
    rows.collect()
}

fn sessions(site: &Site) -> Vec<SessionRow> {
    let states = site.inventory.states.iter().map(|state| (state.name_any(), &state.status));
    let states = BTreeMap::from_iter(states);
    let mut rows = Vec::new();
    for (node, speaker) in site.daemons.speakers.iter().filter(|it| *it.1 != Err(Absence::NoPod)) {
        let report = states.get(&speaker_state_name(node)).and_then(|state| state.bgp.as_ref());
        for session in report.iter().flat_map(|report| &report.sessions) {
            let current = Some(session).filter(|_| speaker.is_ok());
            let warnings = || Some(current?.warnings.join("; ")).filter(|it| !it.is_empty());
            rows.push(SessionRow {
                node: node.to_string(),
                peer: session.peer.clone(),
                gateway: session.gateway.clone(),
                state: current.map_or(UNKNOWN.into(), |it| it.state.to_string()),
                bfd: session.bfd.map(|state| current.map_or(UNKNOWN.into(), |_| state.to_string())),
                problem: current.and_then(Session::trouble).map(String::from).or_else(warnings),
            });
        }
    }
    rows
}

impl SessionRow {
    fn name(&self) -> String {
        Session { peer: self.peer.clone(), gateway: self.gateway.clone(), ..Session::default() }
            .name()
    }
}

impl ServiceRow {
    fn announcers(&self) -> Vec<String> {
        let layer2 = self.layer2.iter().map(|node| format!("{node} (layer 2)"));
        let bgp = (!self.bgp.is_empty()).then(|| format!("{} (BGP)", some_of(&self.bgp)));
        layer2.chain(bgp).chain(self.announced_by.clone()).collect()
    }
}

/// The state of a session whose report is stale.
const UNKNOWN: &str = "Unknown";
