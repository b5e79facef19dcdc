//! The attributes of each node's routes, and the share of the traffic that they ask for.

use std::collections::BTreeMap;

use lodestone_crds::Key;
use lodestone_speaker::cluster::Service;
use lodestone_speaker::routing::{Route, assess, shares};

use super::Chain;
use crate::ctl::site::Site;

pub(super) fn follow(site: &Site, key: &Key, chain: &mut Chain) {
    let Some(service) = site.cluster.service(key) else { return };
    let reports = site.bgp.get(key).into_iter().flatten();
    let mut by_route = BTreeMap::<_, Vec<_>>::new();
    for (node, _) in site.daemons.running() {
        for mut route in routes(site, service, node) {
            merge_sharers(site, node, &mut route);
            route.attributes.is_draining = reports.clone().any(|it| it.node == node && it.draining);
            by_route.entry((route.prefix, route.peer)).or_default().push((node, route));
        }
    }
    let mut said = Vec::new();
    for ((prefix, peer), routes) in &by_route {
        let fractions = shares(&Vec::from_iter(routes.iter().map(|(_, route)| route)));
        said.extend(routes.iter().zip(fractions).map(|((node, route), fraction)| {
            let percent = 100.0 * fraction;
            (format!("{percent:.0} % of {prefix} from {peer}, with {}", describe(route)), *node)
        }));
    }
    if !said.is_empty() {
        chain.ok("shares", "What each node's routes ask of the routers").nodes(said);
    }
}

fn routes<'a>(site: &'a Site, service: &'a Service, node: &str) -> Vec<Route<'a>> {
    let facts = site.cluster.nodes().get(node);
    let routes = || assess(&site.cluster, service).ok()?.routes(node, facts?).ok();
    routes().unwrap_or_default()
}

/// A shared address or an aggregate has one route for all its Services.
fn merge_sharers(site: &Site, node: &str, route: &mut Route) {
    let Route { peer, prefix, attributes, .. } = route;
    let is_within = |service: &&Service| service.addresses.iter().any(|it| prefix.contains(it));
    let theirs = site.cluster.services().filter(is_within).flat_map(|it| routes(site, it, node));
    for other in theirs.filter(|it| (it.peer, it.prefix) == (*peer, *prefix)) {
        attributes.merge(&other.attributes);
    }
}

fn describe(Route { is_internal, attributes, .. }: &Route) -> String {
    let communities = Vec::from_iter(attributes.communities.iter().map(ToString::to_string));
    let local_pref = attributes.is_draining.then_some(0).or(attributes.local_pref);
    let parts = [
        attributes.is_draining.then(|| "GRACEFUL_SHUTDOWN for the cordon".to_owned()),
        local_pref.filter(|_| *is_internal).map(|value| format!("localPref {value}")),
        (!is_internal && attributes.prepend > 0)
            .then(|| format!("asPathPrepend {}", attributes.prepend)),
        attributes.med.map(|value| format!("med {value}")),
        attributes.weight.map(|value| format!("weight {value}")),
        (!communities.is_empty()).then(|| format!("communities {}", communities.join(" "))),
    ];
    let parts = Vec::from_iter(parts.into_iter().flatten());
    if parts.is_empty() { "no attributes set".into() } else { parts.join(", ") }
}
