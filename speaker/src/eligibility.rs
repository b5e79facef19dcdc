//! May this node announce this Service? The part of the answer that layer 2 and BGP have in common.

use std::cmp::Reverse;

use lodestone_crds::objects::NodeFacts;
use lodestone_crds::spelling::nearest;
use lodestone_crds::{BgpAdvert, Config, Kind, L2Advert, Labels, Pool, Selectors, names};

use crate::cluster::{Barred, Cluster, InPool, NodeName, Service};

/// A Service that is to be announced by advertisements of kind `A`.
#[derive(Clone, Debug)]
pub struct Coverage<'a, A> {
    /// The cluster that it was judged in.
    pub cluster: &'a Cluster,
    /// The Service.
    pub service: &'a Service,
    /// The pool that holds its addresses.
    pub pool: &'a Pool,
    /// The advertisements that apply: at least one.
    pub advertisements: Vec<&'a A>,
}

/// Why no node may announce a Service.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ServiceGap {
    /// Its addresses are not all in one pool.
    #[error(
        "its addresses are not in one IPAddressPool; restore the pool, or let the Service be given new ones"
    )]
    OutsidePools,
    /// No advertisement covers both its pool and it.
    #[error(
        "no advertisement covers it in pool {pool}; create an L2Advertisement or a BGPAdvertisement, or annotate the pool with {} if something else announces it",
        names::annotation::ANNOUNCED_BY
    )]
    NoAdvertisement {
        /// The Service's pool.
        pool: String,
    },
    /// It has no usable endpoint.
    #[error("it has no ready endpoint; check its selector and its Pods")]
    NoEndpoints,
    /// Every node has a gap.
    #[error("no node may announce it; for example, {node} {why}")]
    NoEligibleNode {
        /// The node that came closest.
        node: NodeName,
        /// What it lacks.
        why: NodeGap,
    },
}

/// Why one node may not announce a Service. Each message continues the node's name.
///
/// These are in the order in which they are tested, so a greater gap is closer to none.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, thiserror::Error)]
pub enum NodeGap {
    /// No advertisement that applies selects it.
    #[error("is not selected by the nodeSelectors of any advertisement that applies")]
    NotSelected,
    /// It announces nothing at all.
    #[error(transparent)]
    Barred(Barred),
    /// The Service keeps traffic on the node that receives it.
    #[error("has no ready endpoint, which externalTrafficPolicy: Local requires")]
    NoLocalEndpoint,
}

/// An advertisement that would cover a pool, but for a slip in the pool's name.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error(
    "no advertisement covers it in pool {pool}; {kind} {advertisement} lists {typed:?}, which is \
     no pool, so correct that name"
)]
pub struct MisspeltPool {
    pool: String,
    kind: Kind,
    advertisement: String,
    typed: String,
}

impl MisspeltPool {
    /// The first such advertisement, if there is one.
    pub fn find(InPool { pool, config }: InPool<'_>) -> Option<Self> {
        let layer2 = config.l2_advertisements.iter();
        let layer2 = layer2.map(|it| (Kind::L2Advertisement, &it.name, &it.pools.names));
        let bgp = config.bgp_advertisements.iter();
        let bgp = bgp.map(|it| (Kind::BGPAdvertisement, &it.name, &it.pools.names));
        layer2.chain(bgp).find_map(|(kind, advertisement, names)| {
            let typed = names.iter().find(|typed| {
                nearest(typed, [pool.name.as_str()]).is_some()
                    && config.verdict(Kind::IPAddressPool, typed).is_none()
            });
            let (advertisement, typed) = (advertisement.clone(), typed?.clone());
            Some(Self { pool: pool.name.clone(), kind, advertisement, typed })
        })
    }
}

/// An L2Advertisement or a BGPAdvertisement.
pub trait Advertisement: Sized {
    /// Those of this kind in a configuration.
    fn all(config: &Config) -> &[Self];
    /// Whether it announces a Service of the pool that has these labels.
    fn applies_to(&self, pool: &Pool, service: &Labels) -> bool;
    /// The nodes that may announce.
    fn nodes(&self) -> &Selectors;
}

impl<'a, A: Advertisement> Coverage<'a, A> {
    /// Fails for a gap that is not about any node.
    pub fn of(cluster: &'a Cluster, service: &'a Service) -> Result<Self, ServiceGap> {
        let coverage = Self::whatever_its_endpoints(cluster, service)?;
        if !cluster.endpoints(&service.key).any() {
            return Err(ServiceGap::NoEndpoints);
        }
        Ok(coverage)
    }

    /// Fails for a gap in the configuration.
    pub(crate) fn whatever_its_endpoints(
        cluster: &'a Cluster,
        service: &'a Service,
    ) -> Result<Self, ServiceGap> {
        let placement = cluster.pool_of(&service.key).ok_or(ServiceGap::OutsidePools)?;
        let (pool, all) = (placement.pool, A::all(placement.config).iter());
        let advertisements: Vec<_> =
            all.filter(|advert| advert.applies_to(pool, &service.labels)).collect();
        if advertisements.is_empty() {
            return Err(ServiceGap::NoAdvertisement { pool: pool.name.clone() });
        }
        Ok(Self { cluster, service, pool, advertisements })
    }

    /// The advertisements by which a node may announce the Service: at least one.
    pub fn on(&self, name: &str, node: &NodeFacts) -> Result<Vec<&'a A>, NodeGap> {
        let advertisements = selecting(self.cluster, self.advertisements.iter().copied(), node)?;
        if self.service.local && !self.cluster.endpoints(&self.service.key).on(name) {
            return Err(NodeGap::NoLocalEndpoint);
        }
        Ok(advertisements)
    }
}

impl ServiceGap {
    /// The reason of the Service's condition.
    pub fn reason(&self) -> &'static str {
        match self {
            Self::OutsidePools => "OutsidePools",
            Self::NoAdvertisement { .. } => "NoAdvertisement",
            Self::NoEndpoints => "NoEndpoints",
            Self::NoEligibleNode { .. } => "NoEligibleNode",
        }
    }
}

/// The advertisements by which a node may announce, whatever the Service: at least one.
pub(crate) fn selecting<'a, A: Advertisement>(
    cluster: &Cluster,
    advertisements: impl Iterator<Item = &'a A>,
    node: &NodeFacts,
) -> Result<Vec<&'a A>, NodeGap> {
    let selecting: Vec<_> =
        advertisements.filter(|advert| advert.nodes().matches(&node.labels)).collect();
    if selecting.is_empty() {
        return Err(NodeGap::NotSelected);
    }
    match cluster.barred(node) {
        Some(barred) => Err(NodeGap::Barred(barred)),
        None => Ok(selecting),
    }
}

/// Whether a node would announce a Service by layer 2 and by BGP, if it had the endpoints.
#[cfg(target_os = "linux")]
pub(crate) fn protocols(cluster: &Cluster, service: &Service, name: &str) -> [bool; 2] {
    fn by<'a, A: Advertisement>(
        cluster: &'a Cluster,
        service: &'a Service,
        node: &NodeFacts,
    ) -> Vec<&'a A> {
        let coverage = Coverage::<A>::whatever_its_endpoints(cluster, service).ok();
        coverage
            .and_then(|it| selecting(cluster, it.advertisements.into_iter(), node).ok())
            .unwrap_or_default()
    }
    let Some(node) = cluster.nodes().get(name) else { return [false; 2] };
    let routed = by::<BgpAdvert>(cluster, service, node);
    let mut peers =
        cluster.config().peers.iter().filter(|it| it.node_selectors.matches(&node.labels));
    let is_routed = peers.any(|peer| routed.iter().any(|advert| advert.targets(&peer.name)));
    [!by::<L2Advert>(cluster, service, node).is_empty(), is_routed]
}

/// The refused node that came closest; among equals, the first by name.
pub(crate) fn closest<'a, Why: Ord>(
    refused: impl IntoIterator<Item = (&'a NodeName, Why)>,
) -> Option<(NodeName, Why)> {
    let (why, Reverse(node)) = refused.into_iter().map(|(node, why)| (why, Reverse(node))).max()?;
    Some((node.clone(), why))
}

impl Advertisement for L2Advert {
    fn all(config: &Config) -> &[Self] {
        &config.l2_advertisements
    }

    fn applies_to(&self, pool: &Pool, service: &Labels) -> bool {
        self.applies(pool, service)
    }

    fn nodes(&self) -> &Selectors {
        &self.node_selectors
    }
}

impl Advertisement for BgpAdvert {
    fn all(config: &Config) -> &[Self] {
        &config.bgp_advertisements
    }

    fn applies_to(&self, pool: &Pool, service: &Labels) -> bool {
        self.applies(pool, service)
    }

    fn nodes(&self) -> &Selectors {
        &self.node_selectors
    }
}
