//! Lodestone or keepalived on each server, with an address of its own.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::thread::sleep;
use std::time::Duration;

use anyhow::{Result, ensure};
use lodestone_tests::control_plane::{FRONT, SERVERS};
use lodestone_tests::{Daemon, Lab, eventually};

pub(crate) struct Keeper<'a> {
    lab: &'a Lab,
    pub address: IpAddr,
    pub daemons: BTreeMap<String, Daemon<'a>>,
}

impl<'a> Keeper<'a> {
    pub(crate) fn lodestone(lab: &'a Lab) -> Self {
        Self::start(lab, FRONT)
    }

    pub(crate) fn keepalived(lab: &'a Lab) -> Self {
        lab.need(&["keepalived"]);
        Self::start(lab, [198, 18, 16, 10].into())
    }

    fn start(lab: &'a Lab, address: IpAddr) -> Self {
        let mut keeper = Self { lab, address, daemons: BTreeMap::new() };
        SERVERS.into_iter().for_each(|node| keeper.restart(node));
        keeper
    }

    /// Kills all its processes on a node, and removes nothing.
    pub(crate) fn kill(&mut self, node: &str) {
        self.daemons.remove(node);
    }

    pub(crate) fn restart(&mut self, node: &str) {
        self.kill(node);
        let Self { lab, address, .. } = *self;
        let daemon = if address == FRONT {
            let key = lab.write("control-plane.key", &"k".repeat(32));
            lab.start_member(node, &["--address", &address.to_string(), "--key-file", &key])
        } else {
            lab.try_run(node, &format!("ip address delete {address}/32 dev eth0"));
            let file = lab.write("keepalived.conf", &configuration(address));
            let command =
                ["keepalived", "--dont-fork", "--log-console", "--vrrp", "--use-file", &file];
            lab.spawn(&format!("keepalived-{node}"), node, &command)
        };
        self.daemons.insert(node.into(), daemon);
    }

    pub(crate) fn holder(&self) -> Result<String> {
        self.lab.holder_among(&SERVERS, self.address)
    }

    /// Waits until every server is healthy, and returns the holder.
    pub(crate) fn settle(&self) -> String {
        self.lab.await_healthy_members(&SERVERS);
        // Faults then fall anywhere between two checks or heartbeats.
        sleep(Duration::from_millis(rand::random_range(3000..4000)));
        eventually("one node serves the address", || {
            let holder = self.holder()?;
            // keepalived does not announce again when a second holder gives way.
            self.lab.run("client", "ip neighbour flush dev eth0");
            ensure!(self.lab.fetch("client", self.address)?.node == holder);
            Ok(holder)
        })
    }
}

/// The default adverts, and a check every second that may fail once.
fn configuration(address: IpAddr) -> String {
    format!(
        r#"global_defs {{
             script_user root
           }}
           vrrp_script api {{
             script "/usr/bin/env curl -skf -o /dev/null https://127.0.0.1:6443/readyz"
             interval 1
             fall 2
             rise 2
           }}
           vrrp_instance api {{
             version 3
             state BACKUP
             nopreempt
             interface eth0
             virtual_router_id 1
             virtual_ipaddress {{
               {address}/32
             }}
             track_script {{
               api
             }}
           }}
        "#
    )
}
