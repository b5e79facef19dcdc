//! Speakers that start while the API server is slow or out of reach.

use std::thread::sleep;
use std::time::Duration;

use lodestone_tests::speakers::{
    Tweak, assert_stays, await_ready, await_status, await_successor, cluster_of,
};
use serde_json::json;

use crate::trio::{Announcements, NODES, Trio};

/// Long enough for a speaker to save a change.
const SAVING: Duration = Duration::from_secs(1);
const BINDING: &str = "metallb-system:speaker";

#[test]
#[ignore = "needs the lab"]
fn speakers_that_all_restart_with_no_api_server_resume_and_can_still_fail_over() {
    let lab = cluster_of(&NODES);
    let mut trio = Trio::start(&lab);
    let [address, other] = [trio.serve_on("h1", "site"), trio.serve_on("h3", "other")];
    lab.unplug("cp");
    lab.unplug("h1");
    await_successor(&lab, address, |owner| owner == "h2");
    sleep(SAVING);

    // The first holder never hears of its successor, so both remember holding the address.
    NODES.iter().for_each(|node| trio.kill(node));
    lab.replug("h1");
    NODES.iter().for_each(|node| trio.restart(node));
    await_successor(&lab, address, |owner| owner == "h2");
    await_successor(&lab, other, |owner| owner == "h3");
    assert_stays(&lab, address, "h2", Duration::from_secs(1));

    lab.unplug("h3");
    await_successor(&lab, other, |owner| owner == "h1");

    // The stored statuses still name the first holders.
    let announcements = Announcements::during(&lab, || {
        lab.heal();
        await_status(&lab, "site", "h2");
        await_status(&lab, "other", "h1");
    });
    for (address, holder) in [(address, "h2"), (other, "h1")] {
        assert_eq!(announcements.holders(address, holder), [holder]);
        assert_stays(&lab, address, holder, Duration::ZERO);
    }
}

#[test]
#[ignore = "needs the lab"]
fn a_speaker_that_hears_no_peer_checks_its_saved_claims_against_a_slow_api_server() {
    let lab = cluster_of(&NODES);
    let mut trio = Trio::start(&lab);
    let address = trio.serve_on("h1", "site");
    sleep(SAVING);
    lab.unplug("h1");
    await_status(&lab, "site", "h2");
    trio.kill("h1");
    let _closed = Tweak::firewall(&lab, "h1", "udp dport 7946");
    lab.replug("h1");

    // Its lists are refused, but the API server answers.
    let [subjects, nobody] = {
        let binding = lab.get("ClusterRoleBinding", "", BINDING).unwrap();
        [binding["subjects"].clone(), json!([])].map(|subjects| json!({"subjects": subjects}))
    };
    let announcements = Announcements::during(&lab, || {
        lab.patch("ClusterRoleBinding", "", BINDING, nobody);
        trio.restart("h1");
        sleep(Duration::from_secs(3));
        lab.patch("ClusterRoleBinding", "", BINDING, subjects);
        await_ready(&lab, "h1");
    });
    assert_eq!(announcements.holders(address, "h2"), ["h2"]);
    assert_stays(&lab, address, "h2", Duration::ZERO);
}
