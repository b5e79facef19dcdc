//! Events that must move nothing.

use std::net::Ipv4Addr;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use lodestone_tests::bench::{Row, busiest_percent};
use lodestone_tests::{Lab, NAMESPACE, Probe, Signal, eventually};
use serde_json::Value;

use crate::site::Site;

/// Prints what `event` does to open connections, new ones, and a client that forgets its cache.
pub(crate) fn print_harm(site: &Site<'_>, event: &str, action: impl FnOnce()) {
    let lab = site.lab;
    let owner = site.owner();
    let held = Vec::from_iter(
        site.addresses.iter().map(|&address| lab.hold_connections("client", address, 10)),
    );
    let (mut unresolved, done) = (0, AtomicBool::new(false));
    let probes = site.observe(|| {
        thread::scope(|scope| {
            scope.spawn(|| {
                for &address in
                    site.addresses.iter().cycle().take_while(|_| !done.load(Ordering::Relaxed))
                {
                    lab.run("router", &format!("ip neighbour flush to {address}"));
                    unresolved += usize::from(
                        !lab.fetch("router", address).is_ok_and(|page| page.node == owner),
                    );
                    sleep(Duration::from_millis(100));
                }
            });
            action();
            done.store(true, Ordering::Relaxed);
        });
    });
    let broken: usize = held.into_iter().map(|connections| connections.finish()).sum();
    let lost: usize = probes.iter().map(Probe::lost).sum();
    let opened: usize = probes.iter().map(|probe| probe.attempts.len()).sum();
    let moves =
        probes.iter().map(|probe| probe.nodes().len().saturating_sub(1)).max().expect("a probe");
    Row {
        measure: &format!("Layer 2: {event}, both families"),
        lodestone: &format!("{moves} moves, {broken} of 20 connections broken, {lost} of {opened} lost, {unresolved} lookups failed"),
        baseline: "",
        target: "none",
        met: moves + broken + lost + unresolved == 0,
    }
    .print();
}

pub(crate) fn restarts(site: &Site<'_>) {
    let lab = site.lab;
    let roll_out = || {
        lab.kubectl(&["rollout", "restart", "daemonset/speaker", "--namespace", NAMESPACE]);
        lab.await_rollout("DaemonSet", NAMESPACE, "speaker");
    };
    print_harm(site, "the speakers are rolled out", roll_out);
    site.outages(1);
    print_harm(site, "the same after a failover", roll_out);
    let speaker = lab.speaker_process(&site.owner());
    print_harm(site, "the owner's speaker is frozen for 10 s", || {
        speaker.signal(Signal::SIGSTOP);
        sleep(Duration::from_secs(10));
        speaker.signal(Signal::SIGCONT);
        sleep(Duration::from_secs(2));
    });
    print_harm(site, "the owner's speaker is killed", || {
        speaker.signal(Signal::SIGKILL);
        sleep(Duration::from_secs(5));
        lab.await_rollout("DaemonSet", NAMESPACE, "speaker");
    });
}

pub(crate) fn idle(site: &Site<'_>) {
    const PERIOD: Duration = Duration::from_secs(30);
    let lab = site.lab;
    site.owner();
    sleep(Duration::from_secs(6));
    let speakers = Vec::from_iter(lab.nodes().iter().map(|node| lab.speaker_process(node)));
    let objects = || -> Vec<Value> {
        let kinds = [
            "Service",
            "ServiceL2Status",
            "ConfigurationState",
            "IPAddressPool",
            "L2Advertisement",
        ];
        kinds.iter().flat_map(|kind| lab.list(kind, "", "").expect("list")).collect()
    };
    let before = objects();
    let percent = busiest_percent(&speakers, PERIOD);
    let written = objects().iter().filter(|object| !before.contains(object)).count();
    Row {
        measure: "Layer 2: idle for 30 s",
        lodestone: &format!("{written} objects written, {percent:.2} % of a core"),
        baseline: "",
        target: "no writes, 0.5 %",
        met: written == 0 && percent <= 0.5,
    }
    .print();
}

/// The failovers that the running speakers have counted.
fn failovers(lab: &Lab) -> u64 {
    let count = |pod: &Value| -> u64 {
        let page = eventually("the metrics are served", || lab.metrics(pod));
        let value =
            page.lines().find_map(|line| line.strip_prefix("lodestone_layer2_failovers_total "));
        value.expect("the counter").parse().expect("a number")
    };
    lab.pods("speaker").expect("the speakers").iter().map(count).sum()
}

fn print_failovers(site: &Site<'_>, event: &str, action: impl FnOnce()) {
    site.owner();
    let before = failovers(site.lab);
    action();
    sleep(Duration::from_secs(2));
    let count = failovers(site.lab) - before;
    let measure = &format!("Layer 2: {event}");
    Row {
        measure,
        lodestone: &format!("{count} failovers"),
        baseline: "",
        target: "none",
        met: count == 0,
    }
    .print();
}

pub(crate) fn stress(site: &Site<'_>) {
    let lab = site.lab;
    print_failovers(site, "the switch stalls for a second, 10 times", || {
        lab.run(
            "switch",
            "for _ in {1..10}; do ip link set lan down; sleep 1; ip link set lan up; sleep 2; done",
        );
    });
    print_failovers(site, "every core saturated and 2 % packet loss, for 5 minutes", || {
        let lose = "nft 'table inet loss { chain in { type filter hook prerouting priority -300; iifname eth0 numgen random mod 100 < 2 drop; }; }'";
        for node in lab.nodes() {
            lab.run(&node, lose);
        }
        let end = Instant::now() + Duration::from_secs(300);
        thread::scope(|scope| {
            for _ in 0..thread::available_parallelism().expect("a core count").get() {
                scope.spawn(|| while Instant::now() < end {});
            }
        });
        for node in lab.nodes() {
            lab.run(&node, "nft delete table inet loss");
        }
    });
}

pub(crate) fn flood(site: &Site<'_>) {
    const RATE: u32 = 50_000;
    const SECONDS: u32 = 10;
    const QUESTIONS: usize = 500;
    let (lab, address) = (site.lab, site.addresses[0]);
    site.owner();
    let before = failovers(lab);
    let flooder = lab.wire("client", "eth0");
    // In the pool, but given to no Service.
    let frames = Vec::from_iter(
        (0..=255).map(|host| flooder.question(Ipv4Addr::new(198, 18, 22, host).into())),
    );
    let asker = lab.wire("router", "eth0");
    // The asker's own socket must not overflow. The nodes get all of the flood.
    lab.run("switch", "ip link set router type bridge_slave bcast_flood off");
    let start = Instant::now();
    let (took, answered) = thread::scope(|scope| {
        let flooding = scope.spawn(|| {
            for (sent, frame) in (0..RATE * SECONDS).zip(frames.iter().cycle()) {
                if sent % 250 == 0 {
                    sleep(
                        (Duration::from_secs(sent.into()) / RATE).saturating_sub(start.elapsed()),
                    );
                }
                flooder.send(frame);
            }
            start.elapsed()
        });
        let is_answered = |_: &usize| {
            sleep(Duration::from_millis(15));
            asker.send(&asker.question(address));
            asker.next_claim(address, Duration::from_secs(1)).is_some()
        };
        let answered = (0..QUESTIONS).filter(is_answered).count();
        (flooding.join().expect("the flood"), answered)
    });
    lab.run("switch", "ip link set router type bridge_slave bcast_flood on");
    let (rate, moves) = (f64::from(RATE * SECONDS) / took.as_secs_f64(), failovers(lab) - before);
    Row {
        measure: "Layer 2: a flood of 50,000 ARP requests a second for other addresses",
        lodestone: &format!(
            "{} of {QUESTIONS} replies lost and {moves} failovers, at {rate:.0} a second",
            QUESTIONS - answered
        ),
        baseline: "",
        target: "none",
        met: answered == QUESTIONS && moves == 0 && rate >= 0.98 * f64::from(RATE),
    }
    .print();
}
