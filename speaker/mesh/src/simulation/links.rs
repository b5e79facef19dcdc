//! A second link, where the addresses are announced, that fails with its carrier up.

use std::sync::Arc;

use super::network::{ROUTER, SECOND, link, second_address_of};
use super::world::{World, address};

/// Every group is announced on the second link alone.
fn two_links(seed: u64, nodes: usize, groups: usize) -> World {
    let mut world = World::cold(seed, nodes, groups);
    for (index, node) in world.nodes.iter_mut().enumerate() {
        node.links.push(link(SECOND, index, &format!("{}/24", second_address_of(index))));
    }
    let terms = Arc::make_mut(&mut world.api.placement).values_mut();
    terms.for_each(|terms| terms.interfaces = vec![format!("eth{SECOND}")]);
    world.boot()
}

fn ask_from_router(world: &mut World, node: usize) {
    world.tell(node, |election, _| election.handle_client(SECOND, second_address_of(ROUTER)));
}

fn is_dark(world: &World, node: usize) -> bool {
    world.nodes[node].speaker.as_ref().is_some_and(|it| it.election.links().len() == 1)
}

fn is_any_dark(world: &World) -> bool {
    (0..world.nodes.len()).any(|node| is_dark(world, node))
}

#[test]
fn a_node_that_is_not_heard_on_the_link_gives_way_once_and_takes_nothing_until_it_is_mended() {
    for (seed, nodes) in (0..8).flat_map(|seed| [3, 8].map(|nodes| (seed, nodes))) {
        let mut world = two_links(seed, nodes, 6);
        world.run(0.13 * seed as f64);
        let victim = world.cache[&address(0)];
        let held = world.held_by(victim);
        world.lan.second.holes.insert(victim);
        assert!(world.run_until(3.2, |it| it.held_by(victim) == 0).is_some(), "seed {seed}");
        (6..30).for_each(|number| world.set_group(&[number]));
        for is_stalled in [false, true, false] {
            world.lan.second.is_stalled = is_stalled;
            let is_right =
                |it: &World| (0..nodes).all(|node| is_dark(it, node) == (node == victim));
            assert_eq!(world.run_until(6.0, |world| !is_right(world)), None, "seed {seed}");
        }
        assert_eq!(world.held_by(victim), 0);
        world.lan.second.holes.clear();
        assert!(world.run_until(5.0, |world| !is_any_dark(world)).is_some());
        world.run(3.0);
        world.assert_settled();
        assert_eq!(world.moves, held);
    }
}

#[test]
fn a_client_that_either_node_knows_decides_in_a_pair_and_between_isolated_ports() {
    for (nodes, knower) in [(2, 0), (2, 1), (4, 0)] {
        let mut world = two_links(0, nodes, 12);
        world.lan.second.has_isolated_ports = nodes > 2;
        ask_from_router(&mut world, knower);
        assert_eq!(world.run_until(20.0, is_any_dark), None);
        let held = world.held_by(0);
        world.lan.second.holes.insert(0);
        assert!(world.run_until(4.5, |world| world.held_by(0) == 0).is_some(), "{nodes} nodes");
        world.run(10.0);
        world.assert_settled();
        assert_eq!((world.moves, held > 0), (held, true));
    }
}

#[test]
fn all_nodes_behind_one_broken_switch_give_way() {
    let mut world = two_links(0, 12, 24);
    world.lan.second.holes.extend(0..5);
    assert!(world.run_until(4.5, |it| (0..5).all(|node| it.held_by(node) == 0)).is_some());
    assert!((5..12).all(|node| !is_dark(&world, node)));
}

#[test]
fn where_nobody_hears_anybody_nothing_moves_and_little_is_asked() {
    for nodes in [2, 3, 7] {
        let mut world = two_links(0, nodes, 6);
        for (has_isolated_ports, most) in [(false, 11), (true, 10)] {
            world.lan.second.has_isolated_ports = has_isolated_ports;
            assert_eq!(world.run_until(10.0, is_any_dark), None);
            world.lan.second.questions = 0;
            assert_eq!(world.run_until(10.0, is_any_dark), None);
            let questions = world.lan.second.questions;
            assert!((1..=most * nodes).contains(&questions), "{questions} among {nodes}");
        }
    }
}

#[test]
fn loss_and_stalls_of_either_switch_darken_no_link() {
    for (seed, nodes) in [(0, 2), (1, 3), (2, 6)] {
        let mut world = two_links(seed, nodes, 6);
        ask_from_router(&mut world, 0);
        (world.lan.loss, world.lan.jitter) = (0.02, 4);
        for step in 1..=30 {
            (world.lan.second.is_stalled, world.lan.is_stalled) = (true, step % 3 == 0);
            assert_eq!(world.run_until(0.17 * f64::from(step), is_any_dark), None);
            (world.lan.second.is_stalled, world.lan.is_stalled) = (false, false);
            assert_eq!(world.run_until(2.013, is_any_dark), None, "{nodes} nodes, stall {step}");
        }
        assert_eq!(world.moves, 0);
    }
}

#[test]
fn a_link_with_no_address_to_announce_or_no_peer_is_not_checked() {
    for (nodes, groups) in [(3, 0), (1, 3)] {
        let mut world = two_links(0, nodes, groups);
        ask_from_router(&mut world, 0);
        world.run(5.0);
        assert_eq!(world.lan.second.questions, 0);
    }
}
