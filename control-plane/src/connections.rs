//! The holder's connections, which the next holder makes their clients give up.
//!
//! A client that only listens, as a watch does, sends nothing that could be answered with a reset.
//! So the holder tells the others its connections, and its successor tickles each client.

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;
use std::ops::Bound::{Excluded, Unbounded};
use std::time::{Duration, Instant};

use lodestone_host::connections::Connection;

use crate::packet::Message;

#[derive(Default)]
pub(crate) struct Connections {
    /// What holders have told this node, and when.
    learnt: BTreeMap<Connection, Instant>,
    next_purge: Option<Instant>,
    duty: Option<Duty>,
}

/// What this node does while it is the holder.
struct Duty {
    since: Instant,
    next_list: Instant,
    told: BTreeSet<Connection>,
    /// When all are told again, for a member that is new or lost a datagram.
    next_retelling: Instant,
    /// How many of [`TICKLE_ROUNDS`] are over, and the last connection of the next one.
    round: (usize, Option<Connection>),
    next_burst: Instant,
}

impl Connections {
    pub(crate) fn set_holding(&mut self, is_holder: bool, now: Instant) {
        let new = || Duty {
            since: now,
            next_list: now + LIST_PERIOD,
            told: BTreeSet::new(),
            next_retelling: now,
            round: (0, None),
            next_burst: now,
        };
        self.duty = is_holder.then(|| self.duty.take().unwrap_or_else(new));
    }

    /// Only a holder's word outdates an entry, so none is lost while the address is vacant.
    pub(crate) fn handle_told(&mut self, ends: Vec<(SocketAddr, SocketAddr)>, now: Instant) {
        // The list comes in many parts, and is gone through once for all of them.
        if self.next_purge.is_none_or(|due| due <= now) {
            self.next_purge = Some(now + LIST_PERIOD);
            self.learnt.retain(|_, told| now < *told + 3 * RETELLING_PERIOD);
        }
        for connection in ends.into_iter().map(|(local, remote)| Connection { local, remote }) {
            if self.learnt.len() < MOST || self.learnt.contains_key(&connection) {
                self.learnt.insert(connection, now);
            }
        }
    }

    /// Returns what to tell each member.
    pub(crate) fn handle_list(&mut self, list: Vec<Connection>, now: Instant) -> Vec<Message> {
        let Some(duty) = &mut self.duty else { return Vec::new() };
        let is_retelling = now >= duty.next_retelling;
        let list = BTreeSet::from_iter(list.into_iter().take(MOST));
        let news = list.iter().filter(|it| is_retelling || !duty.told.contains(it));
        let news = Vec::from_iter(news.map(|it| (it.local, it.remote)));
        duty.told = list;
        if is_retelling {
            duty.next_retelling = now + RETELLING_PERIOD;
        }
        let parts =
            news.chunks(PER_MESSAGE).chain((is_retelling && news.is_empty()).then_some(&[][..]));
        parts.map(|part| Message::Connections(part.into())).collect()
    }

    /// Whether to list this node's connections now.
    pub(crate) fn poll_list(&mut self, now: Instant) -> bool {
        let duty = self.duty.as_mut().filter(|duty| now >= duty.next_list);
        duty.map(|duty| duty.next_list = now + LIST_PERIOD).is_some()
    }

    /// The connections to tickle now, which a socket's buffer can take.
    pub(crate) fn poll_tickles(&mut self, now: Instant) -> Vec<Connection> {
        let Some(duty) =
            self.duty.as_mut().filter(|it| it.tickles_due().is_some_and(|it| it <= now))
        else {
            return Vec::new();
        };
        let (round, last) = duty.round;
        let rest = self.learnt.range((last.map_or(Unbounded, Excluded), Unbounded));
        let burst = Vec::from_iter(rest.map(|(&connection, _)| connection).take(BURST));
        duty.round =
            if burst.len() < BURST { (round + 1, None) } else { (round, burst.last().copied()) };
        duty.next_burst = now + BURST_PAUSE;
        burst
    }

    pub(crate) fn poll_timeout(&self) -> Option<Instant> {
        let duty = self.duty.as_ref()?;
        duty.tickles_due().into_iter().chain([duty.next_list]).min()
    }
}

impl Duty {
    fn tickles_due(&self) -> Option<Instant> {
        Some(self.next_burst.max(self.since + *TICKLE_ROUNDS.get(self.round.0)?))
    }
}

const LIST_PERIOD: Duration = Duration::from_millis(500);
const RETELLING_PERIOD: Duration = Duration::from_secs(5);
/// Each follows a round of announcements, since the client's answer must come to this node.
const TICKLE_ROUNDS: [Duration; 3] =
    [Duration::from_millis(100), Duration::from_millis(1300), Duration::from_millis(4700)];
const BURST: usize = 64;
const BURST_PAUSE: Duration = Duration::from_millis(5);
/// With IPv6 addresses this still fits the 1,280 bytes that any link carries.
const PER_MESSAGE: usize = 28;
const MOST: usize = 20_000;

#[cfg(test)]
mod tests {
    use super::*;

    fn list(ports: impl Iterator<Item = u16>) -> Vec<Connection> {
        let local = "192.0.2.9:6443".parse().unwrap();
        ports.map(|port| Connection { local, remote: ([192, 0, 2, 3], port).into() }).collect()
    }

    fn tell(
        holder: &mut Connections,
        other: &mut Connections,
        list: &[Connection],
        now: Instant,
    ) -> usize {
        let parts = holder.handle_list(list.into(), now).into_iter().map(|message| {
            let Message::Connections(ends) = message else { panic!("{message:?}") };
            let count = ends.len();
            other.handle_told(ends, now);
            count
        });
        parts.sum()
    }

    fn tickles(successor: &mut Connections, start: Instant) -> Vec<Connection> {
        successor.set_holding(true, start);
        (0..6000).flat_map(|it| successor.poll_tickles(start + Duration::from_millis(it))).collect()
    }

    #[test]
    fn a_successor_tickles_each_open_connection_three_times() {
        let (mut holder, mut other, start) =
            (Connections::default(), Connections::default(), Instant::now());
        holder.set_holding(true, start);
        assert_eq!(tell(&mut holder, &mut other, &list(0..1000), start), 1000);
        let open = list(500..1001);
        assert_eq!(
            tell(&mut holder, &mut other, &open, start + LIST_PERIOD),
            1,
            "only the new one"
        );
        for turn in 1..=3 {
            assert_eq!(
                tell(&mut holder, &mut other, &open, start + turn * RETELLING_PERIOD),
                open.len()
            );
        }
        assert_eq!(tickles(&mut other, start + Duration::from_secs(600)), open.repeat(3));
    }

    #[test]
    fn the_last_connection_is_forgotten_too() {
        let (mut holder, mut other, start) =
            (Connections::default(), Connections::default(), Instant::now());
        holder.set_holding(true, start);
        tell(&mut holder, &mut other, &list(0..1), start);
        tell(&mut holder, &mut other, &[], start + 3 * RETELLING_PERIOD);
        assert_eq!(tickles(&mut other, start + 4 * RETELLING_PERIOD), []);
    }
}
