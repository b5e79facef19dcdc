//! A router goes on using a node whose speaker has died, so that node passes traffic to a deputy.
#![expect(clippy::disallowed_methods, reason = "a test reads the clock")]

use std::collections::BTreeSet;
use std::net::{IpAddr, SocketAddr};
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::Result;
use lodestone_tests::speakers::Tweak;
use lodestone_tests::{Lab, NAMESPACE, Signal, UdpFlow, eventually};
use serde_json::{Value, json};
use socket2::{Domain, Protocol, Socket, Type};

use crate::CLUSTER;
use crate::support::*;

#[test]
#[ignore = "needs the lab"]
fn new_connections_avoid_a_dead_node_before_the_router_does() {
    let lab = CLUSTER.exclusive();
    let router = connect(&lab, json!({}));
    let addresses = serve(&lab, &router, 41, json!({}));
    lab.await_deputies(&addresses);

    // FRR keeps the routes for a second after this.
    let probers = addresses.map(|address| lab.probe("far", address));
    lab.stop("n1");
    let dead = Instant::now();
    addresses.iter().for_each(|&address| router.forwards(address, &["n2"]));
    for probe in probers.map(|prober| prober.finish()) {
        let later = Vec::from_iter(probe.attempts.iter().filter(|it| it.started > dead));
        let errors = Vec::from_iter(later.iter().filter_map(|it| it.outcome.as_ref().err()));
        assert!(!later.is_empty() && errors.is_empty(), "of {}: {errors:?}", later.len());
    }
    lab.start_again("n1");
    for address in addresses {
        eventually("both nodes serve", || equal(servers(&lab, address)?, set(&NODES)));
    }
}

#[test]
#[ignore = "needs the lab"]
fn a_deputy_takes_every_protocol_and_only_from_a_speaker_that_has_died() {
    let lab = CLUSTER.exclusive();
    let router = connect(&lab, json!({}));
    let addresses = serve(&lab, &router, 42, json!({}));
    let sticky = serve(&lab, &router, 43, json!({"sessionAffinity": "ClientIP"}));
    let all = [addresses, sticky].concat();
    lab.await_deputies(&all);
    let _routes = pin(&lab, "n1", &all);
    let served = || Vec::from_iter(all.iter().map(|&address| servers(&lab, address).ok()));
    let by = |node| vec![Some(set(&[node])); all.len()];
    let hold = || addresses.map(|address| lab.hold_connections("far", address, 10));
    let (older, flows) = (hold(), addresses.map(|address| flow(&lab, address)));

    let speaker = lab.speaker_process("n1");
    speaker.signal(Signal::SIGSTOP);
    sleep(Duration::from_millis(400));
    let frozen = served();
    speaker.signal(Signal::SIGCONT);
    assert_eq!(frozen, by("n1"));

    // Attempts that went to a Pod that was already dead. Their clients try again.
    let attempt =
        format!("-p tcp -s 198.19.255.100 -d {} --dport 80 --state SYN_SENT -t 60", addresses[0]);
    let ports = "for port in $(seq 901 910); do";
    lab.run("n1", &format!("{ports} conntrack -I {attempt} --sport $port; done"));
    let count = "nft 'table inet count { chain sctp-in { type filter hook prerouting priority -150; \
                 ip protocol sctp ip ttl 64 counter; ip6 nexthdr sctp ip6 hoplimit 64 counter; }; }'";
    let _count = Tweak::new(&lab, "n2", count, "nft delete table inet count");

    // This kernel may have no IPVS, which takes the Services' packets there.
    let ipvs = "nft 'table inet ipvs { chain out { type filter hook output priority -98; \
                ct state untracked th dport { 7, 80 } drop; }; }'";
    let _ipvs = NODES.map(|node| Tweak::new(&lab, node, ipvs, "nft delete table inet ipvs"));

    let dead = lab.kill_speaker("n1");
    lab.prolong_deputies("n1");
    flows.iter().for_each(|flow| flow.echo(FRAGMENTED).unwrap());
    addresses.iter().for_each(|&address| send_sctp(&lab, address));
    lab.run("far", &format!("{ports} curl -fsSm 5 --local-port $port {}; done", addresses[0]));
    let newer = hold();
    assert_eq!(served(), by("n2"));
    drop(dead);
    assert_eq!(have_served(&lab, "n2", &flows, addresses), [true; 2]);
    assert_eq!(lab.run("n2", "nft list table inet count").matches("packets 1 ").count(), 2);
    eventually("the node serves again", || equal(served(), by("n1")));
    assert_eq!([older, newer].map(|held| held.map(|it| it.finish())), [[0, 0]; 2]);

    // Only the new speaker can have named a deputy for these.
    let addresses = serve(&lab, &router, 44, json!({}));
    lab.await_deputies(&addresses);
    let _routes = pin(&lab, "n1", &addresses);
    let probers = addresses.map(|it| lab.probe_every(Duration::from_millis(20), "far", (it, 80)));
    let (speaker, pod) = (lab.speaker_process("n1"), lab.speaker_pod("n1").unwrap());
    lab.delete("Pod", NAMESPACE, pod["metadata"]["name"].as_str().unwrap());
    eventually("the speaker has stopped", || equal(speaker.is_running(), false));
    lab.await_rollout("DaemonSet", NAMESPACE, "speaker");
    probers.map(|it| it.finish()).iter().for_each(|probe| assert_eq!(probe.nodes(), ["n1"]));
}

/// The router keeps the routes for long enough that a speaker may be back.
#[test]
#[ignore = "needs the lab"]
fn with_graceful_restart_turned_on_a_deputy_takes_no_client_from_its_pod() {
    let lab = CLUSTER.exclusive();
    let router = connect(&lab, json!({"enableGracefulRestart": true}));
    let sticky = serve(&lab, &router, 45, json!({"sessionAffinity": "ClientIP"}));
    let addresses = serve(&lab, &router, 46, json!({}));
    lab.await_deputies(&addresses);
    let _routes = pin(&lab, "n1", &[addresses, sticky].concat());
    let flows = addresses.map(|address| flow(&lab, address));

    // Each serves what the other passes on, and passes none of it back.
    let dead = NODES.map(|node| (lab.kill_speaker(node), lab.prolong_deputies(node)));
    flows.iter().for_each(|flow| flow.echo(FRAGMENTED).unwrap());
    let served = [addresses, sticky].map(|pair| pair.map(|it| servers(&lab, it).unwrap()));
    drop(dead);
    assert_eq!(served, ["n2", "n1"].map(|node| [set(&[node]), set(&[node])]));
    assert_eq!(have_served(&lab, "n2", &flows, addresses), [false; 2]);
    roll_speakers(&lab);
}

fn connect(lab: &Lab, options: Value) -> Router<'_> {
    let router = Router::frr(lab, documented("frr"));
    advertise(lab, json!({}));
    for (name, address) in [("four", "198.18.0.1"), ("six", "2001:db8::1")] {
        apply_signed_peer(lab, name, address, options.clone());
    }
    router
}

/// A `Local` Service of both families, with a UDP port too.
fn serve(lab: &Lab, router: &Router<'_>, number: u8, mut spec: Value) -> [IpAddr; 2] {
    let (name, addresses) = (format!("crashing-{number}"), pair(number));
    expose(lab, &name, &addresses);
    let mut ports = lab.get("Service", "default", &name).unwrap()["spec"]["ports"].take();
    ports.as_array_mut().unwrap().push(json!({"name": "udp", "port": 7, "protocol": "UDP"}));
    spec["ports"] = ports;
    lab.patch("Service", "default", &name, json!({"spec": spec}));
    for address in addresses {
        router.forwards(address, &NODES);
        for node in NODES {
            eventually("the proxy has the UDP port", || {
                contains(&lab.run(node, "nft list ruleset"), &[&format!("{address} . udp")])
            });
        }
    }
    addresses
}

/// Makes the router send the addresses to one node, whatever BGP says.
fn pin<'a>(lab: &'a Lab, node: &str, addresses: &[IpAddr]) -> Tweak<'a> {
    let script = |verb: &str| {
        String::from_iter(addresses.iter().map(|it| {
            let hop: IpAddr =
                if it.is_ipv4() { lab.ipv4(node).into() } else { lab.ipv6(node).into() };
            format!("ip route {verb} {it} via {hop} metric 1\n")
        }))
    };
    Tweak::new(lab, "router", &script("add"), &script("delete"))
}

fn flow(lab: &Lab, address: IpAddr) -> UdpFlow {
    eventually("UDP is echoed", || lab.udp_flow("far", address))
}

fn have_served(lab: &Lab, node: &str, flows: &[UdpFlow; 2], addresses: [IpAddr; 2]) -> [bool; 2] {
    [0, 1].map(|it| {
        let (port, address) = (flows[it].port(), addresses[it]);
        !lab.run(node, &format!("conntrack -L -p udp --sport {port} -d {address}")).is_empty()
    })
}

/// A bare header, since the kernel may have no SCTP sockets.
fn send_sctp(lab: &Lab, address: IpAddr) {
    let server = SocketAddr::new(address, 0);
    let open = || Socket::new(Domain::for_address(server), Type::RAW, Some(Protocol::SCTP));
    let header = [0, 7, 0, 7, 0, 0, 0, 0, 0, 0, 0, 0];
    lab.on("far", open).unwrap().send_to(&header, &server.into()).unwrap();
}

/// The nodes whose Pods answer a number of new connections.
fn servers(lab: &Lab, address: IpAddr) -> Result<BTreeSet<String>> {
    (0..12).map(|_| Ok(lab.fetch("far", address)?.node)).collect()
}

fn set(nodes: &[&str]) -> BTreeSet<String> {
    nodes.iter().map(ToString::to_string).collect()
}

const NODES: [&str; 2] = ["n1", "n2"];
/// More bytes than fit in a packet.
const FRAGMENTED: usize = 2000;
