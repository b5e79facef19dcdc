//! Faults that Lodestone cannot ride out, and so has to explain.

use serde_json::json;

use super::world::{ANCHORS, LAN, ROUTED, SHARED};
use crate::{Lab, Signal};

#[derive(Clone, Copy, Debug)]
pub enum Blackout {
    /// Every proxy loses the rule of one address.
    DeleteRule,
    MisspellPool,
    StopRouter,
    FreezeSpeakers,
    MisspellSelector,
    FlushAllRules,
    StallSwitch,
}

impl Blackout {
    pub(super) const ALL: [Self; 7] = [
        Self::DeleteRule,
        Self::MisspellPool,
        Self::StopRouter,
        Self::FreezeSpeakers,
        Self::MisspellSelector,
        Self::FlushAllRules,
        Self::StallSwitch,
    ];

    /// Deals it for as long as `wait` runs.
    pub(super) fn during(self, lab: &Lab, wait: impl FnOnce()) {
        // A client that has cached a MAC needs no speaker.
        let wait = || {
            std::thread::sleep(std::time::Duration::from_millis(500));
            lab.run("client", "ip neighbour flush all");
            wait();
        };
        match self {
            Self::DeleteRule | Self::FlushAllRules => {
                let command = match self {
                    Self::DeleteRule => format!(
                        "delete element ip kube-proxy service-ips {{ {} . tcp . 80 }}",
                        ANCHORS[0].2
                    ),
                    _ => "delete table ip kube-proxy".into(),
                };
                for node in lab.nodes() {
                    // It might otherwise mend the rules with its next sync.
                    lab.kill_kube_proxy(&node);
                    lab.run(&node, &format!("nft '{command}'"));
                }
                wait();
                lab.nodes().iter().for_each(|node| lab.restart_kube_proxy(node));
            }
            Self::MisspellPool => {
                let list = |pool| {
                    let spec = json!({"ipAddressPools": [pool, SHARED.name]});
                    lab.apply_configuration("L2Advertisement", "lan", spec);
                };
                list("lna");
                wait();
                list(LAN.name);
            }
            Self::StopRouter => {
                lab.stop("frr");
                lab.run("router", "ip nexthop flush; ip route flush proto bgp");
                wait();
                lab.start_frr(None);
            }
            Self::FreezeSpeakers => {
                let speakers = Vec::from_iter(lab.nodes().iter().map(|it| lab.speaker_process(it)));
                speakers.iter().for_each(|speaker| speaker.signal(Signal::SIGSTOP));
                wait();
                speakers.iter().for_each(|speaker| speaker.signal(Signal::SIGCONT));
            }
            Self::MisspellSelector => {
                let select = |app| {
                    lab.patch(
                        "Service",
                        "default",
                        ROUTED.name,
                        json!({"spec": {"selector": {"app": app}}}),
                    );
                };
                select("wbe");
                wait();
                select("web");
            }
            Self::StallSwitch => {
                let _stall = lab.stall_switch();
                wait();
            }
        }
    }
}
