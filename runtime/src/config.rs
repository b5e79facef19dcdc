//! The configuration objects of the install namespace, kept current.
#![expect(clippy::disallowed_methods, reason = "a driver owns the clock")]

use std::time::Duration;

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use lodestone_crds::kinds::{Body, Object};
use lodestone_crds::objects::Slim;
use lodestone_crds::schema::Installed;
use lodestone_crds::{
    BFDProfile, BGPAdvertisement, BGPPeer, Community, IPAddressPool, Kind, L2Advertisement, Objects,
};
use tokio::time::{Instant, sleep_until};
use tracing::error;

use crate::{Backoff, Client, Mirror, Source, Watch};

/// Watches the six kinds that users write.
#[derive(Debug)]
pub struct ConfigWatch {
    pools: Mirror<Box<IPAddressPool>>,
    l2_advertisements: Mirror<Box<L2Advertisement>>,
    bgp_advertisements: Mirror<Box<BGPAdvertisement>>,
    peers: Mirror<Box<BGPPeer>>,
    bfd_profiles: Mirror<Box<BFDProfile>>,
    communities: Mirror<Box<Community>>,
    /// The first and the latest change that have not been yielded.
    pending: Option<(Instant, Instant)>,
    /// Whether one of those adds, removes or edits a pool.
    pools_edited: bool,
}

impl ConfigWatch {
    /// Starts the watches, and logs an error if the installed CRDs are not this release's.
    pub fn start(client: &Client, namespace: &str) -> Self {
        tokio::spawn(check_definitions(client.clone()));
        Self {
            pools: mirror(client, namespace),
            l2_advertisements: mirror(client, namespace),
            bgp_advertisements: mirror(client, namespace),
            peers: mirror(client, namespace),
            bfd_profiles: mirror(client, namespace),
            communities: mirror(client, namespace),
            pending: None,
            pools_edited: false,
        }
    }

    /// All the objects, once every kind is listed and then after each change, status included.
    /// Changes that come close together, as those of one `kubectl apply` do, come as one.
    /// Cancel safe.
    pub async fn next(&mut self) -> Objects {
        loop {
            let due = self
                .pending
                .filter(|_| self.is_synced())
                .map(|(first, latest)| (latest + QUIET).min(first + LONGEST_DELAY));
            tokio::select! {
                change = self.pools.changed() => {
                    self.pools_edited |= change.is_some_and(|(key, old)| {
                        let new = self.pools.objects().get(&key);
                        old.as_ref().map(|pool| &pool.spec) != new.map(|pool| &pool.spec)
                    });
                }
                _ = self.l2_advertisements.changed() => {}
                _ = self.bgp_advertisements.changed() => {}
                _ = self.peers.changed() => {}
                _ = self.bfd_profiles.changed() => {}
                _ = self.communities.changed() => {}
                () = sleep_until(due.unwrap_or_else(Instant::now)), if due.is_some() => break,
            }
            let now = Instant::now();
            self.pending = Some((self.pending.map_or(now, |(first, _)| first), now));
        }
        (self.pending, self.pools_edited) = (None, false);
        Objects {
            pools: to_vec(&self.pools),
            l2_advertisements: to_vec(&self.l2_advertisements),
            bgp_advertisements: to_vec(&self.bgp_advertisements),
            peers: to_vec(&self.peers),
            bfd_profiles: to_vec(&self.bfd_profiles),
            communities: to_vec(&self.communities),
        }
    }

    /// Whether the pools that [`Self::next`] last yielded may not be the cluster's: an edit is about
    /// to be yielded, or a watch has not caught up after a failure.
    pub fn may_be_stale(&self) -> bool {
        self.pools_edited || !self.is_synced()
    }

    fn is_synced(&self) -> bool {
        self.pools.watch().is_synced()
            && self.l2_advertisements.watch().is_synced()
            && self.bgp_advertisements.watch().is_synced()
            && self.peers.watch().is_synced()
            && self.bfd_profiles.watch().is_synced()
            && self.communities.watch().is_synced()
    }
}

fn mirror<S: Body + Send + 'static>(client: &Client, namespace: &str) -> Mirror<Box<Object<S>>> {
    let trim = |mut object: Box<Object<S>>| {
        object.metadata.managed_fields = None;
        // kubectl's copy of the object is as large as the object, and has any password in the clear.
        if let Some(annotations) = &mut object.metadata.annotations {
            annotations.remove("kubectl.kubernetes.io/last-applied-configuration");
        }
        Some(object)
    };
    Mirror::new(Watch::start(client, Source::namespaced::<Object<S>>(namespace), trim))
}

fn to_vec<S: Body + Send + 'static>(mirror: &Mirror<Box<Object<S>>>) -> Vec<Object<S>> {
    mirror.objects().values().map(|object| (**object).clone()).collect()
}

/// Helm never upgrades CRDs, and an older schema silently drops the fields that it does not know.
async fn check_definitions(client: Client) {
    let source = Source::all::<CustomResourceDefinition>();
    let mut outdated = Vec::new();
    let mut backoff = Backoff::default();
    for name in Kind::ALL.map(Kind::crd_name) {
        let answer = loop {
            match source.get::<Slim>(&client, &name).await {
                Err(error) if error.is_outage() => backoff.pause().await,
                answer => break answer,
            }
        };
        match answer {
            Ok(definition)
                if Installed::of(Some(&definition.metadata.annotations)) != Installed::Current =>
            {
                outdated.push(name)
            }
            // A missing CRD is named by the watch that needs it.
            Err(error) if error.code() != Some(404) => {
                return error!("cannot check the installed CRDs: {error}");
            }
            _ => {}
        }
    }
    if !outdated.is_empty() {
        error!(
            "outdated CRDs drop part of what is stored in them; apply this release's CRDs with kubectl: {}",
            outdated.join(", ")
        );
    }
}

const QUIET: Duration = Duration::from_millis(150);
const LONGEST_DELAY: Duration = Duration::from_secs(2);
