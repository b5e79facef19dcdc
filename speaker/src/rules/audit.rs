//! Finds the addresses for which the service proxy has no rule, by the probes that `translation`
//! uses. It goes round all Services, and only reports: nothing moves for what it finds.

use std::collections::{BTreeMap, BTreeSet};
use std::iter::from_fn;
use std::net::SocketAddr;
use std::time::Instant;

use lodestone_crds::reports::proxy::{MOST_UNTRANSLATED, NodeReport};
use lodestone_host::nftables::Family;

use super::neighbors::RETRY;
use super::segment::{Flow, Segment, probe_source};
use crate::cluster::Cluster;

#[derive(Default)]
pub(super) struct Audit {
    /// Sorted.
    targets: Vec<SocketAddr>,
    /// What any proxy that uses NAT translates, whatever else it lacks.
    control: Option<SocketAddr>,
    next: usize,
    /// The targets that go first, since they have never been probed.
    fresh: BTreeSet<SocketAddr>,
    /// The latest round, and the sequence number of its first probe. NAT leaves those alone, and
    /// they tell a probe from an earlier round's and from another installation's.
    probed: Vec<SocketAddr>,
    sequence: u32,
    sent: Option<Instant>,
    /// Those of its probes that have not been seen after NAT.
    unseen: BTreeSet<SocketAddr>,
    /// How often in a row each target was not translated.
    misses: BTreeMap<SocketAddr, u8>,
    uses_nat: bool,
    /// The rounds whose first probe came back as it went.
    plain_rounds: u8,
}

impl Audit {
    pub(super) fn new(control: Option<SocketAddr>, sequence: u32) -> Self {
        Self { control, sequence, ..Self::default() }
    }

    pub(super) fn set_targets(&mut self, targets: Vec<SocketAddr>) {
        self.misses.retain(|target, _| targets.binary_search(target).is_ok());
        self.fresh.retain(|target| targets.binary_search(target).is_ok());
        // At the start all are new, and the rounds come to them as soon.
        let is_new = |it: &&SocketAddr| self.uses_nat && self.targets.binary_search(it).is_err();
        self.fresh.extend(targets.iter().filter(is_new));
        self.targets = targets;
    }

    /// Takes a probe as NAT has left it.
    pub(super) fn handle_probe(&mut self, probe: Segment) {
        let Flow { source, destination } = probe.flow;
        let position = probe.sequence.wrapping_sub(self.sequence) as usize;
        let Some(&target) = self.probed.get(position).filter(|_| source.port() >= FIRST_PORT)
        else {
            return;
        };
        self.unseen.remove(&target);
        if destination != target {
            self.uses_nat = true;
            self.misses.remove(&target);
        } else if !self.uses_nat {
            self.plain_rounds = self.plain_rounds.saturating_add((position == 0).into());
        } else if let Some(misses) = self.misses.get_mut(&target) {
            *misses = misses.saturating_add(1);
        } else if self.misses.len() < MOST_UNTRANSLATED
            && self.targets.binary_search(&target).is_ok()
        {
            self.misses.insert(target, 1);
        }
    }

    /// The probes that are due. Call it every [`RETRY`].
    pub(super) fn poll_probes(&mut self, now: Instant) -> Vec<Segment> {
        if self.targets.is_empty() || self.sent.is_some_and(|sent| now < sent + RETRY / 2) {
            return Vec::new();
        }
        self.sent = Some(now);
        // A proxy that drops or refuses a probe has a rule for it.
        self.misses.retain(|target, _| !self.unseen.contains(target));
        let total = self.targets.len();
        let count =
            if self.uses_nat { LEAST_PER_ROUND.max(total.div_ceil(MOST_ROUNDS)) } else { 1 };
        let mut round = BTreeSet::from_iter(from_fn(|| self.fresh.pop_first()).take(count));
        round.extend((self.next..self.next + count.min(total)).map(|it| self.targets[it % total]));
        round.extend(self.misses.keys().copied().chain(self.control.filter(|_| !self.uses_nat)));
        self.next = (self.next + count) % total;
        self.sequence = self.sequence.wrapping_add(self.probed.len() as u32);
        self.probed = round.iter().copied().collect();
        self.unseen = round;
        // If a probe were ever tracked, the next from its port would bypass the proxy's rules.
        let port = FIRST_PORT | self.sequence as u16;
        let probes = self.probed.iter().zip(0..).map(|(&destination, position)| {
            let source = SocketAddr::new(probe_source(Family::of(destination.ip())), port);
            let sequence = self.sequence.wrapping_add(position);
            Segment { sequence, ..Segment::opening(Flow { source, destination }) }
        });
        probes.collect()
    }

    /// `None` until it is known whether the proxy uses NAT.
    pub(super) fn report(&self) -> Option<NodeReport> {
        let certain = self.misses.iter().filter(|(_, misses)| **misses >= PATIENCE);
        let mut untranslated = Vec::from_iter(certain.map(|(target, _)| target.ip()));
        untranslated.dedup();
        let is_known = self.uses_nat || self.plain_rounds >= PATIENCE;
        is_known.then_some(NodeReport { uses_nat: self.uses_nat, untranslated })
    }
}

/// A TCP port of each address that the usual proxy ought to translate on this node.
pub(super) fn targets(cluster: &Cluster, node: &str) -> Vec<SocketAddr> {
    let mut targets = Vec::new();
    for service in cluster.services().filter(|service| service.is_open) {
        let endpoints = cluster.endpoints(&service.key);
        let can_serve = if service.local { endpoints.on(node) } else { endpoints.any() };
        if let Some(port) = service.tcp_port.filter(|_| can_serve) {
            targets.extend(service.addresses.iter().map(|&it| SocketAddr::new(it, port)));
        }
    }
    targets.sort_unstable();
    targets
}

/// The lowest source port. `translation` has those below.
pub(super) const FIRST_PORT: u16 = 0x8000;
const LEAST_PER_ROUND: usize = 8;
const MOST_ROUNDS: usize = 120;
/// In rounds. A proxy takes a second or so to follow a change.
const PATIENCE: u8 = 4;

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{add, cluster};

    fn target(number: u16) -> SocketAddr {
        let [high, low] = number.to_be_bytes();
        ([198, 18, high, low], 80).into()
    }

    fn audit(count: u16) -> Audit {
        let mut audit = Audit::new(Some(target(u16::MAX)), u32::MAX - 3);
        audit.set_targets((0..count).map(target).collect());
        audit
    }

    /// Returns the most probes that any of the rounds had.
    fn run(audit: &mut Audit, rounds: usize, has_rule: impl Fn(SocketAddr) -> bool) -> usize {
        let round = |_| {
            let probes = audit.poll_probes(audit.sent.map_or_else(Instant::now, |it| it + RETRY));
            for mut probe in probes.iter().copied() {
                if has_rule(probe.flow.destination) {
                    probe.flow.destination.set_port(8080);
                }
                audit.handle_probe(probe);
            }
            probes.len()
        };
        (0..rounds).map(round).max().unwrap()
    }

    #[test]
    fn an_address_is_reported_after_a_few_misses_and_until_it_is_translated() {
        let audit = &mut audit(1);
        run(audit, 3, |it| it != target(0));
        assert_eq!(audit.report(), Some(NodeReport { uses_nat: true, untranslated: vec![] }));
        run(audit, 2, |it| it != target(0));
        assert_eq!(audit.report().unwrap().untranslated, [target(0).ip()]);
        run(audit, 1, |_| true);
        assert!(audit.report().unwrap().untranslated.is_empty());
    }

    #[test]
    fn a_miss_is_forgotten_when_its_probes_no_longer_come_back() {
        let audit = &mut audit(1);
        run(audit, 9, |it| it != target(0));
        for _ in 0..2 {
            audit.poll_probes(audit.sent.unwrap() + RETRY);
        }
        assert!(audit.report().unwrap().untranslated.is_empty());
    }

    #[test]
    fn no_probe_can_find_the_connection_of_an_earlier_one() {
        let (audit, now) = (&mut audit(1), Instant::now());
        let flows = (0..600).map(|round| audit.poll_probes(now + RETRY * round)[0].flow);
        assert_eq!(BTreeSet::from_iter(flows).len(), 600);
    }

    #[test]
    fn a_proxy_that_uses_no_nat_is_not_accused_and_costs_little() {
        let audit = &mut audit(1000);
        run(audit, 3, |_| false);
        assert_eq!(audit.report(), None);
        assert_eq!(run(audit, 100, |_| false), 2);
        assert_eq!(audit.report(), Some(NodeReport::default()));
    }

    #[test]
    fn any_one_of_ten_thousand_addresses_is_found_and_the_report_is_bounded() {
        let audit = &mut audit(10_000);
        assert!(run(audit, MOST_ROUNDS + 5, |it| it != target(9_999)) < 100);
        assert_eq!(audit.report().unwrap().untranslated, [target(9_999).ip()]);
        run(audit, 10, |_| false);
        assert_eq!(audit.report().unwrap().untranslated.len(), MOST_UNTRANSLATED);
        audit.set_targets(Vec::new());
        assert!(audit.report().unwrap().untranslated.is_empty());
    }

    #[test]
    fn a_new_address_does_not_wait_for_its_turn() {
        let audit = &mut audit(5000);
        run(audit, 2, |_| true);
        audit.set_targets((0..=5000).map(target).collect());
        run(audit, PATIENCE.into(), |it| it != target(5000));
        assert_eq!(audit.report().unwrap().untranslated, [target(5000).ip()]);
    }

    #[test]
    fn a_probe_of_an_earlier_round_is_not_taken_for_a_translated_one() {
        let (audit, now) = (&mut audit(10), Instant::now());
        let late = audit.poll_probes(now);
        audit.poll_probes(now + RETRY);
        late.into_iter().for_each(|probe| audit.handle_probe(probe));
        assert!(!audit.uses_nat);
    }

    #[test]
    fn a_local_service_counts_only_where_it_has_a_pod() {
        let mut cluster = cluster(&[]);
        add(&mut cluster, "here", &["198.18.0.1"], &["a"]);
        add(&mut cluster, "there", &["198.18.0.2"], &["b"]);
        assert_eq!(targets(&cluster, "a"), [target(1)]);
    }
}
