//! The checker of a cluster at rest: the API, the LAN and the router must agree.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use k8s_openapi::api::core::v1::Service;
use kube::ResourceExt;
use serde_json::Value;

use super::ledger::{Auditor, Holder, Holders};
use super::world::{ANCHORS, LAN, ROUTED, SHARED};
use crate::install::has_condition;
use crate::{Claim, Lab, Mac};

pub(super) fn check(lab: &Lab, auditor: &Auditor) -> Result<()> {
    let mut holders = Holders::new();
    for service in lab.list("Service", "default", "")? {
        let service: Service = serde_json::from_value(service)?;
        holders.insert(service.uid().unwrap_or_default(), Holder::of(&service));
    }
    ensure!(auditor.holders() == holders, "the checker's watch is behind");
    let holders: Vec<_> = holders.into_values().collect();
    check_daemons(lab)?;
    lab.check_backends()?;
    check_allocation(&holders)?;
    check_routes(lab, &holders)?;
    check_answers(lab, &holders)?;
    for (_, client, address) in ANCHORS {
        lab.fetch(client, address).with_context(|| format!("fetching from {address}"))?;
    }
    Ok(())
}

/// A kube-proxy that has lost the API server often can take a minute to ask it again. Until then
/// the newer Services cannot be reached through its node.
pub(super) fn check_proxies(lab: &Lab) -> Result<()> {
    let list = "nft list map ip kube-proxy service-ips; nft list map ip6 kube-proxy service-ips";
    for node in lab.nodes() {
        let rules = lab.try_run(&node, list).stdout;
        for service in lab.list("Service", "default", "")? {
            let holder = Holder::of(&serde_json::from_value(service)?);
            for address in &holder.addresses {
                for port in &holder.ports {
                    let rule = format!("{address} . tcp . {port} ");
                    ensure!(rules.contains(&rule), "the proxy of {node} lacks {rule}");
                }
            }
        }
    }
    Ok(())
}

fn check_daemons(lab: &Lab) -> Result<()> {
    for (component, count) in [("controller", 2), ("speaker", lab.nodes().len())] {
        let pods = lab.pods(component)?;
        let ready = pods
            .iter()
            .filter(|pod| has_condition(&pod["status"], "Ready") && lab.process(pod).is_ok());
        ensure!(ready.count() == count, "a {component} is not ready");
    }
    Ok(())
}

fn holders_of(holders: &[Holder], address: IpAddr) -> impl Iterator<Item = &Holder> {
    holders.iter().filter(move |holder| holder.addresses.contains(&address))
}

fn is_held(holders: &[Holder], address: IpAddr) -> bool {
    holders_of(holders, address).next().is_some()
}

/// Every Service has what it asked for, unless it cannot be had. IPv4 always runs out first.
fn check_allocation(holders: &[Holder]) -> Result<()> {
    for pool in [LAN, SHARED, ROUTED] {
        for holder in holders.iter().filter(|holder| holder.pool == pool.name) {
            let Holder { name, addresses, requested, .. } = holder;
            let mut usable = pool
                .addresses()
                .filter(|&address| requested.is_none_or(|wanted| wanted == address));
            if addresses.is_empty() {
                let free = usable.find(|&address| {
                    address.is_ipv4()
                        && holders_of(holders, address).all(|other| other.may_share_with(holder))
                });
                ensure!(free.is_none(), "{name} waits although it could have {free:?}");
            } else {
                let is_right =
                    addresses.len() == holder.families && addresses.is_subset(&usable.collect());
                ensure!(is_right, "{name} holds {addresses:?}, which is not what it asked for");
            }
        }
    }
    Ok(())
}

/// One node answers once for each held address, the same node for all of a Service's, and nobody
/// for a free one.
fn check_answers(lab: &Lab, holders: &[Holder]) -> Result<()> {
    let wire = lab.wire("client", "eth0");
    let mut answers: BTreeMap<IpAddr, Vec<Mac>> =
        LAN.addresses().chain(SHARED.addresses()).map(|address| (address, Vec::new())).collect();
    answers.keys().for_each(|&address| wire.send(&wire.question(address)));
    let deadline = Instant::now() + Duration::from_millis(700);
    for claim in
        std::iter::from_fn(|| wire.receive(deadline)).filter_map(|frame| Claim::parse(&frame))
    {
        answers
            .get_mut(&claim.address)
            .filter(|_| !claim.unasked)
            .into_iter()
            .for_each(|macs| macs.push(claim.mac));
    }
    for (&address, macs) in &answers {
        let hosts: Vec<_> = macs.iter().map(|&mac| lab.host_with(mac)).collect();
        let wanted = usize::from(is_held(holders, address));
        let is_right = hosts.len() == wanted && hosts.iter().all(|host| lab.nodes().contains(host));
        ensure!(is_right, "{hosts:?} answer for {address}, where {wanted} node should");
    }
    for Holder { name, addresses, .. } in holders {
        let owners: BTreeSet<_> =
            addresses.iter().filter_map(|address| answers.get(address)).collect();
        ensure!(owners.len() <= 1, "different nodes answer for the addresses of {name}");
    }
    Ok(())
}

/// The router has a fresh route by every node to each held address, and no other route.
fn check_routes(lab: &Lab, holders: &[Holder]) -> Result<()> {
    let mut learned = BTreeMap::new();
    for family in ["ipv4", "ipv6"] {
        let table: Value =
            serde_json::from_str(&lab.vtysh(&format!("show bgp {family} unicast json"))?)?;
        for (prefix, paths) in table["routes"].as_object().into_iter().flatten() {
            let paths = paths.as_array().context("no paths")?;
            ensure!(paths.iter().all(|path| path["stale"] != true), "a route to {prefix} is stale");
            learned
                .insert(prefix.clone(), paths.iter().filter(|path| path["valid"] == true).count());
        }
    }
    let held = ROUTED.addresses().filter(|&address| is_held(holders, address));
    let wanted: BTreeMap<_, _> = held
        .map(|address| {
            (format!("{address}/{}", if address.is_ipv4() { 32 } else { 128 }), lab.nodes().len())
        })
        .collect();
    ensure!(learned == wanted, "the router has the paths {learned:?}, not {wanted:?}");
    Ok(())
}
