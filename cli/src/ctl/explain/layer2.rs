//! Which nodes may answer ARP and NDP, and which does.

use std::net::IpAddr;

use lodestone_crds::reports::layer2::{Announcement, Link};
use lodestone_speaker::cluster::Service;
use lodestone_speaker::layer2::{self, Assessment, Stranded};

use super::Chain;
use crate::ctl::output::{Level, count, some_of};
use crate::ctl::site::{Absence, Site, deafness, is_on_subnet};

pub(super) fn follow(site: &Site, service: &Service, chain: &mut Chain) {
    let assessment = match layer2::assess(&site.cluster, service) {
        Ok(assessment) => assessment,
        Err(silence) => {
            chain.fail(LINK, format_args!("No node announces it: {silence}"));
            return;
        }
    };
    let able = nodes(site, service, &assessment, chain);
    if able.is_empty() {
        return;
    }
    match site.layer2.get(&service.key) {
        None => {
            chain.fail(
                LINK,
                "No speaker reports that it announces it; if that lasts, read the speakers' logs",
            );
        }
        Some(claim) => match able.iter().find(|(node, _)| *node == claim.node) {
            Some((_, links)) => announcer(site, service, claim, links, chain),
            None => {
                let node = &claim.node;
                let why = match site.daemons.speaker(node) {
                    Err(absence) => format!("its speaker {absence}"),
                    Ok(_) => "it may not now; if no other node takes over, read the speakers' logs"
                        .into(),
                };
                chain.fail(LINK, format_args!("{node} announced it last, and {why}"));
            }
        },
    }
}

/// Judges every node, and returns those that are able to announce, with their interfaces.
fn nodes<'a>(
    site: &'a Site,
    service: &Service,
    assessment: &Assessment<'a>,
    chain: &mut Chain,
) -> Vec<(&'a str, Vec<&'a Link>)> {
    let (mut said, mut able, mut any_speaker) = (Vec::new(), Vec::new(), false);
    let mut absent = None;
    for (node, terms) in assessment.nodes() {
        let terms = &match terms {
            Ok(terms) => terms,
            Err(gap) => {
                said.push((gap.to_string(), &**node));
                continue;
            }
        };
        let usable = |report| layer2::usable_links(report, terms, &service.addresses);
        let links = site.daemons.layer2(node).map(usable).unwrap_or_default();
        let speaker = site.daemons.speaker(node);
        any_speaker |= speaker.is_ok();
        let text = match speaker {
            Err(absence) => {
                absent = absent.or(Some((node, absence)).filter(|_| *absence != Absence::NoPod));
                format!("the speaker {absence}")
            }
            Ok(_) if links.is_empty() => match some_of(site.interfaces(node)) {
                none if none.is_empty() => "has no usable interface".into(),
                others => format!("can only answer on {others}"),
            },
            Ok(_) => {
                able.push((&**node, links));
                "can announce".into()
            }
        };
        said.push((text, node));
    }
    let step = if able.is_empty() {
        let silence = assessment.silence(if any_speaker {
            Stranded::NoInterface
        } else {
            Stranded::NoSpeaker
        });
        let why = match absent.filter(|_| !any_speaker) {
            Some((node, absence)) => format!("the speaker of {node} {absence}"),
            None => silence.to_string(),
        };
        chain.fail("nodes", format_args!("No node announces it: {why}"))
    } else {
        let total = count(site.cluster.nodes().len(), "node");
        let level = if absent.is_some() { Level::Warning } else { site.assurance() };
        chain.add(level, "nodes", format_args!("{} of {total} can announce it", able.len()))
    };
    step.nodes(said);
    able
}

fn announcer(
    site: &Site,
    service: &Service,
    claim: &Announcement,
    links: &[&Link],
    chain: &mut Chain,
) {
    let (Announcement { node, mac, .. }, cause) = (claim, claim.why());
    let with = mac.map(|mac| format!(", with MAC {mac}")).unwrap_or_default();
    let from = claim
        .previous_node
        .as_ref()
        .map(|previous| format!(" from {previous}"))
        .unwrap_or_default();
    let when = claim.since.map(|time| format!(" at {time}")).unwrap_or_default();
    chain
        .add(site.assurance(), LINK, format_args!("{node} answers{with}"))
        .details([format!("Last move: to {node}{from}{when} ({cause})")]);
    for deafness in deafness(site).into_iter().filter(|it| it.nodes.contains(&node.as_str())) {
        chain.warn("heartbeats", deafness.message);
    }
    for &address in &service.addresses {
        let on_subnet = links.iter().find(|link| is_on_subnet(link, address));
        if on_subnet.is_none() {
            chain.warn(
                LINK,
                format_args!(
                    "{address} is on no subnet of {node} ({}), so nobody will ask for it unless \
                     the router has an on-link route; use addresses of the LAN, or BGP",
                    some_of(links.iter().flat_map(|link| &link.subnets))
                ),
            );
        }
        let Some(Link { name, mac, .. }) = on_subnet.or(links.first()) else { continue };
        let (ask, watch) = match address {
            IpAddr::V4(_) => (format!("arping -c 3 -I INTERFACE {address}"), "arp"),
            IpAddr::V6(_) => (format!("ndisc6 -m {address} INTERFACE"), "icmp6"),
        };
        chain.next.push(format!("From another host on the LAN, expect only {mac}: {ask}"));
        chain.next.push(format!(
            "On {node}, watch it arrive: tcpdump -eni {name} {watch} or host {address}"
        ));
    }
}

const LINK: &str = "layer 2";
