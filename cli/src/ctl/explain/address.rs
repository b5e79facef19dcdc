//! From a Service's class to its address.

use k8s_openapi::api::core::v1::Service;
use kube::ResourceExt;
use lodestone_allocator::{Decision, Standing};
use lodestone_crds::ignored::Ignored;
use lodestone_crds::service::{self, Handler, stored_condition};
use lodestone_crds::{Key, Kind, names};

use super::{Chain, not_in_effect};
use crate::ctl::output::{Level, some_of};
use crate::ctl::site::Site;

pub(super) fn requests(ignored: &[Ignored], chain: &mut Chain) {
    ignored.iter().for_each(|ignored| _ = chain.warn("request", ignored));
}

pub(super) fn require_balancer(service: &Service, chain: &mut Chain) -> Option<()> {
    if !service::is_load_balancer(service) {
        let type_ = service.spec.as_ref()?.type_.as_deref().unwrap_or("ClusterIP");
        chain.fail("class", format_args!("The type is {type_}; set spec.type to LoadBalancer"));
        return None;
    }
    Some(())
}

/// Why a Service that was deleted is still there.
pub(super) fn stuck_deletion(service: &Service) -> Option<String> {
    let since = service.metadata.deletion_timestamp.as_ref()?.0;
    Some(format!(
        "Service {} was deleted at {since}, and stays until its finalizers go: {}; mend the \
         controller that set them, or remove them if it is gone for good",
        Key::of(service),
        some_of(service.finalizers())
    ))
}

pub(super) fn class(site: &Site, service: &Service, chain: &mut Chain) -> Option<Handler> {
    if service::external_addresses(service) != Ok(Vec::new()) {
        let annotation = names::annotation::EXTERNAL_ADDRESS;
        chain.ok("class", format_args!("NodePort with {annotation}, served by the edge agents"));
        return Some(Handler::Edge);
    }
    let spec = service.spec.as_ref()?;
    require_balancer(service, chain)?;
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
                 so create the Service again, change the daemons' --lb-class, or start a provider \
                 of that class",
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
        && let Some(warning) = stored_condition(service, names::condition::ADDRESS_AT_RISK)
    {
        chain.warn("address", warning.message.trim_end_matches('.'));
    }
    // An edge agent can work with no allocator.
    if handler == Handler::Edge
        && (!site.inventory.installed || !service::is_load_balancer(service))
    {
        return Some(());
    }
    let missing = site.inventory.require_installed().err().map(|error| error.to_string());
    if let Some(why) = missing.or_else(|| site.nothing_runs().filter(|_| handler != Handler::Edge))
    {
        chain.fail("installation", why);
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
        step.details(obstacles(site, service, decision));
        step.details(not_in_effect(site, &[Kind::IPAddressPool]));
    }
    if let Some(stuck) = stuck_deletion(service) {
        chain.warn("address", stuck);
    }
    let pool = site.cluster.config().pool_of_all(&held)?;
    if let Some(verdict) =
        site.cluster.config().verdict(Kind::IPAddressPool, &pool.name).filter(|v| v.fault.is_some())
    {
        chain.warn("pool", verdict);
    }
    Some(())
}

/// The other Services that keep an address from this one.
fn obstacles(site: &Site, service: &Service, decision: &Decision) -> Vec<String> {
    let blocker = decision.blocker();
    let is_in_the_way = |other: &&Service| match blocker {
        Some(blocker) => Key::of(*other) == *blocker,
        None if decision.reason() == "PoolExhausted" => {
            let pool = site.cluster.config().pool_of_all(&service::assigned_addresses(other));
            pool.is_some_and(|pool| {
                service::requested_pool(service).is_none_or(|it| it == pool.name)
            })
        }
        None => false,
    };
    let deleted =
        site.inventory.services.iter().filter(|it| it.metadata.deletion_timestamp.is_some());
    let stuck = deleted.filter(is_in_the_way).filter_map(stuck_deletion).take(3);
    let stranger = blocker.filter(|other| other.namespace() != Key::of(service).namespace());
    stranger.map(|other| format!("That Service is {other}")).into_iter().chain(stuck).collect()
}
