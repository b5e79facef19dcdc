//! Members on one link with a gateway, on virtual time.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;

use http::StatusCode;
use lodestone_host::Gateway;
use lodestone_mesh::NodeId;
use lodestone_neighbor::packet;
use lodestone_process::GetError;
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};

use super::*;
use crate::health::{PATIENCE, PERIOD};
use crate::roster;
use crate::status::Reason;

const ADDRESS: IpAddr = IpAddr::V4(Ipv4Addr::new(192, 0, 2, 9));
const GATEWAY: IpAddr = IpAddr::V4(Ipv4Addr::new(192, 0, 2, 254));
const STRANGER: Mac = Mac([2, 0, 0, 0, 0, 99]);
const TICK: Duration = Duration::from_millis(5);
const SECOND: Duration = Duration::from_secs(1);

struct World {
    now: Instant,
    hosts: BTreeMap<u8, Host>,
    rng: Xoshiro256PlusPlus,
    /// The share of the packets that is lost.
    loss: f64,
    has_stranger: bool,
    is_etcd_frozen: bool,
    /// How often some host has added the address.
    additions: usize,
}

struct Host {
    node: Option<Node>,
    is_plugged: bool,
    /// Whether datagrams get in.
    is_port_open: bool,
    /// When the address in its kernel expires.
    lease: Option<Instant>,
    api: ApiServer,
    /// When the check began that is under way, when it ends, and how.
    check: Option<(Instant, Instant, Result<(), Failure>)>,
    next_check: Instant,
    next_kubelet_probe: Instant,
}

/// As kube-apiserver checks etcd: at most once a second, for two, and else by the last result.
struct ApiServer {
    is_running: bool,
    next_question: Instant,
    fails_from: Option<Instant>,
}

impl ApiServer {
    fn readyz(&mut self, is_frozen: bool, now: Instant) -> Result<(), Failure> {
        if !self.is_running {
            return Err(GetError::Refused.into());
        }
        if now >= self.next_question {
            self.next_question = now + SECOND;
            self.fails_from = is_frozen.then(|| self.fails_from.unwrap_or(now + 2 * SECOND));
            return if is_frozen { Err(GetError::Slow.into()) } else { Ok(()) };
        }
        match self.fails_from.is_some_and(|time| now >= time) {
            true => Err(Failure::Status(StatusCode::INTERNAL_SERVER_ERROR)),
            false => Ok(()),
        }
    }
}

fn ip(host: u8) -> IpAddr {
    [192, 0, 2, host].into()
}

fn mac(host: u8) -> Mac {
    Mac([2, 0, 0, 0, 0, host])
}

impl World {
    fn new(seed: u64) -> Self {
        let (now, rng) = (Instant::now(), Xoshiro256PlusPlus::seed_from_u64(seed));
        let hosts = BTreeMap::new();
        Self {
            now,
            hosts,
            rng,
            loss: 0.0,
            has_stranger: false,
            is_etcd_frozen: false,
            additions: 0,
        }
    }

    /// Three members that started within a second, and have settled.
    fn trio(seed: u64) -> Self {
        let mut world = Self::new(seed);
        for host in 1..=3 {
            world.start(host);
            let pause = world.rng.random_range(0..500);
            world.run(Duration::from_millis(pause));
        }
        world.run(10 * SECOND);
        world.additions = 0;
        world
    }

    fn start(&mut self, host: u8) {
        let now = self.now;
        let settings =
            Settings { addresses: vec![ADDRESS], peers: Vec::new(), host_name: "a".into() };
        let mut node = Node::new(settings, ip(host), 0, now);
        let addresses = vec![format!("{}/24", ip(host)).parse().unwrap()];
        let link =
            Link { index: 2, name: "eth0".into(), mac: mac(host), broadcast: true, addresses };
        let gateways = vec![Gateway { address: GATEWAY, link: 2 }];
        node.handle_network(
            Network { links: vec![link], gateways, ..Network::default() },
            &[],
            now,
        );
        let new = Host {
            node: None,
            is_plugged: true,
            is_port_open: true,
            lease: None,
            api: ApiServer { is_running: true, next_question: now, fails_from: None },
            check: None,
            next_check: now,
            next_kubelet_probe: now + SECOND.mul_f64(self.rng.random()),
        };
        self.hosts.entry(host).or_insert(new).node = Some(node);
    }

    fn host(&mut self, host: u8) -> &mut Host {
        self.hosts.get_mut(&host).unwrap()
    }

    /// The hosts on the link that have the address.
    fn holders(&self) -> Vec<u8> {
        let has_it = |it: &Host| it.is_plugged && it.lease.is_some_and(|end| self.now < end);
        self.hosts.iter().filter(|(_, it)| has_it(it)).map(|(&host, _)| host).collect()
    }

    #[track_caller]
    fn holder(&self) -> u8 {
        let [holder] = self.holders()[..] else { panic!("the holders are {:?}", self.holders()) };
        holder
    }

    fn run(&mut self, time: Duration) {
        let end = self.now + time;
        while self.now < end {
            self.now += TICK;
            Vec::from_iter(self.hosts.keys().copied()).into_iter().for_each(|host| self.step(host));
        }
    }

    #[track_caller]
    fn run_with_a_holder(&mut self, time: Duration) {
        for _ in 0..time.div_duration_f64(TICK) as usize {
            self.run(TICK);
            assert!(!self.holders().is_empty(), "nobody has the address");
        }
    }

    fn step(&mut self, me: u8) {
        let (now, is_frozen) = (self.now, self.is_etcd_frozen);
        let jitter = Duration::from_millis(self.rng.random_range(0..20));
        let host = self.host(me);
        if now >= host.next_kubelet_probe {
            host.next_kubelet_probe = now + SECOND;
            let _ = host.api.readyz(is_frozen, now);
        }
        let Some(mut node) = host.node.take() else { return };
        if host.check.is_none() && now >= host.next_check {
            let result = host.api.readyz(is_frozen, now);
            let is_slow = matches!(result, Err(Failure::Get(GetError::Slow)));
            host.check = Some((now, now + if is_slow { PATIENCE } else { jitter }, result));
            host.next_check = now + PERIOD + jitter;
        }
        if let Some((began, _, result)) = host.check.take_if(|(_, end, _)| now >= *end) {
            node.handle_check(began, result, now);
        }
        node.handle_timeout(now);
        while let Some(action) = node.poll_action() {
            self.act(me, &mut node, action);
        }
        while let Some((to, packet)) = node.election.poll_transmit() {
            for other in self.reach(me, true, |it| roster::id(it) == to) {
                other.election.handle_packet(id(me), packet.clone(), now);
            }
        }
        while let Some((_, frame)) = node.responder.poll_transmit() {
            let frame = packet::parse(&frame).unwrap();
            self.reach(me, false, |_| true)
                .into_iter()
                .for_each(|it| it.handle_frame(2, frame, now));
            let is_asked = frame.question.is_some_and(|question| question.target == ADDRESS);
            let kernels = self.holders().into_iter().filter(|&it| it != me).map(mac);
            for mac in kernels.chain(self.has_stranger.then_some(STRANGER)) {
                if is_asked && self.passes(me) && self.passes(me) {
                    let answer =
                        Frame { question: None, assertion: Some((ADDRESS, mac)), is_reply: true };
                    node.handle_frame(2, answer, now);
                }
            }
        }
        self.host(me).node = Some(node);
    }

    fn act(&mut self, me: u8, node: &mut Node, action: Action) {
        let now = self.now;
        let mut send = |to: Option<IpAddr>, message: Message| {
            let others = self.reach(me, true, |it| to.is_none_or(|to| to == it));
            others.into_iter().for_each(|other| other.handle_message(message.clone(), now));
        };
        match action {
            Action::Send(to, message) => send(Some(to), message),
            Action::Multicast(message) => send(None, message),
            Action::Echo(to, _) => {
                let is_up = self.hosts.iter().any(|(&it, host)| ip(it) == to && host.is_plugged);
                if (is_up || to == GATEWAY) && self.passes(me) {
                    node.election.handle_answer(Answer::Echo(to), now);
                }
            }
            Action::Kernel(Request::Renew(_)) => {
                let old = self.host(me).lease.replace(now + Lease::LIFETIME);
                self.additions += usize::from(old.is_none_or(|end| end <= now));
            }
            Action::Kernel(Request::End(_)) => self.host(me).lease = None,
            Action::Kernel(_) | Action::Tickle(_) | Action::ChangeRole(..) => {}
        }
    }

    fn passes(&mut self, from: u8) -> bool {
        self.hosts[&from].is_plugged && !self.rng.random_bool(self.loss)
    }

    /// The nodes that get what `from` sends, which may be a datagram to the port.
    fn reach(
        &mut self,
        from: u8,
        is_datagram: bool,
        is_for: impl Fn(IpAddr) -> bool,
    ) -> Vec<&mut Node> {
        let passes = self.passes(from);
        let lets_in = |host: &Host| host.is_plugged && (host.is_port_open || !is_datagram);
        let hosts =
            self.hosts.iter_mut().filter(|(it, host)| passes && lets_in(host) && is_for(ip(**it)));
        hosts.filter_map(|(_, host)| host.node.as_mut()).collect()
    }
}

fn id(host: u8) -> NodeId {
    roster::id(ip(host))
}

#[test]
fn an_unplugged_holder_is_replaced_and_takes_nothing_back() {
    for seed in 0..10 {
        let mut world = World::trio(seed);
        let old = world.holder();
        world.host(old).is_plugged = false;
        world.run(Duration::from_millis(350));
        let new = world.holder();
        // Longer than a member is remembered.
        world.run(if seed == 0 { 3700 } else { 10 } * SECOND);
        world.host(old).is_plugged = true;
        world.run(10 * SECOND);
        assert_eq!((world.holder(), world.additions), (new, 1), "seed {seed}");
    }
}

#[test]
fn a_killed_holder_resumes_or_is_replaced_when_its_lease_ends() {
    for seed in 0..10 {
        let mut world = World::trio(seed);
        let old = world.holder();
        world.host(old).node = None;
        world.run_with_a_holder(Duration::from_millis(seed * 200));
        world.start(old);
        world.run_with_a_holder(5 * SECOND);
        assert_eq!((world.holder(), world.additions), (old, 0), "seed {seed}");

        world.host(old).node = None;
        world.run(4 * SECOND);
        assert!(world.holder() != old && world.additions == 1, "seed {seed}");
    }
}

#[test]
fn a_firewall_on_the_port_gives_the_holder_no_rival() {
    for seed in 0..4 {
        let mut world = World::trio(seed);
        let holder = world.holder();
        for host in (1..=3).filter(|&host| seed % 2 == 0 || host == holder) {
            world.host(host).is_port_open = false;
        }
        world.run(10 * SECOND);
        world.start(holder % 3 + 1);
        world.run(10 * SECOND);
        world.hosts.values_mut().for_each(|host| host.is_port_open = true);
        world.run(5 * SECOND);
        assert_eq!((world.holder(), world.additions), (holder, 0), "seed {seed}");
    }
}

#[test]
fn nothing_moves_when_etcd_stops_or_resumes_whoever_notices_first() {
    for seed in 0..100 {
        let mut world = World::trio(seed);
        world.is_etcd_frozen = true;
        world.run_with_a_holder(Duration::from_millis(500 + seed * 120));
        world.is_etcd_frozen = false;
        world.run_with_a_holder(8 * SECOND);
        assert_eq!(world.additions, 0, "seed {seed}");
    }
}

#[test]
fn the_address_follows_the_last_healthy_server_and_then_stays() {
    let mut world = World::trio(0);
    for moves in [1, 2, 2] {
        let holder = world.holder();
        world.host(holder).api.is_running = false;
        world.run(2 * SECOND);
        assert_eq!((world.holders().len(), world.additions), (1, moves));
    }
    let other = world.holder() % 3 + 1;
    world.host(other).api.is_running = true;
    world.run(6 * SECOND);
    assert_eq!(world.holder(), other);
}

#[test]
fn a_member_that_starts_behind_a_closed_port_takes_nothing_when_it_opens() {
    for (seed, late) in (0..12).zip((1..=3).cycle()) {
        let mut world = World::new(seed);
        (1..=3).filter(|&host| host != late).for_each(|host| world.start(host));
        world.run(5 * SECOND);
        let holder = world.holder();
        world.start(late);
        world.host(late).is_plugged = false;
        world.run(Duration::from_millis(5000 + seed * 100));
        world.host(late).is_plugged = true;
        world.run(10 * SECOND);
        assert_eq!(world.holder(), holder, "seed {seed}");
    }
}

#[test]
fn an_address_in_use_is_left_alone_through_loss_and_taken_when_it_is_free() {
    let mut world = World::new(0);
    (world.has_stranger, world.loss) = (true, 0.02);
    (1..=3).for_each(|host| world.start(host));
    world.run(600 * SECOND);
    assert_eq!(world.additions, 0);
    let now = world.now;
    let problems = world.host(1).node.as_ref().unwrap().status(now).problems;
    let [problem] = &problems[..] else { panic!("{problems:?}") };
    assert!(
        problem.reason == Reason::AddressInUse && problem.message.contains("02:00:00:00:00:63")
    );

    world.has_stranger = false;
    world.run(4 * SECOND);
    let (holder, additions) = (world.holder(), world.additions);
    world.run_with_a_holder(600 * SECOND);
    assert_eq!((world.holder(), world.additions), (holder, additions));
}
