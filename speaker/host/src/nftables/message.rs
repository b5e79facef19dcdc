//! The messages and attributes of netfilter's netlink, as in `linux/netfilter/nfnetlink.h`.

use std::io::{self, Read};
use std::iter::from_fn;

use socket2::{Socket, Type};

/// A `nlmsghdr`, a `nfgenmsg` and the body.
pub(super) fn message(kind: u16, flags: u16, family: u8, resource: u16, body: &[u8]) -> Vec<u8> {
    let length = ((HEADER + 4 + body.len()) as u32).to_ne_bytes();
    let (kind, flags) = (kind.to_ne_bytes(), (NLM_F_REQUEST | flags).to_ne_bytes());
    [&length[..], &kind, &flags, &[0; 8], &[family, 0], &resource.to_be_bytes(), body].concat()
}

pub(crate) fn attribute(kind: u16, body: &[u8]) -> Vec<u8> {
    let mut bytes = [&(4 + body.len() as u16).to_ne_bytes(), &kind.to_ne_bytes(), body].concat();
    bytes.resize(bytes.len().next_multiple_of(4), 0);
    bytes
}

pub(crate) fn nested(kind: u16, attributes: &[Vec<u8>]) -> Vec<u8> {
    attribute(kind | NLA_F_NESTED, &attributes.concat())
}

pub(super) fn value(kind: u16, bytes: &[u8]) -> Vec<u8> {
    nested(kind, &[attribute(1, bytes)])
}

pub(super) fn number(kind: u16, number: u32) -> Vec<u8> {
    attribute(kind, &number.to_be_bytes())
}

pub(crate) fn text(kind: u16, text: &str) -> Vec<u8> {
    attribute(kind, &[text.as_bytes(), &[0]].concat())
}

/// The attributes of each message in a datagram, or the error that it reports. `None` is the end
/// of a dump.
pub(super) fn replies(mut rest: &[u8]) -> impl Iterator<Item = io::Result<Option<&[u8]>>> {
    from_fn(move || {
        let &[a, b, c, d, e, f] = rest.first_chunk()?;
        let length = u32::from_ne_bytes([a, b, c, d]) as usize;
        let (&start, attributes) = rest.get(HEADER..length)?.split_first_chunk()?;
        rest = rest.get(length.next_multiple_of(4)..).unwrap_or_default();
        Some(match (u16::from_ne_bytes([e, f]), i32::from_ne_bytes(start)) {
            (NLMSG_ERROR | NLMSG_DONE, code @ ..0) => Err(io::Error::from_raw_os_error(-code)),
            (NLMSG_ERROR | NLMSG_DONE, _) => Ok(None),
            _ => Ok(Some(attributes)),
        })
    })
}

/// The body of the attribute of one kind.
pub(super) fn find(mut attributes: &[u8], wanted: u16) -> Option<&[u8]> {
    loop {
        let &[a, b, c, d] = attributes.first_chunk()?;
        let length = usize::from(u16::from_ne_bytes([a, b]));
        let body = attributes.get(4..length)?;
        if u16::from_ne_bytes([c, d]) & !NLA_F_NESTED == wanted {
            return Some(body);
        }
        attributes = attributes.get(length.next_multiple_of(4)..)?;
    }
}

pub(super) fn open() -> io::Result<Socket> {
    let socket = Socket::new(AF_NETLINK.into(), Type::DGRAM, Some(NETLINK_NETFILTER.into()))?;
    socket.set_nonblocking(true)?;
    Ok(socket)
}

/// Sends a request, and hands on the attributes of each reply. A batch that succeeds gets none.
pub(super) fn exchange(
    mut socket: &Socket,
    request: &[u8],
    mut take: impl FnMut(&[u8]),
) -> io::Result<()> {
    #[cfg(target_os = "linux")]
    {
        use nix::sys::socket::{setsockopt, sockopt::SndBufForce};
        // A batch must go in one piece. A container may not exceed the limit, and seldom needs to.
        let size = request.len() + 4096;
        setsockopt(socket, SndBufForce, &size).or_else(|_| socket.set_send_buffer_size(size))?;
    }
    // The kernel has done the work, and replied, by the time that this returns.
    socket.send(request)?;
    let mut buffer = [0; LONGEST_DATAGRAM];
    loop {
        let length = match socket.read(&mut buffer) {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => return Ok(()),
            length => length?,
        };
        for reply in replies(&buffer[..length]) {
            reply?.map(&mut take);
        }
    }
}

/// The kernel fills no more than this, unless the reader has offered more.
pub(super) const LONGEST_DATAGRAM: usize = 8192;
pub(super) const NLM_F_DUMP: u16 = 0x300;
const HEADER: usize = 16;
const AF_NETLINK: i32 = 16;
const NETLINK_NETFILTER: i32 = 12;
const NLMSG_ERROR: u16 = 2;
const NLMSG_DONE: u16 = 3;
const NLM_F_REQUEST: u16 = 1;
const NLA_F_NESTED: u16 = 0x8000;
