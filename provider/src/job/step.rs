//! What a Service and its record call for. Pure.

use k8s_openapi::api::core::v1::Service;
use kube::ResourceExt;
use lodestone_crds::names::annotation::ALLOW_REPLACE;
use lodestone_crds::names::condition::PROVISIONED;
use lodestone_crds::{Key, service};

use super::Reason;
use crate::Class;
use crate::contract::{Ingress, Node, Request, Variable};
use crate::record::{CLUSTER, Progress};
use crate::tofu::Plan;

/// Everything that a step depends on.
pub(crate) struct Facts<'a> {
    pub class: &'a Class,
    pub allowed_annotations: &'a [String],
    /// The module's digest.
    pub module: &'a str,
    pub nodes: &'a [Node],
    /// `None` if it is gone.
    pub service: Option<&'a Service>,
    /// `None` if no record is stored.
    pub progress: Option<&'a Progress>,
    /// The record's Secret, if it was last written in another cluster.
    pub foreign_state: Option<Key>,
    pub seeks_drift: bool,
}

#[derive(Debug, PartialEq)]
pub(crate) enum Step {
    /// Plan, and apply what differs.
    Apply(Variable),
    /// OpenTofu has nothing to do. See that the Service shows these.
    Confirm(Vec<Ingress>),
    /// Destroy what there is, and let the Service go.
    Release,
    /// Change nothing, and say why.
    Wait(Reason, String),
}

impl Facts<'_> {
    pub(crate) fn step(&self) -> Step {
        let Some(service) = self.service else { return self.without_service() };
        let is_served = self.class.serves(service);
        // A record is stored before the finalizer is set, and deleted after that is removed. A copy
        // of a Service has the finalizer too, but no status.
        let condition = service::condition(service, PROVISIONED);
        let is_ours = Class::of(service).is_none_or(|class| class == *self.class);
        let is_lost =
            self.progress.is_none() && self.class.holds(service) && is_ours && condition.is_some();
        if is_lost && !(is_served && allows_replace(service)) {
            return self.state_lost(is_served);
        }
        if !is_served {
            return Step::Release;
        }
        let variable = match Request::of(service, self.class, self.allowed_annotations) {
            Ok(_) if self.nodes.is_empty() => return Step::Wait(Reason::NoNodes, NO_NODES.into()),
            Ok(request) => Variable { request, nodes: self.nodes.to_vec() },
            Err(fault) => return Step::Wait(Reason::InvalidRequest, fault),
        };
        // A plan that failed, or that waits for leave, has left the record as it was.
        let has_doubt = condition.is_some_and(|condition| condition.status != "True");
        match self.progress {
            Some(Progress::Applied { variable: applied, module, ingress })
                if (applied, module.as_str()) == (&variable, self.module)
                    && !has_doubt
                    && !self.seeks_drift =>
            {
                Step::Confirm(ingress.clone())
            }
            _ => Step::Apply(variable),
        }
    }

    /// In a copy of a cluster every Service is new, while the original still uses its load balancers.
    fn without_service(&self) -> Step {
        let Some(secret) = &self.foreign_state else { return Step::Release };
        let message = format!(
            "The state {secret} comes from another cluster, so its load balancer is left alone; \
             delete that Secret, or remove its annotation {CLUSTER} to have the load balancer destroyed"
        );
        Step::Wait(Reason::StateOfAnotherCluster, message)
    }

    fn state_lost(&self, is_served: bool) -> Step {
        let otherwise = match is_served {
            true => format!("set the annotation {ALLOW_REPLACE}: \"true\" to start afresh"),
            false => format!(
                "destroy the load balancer by hand and remove the finalizer {}",
                self.class.finalizer()
            ),
        };
        let message =
            format!("Its state is missing; have the administrator restore it, or {otherwise}");
        Step::Wait(Reason::StateLost, message)
    }
}

pub(crate) fn allows_replace(service: &Service) -> bool {
    service
        .annotations()
        .get(ALLOW_REPLACE)
        .is_some_and(|it| it.trim().eq_ignore_ascii_case("true"))
}

/// Why a plan must wait for the Service's leave, if it must.
pub(crate) fn objection(service: &Service, plan: &Plan) -> Option<String> {
    let held = Ingress::of(service);
    let lost = plan.takes_away(&held);
    (!lost.is_empty() && !allows_replace(service)).then(|| {
        format!(
            "The plan ({}) would take away {}, so nothing is applied; undo the change, or set the \
             annotation {ALLOW_REPLACE}: \"true\"",
            plan.summary(),
            lost.join(" and ")
        )
    })
}

const NO_NODES: &str =
    "No node is ready and open to load balancers, so nothing is changed until one is";

#[cfg(test)]
mod tests {
    use jiff::Timestamp;
    use lodestone_crds::Condition;
    use serde_json::{Value, json};

    use super::*;

    fn class() -> Class {
        "example.com/lb".parse().unwrap()
    }

    /// A served Service, with one value set.
    fn service(path: [&str; 2], value: Value) -> Service {
        let mut service = json!({
            "metadata": {"name": "web", "uid": "1", "finalizers": [class().finalizer()]},
            "spec": {"type": "LoadBalancer", "loadBalancerClass": "example.com/lb"},
            "status": {"conditions": [Condition::new(PROVISIONED, true, "", "", Timestamp::UNIX_EPOCH)]},
        });
        service[path[0]][path[1]] = value;
        serde_json::from_value(service).unwrap()
    }

    fn plain() -> Service {
        service(["metadata", "labels"], json!({}))
    }

    fn step(service: &Service, adjust: impl FnOnce(&mut Facts<'_>)) -> &'static str {
        let (class, nodes) = (class(), Variable::sample().nodes);
        let request = Request::of(&plain(), &class, &[]).unwrap();
        let variable = Variable { request, nodes: nodes.clone() };
        let progress = Progress::Applied { variable, module: "m".into(), ingress: Vec::new() };
        let mut facts = Facts {
            class: &class,
            allowed_annotations: &["a".into()],
            module: "m",
            nodes: &nodes,
            service: Some(service),
            progress: Some(&progress),
            foreign_state: None,
            seeks_drift: false,
        };
        adjust(&mut facts);
        match facts.step() {
            Step::Apply(_) => "Apply",
            Step::Confirm(_) => "Confirm",
            Step::Release => "Release",
            Step::Wait(reason, _) => reason.name(),
        }
    }

    #[test]
    fn only_a_change_that_the_module_would_see_gives_a_plan() {
        let annotated = |key: &str| service(["metadata", "annotations"], json!({key: "x"}));
        assert_eq!(step(&annotated("b"), |_| {}), "Confirm");
        assert_eq!(step(&annotated("a"), |_| {}), "Apply");
        assert_eq!(step(&plain(), |facts| facts.module = "n"), "Apply");
        assert_eq!(step(&plain(), |facts| facts.seeks_drift = true), "Apply");
    }

    #[test]
    fn no_nodes_and_a_bad_request_stop_an_apply_but_not_a_release() {
        assert_eq!(step(&plain(), |facts| facts.nodes = &[]), "NoNodes");
        assert_eq!(
            step(&service(["spec", "loadBalancerIP"], json!("x")), |_| {}),
            "InvalidRequest"
        );
        let retyped = service(["spec", "type"], json!("ClusterIP"));
        assert_eq!(step(&retyped, |facts| facts.nodes = &[]), "Release");
    }

    #[test]
    fn another_cluster_s_state_is_used_only_for_the_very_service_that_it_names() {
        let foreign = || Some(Key::new("states", "lb1"));
        assert_eq!(step(&plain(), |facts| facts.foreign_state = foreign()), "Confirm");
        assert_eq!(step(&plain(), |facts| facts.service = None), "Release");
        let copied =
            |facts: &mut Facts<'_>| (facts.service, facts.foreign_state) = (None, foreign());
        assert_eq!(step(&plain(), copied), "StateOfAnotherCluster");
    }

    #[test]
    fn a_service_whose_state_is_missing_is_neither_let_go_nor_served_twice() {
        let deleted = service(["metadata", "deletionTimestamp"], json!("2026-01-01T00:00:00Z"));
        assert_eq!(step(&deleted, |_| {}), "Release");
        assert_eq!(step(&deleted, |facts| facts.progress = None), "StateLost");
        assert_eq!(step(&plain(), |facts| facts.progress = None), "StateLost");
        let moved = service(["spec", "loadBalancerClass"], json!("example.com/other"));
        assert_eq!(step(&moved, |facts| facts.progress = None), "Release");
        let allowing = service(["metadata", "annotations"], json!({ALLOW_REPLACE: " True"}));
        let copy = service(["status", "conditions"], json!([]));
        for service in [allowing, copy] {
            assert_eq!(step(&service, |facts| facts.progress = None), "Apply");
        }
    }
}
