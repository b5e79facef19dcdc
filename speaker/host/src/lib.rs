//! This host's links, addresses and routes, and the sockets that reach them.
//!
//! [`Link`], [`Network`] and [`Exclusions`] are plain data on any platform. On Linux,
//! `Network::watch` follows the kernel through rtnetlink, `bpf` builds socket filters, `routing`
//! writes rules and routes, a `Lease` adds an address, and [`nftables`] writes packet filters.

#[cfg(target_os = "linux")]
pub mod bpf;
#[cfg(target_os = "linux")]
mod echo;
mod exclusions;
mod link;
#[cfg(target_os = "linux")]
mod netlink;
mod network;
pub mod nftables;
#[cfg(target_os = "linux")]
mod outlet;
#[cfg(target_os = "linux")]
mod sys;
#[cfg(target_os = "linux")]
pub mod sysctl;

pub use exclusions::{Exclusions, InvalidExclusions};
pub use link::{Link, Mac, links_for};
pub use network::{Gateway, Network, NextHop};
#[cfg(target_os = "linux")]
pub use {
    echo::Echo,
    netlink::{Address, AddressWatch, Lease, addresses, connections, routing},
    outlet::Outlet,
    sys::{AsyncSocket, interface_index, link_address, set_tcp_md5_key, unmap_code},
};

/// The longest TCP MD5 key that Linux takes, in bytes.
pub const MAX_TCP_MD5_KEY: usize = 80;
