//! When a new speaker lets a rollout go on to the next node.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use lodestone_bgp::READING_TIME;

/// Waits for the routers to have this node's routes, lest the next node's go while they do not.
#[derive(Debug, Default)]
pub(super) struct Readiness {
    /// The peers with which the previous speaker had a session.
    inherited: BTreeSet<String>,
    started: Option<Instant>,
    all_sent: Option<Instant>,
    ready_at: Option<Instant>,
    is_ready: bool,
}

impl Readiness {
    pub(super) fn new(inherited: BTreeSet<String>) -> Self {
        Self { inherited, ..Self::default() }
    }

    /// Takes each peer, with whether it has been sent all routes. The first call starts the wait.
    pub(super) fn handle_peers(&mut self, peers: &[(&str, bool)], now: Instant) {
        let started = *self.started.get_or_insert(now);
        let patience = |peer: &str| {
            if self.inherited.contains(peer) { LONGEST_RETURN } else { LONGEST_CONNECT }
        };
        let wait = peers.iter().filter(|(_, sent)| !sent).map(|(peer, _)| patience(peer)).max();
        self.all_sent = wait.is_none().then(|| self.all_sent.unwrap_or(now));
        let ready_at = match self.all_sent {
            Some(_) if peers.is_empty() => now,
            Some(sent) => sent + READING_TIME,
            None => started + wait.unwrap_or_default(),
        };
        self.is_ready |= ready_at <= now;
        self.ready_at = Some(ready_at);
    }

    /// When [`handle_peers`](Self::handle_peers) is next needed, even if nothing changes.
    pub(super) fn poll_timeout(&self) -> Option<Instant> {
        self.ready_at.filter(|_| !self.is_ready)
    }

    /// Once true, it stays so.
    pub(super) fn is_ready(&self) -> bool {
        self.is_ready
    }
}

/// How long a router that is down may delay a speaker's readiness.
pub(super) const LONGEST_CONNECT: Duration = Duration::from_secs(10);
/// The same for one that the previous speaker reached, which may hold a neighbour off for a minute.
const LONGEST_RETURN: Duration = Duration::from_secs(75);

#[cfg(test)]
#[expect(clippy::disallowed_methods, reason = "virtual time needs a first instant")]
mod tests {
    use super::*;

    /// Gives each state a second after the one before, and returns how long readiness takes.
    fn wait(states: &[&[(&str, bool)]]) -> Duration {
        let mut readiness = Readiness::new(["known".to_owned()].into());
        let start = Instant::now();
        for (second, peers) in (0..).zip(states) {
            assert!(!readiness.is_ready());
            readiness.handle_peers(peers, start + Duration::from_secs(second));
        }
        let end = readiness.poll_timeout().unwrap();
        readiness.handle_peers(states.last().unwrap(), end);
        assert!(readiness.is_ready() && readiness.poll_timeout().is_none());
        end - start
    }

    #[test]
    fn every_router_gets_time_to_read_its_routes() {
        let (one, both) = ([("known", true), ("new", false)], [("known", true), ("new", true)]);
        assert_eq!(wait(&[&one, &both]), Duration::from_secs(1) + READING_TIME);
    }

    #[test]
    fn a_router_that_the_last_speaker_reached_is_awaited_longer() {
        assert_eq!(wait(&[&[("known", true), ("new", false)]]), LONGEST_CONNECT);
        assert_eq!(wait(&[&[("known", false), ("new", false)]]), LONGEST_RETURN);
    }

    #[test]
    fn a_session_that_falls_at_once_does_not_count() {
        assert_eq!(wait(&[&[("known", true)], &[("known", false)]]), LONGEST_RETURN);
    }

    #[test]
    fn a_node_with_no_peers_is_ready_at_once_and_stays_so() {
        let (mut readiness, now) = (Readiness::default(), Instant::now());
        readiness.handle_peers(&[], now);
        readiness.handle_peers(&[("new", false)], now);
        assert!(readiness.is_ready());
    }
}
