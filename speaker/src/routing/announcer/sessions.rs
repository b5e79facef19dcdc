//! One BGP session for each peer that selects this node.

use std::collections::BTreeMap;
use std::future::pending;
use std::sync::Arc;
use std::{io, thread};

use futures::future::join_all;
use lodestone_bfd as bfd;
use lodestone_bgp::{self as bgp, Failure, Family, Farewell, RouteChange, State};
use lodestone_crds::Peer;
use lodestone_crds::reports::bgp::{BfdState, NodeReport, Session as SessionReport, SessionState};
use tokio::runtime::{Builder, Handle};
use tokio::sync::Notify;
use tokio::task::JoinSet;
use tracing::{info, warn};

use super::metrics::Source;
use super::monitors::{self, Monitors};
use super::secrets::{Flaw, NoPassword, Secrets};
use super::settings::{DEFAULT_HOLD_TIME, bfd_path, bgp_settings};
use super::statuses::Reach;
use crate::announcer::Departure;
use crate::cluster::NodeName;
use crate::routing::table::Table;

pub(super) struct Sessions {
    node: NodeName,
    runtime: Handle,
    changed: Arc<Notify>,
    sessions: BTreeMap<String, Session>,
    /// The sessions of removed peers, until their routers have heard of it.
    departing: JoinSet<Option<Failure>>,
    monitors: Monitors,
    /// The previous speaker's `proposed_hold_time` for each peer, until the sessions have begun.
    inherited: BTreeMap<String, u16>,
}

struct Session {
    /// The spec in force, which is an earlier one while the current one's password is lacking.
    peer: Peer,
    no_password: Option<NoPassword>,
    /// The previous speaker's `proposed_hold_time`, until the peer's timers or router change.
    inherited: Option<u16>,
    /// None until there has been a password.
    driver: Option<bgp::Peer>,
    /// As of the last refresh.
    status: bgp::Status,
}

impl Sessions {
    /// BGP and BFD get a thread each, so that a relist delays neither, nor a burst of routes BFD.
    pub(super) fn start(node: &NodeName) -> io::Result<Self> {
        let changed = Arc::new(Notify::new());
        Ok(Self {
            node: node.clone(),
            runtime: spawn_runtime("bgp")?,
            monitors: Monitors::new(spawn_runtime("bfd")?, changed.clone()),
            changed,
            sessions: BTreeMap::new(),
            departing: JoinSet::new(),
            inherited: BTreeMap::new(),
        })
    }

    /// Takes what the previous speaker learnt. A router that refused the hold time once more might
    /// drop the routes that it has kept.
    pub(super) fn inherit(&mut self, reports: &[SessionReport]) {
        let learnt =
            |report: &SessionReport| Some((report.peer.clone(), report.proposed_hold_time?));
        self.inherited = reports.iter().filter_map(learnt).collect();
    }

    /// Starts, changes and ends sessions. One whose settings are the same is not disturbed.
    pub(super) fn configure(&mut self, peers: &[&Peer], secrets: &Secrets, table: &Table) {
        let inherited = std::mem::take(&mut self.inherited);
        let removed = |name: &String, _: &mut _| !peers.iter().any(|peer| peer.name == *name);
        for (name, session) in self.sessions.extract_if(.., removed) {
            info!(peer = name, "closing the BGP session of a peer that no longer applies");
            if let Some(driver) = session.driver {
                self.departing.spawn(driver.stop(Farewell::Deconfigured));
            }
        }
        for &peer in peers {
            let session = self.sessions.entry(peer.name.clone()).or_insert_with(|| Session {
                peer: peer.clone(),
                no_password: None,
                inherited: inherited.get(&peer.name).copied(),
                driver: None,
                status: bgp::Status::default(),
            });
            let Some(password) = session.admit(peer, secrets) else { continue };
            let settings = bgp_settings(peer, password, &self.node, session.inherited);
            if let Some(driver) = &session.driver {
                driver.configure(settings);
            } else {
                let driver = bgp::Peer::spawn(&self.runtime, settings, self.changed.clone());
                driver.apply(table.routes(&peer.name));
                driver.mark_synced();
                session.driver = Some(driver);
            }
        }
    }

    pub(super) fn apply(&self, peer: &str, changes: Vec<RouteChange>) {
        if let Some(Session { driver: Some(driver), .. }) = self.sessions.get(peer) {
            driver.apply(changes);
        }
    }

    /// Waits until [`refresh`](Self::refresh) is due. Cancel safe.
    pub(super) async fn changed(&mut self) {
        tokio::select! {
            () = self.changed.notified() => {}
            Some(_) = self.departing.join_next() => {}
        }
    }

    /// Takes in the state of each session, and keeps BGP and BFD in step with each other.
    pub(super) fn refresh(&mut self) {
        let failed = self.monitors.take_failures();
        let mut watched = BTreeMap::new();
        for session in self.sessions.values_mut() {
            session.refresh();
            let (Some(path), Some(driver)) = (session.bfd_path(), &session.driver) else {
                continue;
            };
            if failed.contains(&path) {
                driver.handle_path_down();
            }
            watched.entry(path).or_insert(&session.peer);
        }
        watched.iter().for_each(|(path, peer)| self.monitors.watch(path, peer));
        // A router that saw BFD end first might close the session before it read the withdrawals.
        if self.departing.is_empty() {
            self.monitors.retain(|path| watched.contains_key(path));
        }
    }

    pub(super) fn all_established(&self) -> bool {
        self.sessions.values().all(Session::is_established)
    }

    /// Each peer, and whether it has been sent all routes.
    pub(super) fn progress(&self) -> Vec<(&str, bool)> {
        self.sessions.iter().map(|(name, session)| (&**name, session.status.routes_sent)).collect()
    }

    pub(super) fn reach(&self) -> Reach {
        let established = self.sessions.iter().filter(|(_, session)| session.is_established());
        established.map(|(name, session)| (name.clone(), session.status.families.clone())).collect()
    }

    pub(super) fn report(&self) -> Option<NodeReport> {
        let report = |session: &Session| {
            let monitor = session.bfd_path().and_then(|path| self.monitors.report(&path));
            session.report(monitor.map(|report| report.borrow().clone()))
        };
        NodeReport::of(self.sessions.values().map(report).collect())
    }

    pub(super) fn sources(&self) -> Vec<Source> {
        let source = |session: &Session| {
            let monitor = session.bfd_path().and_then(|path| self.monitors.report(&path).cloned());
            Source::new(&session.peer, session.driver.as_ref().map(|d| d.status().clone()), monitor)
        };
        self.sessions.values().map(source).collect()
    }

    /// BFD stays up until the routers have had BGP's last words.
    pub(super) async fn stop(self, departure: Departure) {
        let farewell = match departure {
            Departure::Restart => Farewell::Restart,
            Departure::Leave => Farewell::Shutdown,
        };
        let stop = async |(peer, session): (String, Session)| {
            let Some(driver) = session.driver else { return };
            if let Some(failure @ Failure::NotExtended) = driver.stop(farewell).await {
                warn!(peer, "{failure}");
            }
        };
        join_all(self.sessions.into_iter().map(stop)).await;
        self.monitors.stop(departure).await;
    }
}

impl Session {
    /// Puts a spec in force and returns its password, unless that is lacking.
    fn admit(&mut self, peer: &Peer, secrets: &Secrets) -> Option<Option<bgp::Password>> {
        let password = secrets.password(peer);
        let problem = password.as_ref().err().filter(|problem| problem.flaw != Flaw::Unread);
        if let Some(problem) = problem.filter(|_| problem != self.no_password.as_ref()) {
            warn!("BGPPeer {}: {problem}", peer.name);
        }
        self.no_password = problem.cloned();
        if password.is_ok() || self.driver.is_none() {
            let is_moved = (&peer.endpoint, peer.port) != (&self.peer.endpoint, self.peer.port);
            self.inherited.take_if(|_| is_moved || peer.timers.is_some());
            self.peer = peer.clone();
        }
        password.ok()
    }

    fn refresh(&mut self) {
        let Some(driver) = &self.driver else { return };
        let was_established = self.is_established();
        let old = std::mem::replace(&mut self.status, driver.status().borrow().clone());
        let (peer, new) = (&self.peer.name, &self.status);
        let fell = was_established && !self.is_established();
        if let Some(failure) = &new.last_failure
            && (fell || new.last_failure != old.last_failure)
        {
            warn!(peer, "the BGP session is down: {failure}");
        }
        if self.is_established() && !was_established {
            info!(peer, graceful_restart = new.graceful_restart, "the BGP session is established");
            self.shortcomings().for_each(|shortcoming| warn!(peer, "{shortcoming}"));
        }
    }

    fn is_established(&self) -> bool {
        self.status.state == State::Established && !self.status.provisional
    }

    /// The hold time that stands in for a refused default.
    fn proposed_hold_time(&self) -> Option<u16> {
        let proposed = self.status.proposed_hold_time.max(self.inherited.unwrap_or_default());
        (self.peer.timers.is_none() && proposed > DEFAULT_HOLD_TIME).then_some(proposed)
    }

    fn bfd_path(&self) -> Option<bfd::Path> {
        self.peer.bfd.and(self.status.path.as_ref()).map(|path| bfd_path(&self.peer, path))
    }

    fn missing_families(&self) -> impl Iterator<Item = lodestone_crds::Family> {
        let families = lodestone_crds::Family::ALL.into_iter().zip(Family::ALL);
        let missing = families.filter(|(asked, sent)| {
            self.is_established()
                && self.peer.carries(*asked)
                && !self.status.families.contains(sent)
        });
        missing.map(|(asked, _)| asked)
    }

    /// What the peer asks for, but an established session does not have.
    fn shortcomings(&self) -> impl Iterator<Item = String> {
        let missing = self.missing_families().map(|family| {
            format!(
                "{family} routes are not sent: the router does not offer that family, or this \
                     node has no {family} address on the interface to be their next hop"
            )
        });
        let abrupt = self.peer.graceful_restart.is_some() && !self.status.graceful_restart;
        let abrupt = abrupt.then(|| "the router does not offer graceful restart".to_owned());
        let longer = self.proposed_hold_time().and(self.status.hold_time).map(|agreed| {
            format!(
                "the router refused a hold time of {DEFAULT_HOLD_TIME} s, so it is {agreed} s: set \
                 holdTime to the shortest that the router takes"
            )
        });
        let lasting = self.peer.graceful_restart.filter(|_| self.status.held_off).map(|time| {
            format!(
                "the router takes no new connection at once, so it keeps a crashed node's routes \
                 for {} s: shorten its idle hold time, or gracefulRestartTime",
                time.as_secs()
            )
        });
        missing.chain(abrupt).chain(longer).chain(lasting).filter(|_| self.is_established())
    }

    fn report(&self, bfd: Option<bfd::Report>) -> SessionReport {
        let fault = self.no_password.as_ref().map(ToString::to_string);
        let failure = self.status.last_failure.as_ref().map(ToString::to_string);
        SessionReport {
            peer: self.peer.name.clone(),
            state: match self.is_established() {
                true => SessionState::Established,
                false => SessionState::Connect,
            },
            last_error: failure.or_else(|| fault.clone().filter(|_| self.driver.is_none())),
            fault,
            bfd: bfd.as_ref().map(|bfd| match bfd.status.state {
                bfd::State::AdminDown => BfdState::AdminDown,
                bfd::State::Down => BfdState::Down,
                bfd::State::Init => BfdState::Init,
                bfd::State::Up => BfdState::Up,
            }),
            missing_families: self.missing_families().collect(),
            proposed_hold_time: self.proposed_hold_time(),
            warnings: self
                .shortcomings()
                .chain(bfd.and_then(|bfd| monitors::warning(&bfd, self.is_established())))
                .collect(),
        }
    }
}

fn spawn_runtime(name: &str) -> io::Result<Handle> {
    let runtime = Builder::new_current_thread().enable_all().build()?;
    let handle = runtime.handle().clone();
    thread::Builder::new().name(name.into()).spawn(move || runtime.block_on(pending::<()>()))?;
    Ok(handle)
}
