//! Graceful restart and BFD in one configuration.

use std::time::Duration;

use lodestone_tests::{Lab, NAMESPACE, Signal, eventually, eventually_within};
use serde_json::{Value, json};

use crate::CLUSTER;
use crate::support::*;

#[test]
#[ignore = "needs the lab"]
fn frr_keeps_routes_over_a_rollout_and_drops_those_of_a_lost_node() {
    let lab = CLUSTER.exclusive();
    rollout_unplug_and_leave(
        &lab,
        &Router::frr(&lab, documented("frr")),
        "show bgp all wide",
        "via-frr",
    );
}

#[test]
#[ignore = "needs the lab"]
fn bird_keeps_routes_over_a_rollout_and_drops_those_of_a_lost_node() {
    let lab = CLUSTER.exclusive();
    rollout_unplug_and_leave(
        &lab,
        &Router::bird(&lab, "router", documented("bird")),
        "birdc show route",
        "via-bird",
    );
}

/// `table` is the command that lists all the routes that the router holds.
fn rollout_unplug_and_leave(lab: &Lab, router: &Router<'_>, table: &str, service: &str) {
    let timers = json!({"receiveInterval": 1500, "transmitInterval": 1500});
    lab.apply_configuration("BFDProfile", "steady", timers);
    advertise(lab, json!({}));
    let options = json!({"bfdProfile": "steady", "enableGracefulRestart": true, "gracefulRestartTime": "10m", "holdTime": "10m"});
    apply_signed_peer(lab, "four", "198.18.0.1", options.clone());
    apply_signed_peer(lab, "six", "2001:db8::1", options);
    let addresses = pair(2);
    expose(lab, service, &addresses);
    let all_is_up = || {
        for (node, peer) in [("n1", "four"), ("n1", "six"), ("n2", "four"), ("n2", "six")] {
            reports(lab, node, peer, "state", "Established");
            reports(lab, node, peer, "bfd", "Up");
        }
        addresses.iter().for_each(|&address| router.forwards(address, &["n1", "n2"]));
    };
    all_is_up();

    for (address, node) in addresses.into_iter().flat_map(|a| [(a, "n1"), (a, "n2")]) {
        eventually("the node serves", || equal(&*lab.fetch("far", address)?.node, node));
    }
    let statuses = || lab.list("ServiceBGPStatus", NAMESPACE, "").unwrap();
    let versions = |statuses: &[Value]| {
        Vec::from_iter(statuses.iter().map(|status| status["metadata"]["resourceVersion"].clone()))
    };
    let monitor = lab.spawn("monitor", "router", &["ip", "monitor", "route"]);
    let connections = addresses.map(|address| lab.hold_connections("far", address, 10));
    let before = eventually("each node has said that it announces", || {
        let statuses = statuses();
        let peers = Vec::from_iter(statuses.iter().map(|status| &status["status"]["peers"]));
        equal(peers, vec![&json!(["four", "six"]); 2])?;
        equal(assignments(lab, service)?.len(), 2).map(|()| versions(&statuses))
    });
    // The sockets that send BFD packets, which are bound and not connected.
    let ports =
        || lab.run("n1", "ss -Hnul 'sport >= :49152' | awk '$4 ~ /11]?:/ {print $4}' | sort");
    let ports_before = ports();
    roll_speakers(lab);
    all_is_up();
    assert_eq!((ports(), ports_before.lines().count()), (ports_before, 2), "RFC 5881 4");
    assert_eq!(connections.map(|connections| connections.finish()), [0, 0]);
    assert_eq!(monitor.log(), "", "the router's routes changed");
    assert_eq!(versions(&statuses()), before, "the status objects were rewritten");
    assert_eq!(assignments(lab, service).unwrap().len(), 2, "the events were repeated");

    // An edit keeps the routes for longer than a crash does.
    let edit =
        |password| lab.patch("BGPPeer", NAMESPACE, "four", json!({"spec": {"password": password}}));
    edit("not-yet-on-the-router");
    reports(lab, "n1", "four", "lastError", "a password is set");
    edit("change-me");
    all_is_up();
    assert_eq!(monitor.log(), "", "the edit changed the router's routes");

    // The hold and restart times are far beyond the wait, so only the resumed BFD can do this.
    lab.unplug("n1");
    addresses.iter().for_each(|&address| router.forwards(address, &["n2"]));
    assert_ne!(monitor.log(), "", "the monitor sees nothing");
    let cut_off = lab.speaker_pod("n1").unwrap();
    eventually("the node has noticed too", || {
        contains(&lab.log(&cut_off), &["BFD found the path"])
    });
    lab.replug("n1");
    all_is_up();

    // To the router, a speaker that dies for good is a node that has lost all its processes.
    let staying_dead = refuse_connections(lab);
    lab.speaker_process("n1").signal(Signal::SIGKILL);
    eventually_within(Duration::from_secs(9), "the dead node's routes go", || {
        addresses.iter().try_for_each(|&address| equal(router.next_hops(address)?.len(), 1))
    });
    drop(staying_dead);
    all_is_up();

    // A speaker that stops on a cordoned node is leaving.
    let staying_away = refuse_connections(lab);
    lab.patch("Node", "", "n2", json!({"spec": {"unschedulable": true}}));
    let pod = lab.speaker_pod("n2").unwrap();
    lab.delete("Pod", NAMESPACE, pod["metadata"]["name"].as_str().unwrap());
    eventually_within(Duration::from_secs(60), "the routes are withdrawn", || {
        let routes = router.ask(table)?;
        let is_held = |hop| routes.contains(&format!("{hop} "));
        equal(["198.18.0.11", "198.18.0.12", "2001:db8::12"].map(is_held), [true, false, false])
    });
    drop(staying_away);
    eventually("its successor starts", || {
        equal(lab.speaker_pod("n2")?["metadata"]["uid"] == pod["metadata"]["uid"], false)
    });
    lab.await_rollout("DaemonSet", NAMESPACE, "speaker");
}
