//! The speakers' grouping and ranking, on objects that were read once.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, Ipv6Addr};

use ipnet::{IpNet, Ipv6Net};
use lodestone_crds::Key;
use lodestone_crds::reports::layer2::{self, NodeReport};
use lodestone_host::{Link, Mac, links_for};
use lodestone_mesh::{Candidate, Group, Input, NodeId, Standing, Terms};

use super::plan::Plan;
use crate::cluster::{Changes, Cluster, NodeName};

/// The groups of a cluster, as its speakers form them.
pub struct Snapshot<'a> {
    cluster: &'a Cluster,
    plan: Plan,
    groups: Vec<Group>,
}

/// What decides between candidates that are equally good.
#[derive(Clone, Copy)]
pub enum Order {
    /// How many groups each holds, and then the hash.
    Load,
    /// The hash alone, as under failback or beside speakers of the first release.
    Hash,
}

struct Node<'a> {
    name: &'a NodeName,
    id: NodeId,
    links: Vec<Link>,
    fit: bool,
    cordoned: bool,
}

struct Move<'a> {
    group: &'a Group,
    services: BTreeSet<Key>,
    from: NodeId,
    to: NodeId,
}

type Loads = BTreeMap<NodeId, u32>;

impl<'a> Snapshot<'a> {
    pub fn new(cluster: &'a Cluster) -> Self {
        let mut plan = Plan::default();
        let revision = plan.update(cluster, &Changes { config: true, ..Changes::default() });
        let groups = revision.inputs.into_iter().filter_map(|input| match input {
            Input::Group(_, group) => group,
            _ => None,
        });
        Self { cluster, groups: groups.collect(), plan }
    }

    /// Where a rebalance puts the groups that have a wanted Service, as far as they are to move.
    /// `reports` are those of the nodes whose speaker runs, and `holder` is a Service's.
    pub fn rebalance<'r>(
        &self,
        reports: impl IntoIterator<Item = (&'a NodeName, &'r NodeReport)>,
        order: Order,
        holder: impl Fn(&Key) -> Option<&'r str>,
        is_wanted: impl Fn(&Key) -> bool,
    ) -> Vec<(BTreeSet<Key>, &'a NodeName)> {
        let nodes = Vec::from_iter(reports.into_iter().filter_map(|(name, report)| {
            let (fit, cordoned) =
                (!report.awaiting_proxy, self.cluster.nodes().get(name)?.cordoned);
            Some(Node { name, id: NodeId::of(name), links: links_of(report), fit, cordoned })
        }));
        let (mut loads, mut wanted) = (Loads::new(), Vec::new());
        for group in &self.groups {
            let services = self.plan.joined_to(group.key());
            let Some(from) = services.iter().find_map(&holder).map(NodeId::of) else { continue };
            *loads.entry(from).or_default() += 1;
            if services.iter().any(&is_wanted) {
                wanted.push(Move { group, services, from, to: from });
            }
        }
        // Each node gives from the end, so it first gives what hand-over can move with no harm.
        wanted.sort_by_key(|one| one.group.is_movable);
        while self.improve(&mut wanted, &mut loads, &nodes, order) {}
        let name = |id| nodes.iter().find(|node| node.id == id).map(|node| node.name);
        let moves = wanted.into_iter().filter(|one| one.from != one.to);
        moves.filter_map(|one| Some((one.services, name(one.to)?))).collect()
    }

    /// Ranks each group once, and says whether any moved. The heaviest node goes first: a lighter
    /// one might give groups away, only to get others.
    fn improve(&self, moves: &mut [Move], loads: &mut Loads, nodes: &[Node], order: Order) -> bool {
        let (mut queues, mut has_moved) = (BTreeMap::<_, Vec<_>>::new(), false);
        moves.iter_mut().for_each(|one| queues.entry(one.to).or_default().push(one));
        while let Some((&holder, queue)) = queues.iter_mut().max_by_key(|(id, _)| loads[id]) {
            let Some(one) = queue.pop() else {
                queues.remove(&holder);
                continue;
            };
            *loads.entry(holder).or_default() -= 1;
            let standing = |id| match order {
                Order::Load => {
                    Standing { load: loads.get(&id).copied().unwrap_or(0), is_holder: id == holder }
                }
                Order::Hash => Standing::default(),
            };
            one.to = self.best(one.group, nodes, standing).unwrap_or(holder);
            *loads.entry(one.to).or_default() += 1;
            has_moved |= one.to != holder;
        }
        has_moved
    }

    fn best(
        &self,
        group: &Group,
        nodes: &[Node],
        standing: impl Fn(NodeId) -> Standing,
    ) -> Option<NodeId> {
        let placement = self.plan.placement(group.placement)?;
        let ranked = nodes.iter().filter_map(|&Node { name, id, ref links, fit, cordoned }| {
            let candidate = Candidate { name, links, fit, cordoned };
            Some((group.rank(group.terms(placement, id)?, candidate, standing(id))?, id))
        });
        ranked.max().map(|(_, id)| id)
    }
}

/// The interfaces on which a node would answer for any of these addresses.
pub fn usable_links<'a>(
    report: &'a NodeReport,
    terms: &Terms,
    addresses: &[IpAddr],
) -> Vec<&'a layer2::Link> {
    let links = links_of(report);
    let used = addresses.iter().flat_map(|&address| links_for(&links, &terms.interfaces, address));
    let positions = BTreeSet::from_iter(used.map(|link| link.index as usize));
    positions.into_iter().map(|position| &report.interfaces[position]).collect()
}

/// Each link's index is its position in the report.
fn links_of(report: &NodeReport) -> Vec<Link> {
    let link_local = IpNet::from(Ipv6Net::from(Ipv6Addr::new(0xfe80, 0, 0, 0, 0, 0, 0, 1)));
    let links = report.interfaces.iter().zip(0..).map(|(link, index)| Link {
        index,
        name: link.name.clone(),
        mac: Mac(link.mac.0),
        broadcast: !link.no_arp,
        addresses: link
            .subnets
            .iter()
            .copied()
            .chain((!link.no_ndp).then_some(link_local))
            .collect(),
    });
    links.collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::cluster::Service;
    use crate::testing::{add, cluster, l2};

    #[test]
    fn a_later_sharer_joins_two_services_into_one_group_that_is_ranked_as_the_speakers_do() {
        let mut cluster = cluster(&[l2("all", json!({}))]);
        add(&mut cluster, "old", &["2001:db8::10"], &["a", "b", "c"]);
        add(&mut cluster, "young", &["192.0.2.10"], &["a", "b", "c"]);
        add(&mut cluster, "dual-stack", &["192.0.2.10", "2001:db8::10"], &["a", "b", "c"]);
        cluster.commit();
        let snapshot = Snapshot::new(&cluster);
        let report = |no_ndp, awaiting_proxy| NodeReport {
            interfaces: vec![layer2::Link { no_ndp, ..layer2::Link::default() }],
            awaiting_proxy,
            ..NodeReport::default()
        };
        let reports = [report(true, false), report(false, true), report(false, false)];
        for (running, best) in [(3, "c"), (2, "b")] {
            let reports = cluster.nodes().keys().zip(&reports).take(running);
            let moves = snapshot.rebalance(reports, Order::Load, |_| Some("a"), |_| true);
            let [(services, node)] = &moves[..] else { panic!("not one group") };
            assert_eq!((services.len(), &***node), (3, best));
        }
    }

    /// A Service for each letter, which is its holder. Returns the holders after a rebalance.
    fn rebalanced(holders: &str, order: Order) -> String {
        let mut cluster = cluster(&[l2("all", json!({}))]);
        for index in 0..holders.len() {
            let address = format!("192.0.2.{}", 10 + index);
            let service = add(&mut cluster, &index.to_string(), &[&address], &["a", "b", "c"]);
            cluster.set_service(
                service.key.clone(),
                Some(Service { is_all_tcp: index % 2 == 0, ..service }),
            );
        }
        cluster.commit();
        let report =
            NodeReport { interfaces: vec![layer2::Link::default()], ..NodeReport::default() };
        let reports = cluster.nodes().keys().map(|name| (name, &report));
        let place = |key: &Key| key.name().parse().map(|index: usize| index..=index).unwrap();
        let mut after = holders.to_owned();
        for (services, node) in Snapshot::new(&cluster).rebalance(
            reports,
            order,
            |key| holders.get(place(key)),
            |_| true,
        ) {
            services.iter().for_each(|key| after.replace_range(place(key), node));
        }
        after
    }

    #[test]
    fn a_rebalance_evens_the_loads_with_the_fewest_moves_and_takes_those_with_no_udp_first() {
        let before = "aaaaaaaabbbb";
        let after = rebalanced(before, Order::Load);
        assert_eq!(after, "cacacacabbbb");
        assert_eq!(rebalanced(&after, Order::Load), after);
        assert_eq!(rebalanced("aabc", Order::Load), "aabc");
    }

    #[test]
    fn a_single_address_and_any_under_failback_go_by_the_hash() {
        let by_hash = rebalanced("aaaaaa", Order::Hash);
        assert_eq!(rebalanced("bbbccc", Order::Hash), by_hash);
        for holder in ["a", "b", "c"] {
            assert_eq!(rebalanced(holder, Order::Load), by_hash[..1]);
        }
    }
}
