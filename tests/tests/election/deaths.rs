//! What the speakers report of dead nodes, in a cluster that announces nothing by layer 2.

use std::time::Duration;

use lodestone_tests::speakers::{self, await_line, cluster_of, ensure_down};
use lodestone_tests::{Signal, eventually, holds_for, promptly};

use crate::trio::NODES;

#[test]
#[ignore = "needs the lab"]
fn with_no_advertisement_a_node_is_reported_while_it_is_silent_and_not_for_leaving() {
    let lab = cluster_of(&NODES);
    let [h1, h2, h3] = speakers::start(&lab, NODES, &[]);
    for speaker in [&h2, &h3] {
        await_line(speaker, "hearing a speaker");
    }
    let reported = |nodes: &[&str]| ensure_down(&lab, &["h2", "h3"], nodes);
    let unplug_for_a_while = || {
        holds_for(Duration::from_secs(2), "nobody is reported", || reported(&[]));
        lab.unplug("h1");
        promptly("h1 is reported", || reported(&["h1"]));
        lab.replug("h1");
        promptly("h1 is reported no more", || reported(&[]));
    };
    unplug_for_a_while();
    holds_for(Duration::from_secs(1), "h1 reports nobody", || ensure_down(&lab, &["h1"], &[]));

    h1.process().signal(Signal::SIGTERM);
    eventually("the speaker ends", || h1.exit_code());
    unplug_for_a_while();
}
