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
    /// The addresses that the routers are about to take from the node, even if only its speaker has
    /// died. Of the others, a deputy takes only what a live Pod would not miss.
    pub whole: BTreeSet<IpAddr>,
}

impl Deputies {
    /// A deputy from among `able` for each address that node `own` announces by BGP. Only `Local`
    /// Services need one: for the others, a dead node's proxy rules are as good as any node's.
    pub(super) fn choose(cluster: &Cluster, own: &str, able: &BTreeSet<NodeName>) -> Self {
        let nodes = cluster.nodes();
        let Some(node) = nodes.get(own).filter(|_| !able.is_empty()) else {
            return Self::default();
        };
        let mut peers = cluster.config().peers.iter();
        let waits = peers.any(|it| it.graceful_restart.is_some() && it.on(node).is_some());
        // The addresses that stay on the node until its speaker is back.
        let mut staying = BTreeSet::<IpAddr>::new();
        let mut candidates = BTreeMap::<IpAddr, BTreeSet<&NodeName>>::new();
        for service in cluster.services().filter(|it| it.local) {
            let endpoints = cluster.endpoints(&service.key);
            if !endpoints.on(own) {
                continue;
            }
            let [by_layer2, true] = protocols(cluster, service, own) else { continue };
            staying.extend(service.addresses.iter().filter(|_| waits || by_layer2));
            let routes = |name: &str| protocols(cluster, service, name)[1];
            let hosts = endpoints.ready().filter(|it| able.contains(*it) && routes(it));
            let hosts = BTreeSet::from_iter(hosts);
            for &address in &service.addresses {
                // One node must serve all that share the address.
                let shared = candidates.entry(address).or_insert_with(|| hosts.clone());
                shared.retain(|it| hosts.contains(it) && endpoints.ready_for(address, it) > 0);
            }
        }
        if !staying.is_empty() {
            let sticky =
                cluster.services().filter(|it| it.has_affinity).flat_map(|it| &it.addresses);
            // Of several gateways on a link, a deputy cannot tell which a connection came by.
            let wishes = replies::wishes(cluster, own);
            let missed = sticky.chain(wishes.iter().flat_map(|wish| &wish.addresses));
            missed.filter(|it| staying.contains(it)).for_each(|it| drop(candidates.remove(it)));
        }
        // A change of the other candidates seldom changes the choice, and with it the tables.
        let of = BTreeMap::from_iter(candidates.into_iter().filter_map(|(address, names)| {
            let rank = |name: &&NodeName| (nodes[*name].cordoned, hash((address, own, name)));
            Some((address, NodeId::of(names.into_iter().min_by_key(rank)?)))
        }));
        Self { whole: of.keys().copied().filter(|it| !staying.contains(it)).collect(), of }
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
    fn an_address_that_layer_2_keeps_on_the_node_is_not_taken_whole() {
        let [advertisement, peer] = routed();
        let all = [advertisement, peer, l2("all", json!({}))];
        let counts = [&all[..2], &all].map(|objects| {
            let mut cluster = cluster(objects);
            add(&mut cluster, "web", &["192.0.2.1"], &["a", "b"]);
            cluster.commit();
            let Deputies { of, whole } = Deputies::choose(&cluster, "a", &["b".into()].into());
            (of.len(), whole.len())
        });
        assert_eq!(counts, [(1, 1), (1, 0)]);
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
