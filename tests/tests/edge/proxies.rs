//! A pair of hosts in each of the proxy modes.

use std::fs;
use std::io::{Read, Write};
use std::net::{IpAddr, TcpStream};
use std::time::Duration;

use anyhow::{Result, ensure};
use lodestone_tests::speakers::Tweak;
use lodestone_tests::{Lab, Signal, eventually};
use serde_json::json;

use crate::site::{Agent, CLUSTER, Site, await_echo, flow, on_port};

#[test]
#[ignore = "needs root and the lab"]
fn a_pair_of_haproxy_hosts_serves_reloads_and_fails_over() {
    let lab = CLUSTER.concurrent();
    let site = Site::with_tls(&lab, 1, "haproxy");
    let [active, standby] = start_pair(&site);
    let refusal = site.await_reason("udp", "Unsupported");
    assert!(refusal.starts_with("haproxy mode cannot carry UDP"), "{refusal}");
    let _closed = check_features(&site);
    reload_under_load(&site, [&active, &standby], "haproxy", 6);
    let state = lab.folder().join(&active.host.name).join("haproxy/haproxy.state");
    let state = fs::read_to_string(state).unwrap();
    assert!(state.contains("site1-local"), "health results are not carried over: {state}");

    active.child("haproxy").signal(Signal::SIGKILL);
    await_takeover(&site, &standby);
    lose_the_host(&site, standby, active);
}

#[test]
#[ignore = "needs root and the lab"]
fn a_pair_of_envoy_hosts_serves_reloads_and_fails_over() {
    let lab = CLUSTER.concurrent();
    let site = Site::with_tls(&lab, 2, "envoy");
    let [active, standby] = start_pair(&site);
    await_echo(&flow(&lab, site.ipv4(5), 7));
    let _closed = check_features(&site);
    reload_under_load(&site, [&active, &standby], "envoy", 7);

    let envoy = active.child("envoy");
    envoy.signal(Signal::SIGSTOP);
    await_takeover(&site, &standby);
    envoy.signal(Signal::SIGCONT);
    lose_the_host(&site, standby, active);
}

/// Applies a Service for each feature, and starts two hosts. The active one comes first.
fn start_pair<'a>(site: &Site<'a>) -> [Agent<'a>; 2] {
    let annotated = |mut changes: serde_json::Value, key: &str, value: &str| {
        changes["metadata"]["annotations"][key] = json!(value);
        changes
    };
    let certificate = |name| annotated(on_port(443), "edge.lodestone.io/certificate", name);
    let local = json!({"spec": {"externalTrafficPolicy": "Local", "sessionAffinity": "ClientIP"}});
    let ranges =
        json!({"spec": {"loadBalancerSourceRanges": ["198.19.255.0/24", "2001:db8:f::/64"]}});
    let both = json!([{"name": "udp", "port": 7, "protocol": "UDP"}, {"name": "tcp", "port": 7}]);
    site.certificate("default/shop");
    site.apply("web", site.ipv4(1), json!({}));
    site.apply("six", site.ipv6(1), json!({}));
    site.apply("tls", site.ipv4(1), certificate("shop"));
    site.apply("lost-certificate", site.ipv4(2), certificate("lost"));
    site.apply("local", site.ipv4(3), annotated(local, "lodestone.io/proxy-protocol", "v1"));
    site.apply("private", site.ipv4(4), ranges);
    site.apply("udp", site.ipv4(5), json!({"spec": {"ports": both}}));
    site.apply("v2", site.ipv4(6), annotated(json!({}), "lodestone.io/proxy-protocol", "v2"));
    let agents = [1, 2].map(|index| site.start(&site.host(index)));
    site.await_page(site.ipv4(1));
    site.by_role(agents, site.ipv4(1))
}

/// Ends by closing the health port of `local` on n1, until the result is dropped.
fn check_features<'a>(site: &Site<'a>) -> Tweak<'a> {
    let lab = site.lab;
    site.await_reason("six", "Serving");
    let six = site.service("six").unwrap();
    assert_eq!(six["spec"]["ipFamilies"], json!(["IPv4"]));
    assert_eq!(
        six["status"]["loadBalancer"]["ingress"],
        json!([{"ip": site.ipv6(1), "ipMode": "Proxy"}])
    );
    site.await_page(site.ipv6(1));

    site.await_tls(site.ipv4(1), "default/shop");
    site.await_reason("lost-certificate", "Rejected");

    eventually("an admitted client is served", || lab.fetch("far", site.ipv4(4)));
    assert!(lab.fetch("client", site.ipv4(4)).is_err(), "a client outside the ranges is served");

    // The backend echoes the PROXY header.
    let expected = format!("PROXY TCP4 {} {} ", lab.ipv4("client"), site.ipv4(3));
    let header = eventually("v1 is echoed", || echoed(lab, site.ipv4(3), expected.len()));
    assert_eq!(String::from_utf8_lossy(&header), expected);
    let header = eventually("v2 is echoed", || echoed(lab, site.ipv4(6), 20));
    assert_eq!(&header[..13], b"\r\n\r\n\0\r\nQUIT\n\x21");
    assert_eq!(header[16..], lab.ipv4("client").octets());

    // The node port stays open, so only a check of the health port can notice this.
    let port = &site.service("local").unwrap()["spec"]["healthCheckNodePort"];
    let close = format!(
        "nft 'table inet closed{port} {{ chain input {{ type filter hook input priority 0; \
         tcp dport {port} reject with tcp reset; }}; }}'"
    );
    Tweak::new(lab, "n1", &close, &format!("nft delete table inet closed{port}"))
}

/// The first bytes that come back from the echo port.
fn echoed(lab: &Lab, address: IpAddr, length: usize) -> Result<Vec<u8>> {
    let patience = Duration::from_secs(5);
    let mut stream =
        lab.on("client", || TcpStream::connect_timeout(&(address, 7).into(), patience))?;
    stream.set_read_timeout(Some(patience))?;
    stream.write_all(b".")?;
    let mut bytes = vec![0; length];
    stream.read_exact(&mut bytes)?;
    Ok(bytes)
}

fn reload_under_load(site: &Site<'_>, agents: [&Agent<'_>; 2], proxy: &str, valid: u64) {
    let (lab, address) = (site.lab, site.ipv4(1));
    let series = format!(r#"reloads_total{{program="{proxy}"}}"#);
    agents.iter().for_each(|agent| agent.await_valid(valid));
    let reloads = agents[0].metric(&series).unwrap();
    let held = lab.hold_connections("client", address, 20);
    let probe = lab.probe_every(Duration::from_millis(10), "client", (address, 80));

    // Each round changes the busy listener and its balancing, and the addresses that keepalived holds.
    for round in 1..=3 {
        let ranges = ["198.18.0.0/18".to_owned(), format!("203.0.113.{round}/32")];
        let affinity = if round == 2 { "ClientIP" } else { "None" };
        let spec = json!({"loadBalancerSourceRanges": ranges, "sessionAffinity": affinity});
        site.apply("web", address, json!({"spec": spec}));
        site.apply(&format!("more{round}"), site.ipv4(10 + round), json!({}));
        agents.iter().for_each(|agent| agent.await_valid(valid + u64::from(round)));
    }
    site.await_page(site.ipv4(13));
    site.delete("more1");
    agents.iter().for_each(|agent| agent.await_valid(valid + 2));
    eventually("a node that fails its health check gets no traffic", || {
        ensure!(echoed(lab, site.ipv4(3), 1).is_err());
        Ok(())
    });

    let probe = probe.finish();
    let lost: Vec<_> = probe.attempts.iter().filter_map(|it| it.outcome.as_ref().err()).collect();
    println!("{proxy}: {} of {} requests lost", lost.len(), probe.attempts.len());
    assert!(lost.is_empty(), "{lost:?}");
    assert_eq!(held.finish(), 0, "held connections broke");
    assert!(agents[0].metric(&series).unwrap() >= reloads + 4);
    site.await_owner(address, &agents[0].host.name);
    eventually("a deleted Service's address is released", || {
        ensure!(lab.answerers(site.ipv4(11)).is_empty());
        Ok(())
    });
}

fn await_takeover(site: &Site<'_>, heir: &Agent<'_>) {
    for address in [site.ipv4(1), site.ipv6(1)] {
        site.await_owner(address, &heir.host.name);
        site.await_page(address);
    }
}

fn lose_the_host(site: &Site<'_>, active: Agent<'_>, standby: Agent<'_>) {
    standby.await_metric("proxy_up", |up| up == 1);
    site.lab.unplug(&active.host.name);
    await_takeover(site, &standby);

    // Killed outright, keepalived leaves the addresses on the interface; its successor clears them.
    let host = active.host.clone();
    drop(active);
    site.lab.replug(&host.name);
    let restarted = site.start(&host);
    await_takeover(site, &standby);

    standby.stop();
    await_takeover(site, &restarted);
}
