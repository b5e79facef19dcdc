//! A watch against scripted answers: the turns that a real API server takes too rarely to test.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::sync::{Arc, Mutex};

use futures::{StreamExt, stream};
use http::{Request, Response};
use http_body_util::StreamBody;
use hyper::body::{Bytes, Frame};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::Client;
use kube::client::Body;
use lodestone_runtime::{Change, Source, Watch};
use serde::Deserialize;
use serde_json::{Value, json};

#[derive(Deserialize)]
struct Numbered {
    number: u32,
}

/// Gives `answers` in turn, each to a request whose query contains its first part, and returns the
/// first `count` changes. An object numbered 0 is of no interest.
async fn changes(answers: Vec<(&'static str, u16, String)>, count: usize) -> Vec<String> {
    let answers = Arc::new(Mutex::new(VecDeque::from(answers)));
    let server = tower::service_fn(move |request: Request<Body>| {
        let answer = answers.lock().unwrap().pop_front();
        async move {
            let Some((query, code, body)) = answer else { return std::future::pending().await };
            assert!(request.uri().to_string().contains(query), "{} lacks {query}", request.uri());
            Ok::<_, Infallible>(
                Response::builder()
                    .status(code)
                    .header("Retry-After", "8")
                    .body(Body::from(body.into_bytes()))
                    .unwrap(),
            )
        }
    });
    let trim = |object: Numbered| Some(object.number).filter(|&number| number != 0);
    let mut watch =
        Watch::start(&Client::new(server, "default").into(), Source::all::<ConfigMap>(), trim);
    let mut changes = Vec::new();
    while changes.len() < count {
        let change = tokio::time::timeout(std::time::Duration::from_secs(60), watch.next()).await;
        changes.push(match change.unwrap_or_else(|_| panic!("nothing follows {changes:?}")) {
            Change::Listing => "listing".to_owned(),
            Change::Applied(key, number) => format!("{key}={number}"),
            Change::Deleted(key) => format!("-{key}"),
            Change::Synced => "synced".to_owned(),
        });
    }
    changes
}

fn object(name: &str, version: u32, number: impl Into<Value>) -> Value {
    json!({"metadata": {"name": name, "resourceVersion": version.to_string()}, "number": number.into()})
}

fn page(version: u32, next: &str, items: &[Value]) -> String {
    json!({"metadata": {"resourceVersion": version.to_string(), "continue": next}, "items": items})
        .to_string()
}

fn events(events: &[(&str, Value)]) -> String {
    events
        .iter()
        .map(|(kind, object)| format!("{}\n", json!({"type": kind, "object": object})))
        .collect()
}

fn expired() -> Value {
    json!({"code": 410, "reason": "Expired"})
}

#[tokio::test(start_paused = true)]
async fn a_relist_yields_only_what_was_missed() {
    let same = object("same", 1, 1);
    let answers = vec![
        ("limit=", 200, page(5, "more", &[same.clone(), object("edited", 2, 1)])),
        ("continue=more", 200, page(5, "", &[object("gone", 3, 1)])),
        ("resourceVersion=5", 200, events(&[("ERROR", expired())])),
        ("limit=", 200, page(9, "", &[same, object("edited", 7, 2)])),
    ];
    let expected = [
        "listing", "same=1", "edited=1", "gone=1", "synced", "listing", "edited=2", "-gone",
        "synced",
    ];
    assert_eq!(changes(answers, expected.len()).await, expected);
}

#[tokio::test(start_paused = true)]
async fn a_list_that_expires_half_way_starts_again_and_is_not_synced() {
    let answers = vec![
        ("limit=", 200, page(5, "more", &[object("gone", 1, 1)])),
        ("continue=more", 410, expired().to_string()),
        ("limit=", 200, page(9, "", &[])),
    ];
    let expected = ["listing", "gone=1", "-gone", "synced"];
    assert_eq!(changes(answers, expected.len()).await, expected);
}

#[tokio::test(start_paused = true)]
async fn an_unreadable_object_stays_as_it_was_and_a_cut_watch_lists_again() {
    let first = events(&[("MODIFIED", object("a", 6, "text")), ("ADDED", object("b", 7, 2))])
        + r#"{"type":"ADD"#;
    let answers = vec![
        ("limit=", 200, page(5, "", &[object("bad", 1, "text"), object("a", 2, 1)])),
        ("resourceVersion=5", 200, first),
        ("limit=", 200, page(7, "", &[object("a", 6, "text"), object("b", 7, 2)])),
        (
            "resourceVersion=7",
            200,
            events(&[("DELETED", object("bad", 8, "text")), ("MODIFIED", object("b", 9, 0))]),
        ),
    ];
    let expected = ["listing", "a=1", "synced", "b=2", "listing", "synced", "-b"];
    assert_eq!(changes(answers, expected.len()).await, expected);
}

#[tokio::test(start_paused = true)]
#[expect(clippy::disallowed_methods, reason = "the clock is paused")]
async fn a_page_that_the_server_is_too_busy_for_is_repeated_after_the_time_that_it_gives() {
    let start = tokio::time::Instant::now();
    let answers = vec![
        ("limit=", 200, page(5, "more", &[object("a", 1, 1)])),
        ("continue=more", 429, "Too many requests, please try again later.".into()),
        ("continue=more", 200, page(5, "", &[object("b", 2, 1)])),
    ];
    assert_eq!(changes(answers, 4).await, ["listing", "a=1", "b=1", "synced"]);
    assert_eq!(start.elapsed().as_secs(), 8);
}

#[tokio::test(start_paused = true)]
#[expect(clippy::disallowed_methods, reason = "the clock is paused")]
async fn a_watch_that_the_server_is_too_busy_for_is_opened_later_with_no_second_list() {
    let start = tokio::time::Instant::now();
    let answers = vec![
        ("limit=", 200, page(5, "", &[])),
        ("resourceVersion=5", 429, String::new()),
        ("resourceVersion=5", 200, events(&[("ADDED", object("a", 6, 1))])),
    ];
    assert_eq!(changes(answers, 5).await, ["listing", "synced", "listing", "synced", "a=1"]);
    assert_eq!(start.elapsed().as_secs(), 8);
}

#[tokio::test(start_paused = true)]
async fn after_any_failure_a_version_that_now_names_another_content_is_noticed() {
    let answers = vec![
        ("limit=", 200, page(5, "", &[object("a", 5, 1)])),
        ("resourceVersion=5", 502, String::new()),
        ("limit=", 200, page(5, "", &[object("a", 5, 2)])),
    ];
    let expected = ["listing", "a=1", "synced", "listing", "a=2", "synced"];
    assert_eq!(changes(answers, expected.len()).await, expected);
}

#[tokio::test(start_paused = true)]
#[expect(clippy::disallowed_methods, reason = "the clock is paused")]
async fn a_burst_that_comes_a_chunk_at_a_time_as_over_http_1_is_not_held_up() {
    let server = tower::service_fn(async |request: Request<Body>| {
        let added = |number| events(&[("ADDED", object(&format!("n{number}"), number, 1))]);
        let chunks = match request.uri().to_string().contains("watch=") {
            true => (6..1006).map(added).collect(),
            false => vec![page(5, "", &[])],
        };
        let frames = stream::iter(chunks).then(async |chunk| {
            tokio::task::yield_now().await;
            Ok::<_, Infallible>(Frame::data(Bytes::from(chunk)))
        });
        Ok::<_, Infallible>(Response::new(StreamBody::new(frames)))
    });
    let (client, start) = (Client::new(server, "default").into(), tokio::time::Instant::now());
    let mut watch =
        Watch::start(&client, Source::all::<ConfigMap>(), |it: Numbered| Some(it.number));
    for _ in 0..1002 {
        watch.next().await;
    }
    assert_eq!(start.elapsed().as_secs(), 0);
}
