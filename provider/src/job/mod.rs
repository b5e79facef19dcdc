//! Brings one Service's load balancer to what the Service asks for.

mod report;
pub(crate) mod step;

use k8s_openapi::api::core::v1::Service;
use lodestone_crds::names::condition::PROVISIONED;
use lodestone_crds::service;
use lodestone_runtime::{ApiError, Daemon, Severity};
use serde_json::Value;
use tokio::sync::oneshot;
use tracing::warn;

pub use self::report::Reason;
use self::report::Reporter;
use self::step::{Facts, Step};
use crate::contract::{Ingress, Variable};
use crate::metrics::Series;
use crate::record::{Progress, Record, RecordError, Store};
use crate::schedule::{Order, Outcome};
use crate::tofu::{Failure, Mode, Module, Plan, Session, Stop};
use crate::unsaved::Unsaved;
use crate::{Class, Settings};

/// What all jobs share.
pub(crate) struct Context {
    pub daemon: Daemon,
    pub class: Class,
    pub settings: Settings,
    pub module: Module,
    pub store: Store,
    pub unsaved: Unsaved,
    pub series: Series,
}

struct Job<'a> {
    context: &'a Context,
    order: &'a Order,
    stop: &'a Stop,
    reporter: Reporter<'a>,
    record: Record,
}

#[derive(Debug, thiserror::Error)]
enum JobError {
    #[error(transparent)]
    Tofu(#[from] Failure),
    #[error(transparent)]
    Record(#[from] RecordError),
    #[error(transparent)]
    Api(#[from] ApiError),
}

pub(crate) async fn run(context: &Context, order: &Order, stop: &Stop) -> Outcome {
    let Context { daemon: Daemon { client, events, .. }, class, store, unsaved, .. } = context;
    let reporter = Reporter { client, events, class, owner: &order.owner };
    let service = match report::read(client, &order.owner).await {
        Ok(service) => service,
        Err(error) => {
            warn!(service = %order.owner.key, "cannot read it: {error}");
            return Outcome::Failed;
        }
    };
    let is_served = service.as_ref().is_some_and(|service| class.serves(service));
    let mut reason = if is_served { Reason::ApplyFailed } else { Reason::DestroyFailed };
    // A condition on a copy that has the finalizer and no record would read as a lost state.
    let mut is_copy = service.as_ref().is_some_and(|it| class.holds(it) && !is_judged(it));
    let record = match unsaved.take(&order.owner).await {
        Some(record) => Ok(record),
        None => store.read(&order.owner).await,
    };
    let result = match record {
        Ok(record) => {
            let mut job = Job { context, order, stop, reporter, record };
            let result = job.take_step(service).await;
            is_copy &= !job.record.is_stored();
            if job.record.is_unsaved() {
                reason = Reason::StateNotSaved;
                unsaved.keep(job.record).await;
            }
            result
        }
        Err(error) => Err(error.into()),
    };
    match result {
        Ok(outcome) => return outcome,
        Err(JobError::Tofu(Failure::Stopped)) => {}
        Err(error) if is_copy => {
            reporter.record(Severity::Warning, reason.name(), &error.to_string())
        }
        Err(error) => {
            if let Err(unwritten) = reporter.say(reason, &error.to_string(), None).await {
                let (service, reason) = (&order.owner.key, reason.name());
                warn!(%service, reason, "{error}; cannot say so on the Service: {unwritten}");
            }
        }
    }
    Outcome::Failed
}

fn is_judged(service: &Service) -> bool {
    service::condition(service, PROVISIONED).is_some()
}

impl<'a> Job<'a> {
    async fn take_step(&mut self, service: Option<Service>) -> Result<Outcome, JobError> {
        let Context { class, settings, module, .. } = self.context;
        let facts = Facts {
            class,
            allowed_annotations: &settings.allow_annotation,
            module: &module.digest,
            nodes: &self.order.nodes,
            service: service.as_ref(),
            progress: self.record.stored_progress(),
            foreign_state: self.record.foreign_key(),
            seeks_drift: self.order.seeks_drift,
        };
        let step = facts.step();
        if !matches!(
            step,
            Step::Release | Step::Wait(Reason::StateLost | Reason::StateOfAnotherCluster, _)
        ) {
            if !self.record.is_claimed() || self.record.is_unsaved() {
                self.record.save().await?;
            }
            if !self.reporter.hold().await? {
                // The watch will show why, and so order the release.
                return Ok(Outcome::Settled);
            }
        }
        match step {
            Step::Apply(variable) => {
                if !service.as_ref().is_some_and(is_judged) {
                    self.reporter
                        .say(Reason::Provisioning, "Creating the load balancer", None)
                        .await?;
                }
                self.provision(variable).await
            }
            Step::Confirm(ingress) => self.publish(&ingress).await,
            Step::Release => self.release().await,
            Step::Wait(reason, message) => self.wait(reason, &message).await,
        }
    }

    async fn provision(&mut self, variable: Variable) -> Result<Outcome, JobError> {
        let session = self.session(&variable).await?;
        let plan = self.plan(&session, Mode::Apply).await?;
        // The plan took time, in which the Service may have been deleted or given its annotation.
        let service = report::read(self.reporter.client, self.reporter.owner).await?;
        let Some(service) = service.filter(|service| self.context.class.serves(service)) else {
            return Ok(Outcome::Settled);
        };
        if let Some(message) = step::objection(&service, &plan) {
            return self.wait(Reason::ReplaceNotAllowed, &message).await;
        }
        let output = match plan.is_empty() {
            true => Ok(plan.ingress().unwrap_or_default()),
            false => {
                self.note(Progress::Applying { variable: variable.clone() }).await?;
                let message = format!("Applied: {}", plan.summary());
                let output = self.apply(&session).await;
                output.inspect(|_| self.reporter.record(Severity::Normal, "Applied", &message))
            }
        };
        let read =
            |output| Ingress::read(&output).map_err(|unfit| Failure::Said(unfit.to_string()));
        let (ingress, module) = (output.and_then(read), self.context.module.digest.clone());
        let progress = match &ingress {
            Ok(ingress) => Progress::Applied { variable, module, ingress: ingress.clone() },
            Err(Failure::Said(_)) => Progress::Failed { variable },
            Err(_) => Progress::Applying { variable },
        };
        if self.record.progress != progress || self.record.is_unsaved() {
            self.note(progress).await?;
        }
        self.publish(&ingress?).await
    }

    async fn publish(&self, ingress: &[Ingress]) -> Result<Outcome, JobError> {
        let addresses = Vec::from_iter(ingress.iter().map(Ingress::to_string)).join(", ");
        let message = format!("The load balancer {} has {addresses}", self.record.key().name());
        self.reporter.say(Reason::Provisioned, &message, Some(ingress)).await?;
        Ok(Outcome::Settled)
    }

    async fn wait(&self, reason: Reason, message: &str) -> Result<Outcome, JobError> {
        self.reporter.say(reason, message, None).await?;
        Ok(Outcome::Blocked)
    }

    async fn release(&mut self) -> Result<Outcome, JobError> {
        if let Some(variable) = self.record.progress.variable().cloned() {
            let session = self.session(&variable).await?;
            if !matches!(self.record.progress, Progress::Destroying { .. }) {
                self.reporter.say(Reason::Destroying, "Destroying the load balancer", None).await?;
            }
            if matches!(self.record.progress, Progress::Applying { .. }) {
                self.adopt(&session).await?;
            }
            self.plan(&session, Mode::Destroy).await?;
            match self.note(Progress::Destroying { variable }).await {
                // A state that is too large to be saved can still be destroyed.
                Err(RecordError::Api(error)) if error.is_refusal() && self.record.is_unsaved() => {}
                noted => noted?,
            }
            self.apply(&session).await?;
            self.note(Progress::Empty).await?;
            self.reporter.record(Severity::Normal, "Destroyed", "Destroyed the load balancer");
        } else if self.record.is_unsaved() {
            self.record.save().await?;
        }
        self.reporter.let_go().await?;
        self.record.delete().await?;
        Ok(Outcome::Released)
    }

    /// What an unfinished apply made may be missing from the state. A module that can find it
    /// imports it, which only a plan to apply does. So this finishes what is about to be destroyed.
    async fn adopt(&mut self, session: &Session<'_>) -> Result<(), JobError> {
        match self.plan(session, Mode::Apply).await {
            Ok(plan) if plan.imports() => {
                self.record.save().await?;
                return match self.apply(session).await {
                    // Whatever it failed to create need not be destroyed.
                    Ok(_) | Err(Failure::Said(_)) => Ok(()),
                    Err(failure) => Err(failure.into()),
                };
            }
            Ok(_) => {}
            // A plan that fails for good must not keep the rest from being destroyed.
            Err(Failure::Said(_)) if self.order.failures >= ADOPTION_TRIES => {}
            Err(failure) => return Err(failure.into()),
        }
        let id = self.record.key();
        let message = format!("An apply was cut short; look for orphans with the id {}", id.name());
        self.reporter.record(Severity::Warning, "OrphansPossible", &message);
        Ok(())
    }

    async fn session(&self, variable: &Variable) -> Result<Session<'a>, Failure> {
        Session::open(&self.context.module, variable, self.record.state(), self.stop).await
    }

    async fn plan(&self, session: &Session<'_>, mode: Mode) -> Result<Plan, Failure> {
        self.context.series.plans.inc();
        session.plan(mode).await
    }

    /// Before an apply, this fails if another replica has written the state since it was planned
    /// from, and it fences off any earlier writer.
    async fn note(&mut self, progress: Progress) -> Result<(), RecordError> {
        self.record.progress = progress;
        self.record.save().await
    }

    /// Applies the session's plan. The record gets each state that OpenTofu writes, however it ends.
    async fn apply(&mut self, session: &Session<'_>) -> Result<Value, Failure> {
        self.context.series.applies.inc();
        let (mut states, (ended, mut end)) = (session.states(), oneshot::channel());
        let applying = async {
            let output = session.apply().await;
            _ = ended.send(());
            output
        };
        let saving = async {
            loop {
                tokio::select! {
                    biased;
                    _ = states.changed() => self.record.set_state(states.borrow_and_update().clone()),
                    _ = &mut end => return,
                }
                // It stays marked as unsaved.
                _ = self.record.save().await;
            }
        };
        tokio::join!(applying, saving).0
    }
}

/// They take two and a half minutes.
const ADOPTION_TRIES: u32 = 5;
