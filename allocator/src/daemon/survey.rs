//! Follows what the cluster depends on, beyond the addresses in its Nodes.
#![expect(clippy::disallowed_methods, reason = "a driver owns the clock")]

use std::collections::HashMap;
use std::net::IpAddr;
use std::time::Duration;

use futures::future::OptionFuture;
use k8s_openapi::api::core::v1::Pod;
use lodestone_crds::config::Subnets;
use lodestone_crds::objects::Slim;
use lodestone_crds::reports::{Network, speaker_state_name};
use lodestone_crds::{ConfigurationState, Key};
use lodestone_runtime::{Daemon, Mirror, Source, Watch};
use serde::Deserialize;
use serde::de::IgnoredAny;
use tokio::time::{Instant, sleep_until};

use crate::dependencies::{self, ApiServerEntry, Dependencies};

pub(super) struct Survey {
    api_server: [Mirror<Dependencies>; 2],
    /// Speakers of 0.1 report no network.
    networks: Mirror<Option<Network>>,
    /// The node of each speaker's Pod.
    speakers: Mirror<String>,
    namespace: String,
    /// Until when a watch is awaited that is behind. RBAC may never allow it.
    patience: Option<Instant>,
    /// Likewise for each speaker that has yet to report.
    awaited: HashMap<Key, Instant>,
    deadline: Option<Instant>,
}

impl Survey {
    pub(super) fn start(Daemon { client, namespace, .. }: &Daemon) -> Self {
        let entry = |entry: ApiServerEntry| Some(entry.dependencies());
        let states = Source::namespaced::<ConfigurationState>(namespace).page_size(50);
        let network =
            |state: Slim<IgnoredAny, State>| state.status.version.and(Some(state.status.network));
        let pods = Source::namespaced::<Pod>(namespace).page_size(50);
        Self {
            api_server: ApiServerEntry::sources()
                .map(|it| Mirror::new(Watch::start(client, it, entry))),
            networks: Mirror::new(Watch::start(client, states, network)),
            speakers: Mirror::new(Watch::start(client, pods, speaker_node)),
            namespace: namespace.clone(),
            patience: None,
            awaited: HashMap::new(),
            deadline: None,
        }
    }

    /// Waits until [`Self::is_complete`] may differ, and returns an object whose dependencies may
    /// have changed. Cancel safe.
    pub(super) async fn changed(&mut self) -> Option<(Key, Dependencies)> {
        let [endpoints, join] = &mut self.api_server;
        let of = |mirror: &Mirror<Dependencies>, key: Key| {
            let dependencies = mirror.objects().get(&key).cloned().unwrap_or_default();
            Some((key, dependencies))
        };
        tokio::select! {
            change = endpoints.changed() => of(endpoints, change?.0),
            change = join.changed() => of(join, change?.0),
            change = self.networks.changed() => {
                let key = change?.0;
                let network = self.networks.objects().get(&key).and_then(Option::as_ref);
                Some((key, network.map(dependencies::of_network).unwrap_or_default()))
            }
            change = self.speakers.changed() => {
                self.awaited.remove(&change?.0);
                None
            }
            Some(()) = OptionFuture::from(self.deadline.map(sleep_until)) => {
                self.deadline = None;
                None
            }
        }
    }

    /// Whether addresses can be given out with no fear of a gateway that is about to be reported.
    /// A speaker is awaited only if no other has reported its node's subnet.
    pub(super) fn is_complete<'a>(&mut self, addresses_of: impl Fn(&str) -> &'a [IpAddr]) -> bool {
        let is_current = self.api_server.iter().all(|mirror| mirror.watch().is_synced())
            && self.networks.watch().is_synced()
            && self.speakers.watch().is_synced();
        let (now, reports) = (Instant::now(), self.networks.objects());
        let subnets = || reports.values().flatten().flat_map(|network| &network.subnets);
        let silent = self.speakers.objects().iter().filter(|(_, node)| {
            !reports.contains_key(&Key::new(&self.namespace, &speaker_state_name(node)))
                && !addresses_of(node).iter().any(|it| subnets().any(|subnet| subnet.contains(it)))
        });
        let speakers =
            silent.map(|(pod, _)| *self.awaited.entry(pod.clone()).or_insert(now + PATIENCE));
        self.patience = (!is_current).then(|| self.patience.unwrap_or(now + PATIENCE));
        self.deadline = speakers.chain(self.patience).filter(|time| now < *time).min();
        self.deadline.is_none()
    }

    pub(super) fn subnets(&self) -> Subnets {
        Subnets::of(self.networks.objects().values().flatten())
    }

    /// While other watches are behind too, the time does not count against these.
    pub(super) fn renew_patience(&mut self) {
        self.patience = None;
    }
}

/// A mirror Pod does not count, since any kubelet can make one.
fn speaker_node(Slim { metadata, spec, .. }: Slim<PodSpec>) -> Option<String> {
    let is_speaker = spec.containers.iter().any(|container| container.name == "speaker")
        && !metadata.annotations.contains_key("kubernetes.io/config.mirror");
    spec.node_name.filter(|_| is_speaker)
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct State {
    /// Absent until the first report.
    version: Option<IgnoredAny>,
    network: Option<Network>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct PodSpec {
    node_name: Option<String>,
    containers: Vec<Container>,
}

#[derive(Deserialize)]
struct Container {
    name: String,
}

const PATIENCE: Duration = Duration::from_secs(30);
