//! Three API servers and three members of etcd, with static Pods, two workers and the manual's steps.

use std::net::IpAddr;
use std::thread::sleep;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use lodestone_tests::control_plane::{FRONT, SERVERS, stacked};
use lodestone_tests::{
    Install, Lab, Output, REGISTRY, Signal, binary, eventually, eventually_within, holds_for,
    manual, promptly,
};
use serde_json::json;

#[test]
#[ignore = "needs root"]
fn a_cluster_starts_cold_through_the_address_and_keeps_it_through_each_fault() {
    let lab = Lab::start(stacked(5));
    start_cold(&lab);
    no_kubelet_takes_it_for_its_own(&lab);
    a_speaker_runs_beside_it(&lab);
    etcd_is_frozen(&lab);
    a_watch_outlives_the_holder(&lab);
    no_kubelet_takes_it_for_its_own(&lab);
    a_server_that_refuses_anonymous_requests_is_told_from_a_dead_one(&lab);
}

/// Runs the manual's commands on a node, in a folder that all nodes see.
#[track_caller]
fn follow(lab: &Lab, node: &str, heading: &str) -> String {
    let commands = manual::section("control-plane.md", heading, "sh")
        .replace(&format!("{REGISTRY}/"), "")
        .replace("--key-file", &format!("--address {FRONT_V6} --key-file"));
    let (folder, binary) = (lab.folder(), binary());
    let script = format!("lodestone() {{ {binary} \"$@\"; }}; cd {}\n{commands}", folder.display());
    Output::of(lab.script_command().args(["inside", node, "bash", "-ec", &script]), "").unwrap()
}

fn holder(lab: &Lab) -> Result<String> {
    lab.holder_among(&SERVERS, FRONT)
}

fn kubectl(lab: &Lab, arguments: &str) -> Result<String> {
    lab.try_run("client", &format!("kubectl --request-timeout=10s {arguments}")).result()
}

fn start_cold(lab: &Lab) {
    lab.load_image();
    follow(lab, "n1", "Make the key");
    for node in SERVERS {
        follow(lab, node, "Give it to each node");
        follow(lab, node, "The static Pod");
        assert_eq!(eventually("the first node has it alone", || holder(lab)), "n1");
    }
    let status = eventually("the members meet with no API", || {
        let status = lab.member_status("n3")?;
        ensure!(status["members"][2]["state"] == "Up" && status["holder"].is_string(), "{status}");
        Ok(status)
    });
    assert_eq!(
        (&status["holder"], &status["members"][0]["name"]),
        (&json!("198.18.0.11"), &json!("n1"))
    );

    lab.start_stacked(&[]);
    lab.await_healthy_members(&SERVERS);
    assert_eq!(follow(lab, "n2", "See who holds it").matches(" healthy").count(), 3);
    for node in SERVERS {
        let pod = format!("-n kube-system get pod lodestone-control-plane-{node}");
        eventually("the API takes the Pod's mirror", || kubectl(lab, &pod));
    }
}

/// The first kubelet looks for an IPv6 address, and the others for one of IPv4. Each looks again
/// every 10 s.
fn no_kubelet_takes_it_for_its_own(lab: &Lab) {
    holds_for(Duration::from_secs(12), "each Node has its own address", || {
        let listed = kubectl(lab, "get nodes -o jsonpath={..status.addresses[0].address}")?;
        let listed: Result<Vec<IpAddr>, _> = listed.split(' ').map(str::parse).collect();
        let own = lab.nodes().into_iter().skip(1).map(|node| IpAddr::from(lab.ipv4(&node)));
        ensure!(
            listed == Ok(Vec::from_iter([lab.ipv6("n1").into()].into_iter().chain(own))),
            "{listed:?}"
        );
        Ok(())
    });
}

fn a_speaker_runs_beside_it(lab: &Lab) {
    lab.install(&Install::default());
    lab.deploy_web();
    let holder = eventually("there is one holder", || holder(lab));
    lab.apply_pool("lan", &["198.18.17.1/32"]);
    let selector = json!({"matchLabels": {"kubernetes.io/hostname": holder}});
    lab.apply_configuration("L2Advertisement", "lan", json!({"nodeSelectors": [selector]}));
    lab.apply_web_service("site", json!({}));
    let address = lab.await_addresses("site", 1)[0];
    eventually("one node answers for both", || {
        lab.fetch("client", address)?;
        ensure!(lab.owner(address)? == holder && lab.owner(FRONT)? == holder);
        Ok(())
    });
}

fn etcd_is_frozen(lab: &Lab) {
    lab.await_healthy_members(&SERVERS);
    let before = holder(lab).unwrap();
    lab.signal_etcd(Signal::SIGSTOP);
    holds_for(Duration::from_secs(12), "the address stays", || {
        ensure!(holder(lab)? == before && lab.owner(FRONT)? == before);
        Ok(())
    });
    let status = lab.member_status(&before).unwrap();
    assert_eq!(status["problems"][0]["reason"], "Unhealthy", "{status}");
    lab.signal_etcd(Signal::SIGCONT);
    lab.await_healthy_members(&SERVERS);
    assert_eq!(holder(lab).unwrap(), before);
}

fn a_watch_outlives_the_holder(lab: &Lab) {
    let script = "while :; do kubectl get configmaps --watch -o name; echo ended; done";
    let watcher = lab.spawn("watcher", "far", &["sh", "-c", script]);
    let sees = |words: &str| watcher.log().contains(words).then_some(()).context(watcher.log());
    eventually("the watch is open", || sees("kube-root-ca.crt"));
    sleep(Duration::from_secs(2));

    let old = holder(lab).unwrap();
    let others = Vec::from_iter(SERVERS.into_iter().filter(|&node| node != old));
    lab.unplug(&old);
    promptly("another node has it", || lab.holder_among(&others, FRONT));
    // kubectl would notice by itself after 30 s.
    eventually_within(Duration::from_secs(10), "the watch is reset", || sees("ended"));
    eventually("the API takes a write", || kubectl(lab, "create configmap after"));
    eventually("the watch is open again", || sees("configmap/after"));

    let new = eventually("one node has it", || lab.holder_among(&others, FRONT));
    lab.replug(&old);
    lab.await_healthy_members(&SERVERS);
    assert_eq!(holder(lab).unwrap(), new);
}

fn a_server_that_refuses_anonymous_requests_is_told_from_a_dead_one(lab: &Lab) {
    let old = holder(lab).unwrap();
    let closed = SERVERS.into_iter().find(|&node| node != old).unwrap();
    lab.start_api_server(closed, &["--anonymous-auth=false"]);
    eventually("it refuses", || {
        let answer = lab.try_run(closed, "curl -sk https://127.0.0.1:6443/readyz").result()?;
        ensure!(answer.contains("Unauthorized"), "{answer}");
        Ok(())
    });
    for node in SERVERS.into_iter().filter(|&node| node != closed) {
        lab.stop(&format!("apiserver-{node}"));
    }
    let moves_to = |node: &str| {
        eventually("the live server has the address", || {
            ensure!(holder(lab)? == node);
            kubectl(lab, "get --raw=/readyz")
        })
    };
    moves_to(closed);
    lab.stop(&format!("apiserver-{closed}"));
    lab.start_api_server(&old, &[]);
    moves_to(&old);
}

const FRONT_V6: &str = "2001:db8::16:9";
