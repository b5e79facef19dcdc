//! The daemon's side of layer 2: it feeds the driver from the API, and publishes the results.
#![expect(clippy::disallowed_methods, reason = "a driver owns the clock")]

mod findings;
mod key;
mod statuses;
mod watches;

use std::collections::BTreeSet;
use std::io;
use std::mem;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use lodestone_crds::Key;
use lodestone_crds::reports::layer2::{Announcement, ProxyFault};
use lodestone_host::Exclusions;
use lodestone_mesh::{Fitness, Input, NodeId, Stranded, Summary};
use lodestone_runtime::{Change, Severity};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use tracing::error;

use self::findings::Findings;
use self::key::Secret;
use self::statuses::Statuses;
use self::watches::{Status, Watched, Watches};
use super::driver::{self, Command, Interfaces, Report};
use super::plan::Plan;
use super::reporter::{Reporter, status};
use super::roster::Roster;
use super::{Options, metrics};
use crate::announcer::{Announcer, Context, Departure, sleep_until};
use crate::cluster::{Changes, Cluster, NodeName};
use crate::rules::Surroundings;

pub(crate) struct Layer2 {
    context: Context,
    exclusions_name: String,
    watches: Watches,
    secret: Secret,
    fitness: Fitness,
    roster: Roster,
    plan: Plan,
    interfaces: Interfaces,
    /// MetalLB's statuses, whose addresses only their Services have.
    foreign_statuses: Vec<Announcement>,
    start: Start,
    driver: driver::Handle,
    /// Not yet sent to the driver.
    commands: Vec<Command>,
    api_probe: JoinSet<()>,
    summary: Summary,
    reporter: Reporter,
    statuses: Statuses,
    findings: Findings,
}

pub(crate) enum Event {
    Watched(Watched),
    Reports(Vec<Report>),
    Timeout,
}

/// The election is told nothing until every input is known, or it could take what another holds.
#[derive(Clone, Copy, PartialEq)]
enum Start {
    AwaitingCluster,
    /// A watch that lacks a permission is waited for only until then.
    AwaitingWatches(Instant),
    /// They are the slowest to list, and the election may learn the claims from its peers first.
    AwaitingStatuses(Instant),
    Done,
}

impl Layer2 {
    pub(crate) fn start(
        context: &Context,
        options: Options,
        surroundings: watch::Sender<Option<Surroundings>>,
    ) -> io::Result<Self> {
        let (traffic, totals) = metrics::register(&context.daemon.metrics);
        Ok(Self {
            context: context.clone(),
            exclusions_name: options.l2_exclusions_name.clone(),
            watches: Watches::start(&context.daemon, &options),
            secret: Secret::new(&context.daemon, &options.ml_secret_name),
            fitness: Fitness::Unfit,
            roster: Roster::new(options.ml_bindaddr),
            plan: Plan::default(),
            interfaces: Interfaces::default(),
            foreign_statuses: Vec::new(),
            start: Start::AwaitingCluster,
            commands: Vec::new(),
            api_probe: JoinSet::new(),
            summary: Summary::default(),
            reporter: Reporter::new(context.node.clone()),
            statuses: Statuses::start(context, totals.failovers),
            findings: Findings::new(context.state.clone(), totals.unheard, &options),
            driver: driver::spawn(NodeId::of(&context.node), options, traffic, surroundings)?,
        })
    }

    /// Whether this is the one speaker that reports on Services that nobody announces.
    pub(crate) fn is_coordinator(&self) -> bool {
        self.summary.is_coordinator && self.start == Start::Done
    }

    /// Why the election found no node for a Service, if it found none.
    pub(crate) fn stranded(&self, service: &Key) -> Option<Stranded> {
        self.reporter.stranded(&self.plan, service)
    }

    /// The Services for which that has changed.
    pub(crate) fn take_stranded_changes(&mut self) -> Vec<Key> {
        self.reporter.take_stranded_changes()
    }

    /// Says whether connections survive a move between this node and `node`, either way.
    pub(crate) fn set_hand_over(&mut self, cluster: &Cluster, node: &str, works: bool) {
        self.tell([Input::HandOver(NodeId::of(node), works)]);
        self.flush(cluster);
    }

    /// The other nodes whose speaker is up and fit.
    pub(crate) fn fit_peers(&self) -> &BTreeSet<NodeName> {
        &self.summary.fit
    }

    /// The other nodes whose speaker is ready, but cannot be heard.
    pub(crate) fn unheard_peers(&self) -> &[NodeName] {
        &self.summary.unheard
    }

    /// The other nodes that have no speaker, by the election and the API alike.
    pub(crate) fn absent_peers(&self) -> &BTreeSet<NodeName> {
        &self.summary.absent
    }

    pub(crate) fn set_fitness(
        &mut self,
        cluster: &Cluster,
        fitness: Fitness,
        fault: Option<ProxyFault>,
    ) {
        self.findings.set_proxy(fitness != Fitness::Fit, fault);
        if mem::replace(&mut self.fitness, fitness) != fitness {
            self.tell([Input::Fitness(fitness)]);
            self.flush(cluster);
        }
    }

    fn tell(&mut self, inputs: impl IntoIterator<Item = Input>) {
        self.commands.extend(inputs.into_iter().map(Command::Input));
    }

    fn take_watched(&mut self, cluster: &Cluster, watched: Watched) {
        match watched {
            Watched::Statuses(changes) => {
                changes.iter().for_each(|it| self.take_status(cluster, it))
            }
            Watched::Pod(Change::Applied(key, pod)) => self.take_pod(cluster, key, Some(pod)),
            Watched::Pod(Change::Deleted(key)) => self.take_pod(cluster, key, None),
            Watched::Key(change) => {
                self.commands.extend(self.secret.observe(change).map(Command::Key));
                if self.watches.may_read_key() {
                    self.findings.set_missing_key(self.secret.missing());
                }
            }
            Watched::Exclusions(Change::Applied(_, text)) => {
                match text.as_deref().map(Exclusions::parse) {
                    Some(Ok(_)) => self
                        .set_interfaces(Interfaces { exclusions: text, ..self.interfaces.clone() }),
                    refused => error!(
                        "ignoring {} of ConfigMap {}: {}",
                        Exclusions::KEY,
                        self.exclusions_name,
                        refused
                            .and_then(Result::err)
                            .map_or("there is no such key".into(), |it| it.to_string()),
                    ),
                }
            }
            Watched::Exclusions(Change::Deleted(_)) => {
                self.set_interfaces(Interfaces { exclusions: None, ..self.interfaces.clone() });
            }
            Watched::Pod(_) | Watched::Exclusions(_) => {}
        }
    }

    fn take_status(&mut self, cluster: &Cluster, change: &Change<Status>) {
        let empty = Announcement::default();
        let (name, stored) = match change {
            Change::Applied(key, object) => {
                (key.name(), Some(object.status.as_ref().unwrap_or(&empty)))
            }
            Change::Deleted(key) => (key.name(), None),
            Change::Listing | Change::Synced => ("", None),
        };
        match stored {
            Some(stored) if stored.addresses.is_empty() => {
                self.foreign_statuses.push(stored.clone())
            }
            Some(stored) => self.tell(status::claims(stored, &stored.addresses)),
            None => {}
        }
        let service = status::service_for(name);
        self.statuses.observe(change, service.as_ref());
        if let Some(service) = service {
            let service = cluster.service(&service).map_or(service, |known| known.key.clone());
            self.reporter.handle_status(service, stored, Instant::now());
        }
    }

    fn take_pod(&mut self, cluster: &Cluster, key: Key, pod: Option<watches::Pod>) {
        let node = self.roster.set_pod(key, pod).filter(|_| self.start != Start::AwaitingCluster);
        self.tell(node.map(|node| self.roster.member(cluster, &node)));
    }

    fn set_interfaces(&mut self, interfaces: Interfaces) {
        if mem::replace(&mut self.interfaces, interfaces) != self.interfaces {
            self.commands.push(Command::Interfaces(self.interfaces.clone()));
        }
    }

    fn take_report(&mut self, cluster: &Cluster, report: Report) {
        match report {
            Report::Outcome(group, outcome) => {
                self.reporter.handle_outcome(&self.plan, group, outcome)
            }
            Report::Summary(summary) => {
                self.findings.set_unheard(&summary.unheard);
                self.summary = summary;
            }
            Report::Dead(nodes) => self.findings.set_down(&nodes),
            Report::Links(links, dark) => self.findings.set_links(&links, dark),
            Report::Network(network) => self.context.state.set_network(network),
            Report::PortFault(fault) => self.findings.set_port_fault(fault),
            Report::ConflictBegan(conflict) => {
                let users = self.plan.users_of(conflict.address).iter();
                for service in users.filter_map(|key| cluster.service(key)) {
                    let (events, message) = (&self.context.daemon.events, conflict.to_string());
                    events.record(service.subject(), Severity::Warning, "AddressConflict", message);
                }
                self.findings.set_conflict(conflict.address, Some(conflict));
            }
            Report::ConflictEnded(address) => self.findings.set_conflict(address, None),
            Report::ProbeApi => self.probe_api(),
        }
    }

    fn probe_api(&mut self) {
        if self.api_probe.try_join_next().is_some() || self.api_probe.is_empty() {
            let (client, commands) =
                (self.context.daemon.client.clone(), self.driver.commands.clone());
            self.api_probe.spawn(async move {
                if let Ok(Ok(is_working)) = timeout(API_PROBE_INTERVAL * 2, client.ping()).await {
                    let _ = commands.send(vec![Command::ApiAnswered { is_working }]);
                }
                sleep(API_PROBE_INTERVAL).await;
            });
        }
    }

    /// Sends the driver what has gathered, and publishes what has changed.
    fn flush(&mut self, cluster: &Cluster) {
        let now = Instant::now();
        match self.start {
            Start::AwaitingCluster => return,
            Start::AwaitingWatches(limit) => {
                if now < limit && (!self.watches.have_synced() || self.secret.is_filling()) {
                    return;
                }
                self.start = Start::AwaitingStatuses(limit);
                self.commands.push(Command::Interfaces(self.interfaces.clone()));
                self.tell([Input::ReadingStore(true)]);
            }
            Start::AwaitingStatuses(_) | Start::Done => {}
        }
        if let Start::AwaitingStatuses(limit) = self.start
            && (now >= limit || self.watches.have_statuses())
        {
            self.start = Start::Done;
            self.tell([Input::ReadingStore(false)]);
        }
        for stored in mem::take(&mut self.foreign_statuses) {
            let service =
                cluster.service(&Key::new(&stored.service_namespace, &stored.service_name));
            self.tell(status::claims(&stored, service.map_or(&[], |service| &service.addresses)));
        }
        for (service, named) in self.statuses.take_rebalances() {
            self.tell(self.plan.group_of(&service).map(|key| Input::Rebalance(key, Some(named))));
        }
        if !self.commands.is_empty() {
            // If the thread is gone, its last report says why.
            let _ = self.driver.commands.send(mem::take(&mut self.commands));
        }
        if self.start != Start::Done {
            return;
        }
        self.reporter.handle_coordination(self.is_coordinator(), now);
        while let Some(action) =
            self.reporter.poll_action(cluster, &self.plan, now, Timestamp::now())
        {
            self.statuses.carry_out(cluster, action);
        }
    }
}

impl Announcer for Layer2 {
    type Event = Event;

    fn update(&mut self, cluster: &Cluster, changes: &Changes) {
        if self.start == Start::AwaitingCluster {
            self.start = Start::AwaitingWatches(Instant::now() + LONGEST_START);
            self.watches.start_statuses(&self.context.daemon);
        }
        self.tell(Vec::from_iter(
            changes.nodes.iter().map(|node| self.roster.member(cluster, node)),
        ));
        if changes.config {
            let config = cluster.config();
            let entries = config.pools.iter().flat_map(|pool| pool.entries());
            self.set_interfaces(Interfaces {
                exclusions: self.interfaces.exclusions.clone(),
                listed: config
                    .l2_advertisements
                    .iter()
                    .flat_map(|it| it.interfaces.clone())
                    .collect(),
                pools: entries.map(|entry| entry.first()..=entry.last()).collect(),
            });
        }
        let revision = self.plan.update(cluster, changes);
        self.tell(revision.inputs);
        self.reporter.handle_nodes(cluster, &changes.nodes);
        self.reporter.handle_services(revision.services);
        self.flush(cluster);
    }

    async fn next(&mut self) -> io::Result<Event> {
        let deadline = match self.start {
            Start::AwaitingWatches(limit) | Start::AwaitingStatuses(limit) => Some(limit),
            Start::AwaitingCluster | Start::Done => self.reporter.poll_timeout(),
        };
        let ended = || Err(io::Error::other("the layer 2 thread has ended"));
        tokio::select! {
            watched = self.watches.next() => Ok(Event::Watched(watched)),
            reports = self.driver.reports.recv() => reports.unwrap_or_else(ended).map(Event::Reports),
            () = sleep_until(deadline) => Ok(Event::Timeout),
        }
    }

    fn handle(&mut self, cluster: &Cluster, event: Event) {
        match event {
            Event::Watched(watched) => self.take_watched(cluster, watched),
            Event::Reports(reports) => {
                reports.into_iter().for_each(|it| self.take_report(cluster, it))
            }
            Event::Timeout => {}
        }
        self.flush(cluster);
    }

    fn is_ready(&self) -> bool {
        self.summary.has_joined
            && self.watches.may_read_key()
            && matches!(self.start, Start::AwaitingStatuses(_) | Start::Done)
    }

    async fn stop(mut self, departure: Departure) {
        if self.start != Start::Done && !self.summary.has_joined {
            return;
        }
        // Nobody would take a node off the list when it returns.
        self.findings.set_down(&[]);
        if departure == Departure::Restart {
            // While still answering: the next speaker may have only these to go by.
            self.statuses.flush(LONGEST_FLUSH).await;
        }
        let _ = self.driver.commands.send(vec![Command::Depart(departure)]);
        while self.driver.reports.recv().await.is_some() {}
    }
}

const LONGEST_START: Duration = Duration::from_secs(10);
const LONGEST_FLUSH: Duration = Duration::from_millis(300);
const API_PROBE_INTERVAL: Duration = Duration::from_millis(500);
