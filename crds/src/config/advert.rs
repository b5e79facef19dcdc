//! Valid advertisements.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use super::fault::{Fault, Problem, no_repeats, within};
use super::{CommunityValue, Pool, gateway};
use crate::kinds::{BGPAdvertisementSpec, L2AdvertisementSpec};
use crate::{Family, LabelSelector, Labels, Selector, Selectors};

/// A valid L2Advertisement.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct L2Advert {
    /// The object's name.
    pub name: String,
    /// The pools that it asks for.
    pub pools: PoolChoice,
    /// The nodes that may announce.
    pub node_selectors: Selectors,
    /// The Services to announce.
    pub service_selectors: Selectors,
    /// The interfaces to answer on. Empty means all.
    pub interfaces: BTreeSet<String>,
    /// The routers by which replies leave, in the order of the spec.
    pub gateways: Vec<IpAddr>,
    /// Weights for the nodes that match.
    pub preferences: Vec<(u32, Selector)>,
}

impl L2Advert {
    pub(super) fn compile(name: &str, spec: &L2AdvertisementSpec) -> Result<Self, Fault> {
        let preferences = spec.preferred_node_selectors.iter().enumerate().map(|(index, entry)| {
            let field = format!("spec.preferredNodeSelectors[{index}]");
            let weight = within(&format!("{field}.weight"), entry.weight, 1, 100)?;
            Ok((weight, Selector::compile(&format!("{field}.preference"), &entry.preference)?))
        });
        Ok(Self {
            name: name.into(),
            pools: PoolChoice::compile(&spec.ip_address_pools, &spec.ip_address_pool_selectors)?,
            node_selectors: Selectors::compile("spec.nodeSelectors", &spec.node_selectors)?,
            service_selectors: Selectors::compile(
                "spec.serviceSelectors",
                &spec.service_selectors,
            )?,
            interfaces: spec.interfaces.iter().cloned().collect(),
            gateways: gateway::compile(spec)?,
            preferences: preferences.collect::<Result<_, Fault>>()?,
        })
    }

    /// Whether it announces the pool.
    pub fn covers(&self, pool: &Pool) -> bool {
        self.pools.includes(&pool.name, &pool.labels)
    }

    /// Whether it announces a Service of the pool that has these labels.
    pub fn applies(&self, pool: &Pool, service: &Labels) -> bool {
        self.covers(pool) && self.service_selectors.matches(service)
    }

    /// The sum of the weights that a node matches: 0 for a node that may not announce.
    pub fn score(&self, node: &Labels) -> u32 {
        let matched = self.preferences.iter().filter(|(_, selector)| selector.matches(node));
        if self.node_selectors.matches(node) { matched.map(|(weight, _)| weight).sum() } else { 0 }
    }
}

/// A valid BGPAdvertisement.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct BgpAdvert {
    /// The object's name.
    pub name: String,
    /// The pools that it asks for.
    pub pools: PoolChoice,
    /// The nodes that announce.
    pub node_selectors: Selectors,
    /// The Services to announce.
    pub service_selectors: Selectors,
    /// The length of IPv4 routes. Pass it to [`Pool::aggregate`].
    pub aggregation_length_v4: u8,
    /// The length of IPv6 routes.
    pub aggregation_length_v6: u8,
    /// LOCAL_PREF, if set and not 0.
    pub local_pref: Option<u32>,
    /// How many more times the AS goes in the path, if set.
    pub as_path_prepend: Option<u8>,
    /// MULTI_EXIT_DISC, if set.
    pub med: Option<u32>,
    /// Whether the routes say how many endpoints their node has.
    pub weight_by_endpoints: bool,
    /// The communities, with aliases resolved.
    pub communities: BTreeSet<CommunityValue>,
    /// The names of the peers that get the routes. Empty means all.
    pub peers: BTreeSet<String>,
}

impl BgpAdvert {
    pub(super) fn compile(
        name: &str,
        spec: &BGPAdvertisementSpec,
        aliases: &BTreeMap<&str, CommunityValue>,
    ) -> Result<Self, Fault> {
        no_repeats("spec.peers", &spec.peers)?;
        no_repeats("spec.communities", &spec.communities)?;
        let communities = spec.communities.iter().enumerate().map(|(index, text)| {
            aliases.get(text.as_str()).copied().or_else(|| text.parse().ok()).ok_or_else(|| {
                Fault::new(
                    format!("spec.communities[{index}]"),
                    Problem::UnknownAlias(text.clone()),
                )
            })
        });
        let v4 = within("spec.aggregationLength", spec.aggregation_length, 1, 32)?;
        let v6 = within("spec.aggregationLengthV6", spec.aggregation_length_v6, 0, 128)?;
        if !spec.service_selectors.is_empty() && (v4, v6) != (32, 128) {
            return Err(Fault::new("spec.serviceSelectors", Problem::SelectiveAggregate));
        }
        let local_pref = within("spec.localPref", spec.local_pref.unwrap_or(0), 0, u32::MAX)?;
        Ok(Self {
            name: name.into(),
            pools: PoolChoice::compile(&spec.ip_address_pools, &spec.ip_address_pool_selectors)?,
            node_selectors: Selectors::compile("spec.nodeSelectors", &spec.node_selectors)?,
            service_selectors: Selectors::compile(
                "spec.serviceSelectors",
                &spec.service_selectors,
            )?,
            aggregation_length_v4: v4,
            aggregation_length_v6: v6,
            local_pref: (local_pref != 0).then_some(local_pref),
            as_path_prepend: (spec.as_path_prepend)
                .map(|count| within("spec.asPathPrepend", count, 1, 10))
                .transpose()?,
            med: spec.med.map(|med| within("spec.med", med, 0, u32::MAX)).transpose()?,
            weight_by_endpoints: spec.weight_by_endpoints == Some(true),
            communities: communities.collect::<Result<_, _>>()?,
            peers: spec.peers.iter().cloned().collect(),
        })
    }

    /// Whether it announces the pool.
    pub fn covers(&self, pool: &Pool) -> bool {
        self.pools.includes(&pool.name, &pool.labels)
    }

    /// Whether it announces a Service of the pool that has these labels.
    pub fn applies(&self, pool: &Pool, service: &Labels) -> bool {
        self.covers(pool) && self.service_selectors.matches(service)
    }

    /// Whether the named peer gets its routes.
    pub fn targets(&self, peer: &str) -> bool {
        self.peers.is_empty() || self.peers.contains(peer)
    }

    /// The length of its routes of a family.
    pub fn aggregation_length(&self, family: Family) -> u8 {
        match family {
            Family::V4 => self.aggregation_length_v4,
            Family::V6 => self.aggregation_length_v6,
        }
    }

    /// Whether, for a Service of the pool and a node to which both apply, the two would send one
    /// peer the same route with different preferences.
    pub fn contradicts(&self, other: &Self, pool: &Pool) -> bool {
        self.local_pref != other.local_pref && self.has_routes_of(other, pool)
    }

    /// The field that, for such a Service and node, loses to a higher value of the other's.
    pub fn overridden_by(&self, other: &Self, pool: &Pool) -> Option<Fault> {
        let values = |advert: &Self| [advert.as_path_prepend.map(u32::from), advert.med];
        let fields = ["spec.asPathPrepend", "spec.med"].into_iter();
        let (field, value) = (fields.zip(values(self)).zip(values(other)))
            .find_map(|((field, own), theirs)| (own? < theirs?).then_some((field, theirs?)))
            .filter(|_| self.has_routes_of(other, pool))?;
        let (winner, pool) = (other.name.clone(), pool.name.clone());
        Some(Fault::new(field, Problem::Overridden { winner, value, pool }))
    }

    fn has_routes_of(&self, other: &Self, pool: &Pool) -> bool {
        let same_routes = |family| {
            pool.has(family) && self.aggregation_length(family) == other.aggregation_length(family)
        };
        Family::ALL.into_iter().any(same_routes)
            && (self.peers.is_empty() || self.peers.iter().any(|peer| other.targets(peer)))
    }
}

/// The pools that an advertisement asks for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PoolChoice {
    /// Pools by name, whether they exist or not.
    pub names: BTreeSet<String>,
    /// Pools by label.
    pub selectors: Selectors,
}

impl PoolChoice {
    fn compile(names: &[String], selectors: &[LabelSelector]) -> Result<Self, Fault> {
        no_repeats("spec.ipAddressPools", names)?;
        Ok(Self {
            names: names.iter().cloned().collect(),
            selectors: Selectors::compile("spec.ipAddressPoolSelectors", selectors)?,
        })
    }

    pub(super) fn includes(&self, pool: &str, labels: &Labels) -> bool {
        self.names.is_empty() && self.selectors.is_empty()
            || self.names.contains(pool)
            || self.selectors.any_matches(labels)
    }
}
