//! An edit or a change of nodes costs only what can no longer be carried.

use std::net::TcpStream;
use std::thread::sleep;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use lodestone_tests::{eventually, speakers};
use serde_json::json;

use crate::site::{Agent, CLUSTER, Site, await_echo, flow, with_certificate};

#[test]
#[ignore = "needs root and the lab"]
fn a_bad_edit_stops_no_port_and_a_narrower_range_still_takes_effect() {
    let lab = CLUSTER.concurrent();
    let site = Site::with_tls(&lab, 8, "haproxy");
    let address = site.ipv4(1);
    site.certificate("default/shop");
    site.apply("web", address, with_certificate("shop"));
    let _agent = site.start(&site.host(1));
    site.await_tls(address, "default/shop");

    let mut quic = with_certificate("shop");
    let udp = json!({"name": "quic", "port": 443, "protocol": "UDP", "nodePort": 30008});
    quic["spec"]["ports"].as_array_mut().unwrap().push(udp);
    for (request, mut changes, reason) in [
        (address, quic, "Unsupported"),
        (address, with_certificate("a typo"), "Invalid"),
        (lab.ipv4("router").into(), with_certificate("shop"), "AddressNotAllowed"),
        (address, with_certificate("lost"), "Rejected"),
    ] {
        site.apply("web", request, changes.clone());
        let message = site.await_reason("web", reason);
        assert!(
            message.ends_with(&format!("serving {address}:80/TCP, {address}:443/TCP")),
            "{message}"
        );
        assert_eq!(lab.addresses("default", &site.name("web")).unwrap(), [address]);
        site.await_tls(address, "default/shop");

        changes["spec"]["loadBalancerSourceRanges"] = json!(["198.19.255.0/24"]);
        site.apply("web", request, changes);
        eventually("only the range is admitted", || {
            ensure!(lab.fetch("client", address).is_err());
            lab.fetch("far", address)
        });
    }
}

#[test]
#[ignore = "needs root and the lab"]
fn old_haproxy_workers_are_bounded_and_the_busiest_stays() {
    let lab = CLUSTER.concurrent();
    let site = Site::new(&lab, 9, "haproxy", &json!({}));
    let address = site.ipv4(1);
    site.apply("web", address, json!({}));
    let agent = site.start(&site.host(1));
    site.await_page(address);
    let held = lab.hold_connections("client", address, 3);
    let _pins: Vec<_> = (0..22)
        .map(|_| {
            agent.reload("haproxy");
            lab.on("client", || TcpStream::connect((address, 7))).unwrap()
        })
        .collect();
    eventually("16 old workers are left beside the new one", || {
        let workers = agent.child("haproxy").children().len();
        ensure!(workers == 17, "there are {workers}");
        Ok(())
    });
    assert_eq!(held.finish(), 0, "held connections broke");
}

#[test]
#[ignore = "needs root and the lab"]
fn a_udp_session_in_envoy_ends_only_with_its_node() {
    let lab = CLUSTER.exclusive();
    let site = Site::new(&lab, 10, "envoy", &json!({}));
    // More clusters than a user has inotify instances.
    let port = |port| json!({"name": format!("p{port}"), "port": port, "protocol": "UDP"});
    site.apply("udp", site.ipv4(1), json!({"spec": {"ports": Vec::from_iter((7..140).map(port))}}));
    let agent = site.start(&site.host(1));
    site.await_reason("udp", "Serving");
    let flow = flow(&lab, site.ipv4(1), 7);
    await_echo(&flow);
    let node_port = &site.service("udp").unwrap()["spec"]["ports"][0]["nodePort"];
    let sessions = || lab.run(&agent.host.name, &format!("ss -Hun dport = :{node_port}"));
    let before = sessions();
    assert_eq!(before.lines().count(), 1, "{before}");

    let await_nodes = |count| {
        eventually(&format!("Envoy has {count} nodes"), || {
            ensure!(members(&agent)? == count);
            Ok(())
        })
    };
    speakers::add_node(&lab, "far");
    await_nodes(2);
    lab.delete("Node", "", "far");
    await_nodes(1);
    await_echo(&flow);
    assert_eq!(sessions(), before);
}

#[test]
#[ignore = "needs root and the lab"]
fn old_envoy_listeners_are_bounded() {
    let lab = CLUSTER.concurrent();
    let edit = |round: u32| {
        let listeners = format!(
            "{{% for port in range(10000, 10500) %}}
    - address: {{socket_address: {{address: 127.0.0.1, port_value: {{{{ port }}}}}}}}
      name: 'p{{{{ port }}}}'
      filter_chains: [{{name: round{round}, filters: []}}]
{{% endfor %}}"
        );
        let block = format!("{{% block extra_listeners %}}{listeners}{{% endblock %}}");
        lab.write("draining.j2", &format!("{{% extends 'envoy' %}}{block}"))
    };
    let site = Site::new(&lab, 19, "envoy", &json!({"envoy": {"template": edit(0)}}));
    site.apply("web", site.ipv4(1), json!({}));
    let agent = site.start(&site.host(1));
    site.await_page(site.ipv4(1));
    let first = agent.child("envoy");
    let is_restarted = (1..=41).any(|round| {
        println!("round {round}: Envoy takes {:.0} MiB", first.resident_mib());
        edit(round);
        agent.reload("envoy");
        agent.daemon.log().contains("too many old listeners")
    });
    assert!(is_restarted);
    eventually("Envoy is restarted", || {
        ensure!(!first.is_running());
        Ok(())
    });
    site.await_page(site.ipv4(1));
}

/// How many nodes Envoy has for UDP port 7.
fn members(agent: &Agent<'_>) -> Result<u32> {
    let socket = r#"$(ss -Hlx | grep -o '/[^ ]*admin/sock')"#;
    let script =
        format!("curl -sS --unix-socket {socket} 'http://a/stats?filter=udp_7.membership_total'");
    let page = agent.daemon.run(&script).result()?;
    Ok(page.split_whitespace().last().context("no such cluster")?.parse()?)
}

#[test]
#[ignore = "needs root and the lab"]
fn dead_pods_do_not_take_a_healthy_node_out() {
    let lab = CLUSTER.concurrent();
    for (index, mode) in [(1, "haproxy"), (2, "envoy")] {
        let site = Site::new(&lab, 11, mode, &json!({}));
        let (address, name) = (site.ipv4(index), site.name(mode));
        site.apply(mode, address, json!({"spec": {"selector": null}}));
        let alive = eventually("a Pod has its address", || {
            let mut pods = lab.list("Pod", "default", "app=web")?.into_iter();
            pods.find_map(|pod| pod["status"].get("podIP").cloned()).context("none has")
        });
        // Nothing listens on the lab's other hosts.
        let dead = ["router", "cp", "client"].map(|host| json!(lab.ipv4(host)));
        let all = dead.iter().chain([&alive]);
        lab.apply_json(json!({
            "apiVersion": "discovery.k8s.io/v1",
            "kind": "EndpointSlice",
            "metadata": {"name": name, "labels": {"kubernetes.io/service-name": name}},
            "addressType": "IPv4",
            "ports": [{"name": "http", "port": 8080}],
            "endpoints": Vec::from_iter(all.map(|address| json!({"addresses": [address]}))),
        }))
        .unwrap();
        let _agent = site.start(&site.host(index));
        site.await_page(address);

        let probe = lab.probe_every(Duration::from_millis(50), "client", (address, 80));
        sleep(Duration::from_secs(20));
        let probe = probe.finish();
        println!("{mode}: {} of {} requests lost", probe.lost(), probe.attempts.len());
        // Three tries at one Pod in four lose 42 %.
        assert!(probe.lost() * 100 < probe.attempts.len() * 60);
    }
}
