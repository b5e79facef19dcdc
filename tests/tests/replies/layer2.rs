//! An L2Advertisement's gateways.

use std::thread::sleep;
use std::time::Duration;

use anyhow::{Result, ensure};
use lodestone_tests::speakers::Tweak;
use lodestone_tests::{Connections, Lab, NAMESPACE, eventually};
use serde_json::json;

use crate::site::{
    announce_from, assert_all_served, assert_served, await_no_traces, await_served, cluster,
    edit_advertisement, says, serve, serve_by_layer2,
};

#[test]
#[ignore = "needs root: run `make test`"]
fn every_client_is_served_until_the_gateways_are_removed() {
    let lab = cluster();
    let addresses = serve_by_layer2(&lab, "n1");
    assert_all_served(&lab, &addresses);
    for &address in &addresses[..2] {
        lab.run("beyond", &format!("busybox ping -c 1 -W 5 {address}"));
        let refusal = lab.http_get("beyond", (address, 81), "/").unwrap_err();
        assert!(refusal.to_string().contains("refused"), "{refusal}");
    }
    // A node's own address keeps to the node's routes.
    let other = lab.try_run("beyond", "busybox ping -c 1 -W 1 198.51.100.11");
    assert!(other.stdout.contains("100% packet loss"), "{other:?}");

    edit_advertisement(&lab, json!({"gateways": null}));
    await_no_traces(&lab);
    assert_served(&lab, "spare", &addresses);
    assert!(addresses[..2].iter().all(|&address| lab.fetch("beyond", address).is_err()));
}

#[test]
#[ignore = "needs root: run `make test`"]
fn the_other_nodes_pods_may_be_reached_by_the_same_link_or_through_a_tunnel() {
    let lab = cluster();
    let addresses = serve_by_layer2(&lab, "n1");
    let pairs = [("n1", 1, 2), ("n2", 2, 1)];
    let routes = |other: u8, [four, six]: [&str; 2]| {
        format!(
            "ip route replace 198.18.6{}.0/24 via {four}1{other}; \
             ip route replace 2001:db8:a:{other}::/64 via {six}1{other}",
            4 + other
        )
    };
    let usual = |other| routes(other, ["198.18.0.", "2001:db8::"]);
    let _same_link = pairs.map(|(node, _, other)| {
        Tweak::new(&lab, node, &routes(other, ["198.51.100.", "2001:db8:2::"]), &usual(other))
    });
    assert_served(&lab, "beyond", &addresses);

    // Some plugins turn this on for every link, so the filter follows a reply's mark too.
    let setting = "sysctl -qw net.ipv4.conf.all.src_valid_mark";
    let _marks = Tweak::new(&lab, "n1", &format!("{setting}=1"), &format!("{setting}=0"));
    assert_served(&lab, "beyond", &addresses);

    let _tunnel = pairs.map(|(node, own, other)| {
        let script = format!(
            "ip link add flannel.1 up type vxlan id 1 dstport 8472 remote 198.18.0.1{other}
             ip address add 192.0.2.1{own}/24 dev flannel.1
             ip address add 2001:db8:4::1{own}/64 dev flannel.1; {}",
            routes(other, ["192.0.2.", "2001:db8:4::"])
        );
        Tweak::new(&lab, node, &script, "ip link delete flannel.1")
    });
    assert_served(&lab, "beyond", &addresses);
}

#[test]
#[ignore = "needs root: run `make test`"]
fn a_gateway_may_share_its_link_with_the_default_router() {
    let lab = cluster();
    lab.run("n1", "ip neighbor flush dev eth0; ip -6 neighbor flush dev eth0");
    lab.apply_pool("dmz", &["198.18.16.0/24", "2001:db8::1:0/112"]);
    let gateways = ["198.18.0.201", "2001:db8::201"];
    lab.apply_configuration("L2Advertisement", "dmz", json!({"gateways": gateways}));
    announce_from(&lab, "n1");
    let addresses = serve(&lab, "198.18.16.", "2001:db8::1:");
    for host in ["beyond", "far", "client"] {
        await_served(&lab, host, &addresses);
        assert_served(&lab, host, &addresses);
    }
}

#[test]
#[ignore = "needs root: run `make test`"]
fn an_address_moves_there_and_back_under_open_connections() {
    let lab = cluster();
    let addresses = serve_by_layer2(&lab, "n1");
    eventually("n2 passes packets on by both links", || {
        let rules = lab.run("n2", "nft list table ip lodestone; nft list table ip6 lodestone");
        ensure!(rules.matches("numgen").count() == 4, "{rules}");
        Ok(())
    });
    let mut held = Vec::new();
    for node in ["n2", "n1"] {
        let hold =
            |&address| ["beyond", "far", "spare"].map(|it| lab.hold_connections(it, address, 5));
        held.extend(addresses.iter().flat_map(hold));
        announce_from(&lab, node);
        for service in ["cluster", "local"] {
            eventually(&format!("{node} has {service}"), || announces(&lab, node, service));
        }
        sleep(Duration::from_secs(1));
        assert_served(&lab, "beyond", &addresses);
    }
    let broken = Vec::from_iter(held.into_iter().map(Connections::finish));
    assert_eq!(broken, [0; 24]);
}

fn announces(lab: &Lab, node: &str, service: &str) -> Result<()> {
    let selector = format!("metallb.io/service-name={service}");
    let statuses = lab.list("ServiceL2Status", NAMESPACE, &selector)?;
    ensure!(statuses.iter().any(|it| it["status"]["node"] == node), "{statuses:?}");
    Ok(())
}

#[test]
#[ignore = "needs root: run `make test`"]
fn a_gateway_on_no_subnet_is_reported_and_the_others_work() {
    let lab = cluster();
    let addresses = serve_by_layer2(&lab, "n1");
    edit_advertisement(&lab, json!({"gateways": ["192.0.2.1", "198.51.100.1", "2001:db8:2::1"]}));
    let await_conditions = |wanted: &[&str]| {
        eventually("the advertisement has these conditions", || {
            let status = lab.get("L2Advertisement", NAMESPACE, "dmz")?["status"].take();
            let holding = status["conditions"].as_array().into_iter().flatten();
            let holding = holding.filter(|it| it["status"] == "True").map(|it| &it["type"]);
            ensure!(Vec::from_iter(holding.flat_map(|it| it.as_str())) == wanted, "{status}");
            Ok(())
        })
    };
    await_conditions(&["Accepted", "GatewayOffLink"]);
    let words = "L2Advertisement dmz: spec.gateways[0]: 192.0.2.1 is on no node's subnet";
    says(&lab, &["status"], words).unwrap();
    says(&lab, &["check", "--cluster"], words).unwrap();
    assert_served(&lab, "beyond", &addresses);

    let address = "192.0.2.12/24 dev eth1";
    let _subnet = Tweak::new(
        &lab,
        "n2",
        &format!("ip address add {address}"),
        &format!("ip address delete {address}"),
    );
    await_conditions(&["Accepted"]);
}
