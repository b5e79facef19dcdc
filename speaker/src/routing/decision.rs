//! Whether a node announces a Service, and with which routes.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::num::NonZeroU16;

use ipnet::IpNet;
use lodestone_bgp::{Attributes, Community, MAX_COMMUNITIES, MAX_WEIGHT};
use lodestone_crds::config::Ends;
use lodestone_crds::objects::NodeFacts;
use lodestone_crds::{BgpAdvert, CommunityValue, Family, Fault, Peer, Pool};

use crate::cluster::{Cluster, NodeName, Service, Sharers};
use crate::eligibility::{Coverage, NodeGap, ServiceGap, closest};

/// A Service that is to be announced by BGP.
#[derive(Clone, Debug)]
pub struct Assessment<'a>(Coverage<'a, BgpAdvert>);

/// One route for one peer.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Route<'a> {
    /// The name of the BGPPeer.
    pub peer: &'a str,
    /// The AS that the node shows it.
    pub local_asn: u32,
    /// Whether it is in that AS too.
    pub is_internal: bool,
    /// An address of the Service, or an aggregate that holds it.
    pub prefix: IpNet,
    /// The merged attributes of the advertisements that yield it.
    pub attributes: Attributes,
}

/// Why a node sends no route for a Service.
///
/// These are in the order in which they are tested, so a greater reason is closer to none.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, thiserror::Error)]
pub enum Withheld {
    /// The node may not announce it.
    #[error("the node {0}")]
    Node(#[from] NodeGap),
    /// These two advertisements disagree.
    #[error(
        "the BGPAdvertisements {0} and {1} both select the Service but differ in localPref; make \
         them agree, or narrow the serviceSelectors of one"
    )]
    Conflict(String, String),
    /// The node has no session at all.
    #[error("no BGPPeer selects the node; create one, or check its nodeSelectors")]
    NoPeer,
    /// The only peers that could get the route lack a value for this node.
    #[error("BGPPeer {0}: {1}")]
    Unpeered(String, String),
    /// The advertisements name other peers.
    #[error("the Service's BGPAdvertisements list none of the node's BGPPeers under peers")]
    PeerNotListed,
    /// The sessions are of the other family.
    #[error(
        "none of the node's BGPPeers carries the family of the Service's address; add a peer of \
         that family, or set dualStackAddressFamily"
    )]
    WrongFamily,
    /// The merged route would not fit a message.
    #[error(
        "the Service's BGPAdvertisements give one route more than {MAX_COMMUNITIES} communities; \
         remove some"
    )]
    TooManyCommunities,
    /// The route would lead to a Service that is kept from the peer. That one is not named, since
    /// it may be another tenant's.
    #[error(
        "{address} is kept from the BGPPeer {peer}, because it is shared with a Service that the \
         serviceSelectors do not send there; label the Services alike, or give them separate addresses"
    )]
    SharerNotSelected {
        /// The shared address.
        address: IpAddr,
        /// The name of the BGPPeer.
        peer: String,
    },
    /// One tenant would set the attributes of another's route.
    #[error(
        "{address} is kept from the BGPPeer {peer}, because it is shared across namespaces and the \
         serviceSelectors give its Services different routes; label them alike, or give them \
         separate addresses"
    )]
    SharersDiffer {
        /// The shared address.
        address: IpAddr,
        /// The name of the BGPPeer.
        peer: String,
    },
}

/// Why no node sends a route for a Service.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Silence {
    /// No node may announce it.
    #[error(transparent)]
    Gap(#[from] ServiceGap),
    /// Some may, but have no route to send.
    #[error("on {node}, for example, {why}")]
    Withheld {
        /// The node that came closest.
        node: NodeName,
        /// What it lacks.
        why: Withheld,
    },
}

/// Fails for a reason that is not about any node.
pub fn assess<'a>(
    cluster: &'a Cluster,
    service: &'a Service,
) -> Result<Assessment<'a>, ServiceGap> {
    Coverage::of(cluster, service).map(Assessment)
}

impl<'a> Assessment<'a> {
    /// The routes that a node sends, sorted by peer and prefix and never empty.
    pub fn routes(&self, name: &str, node: &NodeFacts) -> Result<Vec<Route<'a>>, Withheld> {
        let (mut routes, mut first_refusal) = (self.own_routes(name, node)?, None);
        routes.retain(|route| match self.check_sharers(route, node) {
            Ok(()) => true,
            Err(why) => {
                first_refusal.get_or_insert(why);
                false
            }
        });
        routes.iter_mut().for_each(|route| self.weigh(route, name));
        first_refusal.filter(|_| routes.is_empty()).map_or(Ok(routes), Err)
    }

    /// Each advertisement by which a node announces, with its field that loses to another's.
    pub fn overridden(&self, name: &str, node: &NodeFacts) -> Vec<(&'a str, Fault)> {
        let adverts = self.0.on(name, node).unwrap_or_default();
        let loser = |one: &&'a BgpAdvert| {
            let fault = adverts.iter().find_map(|other| one.overridden_by(other, self.0.pool));
            Some((one.name.as_str(), fault?))
        };
        adverts.iter().filter_map(loser).collect()
    }

    /// Under `Cluster` each node passes connections to all the Pods, so equal shares are right.
    fn weigh(&self, Route { prefix, attributes, .. }: &mut Route<'_>, node: &str) {
        let Coverage { cluster, service, .. } = self.0;
        attributes.weight = attributes.weight.filter(|_| service.local).map(|least| {
            let count = cluster.endpoints(&service.key).ready_for(prefix.addr(), node);
            // With a zero, routers would share equally among all nodes.
            NonZeroU16::new(count.min(MAX_WEIGHT.into()) as u16).unwrap_or(least)
        });
    }

    /// Why a node withholds each route that it would send if the Service shared no address.
    pub fn held_back(&self, name: &str, node: &NodeFacts) -> Vec<Withheld> {
        let routes = self.own_routes(name, node).unwrap_or_default();
        routes.iter().filter_map(|route| self.check_sharers(route, node).err()).collect()
    }

    /// The routes of the Service, as if it were alone on its addresses.
    fn own_routes(&self, name: &str, node: &NodeFacts) -> Result<Vec<Route<'a>>, Withheld> {
        let Coverage { cluster, service, pool, .. } = self.0;
        let adverts = self.0.on(name, node)?;
        // Other contradictions come of a label on a pool or a node, and must not silence a whole
        // pool. The higher preference wins those.
        for first in adverts.iter().filter(|advert| !advert.service_selectors.is_empty()) {
            if let Some(second) = adverts.iter().find(|other| first.contradicts(other, pool)) {
                return Err(Withheld::Conflict(first.name.clone(), second.name.clone()));
            }
        }

        let peers = cluster.config().peers.iter();
        let mut peers = Vec::from_iter(peers.filter_map(|peer| Some((peer, peer.on(node)?))));
        if peers.is_empty() {
            return Err(Withheld::NoPeer);
        }
        peers.retain(|(peer, _)| adverts.iter().any(|advert| advert.targets(&peer.name)));
        match peers.first() {
            None => return Err(Withheld::PeerNotListed),
            Some((peer, Err(fault))) if peers.iter().all(|(_, ends)| ends.is_err()) => {
                return Err(Withheld::Unpeered(peer.name.clone(), fault.to_string()));
            }
            Some(_) => {}
        }
        let peers =
            Vec::from_iter(peers.into_iter().filter_map(|(it, ends)| Some((it, ends.ok()?))));
        let routes = routes(service, pool, &adverts, &peers);
        if routes.is_empty() {
            Err(Withheld::WrongFamily)
        } else if routes.iter().any(|route| route.attributes.communities.len() > MAX_COMMUNITIES) {
            Err(Withheld::TooManyCommunities)
        } else {
            Ok(routes)
        }
    }

    /// A route leads to every Service on its address, so each of them must allow it.
    fn check_sharers(&self, route: &Route<'_>, node: &NodeFacts) -> Result<(), Withheld> {
        let Coverage { cluster, service, pool, .. } = self.0;
        let address = route.prefix.addr();
        // An advertisement that aggregates has no serviceSelectors.
        let sharers = cluster.sharers(address).filter(|_| route.prefix == IpNet::from(address));
        let (Some(Sharers { selections, span_namespaces }), Some(found)) =
            (sharers, cluster.pool_of(&service.key))
        else {
            return Ok(());
        };
        let to_peer = found.config.bgp_advertisements.iter().filter(|advert| {
            advert.covers(pool)
                && advert.targets(route.peer)
                && advert.node_selectors.matches(&node.labels)
        });
        for selection in selections {
            let adverts = Vec::from_iter(to_peer.clone().filter(|it| selection.includes(it)));
            if adverts.is_empty() {
                return Err(Withheld::SharerNotSelected { address, peer: route.peer.into() });
            }
            let mut theirs: Option<Attributes> = None;
            for advert in adverts.iter().filter(|it| prefix(it, pool, address) == route.prefix) {
                theirs.get_or_insert_default().merge(&attributes(advert));
            }
            if *span_namespaces && theirs.as_ref() != Some(&route.attributes) {
                return Err(Withheld::SharersDiffer { address, peer: route.peer.into() });
            }
        }
        Ok(())
    }

    /// Why no node has a route. `None` if one has, and in a cluster with no Node.
    pub fn silence(&self) -> Option<Silence> {
        let nodes = self.0.cluster.nodes().iter();
        let refused = nodes.map(|(name, node)| Some((name, self.routes(name, node).err()?)));
        Some(match closest(refused.collect::<Option<Vec<_>>>()?)? {
            (node, Withheld::Node(why)) => ServiceGap::NoEligibleNode { node, why }.into(),
            (node, why) => Silence::Withheld { node, why },
        })
    }
}

impl Silence {
    /// The reason of the Service's condition.
    pub fn reason(&self) -> &'static str {
        match self {
            Self::Gap(gap) => gap.reason(),
            Self::Withheld { why, .. } => match why {
                Withheld::Node(_) => "NoEligibleNode",
                Withheld::Conflict(..) => "LocalPrefConflict",
                Withheld::NoPeer | Withheld::Unpeered(..) => "NoPeer",
                Withheld::PeerNotListed => "PeerNotListed",
                Withheld::WrongFamily => "WrongFamily",
                Withheld::TooManyCommunities => "TooManyCommunities",
                Withheld::SharerNotSelected { .. } | Withheld::SharersDiffer { .. } => {
                    "SelectiveSharing"
                }
            },
        }
    }
}

/// Whether one of these nodes sends a route for a Service.
#[cfg(any(test, target_os = "linux"))]
pub(super) fn is_sent_by_any<'a>(
    cluster: &Cluster,
    service: &Service,
    nodes: impl IntoIterator<Item = &'a NodeName>,
) -> bool {
    let mut nodes = nodes.into_iter().filter_map(|it| cluster.nodes().get_key_value(it)).peekable();
    nodes.peek().is_some()
        && assess(cluster, service)
            .is_ok_and(|it| nodes.any(|(name, node)| it.routes(name, node).is_ok()))
}

/// The routes that a node sends for a Service, which may be none.
#[cfg(any(test, target_os = "linux"))]
pub(super) fn routes_from<'a>(
    cluster: &'a Cluster,
    service: &'a Service,
    name: &str,
) -> Vec<Route<'a>> {
    match (assess(cluster, service), cluster.nodes().get(name)) {
        (Ok(assessment), Some(node)) => assessment.routes(name, node).unwrap_or_default(),
        _ => Vec::new(),
    }
}

fn routes<'a>(
    service: &Service,
    pool: &Pool,
    adverts: &[&BgpAdvert],
    peers: &[(&'a Peer, Ends)],
) -> Vec<Route<'a>> {
    let mut merged: BTreeMap<(&str, IpNet), Route> = BTreeMap::new();
    for advert in adverts {
        let attributes = attributes(advert);
        for &address in &service.addresses {
            let (family, prefix) = (Family::of(address), prefix(advert, pool, address));
            for (peer, ends) in peers {
                if advert.targets(&peer.name) && ends.carries(family) {
                    let route = merged.entry((&peer.name, prefix)).or_insert_with(|| Route {
                        peer: &peer.name,
                        local_asn: ends.local_asn,
                        is_internal: ends.is_internal(),
                        prefix,
                        attributes: Attributes::default(),
                    });
                    route.attributes.merge(&attributes);
                }
            }
        }
    }
    merged.into_values().collect()
}

fn prefix(advert: &BgpAdvert, pool: &Pool, address: IpAddr) -> IpNet {
    pool.aggregate(address, advert.aggregation_length(Family::of(address)))
}

/// A weight is 1 until the endpoints have been counted.
fn attributes(advert: &BgpAdvert) -> Attributes {
    let communities = advert.communities.iter().map(|&community| match community {
        CommunityValue::Standard(value) => Community::Standard((value >> 16) as u16, value as u16),
        CommunityValue::Large([a, b, c]) => Community::Large(a, b, c),
    });
    Attributes {
        local_pref: advert.local_pref,
        prepend: advert.as_path_prepend.unwrap_or(0),
        med: advert.med,
        weight: advert.weight_by_endpoints.then_some(NonZeroU16::MIN),
        is_draining: false,
        communities: communities.collect(),
    }
}
