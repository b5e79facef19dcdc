//! One program on this host, with its last good file.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::fs;
use std::path::Path;
use std::process::Output;

use nix::unistd::Pid;
use prometheus_client::metrics::gauge::Gauge;
use tokio::time::timeout;
use tracing::{error, warn};

use super::certificates::{self, Contents, Spares};
use super::health::Health;
use super::process::{Launcher, Process};
use super::{Failure, Program, TIMEOUT, envoy, haproxy, keepalived, poll, replace};
use crate::settings::Settings;

pub(crate) struct Instance {
    launcher: Launcher,
    /// The last good configuration.
    current: Option<String>,
    process: Option<Process>,
    /// `None` unless it is a proxy.
    health: Option<Health>,
    spares: Spares,
    /// The certificates in whose place their spares are used.
    unusable: BTreeSet<String>,
}

impl Instance {
    /// Makes sure that the program is installed. A proxy reports its health in `proxy_up`.
    pub(crate) async fn new(
        program: Program,
        settings: &Settings,
        proxy_up: &Gauge,
    ) -> Result<Self, Failure> {
        let directory = settings.directory();
        let command = settings.overrides(program).command.clone();
        let mut instance = Self {
            current: fs::read_to_string(program.file(&directory)).ok(),
            process: None,
            health: matches!(program, Program::Haproxy | Program::Envoy)
                .then(|| Health::new(program, &directory, proxy_up.clone()))
                .transpose()?,
            spares: Spares::new(&directory),
            unusable: BTreeSet::new(),
            launcher: Launcher { program, command, directory, account: None },
        };
        instance.output([if program == Program::Envoy { "--version" } else { "-v" }]).await?;
        if program == Program::Envoy {
            if let Err(failure) = instance.confine().await {
                let account = envoy::ACCOUNT;
                warn!(
                    "Envoy keeps the agent's privileges, because it fails under `setpriv` as user \
                     {account}; let that user have what it needs, and restart the agent: {failure}"
                );
                instance.launcher.account = None;
                envoy::Workspace::create(&instance.launcher.directory, None)?;
            }
            envoy::serve_endpoints(&instance.launcher.directory)?;
        }
        Ok(instance)
    }

    /// Takes root from Envoy, unless it then cannot run, or cannot serve what it has been serving.
    async fn confine(&mut self) -> Result<(), Failure> {
        self.launcher.account = Some(envoy::ACCOUNT);
        envoy::Workspace::create(&self.launcher.directory, self.launcher.account)?;
        self.run(["--version"]).await?;
        self.inspect_certificates().await;
        let Some(text) = self.last_good() else { return Ok(()) };
        if let Some(field) = envoy::privileged_field(&text) {
            return Err(Failure::refused(
                Program::Envoy,
                format!("{field} may need CAP_NET_ADMIN"),
            ));
        }
        let Err(failure) = self.check(&text).await else { return Ok(()) };
        let account = self.launcher.account.take();
        let needs_root = self.check(&text).await.is_ok();
        self.launcher.account = account;
        if needs_root { Err(failure) } else { Ok(()) }
    }

    /// Finds the certificates of the last good configuration that are gone or have become invalid.
    pub(crate) async fn inspect_certificates(&mut self) {
        let Some(text) = &self.current else { return };
        let passes = async |set: &_| self.check(&self.spares.substitute(text, set)).await.is_ok();
        let mut unusable = self.spares.outdated(text);
        let missing = unusable.iter().filter(|path| !Path::new(path).exists()).cloned().collect();
        if unusable == missing || passes(&missing).await {
            unusable = missing;
        } else {
            for renewed in &unusable - &missing {
                unusable.remove(&renewed);
                if !passes(&unusable).await {
                    unusable.insert(renewed);
                }
            }
        }
        for path in unusable.difference(&self.unusable) {
            warn!(path, "a certificate in use is missing or invalid; its last good copy serves");
        }
        self.unusable = unusable;
    }

    /// A configuration with spares in the place of the unusable certificates.
    pub(crate) fn with_spares(&self, text: &str) -> String {
        self.spares.substitute(text, &self.unusable)
    }

    /// The certificates of the last good configuration, as they are now.
    pub(crate) fn read_certificates(&self) -> Contents {
        certificates::read(self.current.as_deref().unwrap_or_default())
    }

    /// Copies the certificates that are in use. `checked` is from before they were checked.
    pub(crate) fn refresh_spares(&self, checked: &Contents) {
        let text = self.current.as_deref().unwrap_or_default();
        self.spares.refresh(text, checked).unwrap_or_else(|failure| error!("{failure}"));
    }

    /// The last good configuration, [with spares](Self::with_spares).
    pub(crate) fn last_good(&self) -> Option<String> {
        self.current.as_deref().map(|text| self.with_spares(text))
    }

    /// Whether it is this very text that the program has been started with or has loaded.
    pub(crate) fn runs(&self, text: &str) -> bool {
        let is_started = self.process.is_some() || self.launcher.program == Program::Nftables;
        is_started && self.current.as_deref() == Some(text)
    }

    /// Starts from the file of an earlier run, if there is one, so as not to need the API server.
    pub(crate) async fn resume(&mut self) -> Result<(), Failure> {
        match (self.last_good(), self.launcher.program) {
            (None, _) => Ok(()),
            (Some(_), Program::Nftables) => self.load().await,
            (Some(text), _) if self.current.as_ref() != Some(&text) => self.install(text).await,
            (Some(_), _) => {
                self.start();
                Ok(())
            }
        }
    }

    /// Asks the program's own checker.
    pub(crate) async fn check(&self, text: &str) -> Result<(), Failure> {
        let Launcher { program, directory, .. } = &self.launcher;
        let candidate = if *program == Program::Envoy {
            envoy::candidate(directory, text)?
        } else {
            let file = program.file(directory).with_added_extension("new");
            fs::write(&file, text).map_err(Failure::file(&file)).map(|()| file)?
        };
        let arguments = program.check_arguments().iter().map(OsStr::new);
        self.run(arguments.chain([candidate.as_os_str()])).await
    }

    /// Swaps in a checked configuration and has it loaded. On failure the last good one is put back.
    pub(crate) async fn install(&mut self, text: String) -> Result<(), Failure> {
        let file = self.launcher.program.file(&self.launcher.directory);
        replace(&file, &text)?;
        let loaded = self.load().await;
        match (&loaded, &self.current) {
            (Ok(()), old) => {
                self.spares.prune(old.as_deref().unwrap_or_default(), &text);
                self.current = Some(text);
            }
            (Err(_), Some(last_good)) => {
                replace(&file, last_good)?;
                // HAProxy and nftables take all of a configuration or none of it.
                if matches!(self.launcher.program, Program::Envoy | Program::Keepalived)
                    && let Err(failure) = self.load().await
                {
                    error!("cannot go back to the last good configuration: {failure}");
                }
            }
            (Err(_), None) => {
                self.stop().await;
                fs::remove_file(&file).map_err(Failure::file(&file))?;
            }
        }
        loaded
    }

    pub(crate) fn pid(&self) -> Option<Pid> {
        *self.process.as_ref()?.pid().borrow()
    }

    pub(crate) async fn stop(&mut self) {
        if let Some(process) = self.process.take() {
            process.stop().await;
        }
    }

    fn start(&mut self) {
        let process = Process::start(self.launcher.clone());
        if let Some(health) = &self.health {
            tokio::spawn(health.clone().follow(process.pid()));
        }
        self.process = Some(process);
    }

    /// Makes the program use the file that is in place.
    async fn load(&mut self) -> Result<(), Failure> {
        let Launcher { program, directory, .. } = &self.launcher.clone();
        if *program == Program::Nftables {
            return self.run([OsStr::new("-f"), program.file(directory).as_os_str()]).await;
        }
        let fresh = self.process.is_none();
        if fresh {
            self.start();
        }
        let Some(process) = &self.process else { return Ok(()) };
        let pid = process.pid();
        let running = || pid.borrow().is_some();
        poll(*program, || async { (running() && program.answers(directory).await).then_some(()) })
            .await?;
        if fresh {
            return Ok(());
        }
        self.health.iter().for_each(|health| health.set_reloading(true));
        let reloaded = match program {
            Program::Haproxy => haproxy::reload(directory, process).await,
            Program::Envoy => envoy::reload(directory, process).await,
            _ => keepalived::reload(directory, process).await,
        };
        self.health.iter().for_each(|health| health.set_reloading(false));
        reloaded
    }

    async fn run(&self, arguments: impl IntoIterator<Item: AsRef<OsStr>>) -> Result<(), Failure> {
        let Output { status, stdout, stderr } = self.output(arguments).await?;
        if status.success() {
            return Ok(());
        }
        let said = String::from_utf8_lossy(&[stderr, stdout].concat()).into_owned();
        let said = &said[..said.floor_char_boundary(LONGEST_COMPLAINT)];
        Err(Failure::refused(self.launcher.program, format!("{} ({status})", said.trim())))
    }

    async fn output(
        &self,
        arguments: impl IntoIterator<Item: AsRef<OsStr>>,
    ) -> Result<Output, Failure> {
        timeout(TIMEOUT, self.launcher.command().args(arguments).output())
            .await
            .map_err(|_| Failure::Silent(self.launcher.program.name()))?
            .map_err(|error| self.launcher.missing(error))
    }
}

const LONGEST_COMPLAINT: usize = 4096;
