//! What the host rules need to know of the cluster.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, SocketAddr};

use lodestone_crds::{BgpAdvert, L2Advert};
use lodestone_host::nftables::Family;

use crate::cluster::{Cluster, Service};
use crate::eligibility::{Advertisement, Coverage, ServiceGap};

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Wanted {
    /// Those that an advertisement covers, other than the nodes' own.
    pub addresses: BTreeSet<IpAddr>,
    /// For each family, a TCP port that the proxies translate. Probes go to it.
    pub targets: BTreeMap<Family, SocketAddr>,
    /// The interfaces that advertisements name.
    pub listed: BTreeSet<String>,
}

impl Wanted {
    pub(super) fn of(cluster: &Cluster) -> Self {
        let own = BTreeSet::from_iter(cluster.nodes().values().flat_map(|node| &node.addresses));
        let adverts = &cluster.config().l2_advertisements;
        let listed = adverts.iter().flat_map(|advert| advert.interfaces.clone()).collect();
        let (mut addresses, mut targets) = (BTreeSet::new(), BTreeMap::new());
        for service in cluster.services() {
            if !covers::<L2Advert>(cluster, service) && !covers::<BgpAdvert>(cluster, service) {
                continue;
            }
            for &address in service.addresses.iter().filter(|it| !own.contains(it)) {
                addresses.insert(address);
                if let Some(port) = service.tcp_port {
                    // The other nodes are the likeliest to know the oldest.
                    let target = (service.created, SocketAddr::new(address, port));
                    let best = targets.entry(Family::of(address)).or_insert(target);
                    *best = target.min(*best);
                }
            }
        }
        let targets = targets.into_iter().map(|(family, (_, target))| (family, target)).collect();
        Self { addresses, targets, listed }
    }
}

/// Connections outlast the endpoints' readiness, so the rules must too.
fn covers<A: Advertisement>(cluster: &Cluster, service: &Service) -> bool {
    matches!(Coverage::<A>::of(cluster, service), Ok(_) | Err(ServiceGap::NoEndpoints))
}

#[cfg(test)]
mod tests {
    use lodestone_crds::objects::NodeFacts;
    use serde_json::json;

    use super::*;
    use crate::testing::{add, bgp, cluster, l2};

    fn wanted(mut cluster: Cluster) -> Wanted {
        add(&mut cluster, "node", &["192.0.2.1"], &["a"]);
        add(&mut cluster, "young-web", &["192.0.2.2"], &["a"]);
        add(&mut cluster, "empty", &["192.0.2.3", "2001:db8::3"], &[]);
        add(&mut cluster, "out", &["198.51.100.1"], &["a"]);
        let addresses = vec!["192.0.2.1".parse().unwrap()];
        cluster.set_node("d", Some(NodeFacts { addresses, ..NodeFacts::default() }));
        cluster.commit();
        Wanted::of(&cluster)
    }

    #[test]
    fn the_rules_are_about_the_advertised_addresses_that_no_node_has() {
        for advertisement in [l2("all", json!({})), bgp("all", json!({}))] {
            let Wanted { addresses, targets, .. } = wanted(cluster(&[advertisement]));
            let addresses = Vec::from_iter(addresses.iter().map(ToString::to_string));
            assert_eq!(addresses, ["192.0.2.2", "192.0.2.3", "2001:db8::3"]);
            let targets = Vec::from_iter(targets.values().map(ToString::to_string));
            assert_eq!(targets, ["192.0.2.3:80", "[2001:db8::3]:80"]);
        }
    }

    #[test]
    fn an_address_that_something_else_announces_is_left_alone() {
        assert_eq!(wanted(cluster(&[])), Wanted::default());
    }
}
