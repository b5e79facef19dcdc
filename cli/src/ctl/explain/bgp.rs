//! Which nodes send routes, and whether their sessions are up.

use std::collections::{BTreeMap, BTreeSet};

use lodestone_crds::reports::bgp::Session;
use lodestone_crds::{Family, Kind};
use lodestone_speaker::cluster::Service;
use lodestone_speaker::routing::{self, Route};

use super::{Chain, not_in_effect};
use crate::ctl::output::{Level, count, some_of};
use crate::ctl::site::{Absence, Site};

pub(super) fn follow(site: &Site, service: &Service, chain: &mut Chain) {
    let senders = nodes(site, service, chain);
    if senders.is_empty() {
        return;
    }
    let is_routed = |address| senders.values().flatten().any(|it| it.prefix.contains(address));
    let unrouted = service.addresses.iter().find(|address| !is_routed(*address));
    if let Some(address) = unrouted.filter(|_| site.holder(&service.key).is_none()) {
        let family = Family::of(*address);
        let text = format_args!(
            "No node sends a route for {address}; add a BGPPeer of {family}, or set \
             dualStackAddressFamily on one"
        );
        chain.fail("routes", text);
    }
    sessions(site, &senders, chain);
}

/// Judges every node, and returns the routes of those that send some.
fn nodes<'a>(
    site: &'a Site,
    service: &'a Service,
    chain: &mut Chain,
) -> BTreeMap<&'a str, Vec<Route<'a>>> {
    let (mut senders, mut said, mut absent) = (BTreeMap::new(), Vec::new(), None);
    let assessment = match routing::assess(&site.cluster, service) {
        Ok(assessment) => assessment,
        Err(gap) => {
            chain.fail("routes", format_args!("No node sends a route: {gap}"));
            return senders;
        }
    };
    let (mut held_back, mut overridden, mut level) = (Vec::new(), Vec::new(), site.assurance());
    for (node, facts) in site.cluster.nodes() {
        let text = match (assessment.routes(node, facts), site.daemons.speaker(node)) {
            (Err(withheld), _) => withheld.to_string(),
            (Ok(_), Err(absence)) => {
                if *absence != Absence::NoPod {
                    level = Level::Warning;
                }
                absent.insert(format!("the speaker {absence}")).clone()
            }
            (Ok(routes), Ok(_)) => {
                let prefixes: BTreeSet<_> = routes.iter().map(|route| route.prefix).collect();
                let peers: BTreeSet<_> = routes.iter().map(|route| route.peer).collect();
                senders.insert(&**node, routes);
                let reasons = assessment.held_back(node, facts).into_iter();
                held_back.extend(reasons.map(|why| (why.to_string(), &**node)));
                let losers = assessment.overridden(node, facts).into_iter();
                overridden.extend(losers.map(|(name, it)| (format!("{name}: {it}"), &**node)));
                format!("has {} for {}", some_of(prefixes), some_of(peers))
            }
        };
        said.push((text, &**node));
    }
    let step = if senders.is_empty() {
        let why = absent.or_else(|| Some(assessment.silence()?.to_string()));
        let step = chain.fail(
            "routes",
            format_args!("No node sends a route: {}", why.as_deref().unwrap_or("there is no Node")),
        );
        step.details(not_in_effect(site, &[Kind::BGPPeer]))
    } else {
        let total = count(site.cluster.nodes().len(), "node");
        chain.add(level, "routes", format_args!("{} of {total} can send a route", senders.len()))
    };
    step.nodes(said);
    if !held_back.is_empty() {
        chain.warn("routes", "Some routes are withheld for a shared address").nodes(held_back);
    }
    if !overridden.is_empty() {
        chain
            .warn("routes", "BGPAdvertisements disagree, and the higher value wins")
            .nodes(overridden);
    }
    senders
}

fn sessions(site: &Site, senders: &BTreeMap<&str, Vec<Route>>, chain: &mut Chain) {
    let (mut said, mut up, mut first_trouble, mut first_warning) = (Vec::new(), 0, None, None);
    for (&node, routes) in senders {
        let peers = BTreeSet::from_iter(routes.iter().map(|route| route.peer));
        for session in peers.into_iter().flat_map(|peer| reports(site, node, peer)) {
            let (peer, name) = (session.peer.as_str(), session.name());
            let trouble = session.trouble().map(String::from);
            up += usize::from(session.is_established());
            let warnings = &session.warnings;
            let mut families =
                routes.iter().filter(|it| it.peer == peer).map(|it| Family::of(it.prefix.addr()));
            let unsent = families.find(|family| session.missing_families.contains(family));
            let trouble = trouble.or(unsent.map(|family| format!("it carries no {family} routes")));
            let note = |note: &String| format!("; {node} to {name}: {note}");
            first_warning = first_warning.or(warnings.first().map(note));
            let mut text =
                format!("{name} is {}", if session.is_established() { "up" } else { "down" });
            text.extend(session.bfd.map(|state| format!(", BFD {state}")));
            text.extend(trouble.iter().chain(warnings).map(|note| format!(": {note}")));
            first_trouble = first_trouble.or(trouble.as_ref().map(note));
            said.push((text, node));
        }
    }
    let level = match (&first_trouble, &first_warning) {
        (Some(_), _) => Level::Error,
        (None, Some(_)) => Level::Warning,
        (None, None) => site.assurance(),
    };
    let summary = format!(
        "{up} of {} up{}",
        count(said.len(), "session"),
        first_trouble.or(first_warning).unwrap_or_default()
    );
    chain.add(level, "sessions", summary).nodes(said);

    let prefixes: BTreeSet<_> = senders.values().flatten().map(|route| route.prefix).collect();
    chain.next.push(format!(
        "On the router, look for {} and check its import policy: FRR and others drop eBGP routes if there is none.",
        some_of(&prefixes)
    ));
    let filter: Vec<_> = prefixes.iter().map(|prefix| format!("net {prefix}")).collect();
    chain.next.push(format!(
        "On {}, watch it arrive: tcpdump -ni any {}",
        some_of(senders.keys()),
        filter.join(" or ")
    ));
}

/// A node's sessions with a peer: at least one.
fn reports(site: &Site, node: &str, peer: &str) -> Vec<Session> {
    let sessions = site.daemons.sessions(node).iter();
    let mut found = Vec::from_iter(sessions.filter(|session| session.peer == peer).cloned());
    if found.is_empty() {
        let fault = Some("the speaker has not reported it".into());
        found.push(Session { peer: peer.into(), fault, ..Session::default() });
    }
    found
}
