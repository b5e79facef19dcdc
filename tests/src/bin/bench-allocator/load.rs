//! Writing and watching objects in bulk, at little cost to the machine being measured.

use std::collections::{BTreeSet, HashSet};
use std::ops::Range;
use std::pin::pin;
use std::time::{Duration, Instant};

use futures::{AsyncBufReadExt, StreamExt, TryStreamExt, stream};
use kube::Client;
use kube::api::{ListParams, Patch, PatchParams, PostParams, WatchParams};
use kube::core::Request;
use lodestone_tests::{Lab, eventually_within};
use serde::Deserialize;
use serde_json::{Value, json};

pub(crate) const SERVICES: &str = "/api/v1/namespaces/default/services";
pub(crate) const SLICES: &str = "/apis/discovery.k8s.io/v1/namespaces/default/endpointslices";

/// As many as the allocator has.
const CONCURRENCY: usize = 16;

#[derive(Deserialize)]
struct Object {
    metadata: Metadata,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Metadata {
    name: String,
    resource_version: String,
    r#continue: String,
}

/// A LoadBalancer Service whose endpoints the benchmark supplies.
pub(crate) fn service(name: &str) -> Value {
    let spec = json!({
        "type": "LoadBalancer", "allocateLoadBalancerNodePorts": false, "ports": [{"port": 80}],
    });
    json!({"metadata": {"name": name}, "spec": spec})
}

/// One ready endpoint, on the lab's node, for the Service of this name.
pub(crate) fn slice(name: &str) -> Value {
    json!({
        "metadata": {"name": name, "labels": {"kubernetes.io/service-name": name}},
        "addressType": "IPv4",
        "endpoints": [{"addresses": ["198.18.64.9"], "nodeName": "n1"}],
        "ports": [{"port": 80}],
    })
}

pub(crate) async fn create(
    client: &Client,
    path: &str,
    numbers: Range<usize>,
    object: impl Fn(usize) -> Value,
) {
    let requests = numbers.map(|number| {
        Request::new(path).create(&PostParams::default(), object(number).to_string().into())
    });
    let calls = stream::iter(requests).map(|request| client.request_text(request.unwrap()));
    calls
        .buffer_unordered(CONCURRENCY)
        .for_each(async |answer| drop(answer.expect("create")))
        .await;
}

/// Sends strategic merge patches. Each name may end in `/status`.
pub(crate) async fn patch(
    client: &Client,
    path: &str,
    patches: impl Iterator<Item = (String, Value)>,
) {
    let requests = patches.map(|(name, patch)| {
        let (objects, params, patch) =
            (Request::new(path), PatchParams::default(), Patch::Strategic(patch));
        match name.split_once('/') {
            Some((name, subresource)) => {
                objects.patch_subresource(subresource, name, &params, &patch)
            }
            None => objects.patch(&name, &params, &patch),
        }
    });
    let calls = stream::iter(requests).map(|request| client.request_text(request.unwrap()));
    calls.buffer_unordered(CONCURRENCY).for_each(async |answer| drop(answer.expect("patch"))).await;
}

/// The names and versions of all objects, read in pages as the daemons read them.
pub(crate) async fn versions(client: &Client, path: &str) -> BTreeSet<(String, String)> {
    #[derive(Deserialize)]
    struct Page {
        metadata: Metadata,
        items: Vec<Object>,
    }
    let (mut params, mut all) = (ListParams::default().limit(250), BTreeSet::new());
    loop {
        let page: Page =
            client.request(Request::new(path).list(&params).unwrap()).await.expect("list");
        all.extend(
            page.items.into_iter().map(|item| (item.metadata.name, item.metadata.resource_version)),
        );
        if page.metadata.r#continue.is_empty() {
            return all;
        }
        params.continue_token = Some(page.metadata.r#continue);
    }
}

/// The time from the start of `cause` until `count` Services have been seen with `text` in them.
pub(crate) async fn time_until(
    client: &Client,
    count: usize,
    text: &str,
    cause: impl Future<Output = ()>,
) -> Duration {
    #[derive(Deserialize)]
    struct Event {
        object: Object,
    }
    let mut version = revision(client).await;
    let open = async |version: &str| {
        let request = Request::new(SERVICES).watch(&WatchParams::default(), version).unwrap();
        client.request_stream(request).await.expect("watch").lines()
    };
    let mut lines = pin!(open(&version).await);
    let start = Instant::now();
    let watch = async {
        let mut seen = HashSet::new();
        while seen.len() < count {
            assert!(start.elapsed() < TIMEOUT, "only {} of {count} got {text}", seen.len());
            let Some(line) = lines.try_next().await.expect("watch") else {
                lines.set(open(&version).await);
                continue;
            };
            let Metadata { name, resource_version, .. } =
                serde_json::from_str::<Event>(&line).expect("an event").object.metadata;
            version = resource_version;
            if line.contains(text) {
                seen.insert(name);
            }
        }
        start.elapsed()
    };
    futures::join!(watch, cause).0
}

/// Waits until the cluster is all but idle, and returns how long that took.
pub(crate) fn await_quiet(lab: &Lab) -> Duration {
    let start = Instant::now();
    eventually_within(TIMEOUT, "the writes have ended", || {
        let writes = lab.with_client(async |client| {
            let number = async || revision(&client).await.parse::<u64>().expect("etcd's revision");
            let before = number().await;
            tokio::time::sleep(Duration::from_secs(4)).await;
            number().await - before
        });
        // Leases are renewed all the time.
        anyhow::ensure!(writes <= 6, "{writes} writes in four seconds");
        Ok(())
    });
    start.elapsed()
}

async fn revision(client: &Client) -> String {
    let request = Request::new(SERVICES).list(&ListParams::default().limit(1)).unwrap();
    client.request::<Object>(request).await.expect("list").metadata.resource_version
}

const TIMEOUT: Duration = Duration::from_secs(1800);
