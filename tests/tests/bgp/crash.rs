//! A router goes on using a node whose speaker has died, so that node passes new connections to a deputy.
#![expect(clippy::disallowed_methods, reason = "a test reads the clock")]

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::thread::sleep;
use std::time::{Duration, Instant};

use lodestone_tests::{Lab, Signal, eventually};
use serde_json::json;

use crate::CLUSTER;
use crate::support::*;

#[test]
#[ignore = "needs the lab"]
fn new_connections_avoid_a_dead_node_before_the_router_does() {
    let lab = CLUSTER.exclusive();
    let router = Router::frr(&lab, documented("frr"));
    let addresses = pair(41);
    advertise(&lab, json!({}));
    for (name, address) in [("four", "198.18.0.1"), ("six", "2001:db8::1")] {
        apply_signed_peer(&lab, name, address, json!({}));
    }
    expose(&lab, "crashing", &addresses);
    let settle = || {
        lab.await_hand_over(&addresses);
        for address in addresses {
            router.forwards(address, &NODES);
            let family = if address.is_ipv4() { "ip" } else { "ip6" };
            let list = format!("nft list map {family} lodestone deputies");
            eventually("each node has a deputy", || {
                NODES
                    .iter()
                    .try_for_each(|it| contains(&lab.run(it, &list), &[&address.to_string()]))
            });
            eventually("both nodes serve", || equal(servers(&lab, address)?, set(&NODES)));
        }
    };
    let hold = || addresses.map(|address| lab.hold_connections("far", address, 10));

    // The router keeps a frozen speaker's routes for the hold time.
    settle();
    // Attempts that went to a Pod that was already dead. Their clients try again.
    let attempt =
        format!("-p tcp -s 198.19.255.100 -d {} --dport 80 --state SYN_SENT -t 60", addresses[0]);
    lab.run(
        "n1",
        &format!("for port in $(seq 901 920); do conntrack -I {attempt} --sport $port; done"),
    );
    let again = format!(
        "for port in $(seq 901 920); do curl -fsSm 1 --local-port $port {}; done",
        addresses[0]
    );
    let (n1, older) = (lab.speaker_process("n1"), hold());
    n1.signal(Signal::SIGSTOP);
    sleep(NOTICED);
    let (served, newer) = (addresses.map(|address| servers(&lab, address).ok()), hold());
    let repeated = lab.try_run("far", &again).result().map(drop);
    let hops = addresses.map(|address| router.next_hops(address).unwrap().len());
    n1.signal(Signal::SIGCONT);
    assert_eq!((served, hops), ([(); 2].map(|()| Some(set(&["n2"]))), [2, 2]));
    repeated.unwrap();
    settle();
    assert_eq!([older, newer].map(|held| held.map(|it| it.finish())), [[0, 0]; 2]);

    // Each serves what the other passes on, and passes none of it back.
    let speakers = NODES.map(|node| lab.speaker_process(node));
    speakers.iter().for_each(|speaker| speaker.signal(Signal::SIGSTOP));
    sleep(NOTICED);
    let served = addresses.map(|address| servers(&lab, address).ok());
    speakers.iter().for_each(|speaker| speaker.signal(Signal::SIGCONT));
    assert_eq!(served, [(); 2].map(|()| Some(set(&NODES))));

    // FRR keeps the routes for a second after this.
    settle();
    let probers = addresses.map(|address| lab.probe("far", address));
    lab.stop("n1");
    let noticed = Instant::now() + NOTICED;
    addresses.iter().for_each(|&address| router.forwards(address, &["n2"]));
    for probe in probers.map(|prober| prober.finish()) {
        let later = Vec::from_iter(probe.attempts.iter().filter(|it| it.started > noticed));
        let errors = Vec::from_iter(later.iter().filter_map(|it| it.outcome.as_ref().err()));
        assert!(!later.is_empty() && errors.is_empty(), "of {}: {errors:?}", later.len());
    }
    lab.start_again("n1");
    settle();
}

/// The nodes whose Pods answer a number of new connections.
fn servers(lab: &Lab, address: IpAddr) -> anyhow::Result<BTreeSet<String>> {
    (0..24).map(|_| Ok(lab.fetch("far", address)?.node)).collect()
}

fn set(nodes: &[&str]) -> BTreeSet<String> {
    nodes.iter().map(ToString::to_string).collect()
}

const NODES: [&str; 2] = ["n1", "n2"];
/// Between the time for which a pulse lasts and the shortest restart time.
const NOTICED: Duration = Duration::from_millis(400);
