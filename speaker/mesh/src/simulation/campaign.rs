//! Random faults, on top of each other. `SEEDS=0..10000` chooses the runs.

use std::ops::Range;

use rand::RngExt;

use super::invariants::Subject;
use super::network::ROUTER;
use super::world::{World, address};
use crate::Knock;

const ADDRESSES: usize = 6;

fn seeds() -> Range<u64> {
    let text = std::env::var("SEEDS").unwrap_or("0..300".into());
    let (first, end) = text.split_once("..").expect("SEEDS is FIRST..END");
    first.parse().unwrap()..end.parse().unwrap()
}

#[test]
fn no_fault_moves_an_address_needlessly_or_for_ever_and_one_holder_remains() {
    let failed = Vec::from_iter(
        seeds().filter(|&seed| std::panic::catch_unwind(|| campaign(seed)).is_err()),
    );
    assert_eq!(failed, []);
}

fn campaign(seed: u64) {
    let nodes = 2 + seed as usize % 7;
    let mut world = World::cold(seed, nodes, ADDRESSES);
    let mut chance = |probability| world.lan.rng.random_bool(probability);
    // Half of the runs have only the gentler faults, which leave more holders with no excuse.
    let (is_rough, is_mixed, shares) = (chance(0.5), chance(0.2), chance(0.3));
    (
        world.settings.failback,
        world.lan.has_gateway,
        world.lan.blocks_ping,
        world.lan.has_proxy_arp,
    ) = (is_rough && chance(0.2), !is_rough || chance(0.7), chance(0.2), chance(0.3));
    world.lan.has_proxy_arp &= world.lan.has_gateway;
    world.nodes.iter_mut().step_by(2).for_each(|node| node.is_old = is_mixed);
    let has_hand_over = world.lan.rng.random_bool(0.7);
    for node in &mut world.nodes {
        node.has_hand_over = has_hand_over && world.lan.rng.random_bool(0.9);
    }
    if shares {
        world.share_an_address();
    }
    let mut world = world.boot();
    world.invariants.are_checked = true;
    let (lan, failback) = (&world.lan, world.settings.failback);
    let shape = (is_rough, is_mixed, failback, lan.has_gateway, lan.blocks_ping, lan.has_proxy_arp);
    world.trace(format_args!("world (rough, mixed, failback, gateway, no ping, proxy): {shape:?}"));
    let mut inputs_differed = false;
    for step in 0..14 {
        world.note_change();
        disturb(&mut world, is_rough);
        if has_hand_over {
            edit(&mut world);
        }
        inputs_differed |= world.nodes.iter().any(|node| node.is_stale);
        // The last faults stay for long enough to show a fight.
        let pause =
            if step == 13 { 6.0 } else { world.lan.rng.random_range(0.0..1.0_f64).powi(2) * 2.0 };
        run(&mut world, pause, is_rough);
    }
    world.note_change();
    heal(&mut world);
    run(&mut world, 7.0, is_rough);
    world.assert_settled();
    // The wait for evenness is long, so only some runs have it.
    if has_hand_over && !is_mixed && !failback && seed.is_multiple_of(3) {
        world.run(70.0);
        world.assert_settled();
        world.assert_even();
    }
    let moves = world.moves;
    world.run(1.0);
    let speakers = || world.nodes.iter().flat_map(|node| &node.speaker);
    let coordinators = speakers().filter(|it| it.election.summary(world.now()).is_coordinator);
    assert_eq!((world.moves, coordinators.count()), (moves, 1), "seed {seed}");
    assert!(speakers().all(|speaker| speaker.stands_in.is_empty()), "seed {seed}");
    let mut claims = speakers().flat_map(|speaker| speaker.held.values());
    assert!(claims.all(|claim| claim.provisional == 0), "seed {seed}: a claim is not firm");
    for (key, group) in world.api.groups.iter().filter(|_| failback && !inputs_differed) {
        let allowed = group.allowed(&world.api.placement).map(|(id, _)| world.index_of[&id]);
        let best = allowed.max_by_key(|&node| group.tie_break(&world.nodes[node].member.name));
        assert_eq!(world.cache.get(key).copied(), best, "seed {seed}: no failback of {key}");
    }
}

/// Runs, and excuses the nodes that a fault bears on meanwhile.
fn run(world: &mut World, seconds: f64, is_rough: bool) {
    for _ in 0..=(seconds * 10.0) as usize {
        let is_split = world.is_split();
        let (lan, api) = (&world.lan, &world.api);
        // With no gateway, nothing tells which side of a fault matters.
        let is_blind = is_rough && !lan.has_gateway && (is_split || !lan.deaf.is_empty());
        // Claims have no path at all to some node.
        let is_mute = (!lan.firewalled.is_empty() || world.nodes.iter().any(|it| !it.is_member))
            && (api.is_down || world.nodes.iter().any(|node| node.is_stale));
        let has_no_rule = world.settings.failback || is_blind || is_mute;
        let mut subjects = Vec::from_iter(has_no_rule.then_some(Subject::Everything));
        let lossy = world.lan.link_loss.keys().flat_map(|&(from, to)| [from, to]);
        subjects.extend(lossy.chain(world.lan.firewalled.iter().copied()).map(Subject::Node));
        for (index, node) in world.nodes.iter().enumerate() {
            // It takes a running speaker to undo what the far side of a partition did.
            let is_running =
                node.speaker.as_ref().is_some_and(|it| it.election.summary(world.now()).has_joined);
            let is_defenceless = is_split && (!is_running || node.is_frozen);
            let is_lost =
                world.lan.side(index) != 0 || world.lan.deaf.contains(&index) || !node.is_member;
            let is_halted = node.supervisor != Knock::Answered;
            subjects.extend(
                (is_lost || is_defenceless || is_halted || node.has_left)
                    .then_some(Subject::Node(index)),
            );
        }
        subjects.into_iter().for_each(|subject| world.excuse(subject));
        world.run(seconds.min(0.1));
    }
}

fn disturb(world: &mut World, is_rough: bool) {
    let [node, other] = [(); 2].map(|()| world.lan.rng.random_range(0..world.nodes.len()));
    let [first, second] = [(); 2].map(|()| world.lan.rng.random_range(0..ADDRESSES));
    let kind = world.lan.rng.random_range(0..if is_rough { 24 } else { 16 });
    world.trace(format_args!(
        "fault {kind} on nodes {node}, {other} and addresses {first}, {second}"
    ));
    if world.is_split() && matches!(kind, 4 | 5 | 8..=10) {
        world.excuse(Subject::Node(node));
    }
    match kind {
        0 => world.lan.unplug(node),
        1 | 2 => {
            // With no gateway to probe, only a peer's return shows that a partition is over.
            let most = world.nodes.len() - usize::from(!world.lan.has_gateway);
            world.lan.sides.extend((0..=node.min(other)).take(most).map(|node| (node, 1)));
        }
        3 => world.lan.sides.clear(),
        4 if is_rough && first < 2 => world.halt(node, [Knock::Refused, Knock::Hung][first]),
        4 => world.kill(node),
        5 => world.stop(node, true),
        6 | 7 => {
            world.excuse(Subject::Node(node));
            world.stop(node, false);
        }
        8 | 9 => world.start(node),
        10 => world.nodes[node].is_frozen ^= true,
        11 => {
            world.lan.is_stalled = true;
            let seconds = world.lan.rng.random_range(0.0..1.0);
            run(world, seconds, is_rough);
            world.lan.is_stalled = false;
        }
        12 => world.set_group(&[first]),
        13 => reuse_address(world, first, second),
        14 => (world.lan.loss, world.lan.jitter) = (0.01, 2),
        15 => heal(world),
        16 => world.nodes[node].is_stale ^= true,
        17 => world.lan.firewalled.extend([node]),
        18 => world.api.is_down ^= true,
        19 => world.lan.link_loss.extend([((node, other), 1.0)]),
        20 => {
            let (to, share) = ([other, ROUTER][first % 2], world.lan.rng.random_range(0.0..0.5));
            world.lan.link_loss.insert((node, to), share);
        }
        21 => world.lan.deaf.extend([node]),
        22 => world.nodes[node].is_member = false,
        _ if first == second => world.set_group(&[first]),
        _ => {
            world.invariants.merged.extend([first, second].map(address));
            world.set_group(&[first, second]);
            world.set_hosts(address(first), &[node, other]);
        }
    }
}

/// What an operator may do meanwhile: a cordon or its end, or a change of a Service's ports.
fn edit(world: &mut World) {
    let node = world.lan.rng.random_range(0..world.nodes.len());
    let key = address(world.lan.rng.random_range(0..ADDRESSES));
    match (world.lan.rng.random_range(0..8), world.api.groups.get_mut(&key)) {
        (0 | 1, _) if !world.settings.failback => {
            world.nodes[node].member.cordoned ^= true;
            let is_cordoned = world.nodes[node].member.cordoned;
            world.trace(format_args!("node {node} is cordoned: {is_cordoned}"));
        }
        (2, Some(group)) => group.is_movable ^= true,
        _ => {}
    }
}

/// A Service is deleted, and another gains its address.
fn reuse_address(world: &mut World, kept: usize, reused: usize) {
    if kept != reused {
        world.invariants.merged.insert(address(reused));
        // A node that is out of touch passes the address's new term on to its former group.
        let former = world.api.groups.values().filter(|it| it.addresses.contains(&address(reused)));
        world.invariants.unseen.extend(former.flat_map(|it| &it.addresses));
        world.remove_address(reused);
        world.api.statuses.remove(&address(reused));
        run(world, 0.3, false);
        world.set_group(&[kept, reused]);
    }
}

fn heal(world: &mut World) {
    world.lan.heal();
    world.api.is_down = false;
    for index in 0..world.nodes.len() {
        let node = &mut world.nodes[index];
        (node.is_frozen, node.is_stale, node.is_member) = (false, false, true);
        node.supervisor = Knock::Answered;
        if node.speaker.is_none() {
            world.start(index);
        }
    }
}
