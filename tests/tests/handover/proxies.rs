//! Nodes whose service proxy dies, restarts or loses its rules.

use std::net::SocketAddr;
use std::time::Duration;
use std::{io, thread};

use anyhow::{Result, ensure};
use lodestone_tests::{Lab, NAMESPACE, Signal, eventually, holds_for};
use serde_json::{Value, json};
use socket2::{Domain, Socket, Type};

use crate::lifecycle::await_status;
use crate::site::{Site, advertise_from, cluster};

/// Restarts these nodes' proxies when it is dropped.
struct Mend<'a>(&'a Lab, &'a [&'a str]);

impl Drop for Mend<'_> {
    fn drop(&mut self) {
        self.1.iter().for_each(|node| self.0.restart_kube_proxy(node));
    }
}

fn report(lab: &Lab, node: &str) -> Result<Value> {
    let state = lab.get("ConfigurationState", NAMESPACE, &format!("speaker-{node}"));
    Ok(state?["status"]["layer2"].take())
}

pub(crate) fn await_unfit(lab: &Lab, node: &str) {
    eventually(&format!("{node} is unfit"), || {
        ensure!(report(lab, node)?["awaitingProxy"] == true);
        Ok(())
    });
}

/// Waits until every node is fit, and has had time to see its proxy's rules work.
fn await_all_fit(lab: &Lab) {
    for node in lab.nodes() {
        eventually(&format!("{node} is fit"), || {
            ensure!(report(lab, &node)?["awaitingProxy"].is_null());
            Ok(())
        });
    }
    thread::sleep(Duration::from_secs(2));
}

fn assert_stays(lab: &Lab, site: &Site<'_>, node: &str) {
    holds_for(Duration::from_secs(3), "the addresses stay", || {
        for &address in &site.addresses {
            ensure!(lab.owner(address)? == node);
        }
        Ok(())
    });
}

fn assert_served(lab: &Lab, site: &Site<'_>) {
    for &address in &site.addresses {
        eventually("every connection is served", || {
            (0..12).try_for_each(|_| lab.fetch("far", address).map(drop))
        });
    }
}

#[test]
#[ignore = "needs root: run `make test`"]
fn a_holder_with_no_rules_gives_way_unless_no_node_has_any() {
    let lab = cluster();
    let site = Site::on(&lab, "n1");
    advertise_from(&lab, "L2Advertisement", &["n1", "n2", "n3"]);
    await_all_fit(&lab);
    let _mend = Mend(&lab, &["n1", "n2", "n3"]);
    lab.nodes().iter().for_each(|node| lab.kill_kube_proxy(node));
    lab.run("n1", "nft flush ruleset");
    // These keep their open connections to the API server, and so can report. n1 may too.
    for node in ["n2", "n3"] {
        lab.run(node, "nft flush map ip kube-proxy service-ips");
    }
    await_status(&lab, "n2, n3 has lost its rules");
    assert_stays(&lab, &site, "n1");

    lab.restart_kube_proxy("n2");
    site.await_holder("n2");
    assert_served(&lab, &site);
}

#[test]
#[ignore = "needs root: run `make test`"]
fn a_port_that_a_client_used_while_the_rules_were_lost_works_once_they_are_back() {
    let lab = cluster();
    let site = Site::on(&lab, "n1");
    await_all_fit(&lab);
    assert_served(&lab, &site);
    let connect = || {
        lab.on("far", || -> io::Result<()> {
            let socket = Socket::new(Domain::IPV4, Type::STREAM, None)?;
            socket.bind(&SocketAddr::from(([0; 4], 20_000)).into())?;
            let server = SocketAddr::new(site.addresses[0], 80);
            socket.connect_timeout(&server.into(), Duration::from_millis(500))
        })
    };
    let (speaker, mend) = (lab.speaker_process("n1"), Mend(&lab, &["n1"]));
    // It would put its own rules back within a second, and those refuse what is not translated.
    speaker.signal(Signal::SIGSTOP);
    lab.run("n1", "nft 'flush map ip kube-proxy service-ips; delete table ip lodestone'");
    let attempt = connect();
    speaker.signal(Signal::SIGCONT);
    attempt.expect_err("no rules");
    await_status(&lab, "The service proxy of n1 has lost its rules");
    drop(mend);
    await_all_fit(&lab);
    connect().expect("the first attempt succeeds");
}

#[test]
#[ignore = "needs root: run `make test`"]
fn a_node_withdraws_its_routes_while_its_proxy_has_no_rules_and_calls_itself_healthy() {
    let lab = cluster();
    let site = Site::routed(&lab);
    await_all_fit(&lab);
    let mend = Mend(&lab, &["n2"]);
    lab.run("n2", "nft flush map ip6 kube-proxy service-ips");
    site.await_next_hops(2);
    assert_served(&lab, &site);
    drop(mend);
    site.await_next_hops(3);
}

#[test]
#[ignore = "needs root: run `make test`"]
fn a_node_with_no_proxy_keeps_its_addresses_and_gets_no_new_one() {
    let lab = cluster();
    let site = Site::on(&lab, "n1");
    advertise_from(&lab, "L2Advertisement", &["n1", "n2", "n3"]);
    await_all_fit(&lab);
    let (probers, mend) = (site.probe(), Mend(&lab, &["n1", "n2"]));
    lab.kill_kube_proxy("n1");
    lab.kube_proxy("n2").unwrap().signal(Signal::SIGSTOP);
    ["n1", "n2"].into_iter().for_each(|node| await_unfit(&lab, node));
    lab.apply_pool("more", &["198.18.20.1-198.18.20.4"]);
    for name in ["one", "two", "three", "four"] {
        lab.apply_web_service(name, json!({}));
        let address = lab.await_addresses(name, 1)[0];
        assert_eq!(eventually("a node answers", || lab.owner(address)), "n3");
    }
    drop(mend);
    assert_stays(&lab, &site, "n1");
    probers.assert_none_lost();
}
