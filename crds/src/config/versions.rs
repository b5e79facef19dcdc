//! Compiles each object's current and last accepted specs.
//!
//! An accepted spec is recorded with its references resolved, so that deleting a Community or a
//! BFDProfile that is in use strips no route of its communities and no session of its BFD.

use std::collections::BTreeMap;

use kube::core::ObjectMeta;
use serde::Deserialize;
use serde_json::json;

use super::conflict::Compiled;
use super::contest::{Contender, Version};
use super::peer::{given, secret_name};
use super::{Bfd, BgpAdvert, CommunityValue, Fault, L2Advert, Objects, Peer, Pool, community};
use crate::kinds::{BFDProfileSpec, BGPAdvertisementSpec, BGPPeerSpec, Body, Object};
use crate::{BGPAdvertisement, BGPPeer};

/// The objects that others refer to by name.
pub(super) fn definitions(objects: &Objects) -> Vec<Contender<'_>> {
    let profiles = objects.bfd_profiles.iter();
    let communities = objects.communities.iter();
    profiles
        .map(|object| plain(object, |spec| Bfd::compile(spec).map(Compiled::Profile)))
        .chain(
            communities.map(|object| {
                plain(object, |spec| community::compile(spec).map(Compiled::Aliases))
            }),
        )
        .collect()
}

/// The other objects, with their references resolved in the settled definitions.
pub(super) fn users<'a>(objects: &'a Objects, definitions: &[Contender]) -> Vec<Contender<'a>> {
    let (mut profiles, mut aliases) = (BTreeMap::new(), BTreeMap::new());
    for definition in definitions {
        match definition.version() {
            Some(Version { spec: Compiled::Profile(bfd), record }) => {
                profiles.insert(definition.name(), (*bfd, record));
            }
            Some(Version { spec: Compiled::Aliases(defined), .. }) => {
                aliases.extend(defined.iter().map(|(alias, value)| (alias.as_str(), *value)));
            }
            _ => {}
        }
    }
    let pools = objects.pools.iter().map(|object| {
        plain(object, |spec| Pool::compile(&object.metadata, spec).map(Compiled::Pool))
    });
    let layer2 = objects.l2_advertisements.iter().map(|object| {
        plain(object, |spec| L2Advert::compile(object.name(), spec).map(Compiled::L2))
    });
    let bgp = objects.bgp_advertisements.iter().map(|object| advertisement(object, &aliases));
    let peers = objects.peers.iter().map(|object| peer(object, &profiles));
    pools.chain(layer2).chain(bgp).chain(peers).collect()
}

impl BGPPeer {
    /// The Secrets that its current spec and its last accepted one name. Either may be in effect.
    pub fn secret_names(&self) -> impl Iterator<Item = String> {
        let specs = [Some(self.spec.clone()), accepted_spec(self)];
        specs.into_iter().flatten().filter_map(|spec| secret_name(&spec).map(String::from))
    }
}

fn accepted_spec<S: Body>(object: &Object<S>) -> Option<S> {
    S::deserialize(object.status.accepted_spec.as_ref()?).ok()
}

/// An object of a kind that has no references to resolve.
fn plain<S: Body>(
    object: &Object<S>,
    compile: impl Fn(&S) -> Result<Compiled, Fault>,
) -> Contender<'_> {
    let version = |spec: &S| Ok(Version { spec: compile(spec)?, record: json!(spec) });
    let accepted = accepted_spec(object).and_then(|spec| version(&spec).ok());
    Contender::new(S::KIND, &object.metadata, version(&object.spec), accepted)
}

fn advertisement<'a>(
    object: &'a BGPAdvertisement,
    aliases: &BTreeMap<&str, CommunityValue>,
) -> Contender<'a> {
    let version = |spec: &BGPAdvertisementSpec, aliases| {
        let advert = BgpAdvert::compile(object.name(), spec, aliases)?;
        let communities = advert.communities.iter().map(ToString::to_string).collect();
        let record = json!(BGPAdvertisementSpec { communities, ..spec.clone() });
        Ok(Version { spec: Compiled::Bgp(advert), record })
    };
    let no_aliases = BTreeMap::new();
    let accepted = accepted_spec(object).and_then(|spec| version(&spec, &no_aliases).ok());
    let current = version(&object.spec, aliases);
    Contender::new(BGPAdvertisementSpec::KIND, &object.metadata, current, accepted)
}

/// A profile's settings, and their form in a status.
type Profile<'a> = (Bfd, &'a serde_json::Value);

fn peer<'a>(object: &'a BGPPeer, profiles: &BTreeMap<&str, Profile>) -> Contender<'a> {
    let profile = given(&object.spec.bfd_profile).and_then(|name| profiles.get(name).copied());
    let current = peer_version(&object.metadata, &object.spec, profile);
    Contender::new(BGPPeerSpec::KIND, &object.metadata, current, accepted_peer(object))
}

fn peer_version(
    metadata: &ObjectMeta,
    spec: &BGPPeerSpec,
    profile: Option<Profile>,
) -> Result<Version, Fault> {
    let (bfd, profile_record) = profile.unzip();
    let peer = Peer::compile(metadata, spec, |_| bfd)?;
    let mut record = json!(BGPPeerSpec { password: None, ..spec.clone() });
    if let Some(profile_record) = profile_record {
        record[BFD_SETTINGS] = profile_record.clone();
    }
    Ok(Version { spec: Compiled::Peer(peer), record })
}

fn accepted_peer(object: &BGPPeer) -> Option<Version> {
    let mut spec = accepted_spec(object)?;
    // A password is never recorded, so the current one has to serve.
    if secret_name(&spec).is_none() {
        spec.password.clone_from(&object.spec.password);
        if spec.password.is_none() {
            spec.password_secret.clone_from(&object.spec.password_secret);
        }
    }
    let profile = object.status.accepted_spec.as_ref()?.get(BFD_SETTINGS).and_then(|record| {
        Some((Bfd::compile(&BFDProfileSpec::deserialize(record).ok()?).ok()?, record))
    });
    peer_version(&object.metadata, &spec, profile).ok()
}

/// The key under which a peer's accepted spec holds the spec of its BFDProfile.
const BFD_SETTINGS: &str = "bfdSettings";
