//! Signalling and measuring a process.

use std::fs;
use std::time::Duration;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

/// A process in the lab, by the ID that the test sees.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Process(pub i32);

impl Process {
    /// The first process of the container with this ID.
    pub(crate) fn of_container(id: &str) -> Option<Self> {
        Self::all().find(|process| {
            process.read("cgroup").contains(id)
                && process.status("NSpid").is_some_and(|inner| inner == 1)
        })
    }

    pub(crate) fn all() -> impl Iterator<Item = Self> {
        let entries = fs::read_dir("/proc").expect("list /proc").flatten();
        entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok().map(Self))
    }

    fn read(self, file: &str) -> String {
        fs::read_to_string(format!("/proc/{}/{file}", self.0)).unwrap_or_default()
    }

    /// The last number on a line of `/proc/PID/status`.
    fn status(self, field: &str) -> Option<u64> {
        let status = self.read("status");
        let line = status.lines().find_map(|line| line.strip_prefix(field)?.strip_prefix(':'))?;
        line.split_whitespace().rev().find_map(|word| word.parse().ok())
    }

    pub(crate) fn command_line(self) -> String {
        self.read("cmdline")
    }

    /// The processes that it started.
    pub fn children(self) -> Vec<Self> {
        Self::all().filter(|process| process.status("PPid") == u64::try_from(self.0).ok()).collect()
    }

    /// Sends a signal: `SIGSTOP` freezes the process and `SIGCONT` thaws it.
    #[track_caller]
    pub fn signal(self, signal: Signal) {
        kill(Pid::from_raw(self.0), signal).expect("signal a process");
    }

    /// Whether it has not ended.
    pub fn is_running(self) -> bool {
        self.status("VmRSS").is_some()
    }

    /// Resident memory, in MiB.
    #[track_caller]
    pub fn resident_mib(self) -> f64 {
        self.status("VmRSS").expect("a running process") as f64 / 1024.0
    }

    /// The most resident memory that it has had, in MiB.
    #[track_caller]
    pub fn peak_resident_mib(self) -> f64 {
        self.status("VmHWM").expect("a running process") as f64 / 1024.0
    }

    /// The part of its resident memory that no file backs, in MiB.
    #[track_caller]
    pub fn anonymous_mib(self) -> f64 {
        self.status("RssAnon").expect("a running process") as f64 / 1024.0
    }

    /// The CPU time that it has used.
    #[track_caller]
    pub fn cpu_time(self) -> Duration {
        // proc_pid_stat(5): utime and stime are fields 14 and 15, in hundredths of a second.
        let stat = self.read("stat");
        let after_name = stat.rsplit_once(')').expect("a running process").1;
        let ticks = after_name
            .split_whitespace()
            .skip(11)
            .take(2)
            .map(|field| field.parse::<u64>().expect("ticks"));
        Duration::from_millis(ticks.sum::<u64>() * 10)
    }

    /// How many file descriptors it has open.
    #[track_caller]
    pub fn descriptors(self) -> usize {
        fs::read_dir(format!("/proc/{}/fd", self.0)).expect("a running process").count()
    }
}
