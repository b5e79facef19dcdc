use lodestone_bgp::Attributes;
use lodestone_crds::objects::NodeFacts;
use serde_json::{Value, json};

use super::*;
use crate::routing::table::Table;
use crate::routing::{Withheld, assess, shares};
use crate::testing::{Object, add, bgp, cluster, key, peer, set_endpoints};

/// The speaker of node `a`.
struct Site {
    cluster: Cluster,
    policy: Policy,
    table: Table,
    now: Instant,
}

impl Site {
    fn new(adverts: &[Object]) -> Self {
        let cluster = cluster(&[&[peer("tor", "198.51.100.1")], adverts].concat());
        Self {
            cluster,
            policy: Policy::new("a".into()),
            table: Table::default(),
            now: Instant::now(),
        }
    }

    /// What the router holds after this long.
    fn sent_after(&mut self, seconds: u64) -> Vec<Attributes> {
        let Self { cluster, policy, table, now } = self;
        cluster.commit();
        for service in cluster.services() {
            let routes = policy.routes(cluster, service, table.requests(&service.key), *now);
            table.set(&service.key, routes);
        }
        *now += Duration::from_secs(seconds);
        while let Some(key) = policy.poll_damped(*now) {
            let service = cluster.service(&key).unwrap();
            table.set(&key, policy.undamped_routes(cluster, service, table.requests(&key)));
        }
        table.routes("tor").into_iter().map(|(_, it)| (*it.unwrap()).clone()).collect()
    }

    fn weights_after(&mut self, seconds: u64) -> Vec<u16> {
        self.sent_after(seconds).iter().map(|it| it.weight.map_or(0, |it| it.get())).collect()
    }

    fn edit(&mut self, node: &str, edit: impl FnOnce(&mut NodeFacts)) {
        let mut facts = self.cluster.nodes()[node].clone();
        edit(&mut facts);
        self.cluster.set_node(node, Some(facts));
    }

    fn draining(&mut self, partners: &[&str], absent: &[&str]) -> Vec<bool> {
        let [partners, absent] =
            [partners, absent].map(|names| names.iter().map(|&it| it.into()).collect());
        self.policy.others = Others::of(&self.cluster, "a", &partners, &absent);
        self.sent_after(0).iter().map(|it| it.is_draining).collect()
    }

    fn shares(&mut self) -> Vec<u32> {
        self.cluster.commit();
        let service = self.cluster.service(&key("web")).unwrap();
        let routes =
            ["a", "b", "c"].map(|node| routes_from(&self.cluster, service, node).remove(0));
        shares(&routes.each_ref()).iter().map(|it| (it * 100.0).round() as u32).collect()
    }
}

fn weighted() -> Object {
    bgp("all", json!({"weightByEndpoints": true}))
}

fn on(node: &str, mut spec: Value) -> Value {
    spec["nodeSelectors"] = json!([{"matchLabels": {"name": node}}]);
    spec
}

#[test]
fn a_weight_follows_the_endpoints_after_five_seconds_and_a_withdrawal_at_once() {
    let mut site = Site::new(&[weighted()]);
    add(&mut site.cluster, "web", &["192.0.2.9"], &["a", "a", "b"]);
    assert_eq!(site.weights_after(0), [2]);
    for count in 3..=6 {
        set_endpoints(&mut site.cluster, "web", &vec!["a"; count], &[]);
        assert_eq!(site.weights_after(1), [2]);
    }
    assert_eq!(site.weights_after(1), [6]);
    set_endpoints(&mut site.cluster, "web", &[], &["a"]);
    assert_eq!(site.weights_after(5), [1]);
    set_endpoints(&mut site.cluster, "web", &["b"], &[]);
    assert_eq!(site.weights_after(0), [0; 0]);
}

#[test]
fn a_shared_route_has_the_highest_weight_and_the_policy_cluster_has_none() {
    let aggregate = bgp("wide", json!({"weightByEndpoints": true, "aggregationLength": 24}));
    let mut site = Site::new(&[weighted(), aggregate]);
    add(&mut site.cluster, "web", &["192.0.2.9"], &["a", "a"]);
    add(&mut site.cluster, "sharer", &["192.0.2.9"], &["a", "a", "a"]);
    let spread = add(&mut site.cluster, "spread", &["192.0.2.10"], &["a"; 7]);
    site.cluster.set_service(key("spread"), Some(Service { local: false, ..spread }));
    assert_eq!(site.weights_after(0), [3, 3, 0]);
}

#[test]
fn shares_follow_the_weights_among_the_best_routes() {
    for (more, expected) in [
        (json!({}), [67, 17, 17]),
        (json!({"asPathPrepend": 1}), [80, 20, 0]),
        (json!({"med": 1}), [80, 20, 0]),
    ] {
        let mut site = Site::new(&[weighted(), bgp("standby", on("c", more))]);
        add(&mut site.cluster, "web", &["192.0.2.9"], &["a", "a", "a", "a", "b", "c"]);
        assert_eq!(site.shares(), expected);
    }
    let one = bgp("one", on("a", json!({"weightByEndpoints": true})));
    let mut site = Site::new(&[bgp("all", json!({})), one]);
    add(&mut site.cluster, "web", &["192.0.2.9"], &["a", "a", "b", "c"]);
    assert_eq!(site.shares(), [33; 3]);
}

#[test]
fn the_higher_value_wins_and_the_loser_is_named() {
    let (one, other) = (json!({"asPathPrepend": 3, "med": 5}), json!({"asPathPrepend": 2}));
    let mut site = Site::new(&[bgp("one", one), bgp("other", other)]);
    let service = add(&mut site.cluster, "web", &["192.0.2.9"], &["a"]);
    assert_eq!(site.sent_after(0), [Attributes { prepend: 3, med: Some(5), ..Default::default() }]);
    let losers =
        assess(&site.cluster, &service).unwrap().overridden("a", &site.cluster.nodes()["a"]);
    let [("other", fault)] = &losers[..] else { panic!("{losers:?}") };
    assert!(fault.to_string().starts_with("spec.asPathPrepend: BGPAdvertisement one sets 3"));
}

#[test]
fn a_cordon_marks_a_route_only_if_every_other_sender_can_take_its_connections() {
    let draining = |hosts: &[&str], partners: &[&str], absent: &[&str], cordoned: &[&str]| {
        let mut site = Site::new(&[bgp("all", json!({}))]);
        add(&mut site.cluster, "web", &["192.0.2.9"], hosts);
        cordoned.iter().for_each(|node| site.edit(node, |it| it.cordoned = true));
        site.draining(partners, absent)
    };
    let all = ["a", "b", "c"];
    assert_eq!(draining(&all, &["b", "c"], &[], &["a"]), [true]);
    assert_eq!(draining(&all, &["b", "c"], &[], &[]), [false], "no cordon");
    assert_eq!(draining(&all, &["b"], &[], &["a"]), [false], "c would break connections");
    assert_eq!(draining(&all, &["b"], &["c"], &["a"]), [true], "c has no speaker");
    assert_eq!(draining(&["a", "b"], &["b"], &[], &["a"]), [true], "c sends no route");
    assert_eq!(draining(&["a"], &["b", "c"], &[], &["a"]), [false], "no other node serves it");
    assert_eq!(draining(&all, &["b", "c"], &[], &all), [false], "all are cordoned");
}

#[test]
fn a_mark_lasts_until_the_cordon_ends_and_a_sharer_with_udp_prevents_it() {
    let mut site = Site::new(&[bgp("all", json!({}))]);
    add(&mut site.cluster, "web", &["192.0.2.9"], &["a", "b"]);
    add(&mut site.cluster, "dns-tcp", &["192.0.2.10"], &["a", "b"]);
    let udp = add(&mut site.cluster, "dns-udp", &["192.0.2.10"], &["a", "b"]);
    site.cluster.set_service(key("dns-udp"), Some(Service { is_all_tcp: false, ..udp }));
    site.edit("a", |it| it.cordoned = true);
    site.cluster.commit();
    assert_eq!(site.draining(&["b"], &[]), [true, false]);
    assert_eq!(["web", "dns-tcp"].map(|it| site.table.is_draining(&key(it))), [true, false]);
    assert_eq!(site.draining(&[], &[]), [true, false], "while b's speaker restarts");
    site.edit("a", |it| it.cordoned = false);
    assert_eq!(site.draining(&["b"], &[]), [false, false]);
}

#[test]
fn only_an_annotation_that_a_peer_names_is_a_change_and_a_node_without_it_sends_nothing() {
    let spec = json!({"myASN": 1, "peerASN": 2, "fromNode": {"peerAddress": "router"}});
    let mut site = Site::new(&[("BGPPeer", "tor", spec), bgp("all", json!({}))]);
    let service = add(&mut site.cluster, "web", &["192.0.2.9"], &["a", "b"]);
    site.cluster.commit();
    for (key, is_a_change) in [("heartbeat", false), ("router", true)] {
        site.edit("a", |it| drop(it.annotations.insert(key.into(), "198.51.100.1".into())));
        assert_eq!(site.cluster.commit().nodes.contains("a"), is_a_change);
    }
    let routes =
        |node| assess(&site.cluster, &service).unwrap().routes(node, &site.cluster.nodes()[node]);
    assert_eq!(routes("a").map(|routes| routes.len()), Ok(1));
    assert!(matches!(routes("b"), Err(Withheld::Unpeered(..))));
}
