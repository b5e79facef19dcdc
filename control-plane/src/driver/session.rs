//! Runs a [`Node`] from the time that its interface comes up until it goes, or the daemon stops.

use std::future::poll_fn;
use std::net::IpAddr;
use std::time::{Duration, Instant};

use lodestone_host::{Lease, Network};
use tokio::time::sleep_until;
use tracing::info;

use super::checks::Checks;
use super::sockets::Sockets;
use super::{Daemon, Error};
use crate::node::{Action, Node};

pub(super) struct Session<'a> {
    daemon: &'a mut Daemon,
    own: IpAddr,
    node: Node,
    sockets: Sockets,
    checks: Checks,
}

#[derive(PartialEq)]
pub(super) enum End {
    Stopped,
    InterfaceLost,
}

impl<'a> Session<'a> {
    pub(super) fn open(daemon: &'a mut Daemon, own: IpAddr) -> Result<Self, Error> {
        let Daemon { options, settings, key, .. } = &*daemon;
        let sockets = Sockets::open(own, options.port, &settings.addresses, key)?;
        let node = Node::new(settings.clone(), own, rand::random(), Instant::now());
        let checks = Checks::start(options.health_url.clone());
        info!(address = %own, "looking for the other members");
        Ok(Self { daemon, own, node, sockets, checks })
    }

    pub(super) async fn run(mut self) -> End {
        let (mut has_interface, mut exit_by) = (self.take_network(), None::<Instant>);
        // What the start has run, such as the parser of every command's flags, need not stay resident.
        lodestone_host::unmap_code();
        while has_interface {
            let now = Instant::now();
            self.node.handle_timeout(now);
            let has_more = self.act(now);
            if exit_by.is_some_and(|end| now >= end || self.node.may_exit()) {
                break;
            }
            let due = if has_more { now } else { self.node.poll_timeout() };
            let Self { daemon, node, sockets, checks, .. } = &mut self;
            tokio::select! {
                biased;
                () = daemon.shutdown.requested(), if exit_by.is_none() => {
                    node.handle_departure(Instant::now());
                    exit_by = Some(Instant::now() + LONGEST_DEPARTURE);
                }
                Ok(()) = daemon.network.changed() => has_interface = self.take_network(),
                (began, result) = checks.next() => node.handle_check(began, result, Instant::now()),
                list = daemon.kernel.connections() => node.handle_connections(list, Instant::now()),
                () = poll_fn(|context| sockets.poll(node, &daemon.key, context)) => {}
                () = sleep_until(exit_by.map_or(due, |end| end.min(due)).into()) => {}
            }
            // A flood on one socket must not keep the runtime from noticing the others.
            tokio::task::coop::consume_budget().await;
        }
        self.node.handle_exit();
        self.act(Instant::now());
        if exit_by.is_some() { End::Stopped } else { End::InterfaceLost }
    }

    /// Returns whether this node still has its own address on a link that is up.
    fn take_network(&mut self) -> bool {
        let mut network = self.daemon.network();
        let cluster = self.daemon.settings.addresses[0];
        let has_interface = network.local_addresses.contains(&self.own)
            && network.links.iter().any(|link| link.is_on_subnet_of(cluster));
        if has_interface {
            self.sockets.set_links(&mut network.links);
            // A dump may wait long for the kernel, which a holder must not.
            let foreign = if self.node.is_probing() { self.foreign(&network) } else { Vec::new() };
            self.node.handle_network(network, &foreign, Instant::now());
        }
        has_interface
    }

    /// The addresses that are on this node, and are not known to be leases.
    fn foreign(&self, network: &Network) -> Vec<IpAddr> {
        let mut local = self.daemon.settings.addresses.clone();
        local.retain(|address| network.local_addresses.contains(address));
        if let Some(Ok(all)) = (!local.is_empty()).then(lodestone_host::addresses) {
            local.retain(|&address| {
                all.iter().any(|it| it.net.addr() == address && !Lease::may_be(it))
            });
        }
        local
    }

    /// Returns whether to come back at once.
    fn act(&mut self, now: Instant) -> bool {
        let Self { daemon, node, sockets, .. } = self;
        while let Some(action) = node.poll_action() {
            match action {
                Action::Send(to, message) => sockets.send(&message, to, &daemon.key),
                Action::Multicast(message) => sockets.multicast(&message, node.link(), &daemon.key),
                Action::Echo(address, link) => sockets.echo.send(address, link),
                Action::Tickle(connection) => sockets.tickler.send(connection),
                Action::ChangeRole(address, old, new) => {
                    sockets.neighbor.replace_role(address, old.as_ref(), new.as_ref());
                }
                Action::Kernel(request) => daemon.kernel.request(request),
            }
        }
        let has_more = sockets.transmit(node, now);
        let mut status = node.status(now);
        daemon.kernel.amend(&mut status);
        daemon.publisher.publish(status);
        has_more
    }
}

const LONGEST_DEPARTURE: Duration = Duration::from_millis(1500);
