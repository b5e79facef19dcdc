//! What a dead node costs under the `Cluster` policy, and what false alarms do. Nothing is tuned.

#![allow(clippy::disallowed_methods, reason = "a benchmark reads the clock")]

#[cfg(target_os = "linux")]
mod deaths;
#[cfg(target_os = "linux")]
mod false_alarms;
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
