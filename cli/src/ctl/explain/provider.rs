//! The chain of a Service whose load balancer is outside, as its provider reports it.

use k8s_openapi::api::core::v1::Service;
use k8s_openapi::api::discovery::v1::EndpointSlice;
use lodestone_crds::Key;
use lodestone_crds::names::condition::PROVISIONED;
use lodestone_crds::service::stored_condition;
use lodestone_provider::{Class, Reason};
use lodestone_speaker::cluster::Cluster;

use super::{Chain, reach};
use crate::ctl::site::Providers;

pub(super) fn follow(
    service: &Service,
    providers: &Providers,
    (cluster, slices): (&Cluster, &[EndpointSlice]),
    chain: &mut Chain,
) -> Option<()> {
    match Class::of(service).map(|class| (providers.runs(&class), class)) {
        Some((Some(true), class)) => {
            chain.ok("provider", format_args!("A provider serves the class {class}"))
        }
        Some((Some(false), class)) => chain.fail(
            "provider",
            format_args!(
                "No provider of the class {class} is running, so its load balancer follows no \
                 change and cannot be destroyed; start `lodestone provider --class {class}`"
            ),
        ),
        Some((None, class)) => chain.unknown(
            "provider",
            format_args!(
                "Whether the provider of {class} runs was not checked, since you may not list \
                 Leases or there are too many classes"
            ),
        ),
        None => chain.warn(
            "provider",
            "It has left its provider's class, and its load balancer is not destroyed yet",
        ),
    };
    let is_under_way = |reason: &str| {
        [Reason::Provisioning, Reason::Destroying].iter().any(|it| it.name() == reason)
    };
    match stored_condition(service, PROVISIONED) {
        Some(said) if said.holds() => chain.ok("load balancer", said.message),
        Some(said) if is_under_way(&said.reason) => chain.warn("load balancer", said.message),
        Some(said) => {
            chain.fail("load balancer", format_args!("{}: {}", said.reason, said.message))
        }
        None => chain.warn("load balancer", "The provider has not begun on it"),
    };
    if Class::of(service).is_none() || service.metadata.deletion_timestamp.is_some() {
        return None;
    }
    reach::endpoints(service, cluster, slices, chain)?;
    chain.next.extend([
        "Check that the load balancer can reach the nodes' ports, and what its health checks say."
            .into(),
        format!(
            "Where the provider runs, look for drift: lodestone provider plan {}",
            Key::of(service)
        ),
    ]);
    Some(())
}
