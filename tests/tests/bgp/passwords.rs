//! Speakers read only the Secrets that peers name, and lose no session by that.

use std::time::Duration;

use anyhow::{Result, ensure};
use lodestone_tests::{Install, Lab, NAMESPACE, eventually, holds_for};
use serde_json::{Value, json};

use crate::CLUSTER;
use crate::support::*;

const ROLE: &str = "lodestone-speaker-secrets";

#[test]
#[ignore = "needs the lab"]
fn a_grant_outlasts_the_allocator_and_a_rollout_waits_for_one_that_is_missing() {
    let lab = CLUSTER.exclusive();
    let configuration = r#"
        router id 198.18.0.1;
        protocol device {}
        template bgp node { local as 64500; passive; password "signed"; error wait time 1, 2; ipv4 { import all; export none; }; }
        protocol bgp n1 from node { neighbor 198.18.0.11 as 64512; }
        protocol bgp n2 from node { neighbor 198.18.0.12 as 64512; }"#;
    let bird = Router::bird(&lab, "router", configuration);
    let sessions = || anyhow::Ok(bird.ask("birdc show protocols")?.matches("Established").count());
    lab.apply(&format!(
        "{{apiVersion: v1, kind: Secret, metadata: {{name: tor, namespace: {NAMESPACE}}}, \
          type: kubernetes.io/basic-auth, stringData: {{password: signed}}}}"
    ));
    apply_peer(&lab, "tor", "198.18.0.1", json!({"passwordSecret": {"name": "tor"}}));
    eventually("both nodes connect", || equal(sessions()?, 2));
    assert_eq!(granted(&lab).unwrap(), json!(["memberlist", "tor"]));

    scale_allocator(&lab, 0);
    lab.install(&Install { no_controller: true, ..Install::default() });
    roll_speakers(&lab);
    eventually("both connect again", || equal(sessions()?, 2));

    // As in an upgrade from 0.1 whose allocator does not start.
    lab.patch("Role", NAMESPACE, ROLE, json!({"rules": []}));
    lab.kubectl(&["-n", NAMESPACE, "rollout", "restart", "daemonset/speaker"]);
    eventually("a new speaker says what it lacks", || {
        contains(&json!(lab.list("ConfigurationState", NAMESPACE, "")?).to_string(), &[ROLE])
    });
    holds_for(Duration::from_secs(15), "the other node keeps its session", || {
        equal(sessions()?, 1)
    });
    scale_allocator(&lab, 2);
    lab.await_rollout("DaemonSet", NAMESPACE, "speaker");
    eventually("both connect again", || equal(sessions()?, 2));

    lab.delete("BGPPeer", NAMESPACE, "tor");
    eventually("the grant goes with the peer", || equal(granted(&lab)?, json!(["memberlist"])));
}

#[test]
#[ignore = "needs the lab"]
fn a_secret_that_cannot_be_granted_is_named_and_holds_up_no_rollout() {
    let lab = CLUSTER.exclusive();
    let typo = json!({"passwordSecret": {"name": "Tor_Password"}, "nodeSelectors": only("n1")});
    apply_peer(&lab, "typo", "198.18.0.1", typo);
    reports(&lab, "n1", "typo", "fault", "correct the name");
    roll_speakers(&lab);
}

#[test]
#[ignore = "needs the lab"]
fn a_key_that_a_flag_names_is_granted_too() {
    let lab = CLUSTER.exclusive();
    let metadata = json!({"name": "own-key", "namespace": NAMESPACE});
    let data = json!({"secretkey": "our own"});
    lab.apply_json(
        json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": data}),
    )
    .unwrap();
    // A speaker is not ready until it may read its key.
    lab.install(&Install { speaker_args: &["--ml-secret-name=own-key"], ..Install::default() });
    assert_eq!(granted(&lab).unwrap(), json!(["own-key"]));
    lab.install(&Install::default());
}

fn granted(lab: &Lab) -> Result<Value> {
    Ok(lab.get("Role", NAMESPACE, ROLE)?["rules"][0]["resourceNames"].clone())
}

fn scale_allocator(lab: &Lab, replicas: usize) {
    lab.patch("Deployment", NAMESPACE, "controller", json!({"spec": {"replicas": replicas}}));
    eventually("the allocator is scaled", || {
        ensure!(lab.list("Pod", NAMESPACE, "component=controller")?.len() == replicas);
        Ok(())
    });
}
