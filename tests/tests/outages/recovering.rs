//! What the daemons know after a fault of the control plane.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use lodestone_tests::speakers::{
    self, Tweak, advertise, await_line, await_owner, cluster_of, set_endpoint,
};
use lodestone_tests::{
    Daemon, Lab, NAMESPACE, Signal, binary, eventually, eventually_within, holds_for,
};
use serde_json::json;

const RECOVERY: Duration = Duration::from_secs(30);

fn allocator(lab: &Lab) -> Daemon<'_> {
    let kubeconfig = format!("--kubeconfig={}", lab.kubeconfig_for("controller"));
    lab.spawn("allocator", "h3", &[binary(), "allocator", &kubeconfig, "--pod-name=a"])
}

fn create(lab: &Lab, name: &str) -> String {
    lab.apply_web_service(name, json!({"spec": {"selector": null}}));
    eventually_within(RECOVERY, "it has an address", || {
        lab.addresses("default", name)?.pop().context("none")
    })
    .to_string()
}

fn write_often(lab: &Lab, times: u32) {
    for number in 0..times {
        lab.patch(
            "Namespace",
            "",
            "kube-public",
            json!({"metadata": {"labels": {"n": number.to_string()}}}),
        );
    }
}

#[test]
#[ignore = "needs the lab"]
fn after_a_restore_no_address_is_given_twice_even_by_a_daemon_that_slept_through_it() {
    for is_frozen in [false, true] {
        let lab = cluster_of(&["h1"]);
        advertise(&lab, json!({}));
        let (allocator, [speaker]) = (allocator(&lab), speakers::start(&lab, ["h1"], &[]));
        let first = create(&lab, "first");
        set_endpoint(&lab, "first", true);
        lab.save_etcd();
        write_often(&lab, 100);
        lab.delete("Service", "default", "first");
        let pinned = json!({"spec": {"loadBalancerIP": "198.18.16.77"}});
        lab.apply_web_service("lost", pinned);
        lab.await_addresses("lost", 1);

        let daemons = [&allocator, &speaker].map(Daemon::process);
        daemons.iter().filter(|_| is_frozen).for_each(|daemon| daemon.signal(Signal::SIGSTOP));
        lab.restore_etcd();
        // Past the version that the daemons last saw.
        write_often(&lab, if is_frozen { 200 } else { 0 });
        daemons.iter().for_each(|daemon| daemon.signal(Signal::SIGCONT));
        assert_ne!(create(&lab, "next"), first);
        eventually_within(RECOVERY, "the restored Service is announced", || {
            lab.owner(first.parse::<std::net::IpAddr>()?)
        });
    }
}

#[test]
#[ignore = "needs the lab"]
fn after_an_outage_nothing_is_given_from_a_pool_as_it_was() {
    let lab = cluster_of(&["h1"]);
    let allocator = allocator(&lab);
    create(&lab, "before");
    for round in 0..2 {
        // While the allocator is cut off, each of its watches backs off by its own chance.
        let cut = Tweak::new(
            &lab,
            "cp",
            "nft 'table ip fault { chain input { type filter hook input priority 0; ip saddr 198.18.0.23 tcp dport 6443 reject with tcp reset; }; }'; ss -K dst 198.18.0.23",
            "nft delete table ip fault",
        );
        await_line(&allocator, "cannot watch");
        std::thread::sleep(Duration::from_secs(if round == 0 { 3 } else { 12 }));
        lab.apply_pool("lan", &[&format!("198.18.{}.0/24", 40 + round)]);
        let name = format!("after-{round}");
        lab.apply_web_service(&name, json!({"spec": {"selector": null}}));
        drop(cut);
        assert!(create(&lab, &name).starts_with(&format!("198.18.{}.", 40 + round)));
    }
}

fn age(lab: &Lab, host: &str) -> Result<f64> {
    let page = lab.http_get(host, ([127, 0, 0, 1], 7472), "/metrics")?;
    let value =
        page.lines().find_map(|line| line.strip_prefix("lodestone_api_last_answer_age_seconds "));
    Ok(value.context("no such metric")?.parse()?)
}

#[test]
#[ignore = "needs the lab"]
fn a_speaker_has_one_connection_and_notices_its_silent_death_and_a_revoked_token() {
    let lab = cluster_of(&["h1", "h2"]);
    advertise(&lab, json!({}));
    let [h1] = speakers::start(&lab, ["h1"], &[]);
    await_owner(&lab, speakers::serve(&lab, "site", "198.18.16.1"), |_| true);
    holds_for(Duration::from_secs(2), "it has at most two connections, and fresh answers", || {
        let connections = lab.run("h1", "ss -Htn state all dport = :6443");
        ensure!(
            connections.lines().filter(|line| line.contains("ESTAB")).count() <= 2
                && age(&lab, "h1")? < 20.0,
            "{connections}"
        );
        Ok(())
    });

    lab.kubectl(&["-n", NAMESPACE, "create", "serviceaccount", "doomed"]);
    let kubeconfig = format!("--kubeconfig={}", lab.kubeconfig_for("doomed"));
    lab.kubectl(&[
        "create",
        "clusterrolebinding",
        "doomed",
        "--clusterrole=cluster-admin",
        "--serviceaccount=metallb-system:doomed",
    ]);
    let [h2] = speakers::start(&lab, ["h2"], &[&kubeconfig]);
    lab.delete("ServiceAccount", NAMESPACE, "doomed");
    lab.delete("ClusterRoleBinding", "", "doomed");
    let silence = Tweak::firewall(&lab, "h1", "tcp sport 6443");
    eventually_within(Duration::from_secs(35), "it notices", || {
        ensure!(h1.log().contains("cannot watch services"));
        Ok(())
    });
    eventually("both say for how long they have had no answer", || {
        ensure!(age(&lab, "h1")? > 30.0 && age(&lab, "h2")? > 30.0);
        Ok(())
    });
    await_line(&h2, "refuses these credentials");
    drop(silence);
    eventually_within(RECOVERY, "it recovers", || {
        ensure!(age(&lab, "h1")? < 16.0);
        Ok(())
    });
}
