//! The Services whose load balancers are outside.

use k8s_openapi::api::core::v1::Service;
use lodestone_crds::Key;
use lodestone_crds::names::condition::PROVISIONED;
use lodestone_crds::service::stored_condition;
use lodestone_provider::Class;
use serde::Serialize;

use crate::ctl::explain;
use crate::ctl::output::cell;
use crate::ctl::site::Site;

#[derive(Serialize)]
pub(super) struct ProvidedRow {
    service: String,
    /// `None` once its type has changed.
    class: Option<String>,
    /// Addresses and host names.
    addresses: Vec<String>,
    /// The reason of its condition.
    state: Option<String>,
    pub problem: Option<String>,
}

impl ProvidedRow {
    pub(super) const HEADER: [&str; 4] = ["SERVICE", "CLASS", "ADDRESS", "STATE"];

    pub(super) fn of(site: &Site, service: &Service) -> Option<Self> {
        let balancer = service.status.iter().flat_map(|status| &status.load_balancer);
        let ingress = balancer.flat_map(|balancer| balancer.ingress.iter().flatten());
        site.is_provided(service).then(|| Self {
            service: Key::of(service).to_string(),
            class: Class::of(service).map(|class| class.to_string()),
            addresses: ingress.flat_map(|it| it.ip.iter().chain(&it.hostname)).cloned().collect(),
            state: stored_condition(service, PROVISIONED).map(|said| said.reason),
            problem: explain::follow(site, service).problem().map(String::from),
        })
    }

    pub(super) fn cells(&self) -> [String; 4] {
        [self.service.clone(), cell(&self.class), cell(&self.addresses), cell(&self.state)]
    }

    /// Its problem, and its name.
    pub(super) fn complaint(&self) -> Option<(&str, &str)> {
        Some((self.problem.as_deref()?, &self.service))
    }
}
