//! Nodes that fail, and networks that mislead.

use std::time::Duration;

use super::network::{ROUTER, mac_of};
use super::world::{SETTINGS, TICK, World, address};

const SEEDS: std::ops::Range<u64> = 0..4;

/// Whether a client with an empty cache is pointed to `holder` for all that it holds.
fn is_stood_in_for(world: &World, holder: usize) -> bool {
    assert_ne!(world.held_by(holder), 0);
    world.cache.iter().filter(|(_, node)| **node == holder).all(|(address, _)| {
        let speakers = world.nodes.iter().flat_map(|node| &node.speaker);
        let macs = Vec::from_iter(speakers.filter_map(|speaker| speaker.stands_in.get(address)));
        !macs.is_empty() && macs.into_iter().all(|&mac| mac == mac_of(holder))
    })
}

fn fail_over(world: &mut World, seconds: f64) -> usize {
    let victim = world.cache[&address(0)];
    world.lan.unplug(victim);
    let outage = world.run_until(seconds, |world| world.held_by(victim) == 0);
    assert!(outage.is_some(), "{} with {} nodes", world.name, world.nodes.len());
    victim
}

#[test]
fn detection_time_and_traffic_per_node_stay_flat_up_to_200_nodes() {
    for nodes in [5, 30, 200] {
        let mut world = World::settled(1, nodes, 10);
        let (before, held) = (world.packets, world.held_by(world.cache[&address(0)]));
        world.run(1.0);
        assert!(
            (world.packets - before) / nodes <= 45,
            "{nodes} nodes: {}",
            world.packets - before
        );
        fail_over(&mut world, SETTINGS.failure_timeout.as_secs_f64() + 0.03);
        world.run(0.4);
        world.assert_settled();
        assert_eq!(world.moves, held);
    }
}

#[test]
fn a_failed_node_loses_its_addresses_once_whatever_else_answers_for_it() {
    for (seed, nodes) in (0..16).flat_map(|seed| [2, 3, 7].map(|nodes| (seed, nodes))) {
        let mut world = World::cold(seed, nodes, 12);
        (world.lan.blocks_ping, world.lan.has_proxy_arp) = (seed & 1 != 0, seed & 2 != 0);
        world.nodes[0].is_old = seed & 4 != 0;
        world.share_an_address();
        let mut world = world.boot();
        world.api.is_down = seed & 8 != 0;
        let held = world.held_by(world.cache[&address(0)]);
        let victim = fail_over(&mut world, 0.35);
        world.run(3.0);
        world.lan.heal();
        if seed % 3 == 0 && !world.nodes[victim].is_old {
            world.start(victim);
        }
        world.run(3.0);
        world.assert_settled();
        assert_eq!(world.moves, held);
    }
}

#[test]
fn a_sole_survivor_with_no_gateway_does_not_take_its_own_echo_for_a_peer_s() {
    for (nodes, api_is_down) in [(2, false), (2, true), (3, true)] {
        let mut world = World::cold(0, nodes, 8);
        world.lan.has_gateway = false;
        world.share_an_address();
        let mut world = world.boot();
        world.api.is_down = api_is_down;
        (1..nodes).for_each(|node| world.lan.unplug(node));
        world.run(if api_is_down { 3.5 } else { 1.5 });
        world.assert_settled();
        world.run(3.0);
        let moves = world.moves;
        world.lan.heal();
        world.run(4.0);
        world.assert_settled();
        assert!(world.moves == moves || api_is_down);
    }
}

#[test]
fn loss_jitter_and_stalls_of_the_switch_move_nothing() {
    for (seed, nodes) in [(0, 2), (1, 3), (2, 6)] {
        let mut world = World::settled(seed, nodes, 6);
        (world.lan.loss, world.lan.jitter) = (0.02, 4);
        for stall in (1..=24).map(|step| f64::from(step) * 0.02).chain([1.0, 5.0]) {
            world.lan.is_stalled = true;
            world.run(stall);
            world.lan.is_stalled = false;
            world.run(1.013);
        }
        world.assert_settled();
        assert_eq!(world.moves, 0, "{nodes} nodes");
    }
}

#[test]
fn a_pause_of_the_speakers_just_after_they_ask_the_gateway_is_no_outage() {
    for (offset, pause) in (0..10).flat_map(|ticks| [0.11, 0.16, 0.4].map(|it| (ticks, it))) {
        let mut world = World::settled(0, 3, 1);
        let holder = world.cache[&address(0)];
        // Its silence starts the rounds in which the others ask.
        world.nodes[holder].is_frozen = true;
        world.run(0.23 + TICK.as_secs_f64() * f64::from(offset));
        world.nodes.iter_mut().for_each(|node| node.is_frozen = true);
        world.run(pause);
        world.nodes.iter_mut().for_each(|node| node.is_frozen = false);
        world.run(0.5);
        fail_over(&mut world, 0.35);
        let successor = world.nodes[world.cache[&address(0)]].speaker.as_ref().unwrap();
        assert_eq!(successor.held[&address(0)].provisional, 0, "{pause} s at tick {offset}");
    }
}

#[test]
fn a_speaker_that_is_restarted_killed_or_frozen_is_stood_in_for() {
    for (nodes, blocks_ping) in [(2, false), (6, false), (3, true)] {
        let mut world = World::cold(0, nodes, 60);
        world.lan.blocks_ping = blocks_ping;
        let mut world = world.boot();
        for node in 0..nodes {
            world.stop(node, true);
            assert!(is_stood_in_for(&world, node));
            world.run(1.0);
            world.start(node);
            assert!(world.run_until(2.0, |world| !is_stood_in_for(world, node)).is_some());
            world.run(1.5);
        }
        world.kill(0);
        world.run(0.35);
        assert!(is_stood_in_for(&world, 0));
        world.start(0);
        world.run(1.0);
        world.nodes[0].is_frozen = true;
        world.run(10.0);
        assert!(is_stood_in_for(&world, 0));
        world.nodes[0].is_frozen = false;
        world.run(1.0);
        world.assert_settled();
        assert_eq!(world.moves, 0);
    }
}

#[test]
fn a_hold_ends_when_the_kernel_dies_the_speaker_stays_away_or_nobody_can_stand_in() {
    let mut world = World::settled(0, 5, 40);
    (0..3).for_each(|node| world.stop(node, true));
    world.lan.unplug(0);
    assert!(world.run_until(0.35, |world| world.held_by(0) == 0).is_some());
    let (&unheeded, _) = world.cache.iter().find(|(_, node)| **node == 2).unwrap();
    (3..5)
        .for_each(|node| world.tell(node, |election, _| election.handle_failed_stand_in(unheeded)));
    assert!(world.run_until(0.1, |world| world.cache[&unheeded] != 2).is_some());
    let held_for = world.run_until(40.0, |world| world.held_by(1) + world.held_by(2) == 0).unwrap();
    assert!(held_for.abs_diff(SETTINGS.hold_time) < Duration::from_millis(1500), "{held_for:?}");
    world.assert_settled();
}

#[test]
fn a_group_that_few_nodes_may_hold_has_a_stand_in_that_can_take_it() {
    for other in 1..8 {
        let mut world = World::cold(0, 8, 1);
        world.set_hosts(address(0), &[0]);
        let mut world = world.boot();
        world.set_hosts(address(0), &[0, other]);
        world.run(0.5);
        world.stop(0, true);
        for node in 1..8 {
            if world.nodes[node].speaker.as_ref().is_some_and(|it| !it.stands_in.is_empty()) {
                world.tell(node, |election, _| election.handle_failed_stand_in(address(0)));
            }
        }
        world.run(0.1);
        assert_eq!(world.cache[&address(0)], other);
    }
}

#[test]
fn a_holder_that_hears_nobody_gives_way_and_takes_nothing_back() {
    for (seed, nodes) in SEEDS.flat_map(|seed| [2, 3, 7].map(|nodes| (seed, nodes))) {
        let mut world = World::settled(seed, nodes, 12);
        let victim = world.cache[&address(0)];
        let held = world.held_by(victim);
        world.lan.deaf.insert(victim);
        assert!(world.run_until(0.7, |world| world.held_by(victim) == 0).is_some());
        world.run(5.0);
        world.lan.heal();
        world.run(4.0);
        world.assert_settled();
        assert_eq!(world.moves, held);
    }
}

#[test]
fn no_shape_of_one_way_loss_among_three_moves_an_address_twice() {
    let paths = [(0, 1), (1, 0), (0, 2), (2, 0), (1, 2), (2, 1)];
    for shape in 1..1 << paths.len() {
        let mut world = World::settled(shape, 3, 6);
        let lost = paths.iter().zip(0..).filter(|(_, bit)| shape >> bit & 1 == 1);
        world.lan.link_loss.extend(lost.map(|(&path, _)| (path, 1.0)));
        let mut holders = Vec::from_iter(world.cache.values().map(|&node| vec![node]));
        for step in 0..1200 {
            if step == 800 {
                world.assert_settled();
                world.lan.heal();
            }
            world.run(0.01);
            holders.iter_mut().zip(world.cache.values()).for_each(|(list, &node)| list.push(node));
        }
        holders.iter_mut().for_each(Vec::dedup);
        assert!(holders.iter().all(|list| list.len() <= 2), "shape {shape:06b}: {holders:?}");
        world.assert_settled();
    }
}

#[test]
fn nodes_that_have_judged_each_other_down_do_not_pass_an_address_round_the_ring() {
    for (are_ready, gateway_answers) in [(true, true), (false, true), (true, false)] {
        let mut world = World::settled(0, 3, 6);
        world.nodes.iter_mut().for_each(|node| node.member.ready = are_ready);
        let ring = [(0, 1), (1, 2), (2, 0)];
        world.lan.link_loss.extend(ring.iter().flat_map(|&(a, b)| [((a, b), 1.0), ((b, a), 1.0)]));
        world.run(2.0);
        ring.iter().for_each(|path| world.lan.link_loss.extend([(*path, 0.0)]));
        if !gateway_answers {
            world.lan.link_loss.extend((0..3).map(|node| ((ROUTER, node), 1.0)));
            world.stop(0, false);
            world.start(0);
        }
        world.run(4.0);
        let moves = world.moves;
        world.run(15.0);
        assert_eq!(world.moves, moves, "ready: {are_ready}, gateway: {gateway_answers}");
    }
}

#[test]
fn two_nodes_that_cannot_reach_each_other_never_fight() {
    for nodes in [2, 3, 6] {
        let mut world = World::settled(0, nodes, 12);
        world.lan.link_loss.extend([((0, 1), 1.0), ((1, 0), 1.0)]);
        world.run(if nodes == 2 { 700.0 } else { 10.0 });
        world.assert_settled();
        assert_eq!(world.moves, if nodes == 2 { 12 } else { 0 });
        world.lan.unplug(0);
        world.nodes[0].member.ready = false;
        world.run(1.0);
        world.assert_settled();
    }
}

#[test]
fn a_node_whose_gateway_returns_before_its_peers_judges_nobody() {
    for nodes in [2, 3, 7] {
        let mut world = World::settled(0, nodes, 12);
        let victim = fail_over(&mut world, 0.35);
        world.run(68.0);
        world.api.is_down = true;
        let moves = world.moves;
        world.lan.heal();
        world
            .lan
            .link_loss
            .extend((0..nodes).flat_map(|peer| [((victim, peer), 1.0), ((peer, victim), 1.0)]));
        world.run(1.5);
        world.lan.heal();
        world.run(3.0);
        world.assert_settled();
        assert_eq!(world.moves, moves, "{nodes} nodes");
    }
}

#[test]
fn the_gateway_s_side_of_a_partition_keeps_everything_whatever_the_far_side_does() {
    for (seed, cut_off) in SEEDS.flat_map(|seed| [2, 5].map(|cut_off| (seed, cut_off))) {
        let mut world = World::settled(seed, 7, 20);
        world.lan.sides.extend((0..cut_off).map(|node| (node, 1)));
        world.run(4.0);
        world.assert_settled();
        let moves = world.moves;
        for node in [0, 1, 0] {
            world.stop(node, false);
            world.nodes[node].saved = world.nodes[1 - node]
                .speaker
                .iter()
                .flat_map(|it| it.election.snapshot())
                .collect();
            world.start(node);
            world.run(1.5);
        }
        world.start(6);
        world.run(1.5);
        world.lan.heal();
        world.run(4.0);
        world.assert_settled();
        assert_eq!(world.moves, moves, "seed {seed}, {cut_off} cut off");
    }
}

#[test]
fn a_far_side_whose_default_route_is_withdrawn_takes_nothing_for_good() {
    let mut world = World::settled(0, 5, 20);
    let set_routes = |world: &mut World, has_gateway| {
        world.lan.has_gateway = has_gateway;
        (0..3).for_each(|node| world.set_links(node, world.nodes[node].links.clone()));
    };
    world.lan.sides.extend((0..3).map(|node| (node, 1)));
    set_routes(&mut world, false);
    world.run(4.0);
    world.stop(0, false);
    // Past the far side's last announcement, which would otherwise cross the heal.
    world.run(4.5);
    let moves = world.moves;
    world.lan.heal();
    set_routes(&mut world, true);
    world.run(4.0);
    world.assert_settled();
    assert_eq!(world.moves, moves);
}

#[test]
fn a_node_that_hears_only_a_gateway_on_another_link_takes_nothing_for_good() {
    for (nodes, seconds) in [(3, 1.0), (3, 10.0), (6, 4.0)] {
        let mut world = World::cold(0, nodes, 12);
        world.lan.has_uplinks = true;
        world.share_an_address();
        let mut world = world.boot();
        let held = world.held_by(world.cache[&address(0)]);
        fail_over(&mut world, 0.35);
        world.run(seconds);
        world.lan.heal();
        world.run(4.0);
        world.assert_settled();
        assert_eq!(world.moves, held, "{nodes} nodes, {seconds} s");
    }
}

#[test]
fn a_router_that_was_away_during_a_move_is_told_of_it() {
    let mut world = World::settled(0, 3, 6);
    world.lan.sides.extend((0..3).map(|node| (node, 1)));
    world.stop(world.cache[&address(0)], false);
    world.run(10.0);
    world.lan.heal();
    world.run(1.5);
    world.assert_settled();
}

#[test]
fn behind_a_firewall_the_api_carries_the_claims() {
    let mut world = World::settled(0, 3, 12);
    world.lan.firewalled.extend(0..3);
    world.start(1);
    world.run(35.0);
    let mut speakers = world.nodes.iter().flat_map(|node| &node.speaker);
    assert!(speakers.all(|speaker| speaker.election.summary(world.now()).unheard.len() == 2));
    assert_eq!(world.moves, 0);
    fail_over(&mut world, 3.0);
    world.run(3.0);
    world.assert_settled();
    let moves = world.moves;
    world.lan.sides.clear();
    world.run(6.0);
    world.assert_settled();
    assert_eq!(world.moves, moves);
}

#[test]
fn a_far_side_s_claim_that_comes_back_to_its_restarted_maker_moves_nothing() {
    for seed in 0..16 {
        let mut world = World::settled(seed, 5, 1);
        let holder = world.cache[&address(0)];
        let far = [1, 2].map(|it| (holder + it) % 5);
        world.lan.sides.extend(far.map(|node| (node, 1)));
        world.run(2.0);
        let (maker, other): (Vec<_>, Vec<_>) =
            far.into_iter().partition(|&node| world.nodes[node].holds(address(0)));
        world.nodes[other[0]].is_frozen = true;
        world.stop(maker[0], true);
        world.lan.heal();
        world.start(maker[0]);
        world.run(4.0);
        // The holder is not the first to learn of the claim.
        world.lan.link_loss.insert((other[0], holder), 1.0);
        world.nodes[other[0]].is_frozen = false;
        world.run(0.2);
        world.lan.heal();
        world.run(3.0);
        world.assert_settled();
        assert_eq!(world.moves, 0, "seed {seed}");
    }
}
