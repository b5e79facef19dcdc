use std::net::IpAddr;
use std::sync::Arc;

use super::inventory::Inventory;
use super::{Gateway, Network};
use crate::netlink::{Address, Interface, Message, Route};
use crate::{Exclusions, Mac};

#[derive(Default)]
struct Host {
    inventory: Inventory,
    routes: Vec<Message>,
    uses_other_table: bool,
    last_index: u32,
}

impl Host {
    fn add(&mut self, name: &str, kind: &str, controller: Option<u32>, addresses: &[&str]) -> u32 {
        self.last_index += 1;
        let index = self.last_index;
        self.inventory.handle_message(Message::NewInterface(Interface {
            index,
            name: name.into(),
            kind: kind.into(),
            mac: Some(Mac([2, 0, 0, 0, 0, index as u8])),
            does_arp: true,
            broadcast: true,
            controller,
        }));
        for net in addresses {
            self.inventory.handle_message(Message::NewAddress(address(index, net)));
        }
        index
    }

    fn route(&mut self, destination: &str, gateway: Option<&str>, link: u32, metric: u32) {
        let (destination, gateway) = (destination.parse().unwrap(), gateway.map(ip));
        let next_hops = Vec::from_iter(gateway.map(|address| Gateway { address, link }));
        let is_in_main_table = !self.uses_other_table;
        let route = Route {
            destination,
            metric,
            is_in_main_table,
            link,
            gateway,
            other_links: Vec::new(),
            next_hops,
        };
        self.routes.push(Message::Route(route));
        self.inventory.set_routes(self.routes.clone());
    }

    fn network(&self) -> Network {
        self.inventory.network(&Exclusions::default()).0
    }

    fn names(&self, exclusions: &Exclusions) -> Vec<String> {
        self.inventory.network(exclusions).0.links.into_iter().map(|link| link.name).collect()
    }
}

fn address(link: u32, net: &str) -> Address {
    Address { link, net: net.parse().unwrap(), tentative: false, lifetime: None }
}

fn ip(text: &str) -> IpAddr {
    text.parse().unwrap()
}

fn no_patterns() -> Exclusions {
    Exclusions::parse("").unwrap()
}

#[test]
fn links_on_one_subnet_come_in_the_order_of_their_routes() {
    let mut host = Host::default();
    for (name, metric) in [("eno1", 300), ("eno2", 100), ("eno3", 200)] {
        let own = format!("192.0.2.{}/24", metric / 100);
        let link = host.add(name, "", None, &[&own, &format!("2001:db8::{metric}/64")]);
        host.route("192.0.2.0/24", None, link, metric);
        host.route("2001:db8::/64", None, link, 256);
        host.route("0.0.0.0/0", Some("192.0.2.254"), link, metric);
    }
    assert_eq!(host.names(&Exclusions::default()), ["eno2", "eno3", "eno1"]);
    assert_eq!(host.network().gateways, [Gateway { address: ip("192.0.2.254"), link: 2 }]);
}

#[test]
fn links_to_containers_are_left_out_whatever_the_patterns() {
    let mut host = Host::default();
    let uplink = host.add("br-lan", "bridge", None, &["192.0.2.1/24"]);
    host.add("eno1", "", Some(uplink), &[]);
    host.add("vnet0", "tun", Some(uplink), &[]);
    host.add("eno2.7", "vlan", None, &[]);
    host.add("eth1", "veth", None, &["fe80::1/64"]);
    let compose = host.add("br-0a1b2c3d4e5f", "bridge", None, &["172.18.0.1/16"]);
    host.add("if7", "veth", Some(compose), &[]);
    host.add("eni1a2b", "veth", None, &["fe80::2/64", "10.0.0.1/32"]);
    host.add("lxc1a2b", "veth", None, &["fe80::3/64"]);
    host.add("vxlan.calico", "vxlan", None, &[]);
    host.add("ovn-k8s-mp0", "openvswitch", None, &["10.244.0.2/24"]);
    for exclusions in [Exclusions::default(), no_patterns()] {
        assert_eq!(host.names(&exclusions), ["br-lan", "eno2.7", "eth1"]);
    }
}

#[test]
fn such_a_link_is_used_if_it_is_listed_has_a_pool_or_has_the_default_route() {
    let mut host = Host::default();
    host.add("veth-listed", "veth", None, &[]);
    host.add("virbr0", "bridge", None, &["192.168.122.1/24"]);
    host.add("virbr1", "bridge", None, &["192.168.123.1/24"]);
    let uplink = host.add("cni-uplink", "bridge", None, &["192.0.2.1/24"]);
    host.route("0.0.0.0/0", Some("192.0.2.254"), uplink, 0);
    let ask = |exclusions: Exclusions| {
        exclusions.asking_for(["veth-listed".into()], [ip("192.168.122.8")..=ip("192.168.122.9")])
    };
    assert_eq!(host.names(&ask(no_patterns())), ["veth-listed", "virbr0", "cni-uplink"]);
    assert_eq!(host.names(&ask(Exclusions::default())), [""; 0], "patterns override");
}

#[test]
fn the_links_are_bounded_and_those_asked_for_are_kept() {
    let mut host = Host::default();
    let vlans = Vec::from_iter((0..100).map(|vlan| format!("bond0.{vlan}")));
    for name in &vlans {
        host.add(name, "vlan", None, &[]);
    }
    host.add("eno9", "", None, &["192.0.2.1/24"]);
    let names = host.names(&no_patterns().asking_for([vlans[99].clone()], []));
    assert_eq!(names.len(), 24);
    assert_eq!(names[22..], ["bond0.99", "eno9"]);
    assert_eq!(host.names(&no_patterns().asking_for(vlans.clone(), [])), vlans);
}

#[test]
fn an_address_is_local_while_any_interface_has_it() {
    let mut host = Host::default();
    let first = host.add("docker0", "bridge", None, &["172.17.0.1/16"]);
    let second = host.add("kube-ipvs0", "dummy", None, &["172.17.0.1/32", "10.96.0.1/32"]);
    let before = host.network().local_addresses;
    assert_eq!(*before, [ip("10.96.0.1"), ip("172.17.0.1")].into());
    host.inventory.handle_message(Message::DeleteAddress(address(first, "172.17.0.1/16")));
    assert!(Arc::ptr_eq(&before, &host.network().local_addresses), "nothing is copied");
    host.inventory.handle_message(Message::DeleteAddress(address(second, "172.17.0.1/32")));
    assert_eq!(*host.network().local_addresses, [ip("10.96.0.1")].into());
}

#[test]
fn routes_are_read_again_only_for_a_link_that_has_some() {
    let mut host = Host::default();
    let uplink = host.add("eno1", "", None, &["192.0.2.1/24"]);
    host.route("0.0.0.0/0", Some("192.0.2.254"), uplink, 0);
    let pod = host.add("cali1", "veth", None, &["fe80::1/64"]);
    host.inventory.handle_message(Message::DeleteInterface(pod));
    assert!(!host.inventory.routes_are_stale());
    host.inventory.handle_message(Message::DeleteAddress(address(uplink, "192.0.2.1/24")));
    assert!(host.inventory.routes_are_stale());
}

#[test]
fn every_default_route_gives_its_next_hop_and_only_the_main_table_a_gateway() {
    let mut host = Host::default();
    let link = host.add("eno1", "", None, &["192.0.2.1/24"]);
    host.route("0.0.0.0/0", Some("192.0.2.254"), link, 100);
    host.route("0.0.0.0/0", Some("192.0.2.253"), link, 200);
    host.uses_other_table = true;
    for hop in ["192.0.2.254", "192.0.2.9", "169.254.1.1"] {
        host.route("0.0.0.0/0", Some(hop), link, 0);
    }
    for hop in ["fe80::1", "2001:db8::1"] {
        host.route("::/0", Some(hop), link, 0);
    }
    let network = host.network();
    assert_eq!(
        network.next_hops,
        ["192.0.2.9", "192.0.2.253", "192.0.2.254", "2001:db8::1"].map(ip)
    );
    assert_eq!(network.gateways, [Gateway { address: ip("192.0.2.254"), link }]);
}

#[test]
fn the_subnets_are_those_of_the_node_and_of_its_pools_but_not_of_its_pods() {
    let mut host = Host::default();
    host.add("lo", "", None, &["127.0.0.1/8", "203.0.113.1/24"]);
    host.add("eno1", "", None, &["192.0.2.1/24", "192.0.2.2/24", "2001:db8::1/64", "fe80::1/64"]);
    host.add("eno2", "", None, &["169.254.0.1/16", "10.0.0.1/32"]);
    host.add("kube-ipvs0", "dummy", None, &["10.96.0.1/32"]);
    let pods = host.add("cni0", "bridge", None, &["10.244.0.1/24"]);
    host.add("veth1", "veth", Some(pods), &["fe80::2/64"]);
    host.add("veth2", "veth", None, &["10.244.1.1/30"]);
    host.add("virbr0", "bridge", None, &["198.51.100.1/24"]);
    let exclusions = Exclusions::parse("announcedInterfacesToExclude: [eno1]").unwrap();
    let exclusions = exclusions.asking_for([], [ip("198.51.100.8")..=ip("198.51.100.9")]);
    let Network { subnets, addresses, .. } = host.inventory.network(&exclusions).0;
    assert_eq!(addresses, ["192.0.2.1", "192.0.2.2", "198.51.100.1", "2001:db8::1"].map(ip));
    let expected = ["198.51.100.0/24", "192.0.2.0/24", "2001:db8::/64"];
    assert_eq!(subnets, expected.map(|subnet| subnet.parse().unwrap()));
}

#[test]
fn every_next_hop_of_the_best_default_routes_is_a_path() {
    let mut host = Host::default();
    let links = ["eth0", "eth1"].map(|name| host.add(name, "", None, &[]));
    host.route("0.0.0.0/0", Some("192.0.2.1"), links[0], 200);
    host.route("0.0.0.0/0", Some("198.51.100.1"), links[1], 100);
    links.iter().for_each(|&link| host.route("::/0", Some("fe80::1"), link, 1024));
    let paths = host.inventory.network(&Exclusions::default()).0.default_paths;
    let paths = paths
        .map(|hops| Vec::from_iter(hops.iter().map(|it| format!("{}%{}", it.address, it.link))));
    assert_eq!(paths, [&["198.51.100.1%eth1"][..], &["fe80::1%eth0", "fe80::1%eth1"]]);
}
