//! Carries the decisions out.
#![allow(clippy::disallowed_methods, reason = "a driver owns the clock")]

mod metrics;
mod monitors;
mod secrets;
mod session;
mod sessions;
mod settings;
mod statuses;
mod targets;

use std::collections::BTreeSet;
use std::io;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use lodestone_crds::Key;
use lodestone_crds::objects::NodeFacts;

use self::metrics::Series;
use self::secrets::Secrets;
use self::sessions::Sessions;
use self::statuses::Statuses;
use self::targets::{Gateways, Targets};
use super::hand_over::{HandOver, RouteAge};
use super::policy::{Others, Policy};
use super::readiness::{LONGEST_CONNECT, Readiness};
use super::table::Table;
use crate::announcer::{Announcer, Context, Departure, sleep_until};
use crate::cluster::{Changes, Cluster};

pub(crate) struct Bgp {
    context: Context,
    policy: Policy,
    table: Table,
    route_age: RouteAge,
    gateways: Gateways,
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
    /// This Node, less what routes and sessions do not depend on.
    node: Option<NodeFacts>,
}

/// What has happened outside the [`Cluster`].
pub(crate) enum Event {
    Secret,
    Gateway,
    WeightsDue,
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
            policy: Policy::new(context.node.clone()),
            table: Table::default(),
            route_age: RouteAge::default(),
            gateways: Gateways::default(),
            secrets: Secrets::new(&context.daemon),
            sessions: Sessions::start(&context.node)?,
            statuses: Statuses::start(context),
            series: Series::register(&context.daemon.metrics),
            phase: Phase::Unsynced { started: Timestamp::now() },
            readiness: Readiness::default(),
            awaits_passwords: true,
            rules: Rules::Unsettled,
            node: None,
        })
    }

    pub(crate) fn set_others(&mut self, cluster: &Cluster, others: Others) {
        if std::mem::replace(&mut self.policy.others, others) != self.policy.others {
            self.decide(cluster, &cluster.services().map(|it| it.key.clone()).collect());
        }
    }

    pub(crate) fn follow_hand_over(&mut self, cluster: &Cluster, hand_over: &HandOver<'_>) {
        let lacked = self.sessions.lacks_hand_over;
        let lacks = hand_over.is_lacking(cluster, &self.context.node, lacked);
        self.sessions.lacks_hand_over = lacks;
        if lacks == lacked || matches!(self.phase, Phase::Unsynced { .. }) {
            return;
        }
        self.configure(cluster);
        if self.route_age.allows_reconnecting(lacks, Instant::now()) {
            self.sessions.renew_offers();
        }
        self.report_sessions(cluster);
    }

    fn decide(&mut self, cluster: &Cluster, services: &BTreeSet<Key>) {
        let now = Instant::now();
        for key in services {
            let sent = self.table.requests(key);
            let routes = cluster.service(key).map(|it| self.policy.routes(cluster, it, sent, now));
            self.table.set(key, routes.unwrap_or_default());
        }
        self.send(cluster, services);
    }

    fn follow_weights(&mut self, cluster: &Cluster) {
        let now = Instant::now();
        let due = BTreeSet::from_iter(std::iter::from_fn(|| self.policy.poll_damped(now)));
        for service in due.iter().filter_map(|key| cluster.service(key)) {
            let sent = self.table.requests(&service.key);
            let routes = self.policy.undamped_routes(cluster, service, sent);
            self.table.set(&service.key, routes);
        }
        self.send(cluster, &due);
    }

    fn send(&mut self, cluster: &Cluster, services: &BTreeSet<Key>) {
        self.route_age.handle_routes(!self.table.is_empty(), Instant::now());
        for (peer, changes) in self.table.take_changes() {
            self.sessions.apply(&peer, &changes);
        }
        services.iter().for_each(|key| self.statuses.update(cluster, key, &self.table));
    }

    fn configure(&mut self, cluster: &Cluster) {
        let (peers, node) = (&cluster.config().peers, cluster.nodes().get(&self.context.node));
        let targets = node.map(|it| Targets::of(peers, it, &mut self.gateways)).unwrap_or_default();
        self.secrets.watch(&Vec::from_iter(targets.sessions.values().map(|spec| &spec.peer)));
        self.sessions.forget_rivals(peers);
        if self.rules == Rules::Unsettled && !targets.sessions.is_empty() {
            self.rules = Rules::Awaited { until: Instant::now() + LONGEST_WAIT_FOR_RULES };
        }
        if self.awaits_rules_until().is_some() {
            return;
        }
        self.sessions.configure(targets, &self.secrets, &self.table);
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
        if self.awaits_rules_until().is_some() || matches!(self.phase, Phase::Unsynced { .. }) {
            return;
        }
        self.sessions.refresh();
        self.context.state.set_bgp_rivals(self.sessions.rivals());
        self.series.set(self.sessions.sources());
        if !self.awaits_passwords {
            self.readiness.handle_peers(&self.sessions.progress(), Instant::now());
        }
        if self.sessions.all_established() {
            self.phase = Phase::Running;
        }
        if self.phase == Phase::Running {
            let report = self.sessions.report();
            let hand_over = report.is_some().then_some(!self.sessions.lacks_hand_over);
            self.context.state.set_bgp_hand_over(hand_over);
            self.context.state.set_bgp(report);
            self.statuses.set_reach(cluster, &self.table, self.sessions.reach());
        }
    }
}

impl Announcer for Bgp {
    type Event = Event;

    /// Sessions begin here, so each has all its routes from its start.
    fn update(&mut self, cluster: &Cluster, changes: &Changes) {
        let is_first = matches!(self.phase, Phase::Unsynced { .. });
        if let Phase::Unsynced { started } = self.phase {
            self.statuses.take_over(started);
            let inherited = self.context.state.bgp().unwrap_or_default().sessions;
            let reached = inherited.iter().filter(|session| session.is_established());
            self.readiness = Readiness::new(reached.map(|session| session.peer.clone()).collect());
            self.sessions.inherit(inherited, self.context.state.bgp_rivals());
            self.phase = Phase::Connecting { until: Instant::now() + LONGEST_CONNECT };
        }
        let mut node_changed = false;
        if changes.nodes.contains(&self.context.node) {
            let node = cluster.nodes().get(&self.context.node);
            let node = node.map(|it| NodeFacts { ready: false, taints: Vec::new(), ..it.clone() });
            node_changed = node != self.node;
            self.node = node;
        }
        let others_changed = changes.nodes.iter().any(|node| self.policy.others.includes(node));
        if changes.config || node_changed || others_changed {
            let present = cluster.services().map(|service| &service.key);
            let all: BTreeSet<Key> = present.chain(&changes.services).cloned().collect();
            self.decide(cluster, &all);
            if is_first {
                // A session that begins with routes cannot change its offer, so it needs proof.
                let works = self.context.state.bgp_hand_over().unwrap_or(self.table.is_empty());
                self.sessions.lacks_hand_over |= !works;
            }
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
            () = self.gateways.changed() => Event::Gateway,
            () = sleep_until(self.policy.poll_timeout()) => Event::WeightsDue,
            () = self.sessions.changed() => Event::Session,
            () = sleep_until(connecting) => Event::WaitedEnough,
            () = sleep_until(self.readiness.poll_timeout()) => Event::ReadinessDue,
            () = sleep_until(rules) => Event::RulesSettled,
        })
    }

    fn handle(&mut self, cluster: &Cluster, event: Event) {
        match event {
            Event::Secret | Event::Gateway => self.configure(cluster),
            Event::WeightsDue => return self.follow_weights(cluster),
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
        if departure == Departure::Leave {
            self.sessions.drain(&self.table).await;
        }
        self.sessions.stop(departure).await;
        if departure == Departure::Leave {
            self.context.state.set_bgp(None);
            self.statuses.retract_all().await;
        }
    }
}

const LONGEST_WAIT_FOR_RULES: Duration = Duration::from_secs(5);
