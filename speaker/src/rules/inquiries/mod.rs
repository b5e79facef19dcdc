//! When to give up on a connection that was passed on, and that no node has answered for.
//!
//! A client's retransmissions soon come seconds apart. So it is prompted by keep-alives, and each
//! reply is one more question to the neighbours.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use super::neighbors::Hop;
use super::segment::{Flow, Segment};

/// Pure: logged packets and the time go in, and actions come out.
pub(super) struct Inquiries {
    wait: Duration,
    open: BTreeMap<Flow, Inquiry>,
    timers: BTreeSet<(Instant, Flow)>,
}

struct Inquiry {
    /// The client's latest packet, and where it came from.
    packet: (Hop, Segment),
    /// How often the neighbours were asked, and when that was last counted.
    questions: (u8, Instant),
    stage: Stage,
    due: Instant,
}

#[derive(Clone, Copy, PartialEq)]
enum Stage {
    FirstHalf,
    SecondHalf,
    /// The wait is over. The next question is the last, since the node may just have returned.
    Overdue,
    LastQuestion,
}

/// What to do about the client that sent a packet.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Action {
    /// Forget which node once answered, and prompt the client.
    AskAll,
    Prompt,
    GiveUp,
}

impl Inquiries {
    pub(super) fn new(wait: Duration) -> Self {
        Self { wait, open: BTreeMap::new(), timers: BTreeSet::new() }
    }

    /// A packet was passed on.
    pub(super) fn handle_question(&mut self, from: Hop, segment: Segment, now: Instant) {
        let (flow, packet) = (segment.flow, (from, segment));
        let Some(inquiry) = self.open.get_mut(&flow) else {
            if self.make_room() {
                let (stage, due) = (Stage::FirstHalf, now + self.wait / 2);
                self.open.insert(flow, Inquiry { packet, questions: (1, now), stage, due });
                self.timers.insert((due, flow));
            }
            return;
        };
        inquiry.packet = packet;
        // One stall loses a whole burst.
        if now >= inquiry.questions.1 + ANSWER_TIME {
            inquiry.questions = (inquiry.questions.0.saturating_add(1), now);
        }
        if inquiry.stage == Stage::Overdue && inquiry.questions.0 >= FEWEST_QUESTIONS {
            self.enter(flow, Stage::LastQuestion, now + ANSWER_TIME);
        }
    }

    pub(super) fn handle_answer(&mut self, flow: Flow) {
        if let Some(inquiry) = self.open.remove(&flow) {
            self.timers.remove(&(inquiry.due, flow));
        }
    }

    /// The log has lost packets, which may have been answers.
    pub(super) fn handle_loss(&mut self) {
        *self = Self::new(self.wait);
    }

    pub(super) fn poll_action(&mut self, now: Instant) -> Option<(Action, Hop, Segment)> {
        loop {
            let &(due, flow) = self.timers.first().filter(|(due, _)| *due <= now)?;
            let Inquiry { packet: (hop, segment), questions: (questions, _), stage, .. } =
                self.open[&flow];
            let action = match stage {
                Stage::FirstHalf => {
                    self.enter(flow, Stage::SecondHalf, due + self.wait / 2);
                    Some(Action::AskAll)
                }
                Stage::SecondHalf => {
                    self.enter(flow, Stage::Overdue, now + LONGEST_RETRANSMISSION);
                    // A forged packet must not draw more than the one reply that it does elsewhere.
                    (questions > 1).then_some(Action::Prompt)
                }
                Stage::Overdue | Stage::LastQuestion => {
                    self.handle_answer(flow);
                    (stage == Stage::LastQuestion).then_some(Action::GiveUp)
                }
            };
            if let Some(action) = action {
                return Some((action, hop, segment));
            }
        }
    }

    pub(super) fn poll_timeout(&self) -> Option<Instant> {
        self.timers.first().map(|&(due, _)| due)
    }

    fn enter(&mut self, flow: Flow, stage: Stage, due: Instant) {
        if let Some(inquiry) = self.open.get_mut(&flow) {
            self.timers.remove(&(inquiry.due, flow));
            (inquiry.stage, inquiry.due) = (stage, due);
            self.timers.insert((due, flow));
        }
    }

    /// Those that are overdue and silent are the likeliest to be forged.
    fn make_room(&mut self) -> bool {
        if self.open.len() >= MOST_INQUIRIES
            && let Some(&(_, flow)) = self.timers.last()
            && self.open[&flow].stage == Stage::Overdue
        {
            self.handle_answer(flow);
        }
        self.open.len() < MOST_INQUIRIES
    }
}

/// So that the loss of a copy or of an answer resets nobody.
const FEWEST_QUESTIONS: u8 = 3;
const ANSWER_TIME: Duration = Duration::from_millis(150);
const LONGEST_RETRANSMISSION: Duration = Duration::from_secs(130);
const MOST_INQUIRIES: usize = 4096;

#[cfg(test)]
mod tests;
