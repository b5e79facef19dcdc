//! What the daemons' tokens may and may not do, under the shipped RBAC rules and admission policies.

#![cfg(target_os = "linux")]

mod account;
mod installs;
mod reporting;
mod rules;
