//! What the API alone says of who may announce a Service by layer 2.

use std::collections::BTreeSet;

use lodestone_crds::L2Advert;
use lodestone_crds::objects::NodeFacts;
use lodestone_mesh::{Stranded, Terms};

use crate::cluster::{Cluster, NodeName, Service};
use crate::eligibility::{Coverage, NodeGap, ServiceGap, closest};

/// A Service that is to be announced by layer 2.
#[derive(Clone, Debug)]
pub struct Assessment<'a>(Coverage<'a, L2Advert>);

/// Why no node announces a Service by layer 2.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Silence {
    /// No node may announce it.
    #[error(transparent)]
    Gap(#[from] ServiceGap),
    /// Announcing a shared address would also expose Services that the selectors leave out.
    #[error(
        "it has the allow-shared-ip annotation, and L2Advertisement {advertisement} has serviceSelectors; remove one or the other"
    )]
    SelectiveSharing {
        /// The advertisement with the selectors.
        advertisement: String,
    },
    /// No eligible node has a live speaker. Only speakers can tell.
    #[error(
        "no eligible node has a running speaker; check those nodes, and the DaemonSet's nodeSelector and tolerations"
    )]
    NoSpeaker,
    /// No eligible node has a usable interface. Only speakers can tell.
    #[error(
        "no eligible node has a usable interface{}; it must be up with a carrier, not enslaved, not excluded, and for IPv6 have a link-local address",
        if .names.is_empty() { String::new() } else { format!(" named {}", .names.join(" or ")) }
    )]
    NoInterface {
        /// Those that the advertisements list, if they do.
        names: Vec<String>,
    },
}

impl Silence {
    /// The reason of the Service's condition.
    pub fn reason(&self) -> &'static str {
        match self {
            Self::Gap(gap) => gap.reason(),
            Self::SelectiveSharing { .. } => "SelectiveSharing",
            Self::NoSpeaker => "NoSpeaker",
            Self::NoInterface { .. } => "NoInterface",
        }
    }
}

/// Fails for a reason that is not about any node.
pub fn assess<'a>(cluster: &'a Cluster, service: &'a Service) -> Result<Assessment<'a>, Silence> {
    let coverage = Coverage::<L2Advert>::of(cluster, service)?;
    let mut advertisements = coverage.advertisements.iter();
    match advertisements.find(|advert| !advert.service_selectors.is_empty()) {
        Some(advert) if service.mentions_sharing => {
            Err(Silence::SelectiveSharing { advertisement: advert.name.clone() })
        }
        _ => Ok(Assessment(coverage)),
    }
}

impl<'a> Assessment<'a> {
    /// Every node, with the terms on which it may announce the Service.
    pub fn nodes(&self) -> impl Iterator<Item = (&'a NodeName, Result<Terms, NodeGap>)> {
        self.0.cluster.nodes().iter().map(|(name, node)| {
            (name, self.0.on(name, node).map(|selecting| terms(&selecting, node)))
        })
    }

    /// Why nobody announces the Service, given that the election found no node for it.
    pub fn silence(&self, stranded: Stranded) -> Silence {
        let (mut refused, mut named, mut any_eligible) = (Vec::new(), BTreeSet::new(), false);
        for (node, terms) in self.nodes() {
            match terms {
                Ok(terms) => {
                    any_eligible = true;
                    named.extend(terms.interfaces);
                }
                Err(why) => refused.push((node, why)),
            }
        }
        match (closest(refused), stranded) {
            (Some((node, why)), _) if !any_eligible => {
                ServiceGap::NoEligibleNode { node, why }.into()
            }
            (_, Stranded::NoSpeaker) => Silence::NoSpeaker,
            (_, Stranded::NoInterface) => Silence::NoInterface { names: Vec::from_iter(named) },
        }
    }

    pub(super) fn advertisements(&self) -> &[&'a L2Advert] {
        &self.0.advertisements
    }
}

/// What the advertisements that select a node make of it.
pub(super) fn terms(selecting: &[&L2Advert], node: &NodeFacts) -> Terms {
    let named: BTreeSet<_> = selecting.iter().flat_map(|advert| &advert.interfaces).collect();
    let any_interface = selecting.iter().any(|advert| advert.interfaces.is_empty());
    Terms {
        score: selecting.iter().map(|advert| advert.score(&node.labels)).sum(),
        interfaces: named.into_iter().filter(|_| !any_interface).cloned().collect(),
    }
}
