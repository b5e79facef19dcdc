//! The BGP rows of `make bench`.

#![allow(clippy::disallowed_methods, reason = "a benchmark reads the clock")]

#[cfg(target_os = "linux")]
mod failover;
#[cfg(target_os = "linux")]
mod outage;
#[cfg(target_os = "linux")]
mod parts;
#[cfg(target_os = "linux")]
mod scale;
#[cfg(target_os = "linux")]
#[allow(dead_code, reason = "the tests use the rest")]
#[path = "../../../tests/bgp/support.rs"]
mod support;
#[cfg(target_os = "linux")]
#[path = "../../../tests/bgp/wire.rs"]
mod wire;

#[cfg(target_os = "linux")]
fn main() {
    parts::run();
}

#[cfg(not(target_os = "linux"))]
fn main() {
    eprintln!("the benchmarks need Linux");
    std::process::exit(1);
}
