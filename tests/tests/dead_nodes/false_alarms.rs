//! Nodes that only seem dead.

use anyhow::ensure;
use lodestone_tests::{NAMESPACE, Signal, eventually, eventually_within};
use serde_json::json;

use crate::site::{SOON, Site, nodes_by_allocator};

#[test]
#[ignore = "needs root: run `make test`"]
fn two_nodes_that_lose_each_other_and_have_nobody_to_vouch_keep_their_pods() {
    let site = Site::layer2();
    let lab = &*site.lab;
    let [first, second, _] = nodes_by_allocator(lab);
    let faults = (lab.block_heartbeats(&first), lab.partition(&first, &second));
    site.assert_spared("the allocators' nodes lose each other, and one's heartbeats are blocked");
    drop(faults);
    eventually("the speakers hear each other", || lab.check_no_problems());

    let speaker = lab.speaker_process(&second);
    let _partition = lab.partition(&first, &second);
    speaker.signal(Signal::SIGSTOP);
    site.assert_spared("they lose each other, and one's speaker is frozen");
    speaker.signal(Signal::SIGCONT);
}

#[test]
#[ignore = "needs root: run `make test`"]
fn no_fault_but_a_nodes_death_marks_its_pods() {
    let site = Site::layer2();
    let lab = &*site.lab;
    let [first, second, node] = nodes_by_allocator(lab);

    lab.pause(&node, lab.speaker_process(&node));
    let blocked = lab.block_heartbeats(&node);
    site.assert_spared("the node pauses, and then its heartbeats are blocked");
    drop(blocked);

    let stall = lab.stall_switch();
    site.assert_spared("the switch stalls");
    drop(stall);

    let partition = lab.partition(&first, &node);
    site.assert_spared("one allocator and its speaker lose the node");
    drop(partition);

    // Only what the allocators' Pods send gets through.
    let [a, b] = [&first, &second].map(|other| lab.ipv4(other));
    let hosts = format!("oifname {node} ip saddr {{ {a}, {b} }}");
    let partition =
        lab.drop_at_switch("hosts", &[&hosts, &format!("oifname {node} ether type ip6")]);
    site.assert_spared("every speaker loses the node, and the probe does not");
    drop(partition);

    // Frozen, the speaker cannot take back what is said in its name.
    let liar = lab.speaker_process(&first);
    let say = |down| {
        let report = json!({"status": {"layer2": {"down": down}}});
        lab.patch("ConfigurationState", NAMESPACE, &format!("speaker-{first}"), report);
    };
    liar.signal(Signal::SIGSTOP);
    say(json!([node]));
    site.assert_spared("a speaker lies");

    // With the word of a speaker that lives, only the count of the nodes is left to spare them.
    let before = site.logged("half of the nodes");
    lab.unplug(&second);
    lab.unplug(&node);
    eventually_within(SOON, "an allocator declines", || {
        ensure!(site.logged("half of the nodes") > before);
        Ok(())
    });
    site.assert_spared("two nodes of three are down");
    say(json!(null));
    liar.signal(Signal::SIGCONT);

    lab.replug(&second);
    site.await_mark(&node);
    lab.replug(&node);
}
