//! Interfaces and subnets.

use std::net::IpAddr;
use std::time::Duration;

use anyhow::{Result, ensure};
use lodestone_tests::{Claim, Lab, NAMESPACE, eventually, holds_for, promptly};
use serde_json::json;

use crate::speakers::{
    self, Tweak, advertise, await_condition, await_events, await_line, await_owner, await_status,
    cluster_of, ready_pod, serve,
};

/// Gives a host an `eth1` on a second LAN, 198.18.200.0/24, with a MAC that ends in `number`.
fn second_link<'a>(lab: &'a Lab, host: &str, number: u8) -> Tweak<'a> {
    let namespace = lab.run(host, "ip netns identify");
    lab.run("switch", "ip link show lan2 || ip link add lan2 up type bridge mcast_snooping 0");
    let peer = format!("name eth1 address 02:00:00:00:01:{number:02} netns {}", namespace.trim());
    lab.run("switch", &format!("ip link add {host}-2 up master lan2 type veth peer {peer}"));
    Tweak::new(
        lab,
        host,
        &format!("ip address add 198.18.200.{number}/24 dev eth1; ip link set eth1 up"),
        "ip link delete eth1",
    )
}

fn second_lan(lab: &Lab) -> [Tweak<'_>; 3] {
    [("h1", 1), ("h2", 2), ("client", 9)].map(|(host, number)| second_link(lab, host, number))
}

/// Makes the client the gateway of a host.
fn gateway_on_second_lan<'a>(lab: &'a Lab, host: &str) -> Tweak<'a> {
    // Not the address from which the client asks: three questions of a gateway end a hold (G5).
    lab.run("client", "ip address add 198.18.200.10/24 dev eth1");
    let route = |gateway: &str| format!("ip route replace default via {gateway}");
    Tweak::new(lab, host, &route("198.18.200.10"), &route("198.18.0.1"))
}

/// Every answer on the second LAN has h2's MAC, a stand-in's too.
fn ensure_sent_to_h2(lab: &Lab, address: IpAddr) -> Result<()> {
    let answers = lab.wire("client", "eth1").ask(address);
    let is_h2 = |claim: &Claim| claim.mac == [2, 0, 0, 0, 1, 2];
    ensure!(!answers.is_empty() && answers.iter().all(is_h2), "{answers:?}");
    Ok(())
}

#[track_caller]
fn await_answer_on_second_lan(lab: &Lab, address: IpAddr, number: u8) {
    eventually(&format!("host {number} alone answers on the second LAN"), || {
        let answers = lab.wire("client", "eth1").ask(address);
        ensure!(
            Vec::from_iter(answers.iter().map(|claim| claim.mac)) == [[2, 0, 0, 0, 1, number]],
            "{answers:?}"
        );
        Ok(())
    });
}

#[test]
#[ignore = "needs the lab"]
fn a_named_interface_works_as_soon_as_it_appears_and_until_it_is_excluded() {
    let lab = cluster_of(&["h1", "h2"]);
    let _speakers = speakers::start(&lab, ["h1", "h2"], &[]);
    let _client = second_link(&lab, "client", 9);
    advertise(&lab, json!({"interfaces": ["eth1", "eth7"]}));
    let addresses = [serve(&lab, "four", "198.18.16.1"), serve(&lab, "six", "2001:db8::1:1")];
    let _allocator = speakers::start_allocator(&lab);
    assert!(await_condition(&lab, "four", Some("NoInterface")).contains("named eth1 or eth7"));
    await_events(&lab, "four", "announceFailed", 1);

    for number in [1, 2] {
        let _link = second_link(&lab, "h2", number);
        addresses.iter().for_each(|&address| await_answer_on_second_lan(&lab, address, number));
    }
    let _link = second_link(&lab, "h1", 3);
    assert_eq!(
        await_status(&lab, "four", "h1")["interfaces"],
        json!([{"name": "eth1"}, {"name": "eth7"}])
    );
    await_condition(&lab, "four", None);
    assert!(lab.answerers(addresses[0]).is_empty(), "eth0 is not listed");

    let exclude = |list: &str| {
        let data =
            json!({"data": {"excludel2.yaml": format!("announcedInterfacesToExclude: [{list}]")}});
        lab.patch("ConfigMap", NAMESPACE, "metallb-excludel2", data);
    };
    exclude("^eth1$");
    await_condition(&lab, "four", Some("NoInterface"));
    exclude("^veth");
    await_answer_on_second_lan(&lab, addresses[0], 3);
}

#[test]
#[ignore = "needs the lab"]
fn an_address_moves_when_its_link_loses_carrier_and_other_links_go_on() {
    let lab = cluster_of(&["h1", "h2"]);
    let _links = [("h1", 1), ("client", 9)].map(|(host, number)| second_link(&lab, host, number));
    let _h1 = speakers::start(&lab, ["h1"], &[]);
    advertise(&lab, json!({}));
    let [on_first, on_second] =
        [serve(&lab, "first", "198.18.16.1"), serve(&lab, "second", "198.18.200.80")];
    await_owner(&lab, on_first, |owner| owner == "h1");
    await_answer_on_second_lan(&lab, on_second, 1);
    let _link = second_link(&lab, "h2", 2);
    let _h2 = speakers::start(&lab, ["h2"], &[]);

    lab.run("switch", "ip link set h1-2 down");
    await_answer_on_second_lan(&lab, on_second, 2);
    assert_eq!(await_status(&lab, "second", "h2")["cause"], "InterfaceLost");
    assert_eq!(lab.owner(on_first).unwrap(), "h1");
}

#[test]
#[ignore = "needs the lab"]
fn a_node_that_loses_only_the_cluster_network_is_replaced_there_and_takes_nothing() {
    let lab = cluster_of(&["h1", "h2"]);
    let _links = [("h2", 2), ("client", 9)].map(|(host, number)| second_link(&lab, host, number));
    let [h1] = speakers::start(&lab, ["h1"], &[]);
    advertise(&lab, json!({}));
    let on_first = serve(&lab, "first", "198.18.16.1");
    await_owner(&lab, on_first, |owner| owner == "h1");
    let _h2 = speakers::start(&lab, ["h2"], &[]);
    let on_second = serve(&lab, "second", "198.18.200.80");
    await_answer_on_second_lan(&lab, on_second, 2);
    let _link = second_link(&lab, "h1", 1);
    let _gateway = gateway_on_second_lan(&lab, "h1");
    // With these, a hold would last for ever.
    let _pods = ["h1", "h2"].map(|node| ready_pod(&lab, node));
    await_status(&lab, "second", "h2");

    let logged = h1.log().len();
    lab.unplug("h1");
    await_owner(&lab, on_first, |owner| owner == "h2");
    holds_for(Duration::from_secs(2), "clients on the second LAN are sent to h2", || {
        ensure_sent_to_h2(&lab, on_second)
    });
    assert!(h1.log()[logged..].contains("a speaker is away"), "{}", h1.log());
}

#[test]
#[ignore = "needs the lab"]
fn a_holder_that_loses_only_the_cluster_network_gives_way_where_its_gateway_is() {
    let lab = cluster_of(&["h1", "h2"]);
    let _links = second_lan(&lab);
    let _gateway = gateway_on_second_lan(&lab, "h1");
    assert_gives_way_on_second_lan(&lab);
}

#[test]
#[ignore = "needs the lab"]
fn a_holder_that_loses_only_the_cluster_network_gives_way_where_it_has_no_address() {
    let lab = cluster_of(&["h1", "h2"]);
    let _links = second_lan(&lab);
    for host in ["h1", "h2"] {
        lab.run(host, "ip -4 address flush dev eth1");
    }
    assert_gives_way_on_second_lan(&lab);
}

fn assert_gives_way_on_second_lan(lab: &Lab) {
    let [h1] = speakers::start(lab, ["h1"], &[]);
    advertise(lab, json!({"interfaces": ["eth1"]}));
    let address = serve(lab, "second", "198.18.200.80");
    await_answer_on_second_lan(lab, address, 1);
    let [h2] = speakers::start(lab, ["h2"], &[]);
    await_line(&h1, "hearing a speaker");
    await_line(&h2, "hearing a speaker");
    let _pods = ["h1", "h2"].map(|node| ready_pod(lab, node));

    lab.unplug("h1");
    await_status(lab, "second", "h2");
    let is_h2s = || ensure_sent_to_h2(lab, address);
    promptly("clients on the second LAN are sent to h2 alone", is_h2s);
    lab.replug("h1");
    holds_for(Duration::from_secs(4), "they still are", is_h2s);
    await_answer_on_second_lan(lab, address, 2);
    assert_eq!(await_status(lab, "second", "h2")["cause"], "NodeDown");
}

#[test]
#[ignore = "needs the lab"]
fn nodes_on_two_subnets_each_announce_their_own() {
    let lab = cluster_of(&["h1", "h2", "far"]);
    let _speakers = speakers::start(&lab, ["h1", "h2", "far"], &[]);
    advertise(&lab, json!({}));
    let near =
        [1, 2, 3, 4].map(|host| serve(&lab, &format!("near{host}"), &format!("198.18.16.{host}")));
    let remote = serve(&lab, "remote", "198.19.255.50");
    await_status(&lab, "remote", "far");
    eventually("the router is answered on the far subnet", || {
        ensure!(lab.wire("router", "eth1").ask(remote).len() == 1);
        Ok(())
    });
    near.iter().for_each(|&address| _ = await_owner(&lab, address, |_| true));
    lab.unplug("h1");
    near.iter().for_each(|&address| _ = await_owner(&lab, address, |owner| owner == "h2"));
}
