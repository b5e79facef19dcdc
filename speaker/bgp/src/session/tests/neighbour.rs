//! A router that restarts, another daemon on the node, and edits that need no reset.

use super::*;

#[test]
fn a_session_that_keeps_no_routes_still_asks_a_restarting_router_to_wait() {
    let pair = Pair::established(settings());
    let offer = pair.offer.as_ref().unwrap();
    assert_eq!(offer.graceful_restart.map(|it| it.time), Some(0));
    assert!(!pair.session.status().graceful_restart);
    let mut bytes = BytesMut::new();
    offer.write(&mut bytes);
    assert!(bytes.ends_with(&[64, 2, 0x80, 0]), "it lists a family");
}

/// The pauses between the attempts in the first 200 s after the router has closed the connection.
fn pauses_after_a_close(router: &Open) -> Vec<(Duration, Duration)> {
    let mut pair = Pair::new(Settings { hold_time: HoldTime::AtLeast(9), ..settings() });
    pair.open(path(), router);
    pair.now += MAX_BACKOFF;
    let closed = pair.now;
    pair.session.handle_closed(closed);
    let mut pauses = Vec::new();
    while pair.now < closed + Duration::from_secs(200) {
        let pause = pair.wait();
        pauses.push((pair.now - closed, pause));
        pair.session.handle_connect_failure(Failure::Refused(179), pair.now);
    }
    pauses
}

#[test]
fn a_router_is_dialled_often_for_as_long_as_its_restart_may_take() {
    let is_short = |pause: Duration| pause <= Duration::from_millis(500);
    let pauses = pauses_after_a_close(&router());
    assert!(pauses.iter().all(|&(since, pause)| since.as_secs() >= 120 || is_short(pause)));
    assert!(pauses.last().unwrap().1 > Duration::from_secs(7));
    assert!(!is_short(pauses_after_a_close(&Open { graceful_restart: None, ..router() })[3].1));
}

#[test]
fn a_router_that_is_back_has_the_routes_at_once_and_end_of_rib_when_the_other_nodes_are_there() {
    let mut pair = Pair::established(Settings { dual_stack: false, ..settings() });
    pair.announce(Family::Ipv4, 1);
    pair.now += MAX_BACKOFF;
    pair.session.handle_closed(pair.now);
    let graceful_restart = Some(GracefulRestart { restarted: true, time: 120 });
    pair.open(path(), &Open { graceful_restart, ..router() });
    assert_eq!(pair.read(), ["KeepAlive", "Update"]);
    assert_eq!((pair.wait(), pair.read()), (GATHERING_TIME, vec!["EndOfRib".to_owned()]));
}

#[test]
fn a_router_that_refuses_a_connection_while_it_starts_is_still_dialled_often() {
    let mut pair = Pair::established(Settings { connect_time: Some(MAX_BACKOFF), ..settings() });
    pair.now += MAX_BACKOFF;
    pair.session.handle_closed(pair.now);
    let closed = pair.now;
    for _ in 0..10 {
        pair.connect(path());
        pair.send(3, &[6, 5]);
    }
    assert!(pair.now - closed <= 10 * EAGER_PAUSE);
}

#[test]
fn a_router_that_turns_connections_away_while_it_starts_has_not_refused_the_hold_time() {
    let mut pair = Pair::established(Settings { hold_time: HoldTime::AtLeast(9), ..settings() });
    pair.now += MAX_BACKOFF;
    for _ in 0..20 {
        pair.session.handle_closed(pair.now);
        pair.connect(path());
        assert_eq!(pair.hear_offer().hold_time, 9);
    }
}

#[test]
fn a_rival_keeps_its_addresses_and_no_path_is_shown_for_bfd() {
    let mut pair = Pair::established(settings());
    pair.session.handle_closed(pair.now);
    pair.wait();
    pair.session.handle_connect_failure(Failure::Rival(path().addresses()), pair.now);
    assert_eq!(pair.session.status().path, None);
    assert!(pair.session.yields_to(path().addresses()));
    assert!(!pair.session.yields_to(Path { local: [192, 0, 2, 99].into(), ..path() }.addresses()));
}

#[test]
fn an_edit_of_the_keepalive_time_applies_at_once_and_its_hold_time_at_the_next_connection() {
    let timers = |hold_time, keepalive: Option<u64>| Settings {
        hold_time,
        keepalive_time: keepalive.map(Duration::from_secs),
        ..planned()
    };
    for (old, new, pace, hold) in [
        (timers(HoldTime::AtLeast(9), None), timers(HoldTime::Implied(60), Some(20)), 3, 60),
        (timers(HoldTime::Implied(30), Some(10)), timers(HoldTime::Implied(6), Some(2)), 2, 6),
        (timers(HoldTime::Implied(27), Some(9)), timers(HoldTime::AtLeast(9), None), 3, 9),
        (timers(HoldTime::Exactly(30), Some(10)), timers(HoldTime::Exactly(30), Some(4)), 4, 30),
    ] {
        let mut pair = Pair::established(old);
        pair.session.configure(new, pair.now);
        assert!(pair.wait() <= Duration::from_secs(pace));
        assert_eq!(pair.read(), ["KeepAlive"]);
        assert_eq!((pair.wait().as_secs(), pair.session.state()), (pace, State::Established));
        pair.session.handle_closed(pair.now);
        pair.connect(path());
        assert_eq!(pair.hear_offer().hold_time, hold);
    }
}
