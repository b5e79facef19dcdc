//! What the detector does as time passes: heartbeats, audits, rounds of probes and verdicts.

use std::mem;
use std::time::Instant;

use super::peers::{Peer, Reach};
use super::watch::Round;
use super::{Detector, TELLINGS};
use crate::event::Outbox;
use crate::packet::{Features, Message, Phase};
use crate::timer::Timer;
use crate::{Event, Health, NodeId, Probe};

impl Detector {
    pub(crate) fn handle_timeout(&mut self, outbox: &mut Outbox, now: Instant) {
        self.notice_stall(outbox, now);
        if self.next_round().is_some_and(|due| due <= now) {
            self.run_round(outbox, now);
        }
        self.judge(outbox, now);
        if mem::take(&mut self.ring_changed) {
            self.watches.values_mut().for_each(|watch| watch.is_neighbor = false);
            for id in self.peers.neighbors(self.me) {
                self.watch(id, now).is_neighbor = true;
            }
        }
        self.watches.retain(|_, watch| {
            watch.audit.take_if(|end| *end <= now);
            watch.is_neighbor || watch.audit.is_some()
        });
        if let Some(due) = outbox.timers.expire(Timer::Beat, now) {
            self.beat(due, outbox, now);
        }
        self.report_deaths(outbox, now);
        let verdicts = self.watches.iter().filter_map(|(id, watch)| {
            watch.verdict(&self.peers[id], &self.timing).map(|(due, _)| due)
        });
        let next = verdicts.filter(|&due| due > now).chain(self.next_round()).min();
        outbox.timers.set(Timer::Suspicion, next);
        self.expected = next.into_iter().chain(outbox.timers.get(Timer::Beat)).min().unwrap_or(now);
    }

    /// Silence counts against a peer only while this speaker runs (S4).
    pub(super) fn notice_stall(&mut self, outbox: &mut Outbox, now: Instant) {
        let stall = now.saturating_duration_since(self.expected);
        self.witnesses.excuse(now - stall..now);
        self.expected += stall;
        if stall <= self.timing.late {
            return;
        }
        self.watches.values_mut().for_each(|watch| watch.speaker_heard(now));
        if stall + self.timing.beat > self.timing.timeout {
            self.stale_until = now + self.timing.beat;
            (self.news.lost_touch, self.news.healed) = (true, true);
            self.audit_all(outbox, now);
        }
    }

    pub(super) fn probe_gateways_if_owed(&mut self, outbox: &mut Outbox, now: Instant) {
        if self.witnesses.gateway_asked().is_some() {
            self.probe_gateways(outbox, now);
        }
    }

    /// Beats keep their phase, so that a speaker wakes once for those of all its neighbours.
    fn beat(&mut self, due: Instant, outbox: &mut Outbox, now: Instant) {
        let mut watched = self.watches.keys().map(|id| &self.peers[id]);
        let is_older = |it: &Peer| it.is_up() && !it.features.contains(Features::SLOW_BEATS);
        let interval = if watched.any(is_older) { self.timing.round } else { self.timing.beat };
        let missed = (now - due).as_nanos() / interval.as_nanos();
        outbox.timers.set(Timer::Beat, due + interval * (missed as u32 + 1));
        let is_audit = outbox.timers.get(Timer::Audit).is_none_or(|audit| audit <= now);
        if is_audit {
            outbox.timers.set(Timer::Audit, due + self.timing.audit);
            self.audit_next(outbox, now);
        }
        if self
            .witnesses
            .gateway_asked()
            .is_some_and(|it| is_audit || now < it + self.timing.timeout)
        {
            self.probe_gateways(outbox, now);
        }
        let mut to_probe = Vec::new();
        for (&id, watch) in &self.watches {
            let peer = &self.peers[&id];
            let is_steady = peer.is_up() && watch.audit.is_none();
            if is_steady {
                outbox.send(id, Message::Beat { digest: self.digest });
            } else if peer.phase() != Some(Phase::Leaving) || watch.audit.is_some() {
                outbox.send(id, self.hello());
            }
            let is_due = match (peer.health, peer.reach) {
                (Health::Away, Reach::Echo) | (_, Reach::Untried) => true,
                (Health::Away, _) | (Health::Up, Reach::Nothing) => is_audit,
                (Health::Up, _) => false,
                (Health::Down { .. }, _) => {
                    peer.is_idle() || is_audit && self.deaths.contains(id) && !peer.is_halted
                }
            };
            to_probe.extend((is_due && (watch.is_neighbor || !peer.is_up())).then_some(id));
        }
        to_probe.into_iter().for_each(|id| self.probe(id, outbox, now));
        self.sweep(outbox, now);
        let neighbors = self.watches.iter().filter(|(_, watch)| watch.is_neighbor);
        for id in Vec::from_iter(neighbors.map(|(&id, _)| id)) {
            self.knock(id, outbox, now);
        }
        for (id, times) in mem::take(&mut self.to_tell) {
            self.tell(id, times, outbox);
        }
    }

    /// Audits one node in turn, and ends the holds that have run out (W3, V6).
    fn audit_next(&mut self, outbox: &mut Outbox, now: Instant) {
        let next = self.peers.after(self.last_audited).next();
        self.last_audited = next.map_or(self.last_audited, |(id, _)| id);
        let id = self.last_audited;
        if self.peers.get(&id).is_some_and(|it| !it.is_up() || !self.watches.contains_key(&id)) {
            self.audit(id, outbox, now);
        }
        let mut expired = Vec::new();
        for (&id, peer) in self.peers.iter_mut().filter(|(_, peer)| peer.health == Health::Away) {
            if peer.member().is_expected() {
                peer.hold_start = now;
            } else if now >= peer.hold_start + self.timing.hold {
                expired.push(id);
            }
        }
        expired.into_iter().for_each(|id| self.set_health(id, Health::GONE, outbox, now));
    }

    /// The watched nodes whose silence would say something, and when each is late.
    fn deadlines(&self) -> impl Iterator<Item = (NodeId, Instant)> {
        self.watches.iter().filter_map(|(&id, watch)| {
            let peer = &self.peers[&id];
            let has_own_address = || {
                peer.member().address.is_some_and(|it| self.prober.owner(&self.peers, it).is_some())
            };
            let late_at = watch.late_at(peer, &self.timing)?;
            (peer.is_up() || has_own_address()).then_some((id, late_at))
        })
    }

    fn next_round(&self) -> Option<Instant> {
        let first = self.deadlines().map(|(_, late_at)| late_at).min()?;
        Some(self.last_round.map_or(first, |last| first.max(last + self.timing.round)))
    }

    /// Asks the late nodes, and everything that can witness their silence (W2).
    fn run_round(&mut self, outbox: &mut Outbox, now: Instant) {
        let asked = self.last_round.replace(now).unwrap_or(now);
        let is_ignored = self.witnesses.is_ignored(asked, now);
        let is_in_touch = self.witnesses.was_in_touch(asked, now);
        self.news.is_ignored |= is_ignored && now < asked + self.timing.late;
        for (id, watch) in &mut self.watches {
            watch.end_round(match (is_ignored && self.peers[id].member().ready, is_in_touch) {
                (true, _) => Round::Ignored,
                (false, true) => Round::Witnessed,
                (false, false) => Round::Unwitnessed,
            });
        }
        // Those that are late within this round share it, as nodes that fail together are.
        let soon = now + self.timing.round / 4;
        let late = Vec::from_iter(self.deadlines().filter(|it| it.1 <= soon).map(|(id, _)| id));
        let known = Vec::from_iter(late.iter().filter(|id| self.peers[id].profile().is_some()));
        for (&id, watch) in &self.watches {
            let is_voucher = watch.is_neighbor && self.peers[&id].is_up() && !late.contains(&id);
            if watch.is_neighbor || late.contains(&id) {
                outbox.send(id, self.hello());
            }
            for &&node in known.iter().filter(|_| is_voucher) {
                outbox.send(id, Message::Ask(node));
            }
        }
        for id in late {
            self.watch(id, now).start_round(now);
            self.probe(id, outbox, now);
        }
        self.probe_gateways(outbox, now);
        self.witnesses.ask_all(now);
        if self.witnesses.is_isolated(now) {
            outbox.emit(Event::Probe(Probe::Arbiter));
        }
    }

    pub(super) fn probe(&mut self, id: NodeId, outbox: &mut Outbox, now: Instant) {
        let trust = self.timing.late + self.timing.round;
        self.prober.probe(&self.peers, (id, self.is_neighbor(id)), trust, outbox, now);
        if let Some(peer) = self.peers.get_mut(&id).filter(|peer| peer.reach == Reach::Untried) {
            peer.reach = Reach::Nothing;
        }
    }

    fn judge(&mut self, outbox: &mut Outbox, now: Instant) {
        let recovering = self.witnesses.recovering_since(now);
        let due = self.watches.iter().filter_map(|(&id, watch)| {
            let peer = &self.peers[&id];
            let (due, verdict) = watch.verdict(peer, &self.timing)?;
            // The path to a node may come back later than the gateway does (S3).
            let has_had_time = recovering.is_none_or(|start| peer.alive > start);
            let is_first_hand = watch.is_neighbor && peer.profile().is_some();
            (due <= now && has_had_time).then_some((id, verdict, is_first_hand))
        });
        let verdicts = Vec::from_iter(due.filter(|_| !self.witnesses.is_cut_off(now)));
        let lately = now.checked_sub(self.timing.round * 3).unwrap_or(now);
        for (id, mut verdict, is_first_hand) in verdicts {
            self.watch(id, now).audit = None;
            if let Health::Down { witnessed } = &mut verdict {
                // The arbiter may run on this very node, so it counts only in a pair.
                let is_pair = self.peers.len() == 1 && self.witnesses.arbiter_answers(now);
                let has_company = self.witnesses.peer_answered(lately) || is_pair;
                *witnessed = match self.witnesses.has_had_gateway {
                    true if !has_company && !self.does_gateway_suffice() => false,
                    true => self.is_witnessed(now) == Some(true),
                    false => has_company,
                };
                self.note_death(id, self.peers[&id].alive, *witnessed, now);
                if self.peers[&id].health.is_down() {
                    continue;
                }
            }
            self.set_health(id, verdict, outbox, now);
            // A speaker that hears no other would be wrong about them all (V4).
            if is_first_hand && self.witnesses.speaker_answered(lately) {
                self.tell(id, TELLINGS, outbox);
            }
        }
    }

    /// The accused is told too, so that it can object.
    pub(super) fn tell(&mut self, id: NodeId, times: u8, outbox: &mut Outbox) {
        let Some(peer) = self.peers.get(&id) else { return };
        let verdict =
            if peer.is_halted { Message::Halted(id) } else { Message::Verdict(id, peer.health) };
        self.audience().for_each(|to| outbox.send(to, verdict.clone()));
        self.to_tell.extend((times > 1).then_some((id, times - 1)));
    }
}
