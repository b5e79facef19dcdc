//! What becomes of a packet once it has reached a node: the kernel's filter, then the service proxy.

use std::collections::BTreeSet;
use std::net::IpAddr;

use lodestone_crds::Family;
use lodestone_crds::config::PeerEndpoint;
use lodestone_crds::reports::layer2::{Link, ProxyFault, ReversePath};
use lodestone_crds::reports::proxy::MOST_UNTRANSLATED;
use lodestone_speaker::cluster::Service;

use super::{Site, is_on_subnet};
use crate::ctl::output::{Level, some_of};

/// What is known of a node's service proxy. Each message continues "the service proxy".
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, thiserror::Error)]
pub(in crate::ctl) enum Proxy {
    #[error("{}", ProxyFault::RulesLost)]
    RulesLost,
    #[error("has no rule for any Service, unlike the other nodes'; start kube-proxy there")]
    NoRules,
    #[error("has no rule for {0}; {advice}", advice = if *.1 {
        "it is not running or not healthy, so start kube-proxy there"
    } else {
        "it says that it is healthy, so read kube-proxy's log there, and restart it"
    })]
    NoRule(String, bool),
    #[error("{0}")]
    Faulty(String),
    #[error("was not checked, since {0}")]
    Unchecked(&'static str),
    #[error("has its rules")]
    Works,
}

impl Proxy {
    /// Judges by the node's report, for the addresses that `matters` picks.
    pub(in crate::ctl) fn of(site: &Site, node: &str, matters: impl Fn(&IpAddr) -> bool) -> Self {
        let Ok(state) = site.daemons.speaker(node) else {
            return Self::Unchecked("the node has no running speaker");
        };
        let fault = state.layer2.as_ref().and_then(|report| report.proxy_fault);
        let is_unfit = state.layer2.as_ref().is_some_and(|report| report.awaiting_proxy);
        let untranslated = state.proxy.iter().flat_map(|report| &report.untranslated);
        let untranslated = some_of(untranslated.filter(|address| matters(address)));
        let others_use_nat = || {
            site.daemons.running().any(|(_, it)| it.proxy.as_ref().is_some_and(|it| it.uses_nat))
        };
        match (fault, &state.proxy) {
            (Some(ProxyFault::RulesLost), _) => Self::RulesLost,
            _ if !untranslated.is_empty() => Self::NoRule(untranslated, is_unfit),
            (_, Some(report)) if !report.uses_nat && others_use_nat() => Self::NoRules,
            (Some(fault), _) => Self::Faulty(fault.to_string()),
            (_, Some(report)) if report.untranslated.len() >= MOST_UNTRANSLATED => {
                Self::Unchecked("it lacks the rules of more addresses than a report can list")
            }
            (_, Some(report)) if report.uses_nat => Self::Works,
            (_, Some(_)) => Self::Unchecked("it does not use netfilter's NAT, or has never run"),
            _ if state.host_rules.off.is_some() => Self::Unchecked("the speaker has no host rules"),
            _ => Self::Unchecked("the speaker has not probed it yet, or has no TCP port to probe"),
        }
    }

    pub(in crate::ctl) fn level(&self) -> Level {
        match self {
            Self::RulesLost | Self::NoRules | Self::NoRule(..) => Level::Error,
            Self::Faulty(_) => Level::Warning,
            Self::Unchecked(_) => Level::Unknown,
            Self::Works => Level::Ok,
        }
    }
}

/// An interface on which requests arrive, and whose reverse-path filter drops those of clients
/// behind a router. The message continues the node's name.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, thiserror::Error)]
#[error(
    "{verb} the requests of routed clients on {interface}, since rp_filter is strict there and the \
     default route leaves by another interface; set {remedy}, or net.ipv4.conf.{interface}.rp_filter=2",
    verb = if *.state == ReversePath::Dropping { "drops" } else { "would drop" }
)]
pub(in crate::ctl) struct Filter<'a> {
    pub state: ReversePath,
    interface: &'a str,
    remedy: &'static str,
}

/// Those of the nodes that announce a Service, unless its replies are routed.
pub(in crate::ctl) fn filters<'a>(
    site: &'a Site,
    service: &Service,
) -> BTreeSet<(Filter<'a>, &'a str)> {
    let mut found = BTreeSet::new();
    let address = service.addresses.iter().find(|address| Family::of(**address) == Family::V4);
    let (Some(&address), Some(placed)) = (address, site.cluster.pool_of(&service.key)) else {
        return found;
    };
    let mut look = |node: &'a str,
                    remedy,
                    is_used: &dyn Fn(&Link) -> bool,
                    is_routed: &dyn Fn(&Link) -> bool| {
        let has_rules = site.daemons.speaker(node).is_ok_and(|it| it.host_rules.off.is_none());
        for link in site.daemons.layer2(node).into_iter().flat_map(|report| &report.interfaces) {
            if let Some(state) = link.reverse_path
                && is_used(link)
                && !(has_rules && is_routed(link))
            {
                found.insert((Filter { state, interface: &link.name, remedy }, node));
            }
        }
    };
    if let Some(claim) = site.layer2.get(&service.key) {
        let adverts = placed.config.l2_advertisements.iter();
        let gateways = adverts
            .filter(|it| it.applies(placed.pool, &service.labels))
            .flat_map(|it| &it.gateways);
        let is_used = |link: &Link| is_on_subnet(link, address) || Some(link.mac) == claim.mac;
        let is_routed =
            |link: &Link| gateways.clone().any(|&it| it.is_ipv4() && is_on_subnet(link, it));
        look(&claim.node, "gateways on the L2Advertisement", &is_used, &is_routed);
    }
    for report in site.bgp.get(&service.key).into_iter().flatten() {
        for peer in site.cluster.config().peers.iter().filter(|it| report.peers.contains(&it.name))
        {
            let node = site.cluster.nodes().get(&*report.node);
            let Some(ends) = node.and_then(|node| peer.ends_for(node)) else { continue };
            let is_used = |link: &Link| match &ends.endpoint {
                // The link of the default route takes packets from anywhere.
                PeerEndpoint::DefaultGateway(_) => false,
                PeerEndpoint::Address(router) => is_on_subnet(link, *router),
                PeerEndpoint::Interface(name) => link.name == *name,
            };
            look(&report.node, "routeReplies on the BGPPeer", &is_used, &|_| peer.routes_replies);
        }
    }
    found
}
