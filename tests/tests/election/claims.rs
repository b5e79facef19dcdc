//! Old claims, and claims from the wrong side of a partition, which must unseat nobody.

use std::net::IpAddr;
use std::thread::sleep;
use std::time::Duration;

use anyhow::ensure;
use lodestone_tests::speakers::{
    Tweak, assert_stays, await_owner, await_status, await_successor, cluster_of, serve,
};
use lodestone_tests::{Lab, Signal, eventually, promptly};
use serde_json::json;

use crate::trio::{Announcements, NODES, Trio, new_addresses};

#[test]
#[ignore = "needs the lab"]
fn the_gateways_side_keeps_an_address_that_was_handed_on_beyond_a_partition() {
    let lab = cluster_of(&NODES);
    let trio = Trio::start(&lab);
    let address = trio.serve_on("h1", "site");

    let island = Tweak::new(
        &lab,
        "switch",
        "ip link add island up type bridge; printf 'link set %s master island\n' h2 h3 | ip -batch -",
        "printf 'link set %s master lan\n' h2 h3 | ip -batch -; ip link delete island",
    );
    await_answer(&lab, "h3", address, "h2");
    let speaker = trio.speaker("h2");
    speaker.process().signal(Signal::SIGTERM);
    eventually("the speaker ends", || speaker.exit_code());
    await_answer(&lab, "h2", address, "h3");
    assert_stays(&lab, address, "h1", Duration::ZERO);

    let logged = trio.speaker("h1").log().len();
    drop(island);
    trio.await_log("h1", logged, "hearing a speaker", "h3");
    await_successor(&lab, address, |owner| owner == "h1");
    assert_stays(&lab, address, "h1", Duration::from_secs(3));
    await_status(&lab, "site", "h1");
}

#[track_caller]
fn await_answer(lab: &Lab, asker: &str, address: IpAddr, holder: &str) {
    promptly(&format!("{asker} is sent to {holder}"), || {
        let answers = lab.wire(asker, "eth0").ask(address);
        ensure!(answers.iter().any(|claim| claim.mac == lab.mac(holder)), "{answers:?}");
        Ok(())
    });
}

#[test]
#[ignore = "needs the lab"]
fn a_service_that_gains_and_loses_a_much_used_address_stays_where_it_is() {
    let lab = cluster_of(&NODES);
    let trio = Trio::start(&lab);
    let four = trio.serve_on("h1", "site");
    lab.unplug("h1");
    await_successor(&lab, four, |owner| owner == "h2");
    let logged = trio.speaker("h2").log().len();
    lab.replug("h1");
    trio.await_log("h2", logged, "hearing a speaker", "h1");

    let [_, six] = new_addresses("h1");
    for _ in 0..4 {
        serve(&lab, "passing", &six.to_string());
        await_owner(&lab, six, |_| true);
        lab.delete("Service", "default", "passing");
        eventually("nobody answers", || {
            ensure!(lab.answerers(six).is_empty());
            Ok(())
        });
    }

    let set_addresses = |policy: &str, addresses: &[IpAddr]| {
        lab.patch("Service", "default", "site", json!({"spec": {"ipFamilyPolicy": policy}}));
        let ingress = Vec::from_iter(addresses.iter().map(|address| json!({"ip": address})));
        let status = json!({"status": {"loadBalancer": {"ingress": ingress}}});
        lab.patch("Service", "default", "site", status);
    };
    let announcements = Announcements::during(&lab, || {
        set_addresses("RequireDualStack", &[four, six]);
        assert_eq!(await_owner(&lab, six, |_| true), "h2");
        assert_stays(&lab, four, "h2", Duration::from_secs(1));
        set_addresses("SingleStack", &[four]);
        sleep(Duration::from_secs(1));
        assert_stays(&lab, four, "h2", Duration::ZERO);
    });
    assert_eq!(announcements.holders(four, "h2"), ["h2"]);
}
