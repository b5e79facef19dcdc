use lodestone_crds::{Labels, ServiceL2Status};
use lodestone_runtime::Publisher;
use serde_json::{Value, json};

use crate::pass;
use crate::server::Server;

fn start(server: &Server) -> Publisher<Value> {
    Publisher::start::<ServiceL2Status>(&server.client(), "default", "metallb.io/node=a")
}

fn publish(publisher: &Publisher<Value>, status: &str) {
    let labels = Labels::from([("metallb.io/node".into(), "a".into())]);
    publisher.publish("site", &labels, &json!({"text": status}));
}

/// The object's node and status.
fn stored(server: &Server) -> Option<Value> {
    let object = server.state().objects.get("site")?.clone();
    Some(json!([object["metadata"]["labels"]["metallb.io/node"], object["status"]["text"]]))
}

#[tokio::test(start_paused = true)]
async fn an_object_is_written_once_and_restored_when_deleted() {
    let server = Server::default();
    let publisher = start(&server);
    publish(&publisher, "first");
    pass(600).await;
    assert_eq!(server.state().attempts, 2, "one call creates it, and one gives it a status");
    server.state().store("site", None);
    pass(10).await;
    assert_eq!(stored(&server), Some(json!(["a", "first"])));
}

#[tokio::test(start_paused = true)]
async fn a_late_answer_does_not_hide_that_another_node_took_the_object() {
    let server = Server::default();
    let publisher = start(&server);
    publish(&publisher, "first");
    pass(60).await;
    server.state().delay = 8;
    publish(&publisher, "second");
    pass(1).await;
    let mut taken = server.state().objects["site"].clone();
    taken["metadata"]["labels"]["metallb.io/node"] = json!("b");
    server.state().store("site", Some(taken));
    publisher.forget("site");
    pass(60).await;
    assert_eq!(stored(&server), Some(json!(["b", "second"])));

    publish(&publisher, "third");
    pass(10).await;
    assert_eq!(stored(&server), Some(json!(["a", "third"])));
}

#[tokio::test(start_paused = true)]
async fn an_object_whose_creation_got_no_answer_is_still_deleted() {
    let server = Server::default();
    let publisher = start(&server);
    pass(60).await;
    server.state().crashes = true;
    publish(&publisher, "first");
    pass(10).await;
    publisher.retract("site");
    pass(3600).await;
    assert!(stored(&server).is_some());
    server.state().is_down = false;
    pass(30).await;
    assert_eq!(stored(&server), None);
}
