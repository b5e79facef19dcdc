//! The brief restart time of a session that always restarts gracefully.

use super::*;

/// A session that has just closed its first connection.
fn on_trial() -> Pair {
    let mut pair = Pair::new(graceful());
    pair.announce(Family::Ipv4, 1);
    pair.session.mark_synced();
    pair.open(path(), &router());
    pair.read();
    let status = pair.session.status();
    assert_eq!((offered(&pair), status.provisional, status.routes_sent), (Some(120), true, false));
    assert_eq!((pair.wait(), pair.read().len()), (READING_TIME, 0));
    assert_eq!(pair.session.urgent_path(), Some(&path()));
    pair
}

fn passed() -> Pair {
    let mut pair = on_trial();
    pair.open(path(), &router());
    pair.read();
    pair
}

/// Takes the connection that offers the long time, until the session closes it.
fn take_extension(pair: &mut Pair) {
    assert_eq!(pair.read().len(), 0);
    pair.open(path(), &router());
    assert_eq!(offered(pair), Some(120));
    assert_eq!(pair.read(), ["KeepAlive", "Update", "EndOfRib", "EndOfRib"]);
    assert_eq!(pair.wait(), READING_TIME);
}

fn rotated() -> Settings {
    Settings { password: Some(Password(b"new".into())), ..graceful() }
}

#[test]
fn a_crash_gets_the_brief_time_and_a_restart_the_long_one() {
    let mut pair = passed();
    let status = pair.session.status();
    assert_eq!((offered(&pair), status.provisional, status.routes_sent), (Some(3), false, true));
    assert_eq!((status.held_off, status.last_failure), (false, None));
    pair.session.stop(Farewell::Restart, pair.now);
    take_extension(&mut pair);
    assert!(pair.read().is_empty() && pair.session.is_stopped());
    assert_eq!(pair.session.status().last_failure, None);
}

#[test]
fn a_router_that_refuses_or_stalls_keeps_the_long_time_and_gets_no_extension() {
    let steps: [fn(&mut Pair); 3] = [
        |_| {},
        |pair| pair.session.handle_connected(pair.now),
        |pair| pair.session.handle_connect_failure(Failure::TurnedAway, pair.now),
    ];
    for step in steps {
        let mut pair = on_trial();
        let start = pair.now;
        while !pair.session.status().held_off {
            if pair.session.state() == State::Connect {
                step(&mut pair);
            }
            pair.wait();
        }
        assert_eq!(pair.now - start, Duration::from_secs(2));
        pair.open(path(), &router());
        pair.read();
        let status = pair.session.status();
        assert_eq!((offered(&pair), status.routes_sent), (Some(120), true));
        assert_eq!(status.last_failure, None);
        pair.session.stop(Farewell::Restart, pair.now);
        assert!(pair.read().is_empty() && pair.session.is_stopped());
    }
}

#[test]
fn there_is_no_trial_with_nothing_to_gain() {
    let brief = Settings { restart: Restart::Always(2), ..settings() };
    let abrupt = Open { graceful_restart: None, ..router() };
    for (settings, router) in [(brief, router()), (graceful(), abrupt)] {
        let mut pair = Pair::new(settings);
        pair.session.mark_synced();
        pair.open(path(), &router);
        pair.read();
        assert!(pair.session.status().routes_sent);
        assert_eq!((pair.wait(), pair.read()), (Duration::from_secs(10), vec!["KeepAlive".into()]));
    }
}

#[test]
fn a_stop_during_the_trial_is_final() {
    for farewell in [Farewell::Restart, Farewell::Shutdown] {
        let mut pair = on_trial();
        pair.session.stop(farewell, pair.now);
        assert!(pair.session.is_stopped() && pair.session.poll_timeout().is_none());
    }
}

#[test]
fn an_edit_waits_for_the_long_time_to_be_offered_under_the_old_settings() {
    let mut pair = passed();
    pair.session.configure(Settings { local_as: 7, ..graceful() }, pair.now);
    pair.session.configure(rotated(), pair.now);
    assert_eq!(pair.session.settings(), &graceful());
    take_extension(&mut pair);
    assert_eq!((pair.read().len(), pair.session.settings()), (0, &rotated()));
    pair.open(path(), &router());
    assert_eq!(offered(&pair), Some(3));
}

#[test]
fn an_edit_applies_even_if_the_router_takes_the_old_settings_no_more() {
    let mut pair = passed();
    pair.session.configure(rotated(), pair.now);
    pair.wait();
    pair.wait();
    assert_eq!((pair.session.settings(), pair.session.is_stopped()), (&rotated(), false));
}

#[test]
fn a_stop_overtakes_an_edit() {
    let mut pair = passed();
    pair.session.configure(rotated(), pair.now);
    pair.session.stop(Farewell::Restart, pair.now);
    take_extension(&mut pair);
    assert!(pair.session.is_stopped());

    let mut pair = passed();
    pair.session.configure(rotated(), pair.now);
    pair.open(path(), &router());
    pair.read();
    pair.session.stop(Farewell::Shutdown, pair.now);
    assert_eq!(pair.read(), ["Update", "6/2"]);
    assert!(pair.session.is_stopped() && pair.session.poll_timeout().is_none());
}
