//! Rollouts of a `Local` application.

use std::time::Duration;

use anyhow::ensure;
use lodestone_tests::speakers::Tweak;
use lodestone_tests::{Application, Connections, Lab, Signal, eventually, holds_for};

use crate::proxies::await_unfit;
use crate::site::{Probers, Site, advertise_from, assert_unbroken, cluster};

/// The site's other Services show when hand-over works.
fn by_layer2(lab: &Lab) -> Site<'_> {
    let site = Site::on(lab, "n1");
    advertise_from(lab, "L2Advertisement", &["n1", "n2", "n3"]);
    lab.apply_pool("app", &["198.18.18.0/24", "2001:db8::1:1800/120"]);
    site
}

fn by_bgp(lab: &Lab) -> Site<'_> {
    let site = Site::routed(lab);
    lab.apply_pool("app", &["198.18.130.0/24", "2001:db8:b::1800/120"]);
    site
}

fn hold(lab: &Lab, application: &Application<'_>) -> Vec<Connections> {
    application.addresses.iter().map(|&it| lab.hold_connections("far", it, 8)).collect()
}

fn is_served_by(lab: &Lab, application: &Application<'_>, node: &str) -> anyhow::Result<()> {
    for &address in application.addresses.iter().cycle().take(16) {
        let page = lab.fetch("far", address)?;
        ensure!(page.node == node, "{page:?}");
    }
    Ok(())
}

#[test]
#[ignore = "needs root: run `make test`"]
fn one_replica_moves_to_another_node_once_its_proxy_serves_it_and_nothing_is_lost() {
    for announce in [by_layer2, by_bgp] {
        let lab = cluster();
        announce(&lab);
        let application = Application::start(&lab, &["n1"], 120);
        let (probers, held) = (Probers::of(&lab, &application.addresses), hold(&lab, &application));
        application.roll_to(&["n2"]);
        eventually("n2 takes over", || is_served_by(&lab, &application, "n2"));

        // This proxy is as late as the test likes.
        let proxy = lab.kube_proxy("n3").unwrap();
        proxy.signal(Signal::SIGSTOP);
        await_unfit(&lab, "n3");
        application.roll_to(&["n3"]);
        application.await_termination("n2");
        let stays = || is_served_by(&lab, &application, "n2");
        holds_for(Duration::from_secs(4), "the terminating Pod serves", stays);
        proxy.signal(Signal::SIGCONT);
        eventually("n3 takes over", || is_served_by(&lab, &application, "n3"));
        assert_unbroken(held);
        application.end_grace();
        application.await_pods(1);
        probers.assert_none_lost();
    }
}

#[test]
#[ignore = "needs root: run `make test`"]
fn with_no_hand_over_a_terminating_pod_keeps_its_connections_while_it_serves() {
    let lab = cluster();
    // As IP source guard does, this stops what is passed on.
    let guard =
        "nft 'table netdev guard { chain n1 { type filter hook ingress device n1 priority 0;
        ip protocol tcp ip ttl 0-1 drop; ip6 nexthdr tcp ip6 hoplimit 0-1 drop; }; }'";
    let _switch = Tweak::new(&lab, "switch", guard, "nft delete table netdev guard");
    lab.apply_layer2_pool("app", &["198.18.19.0/24", "2001:db8::1:1900/120"]);
    let application = Application::start(&lab, &["n1"], 120);
    let held = hold(&lab, &application);
    application.roll_to(&["n2"]);
    application.await_termination("n1");
    let stays = || is_served_by(&lab, &application, "n1");
    holds_for(Duration::from_secs(4), "the terminating Pod serves", stays);
    assert_unbroken(held);
    // Kubernetes takes a Pod that only closes its ports to be serving.
    lab.http_get("far", (application.addresses[0], 80), "/close").expect_err("no page");
    eventually("n2 takes over", || is_served_by(&lab, &application, "n2"));
}
