//! A session against a model router, on virtual time.

mod hold_time;
mod neighbour;
mod planned_restart;
mod trial;

use std::collections::BTreeMap;
use std::net::Ipv4Addr;
use std::sync::Arc;

use netgauze_bgp_pkt::BgpMessage;
use proptest::prelude::*;

use super::*;
use crate::packet::tests::{Table, decode, host, learn, message};
use crate::{Attributes, Password, PeerAs, READING_TIME, Restart, Router, Settings};

struct Pair {
    session: Session,
    now: Instant,
    table: Table,
    /// What the session said in its latest OPEN.
    offer: Option<Open>,
}

impl Pair {
    fn new(settings: Settings) -> Self {
        let now = Instant::now();
        Self { session: Session::new(settings, 1, now), now, table: Table::new(), offer: None }
    }

    fn established(settings: Settings) -> Self {
        let mut pair = Self::new(settings);
        pair.session.mark_synced();
        pair.open(path(), &router());
        pair.read();
        pair
    }

    /// Jumps to the next deadline, and returns how far that was.
    fn wait(&mut self) -> Duration {
        let before = std::mem::replace(&mut self.now, self.session.poll_timeout().unwrap());
        self.session.handle_timeout(self.now);
        self.now - before
    }

    fn open(&mut self, path: Path, open: &Open) {
        self.connect(path);
        self.hear_offer();
        self.accept(open);
    }

    fn connect(&mut self, path: Path) {
        self.wait();
        self.session.handle_path(path);
        self.session.handle_connected(self.now);
    }

    fn hear_offer(&mut self) -> &Open {
        if self.session.output.is_empty() {
            self.wait();
        }
        let Ok(Some((Message::Open(offer), _))) = Message::parse(&self.session.output) else {
            panic!("no OPEN");
        };
        self.read();
        self.offer.insert(offer)
    }

    fn accept(&mut self, open: &Open) {
        let mut bytes = BytesMut::new();
        open.write(&mut bytes);
        packet::write_keepalive(&mut bytes);
        bytes.chunks(1).for_each(|byte| self.session.handle_bytes(byte, self.now));
    }

    fn send(&mut self, kind: u8, body: &[u8]) {
        self.session.handle_bytes(&message(kind, body), self.now);
    }

    /// Takes all that the session has to say, and names each message.
    fn read(&mut self) -> Vec<String> {
        let mut bytes = Vec::new();
        while let waiting @ [_, ..] = self.session.poll_transmit(self.now) {
            let count = waiting.len();
            bytes.extend_from_slice(waiting);
            self.session.handle_sent(count);
        }
        let name = |message: &BgpMessage| match message {
            BgpMessage::Update(update) if update.end_of_rib().is_some() => "EndOfRib".to_owned(),
            BgpMessage::Notification(_) => {
                let at =
                    bytes.windows(17).rposition(|w| w[..16] == [0xff; 16] && w[16] == 0).unwrap();
                format!("{}/{}", bytes[at + 19], bytes[at + 20])
            }
            other => format!("{:?}", other.get_type()),
        };
        let messages = decode(&bytes, true);
        messages.iter().for_each(|message| learn(&mut self.table, message));
        messages.iter().map(name).collect()
    }

    fn announce(&mut self, family: Family, index: u32) {
        self.session.apply((host(family, index), Some(Arc::default())));
    }

    fn failure(&self) -> Failure {
        self.session.status().last_failure.unwrap()
    }
}

/// The restart time in the latest OPEN, if it asks for its routes to be kept.
fn offered(pair: &Pair) -> Option<u16> {
    pair.offer.as_ref().unwrap().graceful_restart.map(|offer| offer.time).filter(|&time| time > 0)
}

fn settings() -> Settings {
    Settings {
        router: Router::Address(path().remote),
        port: 179,
        source: None,
        vrf: None,
        password: None,
        local_as: 64512,
        peer_as: PeerAs::Exactly(64500),
        router_id: None,
        fallback_router_id: Ipv4Addr::new(10, 9, 8, 7),
        hold_time: HoldTime::Exactly(90),
        keepalive_time: None,
        connect_time: None,
        dual_stack: true,
        restart: Restart::Off,
    }
}

fn graceful() -> Settings {
    Settings { restart: Restart::Always(120), ..settings() }
}

fn planned() -> Settings {
    Settings { restart: Restart::Planned(30), ..settings() }
}

fn path() -> Path {
    Path {
        local: [192, 0, 2, 11].into(),
        remote: [192, 0, 2, 1].into(),
        interface: 2,
        adjacent: true,
        ipv4: Some([192, 0, 2, 11].into()),
        ipv6: "2001:db8::11".parse().ok(),
    }
}

fn router() -> Open {
    Open {
        asn: 64500,
        hold_time: 30,
        router_id: Ipv4Addr::new(192, 0, 2, 1),
        families: Family::ALL.to_vec(),
        four_octet_as: true,
        extended_next_hop: true,
        graceful_restart: Some(GracefulRestart { restarted: false, time: 120 }),
    }
}

#[test]
fn end_of_rib_waits_for_the_last_route() {
    let mut pair = Pair::new(graceful());
    pair.announce(Family::Ipv4, 1);
    pair.open(path(), &router());
    assert_eq!(pair.read(), ["KeepAlive", "Update"]);
    pair.announce(Family::Ipv6, 1);
    pair.session.mark_synced();
    assert_eq!(pair.read(), ["EndOfRib", "Update", "EndOfRib"]);
    assert_eq!(pair.session.status().announced_prefixes, 2);
}

#[test]
fn only_the_first_complete_session_claims_a_restart() {
    let restarted = |pair: &Pair| pair.offer.as_ref().unwrap().graceful_restart.unwrap().restarted;
    let mut pair = Pair::established(graceful());
    assert!(restarted(&pair));
    pair.session.handle_closed(pair.now);
    pair.open(path(), &router());
    assert!(!restarted(&pair));
}

#[test]
fn a_silent_router_is_dropped_at_the_lower_hold_time() {
    let mut pair = Pair::established(settings());
    for expected in ["KeepAlive", "KeepAlive", "4/0"] {
        assert_eq!(pair.wait(), Duration::from_secs(10));
        assert_eq!(pair.read(), [expected]);
    }
    assert_eq!(pair.failure(), Failure::Silent(30));
}

#[test]
fn a_hold_time_of_zero_stops_all_timers() {
    let pair = Pair::established(Settings { hold_time: HoldTime::Exactly(0), ..settings() });
    assert_eq!((pair.session.state(), pair.session.poll_timeout()), (State::Established, None));
}

#[test]
fn a_hold_time_of_zero_still_limits_the_opening() {
    let mut pair = Pair::new(Settings { hold_time: HoldTime::Exactly(0), ..settings() });
    pair.wait();
    pair.session.handle_path(path());
    pair.session.handle_connected(pair.now);
    let mut open = BytesMut::new();
    router().write(&mut open);
    pair.session.handle_bytes(&open, pair.now);
    assert_eq!((pair.wait(), pair.failure()), (OPEN_TIME, Failure::Silent(30)));
}

#[test]
fn retries_back_off_with_jitter_or_follow_connect_time() {
    let pauses = |settings| {
        let mut pair = Pair::new(settings);
        pair.wait();
        [(); 40].map(|()| {
            pair.session.handle_connect_failure(Failure::Refused(179), pair.now);
            pair.wait().as_secs_f64()
        })
    };
    let backoff = pauses(settings());
    assert!(backoff[0] <= 0.25 && backoff[3] >= 1.5 && backoff[38] != backoff[39]);
    assert!(backoff[6..].iter().all(|pause| (7.5..=10.0).contains(pause)));
    let fixed = pauses(Settings { connect_time: Some(Duration::from_secs(4)), ..settings() });
    assert!(fixed.iter().all(|pause| (3.0..=4.0).contains(pause)));
}

#[test]
fn an_unanswered_attempt_points_at_the_password() {
    let mut pair =
        Pair::new(Settings { password: Some(Password(b"hunter2".into())), ..settings() });
    pair.wait();
    pair.wait();
    assert_eq!(pair.failure(), Failure::NoAnswerWithPassword);
    assert!(format!("{:?}", pair.session).contains("Password(..)"));
}

#[test]
fn an_unacceptable_router_is_told_why() {
    let internal = Open { asn: 64512, ..router() };
    let twin = Open { router_id: Ipv4Addr::new(192, 0, 2, 11), ..internal.clone() };
    let no_families = Open { families: vec![Family::Ipv6], ..router() };
    let wrong_as = Failure::WrongAs { expected: 64501, shown: 64500 };
    for (peer_as, open, answer, failure) in [
        (PeerAs::Exactly(64501), router(), "2/2", wrong_as),
        (PeerAs::External, internal, "2/2", Failure::NotExternal(64512)),
        (PeerAs::Exactly(64512), twin.clone(), "2/3", Failure::SameRouterId(twin.router_id)),
        (PeerAs::External, no_families, "2/7", Failure::NoCommonFamily),
    ] {
        let mut pair = Pair::new(Settings { peer_as, dual_stack: false, ..settings() });
        pair.open(path(), &open);
        assert_eq!((pair.read(), pair.failure()), (vec![answer.to_owned()], failure));
    }
}

#[test]
fn ipv4_over_ipv6_takes_the_best_next_hop_there_is() {
    for (local, ipv4, extended_next_hop, expected) in [
        ("2001:db8::11", path().ipv4, true, Some("192.0.2.11")),
        ("2001:db8::11", None, true, Some("2001:db8::11")),
        ("2001:db8::11", None, false, None),
        ("fe80::11", path().ipv4, true, Some("fe80::11")),
        ("fe80::11", path().ipv4, false, Some("192.0.2.11")),
    ] {
        let mut pair = Pair::new(settings());
        pair.announce(Family::Ipv4, 1);
        let path = Path { local: local.parse().unwrap(), ipv4, ipv6: local.parse().ok(), ..path() };
        pair.open(path, &Open { extended_next_hop, ..router() });
        pair.read();
        let next_hop = pair.table.values().next().map(|(next_hop, _)| next_hop.to_string());
        assert_eq!(next_hop.as_deref(), expected);
        assert_eq!(pair.offer.unwrap().router_id, ipv4.unwrap_or(settings().fallback_router_id));
    }
}

#[test]
fn route_refresh_resends_one_family() {
    let mut pair = Pair::established(settings());
    Family::ALL.into_iter().for_each(|family| pair.announce(family, 1));
    pair.read();
    pair.table.clear();
    pair.send(5, &[0, 2, 0, 1]);
    pair.read();
    assert!(pair.table.keys().eq([&host(Family::Ipv6, 1)]));
}

#[test]
fn only_a_graceful_restart_leaves_the_routes() {
    for (settings, farewell, expected) in [
        (graceful(), Farewell::Restart, &[][..]),
        (graceful(), Farewell::Shutdown, &["Update", "6/2"]),
        (graceful(), Farewell::Deconfigured, &["Update", "6/3"]),
        (settings(), Farewell::Restart, &["Update", "6/4"]),
        (planned(), Farewell::Shutdown, &["Update", "6/2"]),
        (planned(), Farewell::Deconfigured, &["Update", "6/3"]),
    ] {
        let mut pair = Pair::established(settings);
        pair.announce(Family::Ipv4, 1);
        pair.read();
        pair.announce(Family::Ipv4, 2);
        pair.session.stop(farewell, pair.now);
        assert_eq!(pair.read(), expected);
        assert_eq!(pair.table.len(), usize::from(expected.is_empty()));
        assert_eq!(pair.session.poll_timeout(), None);
    }
}

#[test]
fn an_edit_reconnects_at_once_and_gracefully_where_it_can() {
    let rotated = |settings| Settings { password: Some(Password(b"new".into())), ..settings };
    for (old, new, expected) in [
        (graceful(), rotated(graceful()), &[][..]),
        (graceful(), Settings { port: 1179, ..graceful() }, &["6/6"]),
        (graceful(), settings(), &["6/6"]),
        (settings(), rotated(settings()), &["6/6"]),
        (planned(), rotated(planned()), &["6/6"]),
        (planned(), graceful(), &["6/6"]),
        (graceful(), planned(), &["6/6"]),
    ] {
        let mut pair = Pair::established(old.clone());
        pair.session.configure(Settings { connect_time: Some(MAX_BACKOFF), ..old }, pair.now);
        assert_eq!(pair.session.state(), State::Established);
        pair.session.configure(new, pair.now);
        assert_eq!(pair.read(), expected);
        assert_eq!((pair.wait(), pair.session.state()), (Duration::ZERO, State::Connect));
    }
}

#[test]
fn a_router_that_stops_reading_costs_no_memory_and_is_dropped() {
    let mut pair = Pair::established(settings());
    let start = pair.now;
    pair.announce(Family::Ipv4, 0);
    let stuck = pair.session.poll_transmit(pair.now).len();
    while pair.session.state() == State::Established {
        pair.announce(Family::Ipv4, 1);
        assert_eq!(pair.session.poll_transmit(pair.now).len(), stuck);
        pair.session.apply((host(Family::Ipv4, 1), None));
        pair.send(4, &[]);
        pair.wait();
    }
    assert_eq!((pair.failure(), pair.now - start), (Failure::NotReading, MIN_SEND_HOLD_TIME));
}

proptest! {
    #[test]
    fn the_router_is_sent_differences_and_ends_with_what_is_wanted(
        steps in prop::collection::vec((0..12u8, 0..6u32, prop::option::of(0..2u32)), 0..60),
    ) {
        let mut pair = Pair::new(Settings { peer_as: PeerAs::Exactly(64512), ..settings() });
        let router = Open { asn: 64512, ..router() };
        pair.open(path(), &router);
        pair.read();
        let mut wanted = BTreeMap::new();
        for (step, index, local_pref) in steps.into_iter().chain([(1, 0, None)]) {
            if step == 0 {
                pair.session.handle_closed(pair.now);
                pair.table.clear();
                pair.open(path(), &router);
            }
            if step <= 2 {
                let before = pair.table.clone();
                let updates = pair.read().iter().filter(|name| *name == "Update").count();
                prop_assert_eq!(updates == 0, before == pair.table);
                prop_assert!(pair.table.iter().map(|(prefix, route)| (prefix, &route.1)).eq(&wanted));
                continue;
            }
            let prefix = host(Family::ALL[index as usize % 2], index);
            let attributes = local_pref.map(|_| Attributes { local_pref, ..Attributes::default() });
            pair.session.apply((prefix, attributes.clone().map(Arc::new)));
            wanted.remove(&prefix);
            wanted.extend(attributes.map(|attributes| (prefix, attributes)));
        }
    }
}
