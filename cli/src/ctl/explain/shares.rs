//! The attributes of each node's routes, and the share of the traffic that they ask for.

use std::collections::BTreeMap;

use lodestone_speaker::cluster::Service;
use lodestone_speaker::routing::{Route, shares};

use super::Chain;
use crate::ctl::site::Site;

pub(super) fn follow(
    site: &Site,
    service: &Service,
    senders: &BTreeMap<&str, Vec<Route>>,
    chain: &mut Chain,
) {
    let reports = site.bgp.get(&service.key).into_iter().flatten();
    let mut by_route = BTreeMap::<_, Vec<_>>::new();
    for (&node, routes) in senders {
        let is_draining = reports.clone().any(|report| report.node == node && report.draining);
        for mut route in routes.iter().cloned() {
            route.attributes.is_draining = is_draining;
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
    chain.ok("shares", "What each node's routes ask of the routers").nodes(said);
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
