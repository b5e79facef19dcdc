//! Answers that look like a sign of life, and are none.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::thread::sleep;
use std::time::Duration;

use anyhow::ensure;
use lodestone_tests::speakers::{Tweak, await_successor, cluster_of};
use lodestone_tests::{Lab, Signal, holds_for, promptly};

use crate::trio::{NODES, Trio};

/// Long enough for speakers to try their probes on each other.
const FIRST_PROBES: Duration = Duration::from_secs(2);

#[test]
#[ignore = "needs the lab"]
fn an_address_that_every_node_has_keeps_no_dead_node_alive() {
    let lab = cluster_of(&NODES);
    // As Docker Compose and VirtualBox make them. No list of exclusions could name the second.
    let links = [("br-x", "172.18.0.1/16"), ("nat0", "10.0.2.15/24")];
    let _links = NODES.map(|node| {
        links.map(|(name, address)| {
            let add = format!(
                "ip link add {name} up type veth peer name veth-{name}
                 ip link set veth-{name} up
                 ip address add {address} dev {name}"
            );
            Tweak::new(&lab, node, &add, &format!("ip link delete {name}"))
        })
    });
    let _no_gateway = Tweak::new(
        &lab,
        "h3",
        "ip route delete default; ip -6 route delete default",
        "ip route add default via 198.18.0.1; ip -6 route add default via 2001:db8::1",
    );
    let trio = Trio::start(&lab);
    let address = trio.serve_on("h1", "site");
    sleep(FIRST_PROBES);

    for (holder, successor) in [("h1", "h2"), ("h2", "h3")] {
        lab.unplug(holder);
        await_successor(&lab, address, |owner| owner == successor);
    }
}

#[test]
#[ignore = "needs the lab"]
fn with_ping_blocked_a_router_that_answers_for_others_keeps_no_dead_node_alive() {
    let lab = cluster_of(&NODES);
    let _firewalls = NODES.map(|node| Tweak::firewall(&lab, node, "icmp type echo-request"));
    let trio = Trio::start(&lab);
    let address = trio.serve_on("h1", "site");
    let _caches = ["h1", "h2", "h3", "cp", "client"]
        .map(|host| Tweak::new(&lab, host, ":", "ip -4 neighbour flush dev eth0"));
    let proxy = |on: u8, delay: u8| {
        format!(
            "sysctl -qw net.ipv4.conf.eth0.proxy_arp_pvlan={on} net.ipv4.neigh.eth0.proxy_delay={delay}"
        )
    };
    let _proxy = Tweak::new(&lab, "router", &proxy(1, 0), &proxy(0, 80));
    sleep(FIRST_PROBES);

    // The node's own answers still count.
    let speaker = trio.speaker("h1").process();
    speaker.signal(Signal::SIGSTOP);
    promptly("another node stands in", || is_answered_by(&lab, address, "h1"));
    holds_for(Duration::from_secs(1), "the address stays", || is_answered_by(&lab, address, "h1"));
    let logged = trio.speaker("h2").log().len();
    speaker.signal(Signal::SIGCONT);
    trio.await_log("h2", logged, "hearing a speaker", "h1");

    lab.unplug("h1");
    promptly("h2 takes over", || is_answered_by(&lab, address, "h2"));
}

/// Succeeds if the client is sent to the router, which answers for everything, and to `node`.
fn is_answered_by(lab: &Lab, address: IpAddr, node: &str) -> anyhow::Result<()> {
    let hosts = lab.answerers(address);
    ensure!(hosts == BTreeSet::from(["router", node].map(String::from)), "{hosts:?} answer");
    Ok(())
}
