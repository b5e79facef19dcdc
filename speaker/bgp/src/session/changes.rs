//! How a session is edited and stopped, with its routes kept where they can be.

use std::time::Instant;

use super::extension::{BRIEF_RESTART_TIME, Extension};
use super::proposal::Proposal;
use super::trial::Trial;
use super::{CRASH_RESTART_TIME, Connection, Farewell, Session, State};
use crate::packet::Notification;
use crate::{Failure, READING_TIME, Restart, Settings};

impl Session {
    /// Reconnects, unless the change can wait for the next connection. Under [`Restart::Always`]
    /// the routes stay.
    pub fn configure(&mut self, settings: Settings, now: Instant) {
        self.adjust(&settings, now);
        if let Some(Extension { edit: Some(edit), .. }) = &mut self.extension {
            *edit = settings;
        } else if settings == self.settings {
        } else if self.keeps_routes_under(&settings)
            && let Some(extension) = self.extend(now)
        {
            extension.edit = Some(settings);
        } else {
            self.reconnect_under(settings, now);
        }
    }

    /// Reconnects if the router was offered another restart time than [`Restart::Planned`] or
    /// [`Restart::Deferred`] now calls for. The routes may lapse, for seconds at some routers.
    pub fn renew_offer(&mut self, now: Instant) {
        if matches!(self.settings.restart, Restart::Planned(_) | Restart::Deferred(_))
            && self.extension.is_none()
            && self.offered_restart_time().is_some_and(|time| time != self.restart_time())
            && self.terms().is_none_or(|terms| terms.router_can_keep_routes)
        {
            self.disconnect(Some(now));
        }
    }

    /// Ends the session for good. A restart may take one more connection.
    pub fn stop(&mut self, farewell: Farewell, now: Instant) {
        if farewell == Farewell::Restart
            && let Some(extension) = self.extend(now)
        {
            extension.edit = None;
            return;
        }
        match (farewell, self.settings.restart) {
            // RFC 4724 4: a NOTIFICATION would make the router drop the routes.
            (Farewell::Restart, Restart::Always(_)) => {}
            (Farewell::Deconfigured, _) => self.withdraw_and_cease(&Notification::DECONFIGURED),
            // RFC 4486 4: after a shutdown, a router may hold a neighbour off for long.
            (Farewell::Restart, _) => self.withdraw_and_cease(&Notification::RESET),
            (Farewell::Shutdown, _) => self.withdraw_and_cease(&Notification::SHUTDOWN),
        }
        (self.trial, self.extension) = (Trial::Due, None);
        self.disconnect(None);
    }

    /// Takes from new settings what needs no new connection.
    fn adjust(&mut self, new: &Settings, now: Instant) {
        let old = &mut self.settings;
        old.connect_time = new.connect_time;
        old.keepalive_time = new.keepalive_time;
        if !new.restart.is_always() && !old.restart.is_always() {
            old.restart = new.restart;
        }
        if new.hold_time != old.hold_time
            && !new.hold_time.is_stated()
            && !old.hold_time.is_stated()
        {
            old.hold_time = new.hold_time;
            self.proposal = Proposal::new(new.hold_time);
        }
        if let Some(connection) = &mut self.connection
            && let Some(timers) = connection.terms.as_ref().and_then(|terms| terms.timers)
        {
            let latest = now + timers.keepalive(&self.settings);
            connection.keepalive_at = connection.keepalive_at.map(|due| due.min(latest));
        }
    }

    /// Starts to extend the restart time, or goes on with that, unless there is no need or no way.
    fn extend(&mut self, now: Instant) -> Option<&mut Extension> {
        if self.extension.is_none() {
            let brief = self.offered_restart_time()?;
            let long = match self.settings.restart {
                Restart::Planned(long) | Restart::Deferred(long) => long,
                Restart::Always(long) if long > brief => long,
                Restart::Always(_) | Restart::Off => return None,
            };
            if self.state != State::Established || !self.terms()?.router_can_keep_routes {
                return None;
            }
            self.extension = Some(Extension::new(long, brief, now));
            self.disconnect(Some(now));
        }
        self.extension.as_mut()
    }

    pub(super) fn end_extension(&mut self, now: Instant) {
        let Some(extension) = self.extension.take() else { return };
        if !extension.has_succeeded() {
            self.last_failure = Some(Failure::NotExtended);
        }
        match extension.edit {
            Some(settings) => self.reconnect_under(settings, now),
            None => self.disconnect(None),
        }
    }

    fn reconnect_under(&mut self, settings: Settings, now: Instant) {
        if !self.keeps_routes_under(&settings) {
            self.withdraw_and_cease(&Notification::RECONFIGURED);
        }
        let same_ends = settings.same_ends(&self.settings);
        if !same_ends || settings.hold_time != self.settings.hold_time {
            self.proposal = Proposal::new(settings.hold_time);
        }
        if !(same_ends && settings.restart.is_always() && self.trial == Trial::Passed) {
            self.trial = Trial::Due;
        }
        self.path.take_if(|_| !same_ends);
        self.router_restart.take_if(|_| !same_ends);
        self.settings = settings;
        self.failures_in_a_row = 0;
        self.last_failure = None;
        self.disconnect(Some(now));
    }

    /// Some routers keep the routes of a graceful-restart peer even after a Cease, so they are
    /// withdrawn first.
    pub(super) fn withdraw_and_cease(&mut self, cease: &Notification) {
        if let Some(Connection { terms: Some(terms), .. }) = &self.connection {
            for writer in &terms.writers {
                let rib = self.ribs.of(writer.family);
                self.counters.updates_sent += rib.recall(writer, &mut self.output);
            }
        }
        self.notify(cease);
    }

    pub(super) fn restarts_gracefully(&self) -> bool {
        self.offered_restart_time().is_some_and(|time| time > 0)
            && self.terms().is_some_and(|terms| terms.router_can_keep_routes)
    }

    fn offered_restart_time(&self) -> Option<u16> {
        Some(self.connection.as_ref()?.offer.graceful_restart?.time)
    }

    /// Whether the routes would outlast an ordinary reconnection.
    pub(super) fn keeps_routes(&self) -> bool {
        self.settings.restart.is_always() && self.restarts_gracefully()
    }

    fn keeps_routes_under(&self, new: &Settings) -> bool {
        new.same_ends(&self.settings) && new.restart.is_always() && self.keeps_routes()
    }

    /// The restart time for the next OPEN.
    pub(super) fn restart_time(&self) -> u16 {
        match (&self.extension, self.settings.restart) {
            (Some(extension), _) => extension.time,
            (None, Restart::Off | Restart::Deferred(_)) => 0,
            (None, Restart::Planned(_)) => BRIEF_RESTART_TIME,
            (None, Restart::Always(long)) => self.trial.restart_time(long),
        }
    }

    /// Whether the next connection must be made within a brief restart time.
    pub(super) fn is_hurried(&self) -> bool {
        self.extension.is_some() || matches!(self.trial, Trial::Running(_))
    }

    pub(super) fn awaits_trial(&self) -> bool {
        let is_long =
            matches!(self.settings.restart, Restart::Always(time) if time > CRASH_RESTART_TIME);
        self.trial == Trial::Due && is_long && self.restarts_gracefully()
    }

    pub(super) fn trial_start(&self) -> Option<Instant> {
        Some(self.routes_sent().filter(|_| self.awaits_trial())? + READING_TIME)
    }
}
