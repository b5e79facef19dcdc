use jiff::Timestamp;
use lodestone_crds::{Condition, Key, ServiceL2Status};
use lodestone_runtime::{Publisher, ServiceConditions, StatusChange};
use serde_json::{Value, json};

use crate::pass;
use crate::server::Server;

fn silent() -> Condition {
    Condition::new("Announced", false, "Silent", "", Timestamp::UNIX_EPOCH)
}

fn bodies(server: &Server) -> Vec<Value> {
    server.state().writes.iter().map(|(_, body)| body.clone()).collect()
}

#[tokio::test(start_paused = true)]
async fn a_removal_is_kept_until_the_server_takes_it() {
    for code in [403, 409, 429, 500, 503] {
        let server = Server::default();
        server.state().failing = Some(("/web/", code));
        let conditions = ServiceConditions::start(&server.client(), "test");
        let change = StatusChange { remove: vec!["Announced".into()], ..StatusChange::default() };
        conditions.set_all([(Key::new("shop", "web"), change)]);
        pass(600).await;
        assert!(server.state().attempts < 50, "{code} is retried too often");
        server.state().failing = None;
        pass(600).await;
        let removal = json!({"type": "Announced", "$patch": "delete"});
        assert_eq!(bodies(&server), [json!({"status": {"conditions": [removal]}})], "{code}");
    }
}

#[tokio::test(start_paused = true)]
async fn the_removal_of_an_annotation_is_kept_until_the_server_takes_it() {
    let server = Server::default();
    server.state().store("site", Some(json!({"metadata": {"name": "site"}})));
    server.state().is_down = true;
    let publisher = Publisher::<Value>::start::<ServiceL2Status>(&server.client(), "default", "");
    publisher.remove_annotation("site", "note");
    pass(600).await;
    server.state().is_down = false;
    pass(600).await;
    assert_eq!(bodies(&server), [json!({"metadata": {"annotations": {"note": null}}})]);
}

#[tokio::test(start_paused = true)]
async fn a_change_ends_when_the_service_is_gone_or_already_right() {
    let server = Server::default();
    server.state().failing = Some(("/gone/", 404));
    let conditions = ServiceConditions::start(&server.client(), "test");
    let change = |name| {
        (Key::new("shop", name), StatusChange { set: vec![silent()], ..StatusChange::default() })
    };
    conditions.set_all([change("gone"), change("web")]);
    conditions.set_all([change("gone")]);
    pass(600).await;
    assert_eq!(server.state().attempts, 1);
}

#[tokio::test(start_paused = true)]
async fn a_change_that_another_writer_keeps_undoing_slows_down() {
    let server = Server::default();
    let conditions = ServiceConditions::start(&server.client(), "test");
    for version in 0..600 {
        let version = Some(version.to_string().into());
        let change = StatusChange { version, set: vec![silent()], ..StatusChange::default() };
        conditions.set_all([(Key::new("shop", "web"), change)]);
        pass(1).await;
    }
    let writes = server.state().writes.len();
    assert!((10..=16).contains(&writes), "{writes} writes");
}
