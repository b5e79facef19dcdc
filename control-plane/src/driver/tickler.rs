//! Sends tickles, which may be from an address that this node does not have.

use lodestone_host::Outlet;
use lodestone_host::connections::Connection;
use nix::libc::IPPROTO_RAW;
use socket2::{Socket, Type};

use crate::tickle;

pub(super) struct Tickler(Outlet);

impl Tickler {
    pub(super) fn new() -> Self {
        Self(Outlet::new(|domain| Socket::new(domain, Type::RAW, Some(IPPROTO_RAW.into()))))
    }

    pub(super) fn send(&mut self, connection: Connection) {
        if let Some(packet) = tickle::packet(connection) {
            self.0.send(&packet, (connection.remote.ip(), 0).into());
        }
    }
}
