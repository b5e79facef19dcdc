//! Finds the router on an unnumbered link, by router advertisements (RFC 4861).

use std::io;
use std::mem::MaybeUninit;
use std::net::{Ipv6Addr, SocketAddrV6};
use std::time::Duration;

use lodestone_host::AsyncSocket;
use lodestone_host::bpf::{Field, Filter};
use socket2::{Domain, Protocol, Socket, Type};
use tokio::time::timeout;

use crate::Failure;

/// Returns the link-local address of the first router to advertise itself on an interface.
pub(super) async fn find_router(name: &str, index: u32) -> Result<Ipv6Addr, Failure> {
    let socket = Socket::new(Domain::IPV6, Type::RAW, Some(Protocol::ICMPV6))?;
    // No router has forwarded a packet whose hop limit is 255 (RFC 4861 6.1.2).
    let advertisements = Filter::new().require(Field::Byte(0), ADVERTISEMENT[0].into());
    // Another speaker's is blank, where a router's has a hop limit, a lifetime or an option.
    let routers = (advertisements.require(Field::IpByte(7), 255))
        .pass_within(Field::Word(4), &[1..=u32::MAX])
        .require_within(Field::Byte(ADVERTISEMENT.len() as u32), 0..=255);
    socket.attach_filter(&routers.or_pass())?;
    socket.bind_device(Some(name.as_bytes()))?;
    socket.set_multicast_hops_v6(255)?;
    socket.set_multicast_loop_v6(false)?;
    let socket = AsyncSocket::new(socket)?;
    // What came before the filter and the device were set has passed neither.
    while socket.socket().recv(&mut [MaybeUninit::uninit()]).is_ok() {}

    // The router finds us the same way, and accepts no connection before it has.
    for (message, group) in [(&ADVERTISEMENT[..], ALL_NODES), (&SOLICITATION, ALL_ROUTERS)] {
        socket.socket().send_to(message, &SocketAddrV6::new(group, 0, 0, index).into())?;
    }
    let heard = timeout(ANSWER_TIMEOUT, next_advertiser(&socket)).await;
    Ok(heard.map_err(|_| Failure::NoRouterOnLink(name.to_owned()))??)
}

async fn next_advertiser(socket: &AsyncSocket) -> io::Result<Ipv6Addr> {
    loop {
        let (_, sender) = socket.read_with(|s| s.recv_from(&mut [MaybeUninit::uninit()])).await?;
        if let Some(sender) = sender.as_socket_ipv6().filter(|s| s.ip().is_unicast_link_local()) {
            return Ok(*sender.ip());
        }
    }
}

/// RFC 4861 6.2.6 lets a router take 3.5 s to answer.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(4);
const ALL_NODES: Ipv6Addr = Ipv6Addr::new(0xff02, 0, 0, 0, 0, 0, 0, 1);
const ALL_ROUTERS: Ipv6Addr = Ipv6Addr::new(0xff02, 0, 0, 0, 0, 0, 0, 2);
const SOLICITATION: [u8; 8] = [133, 0, 0, 0, 0, 0, 0, 0];
/// Its lifetime of zero keeps anyone from taking this host for a default router.
const ADVERTISEMENT: [u8; 16] = [134, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0];
