//! Endpoint discovery for the clusters of UDP listeners.
//!
//! Envoy ends all of a cluster's UDP sessions when the cluster changes, so the nodes must come
//! separately. They come by REST, because each watched file would take one of the 128 inotify
//! instances that a user may have, and Envoy aborts when it gets none.

use std::collections::HashSet;
use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use http_body_util::{BodyExt, Limited};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Request, Response, StatusCode};
use hyper_util::rt::TokioIo;
use serde_json::{Value, json};
use tokio::net::UnixListener;
use tokio::time::sleep;

use super::workspace::{Workspace, digest};
use crate::programs::Failure;

/// Moves the endpoints out of the clusters that UDP listeners use. Returns each one's file name
/// and text.
pub(super) fn take(clusters: &mut [Value], listeners: &[Value]) -> Vec<(String, String)> {
    let mut used = HashSet::new();
    for listener in listeners {
        if listener["address"]["socket_address"]["protocol"] == "UDP" {
            find_clusters(listener, &mut used);
        }
    }
    let take = |cluster: &mut Value| {
        let name = cluster["name"].as_str().filter(|name| used.contains(name))?.to_owned();
        let is_static = cluster.get("type").is_none_or(|kind| kind == "STATIC");
        if !is_static || cluster.get("cluster_type").is_some() {
            return None;
        }
        let endpoints = cluster.as_object_mut()?.remove("load_assignment")?["endpoints"].clone();
        let source = json!({"api_type": "REST", "transport_api_version": "V3",
            "cluster_names": [AGENT], "refresh_delay": "1s", "request_timeout": "10s"});
        cluster["type"] = json!("EDS");
        cluster["eds_cluster_config"] = json!({"eds_config": {"api_config_source": source}});
        // Otherwise a node that is taken out stays in use for as long as it is healthy.
        cluster["ignore_health_on_host_removal"] = json!(true);
        let assignment = json!({"@type": TYPE, "cluster_name": name, "endpoints": endpoints});
        let version = digest(assignment.to_string());
        let answer = json!({"version_info": version, "type_url": TYPE, "resources": [assignment]});
        Some((digest(&name), answer.to_string()))
    };
    clusters.iter_mut().filter_map(take).collect()
}

fn find_clusters<'a>(value: &'a Value, found: &mut HashSet<&'a str>) {
    found.extend(value["cluster"].as_str());
    let fields = value.as_object().into_iter().flat_map(|fields| fields.values());
    fields.chain(value.as_array().into_iter().flatten()).for_each(|it| find_clusters(it, found));
}

/// The cluster through which Envoy reaches [`serve`].
pub(super) fn agent(workspace: &Workspace) -> Value {
    let endpoint = json!({"endpoint": {"address": {"pipe": {"path": workspace.path(SOCKET)}}}});
    json!({
        "name": AGENT,
        "circuit_breakers": {"thresholds": [{"max_connections": 16, "max_pending_requests": 1000000}]},
        "load_assignment": {"cluster_name": AGENT, "endpoints": [{"lb_endpoints": [endpoint]}]},
    })
}

/// Answers Envoy from the files of [`take`], for as long as the agent runs.
pub(crate) fn serve(directory: &Path) -> Result<(), Failure> {
    let workspace = Workspace::of(directory);
    let (path, folder) = (workspace.path(SOCKET), workspace.files());
    fs::remove_file(&path).ok();
    let listener = UnixListener::bind(&path).map_err(Failure::file(&path))?;
    fs::set_permissions(&path, Permissions::from_mode(0o666)).map_err(Failure::file(&path))?;
    tokio::spawn(async move {
        loop {
            let Ok((stream, _)) = listener.accept().await else {
                sleep(Duration::from_secs(1)).await;
                continue;
            };
            let folder = folder.clone();
            let service = service_fn(move |request| answer(folder.clone(), request));
            tokio::spawn(http1::Builder::new().serve_connection(TokioIo::new(stream), service));
        }
    });
    Ok(())
}

async fn answer(
    folder: PathBuf,
    request: Request<Incoming>,
) -> Result<Response<String>, Box<dyn std::error::Error + Send + Sync>> {
    let body = Limited::new(request.into_body(), LONGEST_REQUEST).collect().await?.to_bytes();
    let news = news(&folder, &serde_json::from_slice(&body)?);
    let status = if news.is_some() { StatusCode::OK } else { StatusCode::NOT_MODIFIED };
    Ok(Response::builder().status(status).body(news.unwrap_or_default())?)
}

fn news(folder: &Path, request: &Value) -> Option<String> {
    let text =
        fs::read_to_string(folder.join(digest(request["resource_names"][0].as_str()?))).ok()?;
    let known = request["version_info"].as_str().filter(|version| !version.is_empty());
    known.is_none_or(|version| !text.contains(version)).then_some(text)
}

const AGENT: &str = "lodestone-agent";
const SOCKET: &str = "eds.sock";
const TYPE: &str = "type.googleapis.com/envoy.config.endpoint.v3.ClusterLoadAssignment";
/// Each request lists all of Envoy's extensions.
const LONGEST_REQUEST: usize = 1 << 20;
