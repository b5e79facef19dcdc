//! The firewall's rules, as a pure function of what the host serves.

use std::collections::BTreeSet;
use std::net::IpAddr;

use lodestone_crds::Family;

use crate::service::{Protocol, Socket};

/// What the rules are to bring about.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Policy {
    /// The Services' addresses, on which the host itself must not answer.
    pub(super) addresses: BTreeSet<IpAddr>,
    /// The proxy's ports. One on `0.0.0.0` is open on each IPv4 address, and one on `::` on all.
    pub(super) open: BTreeSet<Socket>,
    /// Whether to forward nothing but connections to `addresses`.
    pub(super) limits_forwarding: bool,
    pub(super) group: Option<Group>,
}

/// The edge hosts that serve one class of one cluster.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Group {
    vrrp_id: u8,
    tag: [u8; 2],
}

impl Group {
    /// The tag is from FNV-1a. Hosts of different releases compare it, so it is frozen.
    pub(super) fn new(vrrp_id: u8, cluster_id: &str, class: &str) -> Self {
        let mix = |hash: u32, byte| (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193);
        let [a, b, c, d] =
            cluster_id.bytes().chain(class.bytes()).fold(0x811c_9dc5, mix).to_be_bytes();
        Self { vrrp_id, tag: [a ^ c, b ^ d] }
    }

    /// The rules for outgoing and incoming advertisements that keep two groups with one VRRP ID
    /// apart. VRRP has no field for that, and hosts whose advertisements differ all become active,
    /// as they would during an upgrade. So the tag goes in the IP header, in the identification or
    /// the flow label, with ECT(1) to say that it is there. An untagged host counts as our own.
    fn rules(self, family: Family) -> [Vec<Step>; 2] {
        // The header's first bytes as keepalived writes them, but for the ECN bits.
        let (tagged, offset, checksum) = match family {
            Family::V4 => ([0x45, 0xc1], 4, Some(10)),
            Family::V6 => ([0x6c, 0x10], 2, None),
        };
        let advertisement = |steps: &[Step]| {
            let id = Step::Is(Field::Transport { offset: 1, length: 1 }, vec![self.vrrp_id]);
            [&[Step::Is(Field::Protocol, vec![VRRP]), id], steps].concat()
        };
        [
            advertisement(&[
                Step::Write { offset: 0, bytes: tagged, checksum },
                Step::Write { offset, bytes: self.tag, checksum },
            ]),
            advertisement(&[
                Step::Is(Field::Network { offset: 0, length: 2 }, tagged.into()),
                Step::IsNot(Field::Network { offset, length: 2 }, self.tag.into()),
                Step::Drop,
            ]),
        ]
    }
}

impl Policy {
    pub(super) fn table(&self, family: Family) -> Table {
        let (destination, icmp) = match family {
            Family::V4 => (Field::Network { offset: 16, length: 4 }, ICMP),
            Family::V6 => (Field::Network { offset: 24, length: 16 }, ICMPV6),
        };
        let socket = vec![destination, Field::Protocol, Field::Transport { offset: 2, length: 2 }];
        // These need no connection tracking, whose table a busy proxy would fill. Only a SYN can
        // open a TCP connection, so those of a port that was removed may finish.
        let mut input = vec![
            vec![Step::Is(Field::Protocol, vec![icmp]), Step::Accept],
            vec![
                Step::Is(Field::Protocol, vec![TCP]),
                Step::BitsAreNot { field: TCP_FLAGS, mask: SYN | ACK, bits: SYN },
                Step::Accept,
            ],
            vec![
                Step::In(ADDRESSES, vec![destination]),
                Step::NotIn(OPEN, socket.clone()),
                Step::Drop,
            ],
        ];
        let mut chains = Vec::new();
        if let Some([outgoing, incoming]) = self.group.map(|group| group.rules(family)) {
            chains.push(Chain { name: "output", hook: 3, rules: vec![outgoing] });
            input.push(incoming);
        }
        chains.push(Chain { name: "input", hook: 1, rules: input });
        if self.limits_forwarding {
            let ours = Step::In(ADDRESSES, vec![Field::FirstDestination(family)]);
            let rules = vec![vec![ours, Step::Accept], vec![Step::Drop]];
            chains.push(Chain { name: "forward", hook: 2, rules });
        }

        let addresses = || self.addresses.iter().copied().filter(|&it| Family::of(it) == family);
        let mut open = BTreeSet::new();
        for &Socket { address, protocol } in &self.open {
            let ([high, low], ip) = (address.port().to_be_bytes(), address.ip());
            let rest = [protocol_number(protocol), 0, 0, 0, high, low, 0, 0];
            let element = |ip| [octets(ip), rest.into()].concat();
            if ip.is_unspecified() {
                open.extend(addresses().filter(|it| it.is_ipv4() || ip.is_ipv6()).map(element));
            } else if Family::of(ip) == family {
                open.insert(element(ip));
            }
        }
        let sets = [
            Set {
                name: ADDRESSES,
                key: vec![destination],
                elements: addresses().map(octets).collect(),
            },
            Set { name: OPEN, key: socket, elements: open.into_iter().collect() },
        ];
        Table { family, sets, chains }
    }
}

pub(super) struct Table {
    pub(super) family: Family,
    pub(super) sets: [Set; 2],
    pub(super) chains: Vec<Chain>,
}

pub(super) struct Set {
    pub(super) name: &'static str,
    pub(super) key: Vec<Field>,
    /// Each field is padded to a multiple of four bytes.
    pub(super) elements: Vec<Vec<u8>>,
}

pub(super) struct Chain {
    pub(super) name: &'static str,
    /// Its number in `enum nf_inet_hooks`.
    pub(super) hook: u32,
    pub(super) rules: Vec<Vec<Step>>,
}

/// A part of a rule. The rule ends at a test that fails.
#[derive(Clone)]
pub(super) enum Step {
    Is(Field, Vec<u8>),
    IsNot(Field, Vec<u8>),
    BitsAreNot {
        field: Field,
        mask: u8,
        bits: u8,
    },
    In(&'static str, Vec<Field>),
    NotIn(&'static str, Vec<Field>),
    /// Into the IP header, whose checksum is at `checksum`.
    Write {
        offset: u32,
        bytes: [u8; 2],
        checksum: Option<u32>,
    },
    Accept,
    Drop,
}

#[derive(Clone, Copy)]
pub(super) enum Field {
    Protocol,
    Network {
        offset: u32,
        length: u32,
    },
    Transport {
        offset: u32,
        length: u32,
    },
    /// Where the packet's connection was going before any NAT.
    FirstDestination(Family),
}

fn octets(address: IpAddr) -> Vec<u8> {
    match address {
        IpAddr::V4(address) => address.octets().into(),
        IpAddr::V6(address) => address.octets().into(),
    }
}

fn protocol_number(protocol: Protocol) -> u8 {
    match protocol {
        Protocol::Tcp => TCP,
        Protocol::Udp => 17,
        Protocol::Sctp => 132,
    }
}

const ADDRESSES: &str = "addresses";
const OPEN: &str = "ports";
const ICMP: u8 = 1;
const TCP: u8 = 6;
const ICMPV6: u8 = 58;
const VRRP: u8 = 112;
const TCP_FLAGS: Field = Field::Transport { offset: 13, length: 1 };
const SYN: u8 = 0x02;
const ACK: u8 = 0x10;

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_group_s_tag_never_changes() {
        // The FNV-1a hash of "foobar" is 0xbf9cf968.
        assert_eq!(Group::new(77, "foo", "bar").tag, [0xbf ^ 0xf9, 0x9c ^ 0x68]);
    }
}
