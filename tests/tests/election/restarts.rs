//! Speakers that start while the API server is out of reach.

use std::thread::sleep;
use std::time::Duration;

use lodestone_tests::speakers::{assert_stays, await_status, await_successor, cluster_of};

use crate::trio::{Announcements, NODES, Trio};

/// Long enough for a speaker to save a change.
const SAVING: Duration = Duration::from_secs(1);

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
