//! From the nodes that announce a Service to its Pods.

use k8s_openapi::api::core::v1 as core;
use lodestone_crds::names::label;
use lodestone_crds::reports::layer2::ReversePath;
use lodestone_speaker::cluster::Service;

use super::Chain;
use crate::ctl::output::{Level, some_of};
use crate::ctl::site::{Proxy, Site, filters, group};

pub(super) fn follow(site: &Site, object: &core::Service, service: &Service, chain: &mut Chain) {
    for (filter, nodes) in group(filters(site, service)) {
        let level = match filter.state {
            ReversePath::Dropping => Level::Error,
            ReversePath::Strict => Level::Warning,
        };
        chain.add(level, "return path", format_args!("The kernel of {} {filter}", some_of(nodes)));
    }
    let nodes = site.holder(&service.key).into_iter().chain(site.senders(&service.key));
    let nodes = std::collections::BTreeSet::from_iter(nodes);
    let judge = |node| match Proxy::of(site, node, |it| service.addresses.contains(it)) {
        Proxy::Works if service.tcp_port.is_none() => {
            Proxy::Unchecked("the Service has no TCP port")
        }
        Proxy::Works if service.labels.contains_key(label::OTHER_PROXY) => Proxy::Unchecked(
            "the label service.kubernetes.io/service-proxy-name tells kube-proxy to leave the \
             Service to another proxy",
        ),
        Proxy::Works if !service.is_open => {
            Proxy::Unchecked("the Service admits only some clients")
        }
        judged => judged,
    };
    for (proxy, nodes) in group(nodes.into_iter().map(|node| (judge(node), node))) {
        let text = format_args!("The service proxy of {} {proxy}", some_of(nodes));
        chain.add(proxy.level().min(site.assurance()), "proxy", text);
    }
    suggest(object, chain);
}

/// What lies beyond the cluster.
pub(super) fn suggest(service: &core::Service, chain: &mut Chain) {
    let ranges = some_of(lodestone_crds::service::source_ranges(service));
    if !ranges.is_empty() {
        chain.next.push(format!("loadBalancerSourceRanges admits only clients in {ranges}."));
    }
    chain.next.push("Ping shows only that a node is reached, not that the Service is.".into());
}
