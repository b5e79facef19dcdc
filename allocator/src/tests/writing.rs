//! Writes that fail, get lost or are undone.

use std::time::{Duration, Instant};

use serde_json::json;

use super::world::{RELEASE_DELAY, World, addresses, key};
use crate::control::{Handover, Write, WriteResult};
use crate::plan::Planner;

const POOL: &str = "p: {addresses: [10.0.0.1-10.0.0.9]}";

/// Creates a Service and returns the write that would serve it.
fn grant(world: &mut World, name: &str) -> Write {
    world.edit(name, json!({}));
    world.deliver();
    world.next_write().unwrap()
}

#[test]
fn a_service_costs_one_write_and_a_freed_address_one_decision() {
    let mut world = World::new("p: {addresses: [10.0.0.1]}");
    (0..50).for_each(|number| world.edit(&format!("s{number}"), json!({})));
    world.settle();
    assert_eq!(world.writes, 50);

    let (mut planner, now) = (Planner::new(RELEASE_DELAY), Instant::now());
    planner.configure(world.config.clone());
    world.controller.planner().entries().for_each(|entry| planner.observe(entry.service.clone()));
    planner.settle(now, world.clock());
    planner.forget(&key("s0"));
    assert_eq!(planner.settle(now, world.clock()), [key("s1")]);
}

#[test]
fn a_write_with_an_unknown_result_keeps_its_address_until_the_version_moves() {
    let mut world = World::new(POOL);
    world.apply("pinned", "address-pool: none", "");
    let lost = grant(&mut world, "first");
    world.answer(&lost, WriteResult::Unknown);
    assert_eq!(world.controller.handover(), Handover::Unclean);
    world.set_pools("");
    world.settle();
    world.set_pools(POOL);
    assert_eq!(world.apply("pinned", "address-pool: null", "loadBalancerIP: 10.0.0.1"), "");
    assert_eq!(world.land(&lost), WriteResult::Applied);
    world.run_out();
    assert_eq!([world.holds("first"), world.holds("pinned")], ["10.0.0.1", ""]);
    assert_eq!(world.events("first"), ["IPAllocated"]);
    assert_eq!(world.controller.handover(), Handover::Clean);
}

#[test]
fn a_new_leader_fences_off_the_writes_of_a_frozen_one() {
    let mut world = World::new(POOL);
    let frozen = grant(&mut world, "first");
    world.edit("pinned", json!({"spec": {"loadBalancerIP": "10.0.0.1"}}));
    world.restart(Handover::Unclean);
    let touches: Vec<Write> = std::iter::from_fn(|| world.next_write()).collect();
    assert_eq!(touches.len(), 2);
    for touch in &touches {
        assert!(addresses(&touch.patch).is_empty() && world.next_write().is_none());
        let outcome = world.land(touch);
        world.answer(touch, outcome);
        world.deliver();
    }
    assert_eq!(world.land(&frozen), WriteResult::Outdated);
    world.settle();
    assert_eq!([world.holds("first"), world.holds("pinned")], ["10.0.0.2", "10.0.0.1"]);
}

#[test]
fn a_service_that_cannot_be_written_to_holds_up_no_other() {
    let mut world = World::new(POOL);
    world.edit("denied", json!({}));
    world.edit("other", json!({}));
    world.restart(Handover::Unclean);
    for _ in 0..60 {
        while let Some(write) = world.next_write() {
            let denied = write.service == key("denied");
            let outcome =
                if denied { WriteResult::Refused("no".into()) } else { world.land(&write) };
            world.answer(&write, outcome);
            world.deliver();
        }
        world.pass(Duration::from_secs(1));
    }
    assert_eq!(world.holds("other"), "10.0.0.2");
    assert_eq!(world.events("denied"), ["InternalError"]);
    assert!(world.writes < 15, "{} writes", world.writes);
}

#[test]
fn a_fence_outlasts_any_request_that_the_api_server_may_still_be_working_on() {
    let mut world = World::new(POOL);
    world.edit("failing", json!({}));
    world.edit("other", json!({}));
    world.restart(Handover::Unclean);
    for second in 0..120 {
        while let Some(write) = world.next_write() {
            let fails = write.service == key("failing");
            let outcome = if fails { WriteResult::Unknown } else { world.land(&write) };
            world.answer(&write, outcome);
            world.deliver();
        }
        assert!(second > 60 || world.holds("other").is_empty());
        world.pass(Duration::from_secs(1));
    }
    assert_eq!(world.holds("other"), "10.0.0.2");
}

/// Runs for a while, with every write to `name` ending in `result`.
fn run_failing(world: &mut World, name: &str, result: &WriteResult, seconds: u64) {
    for _ in 0..seconds {
        while let Some(write) = world.next_write() {
            let fails = write.service == key(name);
            let result = if fails { result.clone() } else { world.land(&write) };
            world.answer(&write, result);
            world.deliver();
        }
        world.pass(Duration::from_secs(1));
    }
}

#[test]
fn a_false_claim_that_the_service_has_changed_is_reported_and_retried() {
    for handover in [Handover::Clean, Handover::Unclean] {
        let mut world = World::new(POOL);
        world.edit("denied", json!({}));
        world.edit("other", json!({}));
        world.restart(handover);
        run_failing(&mut world, "denied", &WriteResult::Outdated, 120);
        assert_eq!(world.holds("other"), "10.0.0.2");
        assert_eq!(world.events("denied"), ["InternalError"]);
        world.run_out();
        assert_eq!(world.holds("denied"), "10.0.0.1");
    }
}

#[test]
fn a_slow_watch_is_not_taken_for_a_rival() {
    let mut world = World::new(POOL);
    for last in 1..=5 {
        world.edit("site", json!({"spec": {"loadBalancerIP": format!("10.0.0.{last}")}}));
        world.deliver();
        for _ in 0..3 {
            let write = world.next_write().unwrap();
            let result = world.land(&write);
            world.answer(&write, result);
            world.pass(Duration::from_secs(5));
        }
        world.settle();
    }
    assert_eq!(world.events("site"), ["IPAllocated"; 5]);
}

#[test]
fn a_service_that_cannot_be_written_to_leaves_its_address_to_one_that_waits() {
    let requests = [json!({}), json!({"spec": {"loadBalancerIP": "10.0.0.1"}})];
    for request in requests {
        let mut world = World::new("p: {addresses: [10.0.0.1]}");
        world.edit("denied", request.clone());
        world.edit("other", request);
        world.relist();
        run_failing(&mut world, "denied", &WriteResult::Refused("no".into()), 20);
        assert_eq!(world.holds("other"), "10.0.0.1");
        world.delete("other");
        world.run_out();
        assert_eq!(world.holds("denied"), "10.0.0.1");
    }
}

#[test]
fn a_namesake_created_while_the_watch_was_down_inherits_nothing() {
    let mut world = World::new("p: {addresses: [10.0.0.1]}");
    world.apply("site", "", "");
    world.apply("waiter", "", "");
    world.delete("site");
    world.edit("site", json!({}));
    world.relist();
    world.settle();
    assert_eq!([world.holds("site"), world.holds("waiter")], ["", "10.0.0.1"]);
}

#[test]
fn a_conflict_slows_down_and_ends_when_the_rival_stops() {
    let wipes =
        [json!({"status": {"loadBalancer": null}}), json!({"metadata": {"annotations": null}})];
    for wipe in wipes {
        let mut world = World::new(POOL);
        world.apply("site", "", "");
        for _ in 0..600 {
            world.edit("site", wipe.clone());
            world.settle();
            world.pass(Duration::from_secs(1));
        }
        assert!(world.writes < 12, "{} writes", world.writes);
        let conflicts =
            world.events("site").iter().filter(|reason| **reason == "ControllerConflict");
        assert_eq!(conflicts.count(), 1);
        assert_eq!(world.apply("other", "", ""), "10.0.0.2");
        world.run_out();
        assert_eq!(world.holds("site"), "10.0.0.1");
    }
}
