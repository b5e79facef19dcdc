//! What this host needs, and what on it stands in a Service's way.

use std::collections::{BTreeSet, HashSet};
use std::fs::{self, DirBuilder, File};
use std::io;
use std::net::IpAddr;
use std::os::unix::fs::DirBuilderExt;
use std::path::PathBuf;

use nix::net::if_::if_nametoindex;
use socket2::{Domain, Type};

use crate::programs::Program;
use crate::refusal::Refusal;
use crate::service::{Protocol, Socket};
use crate::settings::{Mode, Settings};
use crate::snapshot::Snapshot;

/// Readies the host for the mode. The returned file keeps a second agent out while it is open.
pub(crate) fn prepare(settings: &Settings) -> Result<File, HostError> {
    if_nametoindex(settings.interface.as_str())
        .map_err(|_| HostError::Interface(settings.interface.clone()))?;
    let path = &settings.state_directory;
    let lock = (DirBuilder::new().recursive(true).mode(0o700).create(settings.directory()))
        .and_then(|()| File::create(path.join("lock")))
        .map_err(|error| HostError::Directory { path: path.clone(), error })?;
    lock.try_lock().map_err(|_| HostError::Locked(path.clone()))?;
    if settings.mode == Mode::Keepalived {
        let arguments = &settings.overrides(Program::Keepalived).command;
        if !arguments.iter().any(|argument| argument == "--vrrp") {
            // Without this, packets that IPVS forwards skip the source NAT rules.
            enable("net.ipv4.vs.conntrack").map_err(|error| match error {
                HostError::Sysctl { error, .. } if error.kind() == io::ErrorKind::NotFound => {
                    HostError::NoIpvs
                }
                other => other,
            })?;
            // Without this, a sticky client stays on a node that fails its health check.
            enable("net.ipv4.vs.expire_quiescent_template")?;
            // Without this, a UDP flow goes on being sent to a node that has been removed.
            enable("net.ipv4.vs.expire_nodest_conn")?;
        }
    }
    Ok(lock)
}

/// Whether the host forwards only because the agent needs it to, and so is nobody's router. Once
/// forwarding is on, only a note made since the host booted can tell.
pub(crate) fn owns_forwarding(settings: &Settings) -> Result<bool, HostError> {
    if settings.mode != Mode::Keepalived {
        return Ok(false);
    }
    let note = forwarding_note(settings);
    let boot = fs::read(sysctl("kernel.random.boot_id")).unwrap_or_default();
    if !is_enabled(FORWARDING) {
        let path = settings.state_directory.clone();
        fs::write(&note, &boot).map_err(|error| HostError::Directory { path, error })?;
    }
    Ok(fs::read(note).is_ok_and(|noted| noted == boot))
}

fn forwarding_note(settings: &Settings) -> PathBuf {
    settings.directory().join("forwarding")
}

/// Turns on forwarding, if the mode needs it.
pub(crate) fn forward(settings: &Settings) -> Result<(), HostError> {
    if settings.mode == Mode::Keepalived { enable(FORWARDING) } else { Ok(()) }
}

/// Leaves a host that was no router as it was found. Returns whether it could.
pub(crate) fn stop_forwarding(settings: &Settings) -> bool {
    let is_stopped = fs::write(sysctl(FORWARDING), "0").is_ok()
        && fs::remove_file(forwarding_note(settings)).is_ok();
    // IPv6 forwarding is the operator's to turn off, and only the firewall holds it back.
    is_stopped && !is_enabled("net.ipv6.conf.all.forwarding")
}

/// The addresses now on this host's interfaces.
#[cfg(target_os = "linux")]
pub(crate) fn addresses() -> HashSet<IpAddr> {
    lodestone_host::addresses().into_iter().flatten().map(|address| address.net.addr()).collect()
}

/// The agent runs only on Linux.
#[cfg(not(target_os = "linux"))]
pub(crate) fn addresses() -> HashSet<IpAddr> {
    HashSet::new()
}

/// Finds what a program's checker cannot see, but would fail its reload for all Services.
pub(crate) struct Obstacles {
    mode: Mode,
    own: HashSet<IpAddr>,
    served_addresses: BTreeSet<IpAddr>,
    served_sockets: HashSet<Socket>,
}

impl Obstacles {
    pub(crate) fn new(mode: Mode, served: &Snapshot) -> Self {
        Self {
            mode,
            own: addresses(),
            served_addresses: served.addresses(),
            served_sockets: served.sockets().collect(),
        }
    }

    pub(crate) fn find(&self, socket: Socket) -> Option<Refusal> {
        let address = socket.address.ip();
        if self.served_sockets.contains(&socket) {
            None
        } else if self.own.contains(&address) && !self.served_addresses.contains(&address) {
            Some(Refusal::HostAddress(address))
        } else if self.mode == Mode::Keepalived {
            // Left to the operator, because it also stops the host from taking a router's advertisements.
            let forwards = address.is_ipv4() || is_enabled("net.ipv6.conf.all.forwarding");
            (!forwards).then_some(Refusal::NoForwarding)
        } else {
            is_in_use(socket).then_some(Refusal::PortInUse(socket))
        }
    }
}

pub(crate) fn is_in_use(socket: Socket) -> bool {
    bind(socket).is_err_and(|error| error.kind() == io::ErrorKind::AddrInUse)
}

/// Binds as a proxy would, and lets go again.
fn bind(Socket { address, protocol }: Socket) -> io::Result<()> {
    let kind = if protocol == Protocol::Tcp { Type::STREAM } else { Type::DGRAM };
    let socket = socket2::Socket::new(Domain::for_address(address), kind, None)?;
    socket.set_reuse_address(protocol == Protocol::Tcp)?;
    // The IPv4 option covers both families.
    #[cfg(target_os = "linux")]
    socket.set_freebind_v4(true)?;
    socket.bind(&address.into())
}

fn sysctl(name: &str) -> String {
    format!("/proc/sys/{}", name.replace('.', "/"))
}

fn is_enabled(name: &str) -> bool {
    fs::read_to_string(sysctl(name)).is_ok_and(|value| value.trim() != "0")
}

fn enable(name: &'static str) -> Result<(), HostError> {
    if is_enabled(name) {
        return Ok(());
    }
    fs::write(sysctl(name), "1").map_err(|error| HostError::Sysctl { name, error })
}

const FORWARDING: &str = "net.ipv4.ip_forward";

/// Why the agent cannot run on this host.
#[derive(Debug, thiserror::Error)]
pub enum HostError {
    /// The configured interface does not exist.
    #[error("this host has no interface {0}; set `interface` to one that `ip link` lists")]
    Interface(String),
    /// The state directory is unusable.
    #[error("cannot write to {}: {error}; run as root, or set `stateDirectory`", path.display())]
    Directory {
        /// The directory.
        path: PathBuf,
        /// The kernel's reason.
        error: io::Error,
    },
    /// Another agent runs.
    #[error("another agent is using {}; stop it, or set `stateDirectory`", .0.display())]
    Locked(PathBuf),
    /// The kernel cannot carry keepalived mode.
    #[error("this kernel has no IPVS; run `modprobe ip_vs`, or use haproxy or envoy mode")]
    NoIpvs,
    /// A kernel setting that NAT needs cannot be made.
    #[error("cannot set {name}: {error}; run `sysctl -w {name}=1`")]
    Sysctl {
        /// The setting.
        name: &'static str,
        /// The kernel's reason.
        error: io::Error,
    },
}
