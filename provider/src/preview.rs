//! What a provider would do for a Service, by the daemon's own code. It writes nothing.

use k8s_openapi::api::core::v1::Service;
use kube::ResourceExt;
use lodestone_crds::Key;
use lodestone_runtime::{Client, Shutdown, Source};
use serde::Serialize;

use crate::contract::Node;
use crate::job::step::{self, Facts, Step};
use crate::record::Store;
use crate::schedule::Owner;
use crate::tofu::{Mode, Module, Session, Stop};
use crate::{Class, Settings};

/// What would happen.
#[derive(Debug, Default, Serialize)]
pub struct Preview {
    /// Whether the load balancer differs from what the Service asks for.
    pub changes: bool,
    /// OpenTofu's own account, with secrets removed.
    pub plan: String,
    /// Why the provider would not go ahead.
    pub waits: Option<String>,
}

/// Plans for a Service of this class against its stored state, with no lock.
pub async fn preview(
    client: &Client,
    class: &Class,
    service: &Service,
    settings: &Settings,
    shutdown: Shutdown,
) -> Result<Preview, Box<dyn std::error::Error + Send + Sync>> {
    let stop = Stop::on(shutdown);
    let store = Store::new(client, class, settings.state_namespace(class));
    let owner = Owner { key: Key::of(service), uid: service.uid().unwrap_or_default().into() };
    let record = store.read(&owner).await?;
    let facts = Facts {
        class,
        allowed_annotations: &settings.allow_annotation,
        module: "",
        nodes: &Source::nodes().list_trimmed(client, Node::of).await?,
        service: Some(service),
        progress: record.stored_progress(),
        foreign_state: record.foreign_key(),
        seeks_drift: true,
    };
    let (variable, mode) = match (facts.step(), record.progress.variable()) {
        (Step::Apply(variable), _) => (variable, Mode::Apply),
        (Step::Release, Some(variable)) => (variable.clone(), Mode::Destroy),
        (Step::Release | Step::Confirm(_), _) => return Ok(Preview::default()),
        (Step::Wait(_, why), _) => return Ok(Preview { waits: Some(why), ..Preview::default() }),
    };
    let module = Module::prepare(&settings.module, &stop).await?;
    let session = Session::open(&module, &variable, record.state(), &stop).await?;
    let plan = session.plan(mode).await?;
    Ok(Preview {
        changes: !plan.is_empty(),
        plan: session.describe().await?,
        waits: step::objection(service, &plan).filter(|_| mode == Mode::Apply),
    })
}
