//! One member, for as long as its interface is up.

mod absent_holder;
mod electing;
mod report;
mod tenure;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::net::IpAddr;
use std::time::{Duration, Instant};

use lodestone_host::connections::Connection;
use lodestone_host::{Lease, Link, Mac, Network, links_for};
use lodestone_mesh::{Answer, Election, Input};
use lodestone_neighbor::packet::Frame;
use lodestone_neighbor::{self as neighbor, Responder, Role, Sender, Traffic};

use self::electing::{Membership, election};
use self::tenure::Tenure;
use crate::connections::Connections;
use crate::health::{Failure, Health};
use crate::packet::{Beacon, Message};
use crate::probing::Probing;
use crate::roster::{BEACON_PERIOD, Roster};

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
    /// It has no members, and does not run, until there is a [`Self::membership`].
    pub election: Election,
    /// It begins once the first address is free.
    membership: Option<Membership>,
    /// What the responder was last told of each address.
    roles: BTreeMap<IpAddr, Option<Role>>,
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
    /// Tickles the clients that this node has served at an address.
    TickleAt(IpAddr),
    /// Resets the connections that this node has served at an address.
    ResetAt(IpAddr),
    /// Resets this node's own connections to the address at another holder.
    ResetTo(IpAddr),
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
            membership: None,
            roles: BTreeMap::new(),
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
        if self.membership.is_some() {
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
        if self.membership.is_some() && self.health.fitness() != before {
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
            if address == self.cluster() {
                self.take_assertion(mac, now);
            }
            if self.network.gateways.iter().any(|gateway| gateway.address == address) {
                self.probing.handle_witness(now);
            }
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
        let probed = self.probing.handle_timeout(now);
        for gateway in self.network.gateways.iter().filter(|_| !probed.is_empty()) {
            self.responder.handle_solicitation(gateway.address, gateway.link, None, now);
        }
        for address in probed {
            if !self.probe(address, now) {
                self.probing.handle_no_link(address);
            }
        }
        if self.membership.is_none() && self.probing.is_free(self.cluster()) {
            self.join(now);
            self.next_beacon = now;
        }
        self.take_responder_events(now);
        self.run_election(now);
        if now >= self.next_beacon {
            self.roster.expire(now);
            self.send_beacons(now);
        }
        self.responder.handle_muting(self.membership.is_some() && !self.election.may_announce(now));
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
        let membership = self.membership.as_ref();
        let deadlines = [
            self.probing.poll_timeout(),
            membership.and(self.election.poll_timeout()),
            membership.and_then(|it| it.absent_holder.as_ref()).map(|it| it.poll_timeout()),
            self.responder.poll_timeout(),
            self.tenure.poll_timeout(),
            self.connections.poll_timeout(),
        ];
        deadlines.into_iter().flatten().fold(self.next_beacon, Instant::min)
    }

    /// Whether it has yet to find some address free.
    pub(crate) fn is_probing(&self) -> bool {
        self.probing.poll_timeout().is_some()
    }

    pub(crate) fn may_exit(&self) -> bool {
        self.election.may_exit()
    }

    /// The interface on which the members meet.
    pub(crate) fn link(&self) -> Option<&Link> {
        self.network.links.iter().find(|link| link.is_on_subnet_of(self.own))
    }

    /// The first address, which names the cluster.
    fn cluster(&self) -> IpAddr {
        self.settings.addresses[0]
    }

    fn seniority(&self, now: Instant) -> Option<Duration> {
        self.membership.as_ref().map(|membership| now - membership.since)
    }

    fn take_beacon(&mut self, beacon: Beacon, now: Instant) {
        // This node took the address while its port at the switch was still closed. Its claim could
        // tie with the rightful one, so it forgets that claim before anyone hears of it (P6).
        let is_junior = self.seniority(now).is_some_and(|own| beacon.seniority > Some(own));
        if is_junior && !self.roster.has_had_members() {
            (self.election, self.membership) = (election(self.own, now), None);
            self.tenure.end_all();
            self.set_roles(None, now);
        }
        // A member that does not hear this node would never tell it who holds the address.
        if beacon.hears.contains(&self.own) {
            self.probing.handle_free(&beacon.free);
        }
        for member in self.roster.handle_beacon(self.own, beacon, now) {
            self.actions.push_back(Action::Send(member, self.beacon(now)));
        }
    }

    /// Returns whether there is a link to ask on.
    fn probe(&mut self, address: IpAddr, now: Instant) -> bool {
        let links = links_for(&self.network.links, &[], address);
        links.map(|link| self.responder.handle_probe(address, link.index, now)).count() > 0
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
                // A holder that does not answer is found sooner by probes.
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
        let heard = self.roster.beacons(now).map(|beacon| beacon.member);
        Message::Beacon(Beacon {
            member: self.own,
            host_name: self.settings.host_name.clone(),
            free: self.free(),
            seniority: self.seniority(now),
            hears: heard
                .chain(self.membership.as_ref().and_then(Membership::leaseholder))
                .collect(),
        })
    }

    fn free(&self) -> Vec<IpAddr> {
        self.settings.addresses.iter().copied().filter(|&it| self.probing.is_free(it)).collect()
    }
}
