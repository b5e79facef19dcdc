//! What becomes of the address, and of its connections, when a member fails.

use std::io::{ErrorKind, Read};
use std::net::TcpStream;
use std::thread::sleep;
use std::time::Duration;

use anyhow::ensure;
use lodestone_tests::{Signal, binary, eventually, eventually_within, promptly};

use crate::site::{Site, await_log};

/// A client's own keep-alive would take 30 s.
#[track_caller]
fn assert_reset(streams: impl IntoIterator<Item = TcpStream>) {
    for mut stream in streams {
        stream.set_read_timeout(Some(Duration::from_secs(10))).unwrap();
        let kind = stream.read(&mut [0]).unwrap_err().kind();
        let is_reset = matches!(kind, ErrorKind::ConnectionReset | ErrorKind::ConnectionAborted);
        assert!(is_reset, "{stream:?}: {kind}");
    }
}

/// The holder tells the others of a connection within half a second.
fn let_connections_be_known() {
    sleep(Duration::from_secs(2));
}

#[test]
#[ignore = "needs root"]
fn a_holder_that_is_cut_off_or_stopped_is_replaced_and_its_idle_clients_are_reset() {
    let site = Site::new(2);
    let lab = site.lab;
    let members = site.start_all();
    lab.plug("guarded", 29);
    lab.run("guarded", "nft 'table inet guard { chain in { type filter hook input priority 0; ct state invalid drop; }; }'");

    let first = site.holder();
    let watches =
        ["far", "guarded", site.others(&first)[0], site.others(&first)[1]].map(|it| site.watch(it));
    let own = site.watch(&first);
    let_connections_be_known();
    lab.unplug(&first);
    let second = site.successor(&first);
    assert_reset(watches.into_iter().flatten());
    lab.replug(&first);
    site.stays_with(&second);
    assert_reset(own);

    site.await_health();
    lab.run("switch", &format!("ip link set {second} down"));
    let third = site.successor(&second);
    await_log(&members[site.index(&second)], "no interface that is up");
    assert!(!lab.has_address(&second, site.addresses[0]));
    lab.replug(&second);
    site.await_health();
    site.stays_with(&third);

    let (watches, stopping) =
        (["far", &third].map(|it| site.watch(it)), &members[site.index(&third)]);
    stopping.process().signal(Signal::SIGTERM);
    assert_eq!(promptly("it exits", || stopping.exit_code()), 0);
    assert!(site.addresses.iter().all(|&address| !lab.has_address(&third, address)));
    site.successor(&third);
    assert_reset(watches.into_iter().flatten());
}

#[test]
#[ignore = "needs root"]
fn the_address_is_a_lease_that_is_restored_and_that_no_dead_process_keeps() {
    let site = Site::new(3);
    let lab = site.lab;
    let members = site.start_all();
    let first = site.holder();
    let [v4, v6] = site.addresses;
    let listed =
        lab.run(&first, &format!("ip -o address show to {v4}; ip -o address show to {v6}"));
    assert_eq!(listed.matches("deprecated").count(), 2, "{listed}");
    assert!(listed.contains("nodad") && !listed.contains("forever"), "{listed}");
    assert_eq!(lab.wire("client", "eth0").ask(v4).len(), 1, "one answer to one question");

    lab.run(
        &first,
        &format!("ip address delete {v4}/32 dev eth0; ip address delete {v6}/128 dev lo"),
    );
    assert_eq!(promptly("it is restored", || site.server_among(&site.hosts)), first);

    let lease_ends = |old: &str| {
        eventually_within(Duration::from_secs(15), "its lease ends", || {
            let holder = site.server_among(&site.hosts)?;
            ensure!(holder != old);
            Ok(holder)
        })
    };
    let frozen = members[site.index(&first)].process();
    frozen.signal(Signal::SIGSTOP);
    let second = lease_ends(&first);
    frozen.signal(Signal::SIGCONT);
    site.await_health();
    site.stays_with(&second);

    let (far, own) = (site.watch("far"), site.watch(&second));
    let_connections_be_known();
    members[site.index(&second)].process().signal(Signal::SIGKILL);
    let third = lease_ends(&second);
    assert_reset(far);
    let _again = site.start(&second);
    assert_reset(own);
    site.stays_with(&third);
}

#[test]
#[ignore = "needs root"]
fn a_healthy_member_outranks_the_holder_and_with_none_the_holder_stays() {
    let site = Site::new(4);
    site.hosts.iter().for_each(|host| site.set_status(host, 503));
    let [first, second, third] = site.hosts.each_ref();
    let _first = site.start(first);
    assert_eq!(&site.holder(), first);
    let _others = [second, third].map(|host| site.start(host));
    site.stays_with(first);

    let status = site.lab.try_run(second, &format!("{} control-plane status", binary()));
    let page = Vec::from_iter(status.stdout.split_whitespace()).join(" ");
    assert_eq!(status.code, Some(1));
    for words in ["Holder: m41", "m43 198.18.0.43 up unhealthy", "the answer is 503"] {
        assert!(page.contains(words), "{}", status.stdout);
    }

    site.set_status(third, 200);
    eventually("the healthy one serves", || site.server_among(&[third]));
    site.set_status(first, 200);
    site.set_status(second, 200);
    site.await_health();
    site.stays_with(third);
    site.lab.run(second, &format!("{} control-plane status", binary()));

    site.set_status(third, 500);
    eventually("the holder gives way", || {
        ensure!(&site.server_among(&site.hosts)? != third);
        Ok(())
    });
}

#[test]
#[ignore = "needs root"]
fn after_a_partition_the_holder_on_the_gateways_side_is_the_only_one() {
    let site = Site::new(5);
    let _members = site.start_all();
    let holder = site.holder();
    let far_side = site.others(&holder);
    let names = format!("{{ {} }}", far_side.join(", "));
    let [out, back] =
        [("", "!="), ("!=", "")].map(|(a, b)| format!("iifname {a} {names} oifname {b} {names}"));
    let partition = site.lab.drop_at_switch("sides", &[&out, &back]);
    eventually("the far side has a holder too", || {
        site.lab.holder_among(&far_side, site.addresses[0])
    });
    assert_eq!(site.server_among(&[&holder]).unwrap(), holder);
    drop(partition);
    site.await_health();
    site.stays_with(&holder);
}

#[test]
#[ignore = "needs root"]
fn a_client_is_reset_though_the_next_holder_never_knew_of_it() {
    let site = Site::new(20);
    let [first, second, _] = site.hosts.each_ref();
    let alone = site.start(first);
    site.holder();
    let watches = site.watch("far");
    alone.process().signal(Signal::SIGTERM);
    promptly("it exits", || alone.exit_code());
    drop(alone);

    let _second = site.start(second);
    assert_eq!(&site.holder(), second);
    let _first = site.start(first);
    assert_reset(watches);
}
