//! A report is believed only while its daemon stands behind it.

use std::time::Duration;

use anyhow::ensure;
use lodestone_tests::{Install, NAMESPACE, Signal, eventually, eventually_within, holds_for};
use serde_json::json;

use crate::{as_user, await_well, layer2, routed};

#[test]
#[ignore = "needs root"]
fn an_unplugged_node_is_down_before_kubernetes_knows_also_for_a_user_who_may_only_read() {
    let (lab, _) = routed(json!({}));
    lab.apply(
        "{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {name: reader},
          rules: [{apiGroups: ['', metallb.io], resources: ['*'], verbs: [list]}]}",
    );
    let reader = as_user(&lab, "monitor", "ClusterRoleBinding", &["view", "reader"]);
    let read = || lab.lodestone("cp", &["status", "--check", &reader]);
    let said = eventually("the reader may read", || read().result());
    assert!(said.contains("Unknown: The daemons' reports may be stale"), "{said}");
    assert!(!said.contains("No problems.") && !said.contains("Running"), "{said}");
    lab.await_finding("cp", &["default/site", &reader], "unknown sessions", "2 of 2");

    lab.unplug("n2");
    // Half of what Kubernetes takes.
    let said = eventually_within(Duration::from_secs(20), "n2 is down", || {
        lab.check_problem("The speaker of n2 is on a node that is down")
    });
    let row = said.lines().find(|line| line.starts_with("n2") && line.contains("router")).unwrap();
    assert!(row.contains("Unknown") && !said.contains("n2 (BGP)"), "{said}");
    assert!(read().stdout.contains("The speaker of n2 is on a node that is down"));
    lab.await_finding("cp", &["site"], "error endpoints", "n2, which is down");
    lab.replug("n2");
    await_well(&lab);
}

#[test]
#[ignore = "needs root"]
fn a_daemon_that_hangs_is_stale_at_once_and_an_idle_one_writes_nothing() {
    let (lab, address) = layer2("198.18.16.1/32");
    let versions = || {
        let states = lab.list("ConfigurationState", NAMESPACE, "").unwrap();
        Vec::from_iter(states.iter().map(|state| state["metadata"]["resourceVersion"].clone()))
    };
    eventually("the reports come to rest", || {
        let before = versions();
        std::thread::sleep(Duration::from_secs(5));
        ensure!(versions() == before);
        Ok(())
    });
    holds_for(Duration::from_secs(2), "every roll call is answered", || lab.check_no_problems());

    let holder = lab.owner(address).unwrap();
    let daemons = [lab.speaker_process(&holder), lab.process(&lab.leader().unwrap()).unwrap()];
    daemons.iter().for_each(|daemon| daemon.signal(Signal::SIGSTOP));
    let said = lab.check_problem("The allocator did not answer");
    daemons[1].signal(Signal::SIGCONT);
    let findings = lab.findings("cp", &["site"]);
    daemons[0].signal(Signal::SIGCONT);
    let said = said.unwrap();
    assert!(said.contains(&format!("The speaker of {holder} did not answer")), "{said}");
    assert!(!said.contains("UDP port"), "{said}");
    assert!(findings.unwrap().iter().any(|it| it.contains("its report is stale")));
    await_well(&lab);
}

#[test]
#[ignore = "needs root"]
fn a_missing_key_is_blamed_on_its_secret_and_a_firewall_on_the_port() {
    let (lab, _) = layer2("198.18.16.2/32");
    let await_unheard = || {
        eventually("n1 does not hear n2", || {
            let state = lab.get("ConfigurationState", NAMESPACE, "speaker-n1")?;
            ensure!(state["status"]["layer2"]["unheard"] == json!(["n2"]));
            Ok(())
        })
    };
    lab.delete("Secret", NAMESPACE, "memberlist");
    let pod = lab.speaker_pod("n2").unwrap();
    lab.delete("Pod", NAMESPACE, pod["metadata"]["name"].as_str().unwrap());
    await_unheard();
    let said = lab.await_problem("The Secret memberlist does not exist");
    assert!(!said.contains("port"), "{said}");
    lab.await_finding("cp", &["site"], "warning heartbeats", "The Secret memberlist");

    let firewall = lab.block_heartbeats("n2");
    let (_, fix) = said.lines().find_map(|line| line.split_once("; run ")).unwrap();
    lab.run("cp", fix);
    let said = lab.await_problem("n1 cannot hear the speakers of n2");
    assert!(said.contains("UDP port") && !said.contains("Secret"), "{said}");

    eventually("a shared address explains it better", || {
        let addresses = json!([{"type": "InternalIP", "address": lab.ipv4("n1")}]);
        // The kubelet puts its own back.
        lab.patch("Node", "", "n2", json!({"status": {"addresses": addresses}}));
        let said = lab.check_problem("The nodes n1, n2 share the internal address 198.18.0.11")?;
        ensure!(said.contains("--node-ip") && !said.contains("UDP port"), "{said}");
        Ok(())
    });
    drop(firewall);
    await_well(&lab);
}

#[test]
#[ignore = "needs root"]
fn each_stage_of_an_uninstall_is_a_problem() {
    let (lab, _) = layer2("198.18.16.3/32");
    lab.delete("DaemonSet", NAMESPACE, "speaker");
    lab.await_problem("No node has a speaker");
    lab.delete("Deployment", NAMESPACE, "controller");
    lab.await_problem(
        "Lodestone is not running: the namespace metallb-system has none of its Pods",
    );
    lab.await_finding("cp", &["site"], "error installation", "Lodestone is not running");
    lab.kubectl(&["delete", "namespace", NAMESPACE]);
    lab.check_problem("the namespace metallb-system is gone").unwrap();
    lab.kubectl(&["delete", "crd", "--all"]);
    lab.check_problem("Lodestone is not installed").unwrap();
    lab.install(&Install::default());
}
