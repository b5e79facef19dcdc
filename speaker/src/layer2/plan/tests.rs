use serde_json::json;

use lodestone_crds::objects::NodeFacts;

use super::*;
use crate::cluster::Service;
use crate::eligibility::NodeGap;
use crate::testing::{add, cluster, key, l2};

fn only(node: &str) -> serde_json::Value {
    json!([{"matchLabels": {"name": node}}])
}

/// Each revised group as its first address, and then its size unless it is gone.
fn revise(plan: &mut Plan, cluster: &mut Cluster) -> Vec<String> {
    let changes = cluster.commit();
    let described =
        plan.update(cluster, &changes).inputs.into_iter().filter_map(|input| match input {
            Input::Group(first, None) => Some(format!("{first} gone")),
            Input::Group(first, Some(group)) => {
                Some(format!("{first} of {}", group.addresses.len()))
            }
            _ => None,
        });
    described.collect()
}

#[test]
fn services_join_and_split_groups_which_the_oldest_names() {
    let (mut plan, mut cluster) = (Plan::default(), cluster(&[l2("all", json!({}))]));
    add(&mut cluster, "old", &["2001:db8::1"], &["a", "b"]);
    add(&mut cluster, "young", &["192.0.2.1"], &["b", "c"]);
    add(&mut cluster, "apart", &["192.0.2.9"], &["a"]);
    assert_eq!(
        revise(&mut plan, &mut cluster),
        ["192.0.2.1 of 1", "192.0.2.9 of 1", "2001:db8::1 of 1"]
    );

    add(&mut cluster, "dual-stack", &["192.0.2.1", "2001:db8::1"], &["a", "b", "c"]);
    assert_eq!(revise(&mut plan, &mut cluster), ["192.0.2.1 gone", "2001:db8::1 of 2"]);
    let joined = plan.group(&cluster, &plan.joined_to("192.0.2.1".parse().unwrap())).unwrap();
    assert_eq!(joined.hosts, Some([NodeId::of("b")].into()), "only b serves them all");
    assert!(joined.is_movable);
    let udp = Service { is_all_tcp: false, ..cluster.service(&key("young")).unwrap().clone() };
    cluster.set_service(key("young"), Some(udp));
    let joined = plan.group(&cluster, &plan.joined_to("2001:db8::1".parse().unwrap())).unwrap();
    assert!(!joined.is_movable, "one sharer has a UDP port");

    cluster.set_service(key("dual-stack"), None);
    assert_eq!(revise(&mut plan, &mut cluster), ["192.0.2.1 of 1", "2001:db8::1 of 1"]);
    add(&mut cluster, "young", &["192.0.2.1"], &[]);
    assert_eq!(revise(&mut plan, &mut cluster), ["192.0.2.1 gone"]);
}

#[test]
fn a_change_to_a_node_replaces_a_placement_that_it_bears_on_and_revises_no_group() {
    let (mut plan, mut cluster) =
        (Plan::default(), cluster(&[l2("a", json!({"nodeSelectors": only("a")}))]));
    add(&mut cluster, "web", &["192.0.2.1"], &["a"]);
    revise(&mut plan, &mut cluster);
    for (unlabelled, expected) in
        [("b", vec![]), ("a", vec![Input::Placement(PlacementId(0), Some(Arc::default()))])]
    {
        cluster.set_node(unlabelled, Some(NodeFacts::default()));
        let changes = cluster.commit();
        let Revision { inputs, services } = plan.update(&cluster, &changes);
        assert_eq!((inputs, services.len()), (expected, 0));
    }
    assert_eq!(plan.placement_of(&key("web")), Some(&Placement::new()));
}

#[test]
fn an_address_is_not_movable_while_a_node_lists_it() {
    let (mut plan, mut cluster) = (Plan::default(), cluster(&[l2("all", json!({}))]));
    add(&mut cluster, "web", &["192.0.2.1"], &["a"]);
    revise(&mut plan, &mut cluster);
    let addresses = vec!["192.0.2.1".parse().unwrap()];
    let listing = NodeFacts { addresses, ..NodeFacts::default() };
    for (node, is_movable) in [(Some(listing), false), (None, true)] {
        cluster.set_node("d", node);
        assert_eq!(revise(&mut plan, &mut cluster), ["192.0.2.1 of 1"]);
        assert_eq!(plan.group(&cluster, &[key("web")].into()).unwrap().is_movable, is_movable);
    }
}

#[test]
fn scores_add_up_and_interfaces_unite_over_the_advertisements_that_select_a_node() {
    let weighing = |weight| json!([{"weight": weight, "preference": {}}]);
    let mut cluster = cluster(&[
        l2("all", json!({"interfaces": ["eth1"], "preferredNodeSelectors": weighing(2)})),
        l2(
            "b",
            json!({"interfaces": ["eth0"], "nodeSelectors": only("b"), "preferredNodeSelectors": weighing(3)}),
        ),
        l2("a", json!({"nodeSelectors": only("a")})),
    ]);
    let service = add(&mut cluster, "web", &["192.0.2.1"], &["a", "b"]);
    cluster.commit();
    let assessment = assess(&cluster, &service).unwrap();
    let judged =
        assessment.nodes().map(|(_, terms)| terms.map(|t| (t.score, t.interfaces.join(" "))));
    assert_eq!(
        Vec::from_iter(judged),
        [Ok((2, String::new())), Ok((5, "eth0 eth1".into())), Err(NodeGap::NoLocalEndpoint)]
    );
}
