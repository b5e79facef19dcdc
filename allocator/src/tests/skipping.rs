//! Addresses that the cluster depends on.

use serde_json::json;

use super::world::World;
use crate::Dependency::{ApiServer, Broadcast, Gateway, Network, Node};

fn lan(pools: &str) -> World {
    let mut world = World::new(pools);
    world.depend_on(&[
        ("10.0.0.0", Network),
        ("10.0.0.1", Gateway),
        ("10.0.0.2", ApiServer),
        ("10.0.0.3", Node),
        ("10.0.0.4", Node),
        ("10.0.0.7", Broadcast),
    ]);
    world
}

#[test]
fn a_pool_that_is_the_whole_lan_skips_what_the_cluster_needs_and_says_so() {
    let mut world = lan("p: {addresses: [10.0.0.0/29]}");
    world.apply("one/gateway", "", "type: ClusterIP, externalIPs: [10.0.0.6]");
    assert_eq!(world.usage("p").available_ipv4, 1);
    assert_eq!(["a", "b"].map(|name| world.apply(name, "", "")), ["10.0.0.5", ""]);
    let expected = json!({
        "assignedIPv4": 1, "availableIPv4": 0, "assignedIPv6": 0, "availableIPv6": 0,
        "skipped": [
            {"addresses": "10.0.0.1", "reason": "Gateway"},
            {"addresses": "10.0.0.2", "reason": "ApiServer"},
            {"addresses": "10.0.0.0", "reason": "Network"},
            {"addresses": "10.0.0.7", "reason": "Broadcast"},
            {"addresses": "10.0.0.3-10.0.0.4", "reason": "Node"},
            {"addresses": "10.0.0.6", "reason": "ExternalIP", "namespace": "one"},
        ],
    });
    assert_eq!(json!(world.usage("p")), expected);
}

#[test]
fn only_a_pool_that_lists_it_alone_gives_such_an_address() {
    let mut world = lan("p: {addresses: [10.0.0.0/29]}");
    assert_eq!(world.apply("pinned", "loadBalancerIPs: 10.0.0.1", ""), "");
    assert!(world.says("pinned").contains("is a node's default gateway"));
    assert_eq!(world.apply("forger", "lodestone.io/addresses: 10.0.0.3", ""), "10.0.0.5");

    world.set_pools("p: {addresses: [10.0.0.1/32, 10.0.0.3, 10.0.0.4-10.0.0.5]}");
    assert_eq!(world.apply("any", "", ""), "10.0.0.3");
    assert_eq!(world.holds("pinned"), "10.0.0.1");
    assert_eq!(world.events("any"), ["IPAllocated", "AddressAtRisk"]);
    assert!(world.warning("pinned").starts_with("ClusterAddress: "));
}

#[test]
fn a_holder_keeps_such_an_address_and_is_warned() {
    let mut world = World::new("p: {addresses: [10.0.0.1-10.0.0.2]}");
    world.apply("site", "", "");
    world.depend_on(&[("10.0.0.1", Gateway)]);
    world.run_out();
    assert_eq!(world.holds("site"), "10.0.0.1");
    assert_eq!(world.events("site"), ["IPAllocated", "AddressAtRisk"]);
    let usage = world.usage("p");
    assert_eq!((usage.assigned_ipv4, usage.available_ipv4, usage.skipped.len()), (1, 1, 0));
    world.depend_on(&[]);
    world.run_out();
    assert_eq!(world.warning("site"), "");
}

#[test]
fn a_route_that_flaps_does_not_give_its_gateway_away() {
    let mut world = lan("p: {addresses: [10.0.0.0/31]}");
    world.apply("any", "lodestone.io/addresses: 10.0.0.0", "");
    world.depend_on(&[]);
    world.apply("pinned", "loadBalancerIPs: 10.0.0.1", "");
    assert_eq!([world.holds("any"), world.holds("pinned")], ["", ""]);
    world.run_out();
    assert_eq!([world.holds("any"), world.holds("pinned")], ["10.0.0.0", "10.0.0.1"]);
}
