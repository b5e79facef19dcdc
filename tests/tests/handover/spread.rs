//! The moves that the speakers make by themselves, and those that an operator asks for.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::time::Duration;

use anyhow::{Result, ensure};
use lodestone_tests::{Lab, Output, binary, eventually, eventually_within};
use serde_json::json;

use crate::site::{Site, advertise_from, assert_unbroken, cluster};

#[test]
#[ignore = "needs root: run `make test`"]
fn cordons_and_a_rebalance_move_addresses_and_break_nothing() {
    let lab = cluster();
    let site = Site::on(&lab, "n1");
    advertise_from(&lab, "L2Advertisement", &["n1", "n2", "n3"]);
    let (probers, mut held) = (site.probe(), site.hold());
    lab.kubectl(&["cordon", "n3", "n1"]);
    site.await_holder("n2");
    held.extend(site.hold());
    lab.kubectl(&["uncordon", "n3"]);
    lab.kubectl(&["cordon", "n2"]);
    site.await_holder("n3");
    held.extend(site.hold());
    lab.kubectl(&["uncordon", "n1", "n2"]);
    Output::of(lab.command("cp", binary()).args(["rebalance"]), "").unwrap();
    eventually("an address has left n3", || {
        ensure!(shares(&lab, &site.addresses)?.keys().any(|node| node != "n3"));
        Ok(())
    });
    probers.assert_none_lost();
    assert_unbroken(held);
}

#[test]
#[ignore = "needs root: run `make test`"]
fn addresses_are_even_after_a_failover_and_after_the_return_but_udp_stays() {
    let lab = cluster();
    lab.apply_layer2_pool("many", &["198.18.17.1-198.18.17.12"]);
    let serve = |name: String, changes| {
        lab.apply_web_service(&name, changes);
        lab.await_addresses(&name, 1)[0]
    };
    let local = json!({"spec": {"externalTrafficPolicy": "Local"}});
    let tcp = Vec::from_iter((0..9).map(|number| serve(format!("tcp{number}"), local.clone())));
    let ports = json!({"spec": {"ports": [{"port": 7, "protocol": "UDP"}]}});
    let udp = Vec::from_iter((0..3).map(|number| serve(format!("udp{number}"), ports.clone())));
    let all = [&tcp[..], &udp].concat();
    let await_shares = |expected: &[usize]| {
        eventually_within(
            Duration::from_secs(150),
            &format!("the shares are {expected:?}"),
            || {
                let shares = shares(&lab, &all)?;
                ensure!(shares.values().eq(expected), "{shares:?}");
                Ok(())
            },
        );
    };
    await_shares(&[4, 4, 4]);
    lab.unplug("n3");
    await_shares(&[6, 6]);
    let udp_holders = || Vec::from_iter(udp.iter().map(|&address| lab.owner(address).unwrap()));
    let before = udp_holders();
    let held = tcp.iter().map(|&address| lab.hold_connections("far", address, 2)).collect();
    lab.replug("n3");
    await_shares(&[4, 4, 4]);
    assert_unbroken(held);
    assert_eq!(udp_holders(), before);
}

/// How many of the addresses each node holds.
fn shares(lab: &Lab, addresses: &[IpAddr]) -> Result<BTreeMap<String, usize>> {
    let mut shares = BTreeMap::new();
    for &address in addresses {
        *shares.entry(lab.owner(address)?).or_default() += 1;
    }
    Ok(shares)
}
