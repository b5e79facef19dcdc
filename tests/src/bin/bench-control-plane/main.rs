//! The address in front of three real API servers, beside keepalived with a check script.

#![allow(clippy::disallowed_methods, reason = "a benchmark reads the clock")]

#[cfg(target_os = "linux")]
mod keeper;
#[cfg(target_os = "linux")]
mod parts;

#[cfg(not(target_os = "linux"))]
fn main() {
    panic!("the lab needs Linux");
}

#[cfg(target_os = "linux")]
fn main() {
    parts::run();
}
