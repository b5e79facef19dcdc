//! Drives HAProxy, Envoy and keepalived on hosts outside the cluster.
//!
//! Watches feed a trimmed `Cluster`, a pure `Plan` says which Services to serve, the `Deployment`
//! renders, checks and reloads, and the outcome goes back to each Service's status.

mod agent;
mod cluster;
mod deployment;
mod firewall;
mod host;
mod metrics;
mod nodes;
mod plan;
mod programs;
mod refusal;
mod request;
mod service;
mod settings;
mod snapshot;
mod status;
mod templates;
#[cfg(test)]
mod testing;

use std::io::{self, Write};
use std::path::PathBuf;

use clap::{Args, Subcommand};
use lodestone_runtime::{ApiError, Client, LogOptions, StartError};

use crate::cluster::Cluster;
pub use crate::host::HostError;
use crate::plan::Plan;
pub use crate::programs::Failure;
pub use crate::settings::{Settings, SettingsError};
use crate::snapshot::Snapshot;
use crate::templates::Templates;

/// The flags of `lodestone edge`.
#[derive(Args, Clone, Debug)]
pub struct Options {
    /// The configuration file
    #[arg(long, global = true, value_name = "FILE", default_value = "/etc/lodestone/edge.yaml")]
    config: PathBuf,

    #[command(flatten)]
    log: LogOptions,

    #[command(subcommand)]
    action: Option<Action>,
}

#[derive(Clone, Debug, Subcommand)]
enum Action {
    /// Print the files that the agent would write, and change nothing
    Render,
}

/// Runs the agent until it is told to stop, or renders once.
pub async fn run(options: Options) -> Result<(), Error> {
    let mut settings = Settings::read(&options.config)
        .map_err(|error| Error::Settings { path: options.config, error })?;
    // One list of peers can then serve every host.
    let own = host::addresses();
    settings.vrrp.peers.retain(|peer| !own.contains(peer));
    match options.action {
        Some(Action::Render) => render(&settings).await,
        None => {
            options.log.init();
            agent::run(settings).await
        }
    }
}

async fn render(settings: &Settings) -> Result<(), Error> {
    let templates = Templates::load(settings)?;
    let client =
        Client::connect(Some(&settings.kubeconfig), None).await.map_err(StartError::from)?;
    let cluster = Cluster::list(&client, settings).await?;
    let plan = Plan::new(&cluster, settings, &Snapshot::load(settings));
    for (service, refusal) in plan.refused() {
        let is_served = plan.wanted.services.contains_key(service);
        let state = if is_served { "not served as it asks" } else { "left out" };
        eprintln!("Service {service} is {state}: {refusal}");
    }
    if let Some(warning) = plan.warning(settings) {
        eprintln!("Warning: {warning}");
    }
    let files = templates.render(&plan.wanted)?;
    let mut output = io::stdout().lock();
    let printed = files.iter().try_for_each(|(program, text)| {
        writeln!(output, "# ==> {}\n{text}", program.file(&settings.directory()).display())
    });
    match printed {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(Error::Print(error)),
        _ => Ok(()),
    }
}

/// Why the agent cannot start, or `render` cannot finish.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The configuration file is unusable.
    #[error("{}: {error}", path.display())]
    Settings {
        /// The file.
        path: PathBuf,
        /// What is wrong with it.
        error: SettingsError,
    },
    /// The host lacks something that the mode needs.
    #[error(transparent)]
    Host(#[from] HostError),
    /// A template, a file or a program is unusable.
    #[error(transparent)]
    Program(#[from] Failure),
    /// The kubeconfig or signals are unusable.
    #[error(transparent)]
    Start(#[from] StartError),
    /// The cluster cannot be read.
    #[error(transparent)]
    Api(#[from] ApiError),
    /// Standard output is unusable.
    #[error("cannot print: {0}")]
    Print(io::Error),
}
