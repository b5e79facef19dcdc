//! Service selectors on an address that Services share.

use anyhow::ensure;
use lodestone_tests::{Output, binary, eventually};
use serde_json::json;

use crate::CLUSTER;
use crate::support::*;

#[test]
#[ignore = "needs the lab"]
fn a_sharer_does_not_expose_a_service_that_no_selector_picks() {
    let lab = CLUSTER.exclusive();
    let frr = Router::frr(&lab, documented("frr"));
    advertise(&lab, json!({"serviceSelectors": [{"matchLabels": {"public": "yes"}}]}));
    apply_signed_peer(&lab, "tor", "198.18.0.1", json!({}));
    let [address, _] = pair(8);
    let share = |name: &str, port: u16, public: &str| {
        let annotations = json!({"metallb.io/allow-shared-ip": "both"});
        let changes = json!({
            "metadata": {"annotations": annotations, "labels": {"public": public}},
            "spec": {"loadBalancerIP": address, "ports": [{"port": port, "targetPort": 8080}]},
        });
        lab.apply_web_service(name, changes);
        assert_eq!(lab.await_addresses(name, 1), [address]);
    };
    let explain = || Output::of(lab.command("cp", binary()).args(["explain", "shop"]), "");
    share("shop", 80, "yes");
    frr.forwards(address, &["n1", "n2"]);

    share("database", 5432, "no");
    frr.forwards(address, &[]);
    let message = eventually("the Service says why", || {
        let status = lab.get("Service", "default", "shop")?["status"].take();
        let mut conditions = status["conditions"].as_array().into_iter().flatten();
        let found = conditions.find(|condition| condition["reason"] == "SelectiveSharing");
        ensure!(found.is_some(), "{status}");
        Ok(found.unwrap()["message"].as_str().unwrap().to_owned())
    });
    let said = explain();
    let why = message.split_once(": ").unwrap().1.trim_end_matches('.');
    assert!(said.code == Some(1) && said.stdout.contains(why), "{message}: {said:?}");

    // With a second peer that both may go to, only the command has anything to say.
    apply_peer(&lab, "inside", "198.18.0.100", json!({}));
    lab.apply_configuration("BGPAdvertisement", "inside", json!({"peers": ["inside"]}));
    contains(&explain().stdout, &["has 198.18.128.8/32 for inside", "BGPPeer tor"]).unwrap();

    share("database", 5432, "yes");
    frr.forwards(address, &["n1", "n2"]);
}
