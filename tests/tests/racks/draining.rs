//! A node that is drained and rebooted.

use std::time::Duration;

use anyhow::ensure;
use lodestone_tests::{Signal, eventually, holds_for};
use serde_json::json;

use crate::support::*;
use crate::*;

/// A Service with the policy `Cluster`, whose Pods are on n1 and n2.
fn routed<'a>(lab: &'a Lab, frr: &Router<'_>, number: u8) -> (Pods<'a>, IpAddr) {
    advertise(lab, json!({}));
    apply_signed_peer(lab, "tor", "198.18.0.1", json!({"connectTime": null}));
    let pods = Pods(lab);
    pods.start(&["n1a", "n2a"]);
    let [address, _] = pair(number);
    expose_pods(lab, "app", &[address], json!({"app": "pods"}));
    lab.patch("Service", "default", "app", json!({"spec": {"externalTrafficPolicy": "Cluster"}}));
    frr.forwards(address, &["n1", "n2", "n3"]);
    lab.await_hand_over(&[address]);
    eventually("n3 serves", || lab.fetch("n3", address));
    (pods, address)
}

#[test]
#[ignore = "needs the lab"]
fn draining_and_rebooting_a_node_loses_no_connection() {
    let lab = cluster();
    let frr = Router::frr(&lab, documented("frr"));
    let (pods, address) = routed(&lab, &frr, 14);
    // One that hand-over cannot move, and one that only the drained node serves.
    let ([sticky, _], [lone, _]) = (pair(15), pair(16));
    let requesting =
        |address: IpAddr| json!({"annotations": {"metallb.io/loadBalancerIPs": address}});
    let ports = json!([{"name": "http", "port": 80, "targetPort": 8080}, {"name": "dns", "port": 53, "protocol": "UDP"}]);
    let spec = json!({"selector": {"app": "pods"}, "ports": ports});
    lab.apply_web_service("sticky", json!({"metadata": requesting(sticky), "spec": spec}));
    let web = lab.list("Pod", "default", "app=web").unwrap();
    let web = web.iter().find(|pod| pod["spec"]["nodeName"] == "n3").unwrap();
    let name = web["metadata"]["name"].as_str().unwrap();
    lab.patch("Pod", "default", name, json!({"metadata": {"labels": {"lone": "yes"}}}));
    expose_pods(&lab, "lone", &[lone], json!({"lone": "yes"}));
    frr.forwards(sticky, &["n1", "n2", "n3"]);
    frr.forwards(lone, &["n3"]);
    eventually("the proxies have the addresses", || {
        equal(
            lab.nodes().iter().all(|it| lab.proxy_has(it, sticky) && lab.proxy_has(it, lone)),
            true,
        )
    });

    let probers =
        [address, sticky].map(|it| lab.probe_every(Duration::from_millis(20), "far", (it, 80)));
    let held = lab.hold_connections("far", address, 30);
    lab.kubectl(&["drain", "n3", "--ignore-daemonsets", "--delete-emptydir-data"]);
    frr.forwards(address, &["n1", "n2"]);
    frr.shows(&format!("show bgp ipv4 {address}"), &["(3 available", "graceful-shutdown"]);
    holds_for(Duration::from_secs(2), "the other routes stay as they are", || {
        equal(lab.fetch("far", lone)?.node, "n3".into())?;
        equal(frr.next_hops(sticky)?.len(), 3)
    });
    assert_eq!(held.finish(), 0);

    // As in a shutdown, the speaker is told to stop and is not started again.
    let speaker = lab.speaker_process("n3");
    lab.program("n3", "kubelet").unwrap().signal(Signal::SIGKILL);
    speaker.signal(Signal::SIGTERM);
    frr.shows(&format!("show bgp ipv4 {sticky}"), &["(3 available", "graceful-shutdown"]);
    eventually("the speaker has left", || equal(speaker.is_running(), false));
    lab.unplug("n3");
    lab.stop("n3");
    lab.run("n3", "nft flush ruleset");
    holds_for(Duration::from_secs(3), "the node is out", || equal(frr.next_hops(sticky)?.len(), 2));
    lab.replug("n3");
    lab.start_again("n3");
    frr.forwards(sticky, &["n1", "n2", "n3"]);
    cordon(&lab, "n3", false);
    frr.forwards(address, &["n1", "n2", "n3"]);
    holds_for(Duration::from_secs(2), "the node serves", || lab.fetch("far", address));
    for probe in probers.map(|prober| prober.finish()) {
        println!("{} of {} were lost", probe.lost(), probe.attempts.len());
        let lost = Vec::from_iter(probe.attempts.iter().filter(|it| it.outcome.is_err()));
        assert!(lost.is_empty(), "{lost:#?}");
    }
    drop(pods);
    eventually("the backends are back", || lab.check_backends());
}

#[test]
#[ignore = "needs the lab"]
fn after_a_reboot_no_route_is_sent_until_the_proxy_has_its_rules() {
    let lab = cluster();
    let frr = Router::frr(&lab, documented("frr"));
    let (_pods, address) = routed(&lab, &frr, 17);
    let speaker = lab.speaker_process("n3");
    speaker.signal(Signal::SIGSTOP);
    lab.kill_kube_proxy("n3");
    lab.run("n3", "nft flush ruleset");
    speaker.signal(Signal::SIGKILL);
    frr.forwards(address, &["n1", "n2"]);
    eventually("the next speaker runs", || {
        ensure!(lab.process(&lab.speaker_pod("n3")?)?.0 != speaker.0);
        Ok(())
    });
    let outcome = (0..30).try_for_each(|_| {
        std::thread::sleep(Duration::from_millis(200));
        ensure!(frr.next_hops(address)?.len() == 2, "n3 attracts what it cannot serve");
        Ok(())
    });
    lab.restart_kube_proxy("n3");
    outcome.unwrap();
    frr.forwards(address, &["n1", "n2", "n3"]);
}
