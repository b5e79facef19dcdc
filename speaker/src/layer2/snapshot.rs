//! The speakers' grouping and ranking, on objects that were read once.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::net::{IpAddr, Ipv6Addr};

use ipnet::{IpNet, Ipv6Net};
use lodestone_crds::Key;
use lodestone_crds::reports::layer2::{self, NodeReport};
use lodestone_host::{Link, Mac, links_for};
use lodestone_mesh::{Candidate, Group, Input, NodeId, Terms};

use super::plan::Plan;
use crate::cluster::{Changes, Cluster, NodeName};

/// The groups of a cluster, as its speakers form them.
pub struct Snapshot<'a> {
    cluster: &'a Cluster,
    plan: Plan,
    groups: Vec<Group>,
}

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

    /// Each group, with the Services that it joins.
    pub fn groups(&self) -> impl Iterator<Item = (&Group, BTreeSet<Key>)> {
        self.groups.iter().map(|group| (group, self.plan.joined_to(group.key())))
    }

    /// The candidates for a group, the best first. `report` gives that of a node whose speaker runs.
    pub fn ranking<'r>(
        &self,
        group: &Group,
        report: impl Fn(&str) -> Option<&'r NodeReport>,
    ) -> Vec<&'a NodeName> {
        let ranked = self.cluster.nodes().iter().filter_map(|(name, node)| {
            let terms = group.terms(self.plan.placement(group.placement)?, NodeId::of(name))?;
            let report = report(name)?;
            let (links, fit, cordoned) = (&links_of(report), !report.awaiting_proxy, node.cordoned);
            Some((Reverse(group.rank(terms, Candidate { name, links, fit, cordoned })?), name))
        });
        BTreeSet::from_iter(ranked).into_iter().map(|(_, name)| name).collect()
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
    use crate::testing::{add, cluster, l2};

    #[test]
    fn a_later_sharer_joins_two_services_into_one_group_that_is_ranked_as_the_speakers_do() {
        let mut cluster = cluster(&[l2("all", json!({}))]);
        add(&mut cluster, "old", &["2001:db8::10"], &["a", "b", "c"]);
        add(&mut cluster, "young", &["192.0.2.10"], &["a", "b", "c"]);
        add(&mut cluster, "dual-stack", &["192.0.2.10", "2001:db8::10"], &["a", "b", "c"]);
        cluster.commit();
        let snapshot = Snapshot::new(&cluster);
        let [(group, services)] = &Vec::from_iter(snapshot.groups())[..] else {
            panic!("not one group")
        };
        assert_eq!((group.key().to_string(), services.len()), ("2001:db8::10".into(), 3));

        let report = |no_ndp, awaiting_proxy| NodeReport {
            interfaces: vec![layer2::Link { no_ndp, ..layer2::Link::default() }],
            awaiting_proxy,
            ..NodeReport::default()
        };
        let reports =
            [("a", report(true, false)), ("b", report(false, true)), ("c", report(false, false))];
        let ranking =
            snapshot.ranking(group, |node| Some(&reports.iter().find(|it| it.0 == node)?.1));
        assert_eq!(ranking.iter().map(|name| &***name).collect::<String>(), "cba");
    }
}
