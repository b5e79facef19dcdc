//! What only the speakers can see.

use lodestone_tests::speakers::{Tweak, await_condition, await_events};
use lodestone_tests::{NAMESPACE, eventually};
use serde_json::json;

use crate::{CLUSTER, as_user, await_well, layer2, routed, serve};

#[test]
#[ignore = "needs root"]
fn bfd_that_never_came_up_is_a_problem_and_so_is_every_session_down() {
    let (lab, _) = routed(json!({}));
    let firewall = lab.drop_at_switch("bfd", &["udp dport 3784"]);
    lab.patch("BGPPeer", NAMESPACE, "router", json!({"spec": {"bfdProfile": "usual"}}));
    lab.await_problem("from n1, n2: BFD is down, so failover is slow; it never came up");
    lab.await_finding("cp", &["site"], "warning sessions", "BFD is down");
    drop(firewall);
    await_well(&lab);

    lab.apply_pool("routed", &["198.18.128.1-198.18.128.9", "2001:db8:b::1/128"]);
    lab.apply_web_service("both", json!({"spec": {"ipFamilyPolicy": "RequireDualStack"}}));
    lab.await_problem("Service default/both: No node sends a route for 2001:db8:b::1");
    lab.delete("Service", "default", "both");

    lab.stop("frr");
    assert!(await_condition(&lab, "site", Some("SessionsDown")).contains("BGPPeer router"));
    assert!(await_events(&lab, "site", "announceFailed", 1)[0].contains("no BGP session"));
    let is_exported = || {
        let series = r#"lodestone_service_silent{service="default/site",reason="SessionsDown"} 1"#;
        lab.pods("speaker").unwrap().iter().any(|pod| lab.metrics(pod).unwrap().contains(series))
    };
    assert!(is_exported());
    let developer = as_user(&lab, "developer", "RoleBinding", &["view"]);
    lab.await_finding("cp", &["default/site", &developer], "error announcement", "no BGP session");
    assert!(
        lab.kubectl(&["describe", "service", "site", &developer, "-n", "default"])
            .contains("no BGP session")
    );

    lab.start_frr(None);
    await_well(&lab);
    await_condition(&lab, "site", None);
    assert!(!is_exported());
}

#[test]
#[ignore = "needs root"]
fn a_reverse_path_filter_that_drops_routed_clients_is_named_until_replies_are_routed() {
    let lab = CLUSTER.exclusive();
    // The router has a second link to the nodes.
    let _links = [("router", 1), ("n1", 11), ("n2", 12)].map(|(host, number)| {
        let namespace = lab.run(host, "ip netns identify");
        let peer = format!("name dmz netns {}", namespace.trim());
        lab.try_run("switch", "ip link add dmz up type bridge");
        lab.run("switch", &format!("ip link add {host}-dmz up master dmz type veth peer {peer}"));
        let add = format!("ip address add 198.51.100.{number}/24 dev dmz; ip link set dmz up");
        Tweak::new(&lab, host, &add, "ip link delete dmz")
    });
    lab.apply_layer2_pool("lan", &["198.51.100.130/32"]);
    let address = serve(&lab);
    eventually("a routed client is served", || lab.fetch("far", address));

    let set = |value| format!("sysctl -qw net.ipv4.conf.all.rp_filter={value}");
    let _strict = ["n1", "n2"].map(|node| Tweak::new(&lab, node, &set(1), &set(0)));
    lab.await_finding(
        "cp",
        &["site"],
        "warning return path",
        "would drop the requests of routed clients on dmz",
    );
    lab.await_finding("far", &["site", "--probe"], "error probe TCP", "gave no answer");
    let finding = lab.await_finding("cp", &["site"], "error return path", "rp_filter is strict");
    assert!(finding.contains("set gateways on the L2Advertisement"), "{finding}");
    lab.await_problem("drops the requests of routed clients on dmz");

    lab.patch("L2Advertisement", NAMESPACE, "lan", json!({"spec": {"gateways": ["198.51.100.1"]}}));
    eventually("the advice works", || lab.fetch("far", address));
    await_well(&lab);
}

#[test]
#[ignore = "needs root"]
fn a_proxy_with_no_rule_for_one_address_is_named() {
    let (lab, address) = layer2("198.18.16.4/30");
    lab.apply_web_service("other", json!({}));
    let other = lab.await_addresses("other", 1)[0];
    eventually("the other is served", || lab.fetch("client", other));
    let holder = lab.owner(address).unwrap();
    eventually("the holder's proxy has both", || {
        anyhow::ensure!(lab.proxy_has(&holder, other));
        Ok(())
    });
    lab.run(
        &holder,
        &format!("nft 'delete element ip kube-proxy service-ips {{ {address} . tcp . 80 }}'"),
    );
    let words = format!("The service proxy of {holder} has no rule for {address};");
    lab.await_finding("cp", &["site"], "error proxy", &words);
    lab.check_problem(&words).unwrap();
    assert_eq!(lab.findings("cp", &["other"]).unwrap(), [""; 0]);
    assert!(lab.fetch("client", address).is_err());
    lab.restart_kube_proxy(&holder);
    await_well(&lab);
}

#[test]
#[ignore = "needs root"]
fn a_second_node_that_answers_is_not_blamed_on_ipvs_and_is_forgotten_when_it_stops() {
    let (lab, address) = layer2("198.18.16.8/32");
    lab.need(&["arping"]);
    let other = if lab.owner(address).unwrap() == "n1" { "n2" } else { "n1" };
    let [add, delete] =
        ["add", "delete"].map(|verb| format!("ip address {verb} {address}/32 dev eth0"));
    let squatter = Tweak::new(&lab, other, &add, &delete);
    let said = eventually("the node is named", || {
        lab.try_run(other, &format!("arping -U -c 1 -I eth0 {address}"));
        lab.check_problem(&format!("node {other} "))
    });
    assert!(
        said.contains("take the address off its interfaces") && !said.contains("strictARP"),
        "{said}"
    );
    lab.await_finding("client", &["site", "--probe"], "error probe ARP", "all answer for");
    drop(squatter);
    await_well(&lab);
}
