//! What a provider writes on a Service: its finalizer, its condition, its ingress and events.
#![expect(clippy::disallowed_methods, reason = "a driver owns the clock")]

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Service;
use kube::ResourceExt;
use lodestone_crds::names::condition::PROVISIONED;
use lodestone_crds::objects::ServiceObject;
use lodestone_crds::{Condition, service};
use lodestone_runtime::{ApiError, Client, Events, Severity, Source, StatusChange, Subject};
use tracing::{info, warn};

use crate::Class;
use crate::contract::Ingress;
use crate::schedule::Owner;

/// The reasons of the condition, which are also those of the events.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Reason {
    Provisioning,
    Provisioned,
    Destroying,
    ApplyFailed,
    DestroyFailed,
    ReplaceNotAllowed,
    NoNodes,
    InvalidRequest,
    StateLost,
    StateNotSaved,
    StateOfAnotherCluster,
}

impl Reason {
    pub fn name(self) -> &'static str {
        match self {
            Self::Provisioning => "Provisioning",
            Self::Provisioned => "Provisioned",
            Self::Destroying => "Destroying",
            Self::ApplyFailed => "ApplyFailed",
            Self::DestroyFailed => "DestroyFailed",
            Self::ReplaceNotAllowed => "ReplaceNotAllowed",
            Self::NoNodes => "NoNodes",
            Self::InvalidRequest => "InvalidRequest",
            Self::StateLost => "StateLost",
            Self::StateNotSaved => "StateNotSaved",
            Self::StateOfAnotherCluster => "StateOfAnotherCluster",
        }
    }

    fn severity(self) -> Severity {
        match self {
            Self::Provisioning | Self::Provisioned | Self::Destroying => Severity::Normal,
            _ => Severity::Warning,
        }
    }
}

/// Writes on one Service. All goes through `status`, so no right to a Service's spec is needed.
#[derive(Clone, Copy)]
pub(super) struct Reporter<'a> {
    pub client: &'a Client,
    pub events: &'a Events,
    pub class: &'a Class,
    pub owner: &'a Owner,
}

/// The Service as it is now, unless it is gone or another has its name.
pub(super) async fn read(client: &Client, owner: &Owner) -> Result<Option<Service>, ApiError> {
    let source = Source::namespaced::<Service>(owner.key.namespace());
    match source.get(client, owner.key.name()).await {
        Ok(ServiceObject(found)) => {
            Ok(Some(found).filter(|it| it.uid().as_deref() == Some(&owner.uid)))
        }
        Err(error) if error.code() == Some(404) => Ok(None),
        Err(error) => Err(error),
    }
}

impl Reporter<'_> {
    /// Sets the finalizer, and returns whether the Service is still to be served.
    pub(super) async fn hold(&self) -> Result<bool, ApiError> {
        let service = self
            .edit(|service, change| {
                if self.class.serves(service) && !self.class.holds(service) {
                    change.finalizer = Some((self.class.finalizer(), true));
                }
            })
            .await?;
        Ok(service.is_some_and(|service| self.class.serves(&service)))
    }

    /// Sets the condition, and the ingress if there is one. A new condition is also an event.
    pub(super) async fn say(
        &self,
        reason: Reason,
        message: &str,
        ingress: Option<&[Ingress]>,
    ) -> Result<(), ApiError> {
        let message = &message[..message.floor_char_boundary(LONGEST_MESSAGE)];
        let mut is_news = false;
        let service = self.edit(|service, change| {
            let stored = service::stored_condition(service, PROVISIONED);
            let holds = reason == Reason::Provisioned;
            let wanted =
                Condition::new(PROVISIONED, holds, reason.name(), message, Timestamp::now());
            if self.owns_condition(service) {
                change.replace(stored.as_ref(), Some(wanted.since(stored.as_slice())));
            }
            is_news = !change.set.is_empty();
            let differs =
                |it: &&[Ingress]| self.class.serves(service) && **it != Ingress::of(service);
            change.ingress =
                ingress.filter(differs).map(|it| it.iter().cloned().map(Into::into).collect());
        });
        if service.await?.is_none() || is_news {
            self.record(reason.severity(), reason.name(), message);
        }
        Ok(())
    }

    /// Takes off all that a provider has written.
    pub(super) async fn let_go(&self) -> Result<(), ApiError> {
        let clean = |service: &Service, change: &mut StatusChange| {
            if !self.class.holds(service) {
                return;
            }
            change.finalizer = Some((self.class.finalizer(), false));
            if self.owns_condition(service) {
                change.replace(service::stored_condition(service, PROVISIONED).as_ref(), None);
            }
            if Class::of(service).as_ref() == Some(self.class) {
                change.ingress = Some(Vec::new());
            }
        };
        self.edit(clean).await.map(drop)
    }

    /// Records an event, and logs it.
    pub(super) fn record(&self, severity: Severity, reason: &'static str, message: &str) {
        let Owner { key, uid } = self.owner;
        match severity {
            Severity::Normal => info!(service = %key, id = self.class.id(uid), reason, "{message}"),
            Severity::Warning => {
                warn!(service = %key, id = self.class.id(uid), reason, "{message}")
            }
        }
        self.events.record(Subject::service(key, uid), severity, reason, message);
    }

    /// A Service that has passed to another provider's class has that provider's condition.
    fn owns_condition(&self, service: &Service) -> bool {
        match Class::of(service) {
            Some(class) if class == *self.class => true,
            Some(other) if other.holds(service) => false,
            _ => self.class.holds(service),
        }
    }

    /// Writes what `decide` makes of the Service, on that very version. Returns what was read.
    async fn edit(
        &self,
        mut decide: impl FnMut(&Service, &mut StatusChange),
    ) -> Result<Option<Service>, ApiError> {
        let mut conflicts = 0;
        loop {
            let Some(service) = read(self.client, self.owner).await? else { return Ok(None) };
            let mut change = StatusChange::default();
            decide(&service, &mut change);
            if change == StatusChange::default() {
                return Ok(Some(service));
            }
            change.version = service.resource_version().map(Into::into);
            match change.write(self.client, &self.owner.key, "lodestone-provider").await {
                Err(error) if matches!(error.code(), Some(404 | 409)) && conflicts < 5 => {
                    conflicts += 1
                }
                written => return written.map(|()| Some(service)),
            }
        }
    }
}

const LONGEST_MESSAGE: usize = 4096;
