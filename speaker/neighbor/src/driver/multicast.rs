//! Membership of solicited-node groups. The kernel then opens the interface's multicast filter,
//! and reports the groups by MLD to switches that snoop.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::net::{IpAddr, Ipv6Addr};

use socket2::{Domain, Socket, Type};
use tracing::warn;

use crate::Role;
use crate::packet::solicited_node;

type Group = (u32, Ipv6Addr);

#[derive(Default)]
pub(super) struct Memberships {
    /// How many addresses need each group.
    wanted: BTreeMap<Group, u32>,
    /// The socket that holds each membership.
    joined: BTreeMap<Group, usize>,
    pending: BTreeSet<Group>,
    /// The kernel limits the groups of one socket, so there are as many as it takes.
    sockets: Vec<Socket>,
    first_with_room: usize,
    complained: bool,
}

impl Memberships {
    pub(super) fn replace(&mut self, address: IpAddr, old: Option<&Role>, new: Option<&Role>) {
        let IpAddr::V6(address) = address else { return };
        for (role, change) in [(new, 1), (old, -1)] {
            let links = match role {
                Some(Role::Holder(links)) => links.to_vec(),
                Some(Role::StandIn(links)) => links.iter().map(|&(link, _)| link).collect(),
                None => Vec::new(),
            };
            for link in links {
                let group = (link, solicited_node(address));
                match self.wanted.get(&group).unwrap_or(&0).saturating_add_signed(change) {
                    0 => self.wanted.remove(&group),
                    count => self.wanted.insert(group, count),
                };
                self.pending.insert(group);
            }
        }
    }

    pub(super) fn has_work(&self) -> bool {
        !self.pending.is_empty()
    }

    /// Joins and leaves a few groups. Each takes the kernel longer the more there are.
    pub(super) fn work(&mut self) {
        for _ in 0..BATCH {
            let Some(group @ (link, address)) = self.pending.pop_first() else { return };
            match (self.wanted.contains_key(&group), self.joined.get(&group)) {
                (true, None) => {
                    if let Err(error) = self.join(group)
                        && !std::mem::replace(&mut self.complained, true)
                    {
                        warn!(
                            link,
                            "cannot join {address}, so neighbour solicitations may not arrive: {error}"
                        );
                    }
                }
                (false, Some(&socket)) => {
                    // This fails only if the interface is gone, and the membership with it.
                    let _ = self.sockets[socket].leave_multicast_v6(&address, link);
                    self.joined.remove(&group);
                    self.first_with_room = self.first_with_room.min(socket);
                }
                _ => {}
            }
        }
    }

    fn join(&mut self, group @ (link, address): Group) -> io::Result<()> {
        loop {
            let is_new = self.first_with_room == self.sockets.len();
            if is_new {
                self.sockets.push(Socket::new(Domain::IPV6, Type::DGRAM, None)?);
            }
            match self.sockets[self.first_with_room].join_multicast_v6(&address, link) {
                Err(error)
                    if !is_new
                        && matches!(error.raw_os_error(), Some(libc::ENOMEM | libc::ENOBUFS)) =>
                {
                    self.first_with_room += 1;
                }
                result => {
                    result?;
                    self.joined.insert(group, self.first_with_room);
                    return Ok(());
                }
            }
        }
    }
}

const BATCH: usize = 16;
