//! Keeps the host's own daemons off the Services' addresses, and other groups out of its election.

mod rules;

use std::collections::BTreeSet;
use std::mem;
use std::net::IpAddr;

use lodestone_host::nftables::{Family, Writer};
use tracing::error;

use self::rules::{Group, Policy};
use crate::host;
use crate::service::Socket;
use crate::settings::Settings;
use crate::snapshot::Snapshot;

/// The agent's own nftables tables. They outlive it, as the addresses and forwarding may.
pub(crate) struct Firewall<'a> {
    settings: &'a Settings,
    policy: Policy,
    /// Addresses that are no longer served, but that keepalived may not have removed yet.
    leaving: BTreeSet<IpAddr>,
    writer: Writer,
    is_failing: bool,
}

impl<'a> Firewall<'a> {
    pub(crate) fn new(settings: &'a Settings, limits_forwarding: bool) -> Self {
        let policy = Policy { limits_forwarding, ..Policy::default() };
        // Each agent on a host has a state directory of its own.
        let directory = settings.state_directory.to_string_lossy().replace('/', "_");
        let writer = Writer::new(format!("lodestone{directory}"));
        Self { settings, policy, leaving: BTreeSet::new(), writer, is_failing: false }
    }

    pub(crate) fn limits_forwarding(&self) -> bool {
        self.policy.limits_forwarding
    }

    /// Takes effect with the next change.
    pub(crate) fn allow_forwarding(&mut self) {
        self.policy.limits_forwarding = false;
    }

    /// Covers `next` as well, before the programs load it.
    pub(crate) fn widen(&mut self, next: &Snapshot, open: &BTreeSet<Socket>) {
        self.policy.addresses.extend(next.addresses());
        self.policy.open.extend(open);
        self.policy.group = self.group(next);
        self.keep();
    }

    /// Covers only `served`, once the programs have loaded it.
    pub(crate) fn set(&mut self, served: &Snapshot, open: BTreeSet<Socket>) {
        self.leaving.extend(mem::replace(&mut self.policy.addresses, served.addresses()));
        self.policy.open = open;
        self.policy.group = self.group(served);
        self.keep();
    }

    /// Writes the rules if they differ, or if another program may have removed them.
    pub(crate) fn keep(&mut self) {
        let own = host::addresses();
        self.leaving.retain(|address| own.contains(address));
        let mut policy = self.policy.clone();
        policy.addresses.extend(&self.leaving);
        self.writer.check();
        let outcome = self.writer.write(Family::ALL.map(|family| policy.table(family)).into());
        if let Err(error) = &outcome
            && !self.is_failing
        {
            error!(
                "cannot write firewall rules: {error}; this host's daemons answer on the Services' \
                 addresses until the kernel has nf_tables and the agent has CAP_NET_ADMIN"
            );
        }
        self.is_failing = outcome.is_err();
    }

    /// With `vrrp.peers`, the administrator has said who the group is.
    fn group(&self, snapshot: &Snapshot) -> Option<Group> {
        let Settings { vrrp, .. } = self.settings;
        let cluster_id = snapshot.cluster_id.as_deref().filter(|_| vrrp.peers.is_empty())?;
        let class = self.settings.class().unwrap_or_default();
        Some(Group::new(vrrp.id.try_into().ok()?, cluster_id, class))
    }
}
