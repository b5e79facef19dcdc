//! Random edits, faults, restarts and hostile tenants, judged by the oracle and the auditor.
//!
//! `SEEDS=0..100000 cargo test -p lodestone-allocator model` runs more, or one again.

use std::time::Duration;

use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use serde_json::{Value, json};

use super::auditor::Auditor;
use super::oracle::{Oracle, V4, V6, namespace};
use super::world::{World, addresses, condition, key};
use crate::Dependency;
use crate::control::{Handover, Write, WriteResult};

#[test]
fn no_duplicate_no_theft_no_needless_move_and_no_needless_wait() {
    let seeds = std::env::var("SEEDS").unwrap_or("0..200".into());
    let (first, end) = seeds.split_once("..").expect("a range of seeds");
    for seed in first.parse().unwrap()..end.parse().unwrap() {
        let mut run = Run::new(seed);
        for _ in 0..3 {
            (0..150).for_each(|_| run.step());
            run.check_at_rest();
            run.check_a_typo();
            run.check_a_restore();
        }
    }
}

struct Run {
    seed: u64,
    random: StdRng,
    world: World,
    auditor: Auditor,
    /// Writes that the controller awaits an answer to, with the answer if they have arrived.
    calls: Vec<(Write, Option<WriteResult>)>,
    /// Writes that nobody awaits any more, and that may arrive at any time.
    strays: Vec<Write>,
    /// Whether holders edit their keys and ports, which makes duplicates that no allocator could
    /// prevent. Those have only to heal.
    unruly: bool,
    /// Whether Services of another namespace write whatever they like.
    hostile: bool,
    pools: Value,
}

impl Run {
    fn new(seed: u64) -> Self {
        let (random, world) = (StdRng::seed_from_u64(seed), World::new(""));
        let (calls, strays) = (Vec::new(), Vec::new());
        let (auditor, unruly, hostile) =
            (Auditor::default(), seed.is_multiple_of(3), seed % 4 != 1);
        let mut run = Self {
            seed,
            random,
            world,
            auditor,
            calls,
            strays,
            unruly,
            hostile,
            pools: Value::Null,
        };
        run.change_pools();
        run
    }

    fn step(&mut self) {
        let step = self.random.random_range(0..112);
        match step {
            0..14 => self.edit(),
            14..17 => {
                let name = self.pick(&NAMES);
                self.world.delete(name);
            }
            17..19 => self.change_pools(),
            100..109 if self.hostile => self.attack(),
            109 => {
                let needed = [self.pick(&V4), self.pick(&V6)].map(|it| (it, Dependency::Gateway));
                self.world.depend_on(&needed[..self.random.random_range(0..3)]);
            }
            110 => {
                let name = self.pick(&NAMES);
                self.world.restore(name);
            }
            19..42 => {
                self.world.deliver();
            }
            42..65 => {
                self.send();
            }
            65..90 => self.advance_a_call(),
            90..93 if !self.strays.is_empty() => {
                let write = self.strays.swap_remove(self.random.random_range(0..self.strays.len()));
                self.land(&write);
            }
            93..95 => self.world.relist(),
            95..96 => {
                let handover = self.world.controller.handover();
                let crashed = self.random.random_bool(0.5);
                self.strays.extend(self.calls.drain(..).map(|(write, _)| write));
                self.restart(if crashed { Handover::Unclean } else { handover });
            }
            _ => self.world.pass(Duration::from_secs(self.random.random_range(0..20))),
        }
        if matches!(step, 17..42 | 93..95) {
            self.observe();
        }
    }

    /// Follows each change to what the controller has been shown.
    fn observe(&mut self) {
        self.auditor.observe(&self.world.oracle(), self.world.clock());
    }

    fn restart(&mut self, handover: Handover) {
        self.auditor.restart(&self.world.oracle());
        self.world.restart(handover);
        self.observe();
    }

    fn attack(&mut self) {
        let (name, v4, v6) = (self.pick(&HOSTILE), self.pick(&V4), self.pick(&V6));
        let addresses = self.pick(&[v4, v4, &format!("{v4},{v6}"), "nonsense"]).to_owned();
        let (annotation, value) = self.pick(&[
            ("lodestone.io/addresses", &*addresses),
            ("lodestone.io/previous-addresses", &addresses),
            ("metallb.io/ip-allocated-from-pool", "p"),
            ("metallb.io/loadBalancerIPs", v4),
            ("metallb.io/address-pool", "q"),
            ("external-lb/ip-address", v4),
        ]);
        let change = match self.random.random_range(0..10) {
            0 => return self.world.delete(name),
            1 => json!({"spec": {"externalIPs": [v4, self.pick(&V4)]}}),
            2 => json!({"spec": {"externalIPs": null, "type": "LoadBalancer"}}),
            3 => {
                json!({"spec": {"type": "NodePort"}, "metadata": {"annotations": {"external-lb/ip-address": v4}}})
            }
            4 => annotate(annotation, Value::Null),
            _ => annotate(annotation, json!(value)),
        };
        self.share(name);
        self.change(name, change);
    }

    /// Gives a new Service a key and a port, and now and then changes them.
    fn share(&mut self, name: &str) {
        let exists = self.world.stored.contains_key(&key(name));
        if !exists || self.unruly && self.random.random_bool(0.3) {
            let key = self.pick(&[None, Some("x"), Some("x"), Some("x"), Some("y")]);
            let ports = json!([{"port": self.pick(&[1, 2, 3, 4, 5])}]);
            let metadata = json!({"annotations": {"metallb.io/allow-shared-ip": key}});
            self.world.edit(name, json!({"metadata": metadata, "spec": {"ports": ports}}));
        }
    }

    fn change(&mut self, name: &str, change: Value) {
        self.world.edit(name, change);
        self.auditor.excuse(&self.world.stored[&key(name)]);
    }

    fn edit(&mut self) {
        let name = self.pick(&NAMES);
        self.share(name);
        let (v4, v6) = (self.pick(&V4), self.pick(&V6));
        let change = match self.random.random_range(0..12) {
            0..3 => annotate("metallb.io/loadBalancerIPs", json!(v4)),
            3 => annotate("metallb.io/loadBalancerIPs", json!(format!("{v6},{v4}"))),
            4..6 => annotate("metallb.io/loadBalancerIPs", Value::Null),
            6 => annotate(
                "metallb.io/address-pool",
                json!(self.pick(&[None, None, Some("p"), Some("q")])),
            ),
            7..9 => {
                let (policy, cluster_ips) = self.pick(&FAMILIES);
                json!({"spec": {"ipFamilyPolicy": policy, "clusterIPs": cluster_ips}})
            }
            9 => {
                json!({"spec": {"type": self.pick(&["ClusterIP", "LoadBalancer", "LoadBalancer"])}})
            }
            _ => annotate("example.com/revision", json!(self.random.random::<u8>().to_string())),
        };
        self.change(name, change);
    }

    fn change_pools(&mut self) {
        let mut pools = json!({});
        for (index, address) in V4.iter().chain(&V6).enumerate() {
            let Some(name) =
                self.pick(&[None, Some("p"), Some("p"), Some("p"), Some("q"), Some("q")])
            else {
                continue;
            };
            if pools[name].is_null() {
                let only = [
                    json!({"namespaces": ["one"]}),
                    json!({"namespaces": ["one", "two"]}),
                    json!({"priority": 1}),
                ];
                let only = only.get(self.random.random_range(0..6));
                let automatic = self.random.random_bool(0.85);
                pools[name] =
                    json!({"addresses": [], "autoAssign": automatic, "serviceAllocation": only});
            }
            // Neighbours make a range, in which no address is listed alone.
            let entries = pools[name]["addresses"].as_array_mut().unwrap();
            let is_next = |last: &mut Value| {
                index != V4.len()
                    && last
                        .as_str()
                        .unwrap()
                        .ends_with(V4.iter().chain(&V6).nth(index - 1).unwrap())
            };
            let first = entries
                .pop_if(is_next)
                .map(|last| last.as_str().unwrap().split('-').next().unwrap().to_owned());
            entries.push(json!(
                first.map_or(address.to_string(), |first| format!("{first}-{address}"))
            ));
        }
        self.world.configure(pools.clone());
        self.pools = pools;
    }

    /// Returns whether there was a write to send.
    fn send(&mut self) -> bool {
        let Some(write) = self.world.next_write() else { return false };
        if !write.patch["status"]["loadBalancer"].is_null() {
            let (service, new) = (&self.world.seen[&write.service], addresses(&write.patch));
            if let Err(fault) =
                self.auditor.write(&self.world.oracle(), service, &new, self.world.clock())
            {
                panic!("seed {}: {fault}: {service} by {}", self.seed, write.patch);
            }
        }
        self.calls.push((write, None));
        true
    }

    fn run_out(&mut self) {
        self.run_until_quiet_for(Duration::MAX);
    }

    /// As [`World::run_out`], with each write audited.
    fn run_until_quiet_for(&mut self, time: Duration) {
        for _ in 0..10_000 {
            if self.world.deliver() {
                self.observe();
            } else if self.send() {
                let (write, _) = self.calls.remove(0);
                let answer = self.land(&write);
                self.world.answer(&write, answer);
            } else if !self.world.jump(time) {
                return;
            }
        }
        panic!("seed {}: it never settles", self.seed);
    }

    fn advance_a_call(&mut self) {
        if self.calls.is_empty() {
            return;
        }
        let (write, answer) = self.calls.swap_remove(self.random.random_range(0..self.calls.len()));
        match (answer, self.random.random_range(0..10)) {
            (Some(_), 0) => self.world.answer(&write, WriteResult::Unknown),
            (Some(answer), _) => self.world.answer(&write, answer),
            (None, 0) => self.world.answer(&write, WriteResult::Refused("denied".into())),
            (None, 1 | 2) => {
                self.world.answer(&write, WriteResult::Unknown);
                self.strays.push(write);
            }
            (None, _) => {
                let answer = self.land(&write);
                self.calls.push((write, Some(answer)));
            }
        }
    }

    fn land(&mut self, write: &Write) -> WriteResult {
        let old = self.world.stored.get(&write.service).cloned();
        let outcome = self.world.land(write);
        if let Some(old) = old.filter(|_| outcome == WriteResult::Applied) {
            self.auditor.landed(&self.world.oracle(), &old, &self.world.stored[&write.service]);
        }
        if outcome == WriteResult::Applied && !self.unruly {
            self.check_no_duplicate();
        }
        outcome
    }

    fn check_no_duplicate(&self) {
        let oracle = Oracle { services: &self.world.stored, ..self.world.oracle() };
        for service in self.world.stored.values() {
            if let Some(other) = oracle.duplicate(service) {
                panic!("seed {}: {service} and {other} have one address", self.seed);
            }
        }
    }

    fn check_at_rest(&mut self) {
        while !self.calls.is_empty() {
            self.advance_a_call();
        }
        self.run_out();
        self.check_no_duplicate();
        let seed = self.seed;
        let oracle = self.world.oracle();
        for pool in &self.world.config.pools {
            let usage = self.world.usage(&pool.name);
            assert_eq!(
                (usage.assigned_ipv4, usage.available_ipv4),
                oracle.counts(pool),
                "seed {seed}"
            );
        }
        for service in self.world.stored.values() {
            assert_eq!(oracle.unspoken_risk(service), None, "seed {seed}: {service}");
            assert_eq!(self.auditor.owed(&oracle, service), None, "seed {seed}: {service}");
            self.auditor.excuse(service);
            let condition = condition(service, "Allocated").unwrap_or(&Value::Null);
            if service["spec"]["type"] != "LoadBalancer" {
                assert!(condition.is_null(), "seed {seed}: {service} keeps our condition");
                continue;
            }
            assert!(oracle.holds_only_valid(service), "seed {seed}: {service} holds too much");
            assert_eq!(
                oracle.improvement(service),
                None,
                "seed {seed}: {service} waits needlessly"
            );
            let status = if oracle.is_content(service) { "True" } else { "False" };
            assert_eq!(condition["status"], status, "seed {seed}: {service} misreports");
        }
        // What was reached change by change is what a fresh start would reach.
        self.restart(self.world.controller.handover());
        let rewrite =
            self.world.next_write().map(|write| (write.patch, &self.world.stored[&write.service]));
        assert_eq!(rewrite, None, "seed {seed}: a restart rewrites a Service");
    }

    /// At rest, the pools are wrong for some minutes. Each Service gets back what is still free.
    fn check_a_typo(&mut self) {
        let (pools, mut before) = (self.pools.clone(), self.world.stored.clone());
        before.retain(|_, service| {
            !addresses(service).is_empty() && self.world.oracle().is_content(service)
        });
        self.change_pools();
        self.observe();
        self.run_until_quiet_for(Duration::from_secs(60));
        if self.random.random() {
            self.restart(Handover::Unclean);
        }
        self.world.configure(pools.clone());
        self.pools = pools;
        self.observe();
        self.run_out();
        for (key, old) in &before {
            let (oracle, new) = (self.world.oracle(), &self.world.stored[key]);
            let mut missing = addresses(old);
            missing.retain(|address| !addresses(new).contains(address));
            let is_owed =
                !missing.is_empty() && addresses(old).iter().all(|it| oracle.is_free(new, it));
            assert!(!is_owed, "seed {}: {old} came back as {new}", self.seed);
            self.auditor.excuse(new);
        }
    }

    /// At rest, a Service that is created again from a backup gets its address back.
    fn check_a_restore(&mut self) {
        let name = self.pick(&NAMES);
        let Some(old) = self.world.stored.get(&key(name)).cloned() else { return };
        let [address] = addresses(&old)[..] else { return };
        self.world.restore(name);
        self.run_out();
        let (oracle, new) = (self.world.oracle(), &self.world.stored[&key(name)]);
        let is_contended =
            oracle.holders(address).any(|holder| namespace(holder) != namespace(new))
                || oracle.claimants(address).any(|claimant| namespace(claimant) == namespace(new));
        let is_due = oracle.may_draw(new, &[address])
            && oracle.would_satisfy(new, &[address])
            && !oracle.is_protected(address)
            && oracle.rivals(new, address).next().is_none();
        let is_back = addresses(new).contains(&address);
        assert!(is_back || !is_due || is_contended, "seed {}: {old} came back as {new}", self.seed);
    }

    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        *choices.choose(&mut self.random).unwrap()
    }
}

fn annotate(key: &str, value: Value) -> Value {
    json!({"metadata": {"annotations": {key: value}}})
}

const HOSTILE: [&str; 3] = ["evil/a", "evil/b", "evil/c"];
const NAMES: [&str; 7] = ["one/a", "one/b", "one/c", "one/d", "two/a", "two/b", "two/c"];
const FAMILIES: [(&str, &[&str]); 6] = [
    ("SingleStack", &["10.96.0.1"]),
    ("SingleStack", &["fd96::1"]),
    ("PreferDualStack", &["10.96.0.1"]),
    ("PreferDualStack", &["10.96.0.1", "fd96::1"]),
    ("PreferDualStack", &["fd96::1", "10.96.0.1"]),
    ("RequireDualStack", &["10.96.0.1", "fd96::1"]),
];
