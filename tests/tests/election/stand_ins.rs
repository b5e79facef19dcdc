//! A switch that drops a stand-in's answers.

use std::net::{IpAddr, UdpSocket};
use std::time::Duration;

use anyhow::{Result, ensure};
use lodestone_tests::speakers::{Tweak, await_successor, cluster_of};
use lodestone_tests::{Lab, Signal, holds_for, promptly};

use crate::trio::{NODES, Trio, mac_text};

#[test]
#[ignore = "needs the lab"]
fn a_hold_ends_once_the_gateway_needs_an_answer_that_no_stand_in_can_give() {
    let lab = cluster_of(&NODES);
    let trio = Trio::start(&lab);
    let address = trio.serve_on("h1", "site");
    let far = lab.on("far", || UdpSocket::bind("0.0.0.0:0")).unwrap();
    let is_routed_to = |node: &str| {
        far.send_to(b".", (address, 80))?;
        router_has(&lab, address, node)
    };
    let forget = || lab.run("router", &format!("ip neighbour flush to {address}"));

    let speaker = trio.speaker("h1").process();
    speaker.signal(Signal::SIGSTOP);
    trio.await_log("h2", 0, "a speaker is away", "h1");
    forget();
    promptly("a stand-in answers the router", || is_routed_to("h1"));
    holds_for(Duration::from_secs(4), "nothing moves with no filter", || is_routed_to("h1"));

    // As Dynamic ARP Inspection does with `validate src-mac`.
    let rules = NODES.map(|node| {
        let mac = mac_text(&lab, node);
        format!("ether saddr {mac} arp saddr ether != {mac} drop;")
    });
    let table = format!(
        "table bridge fault {{ chain forward {{ type filter hook forward priority 0; {} }}; }}",
        rules.join(" ")
    );
    let _filter =
        Tweak::new(&lab, "switch", &format!("nft '{table}'"), "nft delete table bridge fault");
    holds_for(Duration::from_secs(2), "nothing moves while the entry lasts", || is_routed_to("h1"));
    forget();
    promptly("the router is sent to a successor", || is_routed_to("h2"));

    speaker.signal(Signal::SIGCONT);
    await_successor(&lab, address, |owner| owner == "h2");
    holds_for(Duration::from_secs(2), "the successor keeps it", || is_routed_to("h2"));
}

fn router_has(lab: &Lab, address: IpAddr, node: &str) -> Result<()> {
    let entry = lab.run("router", &format!("ip neighbour show to {address}"));
    ensure!(entry.contains(&mac_text(lab, node)), "its entry is {entry:?}");
    Ok(())
}
