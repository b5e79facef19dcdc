//! Real nodes and routers: unplugging, rollouts and memory.

use std::io::{BufRead, BufReader};
use std::net::IpAddr;
use std::process::Stdio;
use std::thread::sleep;
use std::time::{Duration, Instant};

use lodestone_tests::bench::{Row, median, run_part, seconds};
use lodestone_tests::{Install, Lab, Options, Process, Signal, eventually};
use serde_json::{Value, json};

use crate::parts::Part;
use crate::support::*;

pub(crate) fn run(parts: &[Part]) {
    let lab = Lab::start(Options::nodes(2));
    lab.need(&["bird", "birdc"]);
    lab.install(&Install::default());
    lab.deploy_web();
    lab.reset();
    advertise(&lab, json!({}));
    let timers = json!({"receiveInterval": 50, "transmitInterval": 50, "detectMultiplier": 3});
    lab.apply_configuration("BFDProfile", "fast", timers);
    let [address, _] = pair(1);
    expose(&lab, "site", &[address]);

    for name in ["FRR", "BIRD"] {
        let router = match name {
            "FRR" => Router::frr(&lab, documented("frr")),
            _ => Router::bird(&lab, "router", documented("bird")),
        };
        let peer = |profile: Value| {
            let options = json!({"enableGracefulRestart": true, "bfdProfile": profile});
            apply_signed_peer(&lab, "tor", "198.18.0.1", options);
        };
        if parts.contains(&Part::Rollout) {
            run_part(Part::Rollout, || {
                peer(Value::Null);
                rollout(&lab, &router, address, &format!("{name}, no BFD"));
                peer(json!("fast"));
                await_bfd(&lab);
                rollout(&lab, &router, address, &format!("{name}, BFD"));
            });
        }
        peer(json!("fast"));
        if parts.contains(&Part::Unplug) {
            run_part(Part::Unplug, || unplug(&lab, &router, address, name));
        }
        if parts.contains(&Part::Memory) && name == "BIRD" {
            run_part(Part::Memory, || memory(&lab, &router));
        }
    }
}

fn await_bfd(lab: &Lab) {
    for node in lab.nodes() {
        let series = r#"metallb_bfd_session_up{peer="198.18.0.1",vrf="default"}"#;
        eventually("BFD is up", || equal(metric(lab, &node, series)?, 1));
    }
    // The session comes up on slow timers, and then polls for the fast ones.
    sleep(Duration::from_secs(2));
}

fn rollout(lab: &Lab, router: &Router<'_>, address: IpAddr, setting: &str) {
    router.forwards(address, &["n1", "n2"]);
    for node in lab.nodes() {
        eventually("the node serves", || equal(&lab.fetch("far", address)?.node, &node));
    }
    let held = lab.hold_connections("far", address, 20);
    let prober = lab.probe("far", address);
    roll_speakers(lab);
    let (probe, broken) = (prober.finish(), held.finish());
    for attempt in probe.attempts.iter().filter(|attempt| attempt.outcome.is_err()) {
        eprintln!(
            "{:?} into the rollout: {:?}",
            attempt.started - probe.attempts[0].started,
            attempt.outcome
        );
    }
    let (lost, tried) = (probe.lost(), probe.attempts.len());
    Row {
        measure: &format!("BGP: speaker rollout with graceful restart ({setting})"),
        lodestone: &format!("{broken} of 20 open and {lost} of {tried} new connections lost"),
        baseline: "",
        target: "no connection lost",
        met: broken + lost == 0,
    }
    .print();
}

/// Times from just before the cut until the router's kernel has the new route.
fn unplug(lab: &Lab, router: &Router<'_>, address: IpAddr, name: &str) {
    let samples = [(); 5].map(|()| {
        router.forwards(address, &["n1", "n2"]);
        let mut command = lab.command("router", "timeout");
        command.args(["60", "ip", "-4", "monitor", "route"]).stdout(Stdio::piped());
        let mut monitor = command.spawn().expect("start ip monitor");
        let mut lines = BufReader::new(monitor.stdout.take().expect("piped")).lines();
        await_bfd(lab);
        equal(router.next_hops(address).expect("read the route").len(), 2).expect("both nodes");

        let start = Instant::now();
        lab.unplug("n1");
        let remaining = lab.ipv4("n2").to_string();
        let changed = lines.any(|line| {
            line.is_ok_and(|line| {
                line.contains(&format!("via {remaining} dev"))
                    && line.starts_with(&address.to_string())
            })
        });
        let time = start.elapsed();
        assert!(changed, "the router kept the node for a minute");
        Process(monitor.id().cast_signed()).signal(Signal::SIGTERM);
        monitor.wait().expect("wait for ip monitor");
        router.forwards(address, &["n2"]);
        lab.replug("n1");
        time
    });
    let worst = samples.into_iter().max().unwrap_or_default();
    Row {
        measure: &format!("BGP: node unplugged, BFD at 50 ms x 3, until {name} stops using it"),
        lodestone: &format!("{} (worst of 5: {})", seconds(median(&samples)), seconds(worst)),
        baseline: "",
        target: "within 0.25 s",
        met: worst <= Duration::from_millis(250),
    }
    .print();
}

fn memory(lab: &Lab, router: &Router<'_>) {
    for number in 2..=100 {
        expose(lab, &format!("site-{number}"), &pair(number)[..1]);
    }
    router.forwards(pair(100)[0], &["n1", "n2"]);
    await_bfd(lab);
    let speaker = lab.speaker_process("n1");
    let (resident, own) = (speaker.resident_mib(), speaker.anonymous_mib());
    Row {
        measure: "BGP: speaker's resident memory with BFD and 100 Services",
        lodestone: &format!("{resident:.1} MiB, of which {own:.1} is not the program file"),
        baseline: "",
        target: "at most 15 MiB",
        met: resident <= 15.0,
    }
    .print();
}
