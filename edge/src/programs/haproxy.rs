//! HAProxy in master-worker mode. At a reload the new worker inherits the listening sockets, and
//! the old one stays until its last connection ends, or until there are too many old ones.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::path::Path;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use tracing::warn;

use super::process::Process;
use super::{Failure, Program, ask, poll, replace};
use crate::service::{Protocol, Socket};

pub(super) fn prepare(directory: &Path) -> Result<Vec<String>, Failure> {
    replace(&directory.join(STATE), NO_STATE)?;
    let file = Program::Haproxy.file(directory).display().to_string();
    let socket = format!("{},mode,600", directory.join(MASTER).display());
    Ok(["-W", "-db", "-S", &socket, "-f", &file].map(str::to_owned).into())
}

pub(super) async fn answers(directory: &Path) -> bool {
    command(directory, "@1 show info").await.is_some_and(|answer| answer.contains("\nUptime:"))
}

pub(super) async fn reload(directory: &Path, process: &Process) -> Result<(), Failure> {
    let history = || async { History::parse(&command(directory, "show proc").await?) };
    let before = poll(Program::Haproxy, history).await?;
    // Without the old worker's health results, the new one would try every node afresh.
    let state = command(directory, "@1 show servers state").await.unwrap_or_default();
    replace(&directory.join(STATE), health_only(&state))?;

    process.signal(Signal::SIGUSR2);
    let after = poll(Program::Haproxy, || async { history().await.filter(|now| *now != before) });
    let after = after.await?;
    if after.failed > 0 {
        return Err(Failure::refused(Program::Haproxy, "see its own messages in this log"));
    }
    // Under a `command` that gives HAProxy a PID namespace, its IDs would name other processes.
    if *process.pid().borrow() == Some(Pid::from_raw(after.pid)) {
        limit_old_workers(directory).await;
    }
    Ok(())
}

/// The ports that a configuration listens on.
pub(super) fn listeners(text: &str) -> Vec<Socket> {
    let parse = |bound: &str| {
        let (kind, rest) = bound.rsplit_once('@').unwrap_or(("", bound));
        let protocol = if kind.starts_with("quic") { Protocol::Udp } else { Protocol::Tcp };
        let (host, ports) = rest.rsplit_once(':')?;
        let ip: IpAddr = match host.trim_matches(['[', ']']) {
            "" | "*" if kind.ends_with('6') => Ipv6Addr::UNSPECIFIED.into(),
            "" | "*" => Ipv4Addr::UNSPECIFIED.into(),
            host => host.parse().ok()?,
        };
        let (first, last) = ports.split_once('-').unwrap_or((ports, ports));
        let ports = first.parse::<u16>().ok()?..=last.parse().ok()?;
        Some(ports.map(move |port| Socket { address: (ip, port).into(), protocol }))
    };
    let binds = text.lines().filter_map(|line| {
        let mut words = line.split_whitespace();
        words.next().filter(|&word| word == "bind").and(words.next())
    });
    binds.flat_map(|list| list.trim_matches('"').split(',')).filter_map(parse).flatten().collect()
}

/// One lasting connection keeps a whole worker in memory. HAProxy's own limits go by age, so they
/// would cut connections when memory is no concern, and the oldest first.
async fn limit_old_workers(directory: &Path) {
    let pids = old_workers(&command(directory, "show proc").await.unwrap_or_default());
    let excess = pids.len().saturating_sub(MAX_OLD_WORKERS);
    if excess == 0 {
        return;
    }
    let mut loads = Vec::new();
    // The youngest still has the short connections that were under way.
    for &pid in &pids[1..] {
        let info = command(directory, &format!("@!{pid} show info")).await.unwrap_or_default();
        let count = info.lines().find_map(|line| line.strip_prefix("CurrConns: ")?.parse().ok());
        loads.push((count.unwrap_or(u64::MAX), pid));
    }
    loads.sort_by_key(|&(connections, _)| connections);
    for (connections, pid) in loads.into_iter().take(excess) {
        warn!(pid, connections, "HAProxy has too many old workers; ending the least used");
        kill(Pid::from_raw(pid), Signal::SIGTERM).ok();
    }
}

/// Their IDs, the youngest first.
fn old_workers(processes: &str) -> Vec<i32> {
    let lines = processes.lines().skip_while(|line| *line != "# old workers");
    let worker = |line: &str| match line.split_whitespace().collect::<Vec<_>>()[..] {
        [pid, "worker", reloads, ..] => Some((reloads.parse::<u64>().ok()?, pid.parse().ok()?)),
        _ => None,
    };
    let mut workers: Vec<_> = lines.filter_map(worker).collect();
    workers.sort_unstable();
    workers.into_iter().map(|(_, pid)| pid).collect()
}

/// Cuts each server's state to its required fields. The optional ones would override the new
/// configuration's check port, and draw a warning for each server.
fn health_only(state: &str) -> String {
    let servers = state.strip_prefix(NO_STATE).unwrap_or_default().lines();
    let lines = servers.filter(|line| !line.starts_with('#')).filter_map(|line| {
        Some(line.split(' ').collect::<Vec<_>>().get(..REQUIRED_FIELDS)?.join(" ") + "\n")
    });
    NO_STATE.to_owned() + &lines.collect::<String>()
}

async fn command(directory: &Path, command: &str) -> Option<String> {
    // Without `quit` the master waits for more.
    ask(&directory.join(MASTER), &format!("{command}; quit\n")).await
}

#[derive(Debug, PartialEq)]
struct History {
    pid: i32,
    reloads: u64,
    /// Reloads that failed since the last that did not.
    failed: u64,
}

impl History {
    fn parse(processes: &str) -> Option<Self> {
        processes.lines().find_map(|line| match line.split_whitespace().collect::<Vec<_>>()[..] {
            [pid, "master", reloads, "[failed:", failed, ..] => Some(Self {
                pid: pid.parse().ok()?,
                reloads: reloads.parse().ok()?,
                failed: failed.trim_end_matches(']').parse().ok()?,
            }),
            _ => None,
        })
    }
}

const MASTER: &str = "master.sock";
const STATE: &str = "haproxy.state";
/// The first line of a state file: the version of its format.
const NO_STATE: &str = "1\n";
const REQUIRED_FIELDS: usize = 20;
const MAX_OLD_WORKERS: usize = 16;

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_form_of_bind_is_read() {
        let text = "bind 2001:db8::1:80 transparent\n  bind *:81-82,quic4@192.0.2.1:443\n\
                    # bind :9\nbind /run/socket\nbind [::]:83";
        let found: Vec<_> = listeners(text).iter().map(Socket::to_string).collect();
        assert_eq!(
            found.join(" "),
            "[2001:db8::1]:80/TCP 0.0.0.0:81/TCP 0.0.0.0:82/TCP 192.0.2.1:443/UDP [::]:83/TCP"
        );
    }
}
