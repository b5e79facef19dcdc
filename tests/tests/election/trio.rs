//! Three speakers with default settings, and ways to watch their addresses.

use std::net::IpAddr;
use std::sync::atomic::{AtomicU8, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::ensure;
use lodestone_tests::speakers::{
    ReadyPod, await_ready, await_status, ready_pod, serve, spawn_with_state,
};
use lodestone_tests::{Claim, Daemon, Lab, Signal, eventually};
use serde_json::json;
use tempfile::TempDir;

pub(crate) const NODES: [&str; 3] = ["h1", "h2", "h3"];

/// Their Pods stay ready, as a dead node's do for a minute, so no hold ends by itself.
pub(crate) struct Trio<'a> {
    lab: &'a Lab,
    speakers: [Daemon<'a>; 3],
    states: [TempDir; 3],
    _pods: [ReadyPod<'a>; 3],
}

impl<'a> Trio<'a> {
    /// Returns once each hears the others. Each node has a pool that prefers it, then the next node.
    pub(crate) fn start(lab: &'a Lab) -> Self {
        let _pods = NODES.map(|node| ready_pod(lab, node));
        let states = NODES.map(|_| TempDir::new_in(lab.folder()).unwrap());
        let speakers =
            NODES.map(|node| spawn_with_state(lab, node, &[], states[index_of(node)].path()));
        let trio = Self { lab, speakers, states, _pods };
        for (index, node) in NODES.into_iter().enumerate() {
            let preferences = [(2, node), (1, NODES[(index + 1) % 3])].map(|(weight, node)| {
                let preference = json!({"matchLabels": {"kubernetes.io/hostname": node}});
                json!({"weight": weight, "preference": preference})
            });
            let pool = [format!("198.18.{}.0/24", 41 + index), format!("2001:db8::4{index}:0/112")];
            lab.apply_pool(node, &pool.each_ref().map(String::as_str));
            let spec = json!({"ipAddressPools": [node], "preferredNodeSelectors": preferences});
            lab.apply_configuration("L2Advertisement", node, spec);
        }
        for node in NODES {
            await_ready(lab, node);
            for other in NODES.into_iter().filter(|other| *other != node) {
                trio.await_log(node, 0, "hearing a speaker", other);
            }
        }
        trio
    }

    pub(crate) fn speaker(&self, node: &str) -> &Daemon<'a> {
        &self.speakers[index_of(node)]
    }

    /// Kills a speaker, and waits until it has ended.
    pub(crate) fn kill(&self, node: &str) {
        self.speaker(node).process().signal(Signal::SIGKILL);
        eventually("the speaker ends", || self.speaker(node).exit_code());
    }

    /// Starts a speaker that has ended, as a kubelet does: with the state that it left.
    pub(crate) fn restart(&mut self, node: &str) {
        let index = index_of(node);
        self.speakers[index] = spawn_with_state(self.lab, node, &[], self.states[index].path());
    }

    /// Serves a new IPv4 address from a Service of that name, and waits until `node` holds it.
    pub(crate) fn serve_on(&self, node: &str, service: &str) -> IpAddr {
        let [address, _] = new_addresses(node);
        serve(self.lab, service, &address.to_string());
        await_status(self.lab, service, node);
        address
    }

    /// Waits until `node`, after the first `skip` bytes of its log, says this of `other`.
    #[track_caller]
    pub(crate) fn await_log(&self, node: &str, skip: usize, words: &str, other: &str) {
        eventually(&format!("{node} logs {words:?} of {other}"), || {
            let log = self.speaker(node).log();
            ensure!(log[skip..].lines().any(|line| line.contains(words) && line.contains(other)));
            Ok(())
        });
    }
}

fn index_of(node: &str) -> usize {
    NODES.iter().position(|name| *name == node).expect("one of the three")
}

/// An IPv4 and an IPv6 address that no test has used, and that prefer `node`, then the next node.
pub(crate) fn new_addresses(node: &str) -> [IpAddr; 2] {
    static USED: AtomicU8 = AtomicU8::new(1);
    let (index, host) = (index_of(node), USED.fetch_add(1, Ordering::Relaxed));
    [format!("198.18.{}.{host}", 41 + index), format!("2001:db8::4{index}:{host}")]
        .map(|text| text.parse().unwrap())
}

pub(crate) fn mac_text(lab: &Lab, host: &str) -> String {
    lab.mac(host).map(|byte| format!("{byte:02x}")).join(":")
}

/// The announcements that reached the router.
pub(crate) struct Announcements(Vec<(IpAddr, String)>);

impl Announcements {
    /// Listens while `action` runs.
    pub(crate) fn during(lab: &Lab, action: impl FnOnce() + Send) -> Self {
        let wire = lab.wire("router", "eth0");
        let mut claims = Vec::new();
        thread::scope(|scope| {
            let acting = scope.spawn(action);
            loop {
                let is_over = acting.is_finished();
                match wire.receive(Instant::now() + Duration::from_millis(20)) {
                    Some(frame) => claims.extend(Claim::parse(&frame)),
                    None if is_over => break,
                    None => {}
                }
            }
        });
        claims.retain(|claim| claim.unasked);
        Self(claims.iter().map(|claim| (claim.address, lab.host_with(claim.mac))).collect())
    }

    /// The hosts that the router was sent to in turn, for an address that `first` held before.
    pub(crate) fn holders<'a>(&'a self, address: IpAddr, first: &'a str) -> Vec<&'a str> {
        let announced = self.0.iter().filter(|(claimed, _)| *claimed == address);
        let mut hosts = vec![first];
        hosts.extend(announced.map(|(_, host)| host.as_str()));
        hosts.dedup();
        hosts
    }
}
