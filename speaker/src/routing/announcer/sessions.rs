//! This node's BGP sessions, and the BFD sessions that watch them.

use std::collections::BTreeMap;
use std::future::pending;
use std::sync::Arc;
use std::time::Duration;
use std::{io, thread};

use futures::future::join_all;
use lodestone_bfd as bfd;
use lodestone_bgp::{self as bgp, Addresses, Failure, Farewell, Restart, RouteChange};
use lodestone_crds::Peer;
use lodestone_crds::reports::bgp::{NodeReport, Rival, Session as SessionReport};
use tokio::runtime::{Builder, Handle};
use tokio::sync::Notify;
use tokio::task::JoinSet;
use tracing::{info, warn};

use super::metrics::Source;
use super::monitors::Monitors;
use super::secrets::Secrets;
use super::session::Session;
use super::statuses::Reach;
use super::targets::{SessionId, Targets};
use crate::announcer::Departure;
use crate::cluster::NodeName;
use crate::routing::table::Table;

pub(super) struct Sessions {
    node: NodeName,
    runtime: Handle,
    changed: Arc<Notify>,
    sessions: BTreeMap<SessionId, Session>,
    /// By peer, why this node has no session with it.
    faults: BTreeMap<String, String>,
    /// The sessions of removed peers, until their routers have heard of it.
    departing: JoinSet<Option<Failure>>,
    monitors: Monitors,
    /// The previous speaker's reports, until the sessions have begun.
    inherited: Vec<SessionReport>,
    rivals: Vec<Rival>,
    /// See [`HandOver::is_lacking`](crate::routing::HandOver::is_lacking). It takes effect with
    /// [`configure`](Self::configure), at each session's next connection.
    pub(super) lacks_hand_over: bool,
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
            faults: BTreeMap::new(),
            inherited: Vec::new(),
            rivals: Vec::new(),
            lacks_hand_over: false,
        })
    }

    /// Takes what the previous speaker learnt. A router that refused the hold time once more might
    /// drop the routes that it has kept.
    pub(super) fn inherit(&mut self, reports: Vec<SessionReport>, rivals: Vec<Rival>) {
        (self.inherited, self.rivals) = (reports, rivals);
    }

    /// Forgets the rivals of the peers that have been edited or deleted.
    pub(super) fn forget_rivals(&mut self, peers: &[Peer]) {
        let is_outdated = |rival: &mut Rival| {
            !peers.iter().any(|peer| peer.name == rival.peer && peer.edition == rival.edition)
        };
        for Rival { peer, .. } in self.rivals.extract_if(.., is_outdated) {
            // A session yields for good, so it has to begin afresh.
            self.sessions.retain(|id, it| id.peer != peer || it.status.state > bgp::State::Connect);
        }
    }

    /// Starts, changes and ends sessions. One whose settings are the same is not disturbed.
    pub(super) fn configure(&mut self, targets: Targets, secrets: &Secrets, table: &Table) {
        for (peer, fault) in targets.faults.iter().filter(|it| self.faults.get(it.0) != Some(it.1))
        {
            warn!("BGPPeer {peer}: {fault}");
        }
        self.faults = targets.faults;
        let inherited = std::mem::take(&mut self.inherited);
        for (id, session) in
            self.sessions.extract_if(.., |id, _| !targets.sessions.contains_key(id))
        {
            info!(peer = id.peer, "closing a BGP session that no longer applies");
            if let Some(driver) = session.driver {
                self.departing.spawn(driver.stop(Farewell::Deconfigured));
            }
        }
        for (id, spec) in &targets.sessions {
            let session = self.sessions.entry(id.clone());
            let session = session.or_insert_with(|| Session::new(spec, &inherited));
            let Some(mut settings) = session.admit(spec, secrets, &self.node) else { continue };
            if let (Restart::Planned(time), true) = (settings.restart, self.lacks_hand_over) {
                settings.restart = Restart::Deferred(time);
            }
            if let Some(driver) = &session.driver {
                driver.configure(settings);
            } else {
                let rivals = self.rivals.iter().filter(|rival| rival.peer == id.peer);
                let rivals = Vec::from_iter(rivals.map(addresses));
                let driver =
                    bgp::Peer::spawn(&self.runtime, settings, &rivals, self.changed.clone());
                driver.apply(table.routes(&id.peer));
                driver.mark_synced();
                session.driver = Some(driver);
            }
        }
    }

    pub(super) fn renew_offers(&self) {
        self.sessions.values().flat_map(|it| &it.driver).for_each(bgp::Peer::renew_offer);
    }

    pub(super) fn apply(&self, peer: &str, changes: &[RouteChange]) {
        let sessions = self.sessions.iter().filter(|(id, _)| id.peer == peer);
        for driver in sessions.filter_map(|(_, session)| session.driver.as_ref()) {
            driver.apply(changes.to_vec());
        }
    }

    /// Asks the routers to send the traffic elsewhere, and gives them a moment to (RFC 8326).
    pub(super) async fn drain(&self, table: &Table) {
        let mut has_routes = false;
        for (id, session) in self.sessions.iter().filter(|it| it.1.is_established()) {
            let mut routes = table.routes(&id.peer);
            for attributes in routes.iter_mut().filter_map(|(_, attributes)| attributes.as_mut()) {
                Arc::make_mut(attributes).is_draining = true;
            }
            has_routes |= !routes.is_empty();
            if let Some(driver) = &session.driver {
                driver.apply(routes);
            }
        }
        if has_routes {
            tokio::time::sleep(DRAINING_TIME).await;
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
        self.sessions.values_mut().for_each(Session::refresh);
        let mut watched = BTreeMap::new();
        for session in self.sessions.values() {
            if let Some(rival) = session.rival().filter(|rival| !self.rivals.contains(rival)) {
                self.rivals.push(rival);
            }
            let (Some(path), Some(driver)) = (session.bfd_path(), &session.driver) else {
                continue;
            };
            if failed.contains(&path) {
                driver.handle_path_down();
            }
            watched.entry(path).or_insert(&session.spec.peer);
        }
        for rival in self.sessions.values().filter_map(Session::rival) {
            let is_theirs =
                |path: &bfd::Path| (path.local, path.remote) == (rival.local, rival.router);
            self.monitors.abandon(|path| is_theirs(path) && !watched.contains_key(path));
        }
        watched.iter().for_each(|(path, peer)| self.monitors.watch(path, peer));
        // A router that saw BFD end first might close the session before it read the withdrawals.
        if self.departing.is_empty() {
            self.monitors.retain(|path| watched.contains_key(path));
        }
    }

    pub(super) fn rivals(&self) -> &[Rival] {
        &self.rivals
    }

    pub(super) fn all_established(&self) -> bool {
        self.sessions.values().all(Session::is_established)
    }

    /// The peer of each session that is not another daemon's, and whether it has been sent all routes.
    pub(super) fn progress(&self) -> Vec<(&str, bool)> {
        let ours = self.sessions.iter().filter(|(_, session)| session.rival().is_none());
        ours.map(|(id, session)| (&*id.peer, session.status.routes_sent)).collect()
    }

    pub(super) fn reach(&self) -> Reach {
        let mut reach = Reach::new();
        for (id, session) in self.sessions.iter().filter(|it| it.1.is_established()) {
            reach.entry(id.peer.clone()).or_default().extend(&session.status.families);
        }
        reach
    }

    pub(super) fn report(&self) -> Option<NodeReport> {
        let report = |session: &Session| {
            let monitor = session.bfd_path().and_then(|path| self.monitors.report(&path));
            session.report(monitor.map(|report| report.borrow().clone()))
        };
        let lacking = self.faults.iter().map(|(peer, fault)| SessionReport {
            peer: peer.clone(),
            last_error: Some(fault.clone()),
            fault: Some(fault.clone()),
            ..SessionReport::default()
        });
        NodeReport::of(self.sessions.values().map(report).chain(lacking).collect())
    }

    pub(super) fn sources(&self) -> Vec<Source> {
        let source = |session: &Session| {
            let monitor = session.bfd_path().and_then(|path| self.monitors.report(&path).cloned());
            let status = session.driver.as_ref().map(|driver| driver.status().clone());
            Source::new(&session.spec, status, monitor)
        };
        self.sessions.values().map(source).collect()
    }

    /// BFD stays up until the routers have had BGP's last words.
    pub(super) async fn stop(self, departure: Departure) {
        let farewell = match departure {
            Departure::Restart => Farewell::Restart,
            Departure::Leave => Farewell::Shutdown,
        };
        let stop = async |(SessionId { peer, .. }, session): (SessionId, Session)| {
            let Some(driver) = session.driver else { return };
            if let Some(failure @ Failure::NotExtended) = driver.stop(farewell).await {
                warn!(peer, "{failure}");
            }
        };
        join_all(self.sessions.into_iter().map(stop)).await;
        self.monitors.stop(departure).await;
    }
}

fn addresses(rival: &Rival) -> Addresses {
    Addresses { local: rival.local, remote: rival.router }
}

fn spawn_runtime(name: &str) -> io::Result<Handle> {
    let runtime = Builder::new_current_thread().enable_all().build()?;
    let handle = runtime.handle().clone();
    thread::Builder::new().name(name.into()).spawn(move || runtime.block_on(pending::<()>()))?;
    Ok(handle)
}

/// Time for the mark to pass through a few routers, and well within a Pod's grace period.
const DRAINING_TIME: Duration = Duration::from_secs(2);
