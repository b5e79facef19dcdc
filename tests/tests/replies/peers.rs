//! A BGPPeer's `routeReplies`. It does not depend on the session, so the firewalls have static
//! routes, and only `router` runs FRR.

use std::net::IpAddr;

use anyhow::ensure;
use lodestone_tests::speakers::Tweak;
use lodestone_tests::{Connections, Lab, NAMESPACE, eventually};
use serde_json::{Value, json};

use crate::site::{assert_served, await_served, cluster, example, send_through, serve, traces};

fn serve_routed(lab: &Lab) -> (Vec<IpAddr>, [Tweak<'_>; 2]) {
    lab.apply_pool("routed", &["198.18.128.0/24", "2001:db8:b::/112"]);
    lab.apply_configuration("BGPAdvertisement", "routed", json!({}));
    let routes = |verb| {
        format!(
            "ip route {verb} 198.18.128.0/24 via 198.51.100.11; \
             ip route {verb} 2001:db8:b::/112 via 2001:db8:2::11"
        )
    };
    let routes = ["gate", "spare"].map(|it| Tweak::new(lab, it, &routes("add"), &routes("delete")));
    (serve(lab, "198.18.128.", "2001:db8:b::"), routes)
}

fn peer(lab: &Lab, name: &str, mut spec: Value) {
    (spec["myASN"], spec["peerASN"], spec["routeReplies"]) =
        (json!(64512), json!(64500), json!(true));
    lab.apply_configuration("BGPPeer", name, spec);
}

#[test]
#[ignore = "needs root: run `make test`"]
fn each_peer_gets_the_replies_to_its_own_requests() {
    let lab = cluster();
    let (addresses, _routes) = serve_routed(&lab);
    assert_eq!(traces(&lab, "n1"), [""; 0], "neither field is set");
    lab.apply(&example("Replies through a BGP peer"));
    peer(&lab, "dmz-six", json!({"peerAddress": "2001:db8:2::1"}));
    await_served(&lab, "beyond", &addresses);
    let held = Vec::from_iter(addresses.iter().map(|&it| lab.hold_connections("beyond", it, 5)));

    lab.start_frr(None);
    peer(&lab, "a-router", json!({"peerAddress": "198.18.0.1", "dualStackAddressFamily": true}));
    peer(&lab, "a-spare", json!({"peerAddress": "198.51.100.2", "dualStackAddressFamily": true}));
    await_served(&lab, "far", &addresses);
    assert_served(&lab, "far", &addresses);
    assert_served(&lab, "beyond", &addresses);
    assert_eq!(Vec::from_iter(held.into_iter().map(Connections::finish)), [0; 4]);

    let _back = Tweak::new(
        &lab,
        "beyond",
        "true",
        "ip route replace default via 203.0.113.1; ip route replace ::/0 via 2001:db8:3::1",
    );
    send_through(&lab, 2);
    await_served(&lab, "beyond", &addresses);
    assert_served(&lab, "beyond", &addresses);
    lab.stop("frr");
}

#[test]
#[ignore = "needs root: run `make test`"]
fn a_deputy_replies_by_the_peer_too() {
    let lab = cluster();
    let (addresses, _routes) = serve_routed(&lab);
    let local = &addresses[2..];
    peer(&lab, "dmz", json!({"peerAddress": "198.51.100.1"}));
    peer(&lab, "dmz-six", json!({"peerAddress": "2001:db8:2::1"}));
    await_served(&lab, "beyond", &addresses);
    eventually("n1 has a deputy on the peer's link", || {
        let rules = lab.run("n1", "nft list ruleset");
        ensure!(local.iter().all(|it| rules.contains(&format!(r#""eth1" . {it} :"#))), rules);
        Ok(())
    });
    eventually("n2 has its routes for replies too", || {
        ensure!(traces(&lab, "n2").len() == traces(&lab, "n1").len());
        Ok(())
    });
    let dead = lab.kill_speaker("n1");
    lab.prolong_deputies("n1");
    let served = Vec::from_iter(local.iter().map(|&it| lab.fetch("beyond", it).unwrap().node));
    drop(dead);
    assert_eq!(served, ["n2"; 2]);
    eventually("n1 serves again", || {
        ensure!(lab.fetch("beyond", local[0])?.node == "n1");
        Ok(())
    });
}

#[test]
#[ignore = "needs root: run `make test`"]
fn an_unnumbered_peer_carries_both_families() {
    let lab = cluster();
    let (addresses, _routes) = serve_routed(&lab);
    let address = "fe80::1/64 dev eth1";
    let _address = Tweak::new(
        &lab,
        "gate",
        &format!("ip address add {address}"),
        &format!("ip address delete {address}"),
    );
    // As the session would, this makes the router a neighbour.
    lab.run("n1", "busybox ping -c 1 -W 5 fe80::1%eth1");
    peer(&lab, "dmz", json!({"interface": "eth1"}));
    await_served(&lab, "beyond", &addresses);
    assert_served(&lab, "beyond", &addresses);

    lab.patch("BGPPeer", NAMESPACE, "dmz", json!({"spec": {"routeReplies": false}}));
    eventually("n1 has nothing for replies", || {
        ensure!(traces(&lab, "n1").is_empty());
        Ok(())
    });
}
