//! The options of a BGPPeer, each against a router that insists on it.

use lodestone_tests::{Lab, NAMESPACE, Signal, eventually};
use serde_json::json;

use crate::CLUSTER;
use crate::support::*;

#[test]
#[ignore = "needs the lab"]
fn gobgp_learns_over_ibgp_with_a_rotated_secret_and_a_restart() {
    let lab = CLUSTER.exclusive();
    let gobgp = Router::gobgp(&lab, documented("toml"));
    lab.delete("Secret", NAMESPACE, "md5");
    advertise(&lab, json!({"localPref": 250, "communities": ["large:4200000000:1:2"]}));
    let options = json!({
        "myASN": 4_200_000_000_u32, "peerASN": null, "dynamicASN": "internal", "peerPort": 1179,
        "routerID": "10.1.2.3", "passwordSecret": {"name": "md5"}, "nodeSelectors": only("n1"),
        "dualStackAddressFamily": true, "enableGracefulRestart": true, "gracefulRestartTime": "5m",
    });
    apply_peer(&lab, "go", "198.18.0.1", options);
    expose(&lab, "signed", &pair(3));
    reports(&lab, "n1", "go", "fault", "does not exist");

    set_password(&lab, "change-me\n");
    let learned = |gobgp: &Router<'_>| {
        let attributes = ["{LocalPref: 250}", "4200000000:1:2"];
        gobgp.shows(
            "gobgp global rib -a ipv4",
            &[&["198.18.128.3/32", "198.18.0.11"][..], &attributes].concat(),
        );
        gobgp.shows(
            "gobgp global rib -a ipv6",
            &[&["2001:db8:b::3/128", "2001:db8::11"][..], &attributes].concat(),
        );
    };
    learned(&gobgp);
    // It holds a listed neighbour off, so the restart time stays long.
    reports(&lab, "n1", "go", "warnings", "keeps a crashed node's routes for 300 s");
    gobgp.shows(
        "gobgp neighbor 198.18.0.11",
        &["remote router ID 10.1.2.3", "restart time 300 sec"],
    );

    // So routes outlast a crash too. One that went meanwhile goes at End-of-RIB.
    expose(&lab, "doomed", &pair(6)[..1]);
    let monitor = ["gobgp", "monitor", "global", "rib", "--current"];
    let monitor = lab.spawn("monitor", "router", &monitor);
    eventually("the monitor runs", || contains(&monitor.log(), &["[ROUTE] 198.18.128.6/32"]));
    let speaker = lab.speaker_process("n1");
    speaker.signal(Signal::SIGSTOP);
    lab.delete("Service", "default", "doomed");
    speaker.signal(Signal::SIGKILL);
    eventually("the stale route goes", || {
        contains(&monitor.log(), &["[DELROUTE] 198.18.128.6/32"])
    });
    let opens = |gobgp: &Router<'_>, count| {
        let texts = [&format!("Opens: {count} {count}"), "ESTABLISHED"];
        gobgp.shows("gobgp neighbor 198.18.0.11 | tr -s ' '", &texts);
    };
    // Each speaker connects twice.
    opens(&gobgp, 4);
    let pod = lab.speaker_pod("n1").unwrap();
    lab.delete("Pod", NAMESPACE, pod["metadata"]["name"].as_str().unwrap());
    opens(&gobgp, 6);
    lab.await_rollout("DaemonSet", NAMESPACE, "speaker");
    learned(&gobgp);
    assert_eq!(monitor.log().matches("DELROUTE").count(), 1, "{}", monitor.log());

    drop(gobgp);
    let gobgp = Router::gobgp(&lab, &documented("toml").replace("change-me", "second"));
    set_password(&lab, "second");
    learned(&gobgp);
    opens(&gobgp, 2);
    reports(&lab, "n1", "go", "state", "Established");

    // Losing the Secret is reported, and leaves the session alone.
    lab.delete("Secret", NAMESPACE, "md5");
    assert_eq!(reports(&lab, "n1", "go", "fault", "does not exist")["state"], "Established");
}

#[test]
#[ignore = "needs the lab"]
fn bird_peers_from_afar_without_four_octet_numbers() {
    let lab = CLUSTER.exclusive();
    lab.run("n1", "ip address replace 198.18.0.211/18 dev eth0");
    let configuration = r#"
        router id 198.19.255.100;
        protocol device {}
        protocol bfd { multihop { interval 600 ms; }; }
        template bgp far { multihop; passive; bfd on; ipv4 { import all; export none; }; ipv6 { import all; export none; }; }
        protocol bgp old from far {
            local 198.19.255.100 as 64501; neighbor 198.18.0.211 external; enable as4 off; password "inline";
        }
        protocol bgp six from far { local 2001:db8:f::100 as 64512; neighbor 2001:db8::11 as 64512; }"#;
    let bird = Router::bird(&lab, "far", configuration);
    let profile = |ttl: u8| {
        let spec = json!({"receiveInterval": 600, "transmitInterval": 600, "minimumTtl": ttl});
        lab.apply_configuration("BFDProfile", "distant", spec);
    };
    // BIRD sends multihop packets with the system's TTL of 64, and they pass one router.
    profile(63);
    advertise(&lab, json!({}));
    let old = json!({
        "localASN": 4_200_000_001_u32, "peerASN": null, "dynamicASN": "external", "ebgpMultiHop": true,
        "sourceAddress": "198.18.0.211", "password": "inline", "bfdProfile": "distant", "nodeSelectors": only("n1"),
    });
    apply_peer(&lab, "old", "198.19.255.100", old);
    let six = json!({"peerASN": 64512, "dualStackAddressFamily": true, "bfdProfile": "distant", "nodeSelectors": only("n1")});
    apply_peer(&lab, "six", "2001:db8:f::100", six);
    expose(&lab, "distant", &pair(4));

    let external = ["198.18.128.4/32", "BGP.as_path: 4200000001\n", "BGP.next_hop: 198.18.0.211"];
    bird.shows("birdc show route all protocol old", &external);
    let internal =
        ["BGP.next_hop: 198.18.0.11\n", "BGP.next_hop: 2001:db8::11\n", "BGP.as_path: \n"];
    bird.shows("birdc show route all protocol six", &internal);
    for peer in ["old", "six"] {
        reports(&lab, "n1", peer, "bfd", "Up");
    }
    profile(64);
    for peer in ["old", "six"] {
        reports(&lab, "n1", peer, "bfd", "Down");
    }
    lab.run("n1", "ip address delete 198.18.0.211/18 dev eth0");
}

#[test]
#[ignore = "needs the lab"]
fn frr_peers_over_a_link_with_no_addresses_and_through_a_device() {
    let lab = CLUSTER.exclusive();
    let node = format!("/proc/{}/ns/net", lab.speaker_process("n1").0);
    lab.run("router", &format!("ip link delete bare || true; ip link add bare up type veth peer name uplink netns {node}"));
    lab.run("n1", "ip link set uplink up");
    let unnumbered = "
         router bgp 64500
          neighbor bare interface remote-as external
          neighbor bare bfd
          no bgp ebgp-requires-policy
          address-family ipv6 unicast
           neighbor bare activate\n";
    let frr = Router::frr(&lab, &[documented("frr"), "exit\nexit", unnumbered].concat());
    lab.apply_configuration(
        "BFDProfile",
        "steady",
        json!({"receiveInterval": 600, "transmitInterval": 600}),
    );
    advertise(&lab, json!({"peers": ["bare"]}));
    let bare = json!({"peerAddress": null, "interface": "uplink", "bfdProfile": "steady", "nodeSelectors": only("n1")});
    apply_peer(&lab, "bare", "", bare);
    expose(&lab, "bare", &pair(5));

    // The link has no IPv4 address, so the IPv4 route needs RFC 8950 and the router ID is made up.
    for address in pair(5) {
        eventually("the route has a link-local next hop", || {
            contains(&frr.next_hops(address)?.concat(), &["fe80::"])
        });
        assert_eq!(eventually("the page is served", || lab.fetch("far", address)).node, "n1");
    }
    reports(&lab, "n1", "bare", "bfd", "Up");

    // The lab's kernel may lack VRFs. Binding to a plain device takes the same path in the speaker.
    let bound = json!({"vrf": "eth0", "bfdProfile": "steady", "nodeSelectors": only("n1")});
    apply_signed_peer(&lab, "bound", "198.18.0.1", bound);
    reports(&lab, "n1", "bound", "bfd", "Up");
    eventually("both sockets are bound", || {
        let sockets =
            lab.run("n1", "ss -Htun '( dport = :179 or sport = :3784 ) and dst 198.18.0.1'");
        let series = r#"metallb_bgp_session_up{peer="198.18.0.1:179",vrf="eth0"}"#;
        equal((sockets.matches("198.18.0.11%eth0").count(), metric(&lab, "n1", series)?), (2, 1))
    });
    lab.run("router", "ip link delete bare");
}

fn set_password(lab: &Lab, password: &str) {
    let secret = json!({
        "apiVersion": "v1", "kind": "Secret", "metadata": {"name": "md5", "namespace": NAMESPACE},
        "type": "kubernetes.io/basic-auth", "stringData": {"password": password},
    });
    lab.apply_json(secret).unwrap();
}
