//! Compiling configuration objects.

mod conflicts;
mod gateways;
mod peers;
mod pools;
mod racks;

use jiff::Timestamp;
use lodestone_crds::config::Subnets;
use lodestone_crds::kinds::{Body, Object, Status};
use lodestone_crds::{Config, InEffect, Kind, Labels, Objects, Verdict};
use serde_json::{Value, json};

/// The objects of a cluster, created a second apart.
#[derive(Clone, Debug, Default)]
struct Cluster {
    objects: Objects,
    nodes: Option<Vec<Labels>>,
    subnets: Subnets,
    clock: i64,
}

impl Cluster {
    /// Applies an object whose spec is YAML.
    fn apply(&mut self, kind: Kind, name: &str, spec: &str) -> &mut Self {
        self.clock += 1;
        let spec: Value = serde_saphyr::from_str(spec).unwrap();
        let metadata = json!({"name": name, "creationTimestamp": self.now()});
        self.objects.apply(json!({"kind": kind, "metadata": metadata, "spec": spec})).unwrap();
        self
    }

    fn pool(&mut self, name: &str, addresses: &str) -> &mut Self {
        self.apply(Kind::IPAddressPool, name, &format!("addresses: [{addresses}]"))
    }

    fn compile(&self) -> Config {
        let nodes: Option<Vec<&Labels>> = self.nodes.as_ref().map(|all| all.iter().collect());
        Config::compile(&self.objects, nodes.as_deref())
    }

    /// Writes the statuses as the allocator would, and returns how many changed.
    fn record(&mut self) -> usize {
        self.clock += 1;
        let updates = self.compile().status_updates(
            &self.objects,
            |p| p.usage(0, 0),
            &self.subnets,
            self.now(),
        );
        let count = updates.len();
        for mut update in updates {
            update.status = serde_json::from_value(update.body()["status"].take()).unwrap();
            *self.status(update.kind, update.name()) = update.status.clone();
        }
        count
    }

    fn status(&mut self, kind: Kind, name: &str) -> &mut Status {
        fn find<'a, S: Body>(all: &'a mut [Object<S>], name: &str) -> &'a mut Status {
            &mut all.iter_mut().find(|object| object.name() == name).unwrap().status
        }
        match kind {
            Kind::IPAddressPool => find(&mut self.objects.pools, name),
            Kind::L2Advertisement => find(&mut self.objects.l2_advertisements, name),
            Kind::BGPAdvertisement => find(&mut self.objects.bgp_advertisements, name),
            Kind::BGPPeer => find(&mut self.objects.peers, name),
            Kind::BFDProfile => find(&mut self.objects.bfd_profiles, name),
            Kind::Community => find(&mut self.objects.communities, name),
            _ => panic!("{kind} is no configuration"),
        }
    }

    fn verdict(&self, kind: Kind, name: &str) -> Verdict {
        self.compile().verdict(kind, name).unwrap().clone()
    }

    #[track_caller]
    fn assert_fault(&self, kind: Kind, name: &str, in_effect: InEffect, text: &str) {
        let verdict = self.verdict(kind, name);
        assert!(verdict.fault.is_some() && verdict.message().contains(text), "{verdict}");
        assert_eq!(verdict.in_effect, in_effect, "{verdict}");
    }

    #[track_caller]
    fn assert_valid(&self) {
        assert_eq!(self.compile().error_summary(), "");
    }

    fn now(&self) -> Timestamp {
        Timestamp::from_second(self.clock).unwrap()
    }
}

fn labels(pairs: &[(&str, &str)]) -> Labels {
    pairs.iter().map(|(key, value)| (key.to_string(), value.to_string())).collect()
}

#[test]
fn objects_stored_under_another_schema_are_read_and_judged() {
    let documents = serde_saphyr::from_multiple(
        "{kind: L2Advertisement, metadata: {name: bare}, status: {conditions: 7}}
---
{kind: BGPAdvertisement, metadata: {name: a}, spec: {localPref: -5, future: true}}
---
{kind: BGPPeer, metadata: {name: p}, spec: {myASN: 1, peerASN: 2, interface: a, holdTime: soon}}
---
kind: IPAddressPool
metadata: {name: p}
spec: {addresses: [192.0.2.0/24], serviceAllocation: {priority: -3}}
status: {assignedIPv4: 1, assignedIPv6: 0, availableIPv4: -1, availableIPv6: 0}",
    );
    let mut objects = Objects::default();
    documents.unwrap().into_iter().for_each(|document| objects.apply(document).unwrap());
    let config = Config::compile(&objects, None);
    assert_eq!((config.pools.len(), config.l2_advertisements.len()), (1, 1));
    let fields: Vec<_> = config.faults().map(|v| &v.fault.as_ref().unwrap().field).collect();
    assert_eq!(fields, ["spec.holdTime", "spec.localPref"]);
}

#[test]
fn selectors_match_as_in_kubernetes() {
    let mut cluster = Cluster::default();
    let spec = "nodeSelectors:
      - matchLabels: {rack: a}
        matchExpressions: [{key: zone, operator: NotIn, values: [x]}, {key: gpu, operator: DoesNotExist}]
      - matchExpressions: [{key: edge, operator: Exists}, {key: zone, operator: In, values: [x]}]";
    let config = cluster.apply(Kind::L2Advertisement, "a", spec).compile();
    let matches = |pairs| config.l2_advertisements[0].node_selectors.matches(&labels(pairs));
    assert!(matches(&[("rack", "a")]));
    assert!(matches(&[("edge", ""), ("zone", "x")]));
    assert!(!matches(&[("rack", "a"), ("zone", "x")]));
    assert!(!matches(&[("rack", "a"), ("gpu", "")]));
    assert!(!matches(&[("edge", "")]));
}

#[test]
fn a_malformed_selector_is_quoted() {
    for (selector, text) in [
        ("{matchLabels: {rack: a b}}", "\"a b\" cannot be part of a label"),
        ("{matchLabels: {a/b/c: d}}", "\"a/b/c\""),
        ("{matchExpressions: [{key: a, operator: Gt, values: [b]}]}", "\"Gt\""),
        ("{matchExpressions: [{key: a, operator: In, values: [b, b]}]}", "values[1]: \"b\""),
    ] {
        let mut cluster = Cluster::default();
        cluster.apply(Kind::L2Advertisement, "a", &format!("nodeSelectors: [{selector}]"));
        cluster.assert_fault(Kind::L2Advertisement, "a", InEffect::Nothing, text);
    }
}
