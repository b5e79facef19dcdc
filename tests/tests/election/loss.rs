//! Frames that are lost in one direction, or for a while.

use std::thread::sleep;
use std::time::Duration;

use lodestone_tests::speakers::{Tweak, assert_stays, await_successor, cluster_of};

use crate::trio::{Announcements, NODES, Trio};

#[test]
#[ignore = "needs the lab"]
fn a_holder_that_hears_nobody_gives_way_and_takes_nothing_back() {
    let lab = cluster_of(&NODES);
    let trio = Trio::start(&lab);
    let [address, other] = [trio.serve_on("h1", "site"), trio.serve_on("h3", "other")];
    // With fresh entries, its heartbeats go on leaving for at least 15 s.
    lab.run("h1", "ip neighbour flush dev eth0");
    sleep(Duration::from_secs(1));

    let announcements = Announcements::during(&lab, || {
        let rules = "table bridge fault { chain forward { type filter hook forward priority 0; oifname h1 drop; }; }";
        let deafness =
            Tweak::new(&lab, "switch", &format!("nft '{rules}'"), "nft delete table bridge fault");
        await_successor(&lab, address, |owner| owner == "h2");
        assert_stays(&lab, address, "h2", Duration::from_secs(3));
        drop(deafness);
        await_successor(&lab, address, |owner| owner == "h2");
        assert_stays(&lab, address, "h2", Duration::from_secs(2));
    });
    assert_eq!(announcements.holders(address, "h1"), ["h1", "h2"]);
    assert_eq!(announcements.holders(other, "h3"), ["h3"]);
}

#[test]
#[ignore = "needs the lab"]
fn when_the_switch_stalls_and_every_node_hears_nobody_nothing_moves() {
    let lab = cluster_of(&NODES);
    let trio = Trio::start(&lab);
    let addresses = NODES.map(|node| (node, trio.serve_on(node, node)));

    let announcements = Announcements::during(&lab, || {
        for seconds in ["0.5", "1", "3"] {
            let stall = format!("ip link set lan down; sleep {seconds}");
            drop(Tweak::new(&lab, "switch", &stall, "ip link set lan up"));
            sleep(Duration::from_secs(2));
        }
    });
    for (node, address) in addresses {
        assert_eq!(announcements.holders(address, node), [node]);
        await_successor(&lab, address, |owner| owner == node);
    }
}

/// Each pair is a node, and the nodes whose packets it drops if they match `protocol`.
fn assert_at_most_one_move(protocol: &str, losses: &[(&str, &[&str])]) {
    let lab = cluster_of(&NODES);
    let trio = Trio::start(&lab);
    let addresses = NODES.map(|node| (node, trio.serve_on(node, node)));

    let mut firewalls = Vec::new();
    let announcements = Announcements::during(&lab, || {
        for (node, senders) in losses {
            let sources = Vec::from_iter(senders.iter().map(|host| lab.ipv4(host).to_string()));
            let matching = format!("ip saddr {{ {} }} {protocol}", sources.join(", "));
            firewalls.push(Tweak::firewall(&lab, node, &matching));
        }
        sleep(Duration::from_secs(8));
    });
    let holders = addresses.map(|(first, address)| {
        let holders = announcements.holders(address, first);
        assert!(holders.len() <= 2, "{address} went to {holders:?}");
        let last = holders[holders.len() - 1];
        assert_stays(&lab, address, last, Duration::ZERO);
        (last, address)
    });

    let announcements = Announcements::during(&lab, || {
        drop(firewalls);
        sleep(Duration::from_secs(2));
    });
    for (holder, address) in holders {
        assert_eq!(announcements.holders(address, holder), [holder], "after the repair");
        assert_stays(&lab, address, holder, Duration::ZERO);
    }
}

#[test]
#[ignore = "needs the lab"]
fn a_node_that_no_other_hears_causes_at_most_one_move() {
    assert_at_most_one_move("", &[("h2", &["h1"]), ("h3", &["h1"])]);
}

#[test]
#[ignore = "needs the lab"]
fn a_node_that_hears_only_its_gateway_causes_at_most_one_move() {
    assert_at_most_one_move("", &[("h1", &["h2", "h3"])]);
}

#[test]
#[ignore = "needs the lab"]
fn loss_in_one_direction_round_the_ring_causes_at_most_one_move() {
    assert_at_most_one_move("", &[("h1", &["h2"]), ("h2", &["h3"]), ("h3", &["h1"])]);
}

#[test]
#[ignore = "needs the lab"]
fn a_node_whose_heartbeats_alone_are_lost_causes_at_most_one_move() {
    assert_at_most_one_move("udp dport 7946", &[("h2", &["h1"]), ("h3", &["h1"])]);
}

/// In a long absence the kernels' entries for each other expire, and a kernel asks again only once
/// a second. So a returning node can hear its gateway well before its peers. Flushing the entries
/// just before the return gives the worst case with no wait.
#[test]
#[ignore = "needs the lab"]
fn a_node_that_returns_after_its_neighbour_entries_expired_judges_nobody_and_takes_nothing() {
    let lab = cluster_of(&NODES);
    let trio = Trio::start(&lab);
    let addresses = ["h1", "h2"].map(|node| (node, trio.serve_on(node, node)));
    let flushes = [("h3", "h1"), ("h3", "h2"), ("h1", "h3"), ("h2", "h3")].map(|(host, peer)| {
        let namespace = lab.run(host, "ip netns identify");
        format!("ip -n {} neighbour flush to {} &", namespace.trim(), lab.ipv4(peer))
    });
    let replug = format!("{} wait; sleep 0.1; ip link set h3 master lan", flushes.join(" "));

    for _ in 0..2 {
        let logged = NODES.map(|node| trio.speaker(node).log().len());
        let announcements = Announcements::during(&lab, || {
            lab.unplug("h3");
            sleep(Duration::from_secs(3));
            lab.run("switch", &replug);
            trio.await_log("h1", logged[0], "hearing a speaker", "h3");
            sleep(Duration::from_secs(2));
        });
        for (node, address) in addresses {
            assert_eq!(announcements.holders(address, node), [node]);
            assert_stays(&lab, address, node, Duration::ZERO);
        }
        let log = trio.speaker("h3").log();
        assert!(!log[logged[2]..].contains("a node is down"), "h3 judged a live node");
    }
}

#[test]
#[ignore = "needs the lab"]
fn nodes_that_have_judged_each_other_down_do_not_pass_an_address_round_the_ring() {
    let lab = cluster_of(&NODES);
    let trio = Trio::start(&lab);
    let address = trio.serve_on("h1", "site");
    let drop_from =
        |(node, sender)| Tweak::firewall(&lab, node, &format!("ip saddr {}", lab.ipv4(sender)));
    let logged = NODES.map(|node| trio.speaker(node).log().len());
    let _one_way = [("h1", "h2"), ("h2", "h3"), ("h3", "h1")].map(drop_from);
    let rules = "table bridge fault { chain forward { type filter hook forward priority 0; udp dport 7946 drop; }; }";
    let silence =
        Tweak::new(&lab, "switch", &format!("nft '{rules}'"), "nft delete table bridge fault");
    for ((node, other), skip) in [("h1", "h2"), ("h2", "h3"), ("h3", "h1")].into_iter().zip(logged)
    {
        trio.await_log(node, skip, "a node is down", other);
    }
    let announcements = Announcements::during(&lab, || {
        drop(silence);
        sleep(Duration::from_secs(6));
    });
    let holders = announcements.holders(address, "h1");
    assert!(holders.len() <= 4, "{address} went to {holders:?}");
}
