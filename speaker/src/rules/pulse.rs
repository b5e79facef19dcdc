//! Shows the tables that the speaker lives. It has a thread of its own, which never waits for them.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender, channel};
use std::thread::{Builder, JoinHandle};
use std::time::Duration;

use lodestone_host::nftables::Family;

use super::frames::Frames;
use super::neighbors::Hop;
use super::segment::{Flow, Segment, probe_source};
use super::table::{CONTROL_PORT, PULSE_TIME};

pub(super) struct Pulse {
    changes: Sender<Vec<Family>>,
    thread: JoinHandle<()>,
}

impl Pulse {
    /// `port` tells it from another installation's.
    pub(super) fn start(port: u16) -> io::Result<Self> {
        let frames = Frames::open()?;
        let (changes, inbox) = channel();
        let thread =
            Builder::new().name("pulse".into()).spawn(move || beat(&frames, port, &inbox))?;
        Ok(Self { changes, thread })
    }

    /// Names the tables that have deputies. With none, the thread sleeps.
    pub(super) fn set(&self, families: Vec<Family>) {
        let _ = self.changes.send(families);
    }

    /// Returns after the last beat.
    pub(super) fn stop(self) {
        drop(self.changes);
        let _ = self.thread.join();
    }
}

fn beat(frames: &Frames, port: u16, changes: &Receiver<Vec<Family>>) {
    let mut families = Vec::new();
    loop {
        match changes.recv_timeout(if families.is_empty() { Duration::MAX } else { INTERVAL }) {
            Ok(changed) => families = changed,
            Err(RecvTimeoutError::Timeout) => {}
            Err(RecvTimeoutError::Disconnected) => return,
        }
        for &family in &families {
            frames.send(Hop::LOOPBACK, segment(family, port));
        }
    }
}

/// If the tables are gone, no route takes it off the node.
fn segment(family: Family, port: u16) -> Segment {
    let localhost: IpAddr = match family {
        Family::V4 => Ipv4Addr::LOCALHOST.into(),
        Family::V6 => Ipv6Addr::LOCALHOST.into(),
    };
    let source = SocketAddr::new(probe_source(family), port);
    let destination = SocketAddr::new(localhost, CONTROL_PORT);
    Segment::bare(Flow { source, destination }, 64)
}

const INTERVAL: Duration = Duration::from_millis(PULSE_TIME.as_millis() as u64 * 2 / 5);
