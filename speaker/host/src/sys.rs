//! The few system calls that have no safe wrapper. All of the project's `unsafe` is here.
#![allow(unsafe_code)]

use std::ffi::CString;
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::os::fd::AsRawFd;
use std::task::{Context, Poll};

use socket2::{SockAddr, SockAddrStorage, Socket};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

use crate::MAX_TCP_MD5_KEY;

/// A non-blocking socket of any domain, driven by the current tokio runtime.
///
/// It never hands out the socket mutably, which is what keeps its registration sound.
#[derive(Debug)]
pub struct AsyncSocket(AsyncFd<Socket>);

impl AsyncSocket {
    /// Makes `socket` non-blocking and registers it. Must be called inside a tokio runtime.
    pub fn new(socket: Socket) -> io::Result<Self> {
        socket.set_nonblocking(true)?;
        // SAFETY: `Socket` owns its descriptor, and it cannot be replaced through a shared reference.
        Ok(Self(unsafe { AsyncFd::register(socket) }?))
    }

    /// The socket, for options and for sends that may fail with `WouldBlock`.
    pub fn socket(&self) -> &Socket {
        self.0.get_ref()
    }

    /// Repeats `read` whenever the socket is readable, until it does not block. Cancel safe.
    pub async fn read_with<T>(&self, read: impl FnMut(&Socket) -> io::Result<T>) -> io::Result<T> {
        self.0.async_io(Interest::READABLE | Interest::ERROR, read).await
    }

    /// Ready once after each arrival. The caller must then read until the socket would block.
    pub fn poll_arrival(&self, context: &mut Context<'_>) -> Poll<()> {
        self.0
            .poll_read_ready(context)
            .map(|ready| ready.into_iter().for_each(|mut it| it.clear_ready()))
    }

    /// Receives one packet. Cancel safe.
    pub async fn recv(&self, buffer: &mut [u8]) -> io::Result<usize> {
        self.read_with(|mut socket| io::Read::read(&mut socket, buffer)).await
    }
}

/// The packet(7) address of an interface, an EtherType and a destination, which `bind` ignores.
pub fn link_address(interface_index: u32, ether_type: u16, destination: [u8; 6]) -> SockAddr {
    let mut storage = SockAddrStorage::zeroed();
    // SAFETY: `sockaddr_ll` is one of this platform's socket address types.
    let address = unsafe { storage.view_as::<libc::sockaddr_ll>() };
    address.sll_family = libc::AF_PACKET as libc::sa_family_t;
    address.sll_protocol = ether_type.to_be();
    address.sll_ifindex = interface_index.cast_signed();
    address.sll_halen = 6;
    address.sll_addr[..6].copy_from_slice(&destination);
    // SAFETY: the storage holds an initialised address of this family and length.
    unsafe { SockAddr::new(storage, size_of::<libc::sockaddr_ll>() as libc::socklen_t) }
}

/// The index of the interface with this name, if there is one.
pub fn interface_index(name: &str) -> Option<u32> {
    // musl would cut a long name short, and might find another interface by the rest.
    let name = CString::new(name).ok().filter(|_| name.len() < libc::IFNAMSIZ)?;
    // SAFETY: `name` ends in a NUL, and outlives the call.
    let index = unsafe { libc::if_nametoindex(name.as_ptr()) };
    (index != 0).then_some(index)
}

/// Unmaps the program's code. What runs again is mapped again, from the page cache.
pub fn unmap_code() {
    unsafe extern "C" {
        static __executable_start: u8;
        static etext: u8;
    }
    let start = &raw const __executable_start;
    // Whole pages of any size, so that nothing after the code is included.
    let length = ((&raw const etext).addr() - start.addr()) & !0xffff;
    // SAFETY: the linker puts only read-only parts of the file between these symbols (end(3)), so
    // each page comes back as it was.
    unsafe { libc::madvise(start.cast_mut().cast(), length, libc::MADV_DONTNEED) };
}

/// Signs the segments exchanged with `peer` (RFC 2385). An empty key removes the signature.
pub fn set_tcp_md5_key(socket: &Socket, peer: IpAddr, key: &[u8]) -> io::Result<()> {
    /// `struct tcp_md5sig` of linux/tcp.h.
    #[repr(C)]
    struct Signature {
        peer: SockAddrStorage,
        flags: u8,
        prefix_length: u8,
        key_length: u16,
        interface_index: libc::c_int,
        key: [u8; MAX_TCP_MD5_KEY],
    }

    if key.len() > MAX_TCP_MD5_KEY {
        let message = format!("a TCP MD5 key is at most {MAX_TCP_MD5_KEY} bytes long");
        return Err(io::Error::new(io::ErrorKind::InvalidInput, message));
    }
    let mut signature = Signature {
        peer: SockAddr::from(SocketAddr::new(peer, 0)).as_storage(),
        flags: 0,
        prefix_length: 0,
        key_length: key.len() as u16,
        interface_index: 0,
        key: [0; MAX_TCP_MD5_KEY],
    };
    signature.key[..key.len()].copy_from_slice(key);
    // SAFETY: the pointer and the length describe `signature`, which outlives the call.
    let result = unsafe {
        libc::setsockopt(
            socket.as_raw_fd(),
            libc::IPPROTO_TCP,
            libc::TCP_MD5SIG,
            (&raw const signature).cast(),
            size_of::<Signature>() as libc::socklen_t,
        )
    };
    if result == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}
