//! The links that layer 2 and BGP have in common, and the edge's.

use std::collections::BTreeSet;

use k8s_openapi::api::core::v1 as core;
use k8s_openapi::api::discovery::v1::EndpointSlice;
use lodestone_crds::service::stored_condition;
use lodestone_crds::spelling::nearest;
use lodestone_crds::{Key, Kind, names};
use lodestone_speaker::cluster::{Cluster, InPool, Service};
use lodestone_speaker::eligibility::{MisspeltPool, ServiceGap};

use super::{Chain, not_in_effect};
use crate::ctl::output::{count, some_of};
use crate::ctl::site::Site;

/// How a Service is to be announced.
pub(super) struct Protocols {
    pub layer2: bool,
    pub bgp: bool,
}

pub(super) fn advertisements(
    site: &Site,
    service: &Service,
    chain: &mut Chain,
) -> Option<Protocols> {
    let InPool { pool, config } = site.cluster.pool_of(&service.key)?;
    let layer2 = config.l2_advertisements.iter().map(|advert| {
        (
            Kind::L2Advertisement,
            &advert.name,
            &advert.pools,
            advert.covers(pool),
            advert.applies(pool, &service.labels),
        )
    });
    let bgp = config.bgp_advertisements.iter().map(|advert| {
        (
            Kind::BGPAdvertisement,
            &advert.name,
            &advert.pools,
            advert.covers(pool),
            advert.applies(pool, &service.labels),
        )
    });
    let (mut applying, mut others) = (Vec::new(), Vec::new());
    for (kind, name, pools, covers, applies) in layer2.chain(bgp) {
        let why = match (applies, covers) {
            (true, _) => {
                applying.push((kind, name));
                continue;
            }
            (_, true) => {
                "covers the pool, but its serviceSelectors do not match the Service's labels".into()
            }
            _ if pools.selectors.is_empty() => {
                format!("lists only the pools {}", some_of(&pools.names))
            }
            _ => "has ipAddressPoolSelectors that do not match the pool's labels".into(),
        };
        let misspelt = nearest(&pool.name, pools.names.iter().map(String::as_str)).is_some();
        others.push((!covers, !misspelt, format!("{kind} {name} {why}")));
    }
    if !applying.is_empty() {
        chain.ok(LINK, some_of(applying.iter().map(|(kind, name)| format!("{kind} {name}"))));
        let verdicts = applying.iter().filter_map(|(kind, name)| config.verdict(*kind, name));
        for verdict in verdicts.filter(|verdict| verdict.fault.is_some()) {
            chain.warn(LINK, verdict);
        }
    } else if let Some(other) = &pool.announced_by {
        let text =
            format_args!("None: the pool is marked as announced by {other}, which was not checked");
        chain.unknown(LINK, text);
    } else {
        let silence = match MisspeltPool::find(InPool { pool, config }) {
            Some(misspelt) => misspelt.to_string(),
            None => ServiceGap::NoAdvertisement { pool: pool.name.clone() }.to_string(),
        };
        // Those that come closest to applying go first.
        others.sort();
        chain
            .fail(LINK, format_args!("No node announces it: {silence}"))
            .details(not_in_effect(site, &[Kind::L2Advertisement, Kind::BGPAdvertisement]))
            .details(others.into_iter().take(3).map(|(.., text)| text));
        return None;
    }
    let has = |wanted| applying.iter().any(|(kind, _)| *kind == wanted);
    Some(Protocols { layer2: has(Kind::L2Advertisement), bgp: has(Kind::BGPAdvertisement) })
}

pub(super) fn endpoints(
    service: &core::Service,
    cluster: &Cluster,
    slices: &[EndpointSlice],
    chain: &mut Chain,
) -> Option<()> {
    let (key, spec) = (Key::of(service), service.spec.as_ref()?);
    let endpoints = cluster.endpoints(&key);
    if !endpoints.any() {
        let selector = spec.selector.iter().flatten().map(|(key, value)| format!("{key}={value}"));
        let selector = selector.collect::<Vec<_>>().join(",");
        let pods = format!("kubectl get pods -n {} -l {selector}", key.namespace());
        let cause = match slices.iter().any(|slice| !slice.endpoints.is_empty()) {
            _ if selector.is_empty() => {
                "the Service has no selector; add one, or an EndpointSlice".into()
            }
            true => format!("its Pods are not ready; see {pods}"),
            false => format!("no running Pod matches its selector; see {pods}"),
        };
        chain.fail("endpoints", format_args!("It has no ready endpoint: {cause}"));
        return None;
    }
    match unserved_port(service, slices) {
        Some(port) => chain.fail(
            "endpoints",
            format_args!(
                "No endpoint serves port {}; make its targetPort name a port of the Pods",
                port.port
            ),
        ),
        None => {
            let nodes: BTreeSet<_> = endpoints.nodes().collect();
            chain.ok("endpoints", format_args!("Ready on {}", count(nodes.len(), "node")))
        }
    };
    Some(())
}

/// Under `Cluster`, every node forwards to the Pods of a dead one until they are not ready.
pub(super) fn dead_endpoints(site: &Site, service: &Service, chain: &mut Chain) {
    let nodes = site.cluster.endpoints(&service.key).nodes();
    let dead = BTreeSet::from_iter(nodes.filter(|node| site.daemons.down.contains(*node)));
    if !service.local && !dead.is_empty() {
        let nodes = some_of(dead);
        let text = format_args!(
            "Its Pods on {nodes}, which is down, still count as ready, so their share of the \
             connections fails until Kubernetes notices"
        );
        chain.fail("endpoints", text);
    }
}

/// A targetPort that names no port of the Pods leaves the Pods ready and the port out.
pub(crate) fn unserved_port<'a>(
    service: &'a core::Service,
    slices: &[EndpointSlice],
) -> Option<&'a core::ServicePort> {
    let served = slices.iter().flat_map(|slice| slice.ports.iter().flatten());
    let names: Vec<_> = served.map(|port| port.name.as_deref().unwrap_or_default()).collect();
    let mut ports = service.spec.as_ref()?.ports.iter().flatten();
    ports.find(|port| !names.contains(&port.name.as_deref().unwrap_or_default()))
}

pub(super) fn edge(service: &core::Service, chain: &mut Chain) {
    match stored_condition(service, names::condition::EDGE_READY) {
        Some(said) if said.holds() => chain.unknown("edge", said.message).details([
            "An edge agent wrote that, and may have stopped since; --probe tries the address"
                .into(),
        ]),
        Some(said) => chain.fail("edge", said.message),
        None => chain.fail(
            "edge",
            "No edge agent has reported on it; start `lodestone edge`, and check its class",
        ),
    };
}

const LINK: &str = "advertisement";
