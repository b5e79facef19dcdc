//! The thread that writes the tables, reads their log, and sends probes and resets.
#![expect(clippy::disallowed_methods, reason = "a driver owns the clock")]

use std::collections::BTreeSet;
use std::io;
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use lodestone_crds::reports::host_rules::{Fault, NodeReport};
use lodestone_crds::reports::proxy;
use lodestone_host::nftables::{Edit, Family, Log, check_access};
use tokio::sync::{mpsc, watch};
use tracing::{debug, info, warn};

use super::Options;
use super::audit::Audit;
use super::deputies::Deputies;
use super::frames::Frames;
use super::inquiries::{Action, Inquiries};
use super::keeper::Keeper;
use super::lifeline::Lifeline;
use super::neighbors::{Hop, Neighbors, RETRY, Surroundings};
use super::replies::{Replies, Wish};
use super::segment::{LONGEST_HEADERS, Segment, probe_source};
use super::sweeper::Sweeper;
use super::table::{self, Neighbor, table};
use super::translation::Translation;
use super::wanted::Wanted;
use crate::announcer::sleep_until;
use crate::cluster::NodeName;
use crate::layer2::{self, USUAL_PORT};

pub(super) enum Command {
    Want(Wanted),
    Sample(Vec<SocketAddr>),
    Audit(Vec<SocketAddr>),
    Route(Vec<Wish>),
    Depute(Deputies),
    Stop { keeps_rules: bool },
}

#[derive(Clone, Default, PartialEq)]
pub(super) struct Findings {
    /// The nodes with which hand-over works.
    pub partners: BTreeSet<NodeName>,
    /// The same, even in a flood.
    pub reachable: BTreeSet<NodeName>,
    /// The nodes that answer probes, though they may have yet to get an answer to theirs.
    pub answering: BTreeSet<NodeName>,
    /// The nodes with which hand-over does not work.
    pub unreachable: BTreeSet<NodeName>,
    pub report: NodeReport,
    pub proxy: Option<proxy::NodeReport>,
    /// Hand-over works as far as it is going to.
    pub is_settled: bool,
    pub has_proxy_lost_its_rules: bool,
}

/// The daemon's ends of the channels to the thread.
pub(super) struct Handle {
    pub commands: mpsc::UnboundedSender<Command>,
    /// It closes when the thread ends.
    pub findings: watch::Receiver<Findings>,
}

pub(super) fn spawn(
    options: Options,
    layer2: &layer2::Options,
    surroundings: watch::Receiver<Option<Surroundings>>,
) -> io::Result<Handle> {
    let (commands, inbox) = mpsc::unbounded_channel();
    let (outbox, findings) = watch::channel(Findings::default());
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    // Two installations on one node differ in their port, so it names the tables and the log.
    let port = layer2.ml_bindport;
    let name: String =
        if port == USUAL_PORT { "lodestone".into() } else { format!("lodestone-{port}") };
    let now = Instant::now();
    let driver = Driver {
        replies: Replies::new(&name, port, options.reply_mark_mask, now),
        keeper: Keeper::new(name, now),
        log_group: port,
        log: None,
        frames: Frames::open()?,
        lifelines: [None, None],
        surroundings,
        wanted: None,
        deputies: Deputies::default(),
        neighbors: Neighbors::new(options.hand_over_wait),
        inquiries: Inquiries::new(layer2.failure_timeout, options.hand_over_wait),
        translation: Translation::default(),
        audit: Audit::new(api_service(), rand::random()),
        sweeper: Sweeper::default(),
        written: None,
        fault: None,
        inherited_until: Some(now + LONGEST_INHERITANCE),
    };
    let run = move || runtime.block_on(driver.run(inbox, outbox));
    std::thread::Builder::new().name("rules".into()).spawn(run)?;
    Ok(Handle { commands, findings })
}

struct Driver {
    keeper: Keeper,
    replies: Replies,
    log_group: u16,
    log: Option<Log>,
    frames: Frames,
    /// For each family that has had a deputy.
    lifelines: [Option<Lifeline>; 2],
    /// `None` until the other speakers have had time to be heard.
    surroundings: watch::Receiver<Option<Surroundings>>,
    wanted: Option<Wanted>,
    deputies: Deputies,
    neighbors: Neighbors,
    inquiries: Inquiries,
    translation: Translation,
    audit: Audit,
    sweeper: Sweeper,
    /// The neighbours that the tables have, if the tables are otherwise up to date.
    written: Option<[Vec<Neighbor>; 2]>,
    fault: Option<Fault>,
    /// How long the last speaker's tables may stay as they are.
    inherited_until: Option<Instant>,
}

impl Driver {
    async fn run(
        mut self,
        mut inbox: mpsc::UnboundedReceiver<Command>,
        outbox: watch::Sender<Findings>,
    ) {
        if let Err(error) = self.keeper.forget_death() {
            debug!("cannot take the traffic back from the deputies: {error}");
        }
        let (mut next_review, mut next_actions) = (Instant::now(), Instant::now());
        let keeps_rules = loop {
            let now = Instant::now();
            if now >= next_review {
                let findings = self.review(now);
                next_review =
                    Instant::now() + if self.fault.is_some() { FAULT_INTERVAL } else { RETRY };
                outbox.send_if_modified(|known| std::mem::replace(known, findings) != *known);
            }
            if now >= next_actions && self.inquiries.poll_timeout().is_some_and(|due| due <= now) {
                next_actions = now + ACTION_INTERVAL;
                self.act(now);
            }
            if let Some(wanted) = &self.wanted
                && self.next_sweep().is_some_and(|due| due <= now)
            {
                self.sweeper.sweep(&wanted.addresses, self.translation.last_missed().is_some());
            }
            let sweep = self.next_sweep();
            let actions = self.inquiries.poll_timeout().map(|due| due.max(next_actions));
            let has_news = tokio::select! {
                biased;
                command = inbox.recv() => match command {
                    Some(Command::Want(wanted)) if self.wanted.as_ref() == Some(&wanted) => false,
                    Some(Command::Want(wanted)) => {
                        self.wanted = Some(wanted);
                        self.take_inputs();
                        true
                    }
                    Some(Command::Sample(targets)) => {
                        self.translation.set_samples(&targets);
                        false
                    }
                    Some(Command::Audit(targets)) => {
                        self.audit.set_targets(targets);
                        false
                    }
                    Some(Command::Route(wishes)) => self.replies.want(wishes),
                    Some(Command::Depute(deputies)) if deputies == self.deputies => false,
                    Some(Command::Depute(deputies)) => {
                        (self.deputies, self.written) = (deputies, None);
                        true
                    }
                    Some(Command::Stop { keeps_rules }) => break keeps_rules,
                    // The daemon has failed, so the lifelines close as in a crash.
                    None => return,
                },
                Ok(()) = self.surroundings.changed() => {
                    self.take_inputs();
                    true
                }
                Some(has_news) = read(self.log.as_mut(), &mut self.neighbors, &mut self.inquiries, (&mut self.translation, &mut self.audit)) => has_news,
                () = sleep_until(actions.into_iter().chain(sweep).chain([next_review]).min()) => false,
            };
            if has_news {
                next_review = next_review.min(now + SHORTEST_REVIEW);
            }
        };
        if let Err(error) = self.lifelines.into_iter().flatten().try_for_each(Lifeline::release) {
            debug!("cannot keep the deputies from taking over: {error}");
        }
        if !keeps_rules && let Err(error) = self.replies.remove() {
            debug!("cannot remove the routes of replies: {error}");
        }
        if !keeps_rules && self.keeper.delete().is_ok() {
            info!("removed the host rules");
        }
    }

    fn next_sweep(&self) -> Option<Instant> {
        let has_rules =
            self.fault.is_none() && self.wanted.as_ref().is_some_and(|it| !it.addresses.is_empty());
        self.sweeper.due().filter(|_| has_rules)
    }

    fn take_inputs(&mut self) {
        if let (Some(wanted), Some(surroundings)) = (&self.wanted, &*self.surroundings.borrow()) {
            self.neighbors.set(surroundings, wanted, Instant::now());
            self.inquiries.set_failure(self.neighbors.latest_failure());
            self.sweeper.note(self.neighbors.latest_death());
            self.written = None;
        }
    }

    /// Puts the tables right, and probes.
    fn review(&mut self, now: Instant) -> Findings {
        let fault = self.keep_tables(now).err().map(|error| match error.kind() {
            io::ErrorKind::PermissionDenied => Fault::NoCapability,
            _ => Fault::Kernel(error.to_string()),
        });
        match &fault {
            _ if fault == self.fault => {}
            Some(fault @ Fault::NoCapability) => info!("this speaker {fault}"),
            Some(fault) => warn!("this speaker {fault}"),
            None => info!("the host rules are in place"),
        }
        self.fault.clone_from(&fault);
        if let Some(fault) = fault {
            let report = NodeReport::off(&fault);
            return Findings { report, is_settled: true, ..Findings::default() };
        }
        for (hop, probe) in self.neighbors.poll_probes(now) {
            self.frames.send(hop, probe);
        }
        self.probe_translation(now);
        self.sweeper.note(self.translation.last_missed());
        let verdicts = self.neighbors.verdicts(now);
        // In a flood a moved connection is slow to be found, so no move is harmless.
        let is_calm = self.inherited_until.is_none() && !self.keeper.is_flooded();
        let working = verdicts.iter().filter(|(_, it)| it.is_ok());
        let reachable = BTreeSet::from_iter(working.map(|it| it.0.clone()));
        let partners = if is_calm { reachable.clone() } else { BTreeSet::new() };
        let obstacles = verdicts.iter().filter_map(|(name, it)| Some((&**name, it.err()?)));
        let replies = self.replies.review(&self.surroundings, now);
        let report = NodeReport { replies, ..NodeReport::on(obstacles) };
        let is_settled = match self.written {
            Some(_) => self.knows_all_neighbors(now),
            None => self.inherited_until.is_some() && self.keeper.has_lease(),
        };
        let has_proxy_lost_its_rules = self.translation.is_lost();
        let proxy = self.audit.report();
        Findings {
            partners,
            reachable,
            answering: self.neighbors.answering(now),
            unreachable: self.neighbors.unreachable(&verdicts, now),
            report,
            proxy,
            is_settled,
            has_proxy_lost_its_rules,
        }
    }

    fn knows_all_neighbors(&self, now: Instant) -> bool {
        let has_heard_all = self.surroundings.borrow().as_ref().is_some_and(|it| !it.lacks_a_peer);
        has_heard_all && self.neighbors.are_tried(now)
    }

    /// Only this speaker's own tables are sure to drop the probes, in a family that has an address.
    fn probe_translation(&mut self, now: Instant) {
        let (Some(wanted), Some(_)) = (&self.wanted, &self.written) else { return };
        for probe in [self.translation.poll_probes(now), self.audit.poll_probes(now)].concat() {
            if wanted.targets.contains_key(&probe.flow.family()) {
                self.frames.send(Hop::LOOPBACK, probe);
            }
        }
    }

    fn keep_tables(&mut self, now: Instant) -> io::Result<()> {
        if self.log.is_none() {
            check_access()?;
            let group = self.log_group;
            let log = Log::open(group, LONGEST_HEADERS);
            let name_it = |error| io::Error::other(format!("reading log group {group}: {error}"));
            self.log = Some(log.map_err(name_it)?);
        }
        let surroundings = self.surroundings.borrow().clone();
        let (Some(wanted), Some(surroundings)) = (&self.wanted, surroundings) else {
            // With no API server, layer 2 goes on as the last speaker did. So must its rules.
            return if self.keeper.has_lease() { self.keeper.renew_lease(now) } else { Ok(()) };
        };
        // The last speaker's rules know the neighbours that this one has yet to hear or try.
        let knows_all = self.knows_all_neighbors(now);
        self.inherited_until.take_if(|end| knows_all || now >= *end || !self.keeper.has_lease());
        if self.inherited_until.is_some() {
            return Ok(());
        }
        let neighbors = Family::ALL.map(|family| self.neighbors.neighbors(family, now));
        let have_changed = self.written.as_ref() != Some(&neighbors);
        for (family, lifeline) in Family::ALL.into_iter().zip(&mut self.lifelines) {
            if have_changed && lifeline.is_none() && self.deputies.are_in(family) {
                let explain = |error: &_| {
                    warn!("deputies are off, for want of a connection to localhost: {error}")
                };
                *lifeline = Lifeline::open(family).inspect_err(explain).ok();
            }
        }
        let tables = || {
            let families = Family::ALL.into_iter().zip(&neighbors);
            Vec::from_iter(families.map(|(family, neighbors)| {
                let (addresses, links) = (&wanted.addresses, &surroundings.links);
                let lifeline = self.lifelines[family as usize].as_ref().map(|it| it.flow);
                table(family, addresses, &self.deputies, lifeline, neighbors, links, self.log_group)
            }))
        };
        self.keeper.keep(have_changed, tables, now)?;
        self.keeper.make_edits(now);
        self.written = Some(neighbors);
        Ok(())
    }

    /// The sets change first, since a neighbour answers at once.
    fn act(&mut self, now: Instant) {
        let neighbors = Family::ALL.map(|family| self.neighbors.neighbors(family, now));
        let mut packets = Vec::new();
        while let Some((action, hop, segment)) = self.inquiries.poll_action(now) {
            match action {
                // The log may have lost its answer.
                _ if self.keeper.has(table::ANSWERED, segment.flow) => {
                    self.inquiries.handle_answer(segment.flow);
                }
                Action::Ask => {
                    self.keeper.edit(table::MOVED, Edit::Remove, segment.flow);
                    let all = neighbors[segment.flow.family() as usize].iter();
                    let asked = all.filter(|it| it.is_asked && it.link == hop.link);
                    let question = segment.repeated(table::PASSED);
                    packets.extend(asked.map(|it| (Hop { mac: it.mac, ..hop }, question)));
                }
                Action::Release => self.keeper.edit(table::UNKNOWN, Edit::Add, segment.flow),
                Action::Reset => packets.push((hop, segment.reset())),
            }
        }
        self.keeper.make_edits(now);
        packets.into_iter().for_each(|(hop, segment)| self.frames.send(hop, segment));
    }
}

/// The API server's own Service, as the kubelet names it to every Pod.
fn api_service() -> Option<SocketAddr> {
    let [host, port] = ["KUBERNETES_SERVICE_HOST", "KUBERNETES_SERVICE_PORT"].map(std::env::var);
    Some(SocketAddr::new(host.ok()?.parse().ok()?, port.ok()?.parse().ok()?))
}

/// Takes in what the rules have logged, and returns whether that calls for a review. Cancel safe.
async fn read(
    log: Option<&mut Log>,
    neighbors: &mut Neighbors,
    inquiries: &mut Inquiries,
    (translation, audit): (&mut Translation, &mut Audit),
) -> Option<bool> {
    let Ok(packets) = log?.next().await else {
        inquiries.handle_loss();
        return Some(false);
    };
    let (now, mut has_news) = (Instant::now(), false);
    for packet in packets {
        let Some(segment) = Segment::parse(packet.bytes) else { continue };
        let (hop, family) = (Hop { link: packet.link, mac: packet.sender }, segment.flow.family());
        if packet.link == table::LOOPBACK {
            has_news |= translation.handle_probe(segment.flow);
            audit.handle_probe(segment);
        } else if segment.flow.source.ip() == probe_source(family) {
            neighbors.handle_probe(hop, segment, now);
            has_news = true;
        } else if segment.ttl != table::ANSWER {
            inquiries.handle_question(hop, segment, now);
        } else {
            inquiries.handle_answer(segment.flow);
        }
    }
    Some(has_news)
}

const SHORTEST_REVIEW: Duration = Duration::from_millis(100);
const FAULT_INTERVAL: Duration = Duration::from_secs(15);
/// Long enough for the other speakers' images to be pulled.
const LONGEST_INHERITANCE: Duration = Duration::from_secs(120);
const ACTION_INTERVAL: Duration = Duration::from_millis(100);
