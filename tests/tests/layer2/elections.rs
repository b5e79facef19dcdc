//! Who is elected, in clusters of several shapes.

use std::time::Duration;

use anyhow::ensure;
use lodestone_tests::{NAMESPACE, Signal, eventually, holds_for};
use serde_json::json;

use crate::speakers::{
    self, Tweak, advertise, assert_stays, await_line, await_owner, await_status, await_successor,
    cluster_of, ready_pod, serve, status,
};

#[test]
#[ignore = "needs the lab"]
fn a_cluster_of_one_node_grows_to_two_and_fails_over() {
    let lab = cluster_of(&["h1"]);
    advertise(&lab, json!({}));
    let addresses = [serve(&lab, "four", "198.18.16.1"), serve(&lab, "six", "2001:db8::1:1")];
    let _h1 = speakers::start(&lab, ["h1"], &[]);
    for address in addresses {
        await_owner(&lab, address, |owner| owner == "h1");
    }

    speakers::add_node(&lab, "h2");
    let _h2 = speakers::start(&lab, ["h2"], &[]);
    assert_eq!(addresses.map(|address| lab.owner(address).unwrap()), ["h1", "h1"]);
    lab.unplug("h1");
    for address in addresses {
        await_successor(&lab, address, |owner| owner == "h2");
    }
}

#[test]
#[ignore = "needs the lab"]
fn a_cold_start_resumes_from_the_statuses_and_rewrites_none() {
    let lab = cluster_of(&["h1", "h2", "h3"]);
    advertise(&lab, json!({}));
    let address = serve(&lab, "site", "198.18.16.2");
    let running = speakers::start(&lab, ["h1", "h2", "h3"], &[]);
    let first = await_owner(&lab, address, |_| true);
    running[usize::from(first.as_bytes()[1] - b'1')].process().signal(Signal::SIGTERM);
    let second = await_successor(&lab, address, |owner| owner != first);
    assert_eq!(await_status(&lab, "site", &second)["cause"], "NodeLeft");
    let before = status(&lab, "site").unwrap();

    drop(running);
    let _running = speakers::start(&lab, ["h1", "h2", "h3"], &[]);
    assert_eq!(await_owner(&lab, address, |_| true), second);
    holds_for(Duration::from_secs(3), "the status is left alone", || {
        ensure!(status(&lab, "site")? == before);
        Ok(())
    });
}

#[test]
#[ignore = "needs the lab"]
fn a_preference_moves_an_address_and_a_rebalance_brings_it_back() {
    let lab = cluster_of(&["h1", "h2"]);
    let running = speakers::start(&lab, ["h1", "h2"], &[]);
    running.iter().for_each(|speaker| await_line(speaker, "hearing a speaker"));
    advertise(&lab, json!({}));
    let address = serve(&lab, "site", "198.18.16.3");
    let first = await_owner(&lab, address, |_| true);
    let other = if first == "h1" { "h2" } else { "h1" };
    let only = |node: &str| json!({"matchLabels": {"kubernetes.io/hostname": node}});

    advertise(&lab, json!({"preferredNodeSelectors": [{"weight": 5, "preference": only(other)}]}));
    assert_eq!(await_status(&lab, "site", other)["cause"], "Preferred");
    advertise(&lab, json!({}));
    assert_stays(&lab, address, other, Duration::from_secs(1));

    let request = json!({"metadata": {"annotations": {"lodestone.io/rebalance": "now"}}});
    lab.patch("ServiceL2Status", NAMESPACE, "l2-default.site", request);
    assert_eq!(await_status(&lab, "site", &first)["cause"], "Rebalanced");
    eventually("the request is acknowledged", || {
        ensure!(status(&lab, "site")?["metadata"]["annotations"].is_null());
        Ok(())
    });

    advertise(&lab, json!({"nodeSelectors": [only(other)]}));
    assert_eq!(await_status(&lab, "site", other)["cause"], "NodeIneligible");
    await_owner(&lab, address, |owner| owner == other);
}

#[test]
#[ignore = "needs the lab"]
fn under_failback_a_returning_node_takes_its_address_back() {
    let lab = cluster_of(&["h1", "h2"]);
    let running = speakers::start(&lab, ["h1", "h2"], &["--l2-failback"]);
    running.iter().for_each(|speaker| await_line(speaker, "hearing a speaker"));
    let only_h1 = json!({"matchLabels": {"kubernetes.io/hostname": "h1"}});
    advertise(&lab, json!({"preferredNodeSelectors": [{"weight": 5, "preference": only_h1}]}));
    let address = serve(&lab, "site", "198.18.16.7");
    await_status(&lab, "site", "h1");
    lab.unplug("h1");
    await_successor(&lab, address, |owner| owner == "h2");
    await_status(&lab, "site", "h2");
    lab.replug("h1");
    assert_eq!(await_status(&lab, "site", "h1")["cause"], "Preferred");
    await_owner(&lab, address, |owner| owner == "h1");
}

#[test]
#[ignore = "needs the lab"]
fn a_firewall_or_another_key_still_leaves_one_announcer_and_a_warning() {
    let lab = cluster_of(&["h1", "h2", "h3"]);
    let _firewall = Tweak::firewall(&lab, "h2", "udp dport 7946");
    lab.apply(&format!("{{apiVersion: v1, kind: Secret, metadata: {{name: other, namespace: {NAMESPACE}}}, stringData: {{secretkey: other}}}}"));
    // No DaemonSet names it, so no allocator would grant it.
    let rule = json!({"apiGroups": [""], "resources": ["secrets"], "resourceNames": ["other"], "verbs": ["list", "watch"]});
    lab.patch("Role", NAMESPACE, "lodestone-speaker-secrets", json!({"rules": [rule]}));
    let [h1, h2] = speakers::start(&lab, ["h1", "h2"], &[]);
    let _h3 = speakers::start(&lab, ["h3"], &["--ml-secret-name=other"]);
    let _pods = ["h1", "h2", "h3"].map(|node| ready_pod(&lab, node));
    advertise(&lab, json!({}));
    let addresses =
        [4, 5, 6].map(|host| serve(&lab, &format!("site{host}"), &format!("198.18.16.{host}")));

    await_line(&h1, "sealed with another key");
    await_line(&h2, "a firewall on UDP port 7946");
    eventually("the speaker's state names the unheard", || {
        let mut report =
            lab.get("ConfigurationState", NAMESPACE, "speaker-h2")?["status"]["layer2"].take();
        ensure!(report["unheard"].take().as_array().is_some_and(|nodes| nodes.len() == 2));
        Ok(())
    });
    let owners = addresses.map(|address| await_owner(&lab, address, |_| true));
    lab.unplug(&owners[0]);
    await_successor(&lab, addresses[0], |owner| owner != owners[0]);
}
