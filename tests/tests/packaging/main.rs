//! The chart, the manifest, Terraform, monitoring and moving over from MetalLB. Where the manual
//! gives commands, these tests run them.

#![cfg(target_os = "linux")]

mod chart;
mod lifecycle;
mod migration;
mod monitoring;
mod operator;
mod user;
