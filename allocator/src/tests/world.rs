//! A controller, an API server, and a network between them that a test controls.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use k8s_openapi::api::core::v1 as core;
use lodestone_crds::kinds::Usage;
use lodestone_crds::service::Classes;
use lodestone_crds::{Config, Key, Objects};
use lodestone_runtime::Change;
use serde::Deserialize;
use serde_json::{Value, json};

use super::oracle::Oracle;
use crate::control::{Controller, Handover, Write, WriteResult};
use crate::dependencies::{Dependencies, Dependency};
use crate::service::Service;

pub(super) const RELEASE_DELAY: Duration = Duration::from_secs(30);
pub(super) const MOST_ANNOTATION_BYTES: usize = 262_144;

pub(super) struct World {
    pub controller: Controller,
    /// What the API server holds.
    pub stored: BTreeMap<Key, Value>,
    /// What the controller has been shown.
    pub seen: BTreeMap<Key, Value>,
    /// The changes that the watch has yet to deliver.
    pub unseen: VecDeque<(Key, Option<Value>)>,
    pub config: Arc<Config>,
    /// The reasons of the events recorded, by Service.
    pub events: BTreeMap<Key, Vec<&'static str>>,
    pub writes: usize,
    pub dependencies: Dependencies,
    objects: Objects,
    version: u64,
    start: Instant,
    elapsed: Duration,
}

impl World {
    /// `pools` is a YAML map from names to specs.
    pub(super) fn new(pools: &str) -> Self {
        let mut world = Self {
            controller: Controller::new(RELEASE_DELAY, Handover::Clean),
            stored: BTreeMap::new(),
            seen: BTreeMap::new(),
            unseen: VecDeque::new(),
            config: Arc::default(),
            events: BTreeMap::new(),
            writes: 0,
            dependencies: Vec::new(),
            objects: Objects::default(),
            version: 0,
            start: Instant::now(),
            elapsed: Duration::ZERO,
        };
        world.set_pools(pools);
        world.restart(Handover::Clean);
        world
    }

    pub(super) fn set_pools(&mut self, pools: &str) {
        self.configure(yaml(pools));
    }

    pub(super) fn configure(&mut self, pools: Value) {
        self.objects.pools = pool_objects(pools).pools;
        self.compile();
    }

    /// Replaces the addresses that the cluster depends on.
    pub(super) fn depend_on(&mut self, addresses: &[(&str, Dependency)]) {
        self.dependencies = addresses.iter().map(|(it, why)| (it.parse().unwrap(), *why)).collect();
        self.controller.observe_dependencies(key("cluster"), self.dependencies.clone());
    }

    /// Judges by what the controller has been shown.
    pub(super) fn oracle(&self) -> Oracle<'_> {
        Oracle { config: &self.config, services: &self.seen, dependencies: &self.dependencies }
    }

    /// Deletes a Service, and creates it again as a backup would: with no status.
    pub(super) fn restore(&mut self, name: &str) {
        let Some(old) = self.stored.get(&key(name)).cloned() else { return };
        self.delete(name);
        let metadata = json!({"annotations": old["metadata"]["annotations"]});
        self.edit(name, json!({"metadata": metadata, "spec": old["spec"]}));
    }

    pub(super) fn usage(&self, pool: &str) -> Usage {
        self.controller.planner().usage(self.config.pool(pool).unwrap())
    }

    /// Sets the spec of the one BGPAdvertisement.
    pub(super) fn advertise(&mut self, spec: Value) {
        let advert = json!({"kind": "BGPAdvertisement", "metadata": {"name": "bgp"}, "spec": spec});
        self.objects.apply(advert).unwrap();
        self.compile();
    }

    fn compile(&mut self) {
        self.config = Arc::new(Config::compile(&self.objects, None));
        self.controller.configure(self.config.clone());
    }

    /// Creates a Service, or merges `changes` into it. The name may have a namespace.
    pub(super) fn edit(&mut self, name: &str, changes: Value) {
        let key = key(name);
        let mut service = self.stored.get(&key).cloned().unwrap_or_else(|| {
            self.elapsed += Duration::from_secs(1);
            json!({
                "metadata": {
                    "namespace": key.namespace(),
                    "name": key.name(),
                    "uid": format!("uid-{}", self.version),
                    "creationTimestamp": self.clock(),
                },
                "spec": {"type": "LoadBalancer", "clusterIPs": ["10.96.0.1"], "ports": [{"port": 80}]},
            })
        });
        merge(&mut service, &changes);
        if service["spec"]["type"] != "LoadBalancer" {
            merge(&mut service, &json!({"status": {"loadBalancer": null}}));
        }
        self.store(key, service);
    }

    /// [`Self::edit`] with `metallb.io/` annotations and a spec in YAML, and then [`Self::settle`].
    /// Returns the addresses that the Service ends up with.
    pub(super) fn apply(&mut self, name: &str, annotations: &str, spec: &str) -> String {
        let annotations = yaml(annotations);
        let annotations = annotations.as_object().unwrap().iter().map(|(key, value)| {
            (
                if key.contains('/') { key.clone() } else { format!("metallb.io/{key}") },
                value.clone(),
            )
        });
        let metadata = json!({"annotations": Value::from_iter(annotations)});
        self.edit(name, json!({"metadata": metadata, "spec": yaml(spec)}));
        self.settle();
        self.holds(name)
    }

    pub(super) fn delete(&mut self, name: &str) {
        if self.stored.remove(&key(name)).is_some() {
            self.version += 1;
            self.unseen.push_back((key(name), None));
        }
    }

    /// The addresses in the status, with spaces between them.
    pub(super) fn holds(&self, name: &str) -> String {
        addresses(&self.stored[&key(name)]).join(" ")
    }

    /// The reason and the message of the condition.
    pub(super) fn says(&self, name: &str) -> String {
        words(condition(&self.stored[&key(name)], "Allocated").unwrap())
    }

    /// The same for `AddressAtRisk`, or nothing.
    pub(super) fn warning(&self, name: &str) -> String {
        condition(&self.stored[&key(name)], "AddressAtRisk").map(words).unwrap_or_default()
    }

    pub(super) fn events(&self, name: &str) -> &[&'static str] {
        self.events.get(&key(name)).map_or(&[], Vec::as_slice)
    }

    /// Delivers one change, if there is one.
    pub(super) fn deliver(&mut self) -> bool {
        self.unseen.pop_front().map(|(key, service)| self.show(key, service)).is_some()
    }

    /// Drops the undelivered changes and lists afresh, as after an expired watch.
    pub(super) fn relist(&mut self) {
        self.unseen.clear();
        self.controller.observe(Change::Listing);
        for (key, service) in self.stored.clone() {
            if self.seen.get(&key) != Some(&service) {
                self.show(key, Some(service));
                assert!(self.next_write().is_none(), "it wrote before the list was complete");
            }
        }
        let gone = self.seen.keys().filter(|key| !self.stored.contains_key(key));
        for key in gone.cloned().collect::<Vec<_>>() {
            self.show(key, None);
        }
        self.controller.observe(Change::Synced);
    }

    pub(super) fn restart(&mut self, handover: Handover) {
        let usages = Vec::from_iter(self.config.pools.iter().map(|it| self.usage(&it.name)));
        self.controller = Controller::new(RELEASE_DELAY, handover);
        self.controller.observe_dependencies(key("cluster"), self.dependencies.clone());
        for namespace in ["default", "one", "two", "evil"] {
            self.controller.observe_namespace(namespace, Some(Default::default()));
        }
        self.seen.clear();
        self.relist();
        usages.iter().for_each(|usage| self.controller.recall(usage));
        self.controller.configure(self.config.clone());
    }

    pub(super) fn next_write(&mut self) -> Option<Write> {
        let write = self.controller.next_write(self.start + self.elapsed, self.clock());
        for (service, _, notice) in self.controller.take_notices() {
            self.events.entry(service).or_default().push(notice.reason);
        }
        self.writes += usize::from(write.is_some());
        write
    }

    /// The write reaches the API server.
    pub(super) fn land(&mut self, write: &Write) -> WriteResult {
        let Some(old) = self.stored.get(&write.service) else { return WriteResult::Outdated };
        let differs = |field| old["metadata"][field] != write.patch["metadata"][field];
        if differs("uid") || differs("resourceVersion") {
            return WriteResult::Outdated;
        }
        let mut new = old.clone();
        merge(&mut new, &write.patch);
        if let Some(changes) = write.patch["status"]["conditions"].as_array() {
            let conditions = merge_conditions(&old["status"]["conditions"], changes);
            merge(&mut new, &json!({"status": {"conditions": conditions}}));
        }
        let annotations = new["metadata"]["annotations"].as_object().into_iter().flatten();
        let sizes = annotations.map(|(key, value)| key.len() + value.as_str().unwrap().len());
        if sizes.sum::<usize>() > MOST_ANNOTATION_BYTES {
            return WriteResult::Refused("the annotations are too long".into());
        }
        assert_ne!(new, *old, "a write that changes nothing leaves the version as it is");
        self.store(write.service.clone(), new);
        WriteResult::Applied
    }

    pub(super) fn answer(&mut self, write: &Write, outcome: WriteResult) {
        self.controller.finish(write, outcome, self.start + self.elapsed);
    }

    /// Runs with no faults until nothing is left to do at this moment.
    pub(super) fn settle(&mut self) {
        for _ in 0..100_000 {
            while self.deliver() {}
            let Some(write) = self.next_write() else { return };
            let outcome = self.land(&write);
            self.answer(&write, outcome);
        }
        panic!("it never settles");
    }

    pub(super) fn pass(&mut self, time: Duration) {
        self.elapsed += time;
    }

    /// Settles, and jumps from deadline to deadline until there is none.
    pub(super) fn run_out(&mut self) {
        self.settle();
        while self.jump(Duration::MAX) {
            self.settle();
        }
    }

    /// Goes to the next deadline, if there is one within this time.
    pub(super) fn jump(&mut self, within: Duration) -> bool {
        let is_near = |deadline: &Instant| *deadline - (self.start + self.elapsed) <= within;
        let Some(deadline) = self.controller.deadline().filter(is_near) else { return false };
        assert!(deadline > self.start + self.elapsed, "the driver would spin");
        self.elapsed = deadline - self.start;
        true
    }

    fn store(&mut self, key: Key, mut service: Value) {
        self.version += 1;
        service["metadata"]["resourceVersion"] = self.version.to_string().into();
        self.stored.insert(key.clone(), service.clone());
        self.unseen.push_back((key, Some(service)));
    }

    fn show(&mut self, key: Key, service: Option<Value>) {
        let parsed = service.as_ref().map(|service| core::Service::deserialize(service).unwrap());
        match parsed.and_then(|service| Service::trim(&service, &Classes::default())) {
            Some(trimmed) => self.controller.observe(Change::Applied(key.clone(), trimmed)),
            None => self.controller.observe(Change::Deleted(key.clone())),
        }
        match service {
            Some(service) => self.seen.insert(key, service),
            None => self.seen.remove(&key),
        };
    }

    pub(super) fn clock(&self) -> Timestamp {
        Timestamp::from_second(1_800_000_000 + self.elapsed.as_secs() as i64).unwrap()
    }
}

pub(super) fn compile(pools: Value) -> Config {
    Config::compile(&pool_objects(pools), None)
}

fn pool_objects(pools: Value) -> Objects {
    let mut objects = Objects::default();
    for (name, spec) in pools.as_object().unwrap() {
        let pool = json!({"kind": "IPAddressPool", "metadata": {"name": name}, "spec": spec});
        objects.apply(pool).unwrap();
    }
    objects
}

pub(super) fn addresses(service: &Value) -> Vec<&str> {
    let ingress = service["status"]["loadBalancer"]["ingress"].as_array().into_iter().flatten();
    ingress.filter_map(|entry| entry["ip"].as_str()).collect()
}

pub(super) fn condition<'a>(service: &'a Value, name: &str) -> Option<&'a Value> {
    let mut conditions = service["status"]["conditions"].as_array()?.iter();
    conditions.find(|condition| condition["type"] == format!("lodestone.io/{name}"))
}

fn words(condition: &Value) -> String {
    let [reason, message] = ["reason", "message"].map(|field| condition[field].as_str().unwrap());
    format!("{reason}: {message}")
}

pub(super) fn key(name: &str) -> Key {
    let (namespace, name) = name.split_once('/').unwrap_or(("default", name));
    Key::new(namespace, name)
}

/// The entries of a YAML flow map.
pub(super) fn yaml(entries: &str) -> Value {
    serde_saphyr::from_str(&format!("{{{entries}}}")).unwrap()
}

/// A strategic merge, by type. `Allocated` is put first, where the tests look for it.
fn merge_conditions(old: &Value, changes: &[Value]) -> Option<Vec<Value>> {
    let is_kept = |old: &&Value| changes.iter().all(|change| change["type"] != old["type"]);
    let kept = old.as_array().into_iter().flatten().filter(is_kept);
    let set = changes.iter().filter(|change| change["$patch"] != "delete");
    let mut conditions: Vec<Value> = kept.chain(set).cloned().collect();
    conditions.sort_by_key(|condition| condition["type"] != "lodestone.io/Allocated");
    Some(conditions).filter(|conditions| !conditions.is_empty())
}

/// RFC 7386.
fn merge(target: &mut Value, patch: &Value) {
    let Value::Object(fields) = patch else { return *target = patch.clone() };
    if !target.is_object() {
        *target = json!({});
    }
    for (name, value) in fields {
        match value {
            Value::Null => {
                target.as_object_mut().unwrap().remove(name);
            }
            _ => merge(&mut target[name], value),
        }
    }
}
