//! The hold time that gives way to the router.

use super::*;

fn default() -> Settings {
    Settings { hold_time: HoldTime::AtLeast(9), ..planned() }
}

fn slow_router() -> Open {
    Open { hold_time: 180, ..router() }
}

/// Connects until a router with a minimum accepts, and returns each hold time that it was offered.
fn haggle(pair: &mut Pair, minimum: u16, refusal: Option<[u8; 2]>) -> Vec<u16> {
    let mut offers = Vec::new();
    while pair.session.state() != State::Established && offers.len() < 30 {
        pair.connect(path());
        offers.push(pair.hear_offer().hold_time);
        match refusal {
            _ if offers.last() >= Some(&minimum) => pair.accept(&slow_router()),
            Some(code) => pair.send(3, &code),
            None => pair.session.handle_closed(pair.now),
        }
    }
    offers
}

#[test]
fn a_refusal_by_name_is_answered_at_once() {
    for (minimum, offers, agreed) in
        [(9, &[9][..], 9), (30, &[9, 90], 90), (120, &[9, 90, u16::MAX], 180)]
    {
        let mut pair = Pair::new(default());
        let start = pair.now;
        assert_eq!(haggle(&mut pair, minimum, Some([2, 6])), offers);
        assert!(pair.now - start <= 2 * MIN_BACKOFF);
        let status = pair.session.status();
        assert_eq!(status.hold_time, Some(agreed));
        assert_eq!(Some(&status.proposed_hold_time), offers.last());
    }
}

#[test]
fn a_router_that_names_no_cause_gets_a_longer_time_too() {
    for refusal in [None, Some([2, 0]), Some([6, 0]), Some([6, 5])] {
        let mut pair = Pair::new(default());
        let start = pair.now;
        assert_eq!(haggle(&mut pair, 30, refusal), [9, 9, 9, 90]);
        assert!(pair.now - start < Duration::from_secs(5));
        assert_eq!(pair.session.status().proposed_hold_time, 90);
        assert_eq!(haggle(&mut Pair::new(default()), 120, refusal).last(), Some(&u16::MAX));
    }
}

#[test]
fn a_refusal_after_the_routers_keepalive_counts() {
    let mut pair = Pair::established(default());
    pair.send(3, &[2, 6]);
    assert_eq!(haggle(&mut pair, 30, None), [90]);
}

#[test]
fn a_router_with_another_objection_never_changes_the_time() {
    for attempts in 1..40 {
        let (mut unlisted, mut wrong_as) = (Pair::new(default()), Pair::new(default()));
        for _ in 0..attempts {
            unlisted.connect(path());
            unlisted.session.handle_closed(unlisted.now);
            wrong_as.connect(path());
            wrong_as.hear_offer();
            wrong_as.send(3, &[2, 2]);
        }
        assert_eq!([unlisted, wrong_as].map(|mut pair| haggle(&mut pair, 0, None)), [[9], [9]]);
    }
}

#[test]
fn a_delayed_open_goes_as_soon_as_the_routers_comes() {
    let mut pair = Pair::new(default());
    pair.connect(path());
    pair.session.handle_closed(pair.now);
    pair.connect(path());
    assert_eq!(pair.read().len(), 0);
    pair.accept(&router());
    assert_eq!(pair.read(), ["Open", "KeepAlive"]);
    assert_eq!(pair.session.state(), State::Established);
}

#[test]
fn a_time_that_was_set_is_never_changed() {
    for refusal in [None, Some([2, 6])] {
        let mut pair = Pair::new(Settings { hold_time: HoldTime::Exactly(9), ..planned() });
        assert_eq!(haggle(&mut pair, 30, refusal), [9; 30]);
        assert_eq!(pair.session.acknowledgement_limit(), None);
    }
}

#[test]
fn the_longer_time_lasts_through_failures_and_a_restart_but_not_to_another_router() {
    let learnt = || {
        let mut pair = Pair::new(default());
        haggle(&mut pair, 30, Some([2, 6]));
        pair
    };
    let next_offers = |change: fn(&mut Session, Instant)| {
        let mut pair = learnt();
        change(&mut pair.session, pair.now);
        haggle(&mut pair, 0, None)
    };
    assert_eq!(next_offers(Session::handle_closed), [90]);
    assert_eq!(next_offers(|session, now| session.stop(Farewell::Restart, now)), [90]);
    assert_eq!(
        next_offers(|it, now| it.configure(Settings { local_as: 7, ..default() }, now)),
        [90]
    );
    assert_eq!(next_offers(|it, now| it.configure(Settings { port: 7, ..default() }, now)), [9]);
}

#[test]
fn a_minimum_that_came_after_the_session_is_met_before_a_restart() {
    let mut pair = Pair::established(default());
    let start = pair.now;
    pair.session.stop(Farewell::Restart, pair.now);
    assert_eq!((haggle(&mut pair, 30, Some([2, 6])), offered(&pair)), (vec![9, 90], Some(30)));
    assert!(pair.now - start < Duration::from_millis(50));
}

#[test]
fn keepalives_go_every_second_and_a_slow_router_is_borne() {
    let mut pair = Pair::new(default());
    haggle(&mut pair, 0, None);
    pair.read();
    assert_eq!(pair.session.acknowledgement_limit(), Some(Duration::from_secs(9)));
    for _ in 1..90 {
        assert_eq!((pair.wait(), pair.read()), (Duration::from_secs(1), vec!["KeepAlive".into()]));
    }
    pair.wait();
    assert_eq!((pair.read(), pair.failure()), (vec!["4/0".into()], Failure::Silent(90)));
}
