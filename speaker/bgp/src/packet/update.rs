//! UPDATE (RFC 4271 4.3, RFC 4760).

use std::collections::BTreeSet;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use bytes::{Buf, BufMut, BytesMut};
use ipnet::IpNet;

use super::{
    HEADER_LEN, MAX_LEN, Notification, UNICAST, UPDATE, afi, family, take_value, two_octet,
    write_message,
};
use crate::{Attributes, Community, DEFAULT_LOCAL_PREF, Family, MAX_COMMUNITIES, MAX_WEIGHT};

/// Writes the UPDATEs of one family on one session. Each method returns how many it wrote.
#[derive(Clone, Copy, Debug)]
pub(crate) struct UpdateWriter {
    pub(crate) family: Family,
    pub(crate) next_hop: NextHop,
    pub(crate) local_as: u32,
    pub(crate) internal: bool,
    pub(crate) four_octet_as: bool,
}

/// Where the router should send the traffic. An IPv4 next hop serves IPv4 routes only.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum NextHop {
    V4(Ipv4Addr),
    V6(Ipv6Addr),
}

impl UpdateWriter {
    pub(crate) fn announce(
        &self,
        attributes: &Attributes,
        prefixes: &[IpNet],
        out: &mut BytesMut,
    ) -> u64 {
        let shared = self.path_attributes(attributes);
        let NextHop::V6(next_hop) = self.next_hop else {
            return pack(prefixes, ROOM - shared.len(), |nlri| write(out, &[], &shared, nlri));
        };
        // RFC 2545 3 puts a link-local address second. With no global one, routers expect it twice.
        let next_hop = next_hop.octets().repeat(1 + usize::from(next_hop.is_unicast_link_local()));
        let head = [&self.afi_safi()[..], &[next_hop.len() as u8], &next_hop, &[0]].concat();
        pack(prefixes, ROOM - shared.len() - LONG_ATTRIBUTE_HEADER - head.len(), |nlri| {
            // RFC 7606 5.1: the multiprotocol attribute goes first.
            let mut all = Vec::new();
            put_attribute(&mut all, OPTIONAL, MP_REACH, &[&head, nlri].concat());
            all.put_slice(&shared);
            write(out, &[], &all, &[]);
        })
    }

    pub(crate) fn withdraw(&self, prefixes: &[IpNet], out: &mut BytesMut) -> u64 {
        match self.next_hop {
            NextHop::V4(_) => pack(prefixes, ROOM, |nlri| write(out, nlri, &[], &[])),
            NextHop::V6(_) => {
                let room = ROOM - LONG_ATTRIBUTE_HEADER - self.afi_safi().len();
                pack(prefixes, room, |nlri| self.write_unreachable(nlri, out))
            }
        }
    }

    /// RFC 4724 2.
    pub(crate) fn end_of_rib(&self, out: &mut BytesMut) -> u64 {
        match self.family {
            Family::Ipv4 => write(out, &[], &[], &[]),
            Family::Ipv6 => self.write_unreachable(&[], out),
        }
        1
    }

    fn write_unreachable(&self, nlri: &[u8], out: &mut BytesMut) {
        let mut attribute = Vec::new();
        put_attribute(&mut attribute, OPTIONAL, MP_UNREACH, &[&self.afi_safi(), nlri].concat());
        write(out, &[], &attribute, &[]);
    }

    fn afi_safi(&self) -> [u8; 3] {
        let [high, low] = afi(self.family).to_be_bytes();
        [high, low, UNICAST]
    }

    fn path_attributes(&self, attributes: &Attributes) -> Vec<u8> {
        let length = attributes.prepend.min(MAX_PREPEND) + 1;
        let sequence = |asn: &[u8]| [vec![AS_SEQUENCE, length], asn.repeat(length.into())].concat();
        let wide_path = sequence(&self.local_as.to_be_bytes());
        let path = match (self.internal, self.four_octet_as) {
            (true, _) => Vec::new(),
            (false, true) => wide_path.clone(),
            (false, false) => sequence(&two_octet(self.local_as).to_be_bytes()),
        };
        let mut communities =
            BTreeSet::from_iter(attributes.communities.iter().take(MAX_COMMUNITIES));
        communities.extend(attributes.is_draining.then_some(&GRACEFUL_SHUTDOWN));
        let (mut standard, mut large) = (Vec::new(), Vec::new());
        for &community in communities {
            match community {
                Community::Standard(a, b) => standard.extend([a, b].map(u16::to_be_bytes)),
                Community::Large(a, b, c) => large.extend([a, b, c].map(u32::to_be_bytes)),
            }
        }

        let mut out = Vec::new();
        put_attribute(&mut out, TRANSITIVE, ORIGIN, &[IGP]);
        put_attribute(&mut out, TRANSITIVE, AS_PATH, &path);
        if let NextHop::V4(next_hop) = self.next_hop {
            put_attribute(&mut out, TRANSITIVE, NEXT_HOP, &next_hop.octets());
        }
        if let Some(med) = attributes.med {
            put_attribute(&mut out, OPTIONAL, MULTI_EXIT_DISC, &med.to_be_bytes());
        }
        if self.internal {
            // RFC 8326 4: routers act on the community only when it comes from another AS.
            let lowered = attributes.is_draining.then_some(0);
            let preference = lowered.or(attributes.local_pref).unwrap_or(DEFAULT_LOCAL_PREF);
            put_attribute(&mut out, TRANSITIVE, LOCAL_PREF, &preference.to_be_bytes());
        }
        if !standard.is_empty() {
            put_attribute(&mut out, OPTIONAL | TRANSITIVE, COMMUNITIES, standard.as_flattened());
        }
        if let Some(weight) = attributes.weight {
            // RFC 10005 2: an AS of two octets, and a float of bytes a second.
            let bandwidth = f32::from(weight.get().min(MAX_WEIGHT)) * 125_000.0;
            let asn = two_octet(self.local_as).to_be_bytes();
            let value = [&LINK_BANDWIDTH[..], &asn, &bandwidth.to_be_bytes()].concat();
            put_attribute(&mut out, OPTIONAL | TRANSITIVE, EXTENDED_COMMUNITIES, &value);
        }
        if !self.internal && !self.four_octet_as && self.local_as > u16::MAX.into() {
            put_attribute(&mut out, OPTIONAL | TRANSITIVE, AS4_PATH, &wide_path);
        }
        if !large.is_empty() {
            put_attribute(&mut out, OPTIONAL | TRANSITIVE, LARGE_COMMUNITIES, large.as_flattened());
        }
        out
    }
}

/// Encodes prefixes into runs of at most `room` bytes, and returns the number of runs.
fn pack(prefixes: &[IpNet], room: usize, mut emit: impl FnMut(&[u8])) -> u64 {
    let mut prefixes = prefixes.iter().peekable();
    let octets = |prefix: &IpNet| usize::from(prefix.prefix_len().div_ceil(8));
    let mut run = Vec::new();
    let mut runs = 0;
    while prefixes.peek().is_some() {
        while let Some(prefix) = prefixes.next_if(|prefix| run.len() + octets(prefix) < room) {
            run.put_u8(prefix.prefix_len());
            match prefix.network() {
                IpAddr::V4(network) => run.put_slice(&network.octets()[..octets(prefix)]),
                IpAddr::V6(network) => run.put_slice(&network.octets()[..octets(prefix)]),
            }
        }
        emit(&run);
        run.clear();
        runs += 1;
    }
    runs
}

fn write(out: &mut BytesMut, withdrawn: &[u8], attributes: &[u8], announced: &[u8]) {
    let length = |field: &[u8]| (field.len() as u16).to_be_bytes();
    let body = [&length(withdrawn), withdrawn, &length(attributes), attributes, announced].concat();
    write_message(out, UPDATE, &body);
}

fn put_attribute(out: &mut Vec<u8>, flags: u8, kind: u8, value: &[u8]) {
    if let Ok(length) = u8::try_from(value.len()) {
        out.put_slice(&[flags, kind, length]);
    } else {
        out.put_slice(&[flags | EXTENDED_LENGTH, kind]);
        out.put_u16(value.len() as u16);
    }
    out.put_slice(value);
}

/// Looks for the faults for which RFC 7606 still resets a session. For all others it withdraws
/// the routes or discards the attribute, and we keep neither.
pub(super) fn check(mut body: &[u8]) -> Result<(), Notification> {
    let withdrawn = take_value(&mut body, true).ok_or(Notification::MALFORMED_ATTRIBUTES)?;
    let mut attributes = take_value(&mut body, true).ok_or(Notification::MALFORMED_ATTRIBUTES)?;
    check_prefixes(withdrawn, Family::Ipv4)
        .and(check_prefixes(body, Family::Ipv4))
        .ok_or(Notification::BAD_NETWORK)?;

    let mut seen = [false; 2];
    while let Some(&[flags, kind]) = attributes.split_off(..2)
        && let Some(value) = take_value(&mut attributes, flags & EXTENDED_LENGTH != 0)
    {
        if let MP_REACH | MP_UNREACH = kind {
            if std::mem::replace(&mut seen[usize::from(kind - MP_REACH)], true) {
                return Err(Notification::MALFORMED_ATTRIBUTES);
            }
            check_multiprotocol(kind, value).ok_or(Notification::BAD_OPTIONAL_ATTRIBUTE)?;
        }
    }
    Ok(())
}

fn check_multiprotocol(kind: u8, mut value: &[u8]) -> Option<()> {
    let Some(family) = family(value.try_get_u16().ok()?, value.try_get_u8().ok()?) else {
        return Some(());
    };
    if kind == MP_REACH {
        let next_hop = take_value(&mut value, false)?;
        matches!((family, next_hop.len()), (_, 16 | 32) | (Family::Ipv4, 4)).then_some(())?;
        let _reserved = value.try_get_u8().ok()?;
    }
    check_prefixes(value, family)
}

fn check_prefixes(mut field: &[u8], family: Family) -> Option<()> {
    let longest = if family == Family::Ipv4 { 32 } else { 128 };
    while let Ok(bits) = field.try_get_u8() {
        field.split_off(..usize::from(bits.div_ceil(8))).filter(|_| bits <= longest)?;
    }
    Some(())
}

/// What the header and the two length fields leave of a message.
const ROOM: usize = MAX_LEN - HEADER_LEN - 4;
const LONG_ATTRIBUTE_HEADER: usize = 4;
/// It leaves room for prefixes beside the most communities.
const MAX_PREPEND: u8 = 32;
const GRACEFUL_SHUTDOWN: Community = Community::Standard(65535, 0);
/// The transitive type, and the subtype.
const LINK_BANDWIDTH: [u8; 2] = [0, 4];
const IGP: u8 = 0;
const AS_SEQUENCE: u8 = 2;

const OPTIONAL: u8 = 0x80;
const TRANSITIVE: u8 = 0x40;
const EXTENDED_LENGTH: u8 = 0x10;

const ORIGIN: u8 = 1;
const AS_PATH: u8 = 2;
const NEXT_HOP: u8 = 3;
const MULTI_EXIT_DISC: u8 = 4;
const LOCAL_PREF: u8 = 5;
const COMMUNITIES: u8 = 8;
const MP_REACH: u8 = 14;
const MP_UNREACH: u8 = 15;
const EXTENDED_COMMUNITIES: u8 = 16;
const AS4_PATH: u8 = 17;
const LARGE_COMMUNITIES: u8 = 32;
