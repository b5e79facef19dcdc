//! The election's knocks on other nodes' kubelets.

use std::net::SocketAddr;
use std::task::{Context, Poll};

use futures::future::LocalBoxFuture;
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use lodestone_mesh::{self as mesh, Answer, NodeId};
use lodestone_runtime::{Knock, knock};

#[derive(Default)]
pub(super) struct Knocks(FuturesUnordered<LocalBoxFuture<'static, Answer>>);

impl Knocks {
    pub(super) fn start(&mut self, node: NodeId, kubelet: SocketAddr) {
        let outcome = knock(kubelet, mesh::Knock::PATIENCE).map(|knock| match knock {
            Knock::Answered => mesh::Knock::Answered,
            Knock::Refused => mesh::Knock::Refused,
            Knock::Hung => mesh::Knock::Hung,
            Knock::Unanswered => mesh::Knock::Unanswered,
        });
        self.0.push(outcome.map(move |knock| Answer::Supervisor(node, knock)).boxed_local());
    }

    /// Call it after each [`Self::start`]: an empty set wakes nobody.
    pub(super) fn poll_answer(&mut self, context: &mut Context<'_>) -> Poll<Answer> {
        match self.0.poll_next_unpin(context) {
            Poll::Ready(Some(answer)) => Poll::Ready(answer),
            Poll::Ready(None) | Poll::Pending => Poll::Pending,
        }
    }
}
