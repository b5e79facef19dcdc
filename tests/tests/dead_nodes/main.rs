//! A dead node's Pods stop being endpoints, and no other node's do.

#![cfg(target_os = "linux")]

mod deaths;
mod false_alarms;
mod replicas;
mod site;
