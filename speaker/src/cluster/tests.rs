use lodestone_crds::service::Classes;
use serde_json::{Value, json};

use super::*;

fn objects(pools: &[(&str, &str)]) -> Objects {
    let mut objects = Objects::default();
    for (name, range) in pools {
        objects.apply(json!({"kind": "IPAddressPool", "metadata": {"name": name}, "spec": {"addresses": [range]}})).unwrap();
    }
    objects
}

fn service(spec: Value, address: &str) -> Option<Service> {
    let object = json!({
        "metadata": {"namespace": "shop", "name": "web"},
        "spec": spec,
        "status": {"loadBalancer": {"ingress": [{"ip": address}]}},
    });
    Service::read(serde_json::from_value(object).unwrap(), &Classes::default())
}

fn set_address(cluster: &mut Cluster, address: &str) {
    cluster.set_service(Key::new("shop", "web"), service(json!({"type": "LoadBalancer"}), address));
}

fn committed_pool(cluster: &mut Cluster) -> Option<String> {
    cluster.commit();
    cluster.pool_of(&Key::new("shop", "web")).map(|placement| placement.pool.name.clone())
}

#[test]
fn other_classes_and_types_are_left_alone() {
    assert!(service(json!({"type": "LoadBalancer"}), "192.0.2.1").is_some());
    assert_eq!(service(json!({"type": "NodePort"}), "192.0.2.1"), None);
    for class in ["example.com/cloud", names::EDGE_CLASS] {
        assert_eq!(
            service(json!({"type": "LoadBalancer", "loadBalancerClass": class}), "192.0.2.1"),
            None
        );
    }
}

#[test]
fn a_held_address_outlives_its_pool_but_a_new_one_needs_a_pool() {
    let mut cluster = Cluster::default();
    set_address(&mut cluster, "192.0.2.1");
    assert_eq!(committed_pool(&mut cluster), None);
    cluster.set_objects(objects(&[("old", "192.0.2.0/24")]));
    assert_eq!(committed_pool(&mut cluster).as_deref(), Some("old"));
    cluster.set_objects(objects(&[]));
    assert_eq!(committed_pool(&mut cluster).as_deref(), Some("old"));
    cluster.set_objects(objects(&[("new", "192.0.2.0/30")]));
    assert_eq!(committed_pool(&mut cluster).as_deref(), Some("new"));
    cluster.set_objects(objects(&[]));
    set_address(&mut cluster, "192.0.2.2");
    assert_eq!(committed_pool(&mut cluster), None);
}

#[test]
fn a_speaker_that_never_saw_the_pool_goes_by_the_allocators_excerpt() {
    let mut cluster = Cluster::default();
    for (text, pool) in
        [("{", None), (r#"{"pool": "old", "addresses": ["192.0.2.0/24"]}"#, Some("old"))]
    {
        let held = service(json!({"type": "LoadBalancer"}), "192.0.2.1");
        let kept = held.map(|held| Service { kept: Some(text.into()), ..held });
        cluster.set_service(Key::new("shop", "web"), kept);
        assert_eq!(committed_pool(&mut cluster).as_deref(), pool);
    }
}

#[test]
fn repeats_and_invalid_objects_change_nothing() {
    let mut cluster = Cluster::default();
    let fill = |cluster: &mut Cluster, pools: &[_]| {
        cluster.set_objects(objects(pools));
        cluster.set_node("a", Some(NodeFacts::default()));
        set_address(cluster, "192.0.2.1");
        cluster.commit()
    };
    let first = fill(&mut cluster, &[("good", "192.0.2.0/24")]);
    assert_eq!((first.config, first.nodes.len(), first.services.len()), (true, 1, 1));
    assert!(fill(&mut cluster, &[("good", "192.0.2.0/24"), ("bad", "nonsense")]).is_empty());
    assert_eq!(cluster.config().faults().count(), 1);
}

#[test]
fn the_exclusion_label_can_be_ignored_but_a_broken_network_cannot() {
    let labels = [(names::label::EXCLUDE_FROM_LOAD_BALANCERS.into(), String::new())].into();
    let excluded = NodeFacts { labels, ..NodeFacts::default() };
    assert_eq!(Cluster::new(false).barred(&excluded), Some(Barred::Excluded));
    assert_eq!(Cluster::new(true).barred(&excluded), None);
    let broken = NodeFacts { network_unavailable: true, ..NodeFacts::default() };
    assert_eq!(Cluster::new(true).barred(&broken), Some(Barred::NetworkUnavailable));
}
