//! What a member says of itself and of the others.

use std::net::IpAddr;
use std::time::{Duration, Instant};

use lodestone_mesh::{Fitness, Health};

use super::Node;
use crate::probing::Occupant;
use crate::roster;
use crate::status::{Member, Problem, Reason, State, Status};

impl Node {
    pub(crate) fn status(&self, now: Instant) -> Status {
        let local = Member {
            name: Some(self.settings.host_name.clone()),
            address: self.own,
            state: if self.membership.is_some() { State::Up } else { State::Waiting },
            healthy: Some(self.health.fitness() == Fitness::Fit),
        };
        let others = self.roster.members(now).map(|(address, _)| self.describe(address, now));
        let mut members = Vec::from_iter(others.chain([local]));
        members.sort_by_key(|member| member.address);
        let holder = self.election.holder(self.cluster());
        Status {
            addresses: self.settings.addresses.clone(),
            holder: members.iter().map(|it| it.address).find(|&it| Some(roster::id(it)) == holder),
            held_here: self.tenure.addresses().collect(),
            problems: self.problems(&members),
            members,
        }
    }

    fn describe(&self, address: IpAddr, now: Instant) -> Member {
        let mut heard = self.election.heard();
        let up = heard.find(|(it, _, health)| it.address == Some(address) && *health == Health::Up);
        let beacon = self.roster.beacons(now).find(|beacon| beacon.member == address);
        let is_new = |seniority| seniority < MEETING;
        let state = match (up, beacon.map(|beacon| beacon.seniority)) {
            (Some(_), _) => State::Up,
            (None, Some(seniority)) if seniority.is_none_or(is_new) => State::Waiting,
            (None, Some(_)) if self.seniority(now).is_none_or(is_new) => State::Up,
            (None, None) if self.roster.is_new(address, now) => State::Waiting,
            (None, _) => State::Down,
        };
        Member {
            name: self.roster.host_name(address).map(String::from),
            address,
            state,
            healthy: up.map(|(member, ..)| self.election.summary(now).fit.contains(&member.name)),
        }
    }

    fn problems(&self, members: &[Member]) -> Vec<Problem> {
        let occupants = self.probing.occupants().map(|(address, occupant)| match occupant {
            Occupant::Host(mac) => format!(
                "{address} is not taken, because the host with the MAC {mac} answers for it; stop \
                 that host or choose another address. If it is a member, open the UDP port between \
                 the members, and list them with --peer"
            ),
            Occupant::Local => format!(
                "{address} is not taken, because something else has put it on this node; stop that, \
                 and remove the address with `ip address delete`"
            ),
        });
        let rivals = self.rivals.iter().map(|(address, mac)| {
            format!("the host with the MAC {mac} answers for {address} too; free the address there")
        });
        let strangers = self.roster.strangers().map(|host| {
            Reason::KeyMismatch.because(format!(
                "{host} has the same --address and another key; give every member the same key file"
            ))
        });
        let down = members.iter().filter(|it| it.state == State::Down).map(|member| {
            Reason::MemberDown.because(format!(
                "the member at {} is not heard; check that it runs, and that its UDP port is open",
                member.address
            ))
        });
        let unhealthy = self.health.failure().map(|failure| {
            Reason::Unhealthy
                .because(format!("this node's API server fails --health-url: {failure}"))
        });
        let in_use = occupants.chain(rivals).map(|message| Reason::AddressInUse.because(message));
        let is_remote =
            |&&address: &&IpAddr| !self.network.links.iter().any(|it| it.is_on_subnet_of(address));
        let remote =
            self.settings.addresses.iter().filter(is_remote).map(|&it| Problem::no_interface(it));
        remote.chain(in_use).chain(strangers).chain(down).chain(unhealthy).collect()
    }
}

/// How long a member that joins may take to be heard in the election.
const MEETING: Duration = Duration::from_secs(2);
