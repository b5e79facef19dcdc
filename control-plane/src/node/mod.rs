//! One member, for as long as its interface is up.

mod report;
mod tenure;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::net::IpAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use lodestone_host::connections::Connection;
use lodestone_host::{Lease, Link, Mac, Network};
use lodestone_mesh::{
    self as mesh, Answer, Election, Group, Input, Placement, PlacementId, Probe, Terms,
};
use lodestone_neighbor::packet::Frame;
use lodestone_neighbor::{self as neighbor, Responder, Role, Sender, Traffic};

use self::tenure::Tenure;
use crate::connections::Connections;
use crate::health::{Failure, Health};
use crate::packet::{Beacon, Message};
use crate::probing::Probing;
use crate::roster::{self, BEACON_PERIOD, Roster};

/// Pure: packets, frames and the time go in, and actions come out.
///
/// After any `handle_` methods, call [`Self::handle_timeout`]. Then drain [`Self::poll_action`] and
/// what the election and the responder have to transmit, and call it again by [`Self::poll_timeout`].
pub(crate) struct Node {
    settings: Settings,
    own: IpAddr,
    network: Network,
    roster: Roster,
    probing: Probing,
    health: Health,
    /// It has no members, and does not run, until [`Self::joined`].
    pub election: Election,
    /// When this node entered the election, which it does once the first address is free.
    joined: Option<Instant>,
    /// The members and the addresses that the election has been told.
    told: (BTreeMap<IpAddr, bool>, Vec<IpAddr>),
    pub responder: Responder,
    /// The hosts that answer for an address beside this node.
    rivals: BTreeMap<IpAddr, Mac>,
    tenure: Tenure,
    connections: Connections,
    next_beacon: Instant,
    actions: VecDeque<Action>,
}

#[derive(Clone)]
pub(crate) struct Settings {
    /// Not empty. The first names the cluster.
    pub addresses: Vec<IpAddr>,
    pub peers: Vec<IpAddr>,
    pub host_name: String,
}

#[derive(Debug, PartialEq)]
pub(crate) enum Action {
    Send(IpAddr, Message),
    Multicast(Message),
    Echo(IpAddr, Option<u32>),
    Tickle(Connection),
    /// The responder's role for an address was the first, and is the second.
    ChangeRole(IpAddr, Option<Role>, Option<Role>),
    Kernel(Request),
}

/// Work that may wait long for the kernel.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Request {
    Renew(Lease),
    End(Lease),
    /// Resets this node's connections at an address.
    Reset(IpAddr),
    /// Answer with [`Node::handle_connections`].
    ListConnections,
}

impl Node {
    /// `own` is this node's address on the subnet of the first address.
    pub(crate) fn new(settings: Settings, own: IpAddr, seed: u64, now: Instant) -> Self {
        Self {
            own,
            network: Network::default(),
            roster: Roster::default(),
            probing: Probing::new(&settings.addresses, now),
            health: Health::default(),
            election: election(own, now),
            joined: None,
            told: Default::default(),
            responder: Responder::new(neighbor::Settings::default(), Traffic::default(), seed, now),
            rivals: BTreeMap::new(),
            tenure: Tenure::default(),
            connections: Connections::default(),
            next_beacon: now,
            actions: VecDeque::new(),
            settings,
        }
    }

    /// `network` has only the links on the addresses' subnets. `foreign` are the addresses that
    /// something else has put on this node.
    pub(crate) fn handle_network(&mut self, network: Network, foreign: &[IpAddr], now: Instant) {
        self.probing.handle_local(foreign);
        self.tenure.handle_local(&network.local_addresses, now);
        self.responder.handle_network(&network);
        if self.joined.is_some() {
            self.election.handle_network(network.clone(), now);
        }
        self.network = network;
    }

    pub(crate) fn handle_check(
        &mut self,
        began: Instant,
        result: Result<(), Failure>,
        now: Instant,
    ) {
        let before = self.health.fitness();
        self.health.handle_check(began, result, now);
        if self.joined.is_some() && self.health.fitness() != before {
            self.election.handle_input(Input::Fitness(self.health.fitness()), now);
        }
    }

    pub(crate) fn handle_message(&mut self, message: Message, now: Instant) {
        match message {
            Message::Beacon(beacon) if beacon.member == self.own => {}
            Message::Beacon(beacon) => self.take_beacon(beacon, now),
            Message::Connections(mut ends) => {
                ends.retain(|(local, _)| self.settings.addresses.contains(&local.ip()));
                self.connections.handle_told(ends, now);
            }
        }
    }

    pub(crate) fn handle_other_key(&mut self, source: IpAddr, now: Instant) {
        self.roster.handle_other_key(source, now);
    }

    pub(crate) fn handle_frame(&mut self, link: u32, mut frame: Frame, now: Instant) {
        let is_own = |mac| self.network.links.iter().any(|link| link.mac == mac);
        if let Some((address, mac)) = frame.assertion.filter(|&(_, mac)| !is_own(mac)) {
            self.probing.handle_answer(address, mac);
        }
        if let Some((address, mac)) = frame.announcement() {
            self.election.handle_announcement(address, mac, now);
        }
        let sender = match frame.assertion {
            Some((_, mac)) if self.election.may_be_successor(mac, now) => Sender::Successor,
            Some((_, mac)) if self.election.member_with(mac, now).is_some() => Sender::Node,
            _ => Sender::Stranger,
        };
        // The holder's kernel answers ARP itself.
        frame.question.take_if(|question| question.target.is_ipv4());
        self.responder.handle_frame(link, frame, sender, now);
    }

    pub(crate) fn handle_connections(&mut self, list: Vec<Connection>, now: Instant) {
        let members = Vec::from_iter(self.roster.beacons(now).map(|beacon| beacon.member));
        for message in self.connections.handle_list(list, now) {
            self.actions.extend(members.iter().map(|&to| Action::Send(to, message.clone())));
        }
    }

    /// Asks the others to take over. Go on until [`Self::may_exit`].
    pub(crate) fn handle_departure(&mut self, now: Instant) {
        self.election.handle_departure(false, now);
    }

    /// Lets go, whether or not there is a successor. Only the actions are left to drain.
    pub(crate) fn handle_exit(&mut self) {
        self.tenure.end_all();
    }

    pub(crate) fn handle_timeout(&mut self, now: Instant) {
        for address in self.probing.handle_timeout(now) {
            for link in lodestone_host::links_for(&self.network.links, &[], address) {
                self.responder.handle_probe(address, link.index, now);
            }
        }
        if now >= self.next_beacon {
            for member in self.roster.expire(now) {
                self.told.0.remove(&member);
                self.election.handle_input(Input::Member(roster::id(member), None), now);
            }
        }
        if self.joined.is_none() && self.probing.is_free(self.settings.addresses[0]) {
            self.join(now);
        }
        if self.joined.is_some() {
            self.run_election(now);
        }
        if now >= self.next_beacon {
            self.send_beacons(now);
        }
        self.responder.handle_muting(self.joined.is_some() && !self.election.may_announce(now));
        self.responder.handle_timeout(now);
        self.take_responder_events(now);
        self.tenure.handle_timeout(now);
        self.connections.set_holding(self.tenure.is_holder(), now);
        if self.connections.poll_list(now) && self.roster.beacons(now).next().is_some() {
            self.actions.push_back(Action::Kernel(Request::ListConnections));
        }
        self.actions.extend(self.connections.poll_tickles(now).into_iter().map(Action::Tickle));
    }

    pub(crate) fn poll_action(&mut self) -> Option<Action> {
        self.tenure.poll_request().map(Action::Kernel).or_else(|| self.actions.pop_front())
    }

    pub(crate) fn poll_timeout(&self) -> Instant {
        let deadlines = [
            self.probing.poll_timeout(),
            self.joined.and(self.election.poll_timeout()),
            self.responder.poll_timeout(),
            self.tenure.poll_timeout(),
            self.connections.poll_timeout(),
        ];
        deadlines.into_iter().flatten().fold(self.next_beacon, Instant::min)
    }

    pub(crate) fn may_exit(&self) -> bool {
        self.election.may_exit()
    }

    /// The interface on which the members meet.
    pub(crate) fn link(&self) -> Option<&Link> {
        self.network.links.iter().find(|link| link.is_on_subnet_of(self.own))
    }

    fn take_beacon(&mut self, beacon: Beacon, now: Instant) {
        // It took the address while its port at the switch was still closed. Its claim could tie
        // with the rightful one, so it forgets that claim before anyone hears of it.
        let is_junior = self.joined.is_some_and(|joined| beacon.seniority > Some(now - joined));
        if is_junior && !self.roster.has_had_members() {
            (self.election, self.joined, self.told) =
                (election(self.own, now), None, Default::default());
            for address in self.settings.addresses.clone() {
                self.set_role(address, None, now);
            }
        }
        self.probing.handle_free(&beacon.free);
        for member in self.roster.handle_beacon(self.own, beacon, now) {
            self.actions.push_back(Action::Send(member, self.beacon(now)));
        }
    }

    fn join(&mut self, now: Instant) {
        (self.election, self.joined, self.next_beacon) = (election(self.own, now), Some(now), now);
        let own = Input::Member(roster::id(self.own), Some(roster::member(self.own, true)));
        self.election.handle_input(own, now);
        self.election.handle_input(Input::Fitness(self.health.fitness()), now);
        self.election.handle_network(self.network.clone(), now);
    }

    fn run_election(&mut self, now: Instant) {
        self.inform_election(now);
        self.take_responder_events(now);
        self.election.handle_timeout(now);
        while let Some(event) = self.election.poll_event() {
            self.act(event, now);
        }
        for &address in &self.told.1 {
            if self.election.holder(address).is_some_and(|holder| holder != roster::id(self.own)) {
                self.tenure.handle_other_holder(address, self.link().map(|link| link.index));
            }
        }
    }

    fn inform_election(&mut self, now: Instant) {
        let told = (self.roster.members(now).collect(), self.free());
        if told == self.told {
            return;
        }
        self.told = told;
        let (members, addresses) = &self.told;
        let ids = members.keys().chain([&self.own]).map(|&member| roster::id(member));
        let placement = Placement::from_iter(ids.map(|id| (id, Terms::default())));
        let group = Group {
            addresses: addresses.as_slice().into(),
            placement: PlacementId(0),
            hosts: None,
            draining: [].into(),
            is_movable: false,
        };
        let members = members.iter().map(|(&address, &is_heard)| {
            Input::Member(roster::id(address), Some(roster::member(address, is_heard)))
        });
        let rest = [
            Input::Placement(group.placement, Some(Arc::new(placement))),
            Input::Group(group.key(), Some(group)),
        ];
        members.chain(rest).for_each(|input| self.election.handle_input(input, now));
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
                self.set_role(address, Some(Role::StandIn(links)), now);
            }
            mesh::Event::Lost(address) => self.set_role(address, None, now),
            mesh::Event::Contested(address) => self.responder.handle_contest(address, now),
            // Its kernel may have answered for the address until now.
            mesh::Event::Judged { health: mesh::Health::Up, .. } => {
                self.told.1.iter().for_each(|&address| self.responder.handle_contest(address, now));
            }
            mesh::Event::Probe(Probe::Echo { address, link }) => {
                self.actions.push_back(Action::Echo(address, link));
            }
            mesh::Event::Probe(Probe::Neighbor { address, link, mac }) => {
                self.responder.handle_solicitation(address, link, mac, now);
            }
            mesh::Event::Probe(Probe::Link { address, link, mac }) => {
                self.responder.handle_link_check(address, link, mac, now);
            }
            mesh::Event::Probe(Probe::Supervisor(..) | Probe::Arbiter)
            | mesh::Event::Judged { .. }
            | mesh::Event::Decided(..)
            | mesh::Event::Dead(_)
            | mesh::Event::LinksChanged => {}
        }
    }

    fn set_role(&mut self, address: IpAddr, role: Option<Role>, now: Instant) {
        match &role {
            Some(Role::Holder(links)) => self.tenure.hold(address, links.first().copied(), now),
            Some(Role::StandIn(_)) | None => self.tenure.let_go(address),
        }
        let old = self.responder.handle_role(address, role.clone(), now);
        self.actions.push_back(Action::ChangeRole(address, old, role));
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
                    _ = self.rivals.insert(address, mac)
                }
                neighbor::Event::ConflictEnded(address) => _ = self.rivals.remove(&address),
                // The hold ends sooner than this can be found.
                neighbor::Event::Unheeded(_) => {}
            }
        }
    }

    fn send_beacons(&mut self, now: Instant) {
        self.next_beacon = now + BEACON_PERIOD;
        let members = self.roster.members(now).map(|(member, _)| member);
        let mut known = BTreeSet::from_iter(members.chain(self.settings.peers.iter().copied()));
        known.remove(&self.own);
        let beacon = self.beacon(now);
        self.actions.extend(known.into_iter().map(|to| Action::Send(to, beacon.clone())));
        self.actions.push_back(Action::Multicast(beacon));
    }

    fn beacon(&self, now: Instant) -> Message {
        Message::Beacon(Beacon {
            member: self.own,
            host_name: self.settings.host_name.clone(),
            free: self.free(),
            seniority: self.joined.map(|joined| now - joined),
            hears: self.roster.beacons(now).map(|beacon| beacon.member).collect(),
        })
    }

    fn free(&self) -> Vec<IpAddr> {
        self.settings.addresses.iter().copied().filter(|&it| self.probing.is_free(it)).collect()
    }
}

fn election(own: IpAddr, now: Instant) -> Election {
    Election::new(roster::id(own), ELECTION, now, now)
}

/// The hold ends well within a lease's lifetime, so a killed holder's address is never missed.
const ELECTION: mesh::Settings = mesh::Settings {
    failure_timeout: Duration::from_millis(300),
    hold_time: Duration::from_secs(1),
    failback: false,
};
