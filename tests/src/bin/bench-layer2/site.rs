//! The Service under measurement.

use std::net::IpAddr;
use std::thread::sleep;
use std::time::Duration;

use anyhow::ensure;
use lodestone_tests::{Lab, Probe, eventually};
use serde_json::json;

pub(crate) struct Site<'a> {
    pub lab: &'a Lab,
    pub addresses: Vec<IpAddr>,
}

impl<'a> Site<'a> {
    /// The policy is `Local`: under `Cluster`, a dead node's Pods stay endpoints for a minute.
    pub(crate) fn new(lab: &'a Lab, name: &str, addresses: &[&str]) -> Self {
        let policy = if addresses.len() == 2 { "RequireDualStack" } else { "SingleStack" };
        let metadata = json!({"annotations": {"metallb.io/loadBalancerIPs": addresses.join(",")}});
        let spec = json!({"externalTrafficPolicy": "Local", "ipFamilyPolicy": policy});
        lab.apply_web_service(name, json!({"metadata": metadata, "spec": spec}));
        Self { lab, addresses: lab.await_addresses(name, addresses.len()) }
    }

    /// The node that answers for every address and serves it, once there is one.
    pub(crate) fn owner(&self) -> String {
        eventually("one node serves the site", || {
            let owner = self.lab.owner(self.addresses[0])?;
            for &address in &self.addresses {
                ensure!(self.lab.fetch("client", address)?.node == owner);
            }
            Ok(owner)
        })
    }

    /// What the client sees of each address from a little before `event` to a little after.
    pub(crate) fn observe(&self, event: impl FnOnce()) -> Vec<Probe> {
        let probers =
            Vec::from_iter(self.addresses.iter().map(|&address| self.lab.probe("client", address)));
        // A varying wait, so that events fall anywhere between two heartbeats.
        sleep(Duration::from_millis(rand::random_range(200..400)));
        event();
        sleep(Duration::from_millis(300));
        probers.into_iter().map(|prober| prober.finish()).collect()
    }

    /// Waits without asking by ARP or NDP, which would help the client along.
    pub(crate) fn await_successor(&self, old: &str) {
        sleep(Duration::from_millis(500));
        for &address in &self.addresses {
            eventually("another node serves the site", || {
                ensure!(self.lab.fetch("client", address)?.node != old);
                Ok(())
            });
        }
    }

    /// Unplugs the owner for a while, and returns the outage of each address.
    pub(crate) fn outage(&self, owner: &str) -> Vec<Duration> {
        let probes = self.observe(|| {
            self.lab.unplug(owner);
            self.await_successor(owner);
        });
        self.lab.replug(owner);
        sleep(Duration::from_millis(1500));
        probes.iter().map(Probe::longest_outage).collect()
    }

    /// Unplugs the owner so many times, and returns the outages of each address.
    pub(crate) fn outages(&self, trials: usize) -> Vec<Vec<Duration>> {
        let mut outages = vec![Vec::new(); self.addresses.len()];
        for _ in 0..trials {
            let trial = self.outage(&self.owner());
            outages.iter_mut().zip(trial).for_each(|(list, outage)| list.push(outage));
        }
        outages
    }
}
