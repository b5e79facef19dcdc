//! What the allocator records on a Service, and reads back after a restart.

use std::time::Duration;

use serde_json::{Value, json};

use super::world::{MOST_ANNOTATION_BYTES, RELEASE_DELAY, World, key};
use crate::Dependency;
use crate::control::Handover;

const POOL: &str = "p: {addresses: [10.0.0.1-10.0.0.9]}";

/// Two sharers of 10.0.0.1. `first` got it before `second`, which is the older Service.
fn sharers() -> World {
    let mut world = World::new(POOL);
    world.apply("second", "address-pool: none", "ports: [{port: 2}]");
    world.apply("first", "allow-shared-ip: k", "ports: [{port: 1}]");
    world.pass(Duration::from_secs(1));
    assert_eq!(world.apply("second", "address-pool: null, allow-shared-ip: k", ""), "10.0.0.1");
    world.pass(Duration::from_secs(60));
    world
}

/// Which of two sharers keeps the address, when they come to clash while no allocator runs.
fn keeper(mut world: World) -> Vec<&'static str> {
    world.edit("second", json!({"spec": {"ports": [{"port": 1}]}}));
    world.restart(Handover::Clean);
    world.run_out();
    ["first", "second"].into_iter().filter(|name| world.holds(name) == "10.0.0.1").collect()
}

#[test]
fn a_passing_fault_does_not_make_a_grant_younger() {
    let mut world = sharers();
    world.apply("first", "loadBalancerIPs: oops", "");
    world.apply("first", "loadBalancerIPs: null", "");
    assert_eq!(keeper(world), ["first"]);
}

#[test]
fn fencing_does_not_make_a_grant_younger() {
    let mut world = World::new(POOL);
    world.apply("second", "address-pool: none", "ports: [{port: 2}]");
    let both = "ipFamilyPolicy: PreferDualStack, clusterIPs: [10.96.0.1, 'fd96::1']";
    world.apply("first", "allow-shared-ip: k", &format!("ports: [{{port: 1}}], {both}"));
    world.pass(Duration::from_secs(1));
    world.apply("second", "address-pool: null, allow-shared-ip: k", "");
    for _ in 0..3 {
        world.restart(Handover::Unclean);
        world.run_out();
    }
    assert_eq!(keeper(world), ["first"]);
}

#[test]
fn a_warning_is_given_once_however_it_was_worded() {
    let mut world = World::new(POOL);
    world.apply("site", "", "");
    let on_node = |world: &mut World, addresses: &[&str]| {
        world.depend_on(&Vec::from_iter(addresses.iter().map(|it| (*it, Dependency::Node))));
        world.run_out();
    };
    on_node(&mut world, &["10.0.0.1"]);
    let mut status = world.stored[&key("site")]["status"].clone();
    for condition in status["conditions"].as_array_mut().unwrap() {
        condition["message"] = json!("Other words.");
    }
    world.edit("site", json!({"status": status}));
    world.settle();
    assert_eq!(world.events("site"), ["IPAllocated", "AddressAtRisk"]);
    on_node(&mut world, &[]);
    assert_eq!(world.stored[&key("site")]["status"]["conditions"].as_array().unwrap().len(), 1);
    on_node(&mut world, &["10.0.0.1"]);
    assert_eq!(world.events("site"), ["IPAllocated", "AddressAtRisk", "AddressAtRisk"]);
}

/// A sharer of 10.0.0.1, as version 0.1 left it.
fn stored_by_0_1(port: u16, granted: &str, warning: &str) -> Value {
    json!({
        "metadata": {"annotations": {
            "metallb.io/allow-shared-ip": "k", "metallb.io/ip-allocated-from-pool": "p",
        }},
        "spec": {"ports": [{"port": port}]},
        "status": {
            "loadBalancer": {"ingress": [{"ip": "10.0.0.1"}]},
            "conditions": [{
                "type": "lodestone.io/Allocated", "status": "True", "reason": "Allocated",
                "message": format!("Assigned 10.0.0.1 from pool \"p\".{warning}"),
                "lastTransitionTime": granted,
            }],
        },
    })
}

#[test]
fn the_grants_of_version_0_1_keep_their_order_and_their_condition() {
    let mut world = World::new(POOL);
    world.edit("second", stored_by_0_1(2, "2026-01-02T00:00:00Z", ""));
    world.edit("first", stored_by_0_1(1, "2026-01-01T00:00:00Z", ""));
    world.restart(Handover::Unclean);
    world.run_out();
    assert_eq!(world.writes, 2, "each gains the annotation for backups");
    let condition = &world.stored[&key("first")]["status"]["conditions"][0];
    assert_eq!(*condition, stored_by_0_1(1, "2026-01-01T00:00:00Z", "")["status"]["conditions"][0]);
    world.apply("first", "loadBalancerIPs: oops", "");
    world.apply("first", "loadBalancerIPs: null", "");
    assert_eq!(keeper(world), ["first"]);
}

#[test]
fn a_warning_of_version_0_1_is_not_repeated() {
    let mut world = World::new(POOL);
    let warning = " 10.0.0.1 is also a node's own address, so it cannot move to another node.";
    let stored = stored_by_0_1(1, "2026-01-01T00:00:00Z", warning);
    world.edit("site", stored.clone());
    world.restart(Handover::Clean);
    world.depend_on(&[("10.0.0.1", Dependency::Node)]);
    world.run_out();
    assert!(world.events("site").is_empty());
    let conditions = &world.stored[&key("site")]["status"]["conditions"];
    assert_eq!(conditions[0], stored["status"]["conditions"][0]);
    assert!(world.warning("site").starts_with("NodeAddress: "));
}

#[test]
fn a_service_is_served_and_released_however_little_room_its_annotations_leave() {
    const NOTE: &str = "example.com/note";
    const POOL_BYTES: usize = "metallb.io/ip-allocated-from-pool".len() + "p".len();
    for room in [0, POOL_BYTES - 1, POOL_BYTES, 64] {
        let mut world = World::new(POOL);
        let note = "x".repeat(MOST_ANNOTATION_BYTES - NOTE.len() - room);
        world.edit("large", json!({"metadata": {"annotations": {NOTE: note}}}));
        world.settle();
        assert_eq!(world.holds("large"), "10.0.0.1");
        let annotations = &world.stored[&key("large")]["metadata"]["annotations"];
        assert_eq!(annotations["metallb.io/ip-allocated-from-pool"] == "p", room >= POOL_BYTES);
        world.restart(Handover::Unclean);
        world.settle();
        assert_eq!(world.writes, 1);

        world.set_pools("p: {addresses: [10.0.0.1-9]}");
        world.settle();
        world.pass(RELEASE_DELAY);
        world.settle();
        assert!(world.says("large").starts_with("PoolInvalid"), "{}", world.says("large"));
        world.set_pools("");
        world.run_out();
        assert_eq!(world.holds("large"), "");
    }
}
