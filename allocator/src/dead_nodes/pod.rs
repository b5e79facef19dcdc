//! A Pod's Ready condition, and the patches that change it.

use jiff::Timestamp;
use lodestone_crds::Key;
use lodestone_crds::objects::Slim;
use serde::Deserialize;
use serde_json::{Value, json};

/// The reason on a condition that we set. The admission policy knows it too.
const REASON: &str = "LodestoneNodeDown";

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(from = "Slim<Spec, Status>")]
pub(super) struct Pod {
    pub key: Key,
    pub uid: Box<str>,
    pub state: State,
    /// Where the Ready condition is in the list.
    index: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum State {
    Ready,
    /// Our mark is all that keeps it from being ready.
    Marked,
    Other,
}

impl Pod {
    /// A JSON patch that lands only while the Pod is ready.
    pub(super) fn mark(&self, now: Timestamp) -> Value {
        let message = "The node does not answer. Its kubelet will reset this if it comes back";
        self.replace(
            ("status", "True"),
            json!({"status": "False", "reason": REASON, "message": message}),
            now,
        )
    }

    /// A JSON patch that lands only while the mark is there. A kubelet's every write removes it.
    pub(super) fn unmark(&self, now: Timestamp) -> Value {
        self.replace(("reason", REASON), json!({"status": "True"}), now)
    }

    fn replace(&self, (field, old): (&str, &str), mut condition: Value, now: Timestamp) -> Value {
        condition["type"] = json!("Ready");
        condition["lastTransitionTime"] = json!(now.strftime("%Y-%m-%dT%H:%M:%SZ").to_string());
        let path = format!("/status/conditions/{}", self.index);
        json!([
            {"op": "test", "path": "/metadata/uid", "value": self.uid},
            {"op": "test", "path": format!("{path}/type"), "value": "Ready"},
            {"op": "test", "path": format!("{path}/{field}"), "value": old},
            {"op": "replace", "path": path, "value": condition},
        ])
    }
}

impl From<Slim<Spec, Status>> for Pod {
    fn from(Slim { metadata, spec, status: Status { conditions } }: Slim<Spec, Status>) -> Self {
        let holds =
            |name: &str| conditions.iter().any(|it| it.r#type == name && it.status == "True");
        let gates = spec.readiness_gates.iter().map(|gate| gate.condition_type.as_str());
        let is_fit = gates.chain(["ContainersReady"]).all(holds);
        let index = conditions.iter().position(|it| it.r#type == "Ready");
        let state = match index.map(|index| &conditions[index]) {
            _ if metadata.is_deleted() => State::Other,
            Some(ready) if ready.status == "True" => State::Ready,
            Some(ready) if ready.reason == REASON && is_fit => State::Marked,
            _ => State::Other,
        };
        let key = Key::new(&metadata.namespace, &metadata.name);
        Self { key, uid: metadata.uid, state, index: index.unwrap_or_default() }
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    readiness_gates: Vec<Gate>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Gate {
    condition_type: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Status {
    conditions: Vec<Condition>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Condition {
    r#type: String,
    status: String,
    reason: String,
}
