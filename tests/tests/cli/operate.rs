//! `status`, `rebalance` and kubectl's habits.

use std::os::unix::fs::symlink;

use anyhow::ensure;
use lodestone_tests::{Lab, NAMESPACE, Output, binary, eventually};
use serde_json::{Value, json};

use crate::{CLUSTER, await_broken, await_healthy, await_healthy_with, lodestone, report};

fn set_excluded(lab: &Lab, node: &str, excluded: bool) {
    let label =
        json!({"node.kubernetes.io/exclude-from-external-load-balancers": excluded.then_some("")});
    lab.patch("Node", "", node, json!({"metadata": {"labels": label}}));
}

#[test]
#[ignore = "needs root"]
fn rebalance_returns_an_address_and_a_dry_run_does_not() {
    let lab = CLUSTER.exclusive();
    lab.apply_layer2_pool("lan", &["198.18.20.1"]);
    lab.apply_web_service("site", json!({"spec": {"loadBalancerIP": "198.18.20.1"}}));
    let address = lab.await_addresses("site", 1)[0];
    await_healthy(&lab, "site");
    lab.nodes().iter().for_each(|node| set_excluded(&lab, node, true));
    await_broken(&lab, "site", "nodes", "exclude-from-external-load-balancers");

    // The hashes of the names rank the nodes so for this address.
    let (first, second) = ("n2", "n1");
    set_excluded(&lab, second, false);
    await_healthy(&lab, "site");
    set_excluded(&lab, first, false);
    let planned = eventually("a move is planned", || {
        let plan = report(&lab, &["rebalance", "--dry-run"])?;
        ensure!(plan["moves"] != json!([]));
        Ok(plan["moves"][0].clone())
    });
    assert_eq!([&planned["from"], &planned["to"]], [second, first]);
    assert_eq!(eventually("a node answers", || lab.owner(address)), second);

    eventually("it moves", || lodestone(&lab, &["rebalance", "--timeout", "5s"], "").result());
    eventually("the first node answers", || {
        ensure!(lab.owner(address)? == first);
        Ok(())
    });
    await_healthy_with(&lab, "site", "a rebalance was requested");
    assert!(lodestone(&lab, &["rebalance"], "").unwrap().starts_with("Nothing to move"));
}

#[test]
#[ignore = "needs root"]
fn status_puts_problems_first() {
    let lab = CLUSTER.exclusive();
    lab.delete("IPAddressPool", "default", "stray");
    lab.apply_layer2_pool("lan", &["198.18.21.1-198.18.21.4"]);
    lab.apply_web_service("site", json!({"spec": {"loadBalancerIP": "198.18.21.1"}}));
    await_healthy(&lab, "site");
    let screen = eventually("all is well", || {
        let screen = lodestone(&lab, &["status"], "").result()?;
        ensure!(screen.starts_with("No problems."), "{screen}");
        Ok(screen)
    });
    assert!(screen.contains("[##........] 1/4") && screen.contains("(layer 2)"), "{screen}");

    let scale = |replicas: u8| {
        lab.patch("Deployment", NAMESPACE, "controller", json!({"spec": {"replicas": replicas}}))
    };
    scale(0);
    eventually("the allocator is gone", || {
        ensure!(lab.list("Pod", NAMESPACE, "component=controller")?.is_empty());
        Ok(())
    });
    lab.apply_web_service("waiting", json!({}));
    lab.apply_pool("overlap", &["198.18.21.4"]);
    await_broken(&lab, "waiting", "address", "the allocator is not running");
    let starts = [
        "The allocator is not running",
        "IPAddressPool overlap: spec.addresses[0]",
        "Service default/waiting",
    ];
    eventually("causes are listed before effects", || {
        let problems: Vec<String> =
            serde_json::from_value(report(&lab, &["status"])?["problems"].take())?;
        let in_order =
            problems.iter().zip(starts).all(|(problem, start)| problem.starts_with(start));
        ensure!(problems.len() == starts.len() && in_order, "{problems:?}");
        Ok(())
    });
    scale(2);
    await_healthy(&lab, "waiting");

    let ports = json!([{"port": 80, "targetPort": "htpp"}]);
    lab.patch("Service", "default", "site", json!({"spec": {"ports": ports}}));
    eventually("a Service that is announced but leads nowhere is a problem", || {
        let problems = report(&lab, &["status"])?["problems"].to_string();
        ensure!(problems.contains("targetPort"), "{problems}");
        Ok(())
    });
}

#[test]
#[ignore = "needs root"]
fn it_runs_as_a_kubectl_plugin_and_takes_kubectls_flags() {
    let lab = CLUSTER.concurrent();
    let plugins = tempfile::tempdir().unwrap();
    symlink(binary(), plugins.path().join("kubectl-lodestone")).unwrap();
    let script =
        format!("PATH={}:$PATH kubectl lodestone status -o yaml", plugins.path().display());
    let overview: Value = serde_saphyr::from_str(&lab.run("cp", &script)).unwrap();
    assert_eq!(overview["speakers"][1]["node"], "n2");

    let with_context = |context: &str| {
        let mut command = lab.command("cp", binary());
        command.env("KUBECONFIG", "/nonexistent").arg("--kubeconfig").arg(lab.kubeconfig());
        Output::of(command.args(["status", "--context", context]), "")
    };
    assert_eq!(with_context("lab").code, Some(0));
    let unknown = with_context("absent");
    assert!(unknown.code == Some(2) && unknown.stderr.contains("absent"), "{unknown:?}");
}
