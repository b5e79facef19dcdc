//! Layer-2 failover as a client sees it that opens a connection every 5 ms, beside keepalived.

#![allow(clippy::disallowed_methods, reason = "a benchmark reads the clock")]

#[cfg(target_os = "linux")]
mod failover;
#[cfg(target_os = "linux")]
mod keepalived;
#[cfg(target_os = "linux")]
mod parts;
#[cfg(target_os = "linux")]
mod ring;
#[cfg(target_os = "linux")]
mod second_link;
#[cfg(target_os = "linux")]
mod site;
#[cfg(target_os = "linux")]
mod steady;

#[cfg(not(target_os = "linux"))]
fn main() {
    panic!("the lab needs Linux");
}

#[cfg(target_os = "linux")]
fn main() {
    parts::run();
}
