//! An apply that is stopped, killed, or cut off from the API server.

use std::fs;
use std::time::Duration;

use anyhow::ensure;
use lodestone_tests::provider::Running;
use lodestone_tests::{Signal, holds_for};
use serde_json::json;

use crate::CLUSTER;
use crate::cloud::Cloud;

/// Starts a provider, and returns it in the middle of a Service's first apply.
fn in_mid_apply<'a>(cloud: &Cloud<'a>, flags: &[&str]) -> Running<'a> {
    let provider = cloud.start("a", flags);
    cloud.set("slow-site", "");
    cloud.apply("site", json!({}));
    cloud.await_calls("site", 1);
    assert!(cloud.get("site").unwrap()["metadata"]["finalizers"][0].is_string());
    provider
}

fn await_standby(cloud: &Cloud<'_>, provider: &Running<'_>) {
    cloud.until("the second replica stands by", || {
        ensure!(provider.daemon.log().contains("standing by"));
        Ok(())
    });
}

#[test]
#[ignore = "needs root"]
fn a_stop_saves_the_state_and_the_standby_goes_on_from_it() {
    let lab = CLUSTER.concurrent();
    let cloud = Cloud::new(&lab, "stop");
    let first = in_mid_apply(&cloud, &[]);
    let second = cloud.start("b", &[]);
    await_standby(&cloud, &second);
    first.daemon.process().signal(Signal::SIGTERM);
    assert_eq!(cloud.until("it has stopped", || first.daemon.exit_code()), 0);
    cloud.clear("slow-site");
    cloud.await_reason("site", "Provisioned");
    assert_eq!(cloud.count("created", "site"), 1);
}

#[test]
#[ignore = "needs root"]
fn a_standby_applies_nothing_until_the_leader_is_killed_and_then_finishes() {
    let lab = CLUSTER.concurrent();
    let (mut cloud, flags) = (Cloud::new(&lab, "kill"), ["--lease-duration=6s"]);
    let temporary = lab.folder().join("kill-tmp");
    fs::create_dir(&temporary).unwrap();
    cloud.class.environment.push(format!("TMPDIR={}", temporary.display()));
    let first = in_mid_apply(&cloud, &flags);
    let second = cloud.start("b", &flags);
    await_standby(&cloud, &second);
    holds_for(Duration::from_secs(7), "the standby waits", || {
        ensure!(second.metric("plans_total")? == 0.0);
        Ok(())
    });
    drop(first);
    cloud.clear("slow-site");
    cloud.await_reason("site", "Provisioned");
    // The next process removes the folder of the one that was killed, and no other.
    cloud.plan("site", &[]).unwrap();
    let names = fs::read_dir(&temporary).unwrap().flatten().map(|entry| entry.file_name());
    assert_eq!(names.filter(|it| it.to_string_lossy().starts_with("lodestone")).count(), 1);
    cloud.delete("site");
    cloud.await_nothing_left();
    cloud.await_balancers(0);
}

#[test]
#[ignore = "needs root"]
fn the_state_of_a_leader_that_was_frozen_and_overtaken_is_saved_aside() {
    let lab = CLUSTER.concurrent();
    let (cloud, flags) = (Cloud::new(&lab, "frozen"), ["--lease-duration=6s"]);
    let first = in_mid_apply(&cloud, &flags);
    let (_second, frozen) = (cloud.start("b", &flags), first.daemon.process());
    frozen.signal(Signal::SIGSTOP);
    cloud.clear("slow-site");
    cloud.await_reason("site", "Provisioned");
    let state = cloud.states().unwrap().remove(0);
    frozen.signal(Signal::SIGCONT);
    cloud.until("the late state is saved", || {
        let states = cloud.states()?;
        ensure!(states.len() == 2 && states.contains(&state), "{}", states.len());
        ensure!(json!(lab.events("frozen", "site")?).to_string().contains("-overtaken-"));
        Ok(())
    });
    await_standby(&cloud, &first);
    cloud.await_reason("site", "Provisioned");
}

#[test]
#[ignore = "needs root"]
fn a_state_outlasts_an_outage_of_the_api_server_that_ends_the_lease() {
    let lab = CLUSTER.exclusive();
    let cloud = Cloud::new(&lab, "outage");
    let provider = in_mid_apply(&cloud, &["--lease-duration=6s"]);
    lab.stop("apiserver");
    cloud.until("OpenTofu is interrupted", || {
        ensure!(provider.daemon.log().contains("StateNotSaved"));
        ensure!(provider.daemon.process().children().is_empty());
        Ok(())
    });
    cloud.clear("slow-site");
    lab.start_again("apiserver");
    cloud.await_reason("site", "Provisioned");
    assert_eq!(cloud.count("created", "site"), 1);
}
