//! `lodestone control-plane`: on plain hosts, and in front of a real control plane.
#![cfg(target_os = "linux")]

mod cluster;
mod company;
mod failures;
mod site;
