//! Carries the decisions out.
#![allow(clippy::disallowed_methods, reason = "a driver owns the clock")]

mod metrics;
mod monitors;
mod secrets;
mod sessions;
mod settings;
mod statuses;

use std::collections::BTreeSet;
use std::io;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use lodestone_crds::{Key, Labels, Peer};

use self::metrics::Series;
use self::secrets::Secrets;
use self::sessions::Sessions;
use self::statuses::Statuses;
use super::decision::{connects, is_sent_by_any, routes_from};
use super::readiness::{LONGEST_CONNECT, Readiness};
use super::table::Table;
use crate::announcer::{Announcer, Context, Departure, sleep_until};
use crate::cluster::{Barred, Changes, Cluster, NodeName};

pub(crate) struct Bgp {
    context: Context,
    table: Table,
    secrets: Secrets,
    sessions: Sessions,
    statuses: Statuses,
    series: Series,
    phase: Phase,
    readiness: Readiness,
    /// A new speaker that may not yet read its passwords holds the rollout back for as long as
    /// that lasts, or each node in turn would lose its sessions.
    awaits_passwords: bool,
    rules: Rules,
    /// All that routes and sessions depend on of this Node.
    node: Option<(Labels, Option<Barred>)>,
    /// While this node cannot serve: the nodes that can.
    reliefs: BTreeSet<NodeName>,
}

/// What has happened outside the [`Cluster`].
pub(crate) enum Event {
    Secret,
    Session,
    WaitedEnough,
    ReadinessDue,
    /// The host rules hand over as far as they are going to, or have been awaited long enough.
    RulesSettled,
}

/// A router that gains a next hop sends it some of the other nodes' connections. So no session
/// begins until this node can pass them on.
#[derive(Clone, Copy, PartialEq)]
enum Rules {
    Unsettled,
    Awaited { until: Instant },
    Settled,
}

#[derive(Clone, Copy, PartialEq)]
enum Phase {
    Unsynced {
        started: Timestamp,
    },
    /// Until its sessions are up, a new speaker leaves the status objects of its predecessor as
    /// they are.
    Connecting {
        until: Instant,
    },
    Running,
}

impl Bgp {
    pub(crate) fn start(context: &Context) -> io::Result<Self> {
        Ok(Self {
            context: context.clone(),
            table: Table::default(),
            secrets: Secrets::new(&context.daemon),
            sessions: Sessions::start(&context.node)?,
            statuses: Statuses::start(context),
            series: Series::register(&context.daemon.metrics),
            phase: Phase::Unsynced { started: Timestamp::now() },
            readiness: Readiness::default(),
            awaits_passwords: true,
            rules: Rules::Unsettled,
            node: None,
            reliefs: BTreeSet::new(),
        })
    }

    /// Withdraws the routes of each Service that one of these nodes sends too.
    pub(crate) fn give_way_to(&mut self, cluster: &Cluster, nodes: Option<&BTreeSet<NodeName>>) {
        let nodes = nodes.cloned().unwrap_or_default();
        if std::mem::replace(&mut self.reliefs, nodes) != self.reliefs {
            self.decide(cluster, &cluster.services().map(|it| it.key.clone()).collect());
        }
    }

    fn decide(&mut self, cluster: &Cluster, services: &BTreeSet<Key>) {
        for key in services {
            let service =
                cluster.service(key).filter(|it| !is_sent_by_any(cluster, it, &self.reliefs));
            let routes = service.map(|it| routes_from(cluster, it, &self.context.node));
            self.table.set(key, routes.unwrap_or_default());
        }
        for (peer, changes) in self.table.take_changes() {
            self.sessions.apply(&peer, changes);
        }
        services
            .iter()
            .for_each(|key| self.statuses.update(cluster, key, self.table.requests(key)));
    }

    fn configure(&mut self, cluster: &Cluster) {
        let node = cluster.nodes().get(&self.context.node);
        let selected = |peer: &&Peer| node.is_some_and(|node| connects(peer, node));
        let peers: Vec<&Peer> = cluster.config().peers.iter().filter(selected).collect();
        self.secrets.watch(&peers);
        if self.rules == Rules::Unsettled && !peers.is_empty() {
            self.rules = Rules::Awaited { until: Instant::now() + LONGEST_WAIT_FOR_RULES };
        }
        if self.awaits_rules_until().is_some() {
            return;
        }
        self.sessions.configure(&peers, &self.secrets, &self.table);
        if self.awaits_passwords && !self.secrets.are_awaited() {
            self.awaits_passwords = false;
            self.phase = Phase::Connecting { until: Instant::now() + LONGEST_CONNECT };
        }
    }

    fn awaits_rules_until(&self) -> Option<Instant> {
        match self.rules {
            Rules::Awaited { until } => Some(until),
            Rules::Unsettled | Rules::Settled => None,
        }
    }

    fn report_sessions(&mut self, cluster: &Cluster) {
        if self.awaits_rules_until().is_some() {
            return;
        }
        self.sessions.refresh();
        self.series.set(self.sessions.sources());
        if !self.awaits_passwords {
            self.readiness.handle_peers(&self.sessions.progress(), Instant::now());
        }
        if self.sessions.all_established() {
            self.phase = Phase::Running;
        }
        if self.phase == Phase::Running {
            self.context.state.set_bgp(self.sessions.report());
            self.statuses.set_reach(cluster, &self.table, self.sessions.reach());
        }
    }
}

impl Announcer for Bgp {
    type Event = Event;

    /// Sessions begin here, so each has all its routes from its start.
    fn update(&mut self, cluster: &Cluster, changes: &Changes) {
        if let Phase::Unsynced { started } = self.phase {
            self.statuses.take_over(started);
            let inherited = self.context.state.bgp().unwrap_or_default().sessions.into_iter();
            self.sessions.inherit(inherited.as_slice());
            let reached = inherited.filter(|session| session.is_established());
            self.readiness = Readiness::new(reached.map(|session| session.peer).collect());
            self.phase = Phase::Connecting { until: Instant::now() + LONGEST_CONNECT };
        }
        let mut node_changed = false;
        if changes.nodes.contains(&self.context.node) {
            let node = cluster.nodes().get(&self.context.node);
            let node = node.map(|node| (node.labels.clone(), cluster.barred(node)));
            node_changed = node != self.node;
            self.node = node;
        }
        if changes.config || node_changed || !changes.nodes.is_disjoint(&self.reliefs) {
            let present = cluster.services().map(|service| &service.key);
            let all: BTreeSet<Key> = present.chain(&changes.services).cloned().collect();
            self.decide(cluster, &all);
            self.configure(cluster);
            self.report_sessions(cluster);
        } else {
            self.decide(cluster, &changes.services);
        }
    }

    async fn next(&mut self) -> io::Result<Event> {
        let connecting = match self.phase {
            Phase::Connecting { until } => Some(until),
            _ => None,
        };
        let rules = self.awaits_rules_until();
        Ok(tokio::select! {
            () = self.secrets.changed() => Event::Secret,
            () = self.sessions.changed() => Event::Session,
            () = sleep_until(connecting) => Event::WaitedEnough,
            () = sleep_until(self.readiness.poll_timeout()) => Event::ReadinessDue,
            () = sleep_until(rules) => Event::RulesSettled,
        })
    }

    fn handle(&mut self, cluster: &Cluster, event: Event) {
        match event {
            Event::Secret => self.configure(cluster),
            Event::Session | Event::ReadinessDue => {}
            Event::WaitedEnough => self.phase = Phase::Running,
            Event::RulesSettled => match std::mem::replace(&mut self.rules, Rules::Settled) {
                Rules::Awaited { .. } => self.configure(cluster),
                Rules::Unsettled | Rules::Settled => return,
            },
        }
        self.report_sessions(cluster);
    }

    fn is_ready(&self) -> bool {
        self.readiness.is_ready()
    }

    async fn stop(self, departure: Departure) {
        self.sessions.stop(departure).await;
        if departure == Departure::Leave {
            self.context.state.set_bgp(None);
            self.statuses.retract_all().await;
        }
    }
}

const LONGEST_WAIT_FOR_RULES: Duration = Duration::from_secs(5);
