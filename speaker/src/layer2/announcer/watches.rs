//! What layer 2 watches beyond the [`Cluster`](crate::cluster::Cluster).

use k8s_openapi::api::core::v1 as core;
use lodestone_crds::ServiceL2Status;
use lodestone_crds::objects::{Conditions, Slim};
use lodestone_crds::reports::layer2::Announcement;
use lodestone_host::Exclusions;
use lodestone_mesh::Process;
use lodestone_runtime::{Change, Daemon, Source, StatusObject, Watch};
use serde::Deserialize;

use super::key::StoredKey;
use crate::cluster::NodeName;
use crate::layer2::Options;

/// A ServiceL2Status, this release's or MetalLB's.
pub(super) type Status = Box<StatusObject<Announcement>>;

/// A speaker's Pod: its node and its state.
pub(super) type Pod = (NodeName, Process);

pub(super) struct Watches {
    statuses: Option<Watch<Status>>,
    pods: Watch<Pod>,
    key: Watch<StoredKey>,
    exclusions: Watch<Option<String>>,
}

pub(crate) enum Watched {
    Statuses(Vec<Change<Status>>),
    Pod(Change<Pod>),
    Key(Change<StoredKey>),
    /// The text under the ConfigMap's key.
    Exclusions(Change<Option<String>>),
}

impl Watches {
    pub(super) fn start(daemon: &Daemon, options: &Options) -> Self {
        let Daemon { client, namespace, .. } = daemon;
        let pods = Source::namespaced::<core::Pod>(namespace).page_size(50);
        let key = Source::namespaced::<core::Secret>(namespace).named(&options.ml_secret_name);
        let map =
            Source::namespaced::<core::ConfigMap>(namespace).named(&options.l2_exclusions_name);
        let text =
            |map: core::ConfigMap| Some(map.data.and_then(|mut it| it.remove(Exclusions::KEY)));
        Self {
            statuses: None,
            pods: Watch::start(client, pods, speaker_pod),
            key: Watch::start(client, key, |secret| Some(StoredKey::read(secret))),
            exclusions: Watch::start(client, map, text),
        }
    }

    /// Not at the start: their long list would slow those that the speaker waits for.
    pub(super) fn start_statuses(&mut self, Daemon { client, namespace, .. }: &Daemon) {
        // A claim that is out of date loses to the later one, whichever comes first.
        let source = Source::namespaced::<ServiceL2Status>(namespace).may_lag();
        self.statuses = Some(Watch::start(client, source, Some));
    }

    /// Leaves out the statuses.
    pub(super) fn have_synced(&self) -> bool {
        self.pods.has_synced() && self.key.has_synced() && self.exclusions.has_synced()
    }

    pub(super) fn may_read_key(&self) -> bool {
        self.key.has_synced()
    }

    pub(super) fn have_statuses(&self) -> bool {
        self.statuses.as_ref().is_some_and(Watch::has_synced)
    }

    /// Cancel safe.
    pub(super) async fn next(&mut self) -> Watched {
        let statuses = async {
            let watch = self.statuses.as_mut()?;
            let first = watch.next().await;
            Some(std::iter::successors(Some(first), |_| watch.try_next()).collect())
        };
        tokio::select! {
            Some(changes) = statuses => Watched::Statuses(changes),
            change = self.pods.next() => Watched::Pod(change),
            change = self.key.next() => Watched::Key(change),
            change = self.exclusions.next() => Watched::Exclusions(change),
        }
    }
}

fn speaker_pod(pod: Slim<PodSpec, Conditions>) -> Option<Pod> {
    let is_speaker = pod.spec.containers.iter().any(|container| container.name == "speaker");
    let is_ready = pod.status.holds("Ready") && !pod.metadata.is_deleted();
    let node = pod.spec.node_name.filter(|_| is_speaker)?;
    Some((node, if is_ready { Process::Ready } else { Process::Unready }))
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct PodSpec {
    node_name: Option<NodeName>,
    containers: Vec<Container>,
}

#[derive(Deserialize)]
struct Container {
    name: String,
}
