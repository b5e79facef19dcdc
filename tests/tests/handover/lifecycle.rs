//! The rules come back after a flush, go with an uninstall, and are done without where they must be.

use std::thread::sleep;
use std::time::Duration;

use anyhow::ensure;
use lodestone_tests::speakers::{Tweak, without_host_rules};
use lodestone_tests::{
    Install, Lab, NAMESPACE, Output, Signal, binary, eventually, holds_for, promptly, repository,
};

use crate::site::{Site, advertise_from, assert_unbroken, cluster, rules};

#[test]
#[ignore = "needs root: run `make test`"]
fn the_rules_return_after_any_flush_and_can_be_saved_by_nft() {
    let lab = cluster();
    let site = Site::on(&lab, "n1");
    let held = site.hold();
    advertise_from(&lab, "L2Advertisement", &["n2"]);
    site.await_holder("n2");
    for flush in [
        "delete table ip lodestone",
        "flush table ip6 lodestone",
        "flush set ip lodestone addresses",
        "flush set ip6 lodestone lease",
        "flush chain ip lodestone copy-to-one",
    ] {
        lab.run("n3", &format!("nft {flush}"));
        lab.await_hand_over(&site.addresses);
    }
    promptly("the rules act", || {
        lab.try_run("n3", &format!("busybox ping -c 1 -W 1 {}", site.addresses[1])).result()
    });
    advertise_from(&lab, "L2Advertisement", &["n3"]);
    site.await_holder("n3");
    assert_unbroken(held);
    // A firewall that is loaded from such a listing must not fail at the next boot.
    // The lab's nft 1.0.6 aborts on any rule that adds to a map with a key as long as IPv6's.
    let saved = lab.write("saved.nft", &lab.run("n3", "nft list table ip lodestone"));
    lab.run("client", &format!("nft --check --file {saved}"));
}

#[test]
#[ignore = "needs root: run `make test`"]
fn a_new_speaker_goes_on_passing_to_a_node_whose_speaker_it_has_not_heard() {
    let lab = cluster();
    let site = Site::on(&lab, "n1");
    let held = site.hold();
    advertise_from(&lab, "L2Advertisement", &["n2"]);
    site.await_holder("n2");
    let frozen = lab.speaker_process("n1");
    frozen.signal(Signal::SIGSTOP);
    let pod = lab.speaker_pod("n2").unwrap();
    lab.delete("Pod", NAMESPACE, pod["metadata"]["name"].as_str().unwrap());
    eventually("the new speaker has joined", || {
        let new = lab.speaker_pod("n2")?;
        ensure!(new["metadata"]["uid"] != pod["metadata"]["uid"]);
        ensure!(lab.log(&new).contains("hearing a speaker"));
        Ok(())
    });
    sleep(Duration::from_secs(5));
    let rules = rules(&lab, "n2").unwrap();
    frozen.signal(Signal::SIGCONT);
    assert!(rules.contains(&format!("dup to {}", lab.ipv4("n1"))), "{rules}");
    assert_unbroken(held);
}

#[test]
#[ignore = "needs root: run `make test`"]
fn a_speaker_that_starts_with_no_api_server_keeps_the_rules_in_force() {
    let lab = cluster();
    Site::on(&lab, "n1");
    let speaker = lab.speaker_process("n1");
    lab.stop("apiserver");
    speaker.signal(Signal::SIGSTOP);
    lab.run(
        "n1",
        "nft 'flush set ip lodestone lease; add element ip lodestone lease { ip timeout 2m }'",
    );
    speaker.signal(Signal::SIGKILL);
    eventually("the lease is renewed", || {
        let lease = lab.run("n1", "nft list set ip lodestone lease");
        ensure!(lease.contains("expires 9m"), "{lease}");
        Ok(())
    });
    lab.start_again("apiserver");
}

#[test]
#[ignore = "needs root: run `make test`"]
fn an_uninstall_leaves_no_table() {
    let lab = cluster();
    Site::on(&lab, "n1");
    let manifest = repository().join("manifests/lodestone.yaml").display().to_string();
    lab.kubectl(&["delete", "--filename", &manifest]);
    await_no_tables(&lab, &lab.nodes());
    lab.install(&Install::default());
}

/// In an uninstall on a busy cluster, each refused watch holds up the speaker's last question.
#[test]
#[ignore = "needs root: run `make test`"]
fn a_speaker_that_has_lost_its_account_removes_its_tables_even_with_no_further_answer() {
    let lab = cluster();
    Site::on(&lab, "n1");
    let (pod, speaker) = (lab.speaker_pod("n1").unwrap(), lab.speaker_process("n1"));
    lab.delete("ServiceAccount", NAMESPACE, "speaker");
    eventually("the speaker is turned away", || {
        ensure!(lab.log(&pod).contains("refuses these credentials"));
        Ok(())
    });
    let silence = Tweak::firewall(&lab, "n1", "tcp sport 6443");
    speaker.signal(Signal::SIGTERM);
    await_no_tables(&lab, &["n1".into()]);
    drop(silence);
    lab.kubectl(&["delete", "--namespace", NAMESPACE, "daemonset/speaker", "--cascade=foreground"]);
    lab.install(&Install::default());
}

#[test]
#[ignore = "needs root: run `make test`"]
fn with_net_raw_alone_the_tables_go_and_addresses_move_as_they_did() {
    let lab = cluster();
    let site = Site::on(&lab, "n1");
    let speakers = without_host_rules(&lab);
    await_no_tables(&lab, &lab.nodes());
    await_status(&lab, "The speaker of n1, n2, n3 has no host rules, since it lacks NET_ADMIN");
    assert_a_cordon_moves_nothing(&lab, &site);
    advertise_from(&lab, "L2Advertisement", &["n2"]);
    site.await_holder("n2");
    site.addresses.iter().for_each(|&it| drop(eventually("it serves", || lab.fetch("far", it))));
    drop(speakers);
    lab.await_rollout("DaemonSet", NAMESPACE, "speaker");
    lab.await_hand_over(&site.addresses);
}

#[test]
#[ignore = "needs root: run `make test`"]
fn status_names_what_keeps_hand_over_from_working() {
    let lab = cluster();
    // As an eBPF proxy does, this takes the Services' ports before netfilter's hooks.
    let early =
        "nft 'table netdev early { chain eth0 { type filter hook ingress device eth0 priority 0;
        ip daddr 198.18.16.0/24 tcp dport 80 ip daddr set 198.18.66.2; }; }'";
    let _proxy = Tweak::new(&lab, "n2", early, "nft delete table netdev early");
    // As IP source guard does.
    let guard =
        "nft 'table netdev guard { chain n3 { type filter hook ingress device n3 priority 0;
        ip saddr != 198.18.0.0/15 drop; }; }'";
    let _switch = Tweak::new(&lab, "switch", guard, "nft delete table netdev guard");
    advertise_from(&lab, "L2Advertisement", &["n1"]);
    let site = Site::new(&lab, "198.18.16", "2001:db8::1");
    site.await_holder("n1");
    await_status(&lab, "n1, n2: the service proxy translates packets before netfilter");
    await_status(&lab, "n3: probes get no answer");
    assert_a_cordon_moves_nothing(&lab, &site);
}

fn assert_a_cordon_moves_nothing(lab: &Lab, site: &Site<'_>) {
    advertise_from(lab, "L2Advertisement", &["n1", "n2", "n3"]);
    lab.kubectl(&["cordon", "n1"]);
    sleep(Duration::from_secs(3));
    holds_for(Duration::from_secs(2), "the addresses stay", || {
        for &address in &site.addresses {
            ensure!(lab.owner(address)? == "n1");
        }
        Ok(())
    });
}

fn await_no_tables(lab: &Lab, nodes: &[String]) {
    for node in nodes {
        eventually(&format!("{node} has no table of the speaker's"), || {
            let tables = lab.run(node, "nft list tables");
            ensure!(!tables.contains("lodestone"), "{tables}");
            Ok(())
        });
    }
}

pub(crate) fn await_status(lab: &Lab, words: &str) {
    eventually(&format!("status says {words:?}"), || {
        let said = Output::of(lab.command("cp", binary()).arg("status"), "").stdout;
        ensure!(said.contains(words), "{said}");
        Ok(())
    });
}
