//! Classic BPF programs, so that the kernel drops what is not about our addresses.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::ops::RangeInclusive;

use lodestone_host::bpf::{Field, Filter};
use socket2::SockFilter;

/// The last 32 bits of the announced addresses of each family, as a bounded number of ranges.
#[derive(Debug, Default, PartialEq)]
pub(super) struct Interest {
    v4: Vec<RangeInclusive<u32>>,
    v6: Vec<RangeInclusive<u32>>,
}

impl Interest {
    pub(super) fn new(addresses: impl Iterator<Item = IpAddr>) -> Self {
        let (mut v4, mut v6) = (Vec::new(), Vec::new());
        for address in addresses {
            match address {
                IpAddr::V4(address) => v4.push(address.to_bits()),
                IpAddr::V6(address) => v6.push(address.to_bits() as u32),
            }
        }
        Self { v4: cover_blocks(&v4), v6: cover_blocks(&v6) }
    }

    /// Passes ARP for or from our addresses, and replies to this host, which may answer a probe.
    pub(super) fn arp(&self, link: u32) -> Vec<SockFilter> {
        let replies = for_this_host(link).pass_if_both((Field::Half(20), 2), UNICAST);
        let (sender, target) = (Field::Word(28), Field::Word(38));
        replies.pass_within(target, &self.v4).pass_within(sender, &self.v4).or_drop()
    }

    /// The same for neighbour solicitations and advertisements.
    pub(super) fn ndp(&self, link: u32) -> Vec<SockFilter> {
        let (next_header, kind, target_end) = (Field::Byte(20), Field::Byte(54), Field::Word(74));
        let ndp = for_this_host(link).require(next_header, 58).require_within(kind, 135..=136);
        ndp.pass_if_both((kind, 136), UNICAST).pass_within(target_end, &self.v6).or_drop()
    }
}

/// Drops frames for other hosts and for VLANs that this node is not on, and those that it sends.
/// A link's sockets are also offered the frames of the VLANs and macvlans on top of it.
fn for_this_host(link: u32) -> Filter {
    let addressed = libc::PACKET_HOST.into()..=libc::PACKET_MULTICAST.into();
    Filter::new().require(Field::Interface, link).require_within(Field::PacketType, addressed)
}

/// Loading a program can flush the branch predictors of every core, which slows the whole node. So
/// many addresses are covered by whole blocks, and most new ones then change nothing.
fn cover_blocks(values: &[u32]) -> Vec<RangeInclusive<u32>> {
    let bits = (values.len() / 8).checked_ilog2().unwrap_or(0);
    let blocks = cover(&values.iter().map(|value| value >> bits).collect());
    let widen = |it: RangeInclusive<u32>| it.start() << bits..=it.end() << bits | ((1 << bits) - 1);
    blocks.into_iter().map(widen).collect()
}

/// Ranges that hold all of `values`, and leave out the widest gaps between them.
fn cover(values: &BTreeSet<u32>) -> Vec<RangeInclusive<u32>> {
    let (Some(&first), Some(&last)) = (values.first(), values.last()) else { return Vec::new() };
    let pairs = values.iter().copied().zip(values.iter().copied().skip(1));
    let mut gaps: Vec<_> = pairs.filter(|(below, above)| above - below > 1).collect();
    gaps.sort_by_key(|(below, above)| std::cmp::Reverse(above - below));
    gaps.truncate(MOST_RANGES - 1);
    gaps.sort_unstable();
    let starts = [first].into_iter().chain(gaps.iter().map(|gap| gap.1));
    let ends = gaps.iter().map(|gap| gap.0).chain([last]);
    starts.zip(ends).map(|(start, end)| start..=end).collect()
}

const UNICAST: (Field, u32) = (Field::PacketType, libc::PACKET_HOST as u32);
/// A program and its replacement must both fit `net.core.optmem_max`, 20 KiB on older kernels.
const MOST_RANGES: usize = 48;

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn a_growing_set_of_addresses_is_always_covered_and_seldom_needs_a_new_program() {
        let values = Vec::from_iter(u32::MAX - 1999..=u32::MAX);
        let mut programs = Vec::from_iter((1..=values.len()).map(|count| {
            let ranges = cover_blocks(&values[..count]);
            assert!(ranges[0].contains(&values[0]) && ranges[0].contains(&values[count - 1]));
            ranges
        }));
        programs.dedup();
        assert!(programs.len() < 100, "{}", programs.len());
    }

    proptest! {
        #[test]
        fn the_ranges_hold_every_address_and_only_those_while_they_can(values in prop::collection::btree_set(0..400u32, 0..150)) {
            let ranges = cover(&values);
            let covered: BTreeSet<_> = ranges.iter().cloned().flatten().collect();
            prop_assert!(ranges.is_sorted_by_key(|range| range.start()) && ranges.len() <= MOST_RANGES && covered.is_superset(&values));
            prop_assert!(covered == values || ranges.len() == MOST_RANGES);
        }
    }
}
