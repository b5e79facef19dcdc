//! Events that move addresses.

use std::collections::HashSet;
use std::net::{IpAddr, Ipv4Addr};
use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use anyhow::ensure;
use lodestone_tests::bench::{Row, median, seconds};
use lodestone_tests::{Claim, Install, Lab, NAMESPACE, Probe, eventually, eventually_within};
use serde_json::json;

use crate::keepalived;
use crate::site::Site;
use crate::steady::print_harm;

const FAMILIES: [&str; 2] = ["IPv4", "IPv6"];
const HALF_A_SECOND: Duration = Duration::from_millis(500);

pub(crate) fn print_outages(
    event: &str,
    outages: &[Vec<Duration>],
    baseline: &str,
    target: &str,
    is_met: impl Fn(Duration, Duration) -> bool,
) {
    for (family, outages) in FAMILIES.iter().zip(outages) {
        let (median, worst) = (median(outages), *outages.iter().max().expect("a trial"));
        Row {
            measure: &format!("Layer 2: {event}, {family}"),
            lodestone: &format!(
                "median {}, worst of {} {}",
                seconds(median),
                outages.len(),
                seconds(worst)
            ),
            baseline,
            target,
            met: is_met(median, worst),
        }
        .print();
    }
}

pub(crate) fn default_settings(site: &Site<'_>) {
    let baseline =
        format!("keepalived, default: {}", seconds(keepalived::outage(site.lab, "1", 3)));
    print_outages(
        "owner unplugged",
        &site.outages(20),
        &baseline,
        "median 0.3 s, worst 0.6 s",
        |median, worst| median <= Duration::from_millis(300) && worst <= Duration::from_millis(600),
    );
}

pub(crate) fn fast_setting(site: &Site<'_>) {
    let rival = keepalived::outage(site.lab, "0.05", 9);
    site.lab.install(&Install { speaker_args: &["--failure-timeout=100ms"], ..Install::default() });
    let baseline = format!("keepalived, 50 ms adverts: {}", seconds(rival));
    let event = "owner unplugged, `--failure-timeout=100ms`";
    print_outages(event, &site.outages(9), &baseline, "no slower than keepalived", |median, _| {
        median <= rival
    });
    site.lab.install(&Install::default());
}

pub(crate) fn without_api(site: &Site<'_>) {
    site.owner();
    site.lab.stop("apiserver");
    print_outages("owner unplugged, API server down", &site.outages(5), "", "0.5 s", |_, worst| {
        worst <= HALF_A_SECOND
    });
    site.lab.heal();
}

/// The site's addresses are the highest, and so the last to be taken over and announced.
pub(crate) fn many_addresses(site: &Site<'_>, count: u32) {
    let lab = site.lab;
    let addresses = Vec::from_iter(
        (0..count).map(|index| IpAddr::from(Ipv4Addr::from_bits(0xc612_1001 + index))),
    );
    let services = Vec::from_iter(
        addresses.iter().map(|address| (format!("many-{address}").replace('.', "-"), *address)),
    );
    in_parallel(&services, |(name, address)| add_unproxied_service(lab, name, *address));
    let (mut outages, mut slowest) = (vec![Vec::new(); 2], Duration::ZERO);
    for owner in lab.nodes() {
        let only_owner = json!({"matchLabels": {"kubernetes.io/hostname": owner}});
        lab.apply_configuration(
            "L2Advertisement",
            "lan",
            json!({"ipAddressPools": ["lan"], "nodeSelectors": [only_owner]}),
        );
        eventually_within(Duration::from_secs(600), "one node has every address", || {
            let held =
                lab.list("ServiceL2Status", NAMESPACE, &format!("metallb.io/node={owner}"))?.len();
            if held <= addresses.len() {
                sleep(Duration::from_secs(3));
            }
            ensure!(held > addresses.len(), "it has {held}");
            Ok(())
        });
        lab.apply_configuration("L2Advertisement", "lan", json!({"ipAddressPools": ["lan"]}));
        sleep(Duration::from_secs(6));
        let probes = site.observe(|| {
            let (wire, dead) = (lab.wire("router", "eth0"), lab.mac(&owner));
            lab.unplug(&owner);
            let (start, mut silent) = (Instant::now(), HashSet::<_>::from_iter(&addresses));
            while !silent.is_empty() {
                let frame = wire
                    .receive(start + Duration::from_secs(30))
                    .expect("every address is announced");
                if let Some(claim) = Claim::parse(&frame).filter(|claim| claim.mac != dead) {
                    silent.remove(&claim.address);
                }
            }
            slowest = slowest.max(start.elapsed());
            site.await_successor(&owner);
        });
        outages.iter_mut().zip(probes).for_each(|(list, probe)| list.push(probe.longest_outage()));
        lab.replug(&owner);
    }
    print_outages(
        &format!("owner of {count} more addresses unplugged"),
        &outages,
        "",
        "0.5 s",
        |_, worst| worst <= HALF_A_SECOND,
    );
    let measure = &format!("Layer 2: until the router has heard all {count} announced, worst of 3");
    Row {
        measure,
        lodestone: &seconds(slowest),
        baseline: "",
        target: "0.45 s",
        met: slowest <= Duration::from_millis(450),
    }
    .print();
    in_parallel(&services, |(name, _)| lab.delete("Service", "default", name));
}

fn in_parallel<T: Sync>(items: &[T], work: impl Fn(&T) + Sync) {
    thread::scope(|scope| {
        for share in items.chunks(items.len().div_ceil(8)) {
            scope.spawn(|| share.iter().for_each(&work));
        }
    });
}

/// kube-proxy ignores it, and its one endpoint never changes.
fn add_unproxied_service(lab: &Lab, name: &str, address: IpAddr) {
    let labels = json!({"service.kubernetes.io/service-proxy-name": "none", "kubernetes.io/service-name": name});
    let metadata = json!({"name": name, "namespace": "default", "labels": labels});
    let spec = json!({"type": "LoadBalancer", "loadBalancerIP": address, "allocateLoadBalancerNodePorts": false, "ports": [{"port": 80}]});
    for object in [
        json!({"apiVersion": "v1", "kind": "Service", "metadata": metadata, "spec": spec}),
        json!({"apiVersion": "discovery.k8s.io/v1", "kind": "EndpointSlice", "metadata": metadata, "addressType": "IPv4", "endpoints": [{"addresses": ["198.18.64.2"]}]}),
    ] {
        lab.apply_json(object).expect("apply");
    }
}

pub(crate) fn drain_and_return(site: &Site<'_>) {
    let lab = site.lab;
    // A cordon alone would move an address that has only TCP ports.
    let edit_ports = |change| {
        let patch = json!([change]).to_string();
        lab.kubectl(&["patch", "service", "site", "--type=json", "--patch", &patch]);
    };
    let udp = json!({"name": "udp", "port": 7, "protocol": "UDP"});
    edit_ports(json!({"op": "add", "path": "/spec/ports/0", "value": udp}));
    let owner = site.owner();
    print_harm(site, "the owner of an address with a UDP port is cordoned", || {
        lab.kubectl(&["cordon", &owner]);
        sleep(Duration::from_secs(2));
    });
    let pod = lab.speaker_pod(&owner).expect("a speaker");
    let probes = site.observe(|| {
        lab.delete("Pod", NAMESPACE, pod["metadata"]["name"].as_str().expect("a name"));
        site.await_successor(&owner);
    });
    let outage = probes.iter().map(Probe::longest_outage).max().expect("a probe");
    let measure = "Layer 2: a cordoned owner's speaker stops, both families";
    Row {
        measure,
        lodestone: &seconds(outage),
        baseline: "",
        target: "0.05 s",
        met: outage <= Duration::from_millis(50),
    }
    .print();
    lab.kubectl(&["uncordon", &owner]);
    edit_ports(json!({"op": "remove", "path": "/spec/ports/0"}));
    lab.await_rollout("DaemonSet", NAMESPACE, "speaker");

    for (event, reboot) in
        [("the failed node is replugged", false), ("the failed node has rebooted", true)]
    {
        let owner = site.owner();
        lab.unplug(&owner);
        if reboot {
            lab.stop(&owner);
        }
        site.await_successor(&owner);
        sleep(Duration::from_secs(2));
        print_harm(site, event, || {
            lab.heal();
            eventually("its speaker is ready", || {
                lab.http_get(&owner, ([127, 0, 0, 1], 17472), "/readyz")
            });
            sleep(Duration::from_secs(3));
        });
    }
}
