//! The packets that rules show to a program, as in `linux/netfilter/nfnetlink_log.h`.

use std::io;

use nix::sys::socket::{setsockopt, sockopt::RcvBufForce};

use super::message::{LONGEST_DATAGRAM, attribute, exchange, find, message, number, open, replies};
use crate::{AsyncSocket, Mac};

/// The reader of one group of the kernel's log.
#[derive(Debug)]
pub struct Log {
    socket: AsyncSocket,
    buffer: Vec<u8>,
}

/// A packet that arrived by Ethernet.
#[derive(Clone, Copy, Debug)]
pub struct Logged<'a> {
    pub link: u32,
    pub sender: Mac,
    /// Its beginning, from the IP header on.
    pub bytes: &'a [u8],
}

impl Log {
    /// Reads the first `length` bytes of each packet. Must be called inside a tokio runtime.
    pub fn open(group: u16, length: u32) -> io::Result<Self> {
        let socket = open()?;
        setsockopt(&socket, RcvBufForce, &RECEIVE_BUFFER)
            .or_else(|_| socket.set_recv_buffer_size(RECEIVE_BUFFER))?;
        let settings = [
            attribute(NFULA_CFG_CMD, &[NFULNL_CFG_CMD_BIND]),
            attribute(
                NFULA_CFG_MODE,
                &[&length.to_be_bytes()[..], &[NFULNL_COPY_PACKET, 0]].concat(),
            ),
            // In hundredths of a second: how long the kernel gathers packets for one datagram.
            number(NFULA_CFG_TIMEOUT, 1),
        ];
        exchange(&socket, &message(NFULNL_MSG_CONFIG, 0, 0, group, &settings.concat()), |_| {})?;
        Ok(Self { socket: AsyncSocket::new(socket)?, buffer: vec![0; LONGEST_DATAGRAM] })
    }

    /// Waits for packets. An error means that some were lost. Cancel safe.
    pub async fn next(&mut self) -> io::Result<impl Iterator<Item = Logged<'_>>> {
        let length = self.socket.recv(&mut self.buffer).await?;
        Ok(replies(&self.buffer[..length]).filter_map(|reply| {
            let attributes = reply.ok()??;
            let link = find(attributes, NFULA_IFINDEX_INDEV)?.try_into().ok()?;
            // A length and padding come before the address.
            let sender = find(attributes, NFULA_HWADDR)?.get(4..10)?.try_into().ok()?;
            let bytes = find(attributes, NFULA_PAYLOAD)?;
            Some(Logged { link: u32::from_be_bytes(link), sender: Mac(sender), bytes })
        }))
    }
}

const RECEIVE_BUFFER: usize = 2 << 20;

const NFULNL_MSG_CONFIG: u16 = 4 << 8 | 1;
const NFULNL_CFG_CMD_BIND: u8 = 1;
const NFULNL_COPY_PACKET: u8 = 2;
const NFULA_CFG_CMD: u16 = 1;
const NFULA_CFG_MODE: u16 = 2;
const NFULA_CFG_TIMEOUT: u16 = 4;
const NFULA_IFINDEX_INDEV: u16 = 4;
const NFULA_HWADDR: u16 = 8;
const NFULA_PAYLOAD: u16 = 9;
