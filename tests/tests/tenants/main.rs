//! A cluster that teams share, installed from the shipped manifest.

#![cfg(target_os = "linux")]

mod neighbours;
mod returning;

use anyhow::{Context, Result, ensure};
use lodestone_tests::{Install, Lab, Options, Shared, eventually, web_service};
use serde_json::{Value, json};

static CLUSTER: Shared = Shared::new(|| {
    let lab = Lab::start(Options::nodes(2));
    lab.install(&Install::default());
    lab.deploy_web();
    lab.apply("{apiVersion: v1, kind: Namespace, metadata: {name: guests}}");
    lab
});

/// A name may start with `guests/`.
fn split(name: &str) -> (&str, &str) {
    name.split_once('/').unwrap_or(("default", name))
}

fn apply(lab: &Lab, name: &str, annotations: Value, spec: Value) {
    let (namespace, name) = split(name);
    let metadata = json!({"namespace": namespace, "annotations": annotations});
    lab.apply_json(web_service(name, json!({"metadata": metadata, "spec": spec}))).unwrap();
}

fn holds(lab: &Lab, name: &str, expected: &str) -> Result<()> {
    let (namespace, name) = split(name);
    let held = Vec::from_iter(lab.addresses(namespace, name)?.iter().map(ToString::to_string));
    ensure!(held.join(" ") == expected, "{}", lab.get("Service", namespace, name)?["status"]);
    Ok(())
}

#[track_caller]
fn await_holds(lab: &Lab, name: &str, expected: &str) {
    eventually(&format!("{name} holds {expected:?}"), || holds(lab, name, expected));
}

/// Waits until the message of one of our conditions has these words.
#[track_caller]
fn await_words(lab: &Lab, name: &str, type_: &str, words: &str) {
    let (namespace, name) = split(name);
    eventually(&format!("{type_} of {name} says {words:?}"), || {
        let status = lab.get("Service", namespace, name)?["status"].take();
        let mut conditions = status["conditions"].as_array().into_iter().flatten();
        let found = conditions.find(|it| it["type"] == format!("lodestone.io/{type_}"));
        let message = found.and_then(|it| it["message"].as_str()).context("no such condition")?;
        ensure!(message.contains(words), "{message}");
        Ok(())
    });
}
