//! Real nodes and routers: unplugging, crashes, rollouts and memory.

use std::io::{BufRead, BufReader};
use std::net::IpAddr;
use std::process::Stdio;
use std::thread::sleep;
use std::time::{Duration, Instant};

use lodestone_tests::bench::{Row, median, run_part, seconds};
use lodestone_tests::speakers::without_host_rules;
use lodestone_tests::{Install, Lab, NAMESPACE, Options, Process, Signal, eventually};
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

    let start_router = |name| match name {
        "FRR" => Router::frr(&lab, documented("frr")),
        _ => Router::bird(&lab, "router", documented("bird")),
    };
    let plain_peer = || apply_signed_peer(&lab, "tor", "198.18.0.1", json!({"connectTime": null}));
    for name in ["FRR", "BIRD"] {
        let router = start_router(name);
        let peer = |profile: Value| {
            let options = json!({"enableGracefulRestart": true, "bfdProfile": profile});
            apply_signed_peer(&lab, "tor", "198.18.0.1", options);
        };
        // An edit that resets the sessions would do so at some moment of the next measurement.
        let remove_peer = || {
            lab.delete("BGPPeer", NAMESPACE, "tor");
            router.forwards(address, &[]);
        };
        if parts.contains(&Part::Rollout) {
            run_part(Part::Rollout, || {
                plain_peer();
                rollout(&lab, &router, address, &format!("no options ({name})"));
                remove_peer();
                peer(Value::Null);
                rollout(&lab, &router, address, &format!("graceful restart ({name}, no BFD)"));
                peer(json!("fast"));
                await_bfd(&lab);
                rollout(&lab, &router, address, &format!("graceful restart ({name}, BFD)"));
            });
        }
        peer(json!("fast"));
        if parts.contains(&Part::Unplug) {
            run_part(Part::Unplug, || unplug(&lab, &router, address, name));
        }
        if parts.contains(&Part::Memory) && name == "BIRD" {
            run_part(Part::Memory, || memory(&lab, &router));
        }
        remove_peer();
    }
    // Last, since the node's Pods take a while to recover.
    if parts.contains(&Part::Crash) {
        for name in ["FRR", "BIRD"] {
            run_part(Part::Crash, || crash(&lab, &start_router(name), address, name, true));
        }
    }
    if parts.contains(&Part::Bare) {
        let _speakers = without_host_rules(&lab);
        for name in ["FRR", "BIRD"] {
            run_part(Part::Bare, || {
                let router = start_router(name);
                plain_peer();
                router.forwards(address, &["n1", "n2"]);
                rollout(&lab, &router, address, &format!("no options and no host rules ({name})"));
                crash(&lab, &router, address, name, false);
            });
        }
    }
}

pub(crate) fn await_bfd(lab: &Lab) {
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
        measure: &format!("BGP: speaker rollout with {setting}"),
        lodestone: &format!("{broken} of 20 open and {lost} of {tried} new connections lost"),
        baseline: "",
        target: "no connection lost",
        met: broken + lost == 0,
    }
    .print();
}

/// The default, against a BGPPeer that has graceful restart turned off.
fn crash(lab: &Lab, router: &Router<'_>, address: IpAddr, name: &str, has_rules: bool) {
    let rules = if has_rules { "" } else { " and no host rules" };
    let [usual, plain] = [Value::Null, json!(false)].map(|restart| {
        let options = json!({"connectTime": null, "enableGracefulRestart": restart});
        apply_signed_peer(lab, "tor", "198.18.0.1", options);
        let samples = [(); 3].map(|()| crash_once(lab, router, address, has_rules));
        lab.delete("BGPPeer", NAMESPACE, "tor");
        router.forwards(address, &[]);
        samples
    });
    let times = |samples: [(Duration, Duration); 3]| {
        let (losses, routes) = (samples.map(|it| it.0), samples.map(|it| it.1));
        let worst = losses.into_iter().max().unwrap_or_default();
        let [usual, route] = [losses, routes].map(|it| median(&it));
        let [usual, longest, gone] = [usual, worst, route].map(seconds);
        (worst, route, format!("{usual} (worst of 3: {longest}); the route goes after {gone}"))
    };
    let [(worst, _, lodestone), (_, limit, baseline)] = [usual, plain].map(times);
    Row {
        measure: &format!(
            "BGP: every process of a node dies, no options{rules} ({name}), until no new connection fails"
        ),
        lodestone: &lodestone,
        baseline: &format!("with no graceful restart {baseline}"),
        target: "before the route would go with no graceful restart",
        met: worst <= limit,
    }
    .print();
}

/// From just before the kill: until the last connection that failed was opened, and until the
/// router's kernel has the new route.
fn crash_once(
    lab: &Lab,
    router: &Router<'_>,
    address: IpAddr,
    has_rules: bool,
) -> (Duration, Duration) {
    // The kubelet waits longer before each restart of one Pod's container.
    lab.await_rollout("DaemonSet", NAMESPACE, "speaker");
    lab.kubectl(&["rollout", "restart", "daemonset/web"]);
    lab.await_rollout("DaemonSet", "default", "web");
    roll_speakers(lab);
    router.forwards(address, &["n1", "n2"]);
    if has_rules {
        lab.await_deputies(&[address]);
    }
    let (prober, mut start) = (lab.probe("far", address), Instant::now());
    let kill = || {
        start = Instant::now();
        lab.stop("n1");
    };
    let route = time_to_lose_n1(lab, address, || sleep(Duration::from_secs(3)), kill);
    sleep(Duration::from_secs(1));
    let attempts = prober.finish().attempts;
    lab.start_again("n1");
    let last = attempts.iter().rfind(|attempt| attempt.outcome.is_err());
    (last.map_or(Duration::ZERO, |it| it.started.saturating_duration_since(start)), route)
}

/// Times from just before the cut until the router's kernel has the new route.
fn unplug(lab: &Lab, router: &Router<'_>, address: IpAddr, name: &str) {
    let samples = [(); 5].map(|()| {
        router.forwards(address, &["n1", "n2"]);
        let settle = || {
            await_bfd(lab);
            assert_eq!(router.next_hops(address).expect("read the route").len(), 2);
        };
        let time = time_to_lose_n1(lab, address, settle, || lab.unplug("n1"));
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

/// `settle` must take long enough for the monitor of routes to start.
fn time_to_lose_n1(
    lab: &Lab,
    address: IpAddr,
    settle: impl FnOnce(),
    fault: impl FnOnce(),
) -> Duration {
    let mut command = lab.command("router", "timeout");
    command.args(["60", "ip", "-4", "monitor", "route"]).stdout(Stdio::piped());
    let mut monitor = command.spawn().expect("start ip monitor");
    let mut lines = BufReader::new(monitor.stdout.take().expect("piped")).lines();
    settle();

    let start = Instant::now();
    fault();
    let remaining = lab.ipv4("n2").to_string();
    let changed = lines.any(|line| {
        line.is_ok_and(|line| {
            line.contains(&format!("via {remaining} dev")) && line.starts_with(&address.to_string())
        })
    });
    let time = start.elapsed();
    assert!(changed, "the router kept the node for a minute");
    Process(monitor.id().cast_signed()).signal(Signal::SIGTERM);
    monitor.wait().expect("wait for ip monitor");
    time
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
