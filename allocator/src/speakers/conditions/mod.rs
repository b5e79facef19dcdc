//! Writes the condition `lodestone.io/Announced`. The speakers judge, and report only what differs
//! from the Service, so nothing is kept here for a Service whose condition is right.
#![expect(clippy::disallowed_methods, reason = "a driver owns the clock")]

mod change;
mod queue;

use std::time::Instant;

use futures::future::OptionFuture;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Service;
use lodestone_crds::ConfigurationState;
use lodestone_crds::objects::ServiceObject;
use lodestone_crds::reports::announced::Request;
use lodestone_crds::service::Classes;
use lodestone_runtime::{ApiError, Change, Client, Daemon, LogOnce, Source, Watch};
use tokio::time::sleep_until;
use tracing::warn;

use self::change::change_for;
use self::queue::Queue;
use crate::service::FIELD_MANAGER;

/// One call at a time, to leave the API server to the writes that give addresses.
pub(super) async fn write(daemon: Daemon, classes: Classes) {
    let source = Source::namespaced::<ConfigurationState>(&daemon.namespace);
    let mut reports = Watch::start(&daemon.client, source, |state: ConfigurationState| {
        Some(state.status.pending_conditions).filter(|requests| !requests.is_empty())
    });
    let (mut queue, mut complaint) = (Queue::default(), LogOnce::default());
    loop {
        let next = queue.next().filter(|_| reports.is_synced());
        let due = OptionFuture::from(next.map(|(time, request)| async move {
            sleep_until(time.into()).await;
            request.clone()
        }));
        tokio::select! {
            change = reports.next() => match change {
                Change::Applied(report, requests) => queue.set(report, requests, Instant::now()),
                Change::Deleted(report) => queue.set(report, Vec::new(), Instant::now()),
                Change::Listing | Change::Synced => {}
            },
            Some(request) = due => {
                let result = carry_out(&daemon.client, &classes, &request).await;
                let failure = result.err().filter(|error| !matches!(error.code(), Some(404 | 409)));
                queue.finish(&request, failure.is_some(), Instant::now());
                // The watches report an outage.
                if let Some(error) = failure.filter(ApiError::is_refusal)
                    && complaint.is_new(error.code())
                {
                    let Request { service_namespace, service_name, .. } = request;
                    warn!("cannot write the status of {service_namespace}/{service_name}: {error}");
                }
            }
        }
    }
}

async fn carry_out(client: &Client, classes: &Classes, request: &Request) -> Result<(), ApiError> {
    let Some(key) = request.service() else { return Ok(()) };
    let services = Source::namespaced::<Service>(key.namespace());
    let ServiceObject(service) = services.get(client, key.name()).await?;
    match change_for(request, &service, classes, Timestamp::now()) {
        Some(change) => change.write(client, &key, FIELD_MANAGER).await,
        None => Ok(()),
    }
}
