use std::time::Duration;

use lodestone_crds::Key;
use lodestone_runtime::{Events, Severity, Subject};
use serde_json::Value;

use crate::pass;
use crate::server::Server;

fn record(events: &Events, namespace: &str) {
    let subject = Subject::service(&Key::new(namespace, "web"), "uid");
    events.record(subject, Severity::Normal, "Tested", namespace);
}

fn messages(server: &Server) -> Vec<Value> {
    server.state().writes.iter().map(|(_, event)| event["message"].clone()).collect()
}

#[tokio::test(start_paused = true)]
async fn an_event_that_keeps_failing_holds_up_no_other() {
    for code in [500, 503] {
        let server = Server::default();
        server.state().failing = Some(("/broken/", code));
        let events = Events::start(&server.client(), "test", None);
        ["broken", "one", "two"].iter().for_each(|namespace| record(&events, namespace));
        pass(1).await;
        assert_eq!(messages(&server), ["one", "two"]);
        server.state().failing = None;
        pass(20).await;
        assert_eq!(messages(&server), ["one", "two", "broken"]);
    }
}

#[tokio::test(start_paused = true)]
async fn events_outlast_an_outage_and_a_refused_one_is_dropped() {
    let server = Server::default();
    server.state().is_down = true;
    server.state().failing = Some(("/forbidden/", 403));
    let events = Events::start(&server.client(), "test", None);
    ["forbidden", "one"].iter().for_each(|namespace| record(&events, namespace));
    pass(300).await;
    server.state().is_down = false;
    events.flush(Duration::from_secs(20)).await;
    assert_eq!(messages(&server), ["one"]);
    let attempts = server.state().attempts;
    pass(300).await;
    assert_eq!(server.state().attempts, attempts);
}
