//! This node's election and responder, and what passes between them and their sockets.

use std::collections::BTreeSet;
use std::mem;
use std::net::IpAddr;
use std::task::{Context, Poll};
use std::time::{Duration, Instant, SystemTime};

use lodestone_crds::reports::layer2::{self, Conflict, ConflictCause};
use lodestone_host::{
    Echo, Exclusions, Gateway, Link, Mac, Network, NextHop, interface_index, sysctl,
};
use lodestone_mesh::{self as mesh, Answer, Election, Health, Input, NodeId, Probe, Summary};
use lodestone_neighbor::{self as neighbor, Responder, Role, Sender, Traffic};
use tokio::sync::watch;
use tracing::{debug, info, warn};

use super::filters::Filters;
use super::knocks::Knocks;
use super::store::{Setup, Store};
use super::{Command, Report};
use crate::announcer::Departure;
use crate::layer2::Options;
use crate::rules::{Peer, Surroundings};

pub(super) struct Node {
    election: Election,
    mesh: mesh::Driver,
    responder: Responder,
    neighbor: neighbor::Driver,
    echo: Echo,
    knocks: Knocks,
    filters: Filters,
    exclusions: watch::Sender<Exclusions>,
    surroundings: watch::Sender<Option<Surroundings>>,
    links: Vec<Link>,
    gateways: Vec<Gateway>,
    default_paths: [BTreeSet<NextHop>; 2],
    setup: Setup,
    store: Option<Store>,
    port: u16,
    port_fault: Option<String>,
    summary: Summary,
    reports: Vec<Report>,
    was_told: bool,
    /// When the port is next tried and the summary looked at, if nothing else happens first.
    next_review: Instant,
    /// When the sockets' filters may next be made again, and whether they have to be.
    next_filter: (Instant, bool),
    exit_by: Option<Instant>,
}

impl Node {
    pub(super) fn new(
        me: NodeId,
        options: &Options,
        traffic: Traffic,
        exclusions: watch::Sender<Exclusions>,
        surroundings: watch::Sender<Option<Surroundings>>,
        now: Instant,
    ) -> Self {
        // Nodes whose clocks agree then send their heartbeats together.
        let clock = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        let epoch =
            now.checked_sub(Duration::from_nanos(clock.subsec_nanos().into())).unwrap_or(now);
        let mut election = Election::new(me, options.election(), epoch, now);
        election.handle_date(clock, now);
        Self {
            election,
            mesh: mesh::Driver::new(me, options.ml_bindaddr, options.ml_bindport),
            responder: Responder::new(options.responder(), traffic, rand::random(), now),
            neighbor: neighbor::Driver::default(),
            echo: Echo::open(),
            knocks: Knocks::default(),
            filters: Filters::default(),
            exclusions,
            surroundings,
            links: Vec::new(),
            gateways: Vec::new(),
            default_paths: Default::default(),
            setup: Setup::default(),
            store: options.state_dir.clone().map(Store::start),
            port: options.ml_bindport,
            port_fault: None,
            summary: Summary::default(),
            reports: Vec::new(),
            was_told: false,
            next_review: now,
            next_filter: (now, false),
            exit_by: None,
        }
    }

    pub(super) fn handle_commands(&mut self, commands: Vec<Command>, now: Instant) {
        for command in commands {
            self.was_told |= !matches!(command, Command::ApiAnswered { .. });
            match command {
                Command::Input(input) => {
                    match input {
                        Input::Member(node, None) => self.mesh.forget(node),
                        Input::Group(..) => self.next_filter.1 = true,
                        _ => {}
                    }
                    self.election.handle_input(input, now);
                }
                Command::Key(key) => self.mesh.set_key(self.setup.key.insert(key)),
                Command::Interfaces(interfaces) => {
                    self.exclusions.send_replace(interfaces.to_exclusions());
                    self.setup.interfaces = interfaces;
                }
                Command::ApiAnswered { .. } => self.election.handle_answer(Answer::Arbiter, now),
                Command::Depart(departure) => {
                    self.election.handle_departure(departure == Departure::Restart, now);
                    self.exit_by = Some(now + LONGEST_DEPARTURE);
                }
            }
        }
    }

    /// Removes the members, placements and groups that `commands` do not name.
    pub(super) fn forget_all_but(&mut self, commands: &[Command], now: Instant) {
        let (mut members, mut placements, mut groups) =
            (BTreeSet::new(), BTreeSet::new(), BTreeSet::new());
        for command in commands {
            match *command {
                Command::Input(Input::Member(node, _)) => members.insert(node),
                Command::Input(Input::Placement(id, _)) => placements.insert(id),
                Command::Input(Input::Group(key, _)) => groups.insert(key),
                _ => continue,
            };
        }
        let removals = self.election.snapshot().filter_map(|input| match input {
            Input::Member(node, _) if !members.contains(&node) => Some(Input::Member(node, None)),
            Input::Placement(id, _) if !placements.contains(&id) => {
                Some(Input::Placement(id, None))
            }
            Input::Group(key, _) if !groups.contains(&key) => Some(Input::Group(key, None)),
            _ => None,
        });
        self.handle_commands(removals.map(Command::Input).collect(), now);
    }

    pub(super) fn handle_network(&mut self, mut network: Network, now: Instant) {
        self.neighbor.set_links(&mut network.links);
        self.responder.handle_network(&network);
        self.links.clone_from(&network.links);
        self.gateways.clone_from(&network.gateways);
        self.default_paths.clone_from(&network.default_paths);
        self.filters.handle_network(&network);
        self.filters.review(now);
        self.election.handle_network(network, now);
        self.report_links();
    }

    fn report_links(&mut self) {
        let usable = self.election.links();
        let dark = self.links.iter().filter(|link| !usable.contains(link));
        let described = usable.iter().map(|link| layer2::Link {
            name: link.name.clone(),
            mac: layer2::Mac(link.mac.0),
            subnets: link.subnets().collect(),
            no_arp: !link.broadcast,
            no_ndp: link.link_local().is_none(),
            reverse_path: self.filters.on(&link.name),
        });
        self.reports
            .push(Report::Links(described.collect(), dark.map(|it| it.name.clone()).collect()));
    }

    /// Reads all the sockets, and is ready if any had something.
    pub(super) fn poll_sockets(&mut self, context: &mut Context<'_>) -> Poll<()> {
        let Self { election, responder, .. } = self;
        let (now, mut poll) = (Instant::now(), Poll::Pending);
        if self.mesh.poll_readable(context).is_ready() {
            self.mesh.receive(election, now);
            poll = Poll::Ready(());
        }
        for _ in 0..ECHOES_PER_TURN {
            let Poll::Ready(source) = self.echo.poll_reply(context) else { break };
            election.handle_answer(Answer::Echo(source), now);
            poll = Poll::Ready(());
        }
        while let Poll::Ready(answer) = self.knocks.poll_answer(context) {
            election.handle_answer(answer, now);
            poll = Poll::Ready(());
        }
        if self.neighbor.poll_readable(context).is_ready() {
            self.neighbor.receive(|link, frame| {
                let sender = match frame.assertion {
                    Some((_, mac)) if election.may_be_successor(mac, now) => Sender::Successor,
                    Some((_, mac)) if election.member_with(mac, now).is_some() => Sender::Node,
                    _ => Sender::Stranger,
                };
                if let Some((address, mac)) = frame.announcement() {
                    election.handle_announcement(address, mac, now);
                }
                if let Some((address, mac)) = frame.asker()
                    && election.member_with(mac, now).is_none()
                {
                    election.handle_client(link, address);
                }
                responder.handle_frame(link, frame, sender, now);
            });
            poll = Poll::Ready(());
        }
        poll
    }

    /// Does what is due. Returns when to come back, or `None` to end.
    pub(super) fn advance(&mut self, now: Instant) -> Option<Instant> {
        let is_review_due = now >= self.next_review;
        if is_review_due {
            self.next_review = now + REVIEW_INTERVAL;
            self.listen();
            if self.filters.review(now) {
                self.report_links();
            }
        }
        self.take_responder_events(now);
        self.election.handle_timeout(now);
        if self.next_filter.1 && now >= self.next_filter.0 {
            // The work is in proportion to the addresses, so its pace is too.
            let pause = FILTER_PAUSE_PER_ADDRESS * self.election.addresses().len() as u32;
            self.next_filter = (now + pause, false);
            self.neighbor.set_addresses(self.election.addresses());
        }
        let mut has_news = is_review_due || !self.summary.has_joined;
        while let Some(event) = self.election.poll_event() {
            has_news |= matches!(event, mesh::Event::Judged { .. });
            self.act(event, now);
        }
        self.mesh.transmit(&mut self.election, now);
        self.responder.handle_muting(!self.election.may_announce(now));
        self.responder.handle_timeout(now);
        let has_more = self.neighbor.transmit(&mut self.responder);
        self.take_responder_events(now);
        if has_news && mem::replace(&mut self.summary, self.election.summary(now)) != self.summary {
            self.reports.push(Report::Summary(self.summary.clone()));
        }
        if has_news && self.summary.has_joined {
            self.tell_surroundings();
        }
        if let Some(store) = &mut self.store {
            store.update(&self.setup, &self.election, mem::take(&mut self.was_told), now);
        }
        if self.exit_by.is_some_and(|end| now >= end || self.election.may_exit()) {
            return None;
        }
        let deadlines = [
            self.election.poll_timeout(),
            self.responder.poll_timeout(),
            self.store.as_ref().and_then(Store::due),
            self.next_filter.1.then_some(self.next_filter.0),
            has_more.then_some(now),
            self.exit_by,
        ];
        // A review that is due waits for the next heartbeat, which saves a wake-up.
        Some(deadlines.into_iter().flatten().fold(now + REVIEW_INTERVAL, Instant::min))
    }

    pub(super) fn take_reports(&mut self) -> Vec<Report> {
        mem::take(&mut self.reports)
    }

    fn tell_surroundings(&self) {
        let peers = self.election.heard().map(|(member, links, health)| Peer {
            name: member.name.clone(),
            address: member.address,
            links: links.into(),
            is_down: matches!(health, Health::Down { .. }),
            is_first_release: self.election.is_first_release(NodeId::of(&member.name)),
        });
        let new = Some(Surroundings {
            links: self.links.clone(),
            gateways: self.gateways.clone(),
            default_paths: self.default_paths.clone(),
            peers: peers.collect(),
            lacks_a_peer: self.election.awaits_a_speaker(),
        });
        self.surroundings.send_if_modified(|known| mem::replace(known, new) != *known);
    }

    fn listen(&mut self) {
        let fault = self.mesh.listen().err().map(|error| {
            format!(
                "cannot listen on UDP port {}: {error}; stop what uses it, such as MetalLB's \
                 speaker, or set METALLB_ML_BIND_PORT and METALLB_ML_BIND_ADDR",
                self.port
            )
        });
        if fault != self.port_fault {
            self.port_fault.clone_from(&fault);
            self.reports.push(Report::PortFault(fault));
        }
    }

    fn act(&mut self, event: mesh::Event, now: Instant) {
        match event {
            mesh::Event::Gained { address, claim, links } => {
                self.set_role(address, Some(Role::Holder(links)), now);
                if claim.provisional > 0 {
                    self.responder.handle_doubt(address);
                }
            }
            mesh::Event::StandingIn { address, links } => {
                self.set_role(address, Some(Role::StandIn(links)), now)
            }
            mesh::Event::Lost(address) => self.set_role(address, None, now),
            mesh::Event::Contested(address) => self.responder.handle_contest(address, now),
            mesh::Event::Decided(group, outcome) => {
                self.reports.push(Report::Outcome(group, outcome))
            }
            mesh::Event::Probe(Probe::Echo { address, link }) => self.echo.send(address, link),
            mesh::Event::Probe(Probe::Neighbor { address, link, mac }) => {
                self.responder.handle_solicitation(address, link, mac, now);
            }
            mesh::Event::Probe(Probe::Link { address, link, mac }) => {
                self.responder.handle_link_check(address, link, mac, now);
            }
            mesh::Event::LinksChanged => self.report_links(),
            mesh::Event::Probe(Probe::Supervisor(node, at)) => self.knocks.start(node, at),
            mesh::Event::Dead(nodes) => self.reports.push(Report::Dead(nodes)),
            mesh::Event::Probe(Probe::Arbiter) => self.reports.push(Report::ProbeApi),
            mesh::Event::Judged { node, health, is_known } => log_health(&node, health, is_known),
        }
    }

    fn set_role(&mut self, address: IpAddr, role: Option<Role>, now: Instant) {
        let old = self.responder.handle_role(address, role.clone(), now);
        self.neighbor.replace_role(address, old.as_ref(), role.as_ref());
    }

    fn conflict(&self, address: IpAddr, mac: Mac, now: Instant) -> Conflict {
        let node = self.election.member_with(mac, now).map(|member| &member.name);
        // The nodes of a cluster have one kind of proxy, with one configuration.
        let is_lax_ipvs = || {
            address.is_ipv4() && interface_index(IPVS_LINK).is_some() && !sysctl::has_strict_arp()
        };
        let cause = node.map(|node| {
            let mut peers = self.election.heard();
            match peers.any(|(peer, _, health)| peer.name == *node && health == Health::Up) {
                false => ConflictCause::Unheard,
                true if is_lax_ipvs() => ConflictCause::Ipvs,
                true => ConflictCause::NotItsSpeaker,
            }
        });
        Conflict { address, mac: layer2::Mac(mac.0), node: node.map(ToString::to_string), cause }
    }

    fn take_responder_events(&mut self, now: Instant) {
        while let Some(event) = self.responder.poll_event() {
            match event {
                neighbor::Event::Resolved(address, mac) => {
                    self.election.handle_answer(Answer::Neighbor(address, mac), now);
                }
                neighbor::Event::LinkChecked(link, address, mac) => {
                    self.election.handle_answer(Answer::Link { address, link, mac }, now);
                }
                neighbor::Event::ConflictBegan(address, mac) => {
                    self.reports.push(Report::ConflictBegan(self.conflict(address, mac, now)));
                }
                neighbor::Event::ConflictEnded(address) => {
                    self.reports.push(Report::ConflictEnded(address))
                }
                neighbor::Event::Unheeded(address) => self.election.handle_failed_stand_in(address),
            }
        }
    }
}

fn log_health(node: &str, health: Health, is_known: bool) {
    match health {
        Health::Up => info!(node, "hearing a speaker"),
        _ if !is_known => debug!(node, ?health, "a node has no speaker to be heard"),
        Health::Away => info!(node, "a speaker is away; its node answers, and keeps its addresses"),
        Health::Down { witnessed } => {
            warn!(node, witnessed, "a node is down, or its speaker has left")
        }
    }
}

/// Where kube-proxy puts the Services' addresses in IPVS mode.
const IPVS_LINK: &str = "kube-ipvs0";
const REVIEW_INTERVAL: Duration = Duration::from_secs(1);
const ECHOES_PER_TURN: usize = 128;
const FILTER_PAUSE_PER_ADDRESS: Duration = Duration::from_micros(10);
const LONGEST_DEPARTURE: Duration = Duration::from_millis(1500);
