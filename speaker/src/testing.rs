//! Small clusters for the unit tests.

use lodestone_crds::objects::NodeFacts;
use lodestone_crds::{Key, Objects};
use serde_json::{Value, json};

use crate::cluster::{Cluster, Service, SliceReader};

/// A kind, a name and a spec.
pub(crate) type Object = (&'static str, &'static str, Value);

pub(crate) fn l2(name: &'static str, spec: Value) -> Object {
    ("L2Advertisement", name, spec)
}

pub(crate) fn bgp(name: &'static str, spec: Value) -> Object {
    ("BGPAdvertisement", name, spec)
}

pub(crate) fn peer(name: &'static str, address: &str) -> Object {
    ("BGPPeer", name, json!({"myASN": 64512, "peerASN": 64500, "peerAddress": address}))
}

/// The pool `pool`, these objects, and the nodes `a`, `b` and `c`, each with the label `name`.
pub(crate) fn cluster(more: &[Object]) -> Cluster {
    let pool = ("IPAddressPool", "pool", json!({"addresses": ["192.0.2.0/24", "2001:db8::/64"]}));
    let mut objects = Objects::default();
    for (kind, name, spec) in [pool].iter().chain(more) {
        objects.apply(json!({"kind": kind, "metadata": {"name": name}, "spec": spec})).unwrap();
    }
    let mut cluster = Cluster::default();
    cluster.set_objects(objects);
    for (name, number) in [("a", 1), ("b", 2), ("c", 3)] {
        let labels = [("name".into(), name.into())].into();
        let addresses = vec![[198, 18, 0, number].into()];
        cluster.set_node(name, Some(NodeFacts { labels, addresses, ..NodeFacts::default() }));
    }
    cluster
}

pub(crate) fn key(name: &str) -> Key {
    Key::new("shop", name)
}

/// Adds a `Local` Service that may share, with Pods on `hosts`. The longer its name, the younger.
pub(crate) fn add(
    cluster: &mut Cluster,
    name: &str,
    addresses: &[&str],
    hosts: &[&str],
) -> Service {
    let service = Service {
        key: key(name),
        uid: name.into(),
        version: "1".into(),
        created: jiff::Timestamp::from_second(name.len() as i64).unwrap(),
        labels: Default::default(),
        addresses: addresses.iter().map(|text| text.parse().unwrap()).collect(),
        local: true,
        health_port: Some(30000),
        cluster_ips: [None; 2],
        tcp_port: Some(80),
        is_open: true,
        is_all_tcp: true,
        has_affinity: false,
        mentions_sharing: true,
        grants: None,
        kept: None,
        announced: None,
    };
    cluster.set_service(key(name), Some(service.clone()));
    set_endpoints(cluster, name, hosts, &[]);
    service
}

pub(crate) fn set_endpoints(
    cluster: &mut Cluster,
    name: &str,
    ready: &[&str],
    terminating: &[&str],
) {
    let conditions = json!({"ready": false, "serving": true});
    let terminating = terminating
        .iter()
        .map(|it| json!({"nodeName": it, "addresses": ["198.18.64.2"], "conditions": conditions}));
    let endpoints =
        Vec::from_iter(ready.iter().map(|it| json!({"nodeName": it})).chain(terminating));
    let labels = json!({"kubernetes.io/service-name": name});
    let slice = json!({"metadata": {"namespace": "shop", "labels": labels}, "endpoints": endpoints, "ports": [{"protocol": "TCP", "port": 80}, {"protocol": "TCP", "port": 443}]});
    let slice = SliceReader::default().read(serde_json::from_value(slice).unwrap());
    cluster.set_slice(key(name), slice);
}
