//! The chain as a user sees it who may read only the Service's namespace. It goes by what the
//! daemons have written on the Service.

use anyhow::Result;
use k8s_openapi::api::core::v1::Service;
use k8s_openapi::api::discovery::v1::EndpointSlice;
use lodestone_crds::Key;
use lodestone_crds::ignored::Ignored;
use lodestone_crds::names::condition::{ADDRESS_AT_RISK, ALLOCATED, ANNOUNCED, EDGE_READY};
use lodestone_crds::service::{self, Classes, stored_condition};
use lodestone_runtime::Source;
use lodestone_speaker::cluster::Cluster;

use super::{Chain, address, forwarding, provider, reach};
use crate::ctl::connection::Connection;
use crate::ctl::output::{Level, some_of};
use crate::ctl::site::{Providers, add_slices, service_of};

pub(super) async fn follow(
    connection: &Connection,
    service: &Service,
    neighbours: &[Service],
) -> Result<Chain> {
    let key = Key::of(service);
    let mut slices = connection.list(Source::namespaced::<EndpointSlice>(key.namespace())).await?;
    let (mut chain, mut cluster) = (Chain::new(&key), Cluster::default());
    slices.retain(|slice| service_of(slice).as_ref() == Some(&key));
    add_slices(&mut cluster, &slices)?;
    let providers = Providers::read(connection, std::slice::from_ref(service)).await?;
    match providers.cover(service) {
        true => provider::follow(service, &providers, (&cluster, &slices), &mut chain),
        false => links(service, neighbours, (&cluster, &slices), &mut chain),
    };
    Ok(chain.finished())
}

fn links(
    service: &Service,
    neighbours: &[Service],
    (cluster, slices): (&Cluster, &[EndpointSlice]),
    chain: &mut Chain,
) -> Option<()> {
    // The daemons' class is not known here. A Service that they have judged has it.
    let class = service.spec.as_ref()?.load_balancer_class.as_deref();
    let classes = Classes::new(class.filter(|_| stored_condition(service, ALLOCATED).is_some()));
    address::requests(&Ignored::of(service, &classes), chain);
    let is_edge = service::external_addresses(service) != Ok(Vec::new());
    if !is_edge {
        address::require_balancer(service, chain)?;
        allocation(service, neighbours, chain)?;
    }
    reach::endpoints(service, cluster, slices, chain)?;
    if is_edge
        || classes.edge == class.unwrap_or_default()
        || stored_condition(service, EDGE_READY).is_some()
    {
        reach::edge(service, chain);
    } else if let Some(silence) = stored_condition(service, ANNOUNCED) {
        chain.fail("announcement", silence.message.trim_end_matches('.'));
    } else {
        chain.unknown(
            "announcement",
            "The speakers have reported no fault on it. Whether they run was not checked, since you \
             may read only this namespace",
        );
    }
    forwarding::suggest(service, chain);
    Some(())
}

fn allocation(service: &Service, neighbours: &[Service], chain: &mut Chain) -> Option<()> {
    let held = service::assigned_addresses(service);
    match stored_condition(service, ALLOCATED) {
        Some(said) if said.holds() && !held.is_empty() => {
            let is_plain =
                said.reason == "Allocated" && stored_condition(service, ADDRESS_AT_RISK).is_none();
            chain.add(if is_plain { Level::Ok } else { Level::Warning }, "address", said.message)
        }
        Some(said) if !said.holds() => {
            let requested = service::requested_addresses(service).unwrap_or_default();
            let is_in_the_way = |other: &&Service| {
                service::assigned_addresses(other).iter().any(|it| requested.contains(it))
            };
            let stuck = neighbours.iter().filter(is_in_the_way).filter_map(address::stuck_deletion);
            chain.fail("address", said.message).details(stuck)
        }
        _ if held.is_empty() => chain.fail(
            "address",
            "It has no address, and no allocator has said why; none runs, or none serves its \
             loadBalancerClass, so ask the cluster's administrator",
        ),
        _ => chain
            .unknown("address", format_args!("It has {}, but not from Lodestone", some_of(&held))),
    };
    (!held.is_empty()).then_some(())
}
