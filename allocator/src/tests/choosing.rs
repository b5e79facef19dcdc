//! Which address a new Service gets, and what it is told if it gets none.

use serde_json::json;

use super::world::{World, key};

const PREFER: &str = "ipFamilyPolicy: PreferDualStack, clusterIPs: ['fd96::1', 10.96.0.1]";
const REQUIRE: &str = "ipFamilyPolicy: RequireDualStack, clusterIPs: ['fd96::1', 10.96.0.1]";
const EDGE: &str = "loadBalancerClass: lodestone.io/edge";

#[test]
fn entries_are_walked_as_written_without_buggy_addresses() {
    let mut world =
        World::new("p: {addresses: [10.0.5.254-10.0.6.1, 10.0.0.0/24], avoidBuggyIPs: true}");
    let given = ["a", "b", "c"].map(|name| world.apply(name, "", ""));
    assert_eq!(given, ["10.0.5.254", "10.0.6.1", "10.0.0.1"]);
    assert_eq!(world.apply("d", "loadBalancerIPs: 10.0.0.255", ""), "");
}

#[test]
fn pools_are_tried_by_priority_then_restriction_then_name() {
    let mut world = World::new(
        "a: {addresses: [10.0.0.1], autoAssign: false}, c: {addresses: [10.0.0.3]},
         b: {addresses: [10.0.0.2]}, d: {addresses: [10.0.0.4], serviceAllocation: {}},
         e: {addresses: [10.0.0.5], serviceAllocation: {priority: 9}},
         f: {addresses: [10.0.0.6], serviceAllocation: {priority: 1}}",
    );
    let given = ["a", "b", "c", "d", "e", "f"].map(|name| world.apply(name, "", ""));
    assert_eq!(given, ["10.0.0.6", "10.0.0.5", "10.0.0.4", "10.0.0.2", "10.0.0.3", ""]);
    assert_eq!(world.apply("f", "metallb.universe.tf/address-pool: a", ""), "10.0.0.1");
    assert_eq!(world.events("f"), ["AllocationFailed", "IPAllocated", "deprecatedAnnotation"]);
}

#[test]
fn a_waiting_service_is_told_why_each_pool_did_not_serve() {
    let mut world = World::new(
        "full: {addresses: [10.0.0.1]}, manual: {addresses: [10.0.0.2], autoAssign: false},
         six: {addresses: ['fd00::/48']}, broken: {addresses: [nonsense]},
         theirs: {addresses: [10.0.0.3], serviceAllocation: {namespaceSelectors: [{matchLabels: {a: b}}]}},
         tagged: {addresses: [10.0.0.4], serviceAllocation: {serviceSelectors: [{matchLabels: {a: b}}]}}",
    );
    world.apply("holder", "", "");
    assert_eq!(world.apply("waiter", "", ""), "");
    let says = world.says("waiter");
    for part in [
        "PoolExhausted: ",
        r#""full" has no free IPv4"#,
        r#""manual" has autoAssign false"#,
        r#""six" has no IPv4"#,
        r#""broken" is invalid"#,
        "Each other pool does not admit the Service's namespace",
        r#""tagged" does not admit the Service's labels"#,
    ] {
        assert!(says.contains(part), "{part} is not in {says}");
    }
    world.edit("waiter", json!({"metadata": {"labels": {"a": "b"}}}));
    assert_eq!(world.apply("waiter", "", ""), "10.0.0.4");
}

#[test]
fn a_request_that_cannot_be_met_has_no_fallback() {
    let mut world = World::new(
        "p: {addresses: [10.0.0.0/24]}, q: {addresses: ['fd00::/64']},
         r: {addresses: [10.0.1.0/24], serviceAllocation: {namespaces: [other]}}",
    );
    let long = format!("loadBalancerIPs: {}", "é".repeat(50_000));
    let cases = [
        ("loadBalancerIPs: 10.9.9.9", "", "AddressNotInPool: The requested address 10.9.9.9"),
        ("loadBalancerIPs: 10.0.0.1, address-pool: q", "", r#"in pool "p", not "q""#),
        ("loadBalancerIPs: '10.0.0.1, fd00::1'", REQUIRE, r#"in pools "p" and "q""#),
        ("loadBalancerIPs: 10.0.0.1", PREFER, "is for IPv4 but the Service is IPv6 and IPv4"),
        ("loadBalancerIPs: 10.0.1.1", "", "does not admit the Service's namespace"),
        ("loadBalancerIPs: 10.0.0.1", "loadBalancerIP: 10.0.0.1", "remove one"),
        (&long, "", "InvalidRequest: "),
        ("address-pool: typo", "", r#"PoolNotFound: There is no pool "typo""#),
        ("", "ipFamilyPolicy: RequireDualStack", "there is one ClusterIP"),
        ("", "clusterIPs: [None]", "has no ClusterIP"),
        ("lodestone.io/ip-families: both", EDGE, r#"ip-families is "both""#),
    ];
    for (number, (annotations, spec, expected)) in cases.into_iter().enumerate() {
        let name = number.to_string();
        assert_eq!(world.apply(&name, annotations, spec), "");
        let says = world.says(&name);
        assert!(says.contains(expected) && says.len() < 1000, "{says}");
        assert_eq!(world.events(&name).len(), 1);
    }
}

#[test]
fn a_service_that_is_seen_before_its_namespace_waits_for_it() {
    let mut world = World::new(
        "any: {addresses: [10.0.0.1]},
         team: {addresses: [10.0.1.1], serviceAllocation: {namespaceSelectors: [{matchLabels: {a: b}}]}}",
    );
    assert_eq!(world.apply("new/site", "", ""), "");
    world.controller.observe_namespace("new", Some([("a".into(), "b".into())].into()));
    world.settle();
    assert_eq!(world.holds("new/site"), "10.0.1.1");
}

#[test]
fn two_families_come_from_one_pool() {
    let mut world = World::new(
        "a: {addresses: [10.0.0.0/24]}, b: {addresses: ['fd00:b::/48']},
         c: {addresses: ['fd00:c::/48', 10.0.2.1-10.0.2.2]}",
    );
    assert_eq!(world.apply("require", "", REQUIRE), "10.0.2.1 fd00:c::");
    assert_eq!(world.apply("both", "", PREFER), "10.0.2.2 fd00:c::1");
    assert_eq!(world.apply("primary", "", PREFER), "fd00:b::");
    assert_eq!(world.apply("nothing", "", REQUIRE), "");
    assert_eq!(world.apply("single", "", "ipFamilyPolicy: PreferDualStack"), "10.0.0.0");

    world.set_pools("b: {addresses: ['fd00:b::/48', 10.0.1.1]}");
    world.settle();
    assert_eq!(world.holds("primary"), "fd00:b:: 10.0.1.1");
    assert_eq!(world.events("primary"), ["IPAllocated", "AdditionalAssignFailed", "IPAllocated"]);
}

#[test]
fn one_family_from_a_restricted_pool_beats_two_from_another() {
    let mut world = World::new(
        "a: {addresses: [10.0.0.1, 'fd00::1']}, b: {addresses: [10.0.1.1], serviceAllocation: {}}",
    );
    assert_eq!(world.apply("site", "", PREFER), "10.0.1.1");
}

#[test]
fn an_edge_service_chooses_its_families() {
    let mut world = World::new("p: {addresses: [10.0.0.0/24, 'fd00::/64']}");
    assert_eq!(world.apply("plain", "", EDGE), "10.0.0.0");
    assert_eq!(world.apply("pinned", "loadBalancerIPs: 'fd00::9'", EDGE), "fd00::9");
    let both = "lodestone.io/ip-families: ' ipv6 , IPv4\r\n'";
    assert_eq!(world.apply("both", both, EDGE), "10.0.0.1 fd00::");
    assert_eq!(
        world.stored[&key("both")]["status"]["loadBalancer"]["ingress"][1]["ipMode"],
        "Proxy"
    );
    assert_eq!(world.apply("speakers", both, ""), "10.0.0.2");
}

#[test]
fn sharing_needs_one_key_distinct_ports_and_the_same_nodes() {
    let local = |port, app| {
        format!("ports: [{{port: {port}}}], externalTrafficPolicy: Local, selector: {{{app}}}")
    };
    let shared = "allow-shared-ip: k, loadBalancerIPs: 10.0.0.1";
    let mut world = World::new("p: {addresses: [10.0.0.0/30]}");
    world.apply("holder", shared, &local(1, "app: a"));
    for (name, annotations, spec, expected) in [
        (
            "key",
            "allow-shared-ip: other, loadBalancerIPs: 10.0.0.1",
            local(2, "app: a"),
            "not share",
        ),
        ("port", shared, local(1, "app: a"), "port 1/TCP"),
        ("policy", shared, String::new(), "another externalTrafficPolicy"),
        ("selector", shared, local(2, "app: b"), "other Pods"),
        ("bare", shared, local(2, ""), "no selector"),
        ("else/where", shared, local(2, "app: a"), "another namespace"),
        ("edge", shared, format!("{EDGE}, {}", local(2, "app: a")), "same class"),
    ] {
        assert_eq!(world.apply(name, annotations, &spec), "");
        let says = world.says(name);
        let holder = if name.contains('/') { "namespace's Service" } else { "default/holder" };
        assert!(says.contains(holder) && says.contains(expected), "{says}");
    }
    assert_eq!(world.apply("lower", "allow-shared-ip: k", &local(1, "app: a")), "10.0.0.0");
    world.apply("filler", "", "");
    assert_eq!(world.apply("joins", "allow-shared-ip: k", &local(3, "app: a")), "10.0.0.0");
    assert_eq!(world.usage("p").assigned_ipv4, 3);
}

#[test]
fn those_who_ask_for_an_address_go_first_and_then_the_oldest() {
    let mut world = World::new("");
    for name in ["z", "y", "x"] {
        world.apply(name, "", "");
    }
    world.apply("pinned", "loadBalancerIPs: 10.0.0.1", "");
    world.set_pools("p: {addresses: [10.0.0.1-10.0.0.2]}");
    world.settle();
    assert_eq!(["pinned", "z", "y"].map(|name| world.holds(name)), ["10.0.0.1", "10.0.0.2", ""]);
    world.delete("z");
    world.settle();
    assert_eq!(["y", "x"].map(|name| world.holds(name)), ["10.0.0.2", ""]);
}
