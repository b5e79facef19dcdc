//! Answers for addresses, announces them, and notices other hosts that claim them.

mod budget;
mod conflicts;
mod rounds;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, VecDeque};
use std::net::IpAddr;
use std::ops::Bound::{Excluded, Unbounded};
use std::ops::Range;
use std::time::{Duration, Instant};

use lodestone_host::{Link, Mac, Network};

use self::budget::Budget;
use self::conflicts::{Conflicts, HANDOVER, Step};
use self::rounds::{Lane, Rounds};
use crate::packet::{self, Frame, Question};
use crate::{Count, Traffic};

/// Pure: frames and the time go in, frames and events come out.
///
/// After any `handle_` methods, call [`Self::handle_timeout`]. Then drain [`Self::poll_transmit`]
/// and [`Self::poll_event`], and call it again by [`Self::poll_timeout`].
pub struct Responder {
    links: Vec<Link>,
    gateways: Vec<IpAddr>,
    entries: BTreeMap<IpAddr, Entry>,
    /// How many addresses this node holds: all, and those of IPv4.
    held: (usize, usize),
    is_muted: bool,
    rounds: Rounds,
    conflicts: Conflicts,
    budget: Budget,
    /// When next to ask whether another host has an address, and the address last asked for.
    next_check: (Instant, Option<IpAddr>),
    /// The open checks of links, each with when it is given up.
    link_checks: BTreeMap<(u32, IpAddr), Instant>,
    /// No burst begins before this, so that the socket's buffer can drain.
    next_burst: Instant,
    traffic: Traffic,
    frames: VecDeque<(u32, Vec<u8>)>,
    events: VecDeque<Event>,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Settings {
    /// Announce every address again this often.
    pub announce_interval: Option<Duration>,
    /// Send at most so many ARP packets in any second.
    pub arp_rate: Option<u16>,
}

/// How this node answers for an address. Links are given by their index.
#[derive(Clone, Debug, PartialEq)]
pub enum Role {
    Holder(Box<[u32]>),
    /// With the holder's MAC for each link.
    StandIn(Box<[(u32, Mac)]>),
}

/// What the caller knows of the MAC that a frame asserts.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Sender {
    Stranger,
    Node,
    /// A node that may rightly hold this node's addresses.
    Successor,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Event {
    /// A host has answered this node.
    Resolved(IpAddr, Mac),
    /// A host has answered the check of a link. With no MAC, the question could not be sent.
    LinkChecked(u32, IpAddr, Option<Mac>),
    /// Another host answers for one of this node's addresses.
    ConflictBegan(IpAddr, Mac),
    ConflictEnded(IpAddr),
    /// A host goes on asking for the address, though this node has answered as a stand-in.
    Unheeded(IpAddr),
}

struct Entry {
    role: Role,
    since: Instant,
    /// For a stand-in: who last asked everyone, when, and how often in a row.
    asked: Option<Box<(IpAddr, Instant, u8)>>,
}

impl Responder {
    /// `seed` shuffles the announcements.
    pub fn new(settings: Settings, traffic: Traffic, seed: u64, now: Instant) -> Self {
        Self {
            links: Vec::new(),
            gateways: Vec::new(),
            entries: BTreeMap::new(),
            held: (0, 0),
            is_muted: false,
            rounds: Rounds::new(settings.announce_interval, seed),
            conflicts: Conflicts::default(),
            budget: Budget::new(settings.arp_rate),
            next_check: (now + CHECK_CYCLE_PAUSE, None),
            link_checks: BTreeMap::new(),
            next_burst: now,
            traffic,
            frames: VecDeque::new(),
            events: VecDeque::new(),
        }
    }

    pub fn handle_network(&mut self, network: &Network) {
        self.links.clone_from(&network.links);
        self.gateways = network.gateways.iter().map(|gateway| gateway.address).collect();
    }

    /// While it is muted, it answers but announces nothing.
    pub fn handle_muting(&mut self, is_muted: bool) {
        self.is_muted = is_muted;
    }

    /// Starts, changes or stops answering for an address. Returns the role that this replaces.
    pub fn handle_role(
        &mut self,
        address: IpAddr,
        role: Option<Role>,
        now: Instant,
    ) -> Option<Role> {
        let old = self.entries.remove(&address).map(|entry| entry.role);
        let [was_held, is_held] = [&old, &role].map(|role| matches!(role, Some(Role::Holder(_))));
        let change = isize::from(is_held) - isize::from(was_held);
        self.held.0 = self.held.0.saturating_add_signed(change);
        self.held.1 = self.held.1.saturating_add_signed(if address.is_ipv4() { change } else { 0 });
        if is_held {
            self.rounds.start(address, true, now);
        } else {
            self.rounds.stop(address);
            self.events
                .extend(self.conflicts.forget(address).then_some(Event::ConflictEnded(address)));
        }
        match role {
            Some(role) => {
                self.entries.insert(address, Entry { role, since: now, asked: None });
            }
            None => self.traffic.forget(address),
        }
        old
    }

    /// Announces a newly held address only once, since another host may turn out to hold it.
    pub fn handle_doubt(&mut self, address: IpAddr) {
        self.rounds.cut_short(address);
    }

    /// Announces a held address again, because caches may point elsewhere.
    pub fn handle_contest(&mut self, address: IpAddr, now: Instant) {
        if let Some(Entry { role: Role::Holder(_), since, .. }) = self.entries.get_mut(&address) {
            *since = now.max((*since).min(now) + SHORTEST_REPEAT);
            self.rounds.start(address, false, *since);
        }
    }

    /// Asks who has `address`: everyone on the link, or only `mac`. The answer is [`Event::Resolved`].
    pub fn handle_solicitation(
        &mut self,
        address: IpAddr,
        link: u32,
        mac: Option<Mac>,
        now: Instant,
    ) {
        if self.budget.may_solicit(address, self.held.1, now) {
            self.send(link, address, |link| packet::question(link, address, mac), now);
        }
    }

    /// The same, if there is room for a packet that can wait. The answer is [`Event::LinkChecked`].
    pub fn handle_link_check(
        &mut self,
        address: IpAddr,
        link: u32,
        mac: Option<Mac>,
        now: Instant,
    ) {
        self.link_checks.retain(|_, end| now < *end);
        let has_room = address.is_ipv6() || self.budget.busy_until(self.held.1, false) <= Some(now);
        if has_room && self.send(link, address, |link| packet::question(link, address, mac), now) {
            self.link_checks.insert((link, address), now + LONGEST_LINK_CHECK);
        } else {
            self.events.push_back(Event::LinkChecked(link, address, None));
        }
    }

    /// Asks whether any other host has `address` (RFC 5227 section 2.1.1). The answer is a frame
    /// that asserts it.
    pub fn handle_probe(&mut self, address: IpAddr, link: u32, now: Instant) {
        self.send(link, address, |link| packet::probe(link, address, None), now);
    }

    pub fn handle_frame(&mut self, index: u32, frame: Frame, sender: Sender, now: Instant) {
        if let Some(question) = frame.question {
            self.answer(index, question, now);
        }
        let is_foreign = |&(_, mac): &(IpAddr, Mac)| !self.links.iter().any(|link| link.mac == mac);
        let Some(claim @ (address, mac)) = frame.assertion.filter(is_foreign) else { return };
        if frame.is_reply {
            self.conflicts.handle_reply(claim, now);
            self.budget.handle_reply(address);
            // A node that answers on one link may be dead on the link that matters.
            self.events.push_back(match self.link_checks.remove(&(index, address)) {
                Some(end) if now < end => Event::LinkChecked(index, address, Some(mac)),
                _ => Event::Resolved(address, mac),
            });
        }
        if let Some(Entry { role: Role::Holder(links), since, .. }) = self.entries.get(&address)
            && let Some(link) = self.links.iter().find(|link| link.index == index)
            && links.contains(&index)
            && now >= *since + HANDOVER
            && sender != Sender::Successor
            && let Some(decoy) = self.conflicts.handle_claim(
                claim,
                link,
                sender == Sender::Stranger && frame.is_reply,
                now,
            )
        {
            self.send(index, decoy, |link| packet::probe(link, decoy, Some(mac)), now);
        }
    }

    /// Sends what is due, in bursts that a socket's buffer can take.
    pub fn handle_timeout(&mut self, now: Instant) {
        if self.is_muted {
            return;
        }
        for _ in 0..BURST {
            let is_due = |lane: &Lane| self.due(*lane).is_some_and(|due| due <= now);
            let Some(lane) = Lane::ALL.into_iter().find(is_due) else { break };
            self.announce(lane, now);
        }
        if self.frames.len() >= BURST {
            self.next_burst = now + BURST_PAUSE;
        }
        while self.check_due(self.conflicts.due()).is_some_and(|due| due <= now)
            && let Some((address, steps)) = self.conflicts.poll(now)
        {
            steps.into_iter().for_each(|step| self.take_step(address, step, now));
        }
        if self.check_due(Some(self.next_check.0)).is_some_and(|due| due <= now) {
            self.check_next(now);
        }
    }

    /// A frame, and the index of its link.
    pub fn poll_transmit(&mut self) -> Option<(u32, Vec<u8>)> {
        self.frames.pop_front()
    }

    pub fn poll_event(&mut self) -> Option<Event> {
        self.events.pop_front()
    }

    pub fn poll_timeout(&self) -> Option<Instant> {
        let checks = [self.conflicts.due(), Some(self.next_check.0)].map(|due| self.check_due(due));
        let rounds = Lane::ALL.map(|lane| self.due(lane));
        rounds.into_iter().chain(checks).flatten().min().filter(|_| !self.is_muted)
    }

    fn due(&self, lane: Lane) -> Option<Instant> {
        let due = self.rounds.due(lane)?.max(self.next_burst);
        let is_urgent = self.rounds.is_urgent(lane);
        let busy_until = self.budget.busy_until(self.held.1, is_urgent).filter(|_| lane.is_arp);
        busy_until.max(Some(due))
    }

    fn check_due(&self, due: Option<Instant>) -> Option<Instant> {
        due.and(due.max(self.budget.busy_until(self.held.1, false)))
    }

    fn answer(&mut self, index: u32, question: Question, now: Instant) {
        let address = question.target;
        let Some(entry) = self.entries.get_mut(&address) else { return };
        let holder = match &entry.role {
            Role::Holder(links) if links.contains(&index) => None,
            Role::StandIn(links) if let Some(&(_, mac)) = links.iter().find(|it| it.0 == index) => {
                Some(mac)
            }
            Role::Holder(_) | Role::StandIn(_) => return,
        };
        // A host that gets no answer repeats its question every second or two.
        if holder.is_some() && question.is_to_all {
            let asker = question.asker;
            let (last_asker, time, count) =
                entry.asked.as_deref().copied().unwrap_or((asker, now, 0));
            if last_asker == asker || now >= time + REPETITION.end {
                let count =
                    if REPETITION.contains(&(now - time)) { count.saturating_add(1) } else { 1 };
                entry.asked = Some(Box::new((asker, now, count)));
                // Any other host may be a router of a VRRP pair, or may just be running arping.
                let is_trusted = asker.is_ipv6() || self.gateways.contains(&asker);
                let enough = if is_trusted { UNHEEDED_BY_GATEWAY } else { UNHEEDED_BY_OTHERS };
                self.events.extend((count >= enough).then_some(Event::Unheeded(address)));
            }
        }
        self.traffic.add(address, Count::Requests);
        let answer = |link: &Link| packet::answer(link, question, holder.unwrap_or(link.mac));
        if self.send(index, address, answer, now) {
            self.traffic.add(address, Count::Responses);
        }
    }

    fn announce(&mut self, lane: Lane, now: Instant) {
        let Some((address, form, round)) = self.rounds.pop(lane, self.held.0, now) else { return };
        for index in self.held_links(address) {
            if self.send(index, address, |link| packet::announcement(link, address, form), now) {
                self.traffic.add(address, Count::Announcements);
            }
            if round == CHECKING_ROUND && form == packet::Form::Request {
                self.handle_probe(address, index, now);
            }
        }
    }

    fn take_step(&mut self, address: IpAddr, step: Step, now: Instant) {
        match step {
            Step::Begin(mac) => self.events.push_back(Event::ConflictBegan(address, mac)),
            Step::Defend => {
                self.traffic.add(address, Count::Conflicts);
                self.rounds.repeat_once(address, now);
            }
            Step::Check(index) => self.handle_probe(address, index, now),
            Step::End => self.events.push_back(Event::ConflictEnded(address)),
        }
    }

    /// A host that only answers is heard by nobody but the asker, so each address is asked for.
    fn check_next(&mut self, now: Instant) {
        let mut rest =
            self.entries.range((self.next_check.1.map_or(Unbounded, Excluded), Unbounded));
        let Some((&address, _)) = rest.find(|(_, entry)| matches!(entry.role, Role::Holder(_)))
        else {
            self.next_check = (now + CHECK_CYCLE_PAUSE, None);
            return;
        };
        self.next_check = (now + CHECK_INTERVAL, Some(address));
        for index in self.held_links(address) {
            self.take_step(address, Step::Check(index), now);
        }
    }

    fn held_links(&self, address: IpAddr) -> Box<[u32]> {
        match self.entries.get(&address) {
            Some(Entry { role: Role::Holder(links), .. }) => links.clone(),
            _ => Box::default(),
        }
    }

    /// Returns whether the frame could be made, and was within the user's limit.
    fn send(
        &mut self,
        index: u32,
        about: IpAddr,
        frame: impl FnOnce(&Link) -> Option<Vec<u8>>,
        now: Instant,
    ) -> bool {
        let frame = self.links.iter().find(|link| link.index == index).and_then(frame);
        let frame = frame.filter(|_| about.is_ipv6() || self.budget.spend(now));
        frame.map(|frame| self.frames.push_back((index, frame))).is_some()
    }
}

const SHORTEST_REPEAT: Duration = Duration::from_millis(100);
const LONGEST_LINK_CHECK: Duration = Duration::from_secs(2);
const CHECKING_ROUND: usize = 2;
const CHECK_INTERVAL: Duration = Duration::from_secs(1);
const CHECK_CYCLE_PAUSE: Duration = Duration::from_secs(30);
const REPETITION: Range<Duration> = Duration::from_millis(800)..Duration::from_millis(2500);
const UNHEEDED_BY_GATEWAY: u8 = 3;
const UNHEEDED_BY_OTHERS: u8 = 10;
const BURST: usize = 96;
const BURST_PAUSE: Duration = Duration::from_micros(500);
