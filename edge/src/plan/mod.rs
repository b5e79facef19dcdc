//! Which Services to serve. Pure. Who has which port is drawn from the API, so that all edge hosts
//! agree.

mod permits;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::net::IpAddr;

use lodestone_crds::Key;

use self::permits::Permits;
use crate::cluster::Cluster;
use crate::nodes::backends;
use crate::refusal::Refusal;
use crate::request;
use crate::service::{Listener, Service, Socket};
use crate::settings::Settings;
use crate::snapshot::{Services, Snapshot};

#[derive(Debug)]
pub(crate) struct Plan {
    /// As much of each managed Service as can be carried.
    pub(crate) wanted: Snapshot,
    /// What to serve of a Service if the host refuses its wanted form.
    pub(crate) fallbacks: Services,
    /// One for each managed Service.
    pub(crate) verdicts: BTreeMap<String, Verdict>,
}

#[derive(Debug)]
pub(crate) struct Verdict {
    /// The first reason why some or all of the Service is not served as it asks.
    pub(crate) refusal: Option<Refusal>,
    /// What the administrator should change, though the Service is served.
    pub(crate) warning: Option<String>,
    /// The ports that no other Service can have: those served, and those that await a mend.
    pub(crate) held: BTreeSet<Socket>,
}

impl Plan {
    /// `served` is what this host serves now.
    pub(crate) fn new(cluster: &Cluster, settings: &Settings, served: &Snapshot) -> Self {
        let permits = Permits::new(cluster, settings, served);
        let mut plan = Self {
            wanted: Snapshot {
                nodes: backends(&cluster.nodes),
                cluster_id: cluster.id().or(served.cluster_id.as_deref()).map(str::to_owned),
                ..Snapshot::default()
            },
            fallbacks: Services::new(),
            verdicts: BTreeMap::new(),
        };
        let mut queue: Vec<_> = (cluster.services.iter())
            .filter_map(|(key, entry)| Some((key, entry, entry.request.as_deref()?)))
            .collect();
        queue.sort_by_key(|&(key, entry, _)| (&entry.created, key));

        // A port stays with the Service that holds it, however either of two is edited.
        let mut holders = HashMap::new();
        let mut claims = Vec::new();
        for &(key, entry, object) in &queue {
            let mut held = entry.reported.as_ref().map(|it| it.held()).unwrap_or_default();
            let mut refusals = Vec::new();
            let asked = request::addresses(object, &entry.granted);
            let addresses = permits.choose(key, asked, &held, &mut refusals);
            held.retain(|&socket| {
                addresses.contains(&socket.address.ip())
                    && request::has_port(object, socket)
                    && *holders.entry(socket).or_insert(key) == key
            });
            claims.push((addresses, held, refusals));
        }

        for ((key, _, object), (addresses, mut held, mut refusals)) in queue.into_iter().zip(claims)
        {
            let name = key.to_string();
            let last = served.services.get(&name);
            let service = request::read(object, &addresses, last, settings.mode, &mut refusals)
                .map_err(|refusal| refusals.push(refusal));
            if let Ok(mut service) = service {
                service.listeners.retain(|listener| {
                    plan.take(&mut holders, key, listener).map_err(|it| refusals.push(it)).is_ok()
                });
                held.extend(service.sockets());
                if !service.listeners.is_empty() {
                    let is_permitted = |address| permits.check(key, address).is_ok();
                    let fallback = last.and_then(|last| fallback(last, &service, is_permitted));
                    plan.fallbacks.extend(fallback.map(|fallback| (name.clone(), fallback)));
                    plan.wanted.services.insert(name.clone(), service);
                }
            }
            let inherited: BTreeSet<_> =
                addresses.into_iter().filter(|&it| !permits.is_given(key, it)).collect();
            let warning = (!inherited.is_empty()).then(|| warning(settings, &inherited));
            if warning.is_some() {
                plan.wanted.inherited.insert(name.clone(), inherited);
            }
            let refusal = refusals.into_iter().next();
            plan.verdicts.insert(name, Verdict { refusal, warning, held });
        }
        plan
    }

    pub(crate) fn refused(&self) -> impl Iterator<Item = (&String, &Refusal)> {
        self.verdicts.iter().filter_map(|(key, verdict)| Some((key, verdict.refusal.as_ref()?)))
    }

    /// One warning for all the inherited addresses, if there are any.
    pub(crate) fn warning(&self, settings: &Settings) -> Option<String> {
        let inherited: BTreeSet<_> = self.wanted.inherited.values().flatten().copied().collect();
        (!inherited.is_empty()).then(|| warning(settings, &inherited))
    }

    fn take<'a>(
        &self,
        holders: &mut HashMap<Socket, &'a Key>,
        key: &'a Key,
        listener: &Listener,
    ) -> Result<(), Refusal> {
        if self.wanted.nodes[&listener.node_family].is_empty() {
            return Err(Refusal::NoNodes(listener.node_family));
        }
        let socket = listener.socket();
        match *holders.entry(socket).or_insert(key) {
            holder if holder == key => Ok(()),
            holder => Err(Refusal::Clash { socket, holder: holder.clone() }),
        }
    }
}

/// The `last` form of a Service, less all that its `wanted` form withdraws: ports, clients, node
/// ports, and addresses that it may no longer have.
fn fallback(
    last: &Service,
    wanted: &Service,
    is_permitted: impl Fn(IpAddr) -> bool,
) -> Option<Service> {
    let by_name: HashMap<_, _> = wanted.listeners.iter().map(|it| (&it.name, it)).collect();
    let kept = |old: &Listener| {
        let renumbered = || wanted.listeners.iter().find(|new| new.has_target_of(old));
        let new = by_name.get(&old.name).copied().or_else(renumbered)?;
        Some(Listener {
            name: old.name.clone(),
            address: if is_permitted(old.address) { old.address } else { new.address },
            port: old.port,
            port_name: old.port_name.clone(),
            ..new.clone()
        })
    };
    let listeners: Vec<_> = last.listeners.iter().filter_map(kept).collect();
    (!listeners.is_empty()).then(|| Service { listeners, ..last.clone() })
}

fn warning(settings: &Settings, inherited: &BTreeSet<IpAddr>) -> String {
    format!(
        "an address is served only because it was before the upgrade, and a new edge host would \
         refuse it; set this on each edge host: {}",
        settings.line_listing(inherited.iter().copied())
    )
}

#[cfg(test)]
mod tests;
