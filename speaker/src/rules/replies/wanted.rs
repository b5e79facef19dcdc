//! Which gateways the configuration names for which addresses.

use std::collections::BTreeSet;
use std::net::IpAddr;

use lodestone_crds::config::PeerEndpoint;
use lodestone_crds::{Family, Selectors};

use crate::cluster::Cluster;

/// What one or more objects ask for.
#[derive(Clone, Debug, PartialEq)]
pub(in crate::rules) struct Wish {
    pub(super) router: Router,
    /// The object selects this node. The others count too, since a connection stays on its node
    /// when the address moves.
    pub(super) is_selected: bool,
    pub(in crate::rules) addresses: BTreeSet<IpAddr>,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Router {
    /// Those of an L2Advertisement. With no interfaces, they may be on any link.
    Listed {
        gateways: Vec<IpAddr>,
        interfaces: BTreeSet<String>,
    },
    Peer {
        name: String,
        endpoint: PeerEndpoint,
    },
}

/// Endpoints play no part, since connections outlast their readiness.
pub(in crate::rules) fn wishes(cluster: &Cluster, node: &str) -> Vec<Wish> {
    let node = cluster.nodes().get(node);
    let selects = |selectors: &Selectors| node.is_some_and(|it| selectors.matches(&it.labels));
    let peers = cluster.config().peers.iter().filter(|it| it.routes_replies);
    let peers = Vec::from_iter(peers.filter_map(|peer| Some((peer, peer.ends_for(node?)?))));
    let mut all = Vec::<Wish>::new();
    let mut add = |router, is_selected, address| match all
        .iter_mut()
        .find(|it| it.router == router && it.is_selected == is_selected)
    {
        Some(known) => _ = known.addresses.insert(address),
        None => all.push(Wish { router, is_selected, addresses: [address].into() }),
    };
    for service in cluster.services() {
        let Some(placed) = cluster.pool_of(&service.key) else { continue };
        for &address in &service.addresses {
            for advert in &placed.config.l2_advertisements {
                if !advert.gateways.is_empty() && advert.applies(placed.pool, &service.labels) {
                    let (gateways, interfaces) =
                        (advert.gateways.clone(), advert.interfaces.clone());
                    add(
                        Router::Listed { gateways, interfaces },
                        selects(&advert.node_selectors),
                        address,
                    );
                }
            }
            for (peer, ends) in peers.iter().filter(|(_, ends)| ends.carries(Family::of(address))) {
                let mut adverts = placed.config.bgp_advertisements.iter();
                if adverts
                    .any(|it| it.targets(&peer.name) && it.applies(placed.pool, &service.labels))
                {
                    let (name, endpoint) = (peer.name.clone(), ends.endpoint.clone());
                    add(Router::Peer { name, endpoint }, selects(&peer.node_selectors), address);
                }
            }
        }
    }
    for wish in &mut all {
        for own in cluster.nodes().values().flat_map(|node| &node.addresses) {
            wish.addresses.remove(own);
        }
    }
    all
}
