//! Compiles the configuration objects into one valid [`Config`], setting aside only what is wrong.

mod advert;
mod community;
mod conflict;
mod contest;
mod ends;
mod excerpt;
mod fault;
mod gateway;
mod peer;
mod pool;
mod verdict;
mod versions;

use std::collections::BTreeMap;
use std::net::IpAddr;

use jiff::Timestamp;
use kube::core::ObjectMeta;

pub use advert::{BgpAdvert, L2Advert, PoolChoice};
pub use community::CommunityValue;
use conflict::Compiled;
pub use ends::{Ends, PeerAsn, PeerEndpoint};
pub use excerpt::Excerpt;
pub(crate) use fault::no_repeats;
pub use fault::{Fault, Problem};
pub use gateway::{OffLink, Subnets};
pub use peer::{Bfd, Credential, Edition, Peer, Timers};
pub use pool::{Pool, Restriction};
pub use verdict::{InEffect, StatusUpdate, Verdict};

use crate::kinds::{Body, Object, Status, Usage};
use crate::{
    BFDProfile, BGPAdvertisement, BGPPeer, Community, IPAddressPool, Kind, L2Advertisement, Labels,
};

/// The configuration objects of the install namespace, in any order.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Objects {
    /// The IPAddressPools.
    pub pools: Vec<IPAddressPool>,
    /// The L2Advertisements.
    pub l2_advertisements: Vec<L2Advertisement>,
    /// The BGPAdvertisements.
    pub bgp_advertisements: Vec<BGPAdvertisement>,
    /// The BGPPeers.
    pub peers: Vec<BGPPeer>,
    /// The BFDProfiles.
    pub bfd_profiles: Vec<BFDProfile>,
    /// The Communities.
    pub communities: Vec<Community>,
}

impl Objects {
    /// Adds an object, or edits the one of its kind and name as `kubectl apply` would: keeping
    /// its age and its status. Other kinds are skipped.
    pub fn apply(&mut self, object: serde_json::Value) -> Result<(), serde_json::Error> {
        match Kind::ALL.into_iter().find(|kind| object["kind"] == kind.name()) {
            Some(Kind::IPAddressPool) => apply(&mut self.pools, object),
            Some(Kind::L2Advertisement) => apply(&mut self.l2_advertisements, object),
            Some(Kind::BGPAdvertisement) => apply(&mut self.bgp_advertisements, object),
            Some(Kind::BGPPeer) => apply(&mut self.peers, object),
            Some(Kind::BFDProfile) => apply(&mut self.bfd_profiles, object),
            Some(Kind::Community) => apply(&mut self.communities, object),
            _ => Ok(()),
        }
    }

    fn statuses(&self) -> impl Iterator<Item = (Kind, &ObjectMeta, &Status)> {
        fn of<S: Body>(all: &[Object<S>]) -> impl Iterator<Item = (Kind, &ObjectMeta, &Status)> {
            all.iter().map(|object| (S::KIND, &object.metadata, &object.status))
        }
        of(&self.pools)
            .chain(of(&self.l2_advertisements))
            .chain(of(&self.bgp_advertisements))
            .chain(of(&self.peers))
            .chain(of(&self.bfd_profiles))
            .chain(of(&self.communities))
    }
}

fn apply<S: Body>(all: &mut Vec<Object<S>>, json: serde_json::Value) -> serde_json::Result<()> {
    let new: Object<S> = serde_json::from_value(json)?;
    match all.iter_mut().find(|old| old.name() == new.name()) {
        Some(old) => {
            let creation_timestamp = old.metadata.creation_timestamp.take();
            old.metadata = ObjectMeta { creation_timestamp, ..new.metadata };
            old.spec = new.spec;
        }
        None => all.push(new),
    }
    Ok(())
}

/// Everything that is in effect. Each list is sorted by name.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Config {
    /// The pools. No two share an address.
    pub pools: Vec<Pool>,
    /// The layer-2 advertisements.
    pub l2_advertisements: Vec<L2Advert>,
    /// The BGP advertisements.
    pub bgp_advertisements: Vec<BgpAdvert>,
    /// The BGP peers.
    pub peers: Vec<Peer>,
    /// What became of each object, sorted by kind and name.
    pub verdicts: Vec<Verdict>,
    /// The index of the pool that owns each entry, by the entry's first address.
    entries: BTreeMap<IpAddr, usize>,
}

impl Config {
    /// Compiles the objects. The result does not depend on their order.
    ///
    /// `nodes` are the labels of every Node. Without them, two advertisements conflict only where
    /// their selectors alone show that they share a node.
    pub fn compile(objects: &Objects, nodes: Option<&[&Labels]>) -> Self {
        let mut definitions = versions::definitions(objects);
        contest::settle(&mut definitions, nodes);
        let mut contenders = versions::users(objects, &definitions);
        contest::settle(&mut contenders, nodes);
        contenders.append(&mut definitions);

        let mut results: Vec<_> = contenders.into_iter().map(contest::Contender::finish).collect();
        results.sort_by(|(_, a), (_, b)| (a.kind, &a.name).cmp(&(b.kind, &b.name)));
        let mut config = Self::default();
        for (spec, verdict) in results {
            match spec {
                Some(Compiled::Pool(pool)) => {
                    let index = config.pools.len();
                    config
                        .entries
                        .extend(pool.entries().iter().map(|entry| (entry.first(), index)));
                    config.pools.push(pool);
                }
                Some(Compiled::L2(advert)) => config.l2_advertisements.push(advert),
                Some(Compiled::Bgp(advert)) => config.bgp_advertisements.push(advert),
                Some(Compiled::Peer(peer)) => config.peers.push(peer),
                Some(Compiled::Profile(_) | Compiled::Aliases(_)) | None => {}
            }
            config.verdicts.push(verdict);
        }
        let overridden = config.bgp_advertisements.iter().filter_map(|advert| {
            Some((advert.name.clone(), conflict::overridden(advert, &config, nodes)?))
        });
        let mut overridden = BTreeMap::from_iter(overridden);
        for verdict in config.verdicts.iter_mut().filter(|it| it.kind == Kind::BGPAdvertisement) {
            verdict.overridden = overridden.remove(&verdict.name);
        }
        config
    }

    /// The pool of a name.
    pub fn pool(&self, name: &str) -> Option<&Pool> {
        let index = self.pools.binary_search_by(|pool| pool.name.as_str().cmp(name)).ok()?;
        self.pools.get(index)
    }

    /// The pool that can hand out an address.
    pub fn pool_of(&self, address: IpAddr) -> Option<&Pool> {
        let (_, index) = self.entries.range(..=address).next_back()?;
        self.pools.get(*index).filter(|pool| pool.contains(address))
    }

    /// The one pool that holds all of these addresses, of which there must be some.
    pub fn pool_of_all(&self, addresses: &[IpAddr]) -> Option<&Pool> {
        let pool = self.pool_of(*addresses.first()?)?;
        addresses.iter().all(|address| pool.contains(*address)).then_some(pool)
    }

    /// What became of an object.
    pub fn verdict(&self, kind: Kind, name: &str) -> Option<&Verdict> {
        let found =
            self.verdicts.binary_search_by(|v| (v.kind, v.name.as_str()).cmp(&(kind, name)));
        self.verdicts.get(found.ok()?)
    }

    /// The verdicts on the objects that have a fault.
    pub fn faults(&self) -> impl Iterator<Item = &Verdict> {
        self.verdicts.iter().filter(|verdict| verdict.fault.is_some())
    }

    /// The first few faults, for a ConfigurationState. Empty when there are none.
    pub fn error_summary(&self) -> String {
        let mut faults = self.faults();
        let mut parts: Vec<String> = faults.by_ref().take(5).map(Verdict::to_string).collect();
        match faults.count() {
            0 => {}
            more => parts.push(format!("And {more} more.")),
        }
        parts.join(" ")
    }

    /// The statuses to write: one for each of the compiled objects whose status is not yet right.
    pub fn status_updates(
        &self,
        objects: &Objects,
        usage: impl Fn(&Pool) -> Usage,
        subnets: &Subnets,
        now: Timestamp,
    ) -> Vec<StatusUpdate> {
        let off_link = self.off_link(subnets);
        let updates = objects.statuses().filter_map(|(kind, metadata, previous)| {
            let name = metadata.name.as_deref()?;
            let usage = (kind == Kind::IPAddressPool)
                .then(|| self.pool(name).map(&usage).unwrap_or_default());
            let own = off_link.iter().filter(|it| (it.kind, it.name) == (kind, name));
            let status = self.verdict(kind, name)?.status(previous, usage, own, now);
            (status != *previous).then(|| StatusUpdate {
                kind,
                metadata: identity(metadata),
                status,
            })
        });
        updates.collect()
    }
}

fn identity(metadata: &ObjectMeta) -> ObjectMeta {
    ObjectMeta {
        name: metadata.name.clone(),
        namespace: metadata.namespace.clone(),
        uid: metadata.uid.clone(),
        resource_version: metadata.resource_version.clone(),
        ..ObjectMeta::default()
    }
}
