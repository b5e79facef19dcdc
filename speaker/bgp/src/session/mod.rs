//! The state machine of one session (RFC 4271 section 8).

mod changes;
mod extension;
mod negotiation;
mod proposal;
mod status;
mod trial;

use std::time::{Duration, Instant};

use bytes::{Buf, BytesMut};
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};

use self::extension::Extension;
use self::negotiation::Terms;
use self::proposal::Proposal;
pub use self::status::{Counters, State, Status};
pub use self::trial::CRASH_RESTART_TIME;
use self::trial::Trial;
use crate::packet::{self, GracefulRestart, Message, Notification, Open};
use crate::rib::{Rib, Ribs};
use crate::{Addresses, Failure, Family, HoldTime, Path, RouteChange, Settings};

/// One session, with no I/O and no clock.
///
/// The caller follows [`state`](Self::state). In `Connect` it finds a path and opens a connection.
/// From `OpenSent` on it passes received bytes in and sends what
/// [`poll_transmit`](Self::poll_transmit) returns. Back in `Idle` it sends
/// [`take_last_words`](Self::take_last_words) and closes. Throughout, it calls
/// [`handle_timeout`](Self::handle_timeout) at [`poll_timeout`](Self::poll_timeout). It goes on
/// until [`is_stopped`](Self::is_stopped).
#[derive(Debug)]
pub struct Session {
    settings: Settings,
    ribs: Ribs,
    state: State,
    /// When to connect, to stop connecting, or to give up on a silent router, by the state.
    deadline: Option<Instant>,
    path: Option<Path>,
    connection: Option<Connection>,
    output: BytesMut,
    /// Whether the caller has given all its routes.
    synced: bool,
    /// Whether no router has yet had all routes from this session.
    restarted: bool,
    proposal: Proposal,
    trial: Trial,
    /// Set from a planned restart or an edit until the long restart time has been offered.
    extension: Option<Extension>,
    /// Until when the router may be restarting, and waiting for our routes.
    router_restart: Option<Instant>,
    /// The sessions that are left to other daemons.
    rivals: Vec<Addresses>,
    failures_in_a_row: u32,
    last_failure: Option<Failure>,
    counters: Counters,
    jitter: SmallRng,
}

/// Why a session is stopped for good.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Farewell {
    /// The speaker will be back. With graceful restart the router keeps the routes.
    Restart,
    /// The speaker is going away.
    Shutdown,
    /// The peer is no longer configured.
    Deconfigured,
}

#[derive(Debug)]
struct Connection {
    opened: Instant,
    offer: Open,
    /// When to send the offer, if it has not been sent.
    offer_at: Option<Instant>,
    terms: Option<Terms>,
    input: BytesMut,
    keepalive_at: Option<Instant>,
    /// Since when the router has taken none of the waiting output.
    blocked_since: Option<Instant>,
    /// Until when End-of-RIB is held back for the other nodes' sake.
    end_of_rib_held: Option<Instant>,
    end_of_rib_written: bool,
    /// When End-of-RIB left the output too.
    routes_sent: Option<Instant>,
}

impl Session {
    /// Creates a session that connects at once. The seed spreads the retries of many speakers.
    pub fn new(settings: Settings, seed: u64, now: Instant) -> Self {
        Self {
            proposal: Proposal::new(settings.hold_time),
            settings,
            ribs: Ribs::default(),
            state: State::Idle,
            deadline: Some(now),
            path: None,
            connection: None,
            output: BytesMut::new(),
            synced: false,
            restarted: true,
            trial: Trial::Due,
            extension: None,
            router_restart: None,
            rivals: Vec::new(),
            failures_in_a_row: 0,
            last_failure: None,
            counters: Counters::default(),
            jitter: SmallRng::seed_from_u64(seed),
        }
    }

    /// Announces, changes or withdraws a route.
    pub fn apply(&mut self, change: RouteChange) {
        self.ribs.of(Family::of(change.0.addr())).apply(change);
    }

    /// Says that all routes have been given. Until then End-of-RIB is held back, because on that
    /// marker a router drops whatever it kept over a restart and has not been sent again.
    pub fn mark_synced(&mut self) {
        self.synced = true;
    }

    /// Whether the session will make no more connections.
    pub fn is_stopped(&self) -> bool {
        self.state == State::Idle && self.deadline.is_none()
    }

    /// The path to connect by, where there is no time to find it again.
    pub fn urgent_path(&self) -> Option<&Path> {
        self.path.as_ref().filter(|_| self.is_hurried())
    }

    /// How long the next connection may leave our bytes unacknowledged, where the session does not
    /// hold the router to the hold time itself. The caller reports that to
    /// [`handle_unacknowledged`](Self::handle_unacknowledged).
    pub fn acknowledgement_limit(&self) -> Option<Duration> {
        matches!(self.settings.hold_time, HoldTime::AtLeast(_))
            .then(|| Duration::from_secs(self.proposal.time().into()))
    }

    /// Notes the path that the next connection will take.
    pub fn handle_path(&mut self, path: Path) {
        self.path = Some(path);
        self.last_failure.take_if(|last| matches!(last, Failure::Rival(_)));
    }

    /// Leaves the session between these addresses to another daemon, for good. It may only be
    /// restarting, and the router would refuse its return.
    pub fn yield_to(&mut self, rival: Addresses) {
        if !self.yields_to(rival) {
            self.rivals.push(rival);
        }
    }

    /// Whether the session between these addresses is another daemon's.
    pub fn yields_to(&self, rival: Addresses) -> bool {
        self.rivals.contains(&rival)
    }

    /// Starts on a new connection over the path last given.
    pub fn handle_connected(&mut self, now: Instant) {
        let (State::Connect, Some(path)) = (self.state, &self.path) else { return };
        let restart = GracefulRestart { restarted: self.restarted, time: self.restart_time() };
        let offer = negotiation::offer(&self.settings, path, self.proposal.time(), restart);
        let delay = self.proposal.delay().filter(|_| !self.is_hurried());
        self.output.clear();
        self.state = State::OpenSent;
        self.deadline = Some(now + OPEN_TIME);
        self.connection = Some(Connection {
            opened: now,
            offer,
            offer_at: Some(now + delay.unwrap_or_default()),
            terms: None,
            input: BytesMut::new(),
            keepalive_at: None,
            blocked_since: None,
            end_of_rib_held: None,
            end_of_rib_written: false,
            routes_sent: None,
        });
        if delay.is_none() {
            self.send_offer();
        }
    }

    /// Notes that no connection could be made.
    pub fn handle_connect_failure(&mut self, failure: Failure, now: Instant) {
        if let Failure::Rival(rival) = failure {
            self.yield_to(rival);
            // Not even BFD may use it.
            self.path = None;
        }
        self.fail(failure, None, now);
    }

    /// Notes that the connection has ended.
    pub fn handle_closed(&mut self, now: Instant) {
        let established = self.state == State::Established;
        self.fail(if established { Failure::Closed } else { Failure::TurnedAway }, None, now);
    }

    /// Notes that TCP has given up on the connection.
    pub fn handle_unacknowledged(&mut self, now: Instant) {
        match self.acknowledgement_limit() {
            Some(_) => self.fail(Failure::Unacknowledged(self.proposal.time()), None, now),
            None => self.handle_closed(now),
        }
    }

    /// Drops the connection because BFD has found the path broken (RFC 9384).
    pub fn handle_path_down(&mut self, now: Instant) {
        if self.connection.is_some() {
            self.fail(Failure::PathDown, Some(Notification::BFD_DOWN), now);
        }
    }

    /// Reconnects, because the path no longer has the addresses that the next hops were taken from.
    pub fn handle_renumbered(&mut self, now: Instant) {
        if !self.keeps_routes() {
            self.withdraw_and_cease(&Notification::RECONFIGURED);
        }
        self.disconnect(Some(now));
    }

    /// Takes bytes from the router, cut anywhere.
    pub fn handle_bytes(&mut self, bytes: &[u8], now: Instant) {
        if let Some(connection) = &mut self.connection {
            connection.input.extend_from_slice(bytes);
        }
        while let Some(connection) = &mut self.connection {
            match Message::parse(&connection.input) {
                Ok(None) => break,
                Ok(Some((message, length))) => {
                    connection.input.advance(length);
                    self.handle_message(message, now);
                }
                Err(answer) => self.reject(answer, now),
            }
        }
    }

    /// Acts on the timers that are due.
    pub fn handle_timeout(&mut self, now: Instant) {
        let due = |time: Option<Instant>| time.is_some_and(|time| time <= now);
        if let Some(connection) = &mut self.connection {
            connection.end_of_rib_held.take_if(|until| *until <= now);
        }
        if due(self.extension.as_ref().map(Extension::end)) {
            self.end_extension(now);
        } else if due(self.trial_start()) {
            self.trial = Trial::Running(now);
            self.disconnect(Some(now));
        } else if due(self.trial.end()) {
            self.trial = Trial::Failed;
            self.disconnect(Some(now));
        } else if due(self.deadline) {
            self.handle_deadline(now);
        } else if due(self.connection.as_ref().and_then(|connection| connection.offer_at)) {
            self.send_offer();
        } else if due(self.send_deadline()) {
            self.fail(Failure::NotReading, Some(Notification::SEND_HOLD_TIMER_EXPIRED), now);
        } else if due(self.connection.as_ref().and_then(|connection| connection.keepalive_at)) {
            self.keep_alive(now);
        }
    }

    /// When [`handle_timeout`](Self::handle_timeout) is next needed.
    pub fn poll_timeout(&self) -> Option<Instant> {
        let message = self.connection.as_ref().and_then(|it| it.offer_at.or(it.keepalive_at));
        let extension = self.extension.as_ref().map(Extension::end);
        let trial = self.trial_start().or(self.trial.end());
        let held = self.connection.as_ref().and_then(|it| it.end_of_rib_held);
        let all = [self.deadline, self.send_deadline(), message, extension, trial, held];
        all.into_iter().flatten().min()
    }

    /// The bytes waiting to be sent. UPDATEs are made only once all earlier bytes have gone.
    pub fn poll_transmit(&mut self, now: Instant) -> &[u8] {
        if self.output.is_empty() {
            self.write_updates();
        }
        match &mut self.connection {
            Some(connection) if !self.output.is_empty() => {
                connection.blocked_since.get_or_insert(now);
            }
            Some(connection) if connection.end_of_rib_written => {
                connection.routes_sent.get_or_insert(now);
                // RFC 4724 4.2: at the close, the router drops the routes that are still stale.
                self.extension.iter_mut().for_each(|extension| extension.handle_routes_sent(now));
            }
            _ => {}
        }
        &self.output
    }

    /// Notes that the first `count` waiting bytes have been sent.
    pub fn handle_sent(&mut self, count: usize) {
        self.output.advance(count);
        if let Some(connection) = &mut self.connection {
            connection.blocked_since = None;
        }
    }

    /// What remains to be sent on a connection that the session has given up.
    pub fn take_last_words(&mut self) -> BytesMut {
        std::mem::take(&mut self.output)
    }

    /// How far the session has come.
    pub fn state(&self) -> State {
        self.state
    }

    /// The settings in force.
    pub fn settings(&self) -> &Settings {
        &self.settings
    }

    /// A snapshot of the session.
    pub fn status(&self) -> Status {
        let writers = self.terms().map_or(&[][..], |terms| &terms.writers);
        let provisional = self.awaits_trial() || self.extension.is_some();
        Status {
            state: self.state,
            last_failure: self.last_failure.clone(),
            path: self.path.clone(),
            families: writers.iter().map(|writer| writer.family).collect(),
            graceful_restart: self.restarts_gracefully(),
            proposed_hold_time: self.proposal.settled(),
            hold_time: self.terms().and_then(|terms| Some(terms.timers?.hold.as_secs())),
            provisional,
            held_off: self.trial == Trial::Failed,
            routes_sent: !provisional && self.routes_sent().is_some(),
            wanted_prefixes: self.ribs.0.iter().map(Rib::wanted).sum(),
            announced_prefixes: self.ribs.0.iter().map(Rib::announced).sum(),
            counters: self.counters,
        }
    }

    fn handle_message(&mut self, message: Message, now: Instant) {
        self.counters.total_received += 1;
        match (self.state, message) {
            (_, Message::Notification(reason)) => self.fail(Failure::Notified(reason), None, now),
            (State::OpenSent, Message::Open(open)) => self.handle_open(&open, now),
            (State::OpenSent, _) => self.reject(Notification::UNEXPECTED_IN_OPEN_SENT, now),
            (_, Message::Keepalive) => {
                self.counters.keepalives_received += 1;
                if self.state == State::OpenConfirm {
                    self.establish(now);
                }
            }
            (State::OpenConfirm, _) => self.reject(Notification::UNEXPECTED_IN_OPEN_CONFIRM, now),
            (_, Message::Open(_)) => self.reject(Notification::UNEXPECTED_IN_ESTABLISHED, now),
            (_, Message::Update) => self.counters.updates_received += 1,
            (_, Message::RouteRefresh(Some(family))) => self.ribs.of(family).resend(),
            (_, Message::RouteRefresh(None)) => {}
        }
        if let Some(terms) = self.terms() {
            let opening = (self.state != State::Established).then_some(OPEN_TIME);
            self.deadline = terms.timers.map(|it| it.patience).or(opening).map(|t| now + t);
        }
    }

    fn send_offer(&mut self) {
        if let Some(connection) = &mut self.connection
            && connection.offer_at.take().is_some()
        {
            connection.offer.write(&mut self.output);
            self.counters.opens_sent += 1;
        }
    }

    fn establish(&mut self, now: Instant) {
        self.state = State::Established;
        let is_back = self.router_restart.is_some_and(|end| now < end)
            && self.terms().is_some_and(|terms| terms.has_router_restarted);
        if let Some(connection) = &mut self.connection {
            self.proposal.handle_accepted(connection.offer.hold_time);
            // A router may wait only for the neighbours that have connected, and at the last one's
            // End-of-RIB drop the routes of the rest.
            connection.end_of_rib_held = is_back.then_some(now + GATHERING_TIME);
        }
        if let Trial::Running(_) = self.trial {
            self.trial = Trial::Passed;
        }
        // Some routers hold a neighbour off for a while after any restart.
        let expected = self.restarted || self.trial == Trial::Failed;
        self.last_failure.take_if(|last| expected && *last == Failure::TurnedAway);
    }

    fn handle_open(&mut self, theirs: &Open, now: Instant) {
        self.counters.opens_received += 1;
        self.send_offer();
        let (Some(connection), Some(path)) = (&mut self.connection, &self.path) else { return };
        match negotiation::agree(&self.settings, path, &connection.offer, theirs) {
            Ok(terms) => {
                connection.terms = Some(terms);
                self.state = State::OpenConfirm;
                self.keep_alive(now);
            }
            Err((failure, answer)) => self.fail(failure, Some(answer), now),
        }
    }

    fn handle_deadline(&mut self, now: Instant) {
        match self.state {
            State::Idle => {
                self.state = State::Connect;
                self.deadline = Some(now + CONNECT_TIME);
            }
            State::Connect if self.settings.password.is_some() => {
                self.fail(Failure::NoAnswerWithPassword, None, now);
            }
            State::Connect => self.fail(Failure::NoAnswer, None, now),
            _ => {
                let timers = self.terms().and_then(|terms| terms.timers);
                let silence = timers.map_or(OPEN_TIME, |timers| timers.patience).as_secs();
                self.fail(Failure::Silent(silence), Some(Notification::HOLD_TIMER_EXPIRED), now);
            }
        }
    }

    fn keep_alive(&mut self, now: Instant) {
        // Waiting bytes serve as well, and a router that does not read must not fill our memory.
        if self.output.is_empty() || self.state == State::OpenConfirm {
            packet::write_keepalive(&mut self.output);
            self.counters.keepalives_sent += 1;
        }
        let timers = self.terms().and_then(|terms| terms.timers);
        if let Some(connection) = &mut self.connection {
            connection.keepalive_at = timers.map(|timers| now + timers.keepalive(&self.settings));
        }
    }

    fn write_updates(&mut self) {
        let (State::Established, Some(connection)) = (self.state, &mut self.connection) else {
            return;
        };
        let Some(terms) = &connection.terms else { return };
        let complete = self.synced
            && connection.end_of_rib_held.is_none()
            && !std::mem::replace(&mut connection.end_of_rib_written, true);
        self.restarted &= !complete;
        self.router_restart.take_if(|_| complete);
        for writer in &terms.writers {
            let rib = self.ribs.of(writer.family);
            self.counters.updates_sent += rib.flush(writer, &mut self.output);
            if complete {
                self.counters.updates_sent += writer.end_of_rib(&mut self.output);
            }
        }
    }

    fn reject(&mut self, answer: Notification, now: Instant) {
        self.fail(Failure::Malformed(answer.clone()), Some(answer), now);
    }

    fn fail(&mut self, failure: Failure, answer: Option<Notification>, now: Instant) {
        if let Some(answer) = answer {
            self.notify(&answer);
        }
        self.router_restart.take_if(|end| *end <= now);
        self.learn_from(&failure);
        if let Some(extension) = &mut self.extension {
            return match extension.handle_failure(now) {
                None => self.end_extension(now),
                retry_at => self.disconnect(retry_at),
            };
        }
        if let retry_at @ Some(_) = self.trial.retry_at(now) {
            return self.disconnect(retry_at);
        }
        // A session that falls as soon as it stands goes on backing off (RFC 4271 8.1.1).
        let lasted = self.connection.as_ref().is_some_and(|c| now - c.opened >= MAX_BACKOFF);
        if self.state == State::Established && lasted {
            self.failures_in_a_row = 0;
            // RFC 4724 4.1: a router that restarts drops the routes that it does not hear again soon.
            let is_unexplained = !matches!(failure, Failure::Notified(_) | Failure::Malformed(_));
            let time = self.terms().map(|terms| terms.router_restart.min(MAX_ROUTER_RESTART));
            self.router_restart =
                time.filter(|it| is_unexplained && !it.is_zero()).map(|it| now + it);
        }
        let backoff = MIN_BACKOFF.saturating_mul(2u32.saturating_pow(self.failures_in_a_row));
        let pause = self.settings.connect_time.unwrap_or(backoff.min(MAX_BACKOFF));
        let pause = self.router_restart.map_or(pause, |_| pause.min(EAGER_PAUSE));
        // RFC 4271 10.
        let pause = pause.mul_f64(self.jitter.random_range(0.75..=1.0));
        if self.router_restart.is_none() {
            self.failures_in_a_row = self.failures_in_a_row.saturating_add(1);
        }
        self.last_failure = Some(failure);
        self.disconnect(Some(now + pause));
    }

    fn learn_from(&mut self, failure: &Failure) {
        let Some(connection) = &self.connection else { return };
        let is_named =
            matches!(failure, Failure::Notified(why) if why.is(&Notification::BAD_HOLD_TIME));
        let is_opening = self.state != State::Established && self.router_restart.is_none();
        if connection.offer_at.is_some() {
            self.proposal.handle_unheard();
        } else if is_named || is_opening && !self.is_hurried() {
            let before = self.proposal.settled();
            self.proposal.handle_refused(connection.offer.hold_time, failure);
            if self.proposal.settled() != before {
                self.failures_in_a_row = 0;
            }
        }
    }

    fn notify(&mut self, notification: &Notification) {
        if self.connection.is_some() {
            notification.write(&mut self.output);
            self.counters.notifications_sent += 1;
        }
    }

    fn disconnect(&mut self, retry_at: Option<Instant>) {
        self.state = State::Idle;
        self.deadline = retry_at;
        self.connection = None;
        self.ribs.0.iter_mut().for_each(Rib::forget_router);
    }

    fn terms(&self) -> Option<&Terms> {
        self.connection.as_ref()?.terms.as_ref()
    }

    fn routes_sent(&self) -> Option<Instant> {
        self.connection.as_ref()?.routes_sent
    }

    fn send_deadline(&self) -> Option<Instant> {
        let hold = self.terms()?.timers?.hold;
        Some(self.connection.as_ref()?.blocked_since? + MIN_SEND_HOLD_TIME.max(2 * hold))
    }
}

/// Long enough for three SYNs.
const CONNECT_TIME: Duration = Duration::from_secs(5);
/// RFC 4271 suggests four minutes, which would hide a stuck router for as long.
const OPEN_TIME: Duration = Duration::from_secs(30);
const MIN_BACKOFF: Duration = Duration::from_millis(250);
const MAX_BACKOFF: Duration = Duration::from_secs(10);
/// The pause between attempts while the router restarts.
const EAGER_PAUSE: Duration = Duration::from_millis(500);
/// Longer than any node's gap between SYNs, even where those get no answer.
const GATHERING_TIME: Duration = Duration::from_secs(3);
const MAX_ROUTER_RESTART: Duration = Duration::from_secs(300);
/// RFC 9687 6.
const MIN_SEND_HOLD_TIME: Duration = Duration::from_secs(8 * 60);

#[cfg(test)]
mod tests;
