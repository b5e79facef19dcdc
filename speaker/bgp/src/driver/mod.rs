//! Runs a [`Session`] over TCP.
#![expect(clippy::disallowed_methods, reason = "a driver owns the clock")]

mod discovery;
mod occupancy;
mod path;
mod socket;

use std::future::pending;
use std::io::ErrorKind::{HostUnreachable, NetworkUnreachable, TimedOut, WouldBlock};
use std::pin::pin;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::io::{AsyncWriteExt, Interest, sink};
use tokio::net::TcpStream;
use tokio::runtime::Handle;
use tokio::sync::{Notify, mpsc, watch};
use tokio::time::{sleep_until, timeout};

use crate::{Addresses, Failure, Farewell, Path, RouteChange, Session, Settings, State, Status};

/// A session that runs in a task of its own, so that no method waits for the router. Dropping it
/// is a [`Farewell::Deconfigured`].
#[derive(Debug)]
pub struct Peer {
    commands: mpsc::UnboundedSender<Command>,
    status: watch::Receiver<Status>,
}

impl Peer {
    /// Starts the session. `changed` is woken when its state, path or last failure changes, and
    /// when its routes have been sent. For `rivals`, see [`Session::yield_to`].
    pub fn spawn(
        runtime: &Handle,
        settings: Settings,
        rivals: &[Addresses],
        changed: Arc<Notify>,
    ) -> Self {
        let (commands, inbox) = mpsc::unbounded_channel();
        let (publisher, status) = watch::channel(Status::default());
        let mut session = Session::new(settings, rand::random(), Instant::now());
        rivals.iter().for_each(|&rival| session.yield_to(rival));
        runtime.spawn(Driver { session, inbox, publisher, changed, stopping: false }.run());
        Self { commands, status }
    }

    /// See [`Session::apply`]. Changes given together are packed together.
    pub fn apply(&self, changes: Vec<RouteChange>) {
        self.send(Command::Apply(changes));
    }

    /// See [`Session::mark_synced`].
    pub fn mark_synced(&self) {
        self.send(Command::MarkSynced);
    }

    /// See [`Session::configure`].
    pub fn configure(&self, settings: Settings) {
        self.send(Command::Configure(settings));
    }

    /// See [`Session::renew_offer`].
    pub fn renew_offer(&self) {
        self.send(Command::RenewOffer);
    }

    /// See [`Session::handle_path_down`].
    pub fn handle_path_down(&self) {
        self.send(Command::PathDown);
    }

    /// See [`Session::stop`]. The future waits for the router to hear of it: a second at most, or
    /// five for a planned restart. It returns the last failure.
    pub fn stop(mut self, farewell: Farewell) -> impl Future<Output = Option<Failure>> {
        self.send(Command::Stop(farewell));
        async move {
            while self.status.changed().await.is_ok() {}
            self.status.borrow().last_failure.clone()
        }
    }

    /// The latest status, in a form that can be kept and read from any thread.
    pub fn status(&self) -> &watch::Receiver<Status> {
        &self.status
    }

    fn send(&self, command: Command) {
        // The task outlives this handle unless its runtime has been shut down.
        let _ = self.commands.send(command);
    }
}

#[derive(Debug)]
enum Command {
    Apply(Vec<RouteChange>),
    MarkSynced,
    Configure(Settings),
    RenewOffer,
    PathDown,
    Stop(Farewell),
}

struct Driver {
    session: Session,
    inbox: mpsc::UnboundedReceiver<Command>,
    publisher: watch::Sender<Status>,
    changed: Arc<Notify>,
    /// Set by the last command. The handle is dropped after it, which must not count as another.
    stopping: bool,
}

impl Driver {
    async fn run(mut self) {
        while !self.session.is_stopped() {
            if self.session.state() == State::Idle {
                self.turn(pending::<()>()).await;
            } else if let Some(stream) = self.connect().await {
                self.converse(&stream).await;
                self.publish();
                // The connection is given up whether or not the router takes the last words.
                let _ = timeout(LINGER, close(stream, &self.session.take_last_words())).await;
            }
        }
        self.publish();
    }

    async fn connect(&mut self) -> Option<TcpStream> {
        let settings = self.session.settings().clone();
        let path = match self.session.urgent_path() {
            Some(path) => path.clone(),
            None => self.find_free_path(&settings).await?,
        };
        let limit = self.session.acknowledgement_limit();
        let stream = self.attempt(socket::connect(&settings, &path, limit)).await?;
        self.session.handle_connected(Instant::now());
        Some(stream)
    }

    async fn find_free_path(&mut self, settings: &Settings) -> Option<Path> {
        let path = self.attempt(path::find(settings)).await?;
        if self.session.yields_to(path.addresses()) {
            self.session.handle_connect_failure(Failure::Rival(path.addresses()), Instant::now());
            return None;
        }
        self.attempt(occupancy::require_free(settings, &path)).await?;
        self.session.handle_path(path.clone());
        Some(path)
    }

    /// Runs one step of connecting, until it fails or the session gives up.
    async fn attempt<T>(&mut self, step: impl Future<Output = Result<T, Failure>>) -> Option<T> {
        let mut step = pin!(step);
        while self.session.state() == State::Connect {
            match self.turn(&mut step).await {
                Some(Ok(outcome)) => return Some(outcome),
                Some(Err(failure)) => self.session.handle_connect_failure(failure, Instant::now()),
                None => {}
            }
        }
        None
    }

    async fn converse(&mut self, stream: &TcpStream) {
        let mut buffer = vec![0; 8192];
        // The other family's next hop is no part of the connection, so TCP would not miss it.
        let borrowed = self.session.status().path.filter(|_| self.session.settings().dual_stack);
        let mut review = pin!(async {
            let Some(path) = borrowed else { return pending().await };
            if path::renumbering(path).await.is_err() {
                pending::<()>().await;
            }
        });
        while self.session.state() != State::Idle {
            let waiting = self.session.poll_transmit(Instant::now());
            let written = if waiting.is_empty() { Ok(0) } else { stream.try_write(waiting) };
            let interest = match written {
                Ok(sent @ 1..) => {
                    self.session.handle_sent(sent);
                    continue;
                }
                Err(error) if error.kind() == WouldBlock => Interest::READABLE | Interest::WRITABLE,
                Err(error) if has_timed_out(&error) => {
                    return self.session.handle_unacknowledged(Instant::now());
                }
                // Reading finds an error too, after the NOTIFICATION that may explain it.
                _ => Interest::READABLE,
            };
            let renumbered = async {
                tokio::select! {
                    _ = stream.ready(interest) => false,
                    () = &mut review => true,
                }
            };
            match self.turn(renumbered).await {
                None => continue,
                Some(true) => return self.session.handle_renumbered(Instant::now()),
                Some(false) => {}
            }
            match stream.try_read(&mut buffer) {
                Ok(count @ 1..) => self.session.handle_bytes(&buffer[..count], Instant::now()),
                Err(error) if error.kind() == WouldBlock => {}
                Err(error) if has_timed_out(&error) => {
                    self.session.handle_unacknowledged(Instant::now());
                }
                _ => self.session.handle_closed(Instant::now()),
            }
            // A router that sends without pause must not starve the timers or the other sessions.
            tokio::task::yield_now().await;
        }
    }

    /// Waits for `io`, or else handles one command or timeout and returns none.
    async fn turn<T>(&mut self, io: impl Future<Output = T>) -> Option<T> {
        self.publish();
        let deadline = self.session.poll_timeout();
        tokio::select! {
            outcome = io => return Some(outcome),
            command = self.inbox.recv(), if !self.stopping => {
                self.obey(command.unwrap_or(Command::Stop(Farewell::Deconfigured)));
            }
            Some(()) = async { sleep_until(deadline?.into()).await; Some(()) } => {
                self.session.handle_timeout(Instant::now());
            }
        }
        None
    }

    fn obey(&mut self, command: Command) {
        match command {
            Command::Apply(changes) => changes.into_iter().for_each(|c| self.session.apply(c)),
            Command::MarkSynced => self.session.mark_synced(),
            Command::Configure(settings) => self.session.configure(settings, Instant::now()),
            Command::RenewOffer => self.session.renew_offer(Instant::now()),
            Command::PathDown => self.session.handle_path_down(Instant::now()),
            Command::Stop(farewell) => {
                self.session.stop(farewell, Instant::now());
                self.stopping = true;
            }
        }
    }

    fn publish(&self) {
        let old = self.publisher.send_replace(self.session.status());
        let new = self.publisher.borrow();
        if (old.state, old.routes_sent, &old.path, &old.last_failure)
            != (new.state, new.routes_sent, &new.path, &new.last_failure)
        {
            self.changed.notify_one();
        }
    }
}

/// When TCP gives up, it reports the last ICMP error or failure of ARP if there was one.
fn has_timed_out(error: &std::io::Error) -> bool {
    matches!(error.kind(), TimedOut | HostUnreachable | NetworkUnreachable)
}

/// Closing with input unread would send a reset, and the router could lose the last words.
async fn close(mut stream: TcpStream, last_words: &[u8]) -> std::io::Result<()> {
    stream.write_all(last_words).await?;
    stream.shutdown().await?;
    tokio::io::copy(&mut stream, &mut sink()).await.map(drop)
}

const LINGER: Duration = Duration::from_secs(1);
