//! Which Pods are marked, when the node `dead` is.

use std::collections::{BTreeMap, BTreeSet};

use lodestone_crds::service::Classes;
use serde_json::{Value, from_value, json};

use crate::dead_nodes::endpoints::{Role, Slice, candidate, role};
use crate::dead_nodes::judge::Verdict;
use crate::dead_nodes::pod::{Pod, State};

/// Each endpoint is a Pod's name and its node, or `unready`. Its address ends in the name.
fn slice(service: &str, endpoints: &[(u8, &str)]) -> Value {
    let endpoints = endpoints.iter().map(|&(pod, node)| {
        json!({
            "addresses": [format!("192.0.2.{pod}")], "nodeName": node,
            "conditions": {"ready": node != "unready"}, "targetRef": {"uid": pod.to_string()},
        })
    });
    json!({
        "metadata": {"labels": {"kubernetes.io/service-name": service}}, "addressType": "IPv4",
        "endpoints": Vec::from_iter(endpoints), "ports": [{"name": "web", "protocol": "TCP", "port": 80}],
    })
}

fn with(mut object: Value, pointer: &str, value: Value) -> Value {
    *object.pointer_mut(pointer).unwrap() = value;
    object
}

fn is_marked_after(slices: &[Value], answering: &[u8], is_refusing: bool) -> bool {
    let slices: Vec<Slice> = from_value(json!(slices)).unwrap();
    let roles =
        BTreeMap::from([("ours".into(), Role::Announced), ("peers".into(), Role::Indifferent)]);
    let pod = from_value(json!({"metadata": {"uid": "1"}})).unwrap();
    let down = BTreeSet::from(["dead".into(), "also-dead".into()]);
    candidate(pod, "dead", &roles, &slices).is_some_and(|mut candidate| {
        candidate.note(&answering.iter().map(|&pod| ([192, 0, 2, pod], 80).into()).collect());
        candidate.may_be_marked(&Verdict { is_refusing, down, ..Verdict::default() }, &slices)
    })
}

fn is_marked(slices: &[Value]) -> bool {
    is_marked_after(slices, &[], false)
}

const SPREAD: &[(u8, &str)] = &[(1, "dead"), (2, "live")];

#[test]
fn only_a_pod_behind_our_service_is_marked() {
    assert!(is_marked(&[slice("ours", SPREAD)]));
    assert!(is_marked(&[slice("ours", &[(1, "dead")]), slice("ours", &[(2, "live")])]));
    assert!(!is_marked(&[slice("inner", SPREAD), slice("ours", &[(3, "dead"), (2, "live")])]));
}

#[test]
fn no_service_loses_its_last_endpoint() {
    for rest in [&[][..], &[(2, "dead")], &[(2, "also-dead")], &[(2, "unready")]] {
        let last = [&[(1, "dead")], rest].concat();
        assert!(!is_marked(&[slice("ours", &last)]), "{rest:?}");
        assert!(!is_marked(&[slice("ours", SPREAD), slice("inner", &last)]), "{rest:?}");
        assert!(is_marked(&[slice("ours", SPREAD), slice("peers", &last)]), "it stays listed");
    }
}

#[test]
fn nor_does_one_of_its_families_or_ports() {
    for (pointer, value) in [("/addressType", "IPv6"), ("/ports/0/name", "admin")] {
        let lone = with(slice("ours", &[(1, "dead")]), pointer, json!(value));
        assert!(!is_marked(&[slice("ours", SPREAD), lone]), "{value}");
    }
}

#[test]
fn a_pod_that_answers_is_spared_and_under_a_live_kernel_one_that_cannot_be_asked() {
    let slices = [slice("ours", SPREAD)];
    assert!(!is_marked_after(&slices, &[1, 2], false) && !is_marked_after(&slices, &[1, 2], true));
    assert!(is_marked_after(&slices, &[2], true));
    assert!(!is_marked_after(&slices, &[], true), "a NetworkPolicy keeps the probe out");
    let udp = [with(slice("ours", SPREAD), "/ports/0/protocol", json!("UDP"))];
    assert!(is_marked_after(&udp, &[2], false) && !is_marked_after(&udp, &[2], true));
}

#[test]
fn a_service_is_ours_if_the_speakers_announce_it_under_the_cluster_policy() {
    let service = json!({
        "metadata": {"annotations": {"metallb.io/ip-allocated-from-pool": "lan"}},
        "spec": {
            "type": "LoadBalancer", "externalTrafficPolicy": "Cluster", "loadBalancerClass": null,
            "publishNotReadyAddresses": false,
        },
        "status": {"loadBalancer": {"ingress": [{"ip": "192.0.2.9"}]}, "conditions": []},
    });
    let role =
        |service| role(&from_value(service).unwrap(), &Classes::default(), &["calico".into()]);
    assert_eq!(role(service.clone()), Role::Announced);
    let silent = json!([{
        "type": "lodestone.io/Announced", "status": "False", "reason": "", "message": "",
        "lastTransitionTime": "2026-01-01T00:00:00Z",
    }]);
    for (pointer, value) in [
        ("/spec/type", json!("NodePort")),
        ("/spec/externalTrafficPolicy", json!("Local")),
        ("/spec/loadBalancerClass", json!("lodestone.io/edge")),
        ("/status/loadBalancer/ingress", json!([])),
        ("/status/conditions", silent),
        ("/metadata/annotations/metallb.io~1ip-allocated-from-pool", json!("calico")),
    ] {
        assert_eq!(role(with(service.clone(), pointer, value)), Role::Other, "{pointer}");
    }
    let publishing = with(service, "/spec/publishNotReadyAddresses", json!(true));
    assert_eq!(role(publishing), Role::Indifferent);
}

#[test]
fn a_mark_is_undone_only_if_nothing_else_keeps_the_pod_from_being_ready() {
    let pod = json!({
        "metadata": {"deletionTimestamp": null},
        "spec": {"readinessGates": [{"conditionType": "gate"}]},
        "status": {"conditions": [
            {"type": "Ready", "status": "False", "reason": "LodestoneNodeDown"},
            {"type": "ContainersReady", "status": "True"},
            {"type": "gate", "status": "True"},
        ]},
    });
    let state = |pod| from_value::<Pod>(pod).unwrap().state;
    assert_eq!(state(pod.clone()), State::Marked);
    for (pointer, value) in [
        ("/status/conditions/0/reason", "ContainersNotReady"),
        ("/status/conditions/1/status", "False"),
        ("/status/conditions/2/status", "False"),
        ("/metadata/deletionTimestamp", "2026-01-01T00:00:00Z"),
    ] {
        assert_eq!(state(with(pod.clone(), pointer, json!(value))), State::Other, "{pointer}");
    }
}
