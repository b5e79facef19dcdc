//! The host rules: the speaker's own nftables tables. `docs/host-rules.md` says what they do.
//!
//! `wanted` and `deputies` take from the cluster what they are about, and `table` makes them. The
//! kernel then hands connections over by itself. `neighbors` finds out with which nodes that works,
//! and `inquiries` gives up on the connections that no node knows. `translation` finds out whether
//! the kernel has the proxy's rules, and `audit` which addresses they lack. All of those are pure.
//! `driver`, `keeper`, `frames` and `sweeper` have the sockets, on a thread of its own, since a write
//! to nftables can wait long for the kernel's lock. `lifeline` shows the tables when the speaker dies.
#![expect(clippy::disallowed_methods, reason = "a driver owns the clock")]

mod audit;
mod deputies;
mod driver;
mod frames;
mod inquiries;
mod keeper;
mod lifeline;
mod neighbors;
mod replies;
mod segment;
mod sweeper;
mod table;
mod translation;
mod wanted;

use std::collections::BTreeSet;
use std::future::pending;
use std::io;
use std::time::{Duration, Instant};

use clap::Args;
use lodestone_runtime::duration_within;
use tokio::sync::watch;

use self::deputies::Deputies;
use self::driver::{Command, Findings};
pub(crate) use self::neighbors::{Peer, Surroundings};
use self::wanted::Wanted;
use crate::announcer::{Announcer, Context, State, sleep_until};
use crate::cluster::{Cluster, NodeName};
use crate::layer2::{self, Layer2};
use crate::routing::{self, Bgp, HandOver};

#[derive(Args, Clone, Debug)]
#[group(id = "rules")]
pub(crate) struct Options {
    /// How long a node may be down before the clients of its connections are reset
    #[arg(long, default_value = "3s", value_name = "DURATION", value_parser = parse_wait)]
    hand_over_wait: Duration,

    /// The bits of packet and connection marks by which replies find their gateway
    #[arg(long, default_value = "0x7f", value_name = "MASK", value_parser = replies::Mask::parse)]
    reply_mark_mask: replies::Mask,
}

/// The daemon's side of the host rules.
pub(crate) struct HostRules {
    node: NodeName,
    state: State,
    driver: driver::Handle,
    /// The latest that layer 2 and BGP were told of.
    findings: Findings,
    /// The reachable nodes that are fit, and so can be deputies.
    able: BTreeSet<NodeName>,
    has_findings: bool,
    updates: Pace,
    deputies: Pace,
}

/// Spaces out what the driver is told.
struct Pace {
    /// The cluster has changed since the driver was told.
    is_outdated: bool,
    next: Instant,
}

impl Pace {
    fn new() -> Self {
        Self { is_outdated: false, next: Instant::now() }
    }

    fn due(&self) -> Option<Instant> {
        self.is_outdated.then_some(self.next)
    }

    /// Whether to tell it now, and then not for `pause`.
    fn take_turn(&mut self, pause: Duration, now: Instant) -> bool {
        let is_due = self.due().is_some_and(|due| due <= now);
        if is_due {
            (self.is_outdated, self.next) = (false, now + pause);
        }
        is_due
    }
}

impl HostRules {
    pub(crate) fn start(
        context: &Context,
        options: Options,
        layer2: &layer2::Options,
        surroundings: watch::Receiver<Option<Surroundings>>,
    ) -> io::Result<Self> {
        Ok(Self {
            node: context.node.clone(),
            state: context.state.clone(),
            driver: driver::spawn(options, layer2, surroundings)?,
            findings: Findings::default(),
            able: BTreeSet::new(),
            has_findings: false,
            updates: Pace::new(),
            deputies: Pace::new(),
        })
    }

    /// The cluster has changed. The first call comes once all of it has been listed.
    pub(crate) fn update(&mut self) {
        (self.updates.is_outdated, self.deputies.is_outdated) = (true, true);
    }

    /// The nodes with which hand-over works.
    pub(crate) fn partners(&self) -> &BTreeSet<NodeName> {
        &self.findings.partners
    }

    pub(crate) fn has_proxy_lost_its_rules(&self) -> bool {
        self.findings.has_proxy_lost_its_rules
    }

    /// Waits until [`advance`](Self::advance) has something to do. Cancel safe.
    pub(crate) async fn due(&mut self) {
        let findings = async {
            if self.driver.findings.changed().await.is_err() {
                pending().await
            }
        };
        tokio::select! {
            () = findings => self.has_findings = true,
            () = sleep_until(self.updates.due().into_iter().chain(self.deputies.due()).min()) => {}
        }
    }

    pub(crate) fn advance(&mut self, cluster: &Cluster, (layer2, bgp): &mut (Layer2, Bgp)) {
        let now = Instant::now();
        // The work is in proportion to the Services, so its pace is too.
        let pause = PAUSE_PER_SERVICE * cluster.services().len() as u32;
        if self.updates.take_turn(pause, now) {
            // The thread ends only when it is told to.
            let _ = self.driver.commands.send(Command::Want(Wanted::of(cluster)));
            let _ = self.driver.commands.send(Command::Sample(translation::samples(cluster)));
            let _ = self.driver.commands.send(Command::Audit(audit::targets(cluster, &self.node)));
            let _ = self.driver.commands.send(Command::Route(replies::wishes(cluster, &self.node)));
        }
        let has_findings = std::mem::take(&mut self.has_findings);
        if has_findings {
            let new = self.driver.findings.borrow().clone();
            for node in new.partners.symmetric_difference(&self.findings.partners) {
                layer2.set_hand_over(cluster, node, new.partners.contains(node));
            }
            self.state.set_host_rules(new.report.clone(), new.proxy.clone());
            self.findings = new;
        }
        bgp.follow_hand_over(cluster, &self.hand_over(layer2));
        if has_findings && self.findings.is_settled {
            bgp.handle(cluster, routing::Event::RulesSettled);
        }
        if !self.findings.reachable.intersection(layer2.fit_peers()).eq(&self.able) {
            self.able = &self.findings.reachable & layer2.fit_peers();
            self.deputies.is_outdated = true;
        }
        if self.deputies.take_turn(pause + DEPUTIES_PAUSE, now) {
            let deputies = Deputies::choose(cluster, &self.node, &self.able);
            let _ = self.driver.commands.send(Command::Depute(deputies));
        }
    }

    fn hand_over<'a>(&'a self, layer2: &'a Layer2) -> HandOver<'a> {
        HandOver {
            is_off: self.findings.report.off.is_some(),
            answering: &self.findings.answering,
            unreachable: &self.findings.unreachable,
            unheard: layer2.unheard_peers(),
        }
    }

    /// Rules that are kept go on handing over, for the next speaker to take up.
    pub(crate) async fn stop(mut self, keeps_rules: bool) {
        let _ = self.driver.commands.send(Command::Stop { keeps_rules });
        while self.driver.findings.changed().await.is_ok() {}
    }
}

fn parse_wait(text: &str) -> Result<Duration, String> {
    duration_within(text, Duration::from_secs(1)..=Duration::from_secs(60))
}

const PAUSE_PER_SERVICE: Duration = Duration::from_micros(200);
/// Deputies change with the endpoints, just when a write could make kube-proxy begin its own again.
const DEPUTIES_PAUSE: Duration = Duration::from_secs(2);
