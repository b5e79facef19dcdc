//! How a router that knows no policy of its own divides one prefix's traffic among the nodes.

use std::cmp::Reverse;

use lodestone_bgp::DEFAULT_LOCAL_PREF;

use super::Route;

/// The fraction that each of these routes gets, in their order.
///
/// Only the best get any (RFC 4271 9.1.2.2). Weights count if all of those have one.
pub fn shares(routes: &[&Route<'_>]) -> Vec<f64> {
    let best = routes.iter().map(|route| preference(route)).max();
    let is_preferred = |route: &Route<'_>| Some(preference(route)) == best;
    // A MED counts only among routes from one AS.
    let is_best = |route: &Route<'_>| {
        let mut alike =
            routes.iter().filter(|it| is_preferred(it) && it.local_asn == route.local_asn);
        is_preferred(route) && alike.all(|other| med(route) <= med(other))
    };
    let is_weighted = routes.iter().all(|it| !is_best(it) || it.attributes.weight.is_some());
    let weight = |route: &&Route<'_>| match route.attributes.weight {
        _ if !is_best(route) => 0.0,
        Some(weight) if is_weighted => f64::from(weight.get()),
        _ => 1.0,
    };
    let total: f64 = routes.iter().map(weight).sum();
    routes.iter().map(|route| weight(route) / total).collect()
}

fn preference(Route { is_internal, attributes, .. }: &Route<'_>) -> impl Ord + use<> {
    let local_pref = match attributes.local_pref.filter(|_| *is_internal) {
        _ if attributes.is_draining => 0,
        stated => stated.unwrap_or(DEFAULT_LOCAL_PREF),
    };
    let path_length = if *is_internal { 0 } else { attributes.prepend + 1 };
    (local_pref, Reverse(path_length))
}

fn med(route: &Route<'_>) -> u32 {
    route.attributes.med.unwrap_or(0)
}
