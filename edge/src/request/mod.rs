//! What one Service asks of the edge, and whether the mode can carry it.

use std::collections::{BTreeMap, HashSet};
use std::net::IpAddr;

use ipnet::IpNet;
use k8s_openapi::api::core::v1::{self as core, ServicePort, ServiceSpec};
use lodestone_crds::Family;
use lodestone_crds::names::annotation::EXTERNAL_ADDRESS;
use lodestone_crds::names::annotation::{EDGE_OPTION_PREFIX, PROXY_PROTOCOL, SOURCE_RANGES};
use lodestone_crds::service::{external_addresses, requested_addresses};

use crate::refusal::Refusal;
use crate::service::{
    HealthCheck, Listener, Protocol, ProxyProtocol, Service, Socket, is_plain_word,
};
use crate::settings::{Mode, Settings};

/// Whether this edge is to serve `object`.
pub(crate) fn is_managed(object: &core::Service, settings: &Settings) -> bool {
    let Some(spec) = &object.spec else { return false };
    match spec.type_.as_deref() {
        Some("LoadBalancer") => spec.load_balancer_class.as_deref() == settings.class(),
        _ => settings.node_ports && is_annotated_node_port(object),
    }
}

pub(crate) fn is_annotated_node_port(object: &core::Service) -> bool {
    object.spec.as_ref().is_some_and(|spec| spec.type_.as_deref() == Some("NodePort"))
        && annotation(object, EXTERNAL_ADDRESS).is_some()
}

/// The addresses that a managed Service asks for, unless an allocator has `granted` it some.
pub(crate) fn addresses(
    object: &core::Service,
    granted: &[IpAddr],
) -> Result<Vec<IpAddr>, Refusal> {
    let mut addresses = match granted {
        [] if is_annotated_node_port(object) => external_addresses(object)?,
        [] => requested_addresses(object)?,
        granted => granted.to_vec(),
    };
    addresses.sort();
    // A listener's name tells addresses apart by their family only.
    addresses.dedup_by_key(|address| Family::of(*address));
    Ok(addresses)
}

/// Whether the Service lists the port of `socket`, even if that cannot be carried.
pub(crate) fn has_port(object: &core::Service, socket: Socket) -> bool {
    let mut ports = object.spec.iter().flat_map(|spec| spec.ports.iter().flatten());
    ports.any(|it| it.port == i32::from(socket.address.port()) && protocol(it) == socket.protocol)
}

/// As much of a managed Service as `mode` can carry on `addresses`. A port that it cannot carry is
/// left out, and an annotation that it cannot use keeps its value from `last`, the form that is
/// being served. Both add to `refusals`.
pub(crate) fn read(
    object: &core::Service,
    addresses: &[IpAddr],
    last: Option<&Service>,
    mode: Mode,
    refusals: &mut Vec<Refusal>,
) -> Result<Service, Refusal> {
    let spec = object.spec.as_ref().ok_or(Refusal::NoAddress)?;
    let mut service = Service {
        namespace: word("metadata.namespace", object.metadata.namespace.as_deref())?,
        name: word("metadata.name", object.metadata.name.as_deref())?,
        options: or_last(options(object), last.map(|it| it.options.clone()), refusals)?,
        sticky: spec.session_affinity.as_deref() == Some("ClientIP"),
        proxy_protocol: or_last(
            proxy_protocol(object, mode),
            last.map(|it| it.proxy_protocol),
            refusals,
        )?,
        listeners: Vec::new(),
    };
    let ranges = source_ranges(object, spec, refusals);
    let ports = ports(spec, last, refusals);

    for &address in addresses {
        let family = Family::of(address);
        let mut source_ranges = ranges.clone().unwrap_or_default();
        source_ranges.retain(|range| Family::of(range.addr()) == family);
        if source_ranges.is_empty() && ranges.is_some() {
            continue;
        }
        for &Port { name: ref port_name, protocol, port, node_port } in &ports {
            let Service { namespace, name, .. } = &service;
            let listener = health_check(spec, &ports, protocol, node_port).map(|check| Listener {
                // No Kubernetes name has an underscore, so these cannot collide.
                name: format!("{namespace}_{name}_{family}_{protocol}_{port}").to_lowercase(),
                address,
                family,
                port,
                port_name: port_name.clone(),
                protocol,
                source_ranges: source_ranges.clone(),
                node_family: node_family(spec, family),
                node_port,
                health_check: check,
            });
            match listener.map(|listener| (beyond(mode, &service, &listener), listener)) {
                Ok((None, listener)) => service.listeners.push(listener),
                Ok((Some((feature, instead)), _)) => {
                    refusals.push(Refusal::Unsupported { mode: mode.name(), feature, instead });
                }
                Err(refusal) => refusals.push(refusal),
            }
        }
    }
    if service.listeners.is_empty() { Err(Refusal::NoClients) } else { Ok(service) }
}

/// With no last value there is no safe guess: one could serve plain text in place of TLS.
fn or_last<T>(
    read: Result<T, Refusal>,
    last: Option<T>,
    refusals: &mut Vec<Refusal>,
) -> Result<T, Refusal> {
    read.or_else(|refusal| {
        refusals.push(refusal.clone());
        last.ok_or(refusal)
    })
}

/// A feature of `listener` that `mode` cannot carry, and what can.
fn beyond(
    mode: Mode,
    service: &Service,
    listener: &Listener,
) -> Option<(&'static str, &'static str)> {
    let proxied = service.proxy_protocol.is_some();
    let restricted = !listener.source_ranges.is_empty();
    Some(match (mode, listener.protocol) {
        (Mode::Haproxy, Protocol::Udp) => ("UDP", "envoy or keepalived mode"),
        (Mode::Haproxy | Mode::Envoy, Protocol::Sctp) => ("SCTP", "keepalived mode"),
        (Mode::Envoy, Protocol::Udp) if proxied => ("the PROXY protocol over UDP", "TCP"),
        (Mode::Envoy, Protocol::Udp) if restricted => ("source ranges over UDP", "TCP"),
        (Mode::Keepalived, _) if restricted => ("source ranges", PROXIES),
        (Mode::Keepalived, _) if listener.family != listener.node_family => {
            ("an address of a family that the Service has no ClusterIP of", PROXIES)
        }
        _ => return None,
    })
}

/// `None` admits all. An entry that cannot be read admits nobody. The rest are merged, because
/// Envoy refuses a range that is listed twice.
fn source_ranges(
    object: &core::Service,
    spec: &ServiceSpec,
    refusals: &mut Vec<Refusal>,
) -> Option<Vec<IpNet>> {
    let listed = spec.load_balancer_source_ranges.as_deref().unwrap_or_default();
    let (field, entries): (_, Vec<&str>) = match annotation(object, SOURCE_RANGES) {
        Some(text) if listed.is_empty() && !text.trim().is_empty() => {
            (SOURCE_RANGES, text.split(',').collect())
        }
        _ if listed.is_empty() => return None,
        _ => ("spec.loadBalancerSourceRanges", listed.iter().map(String::as_str).collect()),
    };
    let parse = |entry: &str| {
        let refusal = || Refusal::malformed(field, entry, "use a CIDR such as 192.0.2.0/24");
        entry.trim().parse().as_ref().map(IpNet::trunc).map_err(|_| refusals.push(refusal())).ok()
    };
    Some(IpNet::aggregate(&entries.into_iter().filter_map(parse).collect()))
}

struct Port {
    name: String,
    protocol: Protocol,
    port: u16,
    node_port: u16,
}

fn ports(spec: &ServiceSpec, last: Option<&Service>, refusals: &mut Vec<Refusal>) -> Vec<Port> {
    let mut listed: Vec<_> = spec.ports.iter().flatten().collect();
    if listed.len() > MAX_PORTS {
        refusals.push(Refusal::TooManyPorts(MAX_PORTS));
        let served = last.iter().flat_map(|last| &last.listeners);
        let served: HashSet<_> = served.map(|it| (it.port.into(), it.protocol)).collect();
        listed.retain(|entry| served.contains(&(entry.port, protocol(entry))));
    }
    let read = |entry: &ServicePort| {
        let port = port_number(Some(entry.port)).ok_or_else(|| {
            Refusal::malformed("spec.ports", &entry.port.to_string(), "use 1 to 65535")
        })?;
        Ok(Port {
            name: match entry.name.as_deref() {
                None | Some("") => String::new(),
                name => word("spec.ports", name)?,
            },
            protocol: protocol(entry),
            port,
            node_port: port_number(entry.node_port).ok_or(Refusal::NoNodePort(port))?,
        })
    };
    listed
        .into_iter()
        .filter_map(|entry| read(entry).map_err(|it| refusals.push(it)).ok())
        .collect()
}

fn protocol(entry: &ServicePort) -> Protocol {
    match entry.protocol.as_deref() {
        Some("UDP") => Protocol::Udp,
        Some("SCTP") => Protocol::Sctp,
        _ => Protocol::Tcp,
    }
}

fn port_number(number: Option<i32>) -> Option<u16> {
    number?.try_into().ok().filter(|&port| port != 0)
}

/// Node ports are open only in the families of the ClusterIPs. The listener's own is preferred.
fn node_family(spec: &ServiceSpec, own: Family) -> Family {
    match spec.ip_families.as_deref() {
        Some([only]) if only == "IPv6" => Family::V6,
        Some([_]) => Family::V4,
        _ => own,
    }
}

fn health_check(
    spec: &ServiceSpec,
    ports: &[Port],
    protocol: Protocol,
    node_port: u16,
) -> Result<Option<HealthCheck>, Refusal> {
    if let Some(port) = port_number(spec.health_check_node_port) {
        return Ok(Some(HealthCheck { port, http: true, indirect: false }));
    }
    // Only TCP shows whether something listens, so another protocol borrows a TCP port.
    let tcp = match protocol {
        Protocol::Tcp => Some(node_port),
        _ => ports.iter().find(|port| port.protocol == Protocol::Tcp).map(|port| port.node_port),
    };
    let is_local = spec.external_traffic_policy.as_deref() == Some("Local");
    match tcp {
        None if is_local => Err(Refusal::NoHealthCheck),
        tcp => Ok(tcp.map(|port| HealthCheck { port, http: false, indirect: !is_local })),
    }
}

fn proxy_protocol(object: &core::Service, mode: Mode) -> Result<Option<ProxyProtocol>, Refusal> {
    let text = annotation(object, PROXY_PROTOCOL).unwrap_or_default();
    match text.trim().to_ascii_lowercase().as_str() {
        "" => Ok(None),
        "v1" | "v2" if mode == Mode::Keepalived => Err(Refusal::Unsupported {
            mode: mode.name(),
            feature: "the PROXY protocol",
            instead: PROXIES,
        }),
        "v1" => Ok(Some(ProxyProtocol::V1)),
        "v2" => Ok(Some(ProxyProtocol::V2)),
        _ => Err(Refusal::malformed(PROXY_PROTOCOL, text, "use v1 or v2")),
    }
}

fn options(object: &core::Service) -> Result<BTreeMap<String, String>, Refusal> {
    let annotations = object.metadata.annotations.iter().flatten();
    annotations
        .filter_map(|(key, value)| Some((key, key.strip_prefix(EDGE_OPTION_PREFIX)?, value)))
        .map(|(key, name, value)| Ok((word(key, Some(name))?, word(key, Some(value.trim()))?)))
        .collect()
}

fn word(field: &str, text: Option<&str>) -> Result<String, Refusal> {
    let text = text.unwrap_or_default();
    let rule = "use at most 253 letters, digits and `._-`, starting with a letter or digit";
    is_plain_word(text)
        .then(|| text.to_owned())
        .ok_or_else(|| Refusal::malformed(field, text, rule))
}

fn annotation<'a>(object: &'a core::Service, key: &str) -> Option<&'a str> {
    object.metadata.annotations.as_ref()?.get(key).map(String::as_str)
}

const PROXIES: &str = "haproxy or envoy mode";
/// Bounds what one Service adds to the programs' files and to its condition's message.
const MAX_PORTS: usize = 500;

#[cfg(test)]
mod tests;
