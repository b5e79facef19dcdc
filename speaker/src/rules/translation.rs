//! Whether the kernel still has the service proxy's rules. A proxy may not notice that it has not.
//!
//! A probe enters by the loopback link, for the cluster IP of a *sample* Service. The host rules show
//! it to the speaker after NAT, and drop it.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::time::Instant;

use lodestone_host::nftables::Family;

use super::audit;
use super::neighbors::RETRY;
use super::segment::{Flow, Segment, probe_source};
use crate::cluster::Cluster;

#[derive(Default)]
pub(super) struct Translation {
    samples: BTreeMap<SocketAddr, Sample>,
    last_port: u16,
    sent: Option<Instant>,
    last_missed: Option<Instant>,
}

#[derive(Clone, Copy)]
struct Sample {
    /// The source port of its probes, which NAT leaves alone.
    port: u16,
    is_translated: bool,
    /// Not every proxy translates in netfilter, and none does for a Service that is another's.
    is_expected: bool,
}

impl Translation {
    pub(super) fn set_samples(&mut self, targets: &[SocketAddr]) {
        let are_lost = Family::ALL.map(|family| self.is_lost_in(family));
        let samples = targets.iter().map(|&target| {
            let sample = self.samples.get(&target).copied().unwrap_or_else(|| {
                self.last_port = self.last_port % (audit::FIRST_PORT - 1) + 1;
                let is_expected = are_lost[Family::of(target.ip()) as usize];
                Sample { port: self.last_port, is_translated: false, is_expected }
            });
            (target, sample)
        });
        self.samples = samples.collect();
    }

    /// Takes a probe as NAT has left it, and returns whether the verdict has changed.
    pub(super) fn handle_probe(&mut self, Flow { source, destination }: Flow) -> bool {
        let was_lost = self.is_lost();
        if let Some((&target, sample)) =
            self.samples.iter_mut().find(|(_, it)| it.port == source.port())
        {
            sample.is_translated = destination != target;
            sample.is_expected |= sample.is_translated;
        }
        self.is_lost() != was_lost
    }

    /// The probes that are due. Call it every [`RETRY`].
    pub(super) fn poll_probes(&mut self, now: Instant) -> Vec<Segment> {
        if self.sent.is_some_and(|sent| now < sent + RETRY / 2) {
            return Vec::new();
        }
        self.sent = Some(now);
        if self.is_lost() {
            self.last_missed = Some(now);
        }
        let probes = self.samples.iter().map(|(&destination, sample)| {
            let source = SocketAddr::new(probe_source(Family::of(destination.ip())), sample.port);
            Segment::opening(Flow { source, destination })
        });
        probes.collect()
    }

    /// Whether a sample that was translated is no longer, and no other of its family is.
    pub(super) fn is_lost(&self) -> bool {
        Family::ALL.into_iter().any(|family| self.is_lost_in(family))
    }

    /// When the rules were last known to be lost. Only a proxy that uses NAT can lose them.
    pub(super) fn last_missed(&self) -> Option<Instant> {
        self.last_missed
    }

    fn is_lost_in(&self, family: Family) -> bool {
        let mut samples = self.samples.iter().filter(|(it, _)| Family::of(it.ip()) == family);
        samples.clone().any(|(_, it)| it.is_expected) && !samples.any(|(_, it)| it.is_translated)
    }
}

/// A few of the oldest Services of each family that every proxy ought to translate.
pub(super) fn samples(cluster: &Cluster) -> Vec<SocketAddr> {
    let mut oldest = [Vec::new(), Vec::new()];
    for service in cluster.services().filter(|it| cluster.endpoints(&it.key).any()) {
        let Some(port) = service.tcp_port else { continue };
        for address in service.cluster_ips.into_iter().flatten() {
            let of_family = &mut oldest[Family::of(address) as usize];
            of_family.push((service.created, SocketAddr::new(address, port)));
            of_family.sort_unstable();
            of_family.truncate(SAMPLES);
        }
    }
    oldest.into_iter().flatten().map(|(_, target)| target).collect()
}

const SAMPLES: usize = 3;

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{add, cluster};

    const TARGETS: [&str; 3] = ["203.0.113.1:80", "203.0.113.2:80", "[2001:db8:5::1]:80"];

    /// Probes these targets, of which the kernel translates some, and returns the verdict.
    fn is_lost(translation: &mut Translation, sampled: &[usize], translated: &[usize]) -> bool {
        let targets =
            |all: &[usize]| Vec::from_iter(all.iter().map(|&it| TARGETS[it].parse().unwrap()));
        translation.set_samples(&targets(sampled));
        let now = translation.sent.map_or_else(Instant::now, |sent| sent + RETRY);
        for Segment { mut flow, .. } in translation.poll_probes(now) {
            if targets(translated).contains(&flow.destination) {
                flow.destination.set_port(8080);
            }
            translation.handle_probe(flow);
        }
        translation.is_lost()
    }

    #[test]
    fn the_rules_are_lost_when_no_sample_of_a_family_is_translated_any_more() {
        let translation = &mut Translation::default();
        assert!(!is_lost(translation, &[0, 1, 2], &[]), "a proxy that does not use netfilter");
        assert!(!is_lost(translation, &[0, 1, 2], &[0, 1, 2]));
        assert!(!is_lost(translation, &[0, 1, 2], &[1, 2]), "a Service has lost its endpoints");
        assert!(is_lost(translation, &[0, 1, 2], &[0, 1]));
        assert!(!is_lost(translation, &[0, 1, 2], &[0, 2]));
    }

    #[test]
    fn a_new_sample_neither_begins_nor_ends_a_loss_until_it_is_translated() {
        let translation = &mut Translation::default();
        assert!(!is_lost(translation, &[0], &[0]));
        assert!(!is_lost(translation, &[1], &[]), "the proxy has yet to see the new Service");
        assert!(!is_lost(translation, &[1], &[1]));
        assert!(is_lost(translation, &[1], &[]));
        assert!(is_lost(translation, &[0], &[]));
        assert!(!is_lost(translation, &[0], &[0]));
    }

    #[test]
    fn the_samples_are_the_oldest_services_with_an_endpoint() {
        let mut cluster = cluster(&[]);
        for (name, last) in [("a", 1), ("bb", 2), ("ccc", 3), ("dddd", 4), ("aaaaa", 5)] {
            let hosts: &[&str] = if name == "a" { &[] } else { &["b"] };
            let mut service = add(&mut cluster, name, &[&format!("192.0.2.{last}")], hosts);
            service.cluster_ips[0] = Some([203, 0, 113, last].into());
            cluster.set_service(service.key.clone(), Some(service));
        }
        let samples = Vec::from_iter(samples(&cluster).iter().map(ToString::to_string));
        assert_eq!(samples, ["203.0.113.2:80", "203.0.113.3:80", "203.0.113.4:80"]);
    }
}
