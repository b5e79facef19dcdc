//! Members on one link with a gateway, on virtual time.

use std::collections::BTreeMap;
use std::iter::from_fn;
use std::mem;
use std::net::Ipv4Addr;

use http::StatusCode;
use lodestone_host::Gateway;
use lodestone_mesh::NodeId;
use lodestone_neighbor::packet;
use lodestone_process::GetError;
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};

use super::super::*;
use crate::health::{PATIENCE, PERIOD};
use crate::roster;

const ADDRESS: IpAddr = IpAddr::V4(Ipv4Addr::new(192, 0, 2, 9));
const GATEWAY: IpAddr = IpAddr::V4(Ipv4Addr::new(192, 0, 2, 254));
const STRANGER: Mac = Mac([2, 0, 0, 0, 0, 99]);
pub(super) const TICK: Duration = Duration::from_millis(5);
pub(super) const SECOND: Duration = Duration::from_secs(1);

pub(super) struct World {
    pub now: Instant,
    pub hosts: BTreeMap<u8, Host>,
    rng: Xoshiro256PlusPlus,
    /// The share of the packets that is lost.
    pub loss: f64,
    pub has_stranger: bool,
    pub is_etcd_frozen: bool,
    /// How often some host has added the address.
    pub additions: usize,
    /// How often one that had it has reset its connections.
    pub resets: usize,
}

pub(super) struct Host {
    pub node: Option<Node>,
    pub is_plugged: bool,
    pub port: Port,
    has_input: bool,
    is_leaving: bool,
    /// When the address in its kernel expires.
    lease: Option<Instant>,
    pub api: ApiServer,
    /// When the check began that is under way, when it ends, and how.
    check: Option<(Instant, Instant, Result<(), Failure>)>,
    next_check: Instant,
    next_kubelet_probe: Instant,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Port {
    Open,
    ClosedInward,
    Closed,
}

/// As kube-apiserver checks etcd: at most once a second, for two, and else by the last result.
pub(super) struct ApiServer {
    pub is_running: bool,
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
    pub(super) fn new(seed: u64) -> Self {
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
            resets: 0,
        }
    }

    /// Three members that started within a second, and have settled.
    pub(super) fn trio(seed: u64) -> Self {
        let mut world = Self::new(seed);
        for host in 1..=3 {
            world.start(host);
            let pause = world.rng.random_range(0..500);
            world.run(Duration::from_millis(pause));
        }
        world.run(10 * SECOND);
        (world.additions, world.resets) = (0, 0);
        world
    }

    pub(super) fn start(&mut self, host: u8) {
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
            port: Port::Open,
            has_input: true,
            is_leaving: false,
            lease: None,
            api: ApiServer { is_running: true, next_question: now, fails_from: None },
            check: None,
            next_check: now,
            next_kubelet_probe: now + SECOND.mul_f64(self.rng.random()),
        };
        let host = self.hosts.entry(host).or_insert(new);
        (host.node, host.is_leaving) = (Some(node), false);
    }

    pub(super) fn stop(&mut self, host: u8) {
        let (now, host) = (self.now, self.host(host));
        host.node.as_mut().unwrap().handle_departure(now);
        (host.has_input, host.is_leaving) = (true, true);
    }

    pub(super) fn host(&mut self, host: u8) -> &mut Host {
        self.hosts.get_mut(&host).unwrap()
    }

    /// The hosts on the link that have the address.
    pub(super) fn holders(&self) -> Vec<u8> {
        let has_it = |it: &Host| it.is_plugged && it.lease.is_some_and(|end| self.now < end);
        self.hosts.iter().filter(|(_, it)| has_it(it)).map(|(&host, _)| host).collect()
    }

    #[track_caller]
    pub(super) fn holder(&self) -> u8 {
        let [holder] = self.holders()[..] else { panic!("the holders are {:?}", self.holders()) };
        holder
    }

    pub(super) fn run(&mut self, time: Duration) {
        let end = self.now + time;
        while self.now < end {
            self.now += TICK;
            Vec::from_iter(self.hosts.keys().copied()).into_iter().for_each(|host| self.step(host));
        }
    }

    #[track_caller]
    pub(super) fn run_with_a_holder(&mut self, time: Duration) {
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
            host.has_input = true;
        }
        let mut turns = 0;
        while mem::take(&mut self.host(me).has_input) || node.poll_timeout() <= now {
            turns += 1;
            assert!(turns < 10, "it never rests");
            self.take_turn(me, &mut node);
        }
        let host = self.host(me);
        if host.is_leaving && node.may_exit() {
            node.handle_exit();
            from_fn(|| node.poll_action())
                .collect::<Vec<_>>()
                .into_iter()
                .for_each(|it| self.act(me, &mut node, it));
        } else {
            host.node = Some(node);
        }
    }

    fn take_turn(&mut self, me: u8, node: &mut Node) {
        let now = self.now;
        node.handle_timeout(now);
        while let Some(action) = node.poll_action() {
            self.act(me, node, action);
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
            let Some(target) = frame.question.map(|question| question.target) else { continue };
            let kernels = self.holders().into_iter().filter(|&it| it != me).map(mac);
            let answerers = match target {
                ADDRESS => kernels.chain(self.has_stranger.then_some(STRANGER)).collect(),
                GATEWAY => vec![mac(254)],
                _ => Vec::new(),
            };
            for mac in answerers {
                if self.passes(me) && self.passes(me) {
                    let answer =
                        Frame { question: None, assertion: Some((target, mac)), is_reply: true };
                    node.handle_frame(2, answer, now);
                    self.host(me).has_input = true;
                }
            }
        }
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
                    self.host(me).has_input = true;
                }
            }
            Action::Kernel(Request::Renew(_)) => {
                let old = self.host(me).lease.replace(now + Lease::LIFETIME);
                self.additions += usize::from(old.is_none_or(|end| end <= now));
            }
            Action::Kernel(Request::End(_)) => self.host(me).lease = None,
            Action::Kernel(Request::ResetAt(_)) => {
                self.resets += usize::from(self.holders().contains(&me))
            }
            Action::Kernel(_) | Action::Tickle(_) | Action::ChangeRole(..) => {}
        }
    }

    fn passes(&mut self, from: u8) -> bool {
        self.hosts[&from].is_plugged && !self.rng.random_bool(self.loss)
    }

    /// The nodes that get what `from` sends, which may be a datagram to the port.
    fn reach<'a>(
        &'a mut self,
        from: u8,
        is_datagram: bool,
        is_for: impl Fn(IpAddr) -> bool,
    ) -> Vec<&'a mut Node> {
        let gets_out =
            self.passes(from) && (self.hosts[&from].port != Port::Closed || !is_datagram);
        let lets_in = |host: &Host| host.is_plugged && (host.port == Port::Open || !is_datagram);
        let hosts = self
            .hosts
            .iter_mut()
            .filter(|(it, host)| gets_out && lets_in(host) && is_for(ip(**it)));
        let wake = |(_, host): (_, &'a mut Host)| {
            host.has_input = true;
            host.node.as_mut()
        };
        hosts.filter_map(wake).collect()
    }
}

fn id(host: u8) -> NodeId {
    roster::id(ip(host))
}
