//! Requests, dumps and notifications of rtnetlink(7).
//!
//! They are read from the socket itself. rtnetlink's own connection hides that a dump was
//! interrupted, and drops a message in silence if one of its attributes does not parse.

pub mod connections;
mod lease;
mod message;
pub mod routing;

use std::collections::HashSet;
use std::io::{self, Read};
use std::os::fd::AsFd;

use rtnetlink::packet_core::{
    NLM_F_ACK, NLM_F_DUMP, NLM_F_DUMP_INTR, NLM_F_REQUEST, NLMSG_DONE, NLMSG_ERROR, NetlinkBuffer,
};
use rtnetlink::sys::{self, protocols::NETLINK_ROUTE};
use socket2::Socket;

pub use self::lease::Lease;
pub use self::message::Address;
pub(crate) use self::message::{Interface, Message, Route};
use crate::AsyncSocket;
use crate::nftables::Family;

/// Every address on this host's interfaces, in the kernel's order.
pub fn addresses() -> io::Result<Vec<Address>> {
    let mut seen = HashSet::new();
    let addresses = dump(Table::Addresses)?.into_iter().filter_map(|message| match message {
        Message::NewAddress(address) => seen.insert((address.link, address.net)).then_some(address),
        _ => None,
    });
    Ok(addresses.collect())
}

/// Tells when addresses come or go.
#[derive(Debug)]
pub struct AddressWatch(Subscription);

impl AddressWatch {
    /// Must be called inside a tokio runtime, and before the addresses are read.
    pub fn open() -> io::Result<Self> {
        Subscription::open(libc::RTMGRP_IPV4_IFADDR | libc::RTMGRP_IPV6_IFADDR).map(Self)
    }

    /// Waits until the addresses of an interface may have changed. Cancel safe.
    pub async fn changed(&mut self, link: u32) {
        let is_about_it = |message: &Message| match message {
            Message::NewAddress(address) | Message::DeleteAddress(address) => address.link == link,
            _ => false,
        };
        while self.0.next().await.is_ok_and(|messages| !messages.iter().any(is_about_it)) {
            tokio::task::yield_now().await;
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Table {
    Interfaces,
    Addresses,
    Routes,
}

/// Reads one of the kernel's tables.
///
/// A change in mid-dump can hide an entry that has nothing to do with it, so such a dump is made
/// again. If the table never rests, all that the attempts saw is returned, with repetitions.
pub(crate) fn dump(table: Table) -> io::Result<Vec<Message>> {
    let mut seen = Vec::new();
    for _ in 0..DUMP_ATTEMPTS {
        let (messages, progress) = request(table)?;
        if !progress.interrupted {
            return Ok(messages);
        }
        seen.extend(messages);
    }
    Ok(seen)
}

fn request(table: Table) -> io::Result<(Vec<Message>, Progress)> {
    let (kind, header_length) = match table {
        Table::Interfaces => (libc::RTM_GETLINK, message::INTERFACE_HEADER),
        Table::Addresses => (libc::RTM_GETADDR, message::ADDRESS_HEADER),
        Table::Routes => (libc::RTM_GETROUTE, message::ROUTE_HEADER),
    };
    let mut messages = Vec::new();
    let take = &mut |kind, payload: &[u8]| messages.extend(message::parse(kind, payload));
    let progress = exchange(&socket(0)?, kind, NLM_F_DUMP, &vec![0; header_length], take)?;
    Ok((messages, progress))
}

/// Sends a request, and hands on the type and the payload of each reply. `flags` must ask for a
/// dump or an acknowledgement.
fn exchange(
    mut socket: &Socket,
    kind: u16,
    flags: u16,
    body: &[u8],
    take: &mut dyn FnMut(u16, &[u8]),
) -> io::Result<Progress> {
    let bytes = [&[0; size_of::<libc::nlmsghdr>()][..], body].concat();
    let length = bytes.len() as u32;
    let mut request = NetlinkBuffer::new(bytes);
    request.set_length(length);
    request.set_message_type(kind);
    request.set_flags(NLM_F_REQUEST | flags);
    socket.send(&request.into_inner())?;

    let (mut progress, mut buffer) = (Progress::default(), vec![0; LONGEST_DATAGRAM]);
    while !progress.done {
        let length = socket.read(&mut buffer)?;
        progress.read(&buffer[..length], take)?;
    }
    Ok(progress)
}

/// A dump that was interrupted may lack an entry. Adding that again does no harm.
fn ask(kind: u16, flags: u16, body: &[u8], take: &mut dyn FnMut(&[u8])) -> io::Result<()> {
    exchange(&socket(0)?, kind, flags, body, &mut |_, payload| take(payload)).map(drop)
}

fn change(kind: u16, flags: u16, body: &[u8]) -> io::Result<()> {
    ask(kind, NLM_F_ACK | flags, body, &mut |_| {})
}

fn allowing(code: i32, outcome: io::Result<()>) -> io::Result<()> {
    outcome.or_else(|error| if error.raw_os_error() == Some(code) { Ok(()) } else { Err(error) })
}

/// The `AF_` number of a family.
fn code(family: Family) -> u8 {
    (if family == Family::V4 { libc::AF_INET } else { libc::AF_INET6 }) as u8
}

/// The notifications of some multicast groups.
#[derive(Debug)]
pub(crate) struct Subscription {
    socket: AsyncSocket,
    buffer: Vec<u8>,
}

impl Subscription {
    /// Must be called inside a tokio runtime.
    pub(crate) fn open(groups: i32) -> io::Result<Self> {
        let socket = socket(groups.cast_unsigned())?;
        socket.set_recv_buffer_size(RECEIVE_BUFFER)?;
        Ok(Self { socket: AsyncSocket::new(socket)?, buffer: vec![0; LONGEST_DATAGRAM] })
    }

    /// Waits for notifications, and takes all that there are. An error means that some were lost.
    /// Cancel safe.
    pub(crate) async fn next(&mut self) -> io::Result<Vec<Message>> {
        let first = self.socket.recv(&mut self.buffer).await;
        self.drain(first)
    }

    /// The same, without waiting.
    pub(crate) fn take(&mut self) -> io::Result<Vec<Message>> {
        self.drain(Ok(0))
    }

    /// Reads on after a loss too: what is queued is older than the dump that must follow.
    fn drain(&mut self, mut received: io::Result<usize>) -> io::Result<Vec<Message>> {
        let (mut messages, mut outcome) = (Vec::new(), Ok(()));
        loop {
            match received {
                Ok(length) => {
                    let take =
                        &mut |kind, payload: &[u8]| messages.extend(message::parse(kind, payload));
                    outcome = outcome.and(Progress::default().read(&self.buffer[..length], take));
                }
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                    return outcome.map(|()| messages);
                }
                Err(error) if error.raw_os_error() == Some(libc::ENOBUFS) => outcome = Err(error),
                Err(error) => return Err(error),
            }
            received = self.socket.socket().read(&mut self.buffer);
        }
    }
}

#[derive(Default)]
struct Progress {
    interrupted: bool,
    done: bool,
}

impl Progress {
    fn read(&mut self, mut datagram: &[u8], take: &mut dyn FnMut(u16, &[u8])) -> io::Result<()> {
        while !datagram.is_empty() {
            let header = NetlinkBuffer::new_checked(datagram).map_err(io::Error::other)?;
            self.interrupted |= header.flags() & NLM_F_DUMP_INTR != 0;
            match header.message_type() {
                NLMSG_DONE | NLMSG_ERROR => {
                    self.done = true;
                    let code = header.payload().first_chunk().copied().map(i32::from_ne_bytes);
                    if let Some(code @ ..0) = code {
                        return Err(io::Error::from_raw_os_error(-code));
                    }
                }
                kind => take(kind, header.payload()),
            }
            let length = (header.length() as usize).next_multiple_of(4);
            datagram = datagram.get(length..).unwrap_or_default();
        }
        Ok(())
    }
}

/// `groups` is a mask of the multicast groups to subscribe to.
fn socket(groups: u32) -> io::Result<Socket> {
    let mut socket = sys::Socket::new(NETLINK_ROUTE)?;
    // It lets a dump be filtered. Before Linux 4.20 all is sent, and the reader filters it.
    let _ = socket.set_netlink_get_strict_chk(true);
    socket.bind(&sys::SocketAddr::new(0, groups))?;
    Ok(socket.as_fd().try_clone_to_owned()?.into())
}

const DUMP_ATTEMPTS: usize = 3;
/// An interface's alternative names alone may take 64 KiB.
const LONGEST_DATAGRAM: usize = 128 << 10;
/// The kernel lowers this to `net.core.rmem_max`.
const RECEIVE_BUFFER: usize = 1 << 20;

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_kernel_lists_the_loopback_interface() {
        let index = crate::interface_index("lo").unwrap();
        let is_loopback = |message: &Message| match message {
            Message::NewInterface(it) => it.index == index && it.name == "lo" && !it.does_arp,
            _ => false,
        };
        assert!(dump(Table::Interfaces).unwrap().iter().any(is_loopback));
        let loopback = Address {
            link: index,
            net: "127.0.0.1/8".parse().unwrap(),
            tentative: false,
            lifetime: None,
        };
        assert!(addresses().unwrap().contains(&loopback));
    }
}
