//! Graceful restart for planned restarts alone.

use super::*;

/// A session with a route of each family, which has just been told of a restart.
fn restarting(router: &Open) -> Pair {
    let mut pair = Pair::new(Settings { connect_time: Some(MAX_BACKOFF), ..planned() });
    Family::ALL.into_iter().for_each(|family| pair.announce(family, 1));
    pair.session.mark_synced();
    pair.open(path(), router);
    pair.read();
    pair.session.stop(Farewell::Restart, pair.now);
    pair
}

#[test]
fn only_the_last_connection_offers_the_long_time() {
    let mut pair = restarting(&router());
    let start = pair.now;
    assert_eq!((offered(&pair), pair.read().len()), (Some(1), 0));
    assert_eq!(pair.session.urgent_path(), Some(&path()));

    pair.table.clear();
    pair.open(path(), &router());
    assert_eq!((offered(&pair), pair.now), (Some(30), start));
    assert_eq!(pair.read(), ["KeepAlive", "Update", "EndOfRib", "Update", "EndOfRib"]);
    assert!(!pair.session.is_stopped());

    assert_eq!((pair.wait(), pair.read().len(), pair.table.len()), (READING_TIME, 0, 2));
    assert!(pair.session.is_stopped() && pair.session.poll_timeout().is_none());
    assert_eq!(pair.session.status().last_failure, None);
}

#[test]
fn an_ordinary_reconnection_offers_the_brief_time() {
    let mut pair = Pair::established(planned());
    pair.session.handle_closed(pair.now);
    assert_eq!(pair.session.urgent_path(), None);
    pair.open(path(), &router());
    assert_eq!(offered(&pair), Some(1));
}

#[test]
fn a_router_without_graceful_restart_gets_withdrawals_and_no_more_connections() {
    let mut pair = restarting(&Open { graceful_restart: None, ..router() });
    assert_eq!(pair.read(), ["Update", "Update", "6/4"]);
    assert!(pair.session.is_stopped() && pair.table.is_empty());
}

#[test]
fn a_session_that_is_down_stops_at_once() {
    let mut pair = Pair::established(planned());
    pair.session.handle_closed(pair.now);
    pair.session.stop(Farewell::Restart, pair.now);
    assert!(pair.session.is_stopped());
}

#[test]
fn a_refusal_is_retried_soon_and_is_no_failure() {
    let mut pair = restarting(&router());
    let start = pair.now;
    pair.wait();
    pair.session.handle_connected(pair.now);
    pair.session.handle_closed(pair.now);
    pair.open(path(), &router());
    assert!(pair.now - start < Duration::from_millis(50));
    assert_eq!((offered(&pair), pair.session.status().last_failure), (Some(30), None));
}

#[test]
fn a_router_that_holds_off_is_left_before_it_drops_the_routes() {
    let mut pair = restarting(&router());
    let (start, mut attempts) = (pair.now, 0);
    while !pair.session.is_stopped() {
        pair.wait();
        pair.session.handle_connect_failure(Failure::TurnedAway, pair.now);
        attempts += 1;
    }
    assert!((750..1000).contains(&(pair.now - start).as_millis()) && attempts < 10);
    assert_eq!(pair.failure(), Failure::NotExtended);
}

#[test]
fn a_router_that_stalls_at_any_step_delays_the_exit_by_four_seconds() {
    let steps: [fn(&mut Pair); 3] = [
        |pair| assert_eq!(pair.wait(), Duration::ZERO),
        |pair| {
            pair.wait();
            pair.session.handle_connected(pair.now);
        },
        |pair| {
            pair.open(path(), &router());
            pair.session.poll_transmit(pair.now);
        },
    ];
    for step in steps {
        let mut pair = restarting(&router());
        step(&mut pair);
        assert_eq!((pair.wait(), pair.session.is_stopped()), (Duration::from_secs(4), true));
        assert_eq!(pair.failure(), Failure::NotExtended);
    }
}

#[test]
fn turning_it_off_or_on_resets_no_session() {
    for (old, new, offer) in [(planned(), settings(), None), (settings(), planned(), Some(1))] {
        let mut pair = Pair::established(old);
        pair.session.configure(new, pair.now);
        assert_eq!((pair.session.state(), pair.read().len()), (State::Established, 0));
        pair.session.handle_closed(pair.now);
        pair.open(path(), &router());
        assert_eq!(offered(&pair), offer);
    }
}

#[test]
fn being_held_off_is_forgotten_only_at_the_start() {
    let mut pair = Pair::new(planned());
    pair.session.mark_synced();
    for expected in [None, Some(Failure::TurnedAway)] {
        pair.wait();
        pair.session.handle_connect_failure(Failure::TurnedAway, pair.now);
        pair.open(path(), &router());
        pair.read();
        assert_eq!(pair.session.status().last_failure, expected);
        pair.session.handle_closed(pair.now);
    }
}

#[test]
fn routes_count_as_sent_once_end_of_rib_has_left() {
    let mut pair = Pair::new(planned());
    pair.open(path(), &router());
    pair.read();
    pair.session.mark_synced();
    pair.session.poll_transmit(pair.now);
    assert!(!pair.session.status().routes_sent);
    pair.read();
    assert!(pair.session.status().routes_sent);
}

fn deferred() -> Settings {
    Settings { restart: Restart::Deferred(30), ..settings() }
}

#[test]
fn a_deferred_restart_time_is_offered_only_before_the_restart() {
    let mut pair = Pair::established(deferred());
    assert_eq!(offered(&pair), None);
    pair.session.stop(Farewell::Restart, pair.now);
    // FRR is still tidying up after the last connection.
    pair.wait();
    pair.session.handle_connect_failure(Failure::TurnedAway, pair.now);
    pair.open(path(), &router());
    assert_eq!(offered(&pair), Some(30));
}

#[test]
fn a_change_to_or_from_deferred_reconnects_only_when_the_offer_is_renewed() {
    let mut pair = Pair::established(planned());
    for (settings, time) in [(deferred(), None), (planned(), Some(1))] {
        pair.session.configure(settings, pair.now);
        assert_eq!(pair.session.state(), State::Established);
        pair.session.renew_offer(pair.now);
        assert_eq!((pair.session.state(), pair.read().len()), (State::Idle, 0));
        pair.open(path(), &router());
        pair.read();
        pair.session.renew_offer(pair.now);
        assert_eq!((pair.session.state(), offered(&pair)), (State::Established, time));
    }
}

#[test]
fn no_offer_is_renewed_for_a_router_that_keeps_no_routes_or_for_an_edit() {
    let unable = Open { graceful_restart: None, ..router() };
    for (router, settings) in [(unable, deferred()), (router(), settings())] {
        let mut pair = Pair::new(planned());
        pair.open(path(), &router);
        pair.session.configure(settings, pair.now);
        pair.session.renew_offer(pair.now);
        assert_eq!(pair.session.state(), State::Established);
    }
}
