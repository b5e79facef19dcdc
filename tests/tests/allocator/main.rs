//! The allocator against a real API server, with the shipped permissions.

#![cfg(target_os = "linux")]

mod configuration;
mod leadership;
mod odd_objects;
mod serving;

use std::net::IpAddr;

use anyhow::{Context, Result, ensure};
use lodestone_tests::{Daemon, Install, Lab, Options, Shared, binary, eventually};
use serde_json::{Value, json};

static CLUSTER: Shared = Shared::new(|| {
    let lab = Lab::start(Options::nodes(0));
    lab.install(&Install::default());
    lab
});

/// Starts an allocator as the Pod `pod`. One of the same name takes over the Lease at once, as a
/// restarted container does, so a test never waits for the one before it.
fn start<'a>(lab: &'a Lab, pod: &str, flags: &[&str]) -> Daemon<'a> {
    let kubeconfig = format!("--kubeconfig={}", lab.kubeconfig_for("controller"));
    let name = format!("--pod-name={pod}");
    let ports = ["--port=0", "--health-probe-port=0"];
    let quiet = (pod != "a").then_some("--http-port=0");
    let command = [binary(), "allocator", &kubeconfig, &name];
    let command: Vec<&str> = command.into_iter().chain(ports).chain(quiet).collect();
    lab.spawn(pod, "cp", &[&command, flags].concat())
}

fn await_log(daemon: &Daemon, text: &str) {
    eventually(&format!("the allocator logs {text:?}"), || {
        let log = daemon.log();
        ensure!(log.contains(text), "{log}");
        Ok(())
    });
}

/// Applies a Service with these `metallb.io/` annotations.
fn annotated(lab: &Lab, name: &str, annotations: &[(&str, &str)]) {
    let annotations =
        annotations.iter().map(|(key, value)| (format!("metallb.io/{key}"), json!(value)));
    lab.apply_web_service(
        name,
        json!({"metadata": {"annotations": Value::from_iter(annotations)}}),
    );
}

#[track_caller]
fn await_holds(lab: &Lab, name: &str, expected: &[&str]) {
    eventually(&format!("{name} holds {expected:?}"), || holds(lab, name, expected));
}

fn holds(lab: &Lab, name: &str, expected: &[&str]) -> Result<()> {
    let held: Vec<String> = lab.addresses("default", name)?.iter().map(IpAddr::to_string).collect();
    ensure!(held == expected, "{}", service(lab, name)["status"]);
    Ok(())
}

fn service(lab: &Lab, name: &str) -> Value {
    lab.get("Service", "default", name).unwrap()
}

fn condition<'a>(object: &'a Value, type_: &str) -> Result<&'a Value> {
    let mut conditions = object["status"]["conditions"].as_array().into_iter().flatten();
    conditions.find(|condition| condition["type"] == type_).context("no such condition")
}

/// Waits until the Service's condition has this reason, and returns its message.
#[track_caller]
fn await_reason(lab: &Lab, name: &str, reason: &str) -> String {
    eventually(&format!("the reason of {name} is {reason}"), || {
        let service = service(lab, name);
        let condition = condition(&service, "lodestone.io/Allocated")?;
        ensure!(condition["reason"] == reason, "{condition}");
        Ok(condition["message"].as_str().unwrap_or_default().to_owned())
    })
}

/// Waits until the Service has an event with this reason, and returns the messages of all such.
#[track_caller]
fn await_events(lab: &Lab, name: &str, reason: &str) -> Vec<String> {
    let uid = &service(lab, name)["metadata"]["uid"];
    eventually(&format!("{name} has the event {reason}"), || {
        let mut events = lab.events("default", name)?;
        events.retain(|event| event["reason"] == reason && event["involvedObject"]["uid"] == *uid);
        ensure!(!events.is_empty(), "none");
        Ok(events.iter().map(|event| event["message"].as_str().unwrap().to_owned()).collect())
    })
}
