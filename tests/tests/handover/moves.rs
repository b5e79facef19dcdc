//! Planned moves break no connection, and lose no new one.

use std::thread::sleep;
use std::time::Duration;

use lodestone_tests::{Lab, NAMESPACE, Options};

use crate::site::{
    Site, advertise_from, assert_unbroken, cluster, installed, roll_out_speakers, rules,
};

/// Long enough for every connection to send several packets to wherever it now goes.
const USE: Duration = Duration::from_millis(500);

fn edit_round(lab: &Lab) {
    let site = Site::on(lab, "n1");
    let (probers, mut held) = (site.probe(), Vec::new());
    for next in lab.nodes().iter().cycle().skip(1).take(3) {
        held.extend(site.hold());
        advertise_from(lab, "L2Advertisement", &[next]);
        site.await_holder(next);
        sleep(USE);
    }
    probers.assert_none_lost();
    assert_unbroken(held);
}

#[test]
#[ignore = "needs root: run `make test`"]
fn edits_move_an_address_round_the_nodes_with_the_connections_of_each() {
    edit_round(&cluster());
}

#[test]
#[ignore = "needs root: run `make test`"]
fn the_same_holds_with_the_proxy_in_iptables_mode_whose_lost_rules_are_noticed_too() {
    // One lab at a time is all that two cores can run without losing packets.
    let _turn = cluster();
    let lab = installed(Options { proxy_mode: "iptables", suffix: "-ipt", ..Options::nodes(2) });
    edit_round(&lab);
    lab.reset();
    let site = Site::on(&lab, "n1");
    advertise_from(&lab, "L2Advertisement", &["n1", "n2"]);
    lab.kill_kube_proxy("n1");
    lab.run("n1", "nft flush chain ip nat PREROUTING");
    site.await_holder("n2");
}

#[test]
#[ignore = "needs root: run `make test`"]
fn moved_connections_outlast_a_rollout() {
    let lab = cluster();
    let site = Site::on(&lab, "n1");
    let (probers, held) = (site.probe(), site.hold());
    advertise_from(&lab, "L2Advertisement", &["n2"]);
    site.await_holder("n2");
    roll_out_speakers(&lab);
    probers.assert_none_lost();
    assert_unbroken(held);
}

#[test]
#[ignore = "needs root: run `make test`"]
fn a_node_leaves_and_joins_the_routers_ecmp_set() {
    let lab = cluster();
    let site = Site::routed(&lab);
    let (probers, mut held) = (site.probe(), site.hold());
    advertise_from(&lab, "BGPAdvertisement", &["n1", "n3"]);
    site.await_next_hops(2);
    sleep(USE);
    held.extend(site.hold());
    advertise_from(&lab, "BGPAdvertisement", &["n1", "n2", "n3"]);
    site.await_next_hops(3);
    sleep(USE);
    probers.assert_none_lost();
    assert_unbroken(held);
}

#[test]
#[ignore = "needs root: run `make test`"]
fn a_new_node_joins_the_ecmp_set_only_once_it_has_its_rules() {
    let lab = cluster();
    let site = Site::routed(&lab);
    let pod = lab.speaker_pod("n2").unwrap();
    lab.kubectl(&["taint", "node", "n2", "new:NoSchedule"]);
    lab.kubectl(&["delete", "-n", NAMESPACE, "pod", pod["metadata"]["name"].as_str().unwrap()]);
    site.await_next_hops(2);
    let (old_rules, held) = (rules(&lab, "n2"), site.hold());
    lab.kubectl(&["taint", "node", "n2", "new:NoSchedule-"]);
    assert!(old_rules.is_err(), "{old_rules:?}");
    site.await_next_hops(3);
    lab.await_hand_over(&site.addresses);
    assert_unbroken(held);
}

#[test]
#[ignore = "needs root: run `make test`"]
fn the_speakers_are_rolled_out_behind_a_peer_with_no_options() {
    let lab = cluster();
    let site = Site::routed(&lab);
    let (probers, held) = (site.probe(), site.hold());
    roll_out_speakers(&lab);
    site.await_next_hops(3);
    probers.assert_none_lost();
    assert_unbroken(held);
}
