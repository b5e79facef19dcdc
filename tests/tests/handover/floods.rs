//! Packets that no node knows neither circle nor multiply.

use std::net::IpAddr;
use std::thread::sleep;
use std::time::{Duration, Instant};

use lodestone_tests::Lab;
use lodestone_tests::speakers::Tweak;

use crate::site::{Site, advertise_from, assert_unbroken, cluster};

/// Counts the frames for an address that the nodes put on the switch.
struct Copies<'a>(&'a Lab, #[expect(dead_code, reason = "it removes the counter")] Tweak<'a>);

impl<'a> Copies<'a> {
    fn of(lab: &'a Lab, address: IpAddr, matching: &str) -> Self {
        let family = if address.is_ipv4() { "ip" } else { "ip6" };
        let chains = lab.nodes().into_iter().map(|node| {
            format!(
                "chain {node} {{ type filter hook ingress device {node} priority 0; \
                 {family} daddr {address} tcp sport 20000-29999 {matching} counter name copies; }};"
            )
        });
        let table =
            format!("table netdev count {{ counter copies {{}}; {} }}", String::from_iter(chains));
        Self(
            lab,
            Tweak::new(lab, "switch", &format!("nft '{table}'"), "nft delete table netdev count"),
        )
    }

    /// Once nothing is under way any more.
    fn count(&self) -> usize {
        sleep(Duration::from_millis(500));
        let counter = self.0.run("switch", "nft reset counter netdev count copies");
        counter
            .split_whitespace()
            .skip_while(|&it| it != "packets")
            .nth(1)
            .unwrap()
            .parse()
            .unwrap()
    }
}

/// Sends segments with PSH from the client's own address, on ports that it has no connection on.
fn send_strays(lab: &Lab, to: &str, address: IpAddr, count: usize, ttl: u8) {
    let wire = lab.wire("client", "eth0");
    let (ether_type, header) = match address {
        IpAddr::V4(address) => {
            let start = [0x45, 0, 0, 40, 0, 0, 0, 0, ttl, 6, 0, 0];
            let mut header = [&start[..], &lab.ipv4("client").octets(), &address.octets()].concat();
            let sum = checksum(&header);
            header[10..12].copy_from_slice(&sum);
            ([8, 0], header)
        }
        IpAddr::V6(address) => {
            let start = [0x60, 0, 0, 0, 0, 20, 6, ttl];
            ([0x86, 0xdd], [&start[..], &lab.ipv6("client").octets(), &address.octets()].concat())
        }
    };
    let addresses = &header[if address.is_ipv4() { 12 } else { 8 }..];
    let ethernet = [&lab.mac(to)[..], &wire.mac(), &ether_type].concat();
    for number in 0..count as u16 {
        let (port, to) = (20000 + number % 10000, (number / 10000) as u8 + 7);
        let rest = [0, to, 0, 0, 0, 1, 0, 0, 0, 1, 0x50, 0x18, 1, 0, 0, 0, 0, 0];
        let mut tcp = [&port.to_be_bytes()[..], &rest].concat();
        let sum = checksum(&[addresses, &[0, 6, 0, 20], &tcp].concat());
        tcp[16..18].copy_from_slice(&sum);
        wire.send(&[&ethernet[..], &header, &tcp].concat());
    }
}

fn checksum(bytes: &[u8]) -> [u8; 2] {
    let sum: u32 = bytes.chunks(2).map(|it| u32::from(it[0]) << 8 | u32::from(it[1])).sum();
    (!(((sum - 1) % 0xffff + 1) as u16)).to_be_bytes()
}

#[test]
#[ignore = "needs root: run `make test`"]
fn a_stray_packet_reaches_each_other_node_once_and_a_flood_is_not_multiplied() {
    let lab = cluster();
    let site = Site::on(&lab, "n1");
    let held = site.hold();
    advertise_from(&lab, "L2Advertisement", &["n2"]);
    site.await_holder("n2");
    for &address in &site.addresses[..2] {
        // The questions that the speaker may add have no PSH.
        let copies = Copies::of(&lab, address, "tcp flags & psh != 0");
        for (ttl, expected) in [(255, 2), (2, 2), (1, 0), (0, 0)] {
            send_strays(&lab, "n2", address, 1, ttl);
            assert_eq!(copies.count(), expected, "{address}, TTL {ttl}");
        }
        drop(copies);
        const FLOOD: usize = 50_000;
        let copies = Copies::of(&lab, address, "");
        let start = Instant::now();
        send_strays(&lab, "n2", address, FLOOD, 64);
        // The kernel makes 11,000 in a second and as many at once, and the speaker up to 3,000.
        let most = (14_000.0 * (1.0 + start.elapsed().as_secs_f64())) as usize;
        // Until the speaker has asked for the last time.
        sleep(Duration::from_secs(3));
        let count = copies.count();
        eprintln!("{FLOOD} packets to {address} made {count} copies");
        // With no bound there would be two of each.
        assert!((1..most.min(FLOOD * 3 / 2)).contains(&count), "{count} copies");
        assert_eq!(copies.count(), 0, "something still goes round");
    }
    assert_unbroken(held);
}
