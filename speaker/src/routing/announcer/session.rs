//! One BGP session, and what is reported of it.

use lodestone_bfd as bfd;
use lodestone_bgp::{self as bgp, Failure, Family, State};
use lodestone_crds::Peer;
use lodestone_crds::reports::bgp::{BfdState, Rival, Session as SessionReport, SessionState};
use tracing::{info, warn};

use super::monitors;
use super::secrets::{Flaw, NoPassword, Secrets};
use super::settings::{DEFAULT_HOLD_TIME, Spec, bfd_path, bgp_settings};

pub(super) struct Session {
    /// The spec in force, which is an earlier one while the current one's password is lacking.
    pub(super) spec: Spec,
    no_password: Option<NoPassword>,
    /// The previous speaker's `proposed_hold_time`, until the peer's timers or router change.
    inherited: Option<u16>,
    /// None until there has been a password.
    pub(super) driver: Option<bgp::Peer>,
    /// As of the last refresh.
    pub(super) status: bgp::Status,
}

impl Session {
    pub(super) fn new(spec: &Spec, inherited: &[SessionReport]) -> Self {
        let report =
            inherited.iter().find(|it| it.peer == spec.peer.name && it.gateway == spec.gateway);
        Self {
            spec: spec.clone(),
            no_password: None,
            inherited: report.and_then(|report| report.proposed_hold_time),
            driver: None,
            status: bgp::Status::default(),
        }
    }

    /// Puts a spec in force and returns its settings, unless its password is lacking.
    pub(super) fn admit(
        &mut self,
        spec: &Spec,
        secrets: &Secrets,
        node: &str,
    ) -> Option<bgp::Settings> {
        let Spec { peer, router, .. } = spec;
        let password = secrets.password(peer);
        let problem = password.as_ref().err().filter(|problem| problem.flaw != Flaw::Unread);
        if let Some(problem) = problem.filter(|_| problem != self.no_password.as_ref()) {
            warn!("BGPPeer {}: {problem}", peer.name);
        }
        self.no_password = problem.cloned();
        if password.is_ok() || self.driver.is_none() {
            let is_moved = (router, peer.port) != (&self.spec.router, self.spec.peer.port);
            self.inherited.take_if(|_| is_moved || peer.timers.is_some());
            self.spec = spec.clone();
        }
        // A rival is remembered until the next edit, whichever spec is in force.
        self.spec.peer.edition.clone_from(&peer.edition);
        Some(bgp_settings(spec, password.ok()?, node, self.inherited))
    }

    /// The daemon that it is yielding to.
    pub(super) fn rival(&self) -> Option<Rival> {
        let Some(Failure::Rival(addresses)) = self.status.last_failure else { return None };
        let Peer { name, edition, .. } = &self.spec.peer;
        let (peer, edition) = (name.clone(), edition.clone());
        Some(Rival { peer, edition, local: addresses.local, router: addresses.remote })
    }

    pub(super) fn refresh(&mut self) {
        let Some(driver) = &self.driver else { return };
        let was_established = self.is_established();
        let old = std::mem::replace(&mut self.status, driver.status().borrow().clone());
        let (peer, gateway, new) =
            (&self.spec.peer.name, self.spec.gateway.as_deref(), &self.status);
        let fell = was_established && !self.is_established();
        if let Some(failure) = &new.last_failure
            && (fell || new.last_failure != old.last_failure)
        {
            warn!(peer, gateway, "the BGP session is down: {failure}");
        }
        if self.is_established() && !was_established {
            info!(
                peer,
                gateway,
                graceful_restart = new.graceful_restart,
                "the BGP session is established"
            );
            self.shortcomings().for_each(|shortcoming| warn!(peer, gateway, "{shortcoming}"));
        }
    }

    pub(super) fn is_established(&self) -> bool {
        self.status.state == State::Established && !self.status.provisional
    }

    /// The hold time that stands in for a refused default.
    fn proposed_hold_time(&self) -> Option<u16> {
        let proposed = self.status.proposed_hold_time.max(self.inherited.unwrap_or_default());
        (self.spec.peer.timers.is_none() && proposed > DEFAULT_HOLD_TIME).then_some(proposed)
    }

    pub(super) fn bfd_path(&self) -> Option<bfd::Path> {
        self.spec.peer.bfd.and(self.status.path.as_ref()).map(|path| bfd_path(&self.spec, path))
    }

    fn missing_families(&self) -> impl Iterator<Item = lodestone_crds::Family> {
        let families = lodestone_crds::Family::ALL.into_iter().zip(Family::ALL);
        let missing = families.filter(|(asked, sent)| {
            self.is_established()
                && self.spec.ends.carries(*asked)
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
        let abrupt = self.spec.peer.graceful_restart.is_some() && !self.status.graceful_restart;
        let abrupt = abrupt.then(|| "the router does not offer graceful restart".to_owned());
        let longer = self.proposed_hold_time().and(self.status.hold_time).map(|agreed| {
            format!(
                "the router refused a hold time of {DEFAULT_HOLD_TIME} s, so it is {agreed} s: set \
                 holdTime to the shortest that the router takes"
            )
        });
        let lasting = self.spec.peer.graceful_restart.filter(|_| self.status.held_off).map(|time| {
            format!(
                "the router takes no new connection at once, so it keeps a crashed node's routes \
                 for {} s: shorten its idle hold time, or gracefulRestartTime",
                time.as_secs()
            )
        });
        missing.chain(abrupt).chain(longer).chain(lasting).filter(|_| self.is_established())
    }

    pub(super) fn report(&self, bfd: Option<bfd::Report>) -> SessionReport {
        let fault = self.no_password.as_ref().map(ToString::to_string);
        let failure = self.status.last_failure.as_ref().map(ToString::to_string);
        SessionReport {
            peer: self.spec.peer.name.clone(),
            gateway: self.spec.gateway.clone(),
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
