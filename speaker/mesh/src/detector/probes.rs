//! Whom to probe and how, and whose sign of life an answer is.

use std::collections::BTreeMap;
use std::mem;
use std::net::IpAddr;
use std::time::{Duration, Instant};

use lodestone_host::{Link, Mac, Network};

use super::peers::{Peer, Peers, Reach};
use crate::event::Outbox;
use crate::{Event, NodeId, Probe};

#[derive(Default)]
pub(super) struct Prober {
    network: Network,
    /// The MACs that have answered for the gateways.
    routers: BTreeMap<IpAddr, Mac>,
    gateway_echoes: bool,
    /// When anything last answered on the link that the speakers use.
    link_worked: Option<Instant>,
}

impl Prober {
    /// A default route that was learnt goes in a partition, so its gateway is remembered (C1).
    pub(super) fn set_network(&mut self, mut network: Network) {
        if network.gateways.is_empty() {
            network.gateways = mem::take(&mut self.network.gateways);
            network.gateways.retain(|it| network.links.iter().any(|link| link.index == it.link));
        }
        self.network = network;
    }

    pub(super) fn has_gateway(&self) -> bool {
        !self.network.gateways.is_empty()
    }

    /// Whether a gateway is on the link of `own`, where this speaker listens.
    pub(super) fn has_gateway_beside(&self, own: Option<IpAddr>) -> bool {
        let link = own.and_then(|own| self.link_to(own));
        link.is_some_and(|link| self.network.gateways.iter().any(|it| it.link == link.index))
    }

    pub(super) fn link_worked(&mut self, now: Instant) {
        self.link_worked = Some(now);
    }

    pub(super) fn link_last_worked(&self) -> Option<Instant> {
        self.link_worked
    }

    /// Routers limit the rate of their echoes, so one that `owes` an answer is resolved too.
    pub(super) fn probe_gateways(&self, owes: bool, outbox: &mut Outbox) {
        for gateway in &self.network.gateways {
            let (address, link) = (gateway.address, gateway.link);
            outbox.emit(Event::Probe(Probe::Echo { address, link: Some(link) }));
            if owes || !self.gateway_echoes {
                outbox.emit(Event::Probe(Probe::Neighbor { address, link, mac: None }));
            }
        }
    }

    /// Notes an answer, and returns whether it is a gateway's. `own` is where this speaker listens.
    pub(super) fn is_from_gateway(
        &mut self,
        (address, mac): (IpAddr, Option<Mac>),
        own: Option<IpAddr>,
        now: Instant,
    ) -> bool {
        let mut gateways = self.network.gateways.iter();
        let Some(gateway) = gateways.find(|gateway| gateway.address == address) else {
            return false;
        };
        if own.and_then(|own| self.link_to(own)).is_some_and(|link| link.index == gateway.link) {
            self.link_worked = Some(now);
        }
        self.gateway_echoes |= mac.is_none();
        self.routers.extend(mac.map(|mac| (address, mac)));
        true
    }

    /// `trust` is how long the speakers' link counts as working after something answered on it.
    pub(super) fn probe(
        &self,
        peers: &Peers,
        (id, is_neighbor): (NodeId, bool),
        trust: Duration,
        outbox: &mut Outbox,
        now: Instant,
    ) {
        let Some(peer) = peers.get(&id) else { return };
        let is_its_own = |address: &IpAddr| self.owner(peers, *address) == Some(id);
        let primary = peer.member().address.filter(is_its_own);
        // It may be this node that has lost the speakers' link, and no other (E4).
        let is_doubtful = self.link_worked.is_none_or(|time| now >= time + trust);
        let own_link = peer.member().address.and_then(|address| self.link_to(address));
        let is_elsewhere = |address: &IpAddr| {
            let mut links = self.network.links.iter().filter(|&link| Some(link) != own_link);
            links.any(|link| link.subnets().any(|subnet| subnet.contains(address)))
        };
        let others = peer.addresses().filter(|_| is_doubtful && !peer.health.is_down());
        let other = others.filter(is_elsewhere).find(is_its_own);
        // Some fabrics answer for hosts that are dead, so this is only for those with no echo (E3).
        let resolves = match peer.reach {
            Reach::Untried | Reach::Echo => false,
            Reach::Nothing => peer.profile().is_none() || is_neighbor && !peer.health.is_down(),
            Reach::Neighbor => true,
        };
        for address in primary.into_iter().chain(other) {
            outbox.emit(Event::Probe(Probe::Echo { address, link: None }));
            if let Some(link) = self.link_to(address).filter(|_| resolves) {
                let mac = mac_of(peer, address);
                outbox.emit(Event::Probe(Probe::Neighbor { address, link: link.index, mac }));
            }
        }
    }

    /// The node whose kernel gave an answer, if it can be told (E2, E3).
    pub(super) fn source(
        &self,
        peers: &Peers,
        address: IpAddr,
        mac: Option<Mac>,
    ) -> Option<NodeId> {
        let id = self.owner(peers, address)?;
        let Some(mac) = mac else { return Some(id) };
        let peer = &peers[&id];
        let is_genuine = match mac_of(peer, address) {
            Some(_) => peer.links().iter().any(|link| link.mac == mac),
            None => !self.routers.iter().any(|(&at, &router)| router == mac && at != address),
        };
        (is_genuine && peer.reach != Reach::Echo).then_some(id)
    }

    /// An address that two nodes have is evidence of neither (E2).
    pub(super) fn owner(&self, peers: &Peers, address: IpAddr) -> Option<NodeId> {
        peers.at(address).filter(|_| !self.network.local_addresses.contains(&address))
    }

    fn link_to(&self, address: IpAddr) -> Option<&Link> {
        self.network.links.iter().find(|link| link.is_on_subnet_of(address))
    }
}

fn mac_of(peer: &Peer, address: IpAddr) -> Option<Mac> {
    peer.links().iter().find(|link| link.is_on_subnet_of(address)).map(|link| link.mac)
}
