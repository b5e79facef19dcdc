//! Building Lodestone, installing it from the shipped manifest, and reaching its daemons.

use std::hash::{DefaultHasher, Hasher};
use std::process::Command;
use std::sync::LazyLock;
use std::time::Duration;
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use crate::api::documents;
use crate::{Lab, Output, Process, eventually, eventually_within, repository};

/// The namespace that the manifest installs in.
pub const NAMESPACE: &str = "metallb-system";

/// The path of a static `lodestone`, built on first use in the profile of the running program.
/// `LODESTONE_BINARY` names one to use instead.
pub fn binary() -> &'static str {
    static PATH: LazyLock<String> = LazyLock::new(|| {
        env::var("LODESTONE_BINARY").unwrap_or_else(|_| {
            let profile = if cfg!(debug_assertions) { "dev" } else { "image" };
            Output::of(Command::new(repository().join("tools/build")).arg(profile), "")
                .unwrap()
                .trim()
                .to_owned()
        })
    });
    &PATH
}

/// Departures from `manifests/lodestone.yaml`.
#[derive(Clone, Debug, Default)]
pub struct Install<'a> {
    /// More arguments for the allocator.
    pub controller_args: &'a [&'a str],
    /// More arguments for the speakers.
    pub speaker_args: &'a [&'a str],
    /// How many allocators run.
    pub replicas: Option<u8>,
    /// Leaves out the allocator's Deployment.
    pub no_controller: bool,
    /// Leaves out the speakers' DaemonSet.
    pub no_speaker: bool,
}

impl Lab {
    /// Gives the nodes [`binary`] as the image that the manifests name.
    pub fn load_image(&self) {
        self.script(&["load-binary", binary()]);
    }

    /// Applies the shipped manifest and waits until its Pods are ready; a second call rolls out what
    /// differs. A lab with no nodes gets everything but the Pods.
    #[track_caller]
    pub fn install(&self, install: &Install) {
        let has_nodes = !self.nodes().is_empty();
        let mut image = DefaultHasher::new();
        if has_nodes {
            self.load_image();
            image.write(&fs::read(binary()).expect("read the binary"));
        }
        let manifest = fs::read_to_string(repository().join("manifests/lodestone.yaml"))
            .expect("read the manifest");
        let mut applied = Vec::new();
        for mut object in documents(&manifest).expect("a valid manifest") {
            let (left_out, more) = match object["kind"].as_str() {
                Some("Deployment") => (install.no_controller, Some(install.controller_args)),
                Some("DaemonSet") => (install.no_speaker, Some(install.speaker_args)),
                _ => (false, None),
            };
            if let Some(more) = more {
                if left_out || !has_nodes {
                    continue;
                }
                let template = &mut object["spec"]["template"];
                // The image keeps its name, so this is what replaces the Pods of a kept lab.
                template["metadata"]["annotations"]["lab.invalid/image"] =
                    json!(image.finish().to_string());
                let arguments =
                    template["spec"]["containers"][0]["args"].as_array_mut().expect("arguments");
                arguments.extend(more.iter().map(|argument| json!(argument)));
            }
            if let Some(replicas) = install.replicas.filter(|_| object["kind"] == "Deployment") {
                object["spec"]["replicas"] = json!(replicas);
            }
            applied.push(self.apply_json(object).expect("apply the manifest"));
        }
        for object in applied {
            let name = object["metadata"]["name"].as_str().expect("a name");
            match object["kind"].as_str() {
                Some(kind @ ("Deployment" | "DaemonSet")) => {
                    self.await_rollout(kind, NAMESPACE, name)
                }
                Some(kind @ "CustomResourceDefinition") => {
                    eventually("the CRDs are established", || {
                        let status = self.get(kind, "", name)?["status"].take();
                        ensure!(has_condition(&status, "Established"), "{status}");
                        Ok(())
                    })
                }
                _ => {}
            }
        }
    }

    /// Waits until a Deployment or DaemonSet runs only ready Pods of its current template.
    #[track_caller]
    pub fn await_rollout(&self, kind: &str, namespace: &str, name: &str) {
        eventually_within(
            Duration::from_secs(240),
            &format!("{kind} {name} is rolled out"),
            || {
                let object = self.get(kind, namespace, name)?;
                let status = &object["status"];
                let (wanted, counts) = match kind {
                    "DaemonSet" => (
                        &status["desiredNumberScheduled"],
                        ["currentNumberScheduled", "updatedNumberScheduled", "numberReady"],
                    ),
                    _ => (
                        &object["spec"]["replicas"],
                        ["replicas", "updatedReplicas", "readyReplicas"],
                    ),
                };
                ensure!(
                    status["observedGeneration"] == object["metadata"]["generation"],
                    "{status}"
                );
                ensure!(
                    counts
                        .iter()
                        .all(|count| Some(status[count].as_u64().unwrap_or(0)) == wanted.as_u64()),
                    "{status}"
                );
                Ok(())
            },
        );
    }

    /// The Pods of `controller` or `speaker` that are not being deleted.
    pub fn pods(&self, component: &str) -> Result<Vec<Value>> {
        let mut pods = self.list("Pod", NAMESPACE, &format!("component={component}"))?;
        pods.retain(|pod| pod["metadata"]["deletionTimestamp"].is_null());
        Ok(pods)
    }

    /// The Pod of the allocator that holds the Lease.
    pub fn leader(&self) -> Result<Value> {
        let lease = self.get("Lease", NAMESPACE, "lodestone-allocator")?;
        let holder = lease["spec"]["holderIdentity"].as_str().unwrap_or_default();
        let holds =
            |pod: &Value| pod["metadata"]["name"].as_str().is_some_and(|it| holder.contains(it));
        self.pods("controller")?.into_iter().find(holds).context("no Pod holds the Lease")
    }

    /// The sum of a series over the Pods of `controller` or `speaker`, each of which must have it.
    pub fn total(&self, component: &str, series: &str) -> Result<usize> {
        let value = |pod: &Value| {
            let page = self.metrics(pod)?;
            let value = page.lines().find_map(|line| line.strip_prefix(series)?.strip_prefix(' '));
            Ok(value.with_context(|| format!("no {series}"))?.parse::<usize>()?)
        };
        self.pods(component)?.iter().map(value).sum()
    }

    /// The speaker's Pod on a node.
    pub fn speaker_pod(&self, node: &str) -> Result<Value> {
        self.pods("speaker")?
            .into_iter()
            .find(|pod| pod["spec"]["nodeName"] == node)
            .context("no speaker there")
    }

    /// The process of a Pod's first container.
    pub fn process(&self, pod: &Value) -> Result<Process> {
        let id = pod["status"]["containerStatuses"][0]["containerID"]
            .as_str()
            .context("no container yet")?;
        Process::of_container(id.trim_start_matches("containerd://"))
            .context("the container does not run")
    }

    /// The speaker's process on a node, once it runs.
    #[track_caller]
    pub fn speaker_process(&self, node: &str) -> Process {
        eventually("the speaker runs", || self.process(&self.speaker_pod(node)?))
    }

    /// All that a Pod's containers have logged. It is read on the node, so it needs no API server.
    pub fn log(&self, pod: &Value) -> String {
        let script = r#"cat "$0"/log/pods/*_"$1"/*/*.log | cut -d' ' -f4-"#;
        let words = [&pod["spec"]["nodeName"], &pod["metadata"]["uid"]]
            .map(|word| word.as_str().unwrap_or_default());
        Output::of(
            Command::new("sh").args(["-c", script]).args(words).current_dir(self.folder()),
            "",
        )
        .stdout
    }

    /// A Pod's metrics, from its loopback address.
    pub fn metrics(&self, pod: &Value) -> Result<String> {
        let network = format!("--net=/proc/{}/ns/net", self.process(pod)?.0);
        let curl = ["curl", "-sSf", "-m10", "--noproxy", "*", "http://127.0.0.1:7472/metrics"];
        Output::of(Command::new("nsenter").arg(network).args(curl), "").result()
    }

    /// Writes a kubeconfig for a service account of the install namespace, and returns its path.
    /// With it a daemon that runs outside the cluster has the shipped permissions.
    pub fn kubeconfig_for(&self, account: &str) -> String {
        let token =
            self.kubectl(&["create", "token", account, "--namespace", NAMESPACE, "--duration=24h"]);
        self.kubeconfig_with(account, &token)
    }

    /// Writes a kubeconfig with this token, and returns its path.
    pub fn kubeconfig_with(&self, name: &str, token: &str) -> String {
        let admin = fs::read_to_string(self.kubeconfig()).expect("read the kubeconfig");
        let mut config: Value = serde_saphyr::from_str(&admin).expect("a valid kubeconfig");
        config["users"][0]["user"]["token"] = json!(token.trim());
        config["contexts"][0]["context"]["namespace"] = json!(NAMESPACE);
        self.write(&format!("{name}.kubeconfig"), &config.to_string())
    }
}

pub(crate) fn has_condition(status: &Value, name: &str) -> bool {
    let mut conditions = status["conditions"].as_array().into_iter().flatten();
    conditions.any(|condition| condition["type"] == name && condition["status"] == "True")
}
