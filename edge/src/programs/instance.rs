//! One program on this host, with its last good file.

use std::ffi::OsStr;
use std::fs;
use std::process::Output;

use prometheus_client::metrics::gauge::Gauge;
use tokio::time::timeout;
use tracing::error;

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
        let instance = Self {
            current: fs::read_to_string(program.file(&directory)).ok(),
            process: None,
            health: matches!(program, Program::Haproxy | Program::Envoy)
                .then(|| Health::new(program, &directory, proxy_up.clone()))
                .transpose()?,
            launcher: Launcher { program, command, directory },
        };
        instance.output([if program == Program::Envoy { "--version" } else { "-v" }]).await?;
        Ok(instance)
    }

    /// Starts from the file of an earlier run, if there is one, so as not to need the API server.
    pub(crate) async fn resume(&mut self) -> Result<(), Failure> {
        match (&self.current, self.launcher.program) {
            (None, _) => Ok(()),
            (Some(_), Program::Nftables) => self.load().await,
            (Some(_), _) => {
                self.start();
                Ok(())
            }
        }
    }

    pub(crate) fn runs(&self, text: &str) -> bool {
        self.current.as_deref() == Some(text)
    }

    /// Asks the program's own checker.
    pub(crate) async fn check(&self, text: &str) -> Result<(), Failure> {
        let Launcher { program, directory, .. } = &self.launcher;
        let file = program.file(directory);
        // Envoy goes by the extension.
        let candidate =
            file.with_extension("new").with_added_extension(file.extension().unwrap_or_default());
        fs::write(&candidate, text).map_err(Failure::file(&candidate))?;
        let arguments = program.check_arguments().iter().map(OsStr::new);
        self.run(arguments.chain([candidate.as_os_str()])).await
    }

    /// Swaps in a checked configuration and has it loaded. On failure the last good one is put back.
    pub(crate) async fn install(&mut self, text: String) -> Result<(), Failure> {
        let file = self.launcher.program.file(&self.launcher.directory);
        replace(&file, &text)?;
        let loaded = self.load().await;
        match (&loaded, &self.current) {
            (Ok(()), _) => self.current = Some(text),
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
            Program::Envoy => envoy::reload(directory).await,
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
