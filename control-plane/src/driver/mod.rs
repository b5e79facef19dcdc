//! The daemon: its start, and the wait for an interface.
#![expect(clippy::disallowed_methods, reason = "a driver owns the clock")]

mod checks;
mod kernel;
mod publisher;
mod session;
mod sockets;
mod tickler;

use std::io;
use std::net::IpAddr;
use std::path::PathBuf;

use lodestone_host::{Exclusions, Lease, Network};
use lodestone_process::Shutdown;
use socket2::{Domain, Socket, Type};
use tokio::sync::watch;
use tracing::info;

use self::kernel::Kernel;
use self::publisher::Publisher;
use self::session::{End, Session};
use crate::Options;
use crate::key::{InvalidKey, Key};
use crate::node::Settings;
use crate::options::Clash;
use crate::status::{Problem, Reason, Status};

/// Why the daemon cannot run.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Flags(#[from] Clash),
    #[error(
        "--key-file {0:?} is no key: {1}; make one with `openssl rand -hex 32`, and copy it to every member"
    )]
    Key(PathBuf, InvalidKey),
    #[error("this needs the capabilities NET_ADMIN and NET_RAW, as root has them: {0}")]
    Permission(io::Error),
    #[error(
        "cannot listen on UDP port {0}: {1}; stop what uses it, or give every member another --port"
    )]
    Port(u16, io::Error),
    #[error("cannot start: {0}")]
    System(#[from] io::Error),
}

/// What outlasts a session.
struct Daemon {
    options: Options,
    settings: Settings,
    key: Key,
    network: watch::Receiver<Network>,
    kernel: Kernel,
    publisher: Publisher,
    shutdown: Shutdown,
}

/// Runs until SIGTERM or SIGINT.
pub async fn run(options: Options) -> Result<(), Error> {
    let addresses = options.addresses()?;
    let key = Key::read(&options.key_file, addresses[0])
        .map_err(|error| Error::Key(options.key_file.clone(), error))?;
    Lease::check_permission().map_err(Error::Permission)?;
    Socket::new(Domain::PACKET, Type::RAW, None).map_err(Error::Permission)?;
    options.log.init();
    let shutdown = Shutdown::on_signal()?;
    info!(version = env!("CARGO_PKG_VERSION"), ?addresses, "starting");

    let wanted = Exclusions::none().asking_for([], addresses.iter().map(|&it| it..=it));
    let host_name = nix::unistd::gethostname().map_err(io::Error::from)?.to_string_lossy().into();
    let mut daemon = Daemon {
        network: Network::watch(watch::channel(wanted).1)?,
        kernel: Kernel::start(addresses.clone())?,
        publisher: Publisher::start(options.http_port).await,
        settings: Settings { addresses, peers: options.peers.clone(), host_name },
        options,
        key,
        shutdown,
    };
    while let Some(own) = daemon.await_interface().await {
        if Session::open(&mut daemon, own)?.run().await == End::Stopped {
            break;
        }
    }
    daemon.kernel.finish();
    Ok(())
}

impl Daemon {
    /// Returns this node's own address on the cluster's subnet, or `None` if it is to stop.
    async fn await_interface(&mut self) -> Option<IpAddr> {
        let cluster = self.settings.addresses[0];
        loop {
            let links = self.network().links;
            let problem = match links.iter().find_map(|it| Some((it.address_beside(cluster)?, it)))
            {
                Some((own, _)) if own != cluster => return Some(own),
                Some((_, link)) => Reason::AddressInUse.because(format!(
                    "{cluster} is not taken, because it is the first address of {}; choose an \
                     unused --address, or stop the tool that has put it there",
                    link.name
                )),
                None => Problem::no_interface(cluster),
            };
            let addresses = self.settings.addresses.clone();
            self.publisher.publish(Status {
                addresses,
                problems: vec![problem],
                ..Status::default()
            });
            tokio::select! {
                changed = self.network.changed() => changed.ok()?,
                () = self.shutdown.requested() => return None,
            }
        }
    }

    /// With only the links on the addresses' subnets.
    fn network(&mut self) -> Network {
        let mut network = self.network.borrow_and_update().clone();
        let addresses = &self.settings.addresses;
        network.links.retain(|link| addresses.iter().any(|&it| link.is_on_subnet_of(it)));
        network
    }
}
