//! Beside another daemon on the node, and a router that restarts.

use std::net::TcpStream;
use std::time::Duration;

use lodestone_tests::{Signal, eventually, holds_for};
use serde_json::json;

use crate::support::*;
use crate::*;

/// FRR with each node listed. It drops a session when its node connects again.
const LISTING: &str = "
bfd
 profile nodes
  receive-interval 600
  transmit-interval 600
!
router bgp 64500
 bgp router-id 198.18.0.1
 no bgp ebgp-requires-policy
 bgp graceful-restart
 bgp graceful-restart preserve-fw-state
 neighbor nodes peer-group
 neighbor nodes remote-as 64512
 neighbor nodes passive
 neighbor nodes bfd profile nodes
 neighbor 198.18.0.11 peer-group nodes
 neighbor 198.18.0.12 peer-group nodes
 neighbor 198.18.0.13 peer-group nodes
";

/// A network plugin's daemon, which listens on port 179 and announces its Pods to one neighbour.
fn plugin<'a>(lab: &'a Lab, node: &'a str, neighbour: &str, has_bfd: bool) -> Router<'a> {
    let bfd = r#"protocol bfd { interface "*" { interval 600 ms; }; }"#;
    let configuration = format!(
        "router id {}; protocol device {{}} {}
        protocol static {{ ipv4; route 198.18.99.1/32 blackhole; }}
        protocol bgp {{
            local as 64512; neighbor {neighbour} as 64500; bfd {}; connect delay time 1;
            error wait time 1, 1; ipv4 {{ import none; export all; }};
        }}",
        lab.ipv4(node),
        if has_bfd { bfd } else { "" },
        if has_bfd { "on" } else { "off" },
    );
    // It writes no routes, so it has none to remove.
    Router::bird(lab, node, &configuration)
}

fn beside_another_daemon(has_bfd: bool) {
    let lab = cluster();
    let frr = Router::frr(&lab, LISTING);
    let pods = "198.18.99.1".parse().unwrap();
    let _listener = plugin(&lab, "n2", "198.18.0.99", false);
    let other = plugin(&lab, "n1", "198.18.0.1", has_bfd);
    frr.forwards(pods, &["n1"]);
    if has_bfd {
        other.shows("birdc show bfd sessions", &["Up"]);
    }
    // Someone on n3 is trying the router's port.
    let _test = lab.on("n3", || TcpStream::connect("198.18.0.1:179")).unwrap();
    let monitor = monitor_routes(&lab);
    advertise(&lab, json!({}));
    lab.apply_configuration(
        "BFDProfile",
        "steady",
        json!({"receiveInterval": 600, "transmitInterval": 600}),
    );
    let options = json!({"bfdProfile": has_bfd.then_some("steady")});
    apply_peer(&lab, "tor", "198.18.0.1", options.clone());
    let [address, _] = pair(20);
    expose(&lab, "beside", &[address]);
    reports(&lab, "n1", "tor", "lastError", "another daemon");
    frr.forwards(address, &["n2", "n3"]);
    let stays_out = || {
        holds_for(Duration::from_secs(4), "the speaker on n1 stays out", || {
            equal(frr.next_hops(address)?.len(), 2)?;
            equal(lab.run("n1", "ss -Hnup 'sport = :3784'").contains("lodestone"), false)
        });
    };
    stays_out();
    assert!(!monitor.log().contains("198.18.99.1"), "{}", monitor.log());

    // While the other daemon is away, the speaker leaves and comes back, as in a reboot.
    drop(other);
    stays_out();
    if has_bfd {
        cordon(&lab, "n1", true);
        let pod = lab.speaker_pod("n1").unwrap();
        lab.delete("Pod", NAMESPACE, pod["metadata"]["name"].as_str().unwrap());
        eventually("the next speaker has yielded too", || {
            let next = lab.speaker_pod("n1")?;
            ensure!(next["metadata"]["uid"] != pod["metadata"]["uid"]);
            contains(&lab.log(&next), &["another daemon"])
        });
        cordon(&lab, "n1", false);
        stays_out();
    }
    let other = plugin(&lab, "n1", "198.18.0.1", has_bfd);
    other.shows("birdc show protocols", &["Established"]);
    frr.forwards(pods, &["n1"]);

    drop(other);
    lab.patch("BGPPeer", NAMESPACE, "tor", json!({"spec": {"connectTime": "2s"}}));
    frr.forwards(address, &["n1", "n2", "n3"]);

    // A BGPPeer that is renamed takes over from the first, which is no rival.
    apply_peer(&lab, "renamed", "198.18.0.1", options);
    reports(&lab, "n1", "renamed", "lastError", "another BGPPeer");
    lab.delete("BGPPeer", NAMESPACE, "tor");
    reports(&lab, "n1", "renamed", "state", "Established");
}

#[test]
#[ignore = "needs the lab"]
fn another_daemon_keeps_its_session_through_its_own_restart() {
    beside_another_daemon(false);
}

#[test]
#[ignore = "needs the lab"]
fn another_daemon_keeps_its_bfd_and_its_session_through_the_speakers_restart() {
    beside_another_daemon(true);
}

#[test]
#[ignore = "needs the lab"]
fn the_routers_own_graceful_restart_loses_no_route() {
    let lab = cluster();
    let frr = Router::frr(&lab, &LISTING.replace("bfd profile nodes", "password change-me"));
    advertise(&lab, json!({}));
    // n3 is told to connect seldom, and asks for nothing to be kept over a restart of its own.
    let off =
        json!({"enableGracefulRestart": false, "connectTime": "4s", "nodeSelectors": only("n3")});
    apply_signed_peer(&lab, "off", "198.18.0.1", off);
    for node in ["n1", "n2"] {
        apply_signed_peer(
            &lab,
            node,
            "198.18.0.1",
            json!({"connectTime": null, "nodeSelectors": only(node)}),
        );
    }
    let [address, _] = pair(21);
    expose(&lab, "lasting", &[address]);
    let all_are_there = |seconds| {
        holds_for(Duration::from_secs(seconds), "the router has every route", || {
            equal(frr.next_hops(address)?.len(), 3)
        });
    };
    frr.forwards(address, &["n1", "n2", "n3"]);
    all_are_there(10);

    let monitor = monitor_routes(&lab);
    lab.program("router", "bgpd").unwrap().signal(Signal::SIGKILL);
    all_are_there(9);
    let start =
        "bgpd --daemon --config_file /dev/null --vty_port 0; vtysh --config_dir /run/frr --boot";
    lab.script(&["inside", "frr", "sh", "-ec", &format!("({start}) </dev/null >/dev/null 2>&1")]);
    frr.shows(&format!("show bgp ipv4 {address}"), &["(3 available"]);
    all_are_there(3);
    let log = monitor.log();
    let is_whole = |change: &str| change.matches("nexthop via").count() == 3;
    assert!(log.split(&address.to_string()).skip(1).all(is_whole), "{log}");
}

#[test]
#[ignore = "needs the lab"]
fn an_edit_of_the_keepalive_time_resets_no_session_and_a_restart_is_no_shutdown() {
    let lab = cluster();
    let frr = Router::frr(&lab, LISTING);
    let options = json!({"enableGracefulRestart": false, "nodeSelectors": only("n1")});
    apply_peer(&lab, "tor", "198.18.0.1", options);
    let neighbour = "show bgp neighbors 198.18.0.11";
    let first = ["Hold time is 9 ", "Connections established 1; dropped 0"];
    frr.shows(neighbour, &first);
    for time in ["20s", "2s", "30s"] {
        lab.patch("BGPPeer", NAMESPACE, "tor", json!({"spec": {"keepaliveTime": time}}));
        holds_for(Duration::from_secs(1), "the session lasts", || {
            contains(&frr.ask(neighbour)?, &first)
        });
    }
    holds_for(Duration::from_secs(10), "the agreed hold time is kept", || {
        contains(&frr.ask(neighbour)?, &first)
    });
    frr.ask("clear bgp 198.18.0.11").unwrap();
    frr.shows(neighbour, &["Hold time is 90", "Connections established 2"]);

    let pod = lab.speaker_pod("n1").unwrap();
    lab.delete("Pod", NAMESPACE, pod["metadata"]["name"].as_str().unwrap());
    frr.shows(neighbour, &["Notification received (Cease/Administrative Reset)"]);
}

#[test]
#[ignore = "needs the lab"]
fn another_speaker_on_a_shared_link_is_not_taken_for_its_router() {
    let lab = cluster();
    apply_peer(&lab, "bare", "", json!({"peerAddress": null, "interface": "eth0"}));
    for node in lab.nodes() {
        reports(&lab, &node, "bare", "lastError", "no router advertisement heard");
        let log = lab.log(&lab.speaker_pod(&node).unwrap());
        let mut lines = log.lines().filter(|line| line.contains("bare"));
        assert!(!lines.any(|line| line.contains("connection refused")), "{log}");
    }
}
