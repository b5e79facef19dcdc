//! When a Service keeps what it holds, and when it does not.

use std::time::Duration;

use lodestone_crds::config::Excerpt;
use lodestone_crds::service::Classes;
use serde_json::json;

use super::world::{RELEASE_DELAY, World, compile, condition, key, yaml};
use crate::control::Handover;
use crate::{Loss, Observed, Snapshot, Standing};

const POOL: &str = "p: {addresses: [10.0.0.1-10.0.0.9]}";

#[test]
fn an_address_outlives_its_pool_by_the_release_delay() {
    let mut world = World::new(POOL);
    world.apply("site", "", "");
    world.set_pools("q: {addresses: [10.0.1.1]}");
    world.settle();
    world.pass(RELEASE_DELAY - Duration::from_secs(1));
    assert_eq!(world.apply("site", "example.com/edited: now", ""), "10.0.0.1");
    assert!(world.says("site").starts_with("Releasing: 10.0.0.1 is in no pool"));
    world.pass(Duration::from_secs(1));
    world.settle();
    assert_eq!(world.holds("site"), "10.0.1.1");
    assert_eq!(world.events("site"), ["IPAllocated", "PoolLost", "ClearAssignment", "IPAllocated"]);

    world.set_pools("p: {addresses: [10.0.2.1]}");
    world.settle();
    assert_eq!(world.holds("site"), "10.0.1.1", "each loss has a delay of its own");
    assert_eq!(world.apply("site", "address-pool: p", ""), "10.0.2.1", "a request need not wait");
}

#[test]
fn splitting_a_pool_moves_only_those_who_name_it_and_only_after_the_delay() {
    let mut world = World::new(POOL);
    world.apply("any", "", "");
    world.apply("names", "address-pool: p", "");
    world.set_pools("p: {addresses: [10.0.0.5-10.0.0.9]}");
    world.settle();
    world.set_pools(
        "p: {addresses: [10.0.0.5-10.0.0.9]}, q: {addresses: [10.0.0.1-10.0.0.4], autoAssign: false}",
    );
    world.settle();
    assert_eq!(world.holds("names"), "10.0.0.2");
    world.run_out();
    assert_eq!([world.holds("any"), world.holds("names")], ["10.0.0.1", "10.0.0.5"]);
}

#[test]
fn an_invalid_pool_that_was_never_accepted_takes_nothing() {
    let mut world = World::new(POOL);
    world.apply("site", "", "");
    world.set_pools("p: {addresses: [10.0.0.1-9]}, q: {addresses: [10.0.1.1]}");
    world.restart(Handover::Unclean);
    world.run_out();
    assert_eq!(world.holds("site"), "10.0.0.1");
    assert!(world.says("site").starts_with("PoolInvalid"));
}

#[test]
fn a_bad_request_costs_nothing() {
    let mut world = World::new(POOL);
    world.apply("site", "", "");
    world.apply("other", "", "");
    for request in ["loadBalancerIPs: oops", "loadBalancerIPs: 10.0.0.2", "loadBalancerIPs: null"] {
        world.apply("site", request, "");
        world.run_out();
        assert_eq!(world.holds("site"), "10.0.0.1");
    }
    assert_eq!(world.events("site"), ["IPAllocated", "LoadBalancerFailed", "AllocationFailed"]);
}

#[test]
fn a_ring_of_requests_turns_and_no_waiter_slips_in() {
    let mut world = World::new("p: {addresses: [10.0.0.1-10.0.0.3]}");
    world.apply("old", "address-pool: none", "");
    for name in ["a", "b", "c"] {
        world.apply(name, "", "");
    }
    world.apply("old", "address-pool: null", "");
    assert_eq!(world.apply("a", "loadBalancerIPs: 10.0.0.2", ""), "10.0.0.1");
    assert_eq!(world.apply("b", "loadBalancerIPs: 10.0.0.3", ""), "10.0.0.2");
    world.apply("c", "loadBalancerIPs: 10.0.0.1", "");
    let held = ["a", "b", "c", "old"].map(|name| world.holds(name));
    assert_eq!(held, ["10.0.0.2", "10.0.0.3", "10.0.0.1", ""]);
}

#[test]
fn an_older_rival_does_not_take_the_address_that_a_swap_frees() {
    let mut world = World::new(POOL);
    for name in ["rival", "a", "b"] {
        world.apply(name, "", "");
    }
    world.apply("rival", "loadBalancerIPs: 10.0.0.3", "");
    world.apply("a", "loadBalancerIPs: 10.0.0.3", "");
    world.apply("b", "loadBalancerIPs: 10.0.0.2", "");
    let held = ["rival", "a", "b"].map(|name| world.holds(name));
    assert_eq!(held, ["10.0.0.1", "10.0.0.3", "10.0.0.2"]);
}

#[test]
fn services_swap_full_pools_but_keep_their_addresses_where_that_would_not_help() {
    for request in ["address-pool: p", "loadBalancerIPs: 10.0.0.1"] {
        let mut world =
            World::new("p: {addresses: [10.0.0.1]}, q: {addresses: [10.0.1.1-10.0.1.2]}");
        world.apply("old", "address-pool: none", "");
        for name in ["a", "lost", "b"] {
            world.apply(name, "", "");
        }
        world.apply("old", "address-pool: null", "");
        assert_eq!(world.apply("lost", "address-pool: none", ""), "10.0.1.1");
        assert_eq!(world.apply("b", request, ""), "10.0.1.2");
        world.apply("a", "address-pool: q", "");
        let held = ["a", "b", "lost", "old"].map(|name| world.holds(name));
        assert_eq!(held, ["10.0.1.2", "10.0.0.1", "10.0.1.1", ""]);
    }
}

#[test]
fn sharers_swap_with_a_sole_holder() {
    let mut world = World::new(POOL);
    let ask = |world: &mut World, sole: &str, shared: &str| {
        world.apply("sole", &format!("loadBalancerIPs: {sole}"), "");
        for port in ["1", "2"] {
            let annotations = format!("allow-shared-ip: k, loadBalancerIPs: {shared}");
            world.apply(port, &annotations, &format!("ports: [{{port: {port}}}]"));
        }
        assert_eq!(["sole", "1", "2"].map(|name| world.holds(name)), [sole, shared, shared]);
    };
    ask(&mut world, "10.0.0.1", "10.0.0.2");
    ask(&mut world, "10.0.0.2", "10.0.0.1");
}

#[test]
fn the_sharer_whose_edit_breaks_a_rule_is_the_one_that_moves() {
    let mut world = World::new(POOL);
    world.apply("old", "allow-shared-ip: k", "ports: [{port: 1}]");
    assert_eq!(world.apply("new", "allow-shared-ip: k", "ports: [{port: 2}]"), "10.0.0.1");
    world.edit("old", json!({"spec": {"ports": [{"port": 2}]}}));
    assert_eq!(world.apply("new", "", "ports: [{port: 2}, {port: 3}]"), "10.0.0.1");
    assert_eq!(world.holds("old"), "10.0.0.2");
    assert_eq!(world.apply("new", "allow-shared-ip: other", ""), "10.0.0.1");
}

#[test]
fn inherited_sharing_is_kept_with_a_warning_and_a_true_duplicate_is_not() {
    let mut world = World::new(POOL);
    for (name, address, key, port) in [
        ("one/a", "10.0.0.1", "k", 1),
        ("two/a", "10.0.0.1", "k", 2),
        ("z", "10.0.0.2", "", 1),
        ("y", "10.0.0.2", "", 1),
    ] {
        world.edit(name, json!({
            "metadata": {"annotations": {"metallb.io/allow-shared-ip": key}},
            "spec": {"ports": [{"port": port}], "externalTrafficPolicy": "Local", "selector": {"a": "b"}},
            "status": {"loadBalancer": {"ingress": [{"ip": address}]}},
        }));
    }
    world.restart(Handover::Unclean);
    world.run_out();
    let held = ["one/a", "two/a", "z", "y"].map(|name| world.holds(name));
    assert_eq!(held, ["10.0.0.1", "10.0.0.1", "10.0.0.2", "10.0.0.3"]);
    assert_eq!(world.events("two/a"), ["AddressAtRisk"]);
}

#[test]
fn a_snapshot_foretells_what_another_configuration_would_do() {
    let mut world = World::new("p: {addresses: [10.0.0.1-10.0.0.3]}");
    for name in ["stays", "moves", "loses"] {
        world.apply(name, "", "");
    }
    world.apply("gains", "address-pool: q", "");
    let services: Vec<_> =
        world.stored.values().map(|json| serde_json::from_value(json.clone()).unwrap()).collect();
    let snapshot =
        Snapshot::new(&Classes::default(), Observed { services: &services, ..Observed::default() });
    for (service, decision) in snapshot.outcome(&world.config) {
        assert_eq!(
            format!("{:?}", decision.addresses),
            format!("[{}]", world.holds(service.name()))
        );
    }
    let waiting = &snapshot.decisions(&world.config)[&key("gains")];
    assert_eq!(format!("{}: {waiting}", waiting.reason()), world.says("gains"));

    let pools =
        "p: {addresses: [10.0.0.1, 10.0.0.9]}, q: {addresses: [10.0.1.1], autoAssign: false}";
    let outcome = snapshot.outcome(&compile(yaml(pools)));
    let lost = world.holds("loses").parse().unwrap();
    world.set_pools(pools);
    world.run_out();
    for name in ["stays", "moves", "loses", "gains"] {
        assert_eq!(
            format!("{:?}", outcome[&key(name)].addresses),
            format!("[{}]", world.holds(name))
        );
    }
    assert!(matches!(outcome[&key("loses")].standing, Standing::Blocked(_)));
    assert_eq!(outcome[&key("loses")].loss.as_deref(), Some(&Loss::OutsidePools(lost)));
}

#[test]
fn an_address_that_no_pool_has_is_stored_with_what_announced_it() {
    let announcement = |world: &World| {
        let stored = condition(&world.stored[&key("site")], "Kept")?["message"].as_str()?;
        let config = serde_json::from_str::<Excerpt>(stored).unwrap().compile().unwrap();
        let pool = config.pool_of("10.0.0.1".parse().unwrap()).unwrap();
        let covering = config.bgp_advertisements.iter().filter(|advert| advert.covers(pool));
        Some((pool.name.clone(), Vec::from_iter(covering.map(|advert| advert.local_pref))))
    };
    for is_seen in [true, false] {
        let mut world = World::new(POOL);
        world.advertise(yaml("ipAddressPools: [p], localPref: 7"));
        world.apply("site", "", "");
        assert_eq!(announcement(&world), None);
        world.set_pools("");
        if !is_seen {
            world.restart(Handover::Clean);
        }
        world.settle();
        world.advertise(yaml("ipAddressPools: [other]"));
        world.restart(Handover::Unclean);
        assert_eq!(world.apply("site", "ip-allocated-from-pool: other", ""), "10.0.0.1");
        assert_eq!(announcement(&world), Some(("p".into(), vec![Some(7)])));
        world.set_pools(POOL);
        world.settle();
        assert_eq!(announcement(&world), None);
    }
}
