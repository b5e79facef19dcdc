//! This host's TCP connections, by sock_diag(7).

use std::io;
use std::net::{IpAddr, SocketAddr};

use rtnetlink::packet_core::{NLM_F_ACK, NLM_F_DUMP};
use socket2::{Domain, Socket, Type};

use super::message::{attribute, word};
use super::{allowing, code, exchange};
use crate::nftables::Family;

/// An IPv4 connection has IPv4 addresses here, whatever the family of its socket.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Connection {
    pub local: SocketAddr,
    pub remote: SocketAddr,
}

/// The established connections that pass a test.
pub fn list(is_wanted: impl Fn(Connection) -> bool) -> io::Result<Vec<Connection>> {
    Ok(entries(&open()?, is_wanted)?.iter().map(|entry| entry.connection).collect())
}

/// Whose a connection is, and how much it has been used.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Owner {
    /// The index of the interface or the VRF that its socket is bound to, or 0.
    pub device: u32,
    /// Its socket's, or 0 until a listener has accepted it.
    pub inode: u32,
    /// How many bytes have arrived, in the direction that has had fewer.
    pub exchanged: u64,
}

/// The same connections, by their owners.
pub fn owners(is_wanted: impl Fn(Connection) -> bool) -> io::Result<Vec<Owner>> {
    Ok(entries(&open()?, is_wanted)?.iter().map(|entry| entry.owner).collect())
}

/// Aborts those connections, and sends each a reset. It needs NET_ADMIN and
/// `CONFIG_INET_DIAG_DESTROY`.
pub fn reset(is_wanted: impl Fn(Connection) -> bool) -> io::Result<()> {
    let socket = open()?;
    entries(&socket, is_wanted)?.iter().try_for_each(|entry| {
        let request = request(entry.family, &entry.id);
        let outcome = exchange(&socket, SOCK_DESTROY, NLM_F_ACK, &request, &mut |_, _| {});
        // It has ended meanwhile, and another may have its ports.
        allowing(libc::ENOENT, allowing(libc::ESTALE, outcome.map(drop)))
    })
}

struct Entry {
    family: Family,
    /// `struct inet_diag_sockid`.
    id: [u8; ID_LENGTH],
    connection: Connection,
    owner: Owner,
}

fn entries(socket: &Socket, is_wanted: impl Fn(Connection) -> bool) -> io::Result<Vec<Entry>> {
    let is_wanted = |entry: &Entry| is_wanted(entry.connection);
    let mut all = Vec::new();
    for family in Family::ALL {
        let take = &mut |_, payload: &[u8]| all.extend(parse(family, payload).filter(is_wanted));
        exchange(socket, SOCK_DIAG_BY_FAMILY, NLM_F_DUMP, &request(family, &[0; ID_LENGTH]), take)?;
    }
    Ok(all)
}

/// `struct inet_diag_req_v2`.
fn request(family: Family, id: &[u8; ID_LENGTH]) -> Vec<u8> {
    let states = (1u32 << TCP_ESTABLISHED).to_ne_bytes();
    [&[code(family), libc::IPPROTO_TCP as u8, 1 << (INET_DIAG_INFO - 1), 0][..], &states, id]
        .concat()
}

/// `struct inet_diag_msg`.
fn parse(family: Family, payload: &[u8]) -> Option<Entry> {
    let id: [u8; ID_LENGTH] = *payload.get(4..)?.first_chunk()?;
    let end = |port: usize, address: usize| {
        let address = match family {
            Family::V4 => IpAddr::from(*id[address..].first_chunk::<4>()?),
            Family::V6 => IpAddr::from(*id[address..].first_chunk::<16>()?).to_canonical(),
        };
        Some(SocketAddr::new(address, u16::from_be_bytes([id[port], id[port + 1]])))
    };
    let connection = Connection { local: end(0, 4)?, remote: end(2, 20)? };
    // `tcpi_bytes_acked` and `tcpi_bytes_received` of `struct tcp_info`.
    let info = attribute(payload.get(MESSAGE_LENGTH..)?, INET_DIAG_INFO.into()).unwrap_or_default();
    let count = |offset: usize| Some(u64::from_ne_bytes(*info.get(offset..)?.first_chunk()?));
    let exchanged = count(120).min(count(128)).unwrap_or(0);
    let owner = Owner { device: word(&id[36..])?, inode: word(&payload[68..])?, exchanged };
    Some(Entry { family, id, connection, owner })
}

fn open() -> io::Result<Socket> {
    Socket::new(Domain::from(libc::AF_NETLINK), Type::DGRAM, Some(libc::NETLINK_SOCK_DIAG.into()))
}

const SOCK_DIAG_BY_FAMILY: u16 = 20;
const SOCK_DESTROY: u16 = 21;
const TCP_ESTABLISHED: u8 = 1;
const INET_DIAG_INFO: u8 = 2;
const MESSAGE_LENGTH: usize = 72;
const ID_LENGTH: usize = 48;

#[cfg(test)]
mod tests {
    use std::io::{Read, Write};
    use std::net::{TcpListener, TcpStream};

    use super::*;

    #[test]
    fn the_kernel_lists_a_connection_by_its_local_address() {
        let listener = TcpListener::bind("127.0.0.77:0").unwrap();
        let local = listener.local_addr().unwrap();
        let mut client = TcpStream::connect(local).unwrap();
        let (mut server, _) = listener.accept().unwrap();
        let connection = Connection { local, remote: client.local_addr().unwrap() };
        assert_eq!(list(|it| it.local == local).unwrap(), [connection]);

        server.write_all(&[0; 70]).unwrap();
        client.read_exact(&mut [0; 70]).unwrap();
        let exchanged = || owners(|it| it.local == local).unwrap()[0].exchanged;
        assert_eq!(exchanged(), 0);
        client.write_all(&[0; 50]).unwrap();
        server.read_exact(&mut [0; 50]).unwrap();
        assert_eq!(exchanged(), 50);
    }
}
