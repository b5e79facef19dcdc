//! Two nodes with strict `rp_filter` and a second link, which has two stateful firewalls.
//!
//! ```text
//! far - router -+- n1, n2 -+- gate --+- beyond
//!       client -+          +- spare -+
//! ```
//!
//! `gate` is on the first link too, and `router` reaches the second through it.

use std::net::{IpAddr, SocketAddr};
use std::sync::atomic::{AtomicU8, Ordering};

use anyhow::{Result, ensure};
use lodestone_tests::{
    Install, Lab, NAMESPACE, Options, Output, Shared, Turn, binary, eventually, manual,
};
use serde_json::{Value, json};

static CLUSTER: Shared = Shared::new(|| installed(Options::nodes(2)));

/// With no configuration, and nothing left of any.
pub(crate) fn cluster() -> Turn<'static> {
    let lab = CLUSTER.exclusive();
    await_no_traces(&lab);
    lab
}

pub(crate) fn installed(options: Options) -> Lab {
    let lab = Lab::start(options);
    if lab.try_run("switch", "ip link show lan2").result().is_err() {
        wire(&lab);
    }
    lab.install(&Install::default());
    lab.deploy_web();
    lab
}

fn wire(lab: &Lab) {
    for (host, number) in [("gate", 201), ("spare", 202), ("beyond", 203)] {
        lab.plug(host, number);
    }
    for host in ["spare", "beyond"] {
        lab.run(host, "ip address flush eth0; ip link set eth0 down");
    }
    let second = [("gate", 1), ("spare", 2), ("n1", 11), ("n2", 12)];
    lan(lab, "lan2", "eth1", ["198.51.100.", "2001:db8:2::"], &second);
    lan(
        lab,
        "lan3",
        "eth2",
        ["203.0.113.", "2001:db8:3::"],
        &[("gate", 1), ("spare", 2), ("beyond", 9)],
    );
    for host in ["gate", "spare"] {
        lab.run(host, "sysctl -qw net.ipv4.ip_forward=1 net.ipv6.conf.all.forwarding=1");
        lab.run(host, &format!("nft '{FIREWALL}'"));
    }
    lab.run("router", "ip route add 198.51.100.0/24 via 198.18.0.201");
    lab.run("router", "ip route add 2001:db8:2::/64 via 2001:db8::201");
    send_through(lab, 1);
    for node in lab.nodes() {
        lab.run(&node, "sysctl -qw net.ipv4.conf.all.rp_filter=1");
    }
}

/// A reply to a request that it has not seen is invalid, and so is the rest of a connection whose
/// reply it has not seen.
const FIREWALL: &str = "table inet firewall { chain forward { type filter hook forward priority 0; \
                        ct state invalid drop; }; }";

fn lan(lab: &Lab, name: &str, link: &str, [four, six]: [&str; 2], hosts: &[(&str, u8)]) {
    lab.run("switch", &format!("ip link add {name} up type bridge mcast_snooping 0"));
    for (host, number) in hosts {
        let namespace = lab.run(host, "ip netns identify");
        let peer = format!("name {link} netns {}", namespace.trim());
        lab.run(
            "switch",
            &format!("ip link add {host}-{link} up master {name} type veth peer {peer}"),
        );
        let addresses = [format!("{four}{number}/24"), format!("{six}{number}/64")];
        let add = addresses.map(|it| format!("ip address add {it} dev {link}; ")).concat();
        lab.run(host, &format!("{add}ip link set {link} up"));
    }
}

/// Makes `beyond` send through `gate`, which is 1, or `spare`.
pub(crate) fn send_through(lab: &Lab, number: u8) {
    lab.run("beyond", &format!("ip route replace default via 203.0.113.{number}"));
    lab.run("beyond", &format!("ip route replace ::/0 via 2001:db8:3::{number}"));
}

/// Makes a dual-stack Service of each traffic policy, and returns their addresses. Each call has
/// new ones, so that no test meets another's caches.
pub(crate) fn serve(lab: &Lab, four: &str, six: &str) -> Vec<IpAddr> {
    static NEXT: AtomicU8 = AtomicU8::new(130);
    let mut addresses = Vec::new();
    for (name, policy) in [("cluster", "Cluster"), ("local", "Local")] {
        let number = NEXT.fetch_add(1, Ordering::Relaxed);
        let wanted = json!({"metallb.io/loadBalancerIPs": format!("{four}{number},{six}{number}")});
        let spec = json!({"ipFamilyPolicy": "RequireDualStack", "externalTrafficPolicy": policy});
        lab.apply_web_service(name, json!({"metadata": {"annotations": wanted}, "spec": spec}));
        addresses.extend(lab.await_addresses(name, 2));
    }
    lab.nodes().iter().for_each(|node| await_served(lab, node, &addresses));
    addresses
}

/// The manual's example, from one node.
pub(crate) fn serve_by_layer2(lab: &Lab, node: &str) -> Vec<IpAddr> {
    lab.apply(&example("Replies"));
    announce_from(lab, node);
    let addresses = serve(lab, "198.51.100.", "2001:db8:2::");
    await_served(lab, "beyond", &addresses);
    addresses
}

pub(crate) fn example(heading: &str) -> String {
    manual::section("host-rules.md", heading, "yaml")
}

pub(crate) fn announce_from(lab: &Lab, node: &str) {
    let selectors = json!([{"matchLabels": {"kubernetes.io/hostname": node}}]);
    edit_advertisement(lab, json!({"nodeSelectors": selectors}));
}

pub(crate) fn edit_advertisement(lab: &Lab, spec: Value) {
    lab.patch("L2Advertisement", NAMESPACE, "dmz", json!({"spec": spec}));
}

#[track_caller]
pub(crate) fn await_served(lab: &Lab, host: &str, addresses: &[IpAddr]) {
    for &address in addresses {
        eventually(&format!("{address} serves {host}"), || lab.fetch(host, address));
    }
}

/// Often enough to meet each node's Pod, and with no second try.
#[track_caller]
pub(crate) fn assert_served(lab: &Lab, host: &str, addresses: &[IpAddr]) {
    for &address in addresses.iter().cycle().take(10 * addresses.len()) {
        if let Err(error) = lab.fetch(host, address) {
            panic!("{address} does not serve {host}: {error:#}");
        }
    }
}

/// Behind either gateway, on either link, on the nodes and in Pods.
#[track_caller]
pub(crate) fn assert_all_served(lab: &Lab, addresses: &[IpAddr]) {
    for host in ["beyond", "far", "spare", "client", "n1", "n2"] {
        assert_served(lab, host, addresses);
    }
    for pod in lab.list("Pod", "default", "app=web").unwrap() {
        let process = lab.process(&pod).unwrap().0;
        for &address in addresses {
            let server = SocketAddr::new(address, 80);
            lab.run("cp", &format!("nsenter -t {process} -n curl -fsSg -m 5 http://{server}/"));
        }
    }
}

/// All that a node has for the sake of replies, in the order of the kernel's lists.
pub(crate) fn traces(lab: &Lab, node: &str) -> Vec<String> {
    let script = "ip -4 rule; ip -6 rule; ip route show table all; nft list tables; \
                  grep -r . /proc/sys/net/ipv4/conf/*/src_valid_mark /dev/null";
    let is_trace = |line: &&str| {
        line.contains("fwmark")
            || line.contains("proto 76")
            || line.contains("replies")
            || (line.contains("src_valid_mark") && !line.ends_with(":0"))
    };
    lab.run(node, script).lines().filter(is_trace).map(String::from).collect()
}

#[track_caller]
pub(crate) fn await_no_traces(lab: &Lab) {
    for node in lab.nodes() {
        eventually(&format!("{node} has nothing for replies"), || {
            let traces = traces(lab, &node);
            ensure!(traces.is_empty(), "{traces:#?}");
            Ok(())
        });
    }
}

/// Fails unless the command prints these words.
pub(crate) fn says(lab: &Lab, arguments: &[&str], words: &str) -> Result<()> {
    let said = Output::of(lab.command("cp", binary()).args(arguments), "");
    let text = Vec::from_iter(said.stdout.split_whitespace()).join(" ");
    ensure!(text.contains(words), "{said:?}");
    Ok(())
}
