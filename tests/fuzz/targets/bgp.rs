//! A BGP session that hears anything: it does not panic, and what it says in return is valid.
#![no_main]
#![expect(clippy::disallowed_methods, reason = "virtual time needs a first instant")]

use std::net::Ipv4Addr;
use std::time::Instant;

use lodestone_bgp::packet::Message;
use lodestone_bgp::{Path, PeerAs, Restart, Router, Session, Settings};

const LOCAL: Ipv4Addr = Ipv4Addr::new(192, 0, 2, 11);
const ROUTER: Ipv4Addr = Ipv4Addr::new(192, 0, 2, 1);

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    Message::parse(bytes).ok();

    let now = Instant::now();
    let mut session = connected(now);
    // The fuzzer would seldom guess a header, so each message is given a right one.
    for part in bytes.split(|&byte| byte == 0xfe).filter(|part| !part.is_empty()) {
        let length = u16::try_from(18 + part.len()).unwrap_or(u16::MAX);
        session.handle_bytes(&[&[0xff; 16], &length.to_be_bytes()[..], part].concat(), now);
        let mut said = session.poll_transmit(now);
        let count = said.len();
        while !said.is_empty() {
            said =
                &said[Message::parse(said).expect("a valid message").expect("a whole message").1..];
        }
        session.handle_sent(count);
    }
    session.status();
});

fn connected(now: Instant) -> Session {
    let settings = Settings {
        router: Router::Address(ROUTER.into()),
        port: 179,
        source: None,
        vrf: None,
        password: None,
        local_as: 64512,
        peer_as: PeerAs::External,
        router_id: None,
        fallback_router_id: LOCAL,
        hold_time: lodestone_bgp::HoldTime::AtLeast(9),
        keepalive_time: None,
        connect_time: None,
        dual_stack: true,
        restart: Restart::Always(120),
    };
    let mut session = Session::new(settings, 0, now);
    session.mark_synced();
    session.handle_timeout(now);
    session.handle_path(Path {
        local: LOCAL.into(),
        remote: ROUTER.into(),
        interface: 1,
        adjacent: true,
        ipv4: Some(LOCAL),
        ipv6: None,
    });
    session.handle_connected(now);
    session
}
