//! Nodes that fail and return, under real traffic.

use std::time::Duration;

use anyhow::ensure;
use lodestone_tests::{Signal, eventually, promptly};
use serde_json::json;

use crate::site::{Site, await_log, cluster, log_length, others};
use crate::speakers::{Tweak, await_firm_status, await_ready, await_status};

/// Longer than a returning speaker recovers. A test that ends sooner changes what the next one sees.
const RECOVERY: Duration = Duration::from_millis(3500);

#[test]
#[ignore = "needs the lab"]
fn an_unplugged_owner_is_replaced_and_takes_nothing_back() {
    let lab = cluster();
    let (site, first) = Site::announced(&lab);
    site.add_service("sharer", json!({"ports": [{"port": 81, "targetPort": 8080}]}));
    await_status(&lab, "sharer", &first);
    lab.unplug(&first);
    let second = site.await_successor(|owner| owner != first);
    for service in [&site.name, "sharer"] {
        let status = await_status(&lab, service, &second);
        assert_eq!([&status["previousNode"], &status["cause"]], [&first, "NodeDown"]);
    }
    eventually("the sharer is served too", || lab.http_get("client", (site.addresses[0], 81), "/"));

    await_firm_status(&lab, &site.name, &second);
    let (watch, logged) = (site.watch(), log_length(&lab, &second));
    lab.replug(&first);
    await_log(&lab, &second, logged, &["hearing a speaker", &first]);
    site.assert_stays(&second, RECOVERY);
    watch.assert_unbroken(&[&second]);
}

#[test]
#[ignore = "needs the lab"]
fn a_rebooted_owner_returns_with_no_second_outage() {
    let lab = cluster();
    let (site, first) = Site::announced(&lab);
    lab.unplug(&first);
    let second = site.await_successor(|owner| owner != first);
    lab.stop(&first);
    let (watch, logged) = (site.watch(), log_length(&lab, &second));
    lab.heal();
    await_log(&lab, &second, logged, &["hearing a speaker", &first]);
    site.assert_stays(&second, RECOVERY);
    watch.assert_unbroken(&[&second]);
}

#[test]
#[ignore = "needs the lab"]
fn the_last_node_takes_over_when_two_die_together_with_the_api_server() {
    let lab = cluster();
    let (site, first) = Site::announced(&lab);
    let [second, last] = others(&lab, &first);
    lab.run(
        "switch",
        &format!("printf 'link set %s nomaster\n' cp {first} {second} | ip -batch -"),
    );
    site.await_successor(|owner| owner == last);
    lab.heal();
    await_status(&lab, &site.name, &last);
    site.assert_stays(&site.await_owner(|owner| owner == last), RECOVERY);
}

#[test]
#[ignore = "needs the lab"]
fn speakers_that_the_kubelets_restart_with_no_api_server_resume_what_their_nodes_held() {
    let lab = cluster();
    let (site, first) = Site::announced(&lab);
    await_status(&lab, &site.name, &first);
    let speakers = Vec::from_iter(lab.nodes().iter().map(|node| lab.speaker_process(node)));
    lab.stop("apiserver");
    lab.unplug(&first);
    let second = site.await_successor(|owner| owner != first);
    lab.replug(&first);
    site.await_successor(|owner| owner == second);

    speakers.iter().for_each(|speaker| speaker.signal(Signal::SIGKILL));
    eventually("the speakers end", || {
        ensure!(!speakers.iter().any(|speaker| speaker.is_running()));
        Ok(())
    });
    assert_eq!(site.await_owner(|_| true), second);

    // The stored status still names the first holder.
    let watch = site.watch();
    lab.start_again("apiserver");
    await_status(&lab, &site.name, &second);
    lab.nodes().iter().for_each(|node| await_ready(&lab, node));
    site.assert_stays(&second, Duration::from_secs(1));
    watch.finish().iter().for_each(|probe| assert_eq!(probe.nodes(), [&second]));
}

#[test]
#[ignore = "needs the lab"]
fn after_a_partition_one_node_answers_and_caches_point_to_it() {
    let lab = cluster();
    let (site, first) = Site::announced(&lab);
    await_firm_status(&lab, &site.name, &first);
    // It still hears its gateway and the client, so it has no reason to think itself cut off.
    let [second, third] = others(&lab, &first);
    let hosts = [second, third, "cp".into()];
    let sources = Vec::from_iter(hosts.iter().map(|host| lab.ipv4(host).to_string())).join(", ");
    let partition = Tweak::firewall(&lab, &first, &format!("ip saddr {{ {sources} }}"));
    let deafness = hosts
        .each_ref()
        .map(|host| Tweak::firewall(&lab, host, &format!("ip saddr {}", lab.ipv4(&first))));
    let successor = promptly("two nodes answer", || {
        let answerers = lab.answerers(site.addresses[0]);
        ensure!(answerers.len() == 2 && answerers.contains(&first), "{answerers:?}");
        Ok(answerers.into_iter().find(|node| *node != first).unwrap())
    });
    await_firm_status(&lab, &site.name, &successor);
    let mac = lab.mac(&first).map(|byte| format!("{byte:02x}")).join(":");
    lab.run(
        "client",
        &format!("ip neighbour replace {} lladdr {mac} dev eth0 nud reachable", site.addresses[0]),
    );
    drop((partition, deafness));
    site.await_successor(|owner| owner == successor);
}

#[test]
#[ignore = "needs the lab"]
fn under_local_policy_the_address_follows_the_endpoint() {
    let lab = cluster();
    let (site, first) = Site::announced(&lab);
    let [second, _] = others(&lab, &first);
    let pods = lab.list("Pod", "default", "app=web").unwrap();
    let pod = pods.iter().find(|pod| pod["spec"]["nodeName"] == *second).unwrap();
    let selector = json!({&site.name: "here"});
    lab.patch(
        "Pod",
        "default",
        pod["metadata"]["name"].as_str().unwrap(),
        json!({"metadata": {"labels": selector}}),
    );
    lab.patch("Service", "default", &site.name, json!({"spec": {"selector": selector}}));
    site.await_owner(|owner| owner == second);
    assert_eq!(lab.fetch("far", site.addresses[0]).unwrap().node, second);
}
