//! Signs of life, and other speakers' verdicts.

use std::sync::Arc;
use std::time::Instant;

use super::Detector;
use super::peers::{Peer, Reach};
use super::witness::Sound;
use crate::event::Outbox;
use crate::packet::{Message, Packet, Phase, Profile};
use crate::{Answer, Health, NodeId};

impl Detector {
    pub(crate) fn handle_packet(
        &mut self,
        from: NodeId,
        Packet { message, features, is_isolated }: &Packet,
        outbox: &mut Outbox,
        now: Instant,
    ) {
        let sound = match message {
            _ if *is_isolated => Sound::IsolatedMessage,
            Message::Welcome { .. } | Message::Vouch { .. } => Sound::Reply,
            _ => Sound::Message,
        };
        self.hear(sound, outbox, now);
        let Some(peer) = self.peers.get_mut(&from) else { return };
        let health = peer.health;
        peer.features = *features;
        if let Message::Hello { profile, .. } = message {
            let missed = health.is_down() && profile.phase == Phase::Serving;
            let (digest, seen) = (self.digest, profile.version);
            outbox.send(
                from,
                Message::Welcome { digest, profile: self.profile.clone(), seen, missed },
            );
        }
        // A node that hears nothing serves nobody, however well it is heard (E1).
        if *is_isolated {
            peer.isolated = Some(now);
            return;
        }
        (peer.heard, peer.alive) = (Some(now), now);
        if peer.has_failed {
            self.revive(from);
        }
        self.prober.link_worked(now);
        if let Some(watch) = self.watches.get_mut(&from) {
            watch.speaker_heard(now);
        }
        match *message {
            Message::Beat { .. } | Message::Claims(_) if health != Health::Up => {
                outbox.send(from, self.hello());
            }
            Message::Hello { ref profile, .. } => self.learn(from, profile, outbox, now),
            Message::Welcome { ref profile, seen, missed, .. } => {
                self.learn(from, profile, outbox, now);
                if missed {
                    self.object(outbox, now);
                }
                if let Some(watch) = self.watches.get_mut(&from) {
                    watch.audit.take_if(|_| seen == self.profile.version);
                }
            }
            Message::Inquiry { asker, client } => {
                self.take_inquiry(from, (asker, client), outbox, now);
            }
            Message::Hearing { asker, host } => self.take_hearing(from, (asker, host), outbox),
            Message::Ask(node) => self.vouch(from, node, outbox, now),
            Message::Vouch { node, ago } => self.take_vouch(node, now.checked_sub(ago)),
            Message::Verdict(node, _) | Message::Halted(node) if node == self.me => {
                self.object(outbox, now)
            }
            // A speaker that was itself absent may bring verdicts from the far side of a partition.
            Message::Verdict(node, verdict) if health == Health::Up => {
                self.take_verdict(node, verdict, outbox, now);
            }
            Message::Halted(node) if health == Health::Up => self.take_halt(node, outbox, now),
            Message::Beat { .. }
            | Message::Verdict(..)
            | Message::Halted(_)
            | Message::Pull(_)
            | Message::Claims(_)
            | Message::Offers(_) => {}
        }
    }

    pub(crate) fn handle_answer(&mut self, answer: Answer, outbox: &mut Outbox, now: Instant) {
        let (address, mac) = match answer {
            Answer::Echo(address) => (address, None),
            Answer::Neighbor(address, mac) => (address, Some(mac)),
            Answer::Link { address, link, mac } => {
                return self.take_link_answer(link, (address, mac), outbox, now);
            }
            Answer::Supervisor(id, knock) => return self.take_knock(id, knock, outbox, now),
            Answer::Arbiter => return self.hear(Sound::Arbiter, outbox, now),
        };
        // A gateway may well be one of the nodes.
        if self.prober.is_from_gateway((address, mac), self.own_address(), now) {
            self.hear(Sound::Gateway, outbox, now);
        }
        let Some(id) = self.prober.source(&self.peers, address, mac) else { return };
        self.hear(Sound::Kernel, outbox, now);
        if self.peers[&id].is_halted {
            return;
        }
        self.revive(id);
        let Some(peer) = self.peers.get_mut(&id) else { return };
        peer.alive = now;
        if peer.member().address == Some(address) {
            peer.reach = if mac.is_some() { Reach::Neighbor } else { Reach::Echo };
            self.prober.link_worked(now);
        }
        if let Some(watch) = self.watches.get_mut(&id) {
            watch.kernel_heard(now);
            watch.audit.take_if(|_| !peer.is_up());
        }
        // A node that returns but cannot be heard is known by its kernel (V5).
        let is_old_news = now >= peer.since + self.timing.timeout;
        if peer.health.is_down() && peer.member().is_expected() && is_old_news {
            self.set_health(id, Health::Away, outbox, now);
        }
    }

    fn hear(&mut self, sound: Sound, outbox: &mut Outbox, now: Instant) {
        self.notice_stall(outbox, now);
        if self.witnesses.hear(sound, now) {
            (self.news.healed, self.news.lost_touch) = (true, true);
            self.audit_all(outbox, now);
            self.probe_gateways_if_owed(outbox, now);
        }
    }

    fn learn(&mut self, id: NodeId, profile: &Arc<Profile>, outbox: &mut Outbox, now: Instant) {
        let old = self.peers[&id].health;
        // With no peer to miss, this node may have been cut off and not known it (A1).
        let is_new = self.peers[&id].profile().is_none();
        self.news.healed |= is_new && self.is_serving() && !self.peers.values().any(Peer::is_up);
        self.news.has_newcomer |= is_new && self.is_serving() && profile.phase == Phase::Serving;
        let health = match profile.phase {
            Phase::Serving => Health::Up,
            Phase::Leaving => Health::GONE,
            Phase::Joining | Phase::Restarting if old.is_down() => old,
            Phase::Joining | Phase::Restarting => Health::Away,
        };
        self.set_health(id, health, outbox, now);
        if self.peers[&id].profile() != Some(profile) {
            self.peers.set_profile(id, profile.clone());
            self.news.changed.insert(id);
        }
    }

    /// Somebody took this node for absent: shows itself to all, unless it is just doing so.
    fn object(&mut self, outbox: &mut Outbox, now: Instant) {
        if self.is_serving() && now >= self.next_objection {
            self.next_objection = now + self.timing.timeout;
            (self.news.lost_touch, self.news.healed) = (true, true);
            self.audit_all(outbox, now);
        }
    }

    fn vouch(&self, asker: NodeId, node: NodeId, outbox: &mut Outbox, now: Instant) {
        let Some(peer) = self.peers.get(&node) else { return };
        match peer.heard.map(|heard| now - heard) {
            Some(ago) if ago <= self.timing.late => {
                outbox.send(asker, Message::Vouch { node, ago })
            }
            // Its answer will be there by the next time that the asker asks.
            _ if !self.watches.contains_key(&node) => outbox.send(node, self.hello()),
            _ => {}
        }
    }

    fn take_vouch(&mut self, node: NodeId, heard: Option<Instant>) {
        let watched = self.watches.get_mut(&node).zip(self.peers.get_mut(&node));
        let Some(((watch, peer), heard)) = watched.zip(heard) else { return };
        peer.alive = peer.alive.max(heard);
        if peer.is_up() { watch.speaker_heard(heard) } else { watch.kernel_heard(heard) }
    }

    /// Believes a verdict, unless this speaker has just seen otherwise (V4).
    fn take_verdict(&mut self, node: NodeId, verdict: Health, outbox: &mut Outbox, now: Instant) {
        let Some(peer) = self.peers.get_mut(&node) else { return };
        let is_recent = |time: Instant| now <= time + self.timing.late;
        let is_credible = match verdict {
            Health::Up => false,
            Health::Away => peer.is_up() && !peer.heard.is_some_and(is_recent),
            Health::Down { .. } => !peer.health.is_down() && !is_recent(peer.alive),
        };
        if is_credible && now >= self.stale_until {
            // Its watchers heard it until a timeout ago.
            peer.alive = peer.alive.max(now.checked_sub(self.timing.timeout).unwrap_or(now));
            if let Health::Down { witnessed } = verdict {
                self.note_death(node, self.peers[&node].alive, witnessed, now);
            }
            self.set_health(node, verdict, outbox, now);
        }
    }
}
