//! Which nodes' routes can reach their routers, as far as the other speakers have said.

use std::collections::{BTreeMap, BTreeSet};

use lodestone_crds::Family;
use lodestone_crds::objects::Slim;
use lodestone_crds::reports::{bgp, speaker_state_name};
use serde::Deserialize;
use serde::de::IgnoredAny;

use crate::cluster::NodeName;
use crate::routing::Route;

/// A session that has not been reported on yet counts as up.
#[derive(Debug, Default)]
pub(crate) struct Senders {
    /// The nodes that have no running speaker.
    pub(super) absent: BTreeSet<NodeName>,
    /// By the name of the speaker's report.
    pub(super) outages: BTreeMap<String, Outages>,
}

/// The peers of one node, each with a family that its session does not carry.
pub(super) type Outages = BTreeSet<(String, Family)>;

/// Why none of a node's routes is sent. A greater reason is closer to none.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, thiserror::Error)]
pub(crate) enum Unsent {
    #[error(
        "no node that may send its route has a running speaker; check those nodes, and the \
         DaemonSet's nodeSelector and tolerations"
    )]
    NoSpeaker,
    /// The sessions' errors are left out, since each change of one would rewrite every Service.
    #[error(
        "no BGP session that would carry its {family} route is up, such as those with the BGPPeer \
         {peer}; `lodestone status` shows each session's error"
    )]
    SessionsDown { peer: String, family: Family },
}

impl Unsent {
    pub(super) fn reason(&self) -> &'static str {
        match self {
            Self::NoSpeaker => "NoSpeaker",
            Self::SessionsDown { .. } => "SessionsDown",
        }
    }
}

impl Senders {
    /// Why a node sends none of these routes, if it sends none.
    pub(super) fn unsent(&self, node: &str, routes: &[Route<'_>]) -> Option<Unsent> {
        if self.absent.contains(node) {
            return Some(Unsent::NoSpeaker);
        }
        let outages = self.outages.get(&speaker_state_name(node))?;
        let mut needed = routes.iter().map(|it| (it.peer.to_owned(), Family::of(it.prefix.addr())));
        let (peer, family) = needed.clone().next()?;
        needed.all(|it| outages.contains(&it)).then_some(Unsent::SessionsDown { peer, family })
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Report {
    bgp: bgp::NodeReport,
}

/// `None` for a speaker whose sessions all work.
pub(super) fn outages(report: Slim<IgnoredAny, Report>) -> Option<Outages> {
    let sessions = &report.status.bgp.sessions;
    // A peer has a session for each default gateway, and one is enough.
    let outages = sessions.iter().flat_map(|bgp::Session { peer, .. }| {
        let is_carried = |family| sessions.iter().any(|it| it.peer == *peer && it.carries(family));
        Family::ALL.into_iter().filter(move |&it| !is_carried(it)).map(|it| (peer.clone(), it))
    });
    Some(Outages::from_iter(outages)).filter(|outages| !outages.is_empty())
}
