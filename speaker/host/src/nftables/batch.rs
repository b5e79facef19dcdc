//! Requests about the tables of one name, as in `linux/netfilter/nf_tables.h`.

use std::io;
use std::net::IpAddr;

use super::expression::expressions;
use super::message::{
    NLM_F_DUMP, attribute, exchange, find, message, nested, number, open, text, value,
};
use super::{Chain, Content, Family, Field, Hook, Set, octets};

/// Changes that the kernel makes all at once, or not at all.
pub(super) struct Batch<'a> {
    table: &'a str,
    bytes: Vec<u8>,
}

impl<'a> Batch<'a> {
    pub(super) fn new(table: &'a str) -> Self {
        Self { table, bytes: message(NFNL_MSG_BATCH_BEGIN, 0, 0, SUBSYSTEM, &[]) }
    }

    /// This and the other declarations leave alone what exists.
    pub(super) fn declare_table(&mut self, family: Family) {
        self.push(NFT_MSG_NEWTABLE, CREATE, family, &[]);
    }

    pub(super) fn delete_table(&mut self, family: Family) {
        // Declaring it first lets it be deleted whether or not it exists.
        self.declare_table(family);
        self.push(NFT_MSG_DELTABLE, 0, family, &[]);
    }

    pub(super) fn declare_set(&mut self, family: Family, Set { name, key, content }: &Set) {
        let kind = key.iter().fold(0, |all, field| all << 6 | field.data_type(family));
        let length = match key[..] {
            [only] => only.length(family),
            _ => key.iter().map(|field| field.length(family).next_multiple_of(4)).sum(),
        };
        let id = number(10, self.bytes.len() as u32);
        let mut attributes = vec![text(2, name), number(4, kind), number(5, length), id];
        let mut flags = 0;
        if let Content::Learnt { lifetime, .. } = *content {
            flags |= NFT_SET_TIMEOUT | NFT_SET_EVAL;
            attributes.push(attribute(11, &(lifetime.as_millis() as u64).to_be_bytes()));
            attributes.push(nested(9, &[number(1, MOST_LEARNT)]));
        }
        if matches!(content, Content::FixedMap(_) | Content::Learnt { is_map: true, .. }) {
            flags |= NFT_SET_MAP;
            attributes.push(number(6, Field::Destination.data_type(family)));
            attributes.push(number(7, Field::Destination.length(family)));
        }
        attributes.push(number(3, flags));
        self.push(NFT_MSG_NEWSET, CREATE, family, &attributes);
    }

    pub(super) fn delete_set(&mut self, family: Family, set: &str) {
        self.push(NFT_MSG_DELSET, 0, family, &[text(2, set)]);
    }

    pub(super) fn empty_set(&mut self, family: Family, set: &str) {
        self.push(NFT_MSG_DELSETELEM, 0, family, &[text(2, set)]);
    }

    pub(super) fn add_elements<'k>(
        &mut self,
        family: Family,
        set: &str,
        keys: impl Iterator<Item = &'k Vec<u8>>,
    ) {
        self.push_elements((NFT_MSG_NEWSETELEM, CREATE), family, set, keys.map(|it| element(it)));
    }

    pub(super) fn add_mappings<'k>(
        &mut self,
        family: Family,
        map: &str,
        mappings: impl Iterator<Item = (&'k Vec<u8>, &'k IpAddr)>,
    ) {
        let elements =
            mappings.map(|(key, &to)| nested(1, &[value(1, key), value(2, &octets(to))]));
        self.push_elements((NFT_MSG_NEWSETELEM, CREATE), family, map, elements);
    }

    /// The batch fails if one of them is not there.
    pub(super) fn delete_elements<'k>(
        &mut self,
        family: Family,
        set: &str,
        keys: impl Iterator<Item = &'k Vec<u8>>,
    ) {
        self.push_elements((NFT_MSG_DELSETELEM, 0), family, set, keys.map(|it| element(it)));
    }

    pub(super) fn declare_chain(&mut self, family: Family, Chain { name, hook, .. }: &Chain) {
        let mut attributes = vec![text(3, name)];
        if let Some((hook, priority)) = *hook {
            let (hook, kind) = match hook {
                Hook::Prerouting => (0, "filter"),
                Hook::Input => (1, "filter"),
                Hook::Forward => (2, "filter"),
                Hook::Output => (3, "filter"),
                Hook::RouteOutput => (3, "route"),
                Hook::Postrouting => (4, "filter"),
                Hook::NatPrerouting => (0, "nat"),
                Hook::NatOutput => (3, "nat"),
            };
            attributes.push(nested(4, &[number(1, hook), number(2, priority.cast_unsigned())]));
            attributes.push(text(7, kind));
        }
        self.push(NFT_MSG_NEWCHAIN, CREATE, family, &attributes);
    }

    pub(super) fn delete_chain(&mut self, family: Family, chain: &str) {
        self.push(NFT_MSG_DELCHAIN, 0, family, &[text(3, chain)]);
    }

    pub(super) fn add_rules(&mut self, family: Family, chain: &Chain) {
        for rule in &chain.rules {
            let steps = Vec::from_iter(rule.iter().flat_map(|step| expressions(step, family)));
            let attributes = [text(2, chain.name), nested(4, &steps)];
            self.push(NFT_MSG_NEWRULE, CREATE | NLM_F_APPEND, family, &attributes);
        }
    }

    /// Those of one chain, or of all.
    pub(super) fn delete_rules(&mut self, family: Family, chain: Option<&str>) {
        self.push(NFT_MSG_DELRULE, 0, family, chain.map(|chain| text(2, chain)).as_slice());
    }

    pub(super) fn commit(mut self) -> io::Result<()> {
        self.bytes.extend(message(NFNL_MSG_BATCH_END, 0, 0, SUBSYSTEM, &[]));
        exchange(&open()?, &self.bytes, |_| {})
    }

    fn push_elements(
        &mut self,
        (kind, flags): (u16, u16),
        family: Family,
        set: &str,
        mut elements: impl Iterator<Item = Vec<u8>>,
    ) {
        // An attribute holds at most 64 KiB, and an element up to 64 bytes.
        while let list @ [_, ..] = &Vec::from_iter(elements.by_ref().take(1000))[..] {
            self.push(kind, flags, family, &[text(2, set), nested(3, list)]);
        }
    }

    fn push(&mut self, kind: u16, flags: u16, family: Family, attributes: &[Vec<u8>]) {
        self.bytes.extend(request(kind, flags, family, self.table, attributes));
    }
}

/// A number that rises with each change to any table of this host.
pub(super) fn generation() -> io::Result<u32> {
    let mut id = None;
    exchange(&open()?, &message(NFT_MSG_GETGEN, 0, 0, 0, &[]), |reply| {
        id = find(reply, 1).and_then(|id| id.try_into().ok()).map(u32::from_be_bytes);
    })?;
    id.ok_or(io::ErrorKind::InvalidData.into())
}

pub(super) fn count_rules(family: Family, table: &str) -> io::Result<usize> {
    let mut count = 0;
    exchange(&open()?, &request(NFT_MSG_GETRULE, NLM_F_DUMP, family, table, &[]), |_| count += 1)?;
    Ok(count)
}

pub(super) fn has_element(family: Family, table: &str, set: &str, key: &[u8]) -> bool {
    let attributes = [text(2, set), nested(3, &[element(key)])];
    let request = request(NFT_MSG_GETSETELEM, 0, family, table, &attributes);
    open().and_then(|socket| exchange(&socket, &request, |_| {})).is_ok()
}

/// Every kind of request has the table's name as its first attribute.
fn request(kind: u16, flags: u16, family: Family, table: &str, attributes: &[Vec<u8>]) -> Vec<u8> {
    message(kind, flags, family.number(), 0, &[text(1, table), attributes.concat()].concat())
}

fn element(key: &[u8]) -> Vec<u8> {
    nested(1, &[value(1, key)])
}

/// The kernel keeps only 16 bits of this as a hint, so it allocates nothing ahead.
const MOST_LEARNT: u32 = 1 << 18;

const CREATE: u16 = 0x400;
const NLM_F_APPEND: u16 = 0x800;
const NFT_SET_MAP: u32 = 0x8;
const NFT_SET_TIMEOUT: u32 = 0x10;
const NFT_SET_EVAL: u32 = 0x20;
const NFNL_MSG_BATCH_BEGIN: u16 = 16;
const NFNL_MSG_BATCH_END: u16 = 17;
const SUBSYSTEM: u16 = 10;
const NFT_MSG_NEWTABLE: u16 = SUBSYSTEM << 8;
const NFT_MSG_DELTABLE: u16 = SUBSYSTEM << 8 | 2;
const NFT_MSG_NEWCHAIN: u16 = SUBSYSTEM << 8 | 3;
const NFT_MSG_DELCHAIN: u16 = SUBSYSTEM << 8 | 5;
const NFT_MSG_NEWRULE: u16 = SUBSYSTEM << 8 | 6;
const NFT_MSG_GETRULE: u16 = SUBSYSTEM << 8 | 7;
const NFT_MSG_DELRULE: u16 = SUBSYSTEM << 8 | 8;
const NFT_MSG_NEWSET: u16 = SUBSYSTEM << 8 | 9;
const NFT_MSG_DELSET: u16 = SUBSYSTEM << 8 | 11;
const NFT_MSG_NEWSETELEM: u16 = SUBSYSTEM << 8 | 12;
const NFT_MSG_GETSETELEM: u16 = SUBSYSTEM << 8 | 13;
const NFT_MSG_DELSETELEM: u16 = SUBSYSTEM << 8 | 14;
const NFT_MSG_GETGEN: u16 = SUBSYSTEM << 8 | 16;
