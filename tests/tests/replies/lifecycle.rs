//! Restarts, flushes, speakers that may not write rules, and the uninstall.

use std::time::Duration;

use anyhow::ensure;
use lodestone_tests::{Connections, NAMESPACE, Options, eventually, promptly};
use serde_json::json;

use crate::site::{
    assert_all_served, assert_served, await_no_traces, await_served, cluster, edit_advertisement,
    installed, says, serve_by_layer2, traces,
};

#[test]
#[ignore = "needs root: run `make test`"]
fn what_is_flushed_returns_and_a_restart_leaves_no_gap() {
    let lab = cluster();
    let addresses = serve_by_layer2(&lab, "n1");
    let sorted = || {
        let mut traces = traces(&lab, "n1");
        traces.sort();
        traces
    };
    let before = sorted();
    let held = Vec::from_iter(addresses.iter().map(|&it| lab.hold_connections("beyond", it, 5)));
    for flush in [
        "ip -4 rule flush protocol 76; ip -6 rule flush protocol 76",
        "ip -4 route flush table all proto 76; ip -6 route flush table all proto 76",
        "sysctl -qw net.ipv4.conf.eth1.src_valid_mark=0",
        "nft 'delete table ip lodestone-replies; delete table ip6 lodestone-replies'",
    ] {
        lab.run("n1", flush);
        promptly(&format!("all is back after `{flush}`"), || {
            ensure!(sorted() == before, "{:#?}", sorted());
            Ok(())
        });
    }
    await_served(&lab, "beyond", &addresses);

    let probe = |&it| lab.probe_every(Duration::from_millis(25), "beyond", (it, 80));
    let probers = Vec::from_iter(addresses.iter().map(probe));
    let old = lab.speaker_pod("n1").unwrap();
    lab.delete("Pod", NAMESPACE, old["metadata"]["name"].as_str().unwrap());
    eventually("the next speaker has taken over", || {
        let log = lab.log(&lab.speaker_pod("n1")?);
        ensure!(log.contains("routing replies"), "{log}");
        Ok(())
    });
    let attempts = probers.into_iter().flat_map(|prober| prober.finish().attempts);
    assert_eq!(Vec::from_iter(attempts.filter_map(|it| it.outcome.err())), [""; 0]);
    assert_eq!(sorted(), before);
    // A firewall that is loaded from such a listing must not fail at the next boot.
    let listing = "nft list table ip lodestone-replies; nft list table ip6 lodestone-replies";
    let saved = lab.write("saved.nft", &lab.run("n1", listing));
    lab.run("gate", &format!("nft --check --file {saved}"));

    assert_served(&lab, "beyond", &addresses);
    assert_eq!(Vec::from_iter(held.into_iter().map(Connections::finish)), [0; 4]);

    // The second speaker undoes what the first has done.
    edit_advertisement(&lab, json!({"gateways": null}));
    await_no_traces(&lab);
}

#[test]
#[ignore = "needs root: run `make test`"]
fn with_the_proxy_in_iptables_mode_from_install_to_uninstall() {
    // One lab at a time is all that two cores can run without losing packets.
    let _turn = cluster();
    let lab = installed(Options { proxy_mode: "iptables", suffix: "-ipt", ..Options::nodes(2) });
    assert_all_served(&lab, &serve_by_layer2(&lab, "n1"));
    lab.delete("DaemonSet", NAMESPACE, "speaker");
    await_no_traces(&lab);

    let manifest = include_str!("../../../manifests/lodestone.yaml");
    let speakers = manifest.split("\n---\n").find(|it| it.contains("\nkind: DaemonSet")).unwrap();
    lab.apply(&speakers.replace("NET_ADMIN, ", ""));
    eventually("status says that the gateways are ignored", || {
        says(&lab, &["status"], "ignores gateways and routeReplies: it has no host rules")
    });
}
