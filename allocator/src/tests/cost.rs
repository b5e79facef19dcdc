//! The work for Services with one sharing key follows their number. It is counted in decisions.

use std::net::IpAddr;
use std::time::Instant;

use jiff::Timestamp;
use lodestone_crds::service::Classes;
use serde_json::json;

use super::world::{RELEASE_DELAY, compile, key, yaml};
use crate::plan::Planner;
use crate::service::Service;

/// Creates, serves and deletes Services one by one, and counts the decisions.
fn work(count: usize, addresses: &str, shape: Shape) -> usize {
    let mut planner = Planner::new(RELEASE_DELAY);
    planner.configure(compile(yaml(&format!("p: {{addresses: [{addresses}]}}"))).into());
    let (now, mut decisions) = (Instant::now(), 0);
    let mut settle = |planner: &mut Planner| loop {
        let visited = planner.settle(now, Timestamp::UNIX_EPOCH);
        if visited.is_empty() {
            break;
        }
        decisions += visited.len();
        for key in visited {
            let entry = planner.entry(&key).unwrap();
            let given: Box<[IpAddr]> =
                entry.decision.iter().flat_map(|it| it.addresses.clone()).collect();
            if given != entry.service.status.addresses {
                let mut service = entry.service.clone();
                service.status.addresses = given;
                planner.observe(service);
            }
        }
    };
    let services = Vec::from_iter((0..count).map(|number| service(number, shape)));
    for service in &services {
        planner.observe(service.clone());
        settle(&mut planner);
    }
    for service in &services {
        planner.forget(&service.key);
        settle(&mut planner);
    }
    decisions
}

/// From a Service's number: its namespace, its ports and its request.
type Shape = fn(usize) -> (usize, Vec<usize>, Option<&'static str>);

fn service(number: usize, shape: Shape) -> Service {
    let (namespace, ports, request) = shape(number);
    let name = key(&format!("team-{namespace}/site-{number:05}"));
    let object = json!({
        "metadata": {
            "namespace": name.namespace(), "name": name.name(),
            "annotations": {"metallb.io/allow-shared-ip": "k"},
        },
        "spec": {
            "type": "LoadBalancer", "clusterIP": "10.96.0.1", "loadBalancerIP": request,
            "ports": Vec::from_iter(ports.into_iter().map(|port| json!({"port": port}))),
        },
    });
    Service::trim(&serde_json::from_value(object).unwrap(), &Classes::default()).unwrap()
}

#[test]
fn four_times_the_sharers_are_about_four_times_the_work() {
    const PINNED: Option<&str> = Some("10.0.0.0");
    let shapes: [(&str, Shape); 8] = [
        ("one port", |_| (0, vec![80], None)),
        ("two ports in turn", |number| (0, vec![80 + number % 2], None)),
        ("a common port and its own", |number| (0, vec![80, 100 + number], None)),
        ("a port each", |number| (0, vec![1 + number], None)),
        ("one port in two namespaces", |number| (number % 2, vec![80], None)),
        ("a port each, requested", |number| (0, vec![1 + number], PINNED)),
        ("a port for two, requested", |number| (0, vec![1 + number / 2], PINNED)),
        ("a namespace each, requested", |number| (number, vec![1 + number], PINNED)),
    ];
    for (name, shape) in shapes {
        for pools in [["10.0.0.0/16"; 2], ["10.0.0.0/27", "10.0.0.0/25"]] {
            let (few, many) = (work(100, pools[0], shape), work(400, pools[1], shape));
            assert!(many < 5 * few, "{name}, from {pools:?}: {few} and {many}");
        }
    }
}
