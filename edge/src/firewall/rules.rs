//! The firewall's rules, as a pure function of what the host serves.

use std::collections::BTreeSet;
use std::net::IpAddr;

use lodestone_host::nftables::{Chain, Content, Family, Field, Hook, Set, Step, Table, octets};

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
                Step::Write { offset: 0, bytes: tagged.into(), checksum },
                Step::Write { offset, bytes: self.tag.into(), checksum },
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
        let destination = Field::Destination;
        let socket = vec![destination, Field::Protocol, Field::DESTINATION_PORT];
        let chain = |name, hook, rules| Chain { name, hook: Some((hook, PRIORITY)), rules };
        // These need no connection tracking, whose table a busy proxy would fill. Only a SYN can
        // open a TCP connection, so those of a port that was removed may finish.
        let mut input = vec![
            vec![Step::Is(Field::Protocol, vec![family.icmp()]), Step::Accept],
            vec![
                Step::Is(Field::Protocol, vec![TCP]),
                Step::BitsAreNot { field: Field::TCP_FLAGS, mask: SYN | ACK, bits: SYN },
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
            chains.push(chain("output", Hook::Output, vec![outgoing]));
            input.push(incoming);
        }
        chains.push(chain("input", Hook::Input, input));
        if self.limits_forwarding {
            let ours = Step::In(ADDRESSES, vec![Field::FirstDestination]);
            let rules = vec![vec![ours, Step::Accept], vec![Step::Drop]];
            chains.push(chain("forward", Hook::Forward, rules));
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
        let sets = vec![
            Set {
                name: ADDRESSES,
                key: vec![destination],
                content: Content::Fixed(addresses().map(octets).collect()),
            },
            Set { name: OPEN, key: socket, content: Content::Fixed(open) },
        ];
        Table { family, sets, chains }
    }
}

fn protocol_number(protocol: Protocol) -> u8 {
    match protocol {
        Protocol::Tcp => TCP,
        Protocol::Udp => 17,
        Protocol::Sctp => 132,
    }
}

/// After IPVS, at 98, has taken the packets of its virtual servers.
const PRIORITY: i32 = 200;
const ADDRESSES: &str = "addresses";
const OPEN: &str = "ports";
const TCP: u8 = 6;
const VRRP: u8 = 112;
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
