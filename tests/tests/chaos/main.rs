//! A short campaign of faults, and proof that its checker can fail.

use std::time::Duration;

use anyhow::{Result, bail, ensure};
use lodestone_tests::chaos::{Blackout, Campaign};
use lodestone_tests::eventually;
use serde_json::json;

#[test]
#[ignore = "needs root: run `make test`"]
fn a_short_campaign_passes_and_planted_faults_do_not() {
    let mut campaign = Campaign::start(1);
    for _ in 0..3 {
        campaign.round(Duration::from_secs(4), false);
    }
    campaign.black_out(Blackout::DeleteRule);
    campaign.rest();
    campaign.check_diagnosis().unwrap();
    let lab = campaign.lab();

    // Only a probe from a client could find this.
    campaign.examine_outage(|wait| {
        let _firewall = lab.drop_at_switch("planted", &["iifname client tcp dport 80"]);
        wait();
    });
    await_complaint("an outage was missed", || campaign.check_diagnosis());

    lab.run("cp", "ip address add 198.18.16.1/32 dev eth0");
    await_complaint("answer for 198.18.16.1", || campaign.check_settled());
    lab.run("cp", "ip address delete 198.18.16.1/32 dev eth0");

    lab.apply_configuration("BGPAdvertisement", "stray", json!({"ipAddressPools": ["lan"]}));
    await_complaint("198.18.16.1/32", || campaign.check_settled());

    let pod = lab.list("Pod", "default", "app=web").unwrap().remove(0);
    let mark = json!({"type": "Ready", "status": "False", "reason": "LodestoneNodeDown"});
    let name = pod["metadata"]["name"].as_str().unwrap();
    lab.patch("Pod", "default", name, json!({"status": {"conditions": [mark]}}));
    await_complaint(&format!("{name} was marked although"), || campaign.check_history(&[]));

    lab.patch(
        "Service",
        "default",
        "routed",
        json!({"status": {"loadBalancer": {"ingress": [{"ip": "198.18.16.1"}]}}}),
    );
    await_complaint("both hold 198.18.16.1", || campaign.check_history(&[]));
    await_complaint("without cause", || campaign.check_history(&[]));
}

fn await_complaint(words: &str, check: impl Fn() -> Result<()>) {
    eventually("the checker complains", || {
        let Err(complaint) = check() else { bail!("it is content") };
        ensure!(complaint.to_string().contains(words), "it says only: {complaint}");
        Ok(())
    });
}
