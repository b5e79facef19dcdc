//! What runs in the guest: two nodes with kube-proxy in IPVS mode, and speakers with default settings.

use std::cell::RefCell;
use std::io::{ErrorKind, Read, Write};
use std::net::{IpAddr, TcpListener, TcpStream};
use std::time::Duration;

use anyhow::{Result, ensure};
use lodestone_tests::{Daemon, Lab, NAMESPACE, Signal, binary, eventually_within, speakers};
use serde_json::{Value, json};

const NODES: [&str; 2] = ["n1", "n2"];

type Job<'a> = &'a dyn Fn(&Lab);

pub(crate) fn run(lab: &Lab) {
    for (node, number) in NODES.into_iter().zip(11..) {
        lab.plug(node, number);
        speakers::add_node(lab, node);
        lab.script(&["bare-node", node, "--proxy-mode=ipvs", "--ipvs-strict-arp"]);
    }
    // As a network plugin would, for the policy `Cluster`.
    for (node, other) in NODES.into_iter().zip([2, 1]) {
        let (pods, host) = (64 + other, 10 + other);
        lab.run(node, &format!("ip route add 198.18.{pods}.0/24 via 198.18.0.{host}"));
        lab.run(node, &format!("ip route add 2001:db8:a:{other}::/64 via 2001:db8::{host}"));
    }
    let daemons = NODES.map(|node| RefCell::new(speakers::spawn(lab, node, &[])));
    let jobs: [(&str, Job<'_>); 8] = [
        ("kube-proxy in IPVS mode", &ipvs),
        ("the host rules in IPVS mode", &host_rules),
        ("a deputy in IPVS mode", &|_| {
            deputy(lab, &daemons[0].borrow());
            daemons[0].replace(speakers::spawn(lab, "n1", &[]));
        }),
        ("a VLAN", &vlan),
        ("replies by the VLAN in IPVS mode", &replies),
        ("a bond whose active member fails", &bond),
        ("BGP in a VRF", &vrf),
        ("the edge's IPVS mode", &edge),
    ];
    for (name, job) in jobs {
        job(lab);
        // Each Service adds seconds to every sync of an emulated proxy.
        lab.kubectl(&["delete", "service", "--field-selector=spec.type=LoadBalancer"]);
        println!("passed   {name}");
    }
    println!("{} passed, 0 failed", jobs.len());
}

const PATIENCE: Duration = Duration::from_secs(30);

#[track_caller]
fn slowly<T>(what: &str, check: impl FnMut() -> Result<T>) -> T {
    eventually_within(Duration::from_secs(120), what, check)
}

/// A `Local` Service with a backend on each of `nodes`, from a pool of its own.
fn serve(lab: &Lab, name: &str, address: &str, nodes: &[u8], mut spec: Value) -> IpAddr {
    lab.apply_pool(name, &[&format!("{address}/32")]);
    spec["externalTrafficPolicy"] = json!("Local");
    serve_from_a_pool(lab, name, address.parse().expect("an address"), nodes, spec)
}

fn serve_from_a_pool(
    lab: &Lab,
    name: &str,
    address: IpAddr,
    nodes: &[u8],
    mut spec: Value,
) -> IpAddr {
    let family = if address.is_ipv4() { "IPv4" } else { "IPv6" };
    spec["loadBalancerIP"] = json!(address);
    spec["ipFamilies"] = json!([family]);
    spec["selector"] = Value::Null;
    lab.apply_web_service(name, json!({"spec": spec}));
    let pod = |node: &u8| match address {
        IpAddr::V4(_) => format!("198.18.{}.2", 64 + node),
        IpAddr::V6(_) => format!("2001:db8:a:{node}::2"),
    };
    let endpoint = |node| json!({"addresses": [pod(node)], "nodeName": format!("n{node}")});
    lab.apply_json(json!({
        "apiVersion": "discovery.k8s.io/v1",
        "kind": "EndpointSlice",
        "metadata": {"name": name, "namespace": "default", "labels": {"kubernetes.io/service-name": name}},
        "addressType": family,
        "ports": [{"name": "http", "port": 8080}, {"name": "echo", "port": 7}, {"name": "udp", "port": 7, "protocol": "UDP"}],
        "endpoints": Value::from_iter(nodes.iter().map(endpoint)),
    }))
    .expect("apply the endpoints");
    lab.await_addresses(name, 1)[0]
}

fn serve_by_layer2(lab: &Lab, name: &str, address: &str, nodes: &[u8]) -> IpAddr {
    lab.apply_configuration("L2Advertisement", name, json!({"ipAddressPools": [name]}));
    let address = serve(lab, name, address, nodes, json!({}));
    slowly("the page comes from the node that the status names", || {
        lab.run("client", "ip neighbour flush all");
        let (page, status) = (lab.fetch("client", address)?, speakers::status(lab, name)?);
        ensure!(status["status"]["node"] == page.node, "{page:?}, {status}");
        Ok(())
    });
    address
}

fn ipvs(lab: &Lab) {
    let address = serve_by_layer2(lab, "ipvs", "198.18.16.1", &[1, 2]);
    slowly("both nodes have the address", || {
        ensure!(NODES.iter().all(|node| lab.run(node, "ip address").contains("198.18.16.1/32")));
        Ok(())
    });
    let owner = slowly("one node answers", || lab.owner(address));
    lab.unplug(&owner);
    slowly("the other serves", || {
        ensure!(lab.fetch("client", address)?.node != owner);
        Ok(())
    });
    lab.replug(&owner);
}

fn host_rules(lab: &Lab) {
    let (pool, addresses) =
        ("rules", ["198.18.16.2", "198.18.16.3", "2001:db8::1:2", "2001:db8::1:3"]);
    let ranges = addresses.map(|it| format!("{it}-{it}"));
    lab.apply_pool(pool, &ranges.each_ref().map(String::as_str));
    let addresses = addresses.map(|address| address.parse::<IpAddr>().expect("an address"));
    for (number, address) in addresses.into_iter().enumerate() {
        let policy = ["Local", "Cluster"][number % 2];
        let spec = json!({"externalTrafficPolicy": policy});
        serve_from_a_pool(lab, &format!("rules{number}"), address, &[1, 2], spec);
    }
    let move_to = |node| {
        let selectors = json!([{"matchLabels": {"kubernetes.io/hostname": node}}]);
        let spec = json!({"ipAddressPools": [pool], "nodeSelectors": selectors});
        lab.apply_configuration("L2Advertisement", pool, spec);
        for address in addresses {
            slowly("the node serves the address", || {
                ensure!(lab.owner(address)? == node);
                lab.fetch("far", address)
            });
        }
    };
    move_to("n1");
    slowly("both nodes pass packets on", || {
        for node in NODES {
            let rules = lab.run(node, "nft list ruleset");
            ensure!(rules.matches("jump copy-to-all").count() == 4, "{node}: {rules}");
        }
        Ok(())
    });
    let mut held = Vec::new();
    for node in ["n2", "n1"] {
        // Under `Cluster`, IPVS takes each node's Pod in turn.
        held.extend(addresses.repeat(2).into_iter().map(|address| connect(lab, address)));
        held.iter().for_each(assert_echoes);
        move_to(node);
        held.iter().for_each(assert_echoes);
    }
    for address in addresses {
        lab.run("far", &format!("busybox ping -c 1 -W 20 {address}"));
        let closed = lab.on("far", || TcpStream::connect((address, 81)));
        assert_eq!(closed.map_err(|error| error.kind()).err(), Some(ErrorKind::ConnectionRefused));
    }
}

/// The router's route stays, as it does under graceful restart.
fn deputy(lab: &Lab, speaker: &Daemon<'_>) {
    let pool = "deputy";
    lab.apply_pool(pool, &["198.18.129.1/32", "2001:db8:c::1/128"]);
    lab.apply_configuration("BGPAdvertisement", pool, json!({"ipAddressPools": [pool]}));
    let peer = json!({"myASN": 64512, "peerASN": 64500, "peerAddress": "198.18.0.1"});
    lab.apply_configuration("BGPPeer", pool, peer);
    let ways = [("198.18.129.1", "198.18.0.11", "ip"), ("2001:db8:c::1", "2001:db8::11", "ip6")];
    let addresses = ways.map(|(address, hop, family)| {
        lab.run("router", &format!("ip route add {address} via {hop}"));
        let ports =
            json!([{"name": "http", "port": 80}, {"name": "udp", "port": 7, "protocol": "UDP"}]);
        let spec = json!({"externalTrafficPolicy": "Local", "ports": ports});
        let address = address.parse().expect("an address");
        serve_from_a_pool(lab, &format!("deputy-{family}"), address, &[1, 2], spec);
        slowly("the node has a deputy, and both serve", || {
            let deputies = lab.run("n1", &format!("nft list map {family} lodestone deputies"));
            ensure!(deputies.contains(&address.to_string()), "{deputies}");
            ensure!(lab.fetch("far", address)?.node == "n1" && lab.fetch("n2", address).is_ok());
            Ok(())
        });
        address
    });
    let flows = addresses.map(|address| slowly("UDP is echoed", || lab.udp_flow("far", address)));
    speaker.process().signal(Signal::SIGKILL);
    slowly("the speaker has died", || speaker.exit_code());
    lab.prolong_deputies("n1");
    flows.iter().for_each(|flow| flow.echo(1).expect("an echo"));
    assert_eq!(addresses.map(|it| lab.fetch("far", it).expect("a page").node), ["n2"; 2]);
    let served = lab.run("n2", "ipvsadm --list --connection --numeric");
    for port in flows.map(|flow| flow.port()) {
        assert!(served.contains(&format!(":{port} ")), "{port} is not in {served}");
    }
    for kind in ["BGPAdvertisement", "BGPPeer"] {
        lab.delete(kind, NAMESPACE, pool);
    }
}

fn connect(lab: &Lab, address: IpAddr) -> TcpStream {
    let stream = slowly("the proxy has the echo port too", || {
        Ok(lab.on("far", || TcpStream::connect_timeout(&(address, 7).into(), PATIENCE))?)
    });
    stream.set_read_timeout(Some(PATIENCE)).expect("set a timeout");
    stream
}

fn assert_echoes(mut stream: &TcpStream) {
    let echoed = stream.write_all(b".").and_then(|()| stream.read_exact(&mut [0]));
    assert!(echoed.is_ok(), "{stream:?}: {echoed:?}");
}

fn vlan(lab: &Lab) {
    for (host, number) in [("n1", 11), ("n2", 12), ("client", 100)] {
        let add = "ip link add link eth0 name eth0.7 up type vlan id 7";
        lab.run(host, &format!("{add}; ip address add 198.19.207.{number}/24 dev eth0.7"));
    }
    let address = serve_by_layer2(lab, "vlan", "198.19.207.50", &[1, 2]);
    assert!(lab.answerers(address).is_empty(), "it is answered for outside its VLAN");
}

/// After [`vlan`]. The router is on both links, and drops a reply that takes the default route.
fn replies(lab: &Lab) {
    lab.run("router", "ip link add link eth0 name eth0.7 up type vlan id 7");
    lab.run("router", "ip address add 198.19.207.1/24 dev eth0.7");
    for (host, number) in [("router", 1), ("n1", 11), ("n2", 12)] {
        lab.run(host, &format!("ip address add 2001:db8:7::{number}/64 dev eth0.7"));
    }
    let astray =
        "iifname eth0 ip saddr 198.19.207.0/24 drop; iifname eth0 ip6 saddr 2001:db8:7::/64 drop;";
    let chain = format!("chain forward {{ type filter hook forward priority 0; {astray} }};");
    lab.run("router", &format!("nft 'table inet firewall {{ {chain} }}'"));
    let _strict = NODES.map(|node| {
        let set = |value| format!("sysctl -qw net.ipv4.conf.all.rp_filter={value}");
        speakers::Tweak::new(lab, node, &set(1), &set(0))
    });
    lab.apply_pool("replies", &["198.19.207.60/31", "2001:db8:7::60/127"]);
    let spec =
        json!({"ipAddressPools": ["replies"], "gateways": ["198.19.207.1", "2001:db8:7::1"]});
    lab.apply_configuration("L2Advertisement", "replies", spec);
    let addresses = ["198.19.207.60", "198.19.207.61", "2001:db8:7::60", "2001:db8:7::61"];
    for (number, address) in addresses.into_iter().enumerate() {
        let spec = json!({"externalTrafficPolicy": (["Local", "Cluster"][number % 2])});
        let address = address.parse().expect("an address");
        serve_from_a_pool(lab, &format!("replies{number}"), address, &[1, 2], spec);
        // Under `Cluster`, IPVS takes each node's Pod in turn.
        slowly("two pages in a row are served", || {
            lab.fetch("far", address).and_then(|_| lab.fetch("far", address))
        });
    }
}

fn bond(lab: &Lab) {
    add_link(lab, "member0");
    add_link(lab, "member1");
    lab.run(
        "n1",
        "ip link add bond0 up type bond mode active-backup miimon 100
         for member in member0 member1; do ip link set $member down; ip link set $member master bond0; done
         ip address add 198.19.208.11/24 dev bond0",
    );
    lab.run("client", "ip address add 198.19.208.100/24 dev eth0");
    let address = serve_by_layer2(lab, "bond", "198.19.208.50", &[1]);
    let term = || speakers::status(lab, "bond").expect("a status")["status"]["term"].take();
    let (before, connections) = (term(), lab.hold_connections("client", address, 2));
    lab.run("switch", "ip link set member0 down");
    slowly("the other member serves", || {
        ensure!(lab.run("n1", "ip -details link show bond0").contains("active_slave member1"));
        lab.run("client", "ip neighbour flush all");
        lab.fetch("client", address)
    });
    assert_eq!((connections.finish(), term()), (0, before), "broken connections, and the term");
}

fn vrf(lab: &Lab) {
    add_link(lab, "uplink");
    lab.run(
        "n1",
        "ip link add red up type vrf table 10; ip link set uplink master red up
         ip address add 198.19.209.11/24 dev uplink",
    );
    lab.run("router", "ip address add 198.19.209.1/24 dev eth0");
    lab.start_frr(Some(
        &include_str!("../../../lab/frr.conf")
            .replace("198.18.0.0/24", "198.19.209.0/24")
            .replace("interval 50", "interval 3000"),
    ));
    lab.apply_configuration(
        "BFDProfile",
        "slow",
        json!({"receiveInterval": 3000, "transmitInterval": 3000}),
    );
    let only_n1 = json!([{"matchLabels": {"kubernetes.io/hostname": "n1"}}]);
    let peer = json!({
        "myASN": 64512, "peerASN": 64500, "peerAddress": "198.19.209.1", "vrf": "red",
        "bfdProfile": "slow", "nodeSelectors": only_n1,
    });
    lab.apply_configuration("BGPPeer", "red", peer);
    lab.apply_configuration("BGPAdvertisement", "vrf", json!({"ipAddressPools": ["vrf"]}));
    let address = serve(lab, "vrf", "198.18.200.1", &[1], json!({}));
    slowly("the router has the route and BFD, and the page is served", || {
        let route = lab.run("router", &format!("ip route show {address}"));
        ensure!(route.contains("via 198.19.209.11"), "{route:?}");
        ensure!(lab.vtysh("show bfd peers brief")?.contains(" up"), "BFD is down");
        lab.fetch("far", address)
    });
}

fn edge(lab: &Lab) {
    lab.plug("edge", 31);
    let settings = json!({
        "mode": "keepalived", "interface": "eth0", "kubeconfig": "edge.kubeconfig",
        "stateDirectory": lab.folder().join("edge"),
    });
    // As the manual says.
    lab.run("edge", "ipvsadm --list");
    let settings = lab.write("edge.yaml", &settings.to_string());
    let agent = lab.spawn("edge", "edge", &[binary(), "edge", "--config", &settings]);
    let address =
        serve(lab, "edge", "198.18.17.1", &[2], json!({"loadBalancerClass": "lodestone.io/edge"}));
    slowly("IPVS carries the page, from the one node that has a backend", || {
        let servers = lab.run("edge", "ipvsadm --list --numeric");
        ensure!(servers.contains(&format!("{address}:80")), "{servers}{}", agent.log());
        for _ in 0..4 {
            ensure!(lab.fetch("client", address)?.node == "n2");
        }
        Ok(())
    });
    let _sshd = lab.on("edge", || TcpListener::bind("0.0.0.0:22")).expect("listen");
    let patience = Duration::from_secs(5);
    let ssh = lab.on("client", || TcpStream::connect_timeout(&(address, 22).into(), patience));
    assert!(ssh.is_err(), "the host answers on a Service's address");
    a_udp_flow_leaves_a_removed_node(lab);
}

fn a_udp_flow_leaves_a_removed_node(lab: &Lab) {
    let ports = json!([{"name": "udp", "port": 7, "protocol": "UDP"}]);
    let spec = json!({"loadBalancerClass": "lodestone.io/edge", "ports": ports});
    let address = serve(lab, "edge-udp", "198.18.17.2", &[1, 2], spec);
    let flow = slowly("UDP is echoed", || lab.udp_flow("client", address));
    let port = flow.port();
    let entry =
        lab.run("edge", &format!("ipvsadm --list --connection --numeric | grep ':{port} '"));
    let is_used = |node: &&str| entry.contains(&format!(" {}:", lab.ipv4(node)));
    let node = NODES.into_iter().find(is_used).expect("the flow's node");
    let label = json!({"node.kubernetes.io/exclude-from-external-load-balancers": ""});
    lab.patch("Node", "", node, json!({"metadata": {"labels": label}}));
    slowly("the node is removed", || {
        let servers = lab.run("edge", "ipvsadm --list --numeric");
        ensure!(!servers.contains(&format!(" {}:", lab.ipv4(node))), "{servers}");
        Ok(())
    });
    slowly("the flow goes on", || flow.echo(1));
}

/// Gives `n1` another link to the LAN. The switch's port has the same name.
fn add_link(lab: &Lab, name: &str) {
    let namespace = lab.run("n1", "ip netns identify");
    lab.run(
        "switch",
        &format!("ip link add {name} up master lan type veth peer name {name} netns {namespace}"),
    );
}
