//! Interfaces and subnets.

use std::net::IpAddr;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use lodestone_tests::{Claim, Lab, NAMESPACE, eventually, holds_for, promptly};
use serde_json::{Value, json};

use crate::speakers::{
    self, Tweak, advertise, await_condition, await_events, await_line, await_owner, await_status,
    black_hole, cluster_of, ready_pod, second_link, serve, status,
};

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
fn an_address_is_held_by_one_node_that_is_heard_on_its_link() {
    const NODES: [&str; 3] = ["h1", "h2", "h3"];
    let lab = cluster_of(&NODES);
    let _links = [("h1", 1), ("h2", 2), ("h3", 3), ("client", 9)].map(|(host, number)| {
        let link = second_link(&lab, host, number);
        lab.run(host, &format!("ip address add 2001:db8:2::{number}/64 dev eth1"));
        link
    });
    let _pods = NODES.map(|node| ready_pod(&lab, node));
    let _speakers = speakers::start(&lab, NODES, &[]);
    advertise(&lab, json!({}));
    lab.apply_layer2_pool("second", &["2001:db8:2::80/124"]);
    let claim = |service: &str| status(&lab, service).map(|mut it| it["status"].take());
    let holder = |service: &str| {
        let claim = eventually("it is held", || claim(service).and_then(node_of));
        *NODES.iter().find(|node| **node == claim).unwrap()
    };
    let await_sole_answer = |service: &str, address: IpAddr, former: &str| {
        promptly(&format!("one node answers for {service}, and not {former}"), || {
            let node = node_of(claim(service)?)?;
            let answers = lab.wire("client", "eth1").ask(address);
            let macs = Vec::from_iter(answers.iter().map(|claim| claim.mac));
            ensure!(node != former && macs == [[2, 0, 0, 0, 1, node[1..].parse()?]], "{macs:?}");
            Ok(())
        });
    };
    let await_dark = |node: &str, expected: Value| {
        eventually(&format!("the dark interfaces of {node} are {expected}"), || {
            let state = lab.get("ConfigurationState", NAMESPACE, &format!("speaker-{node}"))?;
            ensure!(state["status"]["layer2"]["darkInterfaces"] == expected, "{state}");
            Ok(())
        });
    };
    let assert_stays = |service: &str, seconds: u64, why: &str| {
        let before = claim(service).unwrap();
        holds_for(Duration::from_secs(seconds), why, || {
            let now = claim(service)?;
            ensure!((&now["node"], &now["term"]) == (&before["node"], &before["term"]), "{now}");
            Ok(())
        });
    };

    // IPv6 is alone on the link at first, so that only NDP can find the fault.
    let six = serve(&lab, "six", "2001:db8:2::80");
    for side in ["iifname", "oifname"] {
        let victim = holder("six");
        let hole = black_hole(&lab, victim, &[side]);
        await_sole_answer("six", six, victim);
        await_dark(victim, json!(["eth1"]));
        drop(hole);
        await_dark(victim, Value::Null);
    }
    lab.delete("Service", "default", "six");

    let four = serve(&lab, "four", "198.18.200.80");
    let victim = holder("four");
    await_sole_answer("four", four, "");
    let stall = Tweak::new(&lab, "switch", "ip link set lan2 down", "ip link set lan2 up");
    assert_stays("four", 4, "a stalled switch moves nothing");
    drop(stall);
    let isolation = NODES.map(|node| {
        let set = |state| format!("bridge link set dev {node}-2 isolated {state}");
        Tweak::new(&lab, "switch", &set("on"), &set("off"))
    });
    assert_stays("four", 5, "isolated ports move nothing");
    drop(isolation);

    let hole = black_hole(&lab, victim, &["iifname", "oifname"]);
    await_sole_answer("four", four, victim);
    assert_eq!(claim("four").unwrap()["cause"], "InterfaceLost");
    for number in 81..85 {
        let name = format!("new{number}");
        serve(&lab, &name, &format!("198.18.200.{number}"));
        assert_ne!(holder(&name), victim);
    }
    assert_stays("four", 2, "it does not flap");
    drop(hole);
    await_dark(victim, Value::Null);
    assert_stays("four", 2, "it does not come back");

    let victim = holder("four");
    lab.unplug(victim);
    await_sole_answer("four", four, victim);
    holds_for(Duration::from_secs(3), "one node answers", || {
        let answers = lab.wire("client", "eth1").ask(four);
        ensure!(answers.len() == 1, "{answers:?}");
        Ok(())
    });
}

fn node_of(claim: Value) -> Result<String> {
    Ok(claim["node"].as_str().context("no node")?.into())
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
