use proptest::prelude::*;
use serde_json::{Value, json};

use super::*;
use crate::templates::Templates;
use crate::testing::{plan, service, settings};

/// What becomes of a Service on 192.0.2.1:80 once its `metadata`, `spec` or `status` are amended.
fn request(mode: &str, extra: &str, changes: &Value) -> Option<Result<Service, Refusal>> {
    let mut object = service("web", "192.0.2.1", 80);
    for (part, fields) in changes.as_object().unwrap() {
        for (field, value) in fields.as_object().unwrap() {
            object[part][field] = value.clone();
        }
    }
    let mut plan = plan(&settings(mode, extra), &[object]);
    let (key, verdict) = plan.verdicts.pop_first()?;
    Some(verdict.refusal.map_or_else(|| Ok(plan.wanted.services[&key].clone()), Err))
}

fn listeners(extra: &str, changes: &Value) -> Vec<Listener> {
    request("envoy", extra, changes).unwrap().unwrap().listeners
}

fn annotated(key: &str, value: &str) -> Value {
    json!({"metadata": {"annotations": {key: value}}})
}

fn node_port(addresses: &str) -> Value {
    let mut changes = annotated("external-lb/ip-address", addresses);
    changes["spec"] = json!({"type": "NodePort", "loadBalancerClass": null});
    changes
}

#[test]
fn the_address_of_another_edge_host_is_refused() {
    let request = request("haproxy", "vrrp: {peers: [192.0.2.1, 192.0.2.2]}", &json!({}));
    assert_eq!(request, Some(Err(Refusal::HostAddress([192, 0, 2, 1].into()))));
}

#[test]
fn only_the_class_and_annotated_node_ports_are_managed() {
    let managed = |extra, changes: &Value| request("envoy", extra, changes).is_some();
    let classless = json!({"spec": {"loadBalancerClass": null}});
    let empty_class = "class: ''\nwriteStatus: true";
    assert!(managed("", &json!({})) && !managed("", &classless));
    assert!(!managed(empty_class, &json!({})) && managed(empty_class, &classless));
    assert!(managed("", &node_port("192.0.2.2")));
    assert!(!managed("nodePorts: false", &node_port("192.0.2.2")));
    assert!(!managed("", &json!({"spec": {"type": "NodePort"}})));
}

#[test]
fn an_allocated_address_counts_unless_the_edge_writes_the_status() {
    let allocated = json!({"status": {"loadBalancer": {"ingress": [{"ip": "192.0.2.9"}]}}});
    assert_eq!(listeners("", &allocated)[0].address.to_string(), "192.0.2.9");
    assert_eq!(listeners("writeStatus: true", &allocated)[0].address.to_string(), "192.0.2.1");
}

#[test]
fn nodes_are_reached_in_a_family_that_the_service_has() {
    let families = |changes: &Value| -> Vec<_> {
        listeners("", changes).iter().map(|it| (it.family, it.node_family)).collect()
    };
    let mut changes = node_port(" 2001:DB8::1 , 192.0.2.2 ");
    assert_eq!(families(&changes), [(Family::V4, Family::V4), (Family::V6, Family::V4)]);
    changes["spec"]["ipFamilies"] = json!(["IPv4", "IPv6"]);
    assert_eq!(families(&changes), [(Family::V4, Family::V4), (Family::V6, Family::V6)]);
}

#[test]
fn source_ranges_are_merged_and_close_the_family_that_they_omit() {
    let mut changes = node_port("192.0.2.2,2001:db8::1");
    changes["spec"]["loadBalancerSourceRanges"] = json!([" 203.0.113.7/24", "203.0.113.0/25"]);
    let [only] = &listeners("", &changes)[..] else { panic!("IPv6 is open") };
    assert_eq!(only.source_ranges, ["203.0.113.0/24".parse().unwrap()]);
}

#[test]
fn the_best_health_check_is_chosen() {
    let checks = |spec: Value| -> Vec<_> {
        let listeners = listeners("", &json!({"spec": spec}));
        listeners.iter().map(|it| it.health_check.map(|check| (check.port, check.http))).collect()
    };
    let udp = json!({"port": 53, "nodePort": 30001, "protocol": "UDP"});
    assert_eq!(checks(json!({"healthCheckNodePort": 31000})), [Some((31000, true))]);
    assert_eq!(checks(json!({"ports": [udp]})), [None]);
    assert_eq!(
        checks(json!({"ports": [udp, {"port": 53, "nodePort": 30002}]})),
        [Some((30002, false)); 2]
    );
}

#[test]
fn each_refusal_names_its_cause() {
    let spec = |spec: Value| json!({"spec": spec});
    let port = |protocol| json!([{"port": 53, "nodePort": 30053, "protocol": protocol}]);
    let ranges = json!(["203.0.113.0/24"]);
    let many = vec![json!({"port": 1, "nodePort": 1}); MAX_PORTS + 1];
    for (mode, changes, cause) in [
        ("haproxy", spec(json!({"loadBalancerIP": null})), "has no address"),
        ("haproxy", spec(json!({"loadBalancerIP": "192.0.2"})), "spec.loadBalancerIP: "),
        ("haproxy", spec(json!({"loadBalancerIP": "0.0.0.0"})), "ordinary unicast"),
        ("haproxy", spec(json!({"loadBalancerIP": "203.0.113.1"})), "outside the `addresses`"),
        ("haproxy", node_port("192.0.2.1,192.0.2.2"), "one of each family"),
        ("haproxy", annotated("metallb.io/loadBalancerIPs", "192.0.2.1"), "remove one"),
        ("haproxy", spec(json!({"ports": [{"port": 80}]})), "no node port"),
        ("haproxy", spec(json!({"ports": many})), "more than 500 ports"),
        ("haproxy", spec(json!({"loadBalancerSourceRanges": ["::/0"]})), "admit no client"),
        ("haproxy", annotated(SOURCE_RANGES, "203.0.113.0/24,office"), "\"office\""),
        ("haproxy", annotated(PROXY_PROTOCOL, "true"), "use v1 or v2"),
        ("haproxy", annotated("edge.lodestone.io/tls", "../key"), "starting with a letter"),
        ("haproxy", spec(json!({"ports": port("UDP")})), "cannot carry UDP"),
        ("envoy", spec(json!({"ports": port("SCTP")})), "cannot carry SCTP"),
        (
            "envoy",
            spec(json!({"ports": port("UDP"), "loadBalancerSourceRanges": ranges})),
            "source ranges over UDP",
        ),
        (
            "envoy",
            spec(json!({"ports": port("UDP"), "externalTrafficPolicy": "Local"})),
            "which nodes have its Pods",
        ),
        ("keepalived", annotated(PROXY_PROTOCOL, "v2"), "cannot carry the PROXY protocol"),
        ("keepalived", spec(json!({"loadBalancerSourceRanges": ranges})), "source ranges"),
        ("keepalived", spec(json!({"loadBalancerIP": "2001:db8::1"})), "no ClusterIP of"),
    ] {
        let allowed = "addresses: [192.0.2.0/24, '2001:db8::1']";
        let refusal = request(mode, allowed, &changes).unwrap().unwrap_err().to_string();
        assert!(refusal.contains(cause), "{changes}: {refusal}");
    }
}

proptest! {
    #[test]
    fn text_from_the_cluster_is_one_word_or_nothing(
        text in "[a-z0-9]{1,3}[ \t\n\"'#$!{},:;/\\\\a-z.-]{0,3}",
        field in prop::sample::select(&[
            "/metadata/name",
            "/metadata/namespace",
            "/metadata/annotations/edge.lodestone.io~1note",
            "/spec/ports/0/name",
            "/spec/loadBalancerIP",
        ][..]),
    ) {
        let mut object = service("web", "192.0.2.1", 80);
        object["metadata"]["annotations"] = json!({"edge.lodestone.io/note": "x"});
        object["spec"]["ports"][0]["name"] = json!("http");
        *object.pointer_mut(field).unwrap() = json!(text);
        let settings = settings("haproxy", "");
        let plan = plan(&settings, &[object]);
        for service in plan.wanted.services.values() {
            let listener = &service.listeners[0];
            let words = [&service.name, &listener.name, &listener.port_name, &service.options["note"]];
            let safe = |c: char| c.is_ascii_alphanumeric() || "._-".contains(c);
            prop_assert!(words.iter().all(|word| word.chars().all(safe)), "{words:?}");
        }
        prop_assert!(Templates::load(&settings).unwrap().render(&plan.wanted).is_ok());
    }
}
