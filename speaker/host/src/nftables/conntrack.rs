//! The kernel's tracked connections, as in `linux/netfilter/nfnetlink_conntrack.h`.

use std::io;
use std::net::IpAddr;

use super::Family;
use super::message::{NLM_F_DUMP, attribute, exchange, find, message, nested, number, open};

/// A TCP connection that has had no reply.
#[derive(Clone, Debug)]
pub struct Attempt {
    /// It differs between attempts from one port.
    pub id: u32,
    /// The address that the client asked for.
    pub destination: IpAddr,
    /// NAT has given it another.
    pub is_translated: bool,
    /// The attributes that name it to the kernel.
    name: Vec<u8>,
}

impl Attempt {
    /// Hands on each one. The kernel walks its whole table for this.
    pub fn for_each(mut take: impl FnMut(Self)) -> io::Result<()> {
        let filter = [number(CTA_STATUS, 0), number(CTA_STATUS_MASK, IPS_SEEN_REPLY)].concat();
        let request = message(IPCTNL_MSG_CT_GET, NLM_F_DUMP, 0, 0, &filter);
        exchange(&open()?, &request, |reply| Self::parse(reply).into_iter().for_each(&mut take))
    }

    /// Makes the kernel take the next packet of each for a new connection.
    pub fn forget(attempts: &[Self]) -> io::Result<()> {
        let socket = open()?;
        attempts.iter().try_for_each(|Self { destination, name, .. }| {
            let family = Family::of(*destination).number();
            match exchange(&socket, &message(IPCTNL_MSG_CT_DELETE, 0, family, 0, name), |_| {}) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
                result => result,
            }
        })
    }

    fn parse(attributes: &[u8]) -> Option<Self> {
        let read = |kind| Some(u32::from_be_bytes(find(attributes, kind)?.try_into().ok()?));
        let (id, status) = (read(CTA_ID)?, read(CTA_STATUS)?);
        let tuple = find(attributes, CTA_TUPLE_ORIG)?;
        let protocol = find(find(tuple, CTA_TUPLE_PROTO)?, CTA_PROTO_NUM)?;
        // Before Linux 5.15 the filter is ignored.
        if status & IPS_SEEN_REPLY != 0 || protocol != [TCP] {
            return None;
        }
        let addresses = find(tuple, CTA_TUPLE_IP)?;
        let destination = match find(addresses, CTA_IP_V4_DST) {
            Some(bytes) => <[u8; 4]>::try_from(bytes).ok()?.into(),
            None => <[u8; 16]>::try_from(find(addresses, CTA_IP_V6_DST)?).ok()?.into(),
        };
        let zone = find(attributes, CTA_ZONE).map(|zone| attribute(CTA_ZONE, zone));
        let tuple = nested(CTA_TUPLE_ORIG, &[tuple.into()]);
        let name = [tuple, number(CTA_ID, id), zone.unwrap_or_default()].concat();
        Some(Self { id, destination, is_translated: status & IPS_DST_NAT != 0, name })
    }
}

const IPCTNL_MSG_CT_GET: u16 = 1 << 8 | 1;
const IPCTNL_MSG_CT_DELETE: u16 = 1 << 8 | 2;
const CTA_TUPLE_ORIG: u16 = 1;
const CTA_STATUS: u16 = 3;
const CTA_ID: u16 = 12;
const CTA_ZONE: u16 = 18;
const CTA_STATUS_MASK: u16 = 26;
const CTA_TUPLE_IP: u16 = 1;
const CTA_TUPLE_PROTO: u16 = 2;
const CTA_IP_V4_DST: u16 = 2;
const CTA_IP_V6_DST: u16 = 4;
const CTA_PROTO_NUM: u16 = 1;
const IPS_SEEN_REPLY: u32 = 1 << 1;
const IPS_DST_NAT: u32 = 1 << 5;
const TCP: u8 = 6;
