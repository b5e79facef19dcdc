//! A cluster of elections on virtual time.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr};
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use lodestone_host::{Gateway, Link, Network};

use super::invariants::Invariants;
use super::network::{Lan, ROUTER, UPLINK, address_of, link};
use super::node::{Node, Speaker};
use crate::*;

pub(super) const SETTINGS: Settings = Settings {
    failure_timeout: Duration::from_millis(300),
    hold_time: Duration::from_secs(30),
    failback: false,
};
/// The wall clock when a world begins, and how far one node's is ahead of the next.
pub(super) const DATE: Duration = Duration::from_secs(1_800_000_000);
const SKEW: Duration = Duration::from_millis(200);
pub(super) const TICK: Duration = Duration::from_millis(5);

pub(super) struct World {
    pub name: String,
    pub settings: Settings,
    pub lan: Lan,
    pub nodes: Vec<Node>,
    pub api: Api,
    /// Where the router's cache points for each address, and how often an entry has changed.
    pub cache: BTreeMap<IpAddr, usize>,
    pub moves: usize,
    pub packets: usize,
    pub invariants: Invariants,
    pub index_of: BTreeMap<NodeId, usize>,
    pub tick: u64,
    epoch: Instant,
}

/// What the API server holds, other than the members.
#[derive(Default)]
pub(super) struct Api {
    pub is_down: bool,
    pub placement: Arc<Placement>,
    pub groups: BTreeMap<IpAddr, Group>,
    pub statuses: BTreeMap<IpAddr, Claim>,
}

pub(super) fn address(number: usize) -> IpAddr {
    Ipv4Addr::from_bits(Ipv4Addr::new(198, 18, 16, 0).to_bits() + number as u32).into()
}

impl World {
    /// No speaker runs yet. Each group has one address.
    pub(super) fn cold(seed: u64, nodes: usize, groups: usize) -> Self {
        let nodes = Vec::from_iter((0..nodes).map(|index| {
            let links = vec![link(1, index, &format!("{}/18", address_of(index)))];
            Node::new(&format!("node-{seed}-{index}"), address_of(index), links)
        }));
        let placement = Arc::new(nodes.iter().map(|node| (node.id, Terms::default())).collect());
        let mut world = Self {
            name: format!("seed {seed}"),
            settings: SETTINGS,
            lan: Lan::new(seed),
            index_of: nodes.iter().zip(0..).map(|(node, index)| (node.id, index)).collect(),
            nodes,
            api: Api { placement, ..Api::default() },
            cache: BTreeMap::new(),
            moves: 0,
            packets: 0,
            invariants: Invariants::default(),
            tick: 0,
            epoch: Instant::now(),
        };
        (0..groups).for_each(|number| world.set_group(&[number]));
        world
    }

    /// Every speaker runs, and every group has its holder.
    pub(super) fn settled(seed: u64, nodes: usize, groups: usize) -> Self {
        Self::cold(seed, nodes, groups).boot()
    }

    pub(super) fn boot(mut self) -> Self {
        for node in 0..self.nodes.len() {
            self.start(node);
            self.run(0.1 / self.nodes.len() as f64);
        }
        self.run(2.2);
        self.assert_settled();
        self
    }

    pub(super) fn now(&self) -> Instant {
        self.epoch + TICK * self.tick as u32
    }

    /// Prints a line if `TRACE` is set.
    pub(super) fn trace(&self, line: std::fmt::Arguments<'_>) {
        static IS_ON: LazyLock<bool> = LazyLock::new(|| std::env::var_os("TRACE").is_some());
        if *IS_ON {
            eprintln!("{}, tick {}: {line}", self.name, self.tick);
        }
    }

    /// Makes one group of these addresses. What remains of their former groups stays together.
    pub(super) fn set_group(&mut self, numbers: &[usize]) {
        let addresses = Box::from_iter(numbers.iter().copied().map(address));
        numbers.iter().for_each(|&number| self.remove_address(number));
        self.api.groups.insert(
            addresses[0],
            Group {
                addresses,
                placement: PlacementId(0),
                hosts: None,
                draining: [].into(),
                is_movable: true,
            },
        );
    }

    pub(super) fn remove_address(&mut self, number: usize) {
        let groups = std::mem::take(&mut self.api.groups).into_values().filter_map(|group| {
            let addresses =
                Box::from_iter(group.addresses.into_iter().filter(|&it| it != address(number)));
            Some((*addresses.first()?, Group { addresses, ..group }))
        });
        self.api.groups = groups.collect();
    }

    /// Lets only these nodes hold a group.
    pub(super) fn set_hosts(&mut self, key: IpAddr, hosts: &[usize]) {
        let hosts =
            std::collections::BTreeSet::from_iter(hosts.iter().map(|&it| self.nodes[it].id));
        self.api.groups.get_mut(&key).unwrap().hosts = Some(hosts.into_iter().collect());
    }

    /// Starts a speaker as a kubelet restarts a container: with the state that the last one saved.
    pub(super) fn start(&mut self, index: usize) {
        self.kill(index);
        let (now, node) = (self.now(), &self.nodes[index]);
        // The nodes' clocks disagree.
        let mut election = Election::new(node.id, self.settings, now, now);
        election.handle_date(DATE + (now - self.epoch) + SKEW * (index % 3) as u32, now);
        let saved = node.saved.iter().filter(|_| !node.is_old).cloned();
        saved
            .chain([Input::Fitness(crate::Fitness::Fit)])
            .for_each(|input| election.handle_input(input, now));
        (self.nodes[index].has_left, self.nodes[index].supervisor) = (false, Knock::Answered);
        self.nodes[index].speaker = Some(Speaker::new(election, now));
        self.set_links(index, self.nodes[index].links.clone());
        for other in (0..self.nodes.len()).filter(|&other| other != index) {
            let works = self.has_hand_over(index, other);
            for (here, there) in [(index, other), (other, index)] {
                let input = Input::HandOver(self.nodes[there].id, works);
                self.tell(here, |election, now| election.handle_input(input, now));
            }
        }
        if self.reaches_api(index) {
            self.read_api(index);
        }
    }

    pub(super) fn has_hand_over(&self, one: usize, other: usize) -> bool {
        [one, other].iter().all(|&it| self.nodes[it].has_hand_over && !self.nodes[it].is_old)
    }

    pub(super) fn kill(&mut self, index: usize) {
        let node = &mut self.nodes[index];
        if let Some(speaker) = node.speaker.take() {
            node.saved = speaker.election.snapshot().collect();
        }
        (node.is_frozen, node.member.process) = (false, Process::Unready);
    }

    /// Every process of a node dies or hangs, and so nothing tells the API.
    pub(super) fn halt(&mut self, index: usize, how: Knock) {
        if how == Knock::Hung {
            self.nodes[index].is_frozen = true;
        } else {
            let process = self.nodes[index].member.process;
            self.kill(index);
            self.nodes[index].member.process = process;
        }
        self.nodes[index].supervisor = how;
    }

    /// Stops a speaker as SIGTERM does. Its Pod's state goes with it.
    pub(super) fn stop(&mut self, index: usize, will_return: bool) {
        (self.nodes[index].is_frozen, self.nodes[index].has_left) = (false, !will_return);
        self.tell(index, |election, now| election.handle_departure(will_return, now));
        self.run_until(1.5, |world| {
            world.nodes[index].speaker.as_ref().is_none_or(|it| it.election.may_exit())
        });
        self.kill(index);
        self.nodes[index].saved.clear();
    }

    pub(super) fn set_links(&mut self, index: usize, links: Vec<Link>) {
        self.nodes[index].links.clone_from(&links);
        let gateway = match self.lan.has_uplinks {
            true => Gateway { address: UPLINK, link: 2 },
            false => Gateway { address: address_of(ROUTER), link: 1 },
        };
        let local = links.iter().flat_map(|link| &link.addresses).map(|net| net.addr()).collect();
        let gateways = Vec::from_iter(self.lan.has_gateway.then_some(gateway));
        let network =
            Network { links, gateways, local_addresses: Arc::new(local), ..Network::default() };
        self.tell(index, |election, now| election.handle_network(network, now));
    }

    /// Gives every node a second link, with one address for them all.
    pub(super) fn share_an_address(&mut self) {
        for index in 0..self.nodes.len() {
            let links = [self.nodes[index].links.clone(), vec![link(2, index, "172.18.0.1/16")]];
            self.set_links(index, links.concat());
        }
    }

    pub(super) fn tell(&mut self, index: usize, input: impl FnOnce(&mut Election, Instant)) {
        let now = self.now();
        if let Some(speaker) = &mut self.nodes[index].speaker {
            input(&mut speaker.election, now);
            speaker.wake = now;
        }
    }

    pub(super) fn run(&mut self, seconds: f64) {
        self.run_until(seconds, |_| false);
    }

    /// Returns how long it took, if it happened in time.
    pub(super) fn run_until(
        &mut self,
        seconds: f64,
        done: impl Fn(&Self) -> bool,
    ) -> Option<Duration> {
        let start = self.now();
        while self.now() < start + Duration::from_secs_f64(seconds) {
            self.tick += 1;
            self.note_tick();
            (0..self.nodes.len()).for_each(|index| self.step(index));
            if done(self) {
                return Some(self.now() - start);
            }
        }
        None
    }

    pub(super) fn reaches_api(&self, index: usize) -> bool {
        !self.api.is_down && self.lan.serves(index)
    }

    /// The nodes that clients reach and that answer for an address as their own.
    pub(super) fn holders(&self, address: IpAddr) -> Vec<usize> {
        let holds = |&index: &usize| self.lan.serves(index) && self.nodes[index].holds(address);
        (0..self.nodes.len()).filter(holds).collect()
    }

    pub(super) fn held_by(&self, node: usize) -> usize {
        self.cache.values().filter(|&&holder| holder == node).count()
    }

    /// Each group has one holder, it is allowed, and the router knows it.
    #[track_caller]
    pub(super) fn assert_settled(&self) {
        for (key, group) in &self.api.groups {
            let (name, holders) = (&self.name, self.holders(*key));
            assert_eq!(holders.len(), 1, "{name}: {holders:?} hold {key}");
            let is_allowed = group.terms(&self.api.placement, self.nodes[holders[0]].id).is_some();
            assert!(is_allowed, "{name}: {holders:?} may not hold {key}");
            for address in &group.addresses {
                assert_eq!(self.holders(*address), holders, "{name}: {address} is not with {key}");
                assert_eq!(
                    self.cache.get(address),
                    holders.first(),
                    "{name}: the cache of {address}"
                );
            }
        }
    }
}
