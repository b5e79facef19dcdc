//! Nodes whose kernels outlive their processes, and what the speakers report of the dead.

use std::time::Duration;

use super::world::{World, address};
use crate::{Knock, Process};

/// How many speakers that reach the API report a node as dead.
fn reporters(world: &World, node: usize) -> usize {
    let heard = (0..world.nodes.len()).filter(|&it| world.lan.serves(it));
    let speakers = heard.flat_map(|it| &world.nodes[it].speaker);
    speakers.filter(|it| it.dead.contains(&world.nodes[node].member.name)).count()
}

fn reports_any(world: &World) -> bool {
    world.nodes.iter().flat_map(|node| &node.speaker).any(|speaker| !speaker.dead.is_empty())
}

#[test]
fn only_its_neighbours_report_a_dead_node_from_a_second_of_silence_until_it_is_heard() {
    for (nodes, watchers) in [(2, 1), (3, 2), (40, 4)] {
        let mut world = World::settled(0, nodes, 0);
        world.lan.unplug(0);
        let delay = world.run_until(1.05, |world| reporters(world, 0) > 0).unwrap();
        assert!(delay > Duration::from_millis(850), "{delay:?}");
        world.run(0.15);
        assert_eq!(world.run_until(5.0, |world| reporters(world, 0) != watchers), None);
        assert_eq!(world.nodes[0].speaker.as_ref().unwrap().dead, []);
        world.lan.heal();
        assert!(world.run_until(0.15, |world| !reports_any(world)).is_some());
        assert_eq!(world.run_until(5.0, reports_any), None);
    }
}

#[test]
fn a_node_whose_speaker_left_is_reported_only_once_it_fails() {
    for is_unplugged in [false, true] {
        let mut world = World::settled(0, 5, 0);
        world.stop(0, false);
        assert_eq!(world.run_until(if is_unplugged { 60.0 } else { 5.0 }, reports_any), None);
        if is_unplugged {
            world.lan.unplug(0)
        } else {
            world.halt(0, Knock::Refused)
        }
        assert!(world.run_until(1.7, |world| reporters(world, 0) == 4).is_some());
        (world.nodes[0].supervisor, world.lan.sides) = (Knock::Answered, Default::default());
        assert!(world.run_until(2.5, |world| !reports_any(world)).is_some());
    }
}

#[test]
fn nodes_that_never_had_a_speaker_are_reported_however_many_they_are() {
    let mut world = World::cold(0, 40, 0);
    world.nodes.iter_mut().skip(3).for_each(|node| node.member.process = Process::Absent);
    (0..3).for_each(|node| world.start(node));
    (world.lan.loss, world.lan.jitter) = (0.02, 4);
    assert_eq!(world.run_until(60.0, reports_any), None);
    world.lan.heal();
    let before = world.packets;
    world.run(1.0);
    assert!(world.packets - before < 3 * 25 + 2 * 37 + 10, "{}", world.packets - before);
    for node in (3..40).step_by(4) {
        world.lan.unplug(node);
        assert!(world.run_until(1.5, |world| reporters(world, node) == 2).is_some(), "{node}");
        world.lan.heal();
        assert!(world.run_until(1.1, |world| !reports_any(world)).is_some(), "{node}");
    }
}

#[test]
fn a_stall_reports_nobody_and_a_node_that_dies_in_it_is_reported_after_the_recovery() {
    let mut world = World::settled(0, 3, 0);
    for dies in [false, true] {
        world.lan.is_stalled = true;
        assert_eq!(world.run_until(5.0, reports_any), None);
        world.lan.heal();
        if dies {
            world.lan.unplug(0);
        }
        assert_eq!(world.run_until(2.0, reports_any), None);
        assert_eq!(world.run_until(2.0, |world| reporters(world, 0) == 2).is_some(), dies);
    }
}

#[test]
fn a_node_on_which_nothing_runs_is_down_for_all_although_its_kernel_answers() {
    for (how, seconds) in [(Knock::Refused, 1.6), (Knock::Hung, 3.6)] {
        for (seed, nodes) in [(0, 2), (1, 3), (2, 3), (3, 12)] {
            let mut world = World::cold(seed, nodes, 24);
            world.lan.blocks_ping = seed == 2;
            let mut world = world.boot();
            let victim = world.cache[&address(0)];
            let held = world.held_by(victim);
            world.halt(victim, how);
            let is_replaced = |it: &World| it.held_by(victim) == 0 && reporters(it, victim) > 0;
            assert!(world.run_until(seconds, is_replaced).is_some(), "{how:?}, seed {seed}");
            world.run(0.5);
            let judged = |world: &World| {
                Vec::from_iter(world.nodes.iter().flat_map(|it| &it.speaker).map(|it| it.judged))
            };
            let before = judged(&world);
            assert_eq!(world.run_until(30.0, |world| !is_replaced(world)), None);
            assert_eq!(judged(&world), before, "{how:?}, seed {seed}");
            world.start(victim);
            world.run(3.0);
            world.assert_settled();
            assert_eq!((world.moves, reports_any(&world)), (held, false));
        }
    }
}

#[test]
fn a_halted_node_is_replaced_beside_speakers_of_the_first_release() {
    for new in 1..4 {
        let mut world = World::cold(0, 4, 12);
        (0..4).for_each(|node| world.nodes[node].is_old = node != new);
        let mut world = world.boot();
        let held = world.held_by(0);
        world.halt(0, Knock::Refused);
        assert!(world.run_until(3.0, |world| world.held_by(0) == 0).is_some());
        world.run(10.0);
        world.assert_settled();
        assert_eq!((world.moves, held > 0), (held, true));
    }
}

#[test]
fn a_speaker_or_a_supervisor_that_is_away_alone_moves_and_reports_nothing() {
    let faults: [fn(&mut World); 7] = [
        |world| world.kill(0),
        |world| world.stop(0, true),
        |world| world.nodes[0].is_frozen = true,
        |world| world.nodes[0].supervisor = Knock::Refused,
        // A closed port, and later a restart of the supervisor.
        |world| {
            world.lan.firewalled.insert(0);
            world.run(20.0);
            world.nodes[0].supervisor = Knock::Refused;
        },
        // A firewall that rejects knocks, and later an upgrade.
        |world| {
            world.nodes[0].supervisor = Knock::Refused;
            world.run(62.0);
            world.stop(0, true);
        },
        // One that rejects everything, on all nodes at once.
        |world| {
            world.lan.firewalled.extend(0..3);
            world.nodes.iter_mut().for_each(|node| node.supervisor = Knock::Refused);
        },
    ];
    for (number, fault) in faults.into_iter().enumerate() {
        let mut world = World::settled(0, 3, 12);
        fault(&mut world);
        assert_eq!((world.run_until(20.0, reports_any), world.moves), (None, 0), "fault {number}");
    }
}
