//! Speakers that have only their nodes' tokens still get their work done.

use std::time::Duration;

use anyhow::{Result, ensure};
use lodestone_tests::speakers::{
    self, advertise, await_condition, await_status, cluster_of, serve, start_allocator,
};
use lodestone_tests::{Daemon, Lab, NAMESPACE, eventually, holds_for};
use serde_json::{Value, json};

use crate::account::Account;

#[test]
#[ignore = "needs the lab"]
fn a_dead_node_s_status_is_taken_over_and_one_that_nobody_needs_is_deleted() {
    let lab = cluster_of(&["h1", "h2"]);
    let h1 = start(&lab, "h1");
    advertise(&lab, json!({}));
    serve(&lab, "kept", "198.18.16.1");
    serve(&lab, "gone", "198.18.16.2");
    for service in ["kept", "gone"] {
        await_status(&lab, service, "h1");
    }
    drop(h1);
    lab.delete("Service", "default", "gone");
    lab.delete("Node", "", "h1");

    let h2 = start(&lab, "h2");
    await_status(&lab, "kept", "h2");
    eventually("the other status goes", || {
        ensure!(lab.list("ServiceL2Status", NAMESPACE, "")?.len() == 1);
        Ok(())
    });
    assert!(!h2.log().contains("ValidatingAdmissionPolicy"), "{}", h2.log());
}

#[test]
#[ignore = "needs the lab"]
fn a_speaker_reports_the_network_of_its_node_and_follows_it() {
    let lab = cluster_of(&["h1"]);
    let _h1 = start(&lab, "h1");
    let first = eventually("there is a report", || state(&lab, "h1"));
    assert_eq!(first["network"]["subnets"][0], "198.18.0.0/18", "{first}");

    let route = "default table 7 nexthop via 198.18.0.7 nexthop via 198.18.0.8";
    let [add, delete] = ["add", "delete"].map(|verb| format!("ip route {verb} {route}"));
    let _route = speakers::Tweak::new(&lab, "h1", &add, &delete);
    eventually("both hops are reported", || {
        let gateways = state(&lab, "h1")?["network"]["gateways"].to_string();
        ensure!(gateways.contains(r#""198.18.0.7","198.18.0.8""#), "{gateways}");
        Ok(())
    });
}

#[test]
#[ignore = "needs the lab"]
fn a_report_that_is_left_behind_pins_no_condition_and_reaches_no_other_service() {
    let lab = cluster_of(&["h1"]);
    let h1 = start(&lab, "h1");
    advertise(&lab, json!({}));
    serve(&lab, "site", "198.18.16.1");
    let allocator = start_allocator(&lab);
    eventually("the allocator has adopted the Service", || {
        ensure!(!lab.get("Service", "default", "site")?["status"]["conditions"].is_null());
        Ok(())
    });
    drop(h1);

    let requests = ["kubernetes", "site"].map(|name| {
        let version = lab.get("Service", "default", name).unwrap()["metadata"]["resourceVersion"].take();
        let silence = json!({"reason": "NoSpeaker", "cause": "\u{1b}[2J"});
        json!({"serviceNamespace": "default", "serviceName": name, "serviceVersion": version, "silence": silence})
    });
    lab.apply("{apiVersion: metallb.io/v1beta1, kind: ConfigurationState, metadata: {name: speaker-dead}}");
    let status = json!({"status": {"pendingConditions": requests}});
    lab.patch("ConfigurationState", NAMESPACE, "speaker-dead", status);
    let message = await_condition(&lab, "site", Some("NoSpeaker"));
    assert_eq!(message, "No node announces this Service: ?[2J.");
    assert!(lab.get("Service", "default", "kubernetes").unwrap()["status"]["conditions"].is_null());

    let h1 = start(&lab, "h1");
    await_condition(&lab, "site", None);
    drop((h1, allocator));
    let _allocator = start_allocator(&lab);
    holds_for(Duration::from_secs(3), "the condition stays away", || count_silent(&lab, 0));
}

#[test]
#[ignore = "needs the lab"]
fn more_silent_services_than_a_report_holds_all_get_the_condition_and_lose_it() {
    const COUNT: usize = 250;
    let lab = cluster_of(&["h1"]);
    let _h1 = start(&lab, "h1");
    for number in 1..=COUNT {
        serve(&lab, &format!("s{number}"), &format!("198.18.16.{number}"));
    }
    let pending = |count| {
        let requests = state(&lab, "h1")?["pendingConditions"].as_array().map_or(0, Vec::len);
        ensure!(requests == count, "there are {requests}");
        Ok(())
    };
    eventually("the report is full while there is no allocator", || pending(100));

    let _allocator = start_allocator(&lab);
    eventually("each has the condition", || count_silent(&lab, COUNT));
    eventually("the report is empty again", || pending(0));
    advertise(&lab, json!({}));
    eventually("none has it", || count_silent(&lab, 0));
}

/// A speaker with the token of a Pod on its node.
fn start<'a>(lab: &'a Lab, node: &str) -> Daemon<'a> {
    let token = Account::on_node(lab, NAMESPACE, "speaker", node).token;
    let kubeconfig = format!("--kubeconfig={}", lab.kubeconfig_with(node, &token));
    let [speaker] = speakers::start(lab, [node], &[&kubeconfig]);
    speaker
}

fn state(lab: &Lab, node: &str) -> Result<Value> {
    let status =
        lab.get("ConfigurationState", NAMESPACE, &format!("speaker-{node}"))?["status"].take();
    ensure!(!status.is_null(), "it has no status yet");
    Ok(status)
}

fn count_silent(lab: &Lab, expected: usize) -> Result<()> {
    let services = lab.list("Service", "default", "")?;
    let silent = services.iter().filter_map(speakers::announced).count();
    ensure!(silent == expected, "{silent} have it");
    Ok(())
}
