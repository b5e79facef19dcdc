//! `lodestone explain`: follows a Service from its class to the wire, by the daemons' own code.

mod address;
mod bgp;
mod chain;
mod layer2;
mod reach;

use std::process::ExitCode;

use anyhow::{Result, anyhow};
use clap::Args;
use k8s_openapi::api::core::v1::Service;
use lodestone_crds::Key;
use lodestone_crds::Kind;
use lodestone_crds::service::{Handler, assigned_addresses, external_addresses};

use self::chain::Chain;
pub(super) use self::reach::unserved_port;
use super::connection::Connection;
use super::output::{Report, nearest, some_of};
use super::site::Site;
use super::{Flags, exit_code};

#[derive(Args)]
#[group(id = "explain")]
pub(crate) struct Options {
    /// The Service: NAME, NAMESPACE/NAME, svc/NAME, or one of its addresses
    service: String,
}

pub(super) async fn run(options: Options, flags: Flags) -> Result<ExitCode> {
    let connection = Connection::open(&flags).await?;
    let site = Site::read(&connection, &flags).await?;
    let service = find(&site, &connection.namespace, &options.service)?;
    let chain = follow(&site, service);
    chain.print(flags.output)?;
    Ok(exit_code(chain.healthy))
}

/// Follows the links in order, and stops at one that leaves nothing to follow.
pub(super) fn follow(site: &Site, service: &Service) -> Chain {
    let mut chain = Chain::new(&Key::of(service));
    links(site, service, &mut chain);
    if !chain.healthy {
        chain.next.clear();
    }
    chain
}

fn links(site: &Site, service: &Service, chain: &mut Chain) -> Option<()> {
    let handler = address::class(site, service, chain)?;
    address::allocation(site, service, handler, chain)?;
    if handler == Handler::Edge {
        reach::edge(service, chain);
        return reach::endpoints(site, service, chain);
    }
    let trimmed = site.cluster.service(&Key::of(service))?;
    let protocols = reach::advertisements(site, trimmed, chain)?;
    reach::endpoints(site, service, chain)?;
    if protocols.layer2 {
        layer2::follow(site, trimmed, chain);
    }
    if protocols.bgp {
        bgp::follow(site, trimmed, chain);
    }
    if let Some(conflict) = site.conflict(service) {
        chain.fail("conflict", conflict);
    }
    reach::last_mile(service, trimmed, chain);
    Some(())
}

/// The Service that the user means.
pub(super) fn find<'a>(site: &'a Site, namespace: &str, typed: &str) -> Result<&'a Service> {
    let services = || site.inventory.services.iter();
    if let Ok(address) = typed.parse() {
        let holds = |one: &&Service| {
            assigned_addresses(one).contains(&address)
                || external_addresses(one).is_ok_and(|listed| listed.contains(&address))
        };
        return match services().filter(holds).collect::<Vec<_>>()[..] {
            [] => Err(anyhow!("no Service has the address {address}")),
            [only] => Ok(only),
            ref several => {
                let names = some_of(several.iter().copied().map(Key::of));
                Err(anyhow!("{address} is shared by {names}; name one of them"))
            }
        };
    }
    let key = match typed.split_once('/') {
        Some(("svc" | "service" | "services", name)) => Key::new(namespace, name),
        Some((namespace, name)) => Key::new(namespace, name),
        None => Key::new(namespace, typed),
    };
    services().find(|service| Key::of(*service) == key).ok_or_else(|| {
        let like = |other: &Key| nearest(key.name(), [other.name()]).is_some();
        match some_of(services().map(Key::of).filter(like)) {
            none if none.is_empty() => anyhow!("there is no Service {key}"),
            some => anyhow!("there is no Service {key}; did you mean {some}?"),
        }
    })
}

/// The objects of some kinds that are not in effect as written: the likely cause of a gap.
fn not_in_effect(site: &Site, kinds: &[Kind]) -> Vec<String> {
    let faults = site.cluster.config().faults().filter(|verdict| kinds.contains(&verdict.kind));
    let strays = site.inventory.strays.iter().filter(|stray| kinds.contains(&stray.kind));
    faults.map(ToString::to_string).chain(strays.map(ToString::to_string)).take(5).collect()
}
