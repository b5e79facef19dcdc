//! `lodestone status`.

mod duplicates;
mod host_rules;
mod replies;
mod screen;

use std::net::IpAddr;
use std::process::ExitCode;

use anyhow::Result;
use clap::Args;
use k8s_openapi::api::core::v1::Service;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::core::PartialObjectMeta;
use lodestone_crds::kinds::Usage;
use lodestone_crds::reports::layer2::describe_dark;
use lodestone_crds::schema::Installed;
use lodestone_crds::service::{self, Handler};
use lodestone_crds::{Key, Kind, names};
use lodestone_runtime::Source;
use serde::Serialize;

use self::duplicates::duplicates;
use self::host_rules::host_rule_limits;
use super::connection::Connection;
use super::output::{Report, some_of};
use super::site::{Absence, Site, condition, group, session_trouble, unheard};
use super::{Flags, explain};

#[derive(Args)]
#[group(id = "status")]
pub(crate) struct Options {
    /// Show every row, however long the output
    #[arg(long)]
    all: bool,
    /// Show the Services of all namespaces, as is the default without -n
    #[arg(short = 'A', long)]
    all_namespaces: bool,
}

#[derive(Serialize)]
struct Overview {
    #[serde(skip)]
    rows: usize,
    problems: Vec<String>,
    /// What the host rules cannot do here. The Services work without it.
    limits: Vec<String>,
    pools: Vec<PoolRow>,
    services: Vec<ServiceRow>,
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
    version: Option<String>,
    interfaces: Vec<String>,
    /// How many Services it answers ARP and NDP for.
    layer2: usize,
}

#[derive(Serialize)]
struct SessionRow {
    node: String,
    peer: String,
    state: String,
    bfd: Option<String>,
    problem: Option<String>,
}

pub(super) async fn run(options: Options, flags: Flags) -> Result<ExitCode> {
    let connection = Connection::open(&flags).await?;
    let site = Site::read(&connection, &flags).await?;
    site.inventory.require_installed()?;
    let only = flags.namespace.as_deref().filter(|namespace| {
        !options.all_namespaces && *namespace != site.inventory.install_namespace
    });
    let shown = site.inventory.services.iter();
    let shown =
        shown.filter(|service| only.is_none_or(|only| Key::of(*service).namespace() == only));
    let mut overview = Overview {
        rows: if options.all { usize::MAX } else { 15 },
        problems: outdated_crds(&connection).await?.into_iter().collect(),
        limits: host_rule_limits(&site),
        pools: pools(&site),
        services: shown.filter_map(|service| service_row(&site, service)).collect(),
        speakers: speakers(&site),
        sessions: sessions(&site),
    };
    overview.gather_problems(&site);
    overview.print(flags.output)?;
    Ok(ExitCode::SUCCESS)
}

async fn outdated_crds(connection: &Connection) -> Result<Option<String>> {
    let mut outdated = Vec::new();
    for kind in Kind::ALL {
        let query = Source::all::<CustomResourceDefinition>()
            .fields(format!("metadata.name={}", kind.crd_name()));
        let found = connection
            .list_if_allowed::<PartialObjectMeta<CustomResourceDefinition>>(query)
            .await?;
        let is_current = |crd: &PartialObjectMeta<_>| {
            Installed::of(crd.metadata.annotations.as_ref()) == Installed::Current
        };
        if found.is_some_and(|found| !found.iter().any(is_current)) {
            outdated.push(kind.plural());
        }
    }
    let fix =
        "are missing, outdated or MetalLB's; kubectl apply this release's manifests/chart/crds";
    Ok((!outdated.is_empty()).then(|| format!("The CRDs of {} {fix}", some_of(outdated))))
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
    let exposed = service::external_addresses(service);
    let is_edge =
        exposed != Ok(Vec::new()) || site.inventory.classes.handler(service)? == Handler::Edge;
    let addresses = [service::assigned_addresses(service), exposed.unwrap_or_default()].concat();
    let pool = site.cluster.config().pool_of_all(&addresses);
    let is_running = |node: &&String| site.daemons.speaker(node).is_ok();
    let routed = site.bgp.get(&key).into_iter().flatten().filter(|report| !report.peers.is_empty());
    let mut row = ServiceRow {
        service: key.to_string(),
        pool: pool.map(|pool| pool.name.clone()),
        addresses,
        layer2: site.layer2.get(&key).map(|claim| &claim.node).filter(is_running).cloned(),
        bgp: routed.map(|report| &report.node).filter(is_running).cloned().collect(),
        announced_by: match is_edge {
            true => condition(service, names::condition::EDGE_READY)
                .filter(|c| c.holds())
                .map(|_| "edge".into()),
            false => pool.and_then(|pool| pool.announced_by.clone()),
        },
        problem: None,
    };
    // Following the chain takes a look at every node, so it is kept for the Services in doubt.
    if row.announcers().is_empty()
        || site.conflict(service).is_some()
        || explain::unserved_port(site, service).is_some()
        || site.decisions.get(&key).is_some_and(|decision| !decision.is_served())
    {
        row.problem = explain::follow(site, service).problem().map(String::from);
    }
    Some(row)
}

fn speakers(site: &Site) -> Vec<SpeakerRow> {
    let owned = group(site.layer2.values().map(|claim| (claim.node.as_str(), ())));
    let rows = site.daemons.speakers.iter().map(|(node, speaker)| SpeakerRow {
        node: node.to_string(),
        running: speaker.is_ok(),
        version: speaker.as_ref().ok().and_then(|state| state.version.clone()),
        interfaces: site.interfaces(node).cloned().collect(),
        layer2: owned.get(&**node).map_or(0, Vec::len),
    });
    rows.collect()
}

fn sessions(site: &Site) -> Vec<SessionRow> {
    let rows = site.daemons.speakers.keys().flat_map(|node| {
        site.daemons.sessions(node).iter().map(|session| SessionRow {
            node: node.to_string(),
            peer: session.peer.clone(),
            state: session.state.to_string(),
            bfd: session.bfd.map(|state| state.to_string()),
            problem: session_trouble(session)
                .or_else(|| (!session.warnings.is_empty()).then(|| session.warnings.join("; "))),
        })
    });
    rows.collect()
}

impl Overview {
    /// Causes come before their effects: daemons, configuration, sessions, and then Services.
    fn gather_problems(&mut self, site: &Site) {
        let (problems, daemons) = (&mut self.problems, &site.daemons);
        problems.extend(
            daemons.allocator.as_ref().err().map(|absence| format!("The allocator {absence}")),
        );
        // A node with no speaker is a choice; the Services that it leaves silent say so.
        let absent = daemons
            .speakers
            .iter()
            .filter_map(|(node, speaker)| Some((speaker.as_ref().err()?, node)));
        for (absence, nodes) in group(absent.filter(|(absence, _)| **absence != Absence::NoPod)) {
            problems.push(format!("The speaker of {} {absence}", some_of(nodes)));
        }
        problems.extend(duplicates(&site.inventory));
        problems.extend(site.cluster.config().faults().map(ToString::to_string));
        problems.extend(replies::problems(site));
        problems.extend(site.inventory.strays.iter().map(ToString::to_string));
        for node in daemons.speakers.keys() {
            let fault = daemons.layer2(node).and_then(|report| report.fault.as_ref());
            problems.extend(fault.map(|fault| format!("The speaker of {node} {fault}")));
            let fault = daemons.layer2(node).and_then(|report| report.proxy_fault);
            problems.extend(fault.map(|fault| format!("The service proxy of {node} {fault}")));
            let report = daemons.layer2(node).filter(|report| !report.unheard.is_empty());
            problems.extend(report.map(|report| format!("{node} {}", unheard(&report.unheard))));
            let dark =
                daemons.layer2(node).map(|it| &it.dark_interfaces).filter(|it| !it.is_empty());
            problems.extend(dark.map(|dark| format!("{node} {}", describe_dark(dark))));
        }
        let troubled = self
            .sessions
            .iter()
            .filter_map(|row| Some(((&row.peer, row.problem.as_ref()?), &row.node)));
        for ((peer, problem), nodes) in group(troubled) {
            problems.push(format!("BGPPeer {peer}, from {}: {problem}", some_of(nodes)));
        }
        let troubled =
            self.services.iter().filter_map(|row| Some((row.problem.as_ref()?, &row.service)));
        for (problem, services) in group(troubled) {
            problems.push(format!("Service {}: {problem}", some_of(services)));
        }
        self.services.sort_by_key(|row| row.problem.is_none());
        self.speakers.sort_by_key(|row| row.running);
        self.sessions.sort_by_key(|row| row.problem.is_none());
    }
}

impl ServiceRow {
    fn announcers(&self) -> Vec<String> {
        let layer2 = self.layer2.iter().map(|node| format!("{node} (layer 2)"));
        let bgp = (!self.bgp.is_empty()).then(|| format!("{} (BGP)", some_of(&self.bgp)));
        layer2.chain(bgp).chain(self.announced_by.clone()).collect()
    }
}
