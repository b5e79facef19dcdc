//! Objects that the API server accepts, and that must harm no other.

use lodestone_tests::{Output, binary};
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
