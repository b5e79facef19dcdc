//! The host rules under real traffic: hand-over, ping, refusals, the rules' own life, and what
//! depends on them: the proxy's fitness and rollouts of applications.
#![cfg(target_os = "linux")]
#![allow(clippy::disallowed_methods, reason = "these tests run on real time")]

mod failures;
mod floods;
mod lifecycle;
mod moves;
mod proxies;
mod refusals;
mod site;
mod spread;
mod turnover;
