//! Judges the objects together: what the daemons would refuse, and what would do nothing.

use std::collections::BTreeSet;

use k8s_openapi::api::core::v1::Service;
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use lodestone_crds::config::Credential;
use lodestone_crds::ignored::{Ignored, REQUESTS};
use lodestone_crds::names::annotation;
use lodestone_crds::objects::NodeFacts;
use lodestone_crds::service::Classes;
use lodestone_crds::spelling::nearest;
use lodestone_crds::{Config, Kind, service};

use super::finding::{Findings, Place};
use super::intake::Intake;
use crate::ctl::output::some_of;
use crate::ctl::site::group;

pub(super) fn review(intake: &Intake, config: &Config, classes: &Classes, found: &mut Findings) {
    for verdict in config.faults() {
        let origin = intake.origins.get(&(verdict.kind, verdict.name.clone()));
        if let Some(fault) = &verdict.fault
            && !origin.is_some_and(|origin| origin.misshapen)
        {
            let place = intake.place(verdict.kind, &verdict.name);
            found.error(&place, &fault.field, fault.reason(), &fault.problem);
        }
    }
    for verdict in &config.verdicts {
        if let Some(fault) = &verdict.overridden {
            let place = intake.place(verdict.kind, &verdict.name);
            found.warn(&place, &fault.field, fault.reason(), &fault.problem);
        }
    }
    references(intake, config, found);
    pools(intake, config, found);
    peers(intake, config, found);
    for (place, service) in &intake.services {
        annotations(place, service, classes, found);
        ports(place, service, found);
        requests(place, service, config, found);
    }
}

/// A node that lacks a peer's value has no session with it, and the others are not affected.
pub(super) fn nodes(intake: &Intake, config: &Config, nodes: &[NodeFacts], found: &mut Findings) {
    for peer in &config.peers {
        let faults = nodes.iter().filter_map(|node| {
            let fault = peer.on(node)?.err()?;
            Some(((fault.field, fault.problem.to_string()), &node.name))
        });
        for ((field, problem), nodes) in group(faults) {
            let message = format!("on {}, {problem}", some_of(nodes));
            found.warn(&intake.place(Kind::BGPPeer, &peer.name), &field, "InvalidOnNode", message);
        }
    }
}

/// A name that nothing has is allowed, so that no order of applying matters, and covers nothing.
fn references(intake: &Intake, config: &Config, found: &mut Findings) {
    let mut check = |place: Place, field, kind, names: &BTreeSet<String>| {
        for name in names.iter().filter(|name| config.verdict(kind, name).is_none()) {
            found.warn(&place, field, "MissingReference", missing(config, kind, name));
        }
    };
    for advert in &config.l2_advertisements {
        let place = intake.place(Kind::L2Advertisement, &advert.name);
        check(place, "spec.ipAddressPools", Kind::IPAddressPool, &advert.pools.names);
    }
    for advert in &config.bgp_advertisements {
        let place = intake.place(Kind::BGPAdvertisement, &advert.name);
        check(place.clone(), "spec.ipAddressPools", Kind::IPAddressPool, &advert.pools.names);
        check(place, "spec.peers", Kind::BGPPeer, &advert.peers);
    }
}

fn missing(config: &Config, kind: Kind, name: &str) -> String {
    let known = config.verdicts.iter().filter(|verdict| verdict.kind == kind);
    match nearest(name, known.map(|verdict| verdict.name.as_str())) {
        Some(near) => format!("there is no {kind} {name:?}; did you mean {near}?"),
        None => format!("there is no {kind} {name:?}; create it, or correct the name"),
    }
}

fn pools(intake: &Intake, config: &Config, found: &mut Findings) {
    for pool in config.pools.iter().filter(|pool| pool.announced_by.is_none()) {
        if !config.l2_advertisements.iter().any(|advert| advert.covers(pool))
            && !config.bgp_advertisements.iter().any(|advert| advert.covers(pool))
        {
            let message = format!(
                "no advertisement covers it; add an L2Advertisement or a BGPAdvertisement, or \
                 annotate it with {} if something else announces it",
                annotation::ANNOUNCED_BY
            );
            found.warn(
                &intake.place(Kind::IPAddressPool, &pool.name),
                "",
                "NotAdvertised",
                message,
            );
        }
    }
}

fn peers(intake: &Intake, config: &Config, found: &mut Findings) {
    for peer in intake.objects.peers.iter().filter(|peer| peer.spec.disable_mp) {
        let place = intake.place(Kind::BGPPeer, peer.name());
        found.warn(&place, "spec.disableMP", "Deprecated", "has no effect; remove it");
    }
    for peer in &config.peers {
        let Some(Credential::Secret(name)) = &peer.credential else { continue };
        let Some(secret) = intake.secrets.get(name) else { continue };
        let has_password =
            ["data", "stringData"].iter().any(|part| secret.value[part].get("password").is_some());
        if secret.text("/type") != "kubernetes.io/basic-auth" || !has_password {
            let message = format!(
                "BGPPeer {} needs it to have the type kubernetes.io/basic-auth and the key password",
                peer.name
            );
            found.error(&secret.place, "type", "Invalid", message);
        }
    }
}

fn annotations(place: &Place, service: &Service, classes: &Classes, found: &mut Findings) {
    let field = |key: &str| format!("metadata.annotations[{key}]");
    for ignored in Ignored::of(service, classes) {
        let field = ignored.key().map_or("spec.externalIPs".into(), field);
        match ignored {
            Ignored::Misspelt { .. } => found.error(place, &field, "Invalid", ignored.problem()),
            _ => found.warn(place, &field, "Ignored", ignored.problem()),
        }
    }
    let is_read = |key: &&str| REQUESTS.iter().any(|(known, _)| known == key);
    for key in service::legacy_annotations(service).filter(is_read) {
        let current = key.replace(annotation::LEGACY_PREFIX, annotation::PREFIX);
        found.warn(
            place,
            &field(key),
            "Deprecated",
            format!("has the older prefix; use {current}"),
        );
    }
}

/// The API server takes a target port in quotes for a name, and refuses a name with no letter.
fn ports(place: &Place, service: &Service, found: &mut Findings) {
    for (index, port) in service.spec.iter().flat_map(|it| it.ports.iter().flatten()).enumerate() {
        if matches!(&port.target_port, Some(IntOrString::String(it)) if it.parse::<u16>().is_ok()) {
            let field = format!("spec.ports[{index}].targetPort");
            found.error(place, &field, "Invalid", "is a number in quotes; remove the quotes");
        }
    }
}

fn requests(place: &Place, service: &Service, config: &Config, found: &mut Findings) {
    if let Err(error) = service::external_addresses(service) {
        found.error(place, "", "Invalid", error);
    }
    if !service::is_load_balancer(service) {
        return;
    }
    let addresses = service::requested_addresses(service).unwrap_or_else(|error| {
        found.error(place, "", "Invalid", error);
        Vec::new()
    });
    // With no pool at all, the input is Services alone and says nothing about the pools.
    if config.pools.is_empty() {
        return;
    }
    for address in addresses.into_iter().filter(|address| config.pool_of(*address).is_none()) {
        let message =
            format!("asks for {address}, which is in no pool; add it to one, or ask for another");
        found.warn(place, "", "MissingReference", message);
    }
    if let Some(name) = service::requested_pool(service)
        .filter(|name| config.verdict(Kind::IPAddressPool, name).is_none())
    {
        let message = missing(config, Kind::IPAddressPool, name);
        found.warn(place, "annotation address-pool", "MissingReference", message);
    }
}
