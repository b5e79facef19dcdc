//! Nothing outlives its Service.

use anyhow::ensure;
use serde_json::json;

use crate::CLUSTER;
use crate::cloud::{Cloud, restore};

#[test]
#[ignore = "needs root"]
fn what_was_deleted_retyped_or_created_again_while_no_provider_ran_is_destroyed() {
    let lab = CLUSTER.concurrent();
    let cloud = Cloud::new(&lab, "absent");
    let provider = cloud.start("a", &[]);
    let services = ["deleted", "retyped", "forced", "again"];
    services.iter().for_each(|name| cloud.apply(name, json!({})));
    let before = services.map(|name| cloud.await_reason(name, "Provisioned"));
    drop(provider);

    cloud.patch("retyped", json!({"spec": {"type": "ClusterIP"}}));
    for name in ["forced", "again"] {
        cloud.patch(name, json!({"metadata": {"finalizers": null}}));
    }
    ["deleted", "forced", "again"].iter().for_each(|name| cloud.delete(name));
    cloud.apply("again", json!({}));
    assert!(cloud.get("deleted").is_ok());
    let plan = cloud.plan("deleted", &[]).unwrap();
    assert!(plan.contains("0 to add, 0 to change, 5 to destroy"), "{plan}");

    let _provider = cloud.start("a", &[]);
    assert_ne!(cloud.await_reason("again", "Provisioned"), before[3]);
    cloud.until("only the new Service has anything", || {
        let (retyped, left) = (cloud.get("retyped")?, cloud.balancers()?);
        ensure!(
            left.len() == 1 && left[0]["name"] == "again" && cloud.states()?.len() == 1,
            "{left:?}"
        );
        ensure!(
            retyped["metadata"]["finalizers"].is_null()
                && retyped["status"] == json!({"loadBalancer": {}})
        );
        Ok(())
    });
    ["retyped", "again"].iter().for_each(|name| cloud.delete(name));
    cloud.await_nothing_left();
    cloud.await_balancers(0);
}

#[test]
#[ignore = "needs root"]
fn a_service_that_passes_to_another_provider_leaves_nothing_with_the_first() {
    let lab = CLUSTER.concurrent();
    let (old, new) = (Cloud::new(&lab, "old"), Cloud::new(&lab, "new"));
    let (first, _second) = (old.start("a", &[]), new.start("a", &[]));
    old.apply("site", json!({}));
    let before = old.await_reason("site", "Provisioned");
    drop(first);
    old.patch("site", json!({"spec": {"type": "ClusterIP"}}));
    old.patch(
        "site",
        json!({"spec": {"type": "LoadBalancer", "loadBalancerClass": "example.com/new"}}),
    );
    let after = old.until("the second provider serves it", || {
        let said = old.await_reason("site", "Provisioned");
        ensure!(said != before);
        Ok((said, old.ingress("site")))
    });

    let _first = old.start("a", &[]);
    old.until("the first has let it go", || {
        ensure!(old.states()?.is_empty() && old.balancers()?.is_empty());
        Ok(())
    });
    assert_eq!((old.await_reason("site", "Provisioned"), old.ingress("site")), after);
    assert_eq!(old.get("site").unwrap()["metadata"]["finalizers"].as_array().unwrap().len(), 1);
    new.await_balancers(1);
}

#[test]
#[ignore = "needs root"]
fn a_service_stays_while_its_state_is_missing_or_the_cloud_will_not_destroy() {
    let lab = CLUSTER.concurrent();
    let cloud = Cloud::new(&lab, "stuck");
    let provider = cloud.start("a", &[]);
    cloud.apply("site", json!({}));
    cloud.await_reason("site", "Provisioned");
    let state = cloud.states().unwrap().remove(0);
    let [namespace, name] =
        ["namespace", "name"].map(|key| state["metadata"][key].as_str().unwrap());
    lab.delete("Secret", namespace, name);
    cloud.delete("site");
    cloud.await_reason("site", "StateLost");

    restore(&lab, &state);
    cloud.set("protect-site", "deletion protection is on");
    drop(provider);
    let _provider = cloud.start("a", &[]);
    assert!(cloud.await_reason("site", "DestroyFailed").contains("deletion protection is on"));
    cloud.clear("protect-site");
    cloud.await_nothing_left();
    cloud.await_balancers(0);
}

#[test]
#[ignore = "needs root"]
fn what_can_no_longer_be_planned_or_whose_state_is_too_large_is_still_destroyed() {
    let lab = CLUSTER.concurrent();
    let cloud = Cloud::new(&lab, "unsound");
    let _provider = cloud.start("a", &["--concurrency=1"]);
    let noise = String::from_iter((0..70_000).map(|_| format!("{:032x}", rand::random::<u128>())));
    for (file, text, reason) in
        [("unsound", "", "ApplyFailed"), ("ballast", &noise, "StateNotSaved")]
    {
        cloud.set(file, text);
        cloud.apply("site", json!({}));
        cloud.await_reason("site", reason);
        cloud.await_balancers(1);
        cloud.delete("site");
        cloud.await_nothing_left();
        cloud.await_balancers(0);
        cloud.clear(file);
    }
}
