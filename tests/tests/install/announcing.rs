//! One node answers for an address, and traffic reaches it.

use std::net::IpAddr;
use std::sync::atomic::{AtomicU8, Ordering};
use std::time::Duration;

use anyhow::ensure;
use lodestone_tests::{Lab, NAMESPACE, eventually, holds_for};
use serde_json::json;

use crate::CLUSTER;

/// Applies a dual-stack Service that is served only by the announcing node's own backend.
/// Each gets new addresses, so no test is served by what another left on a node that lags.
fn local_service(lab: &Lab, name: &str, selector: &str) -> Vec<IpAddr> {
    static POOLS: AtomicU8 = AtomicU8::new(24);
    let pool = POOLS.fetch_add(1, Ordering::Relaxed);
    lab.apply_layer2_pool(
        "lan",
        &[&format!("198.18.{pool}.0/24"), &format!("2001:db8::{pool}:0/120")],
    );
    // The allocator sees pools and Services in no order, and the last test's pool had this name.
    eventually("the allocator has the new pool", || {
        ensure!(lab.get("IPAddressPool", NAMESPACE, "lan")?["status"]["conditions"].is_array());
        Ok(())
    });
    let spec = json!({"ipFamilyPolicy": "RequireDualStack", "externalTrafficPolicy": "Local", "selector": {selector: "web"}});
    lab.apply_web_service(name, json!({"spec": spec}));
    lab.await_addresses(name, 2)
}

/// Waits until one node answers for all the addresses and serves their pages, and names it.
fn await_served(lab: &Lab, addresses: &[IpAddr], is_wanted: impl Fn(&str) -> bool) -> String {
    eventually("one node serves every address", || {
        let owner = lab.owner(addresses[0])?;
        ensure!(is_wanted(&owner), "{owner} answers");
        for &address in addresses {
            ensure!(lab.owner(address)? == owner, "another node answers for {address}");
            ensure!(lab.fetch("client", address)?.node == owner, "another node serves {address}");
        }
        Ok(owner)
    })
}

#[test]
#[ignore = "needs root: run `make test`"]
fn another_node_takes_over_and_says_so() {
    let lab = CLUSTER.exclusive();
    let addresses = local_service(&lab, "site", "app");
    let first = await_served(&lab, &addresses, |_| true);
    assert_eq!(lab.fetch("client", addresses[0]).unwrap().client, lab.ipv4("client"));
    assert!(lab.run(&first, "ip -details link show eth0").contains("promiscuity 0"));

    let listeners: Vec<_> =
        addresses.iter().map(|&address| (address, lab.wire("client", "eth0"))).collect();
    lab.unplug(&first);
    for (address, wire) in listeners {
        let mut claims = std::iter::from_fn(|| wire.next_claim(address, Duration::from_secs(60)));
        assert!(
            claims.any(|claim| claim.unasked && claim.mac != lab.mac(&first)),
            "{address} was not announced"
        );
    }
    await_served(&lab, &addresses, |node| node != first);
}

#[test]
#[ignore = "needs root: run `make test`"]
fn a_local_service_follows_its_only_backend() {
    let lab = CLUSTER.exclusive();
    let addresses = local_service(&lab, "local", "chosen");
    let backends = lab.list("Pod", "default", "app=web").unwrap();
    assert_eq!(backends.len(), 2);
    for pod in backends {
        let label = |value: Option<&str>| {
            let name = pod["metadata"]["name"].as_str().unwrap();
            lab.patch("Pod", "default", name, json!({"metadata": {"labels": {"chosen": value}}}));
        };
        label(Some("web"));
        await_served(&lab, &addresses, |node| pod["spec"]["nodeName"] == node);
        label(None);
    }
    eventually("nobody answers for a Service with no backend", || {
        let answerers = lab.answerers(addresses[0]);
        ensure!(answerers.is_empty(), "{answerers:?}");
        Ok(())
    });
}

#[test]
#[ignore = "needs root: run `make test`"]
fn the_daemons_ride_out_an_api_outage() {
    let lab = CLUSTER.exclusive();
    let addresses = local_service(&lab, "before", "app");
    let owner = await_served(&lab, &addresses, |_| true);
    let pods =
        ["controller", "speaker"].into_iter().flat_map(|component| lab.pods(component).unwrap());
    let daemons: Vec<_> = pods.map(|pod| lab.process(&pod).unwrap()).collect();

    lab.stop("apiserver");
    holds_for(Duration::from_secs(3), "the address stays", || {
        ensure!(await_served(&lab, &addresses, |_| true) == owner, "it moved");
        Ok(())
    });
    lab.start_again("apiserver");

    // Not through kube-proxy, whose own watches may take half a minute to come back.
    lab.apply_web_service("after", json!({}));
    let address = lab.await_addresses("after", 1)[0];
    eventually("a new Service is announced", || lab.owner(address));
    assert!(daemons.iter().all(|daemon| daemon.is_running()), "a daemon was restarted");
}
