//! One BGPPeer for every rack.

use lodestone_tests::eventually;
use lodestone_tests::speakers::Tweak;
use serde_json::json;

use crate::support::*;
use crate::*;

/// The router of a second rack, on the host `client`. It is a gateway for nothing but BGP.
fn second_router(lab: &Lab) -> Router<'_> {
    let configuration = r#"
        router id 198.18.0.100;
        protocol device {}
        protocol kernel { ipv4 { export all; }; merge paths; }
        protocol bfd { interface "*" { interval 600 ms; }; }
        template bgp node {
            local as 64501; passive; error wait time 1, 1;
            ipv4 { import all; export none; extended next hop; }; ipv6 { import all; export none; };
        }
        protocol bgp from node { neighbor range 198.18.0.0/24 external; }
        protocol bgp near from node { neighbor fe80::ff:fe00:b % 'eth0' external; bfd on; }"#;
    Router::bird(lab, "client", configuration)
}

/// A node's established sessions, by their gateways.
#[track_caller]
fn peers_with(lab: &Lab, node: &str, gateways: &[&str]) {
    eventually(&format!("{node} peers with {gateways:?}"), || {
        let state = lab.get("ConfigurationState", NAMESPACE, &format!("speaker-{node}"))?;
        let sessions = state["status"]["bgp"]["sessions"].as_array().cloned().unwrap_or_default();
        ensure!(sessions.iter().all(|it| it["state"] == "Established"), "{sessions:?}");
        equal(Value::from_iter(sessions.iter().map(|it| it["gateway"].clone())), json!(gateways))
    });
}

#[test]
#[ignore = "needs the lab"]
fn each_node_peers_with_its_default_gateways_and_follows_them() {
    let lab = cluster();
    let (frr, bird) = (Router::frr(&lab, include_str!("../../lab/frr.conf")), second_router(&lab));
    advertise(&lab, json!({}));
    apply_documented(&lab, "The default gateway");
    let [v4, v6] = pair(18);
    expose(&lab, "gated", &[v4, v6]);
    frr.forwards(v4, &["n1", "n2", "n3"]);

    let restore = "ip route replace default via 198.18.0.1; ip route replace ::/0 via 2001:db8::1";
    let _routes = Tweak::new(&lab, "n1", "ip route replace default via 198.18.0.100", restore);
    frr.forwards(v4, &["n2", "n3"]);
    bird.forwards(v4, &["n1"]);
    let opens =
        || metric(&lab, "n1", r#"metallb_bgp_opens_sent{peer="198.18.0.100:179",vrf="default"}"#);
    let before = opens().unwrap();
    let both = "ip route add default nexthop via 198.18.0.1 nexthop via 198.18.0.100";
    lab.run("n1", &format!("ip route delete default; sleep 1; {both}"));
    peers_with(&lab, "n1", &["198.18.0.1", "198.18.0.100"]);
    frr.forwards(v4, &["n1", "n2", "n3"]);
    assert_eq!((bird.next_hops(v4).unwrap().len(), opens().unwrap()), (1, before));
    explains(&lab, "gated", &["n1: gateways (198.18.0.100) is up"]);

    // IPv4 through a link-local gateway, and then IPv6, with BFD.
    let near = "fe80::ff:fe00:64";
    lab.run("n1", &format!("ip -4 route replace default via inet6 {near} dev eth0"));
    peers_with(&lab, "n1", &[&format!("{near}%eth0")]);
    bird.shows("birdc show route protocol near", &["198.18.128.18/32", "via fe80::ff:fe00:b"]);
    lab.run("n1", &format!("{restore}; ip route replace ::/0 via {near} dev eth0"));
    lab.apply_configuration(
        "BFDProfile",
        "steady",
        json!({"receiveInterval": 600, "transmitInterval": 600}),
    );
    lab.patch(
        "BGPPeer",
        NAMESPACE,
        "gateways",
        json!({"spec": {"defaultGateway": "IPv6", "bfdProfile": "steady"}}),
    );
    bird.shows("birdc show route protocol near", &["2001:db8:b::18/128", "via fe80::ff:fe00:b"]);
    reports(&lab, "n1", "gateways", "bfd", "Up");
    frr.forwards(v6, &["n2", "n3"]);
}

#[test]
#[ignore = "needs the lab"]
fn each_node_takes_its_router_from_its_labels_and_a_bad_one_harms_no_other() {
    let lab = cluster();
    let (frr, bird) = (Router::frr(&lab, include_str!("../../lab/frr.conf")), second_router(&lab));
    advertise(&lab, json!({}));
    apply_documented(&lab, "Values from the Node");
    let [address, _] = pair(19);
    expose(&lab, "racked", &[address]);
    reports(&lab, "n1", "tor", "fault", "the Node has no label or annotation example.com/router");

    let commands = manual::section("racks.md", "Values from the Node", "sh");
    lab.run("cp", &commands.replace("node-", "n"));
    frr.forwards(address, &["n1"]);
    bird.forwards(address, &["n2"]);
    bird.shows("birdc show route all", &["BGP.as_path: 64513\n"]);
    // A router that has just started may have turned the first connection away.
    let opens =
        || metric(&lab, "n1", r#"metallb_bgp_opens_sent{peer="198.18.0.1:179",vrf="default"}"#);
    let before = opens().unwrap();

    let own = "198.18.0.213";
    let _address = Tweak::new(
        &lab,
        "n3",
        &format!("ip address add {own}/18 dev eth0"),
        &format!("ip address delete {own}/18 dev eth0"),
    );
    let from_node = json!({"sourceAddress": "example.com/source"});
    lab.patch("BGPPeer", NAMESPACE, "tor", json!({"spec": {"fromNode": from_node}}));
    mark(
        &lab,
        "n3",
        "annotations",
        json!({"example.com/router": "tor-3", "example.com/source": own}),
    );
    let said = r#"the Node's annotation example.com/router is "tor-3"; make it one IP address"#;
    lab.await_problem(&format!("BGPPeer tor, from n3: spec.fromNode.peerAddress: {said}"));
    explains(&lab, "racked", &[said, "2 of 3 nodes can send a route"]);
    contains(&lab.lodestone("cp", &["check", "--cluster"]).stdout, &["on n3", said]).unwrap();
    frr.forwards(address, &["n1"]);

    mark(&lab, "n3", "annotations", json!({"example.com/router": "198.18.0.1"}));
    eventually("n3 connects from its own address", || {
        equal(frr.next_hops(address)?, vec!["198.18.0.11".into(), own.into()])
    });
    assert_eq!(opens().unwrap(), before, "{}", reports(&lab, "n1", "tor", "peer", "tor"));
}
