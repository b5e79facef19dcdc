//! IPv4's reverse-path filter, as `/proc` shows it (`Documentation/networking/ip-sysctl.rst`).

use std::fs::read_to_string;

/// Whether the filter is strict on a link, or may be.
pub fn is_strict(link: &str) -> bool {
    setting(link, "rp_filter").is_none_or(|mode| mode == 1)
}

/// Whether it looks up the way back by a packet's mark, so that routing rules can satisfy it.
pub fn follows_marks(link: &str) -> bool {
    setting(link, "src_valid_mark").is_some_and(|mode| mode != 0)
}

/// How many packets it has dropped, on all links together.
pub fn drops() -> Option<u64> {
    let text = read_to_string("/proc/net/netstat").ok()?;
    let mut lines = text.lines().filter(|line| line.starts_with("TcpExt:"));
    let mut counters = lines.next()?.split(' ').zip(lines.next()?.split(' '));
    counters.find(|(name, _)| *name == "IPReversePathFilter")?.1.parse().ok()
}

/// The greater of the link's value and that for all links.
fn setting(link: &str, name: &str) -> Option<u8> {
    let value = |scope| {
        read_to_string(format!("/proc/sys/net/ipv4/conf/{scope}/{name}")).ok()?.trim().parse().ok()
    };
    Some(u8::max(value("all")?, value(link)?))
}
