//! Running commands, daemons and closures on the lab's hosts.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::Write;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::thread::{self, JoinHandle};
use std::{env, panic};

use anyhow::{Context, Result, ensure};
use nix::sched::{CloneFlags, setns};

use crate::{Lab, Process, eventually};

/// What a finished command left.
#[derive(Debug)]
pub struct Output {
    /// The exit status, unless a signal ended it.
    pub code: Option<i32>,
    /// Its standard output.
    pub stdout: String,
    /// Its standard error.
    pub stderr: String,
    command: String,
}

impl Output {
    /// Runs a command to its end, with `input` as its standard input.
    pub fn of(command: &mut Command, input: &str) -> Self {
        let words = [command.get_program()].into_iter().chain(command.get_args());
        let text = words.map(OsStr::to_string_lossy).collect::<Vec<_>>().join(" ");
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child =
            command.spawn().unwrap_or_else(|error| panic!("cannot run {text}: {error}"));
        let mut stdin = child.stdin.take().expect("piped");
        let output = thread::scope(|scope| {
            scope.spawn(move || stdin.write_all(input.as_bytes()));
            child.wait_with_output().expect("wait for a child")
        });
        Self {
            code: output.status.code(),
            stdout: String::from_utf8_lossy(&output.stdout).into_owned(),
            stderr: String::from_utf8_lossy(&output.stderr).into_owned(),
            command: text,
        }
    }

    /// The standard output of a command that succeeded.
    pub fn result(self) -> Result<String> {
        ensure!(
            self.code == Some(0),
            "`{}` failed ({:?}): {}{}",
            self.command,
            self.code,
            self.stdout,
            self.stderr
        );
        Ok(self.stdout)
    }

    /// [`Self::result`], or a panic.
    #[track_caller]
    pub fn unwrap(self) -> String {
        match self.result() {
            Ok(stdout) => stdout,
            Err(error) => panic!("{error}"),
        }
    }
}

impl Lab {
    /// A command in a host's network, with the lab's tools on `PATH` and the admin's `KUBECONFIG`.
    pub fn command(&self, host: &str, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new("nsenter");
        let path = env::var("PATH").unwrap_or_default();
        command
            .arg(format!("--net={}", self.namespace_path(host).display()))
            .arg(program)
            .env("PATH", format!("{}:{path}:/usr/sbin:/sbin", self.tools().display()))
            .env("KUBECONFIG", self.kubeconfig())
            .env("KUBECACHEDIR", self.folder().join("kubecache"));
        for proxy in ["http_proxy", "https_proxy", "HTTP_PROXY", "HTTPS_PROXY"] {
            command.env_remove(proxy);
        }
        command
    }

    /// Runs a shell script on a host and returns what it printed.
    #[track_caller]
    pub fn run(&self, host: &str, script: &str) -> String {
        self.try_run(host, script).unwrap()
    }

    /// Runs a shell script on a host, which may fail.
    pub fn try_run(&self, host: &str, script: &str) -> Output {
        Output::of(self.command(host, "bash").args(["-ec", script]), "")
    }

    /// Runs a closure on a host. Sockets that it opens stay there, wherever they are used later.
    pub fn on<T: Send>(&self, host: &str, work: impl FnOnce() -> T + Send) -> T {
        let work = self.entering(host, work);
        thread::scope(|scope| scope.spawn(work).join())
            .unwrap_or_else(|cause| panic::resume_unwind(cause))
    }

    /// Runs a closure on a host in the background.
    pub fn thread_on<T: Send + 'static>(
        &self,
        host: &str,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> JoinHandle<T> {
        thread::spawn(self.entering(host, work))
    }

    fn entering<T, F: FnOnce() -> T>(&self, host: &str, work: F) -> impl FnOnce() -> T + use<T, F> {
        let namespace = File::open(self.namespace_path(host))
            .unwrap_or_else(|error| panic!("host {host}: {error}"));
        move || {
            setns(namespace, CloneFlags::CLONE_NEWNET).expect("enter a host's network");
            work()
        }
    }

    /// Starts a program on a host, in a PID namespace and with a `/run` of its own. The program
    /// must stay in the foreground; to set variables, start it through `env`.
    pub fn spawn(&self, name: &str, host: &str, command: &[&str]) -> Daemon<'_> {
        let daemon = Daemon { lab: self, name: name.to_owned() };
        fs::remove_file(daemon.file("log")).ok();
        self.script(&[&["spawn", name, host], command].concat());
        daemon
    }

    /// The main process of the daemon of this name.
    #[track_caller]
    pub(crate) fn main_process(&self, name: &str) -> Process {
        eventually("the daemon runs", || {
            let outer = fs::read_to_string(self.folder().join("pid").join(name))?.trim().parse()?;
            let shell = Process(outer).children().into_iter().next().context("no namespace")?;
            let main = shell.children().into_iter().next().context("no process")?;
            ensure!(
                fs::read_link(format!("/proc/{}/exe", main.0))?.file_name()
                    != Some("mount".as_ref())
            );
            ensure!(main.command_line() != shell.command_line(), "it is still starting");
            Ok(main)
        })
    }
}

/// A program on a host. Dropping this kills it and all that it started.
pub struct Daemon<'a> {
    lab: &'a Lab,
    name: String,
}

impl Daemon<'_> {
    fn file(&self, extension: &str) -> PathBuf {
        self.lab.folder().join(format!("log/{}.{extension}", self.name))
    }

    /// All that it has printed.
    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.file("log")).unwrap_or_default()).into_owned()
    }

    /// Its main process.
    #[track_caller]
    pub fn process(&self) -> Process {
        self.lab.main_process(&self.name)
    }

    /// Its exit status as a shell gives it, or an error while it runs.
    pub fn exit_code(&self) -> Result<i32> {
        Ok(fs::read_to_string(self.file("status")).context("it still runs")?.trim().parse()?)
    }

    /// Runs a shell script that sees the daemon's processes, network and `/run`.
    pub fn run(&self, script: &str) -> Output {
        Output::of(
            self.lab.script_command().args(["inside", &self.name, "bash", "-ec", script]),
            "",
        )
    }
}

impl Drop for Daemon<'_> {
    fn drop(&mut self) {
        if thread::panicking() {
            let log = self.log();
            let lines: Vec<_> = log.lines().collect();
            eprintln!(
                "==> {} <==\n{}",
                self.name,
                lines[lines.len().saturating_sub(40)..].join("\n")
            );
        }
        Output::of(self.lab.script_command().args(["stop", &self.name]), "");
    }
}
