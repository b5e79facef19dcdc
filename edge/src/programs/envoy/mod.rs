//! Envoy with file-based discovery.
//!
//! The template yields an ordinary static configuration, which Envoy can check whole. Its clusters
//! and listeners are then moved to files that the running Envoy watches. A hot restart would not
//! do: it keeps two generations at most, so a second reload would cut the first one's connections.

mod endpoints;
mod workspace;

use std::collections::HashSet;
use std::fs;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use nix::sys::signal::Signal;
use serde_json::{Map, Value, json};
use tracing::warn;

pub(super) use self::endpoints::serve as serve_endpoints;
pub(super) use self::workspace::{ACCOUNT, Workspace};
use super::process::Process;
use super::{Failure, Program, ask, poll};
use crate::host;
use crate::service::{Protocol, Socket};

/// Writes a configuration where Envoy's checker can read it.
pub(super) fn candidate(directory: &Path, text: &str) -> Result<PathBuf, Failure> {
    let workspace = Workspace::of(directory);
    workspace.write("candidate.yaml", workspace.import(text)?.0)
}

pub(super) fn prepare(directory: &Path) -> Result<Vec<String>, Failure> {
    let (workspace, parts) = (Workspace::of(directory), Parts::stage(directory)?);
    workspace.write(CLUSTERS.file, &parts.clusters)?;
    workspace.write(LISTENERS.file, &parts.listeners)?;
    let bootstrap = workspace.write(BOOTSTRAP, &parts.bootstrap)?.display().to_string();
    let quiet = ["--config-path", &bootstrap, "--disable-hot-restart", "--log-level", "warning"];
    // How long the connections of a changed or removed listener may go on.
    let drain = ["--drain-time-s", "86400"];
    Ok(quiet.into_iter().chain(drain).map(str::to_owned).collect())
}

pub(super) async fn answers(directory: &Path) -> bool {
    get(directory, "/ready").await.is_some_and(|answer| answer.starts_with("HTTP/1.1 200"))
}

pub(super) async fn reload(directory: &Path, process: &Process) -> Result<(), Failure> {
    let (workspace, parts) = (Workspace::of(directory), Parts::stage(directory)?);
    if fs::read_to_string(workspace.path(BOOTSTRAP)).is_ok_and(|old| old != parts.bootstrap) {
        warn!("Envoy takes changes outside its listeners and clusters only at a restart");
    }
    // Clusters go first, so that a new listener finds its cluster.
    CLUSTERS.update(directory, &parts.clusters).await?;
    LISTENERS.update(directory, &parts.listeners).await?;
    workspace.retain(&parts.files);
    // Each old listener stays in memory for all of the drain time, and only a restart frees it.
    // A standby goes well before the host that serves, so that it is ready to take over.
    if let Some(Counts { draining, .. }) = LISTENERS.counts(directory).await
        && let percent = 100 * draining / max_draining()
        && (percent >= 100 || percent >= STANDBY_PERCENT && !is_serving(directory))
    {
        warn!(draining, "Envoy has too many old listeners; restarting it");
        process.signal(Signal::SIGTERM);
    }
    Ok(())
}

/// Whether this host has an address that Envoy listens on.
fn is_serving(directory: &Path) -> bool {
    let (own, text) = (host::addresses(), fs::read_to_string(Program::Envoy.file(directory)));
    let sockets = listeners(&text.unwrap_or_default());
    sockets.iter().map(|it| it.address.ip()).any(|ip| !ip.is_loopback() && own.contains(&ip))
}

/// An old listener also keeps a socket for each core, and Envoy aborts when it can open no more.
fn max_draining() -> u64 {
    let limits = fs::read_to_string("/proc/self/limits").unwrap_or_default();
    let files = limits.lines().find_map(|line| {
        line.strip_prefix("Max open files")?.split_whitespace().nth(1)?.parse::<u64>().ok()
    });
    let cores = std::thread::available_parallelism().map_or(1, |cores| cores.get() as u64);
    files.map_or(MAX_DRAINING, |files| (files / 2 / cores).clamp(1, MAX_DRAINING))
}

/// A field of the configuration that may need CAP_NET_ADMIN, which the checker does not notice.
pub(super) fn privileged_field(text: &str) -> Option<&'static str> {
    ["transparent:", ".original_src", "socket_options:"].into_iter().find(|it| text.contains(it))
}

/// The ports that a configuration listens on.
pub(super) fn listeners(text: &str) -> Vec<Socket> {
    let socket = |address: &Value| {
        let address = &address["socket_address"];
        let port = address["port_value"].as_u64()?.try_into().ok()?;
        Some(Socket {
            address: SocketAddr::new(address["address"].as_str()?.parse().ok()?, port),
            protocol: if address["protocol"] == "UDP" { Protocol::Udp } else { Protocol::Tcp },
        })
    };
    let listeners = LISTENERS.take(&mut parse(text).unwrap_or_default());
    let addresses = listeners.iter().flat_map(|listener| {
        let more = listener["additional_addresses"].as_array().into_iter().flatten();
        more.chain([listener]).map(|it| &it["address"])
    });
    addresses.filter_map(socket).collect()
}

fn parse(text: &str) -> Result<Map<String, Value>, Failure> {
    // The parser's default limits on size are for text from strangers.
    let options =
        serde_saphyr::options! { budget: None, with_snippet: false, strict_booleans: true };
    serde_saphyr::from_str_with_options(text, options)
        .map_err(|error| Failure::refused(Program::Envoy, error))
}

/// A kind of resource that Envoy reads from a watched file.
struct Kind {
    field: &'static str,
    type_url: &'static str,
    file: &'static str,
    /// The prefix of its counters.
    scope: &'static str,
}

impl Kind {
    /// Moves these resources out of `static_resources`.
    fn take(&self, bootstrap: &mut Map<String, Value>) -> Vec<Value> {
        let fixed = bootstrap.get_mut("static_resources").and_then(Value::as_object_mut);
        match fixed.and_then(|fixed| fixed.remove(self.field)) {
            Some(Value::Array(resources)) => resources,
            _ => Vec::new(),
        }
    }

    /// The text of their file.
    fn text(&self, mut resources: Vec<Value>) -> String {
        for resource in resources.iter_mut().filter_map(Value::as_object_mut) {
            resource.insert("@type".to_owned(), self.type_url.into());
        }
        json!({"resources": resources}).to_string()
    }

    async fn update(&self, directory: &Path, text: &str) -> Result<(), Failure> {
        let before = poll(Program::Envoy, || self.counts(directory)).await?;
        Workspace::of(directory).write(self.file, text)?;
        let changed = || async {
            self.counts(directory)
                .await
                .filter(|now| now.taken + now.refused != before.taken + before.refused)
        };
        if poll(Program::Envoy, changed).await?.refused > before.refused {
            return Err(Failure::refused(Program::Envoy, "see its own messages in this log"));
        }
        Ok(())
    }

    /// `None` while Envoy is silent, or new clusters await their first health checks.
    async fn counts(&self, directory: &Path) -> Option<Counts> {
        let page = get(directory, "/stats?filter=_manager%5C.").await?;
        let stat = |name: &str| {
            page.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(": ")?.parse().ok())
        };
        let updates = |outcome: &str| stat(&format!("{}.update_{outcome}", self.scope));
        let draining = |kind| stat(&format!("listener_manager.total_{kind}_draining"));
        (stat("cluster_manager.warming_clusters")? == 0_u64).then_some(Counts {
            taken: updates("success")?,
            refused: updates("rejected")? + updates("failure")?,
            // A listener whose filter chains drain keeps its old sockets too.
            draining: ["listeners", "filter_chains"].into_iter().filter_map(draining).sum(),
        })
    }
}

struct Counts {
    taken: u64,
    refused: u64,
    draining: u64,
}

/// The texts of the three files that Envoy reads.
struct Parts {
    bootstrap: String,
    clusters: String,
    listeners: String,
    /// The certificates and endpoints that they need.
    files: HashSet<PathBuf>,
}

impl Parts {
    /// Splits the configuration that is in place, and writes its certificates and endpoints.
    fn stage(directory: &Path) -> Result<Self, Failure> {
        let (workspace, path) = (Workspace::of(directory), Program::Envoy.file(directory));
        let text = fs::read_to_string(&path).map_err(Failure::file(&path))?;
        let (text, mut files) = workspace.import(&text)?;
        let mut bootstrap = parse(&text)?;
        let mut clusters = CLUSTERS.take(&mut bootstrap);
        let listeners = LISTENERS.take(&mut bootstrap);
        for (name, text) in endpoints::take(&mut clusters, &listeners) {
            files.insert(workspace.write(workspace.files().join(name), text)?);
        }

        let watch = |kind: Kind| json!({"path_config_source": {"path": workspace.path(kind.file)}});
        bootstrap.entry("node").or_insert(json!({"id": "edge", "cluster": "lodestone"}));
        if let Value::Object(fixed) = bootstrap.entry("static_resources").or_insert(json!({})) {
            fixed.insert(CLUSTERS.field.to_owned(), json!([endpoints::agent(&workspace)]));
        }
        bootstrap.insert(
            "dynamic_resources".to_owned(),
            json!({"cds_config": watch(CLUSTERS), "lds_config": watch(LISTENERS)}),
        );
        // The workspace keeps strangers from the socket, which is Envoy's and not the agent's.
        bootstrap.insert(
            "admin".to_owned(),
            json!({"address": {"pipe": {"path": workspace.admin_socket(), "mode": 0o666}}}),
        );
        Ok(Self {
            bootstrap: Value::Object(bootstrap).to_string(),
            clusters: CLUSTERS.text(clusters),
            listeners: LISTENERS.text(listeners),
            files,
        })
    }
}

/// The whole response. The pages asked for fit in one chunk, so their lines are intact.
async fn get(directory: &Path, path: &str) -> Option<String> {
    let request = format!("GET {path} HTTP/1.1\r\nHost: admin\r\nConnection: close\r\n\r\n");
    ask(&Workspace::of(directory).admin_socket(), &request).await
}

const MAX_DRAINING: u64 = 20_000;
const STANDBY_PERCENT: u64 = 40;
const BOOTSTRAP: &str = "bootstrap.json";
const CLUSTERS: Kind = Kind {
    field: "clusters",
    type_url: "type.googleapis.com/envoy.config.cluster.v3.Cluster",
    file: "clusters.json",
    scope: "cluster_manager.cds",
};
const LISTENERS: Kind = Kind {
    field: "listeners",
    type_url: "type.googleapis.com/envoy.config.listener.v3.Listener",
    file: "listeners.json",
    scope: "listener_manager.lds",
};
