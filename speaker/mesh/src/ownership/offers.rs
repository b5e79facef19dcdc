//! The offers that this speaker has made and received, while they last (O1).

use std::collections::{BTreeMap, VecDeque};
use std::mem;
use std::net::IpAddr;
use std::time::Instant;

use crate::NodeId;
use crate::event::Outbox;
use crate::packet::{Offer, Purpose};
use crate::timer::Timing;

pub(super) struct Offers {
    timing: Timing,
    /// By the group's key, each with its receiver and its end.
    made: BTreeMap<IpAddr, Open>,
    /// By the group's key, each with its sender and its end.
    received: BTreeMap<IpAddr, Open>,
    /// When those that were made are sent again, and when they lapse. Both are in order of time.
    repeats: VecDeque<(Instant, IpAddr)>,
    lapses: VecDeque<(Instant, IpAddr)>,
    unsent: BTreeMap<NodeId, Vec<Offer>>,
    /// When each node was last offered a group that this one held, and when it last let one lapse.
    courted: BTreeMap<NodeId, Instant>,
    refused: BTreeMap<NodeId, Instant>,
}

#[derive(Clone, Copy)]
pub(super) struct Open {
    pub offer: Offer,
    pub peer: NodeId,
    pub end: Instant,
}

impl Offers {
    pub(super) fn new(timing: Timing) -> Self {
        let (made, received, repeats, lapses, unsent, courted, refused) = Default::default();
        Self { timing, made, received, repeats, lapses, unsent, courted, refused }
    }

    pub(super) fn make(&mut self, peer: NodeId, offer: Offer, now: Instant) {
        let end = now + self.timing.round * 3;
        self.made.insert(offer.key, Open { offer, peer, end });
        self.repeats.push_back((now + self.timing.round, offer.key));
        self.lapses.push_back((end, offer.key));
        self.unsent.entry(peer).or_default().push(offer);
        if offer.purpose != Purpose::Vacancy {
            self.courted.insert(peer, now);
        }
    }

    /// It is good for a round, which leaves its sender a round to learn the answer.
    pub(super) fn receive(&mut self, peer: NodeId, offer: Offer, now: Instant) {
        if self.received.len() < MOST_RECEIVED {
            self.received.insert(offer.key, Open { offer, peer, end: now + self.timing.round });
        }
    }

    /// The group's claim has changed, which answers this node's offer or outdates it.
    pub(super) fn close(&mut self, key: IpAddr) {
        self.made.remove(&key);
    }

    pub(super) fn made(&self, key: IpAddr) -> Option<Open> {
        self.made.get(&key).copied()
    }

    /// The offer of a group whose claim has this term.
    pub(super) fn received(&self, key: IpAddr, term: u64, now: Instant) -> Option<Open> {
        self.received.get(&key).copied().filter(|it| it.offer.term == term && now <= it.end)
    }

    /// Whether the node may just have taken a group from this one.
    pub(super) fn may_have_accepted(&self, node: NodeId, now: Instant) -> bool {
        self.courted.get(&node).is_some_and(|&time| now < time + self.timing.timeout)
    }

    pub(super) fn has_refused(&self, node: NodeId) -> bool {
        self.refused.contains_key(&node)
    }

    /// The key of an offer that was not taken in time.
    pub(super) fn poll_lapse(&mut self, now: Instant) -> Option<IpAddr> {
        while let Some(&(due, key)) = self.lapses.front().filter(|(due, _)| *due <= now) {
            self.lapses.pop_front();
            if let Some(open) = self.made(key).filter(|open| open.end == due) {
                self.refused.insert(open.peer, now);
                self.close(key);
                return Some(key);
            }
        }
        None
    }

    pub(super) fn transmit(&mut self, outbox: &mut Outbox, now: Instant) {
        while let Some(&(_, key)) = self.repeats.front().filter(|(due, _)| *due <= now) {
            self.repeats.pop_front();
            // After a stall, a repeat could be accepted when the offer has lapsed.
            let has_time = |open: &Open| now + self.timing.round * 3 / 2 <= open.end;
            if let Some(open) = self.made(key).filter(has_time) {
                self.unsent.entry(open.peer).or_default().push(open.offer);
            }
        }
        for (to, offers) in mem::take(&mut self.unsent) {
            outbox.send_offers(to, &offers);
        }
    }

    pub(super) fn next_due(&self) -> Option<Instant> {
        self.repeats.front().into_iter().chain(self.lapses.front()).map(|&(due, _)| due).min()
    }

    /// Forgets what is of no more use, and gives back the memory of a burst.
    pub(super) fn expire(&mut self, now: Instant) {
        self.received.retain(|_, open| now <= open.end);
        for times in [&mut self.courted, &mut self.refused] {
            times.retain(|_, time| now < *time + self.timing.recovery);
        }
        self.repeats.shrink_to_fit();
        self.lapses.shrink_to_fit();
    }
}

const MOST_RECEIVED: usize = 20_000;
