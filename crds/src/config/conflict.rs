//! The rules that span objects.

use std::collections::BTreeMap;
use std::net::IpAddr;

use super::community::Aliases;
use super::fault::{Fault, Problem};
use super::{Bfd, BgpAdvert, Config, L2Advert, Peer, Pool};
use crate::{AddressRange, Family, Labels};

/// A spec that is valid by itself.
#[derive(Clone, Debug)]
pub(super) enum Compiled {
    Pool(Pool),
    Profile(Bfd),
    Aliases(Aliases),
    Peer(Peer),
    L2(L2Advert),
    Bgp(BgpAdvert),
}

/// Specs in effect, against which another is tested.
#[derive(Default)]
pub(super) struct Admitted<'a> {
    nodes: Option<&'a [&'a Labels]>,
    /// Every pool's entries, by their first address. No two overlap.
    entries: BTreeMap<IpAddr, (AddressRange, &'a str)>,
    /// Each alias, with the Community that defines it.
    aliases: BTreeMap<&'a str, &'a str>,
    pools: Vec<&'a Pool>,
    echo_peers: Vec<&'a Peer>,
    adverts: Vec<&'a BgpAdvert>,
}

impl<'a> Admitted<'a> {
    pub(super) fn new(nodes: Option<&'a [&'a Labels]>) -> Self {
        Self { nodes, ..Self::default() }
    }

    /// Adds a spec that has passed [`Self::exclusive`].
    pub(super) fn insert(&mut self, name: &'a str, spec: &'a Compiled) {
        match spec {
            Compiled::Pool(pool) => {
                self.entries.extend(pool.entries().iter().map(|e| (e.first(), (*e, name))));
                self.pools.push(pool);
            }
            Compiled::Aliases(aliases) => {
                self.aliases.extend(aliases.iter().map(|(alias, _)| (alias.as_str(), name)));
            }
            Compiled::Peer(peer) if has_echo(peer) => self.echo_peers.push(peer),
            Compiled::Bgp(advert) => self.adverts.push(advert),
            Compiled::Peer(_) | Compiled::Profile(_) | Compiled::L2(_) => {}
        }
    }

    /// Refuses a spec that claims what only one object can have: an address or an alias.
    pub(super) fn exclusive(&self, spec: &Compiled) -> Result<(), Fault> {
        match spec {
            Compiled::Pool(pool) => {
                for (index, (entry, text)) in pool.written_entries().enumerate() {
                    if let Some((_, (other, owner))) =
                        self.entries.range(..=entry.last()).next_back()
                        && let Some(shared) = entry.intersection(other)
                    {
                        let (entry, pool) = (text.clone(), owner.to_string());
                        let problem = Problem::Overlap { entry, pool, shared };
                        return Err(Fault::new(format!("spec.addresses[{index}]"), problem));
                    }
                }
            }
            Compiled::Aliases(aliases) => {
                for (index, (alias, _)) in aliases.iter().enumerate() {
                    if let Some(owner) = self.aliases.get(alias.as_str()) {
                        let (alias, community) = (alias.clone(), owner.to_string());
                        let problem = Problem::AliasTaken { alias, community };
                        return Err(Fault::new(format!("spec.communities[{index}].name"), problem));
                    }
                }
            }
            _ => {}
        }
        Ok(())
    }

    /// Refuses a spec that completes a broken rule about BGP routes.
    pub(super) fn consistent(&self, spec: &Compiled) -> Result<(), Fault> {
        match spec {
            Compiled::Pool(pool) => {
                let covering: Vec<_> = self.covering(pool).collect();
                for (index, advert) in covering.iter().enumerate() {
                    self.routes(advert, pool, covering[..index].iter().copied())
                        .map_err(|fault| Fault { field: "spec.addresses".into(), ..fault })?;
                }
            }
            Compiled::Bgp(advert) => {
                for pool in self.pools.iter().filter(|pool| advert.covers(pool)) {
                    self.routes(advert, pool, self.covering(pool))?;
                }
            }
            Compiled::Peer(peer) if has_echo(peer) => {
                for pool in &self.pools {
                    self.covering(pool)
                        .try_for_each(|advert| echo("spec.bfdProfile", advert, pool, peer))?;
                }
            }
            _ => {}
        }
        Ok(())
    }

    fn covering(&self, pool: &Pool) -> impl Iterator<Item = &'a BgpAdvert> {
        self.adverts.iter().copied().filter(|advert| advert.covers(pool))
    }

    /// Checks what an advertisement sends for a pool that `others` cover too.
    fn routes(
        &self,
        advert: &BgpAdvert,
        pool: &Pool,
        mut others: impl Iterator<Item = &'a BgpAdvert>,
    ) -> Result<(), Fault> {
        aggregation(advert, pool)?;
        self.echo_peers.iter().try_for_each(|peer| echo("spec.peers", advert, pool, peer))?;
        match others.find(|other| advert.contradicts(other, pool) && self.meet(advert, other)) {
            Some(other) => {
                let (first, second) = (other.name.clone(), advert.name.clone());
                let problem = Problem::LocalPref { first, second, pool: pool.name.clone() };
                Err(Fault::new("spec.localPref", problem))
            }
            None => Ok(()),
        }
    }

    /// Whether both are known to apply to one Service on one node. What depends on a Service's
    /// labels is left to the speakers.
    fn meet(&self, one: &BgpAdvert, other: &BgpAdvert) -> bool {
        one.service_selectors.is_empty()
            && other.service_selectors.is_empty()
            && share_a_node(one, other, self.nodes)
    }
}

/// How an advertisement is known to lose to another one that is in effect.
pub(super) fn overridden(
    advert: &BgpAdvert,
    config: &Config,
    nodes: Option<&[&Labels]>,
) -> Option<Fault> {
    if advert.as_path_prepend.is_none() && advert.med.is_none() {
        return None;
    }
    config.bgp_advertisements.iter().find_map(|other| {
        let mut pools = config.pools.iter().filter(|it| advert.covers(it) && other.covers(it));
        pools.find_map(|pool| advert.overridden_by(other, pool)).filter(|_| {
            advert.service_selectors.surely_overlap(&other.service_selectors)
                && share_a_node(advert, other, nodes)
        })
    })
}

fn share_a_node(one: &BgpAdvert, other: &BgpAdvert, nodes: Option<&[&Labels]>) -> bool {
    let (ones, others) = (&one.node_selectors, &other.node_selectors);
    nodes.map_or_else(
        || ones.surely_overlap(others),
        |nodes| nodes.iter().any(|node| ones.matches(node) && others.matches(node)),
    )
}

fn has_echo(peer: &Peer) -> bool {
    peer.bfd.is_some_and(|bfd| bfd.echo_mode)
}

fn echo(field: &str, advert: &BgpAdvert, pool: &Pool, peer: &Peer) -> Result<(), Fault> {
    if !pool.has(Family::V6) || !advert.targets(&peer.name) {
        return Ok(());
    }
    let (advertisement, pool, peer) = (advert.name.clone(), pool.name.clone(), peer.name.clone());
    Err(Fault::new(field, Problem::EchoWithIpv6 { advertisement, pool, peer }))
}

fn aggregation(advert: &BgpAdvert, pool: &Pool) -> Result<(), Fault> {
    for (entry, text) in pool.written_entries() {
        let (length, needed) = (advert.aggregation_length(entry.family()), entry.shortest_prefix());
        if length < needed {
            let field = match entry.family() {
                Family::V4 => "spec.aggregationLength",
                Family::V6 => "spec.aggregationLengthV6",
            };
            let (advertisement, pool, entry) =
                (advert.name.clone(), pool.name.clone(), text.clone());
            let problem = Problem::Aggregation { advertisement, length, pool, entry, needed };
            return Err(Fault::new(field, problem));
        }
    }
    Ok(())
}
