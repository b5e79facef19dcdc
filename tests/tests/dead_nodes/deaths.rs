//! Nodes that are dead.

use std::io::{Error, ErrorKind};
use std::net::TcpStream;
use std::{fs, thread};

use anyhow::ensure;
use lodestone_tests::{Install, Lab, NAMESPACE, Signal, eventually, eventually_within};
use serde_json::json;

use crate::site::{SOON, Site, node_of, nodes_by_allocator};

#[test]
#[ignore = "needs root: run `make test`"]
fn the_leaders_node_loses_its_endpoints_until_it_is_back_and_only_once() {
    let site = Site::layer2();
    let lab = &*site.lab;
    let node = node_of(&eventually("an allocator leads", || lab.leader()));
    let survivor = lab.nodes().into_iter().find(|other| *other != node).unwrap();
    add_bystanders(lab, &node, &survivor);
    let events = |reason| site.events(&node, reason).len();
    let before = [events("PodsMarkedNotReady"), events("PodsMarkedReady")];
    let kubelet = || fs::read_to_string(lab.folder().join(format!("log/{survivor}.log"))).unwrap();
    let earlier_lines = kubelet().lines().count();

    lab.unplug(&node);
    site.await_mark(&node);

    // The kubelet would undo the mark too.
    let from_kubelet = format!("ip saddr {} tcp dport 6443", lab.ipv4(&node));
    let muzzle = lab.drop_at_switch("kubelet", &[&from_kubelet]);
    lab.replug(&node);
    eventually_within(SOON, "the mark is undone, and each act has an event", || {
        ensure!(
            [events("PodsMarkedNotReady"), events("PodsMarkedReady")] == before.map(|it| it + 1)
        );
        lab.check_backends()
    });
    drop(muzzle);
    assert!(
        lab.kubectl(&["describe", "node", &node]).contains("Marked as not ready: default/web-")
    );
    assert!(lab.total("controller", "lodestone_allocator_pods_marked_total").unwrap() > 0);

    lab.kubectl(&["-n", NAMESPACE, "rollout", "restart", "deployment/controller"]);
    lab.await_vigilance();
    nodes_by_allocator(lab);
    lab.unplug(&node);
    site.assert_spared("the node fails again, after the allocators have restarted");
    eventually("the log says why", || {
        ensure!(site.logged("marked in the last ten minutes") > 0);
        Ok(())
    });
    lab.replug(&node);
    lab.kubectl(&["delete", "pods", "--selector=bystander", "--wait=false"]);

    // A pulled cable may cut a handshake short, here or in an earlier test.
    let (log, unplugged) = (kubelet(), format!("from {}:", lab.ipv4(&node)));
    let lines = log.lines().skip(earlier_lines).filter(|it| !it.contains(&unplugged));
    let errors = Vec::from_iter(lines.filter(|it| it.contains("TLS handshake error")));
    assert!(log.contains("kubelet") && errors.is_empty(), "{errors:?}");
}

#[test]
#[ignore = "needs root: run `make test`"]
fn a_connection_that_was_sent_to_a_dead_pod_does_not_hang() {
    let site = Site::layer2();
    let lab = &*site.lab;
    let spec = json!({"spec": {"ipFamilies": ["IPv6"]}});
    lab.apply_layer2_pool("six", &["2001:db8::1:100/120"]);
    lab.apply_web_service("six", spec);
    let addresses = [site.address, lab.await_addresses("six", 1)[0]];
    eventually("both families are served", || lab.fetch("client", addresses[1]));
    let [_, _, node] = nodes_by_allocator(lab);
    lab.unplug(&node);
    thread::scope(|scope| {
        for address in addresses.repeat(30) {
            let connect = move || TcpStream::connect_timeout(&(address, 80).into(), SOON * 2);
            // The holder says so if its ARP entry for the node runs out first.
            let is_prompt = |error: &Error| error.kind() == ErrorKind::HostUnreachable;
            scope.spawn(move || {
                assert!(lab.on("client", connect).err().as_ref().is_none_or(is_prompt), "it hangs")
            });
        }
    });
    site.await_mark(&node);
}

#[test]
#[ignore = "needs root: run `make test`"]
fn with_bgp_alone_pods_are_marked_once_they_have_died_with_their_kubelet() {
    let site = Site::routed();
    let lab = &*site.lab;
    // Both replicas live, and race.
    let [_, _, node] = nodes_by_allocator(lab);
    let before = site.events(&node, "PodsMarkedNotReady").len();
    let (speaker, spared) = (lab.speaker_process(&node), site.logged("its Pods may be alive"));
    let stop = Stop(lab, &node);
    let kubelet = lab.script(&["inside", &node, "pgrep", "--exact", "kubelet"]);
    lab.script(&["inside", &node, "sh", "-c", r#"kill -KILL "$0""#, kubelet.trim()]);
    speaker.signal(Signal::SIGKILL);
    eventually_within(SOON, "the node is judged, and its Pod found alive", || {
        ensure!(site.logged("its Pods may be alive") > spared);
        Ok(())
    });
    assert_eq!(site.marks.seen(), []);

    drop(stop);
    site.await_mark(&node);
    assert_eq!(site.events(&node, "PodsMarkedNotReady").len(), before + 1);
    lab.start_again(&node);
    eventually("the kubelet has taken the mark off", || site.check_served_by(3));
    assert_eq!(site.marks.seen(), []);
}

#[test]
#[ignore = "needs root: run `make test`"]
fn it_can_be_turned_off() {
    let site = Site::layer2();
    let lab = &*site.lab;
    lab.install(&Install { controller_args: &["--mark-dead-pods=false"], ..Install::default() });
    eventually("the old allocators have ended", || {
        ensure!(lab.list("Pod", NAMESPACE, "component=controller")?.len() == 2);
        Ok(())
    });
    lab.unplug("n2");
    site.assert_spared("that is off");
    lab.replug("n2");
    lab.install(&Install::default());
}

/// Stops a node when dropped, so that the next test starts it whole even if this one fails.
struct Stop<'a>(&'a Lab, &'a str);

impl Drop for Stop<'_> {
    fn drop(&mut self) {
        self.0.stop(self.1);
    }
}

/// Pods on the node that must stay ready. Each Service selects the label of its name.
fn add_bystanders(lab: &Lab, node: &str, survivor: &str) {
    let pods = [
        ("last-1", node, &["pair"][..]),
        ("last-2", node, &["pair"]),
        ("last-inside", node, &["spread", "inside"]),
        ("unannounced", node, &["local", "internal"]),
        ("survivor", survivor, &["spread", "local", "internal"]),
    ];
    for (name, node, services) in pods {
        let mut labels = json!({"bystander": ""});
        services.iter().for_each(|service| labels[service] = json!(""));
        let container = json!({
            "name": "web", "image": "lab.invalid/busybox:1", "command": ["backend"],
            "env": [{"name": "NODE", "value": node}],
        });
        let spec = json!({
            "nodeName": node, "containers": [container], "terminationGracePeriodSeconds": 0,
            "automountServiceAccountToken": false,
        });
        let metadata = json!({"name": name, "labels": labels});
        lab.apply_json(
            json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}),
        )
        .unwrap();
    }
    let (outer, inner) = (json!({"type": "LoadBalancer"}), json!({}));
    let local = json!({"type": "LoadBalancer", "externalTrafficPolicy": "Local"});
    for (name, spec) in [
        ("pair", &outer),
        ("spread", &outer),
        ("local", &local),
        ("inside", &inner),
        ("internal", &inner),
    ] {
        let mut service = json!({"apiVersion": "v1", "kind": "Service", "metadata": {"name": name}, "spec": spec});
        service["spec"]["selector"] = json!({name: ""});
        service["spec"]["ports"] = json!([{"port": 80, "targetPort": 8080}]);
        lab.apply_json(service).unwrap();
    }
    lab.kubectl(&[
        "wait",
        "--for=condition=Ready",
        "pods",
        "--selector=bystander",
        "--timeout=90s",
    ]);
    for name in ["pair", "spread", "local"] {
        let address = lab.await_addresses(name, 1)[0];
        eventually("the bystanders serve", || lab.fetch("client", address));
    }
}
