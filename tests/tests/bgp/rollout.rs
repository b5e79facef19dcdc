//! Rollouts, crashes and pulled cables under a BGPPeer that has no options.

use std::net::IpAddr;
use std::thread::sleep;
use std::time::Duration;

use anyhow::ensure;
use lodestone_tests::speakers::{Tweak, without_host_rules};
use lodestone_tests::{
    Lab, NAMESPACE, Output, Signal, binary, eventually, eventually_within, holds_for,
};
use serde_json::{Value, json};

use crate::CLUSTER;
use crate::support::*;

#[test]
#[ignore = "needs the lab"]
fn frr_keeps_every_route_over_a_rollout_but_not_over_a_crash() {
    let lab = CLUSTER.exclusive();
    roll_and_crash(
        &lab,
        &Router::frr(&lab, include_str!("../../lab/frr.conf")),
        pair(21),
        pair(22),
    );
}

#[test]
#[ignore = "needs the lab"]
fn bird_keeps_every_route_over_a_rollout_but_not_over_a_crash() {
    let lab = CLUSTER.exclusive();
    roll_and_crash(&lab, &Router::bird(&lab, "router", &bird("")), pair(23), pair(24));
}

#[test]
#[ignore = "needs the lab"]
fn frr_with_a_minimum_hold_time_gets_a_longer_one_from_each_speaker() {
    let lab = CLUSTER.exclusive();
    let line = " bgp graceful-restart\n";
    let strict = include_str!("../../lab/frr.conf")
        .replace(line, &format!("{line} bgp minimum-holdtime 30\n"));
    refuse_and_roll(&lab, &Router::frr(&lab, &strict), pair(27));
}

#[test]
#[ignore = "needs the lab"]
fn bird_with_a_minimum_hold_time_gets_a_longer_one_from_each_speaker() {
    let lab = CLUSTER.exclusive();
    refuse_and_roll(&lab, &Router::bird(&lab, "router", &bird("min hold time 30;")), pair(28));
}

#[test]
#[ignore = "needs the lab"]
fn routes_lapse_if_no_speaker_follows() {
    let lab = CLUSTER.exclusive();
    let router = Router::bird(&lab, "router", &bird(""));
    let addresses = pair(25);
    connect(&lab, &router, addresses, json!({"gracefulRestartTime": "5s"}));
    let hops = || addresses.map(|address| router.next_hops(address).unwrap().len());

    let daemon_set = lab.get("DaemonSet", NAMESPACE, "speaker").unwrap();
    let image = daemon_set["spec"]["template"]["spec"]["containers"][0]["image"].as_str().unwrap();
    let set_image = |image: &str| {
        let change = format!("speaker={image}");
        lab.kubectl(&["-n", NAMESPACE, "set", "image", "daemonset/speaker", &change]);
    };
    set_image("lab.invalid/missing:1");
    eventually("a speaker has gone", || {
        equal(router.ask("birdc show protocols")?.matches("Established").count(), 2)
    });
    holds_for(Duration::from_secs(2), "its routes stay", || equal(hops(), [2, 2]));
    eventually_within(Duration::from_secs(10), "its routes go", || equal(hops(), [1, 1]));
    set_image(image);
    lab.await_rollout("DaemonSet", NAMESPACE, "speaker");
}

#[test]
#[ignore = "needs the lab"]
fn a_rollout_waits_for_a_router_that_keeps_no_routes_and_holds_a_node_off() {
    let lab = CLUSTER.exclusive();
    let router = Router::bird(&lab, "router", &bird("graceful restart off;"));
    let addresses = pair(26);
    connect(&lab, &router, addresses, json!({"connectTime": "1s"}));
    let hops = || addresses.map(|address| router.next_hops(address).unwrap().len());
    assert_clean_status(&lab);
    await_serving(&lab, &addresses, &["n1", "n2"]);
    let probers = addresses.map(|address| lab.probe_every(PERIOD, "far", (address, 80)));

    let holding_off = refuse_connections(&lab);
    lab.kubectl(&["-n", NAMESPACE, "rollout", "restart", "daemonset/speaker"]);
    eventually("one node withdraws", || equal(hops(), [1, 1]));
    // Beyond the wait for a router that is down, and the readiness probe's period.
    holds_for(Duration::from_secs(16), "the other stays", || equal(hops(), [1, 1]));
    drop(holding_off);
    lab.await_rollout("DaemonSet", NAMESPACE, "speaker");
    assert_eq!(hops(), [2, 2]);
    for probe in probers.map(|prober| prober.finish()) {
        // Those in flight when the router's next hops change may be reset, but none lacks a route.
        let errors = probe.attempts.iter().filter_map(|attempt| attempt.outcome.as_ref().err());
        assert_eq!(errors.filter(|error| error.contains("unreachable")).count(), 0);
    }
}

#[test]
#[ignore = "needs the lab"]
fn with_no_host_rules_routers_are_asked_to_keep_routes_only_just_before_a_restart() {
    let lab = CLUSTER.exclusive();
    let speakers = without_host_rules(&lab);
    let frr = Router::frr(&lab, include_str!("../../lab/frr.conf"));
    let bird = Router::bird(&lab, "client", &bird(""));
    apply_peer(&lab, "bird", "198.18.0.100", json!({}));
    let (shared, sole) = (pair(29), pair(30));
    connect(&lab, &frr, shared, json!({}));
    expose_one_pod(&lab, "sole", &sole, "n1");
    [&frr, &bird].iter().for_each(|router| router.forwards(sole[0], &["n1"]));
    has_restart_time(&frr, 0).unwrap();
    let sessions = bird.ask("birdc show protocols all").unwrap();
    assert!(!sessions.contains("Restart time: 1\n"), "{sessions}");
    assert_clean_status(&lab);

    let restarting = lab.retire_speaker("n1");
    for router in [&frr, &bird] {
        holds_for(Duration::from_secs(1), "the route waits for the next speaker", || {
            equal(router.next_hops(sole[0])?.len(), 1)
        });
    }
    drop(restarting);
    lab.await_rollout("DaemonSet", NAMESPACE, "speaker");

    // The second node to get its rules back has the first one's answer before it connects.
    drop(speakers);
    let sessions = frr.ask("show bgp neighbors").unwrap();
    assert_eq!(sessions.matches("Remote Restart timer is 1 seconds").count(), 2, "{sessions}");
}

#[test]
#[ignore = "needs the lab"]
fn the_restart_time_follows_hand_over_but_resets_no_session_that_carries_traffic() {
    let lab = CLUSTER.exclusive();
    let router = Router::frr(&lab, include_str!("../../lab/frr.conf"));
    let guard = "nft 'table bridge guard { chain forward { type filter hook forward priority 0; \
                 ip saddr 192.0.0.8 drop; ip6 saddr 100::8 drop; }; }'";
    let source_guard = Tweak::new(&lab, "switch", guard, "nft delete table bridge guard");
    peer(&lab, json!({}));
    eventually("the sessions are up", || {
        equal(router.ask("show bgp neighbors")?.matches(" Established").count(), 4)
    });
    expose(&lab, "shared", &pair(31));
    eventually("the first Service's probes have failed", || has_restart_time(&router, 0));

    // The new speakers connect before they have probed. On a cordoned node, the old one leaves.
    let cordon = Tweak::new(&lab, "cp", "kubectl cordon n1", "kubectl uncordon n1");
    roll_speakers(&lab);
    drop(cordon);
    has_restart_time(&router, 0).unwrap();

    drop(source_guard);
    lab.nodes().iter().for_each(|node| lab.await_bgp_hand_over(node, true));
    holds_for(Duration::from_secs(1), "the sessions go on", || has_restart_time(&router, 0));
    roll_speakers(&lab);
    has_restart_time(&router, 1).unwrap();
}

#[test]
#[ignore = "needs the lab"]
fn nodes_in_two_racks_offer_no_restart_time_even_before_the_first_service() {
    let lab = CLUSTER.exclusive();
    let router = Router::frr(&lab, include_str!("../../lab/frr.conf"));
    let _uplinks = [("n1", "198.19.1"), ("n2", "198.19.2")].map(|(node, subnet)| {
        apply_peer(&lab, node, &format!("{subnet}.1"), json!({"nodeSelectors": only(node)}));
        let add = format!(
            "ip link add uplink up type veth peer tor; ip link set tor up
             ip address add {subnet}.2/24 dev uplink"
        );
        Tweak::new(&lab, node, &add, "ip link delete uplink")
    });
    peer(&lab, json!({}));
    eventually("FRR is offered none", || has_restart_time(&router, 0));
}

/// FRR has all four sessions, and would keep their routes for so long after a crash.
fn has_restart_time(frr: &Router<'_>, seconds: u8) -> anyhow::Result<()> {
    let sessions = frr.ask("show bgp neighbors")?;
    let texts = [" Established".into(), format!("Remote Restart timer is {seconds} seconds")];
    ensure!(texts.iter().all(|text| sessions.matches(text).count() == 4), "{sessions}");
    Ok(())
}

/// Both nodes announce `shared`, and one announces `sole`.
fn roll_and_crash(lab: &Lab, router: &Router<'_>, shared: [IpAddr; 2], sole: [IpAddr; 2]) {
    connect(lab, router, shared, json!({}));
    expose_one_pod(lab, "sole", &sole, "n1");
    let all_is_up = || {
        shared.iter().for_each(|&address| router.forwards(address, &["n1", "n2"]));
        sole.iter().for_each(|&address| router.forwards(address, &["n1"]));
    };
    all_is_up();

    await_serving(lab, &shared, &["n1", "n2"]);
    await_serving(lab, &sole, &["n1"]);
    let addresses = [shared, sole].concat();
    let monitor = monitor_routes(lab);
    let clients = Vec::from_iter(addresses.iter().map(|&address| {
        (lab.hold_connections("far", address, 10), lab.probe_every(PERIOD, "far", (address, 80)))
    }));
    roll_speakers(lab);
    let outcomes =
        Vec::from_iter(clients.into_iter().map(|(held, new)| (held.finish(), new.finish())));
    assert_eq!(monitor.log(), "", "the router's routes changed");
    for (address, (broken, probe)) in addresses.iter().zip(outcomes) {
        let lost = Vec::from_iter(probe.attempts.iter().filter(|it| it.outcome.is_err()));
        assert_eq!(
            (broken, lost.len()),
            (0, 0),
            "{address} from {:?}: {lost:?}",
            probe.attempts[0]
        );
    }
    assert_clean_status(lab);

    for _ in 0..2 {
        lab.unplug("n1");
        sleep(Duration::from_secs(2));
        lab.replug("n1");
        sleep(Duration::from_secs(1));
    }
    assert_eq!(monitor.log(), "", "a stall cost a route");
    let n1_is_gone = || {
        let hops = addresses.iter().map(|&address| Ok(router.next_hops(address)?.len()));
        equal(hops.collect::<anyhow::Result<_>>()?, vec![1, 1, 0, 0])
    };
    let cut_off = lab.speaker_pod("n1").unwrap();
    lab.unplug("n1");
    eventually_within(Duration::from_secs(14), "the unplugged node's routes go", n1_is_gone);
    eventually_within(Duration::from_secs(8), "the node has noticed too", || {
        contains(&lab.log(&cut_off), &["acknowledged nothing for 9 s"])
    });
    lab.replug("n1");
    all_is_up();

    // The new speaker must not have kept the long restart time. An idle BIRD acts 3 s late.
    let staying_dead = refuse_connections(lab);
    lab.speaker_process("n1").signal(Signal::SIGKILL);
    eventually_within(Duration::from_secs(8), "the crashed node's routes go", n1_is_gone);
    assert_ne!(monitor.log(), "", "the monitor sees nothing");
    drop(staying_dead);
    all_is_up();
}

fn refuse_and_roll(lab: &Lab, router: &Router<'_>, addresses: [IpAddr; 2]) {
    connect(lab, router, addresses, json!({}));
    let warning = "refused a hold time of 9 s, so it is 90 s";
    let sessions = [("n1", "four"), ("n1", "six"), ("n2", "four"), ("n2", "six")];
    for (node, peer) in sessions {
        assert_eq!(reports(lab, node, peer, "warnings", warning)["proposedHoldTime"], 90);
    }
    for arguments in [&["status"][..], &["explain", "shared"]] {
        let screen = Output::of(lab.command("cp", binary()).args(arguments), "").stdout;
        contains(&screen, &[warning]).unwrap();
    }

    let monitor = monitor_routes(lab);
    roll_speakers(lab);
    assert_eq!(monitor.log(), "", "the router's routes changed");
    for (node, peer) in sessions {
        let report = reports(lab, node, peer, "lastError", "null");
        assert_eq!(report["proposedHoldTime"], 90, "{report}");
    }

    // A time that the user has set stands, even though the router refuses it.
    apply_peer(lab, "four", "198.18.0.1", json!({"holdTime": "9s"}));
    reports(lab, "n1", "four", "lastError", "unacceptable hold time");
    router.forwards(addresses[0], &[]);
    holds_for(Duration::from_secs(3), "it stays down", || {
        equal(router.next_hops(addresses[0])?.len(), 0)
    });

    // A speaker that saw the next test's peers in the same moment would keep the longer time.
    ["four", "six"].iter().for_each(|peer| lab.delete("BGPPeer", NAMESPACE, peer));
    for node in lab.nodes() {
        eventually("the sessions are gone", || {
            let state = lab.get("ConfigurationState", NAMESPACE, &format!("speaker-{node}"))?;
            equal(state["status"]["bgp"].is_null(), true)
        });
    }
}

/// Connects both nodes in both families, and has both announce a Service.
fn connect(lab: &Lab, router: &Router<'_>, addresses: [IpAddr; 2], options: Value) {
    peer(lab, options);
    expose(lab, "shared", &addresses);
    addresses.iter().for_each(|&address| router.forwards(address, &["n1", "n2"]));
}

fn peer(lab: &Lab, options: Value) {
    lab.await_rollout("DaemonSet", NAMESPACE, "speaker");
    advertise(lab, json!({}));
    for (name, address) in [("four", "198.18.0.1"), ("six", "2001:db8::1")] {
        let mut spec = json!({"myASN": 64512, "peerASN": 64500, "peerAddress": address});
        spec.as_object_mut().unwrap().extend(options.as_object().unwrap().clone());
        lab.apply_configuration("BGPPeer", name, spec);
    }
}

/// A connection that comes before the proxy's rules leaves a conntrack entry with no translation,
/// which would swallow a later one from the same port. So none is tried until they are there.
fn await_serving(lab: &Lab, addresses: &[IpAddr], nodes: &[&str]) {
    for &address in addresses {
        for node in nodes {
            eventually("the proxy has its rules", || {
                ensure!(lab.proxy_has(node, address));
                Ok(())
            });
        }
        for &node in nodes {
            eventually("the node serves", || equal(&*lab.fetch("far", address)?.node, node));
        }
    }
}

fn expose_one_pod(lab: &Lab, service: &str, addresses: &[IpAddr], node: &str) {
    let pods = lab.list("Pod", "default", "app=web").unwrap();
    let pod = pods.iter().find(|pod| pod["spec"]["nodeName"] == node).unwrap();
    let labels = json!({"metadata": {"labels": {"node": node}}});
    lab.patch("Pod", "default", pod["metadata"]["name"].as_str().unwrap(), labels);
    expose_pods(lab, service, addresses, json!({"node": node}));
}

fn assert_clean_status(lab: &Lab) {
    for (node, peer) in [("n1", "four"), ("n1", "six"), ("n2", "four"), ("n2", "six")] {
        let report = reports(lab, node, peer, "state", "Established");
        assert_eq!(report, json!({"peer": peer, "state": "Established"}));
    }
}

/// The manual's BIRD, with another line in place of the password and those on restarts and BFD.
fn bird(line: &str) -> String {
    let lines = "password \"change-me\";\n  graceful restart aware;\n  bfd on;";
    assert!(documented("bird").contains(lines));
    documented("bird").replace(lines, line)
}

const PERIOD: Duration = Duration::from_millis(20);
