//! Which node takes an address's traffic if this one dies while a router still uses it.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use lodestone_host::nftables::Family;
use lodestone_mesh::NodeId;
use lodestone_runtime::hash;

use super::replies;
use crate::cluster::{Cluster, NodeName};
use crate::eligibility::protocols;

#[derive(Default, PartialEq)]
pub(super) struct Deputies {
    pub of: BTreeMap<IpAddr, NodeId>,
    /// They take UDP and SCTP from its Pods, as the routers are about to. Not so if a router waits
    /// for the next speaker: then they take only what a live Pod would not miss.
    pub take_all: bool,
}

impl Deputies {
    /// A deputy from among `able` for each address that node `own` announces by BGP. Only `Local`
    /// Services need one: for the others, a dead node's proxy rules are as good as any node's.
    pub(super) fn choose(cluster: &Cluster, own: &str, able: &BTreeSet<NodeName>) -> Self {
        let nodes = cluster.nodes();
        let Some(node) = nodes.get(own).filter(|_| !able.is_empty()) else {
            return Self::default();
        };
        let mut candidates = BTreeMap::<IpAddr, BTreeSet<&NodeName>>::new();
        for service in cluster.services().filter(|it| it.local) {
            let endpoints = cluster.endpoints(&service.key);
            let routes = |name: &str| protocols(cluster, service, name)[1];
            if !endpoints.on(own) || !routes(own) {
                continue;
            }
            let hosts = endpoints.ready().filter(|it| able.contains(*it) && routes(it));
            let hosts = BTreeSet::from_iter(hosts);
            for &address in &service.addresses {
                // One node must serve all that share the address.
                let shared = candidates.entry(address).or_insert_with(|| hosts.clone());
                shared.retain(|it| hosts.contains(it) && endpoints.ready_for(address, it) > 0);
            }
        }
        let mut peers = cluster.config().peers.iter();
        let waits = peers.any(|it| it.graceful_restart.is_some() && it.on(node).is_some());
        if waits {
            let sticky = cluster.services().filter(|it| it.has_affinity);
            // Of several gateways on a link, a deputy cannot tell which a connection came by.
            let wishes = replies::wishes(cluster, own);
            let with_gateway = wishes.iter().flat_map(|wish| &wish.addresses);
            for address in sticky.flat_map(|it| &it.addresses).chain(with_gateway) {
                candidates.remove(address);
            }
        }
        // A change of the other candidates seldom changes the choice, and with it the tables.
        let of = BTreeMap::from_iter(candidates.into_iter().filter_map(|(address, names)| {
            let rank = |name: &&NodeName| (nodes[*name].cordoned, hash((address, own, name)));
            Some((address, NodeId::of(names.into_iter().min_by_key(rank)?)))
        }));
        Self { take_all: !waits && !of.is_empty(), of }
    }

    pub(super) fn are_in(&self, family: Family) -> bool {
        self.of.keys().any(|&address| Family::of(address) == family)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::cluster::Service;
    use crate::testing::{Object, add, bgp, cluster, key, l2, peer, set_endpoints};

    /// Node `a`'s deputy for a Service with IPv4 Pods on every node.
    fn deputy(objects: [Object; 2], able: &[&str], change: fn(&mut Cluster, Service)) -> String {
        let mut cluster = cluster(&objects);
        let service = add(&mut cluster, "web", &["192.0.2.1", "2001:db8::1"], &["a", "b", "c"]);
        change(&mut cluster, service);
        cluster.commit();
        let able = able.iter().copied().map(Into::into).collect();
        let chosen = Deputies::choose(&cluster, "a", &able).of;
        assert!(chosen.keys().all(IpAddr::is_ipv4));
        let is_chosen = |name: &&str| chosen.values().any(|id| *id == NodeId::of(name));
        ["a", "b", "c"].into_iter().filter(is_chosen).collect()
    }

    fn routed() -> [Object; 2] {
        [bgp("all", json!({})), peer("tor", "198.18.0.254")]
    }

    /// The same, with a field set on one of the two.
    fn routed_with(position: usize, field: &str, value: Value) -> [Object; 2] {
        let mut objects = routed();
        objects[position].2[field] = value;
        objects
    }

    #[test]
    fn a_deputy_can_take_packets_announces_too_and_has_ready_pods_of_every_sharer() {
        for (node, position) in [("b", 0), ("c", 0), ("b", 1), ("c", 1)] {
            assert_eq!(deputy(routed(), &[node], |_, _| {}), node);
            let names = json!({"key": "name", "operator": "In", "values": ["a", node]});
            let some =
                routed_with(position, "nodeSelectors", json!([{"matchExpressions": [names]}]));
            assert_eq!(deputy(some, &["b", "c"], |_, _| {}), node);
        }
        let ending = |cluster: &mut Cluster, _| set_endpoints(cluster, "web", &["a"], &["b"]);
        assert_eq!(deputy(routed(), &["b", "c"], ending), "");
        let sharing =
            |cluster: &mut Cluster, _| drop(add(cluster, "api", &["192.0.2.1"], &["a", "c"]));
        assert_eq!(deputy(routed(), &["b"], sharing), "");
        assert_eq!(deputy(routed(), &["b", "c"], sharing), "c");
    }

    #[test]
    fn only_a_local_service_that_this_node_routes_gets_one() {
        let [_, peer] = routed();
        assert_eq!(deputy([l2("all", json!({})), peer], &["b"], |_, _| {}), "");
        assert_eq!(deputy(routed_with(1, "routeReplies", json!(true)), &["b"], |_, _| {}), "b");
        let changes: [fn(&mut Cluster, Service); 3] = [
            |cluster, it| cluster.set_service(key("web"), Some(Service { local: false, ..it })),
            |cluster, _| set_endpoints(cluster, "web", &["b"], &[]),
            |cluster, it| cluster.set_service(key("web"), Some(Service { tcp_port: None, ..it })),
        ];
        assert_eq!(changes.map(|change| deputy(routed(), &["b"], change)), ["", "", "b"]);
    }

    #[test]
    fn affinity_and_gateways_are_kept_where_a_router_of_this_node_waits_for_the_next_speaker() {
        let sticky = |cluster: &mut Cluster, it| {
            let sharer = Service { local: false, has_affinity: true, ..it };
            cluster.set_service(key("api"), Some(sharer));
        };
        assert_eq!(deputy(routed(), &["b"], sticky), "b");
        let waiting = routed_with(1, "enableGracefulRestart", json!(true));
        assert_eq!(deputy(waiting.clone(), &["b"], sticky), "");
        assert_eq!(deputy(waiting.clone(), &["b"], |_, _| {}), "b");
        let mut gateway = waiting;
        gateway[1].2["routeReplies"] = json!(true);
        assert_eq!(deputy(gateway, &["b"], |_, _| {}), "");
    }
}
