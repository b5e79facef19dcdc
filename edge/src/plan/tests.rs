use proptest::prelude::*;
use serde_json::{Value, json};

use super::*;
use crate::testing::{self, cluster, service, settings};

fn plan(services: &[Value]) -> Plan {
    testing::plan(&settings("haproxy", ""), services)
}

fn wanted(plan: &Plan) -> Vec<&str> {
    plan.wanted.services.values().map(|service| service.name.as_str()).collect()
}

fn refusal(plan: &Plan, key: &str) -> String {
    plan.verdicts[key].refusal.as_ref().unwrap().to_string()
}

fn sockets(plan: &Plan) -> Vec<String> {
    plan.wanted.sockets().map(|socket| socket.to_string()).collect()
}

/// The plan of a host that serves `served`. Planning again from its result changes nothing.
fn replan(settings: &Settings, served: &Snapshot, services: &[Value]) -> Plan {
    let cluster = cluster(settings, services);
    let plan = Plan::new(&cluster, settings, served);
    assert_eq!(Plan::new(&cluster, settings, &plan.wanted).wanted, plan.wanted);
    plan
}

fn granted(name: &str, address: &str, port: u16) -> Value {
    let mut object = service(name, address, port);
    object["status"] = json!({"loadBalancer": {"ingress": [{"ip": address}]}});
    object
}

/// The status of a Service that holds TCP port 80 of 192.0.2.1.
fn holding() -> Value {
    json!({"conditions": [{"type": "lodestone.io/EdgePorts", "status": "True", "reason": "Held",
        "message": r#"{"192.0.2.1":{"TCP":[80]}}"#, "lastTransitionTime": "2024-01-01T00:00:00Z"}]})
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
        refusal(&plan, "shop/new"),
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
    let plan = plan(&[foreign, service("a", "192.0.2.1", 81), service("b", "198.51.100.1", 80)]);
    assert!(wanted(&plan).is_empty());
    assert!(refusal(&plan, "shop/a").contains("belongs to Service shop/foreign"));
    assert!(refusal(&plan, "shop/b").contains("belongs to node n1"));
    assert_eq!(plan.refused().count(), 2);
}

#[test]
fn an_address_is_served_only_if_it_is_granted_or_listed() {
    let services = [granted("given", "192.0.2.9", 80), service("gateway", "192.0.2.1", 80)];
    for (extra, expected) in [
        ("addresses:", &["given"][..]),
        ("addresses: [192.0.2.1]", &["gateway", "given"]),
        ("addresses: []\nwriteStatus: true", &[]),
    ] {
        assert_eq!(wanted(&testing::plan(&settings("haproxy", extra), &services)), expected);
    }
    let plan = testing::plan(&settings("haproxy", "addresses:"), &services);
    assert!(refusal(&plan, "shop/gateway").ends_with(r#"addresses: ["192.0.2.1"]"#));
}

#[test]
fn a_grant_beats_another_namespace_that_is_older_and_holds_the_port() {
    for port in [80, 81] {
        let [mut squatter, _] = old_and_new();
        squatter["metadata"]["namespace"] = json!("other");
        squatter["metadata"]["annotations"] = json!({"external-lb/ip-address": "192.0.2.1"});
        squatter["spec"]["type"] = json!("NodePort");
        squatter["status"] = holding();
        let served = plan(&[squatter.clone()]).wanted;
        let services = [squatter, granted("owner", "192.0.2.1", port)];
        assert_eq!(wanted(&replan(&settings("haproxy", ""), &served, &services)), ["owner"]);
    }
}

#[test]
fn an_inherited_address_stays_with_its_service_until_it_is_listed_or_given_up() {
    let (bare, listing) = (settings("haproxy", "addresses:"), settings("haproxy", ""));
    let services = [service("web", "192.0.2.1", 80), service("guest", "192.0.2.1", 81)];
    let mut record = json!(plan(&services[..1]).wanted);
    record.as_object_mut().unwrap().remove("inherited");
    let kept = replan(&bare, &Snapshot::parse(&record.to_string()).unwrap(), &services);
    assert_eq!(wanted(&kept), ["web"]);
    assert!(kept.verdicts["shop/web"].warning.as_ref().unwrap().contains(r#"["192.0.2.1"]"#));

    for (settings, between) in [(&listing, &services[..]), (&bare, &[])] {
        let served = replan(settings, &kept.wanted, between).wanted;
        let served = Snapshot::parse(&json!(served).to_string()).unwrap();
        assert!(wanted(&replan(&bare, &served, &services)).is_empty());
    }
}

#[test]
fn a_bad_edit_leaves_the_port_open_and_a_narrower_range_takes_effect() {
    let web = service("web", "192.0.2.1", 80);
    let with = |more: Vec<Value>| json!([vec![web["spec"]["ports"][0].clone()], more].concat());
    let port = |port: u16, protocol| json!({"port": port, "nodePort": 1, "protocol": protocol});
    for (part, field, value) in [
        ("spec", "ports", with(vec![port(80, "UDP")])),
        ("spec", "ports", with(vec![port(81, "TCP")])),
        ("spec", "ports", with(vec![json!({"port": 82})])),
        ("spec", "ports", with((1000..1500).map(|it| port(it, "TCP")).collect())),
        ("spec", "loadBalancerIP", json!("192.0.2")),
        ("spec", "loadBalancerIP", json!("203.0.113.1")),
        ("spec", "loadBalancerIP", json!("198.51.100.1")),
        ("metadata", "annotations", json!({"lodestone.io/proxy-protocol": "v3"})),
        ("metadata", "annotations", json!({"edge.lodestone.io/certificate": "a b"})),
    ] {
        let mut services = [web.clone(), service("other", "192.0.2.1", 81)];
        let mut expected = plan(&services).wanted;
        services[0][part][field] = value;
        services[0]["spec"]["loadBalancerSourceRanges"] = json!(["203.0.113.0/24"]);
        let plan = replan(&settings("haproxy", ""), &expected, &services);
        expected.services.get_mut("shop/web").unwrap().listeners[0].source_ranges =
            vec!["203.0.113.0/24".parse().unwrap()];
        assert_eq!(plan.wanted, expected, "{}", services[0]);
        assert_eq!(plan.refused().count(), 1, "{}", services[0]);
    }
}

#[test]
fn a_range_that_cannot_be_kept_closes_the_port_but_does_not_free_it() {
    for (mode, range) in [("keepalived", "203.0.113.0/24"), ("haproxy", "office")] {
        let [waiting, mut web] = old_and_new();
        web["status"] = holding();
        let served = plan(&[web.clone()]).wanted;
        web["spec"]["loadBalancerSourceRanges"] = json!([range]);
        let plan = replan(&settings(mode, ""), &served, &[waiting, web]);
        assert!(sockets(&plan).is_empty() && plan.fallbacks.is_empty(), "{plan:?}");
    }
}

#[test]
fn a_fallback_has_the_old_annotations_and_nothing_that_was_withdrawn() {
    let settings = settings("haproxy", "addresses:");
    let mut before = granted("web", "192.0.2.1", 80);
    before["spec"]["ports"].as_array_mut().unwrap().push(json!({"port": 22, "nodePort": 30022}));
    let mut after = granted("web", "192.0.2.2", 80);
    after["spec"]["ports"][0]["nodePort"] = json!(31000);
    after["spec"]["loadBalancerSourceRanges"] = json!(["203.0.113.0/24"]);
    let expected = testing::plan(&settings, &[after.clone()]).wanted.services;
    after["metadata"]["annotations"] = json!({"edge.lodestone.io/certificate": "lost"});
    let served = testing::plan(&settings, &[before]).wanted;
    assert_eq!(replan(&settings, &served, &[after]).fallbacks, expected);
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
        prop_assert_eq!(plan.refused().count(), requests.len() - distinct);
    }
}
