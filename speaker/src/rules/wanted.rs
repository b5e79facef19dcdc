//! What the host rules need to know of the cluster.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, SocketAddr};

use lodestone_crds::config::PeerEndpoint;
use lodestone_crds::{BgpAdvert, L2Advert};
use lodestone_host::Link;
use lodestone_host::nftables::Family;

use crate::cluster::{Cluster, Service};
use crate::eligibility::{Advertisement, Coverage};

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Wanted {
    /// Those that an advertisement covers, other than the nodes' own.
    pub addresses: BTreeSet<IpAddr>,
    /// For each family, a TCP port that the proxies translate. Probes go to it.
    pub targets: BTreeMap<Family, SocketAddr>,
    /// The interfaces that advertisements and peers name.
    pub listed: BTreeSet<String>,
    /// The addresses of the BGP peers.
    pub routers: BTreeSet<IpAddr>,
    /// The families in which the default gateways are BGP peers.
    pub gateways: BTreeSet<lodestone_crds::Family>,
    /// The layer 2 addresses for which no interfaces are named.
    pub unconfined: Vec<IpAddr>,
}

impl Wanted {
    pub(super) fn of(cluster: &Cluster) -> Self {
        let own = BTreeSet::from_iter(cluster.nodes().values().flat_map(|node| &node.addresses));
        let adverts = &cluster.config().l2_advertisements;
        let mut listed = BTreeSet::from_iter(adverts.iter().flat_map(|it| it.interfaces.clone()));
        let (mut routers, mut gateways) = (BTreeSet::new(), BTreeSet::new());
        for peer in &cluster.config().peers {
            let varying = cluster.nodes().values().filter(|_| peer.node_keys().next().is_some());
            let varying = varying.filter_map(|node| Some(peer.on(node)?.ok()?.endpoint));
            for endpoint in varying.chain(peer.usual_endpoint().cloned()) {
                match endpoint {
                    PeerEndpoint::Address(address) => routers.insert(address),
                    PeerEndpoint::Interface(name) => listed.insert(name),
                    PeerEndpoint::DefaultGateway(family) => gateways.insert(family),
                };
            }
        }
        let (mut addresses, mut targets) = (BTreeSet::new(), BTreeMap::new());
        let mut unconfined = Vec::new();
        for service in cluster.services() {
            let layer2 = covering::<L2Advert>(cluster, service);
            if layer2.is_empty() && covering::<BgpAdvert>(cluster, service).is_empty() {
                continue;
            }
            if layer2.iter().any(|advert| advert.interfaces.is_empty()) {
                unconfined.extend(&service.addresses);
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
        Self { addresses, targets, listed, routers, gateways, unconfined }
    }

    /// Whether the configuration has clients arrive on a link, of this node or another.
    pub(super) fn names(&self, link: &Link) -> bool {
        self.listed.contains(&link.name) || self.routers.iter().any(|&it| link.is_on_subnet_of(it))
    }

    /// Whether some address is answered on all of these links, since it is on no subnet of theirs.
    pub(super) fn uses_all(&self, links: &[Link]) -> bool {
        self.unconfined.iter().any(|&it| !links.iter().any(|link| link.is_on_subnet_of(it)))
    }
}

/// Connections outlast the endpoints' readiness, so the rules must too.
fn covering<'a, A: Advertisement>(cluster: &'a Cluster, service: &'a Service) -> Vec<&'a A> {
    Coverage::whatever_its_endpoints(cluster, service).map_or(Vec::new(), |it| it.advertisements)
}

#[cfg(test)]
mod tests {
    use lodestone_crds::objects::NodeFacts;
    use serde_json::json;

    use super::*;
    use crate::testing::{add, bgp, cluster, l2, peer};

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
    fn advertisements_and_peers_say_where_clients_arrive() {
        let named = l2("all", json!({"interfaces": ["vlan7"]}));
        let Wanted { listed, routers, unconfined, .. } =
            wanted(cluster(&[named, peer("tor", "203.0.113.1")]));
        assert_eq!((listed, unconfined), (["vlan7".into()].into(), vec![]));
        assert_eq!(routers, ["203.0.113.1".parse().unwrap()].into());
        let unconfined = |advertisement| wanted(cluster(&[advertisement])).unconfined.len();
        assert_eq!([l2("all", json!({})), bgp("all", json!({}))].map(unconfined), [4, 0]);
    }

    #[test]
    fn an_address_that_something_else_announces_is_left_alone() {
        assert_eq!(wanted(cluster(&[])), Wanted::default());
    }
}
