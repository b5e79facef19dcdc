//! What a member tells the election, and what it makes of the election's events.
//!
//! Only the first address is elected, and the other goes with it (P3). In one group, a node that has
//! both subnets would outrank a healthy one that lacks the second (G1).

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use lodestone_host::{Mac, links_for};
use lodestone_mesh::{
    Election, Event, Group, Health, Input, Member, Placement, PlacementId, Probe, Process,
    Settings, Terms,
};
use lodestone_neighbor::Role;

use super::absent_holder::AbsentHolder;
use super::{Action, Node};
use crate::roster::id;

/// One stay of a member in the election.
pub(super) struct Membership {
    pub since: Instant,
    /// The other members, as the election was last told them.
    told: BTreeMap<IpAddr, Presence>,
    /// What the election has made of this node.
    role: Option<Role>,
    pub absent_holder: Option<AbsentHolder>,
}

/// What shows that a member's process runs, beside the election's own messages.
#[derive(Clone, Copy, PartialEq)]
enum Presence {
    None,
    /// Some member hears its beacons. So its claims stand, though this node may not hear it (G4).
    Beacons,
    /// It answers for the address, so its hold does not end (V6).
    Lease,
}

impl Membership {
    /// The holder, if it is not heard and still has the address.
    pub(super) fn leaseholder(&self) -> Option<IpAddr> {
        self.absent_holder.as_ref().filter(|it| it.has_address()).map(|it| it.member)
    }
}

pub(super) fn election(own: IpAddr, now: Instant) -> Election {
    Election::new(id(own), SETTINGS, now, now)
}

impl Node {
    pub(super) fn join(&mut self, now: Instant) {
        self.election = election(self.own, now);
        self.membership =
            Some(Membership { since: now, told: BTreeMap::new(), role: None, absent_holder: None });
        let group = Group {
            addresses: [self.cluster()].into(),
            placement: PLACEMENT,
            hosts: None,
            draining: [].into(),
            is_movable: false,
        };
        let inputs = [
            member(self.own, Some(Presence::Beacons)),
            placement([self.own].iter()),
            Input::Group(group.key(), Some(group)),
            Input::Fitness(self.health.fitness()),
        ];
        inputs.into_iter().for_each(|input| self.election.handle_input(input, now));
        self.election.handle_network(self.network.clone(), now);
    }

    pub(super) fn run_election(&mut self, now: Instant) {
        let Some(mut membership) = self.membership.take() else { return };
        self.follow_absent_holder(&mut membership.absent_holder, now);
        self.tell_members(&mut membership, now);
        self.election.handle_timeout(now);
        while let Some(event) = self.election.poll_event() {
            self.act(event, &mut membership, now);
        }
        self.set_roles(membership.role.as_ref(), now);
        self.membership = Some(membership);
        if self.election.holder(self.cluster()).is_some_and(|holder| holder != id(self.own)) {
            for address in self.free() {
                self.tenure.handle_other_holder(address, self.link().map(|link| link.index));
            }
        }
    }

    /// `mac` says that it has the first address. That may be a successor whose claim cannot arrive.
    pub(super) fn take_assertion(&mut self, mac: Mac, now: Instant) {
        let Some(Membership { absent_holder: Some(holder), .. }) = &mut self.membership else {
            return;
        };
        let knows_its_macs =
            self.election.heard().any(|(it, ..)| it.address == Some(holder.member));
        if !knows_its_macs || self.election.member_with(mac, now).is_some() {
            holder.handle_answer();
            self.roster.handle_sign_of_life(holder.member, now);
        }
    }

    fn follow_absent_holder(&mut self, absent: &mut Option<AbsentHolder>, now: Instant) {
        let away = self
            .election
            .holder(self.cluster())
            .filter(|&it| self.election.health(it) == Some(Health::Away));
        let member = away.and_then(|holder| self.election.member(holder)?.address);
        if absent.as_ref().map(|it| it.member) != member {
            *absent = member.map(|member| AbsentHolder::new(member, now));
        }
        let Some(holder) = absent else { return };
        if holder.poll_probe(now) {
            self.probe(self.cluster(), now);
            if !holder.has_address() {
                self.election.handle_failed_stand_in(self.cluster());
            }
        }
    }

    fn tell_members(&mut self, membership: &mut Membership, now: Instant) {
        let members = BTreeMap::from_iter(self.roster.members(now).map(|(member, is_heard)| {
            let presence = match is_heard {
                _ if membership.leaseholder() == Some(member) => Presence::Lease,
                true => Presence::Beacons,
                false => Presence::None,
            };
            (member, presence)
        }));
        if members == membership.told {
            return;
        }
        for &address in membership.told.keys().chain(members.keys()) {
            self.election.handle_input(member(address, members.get(&address).copied()), now);
        }
        self.election.handle_input(placement(members.keys().chain([&self.own])), now);
        membership.told = members;
    }

    fn act(&mut self, event: Event, membership: &mut Membership, now: Instant) {
        match event {
            Event::Gained { claim, links, .. } => {
                // Each new claim is announced afresh.
                self.roles.clear();
                self.set_roles(Some(membership.role.insert(Role::Holder(links))), now);
                if claim.provisional > 0 {
                    self.free().into_iter().for_each(|it| self.responder.handle_doubt(it));
                }
            }
            Event::StandingIn { links, .. } => membership.role = Some(Role::StandIn(links)),
            Event::Lost(_) => membership.role = None,
            // The kernel of a member that was out of touch may have answered for the addresses (P7).
            Event::Contested(_) | Event::Judged { health: Health::Up, .. } => {
                self.free().into_iter().for_each(|it| self.responder.handle_contest(it, now));
            }
            Event::Probe(Probe::Echo { address, link }) => {
                self.actions.push_back(Action::Echo(address, link));
            }
            Event::Probe(Probe::Neighbor { address, link, mac }) => {
                self.responder.handle_solicitation(address, link, mac, now);
            }
            Event::Probe(Probe::Link { address, link, mac }) => {
                self.responder.handle_link_check(address, link, mac, now);
            }
            Event::Probe(Probe::Supervisor(..) | Probe::Arbiter)
            | Event::Judged { .. }
            | Event::Decided(..)
            | Event::Dead(_)
            | Event::LinksChanged => {}
        }
    }

    /// Gives each free address the role that follows from the `elected` one.
    pub(super) fn set_roles(&mut self, elected: Option<&Role>, now: Instant) {
        for address in self.free() {
            let links =
                Box::from_iter(links_for(&self.network.links, &[], address).map(|it| it.index));
            let role = match elected {
                Some(Role::Holder(_)) if !links.is_empty() => Some(Role::Holder(links)),
                // Only the holder may answer for the first, since that shows that it has it.
                Some(Role::StandIn(_)) if address != self.cluster() => elected.cloned(),
                _ => None,
            };
            if self.roles.insert(address, role.clone()).as_ref() == Some(&role) {
                continue;
            }
            match &role {
                Some(Role::Holder(links)) => self.tenure.hold(address, links.first().copied(), now),
                Some(Role::StandIn(_)) | None => self.tenure.let_go(address),
            }
            let old = self.responder.handle_role(address, role.clone(), now);
            self.actions.push_back(Action::ChangeRole(address, old, role));
        }
    }
}

fn member(address: IpAddr, presence: Option<Presence>) -> Input {
    let member = presence.map(|presence| Member {
        name: address.to_string().into(),
        address: Some(address),
        supervisor: None,
        ready: presence != Presence::None,
        cordoned: false,
        process: if presence == Presence::Lease { Process::Ready } else { Process::Absent },
    });
    Input::Member(id(address), member)
}

fn placement<'a>(members: impl Iterator<Item = &'a IpAddr>) -> Input {
    let placement = Placement::from_iter(members.map(|&member| (id(member), Terms::default())));
    Input::Placement(PLACEMENT, Some(Arc::new(placement)))
}

const PLACEMENT: PlacementId = PlacementId(0);
const SETTINGS: Settings = Settings {
    failure_timeout: Duration::from_millis(300),
    // Longer than a sync, so that members which start together wait for each other (G3).
    hold_time: Duration::from_secs(5),
    failback: false,
};
