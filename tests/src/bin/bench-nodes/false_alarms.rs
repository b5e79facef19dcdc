//! Faults that must move no address, drop no BGP session and mark no Pod.

use std::net::IpAddr;
use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use lodestone_tests::bench::Row;
use lodestone_tests::{Lab, Marks, NAMESPACE, eventually};
use serde_json::{Value, json};

use crate::deaths::await_service;

pub(crate) fn run(lab: &Lab, address: IpAddr) {
    lab.start_frr(None);
    lab.apply_pool("routed", &["198.18.128.1/32"]);
    lab.apply_configuration("BGPAdvertisement", "routed", json!({"ipAddressPools": ["routed"]}));
    let peer = json!({"myASN": 64512, "peerASN": 64500, "peerAddress": lab.ipv4("router")});
    lab.apply_configuration("BGPPeer", "router", peer);
    let annotations = json!({"metallb.io/address-pool": "routed"});
    lab.apply_web_service("routed", json!({"metadata": {"annotations": annotations}}));
    await_service(lab, "far", lab.await_addresses("routed", 1)[0]);
    await_service(lab, "client", address);

    print_harm(lab, "every core saturated and 2 % packet loss, for 5 minutes", || {
        let _loss = lab.lose_packets(2);
        let end = Instant::now() + Duration::from_secs(300);
        thread::scope(|scope| {
            for _ in 0..thread::available_parallelism().expect("a core count").get() {
                scope.spawn(|| while Instant::now() < end {});
            }
        });
    });
    print_harm(lab, "the switch stalls 10 times, for 1 to 4 s", || {
        for length in (1..=4).cycle().take(10) {
            let stall = lab.stall_switch();
            sleep(Duration::from_secs(length));
            drop(stall);
            sleep(Duration::from_secs(5));
        }
    });
}

fn print_harm(lab: &Lab, event: &str, action: impl FnOnce()) {
    lab.forget_marks();
    let claim = || {
        eventually("the address has a holder", || {
            let status = lab.get("ServiceL2Status", NAMESPACE, "l2-default.site")?["status"].take();
            let failovers = lab.total("speaker", "lodestone_layer2_failovers_total")? as u64;
            Ok([status["term"].as_u64().context("no term")?, failovers])
        })
    };
    let (marks, claimed) = (Marks::watch(lab), claim());
    let sessions = eventually("every node has a session", || {
        let sessions = sessions(lab)?;
        ensure!(sessions.len() == lab.nodes().len());
        Ok(sessions)
    });
    action();
    sleep(Duration::from_secs(5));
    // A takeover that is undone may leave the term as it was, and a hand-over is no failover.
    let moves =
        claim().into_iter().zip(claimed).map(|(after, before)| after.abs_diff(before)).max();
    let remaining = self::sessions(lab).expect("the router answers");
    let dropped = sessions.iter().filter(|session| !remaining.contains(session)).count();
    let (moves, marked) = (moves.unwrap_or_default(), marks.take().len());
    Row {
        measure: &format!("False alarms: {event}"),
        lodestone: &format!("{moves} moves, {dropped} BGP sessions dropped, {marked} Pods marked"),
        baseline: "",
        target: "none",
        met: moves == 0 && dropped + marked == 0,
    }
    .print();
}

/// The address and port of each established session. One that was dropped has another port.
fn sessions(lab: &Lab) -> Result<Vec<Value>> {
    let neighbors: Value = serde_json::from_str(&lab.vtysh("show bgp neighbors json")?)?;
    let neighbors = neighbors.as_object().context("no neighbors")?.values();
    let established = neighbors.filter(|it| it["bgpState"] == "Established");
    let end =
        |it: &Value| Ok(json!([it["hostForeign"], it["portForeign"].as_u64().context("no port")?]));
    established.map(end).collect()
}
