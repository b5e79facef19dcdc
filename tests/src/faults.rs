//! Faults that look like a dead node and are none.

use std::fs;
use std::thread::sleep;
use std::time::Duration;

use anyhow::ensure;
use nix::sys::signal::kill;
use nix::unistd::Pid;

use crate::speakers::Tweak;
use crate::{Lab, NAMESPACE, Output, Process, Signal, eventually};

impl Lab {
    /// Kills a node's speaker. The kubelet starts no other until the result is dropped.
    #[track_caller]
    pub fn kill_speaker(&self, node: &str) -> Tweak<'_> {
        self.end_speaker(node, |speaker| speaker.signal(Signal::SIGKILL))
    }

    /// The same, but the speaker stops as it does in a rollout.
    #[track_caller]
    pub fn retire_speaker(&self, node: &str) -> Tweak<'_> {
        let pod = self.speaker_pod(node).expect("a Pod");
        self.end_speaker(node, |speaker| {
            self.delete("Pod", NAMESPACE, pod["metadata"]["name"].as_str().expect("a name"));
            speaker.signal(Signal::SIGTERM);
        })
    }

    #[track_caller]
    fn end_speaker(&self, node: &str, end: impl FnOnce(&Process)) -> Tweak<'_> {
        let speaker = self.speaker_process(node);
        let kubelet = self.program(node, "kubelet").expect("a kubelet").0;
        let [freeze, thaw] = ["STOP", "CONT"].map(|signal| format!("kill -{signal} {kubelet}"));
        let frozen = Tweak::new(self, node, &freeze, &thaw);
        end(&speaker);
        eventually("each of its threads has ended", || {
            ensure!(!fs::exists(format!("/proc/{}", speaker.0))?);
            Ok(())
        });
        frozen
    }

    /// Requires that a node calls on its deputies, and makes that last until its next speaker.
    #[track_caller]
    pub fn prolong_deputies(&self, node: &str) {
        let renewals = ["ip", "ip6"].map(|family| {
            let set = format!("element {family} lodestone died");
            format!("delete {set} {{ {family} }}; add {set} {{ {family} timeout 10m }}")
        });
        self.run(node, &format!("nft '{}'", renewals.join("; ")));
    }

    /// Drops the frames that match any of these nftables expressions. `name` tells it from other faults.
    pub fn drop_at_switch(&self, name: &str, matches: &[&str]) -> Filter<'_> {
        let rules = String::from_iter(matches.iter().map(|words| format!("{words} drop\n")));
        Filter::on_host(self, "switch", format!("bridge {name}"), "forward", &rules)
    }

    /// The switch forwards nothing, and every link keeps its carrier.
    pub fn stall_switch(&self) -> Filter<'_> {
        self.drop_at_switch("stall", &[""])
    }

    /// A share of the frames to each node is lost.
    pub fn lose_packets(&self, percent: u8) -> Filter<'_> {
        self.drop_at_switch(
            "loss",
            &[&format!(r#"oifname "n*" numgen random mod 100 < {percent}"#)],
        )
    }

    /// No heartbeat reaches a node or leaves it.
    pub fn block_heartbeats(&self, node: &str) -> Filter<'_> {
        let [from, to] = ["iifname", "oifname"].map(|way| format!("{way} {node} udp dport 7946"));
        self.drop_at_switch("heartbeats", &[&from, &to])
    }

    /// Two hosts lose each other, and keep the rest of the LAN.
    pub fn partition(&self, one: &str, other: &str) -> Filter<'_> {
        self.drop_at_switch(
            "partition",
            &[&format!("iifname {{ {one}, {other} }} oifname {{ {one}, {other} }}")],
        )
    }

    /// A node and its speaker stand still for two seconds, as a virtual machine does that is moved.
    pub fn pause(&self, node: &str, speaker: Process) {
        // The kernel ends the silence, so a slow machine does not prolong it.
        let table = format!(
            "table bridge pause {{
               set paused {{ type ifname; timeout 2s; elements = {{ {node} }}; }}
               chain forward {{ type filter hook forward priority 0; iifname @paused drop; oifname @paused drop; }}
             }}"
        );
        self.run("switch", &format!("nft '{table}'"));
        // Another fault may have ended the process.
        kill(Pid::from_raw(speaker.0), Signal::SIGSTOP).ok();
        sleep(Duration::from_secs(2));
        kill(Pid::from_raw(speaker.0), Signal::SIGCONT).ok();
        self.run("switch", "nft delete table bridge pause");
    }
}

/// Packet rules in one network namespace, until this is dropped.
pub struct Filter<'a> {
    lab: &'a Lab,
    namespace: String,
    table: String,
}

impl<'a> Filter<'a> {
    pub(crate) fn add(
        lab: &'a Lab,
        namespace: String,
        table: String,
        hook: &str,
        rules: &str,
    ) -> anyhow::Result<Self> {
        let filter = Self { lab, namespace, table };
        let chain = format!("chain {hook} {{\ntype filter hook {hook} priority -400\n{rules}\n}}");
        filter.nft(&format!("table {} {{\n{chain}\n}}\n", filter.table)).result()?;
        Ok(filter)
    }

    pub(crate) fn on_host(
        lab: &'a Lab,
        host: &str,
        table: String,
        hook: &str,
        rules: &str,
    ) -> Self {
        Self::add(lab, lab.namespace_path(host).display().to_string(), table, hook, rules)
            .expect("add rules")
    }

    fn nft(&self, input: &str) -> Output {
        let namespace = format!("--net={}", self.namespace);
        Output::of(
            self.lab.command("cp", "nsenter").args([&namespace, "nft", "--file", "-"]),
            input,
        )
    }
}

impl Drop for Filter<'_> {
    fn drop(&mut self) {
        self.nft(&format!("delete table {}\n", self.table));
    }
}
