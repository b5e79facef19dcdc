//! Whether the service proxy can serve what this node announces, for layer 2 and BGP alike.
//!
//! `fitness` judges the node and `turnover` each `Local` Service. Both are pure, and this drives
//! them. The host rules find out whether the kernel has the proxy's rules.
#![expect(clippy::disallowed_methods, reason = "a driver owns the clock")]

mod fitness;
mod health;
mod turnover;

use std::time::{Duration, Instant};

use futures::future::join_all;
use lodestone_mesh::Fitness;
use tokio::task::JoinSet;

use self::fitness::Judge;
use self::health::{Health, KUBE_PROXY, check, check_port};
use self::turnover::{Check, Subject, Turnover};
use crate::announcer::sleep_until;
use crate::cluster::{Changes, Cluster, NodeName};
use crate::layer2::Layer2;
use crate::routing::{Bgp, Others};
use crate::rules::HostRules;

pub(crate) struct Proxy {
    node: NodeName,
    judge: Judge,
    turnover: Turnover,
    /// The proxy is first asked when the Node is Ready.
    has_begun: bool,
    next_judgement: Option<Instant>,
    own_check: JoinSet<Health>,
    service_checks: JoinSet<(Check, Health)>,
    answer: Option<(Check, Health)>,
}

impl Proxy {
    pub(crate) fn new(node: NodeName) -> Self {
        Self {
            judge: Judge::new(uptime().unwrap_or(Duration::MAX), Instant::now()),
            turnover: Turnover::new(node.clone()),
            node,
            has_begun: false,
            next_judgement: None,
            own_check: JoinSet::new(),
            service_checks: JoinSet::new(),
            answer: None,
        }
    }

    /// Follows the cluster, and may change it again. The announcers must not see it before.
    pub(crate) fn update(&mut self, cluster: &mut Cluster, changes: &Changes) {
        if !self.has_begun && cluster.nodes().get(&self.node).is_some_and(|it| it.ready) {
            self.has_begun = true;
            self.check_at(Instant::now());
        }
        self.turnover.handle_services(cluster, &changes.services, Instant::now());
        if changes.config || !changes.nodes.is_empty() {
            self.turnover.reconsider(cluster, Instant::now());
        }
        self.start_service_checks(cluster);
    }

    /// Waits until [`advance`](Self::advance) has something to do. Cancel safe.
    pub(crate) async fn due(&mut self) {
        let service_check = self.turnover.poll_timeout().filter(|_| self.has_room());
        let deadline = self.next_judgement.into_iter().chain(service_check).min();
        tokio::select! {
            Some(Ok(health)) = self.own_check.join_next() => {
                let next = self.judge.handle_health(health, Instant::now());
                self.check_at(next);
            }
            Some(answer) = self.service_checks.join_next() => self.answer = answer.ok(),
            () = sleep_until(deadline) => {}
        }
    }

    /// May change the cluster.
    pub(crate) fn advance(
        &mut self,
        cluster: &mut Cluster,
        rules: &HostRules,
        (layer2, bgp): &mut (Layer2, Bgp),
    ) {
        let now = Instant::now();
        self.judge.handle_rules(rules.has_proxy_lost_its_rules(), now);
        self.next_judgement = self.judge.poll_timeout(now);
        let (fitness, fit) = (self.judge.fitness(now), layer2.fit_peers());
        let mut others = Others::of(cluster, &self.node, rules.partners(), layer2.absent_peers());
        if fitness == Fitness::Unable {
            others.reliefs.clone_from(fit);
        }
        bgp.set_others(cluster, others);
        self.turnover.handle_peers(cluster, fit, rules.partners(), now);
        layer2.set_fitness(cluster, fitness, self.judge.fault(now));
        if let Some((check, health)) = self.answer.take() {
            self.turnover.handle_health(cluster, check, health, self.judge.is_running(now), now);
        }
        self.start_service_checks(cluster);
    }

    fn check_at(&mut self, time: Instant) {
        self.own_check.spawn(async move {
            sleep_until(Some(time)).await;
            check(KUBE_PROXY.into()).await
        });
    }

    fn start_service_checks(&mut self, cluster: &mut Cluster) {
        while self.has_room()
            && let Some(due) = self.turnover.poll_check(cluster, Instant::now())
        {
            self.service_checks.spawn(async move {
                let answers = due.servers.iter().map(async |&server| match due.subject {
                    Subject::Proxy(_) => check(server).await,
                    Subject::Pod => check_port(server).await,
                });
                let health = Health::of_all(&join_all(answers).await);
                (due, health)
            });
        }
    }

    fn has_room(&self) -> bool {
        self.service_checks.len() < MOST_CHECKS
    }
}

fn uptime() -> Option<Duration> {
    let text = std::fs::read_to_string("/proc/uptime").ok()?;
    Duration::try_from_secs_f64(text.split(' ').next()?.parse().ok()?).ok()
}

const MOST_CHECKS: usize = 64;
