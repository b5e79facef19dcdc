//! A session that cannot work says why.

use lodestone_tests::{NAMESPACE, eventually};
use serde_json::json;

use crate::CLUSTER;
use crate::support::*;

#[test]
#[ignore = "needs the lab"]
fn each_common_mistake_is_named_where_kubectl_shows_it() {
    let lab = CLUSTER.exclusive();
    let configuration = r#"
        router id 198.18.0.1;
        protocol device {}
        template bgp node { passive; ipv4 { import all; export none; }; error wait time 1, 1; }
        protocol bgp from node { local port 1001 as 64501; neighbor 198.18.0.11 as 64512; }
        protocol bgp from node { local port 1002 as 64500; neighbor 198.18.0.11 port 2 as 64513; }
        protocol bgp from node { local port 1003 as 64500; neighbor 198.18.0.11 port 3 as 64512; password "right"; }
        protocol bgp from node { local port 1004 as 64500; neighbor 198.18.0.99 as 64512; }
        protocol bgp from node { local port 1005 as 64500; neighbor 198.18.0.11 port 5 as 64512; }
        protocol bgp pods from node { local port 1006 as 64500; neighbor 198.18.0.11 port 6 as 64512; }"#;
    let bird = Router::bird(&lab, "router", configuration);
    let other = "router id 198.18.0.11; protocol device {}
        protocol bgp { local port 1006 as 64512; neighbor 198.18.0.1 port 1006 as 64500; ipv4 { import all; export none; }; connect delay time 1; }";
    let other = Router::bird(&lab, "n1", other);
    bird.shows("birdc show protocols pods", &["Established"]);

    let cases = [
        (
            "their-as",
            json!({"peerPort": 1001}),
            "lastError",
            "the router is in AS 64501, but AS 64500",
        ),
        (
            "our-as",
            json!({"peerPort": 1002}),
            "lastError",
            "wrong AS, check the one that the router expects",
        ),
        (
            "password",
            json!({"peerPort": 1003, "password": "mistyped"}),
            "lastError",
            "a password is set",
        ),
        ("unlisted", json!({"peerPort": 1004}), "lastError", "lists this node's address"),
        (
            "family",
            json!({"peerPort": 1005, "dualStackAddressFamily": true}),
            "warnings",
            "IPv6 routes are not sent",
        ),
        ("taken", json!({"peerPort": 1006}), "lastError", "another daemon"),
        ("port", json!({"peerPort": 1007}), "lastError", "connection refused"),
        (
            "source",
            json!({"sourceAddress": "198.18.0.99"}),
            "lastError",
            "not an address of this node",
        ),
        ("vrf", json!({"vrf": "red"}), "lastError", "no network device named"),
    ];
    for (name, mut options, ..) in cases.clone() {
        options["nodeSelectors"] = only("n1");
        apply_peer(&lab, name, "198.18.0.1", options);
    }
    for (name, _, field, text) in cases {
        reports(&lab, "n1", name, field, text);
    }
    eventually("kubectl shows it", || {
        let table = lab.kubectl(&[
            "-n",
            NAMESPACE,
            "get",
            "configurationstate",
            "speaker-n1",
            "-o",
            "yaml",
        ]);
        contains(&table, &["1/9 up; our-as: the router ended the session"])
    });
    assert!(!lab.log(&lab.speaker_pod("n1").unwrap()).contains("mistyped"));

    drop(other);
    lab.patch("BGPPeer", NAMESPACE, "taken", json!({"spec": {"connectTime": "2s"}}));
    reports(&lab, "n1", "taken", "state", "Established");
}
