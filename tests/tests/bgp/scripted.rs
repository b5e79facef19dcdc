//! A session against a router that misbehaves to order. These need a namespace but no cluster.

use std::io::{Read, Write};
use std::net::{IpAddr, Ipv4Addr, TcpListener, TcpStream};
use std::process::Command;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use anyhow::ensure;
use lodestone_bgp::{
    Attributes, Community, HoldTime, Peer, PeerAs, Restart, Router, Settings, State,
};
use lodestone_tests::{Output, eventually};
use nix::sched::{CloneFlags, unshare};
use socket2::SockRef;
use tokio::runtime::{Builder, Handle};
use tokio::sync::oneshot;

use crate::support::equal;
use crate::wire::{keepalive, message, next, open};

#[test]
#[ignore = "needs root"]
fn every_bad_message_gets_its_notification_and_the_session_returns() {
    let header = |length: u16, kind: u8| [&[0xff; 16][..], &length.to_be_bytes(), &[kind]].concat();
    let patched = |index: usize, value: u8| {
        let mut open = open(90);
        open[index] = value;
        open
    };
    let established = |bytes: Vec<u8>| [open(90), keepalive(), bytes].concat();
    let cases: [(&str, Vec<u8>, &[u8]); 14] = [
        ("not BGP", b"HTTP/1.1 400 Bad Request\r\n".into(), &[1, 1]),
        ("too short", header(18, 4), &[1, 2, 0, 18]),
        ("oversized", established(header(4097, 2)), &[1, 2, 16, 1]),
        ("long KEEPALIVE", established(message(4, &[0])), &[1, 2, 0, 20]),
        ("unknown type", header(19, 9), &[1, 3, 9]),
        ("version 3", patched(19, 3), &[2, 1, 0, 4]),
        ("wrong AS", patched(21, 0), &[2, 2]),
        ("hold time 1", open(1), &[2, 6]),
        ("truncated parameters", patched(28, 9), &[2, 0]),
        ("lengths overrun", established(message(2, &[0, 0, 9, 9])), &[3, 1]),
        ("prefix of 33 bits", established(message(2, &[0, 0, 0, 0, 33, 1, 1, 1, 1, 1])), &[3, 10]),
        ("KEEPALIVE first", keepalive(), &[5, 1]),
        ("UPDATE before KEEPALIVE", [open(90), message(2, &[0; 4])].concat(), &[5, 2]),
        ("second OPEN", established(open(90)), &[5, 3]),
    ];
    isolated(|runtime| {
        let (listener, peer) = start(runtime, false);
        for (name, bytes, answer) in cases {
            let mut router = accept(&listener);
            router.write_all(&bytes).unwrap();
            assert_eq!(next(&mut router, 3), answer, "{name}");
            assert_eq!(router.read(&mut [0]).unwrap(), 0, "{name}: the connection stays open");
        }
        // A connection that ends in the middle of a message.
        accept(&listener).write_all(&open(90)[..25]).unwrap();
        let _router = establish(&listener, 90);
        eventually("it is established", || equal(peer.status().borrow().state, State::Established));
    });
}

#[test]
#[ignore = "needs root"]
fn slow_bytes_are_taken_but_half_a_message_is_no_sign_of_life() {
    isolated(|runtime| {
        let (listener, _peer) = start(runtime, false);
        let mut router = accept(&listener);
        for byte in open(3) {
            router.write_all(&[byte]).unwrap();
            thread::sleep(Duration::from_millis(10));
        }
        router.write_all(&[keepalive(), keepalive()[..18].into()].concat()).unwrap();
        assert_eq!(next(&mut router, 2), [0; 4], "End-of-RIB");
        assert_eq!(next(&mut router, 3), [4, 0]);
    });
}

#[test]
#[ignore = "needs root"]
fn a_router_that_floods_and_never_reads_stalls_no_other() {
    isolated(|runtime| {
        let [(stuck_listener, stuck), (listener, healthy)] =
            [(); 2].map(|()| start(runtime, false));
        let mut deaf = establish(&stuck_listener, 0);
        let mut router = establish(&listener, 0);
        assert_eq!(next(&mut router, 2), [0; 4], "End-of-RIB");

        // No two routes share an UPDATE, so this is far more than the kernel buffers.
        let route = |index: u32| {
            let communities = (0..255).map(|n| Community::Large(index, n, 0)).collect();
            let prefix = IpAddr::from(Ipv4Addr::from(0xc612_0000 + index)).into();
            (prefix, Some(Arc::new(Attributes { communities, ..Attributes::default() })))
        };
        stuck.apply((0..1000).map(route).collect());
        let sent = || stuck.status().borrow().counters.updates_sent;
        eventually("the UPDATEs are made", || equal(sent(), 1001));
        stuck.apply(vec![route(1000)]);
        let update = message(2, &[0, 0, 0, 4, 0x40, 1, 1, 0, 24, 198, 51, 100]);
        deaf.write_all(&update.repeat(50_000)).unwrap();

        healthy.apply(vec![route(1)]);
        assert!(next(&mut router, 2).ends_with(&[32, 198, 18, 0, 1]));
        eventually("the flood is read", || {
            ensure!(stuck.status().borrow().counters.updates_received == 50_000);
            Ok(())
        });
        assert_eq!(sent(), 1001, "the connection was never blocked");

        // Once it reads again it gets everything, in whole messages.
        let last = (0..1002).map(|_| next(&mut deaf, 2)).last().unwrap();
        assert!(last.ends_with(&[32, 198, 18, 3, 232]));
    });
}

#[test]
#[ignore = "needs root"]
fn a_dual_stack_session_reconnects_when_the_other_family_gets_an_address() {
    isolated(|runtime| {
        let (listener, peer) = start(runtime, true);
        let mut router = establish(&listener, 0);
        let add = ["address", "add", "2001:db8::11/64", "dev", "lo"];
        Output::of(Command::new("ip").args(add), "").unwrap();
        assert_eq!(next(&mut router, 3), [6, 6]);
        accept(&listener);
        let next_hop = || peer.status().borrow().path.as_ref().and_then(|path| path.ipv6);
        eventually("it has a next hop", || equal(next_hop(), "2001:db8::11".parse().ok()));
    });
}

#[test]
#[ignore = "needs root"]
fn a_router_that_closes_on_a_short_hold_time_gets_a_longer_one() {
    isolated(|runtime| {
        let (listener, peer) = start_with(runtime, false, HoldTime::AtLeast(9));
        // At first it does not know the neighbour, which is no reason for a longer time.
        (0..20).for_each(|_| drop(listener.accept().unwrap()));
        assert_eq!(peer.status().borrow().counters.opens_sent, 1);
        let (mut router, proposed) = (0..5)
            .map(|_| {
                let (mut stream, _) = listener.accept().unwrap();
                let open = next(&mut stream, 1);
                (stream, u16::from_be_bytes([open[3], open[4]]))
            })
            .find(|(_, proposed)| *proposed > 9)
            .expect("a longer hold time");
        assert_eq!(proposed, 90);
        router.write_all(&[open(180), keepalive()].concat()).unwrap();
        eventually("it is in force", || equal(peer.status().borrow().hold_time, Some(90)));
    });
}

/// Runs a test in a network of its own, with one thread for all of its sessions.
fn isolated(test: impl FnOnce(&Handle) + Send) {
    let isolated = || {
        unshare(CloneFlags::CLONE_NEWNET).expect("make a network namespace");
        let set_up = "ip link set lo up mtu 1500; ip address add 127.0.0.2/8 dev lo; echo 4096 65536 65536 >/proc/sys/net/ipv4/tcp_wmem";
        Output::of(Command::new("sh").args(["-ec", set_up]), "").unwrap();
        let runtime = Builder::new_current_thread().enable_all().build().unwrap();
        let (_running, ended) = oneshot::channel::<()>();
        let handle = runtime.handle().clone();
        thread::spawn(move || runtime.block_on(ended));
        test(&handle);
    };
    thread::scope(|scope| drop(scope.spawn(isolated)));
}

fn start(runtime: &Handle, dual_stack: bool) -> (TcpListener, Peer) {
    start_with(runtime, dual_stack, HoldTime::Exactly(90))
}

fn start_with(runtime: &Handle, dual_stack: bool, hold_time: HoldTime) -> (TcpListener, Peer) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    // Accepted connections inherit this.
    SockRef::from(&listener).set_read_timeout(Some(Duration::from_secs(60))).unwrap();
    let settings = Settings {
        router: Router::Address(Ipv4Addr::LOCALHOST.into()),
        port: listener.local_addr().unwrap().port(),
        source: Some([127, 0, 0, 2].into()),
        vrf: None,
        password: None,
        local_as: 64512,
        peer_as: PeerAs::Exactly(64500),
        router_id: None,
        fallback_router_id: Ipv4Addr::LOCALHOST,
        hold_time,
        keepalive_time: None,
        connect_time: Some(Duration::from_millis(10)),
        dual_stack,
        restart: Restart::Off,
    };
    let peer = Peer::spawn(runtime, settings, &[], Arc::default());
    peer.mark_synced();
    (listener, peer)
}

fn accept(listener: &TcpListener) -> TcpStream {
    let (mut stream, _) = listener.accept().unwrap();
    stream.set_nodelay(true).unwrap();
    next(&mut stream, 1);
    stream
}

fn establish(listener: &TcpListener, hold_time: u8) -> TcpStream {
    let mut stream = accept(listener);
    stream.write_all(&[open(hold_time), keepalive()].concat()).unwrap();
    stream
}
