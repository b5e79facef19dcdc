//! Who holds a group, as the inputs change.

use std::sync::Arc;
use std::time::Duration;

use super::network::{address_of, link};
use super::world::{World, address};
use crate::{Cause, Claim, Fitness, Input, NodeId, Process, Terms};

#[test]
fn a_cold_start_elects_by_rank() {
    for nodes in [1, 2, 3, 9] {
        let world = World::settled(0, nodes, 12);
        for (key, group) in &world.api.groups {
            let first =
                (0..nodes).max_by_key(|&node| group.tie_break(&world.nodes[node].member.name));
            assert_eq!(world.cache.get(key).copied(), first);
        }
        assert_eq!(world.moves, 0);
    }
}

#[test]
fn the_first_to_start_leaves_a_group_to_a_better_speaker_that_is_heard_and_has_no_pod() {
    let mut world = World::cold(0, 2, 12);
    let preferred = Terms { score: 1, ..Terms::default() };
    Arc::make_mut(&mut world.api.placement).insert(world.nodes[1].id, preferred);
    for node in 0..2 {
        world.start(node);
        world.nodes[node].member.process = Process::Absent;
        world.run(0.3);
    }
    world.run(2.0);
    assert_eq!(world.held_by(1), 12);
}

#[test]
fn a_leaving_speaker_hands_over_before_it_exits_and_a_cordon_with_no_hand_over_moves_nothing() {
    let mut world = World::settled(0, 4, 12);
    let node = world.cache[&address(0)];
    world.nodes[node].member.cordoned = true;
    world.run(1.0);
    assert_eq!(world.moves, 0);
    let start = world.now();
    world.stop(node, false);
    assert!(world.now() - start < Duration::from_millis(50));
    world.assert_settled();
}

#[test]
fn a_holder_with_a_stale_cache_is_unseated_once() {
    let mut world = World::settled(0, 3, 1);
    let old = world.cache[&address(0)];
    world.set_hosts(address(0), &[old]);
    world.run(1.0);
    world.nodes[old].is_stale = true;
    world.set_hosts(address(0), &[(old + 1) % 3]);
    world.run(20.0);
    world.assert_settled();
    assert_eq!(world.moves, 1);
}

#[test]
fn a_node_that_returns_with_outdated_inputs_unseats_nobody() {
    for (restarts, is_successor_new) in [(false, false), (true, false), (false, true)] {
        let mut world = World::cold(0, 3, 1);
        world.set_hosts(address(0), &[0]);
        let mut world = world.boot();
        world.nodes[1].is_member = !is_successor_new;
        world.run(0.5);
        world.lan.unplug(0);
        world.nodes[1].is_member = true;
        world.set_hosts(address(0), &[1]);
        world.run(4.0);
        world.api.is_down = true;
        world.lan.heal();
        if restarts {
            world.start(0);
        }
        world.run(10.0);
        world.assert_settled();
        assert_eq!(world.moves, 1, "restarts: {restarts}, new: {is_successor_new}");
    }
}

#[test]
fn a_group_that_gains_or_loses_an_address_stays_where_it_is() {
    for is_freed in [true, false] {
        let mut world = World::settled(0, 3, 2);
        let first = world.cache[&address(0)];
        world.stop(first, false);
        world.start(first);
        let holder = world.cache[&address(0)];
        for round in 0..4 {
            world.set_hosts(address(1), &[[first, 3 - first - holder][round % 2]]);
            world.run(0.5);
        }
        if is_freed {
            world.remove_address(1);
            world.run(0.5);
        }
        for addresses in [&[0, 1][..], &[1, 0], &[0]] {
            world.set_group(addresses);
            assert!(world.run_until(1.0, |world| world.holders(address(0)) != [holder]).is_none());
            assert_eq!(world.holders(address(1)), [holder]);
        }
    }
}

#[test]
fn only_a_preference_a_rebalance_or_failback_takes_an_address_from_a_fit_node() {
    for failback in [false, true] {
        let mut world = World::cold(0, 3, 1);
        world.settings.failback = failback;
        let mut world = world.boot();
        let first = world.cache[&address(0)];
        world.stop(first, false);
        let second = world.cache[&address(0)];
        world.start(first);
        world.run(3.0);
        assert_eq!(world.holders(address(0)), [if failback { first } else { second }]);

        for cordoned in [true, false] {
            world.nodes[first].member.cordoned = cordoned;
            world.run(1.0);
        }
        world.tell(second, |election, now| {
            election.handle_input(Input::Rebalance(address(0), None), now)
        });
        world.run(0.05);
        assert_eq!(world.holders(address(0)), [first]);

        let preferred = Terms { score: 10, ..Terms::default() };
        Arc::make_mut(&mut world.api.placement).insert(world.nodes[second].id, preferred);
        world.run(2.0);
        assert_eq!((world.holders(address(0)), world.moves), (vec![second], 3));
    }
}

#[test]
fn an_address_stays_on_its_subnet_while_any_node_is_there() {
    let mut world = World::cold(0, 6, 8);
    let elsewhere = |node| vec![link(2, node, &format!("198.19.0.{node}/24"))];
    (2..6).for_each(|node| world.nodes[node].links = elsewhere(node));
    let mut world = world.boot();
    assert_eq!(world.held_by(0) + world.held_by(1), 8);
    let links = world.nodes[0].links.clone();
    world.set_links(0, elsewhere(0));
    world.run(0.05);
    assert_eq!(world.held_by(1), 8);
    world.lan.unplug(1);
    world.run(1.0);
    world.set_links(0, links);
    world.run(0.05);
    assert_eq!(world.held_by(0), 8);
}

#[test]
fn a_better_node_that_is_plugged_in_again_gets_its_address_in_one_move_and_with_no_gap() {
    for (seed, is_alone_on_subnet) in (0..4).flat_map(|seed| [(seed, false), (seed, true)]) {
        let mut world = World::cold(seed, 2 + seed as usize, 1);
        world.settings.failback = !is_alone_on_subnet;
        for node in (1..world.nodes.len()).filter(|_| is_alone_on_subnet) {
            world.nodes[node].links = vec![link(1, node, &format!("{}/24", address_of(node)))];
        }
        let mut world = world.boot();
        let best = world.cache[&address(0)];
        world.lan.unplug(best);
        world.run(3.0);
        world.lan.heal();
        for _ in 0..100 {
            let is_held = |world: &World| !world.holders(address(0)).is_empty();
            assert!(world.run_until(0.02, is_held).is_some(), "{}: a gap", world.name);
            world.run(0.04);
        }
        world.assert_settled();
        assert_eq!((world.holders(address(0)), world.moves), (vec![best], 2), "{}", world.name);
    }
}

#[test]
fn speakers_that_all_restart_resume_from_the_statuses_or_else_from_their_own_state() {
    for api_is_down in [false, true] {
        let mut world = World::settled(0, 4, 12);
        world.api.is_down = api_is_down;
        world.lan.unplug(0);
        world.run(1.0);
        let moves = world.moves;
        for node in 0..4 {
            world.kill(node);
            world.nodes[node].saved.retain(|_| api_is_down);
        }
        world.lan.heal();
        for node in 0..4 {
            world.start(node);
            world.run(if api_is_down { 0.2 } else { 2.0 });
        }
        world.run(2.0);
        world.assert_settled();
        assert_eq!(world.moves, moves);
    }
}

#[test]
fn a_new_speaker_waits_for_a_slow_store_only_if_no_peer_informs_it() {
    for is_firewalled in [false, true] {
        let mut world = World::settled(0, 3, 12);
        let has_joined = |world: &World| {
            let speaker = world.nodes[0].speaker.as_ref().unwrap();
            speaker.election.summary(world.now()).has_joined
        };
        world.stop(0, true);
        world.lan.firewalled.extend(is_firewalled.then_some(0));
        let statuses = std::mem::take(&mut world.api.statuses);
        world.start(0);
        world.api.is_down = true;
        world.tell(0, |election, now| election.handle_input(Input::ReadingStore(true), now));
        assert_eq!(world.run_until(0.5, has_joined).is_none(), is_firewalled);
        assert_eq!(world.run_until(5.0, has_joined).is_none(), is_firewalled);

        (world.api.statuses, world.api.is_down) = (statuses, false);
        world.read_api(0);
        world.tell(0, |election, now| election.handle_input(Input::ReadingStore(false), now));
        world.run(1.5);
        world.assert_settled();
        assert_eq!(world.moves, 0);
    }
}

#[test]
fn a_sole_speaker_soon_takes_what_the_store_gives_to_a_deleted_node() {
    let mut world = World::cold(0, 1, 1);
    world.start(0);
    world.tell(0, |election, now| election.handle_input(Input::ReadingStore(true), now));
    world.run(0.5);
    let first = Claim::succeed(None, NodeId::of("deleted"), Cause::Elected, true);
    let stored = Input::Claim(address(0), Claim { term: 5, ..first });
    for input in [stored, Input::ReadingStore(false)] {
        world.tell(0, |election, now| election.handle_input(input, now));
    }
    world.run(2.5);
    world.assert_settled();
}

#[test]
fn an_unable_holder_gives_way_only_to_a_fit_node_and_an_unfit_one_to_none() {
    let mut world = World::settled(0, 3, 12);
    let set = |world: &mut World, node, fitness| {
        world.tell(node, |election, now| election.handle_input(Input::Fitness(fitness), now));
        world.run(5.0);
        world.assert_settled();
    };
    (0..3).for_each(|node| set(&mut world, node, Fitness::Unfit));
    set(&mut world, 0, Fitness::Unable);
    let held = world.held_by(0);
    assert!(held > 0 && world.moves == 0);
    let before = world.held_by(1);
    set(&mut world, 1, Fitness::Fit);
    assert_eq!((world.held_by(1), world.moves), (before + held, held));
    set(&mut world, 0, Fitness::Fit);
    assert_eq!(world.moves, held, "it takes nothing back");
}

#[test]
fn a_draining_holder_is_not_unseated_until_it_lets_go() {
    let mut world = World::settled(0, 3, 1);
    let old = world.cache[&address(0)];
    world.nodes[old].is_stale = true;
    world.set_hosts(address(0), &[(old + 1) % 3]);
    world.api.groups.get_mut(&address(0)).unwrap().draining = [world.nodes[old].id].into();
    world.run(20.0);
    assert_eq!(world.holders(address(0)), [old]);
    world.nodes[old].is_stale = false;
    world.run(0.5);
    world.assert_settled();
}

#[test]
fn a_draining_node_leaves_a_vacancy_to_one_that_is_not() {
    for (draining, ready) in [(1, 2), (2, 1)] {
        let mut world = World::settled(0, 3, 1);
        let old = world.cache[&address(0)];
        let [draining, ready] = [draining, ready].map(|step| (old + step) % 3);
        world.set_hosts(address(0), &[draining, ready]);
        world.api.groups.get_mut(&address(0)).unwrap().draining = [world.nodes[draining].id].into();
        world.run(1.5);
        assert_eq!(world.holders(address(0)), [ready]);
        world.lan.unplug(ready);
        world.run(1.5);
        assert!(world.holders(address(0)).contains(&draining), "it waits for no dead node");
    }
}
