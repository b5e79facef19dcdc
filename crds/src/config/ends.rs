//! The two ends of a BGP session: what a BGPPeer says of them, and what each Node adds.

use std::net::IpAddr;

use super::fault::{Fault, Problem, within};
use super::peer::{expected, given};
use crate::kinds::{BGPPeerSpec, FromNode};
use crate::objects::NodeFacts;
use crate::selector::check_label;
use crate::{Family, address};

/// The ends of one node's session.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Ends {
    /// The AS that the node shows.
    pub local_asn: u32,
    /// The AS that the router must have.
    pub peer_asn: PeerAsn,
    /// Where the router is.
    pub endpoint: PeerEndpoint,
    /// The address to connect from.
    pub source_address: Option<IpAddr>,
    /// Whether an eBGP router may be several hops away.
    pub ebgp_multihop: bool,
    /// Whether `dualStackAddressFamily` is set. See [`Self::carries`].
    pub dual_stack: bool,
}

/// The AS that a router must have.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PeerAsn {
    /// This one.
    Exact(u32),
    /// The node's own.
    Internal,
    /// Any but the node's own.
    External,
}

/// Where a router is.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum PeerEndpoint {
    /// At an address.
    Address(IpAddr),
    /// On the other end of this interface, at a link-local address.
    Interface(String),
    /// At each next hop of the node's default route of this family.
    DefaultGateway(Family),
}

/// [`Ends`] with gaps, each of which has a key under `from_node`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Template {
    my_asn: Option<u32>,
    local_asn: Option<u32>,
    peer_asn: Option<PeerAsn>,
    pub(super) endpoint: Option<PeerEndpoint>,
    source_address: Option<IpAddr>,
    ebgp_multihop: bool,
    dual_stack: bool,
    from_node: FromNode,
}

impl Ends {
    /// Whether the router is in the node's own AS.
    pub fn is_internal(&self) -> bool {
        [PeerAsn::Internal, PeerAsn::Exact(self.local_asn)].contains(&self.peer_asn)
    }

    /// Whether the session carries routes of a family.
    pub fn carries(&self, family: Family) -> bool {
        self.dual_stack || self.endpoint.family().is_none_or(|own| own == family)
    }
}

impl PeerEndpoint {
    /// An unnumbered link has none of its own.
    fn family(&self) -> Option<Family> {
        match self {
            Self::Address(address) => Some(Family::of(*address)),
            Self::Interface(_) => None,
            Self::DefaultGateway(family) => Some(*family),
        }
    }
}

impl Template {
    pub(super) fn compile(spec: &BGPPeerSpec) -> Result<Self, Fault> {
        let from_node = spec.from_node.clone().unwrap_or_default();
        for (name, key) in keys(&from_node) {
            check_label(key, []).map_err(|problem| Fault::new(field(name), problem))?;
        }
        let template = Self {
            my_asn: match spec.my_asn.unwrap_or(0) {
                0 if given(&from_node.my_asn).is_some() => None,
                0 => return Err(Fault::new("spec.myASN", Problem::NoOwnAs)),
                number => Some(asn("spec.myASN", number)?),
            },
            local_asn: spec.local_asn.map(|number| asn("spec.localASN", number)).transpose()?,
            peer_asn: peer_asn(spec, &from_node)?,
            endpoint: endpoint(spec, &from_node)?,
            source_address: given(&spec.source_address)
                .map(|text| ip("spec.sourceAddress", text))
                .transpose()?,
            ebgp_multihop: spec.ebgp_multi_hop == Some(true),
            dual_stack: spec.dual_stack_address_family,
            from_node,
        };
        template.check_hops(template.my_asn, template.peer_asn)?;
        check_source(template.source_address, template.endpoint.as_ref())?;
        Ok(template)
    }

    pub(super) fn fill(&self, node: &NodeFacts) -> Result<Ends, Fault> {
        let FromNode { peer_address, peer_asn, my_asn, source_address } = &self.from_node;
        let lacking = |name, key: &Option<String>| {
            Fault::new(field(name), Problem::NotOnNode(key.clone().unwrap_or_default(), name))
        };
        let number = |text: &str| text.parse().ok().filter(|&number: &u32| number != 0);
        let address = |text: &str| address::parse(text).ok();
        let own_asn = read(node, "myASN", my_asn, number, AS_NUMBER)?
            .or(self.my_asn)
            .ok_or_else(|| lacking("myASN", my_asn))?;
        let ends = Ends {
            local_asn: self.local_asn.unwrap_or(own_asn),
            peer_asn: (read(node, "peerASN", peer_asn, number, AS_NUMBER)?.map(PeerAsn::Exact))
                .or(self.peer_asn)
                .ok_or_else(|| lacking("peerASN", peer_asn))?,
            endpoint: read(node, "peerAddress", peer_address, address, ADDRESS)?
                .map(PeerEndpoint::Address)
                .or_else(|| self.endpoint.clone())
                .ok_or_else(|| lacking("peerAddress", peer_address))?,
            source_address: read(node, "sourceAddress", source_address, address, ADDRESS)?
                .or(self.source_address),
            ebgp_multihop: self.ebgp_multihop,
            dual_stack: self.dual_stack,
        };
        self.check_hops(Some(own_asn), Some(ends.peer_asn))?;
        check_source(ends.source_address, Some(&ends.endpoint))?;
        Ok(ends)
    }

    pub(super) fn keys(&self) -> impl Iterator<Item = &str> {
        keys(&self.from_node).map(|(_, key)| key)
    }

    fn check_hops(&self, my_asn: Option<u32>, peer_asn: Option<PeerAsn>) -> Result<(), Fault> {
        if self.ebgp_multihop && my_asn.is_some_and(|own| peer_asn == Some(PeerAsn::Exact(own))) {
            return Err(Fault::new("spec.ebgpMultiHop", Problem::MultihopInternal));
        }
        Ok(())
    }
}

/// The fields that have a key, by name.
fn keys(from_node: &FromNode) -> impl Iterator<Item = (&'static str, &str)> {
    let FromNode { peer_address, peer_asn, my_asn, source_address } = from_node;
    let all = [
        ("peerAddress", peer_address),
        ("peerASN", peer_asn),
        ("myASN", my_asn),
        ("sourceAddress", source_address),
    ];
    all.into_iter().filter_map(|(name, key)| Some((name, given(key)?)))
}

fn field(name: &str) -> String {
    format!("spec.fromNode.{name}")
}

/// The value of a Node's label, or else of its annotation. An empty one counts as none.
fn read<T>(
    node: &NodeFacts,
    name: &str,
    key: &Option<String>,
    parse: impl Fn(&str) -> Option<T>,
    form: &'static str,
) -> Result<Option<T>, Fault> {
    let Some(key) = given(key) else { return Ok(None) };
    let places = [("label", &node.labels), ("annotation", &node.annotations)].into_iter();
    let mut found = places.filter_map(|(place, all)| Some((place, all.get(key)?.trim())));
    let Some((place, text)) = found.find(|(_, text)| !text.is_empty()) else { return Ok(None) };
    let problem = || Problem::BadOnNode { place, key: key.into(), text: text.into(), form };
    parse(text).map(Some).ok_or_else(|| Fault::new(field(name), problem()))
}

fn asn(field: &str, number: i64) -> Result<u32, Fault> {
    within(field, number, 1, u32::MAX)
}

fn peer_asn(spec: &BGPPeerSpec, from_node: &FromNode) -> Result<Option<PeerAsn>, Fault> {
    Ok(Some(match (spec.peer_asn.filter(|number| *number != 0), given(&spec.dynamic_asn)) {
        (Some(number), None) => PeerAsn::Exact(asn("spec.peerASN", number)?),
        (None, Some("internal")) => PeerAsn::Internal,
        (None, Some("external")) => PeerAsn::External,
        (None, Some(other)) => {
            return Err(expected("spec.dynamicASN", other, "internal or external"));
        }
        (None, None) if given(&from_node.peer_asn).is_some() => return Ok(None),
        _ => return Err(Fault::new("spec", Problem::ExactlyOne("peerASN", "dynamicASN"))),
    }))
}

fn endpoint(spec: &BGPPeerSpec, from_node: &FromNode) -> Result<Option<PeerEndpoint>, Fault> {
    let choices = (given(&spec.peer_address), given(&spec.interface), given(&spec.default_gateway));
    Ok(Some(match choices {
        (Some(text), None, None) => PeerEndpoint::Address(ip("spec.peerAddress", text)?),
        (None, Some(interface), None) => PeerEndpoint::Interface(interface.into()),
        (None, None, Some(text)) => PeerEndpoint::DefaultGateway(gateway_family(spec, text)?),
        (None, None, None) if given(&from_node.peer_address).is_some() => return Ok(None),
        _ => {
            let problem = Problem::ExactlyOne("peerAddress, interface", "defaultGateway");
            return Err(Fault::new("spec", problem));
        }
    }))
}

fn gateway_family(spec: &BGPPeerSpec, text: &str) -> Result<Family, Fault> {
    let field = "spec.defaultGateway";
    if given(&spec.vrf).is_some() || spec.route_replies == Some(true) {
        return Err(Fault::new(field, Problem::GatewayOfMainTable));
    }
    let family = Family::ALL.into_iter().find(|family| family.to_string() == text);
    family.ok_or_else(|| expected(field, text, "IPv4 or IPv6"))
}

fn ip(field: &str, text: &str) -> Result<IpAddr, Fault> {
    address::parse(text).map_err(|error| Fault::new(field, Problem::Spelling(text.into(), error)))
}

fn check_source(source: Option<IpAddr>, endpoint: Option<&PeerEndpoint>) -> Result<(), Fault> {
    match (source, endpoint.and_then(PeerEndpoint::family)) {
        (Some(source), Some(family)) if Family::of(source) != family => {
            let form = "an address of the family of peerAddress or defaultGateway";
            Err(expected("spec.sourceAddress", &source.to_string(), form))
        }
        _ => Ok(()),
    }
}

const AS_NUMBER: &str = "a plain number from 1 to 4294967295";
const ADDRESS: &str = "one IP address, with no prefix length or port";
