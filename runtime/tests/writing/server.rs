//! An API server that stores status objects, and accepts whatever else is written to it.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::sync::{Arc, Mutex, MutexGuard};

use http::{Method, Request, Response};
use kube::client::Body;
use lodestone_runtime::Client;
use serde_json::{Value, json};

use crate::pass;

#[derive(Clone, Default)]
pub(crate) struct Server(Arc<Mutex<State>>);

#[derive(Default)]
pub(crate) struct State {
    /// The status objects, by name.
    pub(crate) objects: BTreeMap<String, Value>,
    /// The path and body of each write that was taken.
    pub(crate) writes: Vec<(String, Value)>,
    /// How many writes arrived, taken or not.
    pub(crate) attempts: usize,
    /// Writes whose path has this text get this code.
    pub(crate) failing: Option<(&'static str, u16)>,
    /// Whether every call gets 503.
    pub(crate) is_down: bool,
    /// Whether it goes down between taking the next write and answering it.
    pub(crate) crashes: bool,
    /// How many seconds the answer to the next write takes.
    pub(crate) delay: u64,
    /// Each version's event, for a watch of the objects of node `a`.
    history: Vec<Option<Value>>,
}

impl Server {
    pub(crate) fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap()
    }

    pub(crate) fn client(&self) -> Client {
        let server = self.clone();
        let service = tower::service_fn(move |request: Request<Body>| {
            let server = server.clone();
            async move {
                let (code, text) = match server.answer(request).await {
                    Ok(text) => (200, text),
                    Err(code) => (code, json!({"status": "Failure", "code": code}).to_string()),
                };
                let response = Response::builder().status(code).body(Body::from(text.into_bytes()));
                Ok::<_, Infallible>(response.unwrap())
            }
        });
        kube::Client::new(service, "default").into()
    }

    async fn answer(&self, request: Request<Body>) -> Result<String, u16> {
        let (head, body) = request.into_parts();
        if head.method == Method::GET {
            let query = head.uri.query().unwrap_or_default();
            if query.contains("watch=true") {
                pass(1).await;
            }
            return self.state().read(query);
        }
        let body = serde_json::from_slice(&body.collect_bytes().await.unwrap()).unwrap();
        let answer = self.state().write(&head.method, head.uri.path(), body);
        let delay = std::mem::take(&mut self.state().delay);
        pass(delay).await;
        let mut state = self.state();
        state.is_down |= std::mem::take(&mut state.crashes);
        if state.is_down { Err(503) } else { answer.map(|object| object.to_string()) }
    }
}

impl State {
    /// Replaces or deletes a status object, and returns it as stored.
    pub(crate) fn store(&mut self, name: &str, object: Option<Value>) -> Value {
        let mut stored = object.clone().unwrap_or_else(|| self.objects[name].clone());
        stored["metadata"]["resourceVersion"] = json!((self.history.len() + 1).to_string());
        let was_watched = self.objects.remove(name).as_ref().is_some_and(is_watched);
        self.objects.extend(object.map(|_| (name.into(), stored.clone())));
        let type_ = match (was_watched, self.objects.get(name).is_some_and(is_watched)) {
            (false, false) => None,
            (false, true) => Some("ADDED"),
            (true, true) => Some("MODIFIED"),
            (true, false) => Some("DELETED"),
        };
        self.history.push(type_.map(|type_| json!({"type": type_, "object": stored})));
        stored
    }

    fn read(&self, query: &str) -> Result<String, u16> {
        if self.is_down {
            return Err(503);
        }
        if !query.contains("watch=true") {
            let items = Vec::from_iter(self.objects.values().filter(|object| is_watched(object)));
            let metadata = json!({"resourceVersion": self.history.len().to_string()});
            return Ok(json!({"metadata": metadata, "items": items}).to_string());
        }
        let version = query.split('&').find_map(|pair| pair.strip_prefix("resourceVersion="));
        let events = self.history[version.unwrap().parse().unwrap()..].iter().flatten();
        Ok(events.map(|event| event.to_string() + "\n").collect())
    }

    fn write(&mut self, method: &Method, path: &str, body: Value) -> Result<Value, u16> {
        self.attempts += 1;
        match self.failing {
            _ if self.is_down => return Err(503),
            Some((text, code)) if path.contains(text) => return Err(code),
            _ => self.writes.push((path.into(), body.clone())),
        }
        let Some((_, rest)) = path.split_once("/servicel2statuses/") else {
            return Ok(json!({"metadata": {"resourceVersion": "written"}}));
        };
        let name = rest.trim_end_matches("/status");
        let is_apply = body["kind"].is_string();
        let stored = self.objects.get(name).cloned();
        let mut object = stored.or_else(|| is_apply.then(|| body.clone())).ok_or(404_u16)?;
        let preconditions = [
            &body["preconditions"]["resourceVersion"],
            &body["metadata"]["resourceVersion"],
            &body[0]["value"],
        ];
        let current = &object["metadata"]["resourceVersion"];
        if preconditions.iter().any(|version| version.is_string() && *version != current) {
            return Err(409);
        }
        if let Some(operations) = body.as_array() {
            object["status"] = operations.last().unwrap()["value"].clone();
        }
        for field in ["labels", "annotations"] {
            if let Some(Value::Object(entries)) = body["metadata"].get(field) {
                let kept = entries.clone().into_iter().filter(|(_, value)| !value.is_null());
                object["metadata"][field] = kept.collect();
            }
        }
        Ok(self.store(name, (method != Method::DELETE).then_some(object)))
    }
}

fn is_watched(object: &Value) -> bool {
    object["metadata"]["labels"]["metallb.io/node"] == "a"
}
