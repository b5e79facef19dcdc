mod world;

use std::time::Duration;

use self::world::{Port, SECOND, TICK, World};
use crate::status::Reason;

#[test]
fn an_unplugged_holder_is_replaced_and_takes_nothing_back() {
    for seed in 0..10 {
        let mut world = World::trio(seed);
        let old = world.holder();
        world.host(old).is_plugged = false;
        world.run(Duration::from_millis(350));
        let new = world.holder();
        // Longer than a member is remembered.
        world.run(if seed == 0 { 3700 } else { 10 } * SECOND);
        world.host(old).is_plugged = true;
        world.run(10 * SECOND);
        assert_eq!((world.holder(), world.additions), (new, 1), "seed {seed}");
    }
}

#[test]
fn a_killed_holder_resumes_or_is_replaced_when_its_lease_ends() {
    for seed in 0..10 {
        let mut world = World::trio(seed);
        let old = world.holder();
        world.host(old).node = None;
        world.run_with_a_holder(Duration::from_millis(seed * 200));
        world.start(old);
        world.run_with_a_holder(5 * SECOND);
        assert_eq!((world.holder(), world.additions, world.resets), (old, 0, 0), "seed {seed}");

        world.host(old).node = None;
        world.run(4 * SECOND);
        assert!(world.holder() != old && world.additions == 1, "seed {seed}");
    }
}

#[test]
fn a_firewall_on_the_port_gives_the_holder_no_rival() {
    for (seed, port) in (0..4).zip([Port::Closed, Port::ClosedInward].into_iter().cycle()) {
        let mut world = World::trio(seed);
        let holder = world.holder();
        (1..=3)
            .filter(|&host| seed < 2 || host == holder)
            .for_each(|host| world.host(host).port = port);
        // Longer than a member is remembered.
        world.run(if seed == 0 { 3700 } else { 10 } * SECOND);
        world.start(holder % 3 + 1);
        world.run(10 * SECOND);
        world.hosts.values_mut().for_each(|host| host.port = Port::Open);
        world.run(5 * SECOND);
        assert_eq!((world.holder(), world.additions), (holder, 0), "seed {seed}");
    }
}

#[test]
fn a_member_behind_a_firewall_leaves_the_address_to_a_successor_that_it_never_heard_of() {
    let mut world = World::trio(0);
    let old = world.holder();
    let deaf = old % 3 + 1;
    world.host(deaf).port = Port::Closed;
    world.run(10 * SECOND);
    world.host(old).api.is_running = false;
    world.run(10 * SECOND);
    assert_eq!((world.holder(), world.additions), (6 - old - deaf, 1));
}

#[test]
fn each_holder_that_stops_hands_over_at_once_down_to_the_last_member() {
    for seed in 0..10 {
        let mut world = World::trio(seed);
        for _ in 0..2 {
            let old = world.holder();
            world.stop(old);
            world.run_with_a_holder(Duration::from_millis(50));
            assert!(world.holder() != old && world.host(old).node.is_none(), "seed {seed}");
            world.run_with_a_holder(SECOND);
        }
        world.stop(world.holder());
        world.run(TICK);
        assert_eq!(world.holders(), [0; 0]);
    }
}

#[test]
fn a_holder_that_restarts_unheard_resets_nobody_when_it_finds_the_others() {
    let mut world = World::trio(0);
    let holder = world.holder();
    world.start(holder);
    world.host(holder).port = Port::Closed;
    world.run(3 * SECOND);
    world.host(holder).port = Port::Open;
    world.run(5 * SECOND);
    assert_eq!((world.holder(), world.resets), (holder, 0));
}

#[test]
fn nothing_moves_when_etcd_stops_or_resumes_whoever_notices_first() {
    for seed in 0..100 {
        let mut world = World::trio(seed);
        world.is_etcd_frozen = true;
        world.run_with_a_holder(Duration::from_millis(500 + seed * 120));
        world.is_etcd_frozen = false;
        world.run_with_a_holder(8 * SECOND);
        assert_eq!((world.additions, world.resets), (0, 0), "seed {seed}");
    }
}

#[test]
fn the_address_follows_the_last_healthy_server_and_then_stays() {
    let mut world = World::trio(0);
    for moves in [1, 2, 2] {
        let holder = world.holder();
        world.host(holder).api.is_running = false;
        world.run(2 * SECOND);
        assert_eq!((world.holders().len(), world.additions), (1, moves));
    }
    let other = world.holder() % 3 + 1;
    world.host(other).api.is_running = true;
    world.run(6 * SECOND);
    assert_eq!(world.holder(), other);
}

#[test]
fn a_member_that_starts_behind_a_closed_port_takes_nothing_when_it_opens() {
    for (seed, late) in (0..12).zip((1..=3).cycle()) {
        let mut world = World::new(seed);
        (1..=3).filter(|&host| host != late).for_each(|host| world.start(host));
        world.run(5 * SECOND);
        let holder = world.holder();
        world.start(late);
        world.host(late).is_plugged = false;
        world.run(Duration::from_millis(5000 + seed * 100));
        world.host(late).is_plugged = true;
        world.run(10 * SECOND);
        assert_eq!(world.holder(), holder, "seed {seed}");
    }
}

#[test]
fn an_address_in_use_is_left_alone_through_loss_and_a_stall_and_taken_when_it_is_free() {
    let mut world = World::new(0);
    (world.has_stranger, world.loss) = (true, 0.02);
    (1..=3).for_each(|host| world.start(host));
    world.run(600 * SECOND);
    for (is_plugged, seconds) in [(false, 5), (true, 5)] {
        world.hosts.values_mut().for_each(|host| host.is_plugged = is_plugged);
        world.run(seconds * SECOND);
    }
    assert_eq!(world.additions, 0);
    let now = world.now;
    let problems = world.host(1).node.as_ref().unwrap().status(now).problems;
    let [problem] = &problems[..] else { panic!("{problems:?}") };
    assert!(
        problem.reason == Reason::AddressInUse && problem.message.contains("02:00:00:00:00:63")
    );

    world.has_stranger = false;
    world.run(4 * SECOND);
    let (holder, additions) = (world.holder(), world.additions);
    world.run_with_a_holder(600 * SECOND);
    assert_eq!((world.holder(), world.additions), (holder, additions));
}

#[test]
fn a_switch_that_stalls_moves_nothing() {
    for seed in 0..30 {
        let mut world = World::trio(seed);
        for (is_plugged, time) in
            [(false, Duration::from_millis(100 + seed * 200)), (true, 6 * SECOND)]
        {
            world.hosts.values_mut().for_each(|host| host.is_plugged = is_plugged);
            world.run(time);
        }
        assert_eq!(
            (world.holders().len(), world.additions, world.resets),
            (1, 0, 0),
            "seed {seed}"
        );
    }
}

#[test]
fn the_second_of_two_members_takes_over_and_keeps_the_address() {
    for seed in 0..5 {
        let mut world = World::new(seed);
        (1..=2).for_each(|host| world.start(host));
        world.run(5 * SECOND + TICK * 4 * seed as u32);
        let old = world.holder();
        world.host(old).is_plugged = false;
        world.run(Duration::from_millis(350));
        assert_eq!(world.holder(), 3 - old, "seed {seed}");
        world.run(5 * SECOND);
        world.host(old).is_plugged = true;
        world.run(5 * SECOND);
        assert_eq!(world.holder(), 3 - old, "seed {seed}");
    }
}
