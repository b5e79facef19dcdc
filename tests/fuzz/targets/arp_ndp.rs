//! Ethernet frames, as the layer-2 responder reads them.
#![no_main]

use lodestone_neighbor::packet;
use pnet::packet::Packet;
use pnet::packet::icmpv6::{Icmpv6Packet, checksum};
use pnet::packet::ipv6::Ipv6Packet;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    packet::parse(bytes);
    // Without the right checksum, no mutation of an NDP option would reach its parser.
    if let Some(ip) = bytes.get(14..).and_then(Ipv6Packet::new)
        && let Some(message) = Icmpv6Packet::new(ip.payload())
    {
        let sum = checksum(&message, &ip.get_source(), &ip.get_destination());
        packet::parse(&[&bytes[..56], &sum.to_be_bytes(), &bytes[58..]].concat());
    }
});
