use lodestone_crds::objects::NodeFacts;
use serde_json::json;

use super::*;
use crate::cluster::SliceReader;
use crate::testing::{Object, add, bgp, cluster, key, l2, peer, set_endpoints};

/// The speaker of node `a`, with the Service `web`.
struct Site {
    cluster: Cluster,
    turnover: Turnover,
    now: Instant,
}

impl Site {
    fn new(ready: &[&str]) -> Self {
        Self::with(&[l2("all", json!({}))], ready)
    }

    fn with(objects: &[Object], ready: &[&str]) -> Self {
        let mut cluster = cluster(objects);
        add(&mut cluster, "web", &["192.0.2.1"], ready);
        let mut site = Self { cluster, turnover: Turnover::new("a".into()), now: Instant::now() };
        site.set(ready, &[]);
        site.set_peers(&["b", "c"], &["b", "c"]);
        site
    }

    fn set(&mut self, ready: &[&str], terminating: &[&str]) {
        set_endpoints(&mut self.cluster, "web", ready, terminating);
        self.cluster.commit();
        self.turnover.handle_services(&mut self.cluster, &[key("web")].into(), self.now);
    }

    fn set_peers(&mut self, fit: &[&str], partners: &[&str]) {
        let [fit, partners] = [fit, partners].map(|all| all.iter().map(|&it| it.into()).collect());
        self.turnover.handle_peers(&mut self.cluster, &fit, &partners, self.now);
    }

    /// Runs for a while, and returns the nodes that were asked.
    fn run(&mut self, millis: u64, is_running: bool, health: impl Fn(&str) -> Health) -> String {
        let mut asked = BTreeSet::new();
        for _ in 0..=millis {
            while let Some(check) = self.turnover.poll_check(&mut self.cluster, self.now) {
                let subject = match &check.subject {
                    Subject::Proxy(node) => node.to_string(),
                    Subject::Pod => check.servers[0].port().to_string(),
                };
                let health = health(&subject);
                asked.insert(subject);
                self.turnover.handle_health(&mut self.cluster, check, health, is_running, self.now);
            }
            self.now += Duration::from_millis(1);
        }
        asked.into_iter().collect()
    }

    fn announces(&self) -> bool {
        self.cluster.endpoints(&key("web")).on("a")
    }
}

#[test]
fn a_node_with_a_new_pod_waits_for_its_proxy_while_another_node_serves() {
    let mut site = Site::new(&["b"]);
    site.set(&["a"], &["b"]);
    assert_eq!(site.run(60_000, true, |_| Health::Fails), "a");
    assert!(!site.announces() && site.cluster.endpoints(&key("web")).on("b"));
    site.run(1000, true, |_| Health::Passes);
    assert!(site.announces() && !site.cluster.endpoints(&key("web")).on("b"));
}

#[test]
fn a_proxy_is_asked_in_each_family_in_which_its_node_has_an_endpoint() {
    let asked = |nodes_with_ipv6: &[&str]| {
        let mut site = Site::new(&["b"]);
        add(&mut site.cluster, "web", &["192.0.2.1", "2001:db8::1"], &["b"]);
        let addresses = ["198.18.0.1", "2001:db8:1::1"].map(|it| it.parse().unwrap()).into();
        site.cluster.set_node("a", Some(NodeFacts { addresses, ..NodeFacts::default() }));
        let endpoints = Vec::from_iter(nodes_with_ipv6.iter().map(|it| json!({"nodeName": it})));
        let metadata =
            json!({"namespace": "shop", "labels": {"kubernetes.io/service-name": "web"}});
        let slice = json!({"metadata": metadata, "addressType": "IPv6", "endpoints": endpoints});
        let slice = SliceReader::default().read(serde_json::from_value(slice).unwrap());
        site.cluster.set_slice(key("web-6"), slice);
        site.set(&["a", "b"], &[]);
        let check = site.turnover.poll_check(&mut site.cluster, site.now).unwrap();
        Vec::from_iter(check.servers.iter().map(SocketAddr::to_string))
    };
    assert_eq!(asked(&["a", "b"]), ["198.18.0.1:30000", "[2001:db8:1::1]:30000"]);
    assert_eq!(asked(&["b"]), ["198.18.0.1:30000"]);
}

#[test]
fn nothing_waits_at_a_start_or_when_no_other_node_has_a_pod() {
    assert!(Site::new(&["a", "b"]).announces());
    let mut site = Site::new(&["b"]);
    site.set(&["a", "b"], &[]);
    assert!(!site.announces());
    site.set(&["a"], &[]);
    assert!(site.announces());
}

#[test]
fn no_node_waits_for_the_first_endpoints_of_a_service() {
    let mut site = Site::new(&[]);
    site.set(&["a", "b"], &[]);
    assert!(site.announces(), "the holder of a shared address would let it go");
}

#[test]
fn a_service_that_turns_local_is_announced_without_a_break() {
    let mut site = Site::new(&["b"]);
    for local in [false, true] {
        let service = Service { local, ..site.cluster.service(&key("web")).unwrap().clone() };
        site.cluster.set_service(key("web"), Some(service));
        site.set(&["a", "b"], &[]);
        assert!(site.announces());
    }
}

#[test]
fn a_check_that_nothing_answers_holds_a_node_back_only_if_its_proxy_is_gone() {
    let mut site = Site::new(&["b"]);
    site.set(&["a", "b"], &[]);
    site.run(5000, false, |_| Health::Silent);
    assert!(!site.announces());
    site.run(1000, true, |_| Health::Silent);
    assert!(site.announces());
}

#[test]
fn a_terminating_pod_serves_until_a_successor_does_and_has_had_time_to_announce() {
    let mut site = Site::new(&["a"]);
    site.set(&["b", "c"], &["a"]);
    assert_eq!(site.run(500, true, |_| Health::Fails), "bc");
    let only_c = |node: &str| if node == "c" { Health::Passes } else { Health::Fails };
    site.run(100, true, only_c);
    assert!(site.announces());
    site.run(200, true, only_c);
    assert!(!site.announces());
}

#[test]
fn a_successor_is_trusted_in_time_if_it_cannot_be_asked_and_at_once_if_its_pod_is_old() {
    let mut site = Site::new(&["a"]);
    site.set(&["b"], &["a"]);
    site.run(1900, true, |_| Health::Silent);
    assert!(site.announces());
    site.run(500, true, |_| Health::Silent);
    assert!(!site.announces());

    let mut site = Site::new(&["a", "b"]);
    site.now += LONGEST_LAG;
    site.set(&["b"], &["a"]);
    assert_eq!((site.run(0, true, |_| Health::Fails), site.announces()), (String::new(), false));
}

#[test]
fn with_no_hand_over_or_no_fit_successor_a_pod_keeps_its_traffic_while_it_serves() {
    for (fit, partners) in [(&["b", "c"][..], &["b"][..]), (&[], &["b", "c"])] {
        let mut site = Site::new(&["a", "b", "c"]);
        site.set_peers(fit, partners);
        site.set(&["b", "c"], &["a"]);
        site.run(60_000, true, |_| Health::Passes);
        assert!(site.announces());
        site.set_peers(&["b"], &["b"]);
        site.run(0, true, |_| Health::Passes);
        assert!(!site.announces());
    }
}

#[test]
fn with_no_hand_over_a_pod_that_closes_all_its_ports_gives_way() {
    let mut site = Site::new(&["a", "b"]);
    site.set_peers(&["b"], &[]);
    site.set(&["b"], &["a"]);
    assert_eq!((site.run(5000, true, |_| Health::Silent), site.announces()), ("80".into(), true));
    let only_443 = |port: &str| if port == "443" { Health::Passes } else { Health::Fails };
    site.run(5000, true, only_443);
    assert!(site.announces());
    site.run(100, true, |_| Health::Fails);
    assert!(!site.announces());
}

#[test]
fn a_node_waits_for_no_other_that_is_down_or_would_not_announce() {
    let breaks: [fn(&mut Site); 2] = [
        |site| site.set_peers(&["c"], &["c"]),
        |site| {
            let labels =
                [("node.kubernetes.io/exclude-from-external-load-balancers".into(), String::new())]
                    .into();
            site.cluster.set_node("b", Some(NodeFacts { labels, ..NodeFacts::default() }));
            site.turnover.reconsider(&mut site.cluster, site.now);
        },
    ];
    for fault in breaks {
        let mut site = Site::new(&["b"]);
        site.set(&["a", "b"], &[]);
        assert!(!site.announces());
        fault(&mut site);
        assert!(site.announces());
        site.set(&["b"], &["a"]);
        site.run(60_000, true, |_| Health::Passes);
        assert!(site.announces());
    }
}

#[test]
fn a_node_that_was_relieved_announces_again_when_its_successor_dies() {
    let mut site = Site::new(&["a"]);
    site.set(&["b"], &["a"]);
    site.run(500, true, |_| Health::Passes);
    assert!(!site.announces());
    site.set_peers(&["c"], &["c"]);
    assert!(site.announces());
}

#[test]
fn a_node_with_no_bgp_peer_is_no_successor() {
    let mut router = peer("router", "198.18.0.254");
    router.2["nodeSelectors"] = json!([{"matchLabels": {"name": "a"}}]);
    let mut site = Site::with(&[bgp("all", json!({})), router], &["a"]);
    site.set(&["b"], &["a"]);
    assert_eq!((site.run(500, true, |_| Health::Passes), site.announces()), (String::new(), true));
}

#[test]
fn a_pod_that_stops_serving_ends_the_wait_and_leaves_nothing_behind() {
    let mut site = Site::new(&["a"]);
    site.set(&["b"], &["a"]);
    site.run(10, true, |_| Health::Fails);
    site.set(&["b"], &[]);
    assert!(!site.announces() && site.turnover.hosted.is_empty());
    assert_eq!(site.turnover.poll_timeout(), None);
}
