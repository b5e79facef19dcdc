//! Brings this host's programs in step with a plan.

mod sift;

use std::collections::{BTreeMap, BTreeSet};

use nix::unistd::Pid;
use tracing::{error, info, warn};

use self::sift::{advance, salvage, split};
use crate::Error;
use crate::firewall::Firewall;
use crate::host::{self, Obstacles};
use crate::metrics::EdgeMetrics;
use crate::programs::{Failure, Instance};
use crate::refusal::Refusal;
use crate::service::Socket;
use crate::settings::{Mode, Settings};
use crate::snapshot::{Services, Snapshot};
use crate::templates::{Files, Templates};

/// The programs of this host, and what they serve.
pub(crate) struct Deployment<'a> {
    settings: &'a Settings,
    metrics: &'a EdgeMetrics,
    /// In the order of a reload: the proxy, if the mode has one, and then keepalived.
    instances: [Instance; 2],
    firewall: Firewall<'a>,
    served: Snapshot,
    /// The proxy, when it was last looked at.
    proxy_pid: Option<Pid>,
}

impl<'a> Deployment<'a> {
    /// Starts the programs from their last good files, if an earlier run left any. If the proxy can
    /// no longer load its file, it starts with the ports that it can still carry.
    pub(crate) async fn resume(
        settings: &'a Settings,
        metrics: &'a EdgeMetrics,
    ) -> Result<Self, Error> {
        let [first, second] = settings.mode.programs();
        let instances = [
            Instance::new(first, settings, &metrics.proxy_up).await?,
            Instance::new(second, settings, &metrics.proxy_up).await?,
        ];
        let firewall = Firewall::new(settings, host::owns_forwarding(settings)?);
        if firewall.limits_forwarding() {
            info!(
                "this host forwards only the Services' connections; to have it route as well, turn \
                 on net.ipv4.ip_forward before the agent starts"
            );
        }
        let mut this = Self {
            settings,
            metrics,
            instances,
            firewall,
            served: Snapshot::load(settings),
            proxy_pid: None,
        };
        let open =
            this.open_ports(&this.served, &this.instances[0].last_good().unwrap_or_default());
        this.firewall.set(&this.served, open);
        host::forward(settings)?;

        let has_proxy = settings.mode != Mode::Keepalived;
        let taken: BTreeSet<_> =
            this.served.sockets().filter(|&socket| has_proxy && host::is_in_use(socket)).collect();
        this.instances[0].inspect_certificates().await;
        let is_sound = taken.is_empty() && this.last_good_passes().await;
        for instance in &mut this.instances[usize::from(!is_sound)..] {
            instance.resume().await.unwrap_or_else(|failure| error!("{failure}"));
        }
        if !is_sound {
            for service in this.served.services.values_mut() {
                service.listeners.retain(|listener| !taken.contains(&listener.socket()));
            }
            this.reapply().await;
        }
        Ok(this)
    }

    pub(crate) fn served(&self) -> &Snapshot {
        &self.served
    }

    pub(crate) fn is_up(&self) -> bool {
        self.settings.mode == Mode::Keepalived || self.metrics.proxy_up.get() == 1
    }

    /// Restores the firewall, and helps a proxy that has ended and cannot load its file again. Returns
    /// whether what is served may have changed.
    pub(crate) async fn mend(&mut self) -> bool {
        self.firewall.keep();
        // Envoy comes back without a listener that it cannot load, and then looks healthy.
        let pid = self.instances[0].pid();
        if std::mem::replace(&mut self.proxy_pid, pid) == pid && self.is_up() {
            return false;
        }
        self.instances[0].inspect_certificates().await;
        let Some(text) = self.instances[0].last_good() else { return false };
        let is_sound = self.instances[0].runs(&text) && self.last_good_passes().await;
        !is_sound && self.reapply().await
    }

    /// Serves as much of `wanted` as this host can, and adds the rest to `refused`. Only programs
    /// whose files change are reloaded, unless `force` is set.
    pub(crate) async fn apply(
        &mut self,
        wanted: &Snapshot,
        fallbacks: &Services,
        force: bool,
        refused: &mut BTreeMap<String, Refusal>,
    ) -> Result<(), Failure> {
        let obstacles = Obstacles::new(self.settings.mode, &self.served);
        let (mut base, goal) = split(wanted, fallbacks, |it| obstacles.find(it), refused);
        let certificates = self.instances[0].read_certificates();
        self.instances[0].inspect_certificates().await;
        let (files, rejected) = self.choose(&mut base, &goal, force).await.inspect_err(|_| {
            self.metrics.check_failures.inc();
        })?;
        for (service, failure) in rejected {
            warn!(service, "{failure}");
            self.metrics.check_failures.inc();
            refused.insert(service, Refusal::Rejected);
        }

        let open = self.open_ports(&base, &files[0].1);
        self.firewall.widen(&base, &open);
        for (instance, (program, text)) in self.instances.iter_mut().zip(files) {
            if force || !instance.runs(&text) {
                let installed = instance.install(text).await;
                self.metrics.count_reload(program, installed.is_ok());
                installed?;
                info!(program = program.name(), services = base.services.len(), "loaded");
            }
            // Noted once the proxy listens, so that its ports are never taken for a stranger's.
            if self.served != base {
                self.served = base.clone();
                base.save(self.settings)?;
            }
        }
        self.instances[0].refresh_spares(&certificates);
        self.firewall.set(&base, open);
        Ok(())
    }

    /// Gives up the addresses, then stops the proxy.
    pub(crate) async fn stop(mut self) {
        for instance in self.instances.iter_mut().rev() {
            instance.stop().await;
        }
        if self.firewall.limits_forwarding() && host::stop_forwarding(self.settings) {
            self.firewall.allow_forwarding();
        }
        self.firewall.set(&Snapshot::default(), BTreeSet::new());
    }

    /// Serves what it can of what was served, which needs no API server. Returns whether it could.
    async fn reapply(&mut self) -> bool {
        let served = self.served.clone();
        let result = self.apply(&served, &served.services, false, &mut BTreeMap::new()).await;
        result.inspect_err(|failure| error!("{failure}")).is_ok()
    }

    /// Takes `base` as near to `goal` as the checkers allow. Returns its files, and the Services
    /// that fall short.
    async fn choose(
        &self,
        base: &mut Snapshot,
        goal: &Services,
        force: bool,
    ) -> Result<(Files, Vec<(String, Failure)>), Failure> {
        let templates = Templates::load(self.settings)?;
        let check = async |snapshot: &Snapshot, afresh: bool| {
            self.check(&templates, snapshot, force || afresh).await
        };
        let failure = match advance(base, goal, check).await {
            Err(failure @ (Failure::Refused { .. } | Failure::Template(_))) => failure,
            result => return result,
        };
        // If the same Services pass in the old file and fail in a new one, the template is to blame.
        let unchanged = base.with(self.served.services.clone());
        if self.last_good_passes().await && check(&unchanged, true).await.is_err() {
            return Err(failure);
        }
        salvage(base, check).await?;
        advance(base, goal, check).await
    }

    async fn check(
        &self,
        templates: &Templates<'_>,
        snapshot: &Snapshot,
        force: bool,
    ) -> Result<Files, Failure> {
        let mut files = templates.render(snapshot)?;
        for (instance, (_, text)) in self.instances.iter().zip(&mut files) {
            *text = instance.with_spares(text);
            if force || !instance.runs(text) {
                instance.check(text).await?;
            }
        }
        Ok(files)
    }

    /// False only if the proxy's checker now refuses its last good file.
    async fn last_good_passes(&self) -> bool {
        let proxy = &self.instances[0];
        match proxy.last_good().filter(|_| self.settings.mode != Mode::Keepalived) {
            Some(text) => !matches!(proxy.check(&text).await, Err(Failure::Refused { .. })),
            None => true,
        }
    }

    /// The ports of the proxy whose file is `text`. IPVS takes its packets ahead of the firewall.
    fn open_ports(&self, snapshot: &Snapshot, text: &str) -> BTreeSet<Socket> {
        let mode = self.settings.mode;
        let proxied = snapshot.sockets().filter(|_| mode != Mode::Keepalived);
        proxied.chain(mode.programs()[0].listeners(text)).collect()
    }
}
