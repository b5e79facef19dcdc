//! A cluster that was restored from another's backup shares that one's cloud.

use anyhow::ensure;
use lodestone_tests::{Lab, Options};
use serde_json::json;

use crate::CLUSTER;
use crate::cloud::{Cloud, restore};

#[test]
#[ignore = "needs root"]
fn a_copy_of_a_cluster_destroys_nothing_of_the_original_s_until_it_is_told_to() {
    let lab = CLUSTER.concurrent();
    let original = Cloud::new(&lab, "copied");
    let provider = original.start("a", &[]);
    original.apply("site", json!({}));
    original.await_reason("site", "Provisioned");
    let state = original.states().unwrap().remove(0);

    let other_lab = Lab::start(Options { suffix: "-copy", ..Options::nodes(0) });
    let copy = original.seen_from(&other_lab);
    restore(&other_lab, &state);
    let copied = copy.start("a", &["--drift-interval=2s"]);
    copy.until("the copy has judged the state", || {
        let events = other_lab.events("copied", "site")?;
        ensure!(events.iter().any(|it| it["type"] == "Warning" || it["reason"] == "Destroyed"));
        Ok(())
    });
    assert_eq!(original.balancers().unwrap().len(), 1);
    assert_eq!(copied.metric("applies_total").unwrap(), 0.0);
    let warning = other_lab.events("copied", "site").unwrap().remove(0);
    assert_eq!(warning["reason"], "StateOfAnotherCluster");
    let [namespace, name] =
        ["namespace", "name"].map(|key| state["metadata"][key].as_str().unwrap());
    let message = warning["message"].as_str().unwrap();
    assert!(message.contains(ANNOTATION) && message.contains(name), "{message}");

    drop(provider);
    let patch = json!({"metadata": {"annotations": {ANNOTATION: null}}});
    other_lab.patch("Secret", namespace, name, patch);
    copy.await_nothing_left();
    original.await_balancers(0);
}

/// `kubectl delete services --all` does this, and the API server's Service returns with a new UID.
#[test]
#[ignore = "needs root"]
fn a_cluster_that_loses_the_api_server_s_service_is_no_copy() {
    let lab = Lab::start(Options { suffix: "-same", ..Options::nodes(0) });
    let cloud = Cloud::new(&lab, "same");
    let provider = cloud.start("a", &[]);
    cloud.apply("site", json!({}));
    cloud.await_reason("site", "NoNodes");

    lab.delete("Service", "default", "kubernetes");
    cloud.delete("site");
    cloud.await_nothing_left();
    assert_eq!(provider.metric("failures_total").unwrap(), 0.0);
}

const ANNOTATION: &str = "provider.lodestone.io/cluster";
