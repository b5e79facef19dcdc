//! When to give up on a connection that was passed on, and that no node has answered for.
//!
//! A client's retransmissions soon come seconds apart. So the speaker repeats the question itself.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use super::neighbors::Hop;
use super::segment::{Flow, Segment};

/// Pure: logged packets and the time go in, and actions come out.
pub(super) struct Inquiries {
    /// How long it takes to learn that a node is silent.
    patience: Duration,
    /// How long such a node is waited for.
    wait: Duration,
    /// When the latest of the nodes that are down was found to be.
    failure: Option<Instant>,
    open: BTreeMap<Flow, Inquiry>,
    timers: BTreeSet<(Instant, Flow)>,
}

#[derive(Clone, Copy)]
struct Inquiry {
    /// The client's latest packet, and where it came from.
    packet: (Hop, Segment),
    began: Instant,
    /// The client has sent again, as a forger of random packets does not.
    is_persistent: bool,
    stage: Stage,
    due: Instant,
}

#[derive(Clone, Copy, PartialEq)]
enum Stage {
    /// The speaker has asked so many times.
    Asked(u32),
    /// Nothing happens unless the client sends again.
    Dormant,
}

/// What to do about a client's packet.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Action {
    /// Forget which node once answered, and ask them all.
    Ask,
    /// Leave the connection to the proxy, whose Pod resumes or resets it.
    Release,
    /// The proxy might choose a dead node's Pod, which would do neither.
    Reset,
}

impl Inquiries {
    pub(super) fn new(failure_timeout: Duration, wait: Duration) -> Self {
        // A verdict can take two timeouts.
        let patience = failure_timeout * 2 + SPACING;
        Self { patience, wait, failure: None, open: BTreeMap::new(), timers: BTreeSet::new() }
    }

    pub(super) fn set_failure(&mut self, failure: Option<Instant>) {
        self.failure = failure;
    }

    /// A packet was passed on.
    pub(super) fn handle_question(&mut self, from: Hop, segment: Segment, now: Instant) {
        let (stage, due) = (Stage::Asked(0), now + self.patience);
        let new = Inquiry { packet: (from, segment), began: now, is_persistent: false, stage, due };
        let inquiry = match self.open.get(&segment.flow).copied() {
            Some(old) if old.stage == Stage::Dormant => Inquiry { is_persistent: true, ..new },
            Some(old) => {
                let is_persistent = now >= old.began + SHORTEST_RETRANSMISSION;
                Inquiry { packet: new.packet, is_persistent, ..old }
            }
            None if self.make_room() => new,
            None => return,
        };
        self.set(segment.flow, Some(inquiry));
    }

    pub(super) fn handle_answer(&mut self, flow: Flow) {
        self.set(flow, None);
    }

    /// The log has lost packets, which may have been answers.
    pub(super) fn handle_loss(&mut self) {
        (self.open, self.timers) = Default::default();
    }

    pub(super) fn poll_action(&mut self, now: Instant) -> Option<(Action, Hop, Segment)> {
        loop {
            let &(_, flow) = self.timers.first().filter(|(due, _)| *due <= now)?;
            let inquiry = self.open[&flow];
            let (action, next) = self.step(inquiry, now);
            self.set(flow, next.map(|(stage, due)| Inquiry { stage, due, ..inquiry }));
            if let Some(action) = action {
                return Some((action, inquiry.packet.0, inquiry.packet.1));
            }
        }
    }

    pub(super) fn poll_timeout(&self) -> Option<Instant> {
        self.timers.first().map(|&(due, _)| due)
    }

    /// What to do about an inquiry that is due, and its next stage.
    fn step(&self, inquiry: Inquiry, now: Instant) -> (Option<Action>, Option<(Stage, Instant)>) {
        let Stage::Asked(times) = inquiry.stage else { return (None, None) };
        let failure = self.failure.filter(|&since| now < since + ENDPOINTS_LAG);
        if !inquiry.is_persistent && failure.is_none() {
            return (None, Some((Stage::Dormant, now + LONGEST_RETRANSMISSION)));
        }
        // The last question comes as the wait ends. Later failures must not put that off for ever.
        let end = failure.map(|since| since.min(inquiry.began + self.patience) + self.wait);
        match end.map(|end| end - SPACING * (QUESTIONS - 1)).filter(|&start| now < start) {
            Some(start) => (None, Some((Stage::Asked(0), start))),
            None if times < QUESTIONS => {
                (Some(Action::Ask), Some((Stage::Asked(times + 1), now + SPACING)))
            }
            None if failure.is_some() => (Some(Action::Reset), None),
            None => (Some(Action::Release), None),
        }
    }

    fn set(&mut self, flow: Flow, inquiry: Option<Inquiry>) {
        if let Some(old) = self.open.remove(&flow) {
            self.timers.remove(&(old.due, flow));
        }
        if let Some(inquiry) = inquiry {
            self.open.insert(flow, inquiry);
            self.timers.insert((inquiry.due, flow));
        }
    }

    /// Those that are dormant are the likeliest to be forged.
    fn make_room(&mut self) -> bool {
        if self.open.len() >= MOST_INQUIRIES
            && let Some(&(_, flow)) = self.timers.last()
            && self.open[&flow].stage == Stage::Dormant
        {
            self.set(flow, None);
        }
        self.open.len() < MOST_INQUIRIES
    }
}

/// So that the loss of a question or of an answer resets nobody.
const QUESTIONS: u32 = 3;
/// More than the interval between a node's answers.
const SPACING: Duration = Duration::from_millis(300);
const SHORTEST_RETRANSMISSION: Duration = Duration::from_millis(150);
const LONGEST_RETRANSMISSION: Duration = Duration::from_secs(130);
/// Kubernetes takes about a minute to notice a dead node.
pub(super) const ENDPOINTS_LAG: Duration = Duration::from_secs(120);
const MOST_INQUIRIES: usize = 4096;

#[cfg(test)]
mod tests;
