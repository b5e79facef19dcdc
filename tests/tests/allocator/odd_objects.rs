//! Objects that the API server accepts, and that must harm no other.

use anyhow::ensure;
use lodestone_tests::{Output, binary, eventually};
use serde_json::json;

use crate::{CLUSTER, await_holds, await_reason, start};

#[test]
#[ignore = "needs the lab"]
fn a_service_with_an_odd_time_keeps_its_address_and_a_duplicate_is_named() {
    let lab = CLUSTER.exclusive();
    lab.apply_pool("lan", &["198.18.16.1-198.18.16.9"]);
    let allocator = start(&lab, "a", &[]);
    for (name, address) in [("fields", "198.18.16.1"), ("condition", "198.18.16.2")] {
        lab.apply_web_service(name, json!({}));
        await_holds(&lab, name, &[address]);
    }
    drop(allocator);
    let replace = |path| {
        json!([{"op": "replace", "path": path, "value": "9999-12-31T00:00:00Z"}]).to_string()
    };
    let patch = ["patch", "service", "--type=json", "--patch"];
    lab.kubectl(&[&patch[..], &[&replace("/metadata/managedFields/0/time"), "fields"]].concat());
    let time = replace("/status/conditions/0/lastTransitionTime");
    lab.kubectl(&[&patch[..], &[&time, "condition", "--subresource=status"]].concat());

    let allocator = start(&lab, "a", &[]);
    lab.apply_web_service("next", json!({}));
    await_holds(&lab, "next", &["198.18.16.3"]);

    drop(allocator);
    lab.patch(
        "Service",
        "default",
        "next",
        json!({"status": {"loadBalancer": {"ingress": [{"ip": "198.18.16.1"}]}}}),
    );
    let status = Output::of(lab.command("cp", binary()).arg("status"), "");
    lab.kubectl(&["delete", "service", "fields", "condition"]);
    assert!(status.unwrap().contains("198.18.16.1 is held by default/fields"));
}

#[test]
#[ignore = "needs the lab"]
fn holders_with_one_sharing_key_and_one_port_are_named_as_duplicates() {
    let lab = CLUSTER.exclusive();
    for (name, port) in [("first", 80), ("second", 81), ("third", 80)] {
        let annotations = json!({"metallb.io/allow-shared-ip": "key"});
        let changes =
            json!({"metadata": {"annotations": annotations}, "spec": {"ports": [{"port": port}]}});
        lab.apply_web_service(name, changes);
        let status = json!({"status": {"loadBalancer": {"ingress": [{"ip": "198.18.16.1"}]}}});
        lab.patch("Service", "default", name, status);
        let report = Output::of(lab.command("cp", binary()).arg("status"), "").unwrap();
        assert_eq!(report.contains("198.18.16.1 is held by"), name == "third", "{report}");
    }
}

#[test]
#[ignore = "needs the lab"]
fn a_service_behind_a_dead_webhook_is_told_so_and_the_next_is_served() {
    let lab = CLUSTER.exclusive();
    lab.apply_pool("lan", &["198.18.16.1-198.18.16.9"]);
    lab.apply_web_service("guarded", json!({"metadata": {"labels": {"guarded": "yes"}}}));
    let rule = json!({"apiGroups": [""], "apiVersions": ["v1"], "operations": ["UPDATE"], "resources": ["services/status"]});
    let webhook = json!({
        "name": "dead.example.com", "clientConfig": {"url": "https://127.0.0.1:9"}, "rules": [rule],
        "objectSelector": {"matchLabels": {"guarded": "yes"}},
        "sideEffects": "None", "admissionReviewVersions": ["v1"],
    });
    let kind = "ValidatingWebhookConfiguration";
    let api = "admissionregistration.k8s.io/v1";
    lab.apply_json(json!({"apiVersion": api, "kind": kind, "metadata": {"name": "dead"}, "webhooks": [webhook]}))
        .unwrap();
    eventually("the webhook applies", || {
        let write = "kubectl patch service guarded --subresource=status --dry-run=server \
                     --patch '{\"metadata\": {\"labels\": {\"a\": \"b\"}}}'";
        let output = Output::of(lab.command("cp", "sh").args(["-c", write]), "");
        ensure!(output.stderr.contains("failed calling webhook"), "{output:?}");
        Ok(())
    });

    let _allocator = start(&lab, "a", &[]);
    lab.apply_web_service("next", json!({}));
    lab.await_addresses("next", 1);
    eventually("an event names the webhook", || {
        let events = lab.kubectl(&["events", "--for=service/guarded"]);
        ensure!(events.contains("dead.example.com"), "{events}");
        Ok(())
    });
    lab.delete(kind, "", "dead");
    lab.await_addresses("guarded", 1);
}

#[test]
#[ignore = "needs the lab"]
fn a_service_with_all_the_annotations_that_fit_is_served_and_so_is_the_next() {
    let lab = CLUSTER.exclusive();
    lab.apply_pool("lan", &["198.18.16.1-198.18.16.9"]);
    let _allocator = start(&lab, "a", &[]);
    let full = json!({"metadata": {"annotations": {"a": "x".repeat((256 << 10) - 1)}}});
    let longest = "n".repeat(63);
    for (name, changes, address) in
        [("full", full, "198.18.16.1"), (&longest, json!({}), "198.18.16.2")]
    {
        lab.apply_web_service(name, changes);
        await_holds(&lab, name, &[address]);
        await_reason(&lab, name, "Allocated");
    }
}
