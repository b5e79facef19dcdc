//! The host rules under real traffic: hand-over, ping, refusals, and the rules' own life.
#![cfg(target_os = "linux")]
#![allow(clippy::disallowed_methods, reason = "these tests run on real time")]

mod failures;
mod floods;
mod lifecycle;
mod moves;
mod refusals;
mod site;
mod spread;
