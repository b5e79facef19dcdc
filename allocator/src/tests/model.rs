//! Random edits, faults and restarts, judged by the oracle.
//!
//! `SEEDS=0..100000 cargo test -p lodestone-allocator model` runs more, or one again.

use std::time::Duration;

use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use serde_json::{Value, json};

use super::oracle::{Oracle, V4, V6};
use super::world::{World, addresses, key};
use crate::control::{Handover, Write, WriteResult};

#[test]
fn no_duplicate_no_needless_move_and_no_needless_wait() {
    let seeds = std::env::var("SEEDS").unwrap_or("0..200".into());
    let (first, end) = seeds.split_once("..").expect("a range of seeds");
    for seed in first.parse().unwrap()..end.parse().unwrap() {
        let mut run = Run::new(seed);
        for _ in 0..3 {
            (0..150).for_each(|_| run.step());
            run.check_at_rest();
        }
    }
}

struct Run {
    seed: u64,
    random: StdRng,
    world: World,
    /// Writes that the controller awaits an answer to, with the answer if they have arrived.
    calls: Vec<(Write, Option<WriteResult>)>,
    /// Writes that nobody awaits any more, and that may arrive at any time.
    strays: Vec<Write>,
    /// Whether holders edit their keys and ports, which makes duplicates that no allocator could
    /// prevent. Those have only to heal.
    unruly: bool,
}

impl Run {
    fn new(seed: u64) -> Self {
        let (random, world) = (StdRng::seed_from_u64(seed), World::new(""));
        let (calls, strays) = (Vec::new(), Vec::new());
        let mut run = Self { seed, random, world, calls, strays, unruly: seed.is_multiple_of(3) };
        run.change_pools();
        run
    }

    fn step(&mut self) {
        match self.random.random_range(0..100) {
            0..14 => self.edit(),
            14..17 => {
                let name = self.pick(&NAMES);
                self.world.delete(name);
            }
            17..19 => self.change_pools(),
            19..42 => {
                self.world.deliver();
            }
            42..65 => self.send(),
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
                self.world.restart(if crashed { Handover::Unclean } else { handover });
            }
            _ => self.world.pass(Duration::from_secs(self.random.random_range(0..20))),
        }
    }

    fn edit(&mut self) {
        let name = self.pick(&NAMES);
        let exists = self.world.stored.contains_key(&key(name));
        if !exists || self.unruly && self.random.random_bool(0.3) {
            let key = self.pick(&[None, Some("x"), Some("x"), Some("y")]);
            let ports = json!([{"port": self.pick(&[1, 2, 3])}]);
            let metadata = json!({"annotations": {"metallb.io/allow-shared-ip": key}});
            self.world.edit(name, json!({"metadata": metadata, "spec": {"ports": ports}}));
        }
        let annotate = |key: &str, value: Value| json!({"metadata": {"annotations": {key: value}}});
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
        self.world.edit(name, change);
    }

    fn change_pools(&mut self) {
        let mut pools = json!({});
        for address in V4.iter().chain(&V6) {
            let Some(name) =
                self.pick(&[None, Some("p"), Some("p"), Some("p"), Some("q"), Some("q")])
            else {
                continue;
            };
            if pools[name].is_null() {
                let only = [json!({"namespaces": ["one"]}), json!({"priority": 1})];
                let only = only.get(self.random.random_range(0..6));
                let automatic = self.random.random_bool(0.85);
                pools[name] =
                    json!({"addresses": [], "autoAssign": automatic, "serviceAllocation": only});
            }
            pools[name]["addresses"].as_array_mut().unwrap().push(json!(address));
        }
        self.world.configure(pools);
    }

    fn send(&mut self) {
        let Some(write) = self.world.next_write() else { return };
        let oracle = Oracle { config: &self.world.config, services: &self.world.seen };
        let service = &self.world.seen[&write.service];
        if oracle.is_content(service) && !write.patch["status"]["loadBalancer"].is_null() {
            let kept = addresses(service).iter().all(|held| addresses(&write.patch).contains(held));
            assert!(kept, "seed {}: {service} is moved for nothing by {}", self.seed, write.patch);
        }
        self.calls.push((write, None));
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
        let outcome = self.world.land(write);
        if outcome == WriteResult::Applied && !self.unruly {
            self.check_no_duplicate();
        }
        outcome
    }

    fn check_no_duplicate(&self) {
        let oracle = Oracle { config: &self.world.config, services: &self.world.stored };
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
        self.world.run_out();
        self.check_no_duplicate();
        let seed = self.seed;
        let oracle = Oracle { config: &self.world.config, services: &self.world.stored };
        for service in self.world.stored.values() {
            let condition = &service["status"]["conditions"][0];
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
        self.world.restart(self.world.controller.handover());
        let rewrite =
            self.world.next_write().map(|write| (write.patch, &self.world.stored[&write.service]));
        assert_eq!(rewrite, None, "seed {seed}: a restart rewrites a Service");
    }

    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        *choices.choose(&mut self.random).unwrap()
    }
}

const NAMES: [&str; 7] = ["one/a", "one/b", "one/c", "one/d", "two/a", "two/b", "two/c"];
const FAMILIES: [(&str, &[&str]); 6] = [
    ("SingleStack", &["10.96.0.1"]),
    ("SingleStack", &["fd96::1"]),
    ("PreferDualStack", &["10.96.0.1"]),
    ("PreferDualStack", &["10.96.0.1", "fd96::1"]),
    ("PreferDualStack", &["fd96::1", "10.96.0.1"]),
    ("RequireDualStack", &["10.96.0.1", "fd96::1"]),
];
