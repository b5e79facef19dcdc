//! The sessions that the peers ask of this node: one for each, or for each of its default gateways.

use std::collections::{BTreeMap, BTreeSet};
use std::future::pending;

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
        for (gateway, router) in routers {
            let spec = Spec { peer: peer.clone(), ends: ends.clone(), router };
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
