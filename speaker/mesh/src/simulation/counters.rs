//! No number in a claim, from a peer or from the store, keeps an address from failing over.

use super::world::{DATE, TICK, World, address};
use crate::packet::{Features, Message, Packet};
use crate::{Claim, Input};

#[test]
fn a_claim_of_any_term_can_be_outbid() {
    for term in [(1 << 48) - 2, (1 << 48) - 1, 1 << 48, i64::MAX as u64, u64::MAX] {
        for is_stored in [false, true] {
            let mut world = World::settled(0, 4, 1);
            world.name = format!("term {term}");
            plant(&mut world, is_stored, |claim| Claim { term, ..claim });
            fail_over(&mut world);
            fail_over(&mut world);
            world.lan.heal();
            world.run(5.0);
            world.assert_settled();
        }
    }
}

#[test]
fn a_claim_at_the_ceiling_is_outbid_by_speakers_that_start_later() {
    // The clocks differ, so at first only some speakers take the claims that are ahead.
    for ahead in [0, 300_000] {
        let mut world = World::settled(0, 4, 1);
        let date = DATE + TICK * world.tick as u32;
        let term = (1 << 48) + date.as_micros() as u64 + ahead;
        plant(&mut world, false, |claim| Claim { term, ..claim });
        for index in 0..4 {
            world.stop(index, true);
            world.start(index);
            world.run(3.0);
        }
        fail_over(&mut world);
        assert_eq!(world.api.statuses[&address(0)].term, term + 1);
    }
}

#[test]
fn a_claim_with_the_greatest_count_can_be_outbid_with_no_witness() {
    let (low, high) = (crate::NodeId(1), crate::NodeId(2));
    let first = Claim::succeed(None, high, crate::Cause::Elected, true);
    let planted = Claim { provisional: u32::MAX, ..first };
    let successor = Claim::succeed(Some(planted), low, crate::Cause::NodeDown, false);
    assert!(successor > planted && !successor.is_firm(), "{successor:?}");
}

/// Gives every speaker an altered copy of the holder's claim.
fn plant(world: &mut World, is_stored: bool, alter: impl Fn(Claim) -> Claim) {
    let claim = alter(world.api.statuses[&address(0)]);
    for index in 0..world.nodes.len() {
        let sender = world.nodes[(index + 1) % world.nodes.len()].id;
        let message = Message::Claims(vec![(address(0), claim)]);
        let packet = Packet { message, features: Features::ALL, is_isolated: false };
        world.tell(index, |election, now| match is_stored {
            true => election.handle_input(Input::Claim(address(0), claim), now),
            false => election.handle_packet(sender, packet, now),
        });
    }
    world.run(1.0);
    world.assert_settled();
}

#[track_caller]
fn fail_over(world: &mut World) {
    world.lan.unplug(world.cache[&address(0)]);
    world.run(1.0);
    world.assert_settled();
}
