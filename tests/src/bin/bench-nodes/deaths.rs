//! From a node's death until no connection fails, for a client that opens one every 5 ms.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use lodestone_tests::bench::{Row, median, seconds};
use lodestone_tests::{Lab, eventually};

const WORST: Duration = Duration::from_secs(5);

pub(crate) fn unplug(lab: &Lab, address: IpAddr) {
    let nodes = lab.nodes().into_iter().cycle().take(9);
    let losses = Vec::from_iter(nodes.map(|node| loss(lab, address, || node, Lab::unplug)));
    print("any node unplugged", &losses, Some(Duration::from_millis(3500)));
}

pub(crate) fn leader(lab: &Lab, address: IpAddr) {
    let node = || {
        let pod = eventually("an allocator leads", || lab.leader());
        pod["spec"]["nodeName"].as_str().expect("a node").to_owned()
    };
    let losses = [(); 5].map(|()| loss(lab, address, node, Lab::unplug));
    print("the node of the leading allocator unplugged", &losses, None);
}

pub(crate) fn crash(lab: &Lab, address: IpAddr) {
    let node = || eventually("one node holds the address", || lab.owner(address));
    let losses = [(); 5].map(|()| loss(lab, address, node, Lab::stop));
    print("every process of the holder dies", &losses, None);
}

pub(crate) fn await_service(lab: &Lab, client: &str, address: IpAddr) {
    lab.await_vigilance();
    eventually("every backend serves, and no connection fails", || {
        let pages = (0..50).map(|_| Ok(lab.fetch(client, address)?.node));
        ensure!(pages.collect::<Result<BTreeSet<_>>>()?.len() == lab.nodes().len());
        Ok(())
    });
}

/// The time until the last connection that failed was opened.
fn loss(
    lab: &Lab,
    address: IpAddr,
    node: impl FnOnce() -> String,
    kill: fn(&Lab, &str),
) -> Duration {
    await_service(lab, "client", address);
    lab.forget_marks();
    // Watches have to recover from the last trial. The random part spreads the event between heartbeats.
    sleep(Duration::from_millis(rand::random_range(8000..8300)));
    let (node, prober) = (node(), lab.probe("client", address));
    let start = Instant::now();
    kill(lab, &node);
    sleep(WORST);
    eventually("no connection fails", || {
        (0..50).try_for_each(|_| lab.fetch("client", address).map(drop))
    });
    sleep(Duration::from_secs(1));
    let attempts = prober.finish().attempts;
    lab.heal();
    let last = attempts.iter().rfind(|attempt| attempt.outcome.is_err()).expect("a failure");
    let loss = last.started.saturating_duration_since(start);
    let failures = attempts.iter().filter(|attempt| attempt.outcome.is_err());
    let times =
        Vec::from_iter(failures.map(|it| it.started.saturating_duration_since(start).as_secs()));
    let counts =
        (0..=loss.as_secs()).map(|second| times.iter().filter(|it| **it == second).count());
    let counts = Vec::from_iter(counts);
    eprintln!(
        "bench: {node} cost {}, with {counts:?} failures a second; the last: {:?}",
        seconds(loss),
        last.outcome
    );
    loss
}

fn print(event: &str, losses: &[Duration], usual: Option<Duration>) {
    let (median, worst) = (median(losses), *losses.iter().max().expect("a trial"));
    let target = usual.map(|time| format!("median {} s, worst 5 s", time.as_secs_f64()));
    Row {
        measure: &format!("Layer 2, policy `Cluster`: {event}, until no connection fails"),
        lodestone: &format!(
            "median {}, worst of {} {}",
            seconds(median),
            losses.len(),
            seconds(worst)
        ),
        baseline: "",
        target: target.as_deref().unwrap_or("5 s"),
        met: worst <= WORST && usual.is_none_or(|usual| median <= usual),
    }
    .print();
}
