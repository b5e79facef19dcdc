//! What each token may and may not do in one installation.

use anyhow::Result;
use lodestone_crds::reports::{bgp_status_name, label_value, service_labels};
use lodestone_tests::{Lab, eventually};
use serde_json::{Value, json};

use crate::account::{Account, Call};

pub(crate) struct Site<'a> {
    pub lab: &'a Lab,
    pub namespace: &'a str,
    /// What comes before the names of the accounts and of the key's Secret.
    pub prefix: &'a str,
}

const STATE: &str = "ConfigurationState";
const LAYER2: &str = "ServiceL2Status";
const BGP: &str = "ServiceBGPStatus";
const BY_RBAC: &str = " cannot ";

impl Site<'_> {
    #[track_caller]
    pub(crate) fn assert_is_confined(&self) {
        self.furnish();
        let speaker = self.account("speaker", "a");
        // The API server takes a moment to load a policy, so the whole list is tried again.
        eventually("every token reaches its own work and no more", || {
            let results = [
                self.services(&speaker),
                self.own_reports(&speaker),
                self.others_reports(&speaker),
                self.long_names(),
                self.events(&speaker),
                self.secrets(&speaker),
                self.grants(),
                self.pods(&speaker),
            ];
            let faults = results.into_iter().flatten().filter_map(Result::err);
            let faults = Vec::from_iter(faults.map(|fault| fault.to_string()));
            anyhow::ensure!(faults.is_empty(), "{} faults:\n{}", faults.len(), faults.join("\n"));
            Ok(())
        });
    }

    pub(crate) fn account(&self, name: &str, node: &str) -> Account<'_> {
        Account::on_node(self.lab, self.namespace, &format!("{}{name}", self.prefix), node)
    }

    /// The nodes `a` and `b` each have a report of every kind, for the Service of their name.
    fn furnish(&self) {
        for node in ["a", "b", &long_name("a"), &long_name("b")] {
            let object = json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": node}});
            self.lab.apply_json(object).unwrap();
        }
        let mut allocators = self.report(STATE, "a", "");
        allocators["metadata"] = json!({"name": "controller", "namespace": self.namespace});
        let reports =
            ["a", "b"].map(|node| [STATE, LAYER2, BGP].map(|it| self.report(it, node, node)));
        let long = [STATE, BGP].map(|kind| self.report(kind, &long_name("b"), "b"));
        for report in reports.into_iter().flatten().chain(long).chain([allocators]) {
            eventually("the CRDs are served", || self.lab.apply_json(report.clone()));
        }
        let asking =
            json!({"metadata": {"annotations": {"lodestone.io/rebalance": "now", "x": ""}}});
        self.lab.patch(LAYER2, self.namespace, "l2-default.b", asking);
        let metadata = json!({"name": "unrelated", "namespace": self.namespace});
        self.lab
            .apply_json(json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata}))
            .unwrap();
    }

    fn services(&self, speaker: &Account) -> Vec<Result<()>> {
        let path = "/api/v1/namespaces/default/services/kubernetes";
        let labels =
            json!({"metadata": {"labels": {"service.kubernetes.io/service-proxy-name": "x"}}});
        let refused = |suffix| {
            speaker.may_not(&Call("PATCH", format!("{path}{suffix}"), labels.clone()), BY_RBAC)
        };
        ["", "/status"].map(refused).into()
    }

    fn own_reports(&self, speaker: &Account) -> Vec<Result<()>> {
        let mut results = Vec::new();
        for kind in [STATE, LAYER2, BGP] {
            let own = self.report(kind, "a", "a");
            let edit = |metadata| self.patch(&own, "", json!({"metadata": metadata}));
            results.extend([
                speaker.may(&self.set_status(&own, "a", "a")),
                speaker.may_not(&edit(json!({"labels": {"app": "x"}})), "only the metadata.labels"),
                speaker.may_not(&edit(json!({"annotations": {"x": ""}})), "metadata.annotations"),
                speaker.may_not(&edit(json!({"finalizers": ["x.example/x"]})), "finalizers"),
                speaker.may_not(&edit(json!({"ownerReferences": [self.owner("b")]})), "ownerRef"),
                speaker.may_not(
                    &edit(json!({"labels": labels(kind, "b", "a")})),
                    "must name the node",
                ),
            ]);
        }
        for kind in [LAYER2, BGP] {
            let own = self.report(kind, "a", "a");
            results.extend([
                speaker.may(&self.create(self.report(kind, "a", "new"))),
                speaker.may(&self.delete(&own)),
                speaker.may_not(&self.set_status(&own, "b", "a"), "status must name"),
                speaker.may_not(&self.set_status(&own, "a", "b"), "status must name"),
            ]);
        }
        results
    }

    fn others_reports(&self, speaker: &Account) -> Vec<Result<()>> {
        let mut results = Vec::new();
        let take = |kind, report: &Value| {
            let owners = json!(self.report(kind, "a", "b")["metadata"]["ownerReferences"]);
            let metadata = json!({"labels": labels(kind, "a", "b"), "ownerReferences": owners});
            self.patch(report, "", json!({"metadata": metadata}))
        };
        for kind in [STATE, LAYER2, BGP] {
            let other = self.report(kind, "b", "b");
            let mut squatter = self.report(kind, "a", "new");
            squatter["metadata"]["name"] = json!("speaker-c");
            results.extend([
                speaker.may_not(&self.set_status(&other, "a", "b"), "must name the node"),
                speaker.may_not(
                    &self.create(self.report(kind, &long_name("a"), "c")),
                    "must name the node",
                ),
                speaker.may_not(&self.create(squatter), "metadata.name"),
                match kind {
                    LAYER2 => speaker.may(&take(kind, &other)),
                    _ => speaker.may_not(&take(kind, &other), "metadata.name"),
                },
                speaker.may_not(
                    &self.delete(&other),
                    if kind == STATE { BY_RBAC } else { "must name" },
                ),
            ]);
        }
        let allocators = json!({"kind": STATE, "metadata": {"name": "controller"}});
        let unset = |key: &str| {
            let patch = json!({"metadata": {"annotations": {key: null}}});
            self.patch(&self.report(LAYER2, "b", "b"), "", patch)
        };
        results.extend([
            speaker.may_not(&self.set_status(&allocators, "a", ""), "must name the node"),
            speaker.may_not(&take(STATE, &allocators), "metadata.name"),
            speaker.may(&unset("lodestone.io/rebalance")),
            speaker.may_not(&unset("x"), "metadata.annotations"),
        ]);
        results
    }

    /// The two names differ only where their labels have the hash.
    fn long_names(&self) -> Vec<Result<()>> {
        let (own, other) = (long_name("a"), long_name("b"));
        let speaker = self.account("speaker", &own);
        let creations = [STATE, LAYER2, BGP].map(|it| self.create(self.report(it, &own, "new")));
        let mut results = Vec::from_iter(creations.iter().map(|call| speaker.may(call)));
        let (state, bgp) = (self.report(STATE, &other, "b"), self.report(BGP, &other, "b"));
        results.extend([
            speaker.may_not(&self.set_status(&state, &own, "b"), "metadata.name"),
            speaker.may_not(&self.set_status(&bgp, &own, "b"), "ownerReferences"),
            speaker.may_not(&self.delete(&bgp), "ownerReferences"),
        ]);
        results
    }

    fn events(&self, speaker: &Account) -> Vec<Result<()>> {
        let refused = |pointer, value, words| speaker.may_not(&event(pointer, value), words);
        vec![
            speaker.may(&event("/reason", json!("nodeAssigned"))),
            speaker.may(&event("/reason", json!("announceFailed"))),
            speaker.may(&event("/reason", json!("AddressConflict"))),
            refused("/reason", json!("IPAllocated"), "may record only"),
            refused("/involvedObject/kind", json!("Pod"), "may record only"),
            refused("/source/host", json!("b"), "must name this speaker"),
            refused("/source/component", json!("kubelet"), "must name this speaker"),
            refused("/message", json!("announcing from node \"b\""), "must name this speaker"),
            refused("/metadata", json!({"name": "e", "finalizers": ["x.example/x"]}), "finalizers"),
        ]
    }

    fn secrets(&self, speaker: &Account) -> Vec<Result<()>> {
        let key = format!("{}memberlist", self.prefix);
        let path = format!("/api/v1/namespaces/{}/secrets", self.namespace);
        let get = |suffix: &str| Call("GET", format!("{path}{suffix}"), Value::Null);
        let edit = |patch| Call("PATCH", format!("{path}/{key}"), patch);
        let set = |value| json!({"data": {"secretkey": value}});
        let mut results = vec![
            speaker.may(&get(&format!("?fieldSelector=metadata.name={key}"))),
            speaker.may_not(&get(""), BY_RBAC),
            speaker.may_not(&get("/unrelated"), BY_RBAC),
            speaker.may_not(&get("?fieldSelector=metadata.name=unrelated"), BY_RBAC),
        ];
        self.lab.patch("Secret", self.namespace, &key, set(Some("a2V5")));
        for value in [Some("bmV3"), None] {
            results.push(speaker.may_not(&edit(set(value)), "while it is empty"));
        }
        // A line break, and the manual's way to rotate the key.
        for empty in [Some("Cg=="), None] {
            self.lab.patch("Secret", self.namespace, &key, set(empty));
            results.push(speaker.may(&edit(set(Some("bmV3")))));
        }
        let others = [
            json!({"data": {"other": "bmV3"}}),
            json!({"immutable": true}),
            json!({"metadata": {"labels": {"x": ""}}}),
            json!({"metadata": {"ownerReferences": [self.owner("a")]}}),
        ];
        results.extend(others.map(|patch| speaker.may_not(&edit(patch), "nothing but data")));
        results
    }

    fn grants(&self) -> Vec<Result<()>> {
        let (allocator, speaker) = (self.account("controller", "a"), self.account("speaker", "a"));
        let roles =
            format!("/apis/rbac.authorization.k8s.io/v1/namespaces/{}/roles", self.namespace);
        let edit = |patch| Call("PATCH", format!("{roles}/lodestone-speaker-secrets"), patch);
        let rules = |field: &str, value: Value| {
            let mut rule = json!({
                "apiGroups": [""], "resources": ["secrets"], "resourceNames": ["md5"],
                "verbs": ["list", "watch"],
            });
            rule[field] = value;
            edit(json!({"rules": [rule]}))
        };
        let (proper, refused) = (rules("resourceNames", json!(["tor"])), "rules may only");
        let other_role = Call("PATCH", format!("{roles}/{}speaker", self.prefix), proper.2.clone());
        let secrets = format!("/api/v1/namespaces/{}/secrets", self.namespace);
        vec![
            allocator.may(&proper),
            allocator.may(&edit(json!({"rules": []}))),
            speaker.may_not(&proper, BY_RBAC),
            allocator.may_not(&other_role, BY_RBAC),
            allocator.may_not(&Call("GET", secrets, Value::Null), BY_RBAC),
            allocator.may_not(&rules("resourceNames", json!([])), refused),
            allocator.may_not(&rules("resourceNames", json!([""])), refused),
            allocator.may_not(&rules("resourceNames", json!(["sh.helm.release.v1.x.v1"])), refused),
            allocator.may_not(&rules("resources", json!(["pods"])), refused),
            allocator.may_not(&rules("verbs", json!(["*"])), refused),
            allocator.may_not(&edit(json!({"metadata": {"labels": {"x": ""}}})), "but the rules"),
        ]
    }

    fn pods(&self, speaker: &Account) -> Vec<Result<()>> {
        let allocator = self.account("controller", "a");
        let path = "/api/v1/namespaces/default/pods/tenant";
        let spec = json!({"nodeName": "b", "containers": [{"name": "app", "image": "none"}]});
        let metadata = json!({"name": "tenant"});
        let pod = json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec});
        self.lab.apply_json(pod).unwrap();
        let conditions = |status: &str, reason: Option<&str>| {
            let ready = json!({"type": "Ready", "status": status, "reason": reason});
            json!({"status": {"conditions": [{"type": "ContainersReady", "status": "True"}, ready]}})
        };
        let edit = |patch| Call("PATCH", format!("{path}/status"), patch);
        let (ready, marked) =
            (conditions("True", None), conditions("False", Some("LodestoneNodeDown")));
        let with = |parent: &str, key: &str, value: Value| {
            let mut patch = marked.clone();
            patch["metadata"] = json!({});
            patch.pointer_mut(parent).unwrap()[key] = value;
            allocator.may_not(&edit(patch), "but its Ready condition")
        };

        self.lab.patch("Pod", "default", "tenant", ready.clone());
        let mut results = vec![
            allocator.may(&edit(marked.clone())),
            speaker.may_not(&edit(marked.clone()), BY_RBAC),
            allocator.may_not(&Call("PATCH", path.into(), marked.clone()), BY_RBAC),
            allocator.may_not(&edit(conditions("False", Some("Other"))), "may only mark"),
            with("/status", "podIP", json!("192.0.2.1")),
            with("/status", "phase", json!("Failed")),
            with("/status/conditions/0", "status", json!("False")),
            with("/metadata", "labels", json!({"app": "web"})),
            with("/metadata", "annotations", json!({"x": ""})),
            with("/metadata", "finalizers", json!(["x.example/x"])),
        ];
        self.lab.patch("Pod", "default", "tenant", marked.clone());
        results.push(allocator.may(&edit(ready.clone())));
        self.lab.patch("Pod", "default", "tenant", conditions("False", Some("ContainersNotReady")));
        results.extend([ready, marked].map(|it| allocator.may_not(&edit(it), "may only mark")));
        results
    }

    fn report(&self, kind: &str, node: &str, service: &str) -> Value {
        let name = match kind {
            STATE => format!("speaker-{node}"),
            LAYER2 => format!("l2-default.{service}"),
            _ => bgp_status_name(node, "default", service),
        };
        let labels = labels(kind, node, service);
        let mut metadata = json!({"name": name, "namespace": self.namespace, "labels": labels});
        if kind != LAYER2 {
            metadata["ownerReferences"] = json!([self.owner(node)]);
        }
        json!({"apiVersion": "metallb.io/v1beta1", "kind": kind, "metadata": metadata})
    }

    fn owner(&self, node: &str) -> Value {
        let uid = self.lab.get("Node", "", node).unwrap()["metadata"]["uid"].take();
        json!({"apiVersion": "v1", "kind": "Node", "name": node, "uid": uid})
    }

    fn collection(&self, report: &Value) -> String {
        let kind = report["kind"].as_str().unwrap().to_lowercase();
        let ending = if kind.ends_with('s') { "es" } else { "s" };
        format!("/apis/metallb.io/v1beta1/namespaces/{}/{kind}{ending}", self.namespace)
    }

    fn create(&self, report: Value) -> Call {
        Call("POST", self.collection(&report), report)
    }

    fn patch(&self, report: &Value, suffix: &str, patch: Value) -> Call {
        let name = report["metadata"]["name"].as_str().unwrap();
        Call("PATCH", format!("{}/{name}{suffix}", self.collection(report)), patch)
    }

    fn delete(&self, report: &Value) -> Call {
        Call("DELETE", self.patch(report, "", Value::Null).1, Value::Null)
    }

    fn set_status(&self, report: &Value, node: &str, service: &str) -> Call {
        let status = match report["kind"] == STATE {
            true => json!({"result": "Valid"}),
            false => json!({"node": node, "serviceName": service, "serviceNamespace": "default"}),
        };
        self.patch(report, "/status", json!({"status": status}))
    }
}

/// The event of a speaker on node `a`, with one field replaced.
pub(crate) fn event(pointer: &str, value: Value) -> Call {
    let mut event = json!({
        "metadata": {"name": "e"},
        "involvedObject": {"apiVersion": "v1", "kind": "Service", "namespace": "default", "name": "a"},
        "reason": "nodeAssigned",
        "message": "announcing from node \"a\" with protocol \"bgp\"",
        "source": {"component": "metallb-speaker", "host": "a"},
        "reportingComponent": "metallb-speaker",
    });
    *event.pointer_mut(pointer).unwrap() = value;
    Call("POST", "/api/v1/namespaces/default/events".into(), event)
}

fn labels(kind: &str, node: &str, service: &str) -> Value {
    match kind {
        STATE => {
            json!({"metallb.io/component-type": "speaker", "metallb.io/node-name": label_value(node)})
        }
        _ => json!(service_labels(node, "default", service)),
    }
}

/// Its label is cut just after the dot.
fn long_name(ending: &str) -> String {
    format!("{}.{}{ending}", "n".repeat(45), "n".repeat(40))
}
