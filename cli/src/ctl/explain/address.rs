//! From a Service's class to its address.

use k8s_openapi::api::core::v1::Service;
use lodestone_allocator::Standing;
use lodestone_crds::service::{self, Handler};
use lodestone_crds::{Key, Kind, names};

use super::{Chain, not_in_effect};
use crate::ctl::output::{Level, some_of};
use crate::ctl::site::{Site, condition};

pub(super) fn class(site: &Site, service: &Service, chain: &mut Chain) -> Option<Handler> {
    if service::external_addresses(service) != Ok(Vec::new()) {
        let annotation = names::annotation::EXTERNAL_ADDRESS;
        chain.ok("class", format_args!("NodePort with {annotation}, served by the edge agents"));
        return Some(Handler::Edge);
    }
    let spec = service.spec.as_ref()?;
    if !service::is_load_balancer(service) {
        let type_ = spec.type_.as_deref().unwrap_or("ClusterIP");
        chain.fail("class", format_args!("The type is {type_}; set spec.type to LoadBalancer"));
        return None;
    }
    let describe = |class: Option<&str>| match class {
        Some(class) => format!("the loadBalancerClass {class}"),
        None => "no loadBalancerClass".into(),
    };
    let (classes, own) = (&site.inventory.classes, describe(spec.load_balancer_class.as_deref()));
    let handler = classes.handler(service);
    match handler {
        Some(Handler::Speakers) => chain.ok("class", format_args!("LoadBalancer with {own}")),
        Some(Handler::Edge) => {
            chain.ok("class", format_args!("LoadBalancer with {own}, served by the edge agents"))
        }
        None => chain.fail(
            "class",
            format_args!(
                "It has {own}, and Lodestone serves Services with {}; the class cannot be edited, \
                 so create the Service again, or change the daemons' --lb-class",
                describe(classes.own.as_deref())
            ),
        ),
    };
    handler
}

pub(super) fn allocation(
    site: &Site,
    service: &Service,
    handler: Handler,
    chain: &mut Chain,
) -> Option<()> {
    if !service::is_load_balancer(service)
        && let Some(warning) = condition(service, names::condition::ADDRESS_AT_RISK)
    {
        chain.warn("address", warning.message.trim_end_matches('.'));
    }
    // An edge agent can work with no allocator.
    if handler == Handler::Edge
        && (!site.inventory.installed || !service::is_load_balancer(service))
    {
        return Some(());
    }
    if let Err(error) = site.inventory.require_installed() {
        chain.fail("address", error);
        return None;
    }
    let decision = site.decisions.get(&Key::of(service))?;
    let held = service::assigned_addresses(service);
    if decision.is_served() && decision.addresses != held {
        let due = some_of(&decision.addresses);
        match &site.daemons.allocator {
            Err(absence) => chain.fail("address", format_args!("It is due {due}, but the allocator {absence}")),
            Ok(()) => chain.fail("address", format_args!("It is due {due}, which is not in its status yet; if that lasts, read the allocator's log")),
        };
        return None;
    }
    let level = match decision.standing {
        Standing::Served if decision.warnings().next().is_none() => Level::Ok,
        Standing::Served | Standing::Lacking(_) => Level::Warning,
        _ => Level::Error,
    };
    let step = chain.add(level, "address", decision);
    if level == Level::Error {
        let other = decision.unnamed().map(|other| format!("That Service is {other}"));
        step.details(other.into_iter().chain(not_in_effect(site, &[Kind::IPAddressPool])));
    }
    let pool = site.cluster.config().pool_of_all(&held)?;
    if let Some(verdict) =
        site.cluster.config().verdict(Kind::IPAddressPool, &pool.name).filter(|v| v.fault.is_some())
    {
        chain.warn("pool", verdict);
    }
    Some(())
}
