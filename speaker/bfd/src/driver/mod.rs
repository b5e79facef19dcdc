//! Runs a [`Session`] over UDP (RFC 5881, RFC 5883).
#![expect(clippy::disallowed_methods, reason = "a driver owns the clock")]

mod echo;
mod socket;

use std::io;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::runtime::Handle;
use tokio::sync::{Notify, watch};
use tokio::task::AbortHandle;
use tokio::time::{sleep, sleep_until, timeout};

use self::echo::Echo;
use self::socket::Channel;
use crate::{InvalidPacket, Packet, Session, Settings, State, Status, Transmit};

/// What a session watches. There can be only one session for each.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Path {
    /// This host's address.
    pub local: IpAddr,
    /// The router's address.
    pub remote: IpAddr,
    /// The index of the interface toward the router.
    pub interface: u32,
    /// The VRF or the interface to send through.
    pub device: Option<String>,
    /// Whether routers may lie between the two.
    pub multihop: bool,
}

/// A snapshot of a [`Monitor`].
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Report {
    /// The session's own status.
    pub status: Status,
    /// What keeps the session from working, where that is more than silence.
    pub problem: Option<Problem>,
}

/// What keeps a session from working.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Problem {
    /// With the system's error.
    #[error("cannot use the BFD sockets: {0}")]
    Sockets(String),
    /// With the system's error.
    #[error("cannot use echo mode: {0}")]
    Echo(String),
    /// The router's packets have the A bit.
    #[error("{}", InvalidPacket::Authenticated)]
    Authenticated,
}

/// A session that runs in a task of its own. Dropping it ends the session without a word.
#[derive(Debug)]
pub struct Monitor {
    orders: watch::Sender<Orders>,
    report: watch::Receiver<Report>,
    task: AbortHandle,
}

impl Monitor {
    /// Starts the session. Multihop packets with a TTL under `minimum_ttl` are dropped. `changed`
    /// is woken when the state or the problem changes.
    pub fn spawn(
        runtime: &Handle,
        path: Path,
        settings: Settings,
        minimum_ttl: u8,
        changed: Arc<Notify>,
    ) -> Self {
        let (orders, inbox) = watch::channel(Orders { settings, minimum_ttl, ending: None });
        let (publisher, report) = watch::channel(Report::default());
        let session = Session::new(settings, rand::random(), Instant::now());
        let driver = Driver { path, session, inbox, publisher, changed };
        Self { orders, report, task: runtime.spawn(driver.run()).abort_handle() }
    }

    /// See [`Session::configure`].
    pub fn configure(&self, settings: Settings, minimum_ttl: u8) {
        self.orders.send_if_modified(|orders| {
            let new = Orders { settings, minimum_ttl, ..*orders };
            std::mem::replace(orders, new) != new
        });
    }

    /// Sends AdminDown at once, and repeats it for a few seconds unless the monitor is dropped.
    pub fn disable(&self) {
        self.orders.send_modify(|orders| orders.ending = Some(Ending::Disable));
    }

    /// See [`Session::suspend`].
    pub fn suspend(&self, silence: Duration) {
        self.orders.send_modify(|orders| orders.ending = Some(Ending::Suspend(silence)));
    }

    /// Waits, a second at most, until AdminDown has been sent or the suspension is confirmed.
    pub async fn ended(mut self) {
        let disabled = self.report.wait_for(|report| report.status.state == State::AdminDown);
        // An error means that the task has ended, which is what a suspension does.
        let _ = timeout(Duration::from_secs(1), disabled).await;
    }

    /// Whether the task has ended, after [`disable`](Self::disable) or [`suspend`](Self::suspend).
    pub fn is_finished(&self) -> bool {
        self.task.is_finished()
    }

    /// The latest report, in a form that can be kept and read from any thread.
    pub fn report(&self) -> &watch::Receiver<Report> {
        &self.report
    }
}

impl Drop for Monitor {
    fn drop(&mut self) {
        self.task.abort();
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Orders {
    settings: Settings,
    minimum_ttl: u8,
    ending: Option<Ending>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Ending {
    Disable,
    Suspend(Duration),
}

struct Driver {
    path: Path,
    session: Session,
    inbox: watch::Receiver<Orders>,
    publisher: watch::Sender<Report>,
    changed: Arc<Notify>,
}

impl Driver {
    async fn run(mut self) {
        let mut orders = self.inbox.clone();
        let disabled = async {
            let _ = orders.wait_for(|orders| orders.ending == Some(Ending::Disable)).await;
            sleep(FAREWELL).await;
        };
        let serving = async {
            while let Err(error) = self.serve().await {
                self.set_problem(Some(Problem::Sockets(error.to_string())));
                sleep(RETRY).await;
            }
        };
        tokio::select! {
            () = disabled => {}
            () = serving => {}
        }
    }

    /// Runs the session until it is suspended.
    async fn serve(&mut self) -> io::Result<()> {
        let port = if self.path.multihop { MULTIHOP_PORT } else { SINGLE_HOP_PORT };
        let control = Channel::open(&self.path, port, 255)?;
        let mut echo = None;
        self.set_problem(None);
        self.obey(&control, &mut echo)?;
        while !self.session.is_suspended() {
            let now = Instant::now();
            while let Some(transmit) = self.session.poll_transmit(now) {
                match (transmit, &echo) {
                    (Transmit::Control(packet), _) => control.send(&packet.to_bytes()),
                    (Transmit::Echo, Some(echo)) => echo.send(),
                    (Transmit::Echo, None) => {}
                }
            }
            self.publish();

            let deadline = self.session.poll_timeout(now);
            let mut buffer = [0; 256];
            // Packets come first, so that a stall of this thread is not blamed on the router.
            tokio::select! {
                biased;
                Ok(()) = self.inbox.changed() => self.obey(&control, &mut echo)?,
                length = control.receive(&mut buffer) => self.handle_datagram(&buffer[..length?]),
                Some(()) = async { echo.as_mut()?.returned().await; Some(()) } => {
                    self.session.handle_echo();
                }
                Some(()) = async { sleep_until(deadline?.into()).await; Some(()) } => {}
            }
        }
        Ok(())
    }

    fn obey(&mut self, control: &Channel, echo: &mut Option<Echo>) -> io::Result<()> {
        let Orders { mut settings, minimum_ttl, ending } = *self.inbox.borrow_and_update();
        control.require_ttl(if self.path.multihop { minimum_ttl } else { 255 })?;
        if settings.echo_interval.is_none() || !Echo::is_possible(&self.path) {
            *echo = None;
        } else if echo.is_none() {
            let opened = Echo::open(&self.path);
            self.set_problem(opened.as_ref().err().map(|error| Problem::Echo(error.to_string())));
            *echo = opened.ok();
        }
        settings.echo_interval.take_if(|_| echo.is_none());
        self.session.configure(settings);
        match ending {
            Some(Ending::Disable) => self.session.disable(),
            Some(Ending::Suspend(silence)) => self.session.suspend(silence),
            None => {}
        }
        Ok(())
    }

    fn handle_datagram(&mut self, bytes: &[u8]) {
        match Packet::parse(bytes) {
            Ok(packet) => {
                let before = self.session.status().state;
                self.session.handle_packet(packet, Instant::now());
                if self.session.status().state != before
                    && self.publisher.borrow().problem == Some(Problem::Authenticated)
                {
                    self.set_problem(None);
                }
            }
            Err(InvalidPacket::Authenticated) => self.set_problem(Some(Problem::Authenticated)),
            Err(_) => {}
        }
    }

    fn publish(&self) {
        let new = self.session.status();
        self.publisher.send_modify(|report| {
            if std::mem::replace(&mut report.status, new).state != new.state {
                self.changed.notify_one();
            }
        });
    }

    fn set_problem(&self, problem: Option<Problem>) {
        if self.publisher.borrow().problem != problem {
            self.publisher.send_modify(|report| report.problem = problem);
            self.changed.notify_one();
        }
    }
}

const SINGLE_HOP_PORT: u16 = 3784;
const MULTIHOP_PORT: u16 = 4784;
/// How long AdminDown is repeated, in case some of the packets are lost.
const FAREWELL: Duration = Duration::from_secs(3);
const RETRY: Duration = Duration::from_secs(1);
