//! The thread that waits for the kernel, so that the election never does.

use std::collections::BTreeMap;
use std::io;
use std::net::IpAddr;
use std::thread::{self, JoinHandle};

use lodestone_host::connections::{self, Connection};
use lodestone_process::LogOnce;
use tokio::sync::{mpsc, watch};
use tracing::warn;

use super::tickler::Tickler;
use crate::node::Request;
use crate::status::{Reason, Status};

pub(super) struct Kernel {
    requests: mpsc::UnboundedSender<Request>,
    lists: mpsc::Receiver<Vec<Connection>>,
    /// Why an address that this node holds could not be added.
    faults: watch::Receiver<BTreeMap<IpAddr, io::Error>>,
    thread: JoinHandle<()>,
}

impl Kernel {
    pub(super) fn start(addresses: Vec<IpAddr>) -> io::Result<Self> {
        let (requests, mut inbox) = mpsc::unbounded_channel();
        let (outbox, lists) = mpsc::channel(1);
        let (fault_sender, faults) = watch::channel(BTreeMap::new());
        let thread = thread::Builder::new().name("kernel".into()).spawn(move || {
            let (mut complaint, mut tickler) = (LogOnce::default(), Tickler::new());
            while let Some(request) = inbox.blocking_recv() {
                let note = |address, outcome: io::Result<()>| {
                    fault_sender.send_modify(|faults| match outcome {
                        Ok(()) => _ = faults.remove(&address),
                        Err(error) => _ = faults.insert(address, error),
                    });
                    Ok(())
                };
                let outcome = match request {
                    Request::Renew(lease) => note(lease.address, lease.renew()),
                    // If that fails, the lease runs out.
                    Request::End(lease) => note(lease.address, lease.end().or(Ok(()))),
                    Request::TickleAt(address) => connections::list(|it| it.local.ip() == address).map(|list| list.into_iter().for_each(|it| tickler.send(it))),
                    Request::ResetAt(address) => connections::reset(|it| it.local.ip() == address),
                    Request::ResetTo(address) => connections::reset(|it| it.remote.ip() == address && it.local.ip() != address),
                    Request::ListConnections => {
                        connections::list(|it| addresses.contains(&it.local.ip())).map(|list| _ = outbox.try_send(list))
                    }
                };
                if let Err(error) = outcome
                    && complaint.is_new(error.kind())
                {
                    warn!(
                        "cannot list or reset connections, so some clients may hang after a move: \
                         {error}; the kernel needs CONFIG_INET_TCP_DIAG and CONFIG_INET_DIAG_DESTROY"
                    );
                }
            }
        })?;
        Ok(Self { requests, lists, faults, thread })
    }

    pub(super) fn request(&self, request: Request) {
        self.requests.send(request).expect("the thread runs while its sender lives");
    }

    /// The answer to [`Request::ListConnections`]. Cancel safe.
    pub(super) async fn connections(&mut self) -> Vec<Connection> {
        self.lists.recv().await.expect("the thread runs while its sender lives")
    }

    /// Corrects a status by the addresses that could not be added.
    pub(super) fn amend(&self, status: &mut Status) {
        for (address, error) in self.faults.borrow().iter() {
            status.held_here.retain(|held| held != address);
            status
                .problems
                .push(Reason::KernelRefused.because(format!("cannot add {address}: {error}")));
        }
    }

    /// Waits until every request is carried out.
    pub(super) fn finish(self) {
        drop(self.requests);
        let _ = self.thread.join();
    }
}
