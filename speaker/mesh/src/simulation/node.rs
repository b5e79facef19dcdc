//! One simulated node: its election, and stand-ins for its kernel, its responder and its watches.

use std::collections::BTreeMap;
use std::mem;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use lodestone_host::{Link, Mac};
use rand::RngExt;

use super::network::{ROUTER, UPLINK, address_of, mac_of, second_address_of};
use super::world::{TICK, World};
use crate::packet::{Features, Message, Packet};
use crate::*;

pub(super) struct Node {
    pub id: NodeId,
    pub member: Member,
    /// The API lists it.
    pub is_member: bool,
    pub links: Vec<Link>,
    pub speaker: Option<Speaker>,
    pub saved: Vec<Input>,
    pub is_frozen: bool,
    /// What a knock on its supervisor finds, if it gets through.
    pub supervisor: Knock,
    /// Its last speaker left for good.
    pub has_left: bool,
    /// Its watches deliver nothing.
    pub is_stale: bool,
    /// On the wire it is of the first release: it writes no records and reads none. It saves nothing.
    pub is_old: bool,
    /// Hand-over works between two nodes that have it.
    pub has_hand_over: bool,
}

pub(super) struct Speaker {
    pub election: Election,
    pub start: Instant,
    pub wake: Instant,
    /// When it started, or last changed its opinion of another speaker.
    pub judged: Instant,
    pub held: BTreeMap<IpAddr, Claim>,
    pub stands_in: BTreeMap<IpAddr, Mac>,
    /// The nodes that it reports as dead.
    pub dead: Vec<Arc<str>>,
    /// When each address is next announced, and whether again a second after that.
    rounds: BTreeMap<IpAddr, (Instant, bool)>,
    defended: BTreeMap<IpAddr, Instant>,
    inbox: Vec<(u64, Arrival)>,
    /// The claims that its watch has delivered.
    statuses: BTreeMap<IpAddr, Claim>,
}

enum Arrival {
    Packet(NodeId, Packet),
    Answer(Answer),
}

impl Node {
    pub(super) fn new(name: &str, address: IpAddr, links: Vec<Link>) -> Self {
        let (address, process) = (Some(address), Process::Unready);
        Self {
            id: NodeId::of(name),
            member: Member {
                name: name.into(),
                address,
                supervisor: Some(10250),
                ready: true,
                cordoned: false,
                process,
            },
            is_member: true,
            links,
            speaker: None,
            saved: Vec::new(),
            is_frozen: false,
            supervisor: Knock::Answered,
            has_left: false,
            is_stale: false,
            is_old: false,
            has_hand_over: false,
        }
    }

    /// What its speaker knows, or the last one saved.
    pub(super) fn knowledge(&self) -> Vec<Input> {
        self.speaker
            .as_ref()
            .map_or_else(|| self.saved.clone(), |it| it.election.snapshot().collect())
    }

    pub(super) fn holds(&self, address: IpAddr) -> bool {
        self.speaker.as_ref().is_some_and(|speaker| speaker.held.contains_key(&address))
    }
}

impl Speaker {
    pub(super) fn new(election: Election, start: Instant) -> Self {
        let (held, stands_in, dead, rounds, defended, inbox, statuses) = Default::default();
        let (wake, judged) = (start, start);
        Self {
            election,
            start,
            wake,
            judged,
            held,
            stands_in,
            dead,
            rounds,
            defended,
            inbox,
            statuses,
        }
    }
}

impl World {
    pub(super) fn step(&mut self, index: usize) {
        if self.nodes[index].is_frozen || self.nodes[index].speaker.is_none() {
            return;
        }
        let (now, tick) = (self.now(), self.tick);
        if (tick + index as u64).is_multiple_of(TICKS_PER_API_EXCHANGE) && self.reaches_api(index) {
            if !self.nodes[index].is_stale {
                self.read_api(index);
            }
            self.write_api(index);
        }
        let speaker = self.speaker(index);
        for (_, arrival) in speaker.inbox.extract_if(.., |(due, _)| *due <= tick) {
            speaker.wake = now;
            match arrival {
                Arrival::Packet(from, packet) => speaker.election.handle_packet(from, packet, now),
                Arrival::Answer(answer) => speaker.election.handle_answer(answer, now),
            }
        }
        if now >= speaker.wake {
            speaker.election.handle_timeout(now);
            speaker.wake = speaker.election.poll_timeout().expect("a heartbeat is always due");
            while let Some(event) = self.speaker(index).election.poll_event() {
                self.act(index, event);
            }
            while let Some((to, packet)) = self.speaker(index).election.poll_transmit() {
                if let Some(&to) = self.index_of.get(&to) {
                    self.send(index, to, packet);
                }
            }
        }
        if !self.speaker(index).rounds.is_empty() && self.speaker(index).election.may_announce(now)
        {
            self.announce(index);
        }
    }

    fn speaker(&mut self, index: usize) -> &mut Speaker {
        self.nodes[index].speaker.as_mut().expect("it runs")
    }

    pub(super) fn knows_groups(&self, index: usize) -> bool {
        let inputs = self.nodes[index].knowledge();
        let knows_nothing = inputs.is_empty();
        let groups = Vec::from_iter(inputs.into_iter().filter_map(|input| match input {
            Input::Group(_, group) => group,
            _ => None,
        }));
        knows_nothing || groups.iter().eq(self.api.groups.values())
    }

    fn act(&mut self, index: usize, event: Event) {
        let now = self.now();
        if !matches!(event, Event::Probe(_) | Event::Decided(..)) {
            self.trace(format_args!("node {index}: {event:?}"));
        }
        if let Event::Lost(address) | Event::StandingIn { address, .. } = event {
            self.speaker(index).stands_in.remove(&address);
            if self.speaker(index).held.remove(&address).is_some() && self.knows_groups(index) {
                self.check_loss(index, address);
            }
        }
        if let Event::Gained { address, claim, .. } = event {
            self.check_offered_move(index, address, claim);
            self.note_gain(index, address, claim);
        }
        let speaker = self.speaker(index);
        match event {
            Event::Gained { address, claim, .. } => {
                speaker.stands_in.remove(&address);
                speaker.held.insert(address, claim);
                speaker.rounds.insert(address, (now, claim.provisional == 0));
            }
            Event::StandingIn { address, links } => {
                speaker.stands_in.extend([(address, links[0].1)])
            }
            Event::Contested(address) => speaker.rounds.extend([(address, (now, true))]),
            Event::Dead(nodes) => speaker.dead = nodes,
            Event::Probe(probe) => self.probe(index, probe),
            Event::Judged { is_known: true, .. } => speaker.judged = now,
            Event::Lost(_) | Event::LinksChanged | Event::Decided(..) | Event::Judged { .. } => {}
        }
    }

    fn send(&mut self, from: usize, to: usize, mut packet: Packet) {
        if self.nodes[from].is_old || self.nodes[to].is_old {
            (packet.features, packet.is_isolated) = (Features::default(), false);
            packet.message = match packet.message {
                Message::Halted(node) => Message::Verdict(node, Health::GONE),
                Message::Inquiry { .. } | Message::Hearing { .. } => Message::Claims(Vec::new()),
                message => message,
            };
        }
        let is_open = !self.lan.firewalled.contains(&from) && !self.lan.firewalled.contains(&to);
        self.packets += 1;
        if is_open && self.lan.carries(from, to) {
            self.deliver(to, Arrival::Packet(self.nodes[from].id, packet));
        }
    }

    fn probe(&mut self, index: usize, probe: Probe) {
        self.packets += 1;
        let host_at =
            |address| (0..self.nodes.len()).chain([ROUTER]).find(|&it| address_of(it) == address);
        let mut answers = Vec::new();
        match probe {
            Probe::Echo { address, .. } => {
                let is_answered = match host_at(address) {
                    Some(host) => {
                        (host == ROUTER || !self.lan.blocks_ping) && self.lan.answers(index, host)
                    }
                    None if address == UPLINK => true,
                    // A kernel answers for its own addresses.
                    None => {
                        self.nodes[index].links.iter().any(|it| it.addresses[0].addr() == address)
                    }
                };
                answers.extend(is_answered.then_some(Answer::Echo(address)));
            }
            Probe::Neighbor { address, .. } => {
                // The router answers even what is not addressed to it, as some fabrics do.
                let hosts =
                    host_at(address).into_iter().chain(self.lan.has_proxy_arp.then_some(ROUTER));
                let hosts = hosts.filter(|&host| self.lan.answers(index, host));
                answers.extend(hosts.map(|host| Answer::Neighbor(address, mac_of(host))));
            }
            Probe::Link { .. } if self.nodes[index].is_old => {}
            Probe::Link { address, link, .. } => {
                let mut hosts = (0..self.nodes.len()).chain([ROUTER]);
                let host = hosts.find(|&it| second_address_of(it) == address);
                let host = host.filter(|&host| self.lan.answers_on_second(index, host));
                answers.extend(host.map(|it| Answer::Link {
                    address,
                    link,
                    mac: Some(mac_of(it)),
                }));
            }
            Probe::Supervisor(..) if self.nodes[index].is_old => {}
            Probe::Supervisor(node, _) => {
                let host = self.index_of[&node];
                let is_reached = self.lan.answers(index, host);
                let knock =
                    if is_reached { self.nodes[host].supervisor } else { Knock::Unanswered };
                let is_slow = matches!(knock, Knock::Hung | Knock::Unanswered);
                let ticks = if is_slow { Knock::PATIENCE.div_duration_f64(TICK) as u64 } else { 1 };
                let answer = (self.tick + ticks, Arrival::Answer(Answer::Supervisor(node, knock)));
                self.speaker(index).inbox.push(answer);
            }
            Probe::Arbiter => answers.extend(self.reaches_api(index).then_some(Answer::Arbiter)),
        }
        answers.into_iter().for_each(|answer| self.deliver(index, Arrival::Answer(answer)));
    }

    fn deliver(&mut self, to: usize, arrival: Arrival) {
        let due = self.tick + 1 + self.lan.rng.random_range(0..=self.lan.jitter);
        if let Some(speaker) = &mut self.nodes[to].speaker {
            speaker.inbox.push((due, arrival));
        }
    }

    fn announce(&mut self, index: usize) {
        let now = self.now();
        let due =
            Vec::from_iter(self.speaker(index).rounds.extract_if(.., |_, (due, _)| *due <= now));
        for (address, (_, repeats)) in due {
            if !self.nodes[index].holds(address) {
                continue;
            }
            let again = now + Duration::from_secs(1);
            self.speaker(index).rounds.extend(repeats.then_some((address, (again, false))));
            if self.lan.joins(index, ROUTER) {
                if let Some(&old) = self.cache.get(&address).filter(|&&old| old != index) {
                    self.trace(format_args!("node {index}: moves {address} from {old}"));
                    self.moves += 1;
                    // If it has let go, that was checked then.
                    let holds = self.nodes[old].holds(address) || self.nodes[old].speaker.is_none();
                    if holds && !self.is_just_back(index, address) {
                        self.check_loss(old, address);
                    }
                    self.check_move(address);
                }
                self.cache.insert(address, index);
            }
            // Another holder defends the address, as its responder would.
            for rival in 0..self.nodes.len() {
                if rival == index
                    || !self.nodes[rival].holds(address)
                    || !self.lan.carries(index, rival)
                {
                    continue;
                }
                let address_is_at = |election: &mut Election, now| {
                    election.handle_announcement(address, mac_of(index), now);
                };
                if !self.nodes[rival].is_old && !self.nodes[rival].is_frozen {
                    self.tell(rival, address_is_at);
                }
                let speaker = self.speaker(rival);
                let is_rested = speaker
                    .defended
                    .get(&address)
                    .is_none_or(|&time| now > time + DEFENCE_INTERVAL);
                if is_rested && !speaker.election.may_be_successor(mac_of(index), now) {
                    speaker.defended.insert(address, now);
                    speaker.rounds.insert(address, (again, false));
                }
            }
        }
    }

    /// Tells the election what differs from what it knows.
    pub(super) fn read_api(&mut self, index: usize) {
        let members = self
            .nodes
            .iter()
            .map(|it| Input::Member(it.id, it.is_member.then(|| it.member.clone())));
        let mut inputs = Vec::from_iter(members);
        let speaker = self.nodes[index].speaker.as_mut().expect("it runs");
        let (mut placement, mut groups) = (None, BTreeMap::new());
        for known in speaker.election.snapshot() {
            match known {
                Input::Placement(_, known) => placement = known,
                Input::Group(key, Some(group)) => groups.extend([(key, group)]),
                _ => {}
            }
        }
        if !placement.is_some_and(|known| Arc::ptr_eq(&known, &self.api.placement)) {
            inputs.push(Input::Placement(PlacementId(0), Some(self.api.placement.clone())));
        }
        for (&key, group) in &self.api.groups {
            inputs.extend(
                (groups.remove(&key).as_ref() != Some(group))
                    .then(|| Input::Group(key, Some(group.clone()))),
            );
        }
        inputs.extend(groups.into_keys().map(|key| Input::Group(key, None)));
        let seen = mem::replace(&mut speaker.statuses, self.api.statuses.clone());
        let changed =
            self.api.statuses.iter().filter(|(address, claim)| seen.get(address) != Some(claim));
        inputs.extend(changed.map(|(&address, &claim)| Input::Claim(address, claim)));
        self.tell(index, |election, now| {
            inputs.into_iter().for_each(|it| election.handle_input(it, now))
        });
    }

    /// As with the real publisher, the last write wins whatever its term.
    fn write_api(&mut self, index: usize) {
        let (now, node) = (self.now(), &mut self.nodes[index]);
        let speaker = node.speaker.as_ref().expect("it runs");
        if speaker.election.summary(now).has_joined {
            node.member.process = Process::Ready;
        }
        self.api.statuses.extend(&speaker.held);
    }
}

const TICKS_PER_API_EXCHANGE: u64 = 20;
const DEFENCE_INTERVAL: Duration = Duration::from_secs(10);
