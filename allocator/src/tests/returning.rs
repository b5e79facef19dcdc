//! A Service gets its own address back.

use std::time::Duration;

use serde_json::json;

use super::world::{RELEASE_DELAY, World, key};
use crate::control::Handover;

const POOL: &str = "p: {addresses: [10.0.0.1-10.0.0.9]}";
const TYPO: &str = "p: {addresses: [10.0.1.1-10.0.1.9]}";
const SPARE: &str = "z: {addresses: [10.0.9.1-10.0.9.9]}";
const NAMES: [&str; 3] = ["one/a", "two/b", "one/c"];
const OWN: [&str; 3] = ["10.0.0.2", "10.0.0.3", "10.0.0.4"];
const MINUTE: Duration = Duration::from_secs(60);

/// Three Services that a fresh allocation would give other addresses.
fn served(pools: &str) -> World {
    let mut world = World::new(pools);
    world.apply("gone", "", "");
    assert_eq!(NAMES.map(|name| world.apply(name, "", "")), OWN);
    world.delete("gone");
    world.run_out();
    world
}

fn break_for(world: &mut World, pools: &str, time: Duration) {
    world.set_pools(pools);
    for time in [RELEASE_DELAY, time - RELEASE_DELAY] {
        world.settle();
        world.pass(time);
    }
    world.settle();
    assert_ne!(world.holds(NAMES[0]), OWN[0]);
}

fn held(world: &World) -> [String; 3] {
    NAMES.map(|name| world.holds(name))
}

#[test]
fn a_mend_within_an_hour_brings_each_address_back_at_once() {
    let closed = "p: {addresses: [10.0.0.1-10.0.0.9], serviceAllocation: {namespaces: [none]}}";
    for broken in [TYPO, "", SPARE, &format!("{closed}, {SPARE}")] {
        for time in [Duration::from_secs(40), 60 * MINUTE] {
            for restarts in [false, true] {
                let mut world = served(&format!("{POOL}, {SPARE}"));
                break_for(&mut world, broken, time);
                world.set_pools(&format!("{POOL}, {SPARE}"));
                if restarts {
                    world.restart(Handover::Unclean);
                }
                world.settle();
                assert_eq!(held(&world), OWN, "{broken} {time:?} {restarts}");
            }
        }
    }
}

#[test]
fn after_an_hour_a_service_stays_where_it_is_served() {
    let mut world = served(&format!("{POOL}, {SPARE}"));
    break_for(&mut world, SPARE, 61 * MINUTE);
    let elsewhere = held(&world);
    world.set_pools(&format!("{POOL}, {SPARE}"));
    world.run_out();
    assert_eq!(held(&world), elsewhere);
    assert_eq!(world.stored[&key(NAMES[0])]["status"]["conditions"].as_array().unwrap().len(), 1);
}

#[test]
fn a_late_mend_of_a_typo_still_gives_each_its_own() {
    for broken in [TYPO, ""] {
        let mut world = served(POOL);
        break_for(&mut world, broken, 600 * MINUTE);
        world.set_pools(POOL);
        assert_eq!(world.apply("new", "", ""), "10.0.0.1");
        assert_eq!(world.apply("newer", "", ""), "10.0.0.5");
        world.run_out();
        assert_eq!(held(&world), OWN);
    }
}

#[test]
fn a_second_typo_does_not_hide_the_first() {
    let mut world = served(POOL);
    break_for(&mut world, TYPO, MINUTE);
    break_for(&mut world, SPARE, MINUTE);
    world.set_pools(&format!("{POOL}, y: {{addresses: [10.0.1.1-10.0.1.9]}}, {SPARE}"));
    world.run_out();
    assert_eq!(held(&world), OWN);
}

#[test]
fn an_address_of_a_manual_pool_comes_back_without_the_request() {
    let pools = format!("p: {{addresses: [10.0.0.1-10.0.0.9], autoAssign: false}}, {SPARE}");
    let mut world = World::new(&pools);
    world.apply(NAMES[0], "loadBalancerIPs: 10.0.0.2", "");
    world.apply(NAMES[0], "loadBalancerIPs: null", "");
    break_for(&mut world, SPARE, MINUTE);
    world.set_pools(&pools);
    world.settle();
    assert_eq!(world.holds(NAMES[0]), "10.0.0.2");
}

#[test]
fn nobody_slips_in_while_the_pool_is_broken() {
    let mut world = World::new(SPARE);
    world.apply("two/rival", "", "");
    world.set_pools(&format!("p: {{addresses: [10.0.0.2-10.0.0.4]}}, {SPARE}"));
    NAMES.into_iter().for_each(|name| drop(world.apply(name, "", "")));
    world.apply("two/rival", "loadBalancerIPs: 10.0.0.2", "");
    world.apply("one/squatter", "external-lb/ip-address: 10.0.0.3", "type: NodePort");
    world.apply("two/intruder", "", "type: ClusterIP, externalIPs: [10.0.0.4]");
    break_for(&mut world, SPARE, 5 * MINUTE);
    world.set_pools(&format!("{POOL}, {SPARE}"));
    world.settle();
    assert_eq!(held(&world), OWN);
}

#[test]
fn sharers_come_back_in_their_order() {
    for time in [Duration::from_secs(40), 5 * MINUTE] {
        let mut world = World::new(POOL);
        world.apply("two/guest", "address-pool: none", "ports: [{port: 2}]");
        world.apply(NAMES[0], "allow-shared-ip: k", "ports: [{port: 1}]");
        let request = "address-pool: null, allow-shared-ip: k, loadBalancerIPs: 10.0.0.1";
        world.apply("two/guest", request, "");
        break_for(&mut world, TYPO, time);
        world.set_pools(POOL);
        world.settle();
        assert_eq!([world.holds(NAMES[0]), world.holds("two/guest")], ["10.0.0.1"; 2]);
        assert_eq!(world.apply(NAMES[0], "allow-shared-ip: other", ""), "10.0.0.1");
    }
}

#[test]
fn a_service_that_asked_to_move_does_not_go_back() {
    for request in ["address-pool: z", "loadBalancerIPs: 10.0.9.1"] {
        let mut world = served(&format!("{POOL}, {SPARE}"));
        world.set_pools(SPARE);
        assert_eq!(world.apply(NAMES[0], request, ""), "10.0.9.1");
        world.set_pools(&format!("{POOL}, {SPARE}"));
        assert_eq!(
            world.apply(NAMES[0], "address-pool: null, loadBalancerIPs: null", ""),
            "10.0.9.1"
        );
    }
}

/// A new cluster with these pools, and the Services created from their metadata and specs.
fn restored(old: &World, pools: &str, order: &[&str]) -> World {
    let mut world = World::new(pools);
    for name in order {
        let service = &old.stored[&key(name)];
        let metadata = json!({"annotations": service["metadata"]["annotations"]});
        world.edit(name, json!({"metadata": metadata, "spec": service["spec"]}));
        world.settle();
    }
    world
}

#[test]
fn a_backup_restores_each_address_whether_the_pools_come_first_or_last() {
    let all = format!("{POOL}, {SPARE}");
    let mut old = served(&all);
    old.apply("pinned", "loadBalancerIPs: 10.0.0.1", "");
    for first in [&all, "", SPARE] {
        let mut world = restored(&old, first, &["one/c", "two/b", "one/a", "pinned"]);
        world.set_pools(&all);
        world.settle();
        assert_eq!(
            (held(&world), world.holds("pinned")),
            (OWN.map(String::from), "10.0.0.1".into())
        );
    }
}

#[test]
fn one_service_too_many_shifts_no_others() {
    let pool = "p: {addresses: [10.0.0.1-10.0.0.3]}";
    let mut old = World::new(pool);
    for name in ["a", "b", "c", "waiter"] {
        old.apply(name, "", "");
    }
    let mut world = restored(&old, "", &["waiter", "a", "b", "c"]);
    world.set_pools(pool);
    world.settle();
    let held = ["a", "b", "c", "waiter"].map(|name| world.holds(name));
    assert_eq!(held, ["10.0.0.1", "10.0.0.2", "", "10.0.0.3"]);
}

#[test]
fn a_copy_of_a_service_does_not_inherit_its_address() {
    let mut world = served(POOL);
    assert_eq!(world.apply("one/copy", "lodestone.io/addresses: 10.0.0.2", ""), "10.0.0.1");
    world.delete(NAMES[0]);
    world.run_out();
    assert_eq!(world.holds("one/copy"), "10.0.0.1");
}

#[test]
fn the_mode_proxy_is_cleared_on_a_service_of_the_speakers() {
    let mut world = World::new(POOL);
    let ingress = json!([{"ip": "10.0.0.1", "ipMode": "Proxy"}]);
    world.edit("site", json!({"status": {"loadBalancer": {"ingress": ingress}}}));
    world.settle();
    let status = &world.stored[&key("site")]["status"];
    assert_eq!(status["loadBalancer"]["ingress"], json!([{"ip": "10.0.0.1"}]));
}

#[test]
fn an_old_loss_is_no_claim_on_another_services_address() {
    let mut world = World::new(POOL);
    world.apply("two/former", "loadBalancerIPs: 10.0.0.1", "");
    world.set_pools("p: {addresses: [10.0.0.1-10.0.0.9], serviceAllocation: {namespaces: [one]}}");
    world.run_out();
    assert_eq!(world.apply("one/owner", "loadBalancerIPs: 10.0.0.1", ""), "10.0.0.1");
    world.set_pools(POOL);
    world.run_out();
    for pools in ["", POOL] {
        world.set_pools(pools);
        world.run_out();
    }
    assert_eq!(world.holds("one/owner"), "10.0.0.1");
}
