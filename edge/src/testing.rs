//! Objects for unit tests.

use serde_json::{Value, from_value, json};

use crate::cluster::Cluster;
use crate::plan::Plan;
use crate::settings::Settings;
use crate::snapshot::Snapshot;

/// Settings that list the tests' addresses, unless `extra` has a list of its own.
pub(crate) fn settings(mode: &str, extra: &str) -> Settings {
    let listed = "addresses: [192.0.2.0/24, 198.51.100.0/24, '2001:db8::/64']";
    let listed = if extra.contains("addresses:") { "" } else { listed };
    Settings::parse(&format!("mode: {mode}\ninterface: eth0\n{listed}\n{extra}")).unwrap()
}

/// The plan of a host that serves nothing yet.
pub(crate) fn plan(settings: &Settings, services: &[Value]) -> Plan {
    Plan::new(&cluster(settings, services), settings, &Snapshot::default())
}

/// An IPv4 LoadBalancer Service of the edge's class, with one TCP port.
pub(crate) fn service(name: &str, address: &str, port: u16) -> Value {
    json!({
        "metadata": {"namespace": "shop", "name": name, "creationTimestamp": "2024-01-01T00:00:00Z"},
        "spec": {
            "type": "LoadBalancer",
            "loadBalancerClass": "lodestone.io/edge",
            "loadBalancerIP": address,
            "ipFamilies": ["IPv4"],
            "ports": [{"port": port, "nodePort": 30000 + port, "protocol": "TCP"}],
        },
    })
}

/// These Services, and one ready dual-stack node.
pub(crate) fn cluster(settings: &Settings, services: &[Value]) -> Cluster {
    let node = json!({
        "metadata": {"name": "n1"},
        "status": {
            "conditions": [{"type": "Ready", "status": "True"}],
            "addresses": [
                {"type": "InternalIP", "address": "198.51.100.1"},
                {"type": "InternalIP", "address": "2001:db8:1::1"},
            ],
        },
    });
    let services = services.iter().map(|object| from_value(object.clone()).unwrap());
    Cluster::of(services, [from_value(node).unwrap()], settings)
}
