//! The faults, and how each is dealt and ended.

use std::fmt::{self, Display};
use std::time::Duration;

use nix::sys::signal::kill;
use nix::unistd::Pid;
use rand::RngExt;
use rand::rngs::StdRng;
use serde_json::json;

use super::world::{LAN, ROUTED};
use crate::{Filter, Lab, NAMESPACE, Process, Signal, eventually};

/// In the order of dealing: a fault that needs the API server comes before those that stop it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Kind {
    InvalidObjects,
    KillLeader,
    FreezeLeader,
    KillSpeaker,
    FreezeSpeaker,
    DeleteSpeakerPod,
    RestartProxy,
    FlushProxyRules,
    Pause,
    LosePackets,
    BlockHeartbeats,
    StallSwitch,
    Unplug,
    Partition,
    KillProcesses,
    PowerOff,
    StopApi,
    ExpireWatches,
    SilenceApiConnections,
    RestartRouter,
}

impl Kind {
    pub(super) const ALL: [Self; 20] = [
        Self::KillLeader,
        Self::FreezeLeader,
        Self::KillSpeaker,
        Self::FreezeSpeaker,
        Self::DeleteSpeakerPod,
        Self::Unplug,
        Self::Partition,
        Self::PowerOff,
        Self::StopApi,
        Self::ExpireWatches,
        Self::SilenceApiConnections,
        Self::RestartRouter,
        Self::InvalidObjects,
        Self::RestartProxy,
        Self::FlushProxyRules,
        Self::Pause,
        Self::LosePackets,
        Self::BlockHeartbeats,
        Self::StallSwitch,
        Self::KillProcesses,
    ];

    pub(super) fn ends_allocators(self) -> bool {
        self == Self::KillLeader || self.ends_a_node()
    }

    fn ends_a_node(self) -> bool {
        matches!(self, Self::KillProcesses | Self::PowerOff)
    }

    fn ends_a_proxy(self) -> bool {
        matches!(self, Self::RestartProxy | Self::FlushProxyRules)
    }

    fn ends_a_speaker(self) -> bool {
        matches!(self, Self::KillSpeaker | Self::DeleteSpeakerPod) || self.ends_a_node()
    }

    fn has_node(self) -> bool {
        self.ends_a_speaker()
            || self.ends_a_proxy()
            || matches!(self, Self::FreezeSpeaker | Self::Pause | Self::BlockHeartbeats)
            || matches!(self, Self::Unplug | Self::Partition)
    }
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Fault {
    pub(super) kind: Kind,
    node: &'static str,
}

/// Deals a fault, and returns what ends it.
type Strike<'a> = Box<dyn FnOnce() -> End<'a> + 'a>;
/// Ends a fault, and returns what stays until the cluster has settled in spite of it.
type End<'a> = Box<dyn FnOnce() -> Vec<Filter<'a>> + 'a>;

impl Fault {
    pub(super) fn new(kind: Kind, random: &mut StdRng) -> Self {
        // The first node's speaker lives throughout, so that a leak would show in it.
        let first = usize::from(kind.ends_a_speaker());
        Self { kind, node: ["n1", "n2", "n3"][random.random_range(first..3)] }
    }

    /// Whether the two can be dealt together. A node that boots starts its own proxy.
    pub(super) fn goes_with(self, other: Self) -> bool {
        let clash = |a: Kind, b: Kind| a.ends_a_proxy() && b.ends_a_node();
        let clashes = clash(self.kind, other.kind) || clash(other.kind, self.kind);
        self.kind != other.kind && !(clashes && self.node == other.node)
    }

    /// The node whose Pods may be marked, if the fault lasted so long.
    pub(super) fn victim(self, length: Duration) -> Option<&'static str> {
        let is_unplugged = self.kind == Kind::Unplug && length > Duration::from_millis(2500);
        (is_unplugged || self.kind.ends_a_node()).then_some(self.node)
    }

    /// Finds the target while the cluster is whole, since the round's other fault may hide it.
    pub(super) fn aim(self, lab: &Lab) -> Strike<'_> {
        let Self { kind, node } = self;
        let (leader, speaker) = (
            eventually("an allocator leads", || lab.process(&lab.leader()?)),
            lab.speaker_process(node),
        );
        let pod = eventually("the speaker has a Pod", || lab.speaker_pod(node));
        let mut daemons = vec![leader];
        daemons.extend(lab.nodes().iter().map(|node| lab.speaker_process(node)));
        Box::new(move || match kind {
            Kind::KillLeader => signal(leader, Signal::SIGKILL),
            Kind::FreezeLeader => signal(leader, Signal::SIGSTOP),
            Kind::KillSpeaker => signal(speaker, Signal::SIGKILL),
            Kind::FreezeSpeaker => signal(speaker, Signal::SIGSTOP),
            Kind::DeleteSpeakerPod => {
                lab.delete("Pod", NAMESPACE, pod["metadata"]["name"].as_str().expect("a name"));
                ends_by(|| {})
            }
            Kind::Unplug => {
                lab.unplug(node);
                ends_by(move || lab.replug(node))
            }
            Kind::Partition => lasts(partition(lab, node)),
            Kind::RestartProxy => {
                lab.kill_kube_proxy(node);
                ends_by(move || lab.restart_kube_proxy(node))
            }
            Kind::FlushProxyRules => {
                lab.try_run(node, "nft 'delete table ip kube-proxy; delete table ip6 kube-proxy'");
                ends_by(move || lab.restart_kube_proxy(node))
            }
            Kind::Pause => {
                lab.pause(node, speaker);
                ends_by(|| {})
            }
            Kind::LosePackets => lasts(lab.lose_packets(2)),
            Kind::BlockHeartbeats => lasts(lab.block_heartbeats(node)),
            Kind::StallSwitch => lasts(lab.stall_switch()),
            Kind::KillProcesses => {
                lab.stop(node);
                ends_by(move || lab.start_again(node))
            }
            Kind::PowerOff => {
                lab.unplug(node);
                lab.stop(node);
                ends_by(move || {
                    lab.start_again(node);
                    lab.replug(node);
                })
            }
            Kind::StopApi => {
                lab.stop("apiserver");
                ends_by(|| lab.start_again("apiserver"))
            }
            Kind::ExpireWatches => expire_watches(lab),
            Kind::SilenceApiConnections => {
                let filters = daemons
                    .into_iter()
                    .filter_map(|daemon| silence_connections(lab, daemon))
                    .collect();
                Box::new(|| filters)
            }
            Kind::RestartRouter => {
                lab.stop("frr");
                ends_by(|| lab.start_frr(None))
            }
            Kind::InvalidObjects => invalid_objects(lab),
        })
    }
}

impl Display for Fault {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.kind.has_node() {
            true => write!(formatter, "{:?}({})", self.kind, self.node),
            false => write!(formatter, "{:?}", self.kind),
        }
    }
}

fn ends_by<'a>(end: impl FnOnce() + 'a) -> End<'a> {
    Box::new(|| {
        end();
        Vec::new()
    })
}

fn lasts(filter: Filter<'_>) -> End<'_> {
    ends_by(|| drop(filter))
}

/// The round's other fault may have ended the process already.
fn signal<'a>(process: Process, signal: Signal) -> End<'a> {
    let pid = Pid::from_raw(process.0);
    kill(pid, signal).ok();
    ends_by(move || {
        if signal == Signal::SIGSTOP {
            kill(pid, Signal::SIGCONT).ok();
        }
    })
}

/// The node and the next one lose each other, and keep the rest of the LAN.
fn partition<'a>(lab: &'a Lab, node: &str) -> Filter<'a> {
    let mut nodes = lab.nodes().into_iter().cycle().skip_while(|other| other != node);
    lab.partition(node, &nodes.nth(1).expect("another node"))
}

/// The nodes miss some changes, and the restarted API server has no history to give them.
fn expire_watches(lab: &Lab) -> End<'_> {
    let rules = r#"iifname "eth0" tcp dport 6443 reject with tcp reset"#;
    let filter = Filter::on_host(lab, "cp", "inet expire".to_owned(), "input", rules);
    ends_by(move || {
        lab.stop("apiserver");
        lab.start_again("apiserver");
        drop(filter);
    })
}

/// Nothing more arrives on a daemon's present connections to the API, as when a NAT forgets them.
fn silence_connections(lab: &Lab, daemon: Process) -> Option<Filter<'_>> {
    let namespace = format!("/proc/{}/ns/net", daemon.0);
    let script = format!("nsenter --net={namespace} ss -Htnp state established dport = :443");
    let sockets = lab.try_run("cp", &script).result().ok()?;
    let own = sockets.lines().filter(|line| line.contains(&format!("pid={},", daemon.0)));
    let ports: Vec<_> =
        own.filter_map(|line| line.split_whitespace().nth(2)?.rsplit(':').next()).collect();
    let rules = format!("tcp dport {{ {} }} drop", ports.join(","));
    Filter::add(lab, namespace, "inet silence".to_owned(), "input", &rules).ok()
}

/// Objects that pass admission and are invalid among the others, and such an edit of a pool in use.
fn invalid_objects(lab: &Lab) -> End<'_> {
    let peer = json!({"myASN": 64512, "peerASN": 64501, "peerAddress": "198.18.0.3", "passwordSecret": {"name": "absent"}});
    let objects = [
        ("IPAddressPool", json!({"addresses": ROUTED.ranges()})),
        ("BGPAdvertisement", json!({"communities": ["no-such-alias"]})),
        ("BGPPeer", peer),
    ];
    let set_lan =
        |ranges| lab.apply_configuration("IPAddressPool", LAN.name, json!({"addresses": ranges}));
    set_lan(ROUTED.ranges());
    let kinds = objects.map(|(kind, spec)| {
        lab.apply_configuration(kind, "invalid", spec);
        kind
    });
    ends_by(move || {
        set_lan(LAN.ranges());
        kinds.into_iter().for_each(|kind| lab.delete(kind, NAMESPACE, "invalid"));
    })
}
