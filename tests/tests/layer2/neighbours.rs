//! What goes on the wire.

use std::net::{IpAddr, Ipv6Addr};
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use lodestone_tests::{Signal, Wire, eventually};
use pnet::packet::icmpv6::{Icmpv6Packet, checksum};
use serde_json::json;

use crate::speakers::{self, Tweak, advertise, await_events, await_owner, cluster_of, serve};

/// A neighbour solicitation, to `unicast` if given.
fn solicitation(
    wire: &Wire,
    target: Ipv6Addr,
    unicast: Option<[u8; 6]>,
    with_option: bool,
) -> Vec<u8> {
    let mut frame = wire.question(target.into());
    if let Some(mac) = unicast {
        frame[..6].copy_from_slice(&mac);
        frame[38..54].copy_from_slice(&target.octets());
    }
    if !with_option {
        frame.truncate(78);
        frame[19] = 24;
    }
    let address = |offset: usize| <[u8; 16]>::try_from(&frame[offset..offset + 16]).unwrap().into();
    let sum = checksum(&Icmpv6Packet::new(&frame[54..]).unwrap(), &address(22), &address(38));
    frame[56..58].copy_from_slice(&sum.to_be_bytes());
    frame
}

#[test]
#[ignore = "needs the lab"]
fn every_kind_of_solicitation_is_answered_and_duplicate_detection_fails() {
    let lab = cluster_of(&["h1"]);
    let _h1 = speakers::start(&lab, ["h1"], &[]);
    advertise(&lab, json!({}));
    let address = serve(&lab, "site", "2001:db8::1:1");
    let IpAddr::V6(target) = address else { unreachable!() };
    await_owner(&lab, address, |_| true);

    for (unicast, with_option) in
        [(None, false), (Some(lab.mac("h1")), true), (Some(lab.mac("h1")), false)]
    {
        let wire = lab.wire("client", "eth0");
        wire.send(&solicitation(&wire, target, unicast, with_option));
        let answer = std::iter::from_fn(|| wire.next_claim(address, Duration::from_secs(20)))
            .find(|claim| !claim.unasked);
        assert_eq!(
            answer.map(|claim| claim.mac),
            Some(lab.mac("h1")),
            "{unicast:?}, {with_option}"
        );
    }
    assert!(!lab.run("h1", "ip -details link show eth0").contains("promiscuity 1"));

    // Once the rounds are over, only an answer can make the detection fail.
    let wire = lab.wire("client", "eth0");
    while wire.next_claim(address, Duration::from_millis(1500)).is_some() {}
    let detect = "sysctl -qw net.ipv6.conf.eth0.accept_dad=1 net.ipv6.conf.eth0.dad_transmits=60";
    let undo = format!(
        "ip address delete {address}/64 dev eth0; sysctl -qw net.ipv6.conf.eth0.accept_dad=0"
    );
    let _duplicate =
        Tweak::new(&lab, "h3", &format!("{detect}; ip address add {address}/64 dev eth0"), &undo);
    eventually("the kernel gives the address up", || {
        ensure!(lab.run("h3", "ip -6 address show dev eth0").contains("dadfailed"));
        Ok(())
    });
}

#[test]
#[ignore = "needs the lab"]
fn owners_and_stand_ins_report_more_groups_than_one_socket_holds_to_a_snooping_switch() {
    const SERVICES: usize = 120;
    let lab = cluster_of(&["h1", "h2"]);
    let snoop = |on: u8| {
        format!(
            "ip link set lan type bridge mcast_snooping {on} mcast_querier {on} mcast_query_response_interval 50"
        )
    };
    let _switch = Tweak::new(&lab, "switch", &snoop(1), &snoop(0));
    // About 70 groups to a socket. Before Linux 6.8 the limit is the host's, which is left alone.
    let optmem = |bytes: u32| format!("sysctl -qew net.core.optmem_max={bytes}");
    let _limits = ["h1", "h2"].map(|host| Tweak::new(&lab, host, &optmem(4096), &optmem(131_072)));
    advertise(&lab, json!({"nodeSelectors": [{"matchLabels": {"kubernetes.io/hostname": "h1"}}]}));
    let addresses = Vec::from_iter(
        (1..=SERVICES)
            .map(|host| serve(&lab, &format!("six{host}"), &format!("2001:db8::1:{host:x}"))),
    );
    let [h1, _h2] = speakers::start(&lab, ["h1", "h2"], &[]);
    let await_groups = |port: &str| {
        eventually(&format!("the switch has every group on port {port}"), || {
            let groups = lab
                .run("switch", "bridge mdb show")
                .matches(&format!("port {port} grp ff02::1:ff01:"))
                .count();
            ensure!(groups >= SERVICES, "it has {groups}");
            Ok(())
        });
    };
    await_groups("h1");
    await_owner(&lab, addresses[SERVICES - 1], |owner| owner == "h1");

    h1.process().signal(Signal::SIGSTOP);
    await_groups("h2");
    let answer = eventually("h2 stands in", || {
        lab.wire("client", "eth0").ask(addresses[SERVICES - 1]).pop().context("no answer")
    });
    assert_eq!((answer.mac, answer.sender), (lab.mac("h1"), lab.mac("h2")));
}

#[test]
#[ignore = "needs the lab"]
fn announcements_can_repeat_for_ever_and_keep_under_a_cap() {
    const CAP: usize = 12;
    let lab = cluster_of(&["h1"]);
    advertise(&lab, json!({}));
    let four = [1, 2, 3, 4, 5, 6, 7, 8]
        .map(|host| serve(&lab, &format!("site{host}"), &format!("198.18.16.{host}")));
    let six = serve(&lab, "six", "2001:db8::1:1");
    let (wire, start) = (lab.wire("client", "eth0"), Instant::now());
    let _h1 = speakers::start(
        &lab,
        ["h1"],
        &[&format!("--l2-arp-rate={CAP}"), "--l2-announce-interval=1s"],
    );

    let (mut arp, mut advertisements) = (Vec::new(), 0);
    while advertisements < 7 {
        let frame =
            wire.receive(start + Duration::from_secs(90)).expect("more than the usual five rounds");
        match lodestone_tests::Claim::parse(&frame).map(|claim| claim.address) {
            Some(address) if four.contains(&address) => arp.push(address),
            address => advertisements += usize::from(address == Some(six)),
        }
        // Frames are read after they were sent, so load cannot make this fail.
        assert!(arp.len() <= CAP * (start.elapsed().as_secs() as usize + 1));
    }
    assert!(four.iter().all(|address| arp.contains(address)), "{arp:?}");
}

#[test]
#[ignore = "needs the lab"]
fn another_host_with_the_address_is_named_on_the_service() {
    let lab = cluster_of(&["h1", "h2"]);
    let _speakers = speakers::start(&lab, ["h1", "h2"], &[]);
    let _squatters = [("h2", "198.18.16.9/32 dev lo"), ("h3", "2001:db8::1:9/64 dev eth0")].map(
        |(host, address)| {
            Tweak::new(
                &lab,
                host,
                &format!("ip address add {address}"),
                &format!("ip address delete {address}"),
            )
        },
    );
    advertise(&lab, json!({"nodeSelectors": [{"matchLabels": {"kubernetes.io/hostname": "h1"}}]}));
    serve(&lab, "four", "198.18.16.9");
    serve(&lab, "six", "2001:db8::1:9");

    let message = await_events(&lab, "four", "AddressConflict", 1).remove(0);
    assert!(message.contains("node h2") && !message.contains("strictARP"), "{message}");
    let message = await_events(&lab, "six", "AddressConflict", 1).remove(0);
    assert!(message.contains("02:00:00:00:00:17"), "{message}");

    // As kube-proxy does in IPVS mode, where the link is a dummy.
    let add = "ip link add kube-ipvs0 type bridge; ip address add 198.18.16.10/32 dev kube-ipvs0";
    let _ipvs = ["h1", "h2"].map(|host| Tweak::new(&lab, host, add, "ip link delete kube-ipvs0"));
    serve(&lab, "ipvs", "198.18.16.10");
    let message = await_events(&lab, "ipvs", "AddressConflict", 1).remove(0);
    assert!(message.contains("node h2") && message.contains("strictARP"), "{message}");
}
