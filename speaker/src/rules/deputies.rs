//! Which node takes an address's new connections if this one dies while a router still uses it.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use lodestone_crds::BgpAdvert;
use lodestone_mesh::NodeId;
use lodestone_runtime::hash;

use crate::cluster::{Cluster, NodeName};
use crate::eligibility::Coverage;

/// A deputy from among `able` for each address that node `own` may announce by BGP. Only `Local`
/// Services need one: for the others, a dead node's proxy rules are as good as any node's.
pub(super) fn choose(
    cluster: &Cluster,
    own: &str,
    able: &BTreeSet<NodeName>,
) -> BTreeMap<IpAddr, NodeId> {
    let nodes = cluster.nodes();
    let mut candidates = BTreeMap::<IpAddr, BTreeSet<&NodeName>>::new();
    for service in cluster.services().filter(|it| it.local && it.tcp_port.is_some()) {
        let Ok(coverage) = Coverage::<BgpAdvert>::of(cluster, service) else { continue };
        let may_announce =
            |name: &str| nodes.get(name).is_some_and(|it| coverage.on(name, it).is_ok());
        if !may_announce(own) {
            continue;
        }
        let hosts = cluster.endpoints(&service.key).ready();
        let hosts = BTreeSet::from_iter(hosts.filter(|it| able.contains(*it) && may_announce(it)));
        for &address in &service.addresses {
            // One node must serve all that share the address.
            let shared = candidates.entry(address).or_insert_with(|| hosts.clone());
            shared.retain(|name| hosts.contains(name));
        }
    }
    for address in cluster.services().filter(|it| it.has_affinity).flat_map(|it| &it.addresses) {
        candidates.remove(address);
    }
    // A change of the other candidates seldom changes the choice, and with it the tables.
    let chosen = candidates.into_iter().filter_map(|(address, names)| {
        let rank = |name: &&NodeName| (nodes[*name].cordoned, hash((address, own, name)));
        Some((address, NodeId::of(names.into_iter().min_by_key(rank)?)))
    });
    chosen.collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::cluster::Service;
    use crate::testing::{Object, add, bgp, cluster, key, l2, set_endpoints};

    /// Node `a`'s deputy for a Service with Pods on every node.
    fn deputy(advertisement: Object, able: &[&str], change: fn(&mut Cluster, Service)) -> String {
        let mut cluster = cluster(&[advertisement]);
        let service = add(&mut cluster, "web", &["192.0.2.1"], &["a", "b", "c"]);
        change(&mut cluster, service);
        cluster.commit();
        let chosen = choose(&cluster, "a", &able.iter().copied().map(Into::into).collect());
        let is_chosen = |name: &&str| chosen.values().any(|id| *id == NodeId::of(name));
        ["a", "b", "c"].into_iter().filter(is_chosen).collect()
    }

    fn everywhere() -> Object {
        bgp("all", json!({}))
    }

    #[test]
    fn a_deputy_can_take_packets_may_announce_and_has_ready_pods_of_every_sharer() {
        for node in ["b", "c"] {
            assert_eq!(deputy(everywhere(), &[node], |_, _| {}), node);
            let names = json!({"key": "name", "operator": "In", "values": ["a", node]});
            let some = bgp("some", json!({"nodeSelectors": [{"matchExpressions": [names]}]}));
            assert_eq!(deputy(some, &["b", "c"], |_, _| {}), node);
        }
        let ending = |cluster: &mut Cluster, _| set_endpoints(cluster, "web", &["a"], &["b"]);
        assert_eq!(deputy(everywhere(), &["b", "c"], ending), "");
        let sharing =
            |cluster: &mut Cluster, _| drop(add(cluster, "api", &["192.0.2.1"], &["a", "c"]));
        assert_eq!(deputy(everywhere(), &["b"], sharing), "");
        assert_eq!(deputy(everywhere(), &["b", "c"], sharing), "c");
    }

    #[test]
    fn only_a_local_service_that_this_node_routes_and_that_has_no_affinity_gets_one() {
        assert_eq!(deputy(l2("all", json!({})), &["b"], |_, _| {}), "");
        let changes: [fn(&mut Cluster, Service); 4] = [
            |cluster, it| cluster.set_service(key("web"), Some(Service { local: false, ..it })),
            |cluster, it| cluster.set_service(key("web"), Some(Service { tcp_port: None, ..it })),
            |cluster, it| {
                let sharer = Service { local: false, has_affinity: true, ..it };
                cluster.set_service(key("api"), Some(sharer));
            },
            |cluster, _| set_endpoints(cluster, "web", &["b"], &[]),
        ];
        assert_eq!(changes.map(|change| deputy(everywhere(), &["b"], change)), [""; 4]);
    }
}
