//! Routers that police ARP, and nodes with two links to one LAN.

use std::time::Duration;

use anyhow::ensure;
use lodestone_tests::speakers::{
    self, Tweak, advertise, await_status, cluster_of, ready_pod, serve,
};
use lodestone_tests::{eventually, eventually_within};
use serde_json::json;

use crate::trio::mac_text;

#[test]
#[ignore = "needs the lab"]
fn a_router_that_polices_arp_learns_of_every_move_within_thirty_seconds() {
    const COUNT: usize = 400;
    let lab = cluster_of(&["h1", "h2"]);
    let preference = json!({"matchLabels": {"kubernetes.io/hostname": "h1"}});
    advertise(&lab, json!({"preferredNodeSelectors": [{"weight": 1, "preference": preference}]}));
    let addresses = Vec::from_iter((0..COUNT).map(|number| {
        let address = format!("198.18.{}.{}", 16 + number / 200, 1 + number % 200);
        serve(&lab, &format!("site{number}"), &address)
    }));
    // With these, whichever starts first waits for the other.
    let _pods = ["h1", "h2"].map(|node| ready_pod(&lab, node));
    let speakers = speakers::start(&lab, ["h1", "h2"], &[]);
    eventually("h1 holds them all", || {
        ensure!(speakers[0].log().matches("announcing by layer 2: ").count() == COUNT);
        Ok(())
    });
    let old = mac_text(&lab, "h1");
    let entry = |address| format!("neighbour replace {address} lladdr {old} dev eth0 nud stale\n");
    let entries = lab.write("entries", &String::from_iter(addresses.iter().map(entry)));
    let _cache =
        Tweak::new(&lab, "router", &format!("ip -batch {entries}"), "ip neighbour flush all");
    let rule = "oifname router ether type arp limit rate over 300/second burst 115 packets drop";
    let chain = format!("chain forward {{ type filter hook forward priority 0; {rule}; }}");
    let table = format!("nft 'table bridge fault {{ {chain}; }}'");
    let _policer = Tweak::new(&lab, "switch", &table, "nft delete table bridge fault");

    lab.unplug("h1");
    let new = mac_text(&lab, "h2");
    eventually_within(Duration::from_secs(30), "the router has learnt every move", || {
        let cache = lab.run("router", "ip -4 neighbour show to 198.18.16.0/23");
        let learnt = cache.matches(&new).count();
        ensure!(learnt == COUNT, "it has learnt {learnt}");
        Ok(())
    });
}

#[test]
#[ignore = "needs the lab"]
fn of_two_links_to_one_lan_only_that_of_the_route_back_answers() {
    let lab = cluster_of(&["h1"]);
    // The other hosts may learn the second link's MAC for the node's own address.
    let _caches = ["cp", "router", "client", "h2", "h3"]
        .map(|host| Tweak::new(&lab, host, "true", "ip neighbour flush all"));
    let namespace = lab.run("h1", "ip netns identify");
    let add = "ip link add h1-2 up master lan type veth peer name eth1 address 02:00:00:00:01:01";
    let _link =
        Tweak::new(&lab, "switch", &format!("{add} netns {namespace}"), "ip link delete h1-2");
    lab.run("h1", "ip address add 198.18.0.250/18 dev eth1 metric 200; ip link set eth1 up");
    let _speakers = speakers::start(&lab, ["h1"], &[]);
    advertise(&lab, json!({}));
    let address = serve(&lab, "site", "198.18.16.1");
    await_status(&lab, "site", "h1");
    let answering =
        || Vec::from_iter(lab.wire("client", "eth0").ask(address).iter().map(|claim| claim.mac));
    assert_eq!(answering(), [lab.mac("h1")]);

    lab.run("h1", "ip route prepend 198.18.0.0/18 dev eth1");
    eventually("the answer follows the route", || {
        ensure!(answering() == [[2, 0, 0, 0, 1, 1]]);
        Ok(())
    });
}
