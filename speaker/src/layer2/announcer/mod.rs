//! The daemon's side of layer 2: it feeds the wire thread from the API, and publishes the results.

mod chores;
mod inputs;
mod key;
mod reporting;
mod statuses;

use std::collections::{BTreeMap, HashMap, HashSet};
use std::net::IpAddr;
use std::time::Duration;

use lodestone_crds::reports::layer2::NodeReport;
use lodestone_runtime::{Change, Key};
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep, sleep_until, timeout};
use tracing::{error, warn};

use self::chores::Chores;
use self::inputs::{Input, Inputs, Status};
use self::key::StoredKey;
use self::statuses::Statuses;
use super::Options;
use super::election::{Member, NodeId, Outcome, Phase, Pod, Survey};
use super::exclusions::Exclusions;
use super::metrics::{self, Totals};
use super::plan::Plan;
use super::wire::{self, Order, Report};
use crate::announcer::{Announcer, Context, Departure};
use crate::cluster::{Changes, Cluster, NodeName};

pub(crate) struct Layer2 {
    context: Context,
    options: Options,
    me: NodeId,
    inputs: Inputs,
    wire: wire::Handle,
    /// Not yet sent to the wire thread.
    orders: Vec<Order>,
    start: Start,
    key: KeyState,
    plan: Plan,
    names: HashMap<NodeId, NodeName>,
    pods: HashMap<Key, (NodeName, Pod)>,
    awaits_own_node: bool,
    api_probe: Option<JoinHandle<()>>,

    /// By group; absent for those that another node announces.
    outcomes: BTreeMap<IpAddr, Outcome>,
    survey: Survey,
    node_report: NodeReport,
    statuses: Statuses,
    chores: Chores,
    /// The Services last seen with the speakers' condition.
    flagged: HashSet<Key>,
    /// The Services whose request for a rebalance is yet to be acknowledged.
    rebalanced: HashSet<Key>,
    conflicts: HashMap<IpAddr, std::time::Instant>,
    totals: Totals,
}

pub(crate) enum Feedback {
    Input(Input),
    Report(Report),
    Chore(Key),
    /// Some input has not synced in time: a missing permission, say.
    StartAnyway,
}

/// The election begins when every input is known, or it could take what another node holds.
#[derive(Clone, Copy, PartialEq)]
enum Start {
    AwaitingCluster,
    AwaitingInputs(Instant),
    Done,
}

#[derive(Clone, Copy, PartialEq)]
enum KeyState {
    Missing,
    Filling,
    Known,
}

impl Layer2 {
    pub(crate) fn start(context: &Context, options: Options) -> std::io::Result<Self> {
        let me = NodeId::of(&context.node);
        let (traffic, totals) = metrics::register(&context.daemon.metrics);
        Ok(Self {
            wire: wire::spawn(me, &options, traffic)?,
            inputs: Inputs::start(&context.daemon, &options),
            statuses: Statuses::start(context),
            chores: Chores::new(&context.daemon),
            context: context.clone(),
            options,
            me,
            orders: Vec::new(),
            start: Start::AwaitingCluster,
            key: KeyState::Missing,
            plan: Plan::default(),
            names: HashMap::new(),
            pods: HashMap::new(),
            awaits_own_node: true,
            api_probe: None,
            outcomes: BTreeMap::new(),
            survey: Survey::default(),
            node_report: NodeReport::default(),
            flagged: HashSet::new(),
            rebalanced: HashSet::new(),
            conflicts: HashMap::new(),
            totals,
        })
    }
}

impl Announcer for Layer2 {
    type Event = Feedback;

    fn update(&mut self, cluster: &Cluster, changes: &Changes) {
        if self.start == Start::AwaitingCluster {
            self.start = Start::AwaitingInputs(Instant::now() + LONGEST_START);
        }
        for node in &changes.nodes {
            self.send_member(cluster, node);
        }
        let revision = self.plan.update(cluster, changes);
        self.orders.extend(revision.placements.into_iter().map(Order::Placement));
        if !revision.groups.is_empty() {
            self.orders.push(Order::Groups(revision.groups.into_iter().collect()));
        }
        self.flush_orders();
        for service in &revision.services {
            self.publish(cluster, service);
        }
        if !changes.config && !changes.nodes.is_empty() {
            self.publish_for_nodes(cluster, changes.nodes.contains(&self.context.node));
        }
    }

    async fn next(&mut self) -> std::io::Result<Feedback> {
        if self.start == Start::AwaitingCluster {
            return std::future::pending().await;
        }
        let overdue = async {
            match self.start {
                Start::AwaitingInputs(deadline) => sleep_until(deadline).await,
                _ => std::future::pending().await,
            }
        };
        Ok(tokio::select! {
            input = self.inputs.next() => Feedback::Input(input),
            report = self.wire.reports.recv() => Feedback::Report(report.expect("the wire thread ends only when told to")),
            service = self.chores.next() => Feedback::Chore(service),
            () = overdue => Feedback::StartAnyway,
        })
    }

    fn handle(&mut self, cluster: &Cluster, feedback: Feedback) {
        match feedback {
            Feedback::Input(Input::Status(change)) => self.take_status(cluster, change),
            Feedback::Input(Input::Pod(change)) => self.take_pod(cluster, change),
            Feedback::Input(Input::Key(change)) => self.take_key(change),
            Feedback::Input(Input::Exclusions(change)) => self.take_exclusions(change),
            Feedback::Report(report) => self.take_report(cluster, report),
            Feedback::Chore(service) => {
                let chore = self.chore(cluster, &service);
                self.chores.start(service, chore);
            }
            Feedback::StartAnyway => self.start = Start::Done,
        }
        self.flush_orders();
    }

    fn is_ready(&self) -> bool {
        self.survey.joined
    }

    async fn stop(mut self, departure: Departure) {
        if self.start != Start::Done {
            return;
        }
        self.orders.push(Order::Depart(match departure {
            Departure::Restart => Phase::Restarting,
            Departure::Leave => Phase::Leaving,
        }));
        if departure == Departure::Restart {
            // While still answering: the next speaker may have only these to go by.
            self.statuses.flush(FLUSH_PATIENCE).await;
        }
        self.flush_orders();
        while self.wire.reports.recv().await.is_some() {}
    }
}

impl Layer2 {
    fn flush_orders(&mut self) {
        if self.inputs.are_synced() && self.key != KeyState::Filling {
            self.start = Start::Done;
        }
        if self.start == Start::Done && !self.orders.is_empty() {
            // If the thread is gone, its report says why.
            let _ = self.wire.orders.send(std::mem::take(&mut self.orders));
        }
    }

    fn send_member(&mut self, cluster: &Cluster, name: &NodeName) {
        let id = NodeId::of(name);
        let own_address = self.options.ml_bindaddr.filter(|address| !address.is_unspecified());
        let is_reachable =
            |address: &IpAddr| own_address.is_none_or(|own| own.is_ipv4() == address.is_ipv4());
        let member = cluster.nodes().get(name).map(|node| Member {
            name: name.clone(),
            address: node.addresses.iter().copied().find(is_reachable),
            ready: node.ready,
            cordoned: node.cordoned,
            pod: self
                .pods
                .values()
                .filter(|pod| pod.0 == *name)
                .map(|pod| pod.1)
                .max()
                .unwrap_or_default(),
        });
        match member {
            Some(_) => self.names.insert(id, name.clone()),
            None => self.names.remove(&id),
        };
        if id == self.me
            && member.as_ref().is_some_and(|member| member.ready)
            && std::mem::take(&mut self.awaits_own_node)
        {
            self.orders.push(Order::AwaitProxy);
        }
        self.orders.push(Order::Member(id, member));
    }

    fn take_status(&mut self, cluster: &Cluster, change: Change<Box<Status>>) {
        let (name, status) = match change {
            Change::Applied(name, status) => (name, Some(status)),
            Change::Deleted(name) => (name, None),
            Change::Listing | Change::Synced => return,
        };
        let announcement = status.as_ref().map(|status| &status.announcement);
        let claims = announcement
            .into_iter()
            .flat_map(|announcement| statuses::claims(announcement, cluster));
        self.orders.extend(claims.map(|(address, claim)| Order::Claim(address, claim)));

        let Some(service) = statuses::service_for(name.name()) else { return };
        let service = cluster.service(&service).map_or(service, |known| known.key.clone());
        let is_asked = status.as_ref().is_some_and(|status| {
            status.wants_rebalance && *status.announcement.node == *self.context.node
        });
        if is_asked && self.rebalanced.insert(service.clone()) {
            self.orders.extend(self.plan.group_of(&service).map(Order::Rebalance));
        }
        if is_asked || self.survey.scribe {
            self.chores.consider(&service);
        }
        self.statuses.observe(service, announcement);
    }

    fn take_pod(&mut self, cluster: &Cluster, change: Change<(NodeName, Pod)>) {
        let node = match change {
            Change::Applied(key, pod) => {
                Some(self.pods.entry(key).insert_entry(pod).get().0.clone())
            }
            Change::Deleted(key) => self.pods.remove(&key).map(|(node, _)| node),
            Change::Listing | Change::Synced => None,
        };
        if let Some(node) = node {
            self.send_member(cluster, &node);
        }
    }

    /// A key that is deleted stays in use until there is another.
    fn take_key(&mut self, change: Change<StoredKey>) {
        let (daemon, name) = (&self.context.daemon, &self.options.ml_secret_name);
        match change {
            Change::Applied(_, StoredKey::Filled(secret)) => {
                self.key = KeyState::Known;
                self.orders.push(Order::Secret(secret));
            }
            Change::Applied(_, StoredKey::Empty { resource_version }) => {
                self.key = KeyState::Filling;
                tokio::spawn(key::fill(daemon.clone(), name.clone(), resource_version));
            }
            Change::Synced if self.key == KeyState::Missing => warn!(
                "the speakers cannot hear each other until their Secret exists: kubectl -n {} create secret generic {name}",
                daemon.namespace
            ),
            _ => {}
        }
    }

    fn take_exclusions(&mut self, change: Change<Option<String>>) {
        let exclusions = match change {
            Change::Applied(_, Some(text)) => {
                Exclusions::parse(&text).map_err(|invalid| invalid.to_string())
            }
            Change::Applied(_, None) => Err("there is no such key".into()),
            Change::Deleted(_) => Ok(Exclusions::default()),
            Change::Listing | Change::Synced => return,
        };
        match exclusions {
            Ok(exclusions) => _ = self.wire.exclusions.send_replace(exclusions),
            Err(why) => error!(
                "ignoring {} of ConfigMap {}: {why}",
                Exclusions::KEY,
                self.options.l2_exclusions_name
            ),
        }
    }

    fn take_report(&mut self, cluster: &Cluster, report: Report) {
        match report {
            Report::Outcome(group, outcome) => self.set_outcome(cluster, group, outcome),
            Report::Survey(survey) => self.set_survey(cluster, survey),
            Report::Links(links) => self.set_links(&links),
            Report::Conflict(address, mac, node) => {
                self.report_conflict(cluster, address, mac, node.as_deref())
            }
            Report::ProbeApi => self.probe_api(),
            Report::Failed(error) => {
                error!("cannot announce by ARP and NDP: {error}");
                std::process::exit(1);
            }
        }
    }

    fn probe_api(&mut self) {
        if self.api_probe.as_ref().is_some_and(|probe| !probe.is_finished()) {
            return;
        }
        let (client, orders) = (self.context.daemon.client.clone(), self.wire.orders.clone());
        self.api_probe = Some(tokio::spawn(async move {
            if let Ok(Ok(_)) = timeout(API_PROBE_INTERVAL * 2, client.apiserver_version()).await {
                let _ = orders.send(vec![Order::ApiAnswered]);
            }
            sleep(API_PROBE_INTERVAL).await;
        }));
    }
}

const LONGEST_START: Duration = Duration::from_secs(10);
const FLUSH_PATIENCE: Duration = Duration::from_millis(300);
const API_PROBE_INTERVAL: Duration = Duration::from_millis(500);
