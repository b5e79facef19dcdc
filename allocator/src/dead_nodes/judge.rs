//! Decides when a node is dead enough for its Pods to be marked, and when it is back.
//!
//! A speaker's word only raises the question. The answer comes from this replica's own probes: of
//! the accused node, and of others, which show that the replica is not the one that is cut off.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use lodestone_crds::reports::speaker_state_name;
use lodestone_runtime::{LogOnce, Probe};

use super::endpoints::Findings;

/// Call the `handle_` methods, drain [`Self::poll_action`], and come back by [`Self::poll_timeout`].
#[derive(Default)]
pub(super) struct Judge {
    /// The node that this replica runs on, if it runs on one.
    home: Option<String>,
    nodes: BTreeMap<String, Entry>,
    /// The nodes that each report lists as down, by the report's name.
    reports: BTreeMap<String, Vec<String>>,
    marks: BTreeMap<String, Mark>,
    is_current: bool,
    due: Option<Instant>,
    actions: VecDeque<Action>,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Node {
    pub kubelet: Option<SocketAddr>,
    pub is_ready: bool,
}

/// Some replica has marked a node's Pods.
#[derive(Clone, Copy, Debug)]
pub(super) struct Mark {
    pub expires: Instant,
    pub is_undone: bool,
}

#[derive(Debug, PartialEq)]
pub(super) enum Action {
    /// Answer with [`Judge::handle_probe`].
    Probe(String, SocketAddr),
    /// Find the node's Pods while the verdict is awaited. Answer with [`Judge::handle_done`].
    Read(String),
    /// Answer with [`Judge::handle_done`].
    Mark(Verdict, Findings),
    /// The verdict no longer holds, so write no more.
    Cancel(String),
    /// Answer with [`Judge::handle_done`].
    Undo(String),
    Spare(String, Guard),
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Verdict {
    pub node: String,
    pub accuser: String,
    /// The kubelet's port refuses connections, so the node's kernel runs and its Pods may.
    pub is_refusing: bool,
    /// The nodes whose endpoints cannot be counted on, this one among them.
    pub down: BTreeSet<String>,
}

/// Why nothing is done about a node that is accused and silent.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub(super) enum Guard {
    #[error("this replica's view of the cluster may be stale")]
    Stale,
    #[error("its kubelet did not answer this replica before either")]
    NeverAnswered,
    #[error("its Pods were marked in the last ten minutes")]
    Marked,
    #[error("half of the nodes or more seem down")]
    NoMajority,
    #[error("the nodes that report it do not answer either")]
    NoAccuser,
    #[error("only the speaker of this replica's own node reports it")]
    OnePath,
}

struct Entry {
    node: Node,
    report: String,
    /// When the last probe began, and the last that was answered.
    probed: Option<Instant>,
    answered: Option<Instant>,
    misses: u32,
    case: Option<Case>,
    step: Step,
}

/// Lasts while a Ready node is accused.
struct Case {
    opened: Instant,
    silence: Option<Silence>,
    /// Since when no guard has applied.
    unguarded: Option<Instant>,
    complaint: LogOnce<Guard>,
}

/// Probes that failed with no answer between them, by the times at which they began.
#[derive(Clone, Copy)]
struct Silence {
    first: Instant,
    last: Instant,
    count: u32,
    is_refusing: bool,
}

#[derive(Default)]
enum Step {
    #[default]
    Idle,
    Reading,
    Read(Findings, Instant),
    Marking,
    /// A write is under way that needs no cancelling.
    Finishing,
    Resting(Instant),
}

/// The other nodes that are probed while a verdict is awaited.
#[derive(Default)]
struct RollCall {
    called: BTreeSet<String>,
    down: BTreeSet<String>,
    has_majority: bool,
}

impl Judge {
    pub(super) fn on(home: Option<String>) -> Self {
        Self { home, ..Self::default() }
    }

    pub(super) fn handle_node(&mut self, name: &str, node: Option<Node>, now: Instant) {
        match (self.nodes.get_mut(name), node) {
            (Some(entry), Some(node)) => {
                if entry.node.kubelet != node.kubelet {
                    entry.answered = None;
                }
                (entry.node, entry.probed, entry.misses) = (node, None, 0);
            }
            (None, Some(node)) => drop(self.nodes.insert(name.into(), Entry::new(name, node))),
            (_, None) => {
                self.nodes.remove(name);
                self.actions.push_back(Action::Cancel(name.into()));
            }
        }
        // A list brings the Nodes one by one.
        self.wake(now + PERIOD);
    }

    pub(super) fn handle_report(&mut self, name: &str, down: Option<Vec<String>>, now: Instant) {
        match down {
            Some(down) => self.reports.insert(name.into(), down),
            None => self.reports.remove(name),
        };
        self.wake(now);
    }

    pub(super) fn handle_marks(&mut self, marks: BTreeMap<String, Mark>, now: Instant) {
        self.marks = marks;
        self.wake(now);
    }

    /// Whether the Nodes, the reports and the marks are as the API server has them.
    pub(super) fn handle_currency(&mut self, is_current: bool, now: Instant) {
        if std::mem::replace(&mut self.is_current, is_current) != is_current {
            self.wake(now);
        }
    }

    pub(super) fn handle_probe(&mut self, name: &str, began: Instant, outcome: Probe) {
        let Some(entry) = self.nodes.get_mut(name) else { return };
        if outcome == Probe::Answered {
            (entry.answered, entry.misses) = (entry.answered.max(Some(began)), 0);
            if let Some(case) = &mut entry.case {
                case.silence = None;
            }
            if entry.case.is_some() || self.awaits_return(name) {
                self.wake(began);
            }
        } else if entry.answered < Some(began) {
            entry.misses = entry.misses.saturating_add(1);
            if let Some(case) = entry.case.as_mut().filter(|case| case.opened <= began) {
                let new = Silence { first: began, last: began, count: 0, is_refusing: false };
                let silence = case.silence.get_or_insert(new);
                (silence.first, silence.last) = (silence.first.min(began), silence.last.max(began));
                silence.count += 1;
                silence.is_refusing |= outcome == Probe::Refused;
            }
            let retry = began + entry.idle_period();
            self.wake(retry);
        }
    }

    /// Only a read that succeeded has findings.
    pub(super) fn handle_done(&mut self, name: &str, findings: Option<Findings>, now: Instant) {
        let Some(entry) = self.nodes.get_mut(name) else { return };
        entry.step = match findings {
            Some(findings) => Step::Read(findings, now),
            // A node whose Pods are all spared is read ever more rarely.
            None => {
                let age = entry.silence().map_or(Duration::ZERO, |silence| now - silence.first);
                Step::Resting(now + (age / 2).clamp(REST, LONGEST_REST))
            }
        };
        self.wake(now);
    }

    pub(super) fn handle_timeout(&mut self, now: Instant) {
        self.marks.retain(|_, mark| now < mark.expires);
        let accusers = self.accusers();
        for (name, entry) in &mut self.nodes {
            let case = entry.case.take().unwrap_or_else(|| Case::new(now));
            entry.case = Some(case).filter(|_| entry.node.is_ready && accusers.contains_key(name));
        }
        let roll_call = self.roll_call(&accusers, now);
        let is_open = |name, entry: &Entry| {
            entry.case.is_some() || !matches!(entry.step, Step::Idle) || self.awaits_return(name)
        };
        let open = self.nodes.iter().filter(|(name, entry)| is_open(*name, entry));
        for name in Vec::from_iter(open.map(|(name, _)| name.clone())) {
            let accusers = accusers.get(&name).map_or(&[][..], Vec::as_slice);
            let verdict = self.weigh(&name, accusers, &roll_call, now);
            self.advance(name, verdict, now);
        }
        self.probe(&roll_call, now);
    }

    pub(super) fn poll_action(&mut self) -> Option<Action> {
        self.actions.pop_front()
    }

    pub(super) fn poll_timeout(&self) -> Option<Instant> {
        self.due
    }

    /// How many nodes could be judged.
    pub(super) fn answering(&self, now: Instant) -> usize {
        self.nodes.values().filter(|entry| entry.used_to_answer(now)).count()
    }

    fn wake(&mut self, time: Instant) {
        self.due = Some(self.due.map_or(time, |due| due.min(time)));
    }

    /// Who accuses each node. A report outlives its node, so only those of Ready nodes count.
    /// Two nodes that accuse each other have only lost the path between them.
    fn accusers(&self) -> BTreeMap<String, Vec<String>> {
        let mut accusers = BTreeMap::<_, Vec<_>>::new();
        for (name, entry) in self.nodes.iter().filter(|(_, entry)| entry.node.is_ready) {
            let accused = self.reports.get(&entry.report).into_iter().flatten();
            let retorts =
                |other: &Entry| self.reports.get(&other.report).is_some_and(|it| it.contains(name));
            for accused in accused.filter(|it| self.nodes.get(*it).is_some_and(|it| !retorts(it))) {
                accusers.entry(accused.clone()).or_default().push(name.clone());
            }
        }
        accusers
    }

    fn roll_call(&self, accusers: &BTreeMap<String, Vec<String>>, now: Instant) -> RollCall {
        let pending = self.nodes.iter().filter(|(name, entry)| self.is_pending(name, entry, now));
        let mut called = BTreeSet::from_iter(pending.flat_map(|(name, _)| &accusers[name]));
        if called.is_empty() {
            return RollCall::default();
        }
        let known = self.nodes.iter().filter(|(_, entry)| entry.used_to_answer(now));
        let step = known.clone().count().div_ceil(SAMPLE).max(1);
        let sample = Vec::from_iter(known.step_by(step));
        let present = sample.iter().filter(|(_, entry)| entry.is_present(now)).count();
        called.extend(sample.iter().map(|(name, _)| *name));
        let down = self.nodes.iter().filter(|(name, entry)| {
            let is_absent = called.contains(name) && !entry.is_present(now);
            !entry.node.is_ready || entry.is_silent() || is_absent
        });
        let down = BTreeSet::from_iter(down.map(|(name, _)| name.clone()));
        let has_majority = present * 2 > sample.len() && down.len() * 2 < self.nodes.len();
        RollCall { called: called.into_iter().cloned().collect(), down, has_majority }
    }

    /// Whether anything could come of a node's silence.
    fn is_pending(&self, name: &str, entry: &Entry, now: Instant) -> bool {
        entry.is_silent() && entry.used_to_answer(now) && !self.is_marked(name, entry)
    }

    /// A replica sees its own mark while it is still writing.
    fn is_marked(&self, name: &str, entry: &Entry) -> bool {
        self.marks.contains_key(name) && !matches!(entry.step, Step::Marking)
    }

    fn awaits_return(&self, name: &str) -> bool {
        self.marks.get(name).is_some_and(|mark| !mark.is_undone)
    }

    /// `None` for a node that is not silent.
    fn weigh(
        &self,
        name: &str,
        accusers: &[String],
        roll_call: &RollCall,
        now: Instant,
    ) -> Option<Result<Verdict, Guard>> {
        let entry = self.nodes.get(name).filter(|entry| entry.is_silent())?;
        let guards = [
            (!self.is_current, Guard::Stale),
            (self.is_marked(name, entry), Guard::Marked),
            (!entry.used_to_answer(now), Guard::NeverAnswered),
            (!roll_call.has_majority, Guard::NoMajority),
        ];
        if let Some((_, guard)) = guards.into_iter().find(|(applies, _)| *applies) {
            return Some(Err(guard));
        }
        let mut present = accusers.iter().filter(|it| !roll_call.down.contains(*it)).peekable();
        let guard = if present.peek().is_some() { Guard::OnePath } else { Guard::NoAccuser };
        // One broken path would silence the node for that speaker and for the probe alike.
        let accuser = present.find(|accuser| self.home.as_ref() != Some(*accuser));
        Some(accuser.ok_or(guard).map(|accuser| Verdict {
            node: name.into(),
            accuser: accuser.clone(),
            is_refusing: entry.silence().is_some_and(|silence| silence.is_refusing),
            down: roll_call.down.clone(),
        }))
    }

    fn advance(&mut self, name: String, verdict: Option<Result<Verdict, Guard>>, now: Instant) {
        let may_undo = self.is_current && self.awaits_return(&name);
        let Some(entry) = self.nodes.get_mut(&name) else { return };
        let (silence, is_long) = (entry.silence(), entry.is_long_silent(now));
        let mut is_due = false;
        if let Some(case) = &mut entry.case {
            case.unguarded = matches!(verdict, Some(Ok(_))).then(|| case.unguarded.unwrap_or(now));
            // When a partition heals, the other nodes may be the first to answer.
            let times = case.unguarded.zip(silence);
            is_due = is_long && times.is_some_and(|(since, it)| since + MARGIN <= it.last);
            if let Some(Err(guard)) = verdict
                && is_long
                && case.complaint.is_new(guard)
            {
                self.actions.push_back(Action::Spare(name.clone(), guard));
            }
        }
        let is_back = may_undo && entry.case.is_none() && entry.is_present(now);
        let (step, action) = match (std::mem::take(&mut entry.step), verdict.and_then(Result::ok)) {
            (Step::Resting(until), _) if until <= now => (Step::Idle, None),
            (Step::Idle, Some(_)) if silence.is_some() => (Step::Reading, Some(Action::Read(name))),
            (Step::Idle, None) if is_back => (Step::Finishing, Some(Action::Undo(name))),
            (Step::Read(_, time), _) if silence.is_none() || time + STALE < now => {
                (Step::Idle, None)
            }
            (Step::Read(findings, _), Some(verdict)) if is_due => {
                (Step::Marking, Some(Action::Mark(verdict, findings)))
            }
            (Step::Marking, None) => (Step::Finishing, Some(Action::Cancel(name))),
            (step, _) => (step, None),
        };
        entry.step = step;
        self.actions.extend(action);
    }

    fn probe(&mut self, roll_call: &RollCall, now: Instant) {
        let periods = Vec::from_iter(self.nodes.iter().map(|(name, entry)| {
            let is_new = entry.case.as_ref().is_some_and(|case| now < case.opened + STALE);
            match () {
                () if is_new || self.is_pending(name, entry, now) => PERIOD,
                () if roll_call.called.contains(name) => TIMEOUT,
                () if entry.case.is_some() || self.awaits_return(name) => SLOW_PERIOD,
                () => entry.idle_period(),
            }
        }));
        let (mut budget, mut due) = (SAMPLE, None);
        for ((name, entry), period) in self.nodes.iter_mut().zip(periods) {
            let Some(kubelet) = entry.node.kubelet.filter(|_| entry.node.is_ready) else {
                continue;
            };
            let mut next = entry.probed.map_or(now, |probed| probed + period);
            if next <= now && period > SLOW_PERIOD && budget == 0 {
                next = now + PERIOD;
            } else if next <= now {
                budget -= usize::from(period > SLOW_PERIOD);
                (entry.probed, next) = (Some(now), now + period);
                self.actions.push_back(Action::Probe(name.clone(), kubelet));
            }
            due = Some(due.map_or(next, |due: Instant| due.min(next)));
        }
        self.due = due;
    }
}

impl Entry {
    fn new(name: &str, node: Node) -> Self {
        let (report, step) = (speaker_state_name(name), Step::Idle);
        Self { node, report, probed: None, answered: None, misses: 0, case: None, step }
    }

    fn used_to_answer(&self, now: Instant) -> bool {
        self.node.is_ready && self.answered.is_some_and(|time| now < time + MEMORY)
    }

    fn is_present(&self, now: Instant) -> bool {
        let is_fresh = self.answered.is_some_and(|time| now < time + 3 * TIMEOUT);
        self.node.is_ready && is_fresh && !self.is_silent()
    }

    fn silence(&self) -> Option<Silence> {
        self.case.as_ref()?.silence
    }

    /// It is accused, and has not answered since, or has stopped again.
    fn is_silent(&self) -> bool {
        self.case.as_ref().is_some_and(|it| it.silence.is_some() || self.answered < Some(it.opened))
    }

    fn is_long_silent(&self, now: Instant) -> bool {
        let (Some(case), Some(silence)) = (&self.case, self.silence()) else { return false };
        // An accusation that the node has answered vouches for no time before our own probes.
        let vouched = if self.answered < Some(case.opened) { REPORTED } else { Duration::ZERO };
        silence.count >= FEWEST_FAILURES && silence.first + (SILENCE - vouched) <= now
    }

    fn idle_period(&self) -> Duration {
        match self.misses {
            0 => IDLE_PERIOD,
            misses => (SLOW_PERIOD * (1 << misses.min(6))).min(IDLE_PERIOD),
        }
    }
}

impl Case {
    fn new(opened: Instant) -> Self {
        Self { opened, silence: None, unguarded: None, complaint: LogOnce::default() }
    }
}

/// How long a node must be silent. A virtual machine that is moved may pause for less.
const SILENCE: Duration = Duration::from_secs(3);
/// How much of that has passed when a speaker lists the node.
const REPORTED: Duration = Duration::from_secs(1);
/// So that a replica that was itself frozen does not take the time for silence.
const FEWEST_FAILURES: u32 = 8;
/// How long after the other nodes have answered a probe of the accused must still fail.
const MARGIN: Duration = Duration::from_secs(1);

pub(super) const TIMEOUT: Duration = Duration::from_millis(500);
const PERIOD: Duration = Duration::from_millis(200);
const SLOW_PERIOD: Duration = Duration::from_secs(1);
const IDLE_PERIOD: Duration = Duration::from_secs(60);
/// How long an answer shows that the probe works.
const MEMORY: Duration = Duration::from_secs(180);
/// The most nodes in a roll call, and the most idle probes at a time.
const SAMPLE: usize = 32;

const STALE: Duration = Duration::from_secs(3);
const REST: Duration = Duration::from_secs(2);
const LONGEST_REST: Duration = Duration::from_secs(10);
