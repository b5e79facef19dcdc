//! Misconfigurations that users really make, each with the link at which `explain` must stop.

use anyhow::ensure;
use lodestone_tests::{NAMESPACE, eventually};
use serde_json::{Value, json};

use crate::{
    CLUSTER, advertise, apply_pair, await_broken, await_healthy, await_healthy_with, lodestone,
    report,
};

fn annotated(name: &str, value: &str) -> Value {
    json!({"metadata": {"annotations": {format!("metallb.io/{name}"): value}}})
}

#[test]
#[ignore = "needs root"]
fn a_healthy_service_shows_the_mac_that_really_answers() {
    let lab = CLUSTER.concurrent();
    advertise(&lab, "L2Advertisement", "healthy", json!({}));
    apply_pair(&lab, "healthy", "198.18.16.1", json!({}));
    await_healthy(&lab, "healthy");
    let node = eventually("a node answers", || lab.owner([198, 18, 16, 1]));
    let link = lab.run(&node, "ip -brief link show eth0");
    let mac = link.split_whitespace().nth(2).unwrap();
    let said = await_healthy_with(&lab, "healthy", &format!("{node} answers, with MAC {mac}"));
    for words in ["Last move", "arping", "tcpdump -eni eth0", "Ping shows only"] {
        assert!(said.contains(words), "no {words:?} in {said}");
    }
    assert!(!said.contains('\x1b') && !said.contains("no subnet"), "{said}");
    for spelling in ["svc/healthy", "default/healthy", "198.18.16.1"] {
        await_healthy_with(&lab, spelling, "Service default/healthy");
    }
    let elsewhere = lodestone(&lab, &["-n", "kube-system", "explain", "healthy"], "");
    assert!(
        elsewhere.code == Some(2) && elsewhere.stderr.contains("did you mean default/healthy?")
    );

    for (name, port) in [("left", 80), ("right", 81)] {
        let mut changes = annotated("allow-shared-ip", "both");
        changes["spec"] = json!({"loadBalancerIP": "198.18.16.50", "ports": [{"port": port}]});
        match name {
            "left" => apply_pair(&lab, name, "198.18.16.50", changes),
            _ => lab.apply_web_service(name, changes),
        }
        lab.await_addresses(name, 1);
    }
    let shared = lodestone(&lab, &["explain", "198.18.16.50"], "");
    assert!(shared.stderr.contains("is shared by default/left"), "{shared:?}");
}

#[test]
#[ignore = "needs root"]
fn a_service_that_is_not_ours_stops_at_its_class() {
    let lab = CLUSTER.concurrent();
    lab.apply_web_service("node-port", json!({"spec": {"type": "NodePort"}}));
    await_broken(&lab, "node-port", "class", "set spec.type to LoadBalancer");
    lab.apply_web_service("cloud", json!({"spec": {"loadBalancerClass": "example.com/cloud"}}));
    await_broken(&lab, "cloud", "class", "example.com/cloud");
    apply_pair(
        &lab,
        "edge",
        "198.18.16.2",
        json!({"spec": {"loadBalancerClass": "example.com/dmz"}}),
    );
    await_broken(&lab, "edge", "edge", "No edge agent");
}

#[test]
#[ignore = "needs root"]
fn a_pending_service_stops_at_its_address() {
    let lab = CLUSTER.concurrent();
    apply_pair(&lab, "tiny", "198.18.17.1", json!({}));
    lab.await_addresses("tiny", 1);
    lab.apply_pool("wide", &["198.18.17.0/30"]);
    lab.apply(
        "{apiVersion: metallb.io/v1beta1, kind: IPAddressPool, metadata: {name: stray, namespace: default},
          spec: {addresses: [198.18.17.9]}}",
    );
    let reserved =
        json!({"addresses": ["198.18.17.10"], "serviceAllocation": {"namespaces": ["shop"]}});
    lab.apply_configuration("IPAddressPool", "reserved", reserved);
    let cases = [
        ("exhausted", annotated("address-pool", "tiny"), "no free IPv4 address"),
        ("misnamed", annotated("address-pool", "tinny"), "There is no pool"),
        ("overlapping", annotated("address-pool", "wide"), "overlaps IPAddressPool tiny"),
        (
            "misplaced",
            annotated("address-pool", "stray"),
            "in the namespace default, where it is ignored",
        ),
        (
            "unadmitted",
            annotated("address-pool", "reserved"),
            "does not admit the Service's namespace",
        ),
        ("taken", annotated("loadBalancerIPs", "198.18.17.1"), "held by Service default/tiny"),
        ("outside", annotated("loadBalancerIPs", "198.18.17.200"), "is in no valid pool"),
        ("malformed", annotated("loadBalancerIPs", "198.18.17.1/32"), "cannot be read"),
    ];
    for (name, changes, _) in &cases {
        lab.apply_web_service(name, changes.clone());
    }
    for (name, _, words) in cases {
        await_broken(&lab, name, "address", words);
    }
}

#[test]
#[ignore = "needs root"]
fn a_silent_service_stops_where_layer_2_breaks() {
    let lab = CLUSTER.concurrent();
    let nobody = json!([{"matchLabels": {"tier": "none"}}]);
    let named_port = json!({"spec": {"ports": [{"port": 80, "targetPort": "htpp"}]}});
    let mut shared = annotated("allow-shared-ip", "key");
    shared["metadata"]["labels"] = json!({"tier": "web"});
    let cases = [
        (
            "unselected",
            json!({"serviceSelectors": nobody}),
            json!({}),
            "advertisement",
            "serviceSelectors do not match",
        ),
        (
            "no-pods",
            json!({}),
            json!({"spec": {"selector": {"app": "wbe"}}}),
            "endpoints",
            "-l app=wbe",
        ),
        ("no-port", json!({}), named_port, "endpoints", "targetPort"),
        ("no-nodes", json!({"nodeSelectors": nobody}), json!({}), "nodes", "nodeSelectors"),
        ("no-link", json!({"interfaces": ["ens3"]}), json!({}), "nodes", "can only answer on eth0"),
        ("selective", json!({"serviceSelectors": [{}]}), shared, "layer 2", "allow-shared-ip"),
    ];
    for (host, (name, advertisement, service, ..)) in cases.iter().enumerate() {
        advertise(&lab, "L2Advertisement", name, advertisement.clone());
        apply_pair(&lab, name, &format!("198.18.18.{}", host + 1), service.clone());
    }
    apply_pair(&lab, "unadvertised", "198.18.18.100", json!({}));
    advertise(&lab, "L2Advertisement", "off-subnet", json!({}));
    apply_pair(&lab, "off-subnet", "198.18.200.1", json!({}));

    for (name, _, _, link, words) in cases {
        await_broken(&lab, name, link, words);
    }
    await_healthy_with(&lab, "off-subnet", "198.18.200.1 is on no subnet");
    await_broken(&lab, "unadvertised", "advertisement", "create an L2Advertisement");
    let mark = json!({"metadata": {"annotations": {"lodestone.io/announced-by": "calico"}}});
    lab.patch("IPAddressPool", NAMESPACE, "unadvertised", mark);
    await_healthy_with(&lab, "unadvertised", "announced by calico");
}

#[test]
#[ignore = "needs root"]
fn a_silent_service_stops_where_bgp_breaks_until_each_fault_is_mended() {
    let lab = CLUSTER.concurrent();
    lab.start_frr(None);
    apply_pair(&lab, "routed", "198.18.128.1", json!({}));
    advertise(&lab, "BGPAdvertisement", "routed", json!({"communities": ["no-export"]}));
    await_broken(&lab, "routed", "advertisement", "define it in a Community");
    advertise(&lab, "BGPAdvertisement", "routed", json!({}));
    await_broken(&lab, "routed", "routes", "no BGPPeer selects the node");

    let peer = |changes: Value| {
        let mut spec = json!({"myASN": 64512, "peerASN": 64500, "peerAddress": "198.18.0.1", "connectTime": "1s"});
        spec.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
        lab.apply_configuration("BGPPeer", "router", spec);
    };
    peer(json!({"peerAddress": "2001:db8::1"}));
    await_broken(&lab, "routed", "routes", "dualStackAddressFamily");
    peer(json!({"peerASN": 64999}));
    await_broken(&lab, "routed", "sessions", "wrong AS");
    peer(json!({"passwordSecret": {"name": "absent"}}));
    await_broken(&lab, "routed", "sessions", "Secret");
    peer(json!({}));
    await_healthy_with(&lab, "routed", "2 of 2 sessions up");
    eventually("status shows the routes and the sessions", || {
        let screen = lodestone(&lab, &["status", "--all"], "").result()?;
        ensure!(
            screen.contains("n1, n2 (BGP)") && screen.matches("Established").count() == 2,
            "{screen}"
        );
        Ok(())
    });
}

#[test]
#[ignore = "needs root"]
fn another_host_with_the_address_is_named() {
    let lab = CLUSTER.concurrent();
    lab.need(&["arping"]);
    advertise(&lab, "L2Advertisement", "contested", json!({}));
    apply_pair(&lab, "contested", "198.18.16.3", json!({}));
    await_healthy(&lab, "contested");
    lab.run("client", "ip address replace 198.18.16.3/32 dev eth0");
    eventually("status names the other host", || {
        lab.try_run("client", "arping -U -c 1 -I eth0 198.18.16.3");
        let problems = &report(&lab, &["status"])?["problems"];
        ensure!(problems.to_string().contains("also answers for 198.18.16.3"), "{problems}");
        Ok(())
    });
    lab.run("client", "ip address delete 198.18.16.3/32 dev eth0");
    await_broken(&lab, "contested", "conflict", "another host");
}
