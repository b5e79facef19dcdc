//! The Pods that the allocator marks as not ready, as the API server's watch shows them.

use std::collections::BTreeSet;
use std::mem;
use std::pin::pin;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::ensure;
use futures::StreamExt;
use k8s_openapi::api::core::v1::Pod;
use kube::runtime::watcher::{Config, Event, watcher};
use kube::{Api, Client, ResourceExt};
use tokio::task::JoinHandle;

use crate::{Lab, NAMESPACE, eventually};

/// A Pod that was marked.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Mark {
    /// Its name.
    pub pod: String,
    /// Its node.
    pub node: String,
}

/// Records each mark, even one that the kubelet undoes at once.
pub struct Marks {
    seen: Arc<Mutex<Vec<Mark>>>,
    task: JoinHandle<()>,
}

impl Marks {
    /// Starts to watch every Pod.
    pub fn watch(lab: &Lab) -> Self {
        let seen = Arc::default();
        Self { task: lab.spawn_task(|client| record(client, Arc::clone(&seen))), seen }
    }

    /// The marks since the last [`Self::take`].
    pub fn seen(&self) -> Vec<Mark> {
        self.seen.lock().expect("the watch runs").clone()
    }

    /// [`Self::seen`], which are then forgotten.
    pub fn take(&self) -> Vec<Mark> {
        mem::take(&mut self.seen.lock().expect("the watch runs"))
    }
}

impl Drop for Marks {
    fn drop(&mut self) {
        self.task.abort();
    }
}

impl Lab {
    /// Lets every node's Pods be marked again before ten minutes have passed.
    #[track_caller]
    pub fn forget_marks(&self) {
        self.delete("Lease", NAMESPACE, "lodestone-dead-nodes");
    }

    /// Waits until the next dead node's Pods would be marked: all is ready, both allocators have had
    /// an answer from every kubelet, and no speaker lists a node as down.
    #[track_caller]
    pub fn await_vigilance(&self) {
        self.await_vigilance_and(|| self.check_backends());
    }

    /// The same for a lab with applications of its own, which `check` tries.
    #[track_caller]
    pub fn await_vigilance_and(&self, check: impl Fn() -> anyhow::Result<()>) {
        self.await_rollout("Deployment", NAMESPACE, "controller");
        self.await_rollout("DaemonSet", NAMESPACE, "speaker");
        eventually("every node is known to be up", || {
            check()?;
            let answering = self.total("controller", "lodestone_allocator_nodes_answering")?;
            ensure!(answering == 2 * self.nodes().len(), "{answering} probes have worked");
            for node in self.nodes() {
                self.process(&self.speaker_pod(&node)?)?;
                let state =
                    self.get("ConfigurationState", NAMESPACE, &format!("speaker-{node}"))?;
                let report = &state["status"]["layer2"];
                ensure!(
                    report["down"].is_null() && report["unheard"].is_null(),
                    "{node}: {report}"
                );
            }
            Ok(())
        });
    }
}

async fn record(client: Client, seen: Arc<Mutex<Vec<Mark>>>) {
    let mut events = pin!(watcher(Api::<Pod>::all(client), Config::default()));
    let mut marked = BTreeSet::new();
    while let Some(event) = events.next().await {
        match event {
            Ok(Event::InitApply(pod) | Event::Apply(pod)) => {
                let mut conditions =
                    pod.status.iter().flat_map(|it| it.conditions.iter().flatten());
                if !conditions.any(|it| it.reason.as_deref() == Some("LodestoneNodeDown")) {
                    marked.remove(&pod.uid());
                } else if marked.insert(pod.uid()) {
                    let (pod, node) = (pod.name_any(), pod.spec.and_then(|spec| spec.node_name));
                    let mark = Mark { pod, node: node.unwrap_or_default() };
                    seen.lock().expect("the test runs").push(mark);
                }
            }
            Ok(_) => {}
            Err(_) => tokio::time::sleep(Duration::from_millis(200)).await,
        }
    }
}
