//! What one namespace can and cannot do to another.

use std::time::Duration;

use serde_json::{Value, json};

use super::world::{RELEASE_DELAY, World, key, yaml};
use crate::control::Handover;

const POOL: &str = "p: {addresses: [10.0.0.1-10.0.0.9]}";
const CLOSED: &str = "p: {addresses: [10.0.0.1], serviceAllocation: {namespaces: [one]}}";
const SHARED: &str = "allow-shared-ip: 'true', loadBalancerIPs: 10.0.0.1";
const AT_THE_EDGE: &str = "external-lb/ip-address: 10.0.0.1";
const DUAL: &str = "ipFamilyPolicy: PreferDualStack, clusterIPs: [10.96.0.1, 'fd96::1']";

#[test]
fn an_annotation_reserves_nothing_in_a_closed_pool() {
    let mut world = World::new(CLOSED);
    world.apply("two/squatter", AT_THE_EDGE, "type: NodePort");
    assert_eq!(world.apply("one/owner", "", ""), "10.0.0.1");
    assert!(world.warning("two/squatter").starts_with("AnnotationIgnored: "));
    assert_eq!(world.events("two/squatter"), ["AddressAtRisk"]);
    assert_eq!(world.events("one/owner"), ["IPAllocated"]);

    world.apply("two/squatter", "external-lb/ip-address: null", "");
    assert_eq!(world.warning("two/squatter"), "");
}

#[test]
fn an_annotation_reserves_a_free_address_and_none_that_is_held() {
    let mut world = World::new(POOL);
    world.apply("one/owner", "loadBalancerIPs: 10.0.0.1", "");
    world.apply("two/squatter", AT_THE_EDGE, "type: NodePort");
    assert!(world.warning("two/squatter").contains("another namespace"));
    world.delete("one/owner");
    world.settle();
    assert_eq!(world.apply("one/owner", "loadBalancerIPs: 10.0.0.1", ""), "10.0.0.1");
    assert_eq!(world.events("one/owner"), ["IPAllocated"; 2]);

    world.apply("two/edge", "external-lb/ip-address: 10.0.0.2", "type: NodePort");
    assert_eq!(world.apply("one/next", "", ""), "10.0.0.3");
    assert_eq!(world.warning("two/edge"), "");
}

#[test]
fn our_annotations_choose_only_what_could_be_had_without_them() {
    for annotation in ["previous-addresses", "addresses"] {
        let mut world = World::new(
            "p: {addresses: [10.0.0.1-10.0.0.9]}, manual: {addresses: [10.0.1.1], autoAssign: false},
             closed: {addresses: [10.0.2.1], serviceAllocation: {namespaces: [one]}}",
        );
        world.apply("one/holder", SHARED, "ports: [{port: 1}]");
        let mut forge = |name: &str, address: &str| {
            let forged = format!("allow-shared-ip: 'true', lodestone.io/{annotation}: {address}");
            world.apply(name, &forged, "")
        };
        assert_eq!(forge("two/manual", "10.0.1.1"), "10.0.0.2");
        assert_eq!(forge("two/closed", "10.0.2.1"), "10.0.0.3");
        assert_eq!(forge("two/joins", "10.0.0.1"), "10.0.0.4");
        assert_eq!(forge("two/free", "10.0.0.8"), "10.0.0.8");
    }
}

#[test]
fn our_annotations_jump_no_queue() {
    let mut world = World::new("");
    world.apply("one/first", "", "");
    world.apply("two/forger", "lodestone.io/previous-addresses: 10.0.0.1", "");
    world.set_pools("p: {addresses: [10.0.0.1]}");
    world.settle();
    assert_eq!([world.holds("one/first"), world.holds("two/forger")], ["10.0.0.1", ""]);
}

#[test]
fn a_forged_pool_annotation_keeps_no_address() {
    for restarts in [false, true] {
        let broken = "broken: {addresses: [nonsense]}";
        let mut world = World::new(&format!("{POOL}, {broken}"));
        world.apply("two/site", "", "");
        world.set_pools(&format!("{CLOSED}, {broken}"));
        world.apply("two/site", "ip-allocated-from-pool: broken", "");
        if restarts {
            let forged = json!({"metallb.io/ip-allocated-from-pool": "broken"});
            world.edit("two/site", json!({"metadata": {"annotations": forged}}));
            world.restart(Handover::Clean);
        }
        world.run_out();
        assert_eq!(world.holds("two/site"), "");
    }
}

#[test]
fn a_key_alone_joins_no_other_namespace() {
    let mut world = World::new(POOL);
    let mut join = |name, annotations, port| {
        world.apply(name, annotations, &format!("ports: [{{port: {port}}}]"))
    };
    assert_eq!(join("one/a", "allow-shared-ip: 'true'", 1), "10.0.0.1");
    assert_eq!(join("two/a", "allow-shared-ip: 'true'", 2), "10.0.0.2");
    assert_eq!(join("two/b", SHARED, 3), "10.0.0.1");
    assert_eq!(join("one/b", "allow-shared-ip: 'true'", 4), "10.0.0.3");
}

/// `one/holder` and `two/guest` on 10.0.0.1. The guest is the older Service, and joined at once.
fn holder_and_guest() -> World {
    let mut world = World::new(POOL);
    world.apply("two/guest", "address-pool: none", "ports: [{port: 2}]");
    world.apply("one/holder", SHARED, "ports: [{port: 1}]");
    assert_eq!(world.apply("two/guest", &format!("address-pool: null, {SHARED}"), ""), "10.0.0.1");
    world
}

#[test]
fn the_later_sharer_leaves_whoever_made_the_edit() {
    let edits = [
        json!({"metadata": {"annotations": {"metallb.io/allow-shared-ip": "other"}}}),
        json!({"metadata": {"annotations": {"metallb.io/allow-shared-ip": null}}}),
        json!({"spec": {"ports": [{"port": 1}, {"port": 2}]}}),
        json!({"spec": {"externalTrafficPolicy": "Local", "selector": {"a": "b"}}}),
        json!({"spec": {"externalTrafficPolicy": "Local"}}),
    ];
    for edit in edits {
        for editor in ["one/holder", "two/guest"] {
            for restarts in [false, true] {
                let mut world = holder_and_guest();
                world.edit(editor, edit.clone());
                if restarts {
                    world.restart(Handover::Unclean);
                }
                world.run_out();
                let held = [world.holds("one/holder"), world.holds("two/guest")];
                assert_eq!(held, ["10.0.0.1", ""], "{editor} {edit} {restarts}");
            }
        }
    }
}

#[test]
fn the_oldest_holder_stays_while_its_namespace_changes_keys() {
    let mut world = holder_and_guest();
    world.apply("one/sibling", SHARED, "ports: [{port: 3}]");
    for name in ["one/holder", "one/sibling"] {
        world.apply(name, "allow-shared-ip: other", "");
    }
    let held = ["one/holder", "one/sibling", "two/guest"].map(|name| world.holds(name));
    assert_eq!(held, ["10.0.0.1", "10.0.0.1", ""]);
}

#[test]
fn each_address_has_its_own_oldest_holder() {
    let mut world = World::new("p: {addresses: [10.0.0.1-10.0.0.9, 'fd00::/120']}");
    world.apply("two/guest", "allow-shared-ip: 'true'", "clusterIPs: ['fd96::1']");
    world.apply("one/holder", SHARED, "ports: [{port: 1}]");
    assert_eq!(
        world.apply("two/guest", "loadBalancerIPs: '10.0.0.1,fd00::'", DUAL),
        "fd00:: 10.0.0.1"
    );
    world.pass(Duration::from_secs(60));
    assert_eq!(world.apply("one/holder", "loadBalancerIPs: null", DUAL), "10.0.0.1 fd00::1");
    world.edit("two/guest", json!({"spec": {"ports": [{"port": 1}]}}));
    world.restart(Handover::Clean);
    world.run_out();
    assert_eq!(
        [world.holds("one/holder"), world.holds("two/guest")],
        ["10.0.0.1 fd00::1", "fd00::"]
    );
}

#[test]
fn a_guest_cannot_stall_its_eviction() {
    let mut world = holder_and_guest();
    for _ in 0..4 {
        world.apply("two/guest", "ip-allocated-from-pool: null", "");
    }
    assert_eq!(world.apply("two/guest", "", "ports: [{port: 1}]"), "");
}

#[test]
fn a_guest_must_reach_the_same_bgp_peers() {
    let mut world = holder_and_guest();
    world.advertise(yaml("serviceSelectors: [{matchLabels: {public: 'yes'}}]"));
    world.settle();
    let label = |value: Value| json!({"metadata": {"labels": {"public": value}}});
    world.edit("two/guest", label(json!("yes")));
    world.settle();
    assert_eq!([world.holds("one/holder"), world.holds("two/guest")], ["10.0.0.1", ""]);
    assert!(world.says("two/guest").contains("serviceSelectors"));
    world.edit("one/holder", label(json!("yes")));
    world.settle();
    assert_eq!(world.holds("two/guest"), "10.0.0.1");
}

#[test]
fn a_freed_address_waits_for_its_namespace() {
    for request in ["", "loadBalancerIPs: 10.0.0.1"] {
        for restarts in [false, true] {
            let mut world = World::new("p: {addresses: [10.0.0.1]}");
            world.apply("one/owner", "", "");
            world.apply("two/waiter", request, "");
            world.delete("one/owner");
            world.settle();
            world.pass(RELEASE_DELAY - Duration::from_secs(5));
            if restarts {
                world.restart(Handover::Clean);
            }
            assert_eq!(world.apply("two/new", request, ""), "");
            assert_eq!(world.apply("one/owner", "", ""), "10.0.0.1");

            world.delete("one/owner");
            world.settle();
            world.pass(RELEASE_DELAY);
            world.settle();
            assert_eq!(world.holds("two/waiter"), "10.0.0.1");
        }
    }
}

#[test]
fn a_waiter_gains_nothing_from_a_deletion_that_no_allocator_saw() {
    let mut world = World::new(POOL);
    for name in ["one/owner", "two/waiter"] {
        world.apply(name, "loadBalancerIPs: 10.0.0.1", "");
    }
    world.delete("one/owner");
    world.restart(Handover::Clean);
    world.settle();
    assert_eq!(world.apply("one/owner", "loadBalancerIPs: 10.0.0.1", ""), "10.0.0.1");
}

#[test]
fn no_service_lets_go_for_another_namespace() {
    let mut world = World::new("p: {addresses: [10.0.0.1]}, q: {addresses: [10.0.1.1]}");
    world.apply("one/owner", "", "");
    world.apply("two/other", "", "");
    world.apply("two/other", "loadBalancerIPs: 10.0.0.1", "");
    assert_eq!(world.apply("one/owner", "address-pool: q", ""), "10.0.0.1");
}

#[test]
fn a_tenant_is_not_told_the_names_of_others() {
    let mut world = World::new(
        "open: {addresses: [10.0.0.1]},
         secret-pool: {addresses: [10.0.1.1], serviceAllocation: {namespaces: [one]}}",
    );
    world.apply("one/secret-site", "loadBalancerIPs: 10.0.0.1", "");
    let requests = [
        "",
        "loadBalancerIPs: 10.0.0.1",
        "loadBalancerIPs: 10.0.1.1",
        "loadBalancerIPs: 10.0.1.1, address-pool: open",
    ];
    for (number, request) in requests.into_iter().enumerate() {
        let name = format!("two/{number}");
        assert_eq!(world.apply(&name, request, ""), "");
        assert!(!world.says(&name).contains("secret"), "{}", world.says(&name));
    }
}

#[test]
fn an_external_ip_is_skipped_if_the_pool_admits_its_service() {
    let mut world = World::new(POOL);
    world.apply("two/gateway", "", "type: ClusterIP, externalIPs: [10.0.0.1]");
    assert_eq!(world.apply("one/any", "", ""), "10.0.0.2");
    assert_eq!(world.apply("one/pinned", "loadBalancerIPs: 10.0.0.1", ""), "");
    assert!(world.says("one/pinned").contains("spec.externalIPs"));
    world.delete("two/gateway");
    world.settle();
    assert_eq!(world.holds("one/pinned"), "10.0.0.1");
}

#[test]
fn a_service_gets_the_address_that_is_in_its_own_external_ips() {
    let mut world = World::new("");
    for port in ["1", "2"] {
        world.apply(port, SHARED, &format!("externalIPs: [10.0.0.1], ports: [{{port: {port}}}]"));
    }
    world.set_pools(POOL);
    world.settle();
    for name in ["1", "2"] {
        assert_eq!((world.holds(name), world.warning(name)), ("10.0.0.1".into(), String::new()));
    }
}

#[test]
fn an_external_ip_takes_no_address_and_the_clash_is_named_on_both() {
    for (pools, is_first) in [(CLOSED, true), (CLOSED, false), (POOL, false)] {
        let mut world = World::new(pools);
        if !is_first {
            world.apply("one/owner", "", "");
        }
        world.apply("two/intruder", "", "type: ClusterIP, externalIPs: [10.0.0.1]");
        assert_eq!(world.apply("one/owner", "", ""), "10.0.0.1");
        assert!(world.warning("one/owner").contains("two/intruder"));
        assert!(world.warning("two/intruder").starts_with("ExternalIP: 10.0.0.1"));
        world.apply("two/intruder", "", "externalIPs: null");
        assert_eq!([world.warning("one/owner"), world.warning("two/intruder")], ["", ""]);
    }
}

#[test]
fn another_load_balancers_service_is_warned_by_an_event_alone() {
    let mut world = World::new(CLOSED);
    world.apply("one/owner", "", "");
    for _ in 0..2 {
        world.apply("two/foreign", "", "loadBalancerClass: other, externalIPs: [10.0.0.1]");
    }
    assert_eq!(world.events("two/foreign"), ["AddressAtRisk"]);
    assert!(world.stored[&key("two/foreign")]["status"].is_null());
}

#[test]
fn a_passing_annotation_does_not_make_a_tenant_the_last_user() {
    let mut world = World::new(POOL);
    world.apply("one/gateway", "", "type: ClusterIP, externalIPs: [10.0.0.1]");
    world.apply("two/edge", AT_THE_EDGE, "type: NodePort");
    world.delete("two/edge");
    assert_eq!(world.apply("two/thief", "loadBalancerIPs: 10.0.0.1", ""), "");
}

#[test]
fn a_clash_at_home_does_not_excuse_a_guest() {
    let mut world = World::new("p: {addresses: [10.0.0.1, 'fd00::1']}");
    world.advertise(yaml("serviceSelectors: [{matchLabels: {public: 'yes'}}]"));
    world.apply("one/holder", SHARED, "ports: [{port: 1}]");
    world.apply("two/guest", "allow-shared-ip: 'true', loadBalancerIPs: '10.0.0.1,fd00::1'", DUAL);
    world.apply(
        "two/helper",
        "allow-shared-ip: 'true'",
        "clusterIPs: ['fd96::1'], ports: [{port: 3}]",
    );
    assert_eq!(world.apply("two/helper", "", "externalTrafficPolicy: Local"), "fd00::1");
    world.edit("two/guest", json!({"metadata": {"labels": {"public": "yes"}}}));
    world.settle();
    assert_eq!(world.holds("two/guest"), "fd00::1");
}

#[test]
fn warnings_that_come_and_go_are_no_conflict() {
    let mut world = World::new(CLOSED);
    for annotation in [AT_THE_EDGE, "external-lb/ip-address: 10.9.9.9"].repeat(3) {
        world.apply("two/edge", annotation, "type: NodePort");
    }
    assert_eq!(world.events("two/edge"), ["AddressAtRisk"; 3]);
}
