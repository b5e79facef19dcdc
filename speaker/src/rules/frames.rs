//! Sends the speaker's own segments.

use std::io;

use lodestone_host::link_address;
use socket2::{Domain, Socket, Type};
use tracing::debug;

use super::neighbors::Hop;
use super::segment::Segment;

/// What is sent here passes netfilter by, which would track it as a connection of its own.
pub(super) struct Frames(Socket);

impl Frames {
    pub(super) fn open() -> io::Result<Self> {
        Socket::new(Domain::PACKET, Type::DGRAM.nonblocking(), None).map(Self)
    }

    /// A packet that cannot be sent is lost, as it might be on the wire.
    pub(super) fn send(&self, Hop { link, mac }: Hop, segment: Segment) {
        let to = link_address(link, segment.flow.family().ether_type(), mac.0);
        if let Err(error) = self.0.send_to(&segment.encode(), &to) {
            debug!("cannot send to {mac}: {error}");
        }
    }
}
