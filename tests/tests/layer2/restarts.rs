//! Speakers that stop while their node goes on, under real traffic.

use std::time::Duration;

use anyhow::ensure;
use lodestone_tests::{Lab, NAMESPACE, Process, Signal, eventually, holds_for, promptly};
use serde_json::json;

use crate::site::{Site, await_log, cluster, log_length, others};
use crate::speakers::{await_firm_status, await_status, status};

/// Asserts that `disturb` moves no address, breaks no connection and rewrites no status.
fn assert_harmless(lab: &Lab, site: &Site<'_>, owner: &str, disturb: impl FnOnce()) {
    await_firm_status(lab, &site.name, owner);
    let before = status(lab, &site.name).unwrap();
    let connections = site.addresses.map(|address| lab.hold_connections("client", address, 5));
    let watch = site.watch();
    disturb();
    watch.assert_unbroken(&[owner]);
    assert_eq!(connections.map(|connections| connections.finish()), [0, 0]);
    site.await_owner(|node| node == owner);
    assert_eq!(status(lab, &site.name).unwrap(), before);
}

/// Asserts that the router, with an empty cache, is sent to `owner`.
fn assert_resolves(lab: &Lab, site: &Site<'_>, owner: &str) {
    for address in site.addresses {
        lab.run("router", &format!("ip neighbour flush to {address}"));
        assert_eq!(promptly("the page is served", || lab.fetch("router", address)).node, owner);
    }
}

#[track_caller]
fn await_end(speaker: Process) {
    eventually("the speaker ends", || {
        ensure!(!speaker.is_running());
        Ok(())
    });
}

#[test]
#[ignore = "needs the lab"]
fn a_rollout_after_a_failover_is_harmless() {
    let lab = cluster();
    let (site, first) = Site::announced(&lab);
    lab.unplug(&first);
    let owner = site.await_successor(|owner| owner != first);
    await_firm_status(&lab, &site.name, &owner);
    lab.replug(&first);
    assert_harmless(&lab, &site, &owner, || {
        lab.kubectl(&["rollout", "restart", "daemonset/speaker", "--namespace", NAMESPACE]);
        lab.await_rollout("DaemonSet", NAMESPACE, "speaker");
    });
}

#[test]
#[ignore = "needs the lab"]
fn a_frozen_or_killed_speaker_is_stood_in_for_and_a_new_key_is_harmless() {
    let lab = cluster();
    let (site, owner) = Site::announced(&lab);
    let [other, _] = others(&lab, &owner);
    assert_harmless(&lab, &site, &owner, || {
        let speaker = lab.speaker_process(&owner);
        speaker.signal(Signal::SIGSTOP);
        assert_resolves(&lab, &site, &owner);
        speaker.signal(Signal::SIGCONT);

        let key = json!({"stringData": {"secretkey": format!("the key after {}", site.name)}});
        lab.patch("Secret", NAMESPACE, "memberlist", key);
        site.await_owner(|node| node == owner);

        let logged = log_length(&lab, &other);
        speaker.signal(Signal::SIGKILL);
        assert_resolves(&lab, &site, &owner);
        await_log(&lab, &other, logged, &["hearing a speaker", &owner]);
    });
}

#[test]
#[ignore = "needs the lab"]
fn a_cordon_leaves_an_address_with_udp_and_stopping_the_speaker_then_hands_over() {
    let lab = cluster();
    let (site, first) = Site::announced(&lab);
    site.add_service("sharer", json!({"ports": [{"port": 53, "protocol": "UDP"}]}));
    await_status(&lab, "sharer", &first);
    let watch = site.watch();
    lab.kubectl(&["cordon", &first]);
    holds_for(Duration::from_secs(1), "the owner stays", || {
        ensure!(lab.fetch("client", site.addresses[0])?.node == first);
        Ok(())
    });
    let (pod, speaker) = (lab.speaker_pod(&first).unwrap(), lab.speaker_process(&first));
    lab.delete("Pod", NAMESPACE, pod["metadata"]["name"].as_str().unwrap());
    await_end(speaker);
    let second = site.await_successor(|owner| owner != first);
    assert_eq!(await_status(&lab, &site.name, &second)["cause"], "NodeLeft");
    for probe in watch.finish() {
        // Only a connection that is open at the very moment can break.
        assert!(probe.nodes() == [&first, &second] && probe.outages() <= 2, "{:?}", probe.nodes());
    }
}
