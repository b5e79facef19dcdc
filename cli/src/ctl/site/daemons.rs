//! Which daemons run, and so whose reports hold.

use std::collections::{BTreeMap, BTreeSet};

use lodestone_crds::objects::NodeFacts;
use lodestone_crds::reports::{ComponentState, bgp, layer2, speaker_state_name};
use lodestone_crds::{ConfigurationState, names};
use lodestone_speaker::cluster::NodeName;

use super::pods::Pods;
use super::roll_call::{Replies, Reply, Unasked};

pub(in crate::ctl) struct Daemons {
    pub allocator: Result<(), Absence>,
    /// The replicas that cannot take over, by Pod.
    pub unready_allocators: Vec<(String, Absence)>,
    /// For every Node.
    pub speakers: BTreeMap<NodeName, Result<ComponentState, Absence>>,
    /// The nodes that a speaker has found dead, and that have given no sign of life since.
    pub down: BTreeSet<NodeName>,
    /// The reports that count here and were not confirmed, by name.
    pub unconfirmed: BTreeMap<String, Unasked>,
}

/// Why a daemon is not at work. Each message continues the daemon's name.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, thiserror::Error)]
pub(in crate::ctl) enum Absence {
    #[error("is not running; check the nodeSelector, tolerations and events of its workload")]
    NoPod,
    #[error(
        "is on a node that is down: the other nodes get no answer from it, and its report is stale"
    )]
    NodeDown,
    #[error("is on a node that is not Ready, so its report is stale")]
    NodeNotReady,
    #[error("is not ready ({0}); see its Pod's events and log")]
    PodNotReady(String),
    #[error("has not reported; check that it runs, and its log")]
    Unreported,
    #[error(
        "did not answer the roll call, so its report is stale; it has hung, has just died, or has \
         lost the API server"
    )]
    Unanswered,
}

impl Daemons {
    pub(super) fn judge(
        nodes: &[NodeFacts],
        states: &[ConfigurationState],
        pods: &Pods,
        replies: &Replies,
    ) -> Self {
        let states =
            states.iter().filter_map(|it| Some((it.metadata.name.as_deref()?, &it.status)));
        let states = BTreeMap::from_iter(states);
        let mut unconfirmed = BTreeMap::new();
        let mut judge = |report: &str| {
            let reply = replies.get(report);
            if pods.are_missing() && reply != Some(&Reply::Answered) {
                return Err(Absence::NoPod);
            }
            match (pods.absence(report), states.get(report), reply) {
                (Some(absence), ..) => return Err(absence),
                (_, _, Some(Reply::Unanswered)) => return Err(Absence::Unanswered),
                (_, _, Some(Reply::NotAsked(why))) => {
                    _ = unconfirmed.insert(report.to_owned(), why.clone())
                }
                _ => {}
            }
            states.get(report).map(|&state| state.clone()).ok_or(Absence::Unreported)
        };
        let allocator = judge(names::CONTROLLER_STATE).map(drop);
        let has_answered =
            |node: &str| replies.get(&speaker_state_name(node)) == Some(&Reply::Answered);
        let speakers = nodes.iter().map(|node| {
            let speaker = match judge(&speaker_state_name(&node.name)) {
                Err(Absence::NoPod) => Err(Absence::NoPod),
                Err(Absence::Unreported) if !pods.are_known => Err(Absence::NoPod),
                _ if !node.ready && !has_answered(&node.name) => Err(Absence::NodeNotReady),
                speaker => speaker,
            };
            (NodeName::from(&*node.name), speaker)
        });
        let mut speakers = BTreeMap::from_iter(speakers);

        let accusations = speakers.iter().flat_map(|(accuser, speaker)| {
            let report = speaker.as_ref().ok().and_then(|state| state.layer2.as_ref());
            report.into_iter().flat_map(|it| &it.down).map(move |node| (&**accuser, &**node))
        });
        let accusations = BTreeSet::from_iter(accusations);
        // Two nodes that accuse each other have both lived to say so.
        let dead = accusations.iter().filter(|&&(accuser, node)| {
            !has_answered(node) && !accusations.contains(&(node, accuser))
        });
        let down = BTreeSet::from_iter(dead.map(|&(_, node)| NodeName::from(node)));
        for (_, speaker) in speakers.iter_mut().filter(|(node, _)| down.contains(*node)) {
            if *speaker != Err(Absence::NoPod) {
                *speaker = Err(Absence::NodeDown);
            }
        }
        let unready_allocators =
            if allocator.is_ok() { pods.unready_allocators() } else { Vec::new() };
        Self { allocator, unready_allocators, speakers, down, unconfirmed }
    }

    pub(in crate::ctl) fn speaker(&self, node: &str) -> Result<&ComponentState, &Absence> {
        self.speakers.get(node).map_or(Err(&Absence::NoPod), Result::as_ref)
    }

    /// The speakers that are at work, by node.
    pub(in crate::ctl) fn running(&self) -> impl Iterator<Item = (&str, &ComponentState)> + Clone {
        self.speakers.iter().filter_map(|(node, it)| Some((&**node, it.as_ref().ok()?)))
    }

    pub(in crate::ctl) fn layer2(&self, node: &str) -> Option<&layer2::NodeReport> {
        self.speaker(node).ok()?.layer2.as_ref()
    }

    pub(in crate::ctl) fn sessions(&self, node: &str) -> &[bgp::Session] {
        let report = self.speaker(node).ok().and_then(|state| state.bgp.as_ref());
        report.map_or(&[], |report| &report.sessions)
    }

    /// Why the reports may be out of date, a sentence for each reason.
    pub(in crate::ctl) fn doubts(&self) -> impl Iterator<Item = String> {
        let reasons = BTreeSet::from_iter(self.unconfirmed.values());
        reasons.into_iter().map(|why| format!("The daemons' reports may be stale: {why}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each of the nodes a, b and c has a report that lists some as down, and a reply.
    fn absences(nodes: [(&[&str], Reply); 3]) -> Vec<Option<Absence>> {
        let (mut facts, mut states, mut replies) = (Vec::new(), Vec::new(), Replies::new());
        for (name, (down, reply)) in ["a", "b", "c"].into_iter().zip(nodes) {
            let down = down.iter().map(ToString::to_string).collect();
            let layer2 = Some(layer2::NodeReport { down, ..Default::default() });
            let state = ComponentState { layer2, ..Default::default() };
            facts.push(NodeFacts { name: name.into(), ready: true, ..Default::default() });
            states.push(ConfigurationState::of_speaker(name, state));
            replies.insert(speaker_state_name(name), reply);
        }
        let daemons = Daemons::judge(&facts, &states, &Pods::new(None), &replies);
        daemons.speakers.into_values().map(Result::err).collect()
    }

    #[test]
    fn a_node_is_down_only_on_the_word_of_a_speaker_that_runs_and_until_it_answers() {
        use Reply::{Answered, Unanswered};
        let (down, stale) = (Some(Absence::NodeDown), Some(Absence::Unanswered));
        let judged = absences([(&["b"], Answered), (&["c"], Unanswered), (&[], Unanswered)]);
        assert_eq!(judged, [None, down, stale]);
        assert_eq!(
            absences([(&["b"], Answered), (&[], Answered), (&[], Answered)]),
            [None, None, None]
        );
    }

    #[test]
    fn with_no_roll_call_a_dead_node_is_told_from_a_broken_path() {
        let unasked = || Reply::NotAsked(Unasked::TooOld);
        let judged = absences([(&["b", "c"], unasked()), (&["a"], unasked()), (&[], unasked())]);
        assert_eq!(judged, [None, None, Some(Absence::NodeDown)]);
    }
}
