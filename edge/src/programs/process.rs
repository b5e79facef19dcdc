//! Keeps one daemon running.

use std::path::PathBuf;
use std::process::Stdio;
use std::time::Duration;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use tokio::process::{Child, Command};
use tokio::sync::{oneshot, watch};
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};
use tracing::{error, info};

use super::{Failure, Program};

/// How to run a program.
#[derive(Clone, Debug)]
pub(super) struct Launcher {
    pub(super) program: Program,
    /// The user's executable and first arguments, if any.
    pub(super) command: Vec<String>,
    pub(super) directory: PathBuf,
    /// The user and group to run it as, if not the agent's.
    pub(super) account: Option<u32>,
}

impl Launcher {
    pub(super) fn command(&self) -> Command {
        let mut words = self.command.iter().map(String::as_str);
        let executable = words.next().unwrap_or(self.program.executable());
        let mut command = Command::new(self.account.map_or(executable, |_| "setpriv"));
        if let Some(id) = self.account {
            command.args([format!("--reuid={id}"), format!("--regid={id}")]).args([
                "--clear-groups",
                "--no-new-privs",
                "--inh-caps=+net_bind_service",
                "--ambient-caps=+net_bind_service",
                executable,
            ]);
        }
        // In a group of its own, a terminal's Ctrl-C cannot upset the order of stopping.
        command.args(words).stdin(Stdio::null()).process_group(0).kill_on_drop(true);
        command
    }

    pub(super) fn missing(&self, error: std::io::Error) -> Failure {
        Failure::Missing { program: self.program.name(), error }
    }

    fn spawn(&self) -> Result<Child, Failure> {
        let arguments = self.program.prepare(&self.directory)?;
        self.command().args(arguments).spawn().map_err(|error| self.missing(error))
    }
}

/// A daemon that is started again, from its last good file, whenever it ends.
pub(super) struct Process {
    pid: watch::Receiver<Option<Pid>>,
    stop: oneshot::Sender<()>,
    task: JoinHandle<()>,
}

impl Process {
    pub(super) fn start(launcher: Launcher) -> Self {
        let (publish, pid) = watch::channel(None);
        let (stop, stopped) = oneshot::channel();
        Self { pid, stop, task: tokio::spawn(supervise(launcher, publish, stopped)) }
    }

    /// Its ID, `None` while it is not running. The channel closes once it is stopped.
    pub(super) fn pid(&self) -> watch::Receiver<Option<Pid>> {
        self.pid.clone()
    }

    pub(super) fn signal(&self, signal: Signal) {
        send(*self.pid.borrow(), signal);
    }

    pub(super) async fn stop(self) {
        drop(self.stop);
        self.task.await.ok();
    }
}

async fn supervise(
    launcher: Launcher,
    publish: watch::Sender<Option<Pid>>,
    mut stopped: oneshot::Receiver<()>,
) {
    let program = launcher.program.name();
    loop {
        match launcher.spawn() {
            Ok(mut child) => {
                let pid = child.id().map(|id| Pid::from_raw(id.cast_signed()));
                info!(program, pid = child.id(), "started");
                publish.send_replace(pid);
                tokio::select! {
                    status = child.wait() => match status {
                        Ok(status) => error!(program, "ended with {status}; starting it again"),
                        Err(error) => error!(program, "lost: {error}; starting it again"),
                    },
                    _ = &mut stopped => {
                        send(pid, Signal::SIGTERM);
                        // Dropping the child kills one that is still there.
                        timeout(STOP_TIME, child.wait()).await.ok();
                        return;
                    }
                }
                publish.send_replace(None);
            }
            Err(failure) => error!(program, "{failure}"),
        }
        tokio::select! {
            () = sleep(RESTART_PAUSE) => {}
            _ = &mut stopped => return,
        }
    }
}

/// A daemon that has just ended needs no signal: its successor reads the files afresh.
fn send(pid: Option<Pid>, signal: Signal) {
    if let Some(pid) = pid {
        kill(pid, signal).ok();
    }
}

/// Also lets the children of a killed daemon clean up: keepalived's takes a second.
const RESTART_PAUSE: Duration = Duration::from_secs(2);
const STOP_TIME: Duration = Duration::from_secs(10);
