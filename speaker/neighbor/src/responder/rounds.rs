//! When each address is announced.
//!
//! The first round of a new address goes at once. Routers police ARP, so all the others are paced,
//! and their order is shuffled: otherwise the same tail would be dropped each time.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::time::{Duration, Instant};

use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};

use super::budget::FEW_ADDRESSES;
use crate::packet::Form;

pub(super) struct Rounds {
    interval: Option<Duration>,
    series: BTreeMap<IpAddr, Series>,
    /// By [`Lane::index`].
    queues: [BTreeSet<(Instant, IpAddr)>; 4],
    /// No paced packet goes before this.
    paced_until: Option<Instant>,
    rng: Xoshiro256PlusPlus,
}

/// Packets that wait for the same things.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Lane {
    pub is_arp: bool,
    pub is_first_round: bool,
}

#[derive(Clone, Copy)]
struct Series {
    due: Instant,
    lane: Lane,
    round: usize,
    form: Form,
}

impl Lane {
    pub(super) const ALL: [Self; 4] = [
        Self { is_arp: true, is_first_round: true },
        Self { is_arp: false, is_first_round: true },
        Self { is_arp: true, is_first_round: false },
        Self { is_arp: false, is_first_round: false },
    ];

    fn index(self) -> usize {
        usize::from(self.is_arp) * 2 + usize::from(self.is_first_round)
    }
}

impl Rounds {
    pub(super) fn new(interval: Option<Duration>, seed: u64) -> Self {
        Self {
            interval,
            series: BTreeMap::new(),
            queues: Default::default(),
            paced_until: None,
            rng: Xoshiro256PlusPlus::seed_from_u64(seed),
        }
    }

    /// Begins the rounds again, unless the first of them is yet to go.
    pub(super) fn start(&mut self, address: IpAddr, is_new: bool, due: Instant) {
        if is_new || self.series.get(&address).is_none_or(|series| series.round > 0) {
            let lane = Lane { is_arp: address.is_ipv4(), is_first_round: is_new };
            self.schedule(address, Some(Series { due, lane, round: 0, form: Form::Request }));
        }
    }

    /// Sends one round now, unless a series has one coming soon.
    pub(super) fn repeat_once(&mut self, address: IpAddr, now: Instant) {
        let running = self.series.get(&address);
        if running.is_none_or(|series| series.due > now + PAUSES[0]) {
            let lane = Lane { is_arp: address.is_ipv4(), is_first_round: false };
            let round = running.map_or(PAUSES.len(), |series| series.round);
            self.schedule(address, Some(Series { due: now, lane, round, form: Form::Request }));
        }
    }

    /// Ends the series after the round that is coming.
    pub(super) fn cut_short(&mut self, address: IpAddr) {
        self.series.entry(address).and_modify(|series| series.round = PAUSES.len());
    }

    pub(super) fn stop(&mut self, address: IpAddr) {
        self.schedule(address, None);
    }

    pub(super) fn due(&self, lane: Lane) -> Option<Instant> {
        let &(due, _) = self.queues[lane.index()].first()?;
        Some(self.paced_until.filter(|_| !lane.is_first_round).map_or(due, |free| due.max(free)))
    }

    /// Whether a lane's next packet is the very first for its address.
    pub(super) fn is_urgent(&self, lane: Lane) -> bool {
        let next = self.queues[lane.index()].first().map(|(_, address)| self.series[address]);
        lane.is_first_round && next.is_some_and(|series| series.form == Form::Request)
    }

    /// Takes a lane's next packet, and says which round it is of. This node holds `held` addresses.
    pub(super) fn pop(
        &mut self,
        lane: Lane,
        held: usize,
        now: Instant,
    ) -> Option<(IpAddr, Form, usize)> {
        let &(_, address) = self.queues[lane.index()].first()?;
        let Series { round, form, .. } = self.series[&address];
        let gap = match held > FEW_ADDRESSES {
            true => Duration::from_secs(1) / (held / 3).clamp(SLOWEST_RATE, FASTEST_RATE) as u32,
            false => Duration::ZERO,
        };
        if !lane.is_first_round {
            self.paced_until = Some(now + gap);
        }
        let shuffle = (gap * held as u32).min(LONGEST_SHUFFLE).mul_f32(self.rng.random());
        let next = if lane.is_arp && form == Form::Request {
            Some(Series { due: now + REPLY_DELAY, lane, round, form: Form::Reply })
        } else {
            let pause = PAUSES.get(round).copied().into_iter().chain(self.interval).min();
            let (lane, round) = (Lane { is_first_round: false, ..lane }, round + 1);
            pause.map(|it| Series { due: now + it + shuffle, lane, round, form: Form::Request })
        };
        self.schedule(address, next);
        Some((address, form, round))
    }

    fn schedule(&mut self, address: IpAddr, series: Option<Series>) {
        if let Some(old) = self.series.remove(&address) {
            self.queues[old.lane.index()].remove(&(old.due, address));
        }
        if let Some(series) = series {
            self.queues[series.lane.index()].insert((series.due, address));
            self.series.insert(address, series);
        }
    }
}

/// After each round. Linux ignores a change within a second of the one before.
const PAUSES: [Duration; 6] = {
    let quick = Duration::from_millis(1100);
    [quick, quick, quick, quick, Duration::from_secs(6), Duration::from_secs(14)]
};
/// Lets every address have one packet before any has a second.
const REPLY_DELAY: Duration = Duration::from_millis(50);
const LONGEST_SHUFFLE: Duration = Duration::from_secs(1);
/// Packets a second. Routers commonly let in about 300 from all hosts together.
const SLOWEST_RATE: usize = 10;
const FASTEST_RATE: usize = 200;
