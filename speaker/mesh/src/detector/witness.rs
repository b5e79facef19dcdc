//! Whether silence from the others means that they are gone, or that this node is cut off.

use std::ops::Range;
use std::time::{Duration, Instant};

use crate::timer::Timing;

/// When the outside world was asked, and when it answered.
pub(super) struct Witnesses {
    timing: Timing,
    /// The first round of probes since anything at all was heard.
    unanswered: Option<Instant>,
    /// The latest message that counted as a sign of life.
    message: Option<Instant>,
    /// The latest reply of a speaker, which shows that it hears this one.
    speaker: Option<Instant>,
    kernel: Option<Instant>,
    gateway: Option<Instant>,
    pub has_had_gateway: bool,
    gateway_asked: Option<Instant>,
    arbiter: Option<Instant>,
    /// The end of the latest outage of everything, or of the gateway.
    regained: Option<Instant>,
}

/// Something that was heard.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Sound {
    /// A message of a speaker that itself hears nothing.
    IsolatedMessage,
    Message,
    Reply,
    Kernel,
    Gateway,
    Arbiter,
}

impl Witnesses {
    pub(super) fn new(timing: Timing) -> Self {
        Self {
            timing,
            unanswered: None,
            message: None,
            speaker: None,
            kernel: None,
            gateway: None,
            has_had_gateway: false,
            gateway_asked: None,
            arbiter: None,
            regained: None,
        }
    }

    /// Returns whether this ends an outage.
    pub(super) fn hear(&mut self, sound: Sound, now: Instant) -> bool {
        let mut is_back = self.is_isolated(now);
        match sound {
            Sound::IsolatedMessage => {}
            Sound::Message => self.message = Some(now),
            Sound::Reply => (self.message, self.speaker) = (Some(now), Some(now)),
            Sound::Kernel => self.kernel = Some(now),
            Sound::Gateway => {
                let asked = self.gateway_asked.take();
                is_back |= asked.is_some_and(|asked| now > asked + self.timing.round * 3);
                (self.gateway, self.has_had_gateway) = (Some(now), true);
            }
            // It may run on this very node, so it ends no isolation.
            Sound::Arbiter => {
                self.arbiter = Some(now);
                return false;
            }
        }
        self.unanswered = None;
        self.regained = is_back.then_some(now).or(self.regained);
        is_back
    }

    pub(super) fn ask_all(&mut self, now: Instant) {
        self.unanswered.get_or_insert(now);
    }

    pub(super) fn ask_gateway(&mut self, now: Instant) {
        self.gateway_asked.get_or_insert(now);
    }

    /// The answer to a question may have been waiting while this process did not run (S4).
    pub(super) fn excuse(&mut self, stall: Range<Instant>) {
        let round = self.timing.round;
        for (asked, rounds) in [(&mut self.unanswered, 2), (&mut self.gateway_asked, 3)] {
            if let Some(asked) = asked.as_mut().filter(|it| stall.start < **it + round * rounds) {
                *asked = stall.end.min(*asked + (stall.end - stall.start));
            }
        }
    }

    /// Since when the gateway has owed an answer.
    pub(super) fn gateway_asked(&self) -> Option<Instant> {
        self.gateway_asked
    }

    /// No peer and no gateway answers (S1).
    pub(super) fn is_isolated(&self, now: Instant) -> bool {
        self.unanswered.is_some_and(|asked| now >= asked + self.timing.round * 2)
    }

    /// Nothing at all answers. A node that never had a gateway cannot wait for one for ever (S2).
    pub(super) fn is_cut_off(&self, now: Instant) -> bool {
        let gave_up = !self.has_had_gateway
            && self.unanswered.is_some_and(|asked| now > asked + LONGEST_WAIT);
        self.is_isolated(now) && !self.arbiter_answers(now) && !gave_up
    }

    /// Speakers are heard, but none has answered since `asked`: the fault may be ours (V2).
    pub(super) fn is_ignored(&self, asked: Instant, now: Instant) -> bool {
        self.message.is_some_and(|time| now < time + self.timing.late) && !self.peer_answered(asked)
    }

    /// Whether an answer to what was sent at `asked` could have arrived (V1).
    pub(super) fn was_in_touch(&self, asked: Instant, now: Instant) -> bool {
        let is_alone_for_good = self.is_isolated(now) && !self.is_cut_off(now);
        self.peer_answered(asked) || self.gateway >= Some(asked) || is_alone_for_good
    }

    pub(super) fn speaker_answered(&self, asked: Instant) -> bool {
        self.speaker >= Some(asked)
    }

    pub(super) fn peer_answered(&self, asked: Instant) -> bool {
        self.speaker_answered(asked) || self.kernel >= Some(asked)
    }

    pub(super) fn arbiter_answers(&self, now: Instant) -> bool {
        self.arbiter
            .is_some_and(|time| Some(time) > self.unanswered && now < time + ARBITER_LIFETIME)
    }

    /// When the current recovery from an outage began (S3).
    pub(super) fn recovering_since(&self, now: Instant) -> Option<Instant> {
        self.regained.filter(|&regained| now < regained + self.timing.recovery)
    }

    /// Whether this node is on the gateway's side, or `None` until the gateway has had time to say.
    pub(super) fn is_with_gateway(&self, now: Instant) -> Option<bool> {
        let within_two_rounds = |time: Instant| now < time + self.timing.round * 2;
        if self.gateway.is_some_and(within_two_rounds) {
            Some(true)
        } else {
            self.gateway_asked.filter(|&asked| !within_two_rounds(asked)).map(|_| false)
        }
    }
}

const ARBITER_LIFETIME: Duration = Duration::from_millis(1500);
const LONGEST_WAIT: Duration = Duration::from_secs(2);
