//! One host beside the allocator, through bad Services, bad templates and an API outage.

use std::net::{IpAddr, TcpListener};
use std::thread;
use std::time::Duration;

use anyhow::ensure;
use lodestone_tests::{Install, Signal, binary, eventually, holds_for};
use serde_json::json;

use crate::site::{Agent, CLUSTER, Site, on_port};

#[test]
#[ignore = "needs root and the lab"]
fn the_last_good_configuration_serves_whatever_goes_wrong() {
    let lab = CLUSTER.concurrent();
    lab.install(&Install { no_controller: true, no_speaker: true, ..Install::default() });
    let kubeconfig = lab.kubeconfig_for("controller");
    let _allocator =
        lab.spawn("allocator", "cp", &[binary(), "allocator", "--kubeconfig", &kubeconfig]);
    let settings = json!({
        "class": "lodestone.io/edge",
        "writeStatus": false,
        "nodePorts": true,
        // Not the second address of the pool, which is served because it is granted.
        "addresses": ["198.18.20.1", "198.18.20.10-198.18.20.60", "198.18.0.121"],
        "haproxy": {"template": lab.write(TEMPLATE, GOOD)},
        "vrrp": {"id": 4, "family": "IPv6"},
    });
    let site = Site::new(&lab, 4, "haproxy", &settings);
    let host = site.host(1);
    let agent = site.start(&host);
    // With nothing to serve, the programs still start.
    agent.await_valid(0);
    assert_eq!(agent.metric("config_stale").unwrap(), 0);

    let address = allocated_and_node_port_services_are_served(&site);
    let held = lab.hold_connections("client", address, 5);
    invalid_services_block_nobody(&site, &agent);
    a_burst_is_gathered_and_no_change_reloads_nothing(&site, &agent);
    bad_templates_change_nothing(&site, &agent, address);
    assert_eq!(held.finish(), 0, "held connections broke");

    site.cut_off_api(&host);
    site.apply("late", site.ipv4(60), json!({}));
    agent.stop();
    let _agent = site.start(&host);
    site.await_page(address);
    assert!(site.condition("late").is_err(), "the API server was not cut off");
    lab.run(&host.name, "nft delete table ip outage");
    site.await_page(site.ipv4(60));
}

fn allocated_and_node_port_services_are_served(site: &Site<'_>) -> IpAddr {
    site.apply("node-port", site.ipv4(1), json!({"spec": {"type": "NodePort"}}));
    site.apply("allocated", "", json!({}));
    site.await_reason("allocated", "NoAddress");
    site.lab.apply_pool("edge", &[&format!("{}-{}", site.ipv4(1), site.ipv4(2))]);
    assert_eq!(site.lab.await_addresses(&site.name("allocated"), 1), [site.ipv4(2)]);
    site.await_reason("node-port", "Serving");
    site.await_page(site.ipv4(1));
    site.await_page(site.ipv4(2));

    let gateway = site.lab.ipv4("router");
    site.apply("gateway", gateway, json!({}));
    site.apply("unlisted", site.ipv4(3), json!({"spec": {"type": "NodePort"}}));
    site.apply(
        "guest",
        site.ipv4(2),
        json!({"spec": {"type": "NodePort", "ports": [{"port": 81}]}}),
    );
    assert!(site.await_reason("gateway", "AddressNotAllowed").contains(&format!("\"{gateway}\"]")));
    site.await_reason("unlisted", "AddressNotAllowed");
    site.await_reason("guest", "Conflict");
    ["gateway", "unlisted", "guest"].into_iter().for_each(|name| site.delete(name));
    site.ipv4(2)
}

fn invalid_services_block_nobody(site: &Site<'_>, agent: &Agent<'_>) {
    let lab = site.lab;
    let daemon = lab.on(&agent.host.name, || TcpListener::bind("0.0.0.0:2222")).unwrap();
    let injection =
        json!({"metadata": {"annotations": {"edge.lodestone.io/x": "a\n    bind :81"}}});
    site.apply("clash", site.ipv4(1), json!({"spec": {"type": "NodePort"}}));
    site.apply("injection", site.ipv4(10), injection);
    site.apply("busy-port", site.ipv4(11), on_port(2222));
    site.apply("own-address", lab.ipv4(&agent.host.name), json!({}));
    site.apply("fine", site.ipv4(12), json!({}));

    assert!(site.await_reason("clash", "Conflict").contains("default/site4-node-port"));
    assert!(site.await_reason("injection", "Invalid").contains("edge.lodestone.io/x"));
    assert!(site.await_reason("busy-port", "HostConflict").contains(":2222/TCP is in use"));
    assert!(site.await_reason("own-address", "HostConflict").contains("own address"));
    site.await_page(site.ipv4(12));
    agent.await_valid(3);
    assert_eq!(agent.metric(r#"services{state="invalid"}"#).unwrap(), 4);

    // Nothing in the cluster says that the port is free again.
    drop(daemon);
    site.await_reason("busy-port", "Serving");
    let unmanaged = json!({"metadata": {"annotations": {"external-lb/ip-address": null}}});
    lab.patch("Service", "default", &site.name("clash"), unmanaged);
    eventually("the condition is removed", || {
        ensure!(site.service("clash")?["status"]["conditions"].is_null());
        Ok(())
    });
    site.delete("own-address");
}

fn a_burst_is_gathered_and_no_change_reloads_nothing(site: &Site<'_>, agent: &Agent<'_>) {
    let before = agent.metric(RELOADS).unwrap();
    // Frozen, the agent meets these as one burst however slowly a loaded machine makes them.
    let process = agent.daemon.process();
    process.signal(Signal::SIGSTOP);
    thread::scope(|scope| {
        for index in 20..30 {
            scope.spawn(move || site.apply(&format!("burst{index}"), site.ipv4(index), json!({})));
        }
    });
    process.signal(Signal::SIGCONT);
    agent.await_valid(14);
    // The other tests' changes can use up the time that the agent allows a burst, and so split it.
    let after = agent.metric(RELOADS).unwrap();
    assert!(matches!(after - before, 1 | 2), "{} reloads", after - before);

    let label = json!({"metadata": {"labels": {"example.com/colour": "green"}}});
    site.lab.patch("Service", "default", &site.name("fine"), label.clone());
    site.lab.patch("Node", "", "n1", label);
    holds_for(Duration::from_secs(2), "nothing is reloaded", || {
        ensure!(agent.metric(RELOADS)? == after);
        Ok(())
    });
}

fn bad_templates_change_nothing(site: &Site<'_>, agent: &Agent<'_>, address: IpAddr) {
    let lab = site.lab;
    let _daemon = lab.on(&agent.host.name, || TcpListener::bind("127.0.0.1:2223")).unwrap();
    let extra = |text| format!("{GOOD}{{% block extra %}}{text}{{% endblock %}}");
    let file = lab.folder().join(&agent.host.name).join("haproxy/haproxy.cfg");
    let last_good = std::fs::read_to_string(&file).unwrap();
    for (template, series, logged) in [
        (extra("{{ misspelt }}"), "check_failures_total", "bad template: "),
        (extra("nonsense"), "check_failures_total", "unknown keyword 'nonsense'"),
        (
            extra("listen taken\n bind 127.0.0.1:2223"),
            r#"reload_failures_total{program="haproxy"}"#,
            "cannot bind socket",
        ),
    ] {
        let before = agent.metric(series).unwrap();
        lab.write(TEMPLATE, &template);
        agent.daemon.process().signal(Signal::SIGHUP);
        agent.await_metric(series, |count| count > before);
        eventually("the cause is logged and the file is the last good one", || {
            ensure!(agent.daemon.log().contains(logged) && agent.metric("config_stale")? == 1);
            ensure!(std::fs::read_to_string(&file)? == last_good);
            Ok(())
        });
        site.await_page(address);
    }
    lab.write(TEMPLATE, GOOD);
    agent.daemon.process().signal(Signal::SIGHUP);
    agent.await_metric("config_stale", |stale| stale == 0);
}

const TEMPLATE: &str = "faults.j2";
const GOOD: &str = r#"{% extends "haproxy" %}"#;
const RELOADS: &str = r#"reloads_total{program="haproxy"}"#;
