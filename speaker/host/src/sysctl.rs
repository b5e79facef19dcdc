//! The kernel's settings for IPv4, as `/proc` shows them (`Documentation/networking/ip-sysctl.rst`).

use std::fs::read_to_string;

/// Whether the reverse-path filter is strict on a link, or may be.
pub fn has_strict_filter(link: &str) -> bool {
    setting(link, "rp_filter").is_none_or(|mode| mode == 1)
}

/// Whether it looks up the way back by a packet's mark, so that routing rules can satisfy it.
pub fn filter_follows_marks(link: &str) -> bool {
    setting(link, "src_valid_mark").is_some_and(|mode| mode != 0)
}

/// How many packets it has dropped, on all links together.
pub fn filter_drops() -> Option<u64> {
    let text = read_to_string("/proc/net/netstat").ok()?;
    let mut lines = text.lines().filter(|line| line.starts_with("TcpExt:"));
    let mut counters = lines.next()?.split(' ').zip(lines.next()?.split(' '));
    counters.find(|(name, _)| *name == "IPReversePathFilter")?.1.parse().ok()
}

/// Whether ARP is answered only for the addresses of the link that asks, as kube-proxy's
/// `strictARP` has it.
pub fn has_strict_arp() -> bool {
    setting("all", "arp_ignore").is_some_and(|mode| mode != 0)
}

/// The greater of the link's value and that for all links.
fn setting(link: &str, name: &str) -> Option<u8> {
    let value = |scope| {
        read_to_string(format!("/proc/sys/net/ipv4/conf/{scope}/{name}")).ok()?.trim().parse().ok()
    };
    Some(u8::max(value("all")?, value(link)?))
}
