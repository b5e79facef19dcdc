//! OPEN (RFC 4271 4.2) and its capabilities (RFC 5492).

use std::net::Ipv4Addr;

use bytes::{Buf, BufMut, BytesMut};

use super::{Notification, OPEN, UNICAST, afi, family, take_value, two_octet, write_message};
use crate::Family;

/// What a speaker says of itself.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Open {
    /// Its AS, from the four-octet capability if there is one.
    pub asn: u32,
    /// The hold time that it proposes, in seconds.
    pub hold_time: u16,
    /// Its BGP identifier.
    pub router_id: Ipv4Addr,
    /// The unicast families that it carries.
    pub families: Vec<Family>,
    /// Whether it knows four-octet AS numbers (RFC 6793).
    pub four_octet_as: bool,
    /// Whether it takes IPv6 next hops for IPv4 routes (RFC 8950).
    pub extended_next_hop: bool,
    /// Its part in graceful restart.
    pub graceful_restart: Option<GracefulRestart>,
}

/// The graceful restart capability (RFC 4724 3). Ours always says that forwarding is preserved.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct GracefulRestart {
    /// Whether the speaker has just restarted.
    pub restarted: bool,
    /// How many seconds its routes should outlive the connection. With 0 we list no family, which
    /// only asks a router that restarts to wait for our routes (RFC 4724 4).
    pub time: u16,
}

impl Open {
    pub(super) fn parse(body: &[u8]) -> Result<Self, Notification> {
        let [version, a0, a1, h0, h1, i0, i1, i2, i3, ref rest @ ..] = *body else {
            return Err(MALFORMED);
        };
        if version != VERSION {
            return Err(Notification::BAD_VERSION.with_data(&[0, VERSION]));
        }
        let mut open = Self {
            asn: u16::from_be_bytes([a0, a1]).into(),
            hold_time: u16::from_be_bytes([h0, h1]),
            router_id: Ipv4Addr::new(i0, i1, i2, i3),
            families: Vec::new(),
            four_octet_as: false,
            extended_next_hop: false,
            graceful_restart: None,
        };
        let capabilities = capabilities(rest)?;
        for &(code, value) in &capabilities {
            open.note_capability(code, value)?;
        }
        if !capabilities.iter().any(|&(code, _)| code == MULTIPROTOCOL) {
            open.families.push(Family::Ipv4);
        }
        match open {
            // RFC 7607 2.
            Self { asn: 0, .. } => Err(Notification::BAD_PEER_AS),
            Self { hold_time: 1 | 2, .. } => Err(Notification::BAD_HOLD_TIME),
            // RFC 6286 2.1: any other number will do.
            Self { router_id: Ipv4Addr::UNSPECIFIED, .. } => Err(Notification::BAD_IDENTIFIER),
            _ => Ok(open),
        }
    }

    fn note_capability(&mut self, code: u8, value: &[u8]) -> Result<(), Notification> {
        match (code, value) {
            (MULTIPROTOCOL, &[high, low, _, safi]) => {
                self.families.extend(family(u16::from_be_bytes([high, low]), safi));
            }
            (FOUR_OCTET_AS, &[a, b, c, d]) => {
                self.asn = u32::from_be_bytes([a, b, c, d]);
                self.four_octet_as = true;
            }
            (MULTIPROTOCOL | FOUR_OCTET_AS, _) => return Err(MALFORMED),
            (EXTENDED_NEXT_HOP, _) => {
                self.extended_next_hop |= value.chunks(6).any(|entry| entry == IPV4_BY_IPV6);
            }
            (GRACEFUL_RESTART, &[high, low, ..]) => {
                let field = u16::from_be_bytes([high, low]);
                self.graceful_restart = Some(GracefulRestart {
                    restarted: field & RESTARTED != 0,
                    time: field & MAX_RESTART_TIME,
                });
            }
            _ => {}
        }
        Ok(())
    }

    pub(crate) fn write(&self, out: &mut BytesMut) {
        let mut capabilities = self.family_capabilities();
        put_capability(&mut capabilities, ROUTE_REFRESH, &[]);
        if self.four_octet_as {
            put_capability(&mut capabilities, FOUR_OCTET_AS, &self.asn.to_be_bytes());
        }
        if self.extended_next_hop {
            put_capability(&mut capabilities, EXTENDED_NEXT_HOP, &IPV4_BY_IPV6);
        }
        if let Some(GracefulRestart { restarted, time }) = self.graceful_restart {
            let mut value = Vec::new();
            value.put_u16(time.min(MAX_RESTART_TIME) | if restarted { RESTARTED } else { 0 });
            for &family in self.families.iter().filter(|_| time > 0) {
                value.put_u16(afi(family));
                value.put_slice(&[UNICAST, FORWARDING_PRESERVED]);
            }
            put_capability(&mut capabilities, GRACEFUL_RESTART, &value);
        }

        let mut body = vec![VERSION];
        body.put_u16(two_octet(self.asn));
        body.put_u16(self.hold_time);
        body.put_slice(&self.router_id.octets());
        let length = capabilities.len() as u8;
        body.put_slice(&[length + 2, CAPABILITIES, length]);
        body.put_slice(&capabilities);
        write_message(out, OPEN, &body);
    }

    /// The multiprotocol capabilities, as they stand in an OPEN or in a complaint of their lack.
    pub(crate) fn family_capabilities(&self) -> Vec<u8> {
        let mut out = Vec::new();
        for &family in &self.families {
            let [high, low] = afi(family).to_be_bytes();
            put_capability(&mut out, MULTIPROTOCOL, &[high, low, 0, UNICAST]);
        }
        out
    }
}

/// Splits the optional parameters, with their leading length, into capability codes and values.
fn capabilities(mut field: &[u8]) -> Result<Vec<(u8, &[u8])>, Notification> {
    // RFC 9072 2: a first parameter of type 255 announces two-octet lengths.
    let wide = matches!(field, [1..=255, 255, ..]);
    if wide {
        field.advance(2);
    }
    let mut parameters = take_value(&mut field, wide).ok_or(MALFORMED)?;
    if !field.is_empty() {
        return Err(MALFORMED);
    }
    let mut found = Vec::new();
    while let Ok(kind) = parameters.try_get_u8() {
        if kind != CAPABILITIES {
            return Err(Notification::UNSUPPORTED_PARAMETER);
        }
        let mut list = take_value(&mut parameters, wide).ok_or(MALFORMED)?;
        while let Ok(code) = list.try_get_u8() {
            found.push((code, take_value(&mut list, false).ok_or(MALFORMED)?));
        }
    }
    Ok(found)
}

fn put_capability(out: &mut Vec<u8>, code: u8, value: &[u8]) {
    out.put_slice(&[code, value.len() as u8]);
    out.put_slice(value);
}

const VERSION: u8 = 4;
const MALFORMED: Notification = Notification::MALFORMED_OPEN;
const CAPABILITIES: u8 = 2;

const MULTIPROTOCOL: u8 = 1;
const ROUTE_REFRESH: u8 = 2;
const EXTENDED_NEXT_HOP: u8 = 5;
const GRACEFUL_RESTART: u8 = 64;
const FOUR_OCTET_AS: u8 = 65;

const IPV4_BY_IPV6: [u8; 6] = [0, 1, 0, 1, 0, 2];
const RESTARTED: u16 = 0x8000;
const MAX_RESTART_TIME: u16 = 0x0fff;
const FORWARDING_PRESERVED: u8 = 0x80;
