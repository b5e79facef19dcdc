//! A holder that is paused gets its connections back, and a dead one's clients are reset.

use std::io::{ErrorKind, Read, Write};
use std::net::{IpAddr, TcpStream};
use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use anyhow::ensure;
use lodestone_tests::speakers::await_successor;
use lodestone_tests::{Lab, Signal, eventually};

use crate::site::{Site, advertise_from, assert_unbroken, cluster, rules};

/// The site on `n2`, with `n3` to take over.
fn site_with_a_successor(lab: &Lab) -> Site<'_> {
    let site = Site::on(lab, "n2");
    advertise_from(lab, "L2Advertisement", &["n2", "n3"]);
    // Only a speaker that knows of the edit can take over.
    sleep(Duration::from_secs(1));
    site.await_holder("n2");
    site
}

#[test]
#[ignore = "needs root: run `make test`"]
fn a_paused_holder_fails_over_and_its_connections_resume() {
    let lab = cluster();
    let site = site_with_a_successor(&lab);
    let (held, speaker) = (site.hold(), lab.speaker_process("n2"));
    let local = site.addresses[2];
    speaker.signal(Signal::SIGSTOP);
    lab.unplug("n2");
    let end = Instant::now() + Duration::from_secs(2);
    thread::scope(|scope| {
        let meanwhile = scope.spawn(|| {
            await_successor(&lab, local, |node| node == "n3");
            lab.fetch("client", local).unwrap().node
        });
        sleep(end - Instant::now());
        lab.run("switch", "ip link set n2 master lan");
        speaker.signal(Signal::SIGCONT);
        assert_eq!(meanwhile.join().unwrap(), "n3");
    });
    // Past the time at which a connection that nobody knew would be reset.
    sleep(Duration::from_secs(3));
    site.await_holder("n3");
    assert_unbroken(held);
}

#[test]
#[ignore = "needs root: run `make test`"]
fn the_clients_of_a_dead_holder_are_reset() {
    let lab = cluster();
    let site = site_with_a_successor(&lab);
    let streams = open(&lab, &site.addresses);
    lab.unplug("n2");
    assert_reset(streams);
}

#[test]
#[ignore = "needs root: run `make test`"]
fn the_last_node_resets_clients_that_were_idle_when_their_holder_died() {
    let lab = cluster();
    let site = site_with_a_successor(&lab);
    let streams = open(&lab, &site.addresses);
    lab.unplug("n1");
    lab.unplug("n2");
    eventually("no neighbour is asked any more", || {
        ensure!(!rules(&lab, "n3")?.contains("numgen"));
        Ok(())
    });
    assert_reset(streams);
}

#[test]
#[ignore = "needs root: run `make test`"]
fn the_clients_of_a_former_holder_that_dies_later_are_reset() {
    let lab = cluster();
    let site = Site::on(&lab, "n2");
    let mut streams = open(&lab, &site.addresses);
    advertise_from(&lab, "L2Advertisement", &["n3"]);
    site.await_holder("n3");
    streams.iter_mut().for_each(|stream| echo(stream).unwrap());
    lab.unplug("n2");
    assert_reset(streams);
}

#[test]
#[ignore = "needs root: run `make test`"]
fn a_connection_that_its_node_forgot_is_left_to_the_proxy() {
    let lab = cluster();
    let site = Site::on(&lab, "n2");
    let mut local = open(&lab, &site.addresses[2..]);
    lab.need(&["conntrack"]);
    for address in &site.addresses[2..] {
        lab.run("n2", &format!("conntrack --delete --orig-dst {address}"));
    }
    // The node's one Pod gets them from the same source as before, as it would with no rules.
    thread::scope(|scope| {
        local.iter_mut().for_each(|stream| drop(scope.spawn(|| echo(stream).unwrap())));
    });
}

fn open(lab: &Lab, addresses: &[IpAddr]) -> Vec<TcpStream> {
    let open = |&address| {
        let mut stream = lab.on("far", || TcpStream::connect((address, 7))).unwrap();
        stream.set_read_timeout(Some(Duration::from_secs(20))).unwrap();
        echo(&mut stream).unwrap();
        stream
    };
    addresses.iter().cycle().take(addresses.len() * 5).map(open).collect()
}

fn echo(stream: &mut TcpStream) -> std::io::Result<()> {
    stream.write_all(b".")?;
    stream.read_exact(&mut [0])
}

/// A client that had to wait for its own retransmission would be reset after more than 6 s.
fn assert_reset(streams: Vec<TcpStream>) {
    let start = Instant::now();
    let clients =
        Vec::from_iter(streams.into_iter().map(|mut stream| {
            thread::spawn(move || echo(&mut stream).map_err(|error| error.kind()))
        }));
    for client in clients {
        assert_eq!(client.join().unwrap(), Err(ErrorKind::ConnectionReset));
    }
    let took = start.elapsed();
    eprintln!("the last client was reset after {took:?}");
    assert!(took < Duration::from_secs(5), "{took:?}");
}
