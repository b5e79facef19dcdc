//! What the daemon asks of a protocol's announcer, and what it gives one to work with.

mod assignments;
mod state;

use std::io;
use std::time::Instant;

use futures::future::Either;
use lodestone_runtime::Daemon;

pub(crate) use self::assignments::{Assignments, Protocol};
pub(crate) use self::state::State;
use crate::cluster::{Changes, Cluster, NodeName};

/// Attracts traffic to this node by one protocol, and reports on it.
pub(crate) trait Announcer {
    /// Something that happened outside the [`Cluster`].
    type Event;

    /// Follows the cluster. The first call comes once all of it has been listed.
    fn update(&mut self, cluster: &Cluster, changes: &Changes);

    /// Waits for an event. An error ends the speaker. Cancel safe.
    async fn next(&mut self) -> io::Result<Self::Event>;

    /// Takes an event. Before the first update, `cluster` is incomplete.
    fn handle(&mut self, cluster: &Cluster, event: Self::Event);

    /// Whether a rollout may go on to the next node.
    fn is_ready(&self) -> bool;

    /// Returns when the other speakers, or the routers, have been told.
    async fn stop(self, departure: Departure);
}

/// What an announcer is given to work with.
#[derive(Clone)]
pub(crate) struct Context {
    pub(crate) daemon: Daemon,
    /// This node.
    pub(crate) node: NodeName,
    pub(crate) assignments: Assignments,
    pub(crate) state: State,
}

/// What becomes of this node's traffic when the speaker stops.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Departure {
    /// A new speaker is on its way: addresses are held and routes are kept.
    Restart,
    /// The node or its speaker is going: addresses are handed over and routes are withdrawn.
    Leave,
}

/// Sleeps for ever if there is no deadline.
pub(crate) async fn sleep_until(deadline: Option<Instant>) {
    match deadline {
        Some(deadline) => tokio::time::sleep_until(deadline.into()).await,
        None => std::future::pending().await,
    }
}

/// Two announcers run side by side as one.
impl<A: Announcer, B: Announcer> Announcer for (A, B) {
    type Event = Either<A::Event, B::Event>;

    fn update(&mut self, cluster: &Cluster, changes: &Changes) {
        self.0.update(cluster, changes);
        self.1.update(cluster, changes);
    }

    async fn next(&mut self) -> io::Result<Self::Event> {
        tokio::select! {
            event = self.0.next() => event.map(Either::Left),
            event = self.1.next() => event.map(Either::Right),
        }
    }

    fn handle(&mut self, cluster: &Cluster, event: Self::Event) {
        match event {
            Either::Left(event) => self.0.handle(cluster, event),
            Either::Right(event) => self.1.handle(cluster, event),
        }
    }

    fn is_ready(&self) -> bool {
        self.0.is_ready() && self.1.is_ready()
    }

    async fn stop(self, departure: Departure) {
        tokio::join!(self.0.stop(departure), self.1.stop(departure));
    }
}
