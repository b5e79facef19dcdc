//! From a node's death until no connection fails, with three nodes and no timer tuned.

use std::net::IpAddr;
use std::thread::sleep;
use std::time::{Duration, Instant};

use lodestone_tests::bench::{Row, median, run_part, seconds};
use lodestone_tests::{Install, Lab, NAMESPACE, Options, Signal, eventually};
use serde_json::{Value, json};

use crate::failover::await_bfd;
use crate::parts::Part;
use crate::support::*;

struct Site<'a> {
    lab: &'a Lab,
    router: Router<'a>,
    name: &'a str,
    /// One for each of [`POLICIES`].
    addresses: [IpAddr; 2],
}

pub(crate) fn run(parts: &[Part]) {
    let lab = Lab::start(Options::nodes(3));
    lab.need(&["bird", "birdc"]);
    lab.install(&Install::default());
    lab.deploy_web();
    lab.reset();
    advertise(&lab, json!({}));
    lab.apply_configuration("BFDProfile", "usual", json!({}));
    expose(&lab, "local", &pair(1)[..1]);
    lab.apply_web_service("cluster", json!({}));
    let addresses = ["local", "cluster"].map(|service| lab.await_addresses(service, 1)[0]);

    for name in ["FRR", "BIRD"] {
        let router = match name {
            "FRR" => Router::frr(&lab, documented("frr")),
            _ => Router::bird(&lab, "router", documented("bird")),
        };
        let site = Site { lab: &lab, router, name, addresses };
        let measure = |part, options: Value, work: &dyn Fn()| {
            if parts.contains(&part) {
                run_part(part, || site.with_peer(options, work));
            }
        };
        measure(Part::Hold, json!({}), &|| {
            site.outage("node unplugged, no options", 10, false, Lab::unplug);
        });
        measure(Part::Bfd, json!({"bfdProfile": "usual"}), &|| {
            site.outage("node unplugged, default BFDProfile", 5, true, Lab::unplug);
        });
        measure(
            Part::Death,
            json!({"bfdProfile": "usual", "enableGracefulRestart": true}),
            &|| {
                site.outage(
                    "every process of a node dies, BFD and graceful restart",
                    5,
                    true,
                    Lab::stop,
                );
            },
        );
        measure(Part::Kill, json!({"enableGracefulRestart": true}), &|| site.kill_speakers());
    }
}

impl Site<'_> {
    fn with_peer(&self, mut options: Value, work: &dyn Fn()) {
        options["connectTime"] = Value::Null;
        apply_signed_peer(self.lab, "tor", "198.18.0.1", options);
        work();
        self.lab.delete("BGPPeer", NAMESPACE, "tor");
        self.router.forwards(self.addresses[0], &[]);
    }

    fn outage(&self, event: &str, target: u64, has_bfd: bool, kill: fn(&Lab, &str)) {
        let target = Duration::from_secs(target);
        let trials = NODES.map(|node| {
            self.settle();
            if has_bfd {
                await_bfd(self.lab);
            }
            self.losses(target, || kill(self.lab, node))
        });
        for (index, policy) in POLICIES.into_iter().enumerate() {
            let losses = trials.map(|losses| losses[index]);
            let worst = losses.into_iter().max().unwrap_or_default();
            Row {
                measure: &format!(
                    "BGP, policy `{policy}`: {event} ({}), until no connection fails",
                    self.name
                ),
                lodestone: &format!(
                    "median {}, worst of 3 {}",
                    seconds(median(&losses)),
                    seconds(worst)
                ),
                baseline: "",
                target: &format!("{} s", target.as_secs()),
                met: worst <= target,
            }
            .print();
        }
    }

    /// For each address, the time until the last connection that failed was opened.
    fn losses(&self, expected: Duration, fault: impl FnOnce()) -> [Duration; 2] {
        let probers = self.addresses.map(|address| self.lab.probe("far", address));
        let start = Instant::now();
        fault();
        sleep(expected);
        self.await_no_failure();
        sleep(Duration::from_secs(1));
        let probes = probers.map(|prober| prober.finish());
        self.lab.heal();
        probes.map(|probe| {
            let last = probe.attempts.iter().rfind(|attempt| attempt.outcome.is_err());
            last.expect("a failure").started.saturating_duration_since(start)
        })
    }

    /// Each speaker is killed once, since the kubelet delays a Pod's second restart.
    fn kill_speakers(&self) {
        self.settle();
        roll_speakers(self.lab);
        let gaps = NODES.map(|node| {
            self.settle();
            let address = self.addresses[0];
            self.lab.speaker_process(node).signal(Signal::SIGKILL);
            let (start, mut gap) = (Instant::now(), Duration::ZERO);
            while start.elapsed() < Duration::from_secs(10) {
                let look = Instant::now();
                sleep(Duration::from_millis(20));
                if self.router.next_hops(address).expect("read the route").len() < NODES.len() {
                    gap += look.elapsed();
                }
            }
            gap
        });
        let worst = gaps.into_iter().max().unwrap_or_default();
        Row {
            measure: &format!(
                "BGP: a speaker is killed, graceful restart, time that {} lacks its route",
                self.name
            ),
            lodestone: &format!("median {}, worst of 3 {}", seconds(median(&gaps)), seconds(worst)),
            baseline: "",
            target: "none",
            met: worst.is_zero(),
        }
        .print();
    }

    fn settle(&self) {
        self.lab.await_vigilance();
        self.addresses.iter().for_each(|&address| self.router.forwards(address, &NODES));
        for node in NODES {
            reports(self.lab, node, "tor", "state", "Established");
        }
        self.await_no_failure();
        self.lab.forget_marks();
        // Watches have to recover from the last trial. The rest spreads the event between keepalives.
        sleep(Duration::from_millis(rand::random_range(8000..9000)));
    }

    fn await_no_failure(&self) {
        for address in self.addresses {
            eventually("no connection fails", || {
                (0..50).try_for_each(|_| self.lab.fetch("far", address).map(drop))
            });
        }
    }
}

const NODES: [&str; 3] = ["n1", "n2", "n3"];
const POLICIES: [&str; 2] = ["Local", "Cluster"];
