//! The sessions that the peers ask of this node: one for each, or for each of its default gateways.

use std::collections::{BTreeMap, BTreeSet};
use std::future::pending;
use std::net::IpAddr;

use lodestone_bgp::Router;
use lodestone_crds::config::{Ends, PeerEndpoint};
use lodestone_crds::objects::NodeFacts;
use lodestone_crds::{Family, Peer};
use lodestone_host::{Exclusions, Network, NextHop};
use tokio::sync::watch;

use super::settings::Spec;

/// What tells a node's sessions apart.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct SessionId {
    pub(super) peer: String,
    pub(super) gateway: Option<NextHop>,
}

#[derive(Default)]
pub(super) struct Targets {
    pub(super) sessions: BTreeMap<SessionId, Spec>,
    /// By peer, why this node has no session with it.
    pub(super) faults: BTreeMap<String, String>,
}

/// This node's default gateways. They are followed from when a peer first asks for them.
#[derive(Default)]
pub(super) struct Gateways {
    network: Option<watch::Receiver<Network>>,
    /// By family, the last that there were. A route that is replaced may first be deleted.
    known: [BTreeSet<NextHop>; 2],
}

impl Targets {
    /// A node holds its sessions even when it is barred from announcing.
    pub(super) fn of(peers: &[Peer], node: &NodeFacts, gateways: &mut Gateways) -> Self {
        let mut targets = Self::default();
        for peer in peers {
            let Some(ends) = peer.on(node) else { continue };
            let ends = ends.map_err(|fault| fault.to_string());
            if let Err(fault) = ends.and_then(|ends| targets.add(peer, &ends, gateways)) {
                targets.faults.insert(peer.name.clone(), fault);
            }
        }
        targets
    }

    fn add(&mut self, peer: &Peer, ends: &Ends, gateways: &mut Gateways) -> Result<(), String> {
        let routers = match &ends.endpoint {
            PeerEndpoint::Address(address) => vec![(None, Router::Address(*address))],
            PeerEndpoint::Interface(name) => vec![(None, Router::OnLink(name.clone()))],
            PeerEndpoint::DefaultGateway(family) => (gateways.of(*family)?.iter())
                .map(|hop| (Some(hop.clone()), Router::Gateway(hop.address, hop.link.clone())))
                .collect(),
        };
        let hops = Vec::from_iter(routers.iter().filter_map(|(hop, _)| hop.clone()));
        for (gateway, router) in routers {
            let name = gateway.as_ref().map(|hop| name(hop, &hops));
            let spec = Spec { peer: peer.clone(), ends: ends.clone(), router, gateway: name };
            self.sessions.insert(SessionId { peer: peer.name.clone(), gateway }, spec);
        }
        Ok(())
    }
}

impl Gateways {
    /// Waits until they have changed. Cancel safe.
    pub(super) async fn changed(&mut self) {
        while let Some(network) = &mut self.network
            && network.changed().await.is_ok()
        {
            if self.read() {
                return;
            }
        }
        pending().await
    }

    fn of(&mut self, family: Family) -> Result<&BTreeSet<NextHop>, String> {
        if self.network.is_none() {
            let network = Network::watch(watch::channel(Exclusions::default()).1);
            let unread = |error| format!("spec.defaultGateway: cannot read the routes: {error}");
            self.network = Some(network.map_err(unread)?);
            self.read();
        }
        Some(&self.known[family as usize]).filter(|known| !known.is_empty()).ok_or_else(|| {
            format!(
                "spec.defaultGateway: this node has no {family} default route with a gateway; add \
                 one, or leave the node out by nodeSelectors"
            )
        })
    }

    /// Returns whether there is news.
    fn read(&mut self) -> bool {
        let Some(network) = &mut self.network else { return false };
        let (before, network) = (self.known.clone(), network.borrow_and_update());
        for (known, present) in self.known.iter_mut().zip(&network.default_paths) {
            if !present.is_empty() {
                known.clone_from(present);
            }
        }
        self.known != before
    }
}

/// The interface is shown only where the address needs it (RFC 4007 11).
fn name(NextHop { address, link }: &NextHop, all: &[NextHop]) -> String {
    let is_link_local = matches!(address, IpAddr::V6(it) if it.is_unicast_link_local());
    match is_link_local || all.iter().any(|it| it.address == *address && it.link != *link) {
        true => format!("{address}%{link}"),
        false => address.to_string(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_gateway_is_named_with_its_link_where_its_address_is_not_enough() {
        let hops =
            [("192.0.2.1", "a"), ("192.0.2.1", "b"), ("192.0.2.2", "a"), ("fe80::1", "a")].map(
                |(address, link)| NextHop { address: address.parse().unwrap(), link: link.into() },
            );
        let names = hops.each_ref().map(|hop| name(hop, &hops));
        assert_eq!(names, ["192.0.2.1%a", "192.0.2.1%b", "192.0.2.2", "fe80::1%a"]);
    }
}
