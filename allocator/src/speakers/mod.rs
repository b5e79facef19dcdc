//! What the allocator does for the speakers, because a node's token may not. Each job has watches of
//! its own, and takes no part in giving addresses.

mod conditions;
mod secrets;

use lodestone_crds::service::Classes;
use lodestone_runtime::Daemon;
use tokio::task::JoinSet;

/// Runs until it is dropped.
pub(crate) struct Job {
    _task: JoinSet<()>,
}

impl Job {
    /// Writes the condition `lodestone.io/Announced` as the speakers ask.
    pub(crate) fn write_conditions(daemon: &Daemon, classes: &Classes) -> Self {
        Self::start(conditions::write(daemon.clone(), classes.clone()))
    }

    /// Lets the speakers read the Secrets that they need. Every replica may run this, so a
    /// speaker's sessions never wait for the Lease.
    pub(crate) fn grant_secrets(daemon: &Daemon) -> Self {
        Self::start(secrets::grant(daemon.clone()))
    }

    /// Marks the Pods of the nodes that the speakers report as down. Every replica may run this.
    pub(crate) fn mark_dead_pods(daemon: &Daemon, classes: &Classes, home: Option<String>) -> Self {
        Self::start(crate::dead_nodes::run(daemon.clone(), classes.clone(), home))
    }

    fn start(job: impl Future<Output = ()> + Send + 'static) -> Self {
        let mut task = JoinSet::new();
        task.spawn(job);
        Self { _task: task }
    }
}
