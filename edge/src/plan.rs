//! Which Services to serve. Pure, and drawn only from the API, so that all edge hosts agree.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::net::IpAddr;

use lodestone_crds::{Family, Key};
use serde::{Deserialize, Serialize};

use crate::cluster::{Cluster, Entry};
use crate::nodes::{Backend, backends};
use crate::refusal::Refusal;
use crate::service::{Service, Socket};

/// Everything from the cluster that goes into the programs' files.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
pub(crate) struct Snapshot {
    /// By `namespace/name`.
    pub(crate) services: BTreeMap<String, Service>,
    pub(crate) nodes: BTreeMap<Family, Vec<Backend>>,
}

impl Snapshot {
    pub(crate) fn addresses(&self) -> BTreeSet<IpAddr> {
        self.services.values().flat_map(Service::addresses).collect()
    }

    pub(crate) fn sockets(&self) -> impl Iterator<Item = Socket> {
        self.services.values().flat_map(Service::sockets)
    }
}

/// Each managed Service is either wanted or refused.
#[derive(Debug)]
pub(crate) struct Plan {
    pub(crate) wanted: Snapshot,
    pub(crate) refused: BTreeMap<String, Refusal>,
}

impl Plan {
    pub(crate) fn new(cluster: &Cluster) -> Self {
        let mut wanted = Snapshot { services: BTreeMap::new(), nodes: backends(&cluster.nodes) };
        let mut refused = BTreeMap::new();
        let mut holders = Holders::new(cluster);

        let mut queue: Vec<_> = (cluster.services.iter())
            .filter_map(|(key, entry)| Some((key, entry, entry.request.as_ref()?)))
            .collect();
        queue.sort_by_key(|&(key, entry, _)| (&entry.created, key));
        // A port stays with the Service that it is served for, however either of two is edited.
        for &(key, entry, request) in &queue {
            let (Ok(service), Some(reported)) = (request, &entry.reported) else { continue };
            for socket in reported.served_of(service) {
                holders.sockets.entry(socket).or_insert(key);
            }
        }

        for (key, entry, request) in queue {
            let verdict = request.clone().and_then(|service| {
                let mut families = service.listeners.iter().map(|listener| listener.node_family);
                if let Some(family) = families.find(|family| wanted.nodes[family].is_empty()) {
                    return Err(Refusal::NoNodes(family));
                }
                holders.take(key, entry, &service).map(|()| service)
            });
            match verdict {
                Ok(service) => {
                    wanted.services.insert(key.to_string(), service);
                }
                Err(refusal) => {
                    refused.insert(key.to_string(), refusal);
                }
            }
        }
        Self { wanted, refused }
    }
}

/// Who has which address and port.
struct Holders<'a> {
    nodes: HashMap<IpAddr, &'a Key>,
    granted: HashMap<IpAddr, &'a Key>,
    sockets: HashMap<Socket, &'a Key>,
}

impl<'a> Holders<'a> {
    fn new(cluster: &'a Cluster) -> Self {
        let each = |key, addresses: &'a [IpAddr]| addresses.iter().map(move |&ip| (ip, key));
        let Cluster { nodes, services } = cluster;
        Self {
            nodes: nodes.iter().flat_map(|(key, node)| each(key, &node.addresses)).collect(),
            granted: services.iter().flat_map(|(key, entry)| each(key, &entry.granted)).collect(),
            sockets: HashMap::new(),
        }
    }

    fn take(&mut self, key: &'a Key, entry: &Entry, service: &Service) -> Result<(), Refusal> {
        for address in service.addresses() {
            let holder = match (self.nodes.get(&address), self.granted.get(&address)) {
                (Some(node), _) => format!("node {node}"),
                (_, Some(other)) if !entry.granted.contains(&address) => format!("Service {other}"),
                _ => continue,
            };
            return Err(Refusal::AddressTaken { address, holder });
        }
        for socket in service.sockets() {
            if let Some(&holder) = self.sockets.get(&socket).filter(|holder| **holder != key) {
                return Err(Refusal::Clash { socket, holder: holder.clone() });
            }
        }
        self.sockets.extend(service.sockets().map(|socket| (socket, key)));
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::{Value, json};

    use super::*;
    use crate::testing::{cluster, service, settings};

    fn plan(services: &[Value]) -> Plan {
        Plan::new(&cluster(&settings("haproxy", ""), services))
    }

    fn wanted(plan: &Plan) -> Vec<&str> {
        plan.wanted.services.values().map(|service| service.name.as_str()).collect()
    }

    fn old_and_new() -> [Value; 2] {
        let mut old = service("old", "192.0.2.1", 80);
        old["metadata"]["creationTimestamp"] = json!("2020-01-01T00:00:00Z");
        [old, service("new", "192.0.2.1", 80)]
    }

    #[test]
    fn the_older_of_two_newcomers_gets_the_port() {
        let [old, new] = old_and_new();
        let plan = plan(&[old, new, service("other", "192.0.2.1", 443)]);
        assert_eq!(wanted(&plan), ["old", "other"]);
        assert_eq!(
            plan.refused["shop/new"].to_string(),
            "192.0.2.1:80/TCP is served for Service shop/old; choose another address or port"
        );
    }

    #[test]
    fn an_edit_cannot_take_a_port_that_is_being_served() {
        let serving = |socket: &str| {
            json!({"conditions": [{"type": "lodestone.io/EdgeReady", "status": "True",
                "reason": "Serving", "message": format!("serving {socket}"),
                "lastTransitionTime": "2024-01-01T00:00:00Z"}]})
        };
        let [mut old, mut new] = old_and_new();
        old["status"] = serving("192.0.2.1:81/TCP");
        new["status"] = serving("192.0.2.1:80/TCP");
        assert_eq!(wanted(&plan(&[old.clone(), new.clone()])), ["new"]);

        let another = json!({"port": 443, "nodePort": 30443, "protocol": "TCP"});
        new["spec"]["ports"].as_array_mut().unwrap().push(another);
        assert_eq!(wanted(&plan(&[old, new])), ["new"]);
    }

    #[test]
    fn the_address_of_a_node_or_of_another_load_balancer_is_refused() {
        let mut foreign = service("foreign", "", 80);
        foreign["spec"]["loadBalancerClass"] = Value::Null;
        foreign["status"] = json!({"loadBalancer": {"ingress": [{"ip": "192.0.2.1"}]}});
        let plan =
            plan(&[foreign, service("a", "192.0.2.1", 81), service("b", "198.51.100.1", 80)]);
        assert!(wanted(&plan).is_empty());
        assert!(plan.refused["shop/a"].to_string().contains("belongs to Service shop/foreign"));
        assert!(plan.refused["shop/b"].to_string().contains("belongs to node n1"));
        assert_eq!(plan.refused.len(), 2);
    }

    proptest! {
        #[test]
        fn each_requested_port_is_served_exactly_once(
            requests in prop::collection::vec((1..4, 80..83_u16), 0..12),
        ) {
            let services: Vec<_> = (requests.iter().enumerate())
                .map(|(n, &(host, port))| service(&format!("s{n}"), &format!("192.0.2.{host}"), port))
                .collect();
            let plan = plan(&services);
            let distinct = requests.iter().collect::<BTreeSet<_>>().len();
            let served: std::collections::HashSet<_> = plan.wanted.sockets().collect();
            prop_assert_eq!((served.len(), plan.wanted.services.len()), (distinct, distinct));
            prop_assert_eq!(plan.refused.len(), requests.len() - distinct);
        }
    }
}
