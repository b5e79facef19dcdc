//! How groups spread over the nodes, and the moves that break nothing.

use std::sync::Arc;
use std::time::Duration;

use rand::RngExt;

use super::invariants::Subject;
use super::network::mac_of;
use super::world::{SETTINGS, TICK, World, address};
use crate::{Input, Process, Terms};

/// The groups come once the speakers run. Hand-over works between all nodes.
fn filled(seed: u64, nodes: usize, groups: usize) -> World {
    let mut world = World::cold(seed, nodes, 0);
    world.nodes.iter_mut().for_each(|node| node.has_hand_over = true);
    let mut world = world.boot();
    world.run(2.0);
    (0..groups).for_each(|number| world.set_group(&[number]));
    world.run(1.0);
    world.assert_settled();
    world.invariants.are_checked = true;
    world
}

/// The same, after node 0 has been away for a reboot. It is just back, and holds nothing.
fn rebooted(seed: u64, nodes: usize, groups: usize) -> World {
    let mut world = filled(seed, nodes, groups);
    reboot(&mut world, 0);
    world.moves = 0;
    world
}

fn reboot(world: &mut World, node: usize) {
    world.excuse(Subject::Node(node));
    world.stop(node, false);
    world.run(1.0);
    world.start(node);
    world.note_change();
}

fn loads(world: &World) -> Vec<usize> {
    (0..world.nodes.len()).map(|node| world.held_by(node)).collect()
}

#[track_caller]
fn assert_even(loads: &[usize]) {
    assert!(loads.iter().max().unwrap() - loads.iter().min().unwrap() <= 1, "{loads:?}");
}

fn add_udp(world: &mut World, has_udp: impl Fn(usize) -> bool) {
    let groups = world.api.groups.values_mut().enumerate();
    groups.for_each(|(number, group)| group.is_movable = !has_udp(number));
}

fn first_by_hash(world: &World, number: usize, nodes: impl Iterator<Item = usize>) -> usize {
    let group = &world.api.groups[&address(number)];
    nodes.max_by_key(|&node| group.tie_break(&world.nodes[node].member.name)).unwrap()
}

#[test]
fn new_groups_spread_evenly_with_no_move_whether_they_come_singly_or_at_once() {
    for (seed, nodes) in (0..4).flat_map(|seed| [2, 3, 7].map(|nodes| (seed, nodes))) {
        let mut world = filled(seed, nodes, 40);
        assert_even(&loads(&world));
        for number in 40..50 {
            world.set_group(&[number]);
            world.run(0.2);
            assert_even(&loads(&world));
        }
        world.assert_settled();
        assert_eq!((world.moves, world.double_claims()), (0, 0));
    }
}

#[test]
fn a_single_address_goes_by_the_hash_at_first_and_at_a_failover() {
    for seed in 0..8 {
        let mut world = filled(seed, 4, 1);
        let first = first_by_hash(&world, 0, 0..4);
        assert_eq!(world.holders(address(0)), [first]);
        reboot(&mut world, first);
        world.run(70.0);
        let second = first_by_hash(&world, 0, (0..4).filter(|&node| node != first));
        assert_eq!((world.holders(address(0)), world.moves), (vec![second], 1));
    }
}

#[test]
fn groups_that_were_there_before_the_speakers_go_by_the_hash_however_those_start() {
    for pause in [0.0, 0.4, 0.8] {
        let mut world = World::cold(0, 3, 30);
        for node in 0..3 {
            world.start(node);
            world.run(pause);
        }
        world.run(10.0);
        for number in 0..30 {
            assert_eq!(world.holders(address(number)), [first_by_hash(&world, number, 0..3)]);
        }
    }
}

#[test]
fn a_failover_is_even_and_as_fast_with_no_hand_over() {
    for (seed, nodes) in (0..4).flat_map(|seed| [3, 4, 9, 30].map(|nodes| (seed, nodes))) {
        let mut world = filled(seed, nodes, 120);
        world.invariants.are_checked = false;
        add_udp(&mut world, |_| true);
        let held = world.held_by(0);
        world.lan.unplug(0);
        let outage = world.run_until(1.0, |world| world.held_by(0) == 0).unwrap();
        assert!(outage <= SETTINGS.failure_timeout + TICK * 6, "{outage:?}");
        world.run(1.0);
        assert_even(&loads(&world)[1..]);
        assert_eq!((world.moves, world.double_claims()), (held, 0));
    }
}

#[test]
fn speakers_that_count_different_loads_or_miss_an_offer_make_no_double_claim() {
    for (seed, nodes) in (0..12).flat_map(|seed| [3, 5, 8].map(|nodes| (seed, nodes))) {
        let mut world = filled(seed, nodes, 60);
        world.invariants.are_checked = false;
        // Node 1 still counts groups that are gone, and does not know the new ones.
        world.nodes[1].is_stale = true;
        let gone = (0..60).filter(|&number| world.cache[&address(number)] == 2);
        Vec::from_iter(gone).into_iter().for_each(|number| world.remove_address(number));
        (60..70).for_each(|number| world.set_group(&[number]));
        world.run(1.0);
        (world.lan.loss, world.lan.jitter) = (0.02, 2);
        world.lan.unplug(0);
        world.run(1.5);
        assert_eq!((world.held_by(0), world.double_claims()), (0, 0), "seed {seed}, {nodes} nodes");
    }
}

#[test]
fn a_node_that_returns_gets_its_share_after_a_minute_a_few_groups_at_a_time() {
    for (nodes, groups) in [(2, 2), (3, 60), (5, 23), (12, 100)] {
        let mut world = rebooted(0, nodes, groups);
        world.run(59.0);
        assert_eq!(world.moves, 0);
        for _ in 0..40 {
            let moves = world.moves;
            let has_gap =
                |world: &World| world.api.groups.keys().any(|&it| world.holders(it).is_empty());
            assert_eq!(world.run_until(0.5, has_gap), None);
            assert!(world.moves - moves <= 4, "{} at once", world.moves - moves);
        }
        assert_even(&loads(&world));
        world.run(130.0);
        world.assert_settled();
        assert_eq!(world.moves, world.held_by(0), "{nodes} nodes");
    }
}

#[test]
fn a_group_with_udp_stays_and_the_others_make_up_for_it() {
    let mut world = rebooted(0, 3, 30);
    let before = world.cache.clone();
    // All of node 1's, so only node 2 can give.
    add_udp(&mut world, |number| before[&address(number)] == 1);
    world.run(100.0);
    assert_eq!(loads(&world), [7, 15, 8]);
}

#[test]
fn nothing_moves_to_or_from_a_node_with_no_hand_over_and_it_holds_up_no_other() {
    for is_one_sided in [false, true] {
        let mut world = rebooted(0, 4, 24);
        world.nodes[1].has_hand_over = false;
        reboot(&mut world, 1);
        for node in [0, 2, 3] {
            let input = Input::HandOver(world.nodes[1].id, is_one_sided);
            world.tell(node, |election, now| election.handle_input(input, now));
        }
        world.run(110.0);
        assert_eq!(loads(&world), [8, 0, 8, 8], "one-sided: {is_one_sided}");
    }
}

#[test]
fn a_preference_outranks_evenness_and_a_preferred_node_gets_its_groups_back() {
    let mut world = filled(0, 4, 0);
    for node in 0..2 {
        let preferred = Terms { score: 1, ..Terms::default() };
        Arc::make_mut(&mut world.api.placement).insert(world.nodes[node].id, preferred);
    }
    (0..12).for_each(|number| world.set_group(&[number]));
    world.run(70.0);
    assert_eq!((loads(&world), world.moves), (vec![6, 6, 0, 0], 0));
    world.excuse(Subject::Everything);
    (0..2).for_each(|node| world.stop(node, false));
    world.run(1.0);
    assert_eq!(loads(&world), [0, 0, 6, 6]);
    (0..2).for_each(|node| world.start(node));
    world.run(80.0);
    assert_eq!(loads(&world), [6, 6, 0, 0]);
}

#[test]
fn groups_with_different_hosts_come_to_rest_where_no_move_would_be_more_even() {
    for seed in 0..12 {
        let mut world = filled(seed, 6, 40);
        world.excuse(Subject::Everything);
        for number in 0..40 {
            let mut pick = || world.lan.rng.random_range(0..6);
            let hosts = [pick(), pick(), pick() / 2];
            world.set_hosts(address(number), &hosts);
        }
        world.run(1.0);
        reboot(&mut world, 0);
        world.run(100.0);
        world.assert_even();
        let moves = world.moves;
        world.run(130.0);
        assert_eq!(world.moves, moves, "seed {seed}");
    }
}

#[test]
fn a_host_whose_pod_comes_and_goes_gets_nothing() {
    let mut world = rebooted(0, 3, 12);
    for round in 0..8 {
        let hosts = &[0, 1, 2][round % 2..];
        (0..12).for_each(|number| world.set_hosts(address(number), hosts));
        world.run(25.0);
    }
    assert_eq!(world.moves, 0);
}

#[test]
fn nothing_moves_while_a_node_flaps_or_speakers_are_rolled_out() {
    let mut world = rebooted(0, 4, 24);
    for _ in 0..4 {
        world.run(45.0);
        world.lan.unplug(0);
        world.run(1.0);
        world.lan.heal();
    }
    for node in 0..4 {
        world.run(40.0);
        world.stop(node, true);
        world.run(5.0);
        world.start(node);
    }
    world.run(55.0);
    assert_eq!(world.moves, 0);
    world.run(20.0);
    assert_eq!(loads(&world), [6; 4]);
    for node in 0..4 {
        world.stop(node, true);
        world.start(node);
        world.run(70.0);
    }
    assert_eq!(world.moves, 6);
}

#[test]
fn nothing_moves_with_no_gateway_in_reach_an_unheard_speaker_or_one_of_the_first_release() {
    let faults: [fn(&mut World); 3] = [
        |world| world.lan.sides.extend((0..4).map(|node| (node, 1))),
        |world| {
            world.lan.firewalled.insert(3);
            world.nodes[3].member.process = Process::Ready;
        },
        |world| world.nodes[3].is_old = true,
    ];
    for (index, fault) in faults.into_iter().enumerate() {
        let mut world = rebooted(0, 4, 24);
        fault(&mut world);
        world.run(150.0);
        assert!(world.nodes[0].speaker.as_ref().unwrap().held.is_empty(), "fault {index}");
    }
}

#[test]
fn a_cordon_moves_what_it_can_without_harm_and_evenly() {
    let mut world = filled(0, 4, 24);
    let held = Vec::from_iter((0..24).filter(|&number| world.cache[&address(number)] == 0));
    add_udp(&mut world, |number| held[..2].contains(&number));
    world.nodes[1].has_hand_over = false;
    world.start(1);
    world.run(4.0);
    world.nodes[0].member.cordoned = true;
    world.run(1.2);
    assert_eq!(loads(&world), [2, 6, 8, 8]);

    // No other candidate is left, and a cordoned one takes nothing.
    (2..4).for_each(|node| world.nodes[node].member.cordoned = true);
    world.run(100.0);
    assert_eq!(world.moves, 4);
    (0..4).for_each(|node| world.nodes[node].member.cordoned = false);
    world.run(55.0);
    assert_eq!(world.moves, 4);
    world.run(20.0);
    assert_eq!(loads(&world), [6; 4]);
}

#[test]
fn a_node_that_is_not_ready_is_given_nothing() {
    let mut world = filled(0, 3, 12);
    world.nodes[1].member.ready = false;
    world.run(1.0);
    world.nodes[0].member.cordoned = true;
    world.run(100.0);
    assert_eq!(loads(&world), [0, 4, 8]);
}

#[test]
fn a_node_that_has_not_seen_its_own_cordon_end_plays_no_ping_pong() {
    let mut world = filled(0, 3, 12);
    world.nodes[0].member.cordoned = true;
    world.run(2.0);
    (world.nodes[0].is_stale, world.nodes[0].member.cordoned) = (true, false);
    world.run(200.0);
    assert_eq!((loads(&world), world.moves), (vec![0, 6, 6], 4));
}

#[test]
fn under_failback_the_hash_decides_and_a_cordon_moves_a_group_once() {
    let mut world = World::cold(0, 4, 24);
    world.settings.failback = true;
    world.nodes.iter_mut().for_each(|node| node.has_hand_over = true);
    let mut world = world.boot();
    world.run(100.0);
    assert_eq!(world.moves, 0);
    let held = world.held_by(0);
    world.nodes[0].member.cordoned = true;
    world.run(100.0);
    assert_eq!(world.moves, held);
    for number in 0..24 {
        assert_eq!(world.cache[&address(number)], first_by_hash(&world, number, 1..4));
    }
}

#[test]
fn a_rebalance_moves_a_group_with_udp_to_the_node_named_or_else_towards_evenness() {
    let mut world = rebooted(0, 3, 30);
    world.invariants.are_checked = false;
    add_udp(&mut world, |_| true);
    world.run(3.0);
    let ask = |world: &mut World, number, named: Option<usize>| {
        let input = Input::Rebalance(address(number), named.map(|node| world.nodes[node].id));
        world
            .tell(world.cache[&address(number)], |election, now| election.handle_input(input, now));
        world.run(0.05);
    };
    for _ in 0..2 {
        (0..30).for_each(|number| ask(&mut world, number, None));
        assert_eq!(loads(&world), [10; 3]);
    }
    let other = (world.cache[&address(0)] + 1) % 3;
    ask(&mut world, 0, Some(other));
    assert_eq!(world.holders(address(0)), [other]);
    ask(&mut world, 0, Some(other));
    assert_eq!(world.holders(address(0)), [other], "a late request for the same move");
}

#[test]
fn two_nodes_that_fail_together_cost_no_more_than_one_place_in_the_queue() {
    for (seed, nodes) in (0..6).flat_map(|seed| [4, 9, 30].map(|nodes| (seed, nodes))) {
        let mut world = filled(seed, nodes, 120);
        world.invariants.are_checked = false;
        (0..2).for_each(|node| world.lan.unplug(node));
        let limit = (SETTINGS.failure_timeout * 2 + TICK * 6).as_secs_f64();
        let outage = world.run_until(limit, |world| world.held_by(0) + world.held_by(1) == 0);
        assert!(outage.is_some() && world.double_claims() == 0, "seed {seed}, {nodes} nodes");
    }
}

#[test]
fn a_holder_does_not_defend_a_group_against_the_node_that_it_offers_it_to() {
    let mut world = filled(0, 2, 2);
    world.nodes[0].member.cordoned = true;
    let is_successor = |world: &World| {
        let election = &world.nodes[0].speaker.as_ref().unwrap().election;
        election.may_be_successor(mac_of(1), world.now())
    };
    world.run_until(5.0, |world| world.held_by(0) == 0).unwrap();
    assert!(is_successor(&world));
    assert!(world.run_until(1.0, |world| !is_successor(world)) > Some(Duration::ZERO));
}
