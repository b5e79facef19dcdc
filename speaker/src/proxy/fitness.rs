//! What the state of its service proxy makes of this node.

use std::time::{Duration, Instant};

use lodestone_crds::reports::layer2::ProxyFault;
use lodestone_mesh::Fitness;

use super::health::Health;

/// Judges by the proxy's health check, and by whether the kernel has its rules.
pub(super) struct Judge {
    /// A proxy that is silent until then may only be starting.
    boot_end: Instant,
    /// `None` until the Node has been Ready, and the proxy has been asked.
    health: Option<Health>,
    has_answered: bool,
    /// How many checks in a row have had no answer.
    silences: u32,
    rules_lost: Option<Instant>,
}

impl Judge {
    /// `uptime` is the machine's.
    pub(super) fn new(uptime: Duration, now: Instant) -> Self {
        Self {
            boot_end: now + LONGEST_BOOT.saturating_sub(uptime),
            health: None,
            has_answered: false,
            silences: 0,
            rules_lost: None,
        }
    }

    /// Returns when to check again.
    pub(super) fn handle_health(&mut self, health: Health, now: Instant) -> Instant {
        let is_silent = health == Health::Silent;
        self.silences = if is_silent { self.silences.saturating_add(1) } else { 0 };
        self.has_answered |= !is_silent;
        // A busy machine may miss one.
        if !self.has_answered || self.silences != 1 {
            self.health = Some(health);
        }
        let has_no_check = !self.has_answered && now >= self.boot_end;
        now + if has_no_check { IDLE_INTERVAL } else { INTERVAL }
    }

    pub(super) fn handle_rules(&mut self, are_lost: bool, now: Instant) {
        self.rules_lost = are_lost.then(|| self.rules_lost.unwrap_or(now));
    }

    pub(super) fn fitness(&self, now: Instant) -> Fitness {
        match self.rules_lost {
            Some(since) if now >= since + PATIENCE => Fitness::Unable,
            None if self.is_running(now) => Fitness::Fit,
            _ => Fitness::Unfit,
        }
    }

    /// Whether the proxy follows the cluster, as far as can be told. Some have no health check.
    pub(super) fn is_running(&self, now: Instant) -> bool {
        match self.health {
            Some(Health::Passes) => true,
            Some(Health::Silent) => !self.has_answered && now >= self.boot_end,
            Some(Health::Fails) | None => false,
        }
    }

    pub(super) fn fault(&self, now: Instant) -> Option<ProxyFault> {
        if self.fitness(now) == Fitness::Unable {
            return Some(ProxyFault::RulesLost);
        }
        let is_gone = self.has_answered && self.silences >= LONGEST_RESTART;
        is_gone.then_some(ProxyFault::Gone)
    }

    /// When the fitness changes by itself.
    pub(super) fn poll_timeout(&self, now: Instant) -> Option<Instant> {
        self.rules_lost.map(|since| since + PATIENCE).filter(|&due| due > now)
    }
}

const INTERVAL: Duration = Duration::from_secs(1);
const IDLE_INTERVAL: Duration = Duration::from_secs(10);
const LONGEST_BOOT: Duration = Duration::from_secs(120);
/// In checks.
const LONGEST_RESTART: u32 = 15;
/// If all nodes lose their rules together, each knows it of the others by then: a second to
/// probe, and one to learn.
const PATIENCE: Duration = Duration::from_millis(2500);

#[cfg(test)]
mod tests {
    use super::*;

    const HOUR: Duration = Duration::from_secs(3600);

    fn after(judge: &mut Judge, checks: &[Health], now: Instant) -> Fitness {
        for &health in checks {
            judge.handle_health(health, now);
        }
        judge.fitness(now)
    }

    #[test]
    fn a_node_with_no_kube_proxy_is_fit_once_the_machine_has_had_time_to_start_one() {
        let now = Instant::now();
        let mut judge = Judge::new(Duration::from_secs(100), now);
        assert_eq!(after(&mut judge, &[Health::Silent; 20], now), Fitness::Unfit);
        let later = now + Duration::from_secs(20);
        assert_eq!((judge.fitness(later), judge.fault(later)), (Fitness::Fit, None));
    }

    #[test]
    fn a_proxy_that_stops_answering_makes_its_node_unfit_but_never_unable() {
        let now = Instant::now();
        let mut judge = Judge::new(HOUR, now);
        assert_eq!(after(&mut judge, &[Health::Fails], now), Fitness::Unfit);
        assert_eq!(after(&mut judge, &[Health::Passes, Health::Silent], now), Fitness::Fit);
        assert_eq!(after(&mut judge, &[Health::Silent], now), Fitness::Unfit);
        assert_eq!(judge.fault(now), None, "it may only be restarting");
        assert_eq!(after(&mut judge, &[Health::Silent; 60], now + HOUR), Fitness::Unfit);
        assert_eq!(judge.fault(now), Some(ProxyFault::Gone));
        assert_eq!(after(&mut judge, &[Health::Passes], now + HOUR), Fitness::Fit);
    }

    #[test]
    fn a_node_with_no_rules_is_unfit_at_once_and_unable_when_the_others_would_know_of_theirs() {
        let now = Instant::now();
        let mut judge = Judge::new(HOUR, now);
        judge.handle_rules(true, now);
        assert_eq!(after(&mut judge, &[Health::Passes], now), Fitness::Unfit);
        judge.handle_rules(true, now + INTERVAL);
        let due = judge.poll_timeout(now + INTERVAL).unwrap();
        assert_eq!((due, judge.fitness(due)), (now + PATIENCE, Fitness::Unable));
        assert_eq!(
            (judge.fault(due), judge.poll_timeout(due)),
            (Some(ProxyFault::RulesLost), None)
        );
        judge.handle_rules(false, due);
        assert_eq!(judge.fitness(due), Fitness::Fit);
    }
}
