//! Serving many Services: time, memory and restarts, with a speaker announcing all of them.
//!
//! Usage: `bench-allocator [SERVICES]`. The rounds have a tenth of that many and then all of them.
#![allow(clippy::disallowed_methods, reason = "a test reads the clock")]

#[cfg(target_os = "linux")]
mod churn;
#[cfg(target_os = "linux")]
mod daemons;
#[cfg(target_os = "linux")]
mod load;
#[cfg(target_os = "linux")]
mod rounds;
#[cfg(target_os = "linux")]
mod sharing;

fn main() {
    #[cfg(target_os = "linux")]
    rounds::run(
        std::env::args().nth(1).map_or(10_000, |n| n.parse().expect("a number of Services")),
    );
}
